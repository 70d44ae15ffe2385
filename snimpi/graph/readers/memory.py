"""Graphs that are Python objects. PyG and torch are recognised by behaviour, never imported."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.sparse import coo_array, issparse

from snimpi.errors import InputError

NAMES = (
    *("edge_index", "edge_weight", "adj", "num_nodes", "x", "y"),
    *("train_mask", "val_mask", "valid_mask", "test_mask"),
)


def named_arrays(graph: Any) -> dict[str, Any]:
    """NumPy or SciPy arrays under PyG's names, from a mapping, a `Data` or an adjacency matrix."""
    if issparse(graph):
        return {"adj": graph}
    if not isinstance(graph, Mapping):
        if hasattr(graph, "edge_types") or not hasattr(graph, "edge_index"):
            raise InputError(
                f"A {type(graph).__name__} is not a graph that snimpi takes.\n"
                "Give a path, a dict of arrays under PyG's names, or a homogeneous PyG Data."
            )
        graph = {name: getattr(graph, name, None) for name in NAMES}
    return {name: _as_array(graph[name], name) for name in NAMES if graph.get(name) is not None}


def _as_array(value: Any, name: str) -> Any:
    if issparse(value):
        return value
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        if str(value.dtype) == "torch.bfloat16":
            value = value.float()
        if "sparse" in str(value.layout):
            value = value.to_sparse_coo().coalesce()
            return coo_array((value.values().numpy(), value.indices().numpy()), tuple(value.shape))
    try:
        return np.asarray(value)
    except ValueError as error:
        raise InputError(f"`{name}` is not an array: {error}") from error
