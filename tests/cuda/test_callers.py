"""Inside someone else's trainer on GPUs: its GPU, its stream, its cores, and a clean end."""

import logging
import logging.handlers
import time
from unittest import mock

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import snimpi
from tests.cuda.gpu import REAL, install_with_driver
from tests.support.graphs import random_graph
from tests.support.launch import on_ranks

pytestmark = pytest.mark.skipif(REAL, reason="these tests need the stand-in's eight GPUs")

NODES, WIDTH = 1200, 47  # so wide that messages are long, and the second starts at an odd address
OWNER, EDGES = np.arange(NODES) % 3, random_graph(NODES)["edge_index"]
ROWS = np.random.default_rng(0).standard_normal((NODES, WIDTH), np.float32)


def opened(rank, **options):
    edges = EDGES[:, OWNER[EDGES[1]] == rank]
    options = {"device": "cuda", "halo": "exact"} | options
    return snimpi.HaloExchange(np.flatnonzero(rank == OWNER), edges, **options)


def own_gpu(number):
    """The caller's own use of a GPU, on the stream that is current."""
    from snimpi.backends.cuda import CudaBackend

    return CudaBackend(number)


def rows_read_after_closing(rank):
    with (theirs := own_gpu(rank)).running():
        with opened(rank) as exchange:
            halo = exchange.fetch(theirs.upload(ROWS[rank == OWNER]))
        np.testing.assert_array_equal(theirs.download(halo), ROWS[exchange.halo_ids])


def another_stream_after_opening(rank):
    import cupy

    with (
        opened(rank) as exchange,
        cupy.cuda.Stream(non_blocking=True),
        (theirs := own_gpu(rank)).running(),
    ):
        layer, rows = exchange.add_layer(WIDTH), theirs.upload(ROWS[rank == OWNER])
        for epoch in range(2):
            theirs.combine(1, rows, 1, rows, rows)
            exchange.start(layer, rows, epoch)
            halo = exchange.finish()
            theirs.combine(1, halo, 1, halo, halo)
        np.testing.assert_array_equal(theirs.download(halo), 8 * ROWS[exchange.halo_ids])


def chosen_gpus(rank):
    with (stray := own_gpu(4)).running():
        elsewhere = stray.zeros((NODES // 3, WIDTH))
    with (theirs := own_gpu(7 - rank)).running(), opened(rank) as exchange:
        with pytest.raises(snimpi.InputError, match=f"on GPU 4, but .* is on GPU {7 - rank}"):
            exchange.fetch(elsewhere)
        halo = exchange.fetch(theirs.upload(ROWS[rank == OWNER]))
        np.testing.assert_array_equal(theirs.download(halo), ROWS[exchange.halo_ids])


def bounded_threads(rank):
    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(3, "blas"):
        with opened(rank, threads=2):
            assert threads() == {2}
        assert threads() == {3}


def late_rows_on_an_old_nccl(rank):
    """The stand-in would refuse a second communicator's operations beside the first's."""
    notes = logging.handlers.BufferingHandler(10)
    logging.getLogger("snimpi").addHandler(notes)
    with mock.patch("cupy.cuda.nccl._version", 22501), opened(rank, halo="pipelined") as exchange:
        layer, rows = exchange.add_layer(WIDTH), ROWS[rank == OWNER]
        for epoch in range(2):
            exchange.start(layer, rows + epoch, epoch)
            halo = exchange.finish()
            exchange.fetch(rows)
    np.testing.assert_array_equal(halo, ROWS[exchange.halo_ids])
    assert rank or any("NCCL 2.26" in record.getMessage() for record in notes.buffer)


def one_wait_an_epoch(rank):
    from cupy import _machine

    with (theirs := own_gpu(rank)).running(), opened(rank, halo="sampled") as exchange:
        layer, rows = exchange.add_layer(4), theirs.zeros((NODES // 3, 4))
        for epoch in range(3):
            _machine.counts.clear()
            exchange.start(layer, rows, epoch)
            exchange.start(layer, exchange.finish(), epoch, backward=True)
            exchange.finish()
        assert _machine.counts["host waits"] == 1


SCENES = [
    late_rows_on_an_old_nccl,
    rows_read_after_closing,
    another_stream_after_opening,
    one_wait_an_epoch,
    bounded_threads,
    chosen_gpus,
]


def play(scenes):
    install_with_driver()
    from cupy.cuda import nccl
    from mpi4py import MPI

    with mock.patch.object(nccl.NcclCommunicator, "abort", side_effect=AssertionError("aborted")):
        for scene in scenes:
            scene(MPI.COMM_WORLD.rank)
            assert not nccl._open, scene


def test_halo_exchange_suits_its_callers_gpu_stream_and_cores_and_ends_cleanly():
    on_ranks(3, play, SCENES)


def test_time_spent_suspended_does_not_count_as_waiting(cuda):
    from snimpi.backends.cuda import streams

    def polled(event):
        clock.return_value += 3600 if len(told) == 2 else 0.3
        return streams.NOT_READY if len(told) < 5 else 0

    told = []
    with (
        mock.patch.object(time, "monotonic", return_value=0) as clock,
        mock.patch.object(streams.runtime, "eventQuery", polled),
    ):
        streams.wait(cuda.stream.mark(), told.append)
    assert told == pytest.approx([0.3, 0.6, 1.6, 1.9, 2.2])
