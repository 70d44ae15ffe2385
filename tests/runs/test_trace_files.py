"""A trace's files stay readable wherever their writing is cut off."""

import resource

import h5py
import numpy as np
import pytest

from snimpi import InputError, RunError
from snimpi.runs.trace import layout
from snimpi.runs.trace.options import TraceOptions

ROWS = np.random.default_rng(0).standard_normal((24, 3, 50), np.float32)
STREAMS = {"s": layout.Traced(50, {"node_id": [1, 2, 3]})}


def piece_of(count):
    piece = layout.new_piece(STREAMS, "")
    for epoch in range(count):
        blocks = {f"streams/s/{name}": ROWS[epoch] for name in layout.BLOCKS}
        layout.put(piece, epoch, blocks | {"epoch": epoch})
    return piece


def assert_holds(path, count):
    with h5py.File(path) as file:
        assert file["epoch"][:].tolist() == list(range(count))
        for name in layout.BLOCKS:
            np.testing.assert_array_equal(file["streams/s"][name], ROWS[:count])


def test_a_file_is_only_ever_replaced_by_a_whole_one(tmp_path):
    layout.save(piece_of(2), path := tmp_path / "rank-0.h5")
    (kept := tmp_path / "before.h5").hardlink_to(path)
    layout.save(piece_of(24), path)
    assert_holds(kept, 2)
    assert_holds(path, 24)
    assert path.stat().st_size < 2 * ROWS.nbytes + 20_000


@pytest.mark.parametrize("count", [0, 3])
def test_the_index_shows_only_its_epochs_when_a_rank_has_saved_more(tmp_path, count):
    index = layout.Index([STREAMS], "", {}, list(range(count)), [[True]] * count)
    layout.save(index.image(), tmp_path / "index.h5")
    layout.save(piece_of(24), tmp_path / "rank-0.h5")
    assert_holds(tmp_path / "index.h5", count)


def test_full_disk_leaves_the_earlier_epochs(tmp_path):
    layout.save(piece_of(1), path := tmp_path / "rank-0.h5")
    longer, limits = piece_of(2), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (path.stat().st_size + 700, limits[1]))
    try:
        with pytest.raises(RunError, match="cannot be written"):
            layout.save(longer, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_holds(path, 1)


def test_selection_without_trace_is_refused():
    with pytest.raises(InputError, match="--trace-rows needs --trace"):
        TraceOptions(trace_rows=5)
