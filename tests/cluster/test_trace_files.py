"""A trace's files stay readable wherever their writing is cut off."""

import resource
from unittest.mock import patch

import h5py
import numpy as np
import pytest

from snimpi import InputError, RunError
from snimpi.training.trace import layout, staged
from snimpi.training.trace.options import TraceOptions

ROWS = np.random.default_rng(0).standard_normal((24, 3, 50), np.float32)


@pytest.fixture
def path(tmp_path):
    layout.create_rank_file(tmp_path / "a.h5", {"s": layout.Traced(50, {"node_id": [1, 2, 3]})}, "")
    return tmp_path / "a.h5"


def append(path, epoch):
    layout.append(path, epoch, epoch, {f"streams/s/{name}": ROWS[epoch] for name in layout.BLOCKS})


def assert_holds(path, least):
    with h5py.File(path) as file:
        epochs = file["epoch"][:].tolist()
        assert epochs in (list(range(least)), list(range(least + 1)))
        for name in layout.BLOCKS:
            assert (file["streams/s"][name][: len(epochs)] == ROWS[: len(epochs)]).all()


def states_on_the_way(path, change):
    """Make the change, and return the file's bytes as they were before each of its writes."""
    states, real = [], staged._Staged.in_safe_order

    def watched(self):
        for write in real(self):
            states.append(path.read_bytes())
            yield write

    with patch.object(staged._Staged, "in_safe_order", watched):
        change()
    return states


def test_kill_between_any_two_writes_leaves_a_trace_that_opens_and_goes_on(path):
    killed = path.with_name("killed.h5")
    for epoch in range(22):
        states = states_on_the_way(path, lambda epoch=epoch: append(path, epoch))
        assert len(states) > 4
        for state in states if epoch in (0, 1, 4, 20) else []:  # where the chunk table grows
            killed.write_bytes(state)
            assert_holds(killed, epoch)
            layout.cut(killed, epoch)
            append(killed, epoch)
            append(killed, epoch + 1)
            assert_holds(killed, epoch + 2)


def test_kill_while_cutting_back_leaves_the_kept_epochs(path):
    for epoch in range(8):
        append(path, epoch)
    for state in states_on_the_way(path, lambda: layout.cut(path, 3)):
        path.write_bytes(state)
        layout.cut(path, 3)
        append(path, 3)
        assert_holds(path, 4)


def test_full_disk_leaves_the_earlier_epochs(path):
    append(path, 0)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (path.stat().st_size + 700, limits[1]))
    try:
        with pytest.raises(RunError, match="cannot be written"):
            append(path, 1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_holds(path, 1)


def test_selection_without_trace_is_refused():
    with pytest.raises(InputError, match="--trace-rows needs --trace"):
        TraceOptions(trace_rows=5)
