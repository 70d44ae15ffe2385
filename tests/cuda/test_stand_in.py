"""The shim and the stand-in refuse what a real GPU would get wrong."""

from unittest import mock

import numpy as np
import pytest

from snimpi.errors import RunError
from tests.cuda.gpu import REAL, cuda_backend
from tests.support.launch import on_ranks

pytestmark = pytest.mark.skipif(REAL, reason="a real GPU does not refuse these")

SOURCE = """
#include "common.cuh"
KERNEL reverse(float *values)
{
    __shared__ float block[BLOCK];
    block[threadIdx.x] = values[thread_number()];
    __syncthreads();
    values[thread_number()] = warp_sum(block[BLOCK - 1 - threadIdx.x]);
}
KERNEL short_handed(float *values)
{
    if (lane_number() < 16)
        values[thread_number()] = warp_sum(1.0f);
}
"""


@pytest.fixture
def kernels(cuda, tmp_path):
    from snimpi.backends.cuda.kernels import Kernels

    (tmp_path / "own.cu").write_text(SOURCE)
    return Kernels(tmp_path / "own.py")


def test_threads_meet_in_blocks_and_warps(cuda, kernels):
    values = cuda.upload(np.arange(256, dtype=np.float32))
    kernels.reverse(256, values)
    sums = np.arange(256).reshape(2, 4, 32).sum(2)[:, ::-1]
    np.testing.assert_array_equal(cuda.download(values), sums.repeat(32))


def test_a_shuffle_with_absent_lanes_is_refused(cuda, kernels):
    kernels.short_handed(128, values := cuda.zeros(128))
    with pytest.raises(AssertionError, match="takes no part"):
        cuda.download(values)


def test_host_arrays_and_wrong_numbers_are_refused(cuda, kernels):
    launch = kernels.reverse._function
    for argument in (np.zeros(128, np.float32), np.float32(0), 0):
        with pytest.raises(AssertionError, match="reverse"):
            launch((1,), (128,), (argument,))
    with pytest.raises(AssertionError, match="host cannot read"):
        np.asarray(cuda.zeros(3))


def test_a_crashed_gpu_is_not_waited_for(cuda):
    with mock.patch("cupy._machine.fault", 700), pytest.raises(RunError, match="GPU failed: 700"):
        cuda.download(cuda.zeros(3))


def misuse_nccl():
    from mpi4py import MPI

    from snimpi.transport.communicator import Communicator

    with cuda_backend() as cuda:
        from cupy.cuda import nccl

        from snimpi.transport.nccl import NcclTransport

        transport = NcclTransport(Communicator(MPI.COMM_SELF), cuda)
        sent, received = cuda.zeros(4), cuda.zeros(5)
        transport.exchange([(0, sent)], [(0, received)], "halo", 1).wait()
        with pytest.raises(AssertionError, match=r"sent \('message', 16, 1\), where .* 20"):
            cuda.download(received)
        on_host = [np.zeros(4).ctypes.data] * 2
        with pytest.raises(AssertionError, match="not within one live array on the GPU"):
            transport._lanes[0].comm.allReduce(*on_host, 4, 7, 0, cuda.stream.cupy.ptr)

        def send_to_self(comm, stream, sent, received):
            nccl.groupStart()
            for begin, array in [(comm.send, sent), (comm.recv, received)]:
                begin(array.data.ptr, array.nbytes, nccl.NCCL_UINT8, 0, stream.cupy.ptr)
            nccl.groupEnd()

        other = nccl.NcclCommunicator(1, nccl.get_unique_id(), 0)
        transport.exchange([(0, sent)], [(0, received[:4])], "halo", 1).wait()
        with pytest.raises(AssertionError, match="no deadline"):
            transport._lanes[0].comm.destroy()
        transport.abort()
        assert np.isnan(cuda.download(received[:4])).all()

        transport = NcclTransport(Communicator(MPI.COMM_SELF), cuda)
        lasting = transport.exchange([(0, sent)], [(0, received[:4])], "halo", 1)
        with pytest.raises(AssertionError, match="in no set order can deadlock"):
            send_to_self(other, cuda.stream, *[cuda.zeros(1) for _ in range(2)])
        lasting.wait()
        with pytest.raises(AssertionError, match="byte by byte"):
            send_to_self(other, cuda.stream, cuda.zeros(2**14)[1:], received)


def test_nccl_refuses_what_would_crash_hang_or_crawl_and_an_abort_spoils_what_is_in_flight():
    on_ranks(1, misuse_nccl)
