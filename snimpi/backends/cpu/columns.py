"""Column slices on the CPU."""

from snimpi.backends.base import Array
from snimpi.backends.columns import Columns, require_fit
from snimpi.backends.cpu.device import Device


class ColumnCopies(Columns):
    def __init__(self, device: Device) -> None:
        self._device = device

    def split(self, rows: Array, first: int, slices: Array) -> None:
        self._device.copy(_as_slices(rows, first, slices), slices)

    def join(self, slices: Array, first: int, rows: Array) -> None:
        self._device.copy(slices, _as_slices(rows, first, slices))


def _as_slices(rows: Array, first: int, slices: Array) -> Array:
    """A view: dividing one axis never makes NumPy copy."""
    require_fit(rows, first, slices)
    count, length, width = slices.shape
    return rows[:, first : first + count * width].reshape(length, count, width).swapaxes(0, 1)
