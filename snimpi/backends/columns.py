"""Cuts rows into slices of columns, and joins them again.

`slices` is count × rows × width; slice s stands for the columns from `first + s * width` on.
"""

import importlib
from abc import ABC, abstractmethod

from snimpi.backends.base import Array, Backend, require_shapes


class Columns(ABC):
    @abstractmethod
    def split(self, rows: Array, first: int, slices: Array) -> None:
        """Overwrite `slices`."""

    @abstractmethod
    def join(self, slices: Array, first: int, rows: Array) -> None:
        """Overwrite the columns of `rows` that `slices` stand for."""


def require_fit(rows: Array, first: int, slices: Array) -> None:
    count, length, width = slices.shape
    require_shapes((len(rows), length), (max(rows.shape[1], first + count * width), rows.shape[1]))


def columns_of(backend: Backend) -> Columns:
    twin = importlib.import_module(f"snimpi.backends.{backend.name}.columns")
    columns: Columns = getattr(twin, f"{backend.name.title()}Columns")()
    return columns
