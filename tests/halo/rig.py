"""Streams over a known matrix on three ranks, without a model."""

from contextlib import closing, contextmanager
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from tests.support.launch import on_ranks

RANKS, NODES, WIDTH = 3, 240, 5
OFFSETS = np.array([0, 100, 170, NODES])


def matrix(density=0.03, seed=0):
    """Directed and weighted, with some hubs on either side."""
    rng = np.random.default_rng(seed)
    hubs = np.where(rng.random((2, NODES)) < 0.05, 10, 1)
    edges = rng.random((NODES, NODES)) < density * np.outer(*hubs)
    return np.float32(edges * rng.uniform(0.5, 1, edges.shape))


def noise(seed, width=WIDTH):
    return np.random.default_rng(seed).standard_normal((NODES, width), np.float32)


@dataclass
class Rig:
    streams: object
    operator: object
    own: slice

    @property
    def comm(self):
        return self.streams.comm

    @property
    def sent(self):
        return self.comm.counter.by_kind["halo"]

    def product(self, multiply, rows, epoch):
        """Of all nodes' rows, gathered from all ranks."""
        return np.concatenate(self.comm.allgather(multiply(rows[self.own].copy(), epoch)))

    def aggregate(self, width=WIDTH, layer=1, wanted=None, exact=False):
        from snimpi.halo.operations import Aggregate

        streams = self.streams.exact() if exact else self.streams
        return Aggregate(streams, self.operator, width, layer, wanted)

    def run(self, blocks, backward=False):
        """The products of one stream over the epochs, and the bytes that each cost this rank."""
        aggregate = self.aggregate(blocks[0].shape[1])
        multiply = aggregate.backward if backward else aggregate.forward
        products, sent = [], [self.sent]
        for epoch, rows in enumerate(blocks):
            products.append(self.product(multiply, rows, epoch))
            sent.append(self.sent)
        return np.array(products), np.diff(sent)


@contextmanager
def rig(edges=None, node_of=None, predictor="host", **options):
    from snimpi.backends.cpu import CpuBackend
    from snimpi.halo.operator import Operator
    from snimpi.halo.options import HaloOptions
    from snimpi.halo.streams import Streams
    from snimpi.predictor import PredictorOptions, open_predictor
    from snimpi.transport.job import joined
    from snimpi.transport.mpi import MpiTransport

    backend, edges = CpuBackend(), matrix() if edges is None else edges
    with joined() as comm:
        placed = open_predictor(PredictorOptions(predictor=predictor), backend, comm)
        comm.node_of, own = node_of or comm.node_of, slice(*OFFSETS[comm.rank : comm.rank + 2])
        with closing(placed):
            streams = Streams(HaloOptions(**options), comm, backend, MpiTransport(comm), placed)
            yield Rig(streams, Operator.of_edges(csr_array(edges[own]), OFFSETS, True, comm), own)
            streams.drain()


def _observe(scenes):
    return {scene.__name__: scene() for scene in scenes}


def observe(*scenes):
    """Run each function on all ranks, in one launch; return every rank's result by its name."""
    results = on_ranks(RANKS, _observe, scenes)
    return {name: [of_rank[name] for of_rank in results] for name in results[0]}


def cut(edges):
    """The matrix's local part, and the rest."""
    owner = np.repeat(np.arange(RANKS), np.diff(OFFSETS))
    local = edges * (owner[:, None] == owner)
    return local, edges - local


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)
