"""Sums over all rows, without atomics."""

from snimpi.backends.base import Array, require_shapes
from snimpi.backends.cuda.device import CudaDevice
from snimpi.backends.cuda.kernels import WARP, Kernels

THREADS = 2**18  # about as many as a large GPU holds at once
MOST_SHARES = 4096  # one warp has to join them
ROWS_PER_SHARE = 8  # at least

kernels = Kernels(__file__)


class CudaSums(CudaDevice):
    def column_sums(self, rows: Array, out: Array, scale: float = 1) -> None:
        partial = self.partial_sums(rows)
        kernels.share_sums(partial.size, rows, rows.size, partial, partial.size)
        self.join_sums(partial, out, scale)

    def partial_sums(self, rows: Array) -> Array:
        """A buffer with a row for each share of `rows`, and a value for each thread."""
        count, width = rows.shape
        shares = min(count // ROWS_PER_SHARE, THREADS // max(1, width), MOST_SHARES)
        return self.empty((max(1, shares), width))

    def join_sums(self, partial: Array, out: Array, scale: float = 1) -> None:
        require_shapes((partial.shape[1], out.size))
        kernels.join_shares(out.size * WARP, partial, *partial.shape, scale, out)
