"""Planetoid's ind.NAME.* files: Cora, Citeseer and Pubmed with their standard split."""

from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array, vstack

from snimpi.errors import InputError
from snimpi.graph.arrays import csr_rows
from snimpi.graph.limits import check_node_count
from snimpi.graph.readers.pickles import load_pickle
from snimpi.graph.settings import PartitionOptions
from snimpi.graph.source import Edges, Source, reading

VALID_NODES = 500


def read(folder: Path, options: PartitionOptions, scratch: Path) -> Source:
    graph, *others = sorted(folder.glob("ind.*.graph"))
    if others:
        raise InputError(
            f"{folder} holds both {graph.name} and {others[0].name}.\n"
            "Put each graph's files in a folder of their own."
        )
    with reading(graph.with_suffix(".*"), AttributeError, TypeError, LookupError, OverflowError):
        return _read(graph)


def _read(graph: Path) -> Source:
    neighbours = load_pickle(graph)
    y, ally, ty = (load_pickle(graph.with_suffix(end)).array() for end in (".y", ".ally", ".ty"))
    known = vstack([_features(graph.with_suffix(end)) for end in (".allx", ".tx")], format="csr")
    with reading(index := graph.with_suffix(".test.index")):
        test = np.array(index.read_text("utf-8-sig").split(), np.int64)
    nodes = max(len(neighbours), int(test.max()) + 1)
    check_node_count(index, nodes)
    owners = np.concatenate([np.arange(len(ally)), test])  # the node of each stored row
    if not known.shape[0] == len(owners) == len(set(owners)) == len(ally) + len(ty):
        raise ValueError(f"{index.name} does not name one new node for each test row")
    # Citeseer's test range has gaps: nodes with neither features nor a label.
    spread = csr_array(
        (np.ones(len(owners)), (owners, np.arange(len(owners)))), (nodes, len(owners))
    )
    one_hot, labels = np.concatenate([ally, ty]), np.full(nodes, np.nan)
    labels[owners] = np.where(one_hot.any(axis=1), one_hot.argmax(axis=1), np.nan)
    senders = np.repeat(list(neighbours), [len(each) for each in neighbours.values()])
    receivers = np.fromiter(chain.from_iterable(neighbours.values()), np.int64)
    valid = np.arange(len(y), min(len(y) + VALID_NODES, len(ally)))
    return Source(
        name=str(graph.parent),
        nodes=nodes,
        edges=[Edges(senders, receivers)],
        features=spread @ known,
        labels=labels,
        splits=[{"train": np.arange(len(y)), "valid": valid, "test": test}],
    )


def _features(path: Path) -> Any:
    fields = load_pickle(path).state
    indptr, indices, data = (fields[key].array() for key in ("indptr", "indices", "data"))
    return vstack(list(csr_rows(str(path), fields["_shape"], indptr, indices, data).blocks))
