"""The shape of a model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from snimpi.graph.part import Manifest

LINEAR_ENDS = ("linear_input", "linear_output")  # settings that each add a layer


@dataclass(frozen=True)
class GraphTypes:
    """What a model's shape takes from the types of a graph's nodes."""

    nodes: tuple[str, ...] = ()
    featureless: tuple[int, ...] = ()  # the numbers of the node types without features

    @classmethod
    def of(cls, graph: Manifest) -> "GraphTypes":
        return cls()

    @property
    def node_count(self) -> int:
        return len(self.nodes) or 1


UNTYPED = GraphTypes()


@dataclass(frozen=True)
class ModelConfig:
    widths: tuple[int, ...]  # the features, or the input layer's result, first; classes last
    layer_norm: bool
    dropout: float
    input_dropout: float
    residual: bool
    settings: Mapping[str, Any]  # those that the model declares
    input_features: int = 0  # the width of the features, if an input layer takes them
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
