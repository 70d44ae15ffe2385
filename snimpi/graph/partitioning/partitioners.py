"""The methods that give each node an owner. All but `random` balance work, not node counts."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import eye_array, vstack

from snimpi._core.labelling import Labelling
from snimpi.errors import InputError
from snimpi.graph.limits import check_memory
from snimpi.graph.partitioning.adjacency import Adjacency
from snimpi.graph.partitioning.communities import Level, community_order

ROW_COST = 50  # a row's dense products take about as long as aggregating this many edges
IMBALANCE = 1.03  # the most work that a part may take on, over the mean; METIS's too
METIS_BYTES_PER_ENTRY = 100  # at its peak, for each edge and each node
HYPERGRAPH_BYTES_PER_ENTRY = 300  # likewise


def work(rows: Any, edges: Any) -> Any:
    return ROW_COST * rows + edges


@dataclass(frozen=True)
class Job:
    graph: Adjacency  # symmetric
    in_edges: Adjacency  # as stored, with the edges' directions
    costs: NDArray[np.int64]  # each node's work
    parts: int
    seed: int
    scratch: Path


def by_range(job: Job) -> NDArray[Any]:
    middles = np.cumsum(job.costs) - job.costs / 2
    return np.asarray(middles * (job.parts / job.costs.sum()), np.int64)


def at_random(job: Job) -> NDArray[Any]:
    return np.random.default_rng(job.seed).permutation(job.graph.nodes) % job.parts


def by_metis(job: Job) -> NDArray[Any]:
    graph, entries = job.graph, int(job.graph.degrees.sum())
    # METIS prints complaints, and leaves parts empty, when they would have next to no nodes.
    if graph.nodes < 4 * job.parts or not entries:
        return by_range(job)
    check_memory(
        METIS_BYTES_PER_ENTRY * (entries + graph.nodes),
        f"METIS, on {entries:,} edges,",
        "Use --method streaming, which keeps the edges on disk.",
    )
    import pymetis

    index = pymetis.zero_copy_dtype()
    indptr = np.concatenate([[0], np.cumsum(graph.degrees)]).astype(index)
    indices = np.concatenate([block.indices for block in graph.blocks()], dtype=index)
    result = pymetis.part_graph(
        job.parts,
        pymetis.CSRAdjacency(indptr, indices),
        vweights=job.costs.astype(index),
        recursive=False,
        options=pymetis.Options(seed=job.seed),
    )
    return np.asarray(result.vertex_part)


def by_hypergraph(job: Job) -> NDArray[Any]:
    """Minimise the rows sent: each node has a net of itself and the nodes that need its row."""
    mtkahypar, library = _mtkahypar()
    nodes, entries = job.graph.nodes, int(job.in_edges.degrees.sum())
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
    """Cut the order of communities into ranges, then let nodes join their neighbours' parts."""
    level = Level(job.graph.blocks, job.costs.astype(float), job.graph.degrees)
    order = community_order(level, job.scratch)
    owners = np.empty(len(order), np.int64)
    owners[order] = by_range(replace(job, costs=job.costs[order]))
    capacity = IMBALANCE * job.costs.sum() / job.parts
    level.settle(Labelling(owners, level.sizes, job.parts), 0, capacity)
    return owners


METHODS: dict[str, Callable[[Job], NDArray[Any]]] = {
    "metis": by_metis,
    "random": at_random,
    "range": by_range,
    "streaming": by_streaming,
    "hypergraph": by_hypergraph,
}
