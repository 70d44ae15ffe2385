"""The nodes of several types as those of one graph, type after type."""

import logging
from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, issparse

from snimpi.errors import InputError
from snimpi.graph.arrays import RowSource, even_bounds, pieces, row_blocks
from snimpi.graph.source import SPLITS, Source, Split

log = logging.getLogger("snimpi")


def joined(name: str, types: dict[str, Source], *, regression: bool, apart: bool) -> Source:
    """Return a graph that has no edges yet. With `apart`, no two types share a feature's column."""
    kinds = list(types.values())
    counts = [each.nodes for each in kinds]
    widths = [0 if each.features is None else (*each.features.shape, 1)[1] for each in kinds]
    columns = [*pairwise(accumulate(widths, initial=0))] if apart else [(0, w) for w in widths]
    ids = (
        f"{kind}-{own}"
        for kind, each in types.items()
        for own in (range(each.nodes) if each.node_names is None else each.node_names.tolist())
    )
    feature_names = (
        f"{kind}:{own}"
        for (kind, each), width in zip(types.items(), widths, strict=True)
        for own in [*(each.feature_names or ())] or range(width)
    )
    return Source(
        name=name,
        nodes=sum(counts),
        edges=(),
        features=_features(kinds, columns) if any(widths) else None,
        feature_names=feature_names if apart else None,
        labels=_labels(name, kinds, regression),
        labels_are_cells=any(each.labels_are_cells for each in kinds),
        target_names=next((each.target_names for each in kinds if each.target_names), None),
        splits=_splits(name, kinds),
        node_names=np.fromiter(ids, object),
        node_types=np.repeat(np.arange(len(counts)), counts),
        node_type_names=list(types),
        node_type_counts=counts,
        node_type_columns=columns,
    )


def padded(rows: NDArray[Any] | None, count: int, width: int, first: int = 0) -> NDArray[Any]:
    """Return `count` rows of zeros that hold `rows` from the column `first` on."""
    rows = np.zeros((count, 0)) if rows is None else rows.reshape(count, -1)
    return np.pad(rows, [(0, 0), (first, width - first - rows.shape[1])])


def _features(kinds: list[Source], columns: list[tuple[int, int]]) -> RowSource:
    width = max(last for _, last in columns)
    sparse = any(issparse(each.features) for each in kinds)

    def blocks() -> Iterator[Any]:
        for each, (first, _) in zip(kinds, columns, strict=True):
            given = np.zeros((each.nodes, 0)) if each.features is None else each.features
            for block in row_blocks(given):
                count = block.shape[0]
                if sparse:
                    rows = csr_array(block if block.ndim == 2 else block[:, None])
                    yield csr_array((rows.data, rows.indices + first, rows.indptr), (count, width))
                else:
                    runs = pieces(block, even_bounds(count, width))
                    yield from (padded(run, len(run), width, first) for run in runs)

    return RowSource((sum(each.nodes for each in kinds), width), blocks())


def _splits(name: str, kinds: list[Source]) -> list[Split]:
    """Join the types' splits. A type without one is in no set, and a single one serves in all."""
    count = max(len(each.splits) for each in kinds) if kinds else 0
    if any(1 < len(each.splits) < count for each in kinds):
        raise InputError(f"{name}: its types have different numbers of splits. Give them as many.")
    owns = [(each.nodes, each.splits or [{}]) for each in kinds]
    return [
        {
            key: np.concatenate([own[at % len(own)].get(key, np.zeros(n, bool)) for n, own in owns])
            for key in SPLITS
        }
        for at in range(count)
    ]


def _labels(name: str, kinds: list[Source], regression: bool) -> NDArray[Any] | None:
    """Join the types' labels. The nodes of a type without labels are unlabelled."""
    given = {each.name: each.labels for each in kinds if each.labels is not None}
    if not given:
        return None
    given = {kind: labels.reshape(len(labels), -1) for kind, labels in given.items()}
    forms = {(labels.shape[1], labels.dtype.kind in "OSU") for labels in given.values()}
    if len(forms) > 1:
        raise InputError(f"{name}: its types have labels of different kinds. Keep one type's.")
    if len(given) > 1 and not regression:
        log.warning("%s: several types have labels, and equal labels are one class.", name)
    [(width, text)] = forms
    none: Any = np.array("", object) if text else np.float32(np.nan)
    return np.concatenate([given.get(k.name, np.full((k.nodes, width), none)) for k in kinds])
