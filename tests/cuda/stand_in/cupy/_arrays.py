"""Arrays that allow only what snimpi may do outside a backend. The host cannot read them."""

import math
import operator
from types import SimpleNamespace

import numpy as np

from cupy import _machine
from cupy._machine import MisuseError, require
from cupy._memory import MemoryPointer, find


class ndarray:  # noqa: N801
    flags = SimpleNamespace(c_contiguous=True)
    __array_ufunc__ = None

    def __init__(self, shape, dtype=float, memptr=None, strides=None, order="C"):
        self.shape = tuple(map(operator.index, shape if isinstance(shape, tuple) else (shape,)))
        self.dtype, self.data = np.dtype(dtype), memptr
        self.size, self.ndim = math.prod(self.shape), len(self.shape)
        self.nbytes = self.size * self.dtype.itemsize

    def __len__(self):
        return self.shape[0]

    def __getitem__(self, key):
        require(isinstance(key, slice | int | np.integer), "only the first axis may be sliced")
        chosen = range(len(self))[key]
        if isinstance(key, slice):
            require(chosen.step == 1, "a slice with a step is not contiguous")
            first, shape = chosen.start, (len(chosen), *self.shape[1:])
        else:
            first, shape = chosen, self.shape[1:]
        offset = first * math.prod(self.shape[1:]) * self.dtype.itemsize
        return ndarray(shape, self.dtype, MemoryPointer(self.data, offset))

    def reshape(self, *shape, order="C"):
        return ndarray(np.empty(self.shape, "V0").reshape(*shape).shape, self.dtype, self.data)

    def view(self, dtype=None):
        size = np.dtype(dtype).itemsize
        last, rest = divmod(self.shape[-1] * self.dtype.itemsize, size)
        require(not rest, "the last axis does not divide into that type")
        require(not self.size or self.data.ptr % size == 0, "the view is misaligned")
        return ndarray((*self.shape[:-1], last), dtype, self.data)

    def __array__(self, dtype=None, copy=None):
        raise MisuseError("the host cannot read an array on the GPU")

    def __bool__(self):
        raise MisuseError("the truth of an array on the GPU would make the host wait")

    def __dlpack_device__(self):
        block = find(self.data.ptr, self.nbytes)
        return 2, block.device if block else _machine.device()  # kDLCUDA

    @property
    def __cuda_array_interface__(self):
        require(_machine.cuda_aware_mpi, "this MPI would crash on a GPU's memory")
        require(find(self.data.ptr, self.nbytes), "the array has been freed")
        data = (self.data.ptr, False)
        return {"shape": self.shape, "typestr": self.dtype.str, "data": data, "version": 3}


def ascontiguousarray(a, dtype=None):
    require(isinstance(a, ndarray) and dtype is None, "only an array on the GPU is known")
    return a
