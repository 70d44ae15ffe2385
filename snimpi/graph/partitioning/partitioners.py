"""The methods that give each node an owner. All but `random` balance work, not node counts."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snimpi._core.labelling import Labelling
from snimpi.graph.limits import check_memory
from snimpi.graph.partitioning.adjacency import Adjacency
from snimpi.graph.partitioning.communities import Level, community_order

ROW_COST = 50  # a row's dense products take about as long as aggregating this many edges
IMBALANCE = 1.03  # the most work that a part may take on, over the mean; METIS's too
METIS_BYTES_PER_ENTRY = 100  # at its peak, for each edge and each node


def work(rows: Any, edges: Any) -> Any:
    return ROW_COST * rows + edges


@dataclass(frozen=True)
class Job:
    graph: Adjacency  # symmetric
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
}
