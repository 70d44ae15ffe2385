"""R-GCN (Schlichtkrull et al. 2018): `H W + Σ mean_r(H) W_r + b`, summed over the relations r."""

from collections.abc import Mapping
from typing import Any, ClassVar, cast

import numpy as np

from snimpi.backends.base import Array, HostArray
from snimpi.errors import InputError
from snimpi.halo.block import Block
from snimpi.halo.operations import Aggregate
from snimpi.halo.route import gathering
from snimpi.halo.segments import Segments
from snimpi.halo.streams import Streams
from snimpi.models.architectures.sage import Sage
from snimpi.models.config import ModelConfig
from snimpi.models.graph import LocalGraph
from snimpi.models.inputs import InputTerms
from snimpi.models.layer import Layer, Tape
from snimpi.models.model import Model, Step
from snimpi.models.operands import DenseRows, Operand, SparseRows
from snimpi.models.parameters import Parameters
from snimpi.models.relations import RelationRoute, relation_route
from snimpi.options import option


class RelationWeights:
    """A matrix for each relation: a weight of its own, or a mix of the layer's bases."""

    def __init__(self, config: ModelConfig, parameters: Parameters, index: int) -> None:
        self._backend, self._mixed = parameters.backend, bool(config.settings["bases"])
        names = ("coefficients", "bases") if self._mixed else ("relation_weight",)
        self._weights = [parameters[f"layers.{index}.{name}"] for name in names]
        self._gradients = [parameters.gradient(f"layers.{index}.{name}") for name in names]
        self._shape = config.types.relation_count, *config.widths[index : index + 2]

    def matrices(self) -> Array:
        if not self._mixed:
            return self._weights[0]
        (coefficients, bases), out = self._weights, self._backend.empty(self._shape)
        self._backend.matmul(coefficients, _flat(bases), _flat(out))
        return out

    def backward(self, gradient: Array) -> None:
        """Overwrite the weights' gradients, given that of the matrices."""
        if not self._mixed:
            self._backend.copy(gradient, self._gradients[0])
            return
        (coefficients, bases), (of_coefficients, of_bases) = self._weights, self._gradients
        self._backend.matmul(_flat(gradient), _flat(bases), of_coefficients, transpose=True)
        self._backend.transposed_matmul(coefficients, _flat(gradient), _flat(of_bases))


def _flat(matrices: Array) -> Array:
    return matrices.reshape(len(matrices), -1)


class RgcnLayer(Layer):
    """Takes the means first, so that the halo is the layer's input, whatever the relations."""

    def __init__(self, config: ModelConfig, parameters: Parameters, index: int) -> None:
        super().__init__(config, parameters, index)
        self._relation_weights = RelationWeights(config, parameters, index)

    def open(self, block: Block) -> Aggregate:
        return block.opened(
            lambda operator: Aggregate(
                block.streams,
                operator,
                self._in_width,
                self._index,
                last=self._last,
                node_ids=block.source_ids if self._index else None,
                summable=False,
            )
        )

    def __call__(self, inputs: Operand, block: Block, epoch: int, tape: Tape) -> Array:
        assert isinstance(inputs, DenseRows)
        backend, aggregate, roots = self._backend, self.open(block), inputs.first(block.targets)
        (runs, folding), matrices = self._layout(block), self._relation_weights.matrices()
        means = aggregate.forward(inputs.rows, epoch, inputs.pre_activation)
        products, out = backend.rows(len(means), self._out_width), self._weight.forward(roots)
        for relation, run in runs:
            backend.matmul(means[run], matrices[relation], products[run])
        folding.times(products, out, add=True)

        def backward(gradient: Array) -> Array:
            of_products = backend.rows(len(means), self._out_width)
            of_matrices, of_means = backend.empty(matrices.shape), backend.rows(*means.shape)
            folding.weight_gradient(gradient, of_products)
            backend.clear(of_matrices)  # a relation may have no edge here
            for relation, run in runs:
                backend.transposed_matmul(means[run], of_products[run], of_matrices[relation])
                backend.matmul(of_products[run], matrices[relation], of_means[run], transpose=True)
            self._relation_weights.backward(of_matrices)
            return self._weight.backward(roots, gradient, aggregate.backward(of_means, epoch))

        tape.append(backward)
        return out

    def _layout(self, block: Block) -> tuple[Segments, SparseRows]:
        """Return each relation's run of means, and the matrix that adds them up by target."""
        route = block.operator and block.operator.forward
        assert isinstance(route, RelationRoute)
        return route.derived(
            "layout",
            lambda: (
                Segments.of(np.bincount(route.relations)),
                SparseRows.of(self._backend, gathering(route.targets, block.targets).T.tocsr()),
            ),
        )


class Rgcn(Model):
    graph_layer = RgcnLayer
    has_root = reads_types = True
    takes_layouts = False
    defaults: ClassVar[Mapping[str, Any]] = {
        **Model.defaults,
        "bases": option(0, "matrices that each relation mixes; 0 gives each its own", least=0),
    }

    weigh = staticmethod(Sage.weigh)  # which is its matrix if there is one relation

    @classmethod
    def layer_shapes(cls, config: ModelConfig, index: int) -> dict[str, tuple[int, ...]]:
        relations, matrix = config.types.relation_count, config.widths[index : index + 2]
        if bases := config.settings["bases"]:
            return {"bases": (bases, *matrix), "coefficients": (relations, bases)}
        return {"relation_weight": (relations, *matrix)}

    def route(self, graph: LocalGraph) -> RelationRoute:
        key = "relations", graph.cut_off
        return graph.shared(key, lambda: relation_route(graph, self.config.types))

    def whole_step(
        self, graph: LocalGraph, streams: Streams, output_mask: HostArray | None = None
    ) -> Step:
        if streams.preaggregate:
            raise InputError(
                "--preaggregate would send a sum for each relation, where --model rgcn sends a "
                "row once for all.\nLeave it out."
            )
        comm, on_graph = streams.comm, self.config.graph_layers
        blocks = [Block(streams, graph.node_ids) for _ in self.layers]
        for index in on_graph:
            if index == on_graph[-1] and output_mask is not None:
                route = relation_route(graph, self.config.types, output_mask)
            else:
                route = self.route(graph)
            blocks[index].operator, blocks[index].source_ids = route.both_ways(comm), graph.host_ids
            self.layers[index].open(blocks[index])
        return Step(cast(InputTerms, self.features(graph)), graph.node_ids, blocks)
