"""A further table of edges, whose ids are those of a graph that is partitioned already."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from snimpi.errors import InputError
from snimpi.graph.readers.tables.edge_table import EdgeRows, EdgeTable
from snimpi.graph.readers.tables.node_ids import NodeIndex
from snimpi.graph.readers.tables.node_types import file_stem, nouns_of_ends, same_type
from snimpi.graph.readers.tables.opening import open_edges
from snimpi.graph.settings import PartitionOptions
from snimpi.graph.spelling import find_names
from snimpi.graph.store.manifest import Contents
from snimpi.graph.store.reading import read_names_by_id

COLUMNS = ("source_column", "edge_type_column", "target_column")


class Pairs(NamedTuple):
    """A file's pairs in its own order. The nodes are numbered as in `Part.node_ids`."""

    sources: NDArray[np.int64]
    targets: NDArray[np.int64]
    types: NDArray[np.int64] | None  # of the edges, if the graph has types and the file tells them


def read_pairs(
    folder: str | os.PathLike[str], manifest: Contents, file: Any, *, keep_unknown: bool = False
) -> Pairs:
    """Read `file` as the partition's own edges were read. No ranks communicate.

    A node or an edge type that the graph lacks is an error, or else -1 with `keep_unknown`.
    """
    nodes = _Nodes(manifest, read_names_by_id(folder, manifest))
    edges = _open(Path(file), manifest, nodes)
    relation, flipped = _relation_of(edges, manifest) if edges.type is None else (None, False)
    found = []
    for run in edges.runs():
        run = run._replace(ends=run.ends[::-1]) if flipped else run
        types = np.full(len(run.places), relation or 0)
        if edges.type is not None and manifest.edge_type_names:
            types = find_names(np.asarray(run.values[1]), manifest.edge_type_names)
        found.append(np.stack([*(nodes.find(run, end, types) for end in (0, 1)), types]))
        if not keep_unknown and (found[-1] < 0).any():
            raise _unknown(run, found[-1] < 0)
    if not found:
        raise InputError(f"{file} holds no pairs. Check that it is the right file.")
    sources, targets, types = np.concatenate(found, axis=1)
    typed = manifest.edge_type_names and (edges.type is not None or relation is not None)
    return Pairs(sources, targets, types if typed else None)


class _Nodes:
    """Finds a node by its id, which may be `17` or `user-17` where types have their own ids."""

    def __init__(self, manifest: Contents, names: NDArray[Any]) -> None:
        self.manifest, self.index = manifest, NodeIndex(pa.array(names))
        self.prefixes = [f"{kind}-" for kind in manifest.node_type_names or ()]

    def holds_any(self, ids: list[str]) -> bool:
        spelt = [prefix + each for prefix in ("", *self.prefixes) for each in ids]
        return bool(self.index.find(pa.array(spelt)).max() >= 0)

    def find(self, run: EdgeRows, end: int, types: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return the nodes at one end of edges that have these types, or -1."""
        if not (self.manifest.node_type_counts and self.manifest.edge_type_ends):
            return self.index.find(run.ends[end])
        nodes = np.full(len(types), -1)
        for relation in np.unique(types[types >= 0]):
            if pair := self.manifest.edge_type_ends[relation]:
                rows, prefix = types == relation, self.prefixes[pair[end]]
                ids = run.ends[end].filter(rows).cast(pa.string())
                ids = pc.replace_substring_regex(ids, r"^([0-9]+)\.0+$", r"\1")
                own = self.index.find(pc.binary_join_element_wise(prefix, ids, ""))
                whole = np.where(pc.starts_with(ids, prefix), self.index.find(ids), -1)
                nodes[rows] = np.where(own < 0, whole, own)
        return nodes


def _open(path: Path, manifest: Contents, nodes: _Nodes) -> EdgeTable:
    reading = manifest.reading or {}
    kept = ("format", "separator", "header", "decimal", "comments", *COLUMNS)
    told: dict[str, Any] = {name: reading.get(name) for name in kept}
    if {".csv", ".tsv", ".parquet"} & {*path.suffixes}:
        told["format"] = None
    options = PartitionOptions.from_keywords(**told, weighted=False, same_ids=True)
    table = open_edges(path, options, nodes.holds_any)
    columns: dict[str, Any] = {
        c: told[c] if told[c] and table.has(told[c]) else None for c in COLUMNS
    }
    relations = {*map(str, manifest.edge_type_names or ())}
    middles = {*table.sample[1]} if table.width > 2 and table.is_text(1) else set()
    if not table.names and not any(columns.values()) and middles & relations:
        columns = dict(zip(COLUMNS, "123", strict=True))  # too few triples would not show as such
    return EdgeTable(table, replace(options, **columns))


def _relation_of(edges: EdgeTable, manifest: Contents) -> tuple[int | None, bool]:
    """Return the type of all the table's edges, and whether its targets come first."""
    names, kinds = manifest.edge_type_names or [], manifest.node_type_names or []
    stem, relations = file_stem(edges.table.path), list(range(len(names)))
    relations = [at for at in relations if names[at] == stem] or relations
    if not (manifest.node_type_counts and manifest.edge_type_ends):
        return relations[0] if len(relations) == 1 else None, False
    nouns = nouns_of_ends(edges.table, edges.ends)
    for flipped, named in ((False, nouns), (True, nouns[::-1])):
        pairs = ((at, manifest.edge_type_ends[at]) for at in relations)
        fitting = [
            at
            for at, pair in pairs
            if pair and all(map(same_type, named, (kinds[k] for k in pair)))
        ]
        if len(fitting) == 1:
            return fitting[0], flipped
    if len(relations) != 1:
        raise InputError(
            f"{edges.table.path} does not say which of {', '.join(map(str, names))} its pairs are."
            "\nName the file after one of these, or add a column `edge_type`."
        )
    return relations[0], False


def _unknown(run: EdgeRows, lacking: NDArray[np.bool_]) -> InputError:
    """`lacking` has a row each for the sources, the targets and the types."""
    row = int(lacking.any(axis=0).argmax())
    if lacking[2, row]:
        what = f"the edge type {np.asarray(run.values[1])[row]!r}"
    else:
        end = int(lacking[:, row].argmax())
        what = f"the {('source', 'target')[end]} {run.ends[end][row].as_py()!r}"
    return InputError(
        f"{run.file}, row {run.places[row]}: {what} is not in the graph.\nSpell it as the graph's "
        "own files do. If it is new, remove that row, or add it to the graph and train again."
    )
