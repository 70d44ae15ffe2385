"""The user's node ids. They are text, so 007 is not 7; plain integers just take a quicker path."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from snimpi.graph.readers.tables.table import CellBatch, Table, matches
from snimpi.graph.spelling import as_integer, is_integer

INTEGER = r"^(0|-?[1-9][0-9]{0,17})$"


def as_ids(words: Any) -> Any:
    """Convert text to int64 if that spells every id the same."""
    return words.cast(pa.int64()) if matches(words, INTEGER).all() else words


def read_ids(table: Table, batch: CellBatch, column: int) -> Any:
    ids = as_ids(table.words(batch, column))
    if ids.type != pa.int64() and (wrong := matches(ids, "^$|\n")).any():
        raise table.refuse(batch, wrong.argmax(), column, "which is no id. Correct that row.")
    return ids


def whole_floats(ids: Any) -> Any:
    """Return the ids as integers if they are text such as `5.0` or `5.0e+00`, or else None."""
    if ids.type == pa.int64() or not is_integer(as_integer(ids[0].as_py())):
        return None
    integers = as_ids(pa.array(map(as_integer, ids.to_pylist()), pa.large_string()))
    return integers if integers.type == pa.int64() else None


def sort_order(ids: Any) -> NDArray[np.int64]:
    """Sort the ids by value if all are integers, even beyond int64, or else as text."""
    if ids.type != pa.int64() and is_integer(ids[0].as_py()):
        words = ids.to_pylist()
        if all(map(is_integer, words)):
            return np.argsort(np.array([*map(int, words)], object), kind="stable")
    return np.asarray(pc.sort_indices(ids), np.int64)


def concatenated(runs: list[Any]) -> Any:
    kind = pa.int64() if all(run.type == pa.int64() for run in runs) else pa.large_string()
    return pa.concat_arrays([pa.array([], kind), *(run.cast(kind) for run in runs)])


def distinct(runs: Iterable[Any]) -> Any:
    """Return each id once, sorted. Merging only a doubled backlog keeps the time linear."""
    backlog = [pa.array([], pa.int64())]
    for run in runs:
        backlog.append(pc.unique(run))
        if sum(map(len, backlog)) > 2 * len(backlog[0]):
            backlog = [pc.unique(concatenated(backlog))]
    ids = pc.unique(concatenated(backlog))
    return ids.take(sort_order(ids))


class NodeIndex:
    """Numbers the nodes in the order of their ids, so the order of a table's rows is immaterial."""

    def __init__(self, sorted_ids: Any) -> None:
        self.names: NDArray[Any] = sorted_ids.to_numpy(zero_copy_only=False)
        numeric = sorted_ids.type == pa.int64()
        self.by_text = None if numeric else {name: at for at, name in enumerate(self.names)}

    def find(self, ids: Any) -> NDArray[np.int64]:
        """Return each id's node, or -1. `5.0` finds the node 5."""
        if self.by_text is not None:
            coded, known = ids.cast(pa.string()).dictionary_encode(), self.by_text
            names = coded.dictionary.to_pylist()
            nodes = [known[n] if n in known else known.get(as_integer(n), -1) for n in names]
            return np.array(nodes, np.int64)[coded.indices.to_numpy()]  # type: ignore[no-any-return]
        numeric = np.ones(len(ids), bool)
        if ids.type != pa.int64():
            coded = ids.dictionary_encode()
            words = pa.array(map(as_integer, coded.dictionary.to_pylist()), pa.string())
            ids = words.take(coded.indices)
            numeric = matches(ids, INTEGER)
            ids = pc.if_else(numeric, ids, "0").cast(pa.int64())
        values, last = ids.to_numpy(), len(self.names) - 1
        gapless = self.names[-1] - self.names[0] == last
        places = values - self.names[0] if gapless else np.searchsorted(self.names, values)
        places = places.clip(0, last)
        return np.where(numeric & (self.names[places] == values), places, -1)
