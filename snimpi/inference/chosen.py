"""`predict --only`: the nodes that a file lists, one id a line."""

import csv
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from snimpi.backends.base import HostArray
from snimpi.errors import InputError
from snimpi.graph.readers.text import line_blocks
from snimpi.graph.spelling import unguarded
from snimpi.transport.communicator import Communicator


def chosen_rows(
    only: str | Iterable[Any], names: HostArray, comm: Communicator, kind: str | None = None
) -> tuple[HostArray, HostArray, int]:
    """Return the own rows that are listed, each one's place in the list, and the list's length.

    `names` are the own rows' ids. An id that is listed twice counts once. If all are of one `kind`,
    `17` also stands for `user-17`.
    """
    source, unit = (only, "line") if isinstance(only, str) else ("`only`", "item")
    listed = comm.on_root(lambda: _listed(only))
    own = pa.array(names, pa.large_string() if names.dtype.hasobject else None)
    ids = list(listed)
    places, known = _places(own, ids, kind, comm)
    if any(unguarded(ids[at]) != ids[at] for at in np.flatnonzero(~known)):  # from snimpi's CSV
        places, known = _places(own, [*map(unguarded, ids)], kind, comm)
    rows = np.flatnonzero(places >= 0).astype(np.int32)
    headed = bool(ids) and not known[0] and _is_header(ids[0], kind)
    if unknown := [ids[at] for at in np.flatnonzero(~known)[int(headed) :]]:
        others = f", and so are {len(unknown) - 1:,} more" if unknown[1:] else ""
        raise InputError(
            f"{source}, {unit} {listed[unknown[0]]}: {unknown[0]!r} is no {kind or 'node'} of "
            f"this graph{others}.\nList one id a line, spelt as in the graph's own files."
        )
    if not known.any():
        raise InputError(f"{source} lists no node.\nList one id a line.")
    return rows, places[rows].astype(np.int64) - headed, len(ids) - headed


def _places(
    own: Any, ids: list[str], kind: str | None, comm: Communicator
) -> tuple[HostArray, HostArray]:
    """Return each own row's place among the `ids`, or -1, and whether any rank has each id."""
    own, wanted = own.cast(pa.large_string()), pa.array(ids, pa.large_string())
    found = pc.index_in(own, wanted)
    if kind and pc.all(pc.starts_with(own, f"{kind}-")).as_py():
        found = pc.coalesce(pc.index_in(pc.utf8_slice_codeunits(own, len(kind) + 1), wanted), found)
    places = found.fill_null(-1).to_numpy()
    return places, comm.allreduce(np.bincount(places[places >= 0], minlength=len(ids))) > 0


def _is_header(line: str, kind: str | None) -> bool:
    noun = re.escape(kind or "node")
    return bool(re.fullmatch(rf"ids?|name|(node|{noun})(s|[_ ]?id)?", line, re.IGNORECASE))


def _listed(only: str | Iterable[Any]) -> dict[str, int]:
    """Return each id, and where it first stands."""
    if isinstance(only, str):
        lines = (line for block in line_blocks(Path(only)) for line in block.numbered())
        items = ((number, _unquoted(line.strip())) for number, line in lines)
    else:
        items = ((number, str(item)) for number, item in enumerate(only, 1))
    listed: dict[str, int] = {}
    for number, item in items:
        if item:
            listed.setdefault(item, number)
    return listed


def _unquoted(line: str) -> str:
    return next(csv.reader([line]))[0] if line.startswith('"') and line.endswith('"') else line
