"""GAT (Veličković et al. 2018): each node attends to its neighbours and to itself."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from snimpi.backends.attention import MOST_HEADS, SOFTMAX_FIELDS, Sources, attention_of
from snimpi.backends.base import Array
from snimpi.errors import InputError
from snimpi.halo.block import Block
from snimpi.halo.operations import GatherHalo
from snimpi.halo.operator import Operator
from snimpi.models.architectures.scores import VECTORS, Scorer
from snimpi.models.config import ModelConfig
from snimpi.models.layer import Layer, Tape
from snimpi.models.model import Model
from snimpi.models.operands import Operand
from snimpi.models.parameters import Parameters
from snimpi.options import option


class GatLayer(Layer):
    """Exchanges the transformed rows, since their scores are cheaper to compute than to send."""

    needs_entries = True

    def __init__(self, config: ModelConfig, parameters: Parameters, index: int) -> None:
        super().__init__(config, parameters, index)
        self._attention, self._stopwatch = attention_of(self._backend), self._backend.stopwatch
        self._scorer = Scorer(self._backend, parameters, index)
        self._row_type = self._backend.row_type if self._attention.takes_bf16 else np.float32

    def open(self, block: Block) -> GatherHalo:
        return block.opened(
            lambda operator: GatherHalo(
                block.streams,
                operator,
                self._out_width,
                self._index,
                block.output_mask,
                last=self._last,
                node_ids=self._recomputable_ids(block),
            ).with_edges()
        )

    def __call__(self, inputs: Operand, block: Block, epoch: int, tape: Tape) -> Array:
        gather, rows = self.open(block), self._weight(inputs, tape)
        local_edges, halo_edges = gather.edges()
        finish = gather.forward(rows, epoch, self._weight.pre_activation(inputs))
        rows = self._backend.cast(rows, self._row_type)
        self._scorer.refresh()
        own, halo = Sources(local_edges, None, rows, self._scorer.score(rows)), None
        out = self._backend.empty((block.targets, self._out_width), self._row_type)
        softmax = self._backend.empty((block.targets, SOFTMAX_FIELDS * self._scorer.heads))
        with self._stopwatch("local_spmm"):  # hides the exchange and the forecast
            self._attention.attend(own, softmax, out)
        if (got := finish()).rows is not None and len(got.rows):
            halo = Sources(halo_edges, None, got.rows, self._scorer.score(got.rows), got.present)
            with self._stopwatch("halo_spmm"):
                self._attention.attend(halo, softmax, out, add=True)
        tape.append(partial(self._rows_gradient, gather, own, halo, softmax, epoch))
        tape.append(partial(self._backend.cast, dtype=self._row_type))
        return self._backend.cast(out, self._backend.row_type)

    def _rows_gradient(
        self,
        gather: GatherHalo,
        own: Sources,
        halo: Sources | None,
        softmax: Array,
        epoch: int,
        gradient: Array,
    ) -> Array:
        backend, (local_edges, halo_edges) = self._backend, gather.transposed_edges()
        of_scores, targets = backend.empty(own.scores.shape), len(gradient)
        if targets < len(of_scores):
            backend.clear(of_scores[targets:])
        with self._stopwatch("local_spmm"):
            self._attention.targets_backward(own, halo, gradient, softmax, of_scores[:targets])
        if halo:
            of_halo_scores = backend.empty(halo.scores.shape)
            backend.clear(of_halo_scores)  # halo rows are no targets
            halo = replace(halo, transposed=halo_edges)
            returned = self._sources_gradient(halo, softmax, gradient, of_halo_scores, "halo_spmm")
        else:
            backend.clear(returned := backend.empty((halo_edges.shape[0], gradient.shape[1])))
        add_returned = gather.backward(returned, epoch)
        own = replace(own, transposed=local_edges)
        out = self._sources_gradient(own, softmax, gradient, of_scores, "local_spmm")
        add_returned(out)
        return out

    def _sources_gradient(
        self, sources: Sources, softmax: Array, gradient: Array, of_scores: Array, activity: str
    ) -> Array:
        out = self._backend.empty(sources.rows.shape, sources.rows.dtype)
        with self._stopwatch(activity):
            self._attention.sources_backward(sources, gradient, softmax, of_scores, out)
        self._scorer.backward(sources.rows, of_scores, out)
        return out


class Gat(Model):
    graph_layer = GatLayer
    defaults: ClassVar[Mapping[str, Any]] = {
        **Model.defaults,
        "heads": option(1, "heads that share a hidden layer's width", least=1, most=MOST_HEADS),
    }

    @classmethod
    def check(cls, settings: Mapping[str, Any], layers: int, hidden: int) -> None:
        if (heads := settings["heads"]) > 1 and layers == 1:
            raise InputError(
                "--heads divides the hidden layers, and --layers 1 has none.\n"
                "Leave it out, or give --layers 2 or more."
            )
        if hidden % heads:
            raise InputError(
                f"--heads {heads} must divide --hidden {hidden}, the width of all heads.\n"
                f"Try --hidden {hidden + -hidden % heads}."
            )

    @classmethod
    def layer_shapes(cls, config: ModelConfig, index: int) -> dict[str, tuple[int, ...]]:
        heads = config.settings["heads"] if index < config.layers - 1 else 1
        return dict.fromkeys(VECTORS, (heads, config.widths[index + 1] // heads))

    @staticmethod
    def weigh(adjacency: Operator) -> Operator:
        return adjacency.with_loops()
