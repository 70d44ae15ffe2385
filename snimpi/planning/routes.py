"""The rows that a rank exchanges under a placement, estimated from those of its plain routes.

A node is taken to reach each other part by the same chance, whatever else it reaches.
"""

import math
from dataclasses import dataclass, replace

from snimpi.halo.placement.layout import grids
from snimpi.halo.placement.options import Placement
from snimpi.planning.workload import Workload


@dataclass(frozen=True)
class Routes:
    ranks: int
    node_ranks: int  # consecutive ranks share a node
    placement: Placement

    @property
    def nodes(self) -> int:
        return math.ceil(self.ranks / self.node_ranks)

    @property
    def far_share(self) -> float:
        """The share of a plain halo that comes from other nodes."""
        return (self.ranks - self.node_ranks) / (self.ranks - 1) if self.nodes > 1 else 0

    @property
    def cached_share(self) -> float:
        placement = self.placement
        return placement.cache * (1 if placement.cache_near else self.far_share)

    @property
    def relays(self) -> bool:
        return bool(self.placement.relay) and 1 < self.nodes < self.ranks

    @property
    def moves_edges(self) -> bool:
        return self.ranks > 1 and (self.relays or self.placement.layout != "rows")

    @property
    def name(self) -> str:
        cached = f", {self.cached_share:.0%} cached" * bool(self.cached_share)
        return self.placement.layout + ", relayed" * self.relays + cached

    def of(self, load: Workload, *, cached: bool = False) -> tuple[Workload, float]:
        """Return the workload with the rows that travel, and the share of them between nodes."""
        far, near = self.far_share, 1 - self.far_share
        if cached:  # rows from other nodes first
            far, near = max(0, far - self.cached_share), min(near, 1 - self.cached_share)
        if (plain := load.halo_rows * (far + near)) and self.moves_edges:
            chance = min(1, plain / (load.rows * (self.ranks - 1)))
            far, near = (
                each * load.rows / load.halo_rows for each in self._sent(chance, far, near)
            )
        share = far + near
        moved = replace(load, halo_rows=share * load.halo_rows, sent_rows=share * load.sent_rows)
        return moved, far / (share or 1)

    def _sent(self, chance: float, far: float, near: float) -> tuple[float, float]:
        """Return how often an own row, or a sum for it, travels between nodes and within one."""

        def reaches(parts: float) -> float:
            return float(1 - (1 - chance) ** parts)

        def on_grid(columns: int) -> tuple[float, float]:
            """Rows expand along a column of the grid, and sums fold along one of its rows."""
            rows = self.ranks // columns
            above, beside = min(rows, math.ceil(node / columns)), min(columns, node)
            return (
                (rows - above) * reaches(columns) + (columns - beside) * reaches(rows),
                (above - 1) * reaches(columns) + (beside - 1) * reaches(rows),
            )

        node, grid = min(self.ranks, self.node_ranks), self.placement.grid
        if self.placement.layout == "grid":
            return min(map(on_grid, [self.ranks // grid] if grid else grids(self.ranks)))
        plain = (self.ranks - 1) * chance / (far + near)
        if not self.relays or not far:
            return plain * far, plain * near  # a vertex cut saves what only the edges can tell
        others = self.nodes - 1
        return others * reaches(node), plain * near + (node - 1) * reaches(others)
