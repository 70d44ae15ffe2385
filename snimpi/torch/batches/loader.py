"""`snimpi.torch.NeighborLoader`: PyG's loader, over all ranks."""

import math
from collections.abc import Callable, Iterator, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from snimpi._core.sampling import shuffled
from snimpi.backends.base import HostArray
from snimpi.errors import InputError
from snimpi.torch.adapters.statistics import tensors_in
from snimpi.torch.batches.neighbours import ALL, Neighbours
from snimpi.torch.batches.table import NodeData
from snimpi.torch.functions import on_host
from snimpi.torch.gradients import plain
from snimpi.torch.graph import EDGE_MEMBERS, NODE_MEMBERS, Graph

NEEDLESS = {"num_workers", "persistent_workers", "pin_memory", "prefetch_factor", "is_sorted"}


class NeighborLoader:
    """Yields batches of sampled neighbourhoods, as PyG's `NeighborLoader` does.

    A batch has `batch_size` seeds over all ranks. Each rank gets the seeds that it owns, perhaps
    none, with their whole sampled neighbourhoods. `input_nodes` is a mask of the own nodes, or
    node ids: the same list on all ranks, or on each rank its own nodes. `cache` is the number of
    remote nodes whose features are kept, as a share of the own nodes.
    """

    def __init__(
        self,
        data: Graph,
        num_neighbors: Sequence[int],
        input_nodes: Any = None,
        *,
        batch_size: int = 1,
        shuffle: bool = False,
        drop_last: bool = False,
        transform: Callable[[Data], Data] | None = None,
        cache: float = 0.25,
        **others: Any,
    ) -> None:
        if not isinstance(data, Graph):
            raise InputError("NeighborLoader takes the graph that `snimpi.torch.load` returns.")
        shard, comm = data._shard, data._shard.comm
        with comm.together():
            _check(num_neighbors, batch_size, cache, others)
        self.data, self._fanouts = data, [int(each) for each in num_neighbors]
        self.batch_size, self._shuffle, self._transform = int(batch_size), shuffle, transform
        if len(set(comm.allgather(repr((self._fanouts, batch_size, shuffle, drop_last))))) > 1:
            raise InputError(
                "NeighborLoader needs the same `num_neighbors`, `batch_size`, `shuffle` and "
                "`drop_last` on all ranks."
            )
        self._numbers, self._seeds, self._input_ids = _seeds_of(input_nodes, data)
        self.dataset = range(sum(comm.allgather(len(self._seeds))))  # for `len`, as in PyG
        if not self.dataset:
            raise InputError("NeighborLoader's `input_nodes` holds no node on any rank.")
        self._batches = (math.floor if drop_last else math.ceil)(len(self.dataset) / batch_size)
        self.epoch = 0  # of the next pass; set it to resume a run

        types = None if data.edge_type is None else on_host(data.edge_type).astype(np.int64)
        self._neighbours = Neighbours(shard, types)
        self._cached = self._seeds[:0]
        if any(comm.allgather(cache > 0)) and comm.size > 1:
            chance, count = min(1, batch_size / len(self.dataset)), round(cache * shard.own)
            self._cached = self._neighbours.likeliest(self._seeds, chance, self._fanouts, count)
        self._stamp: Any = None
        self._read_graph()

    def __len__(self) -> int:
        return self._batches

    def __iter__(self) -> Iterator[Data]:
        self._read_graph()
        epoch, count = self.epoch, len(self.dataset)
        self.epoch += 1
        for batch in range(len(self)):
            start, stop = batch * self.batch_size, min(count, (batch + 1) * self.batch_size)
            numbers = np.arange(start, stop)
            if self._shuffle:
                numbers = shuffled(start, stop, count, self._key(epoch, 0))
            places = np.searchsorted(self._numbers[:-1], numbers)
            yield self._batch(places[self._numbers[places] == numbers], epoch * len(self) + batch)

    @property
    def hit_rate(self) -> float:
        """The share of the remote nodes in this rank's batches that the cache held; 1 if none."""
        remote = self._nodes.hits + self._nodes.misses
        return self._nodes.hits / remote if remote else 1.0

    def _batch(self, places: HostArray, step: int) -> Data:
        graph = self.data
        kind = "halo" if torch.is_grad_enabled() else "evaluation"
        keys = [self._key(step, hop + 1) for hop in range(len(self._fanouts))]
        found = self._neighbours.sample(self._seeds[places], self._fanouts, keys, kind)
        members = self._nodes.read(found.nodes, kind) | self._edges.read(found.edges, kind)
        batch = Data(
            edge_index=torch.from_numpy(found.ends).to(graph.device),
            n_id=members.pop("node_ids").long(),
            input_id=torch.from_numpy(self._input_ids[places]).to(graph.device),
            batch_size=len(places),
            num_sampled_nodes=found.node_counts,
            num_sampled_edges=found.edge_counts,
            **members,
        )
        if "x" not in members:
            batch.num_nodes = len(found.nodes)
        batch = self._transform(batch) if self._transform else batch
        for each in tensors_in(batch.to_dict()):
            graph._batched[each] = True
        return batch

    def _read_graph(self) -> None:
        """Fill the cache, and fill it anew if the script has changed one of the graph's tensors."""
        graph, shard = self.data, self.data._shard
        members = {name: getattr(graph, name) for name in (*NODE_MEMBERS, *EDGE_MEMBERS)}
        members = {name: each for name, each in members.items() if each is not None}
        stamp = [(id(each), each.is_inference() or each._version) for each in members.values()]
        if not any(shard.steps.of_all_ranks(stamp != self._stamp)):
            return
        with shard.comm.together():
            if trained := [name for name, each in members.items() if each.requires_grad]:
                raise InputError(
                    f"graph.{trained[0]} needs a gradient, which a batch cannot hand back.\n"
                    "Fetch learned rows with `graph.rows(table, batch.n_id)`."
                )
        self._stamp, self._members = stamp, members  # which keeps their ids from being reused
        nodes, edges = (
            {name: plain(members[name]) for name in names if name in members}
            for names in (NODE_MEMBERS, EDGE_MEMBERS)
        )
        self._nodes = NodeData(shard, shard.offsets, nodes, self._cached)
        self._edges = NodeData(shard, self._neighbours.edge_offsets, edges, self._cached[:0])

    def _key(self, step: int, hop: int) -> int:
        """Return the key of a hop's draws. Hop 0 is an epoch's shuffle."""
        entropy = self.data._steps.streams.seed, step, hop
        return int(np.random.SeedSequence(entropy).generate_state(1, np.uint64)[0])


