"""Every stream wait is needed: with any one of them removed, these scenarios go wrong."""

import ast
import itertools
import mmap
import sys
from contextlib import closing
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from tests.cuda.gpu import REAL, cuda_backend, install
from tests.support.launch import ROOT, on_ranks

NUMBERS = itertools.count(1)  # never the same, since freed memory may hold an earlier answer


def block(value, size=300):
    return np.full((1, size), value, np.float32)


def doubled(cuda, array):
    cuda.combine(1, array, 1, array, array)
    return array


def copies(cuda, comm):
    """Sources are overwritten at once, and the landings both grow and are reused."""
    memory = np.frombuffer(mmap.mmap(-1, 4 * 4 * 400), np.float32)
    unpin, sizes = cuda.pin(memory), [100, 100, 400, 400]
    slots = [slot[None, :size] for slot, size in zip(memory.reshape(4, 400), sizes, strict=True)]
    rows, pending = cuda.upload(block(1, 400)), []
    for slot in slots:
        pending.append(cuda.copy_to_host(doubled(cuda, rows)[0][: slot.size], slot))
    doubled(cuda, rows)
    for number, (copy, slot) in enumerate(zip(pending, slots, strict=True)):
        copy.wait()
        assert (slot == 2 ** (number + 1)).all()

    outs = [cuda.zeros(slot.shape) for slot in slots]
    pending = [cuda.copy_from_host(slot, out) for slot, out in zip(slots, outs, strict=True)]
    for copy, slot in zip(pending, slots, strict=True):
        copy.wait()
        slot[:] = -1
    for number, out in enumerate(outs):
        assert (cuda.download(doubled(cuda, out)) == 2 ** (number + 2)).all()
    unpin()
    earlier, _, later = cuda.stamp(), doubled(cuda, rows), cuda.stamp()
    assert cuda.seconds_between(earlier, later) > 0


def short_and_long_copies(cuda, comm):
    """The staging memory fills up and is used again, and some arrays do not fit into it."""
    with mock.patch.object(cuda._staging, "memory", cuda._staging.memory[:4000]):
        sizes = [300, 300, 300, 300, 300, 2000]
        sent = [block(next(NUMBERS), size) for size in sizes]
        arrays = [doubled(cuda, cuda.upload(each)) for each in sent]
        coming = [cuda.download_later(doubled(cuda, array)) for array in arrays]
        for each, rows in zip(sent[::-1], coming[::-1], strict=True):  # before any other wait
            assert (rows() == 4 * each).all()


def called_on_another_stream(cuda, comm):
    import cupy

    from snimpi.backends.cuda.streams import CudaStream

    rows, theirs = cuda.upload(block(1)), CudaStream()
    theirs.follow(cuda.stream.mark())
    with theirs.cupy:
        doubled(cuda, rows)
        with cuda.called():
            assert cupy.cuda.get_current_stream().ptr == cuda.stream.cupy.ptr
            doubled(cuda, rows)
        doubled(cuda, rows)
    cuda.stream.follow(theirs.mark())
    assert (cuda.download(rows) == 8).all()


def exchanges(cuda, transport, peers):
    """One exchange stays in flight throughout, and loses its source; others grow."""

    def start(sent, received, tag):
        halves = [zip(peers, array.reshape(2, -1), strict=True) for array in (sent, received)]
        return transport.exchange(*map(list, halves), "halo", tag)

    with closing(transport):
        late = cuda.zeros((1, 300))
        lasting = start(doubled(cuda, cuda.upload(block(4))), late, 1)
        for size in (100, 100, 4000, 8000):
            sent, received = cuda.upload(block(1, size)), cuda.zeros((1, size))
            start(doubled(cuda, sent), received, 2).wait()
            doubled(cuda, sent)
            transport.allreduce(doubled(cuda, received)[0])
            if size != 4000:  # so that the next exchange finds work still queued
                assert (cuda.download(doubled(cuda, received)) == 8).all()
        lasting.wait()
        assert (cuda.download(late) == 8).all()
        transport.allreduce(late[0])


def over_nccl(cuda, comm):
    from snimpi.transport.nccl import NcclTransport

    exchanges(cuda, NcclTransport(comm, cuda), [0, 0])


