"""A `Data`, a `HeteroData` or a dict of tensors that `torch.save` wrote. It needs no torch."""

import zipfile
from pathlib import Path
from typing import Any

from snimpi.errors import InputError
from snimpi.graph.readers.array_names import USUAL, Arrays, may_play
from snimpi.graph.readers.formats.heterogeneous import Heterogeneous
from snimpi.graph.readers.memory import named_arrays
from snimpi.graph.readers.named import from_named_arrays
from snimpi.graph.readers.pickles import Pickled, PickledObject, PickledTensor, load_torch
from snimpi.graph.settings import PartitionOptions
from snimpi.graph.source import Source, reading


def read(path: Path, options: PartitionOptions, scratch: Path) -> Source:
    with reading(path):
        path.open("rb").close()
    try:
        if not zipfile.is_zipfile(path):
            raise ValueError(
                "it is cut short, or not in the form that torch.save has had since 1.6"
            )
        members = _members(_only_graph(load_torch(path)))
    except MemoryError:
        raise
    except Exception as error:  # a broken pickle can raise nearly anything
        raise InputError(
            f"{path} cannot be read: {str(error)[:300].rstrip('.')}.\nIf you trust the file, load "
            "it in Python and give its Data or HeteroData to snimpi.partition."
        ) from error
    if any(isinstance(key, tuple) for key in members):
        return Heterogeneous(members, str(path)).read(options)
    return from_named_arrays(Arrays(named_arrays(members), path), options)


def _only_graph(saved: Any) -> Any:
    """Unwrap a list of one graph, or a dataset's `processed/data.pt`: (graphs, slices, class)."""
    if not isinstance(saved, list | tuple):
        return saved
    if isinstance(saved, list) and len(saved) == 1:
        return saved[0]
    if isinstance(saved, tuple) and len(saved) in (2, 3) and saved[1] is None:
        return saved[0]
    raise ValueError("it holds several things or graphs, where one graph belongs")


def _members(graph: Any) -> dict[Any, Any]:
    """Return what the graph's `to_dict` would, with arrays in place of its tensors."""
    if isinstance(graph, PickledObject):
        state = graph.state
        if "_store" in state:
            return _members(state["_store"])
        if "_node_store_dict" in state:
            stores = {"_global_store": state["_global_store"]}
            return _members(stores | state["_node_store_dict"] | state["_edge_store_dict"])
        graph = state.get("_mapping", state)  # before PyG 2, a `Data` had no store
    if not isinstance(graph, dict):
        raise ValueError("it holds no Data, HeteroData or dict of tensors")
    return {key: _member(str(key), value) for key, value in graph.items()}


def _member(name: str, value: Any) -> Any:
    if isinstance(value, dict | PickledObject):
        return _members(value)
    if not isinstance(value, Pickled):
        return value
    wanted = name == "adj_t" or any(may_play(name, role) for role in USUAL)
    return value.array() if wanted or isinstance(value, PickledTensor) else ()
