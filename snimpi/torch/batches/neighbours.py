"""Gathers the sampled neighbourhoods of a rank's seeds. Owners draw their own nodes' edges."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from snimpi._core.sampling import choose
from snimpi.backends.base import HostArray
from snimpi.halo.directory import Request
from snimpi.halo.segments import Segments
from snimpi.torch.functions import on_host
from snimpi.torch.shard import Shard

ALL = -1  # as a fan-out


@dataclass
class Neighbourhood:
    """Nodes and edges come hop by hop, the seeds first. Both are named by their positions."""

    nodes: HostArray
    edges: HostArray
    ends: HostArray  # 2 × E: each edge's source and target, as places in `nodes`
    node_counts: list[int]  # of each hop
    edge_counts: list[int]


class Neighbours:
    """This rank's edges, by their targets. All ranks make every call."""

    def __init__(self, shard: Shard, edge_types: HostArray | None) -> None:
        self._comm, self._offsets = shard.comm, shard.offsets
        sources, targets = on_host(shard.edges)
        self.edge_offsets = np.cumsum([0, *shard.comm.allgather(len(sources))])
        self._edges = np.argsort(targets, kind="stable")  # each entry's place in `edge_index`
        self._degrees = np.bincount(targets, minlength=shard.own)
        self._starts = np.append(0, self._degrees.cumsum())
        self._sources, self._positions = sources[self._edges].astype(np.int32), shard.positions
        ids = on_host(shard.all_ids).astype(np.int64)
        self._own_ids, self._names = ids[: shard.own], (self._sources, ids)
        if edge_types is not None:  # parallel edges are drawn apart if their types differ
            names = ids[self._sources] + shard.offsets[-1] * edge_types[self._edges]
            self._names = np.arange(len(names), dtype=np.int32), names
        self._no_edges = np.zeros_like(self._starts), self._sources[:0]
        self._threads = getattr(shard.backend, "threads", 1)

    def sample(
        self, seeds: HostArray, fanouts: list[int], keys: list[int], kind: str
    ) -> Neighbourhood:
        """Draw the edges into the seeds, then into the nodes that these have added, and so on."""
        nodes, edges, ends = seeds, [], []
        node_counts = [len(seeds)]
        for fanout, key in zip(fanouts, keys, strict=True):
            first = len(nodes) - node_counts[-1]
            targets, sources, drawn = self._hop(nodes[first:], fanout, key, kind)
            new = np.setdiff1d(sources, nodes)
            nodes = np.concatenate([nodes, new])
            order = np.argsort(nodes, kind="stable")
            ends.append([order[np.searchsorted(nodes, sources, sorter=order)], first + targets])
            edges.append(drawn)
            node_counts.append(len(new))
        counts = list(map(len, edges))
        return Neighbourhood(nodes, np.concatenate(edges), np.hstack(ends), node_counts, counts)

    def likeliest(
        self, seeds: HostArray, chance: float, fanouts: list[int], count: int
    ) -> HostArray:
        """Return the `count` remote nodes that a batch is most likely to hold, in rising order.

        Each seed is in a batch with the given `chance`. That chance is passed on hop by hop, as in
        SALIENT++ (Kaler et al. 2023). A rate is minus the logarithm of the chance of a miss.
        """
        comm, (first, last) = self._comm, self._offsets[self._comm.rank : self._comm.rank + 2]
        entries = np.ones(len(self._sources)), self._sources, self._starts
        matrix = csr_array(entries, shape=(last - first, len(self._positions)))
        nodes, chances, found = seeds, np.full(len(seeds), chance), []
        for fanout in fanouts:
            request = Request.for_rows(nodes, self._offsets, comm, "setup")
            degrees = self._degrees[request.asked].clip(min=1)
            drawn = request.tell(chances) * (1 if fanout == ALL else (fanout / degrees).clip(max=1))
            peers = np.repeat(np.arange(comm.size), request.outgoing.counts)
            rates = -np.log1p(-drawn.clip(max=1 - 1e-6))
            reached = csr_array((rates, (peers, request.asked)), (comm.size, last - first)) @ matrix
            replies = Segments.of(np.diff(reached.indptr))
            positions, rates = (
                np.concatenate(comm.alltoall(replies.split(each)))
                for each in (self._positions[reached.indices], reached.data)
            )
            # Only the likeliest go on, so that no rank ever holds the whole graph's nodes.
            nodes, rates = _highest(positions, rates, 2 * (last - first + count))
            chances = -np.expm1(-rates)
            found.append((nodes, rates))
        nodes, rates = map(np.concatenate, zip(*found, strict=True))
        remote = (nodes < first) | (nodes >= last)
        return _highest(nodes[remote], rates[remote], count)[0]

    def _hop(
        self, nodes: HostArray, fanout: int, key: int, kind: str
    ) -> tuple[HostArray, HostArray, HostArray]:
        """Return each drawn edge's target, as a place in `nodes`, its source and its position."""
        comm = self._comm
        request = Request.for_rows(nodes, self._offsets, comm, kind)
        columns, names = self._names
        _, (starts, entries), _ = choose(
            *self._no_edges,
            *(self._starts, columns, self._own_ids, names),
            request.asked.astype(np.int32),
            len(columns) if fanout == ALL else fanout,
            key,
            self._threads,
        )
        counts = request.answer(np.diff(starts))
        replies = Segments.of(np.diff(starts[np.cumsum([0, *request.outgoing.counts])]))
        edges = self.edge_offsets[comm.rank] + self._edges[entries]
        drawn = np.stack([self._positions[self._sources[entries]], edges], axis=1)
        drawn = np.concatenate(comm.alltoall(replies.split(drawn), kind))
        targets = np.repeat(request.order, counts[request.order])
        order = np.argsort(targets, kind="stable")
        return targets[order], drawn[order, 0], drawn[order, 1]


def _highest(nodes: HostArray, rates: HostArray, count: int) -> tuple[HostArray, HostArray]:
    """Sum each node's rates, and return the `count` nodes with the highest sums, and those."""
    distinct, places = np.unique(nodes, return_inverse=True)
    sums = np.bincount(places, rates, len(distinct))
    kept = np.sort(np.argsort(-sums, kind="stable")[:count])
    return distinct[kept], sums[kept]
