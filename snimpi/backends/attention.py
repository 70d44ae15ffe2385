"""Graph attention: a softmax over each row's edges, fused with the sum that it weighs.

An edge of weight w from source j to target i has the logit `LeakyReLU(source score of j + target
score of i)` and counts w times. A row's columns divide evenly among the heads. Nothing is stored
per edge: the backward operations work the attention out again from each target's softmax.
"""

import importlib
from abc import ABC, abstractmethod
from dataclasses import dataclass

from snimpi.backends.base import Array, Backend, Sparse, require_shapes

MOST_HEADS = 64
SCORE_FIELDS = 2  # a row's score as a source, then as a target; each field has a value per head
SOFTMAX_FIELDS = 4  # target score, top logit, total of exp(logit - top), mean of gradient · row


@dataclass(frozen=True)
class Sources:
    """The rows that the targets attend to: own rows, which begin with the targets, or the halo."""

    edges: Sparse  # targets × sources
    transposed: Sparse | None  # for `sources_backward`
    rows: Array
    scores: Array
    present: Array | None = None  # a uint8 per row; absent rows leave the softmax

    @property
    def heads(self) -> int:
        return int(self.scores.shape[1]) // SCORE_FIELDS

    def require_fit(self, targets: Array, softmax: Array) -> None:
        count, width = self.rows.shape
        require_shapes(
            (self.edges.shape, (len(targets), count)),
            (width % self.heads, 0),
            (targets.shape[1], width),
            (len(self.scores), count),
            (softmax.shape, (len(targets), SOFTMAX_FIELDS * min(self.heads, MOST_HEADS))),
        )


class Attention(ABC):
    takes_bf16 = False  # whether any of the rows, gradients and results may be bf16

    @abstractmethod
    def attend(self, sources: Sources, softmax: Array, out: Array, *, add: bool = False) -> None:
        """Overwrite `out` and `softmax` from the own rows, or `add` more sources to both."""

    @abstractmethod
    def targets_backward(
        self,
        own: Sources,
        halo: Sources | None,
        gradient: Array,
        softmax: Array,
        score_gradient: Array,
    ) -> None:
        """Given the gradient of `out`, overwrite that of the target scores; complete `softmax`."""

    @abstractmethod
    def sources_backward(
        self, sources: Sources, gradient: Array, softmax: Array, score_gradient: Array, out: Array
    ) -> None:
        """Then overwrite the source scores' gradient, and `out` with the rows' at fixed scores."""


def attention_of(backend: Backend) -> Attention:
    twin = importlib.import_module(f"snimpi.backends.{backend.name}.attention")
    attention: Attention = getattr(twin, f"{backend.name.title()}Attention")(backend)
    return attention
