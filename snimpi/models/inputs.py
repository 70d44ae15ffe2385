"""The input layer: learned rows for nodes without features, and a weight for any features."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from snimpi.backends.base import Array, Backend, Dropout, HostArray
from snimpi.backends.random import random_key
from snimpi.graph.part import Manifest, Part
from snimpi.halo.route import gathering
from snimpi.models.config import ModelConfig
from snimpi.models.features import BLOCK_VALUES, SPARSE_COST, dense
from snimpi.models.graph import LocalGraph
from snimpi.models.layer import Tape
from snimpi.models.operands import DenseRows, Operand, SparseRows, TypedRows
from snimpi.models.parameters import LEARNED, Parameters, glorot

INPUT_WEIGHT, INPUT_BIAS = "input.weight", "input.bias"
DEVIATION = 0.1  # of a learned row's first values, as in LightGCN


@dataclass(frozen=True)
class InputTerms:
    """The input layer's result is the sum of these operands, each times its weight."""

    backend: Backend
    features: Operand | TypedRows | None
    lookups: dict[str, SparseRows]  # by the weight from which they pick a row for each node

    @classmethod
    def of(cls, config: ModelConfig, graph: LocalGraph, backend: Backend) -> "InputTerms":
        def make() -> InputTerms:
            types, features, picks = node_types(config, graph.manifest, graph.part), None, {}
            if config.input_features:
                features = _features(config, graph, types, backend)
                picks[INPUT_BIAS] = gathering(types, config.types.node_count)
            if config.learned_types:
                rows = learners(config, graph.manifest, graph.part)
                picks[LEARNED] = gathering(rows, len(types)).T.tocsr()
            return cls(backend, features, {n: SparseRows.of(backend, m) for n, m in picks.items()})

        return graph.shared("input layer", make)

    def take(self, rows: HostArray) -> "InputTerms":
        features = None if self.features is None else self.features.take(rows)
        return InputTerms(
            self.backend, features, {n: m.take(rows) for n, m in self.lookups.items()}
        )

    def rows(self, parameters: Parameters, dropout: Dropout | None, tape: Tape) -> DenseRows:
        """Return the first layer's input, and add the backward pass to the tape."""
        backend, added = self.backend, dict(self.lookups)
        first = added.popitem() if self.features is None else (INPUT_WEIGHT, self.features)
        out = backend.rows(len(first[1]), parameters.shapes[first[0]][1])
        first[1].times(parameters[first[0]], out)
        for name, lookup in added.items():
            lookup.times(parameters[name], out, add=True)

        def backward(gradient: Array) -> None:
            of_rows = DenseRows(backend, backend.cast(gradient, backend.row_type))
            gradient = (of_rows.dropped(dropout) if dropout else of_rows).rows
            for name, operand in [first, *added.items()]:
                operand.weight_gradient(gradient, parameters.gradient(name))

        tape.append(backward)
        return DenseRows(backend, out).dropped(dropout) if dropout else DenseRows(backend, out)


def input_weights(config: ModelConfig, seed: int) -> dict[str, HostArray]:
    """Return the input layer's first weights, of those that all ranks share."""
    if not config.input_features:
        return {}
    width = config.widths[0]
    return {
        INPUT_WEIGHT: glorot(seed, INPUT_WEIGHT, config.input_features, width),
        INPUT_BIAS: np.zeros((config.types.node_count, width), np.float32),
    }


def learners(config: ModelConfig, manifest: Manifest, part: Part) -> HostArray:
    """Return the own rows that have a learned row."""
    return np.flatnonzero(np.isin(node_types(config, manifest, part), config.learned_types))


def first_rows(config: ModelConfig, ids: HostArray, seed: int) -> dict[str, HostArray]:
    """Return these nodes' learned rows, if any. A row depends only on the seed and the id."""
    if not config.learned_types:
        return {}
    ids, width = ids.astype(np.uint64), config.widths[0]
    rows, key = np.empty((len(ids), width), np.float32), np.uint64(random_key(seed, LEARNED))
    step, columns = max(1, BLOCK_VALUES // width), np.arange(width, dtype=np.uint64)
    for start in range(0, len(ids), step):
        bits = _mixed(_mixed(key + ids[start : start + step, None]) + columns)
        rows[start : start + step] = bits.view(np.int64) * (DEVIATION * np.sqrt(3) / 2**63)
    return {LEARNED: rows}


def node_types(config: ModelConfig, manifest: Manifest, part: Part) -> HostArray:
    """Return the model's number for the type of each own row."""
    if not config.types.nodes:
        return np.zeros(len(part.node_ids), np.int64)
    return config.types.numbers(config.types.nodes, manifest.node_type_names)[part.node_type]


def _features(
    config: ModelConfig, graph: LocalGraph, types: HostArray, backend: Backend
) -> Operand | TypedRows:
    """Return the features, with each type's own columns in the form that is cheapest for them."""
    if not config.types.nodes:
        return graph.features(may_be_sparse=True)
    assert graph.part.features is not None
    pieces, end = dict[int, tuple[slice, Operand]](), 0
    for each, (start, stop) in enumerate(config.types.columns):
        own = graph.part.features[types == each][:, start:stop]
        part, end = slice(end, end + stop - start), end + stop - start
        if SPARSE_COST * (own != 0).sum() < math.prod(own.shape):
            pieces[each] = part, SparseRows.of(backend, csr_array(own))
        elif start < stop:
            pieces[each] = part, DenseRows(backend, backend.store(np.ascontiguousarray(dense(own))))
    return TypedRows(backend, types, pieces)


def _mixed(bits: HostArray) -> HostArray:
    """Return SplitMix64's output for each counter."""
    bits = bits * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in [(30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)]:
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(factor)
    return bits
