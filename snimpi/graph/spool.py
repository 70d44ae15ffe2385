"""Scratch files, through which edges and features are regrouped without being whole in memory."""

import math
import pickle
import tempfile
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse, vstack

from snimpi.graph.arrays import RowSource, even_bounds, row_blocks


class Spool:
    """Numbered piles of records, in a private folder: only this process's own pickles are read."""

    def __init__(self, scratch: Path) -> None:
        self.folder = Path(tempfile.mkdtemp(dir=scratch))

    def put(self, record: Any, pile: int = 0) -> None:
        with (self.folder / str(pile)).open("ab") as file:
            pickle.dump(record, file, protocol=5)

    def keeping(self, records: Iterable[Any]) -> Iterator[Any]:
        """Yield the records, and put each that is taken on pile 0."""
        for record in records:
            self.put(record)
            yield record

    def read(self, pile: int = 0) -> Iterator[Any]:
        if (path := self.folder / str(pile)).exists():
            with path.open("rb") as file:
                while file.peek(1):
                    yield pickle.load(file)

    def drain(self, pile: int = 0) -> Iterator[Any]:
        yield from self.read(pile)
        self.discard(pile)

    def discard(self, pile: int = 0) -> None:
        (self.folder / str(pile)).unlink(missing_ok=True)


def groups(keys: NDArray[Any]) -> Iterator[tuple[int, NDArray[np.intp]]]:
    """Yield each key that occurs, with its places in rising order."""
    if len(keys):
        narrow = keys.astype(np.min_scalar_type(keys.max()), copy=False)  # radix-sorted if short
        order = np.argsort(narrow, kind="stable")
        for key, (first, last) in enumerate(pairwise([0, *np.cumsum(np.bincount(keys))])):
            if last > first:
                yield key, order[first:last]


def numbered(blocks: Iterable[Any]) -> Iterator[tuple[slice, Any]]:
    """Yield consecutive blocks, each with the rows that it covers."""
    first = 0
    for block in blocks:
        yield slice(first, first + block.shape[0]), block
        first += block.shape[0]


class Reordered:
    """A matrix's rows, moved to their positions and handed back between given bounds."""

    def __init__(
        self, blocks: Iterable[Any], positions: NDArray[Any], bounds: list[int], scratch: Path
    ) -> None:
        self.bounds, self.spool = np.array(bounds), Spool(scratch)
        for rows, block in numbered(blocks):
            moved = positions[rows]
            for pile, chosen in groups(np.searchsorted(self.bounds, moved, "right") - 1):
                self.spool.put((moved[chosen], block[chosen]), pile)

    def take(self, first: int, last: int) -> Iterator[Any]:
        """Yield and discard the blocks from position `first` to `last`, which must be bounds."""
        for pile in range(*np.searchsorted(self.bounds, [first, last])):
            positions, blocks = zip(*self.spool.drain(pile), strict=True)
            stacked = vstack(blocks, "csr") if issparse(blocks[0]) else np.concatenate(blocks)
            yield stacked[np.argsort(np.concatenate(positions))]


def moved_rows(matrix: Any, nodes: NDArray[Any], scratch: Path) -> RowSource:
    """Put a dense matrix's rows, which belong to `nodes`, in the order of the nodes."""
    bounds = even_bounds(len(nodes), math.prod(matrix.shape[1:]))
    moved = Reordered(row_blocks(matrix), nodes, bounds, scratch)
    return RowSource(matrix.shape, moved.take(0, len(nodes)))
