"""Layouts: which rank holds the edges from one rank into another, and how many rows that sends."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from snimpi.backends.base import HostArray


@dataclass(frozen=True)
class Layout:
    """An edge lies in its target's row of a grid of ranks, and in its source's column (CAGNET).

    With one column, that is the target's owner. Under a relay (DGCL), one rank of each node holds
    all of that node's edges from a rank outside it.
    """

    node_of: tuple[int, ...]
    columns: int = 1
    relay: bool = False

    @property
    def name(self) -> str:
        grid = f"grid {len(self.node_of) // self.columns} × {self.columns}"
        return (grid if self.columns > 1 else "rows") + ", relayed" * self.relay

    @property
    def moves_edges(self) -> bool:
        return self.columns > 1 or self.relay

    def holders(self, targets: HostArray, sources: HostArray) -> HostArray:
        """Return the rank that multiplies the edges between each pair of owners."""
        holders: HostArray = targets - targets % self.columns + sources % self.columns
        if not self.relay:
            return holders
        node_of = np.array(self.node_of)
        members, sizes, nodes = (
            node_of.argsort(kind="stable"),
            np.bincount(node_of),
            node_of[holders],
        )
        relays = members[(sizes.cumsum() - sizes)[nodes] + sources % sizes[nodes]]
        return np.where(nodes == node_of[sources], holders, relays)

    def rows_sent(self, expanded: HostArray, folded: HostArray, group_of: HostArray) -> int:
        """Count the source rows and partial sums that leave their group of ranks in one product.

        `expanded` has three rows: the cut edges' sources, and the owners of their targets and of
        their sources. `folded` has the same, with the edges' targets in the first place.
        """

        def crossing(rows: HostArray, owners: HostArray, holders: HostArray) -> int:
            far = group_of[owners] != group_of[holders]
            return len(np.unique(rows[far].astype(np.int64) * len(group_of) + holders[far]))

        sources = crossing(expanded[0], expanded[2], self.holders(*expanded[1:]))
        return sources + crossing(folded[0], folded[1], self.holders(*folded[1:]))


def reached(edges: csr_array, owners: HostArray) -> tuple[HostArray, HostArray]:
    """Return each target row with each rank that it has an edge from. `owners` has the columns'."""
    entries, ranks = edges.tocoo(), owners.max(initial=0) + 1
    return np.divmod(np.unique(entries.row.astype(np.int64) * ranks + owners[entries.col]), ranks)


def grids(ranks: int) -> list[int]:
    """Return the numbers of columns that make a grid. A prime number of ranks makes one row."""
    return [columns for columns in range(2, ranks) if ranks % columns == 0] or [ranks]


def has_relays(node_of: Sequence[int]) -> bool:
    """Whether there are several nodes, and one of them has several ranks."""
    return 1 < len(set(node_of)) < len(node_of)


def groups_of(node_of: Sequence[int]) -> HostArray:
    """Return the groups between which rows are dear: the nodes, or on one node the ranks."""
    return np.array(node_of) if len(set(node_of)) > 1 else np.arange(len(node_of))
