"""Learned rows in model.npz. They stand beside their nodes' own ids, so any ranks can read them."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from snimpi.backends.base import HostArray
from snimpi.errors import InputError
from snimpi.halo.segments import Segments
from snimpi.models.parameters import LEARNED
from snimpi.runs.weights import Weights, checked_weights
from snimpi.transport.communicator import Communicator

LEARNED_NODES = "learned_nodes"


def with_all_rows(
    weights: Weights, ids: HostArray, names: HostArray, comm: Communicator
) -> Weights:
    """Return what model.npz holds. Rank 0 gets all ranks' learned rows, in the order of `ids`."""
    if LEARNED not in weights:
        return weights
    order = np.argsort(comm.collect(ids, "control"))
    rows, nodes = comm.collect(weights[LEARNED], "control"), _collected(names, comm)
    return {**weights, LEARNED: rows[order], LEARNED_NODES: nodes[order]}


def take_rows(path: Path, stored: dict[str, HostArray], width: int) -> Weights:
    """Remove the learned rows and their nodes' ids from a file's arrays, and return them."""
    nodes = stored.pop(LEARNED_NODES, None)
    if nodes is None or nodes.ndim != 1 or nodes.dtype.kind not in "iuU" or LEARNED not in stored:
        raise InputError(
            f"{path} lacks `{LEARNED}`, or `{LEARNED_NODES}` with a node's id for each.\n"
            "Give the weights of a model that has learned rows."
        )
    needed = {LEARNED: np.broadcast_to(0, (len(nodes), width))}
    return checked_weights(path, {LEARNED: stored.pop(LEARNED)}, needed) | {LEARNED_NODES: nodes}


def deal_rows(saved: Weights, names: HostArray, out: HostArray, comm: Communicator) -> int:
    """Overwrite the rows of `out` whose names rank 0 has `saved`. Return how many others remain."""
    wanted, counts = _collected(names, comm), comm.allgather(len(names))
    places, rows = np.zeros(0, np.int64), out[:0]
    if comm.rank == 0:
        now, then = (pa.array(n).cast(pa.large_string()) for n in (wanted, saved[LEARNED_NODES]))
        places = pc.index_in(now, then).fill_null(-1).to_numpy().astype(np.int64)
        rows = saved[LEARNED][places]
    by_rank = Segments.of(counts if comm.rank == 0 else [0] * comm.size)
    places, rows = (comm.alltoall(by_rank.split(each))[0] for each in (places, rows))
    out[places >= 0] = rows[places >= 0]
    return sum(comm.allgather(int((places < 0).sum())))


def _collected(names: HostArray, comm: Communicator) -> HostArray:
    """Join the ranks' names on rank 0, as numbers or as texts of one width."""
    if names.dtype.hasobject:
        longest = max(comm.allgather(max(map(len, names), default=1), "control"))
        names = names.astype(f"U{longest}")
    return comm.collect(names, "control")
