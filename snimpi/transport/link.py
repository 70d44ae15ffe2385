"""Measures the network between a job's nodes against the ranks' speed."""

import statistics
import time
from collections.abc import Callable

import numpy as np

from snimpi.backends.base import Backend
from snimpi.transport.base import Transport
from snimpi.transport.communicator import Communicator

MESSAGE_BYTES = 2**20
ROWS, WIDTH = 8192, 128  # of the timed product
ROUNDS = 3  # the first also opens connections and touches memory


def flops_per_byte(comm: Communicator, backend: Backend, transport: Transport) -> float:
    """Return how many operations of a dense product take as long as sending one byte.

    All ranks send at once, so ranks that share a port are measured as sharing it.
    """
    by_node = np.argsort(comm.node_of, kind="stable")
    place, stride = by_node.tolist().index(comm.rank), int(np.bincount(comm.node_of).max())
    to, source = by_node[[(place + stride) % comm.size, place - stride]].tolist()
    sent, received = (backend.zeros((MESSAGE_BYTES // 4, 1)) for _ in range(2))
    rows, weight = (backend.upload(np.ones((n, WIDTH), np.float32)) for n in (ROWS, WIDTH))
    out = backend.empty((ROWS, WIDTH))

    def seconds(work: Callable[[], None]) -> float:
        times = []
        for _ in range(ROUNDS):
            began = time.perf_counter()
            work()
            backend.download(received[:1])  # which waits for a GPU
            times.append(time.perf_counter() - began)
        return min(times)

    sending = seconds(
        lambda: transport.exchange([(to, sent)], [(source, received)], "setup", 0).wait()
    )
    computing = seconds(lambda: backend.matmul(rows, weight, out))
    own = sending / MESSAGE_BYTES / (computing / (2 * ROWS * WIDTH**2))
    return statistics.median(comm.allgather(own))
