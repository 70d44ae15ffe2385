"""The user's node ids. They are text, so 007 is not 7; plain integers just take a quicker path."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from snimpi.graph.readers.columns import Table
from snimpi.graph.readers.delimited import Batch, flags

INTEGER = r"^(0|-?[1-9][0-9]{0,17})$"


def read_ids(table: Table, batch: Batch, column: int) -> Any:
    """An Arrow array: int64 if that spells every id the same, else text."""
    words = table.words(batch, column)
    if pc.all(pc.match_substring_regex(words, INTEGER)).as_py():
        return words.cast(pa.int64())
    if (wrong := flags(pc.match_substring_regex(words, "^$|\n"))).any():
        raise table.refuse(batch, wrong.argmax(), column, "which is no id. Correct that row.")
    return words


def joined(runs: list[Any]) -> Any:
    kind = pa.int64() if all(run.type == pa.int64() for run in runs) else pa.large_string()
    return pa.concat_arrays([pa.array([], kind), *(run.cast(kind) for run in runs)])


def distinct(runs: Iterable[Any]) -> Any:
    """Sorted. Merging only when the backlog has doubled keeps the time linear."""
    backlog = [pa.array([], pa.int64())]
    for run in runs:
        backlog.append(pc.unique(run))
        if sum(map(len, backlog)) > 2 * len(backlog[0]):
            backlog = [pc.unique(joined(backlog))]
    return pc.unique(joined(backlog)).sort()


class NodeIndex:
    """Numbers the nodes in the order of their ids, so the order of a table's rows is immaterial."""

    def __init__(self, sorted_ids: Any) -> None:
        self.names: NDArray[Any] = sorted_ids.to_numpy(zero_copy_only=False)
        numeric = sorted_ids.type == pa.int64()
        self.by_text = None if numeric else {name: at for at, name in enumerate(self.names)}

    def find(self, ids: Any) -> NDArray[np.int64]:
        """Each id's node, or -1."""
        if self.by_text is not None:
            coded = ids.cast(pa.string()).dictionary_encode()
            nodes = [self.by_text.get(name, -1) for name in coded.dictionary.to_pylist()]
            return np.array(nodes, np.int64)[coded.indices.to_numpy()]  # type: ignore[no-any-return]
        numeric = np.ones(len(ids), bool)
        if ids.type != pa.int64():
            numeric = flags(pc.match_substring_regex(ids.cast(pa.string()), INTEGER))
            ids = pc.if_else(numeric, ids.cast(pa.string()), "0").cast(pa.int64())
        values, last = ids.to_numpy(), len(self.names) - 1
        gapless = self.names[-1] - self.names[0] == last
        places = values - self.names[0] if gapless else np.searchsorted(self.names, values)
        places = places.clip(0, last)
        return np.where(numeric & (self.names[places] == values), places, -1)
