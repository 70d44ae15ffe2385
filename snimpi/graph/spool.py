"""Scratch files, through which edges and features are regrouped without being whole in memory."""

import copy
import math
import pickle
import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, issparse, vstack

from snimpi.graph import limits
from snimpi.graph.arrays import RowSource, even_bounds, row_blocks
from snimpi.graph.team import Team

COUNTED_BITS = 20  # rows are counted in at most 2^20 groups, so that the counts stay in the cache
ROW_ENTRIES = 8  # that take as much of a block's memory as a row itself does


class Spool:
    """Numbered piles of records, in a private folder: only this job's own pickles are read."""

    def __init__(self, scratch: Path) -> None:
        self.folder = Path(tempfile.mkdtemp(dir=scratch))
        self.holders: dict[int, list[Path]] = {}  # the folders that have some of each pile

    def put(self, record: Any, pile: int = 0) -> None:
        self.holders[pile] = [self.folder]
        with (self.folder / str(pile)).open("ab") as file:
            pickle.dump(record, file, protocol=5)

    def keeping(self, records: Iterable[Any]) -> Iterator[Any]:
        """Yield the records, and put each that is taken on pile 0."""
        for record in records:
            self.put(record)
            yield record

    def join(self, team: Team) -> None:
        """Finish putting. A pile then has all ranks' records, in the order of the ranks."""
        everyone, self.holders = team.gather((self.folder, [*self.holders])), {}
        for folder, piles in everyone:
            for pile in piles:
                self.holders.setdefault(pile, []).append(folder)

    def read(self, pile: int = 0) -> Iterator[Any]:
        for folder in self.holders.get(pile, ()):
            with (folder / str(pile)).open("rb") as file:
                while file.peek(1):
                    yield pickle.load(file)

    def drain(self, pile: int = 0) -> Iterator[Any]:
        yield from self.read(pile)
        self.discard(pile)

    def discard(self, pile: int = 0) -> None:
        for folder in self.holders.pop(pile, ()):
            (folder / str(pile)).unlink()


class Piles(Spool):
    """A spool with a pile for the rows between each two bounds."""

    def __init__(self, bounds: list[int], scratch: Path) -> None:
        super().__init__(scratch)
        self.bounds, grain = bounds, math.gcd(*bounds[:-1]) or 1
        self.shift = (grain & -grain).bit_length() - 1  # keeps the table of piles small
        piles = np.arange(len(bounds) - 1, dtype=np.min_scalar_type(len(bounds)))
        self.pile_of = np.repeat(piles, np.diff(-(-np.array(bounds) >> self.shift)))

    def places(self, rows: NDArray[Any]) -> Iterator[tuple[int, NDArray[np.intp]]]:
        """Yield each pile that some of `rows` belong on, with their places among `rows`."""
        return groups(self.pile_of.take(rows >> self.shift))

    def between(self, first: int, last: int) -> range:
        return range(*np.searchsorted(self.bounds, [first, last]))

    def own(self, team: Team) -> Iterator[tuple[int, Iterator[Any]]]:
        """Finish putting, and yield the height and the records of each of this rank's piles."""
        self.join(team)
        for pile in team.share(len(self.bounds) - 1):
            yield self.bounds[pile + 1] - self.bounds[pile], self.drain(pile)


def team_bounds(team: Team, count: int, entries: Iterable[tuple[Any, Any]]) -> list[int]:
    """Cut `count` rows into blocks of like size, equally many for each rank. Some may be empty.

    `entries` are pairs of rows and how many entries to count for each, summed over the ranks.
    """
    shift = (count >> COUNTED_BITS).bit_length()
    counts = np.zeros((count >> shift) + 1, np.int64)
    for rows, each in entries:
        np.add.at(counts, rows >> shift, np.asarray(each, np.int64))
    ends = np.cumsum(team.add_up(counts) + (ROW_ENTRIES << shift))
    blocks = team.size * math.ceil(ends[-1] / (team.size * limits.BLOCK_ENTRIES))
    marks = np.arange(1, blocks) * (ends[-1] / blocks)
    return [0, *(np.searchsorted(ends, marks) << shift).tolist(), count]


