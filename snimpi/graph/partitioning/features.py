"""Checks a source's features as they stream past."""

import json
import logging
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from snimpi.errors import InputError
from snimpi.graph.arrays import row_blocks
from snimpi.graph.source import Source, reading
from snimpi.graph.spool import numbered

log = logging.getLogger("snimpi")
SPARSE_BELOW = 0.25  # share of non-zeros under which CSR is stored
MOST_FEATURES = 1 << 28
MOST_NAME_BYTES = 1 << 19  # of all features' names, which every rank reads in the manifest


class Features:
    def __init__(self, source: Source, fill: float | None) -> None:
        """`fill` stands in for NaN."""
        self.fill, self.filled = fill, 0
        self.source, shape = source, tuple(source.features.shape)
        if len(shape) not in (1, 2) or shape[0] != source.nodes:
            raise InputError(
                f"{source.name}: the features have shape {shape}, but there are "
                f"{source.nodes:,} nodes.\nGive each node one row."
            )
        self.width: int = shape[1] if len(shape) == 2 else 1
        if self.width > MOST_FEATURES:
            raise InputError(
                f"{source.name} claims {self.width:,} features; the limit is {MOST_FEATURES:,}."
            )
        self.entries = 0  # non-zeros so far
        self.names = self._kept_names()

    def _kept_names(self) -> list[str] | None:
        names, size = [], 0
        for name in self.source.feature_names or ():
            names.append(name)
            if (size := size + len(json.dumps(name) + ", ")) > MOST_NAME_BYTES:
                log.info("%s: the features' names are too many to keep.", self.source.name)
                return None
        return names or None

    @property
    def sparse(self) -> bool:
        return self.entries < SPARSE_BELOW * self.source.nodes * self.width

    def blocks(self) -> Iterator[Any]:
        """Finite float32 rows, dense or canonical CSR."""
        with reading(self.source.name):
            for rows, given in numbered(row_blocks(self.source.features)):
                block = self._as_float32(given)
                values = block.data if isinstance(block, csr_array) else block
                if not np.isfinite(values).all():
                    self._refuse(block, rows.start)
                self.entries += int(np.count_nonzero(values))
                yield block
        if self.filled:
            log.info("Filled %s empty features with %g.", f"{self.filled:,}", self.fill)

    def _as_float32(self, block: Any) -> Any:
        if block.dtype.kind not in "biuf":
            raise InputError(f"{self.source.name}: the features are {block.dtype}. Save numbers.")
        with np.errstate(over="ignore"):
            if not isinstance(block, csr_array):
                return self._filled(np.ascontiguousarray(block, np.float32).reshape(-1, self.width))
            block = block.astype(np.float32)
            block.data = self._filled(block.data)
        block.sum_duplicates()
        block.eliminate_zeros()
        return block

    def _filled(self, values: Any) -> Any:
        if self.fill is None:
            return values
        empty = np.isnan(values)
        self.filled += int(empty.sum())
        return np.where(empty, np.float32(self.fill), values)

    def _refuse(self, block: Any, first: int) -> None:
        if isinstance(block, csr_array):
            entries = block.tocoo()
            at = np.isfinite(entries.data).argmin()
            row, column = entries.row[at], entries.col[at]
        else:
            row, column = np.unravel_index(np.isfinite(block).argmin(), block.shape)
        names = self.source.node_names
        raise InputError(
            f"{self.source.name}: feature {column} of node "
            f"{first + row if names is None else names[first + row]} is {block[row, column]}.\n"
            "Replace NaN and infinite features with numbers that fit float32; "
            "`snimpi partition --fill-empty 0` replaces NaN."
        )
