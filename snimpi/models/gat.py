"""GAT (Veličković et al. 2018): each node attends to its neighbours and to itself."""

from dataclasses import dataclass, replace

import numpy as np

from snimpi.backends.attention import SOFTMAX_FIELDS, Sources, attention_of
from snimpi.backends.base import Array, HostArray, Sparse
from snimpi.halo.policy import Halo
from snimpi.halo.route import Route, gathering
from snimpi.models.linear import Dense
from snimpi.models.network import Blueprint, Design
from snimpi.models.operands import Operand
from snimpi.models.parameters import glorot
from snimpi.models.scores import VECTORS, Scorer
from snimpi.models.stack import Layer, Stack


class Gat(Stack):
    @classmethod
    def layer_weights(cls, design: Design, index: int, seed: int) -> dict[str, HostArray]:
        inputs, outputs = design.widths[index : index + 2]
        heads = design.heads if index < len(design.widths) - 2 else 1
        shapes = {"weight": (inputs, outputs)} | dict.fromkeys(VECTORS, (heads, outputs // heads))
        named = {f"layers.{index}.{name}": shape for name, shape in shapes.items()}
        return {name: glorot(seed, name, *shape) for name, shape in named.items()}

    def first_layer(self, blueprint: Blueprint) -> tuple[Operand, Layer]:
        return blueprint.graph.features(may_be_sparse=True), self.later_layer(blueprint, 0)

    def later_layer(self, blueprint: Blueprint, index: int) -> Layer:
        return _Attending(blueprint, index)


@dataclass(frozen=True)
class _Reverse:
    """What only the backward pass needs of a route, on the device."""

    local: Sparse
    remote: Sparse
    halo_identity: Sparse


class _Attending:
    """Exchanges the transformed rows; their scores are cheaper to work out than to send."""

    def __init__(self, blueprint: Blueprint, index: int) -> None:
        streams, graph, widths = blueprint.streams, blueprint.graph, blueprint.design.widths
        self._site, self._backend = streams.site, streams.site.backend
        self._attention, self._stopwatch = attention_of(self._backend), self._site.stopwatch
        self._transform = Dense(blueprint, f"layers.{index}.weight")
        self._scorer = Scorer(self._backend, blueprint.parameters, index)
        self._index = index if blueprint.training else 0  # evaluation keeps nothing per layer
        self._reverse: _Reverse | None = None

        looped = graph.shared("looped", lambda: graph.adjacency().with_loops())
        width, wanted = widths[index + 1], blueprint.wanted if index == len(widths) - 2 else None
        if not blueprint.training:
            self._forward = streams.exact(looped.forward, width, wanted)
            return
        operator = looped if wanted is None else looped.only_rows(wanted)
        self._forward, self._backward = streams.nonlinear_pair(operator.forward, width, index)
        self._reverse = graph.shared(
            ("reverse", operator), lambda: self._reversed(operator.backward)
        )

    def _reversed(self, backward: Route) -> _Reverse:
        remote = self._forward.route.remote.T.tocsr()
        identity = gathering(np.arange(remote.shape[0], dtype=np.int32), remote.shape[0])
        local = self._site.matrix(backward, "local")
        return _Reverse(local, self._backend.sparse(remote), self._backend.sparse(identity))

    def forward(self, inputs: Operand, out: Array, epoch: int) -> None:
        own = self._own(len(out))
        softmax = self._softmax(len(out))
        self._transform.forward(inputs, own.rows, epoch)
        self._forward.start(own.rows, epoch)
        self._scorer.refresh()
        self._scorer.score(own.rows, own.scores)
        with self._stopwatch("local_spmm"):  # hides the exchange and the forecast
            self._attention.attend(own, softmax, out)
        halo = self._halo(self._forward.finish())
        if halo:
            self._scorer.score(halo.rows, halo.scores)
            with self._stopwatch("halo_spmm"):
                self._attention.attend(halo, softmax, out, add=True)
        self._attended = halo if self._reverse else None

    def backward(self, inputs: Operand, gradient: Array, out: Array | None, epoch: int) -> None:
        own, softmax = self._own(len(gradient)), self._softmax(len(gradient))
        row_gradient = self._site.scratch.array("narrow", own.rows.shape)
        score_gradient = self._site.scratch.array("score gradient", own.scores.shape)
        with self._stopwatch("local_spmm"):
            self._attention.targets_backward(own, self._attended, gradient, softmax, score_gradient)
        self._backward.start(self._halo_gradient(gradient, softmax), epoch)
        with self._stopwatch("local_spmm"):  # hides the return of the halo's gradients
            self._attention.sources_backward(own, gradient, softmax, score_gradient, row_gradient)
        self._scorer.backward(own.rows, score_gradient, row_gradient)
        self._add_returned(self._backward.finish(), row_gradient)
        self._transform.backward(inputs, row_gradient, out, epoch)

    def _halo_gradient(self, gradient: Array, softmax: Array) -> Array:
        halo, scratch = self._attended, self._site.scratch
        out = scratch.array("halo gradient", (self._forward.route.incoming.rows, gradient.shape[1]))
        if halo is None:
            self._backend.clear(out)
            return out
        score_gradient = scratch.array("halo score gradient", halo.scores.shape)
        self._backend.clear(score_gradient)  # halo rows are no targets
        with self._stopwatch("halo_spmm"):
            self._attention.sources_backward(halo, gradient, softmax, score_gradient, out)
        self._scorer.backward(halo.rows, score_gradient, out)
        return out

    def _add_returned(self, returned: Halo, out: Array) -> None:
        if returned.rows is not None:
            owners = self._site.matrix(self._backward.route, "remote")
            with self._stopwatch("halo_spmm"):
                self._backend.spmm(owners, returned.rows, out, add=True, present=returned.present)

    def _own(self, count: int) -> Sources:
        return Sources(
            self._site.matrix(self._forward.route, "local"),
            self._reverse.local if self._reverse else None,
            self._kept("transformed", count, self._forward.width),
            self._kept("scores", count, self._scorer.width),
        )

    def _halo(self, halo: Halo) -> Sources | None:
        """In training, with a copy of the rows that lasts until the backward pass."""
        if halo.rows is None or not len(halo.rows):
            return None
        edges = self._site.matrix(self._forward.route, "remote")
        scores = self._kept("halo scores", len(halo.rows), self._scorer.width)
        sources = Sources(edges, None, halo.rows, scores, halo.present)
        if self._reverse is None:
            return sources
        rows, present = self._kept("halo", *halo.rows.shape), None
        # This product copies the rows that are present, and zeroes whatever the others hold.
        self._backend.spmm(self._reverse.halo_identity, halo.rows, rows, present=halo.present)
        if halo.present is not None:
            present = self._site.scratch.array(f"present {self._index}", (len(rows),), np.uint8)
            self._backend.copy(halo.present, present)
        return replace(sources, transposed=self._reverse.remote, rows=rows, present=present)

    def _softmax(self, count: int) -> Array:
        return self._kept("softmax", count, SOFTMAX_FIELDS * self._scorer.heads)

    def _kept(self, name: str, count: int, width: int) -> Array:
        return self._site.scratch.array(f"{name} {self._index}", (count, width))