def _check(fanouts: Any, batch_size: Any, cache: Any, others: dict[str, Any]) -> None:
    listed = isinstance(fanouts, list | tuple) and len(fanouts) > 0
    if not listed or not all(_is_count(each) or each == ALL for each in fanouts):
        raise InputError(
            f"NeighborLoader's `num_neighbors` is {fanouts!r}.\nGive a list with one number for "
            "each hop: at least 1, or -1 for all neighbours."
        )
    if not _is_count(batch_size):
        raise InputError(f"NeighborLoader's `batch_size` is {batch_size!r}. Give at least 1.")
    if not isinstance(cache, Real) or not 0 <= float(cache) < math.inf:
        raise InputError(
            f"NeighborLoader's `cache` is {cache!r}. Give a share of the own nodes, such as 0.25."
        )
    if unknown := sorted(others.keys() - NEEDLESS):
        raise InputError(f"snimpi's NeighborLoader has no `{unknown[0]}`. Leave it out.")


def _is_count(value: Any) -> bool:
    return isinstance(value, Integral) and int(value) >= 1


def _seeds_of(input_nodes: Any, graph: Graph) -> tuple[HostArray, HostArray, HostArray]:
    """Return each own seed's number among all ranks' seeds, its position, and its `input_id`.

    The numbers rise, and end with a -1. They follow a list that all ranks share, or else the ids.
    """
    comm, own_ids = graph._shard.comm, on_host(graph.node_ids).astype(np.int64)
    if isinstance(input_nodes, str | tuple) and isinstance(next(iter(input_nodes), 0), str):
        raise InputError(
            "NeighborLoader gives no batches by type.\nGive a mask such as `graph.train_mask`, "
            "and use a layer that takes `edge_type`, such as RGCNConv."
        )
    given = np.ones(graph.num_nodes, bool) if input_nodes is None else input_nodes
    given = on_host(given) if isinstance(given, Tensor) else np.asarray(given)
    masked = given.dtype == bool
    with comm.together():
        whole_numbers = given.dtype.kind in "iu" or not given.size
        if given.ndim != 1 or not (len(given) == len(own_ids) if masked else whole_numbers):
            raise InputError(
                f"NeighborLoader's `input_nodes` is {given.dtype} of shape {given.shape}.\nGive a "
                f"mask of this rank's {len(own_ids)} nodes, such as `graph.train_mask`, or ids."
            )
    ids = own_ids[given] if masked else given.astype(np.int64)
    shared = len(set(graph._steps.of_all_ranks(masked or ids.tobytes()))) == 1 and not masked
    order = np.argsort(own_ids)
    places = np.searchsorted(own_ids, ids, sorter=order)
    own = np.append(own_ids[order], -1)[places] == ids
    with comm.together():
        if len(unknown := ids[(ids < 0) | (ids >= graph.total_nodes)]):
            raise InputError(
                f"NeighborLoader's `input_nodes` has node {unknown[0]}, but the graph's ids run "
                f"from 0 to {graph.total_nodes - 1}."
            )
        if not shared and not own.all():
            raise InputError(
                f"NeighborLoader's `input_nodes` has node {ids[~own][0]} on rank {comm.rank}, "
                "which does not own it.\nGive a mask, the same ids on all ranks, or ids from "
                "`graph.node_ids`."
            )
    if shared:
        chosen = numbers = np.flatnonzero(own)
    else:
        chosen = np.argsort(ids, kind="stable")
        rising, everyone = ids[chosen], np.sort(np.concatenate(comm.alltoall([ids] * comm.size)))
        repeats = np.arange(len(ids)) - rising.searchsorted(rising)
        numbers = everyone.searchsorted(rising) + repeats
    positions = graph._shard.offsets[comm.rank] + order[places[chosen]]
    return np.append(numbers, -1), positions, ids[chosen] if masked else chosen
