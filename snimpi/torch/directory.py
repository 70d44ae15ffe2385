"""Fetches the rows of any nodes, wherever they live."""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor

from snimpi.backends.base import Array, HostArray
from snimpi.errors import InputError
from snimpi.halo.segments import Segments, messages
from snimpi.torch.arrays import as_array, as_tensor
from snimpi.torch.functions import linear
from snimpi.torch.share import Share


class Directory:
    """Rank `id mod ranks` keeps a node's position, so no rank has to know them all."""

    def __init__(self, share: Share, node_ids: HostArray) -> None:
        self._share, self._team, ranks = share, share.team, share.team.size
        own = np.stack([node_ids, share.offsets[share.team.rank] + np.arange(share.own)], axis=1)
        order, keepers = self._by_keeper(node_ids)
        ids, positions = np.concatenate(share.team.alltoall(keepers.split(own[order]))).T
        self._positions = np.empty(len(ids), np.int64)
        self._positions[ids // ranks] = positions

    def rows(self, own_rows: Tensor, ids: HostArray) -> Tensor:
        share, team, nodes = self._share, self._team, self._share.offsets[-1]
        kind = "halo" if own_rows.requires_grad and share.steps.streams.training else "evaluation"
        with team.together("control"):
            share.require_own(own_rows)
            if ids.size and (ids.dtype.kind not in "iu" or ids.min() < 0 or ids.max() >= nodes):
                raise InputError(f"graph.rows takes whole node ids from 0 to {nodes - 1}.")
        wanted, place = np.unique(ids.astype(np.int64), return_inverse=True)
        positions = self._look_up(wanted, kind)
        order = np.argsort(positions)
        incoming = Segments.of(np.diff(np.searchsorted(positions[order], share.offsets)))
        asked = team.alltoall(incoming.split(positions[order]), kind)
        outgoing = Segments.of(map(len, asked))
        index = torch.from_numpy(np.concatenate(asked) - share.offsets[team.rank]).to(share.device)
        sent = own_rows[index].reshape(len(index), math.prod(own_rows.shape[1:]))
        there = partial(self._swap, outgoing, incoming, kind)
        if sent.is_floating_point():
            received = linear(
                sent, share.steps, there, partial(self._swap, incoming, outgoing, kind)
            )
        else:
            received = as_tensor(there(as_array(sent)))
        back = torch.from_numpy(np.argsort(order)[place.reshape(-1)]).to(share.device)
        return received.index_select(0, back).view((*ids.shape, *own_rows.shape[1:]))

    def _look_up(self, ids: HostArray, kind: str) -> HostArray:
        order, keepers = self._by_keeper(ids)
        questions = self._team.alltoall(keepers.split(ids[order]), kind)
        answers = [self._positions[each // self._team.size] for each in questions]
        positions = np.empty_like(ids)
        positions[order] = np.concatenate(self._team.alltoall(answers, kind))
        return positions

    def _by_keeper(self, ids: HostArray) -> tuple[HostArray, Segments]:
        keepers = ids % self._team.size
        counts = np.bincount(keepers, minlength=self._team.size)
        return np.argsort(keepers, kind="stable"), Segments.of(counts)

    def _swap(self, outgoing: Segments, incoming: Segments, kind: str, sent: Array) -> Array:
        received = self._share.backend.empty((incoming.rows, sent.shape[1]), sent.dtype)
        transport = self._share.steps.streams.transport
        transport.exchange(messages(sent, outgoing), messages(received, incoming), kind, 0).wait()
        return received
