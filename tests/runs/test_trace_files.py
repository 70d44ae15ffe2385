"""A trace's files stay readable wherever their writing is cut off."""

import resource

import h5py
import numpy as np
import pytest

from snimpi import InputError, RunError
from snimpi.runs.trace import layout
from snimpi.runs.trace.options import TraceOptions

ROWS = np.random.default_rng(0).standard_normal((24, 3, 50), np.float32)


@pytest.fixture
def path(tmp_path):
    layout.create_rank_file(tmp_path / "a.h5", {"s": layout.Traced(50, {"node_id": [1, 2, 3]})}, "")
    return tmp_path / "a.h5"


def append(path, epoch):
    layout.append(path, epoch, epoch, {f"streams/s/{name}": ROWS[epoch] for name in layout.BLOCKS})


def assert_holds(path, count):
    with h5py.File(path) as file:
        epochs = file["epoch"][:].tolist()
        assert epochs == list(range(count))
        for name in layout.BLOCKS:
            assert (file["streams/s"][name][:] == ROWS[:count]).all()


def test_a_file_is_only_ever_replaced_by_a_whole_one(path):
    for epoch in range(6):
        before, kept = path.read_bytes(), path.with_name(f"before-{epoch}.h5")
        kept.hardlink_to(path)
        append(path, epoch)
        assert kept.read_bytes() == before
        assert_holds(path, epoch + 1)
    layout.cut(path, 3)
    assert_holds(path, 3)
    layout.append(path, 3, range(3, 24), {f"streams/s/{name}": ROWS[3:] for name in layout.BLOCKS})
    assert_holds(path, 24)
    assert path.stat().st_size < 2 * ROWS.nbytes + 20_000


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
