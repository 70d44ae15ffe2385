import mmap
import threading
import tracemalloc

import numpy as np
import pytest

from snimpi._core.forecaster import Forecaster
from snimpi.backends.cpu import CpuBackend
from snimpi.errors import InputError
from snimpi.predictor.pipeline import Pipeline
from snimpi.predictor.site import HostSite
from tests.predictor.support import converse, converse_widely, eventually, open_files, opened

both_placements = pytest.mark.parametrize("placement", ["host", "daemon"])


def filled(value, shape=(5, 3)):
    return np.full(shape, value, np.float32)


class LateCopy:
    """Happens only when it is waited for, as late as a GPU might do it."""

    def __init__(self, source, out):
        self.source, self.out, self.waiter = source, out, None

    def wait(self):
        if self.waiter is None:
            self.waiter = threading.current_thread()
            self.out[...] = self.source


class LateBackend(CpuBackend):
    name = "late"

    def __init__(self):
        super().__init__(1)
        self.pinned, self.downloads, self.uploads = {}, [], []

    def pin(self, memory):
        assert memory.ctypes.data % mmap.PAGESIZE == 0
        self.pinned[id(memory)] = memory
        return lambda: self.pinned.pop(id(memory))

    def copy_to_host(self, source, out):
        assert any(np.shares_memory(out, memory) for memory in self.pinned.values())
        self.downloads.append(LateCopy(source.copy(), out))
        return self.downloads[-1]

    def copy_from_host(self, source, out):
        self.uploads.append(LateCopy(source, np.empty_like(out)))
        return self.uploads[-1]


@both_placements
def test_every_call_matches_the_forecaster_in_process(placement):
    with opened(placement) as predictor:
        converse_widely(predictor)


@both_placements
def test_collected_rows_outlast_later_requests_and_exports(placement):
    with opened(placement) as predictor:
        history = predictor.open(5, 3, "hold")
        for epoch in range(0, 12, 3):
            history.push(filled(epoch), epoch)
            history.request(epoch)
            rows = history.collect()
            for later in (1, 2):  # one is superseded, and neither collected
                history.push(filled(-later), epoch + later)
                history.request(epoch + later)
            history.load_state(history.export_state())
            assert np.array_equal(rows, filled(epoch))
        assert np.array_equal(history.collect(), filled(-2))
        assert np.array_equal(history.collect(), filled(-2))


def test_push_and_request_return_while_the_site_is_busy():
    free = threading.Event()
    predictor = Pipeline("host", HostSite(1), CpuBackend(1))
    history = predictor.open(5, 3, "hold")
    busy = predictor.submit(lambda: free.wait(60))
    history.push(filled(1), 0)
    history.push(filled(2), 1)
    history.request(2)
    assert not busy.done()
    free.set()
    assert np.array_equal(history.collect(), filled(2))
    predictor.close()


@both_placements
def test_no_slot_is_used_while_a_device_copy_is_under_way(placement):
    backend = LateBackend()
    with opened(placement, backend) as predictor:
        history = predictor.open(5, 3, "hold")
        for epoch in range(6):
            history.push(filled(epoch), epoch)
            history.request(epoch)
            history.collect()
        assert threading.current_thread() not in [copy.waiter for copy in backend.downloads]
    assert [copy.out[0, 0] for copy in backend.uploads] == list(range(6))
    assert not backend.pinned


@both_placements
def test_epochs_allocate_no_block_and_count_their_bytes(placement):
    rows = filled(1, (4000, 64))
    with opened(placement) as predictor:
        history = predictor.open(*rows.shape, "auto")
        tracemalloc.start()
        for epoch in range(5):
            history.push(rows, epoch)
            history.request(epoch + 1)
            history.collect()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < rows.nbytes / 10
        assert predictor.link_bytes == 10 * rows.nbytes


@both_placements
def test_closing_leaves_no_thread_or_file(placement):
    files, threads = open_files(), set(threading.enumerate())
    with opened(placement) as predictor:
        assert converse(predictor)
    predictor.close()
    eventually(lambda: set(threading.enumerate()) <= threads and open_files() <= files)


@both_placements
def test_state_of_another_forecaster_is_refused(placement):
    with opened(placement) as predictor, pytest.raises(InputError, match="another forecaster"):
        predictor.open(5, 3, "holt").load_state(Forecaster(5, 3, "trend-reuse").export_state())


def test_failed_push_does_not_pass_for_a_forecast():
    with opened("host") as predictor:
        history = predictor.open(5, 3, "hold")
        history.push(filled(1, (5, 3)), epoch=-1)
        history.request(1)
        with pytest.raises(OverflowError):
            history.collect()


def test_dpu_address_without_doca_is_refused():
    with pytest.raises(InputError, match="--dpu-address needs --predictor doca"):
        opened("host", dpu_address="3b:00.0")
