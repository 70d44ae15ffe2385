"""GAT (Veličković et al. 2018): each node attends to its neighbours and to itself."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

from snimpi.backends.attention import MOST_HEADS, SOFTMAX_FIELDS, Sources, attention_of
from snimpi.backends.base import Array
from snimpi.errors import InputError
from snimpi.halo.operations import GatherHalo
from snimpi.models.dense import Dense, Layer
from snimpi.models.network import Blueprint, ModelConfig
from snimpi.models.operands import Operand
from snimpi.models.scores import VECTORS, Scorer
from snimpi.models.stack import Stack
from snimpi.models.tape import Tape
from snimpi.options import Rule


class Gat(Stack):
    defaults: ClassVar[Mapping[str, Any]] = {**Stack.defaults, "heads": 1}
    rules: ClassVar[Mapping[str, Rule]] = {
        **Stack.rules,
        "heads": Rule("heads that share a hidden layer's width", least=1, most=MOST_HEADS),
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
    def layer_shapes(cls, design: ModelConfig, index: int) -> dict[str, tuple[int, ...]]:
        heads = design.settings["heads"] if index < design.layers - 1 else 1
        return dict.fromkeys(VECTORS, (heads, design.widths[index + 1] // heads))

    def later_layer(self, blueprint: Blueprint, index: int) -> Layer:
        return _Attending(blueprint, index)


class _Attending:
    """Exchanges the transformed rows; their scores are cheaper to work out than to send."""

    def __init__(self, blueprint: Blueprint, index: int) -> None:
        graph, self._backend = blueprint.graph, blueprint.backend
        self._attention, self._stopwatch = attention_of(self._backend), self._backend.stopwatch
        self._dense = Dense(blueprint, index)
        self._scorer = Scorer(self._backend, blueprint.parameters, index)
        looped = graph.shared("looped", lambda: graph.adjacency().with_loops().multiplied_out())
        width, wanted = blueprint.design.widths[index + 1], blueprint.wanted_of(index)
        last = index == blueprint.design.layers - 1
        self._gather = GatherHalo(
            blueprint.streams,
            looped,
            width,
            index,
            wanted,
            last=last,
            node_ids=blueprint.origin_ids(index),
        )
        self._edges = self._gather.edges()
        if blueprint.streams.training:
            self._transposed_edges = self._gather.transposed_edges()

    def __call__(self, inputs: Operand, epoch: int, tape: Tape) -> Array:
        rows, (local_edges, halo_edges) = self._dense(inputs, epoch, tape), self._edges
        finish = self._gather.forward(rows, epoch, self._dense.pre_activation(inputs))
        rows = self._backend.cast(rows)  # attention is in float32
        self._scorer.refresh()
        own, halo = Sources(local_edges, None, rows, self._scorer.score(rows)), None
        out = self._backend.empty(rows.shape)
        softmax = self._backend.empty((len(rows), SOFTMAX_FIELDS * self._scorer.heads))
        with self._stopwatch("local_spmm"):  # hides the exchange and the forecast
            self._attention.attend(own, softmax, out)
        if (got := finish()).rows is not None and len(got.rows):
            halo = Sources(halo_edges, None, got.rows, self._scorer.score(got.rows), got.present)
            with self._stopwatch("halo_spmm"):
                self._attention.attend(halo, softmax, out, add=True)
        tape.append(lambda gradient: self._rows_gradient(own, halo, softmax, gradient, epoch))
        tape.append(self._backend.cast)
        return self._backend.cast(out, self._backend.row_type)

    def _rows_gradient(
        self, own: Sources, halo: Sources | None, softmax: Array, gradient: Array, epoch: int
    ) -> Array:
        backend, (local_edges, halo_edges) = self._backend, self._transposed_edges
        of_scores = backend.empty(own.scores.shape)
        with self._stopwatch("local_spmm"):
            self._attention.targets_backward(own, halo, gradient, softmax, of_scores)
        if halo:
            of_halo_scores = backend.empty(halo.scores.shape)
            backend.clear(of_halo_scores)  # halo rows are no targets
            halo = replace(halo, transposed=halo_edges)
            returned = self._sources_gradient(halo, softmax, gradient, of_halo_scores, "halo_spmm")
        else:
            backend.clear(returned := backend.empty((halo_edges.shape[0], gradient.shape[1])))
        add_returned = self._gather.backward(returned, epoch)
        own = replace(own, transposed=local_edges)
        out = self._sources_gradient(own, softmax, gradient, of_scores, "local_spmm")
        add_returned(out)
        return out

    def _sources_gradient(
        self, sources: Sources, softmax: Array, gradient: Array, of_scores: Array, activity: str
    ) -> Array:
        out = self._backend.empty(sources.rows.shape)
        with self._stopwatch(activity):
            self._attention.sources_backward(sources, gradient, softmax, of_scores, out)
        self._scorer.backward(sources.rows, of_scores, out)
        return out