def groups(keys: NDArray[Any]) -> Iterator[tuple[int, NDArray[np.intp]]]:
    """Yield each key that occurs, with its places in rising order."""
    if len(keys):
        narrow = keys.astype(np.min_scalar_type(keys.max()), copy=False)  # radix-sorted if short
        order = np.argsort(narrow, kind="stable")
        for key, (first, last) in enumerate(pairwise([0, *np.cumsum(np.bincount(keys))])):
            if last > first:
                yield key, order[first:last]


def numbered(blocks: Iterable[Any], first: int = 0) -> Iterator[tuple[slice, Any]]:
    """Yield consecutive blocks, each with the rows that it covers."""
    for block in blocks:
        yield slice(first, first + block.shape[0]), block
        first += block.shape[0]


class Rows:
    """A dense or CSR matrix on disk. Each rank gives and keeps the next blocks of its rows."""

    def __init__(self, blocks: Iterable[Any], team: Team, scratch: Path) -> None:
        self.team, self.spool, self.piles = team, Spool(scratch), [team.rank]
        entries = [np.zeros(0, np.int32)]
        for block in blocks:
            self.spool.put(block, team.rank)
            entries.append(_entries(block))
        self.entries = np.concatenate(entries)  # of each own row
        self.spool.join(team)
        heights = team.gather(len(self.entries))
        self.own = slice(sum(heights[: team.rank]), sum(heights[: team.rank + 1]))
        self.height, self.total = sum(heights), team.total(self.entries.sum())

    def blocks(self) -> Iterator[Any]:
        return chain.from_iterable(map(self.spool.read, self.piles))

    def numbered(self) -> Iterator[tuple[slice, Any]]:
        return numbered(self.blocks(), self.own.start)

    def all_blocks(self) -> Iterator[Any]:
        return chain.from_iterable(map(self.spool.read, sorted(self.spool.holders)))

    def whole(self) -> "Rows":
        """Return the matrix as a lone process would have it."""
        whole = copy.copy(self)
        whole.team, whole.piles, whole.own = (
            Team(),
            sorted(self.spool.holders),
            slice(0, self.height),
        )
        whole.entries = np.concatenate([*map(_entries, whole.blocks())])
        return whole

    def discard(self) -> None:
        self.spool.discard(self.team.rank)


def _entries(block: Any) -> NDArray[Any]:
    if isinstance(block, csr_array):
        return np.asarray(np.diff(block.indptr))
    return np.full(len(block), block.shape[1], np.int32)


class Reordered:
    """A matrix's rows, moved to their positions and handed back between given bounds."""

    def __init__(
        self,
        blocks: Iterable[tuple[slice, Any]],
        positions: NDArray[Any],
        piles: Piles,
        team: Team,
    ) -> None:
        self.piles = piles
        for rows, block in blocks:
            moved = positions[rows]
            for pile, chosen in piles.places(moved):
                piles.put((moved[chosen], block[chosen]), pile)
        piles.join(team)

    def take(self, first: int, last: int) -> Iterator[Any]:
        """Yield and discard the blocks from position `first` to `last`, which must be bounds."""
        for pile in self.piles.between(first, last):
            positions, blocks = zip(*self.piles.drain(pile), strict=True)
            stacked = vstack(blocks, "csr") if issparse(blocks[0]) else np.concatenate(blocks)
            yield stacked[np.argsort(np.concatenate(positions))]


def moved_rows(matrix: Any, nodes: NDArray[Any], scratch: Path) -> RowSource:
    """Put a dense matrix's rows, which belong to `nodes`, in the order of the nodes."""
    piles = Piles(even_bounds(len(nodes), math.prod(matrix.shape[1:])), scratch)
    moved = Reordered(numbered(row_blocks(matrix)), nodes, piles, Team())
    return RowSource(matrix.shape, moved.take(0, len(nodes)))
