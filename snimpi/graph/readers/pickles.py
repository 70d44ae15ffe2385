"""Loads pickles of arrays and plain containers, without calling anything that they name."""

import collections
import io
import pickle
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snimpi.graph.source import reading


def _numeric(code: str) -> np.dtype[Any]:
    """Admit only numeric types, since NumPy would take an object array's bytes for pointers."""
    if (dtype := np.dtype(code)).kind not in "biuf":
        raise ValueError(f"it holds an array of {dtype}")
    return dtype


class Pickled:
    """A stand-in for an array, a dtype or a sparse matrix, which keeps what it was given."""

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
        kind = _numeric(dtype.state[1] + dtype.arguments[0])
        raw = data.encode("latin-1") if isinstance(data, str) else data
        array: NDArray[Any] = np.frombuffer(raw, kind).reshape(shape, order=order)
        return array


class PickledTensor(Pickled):
    def array(self) -> NDArray[Any]:
        storage, start, (length,), (step,), *_ = self.arguments
        values: NDArray[Any] = storage[start::step][:length]
        return values


_STAND_INS: dict[tuple[str, str], Any] = {
    **{("numpy", name): Pickled for name in ("ndarray", "dtype", "_reconstruct", "_frombuffer")},
    **{("scipy", name): Pickled for name in ("csr_matrix", "csr_array")},
    **{(module, "list"): list for module in ("builtins", "__builtin__")},
    ("collections", "defaultdict"): lambda *_: {},
    ("collections", "OrderedDict"): collections.OrderedDict,
    ("torch", "_rebuild_tensor_v2"): PickledTensor,
    ("torch", "LongStorage"): "<i8",
    ("torch", "IntStorage"): "<i4",
    ("torch", "BoolStorage"): "?",
    ("_codecs", "encode"): lambda text, _: text,  # how protocol 2 spells bytes
}


class _Unpickler(pickle._Unpickler):  # unlike the C one, it allocates no memo of a claimed size
    def find_class(self, module: str, name: str) -> Any:
        if (key := (module.partition(".")[0], name)) not in _STAND_INS:
            raise ValueError(f"it is a pickle that would run {module}.{name}. Do not trust it")
        return _STAND_INS[key]


def load_pickle(path: Path) -> Any:
    with reading(path, Exception):  # a broken pickle can raise nearly anything
        return _Unpickler(io.BytesIO(path.read_bytes()), encoding="latin-1").load()


def load_torch_arrays(path: Path) -> dict[str, NDArray[Any]]:
    """Load a dict of arrays or flat tensors that `torch.save` wrote."""
    with reading(path), zipfile.ZipFile(path) as archive:
        files = {Path(name).parts[1:]: archive.read(name) for name in archive.namelist()}

    class Unpickler(_Unpickler):
        def persistent_load(self, key: Any) -> NDArray[Any]:
            _, dtype, number, *_ = key
            return np.frombuffer(files["data", str(number)], _numeric(dtype))

    with reading(path, Exception):
        stored = Unpickler(io.BytesIO(files[("data.pkl",)])).load()
        return {name: value.array() for name, value in stored.items()}
