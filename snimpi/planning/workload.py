"""What one rank of a GCN's job holds and does, at the partition's own size or at another."""

import math
from dataclasses import dataclass
from itertools import pairwise

from snimpi.graph.manifest import Contents
from snimpi.halo.channel import Role
from snimpi.models.features import SPARSE_COST, stay_sparse

FLOAT = 4
SKIPPING_COST = 0.5  # of a product that skips the zeros of ReLU and dropout, against a full one
ROW_KERNEL_COST = 50  # multiply-adds per value, forward and backward together


@dataclass(frozen=True)
class Share:
    """One rank's."""

    rows: float
    edges: float
    cut_edges: float
    halo_rows: float
    sent_rows: float

    @property
    def local_edges(self) -> float:
        """With a loop on each row."""
        return self.edges - self.cut_edges + self.rows


@dataclass(frozen=True)
class Exchange:
    """One stream of an epoch."""

    width: int
    role: Role
    edge_share: float  # the last layer works only on the edges of training nodes

    def row_share(self, share: Share) -> float:
        """Of the halo: forward those with an edge into a training node, backward those nodes'."""
        if self.role.backward or not share.halo_rows:
            return self.edge_share
        return float(1 - (1 - self.edge_share) ** (share.cut_edges / share.halo_rows))


def shares(contents: Contents, ranks: int) -> list[Share]:
    """The real parts; at another rank count, one share scaled from the busiest of them."""
    columns = (
        contents.part_rows,
        contents.part_edges,
        contents.part_cut_edges,
        contents.part_halo_rows,
        contents.part_sent_rows,
    )
    real = [Share(*each) for each in zip(*columns, strict=True)]
    if ranks == contents.parts:
        return real
    return [_scaled(max(real, key=lambda share: share.edges), contents, ranks)]


def _scaled(share: Share, contents: Contents, ranks: int) -> Share:
    """The share of uncut edges falls as a power of the rank count, which is exact for random parts.

    Cut edges then land on the other ranks' rows like balls in bins, at the part's own rate of hits.
    """
    rows, edges = (size * contents.parts / ranks for size in (share.rows, share.edges))
    if ranks == 1 or not share.cut_edges:
        return Share(rows, edges, 0, 0, 0)
    uncut = 1 - share.cut_edges / share.edges
    cut = edges * (1 - uncut ** math.log(ranks, contents.parts))
    bins, new_bins = contents.nodes - share.rows, max(1, contents.nodes - rows)
    rate = -bins * math.log1p(-min(share.halo_rows / bins, 1 - 1 / (2 * bins))) / share.cut_edges
    halo = min(cut, -new_bins * math.expm1(-rate * cut / new_bins))
    return Share(rows, edges, cut, halo, halo)


@dataclass(frozen=True)
class Gcn:
    """The model's cost on any share of one graph."""

    contents: Contents
    layers: int
    hidden: int

    @property
    def widths(self) -> list[int]:
        return [self.contents.features, *[self.hidden] * (self.layers - 1), self.contents.classes]

    @property
    def sparse_first(self) -> bool:
        """Whether the first layer multiplies sparse features and exchanges every epoch."""
        graph, wide = self.contents, self.widths[0] >= self.widths[1]
        return wide and stay_sparse(graph, "none", graph.edges + graph.nodes)

    def exchanges(self) -> list[Exchange]:
        trained = self.contents.train_nodes / self.contents.nodes
        return [
            Exchange(
                min(pair),
                Role(index, backward, last=index == self.layers - 1),
                trained if index == self.layers - 1 else 1,
            )
            for index, pair in enumerate(pairwise(self.widths))
            for backward in (False, True)
            if index or self.sparse_first
        ]

    def dense_flops(self, share: Share) -> float:
        """Row kernels are counted as the multiply-adds that take as long."""
        first, *later = (a * b for a, b in pairwise(self.widths))
        if self.sparse_first:
            entries = self.contents.feature_entries / self.contents.nodes
            first = round(SPARSE_COST * entries * self.widths[1])
        products = (1 + SKIPPING_COST) * first + (1 + 2 * SKIPPING_COST) * sum(later)
        return 2 * share.rows * (products + ROW_KERNEL_COST * sum(self.widths[1:]))

    def weights(self) -> int:
        return sum((a + 1) * b for a, b in pairwise(self.widths))
