"""The shape of a model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

LINEAR_ENDS = ("linear_input", "linear_output")  # settings that each add a layer


@dataclass(frozen=True)
class ModelConfig:
    widths: tuple[int, ...]  # features first, classes last
    layer_norm: bool
    dropout: float
    input_dropout: float
    residual: bool
    settings: Mapping[str, Any]  # those that the model declares

    @property
    def layers(self) -> int:
        return len(self.widths) - 1

    @property
    def graph_layers(self) -> range:
        """The layers that aggregate: all but the linear input and output layers."""
        first, after = (int(self.settings.get(name, 0)) for name in LINEAR_ENDS)
        return range(first, self.layers - after)
