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
from snimpi.torch.shard import Shard


class Directory:
    """Rank `id mod ranks` keeps a node's position, so no rank has to know them all."""

    def __init__(self, shard: Shard, node_ids: HostArray) -> None:
        self._shard, self._comm, ranks = shard, shard.comm, shard.comm.size
        own = np.stack([node_ids, shard.offsets[shard.comm.rank] + np.arange(shard.own)], axis=1)
        order, keepers = self._by_keeper(node_ids)
        ids, positions = np.concatenate(shard.comm.alltoall(keepers.split(own[order]))).T
        self._positions = np.empty(len(ids), np.int64)
        self._positions[ids // ranks] = positions

    def rows(self, own_rows: Tensor, ids: HostArray) -> Tensor:
        shard, comm, nodes = self._shard, self._comm, self._shard.offsets[-1]
        kind = "halo" if own_rows.requires_grad and shard.steps.streams.training else "evaluation"
        with comm.together("control"):
            shard.require_own(own_rows)
            if ids.size and (ids.dtype.kind not in "iu" or ids.min() < 0 or ids.max() >= nodes):
                raise InputError(f"graph.rows takes whole node ids from 0 to {nodes - 1}.")
        wanted, place = np.unique(ids.astype(np.int64), return_inverse=True)
        positions = self._look_up(wanted, kind)
        order = np.argsort(positions)
        incoming = Segments.of(np.diff(np.searchsorted(positions[order], shard.offsets)))
        asked = comm.alltoall(incoming.split(positions[order]), kind)
        outgoing = Segments.of(map(len, asked))
        index = torch.from_numpy(np.concatenate(asked) - shard.offsets[comm.rank]).to(shard.device)
        sent = own_rows[index].reshape(len(index), math.prod(own_rows.shape[1:]))
        there = partial(self._swap, outgoing, incoming, kind)
        if sent.is_floating_point():
            received = linear(
                sent, shard.steps, there, partial(self._swap, incoming, outgoing, kind)
            )
        else:
            received = as_tensor(there(as_array(sent)))
        back = torch.from_numpy(np.argsort(order)[place.reshape(-1)]).to(shard.device)
        return received.index_select(0, back).view((*ids.shape, *own_rows.shape[1:]))

    def _look_up(self, ids: HostArray, kind: str) -> HostArray:
        order, keepers = self._by_keeper(ids)
        questions = self._comm.alltoall(keepers.split(ids[order]), kind)
        answers = [self._positions[each // self._comm.size] for each in questions]
        positions = np.empty_like(ids)
        positions[order] = np.concatenate(self._comm.alltoall(answers, kind))
        return positions

    def _by_keeper(self, ids: HostArray) -> tuple[HostArray, Segments]:
        keepers = ids % self._comm.size
        counts = np.bincount(keepers, minlength=self._comm.size)
        return np.argsort(keepers, kind="stable"), Segments.of(counts)

    def _swap(self, outgoing: Segments, incoming: Segments, kind: str, sent: Array) -> Array:
        received = self._shard.backend.empty((incoming.rows, sent.shape[1]), sent.dtype)
        transport = self._shard.steps.streams.transport
        transport.exchange(messages(sent, outgoing), messages(received, incoming), kind, 0).wait()
        return received
