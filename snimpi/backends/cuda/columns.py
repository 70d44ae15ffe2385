"""Column slices on a GPU."""

from snimpi.backends.base import Array
from snimpi.backends.columns import Columns, require_fit
from snimpi.backends.cuda.kernels import Kernels

kernels = Kernels(__file__)


class CudaColumns(Columns):
    def split(self, rows: Array, first: int, slices: Array) -> None:
        require_fit(rows, first, slices)
        kernels.split(slices.size, rows, slices, *slices.shape, first, rows.shape[1])

    def join(self, slices: Array, first: int, rows: Array) -> None:
        require_fit(rows, first, slices)
        kernels.join(slices.size, rows, slices, *slices.shape, first, rows.shape[1])
