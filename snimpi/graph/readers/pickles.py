"""Loads pickles of arrays and plain containers, without calling anything that they name."""

import collections
import io
import pickle
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array, csc_array, csr_array

from snimpi.graph.source import reading

BFLOAT16 = "<u2"  # its bits, since NumPy lacks the type
STORAGES = {"Bool": "?", "Byte": "u1", "Char": "i1", "Short": "<i2", "Int": "<i4", "Long": "<i8"}
STORAGES |= {"BFloat16": BFLOAT16, "Half": "<f2", "Float": "<f4", "Double": "<f8"}


def _plain_type(code: str) -> np.dtype[Any]:
    """Admit only numbers and text, since NumPy would take an object array's bytes for pointers."""
    if (dtype := np.dtype(code)).kind not in "biufSU":
        raise ValueError(f"it holds an array of {dtype}")
    return dtype


class Pickled:
    """A stand-in for an array or for any other object, which keeps what it was given."""

    state: Any = None
    arguments: tuple[Any, ...] = ()

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def array(self) -> NDArray[Any]:
        if self.state is None:
            data, dtype, shape, order = self.arguments
        else:
            _, shape, dtype, by_column, data = self.state
            order = "F" if by_column else "C"
        kind = _plain_type(dtype.state[1] + dtype.arguments[0])
        raw = data.encode("latin-1") if isinstance(data, str) else data
        array: NDArray[Any] = np.frombuffer(raw, kind).reshape(shape, order=order)
        return array


class PickledTensor(Pickled):
    def array(self) -> NDArray[Any]:
        storage, start, shape, steps, *_ = self.arguments
        size = storage.itemsize  # NumPy checks that the view stays within the storage
        return np.ndarray(shape, storage.dtype, storage, start * size, [n * size for n in steps])


class PickledSparseTensor(Pickled):
    def array(self) -> Any:
        layout, parts = self.arguments
        if layout == "torch.sparse_coo":
            indices, values, shape, *_ = parts
            return coo_array((values.array(), tuple(indices.array())), shape)
        starts, indices, values, shape = parts
        kind = {"torch.sparse_csr": csr_array, "torch.sparse_csc": csc_array}[layout]
        matrix = kind((values.array(), indices.array(), starts.array()), shape, copy=True)
        matrix.check_format(full_check=True)  # SciPy's loops trust the indices
        return matrix


class PickledScalar(Pickled):
    def array(self) -> NDArray[Any]:
        dtype, data = self.arguments
        return Pickled(data, dtype, (), "C").array()


class PickledObject(Pickled):
    """One of PyG's objects, whose `state` holds its attributes."""


def _first(value: Any, *_: Any) -> Any:
    return value


_STAND_INS: dict[tuple[str, str], Any] = {
    **{("numpy", name): Pickled for name in ("ndarray", "dtype", "_reconstruct", "_frombuffer")},
    ("numpy", "scalar"): PickledScalar,
    **{("scipy", name): Pickled for name in ("csr_matrix", "csr_array")},
    **{(m, kind.__name__): kind for m in ("builtins", "__builtin__") for kind in (list, set)},
    ("collections", "defaultdict"): lambda *_: {},
    ("collections", "OrderedDict"): collections.OrderedDict,
    ("torch", "_rebuild_tensor_v2"): PickledTensor,
    ("torch", "_rebuild_sparse_tensor"): PickledSparseTensor,
    ("torch", "_rebuild_from_type_v2"): lambda *given: given[-1]["_data"],  # PyG's `EdgeIndex`
    **{("torch", name): _first for name in ("_rebuild_parameter", "_get_layout", "Size")},
    **{("torch", n): Pickled for n in ("_rebuild_wrapper_subclass", "device", "int32", "int64")},
    **{("torch", f"{name}Storage"): code for name, code in STORAGES.items()},
    ("_codecs", "encode"): _first,  # how protocol 2 spells bytes
}


class _Unpickler(pickle._Unpickler):  # unlike the C one, it allocates no memo of a claimed size
    def find_class(self, module: str, name: str) -> Any:
        if (package := module.partition(".")[0]) == "torch_geometric":
            return PickledObject
        if (package, name) not in _STAND_INS:
            raise ValueError(f"it is a pickle that would run {module}.{name}")
        return _STAND_INS[package, name]


def load_pickle(path: Path) -> Any:
    with reading(path, Exception):  # a broken pickle can raise nearly anything
        return _Unpickler(io.BytesIO(path.read_bytes()), encoding="latin-1").load()


def load_torch(path: Path) -> Any:
    """Load what `torch.save` wrote, with stand-ins for its objects. It may raise anything."""
    with zipfile.ZipFile(path) as archive:
        files = {Path(name).parts[1:]: archive.read(name) for name in archive.namelist()}
    if files.get(("byteorder",)) == b"big":
        raise ValueError("it was saved on a big-endian machine")

    class Unpickler(_Unpickler):
        def persistent_load(self, key: Any) -> NDArray[Any]:
            _, code, number, *_ = key
            values = np.frombuffer(files["data", str(number)], _plain_type(code))
            return (values.astype("<u4") << 16).view("<f4") if code == BFLOAT16 else values

    return Unpickler(io.BytesIO(files[("data.pkl",)])).load()


def load_torch_arrays(path: Path) -> dict[str, NDArray[Any]]:
    """Load a dict of arrays or tensors that `torch.save` wrote."""
    with reading(path, Exception):
        return {name: value.array() for name, value in load_torch(path).items()}
