"""Operations on each row by itself."""

from snimpi.backends.base import Array, Dropout, Norm, Sparse, require_shapes
from snimpi.backends.cuda.kernels import WARP, Kernels, quads
from snimpi.backends.cuda.sums import CudaSums

kernels = Kernels(__file__)


def dropout_arguments(dropout: Dropout | None) -> tuple[int, Array, int, float]:
    """What `Mask` in random.cuh is made from."""
    if dropout is None:
        return 0, None, 0, 1
    return dropout.key, dropout.node_ids, int(dropout.rate * 2**24), 1 / (1 - dropout.rate)


def quad_threads(rows: Array) -> int:
    return len(rows) * quads(rows.shape[1])


class CudaRows(CudaSums):
    def gather(self, rows: Array, index: Array, out: Array) -> None:
        require_shapes((out.shape, (len(index), rows.shape[1])))
        kernels.move_rows(quad_threads(out), rows, index, out, None, *out.shape)

    def scatter(self, rows: Array, index: Array, out: Array) -> None:
        require_shapes((rows.shape, (len(index), out.shape[1])))
        kernels.move_rows(quad_threads(rows), rows, None, out, index, *rows.shape)

    def convert(self, rows: Array, out: Array) -> None:
        require_shapes((rows.shape, out.shape))
        kernels.move_rows(quad_threads(out), rows, None, out, None, *out.shape)

    def copy_present(self, rows: Array, present: Array, out: Array) -> None:
        require_shapes((rows.shape, out.shape), (len(rows), len(present)))
        kernels.copy_present(quad_threads(out), rows, present, out, *out.shape)

    def combine(self, a: float, x: Array, b: float, y: Array, out: Array) -> None:
        require_shapes((x.shape, out.shape), (y.shape, out.shape))
        kernels.combine(quad_threads(out), a, x, b, y, out, *out.shape)

    def add_row(self, row: Array, out: Array) -> None:
        require_shapes((row.shape, out.shape[1:]))
        kernels.add_row(quad_threads(out), row, out, *out.shape)

    def orthonormalise(self, rows: Array) -> None:
        kernels.orthonormalise(WARP, rows, *rows.shape)

    def activate(
        self,
        rows: Array,
        bias: Array,
        norm: Norm | None,
        dropout: Dropout | None,
        out: Array | None = None,
    ) -> None:
        out = rows if out is None else out
        require_shapes((bias.shape, rows.shape[1:]), (rows.shape, out.shape))
        arguments = (rows, out, bias, *rows.shape, *dropout_arguments(dropout))
        if norm:
            kept = norm.standardised, norm.inverse_deviation
            kernels.activate_normed(len(rows) * WARP, *arguments, norm.gain, norm.shift, *kept)
        else:
            kernels.activate(quad_threads(rows), *arguments)

    def activate_backward(
        self, gradient: Array, rows: Array, rate: float, norm: Norm | None, bias_gradient: Array
    ) -> None:
        require_shapes((gradient.shape, rows.shape))
        sums = self.partial_sums(rows)
        arguments = (gradient, rows, rows.size, 1 / (1 - rate), sums, sums.size)
        if not norm:
            kernels.relu_backward(sums.size, *arguments, None, None)
            self.join_sums(sums, bias_gradient)
            return
        gain_sums = self.partial_sums(rows)
        kernels.relu_backward(sums.size, *arguments, norm.standardised, gain_sums)
        self.join_sums(sums, norm.shift_gradient)
        self.join_sums(gain_sums, norm.gain_gradient)
        kept = norm.standardised, norm.inverse_deviation
        kernels.norm_backward(len(rows) * WARP, gradient, *rows.shape, norm.gain, *kept)
        self.column_sums(gradient, bias_gradient)

    def dropout(self, rows: Array, dropout: Dropout, out: Array) -> None:
        require_shapes((rows.shape, out.shape))
        kernels.dropout(quad_threads(rows), rows, out, *rows.shape, *dropout_arguments(dropout))

    def sparse_dropout(
        self, matrix: Sparse, dropout: Dropout, out: Sparse, *, transposed: bool = False
    ) -> None:
        require_shapes((matrix.values.shape, out.values.shape))
        kernels.sparse_dropout(
            matrix.shape[0] * WARP,
            *(matrix.starts, matrix.columns, matrix.values, out.values, matrix.shape[0]),
            *(transposed, *dropout_arguments(dropout)),
        )
