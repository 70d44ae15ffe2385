"""Loads pickles of arrays and plain containers, without calling anything that they name."""

import collections
import io
import pickle
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snimpi.errors import InputError
from snimpi.graph.source import reading


class Pickled:
    """Stands in for an array, a dtype or a sparse matrix, and keeps what it was given."""

    state: Any = None
    arguments: tuple[Any, ...] = ()

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def array(self) -> NDArray[Any]:
        """Only numbers: NumPy's own unpickling would take raw bytes for object pointers."""
        if self.state is None:
            data, dtype, shape, order = self.arguments
        else:
            _, shape, dtype, by_column, data = self.state
            order = "F" if by_column else "C"
        kind = np.dtype(dtype.state[1] + dtype.arguments[0])
        if kind.kind not in "biuf":
            raise ValueError(f"it holds an array of {kind}")
        raw = data.encode("latin-1") if isinstance(data, str) else data
        array: NDArray[Any] = np.frombuffer(raw, kind).reshape(shape, order=order)
        return array


_STAND_INS: dict[tuple[str, str], Any] = {
    **{("numpy", name): Pickled for name in ("ndarray", "dtype", "_reconstruct", "_frombuffer")},
    **{("scipy", name): Pickled for name in ("csr_matrix", "csr_array")},
    **{(module, "list"): list for module in ("builtins", "__builtin__")},
    ("collections", "defaultdict"): lambda *_: {},
    ("collections", "OrderedDict"): collections.OrderedDict,
    ("_codecs", "encode"): lambda text, _: text,  # how protocol 2 spells bytes
}


class _Unpickler(pickle._Unpickler):  # unlike the C one, it allocates no memo of a claimed size
    def find_class(self, module: str, name: str) -> Any:
        if (key := (module.partition(".")[0], name)) not in _STAND_INS:
            raise PermissionError(f"{module}.{name}")
        return _STAND_INS[key]


def load_pickle(path: Path) -> Any:
    with reading(path):
        data = path.read_bytes()
    try:
        return _Unpickler(io.BytesIO(data), encoding="latin-1").load()
    except PermissionError as error:
        raise InputError(
            f"{path} is a pickle that would run {error}, so it was not loaded.\n"
            "Only arrays and plain containers are read. Fetch the data from a source you trust."
        ) from None
    except Exception as error:  # a broken pickle can raise nearly anything
        raise InputError(f"{path} is damaged or cut short ({error!r}). Copy it again.") from error
