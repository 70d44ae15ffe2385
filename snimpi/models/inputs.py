"""The input layer: learned rows for nodes without features, and a weight for any features."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, hstack

from snimpi.backends.base import Array, Backend, Dropout, HostArray
from snimpi.backends.random import random_key
from snimpi.graph.part import Manifest, Part
from snimpi.halo.route import gathering
from snimpi.models.config import ModelConfig
from snimpi.models.features import BLOCK_VALUES, SPARSE_COST
from snimpi.models.graph import LocalGraph
from snimpi.models.layer import Tape
from snimpi.models.operands import DenseRows, Operand, SparseRows
from snimpi.models.parameters import LEARNED, Parameters, glorot

INPUT_WEIGHT, INPUT_BIAS = "input.weight", "input.bias"
DEVIATION = 0.1  # of a learned row's first values, as in LightGCN


@dataclass(frozen=True)
class InputTerms:
    """The input layer's result is the sum of these operands, each times its weight."""

    backend: Backend
    operands: dict[str, Operand]  # by the weight's name

    @classmethod
    def of(cls, config: ModelConfig, graph: LocalGraph) -> "InputTerms":
        backend, operands = graph.streams.backend, dict[str, Operand]()
        types = node_types(config, graph.manifest, graph.part)
        if config.input_features:
            operands[INPUT_WEIGHT] = _side_by_side(config, graph, types)
            operands[INPUT_BIAS] = SparseRows.of(backend, gathering(types, config.types.node_count))
        if config.learned_types:
            rows = learners(config, graph.manifest, graph.part)
            operands[LEARNED] = SparseRows.of(backend, gathering(rows, len(types)).T.tocsr())
        return cls(backend, operands)

    def take(self, rows: HostArray) -> "InputTerms":
        return InputTerms(self.backend, {n: each.take(rows) for n, each in self.operands.items()})

    def rows(self, parameters: Parameters, dropout: Dropout | None, tape: Tape) -> DenseRows:
        """Return the first layer's input, and add the backward pass to the tape."""
        backend, (name, operand), *others = self.backend, *self.operands.items()
        out = backend.rows(len(operand), parameters.shapes[name][1])
        operand.times(parameters[name], out)
        for name, operand in others:
            operand.times(parameters[name], out, add=True)

        def backward(gradient: Array) -> None:
            of_rows = DenseRows(backend, backend.cast(gradient, backend.row_type))
            gradient = (of_rows.dropped(dropout) if dropout else of_rows).rows
            for name, operand in self.operands.items():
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


def _side_by_side(config: ModelConfig, graph: LocalGraph, types: HostArray) -> Operand:
    """Return the features with columns of its own for each node type, as tables give them."""
    columns = [column for span in config.types.columns for column in range(*span)]
    if columns in ([], [*range(graph.manifest.features)]):
        return graph.features(may_be_sparse=True)
    backend, features = graph.streams.backend, csr_array(graph.part.features)
    spans = enumerate(config.types.columns)
    spread = hstack([features[:, a:b] * (types == each)[:, None] for each, (a, b) in spans], "csr")
    spread.eliminate_zeros()
    if SPARSE_COST * spread.nnz < math.prod(spread.shape):
        return SparseRows.of(backend, spread)
    return DenseRows(backend, backend.store(spread.toarray()))


def _mixed(bits: HostArray) -> HostArray:
    """Return SplitMix64's output for each counter."""
    bits = bits * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in [(30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)]:
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(factor)
    return bits
