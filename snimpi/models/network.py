"""What the training loop asks of a model."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from snimpi.backends.base import Array, HostArray
from snimpi.halo.streams import Streams
from snimpi.models.graph import LocalGraph
from snimpi.models.parameters import Parameters


@dataclass(frozen=True)
class Design:
    widths: tuple[int, ...]  # features first, classes last
    layer_norm: bool
    dropout: float
    input_dropout: float
    residual: bool = False
    heads: int = 1  # of each hidden layer, if the model attends


@dataclass(frozen=True)
class Blueprint:
    """What a network is built from. It should not be kept, as the graph holds much memory."""

    design: Design
    graph: LocalGraph
    parameters: Parameters
    streams: Streams
    training: bool  # if not, there is no dropout and every stream is exact
    wanted: HostArray | None  # a mask of the own rows whose logits are used; None for all


class Network(ABC):
    """One use of a model. Those for training and for evaluation share weights and memory."""

    @classmethod
    @abstractmethod
    def initial_weights(cls, design: Design, seed: int) -> dict[str, HostArray]: ...

    @abstractmethod
    def __init__(self, blueprint: Blueprint) -> None: ...

    @abstractmethod
    def forward(self, epoch: int = 0) -> Array:
        """The own rows' logits, valid until any network runs again."""

    @abstractmethod
    def backward(self, gradient: Array, epoch: int) -> None:
        """Overwrite this rank's share of the parameters' gradients; `gradient` is used up."""

    @abstractmethod
    def embeddings(self) -> Array:
        """The input of the last layer in the latest `forward`; the logits if that is the first."""