def one_exchange_over_nccl(cuda, comm):
    from snimpi.transport.nccl import NcclTransport

    sent, received = cuda.upload(block(1)), cuda.upload(block(0))
    transport = NcclTransport(comm, cuda)
    transport.exchange([(0, doubled(cuda, sent))], [(0, received)], "halo", 1).wait()
    assert (cuda.download(received) == 2).all(), "wrong answer"


def over_mpi(cuda, comm, direct=False):
    """The lone rank poses as rank 1 of 2, so that MPI's rank 0, itself, is a foreign peer."""
    from snimpi.transport.staged import StagedTransport

    with mock.patch.multiple(comm, rank=1, size=2):
        exchanges(cuda, StagedTransport(comm, cuda, direct=direct), [0, 1])


def over_cuda_aware_mpi(cuda, comm):
    with mock.patch("cupy._machine.cuda_aware_mpi", True):
        over_mpi(cuda, comm, direct=True)


def sums_over_mpi(cuda, comm):
    """A pretended peer adds 1. The first pinned block is given up with a copy still queued."""
    from snimpi.transport.staged import MpiTransport, StagedTransport

    with (
        mock.patch.object(comm, "size", 2),
        mock.patch.object(MpiTransport, "allreduce", lambda _, ours: np.add(ours, 1, ours)),
        closing(StagedTransport(comm, cuda, direct=False)) as transport,
    ):
        small, large = cuda.zeros(10), cuda.zeros(5000)
        transport.allreduce(small)
        transport.allreduce(large)
        assert (cuda.download(small) == 1).all()
        transport.allreduce(large)


SCENARIOS = [copies, short_and_long_copies, called_on_another_stream, over_nccl, over_mpi]
SCENARIOS += [sums_over_mpi] + [over_cuda_aware_mpi] * (not REAL)


def waits():
    """Each place in the package where a stream follows an event, or the host waits for one."""
    folders = ROOT / "snimpi" / "backends" / "cuda", ROOT / "snimpi" / "transport"
    for path in sorted(path for folder in folders for path in folder.glob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            called = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
            on_device = called == "self.wait" and path.parent == folders[0]
            if on_device or called.endswith((".follow", "device.wait")):
                yield f"{path.name}:{node.lineno}"


def failure(scenario, removed=None):
    """Run a scenario with the wait at one place removed; return what went wrong."""
    from mpi4py import MPI

    from snimpi.backends.cuda.device import CudaDevice
    from snimpi.backends.cuda.streams import CudaStream
    from snimpi.transport.communicator import Communicator

    def without(owner, name):
        method = getattr(owner, name)

        def guarded(self, event):
            caller = sys._getframe(1)
            if f"{Path(caller.f_code.co_filename).name}:{caller.f_lineno}" != removed:
                method(self, event)

        return mock.patch.object(owner, name, guarded)

    try:
        with without(CudaStream, "follow"), without(CudaDevice, "wait"), cuda_backend() as cuda:
            scenario(cuda, Communicator(MPI.COMM_SELF))
    except AssertionError as error:
        return repr(error)
    return None


def run_scenarios():
    install()
    return {scenario.__name__: failure(scenario) for scenario in SCENARIOS}


def remove_each_wait():
    install()
    from cupy import _memory, _streams
    from cupy.cuda import nccl

    def afresh(scenario, place):
        """So that no removal is blamed for the damage that an earlier one left."""
        nccl._open.clear()
        _memory.pinned.clear()
        _memory._pools.clear()
        _streams.late_faults.clear()
        return failure(scenario, place)

    found = {
        place: next(filter(None, (afresh(each, place) for each in SCENARIOS)), None)
        for place in [*waits(), None]
    }
    with mock.patch.object(_streams.Stream, "_use"):  # no race is looked for
        places = [None, *(place for place in waits() if place.startswith("nccl.py"))]
        return found, [afresh(one_exchange_over_nccl, place) for place in places]


def test_copies_and_exchanges_are_right_while_work_is_queued():
    [failures] = on_ranks(1, run_scenarios)
    assert not any(failures.values()), failures


@pytest.mark.skipif(REAL, reason="a real GPU may win the race")
def test_removing_any_one_wait_is_caught():
    [(found, wrong_answers)] = on_ranks(1, remove_each_wait)
    assert found.pop(None) is None
    assert len(found) >= 19
    assert not [place for place, failure in found.items() if not failure]
    assert wrong_answers[0] is None
    assert wrong_answers.count("AssertionError('wrong answer')") == 2  # before and after it
