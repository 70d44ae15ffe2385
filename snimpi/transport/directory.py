"""Finds who owns a node, when no rank knows all the owners."""

import numpy as np

from snimpi.backends.base import HostArray
from snimpi.errors import InputError
from snimpi.transport.communicator import Communicator


def positions_of(
    ids: HostArray, own_ids: HostArray, offsets: HostArray, comm: Communicator
) -> HostArray:
    """Each id's place in the concatenation of all ranks' `own_ids`, which `offsets` divides.

    Owners register each id with rank `id mod ranks`, which then answers for it.
    """
    own = np.stack([own_ids.astype(np.int64), offsets[comm.rank] + np.arange(len(own_ids))], axis=1)
    register = np.concatenate(comm.alltoall(_by_keeper(own, comm.size)[0]))
    known, positions = register[np.argsort(register[:, 0])].T
    wanted, place = np.unique(ids.astype(np.int64), return_inverse=True)
    pieces, order = _by_keeper(wanted[:, None], comm.size)
    questions = [piece[:, 0] for piece in comm.alltoall(pieces)]
    with comm.together():
        if len(repeated := known[1:][known[1:] == known[:-1]]):
            raise InputError(f"Node {repeated[0]} is in `own_ids` twice. Give it one owner.")
        if len(unknown := np.setdiff1d(np.concatenate(questions), known)):
            raise InputError(f"An edge comes from node {unknown[0]}, which no rank owns.")
    answers = np.empty(len(wanted), np.int64)
    replies = comm.alltoall([positions[np.searchsorted(known, each)] for each in questions])
    answers[order] = np.concatenate(replies)
    return answers[place].reshape(ids.shape)


def _by_keeper(rows: HostArray, ranks: int) -> tuple[list[HostArray], HostArray]:
    """The rows for each rank, by the id in their first column, and the order that this gives."""
    keepers = rows[:, 0] % ranks
    order = np.argsort(keepers, kind="stable")
    return np.split(rows[order], np.searchsorted(keepers[order], np.arange(1, ranks))), order
