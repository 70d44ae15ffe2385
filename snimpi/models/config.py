"""The shape of a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from snimpi.backends.base import HostArray
from snimpi.graph.part import Manifest

LINEAR_ENDS = ("linear_input", "linear_output")  # settings that each add a layer


@dataclass(frozen=True)
class GraphTypes:
    """What a model's shape takes from the types of a graph's nodes and edges."""

    nodes: tuple[str, ...] = ()
    columns: tuple[tuple[int, int], ...] = ()  # where each node type's features start and stop
    edges: tuple[str, ...] = ()
    reversed: bool = False  # whether each edge type's reverse is a relation too

    @classmethod
    def of(cls, graph: Manifest) -> "GraphTypes":
        nodes, edges = graph.node_type_names or [], graph.edge_type_names or []
        columns = tuple((c.start, c.stop) for c in map(graph.columns_of, range(len(nodes))))
        return cls((*map(str, nodes),), columns, (*map(str, edges),), graph.reversed_edges > 0)

    @staticmethod
    def numbers(known: Sequence[str], names: Sequence[Any] | None) -> HostArray:
        """Return the place of each of a graph's types among the `known` ones, or -1.

        A lone type goes by any name, since a table's edges are named after its file.
        """
        if len(known) == len(names or ()) == 1:
            return np.zeros(1, np.int64)
        places = {name: place for place, name in enumerate(known)}
        return np.array([places.get(str(name), -1) for name in names or [None]], np.int64)

    @property
    def node_count(self) -> int:
        return len(self.nodes) or 1

    @property
    def featureless(self) -> tuple[int, ...]:
        return tuple(number for number, (start, stop) in enumerate(self.columns) if start == stop)

    @property
    def relations(self) -> list[str]:
        return [*self.edges, *(f"rev_{name}" for name in self.edges if self.reversed)]

    @property
    def relation_count(self) -> int:
        return len(self.relations) or 1


UNTYPED = GraphTypes()


@dataclass(frozen=True)
class ModelConfig:
    widths: tuple[int, ...]  # the features, or the input layer's result, first; classes last
    layer_norm: bool
    dropout: float
    input_dropout: float
    residual: bool
    settings: Mapping[str, Any]  # those that the model declares
    input_features: int = 0  # the rows of the input layer's weight: each node type's features
    learned_types: tuple[int, ...] = ()  # the node types with learned rows; (0,) without types
    types: GraphTypes = UNTYPED

    @property
    def learns_inputs(self) -> bool:
        """Whether the first layer takes an input layer's result, which needs a gradient."""
        return bool(self.input_features or self.learned_types)

    @property
    def layers(self) -> int:
        return len(self.widths) - 1

    @property
    def graph_layers(self) -> range:
        """The layers that aggregate: all but the linear input and output layers."""
        first, after = (int(self.settings.get(name, 0)) for name in LINEAR_ENDS)
        return range(first, self.layers - after)
