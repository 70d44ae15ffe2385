"""Graphs that are Python objects. PyG, torch and NetworkX are recognised by behaviour."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.sparse import coo_array, issparse

from snimpi.errors import InputError
from snimpi.graph.readers.array_names import USUAL, may_play
from snimpi.graph.spelling import as_array


def is_networkx(graph: Any) -> bool:
    return hasattr(graph, "is_multigraph")


def named_arrays(graph: Any) -> dict[str, Any]:
    """Return NumPy or SciPy arrays by name, from a mapping, a `Data` or an adjacency matrix."""
    if issparse(graph):
        graph = {"adj": graph}
    if not isinstance(graph, Mapping):
        if not hasattr(graph, "edge_index") and not hasattr(graph, "adj_t"):
            raise InputError(
                f"A {type(graph).__name__} is not a graph that snimpi takes.\n"
                "Give a path, a dict of arrays under PyG's names, a PyG Data or HeteroData, "
                "or a NetworkX graph."
            )
        usual = {name: getattr(graph, name, None) for names in USUAL.values() for name in names}
        graph = getattr(graph, "to_dict", dict)() | usual
    if graph.get("adj_t") is not None and graph.get("edge_index") is None:
        graph = _with_listed_edges(dict(graph))
    arrays = {}
    for key, value in graph.items():
        if value is not None:
            wanted = any(may_play(str(key), role) for role in USUAL)
            arrays[str(key)] = _as_array(value, key) if wanted else _outline(value)
    return arrays


def _with_listed_edges(graph: dict[str, Any]) -> dict[str, Any]:
    """Replace PyG's `adj_t`, whose row i holds the weights of the edges into node i."""
    given = _as_array(graph.pop("adj_t"), "adj_t")
    if given.ndim != 2:
        raise InputError(f"`adj_t` has shape {given.shape}. Give a matrix, or `edge_index`.")
    matrix = coo_array(given)
    weights = matrix.data if (matrix.data != 1).any() else graph.get("edge_weight")
    edges = {"edge_index": np.stack([matrix.col, matrix.row]), "edge_weight": weights}
    return {"num_nodes": matrix.shape[0]} | graph | edges


def _outline(value: Any) -> Any:
    """Make a stand-in for an array that will not be read, with as many rows and no content."""
    rows = (len(value),) if isinstance(value, list | tuple) else getattr(value, "shape", ())[:1]
    return np.zeros((*rows, 0) if rows else ())


def _as_array(value: Any, name: str) -> Any:
    if issparse(value):
        return type(value)(value)  # without the flags that SciPy caches, which a hash would see
    if hasattr(value, "to_scipy"):  # torch_sparse's matrix
        return value.detach().cpu().to_scipy(layout="coo")
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        if str(value.dtype) == "torch.bfloat16":
            value = value.float()
        if "sparse" in str(value.layout):
            if value.dense_dim():
                raise InputError(f"`{name}` has a row for each entry. Give it one number for each.")
            value = value.to_sparse_coo().coalesce()
            return coo_array((value.values().numpy(), value.indices().numpy()), tuple(value.shape))
    try:
        return as_array(value)
    except ValueError as error:
        raise InputError(f"`{name}` is not an array: {error}") from error
