"""One rank's workload: at a partition's own size, at another, or under an assumed cut."""

import math
from dataclasses import dataclass

from snimpi.graph.store.manifest import Contents
from snimpi.halo.channel import Role

FLOAT = 4
CUT_AT_8 = 0.2  # about the median of METIS's cuts in docs/partitions.md
TYPICAL, RANDOM = "typical", "random"


@dataclass(frozen=True)
class Workload:
    """What one rank holds, receives and sends, in rows and edges."""

    rows: float
    edges: float
    cut_edges: float
    halo_rows: float
    sent_rows: float

    @property
    def local_edges(self) -> float:
        """The edges among own rows, with a loop on each row."""
        return self.edges - self.cut_edges + self.rows


@dataclass(frozen=True)
class PlannedExchange:
    """One stream of an epoch."""

    width: int
    role: Role
    load: Workload  # with the rows that it moves
    edge_share: float  # its work, in SpMMs over all edges
    far_share: float  # of those rows, which travel between nodes


def workload_of(contents: Contents, part: int) -> Workload:
    columns = (
        contents.part_rows,
        contents.part_edges,
        contents.part_cut_edges,
        contents.part_halo_rows,
        contents.part_sent_rows,
    )
    return Workload(*(column[part] for column in columns))


def workloads(contents: Contents, ranks: int, cut: float | str | None = None) -> list[Workload]:
    """Return the real parts; at another rank count, or with a `cut`, one that stands for all."""
    if cut is not None:
        return [_assumed(contents, ranks, cut)]
    real = [workload_of(contents, part) for part in range(contents.parts)]
    if ranks == contents.parts:
        return real
    return [_scaled(max(real, key=lambda load: load.edges), contents, ranks)]


def _scaled(load: Workload, contents: Contents, ranks: int) -> Workload:
    """The share of uncut edges falls as a power of the rank count, which is exact for random parts.

    Cut edges then land on the other ranks' rows like balls in bins, at the part's own rate of hits.
    """
    rows, edges = (size * contents.parts / ranks for size in (load.rows, load.edges))
    if ranks == 1 or not load.cut_edges:
        return Workload(rows, edges, 0, 0, 0)
    uncut = 1 - load.cut_edges / load.edges
    cut = edges * (1 - uncut ** math.log(ranks, contents.parts))
    bins, new_bins = contents.nodes - load.rows, max(1, contents.nodes - rows)
    rate = -bins * math.log1p(-min(load.halo_rows / bins, 1 - 1 / (2 * bins))) / load.cut_edges
    halo = min(cut, -new_bins * math.expm1(-rate * cut / new_bins))
    return Workload(rows, edges, cut, halo, halo)


def _assumed(contents: Contents, ranks: int, cut: float | str) -> Workload:
    """Assume equal parts. A node is in the halo of each other part that its edges reach."""
    rows, edges = contents.nodes / ranks, contents.edges / ranks
    if ranks == 1:
        return Workload(rows, edges, 0, 0, 0)
    named = {TYPICAL: 1 - (1 - CUT_AT_8) ** math.log(ranks, 8), RANDOM: 1 - 1 / ranks}
    cut_edges = edges * (named[cut] if isinstance(cut, str) else cut)
    degree, others = cut_edges / rows, ranks - 1
    # A partitioner's cut edges favour the parts that their node reaches already, as in Pólya's urn.
    spread = math.sqrt(ranks) / 3  # fitted to METIS
    hits = degree if cut == RANDOM else spread * math.log1p(degree / spread)
    halo = -rows * others * math.expm1(-hits / others)
    return Workload(rows, edges, cut_edges, halo, halo)
