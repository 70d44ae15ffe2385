"""Checks a source's features as they stream past."""

import json
import logging
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import coo_array, csr_array

from snimpi.errors import InputError
from snimpi.graph.arrays import check_rows, row_blocks
from snimpi.graph.partitioning.slices import Slice
from snimpi.graph.precision import blurred_columns
from snimpi.graph.source import reading
from snimpi.graph.spool import Rows, Spool, numbered
from snimpi.graph.team import Team

log = logging.getLogger("snimpi")
SPARSE_BELOW = 0.25  # share of non-zeros under which CSR is stored
MOST_FEATURES = 1 << 28
MOST_NAME_BYTES = 1 << 19  # of all features' names, which every rank reads in the manifest


def stored(block: Any) -> Any:
    """Return the values that a dense or CSR block holds."""
    return block.data if isinstance(block, csr_array) else block


class Features:
    def __init__(self, given: Slice, fill: float | None, team: Team, scratch: Path) -> None:
        """Read and check the features. The number `fill` stands in for NaN."""
        self.source = source = given.source
        self.fill, self.filled, shape = fill, 0, tuple(source.features.shape)
        self.offsets: list[tuple[int, float]] = []
        check_rows(f"{source.name}: the features have", source.features, source.nodes, "nodes")
        self.width: int = shape[1] if len(shape) == 2 else 1
        if self.width > MOST_FEATURES:
            raise InputError(
                f"{source.name} claims {self.width:,} features; the limit is {MOST_FEATURES:,}."
            )
        self.names, self.entries = self._kept_names(), 0  # the entries that are not zero
        self.rows = Rows(self._blocks(given.feature_rows, team, scratch), team, scratch)
        self.entries = team.total(self.entries)
        self.sparse = self.entries < SPARSE_BELOW * source.nodes * self.width
        if filled := team.total(self.filled):
            log.info("Filled %s empty features with %g.", f"{filled:,}", fill)

    def _kept_names(self) -> list[str] | None:
        names, size = [], 0
        for name in self.source.feature_names or ():
            names.append(name)
            if (size := size + len(json.dumps(name) + ", ")) > MOST_NAME_BYTES:
                log.info("%s: the features' names are too many to keep.", self.source.name)
                return None
        return names or None

    def _blocks(self, own: range | None, team: Team, scratch: Path) -> Iterator[Any]:
        """Yield finite float32 rows, dense or canonical CSR, less the `offsets`."""
        with reading(self.source.name):
            given: Iterator[Any] = map(self._filled, row_blocks(self.source.features))
            # Rows wait on disk at their full precision while any column may yet need an offset.
            held = Spool(scratch)
            first_look = held.keeping(given) if own is None else given
            self.offsets = team.on_root(lambda: blurred_columns(first_look))
            if own is not None:
                self.filled, given = 0, map(self._filled, row_blocks(self.source.features, own))
            for rows, exact in numbered(chain(held.drain(), given), own.start if own else 0):
                block = self._as_float32(exact)
                if not np.isfinite(stored(block)).all():
                    raise self._not_finite(coo_array(block), rows.start)
                self.entries += int(np.count_nonzero(stored(block)))
                yield block

    def _filled(self, block: Any) -> Any:
        if block.dtype.kind not in "biuf":
            raise InputError(f"{self.source.name}: the features are {block.dtype}. Save numbers.")
        # Narrower types than these fit float32 exactly.
        wide = block.dtype.itemsize >= 4 and block.dtype != np.float32
        block = block.astype(np.float64 if wide else np.float32)  # a copy, to be changed
        block = block if isinstance(block, csr_array) else block.reshape(-1, self.width)
        if self.fill is not None:
            empty = np.isnan(stored(block))
            self.filled += int(empty.sum())
            stored(block)[empty] = self.fill
        if isinstance(block, csr_array):
            block.sum_duplicates()
        return block

    def _as_float32(self, block: Any) -> Any:
        block = block.astype(np.float64) if self.offsets else block
        for column, offset in self.offsets:
            at = block.indices == column if isinstance(block, csr_array) else np.s_[:, column]
            stored(block)[at] -= offset
        with np.errstate(over="ignore"):
            if not isinstance(block, csr_array):
                return np.ascontiguousarray(block, np.float32)
            block = block.astype(np.float32)
        block.eliminate_zeros()
        return block

    def _not_finite(self, entries: coo_array, first: int) -> InputError:
        at, names = np.isfinite(entries.data).argmin(), self.source.node_names
        row = first + int(entries.row[at])
        return InputError(
            f"{self.source.name}: feature {entries.col[at]} of node "
            f"{row if names is None else names[row]} is {entries.data[at]}.\n"
            "Replace NaN and infinite features with numbers that fit float32; "
            "`snimpi partition --fill-empty 0` replaces NaN."
        )
