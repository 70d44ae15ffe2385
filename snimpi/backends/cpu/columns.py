"""Column slices on the CPU."""

from snimpi.backends.base import Array
from snimpi.backends.columns import Columns, require_fit


class CpuColumns(Columns):
    def split(self, rows: Array, first: int, slices: Array) -> None:
        slices[:] = _as_slices(rows, first, slices)

    def join(self, slices: Array, first: int, rows: Array) -> None:
        _as_slices(rows, first, slices)[:] = slices


def _as_slices(rows: Array, first: int, slices: Array) -> Array:
    """A view: dividing one axis never makes NumPy copy."""
    require_fit(rows, first, slices)
    count, length, width = slices.shape
    return rows[:, first : first + count * width].reshape(length, count, width).swapaxes(0, 1)
