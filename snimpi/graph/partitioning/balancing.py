"""Improves a given assignment: it places new nodes, and moves the fewest to even out the work."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, vstack

from snimpi.graph.partitioning.partitioners import IMBALANCE, Job
from snimpi.graph.spool import groups

PLACING_ROUNDS = 4  # in which new nodes follow their neighbours, some of which are new too
MOST_ROUNDS = 30  # of moves out of parts that have too much work
STEP = 0.01  # of the mean work: an excess under this leaves in one round


def with_new_nodes(job: Job, earlier: NDArray[np.int64]) -> NDArray[np.int64]:
    """Give each node whose owner is -1 the part of most of its neighbours, or else a light one."""
    owners, new = earlier.copy(), np.flatnonzero(earlier < 0)
    for _ in range(PLACING_ROUNDS if len(new) else 0):
        counts, best = _strongest(_pull(job, owners, new))
        owners[new] = np.where(counts, best, -1)
    loads = np.bincount(owners[owners >= 0], job.costs[owners >= 0], job.parts)
    for node in np.flatnonzero(owners < 0):
        owners[node] = part = loads.argmin()
        loads[part] += job.costs[node]
    return owners


def even_out(job: Job, owners: NDArray[np.int64], members: NDArray[Any], slack: float) -> None:
    """Move some of `members`, those that cut the fewest edges, until no part has too much of them.

    A part may have `slack` more work than `IMBALANCE` allows.
    """
    loads = np.bincount(owners[members], job.costs[members], job.parts).astype(float)
    capacity, step = IMBALANCE * loads.mean() + slack, STEP * loads.mean()
    for _ in range(MOST_ROUNDS):
        if not len(nodes := members[loads[owners[members]] > capacity]):
            return
        pull, costs, homes = _pull(job, owners, nodes), job.costs[nodes], owners[nodes]
        gains, best = _strongest(csr_array(pull.multiply(loads + costs.min() <= capacity)))
        losses = (pull[np.arange(len(nodes)), homes] - gains) / costs
        for home, own in groups(homes):
            # A large excess leaves by halves, so that the next round moves those nodes' neighbours.
            goal = max(min((loads[home] + capacity) / 2, loads[home] - step), capacity)
            for at in own[np.argsort(losses[own], kind="stable")]:
                if loads[home] <= goal:
                    break
                part = best[at] if gains[at] else loads.argmin()
                if loads[part] + costs[at] <= capacity:
                    owners[nodes[at]] = part
                    loads[home] -= costs[at]
                    loads[part] += costs[at]
        if (owners[nodes] == homes).all():
            return


def _strongest(pull: csr_array) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return each row's largest count and its column. SciPy's `argmax` is a loop in Python."""
    keys = pull.data.astype(np.int64) * pull.shape[1] + pull.indices
    largest = csr_array((keys, pull.indices, pull.indptr), pull.shape).max(axis=1)
    return np.divmod(largest.toarray().ravel(), pull.shape[1])


def _pull(job: Job, owners: NDArray[np.int64], nodes: NDArray[Any]) -> csr_array:
    """Count the neighbours that each of `nodes`, which must rise, has in each part."""
    starts = np.append(0, np.cumsum(owners >= 0))
    parts = csr_array((np.ones(starts[-1]), owners[owners >= 0], starts), (len(owners), job.parts))
    counts = []
    for rows, block in job.graph.numbered():
        edges = block[nodes[slice(*np.searchsorted(nodes, [rows.start, rows.stop]))] - rows.start]
        edges.data = np.ones(edges.nnz)
        counts.append(edges @ parts)
    return csr_array(vstack(counts))
