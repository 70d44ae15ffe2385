"""The methods that give each node an owner. All but `random` balance work, not node counts."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snimpi.graph.adjacency import Adjacency
from snimpi.graph.limits import check_memory

ROW_COST = 50  # a row's dense products take about as long as aggregating this many edges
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
    return (middles * (job.parts / job.costs.sum())).astype(np.int64)  # type: ignore[no-any-return]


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


METHODS: dict[str, Callable[[Job], NDArray[Any]]] = {
    "metis": by_metis,
    "random": at_random,
    "range": by_range,
}
