"""PowerSGD (Vogels et al. 2019): sums a gradient over the ranks as two thin factors.

What the factors leave out is added to the next gradient. Every part of that is linear in the
ranks' shares, so the result does not depend on how many there are.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from snimpi.backends.base import Array, Backend, HostArray
from snimpi.backends.random import random_key
from snimpi.options import Options, option
from snimpi.transport.base import Transport

AUTO_RANK = 8
LONG_SIDE = 4096  # of a matrix whose factors would be most of a run's bytes at that rank
LEAST_SAVING = 1.5  # times fewer values, without which a matrix travels whole
REVIVAL = 1e-9  # of the first factor, added so that a direction that has fallen to zero returns
PREFIX = "low rank/"  # of the state's keys
ALIGNMENT = 4  # floats: a GPU reads 16 bytes at a time

Matrices = Mapping[str, tuple[int, int, int]]  # each one's start in a flat array, rows and columns


@dataclass(frozen=True, kw_only=True)
class GradientOptions(Options):
    gradient_rank: int | str = option(
        "auto",
        "sum the weights' gradients at this rank; auto does where rows are coded",
        words=("off", "auto"),
        least=1,
    )


def auto_rank(matrices: Matrices) -> int:
    longest = max((max(shape) for _, *shape in matrices.values()), default=0)
    return AUTO_RANK if longest < LONG_SIDE else AUTO_RANK // 2


@dataclass
class _Memory:
    left: Array  # the last step's factor, from which one step of the power method goes on
    first_left: Array
    error: Array  # this rank's share of what has not been sent


class LowRankSum:
    def __init__(self, backend: Backend, transport: Transport, seed: int) -> None:
        self._backend, self._transport, self._seed = backend, transport, seed
        self._memory: dict[str, _Memory] = {}
        self._loaded: dict[str, HostArray] = {}

    def allreduce(self, values: Array, matrices: Matrices, rank: int | None) -> None:
        """Replace flat float32 `values` by their sum, which has that `rank` in `matrices`."""
        if rank is None:
            self._transport.allreduce(values)
            return
        backend, whole, gradients, end = self._backend, [], {}, 0
        for name, (start, rows, columns) in sorted(matrices.items(), key=lambda each: each[1]):
            if LEAST_SAVING * rank * (rows + columns) <= rows * columns:
                whole.append(values[end:start])
                end = start + rows * columns
                gradients[name] = values[start:end].reshape(rows, columns)
        whole.append(values[end:])
        memories = [self._memory_of(name, each.shape, rank) for name, each in gradients.items()]

        shapes = [(rank, each.shape[1]) for each in gradients.values()]
        message, pieces = self._message(shapes + [each.shape for each in whole])
        rights, copies = pieces[: len(shapes)], pieces[len(shapes) :]
        for gradient, memory, right in zip(gradients.values(), memories, rights, strict=True):
            backend.combine(1, memory.error, 1, gradient, memory.error)
            backend.transposed_matmul(memory.left, memory.error, right)
        for piece, copy in zip(whole, copies, strict=True):
            backend.copy(piece, copy)
        self._transport.allreduce(message)
        for piece, copy in zip(whole, copies, strict=True):
            backend.copy(copy, piece)
        if gradients:
            self._project(list(gradients.values()), memories, rights)

    def _project(
        self, gradients: list[Array], memories: list[_Memory], rights: list[Array]
    ) -> None:
        """Overwrite each gradient with the part of all errors that its right factor spans."""
        backend = self._backend
        message, lefts = self._message([each.left.shape for each in memories])
        matrices = list(zip(gradients, memories, lefts, rights, strict=True))
        for gradient, memory, left, right in matrices:
            backend.orthonormalise(right)
            backend.matmul(memory.error, right, left, transpose=True)
            backend.matmul(left, right, gradient)
            backend.combine(1, memory.error, -1, gradient, memory.error)
        self._transport.allreduce(message)
        for gradient, memory, left, right in matrices:
            backend.matmul(left, right, gradient)
            backend.combine(1, left, REVIVAL, memory.first_left, memory.left)

    def _message(self, shapes: list[tuple[int, ...]]) -> tuple[Array, list[Array]]:
        """Return a flat buffer, and a view of it in each shape."""
        sizes = [math.prod(shape) for shape in shapes]
        starts = np.cumsum([0, *(size + -size % ALIGNMENT for size in sizes)]).tolist()
        self._backend.clear(message := self._backend.empty(starts[-1]))
        places = zip(starts, sizes, shapes, strict=False)
        return message, [message[at : at + size].reshape(shape) for at, size, shape in places]

    def _memory_of(self, name: str, shape: tuple[int, int], rank: int) -> _Memory:
        if name not in self._memory:
            generator = np.random.default_rng(random_key(self._seed, "low rank", name))
            first = generator.standard_normal((shape[0], rank), np.float32)
            fresh = {"left": first, "first_left": first, "error": np.zeros(shape, np.float32)}
            arrays = {}
            for kind, array in fresh.items():
                saved = self._loaded.pop(f"{PREFIX}{kind}/{name}", array)
                fits = saved.shape == array.shape  # not if the run goes on at another rank
                arrays[kind] = self._backend.upload(np.array(saved if fits else array))
            self._memory[name] = _Memory(**arrays)
        return self._memory[name]

    def export_state(self) -> dict[str, HostArray]:
        """Return each matrix's last factor, and this rank's share of its error."""
        return self._loaded | {
            f"{PREFIX}{kind}/{name}": self._backend.download(getattr(memory, kind))
            for name, memory in self._memory.items()
            for kind in ("left", "error")
        }

    def load_state(self, state: Mapping[str, HostArray]) -> None:
        """Take over an exported state, from among the entries of others."""
        self._memory = {}
        self._loaded = {key: value for key, value in state.items() if key.startswith(PREFIX)}
