"""A 3-layer GCN's epoch at this machine's peak: its full dense products and memory traffic."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from os import sched_getaffinity

import numpy as np


def _best_seconds(work):
    seconds = []
    for _ in range(5):
        began = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - began)
    return min(seconds)


@cache
def blas_flops():
    a, b, out = np.ones((3, 2048, 2048), np.float32)
    return 2 * 2048**3 / _best_seconds(lambda: np.matmul(a, b, out=out))


@cache
def memory_bandwidth():
    """Bytes read plus bytes written per second, by a copy on every core."""
    cores = len(sched_getaffinity(0))
    source, target = np.ones((2, cores, 2**27 // cores), np.float32)
    with ThreadPoolExecutor(cores) as pool:
        return 2 * source.nbytes / _best_seconds(lambda: list(pool.map(np.copyto, target, source)))


def floor_seconds(graph, hidden):
    """Every step reads its operands and writes its result once; a gathered row is never re-read."""
    nodes, features, classes = graph["nodes"], graph["features"], graph["classes"]
    flops = 2 * nodes * (2 * features * hidden + 3 * hidden * hidden + 3 * hidden * classes)
    sparse_products = 2 * sum(8 * graph["edges"] + 2 * 4 * nodes * w for w in (hidden, classes))
    activations = 4 * nodes * (2 * (2 + 3) * hidden + 2 * classes)
    return flops / blas_flops() + (sparse_products + activations) / memory_bandwidth()
