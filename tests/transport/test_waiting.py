"""How ranks move messages and wait for them."""

import time
from unittest.mock import patch

import numpy as np
import pytest

from tests.support.graphs import random_graph
from tests.support.launch import on_ranks, snimpi

IDLE_SECONDS = 1.5


def share_of_a_core_while_waiting(comm):
    comm.progress.spin_seconds = 1e-3  # as with a core of its own
    began, used = time.monotonic(), time.process_time()
    if comm.rank == 0:
        time.sleep(IDLE_SECONDS)
    comm.allgather(None)
    return (time.process_time() - used) / (time.monotonic() - began)


def split_messages(comm, transport):
    sent = np.arange(1001, dtype=np.float32) + comm.rank
    received, total, peer = np.zeros_like(sent), sent.copy(), 1 - comm.rank
    with (
        patch("snimpi.transport.communicator.LARGEST_MESSAGE", 302),
        patch("snimpi.transport.mpi.LARGEST_MESSAGE", 302),
    ):
        pending = comm.post([(peer, sent)], [(peer, received)], "halo")
        comm.wait(pending)
        transport.allreduce(total)
        np.testing.assert_array_equal(comm.broadcast(sent, root=1), np.arange(1001) + 1)
    return len(pending.requests), received, total


def arrives_while_computing(comm, transport):
    sent, received, peer = np.ones(2**21, np.float32), np.zeros(2**21, np.float32), 1 - comm.rank
    transfer = transport.exchange([(peer, sent)], [(peer, received)], "halo", 1)
    end = time.monotonic() + 30
    while not (arrived := received.all()) and time.monotonic() < end:
        np.sqrt(sent)
    transfer.wait()
    return arrived


def observe():
    from snimpi.transport.job import joined
    from snimpi.transport.mpi import MpiTransport

    with joined() as comm:
        transport = MpiTransport(comm)
        return {
            "share": share_of_a_core_while_waiting(comm),
            "split": split_messages(comm, transport),
            "arrived": arrives_while_computing(comm, transport),
        }


@pytest.fixture(scope="module")
def ranks():
    return on_ranks(2, observe)


def test_waiting_does_not_burn_a_core(ranks):
    assert ranks[1]["share"] < 0.25


def test_messages_past_the_size_limit_are_split(ranks):
    for rank, (requests, received, total) in enumerate(each["split"] for each in ranks):
        assert requests == 2 * 14  # 4004 bytes each way
        np.testing.assert_array_equal(received, np.arange(1001) + 1 - rank)
        np.testing.assert_array_equal(total, 2 * np.arange(1001) + 1)


def test_transfer_moves_while_the_rank_computes(ranks):
    assert all(each["arrived"] for each in ranks)


def test_a_run_says_once_that_its_mpi_cannot_move_rows_in_the_background(tmp_path):
    flags = ["--epochs", 1, "--hidden", 4, "--method", "range", "--device", "cpu"]
    np.savez(tmp_path / "graph.npz", **random_graph(30))
    env = {"MPI4PY_RC_THREAD_LEVEL": "funneled"}
    done = snimpi("train", "graph.npz", *flags, ranks=2, env=env, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert (done.stdout + done.stderr).count("without MPI_THREAD_MULTIPLE") == 1
