"""The methods that give each node an owner. All but `random` balance work, not node counts."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import eye_array, vstack

from snimpi.errors import InputError
from snimpi.graph import limits
from snimpi.graph.limits import check_memory
from snimpi.graph.partitioning.communities import Level
from snimpi.graph.spool import Rows

ROW_COST = 50  # a row's dense products take about as long as aggregating this many edges
IMBALANCE = 1.03  # the most work that a part may take on, over the mean; METIS's too
METIS_BYTES_PER_ENTRY = 100  # at its peak, for each edge and each node
HYPERGRAPH_BYTES_PER_ENTRY = 300  # likewise
COMMUNITIES_PER_PART = 16  # the fewest, so that METIS can still balance the parts


def work(rows: Any, edges: Any) -> Any:
    return ROW_COST * rows + edges


@dataclass(frozen=True)
class Job:
    graph: Rows  # symmetric
    in_edges: Rows  # as stored, with the edges' directions; the same rows are a rank's own
    costs: NDArray[np.int64]  # each own row's work
    parts: int
    seed: int
    scratch: Path

    def on_root(self, method: Callable[["Job"], NDArray[Any]]) -> NDArray[np.int32]:
        """Return on all ranks the owners that rank 0 finds, given the job with all its rows."""
        team, owners = self.graph.team, np.zeros(self.graph.height, np.int32)
        costs = np.zeros(self.graph.height, np.int64)
        costs[self.graph.own] = self.costs
        team.add_up(costs)
        if not team.rank:
            graph, in_edges = self.graph.whole(), self.in_edges.whole()
            owners[:] = method(replace(self, graph=graph, in_edges=in_edges, costs=costs))
        return team.add_up(owners)


def by_range(job: Job) -> NDArray[Any]:
    middles = np.cumsum(job.costs) - job.costs / 2
    return np.asarray(middles * (job.parts / job.costs.sum()), np.int64)


def at_random(job: Job) -> NDArray[Any]:
    return np.random.default_rng(job.seed).permutation(job.graph.height) % job.parts


def metis_fits(graph: Rows) -> bool:
    return METIS_BYTES_PER_ENTRY * (graph.total + graph.height) <= limits.memory_limit()


def by_metis(job: Job, *, weighted: bool = False) -> NDArray[Any]:
    """Cut by METIS. The entries of a `weighted` graph count the edges that they stand for."""
    graph = job.graph
    # METIS prints complaints, and leaves parts empty, when they would have next to no nodes.
    if graph.height < 4 * job.parts or not graph.total:
        return by_range(job)
    check_memory(
        METIS_BYTES_PER_ENTRY * (graph.total + graph.height),
        f"METIS, on {graph.total:,} edges,",
        "Use --method streaming, which keeps the edges on disk.",
    )
    import pymetis

    index = pymetis.zero_copy_dtype()
    indptr = np.concatenate([[0], np.cumsum(graph.entries)]).astype(index)
    indices = np.concatenate([block.indices for block in graph.blocks()], dtype=index)
    weights = np.concatenate([block.data for block in graph.blocks()]) if weighted else None
    result = pymetis.part_graph(
        job.parts,
        pymetis.CSRAdjacency(indptr, indices),
        vweights=job.costs.astype(index),
        eweights=None if weights is None else weights.astype(index),
        recursive=False,
        options=pymetis.Options(seed=job.seed),
    )
    return np.asarray(result.vertex_part)


def by_hypergraph(job: Job) -> NDArray[Any]:
    """Minimise the rows sent: each node has a net of itself and the nodes that need its row."""
    mtkahypar, library = _mtkahypar()
    nodes, entries = job.graph.height, job.in_edges.total
    if nodes < 4 * job.parts or not entries:
        return by_range(job)
    needed = HYPERGRAPH_BYTES_PER_ENTRY * (entries + nodes)
    check_memory(needed, f"Mt-KaHyPar, on {entries:,} edges,", "Use --method metis or streaming.")
    edges = vstack(list(job.in_edges.blocks()), "csr")
    edges.data = np.ones(edges.nnz, bool)  # an edge of weight 0 needs its row too
    pins = (edges + eye_array(nodes, dtype=bool)).tocsc()
    nets = [net.tolist() for net in np.split(pins.indices, pins.indptr[1:-1]) if len(net) > 1]
    mtkahypar.set_seed(job.seed)
    context = library.context_from_preset(mtkahypar.PresetType.DETERMINISTIC_QUALITY)
    context.set_partitioning_parameters(job.parts, IMBALANCE - 1, mtkahypar.Objective.KM1)
    scale = int(job.costs.sum()) // 2**30 + 1  # the library adds up weights in 32 bits
    weights = np.maximum(job.costs // scale, 1).tolist(), [1] * len(nets)
    hypergraph = library.create_hypergraph(context, nodes, len(nets), nets, *weights)
    return np.asarray(hypergraph.partition(context).get_partition())


@cache
def _mtkahypar() -> tuple[Any, Any]:
    """Return the module and its library, which a process may start only once."""
    try:
        import mtkahypar
    except ImportError as error:
        raise InputError(
            "--method hypergraph needs Mt-KaHyPar. Install it: pip install 'snimpi[hypergraph]'."
        ) from error
    return mtkahypar, mtkahypar.initialize(len(os.sched_getaffinity(0)), False)


def by_streaming(job: Job) -> NDArray[Any]:
    """Merge communities until METIS can cut them, then let nodes join their neighbours' parts.

    All ranks share this method, and each holds only a block of the edges at a time.
    """
    levels, parents = [Level(job.graph, job.costs)], []
    mean = job.graph.team.total(job.costs.sum()) / job.parts
    # Merging goes on past the natural communities only while their graph is too large.
    for crowding, small in ((levels[0].crowding(), 0), (0, limits.BLOCK_ENTRIES)):
        while levels[-1].edges.total > small:
            if (labels := levels[-1].communities(crowding, mean / COMMUNITIES_PER_PART)) is None:
                break
            levels.append(levels[-1].contracted(labels, job.scratch))
            parents.append(labels)
    top = replace(job, graph=levels[-1].edges, in_edges=levels[-1].edges, costs=levels[-1].sizes)
    cut = partial(by_metis, weighted=levels[-1].weighted) if metis_fits(top.graph) else by_range
    owners = top.on_root(cut)
    for level in reversed(levels):
        level.settle(owners, job.parts, 0, IMBALANCE * mean)
        owners = owners[parents.pop()] if parents else owners
    return owners


# These need all rows on one rank.
METHODS: dict[str, Callable[[Job], NDArray[Any]]] = {
    "metis": by_metis,
    "random": at_random,
    "range": by_range,
    "hypergraph": by_hypergraph,
}
