"""What the training loop asks of a model."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from snimpi.backends.base import Array, Backend, HostArray
from snimpi.declared import Configurable
from snimpi.halo.streams import Streams
from snimpi.models.graph import LocalGraph
from snimpi.models.parameters import Parameters
from snimpi.models.tape import Tape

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
        """All but the linear input and output layers."""
        first, after = (int(self.settings.get(name, 0)) for name in LINEAR_ENDS)
        return range(first, self.layers - after)


@dataclass(frozen=True)
class Blueprint:
    """What a network is built from. It should not be kept, as the graph holds much memory."""

    design: ModelConfig
    graph: LocalGraph
    parameters: Parameters
    backend: Backend
    streams: Streams
    wanted: HostArray | None  # a mask of the own rows whose logits are used; None for all

    def origin_ids(self, layer: int) -> HostArray | None:
        """The own rows' ids, if that layer can offer its origin: between hidden widths."""
        return self.graph.part.node_ids if 0 < layer < self.design.layers - 1 else None

    def wanted_of(self, layer: int) -> HostArray | None:
        """The rows of that layer's result that are used."""
        return self.wanted if layer == self.design.graph_layers[-1] else None


class Network(Configurable, ABC):
    """One use of a model. Those for training and for evaluation share their weights."""

    @classmethod
    def check(cls, settings: Mapping[str, Any], layers: int, hidden: int) -> None:
        """Raise `InputError` if its own settings do not suit that size."""

    @classmethod
    @abstractmethod
    def initial_weights(cls, design: ModelConfig, seed: int) -> dict[str, HostArray]: ...

    @abstractmethod
    def __init__(self, blueprint: Blueprint) -> None: ...

    @abstractmethod
    def forward(self, epoch: int, tape: Tape) -> Array:
        """The own rows' logits under dropout.

        Unwinding the tape uses their gradient up, and overwrites this rank's share of the weights'.
        """

    @abstractmethod
    def infer(self, epoch: int = 0) -> tuple[Array, Array]:
        """Without dropout: the logits, and the last layer's input, or else the logits again."""
