"""The input layer: learned rows for nodes without features, and a weight for any features."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from snimpi.backends.base import Array, Backend, Dropout, HostArray
from snimpi.backends.random import random_key
from snimpi.graph.part import Part
from snimpi.halo.route import gathering
from snimpi.models.config import ModelConfig
from snimpi.models.features import BLOCK_VALUES
from snimpi.models.graph import LocalGraph
from snimpi.models.layer import Tape
from snimpi.models.operands import DenseRows, Operand, SparseRows
from snimpi.models.parameters import LEARNED, Parameters, glorot

INPUT_WEIGHT, INPUT_BIAS = "input.weight", "input.bias"
DEVIATION = 0.1  # of a learned row's first values, as in LightGCN


@dataclass(frozen=True)
class InputTerms:
    """The input layer's result is the sum of each operand times the weight of that name."""

    backend: Backend
    operands: dict[str, Operand]

    @classmethod
    def of(cls, config: ModelConfig, graph: LocalGraph, backend: Backend) -> "InputTerms":
        part, operands = graph.part, dict[str, Operand]()
        rows = len(part.node_ids)
        if config.input_features:
            one_hot = gathering(_types(config, part), config.types.node_count)
            operands[INPUT_WEIGHT] = graph.features(may_be_sparse=True)
            operands[INPUT_BIAS] = graph.shared("types", lambda: SparseRows.of(backend, one_hot))
        if config.learned_types:
            placing = csr_array(gathering(learners(config, part), rows).T)
            operands[LEARNED] = graph.shared(LEARNED, lambda: SparseRows.of(backend, placing))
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


def learners(config: ModelConfig, part: Part) -> HostArray:
    """Return the own rows that have a learned row."""
    return np.flatnonzero(np.isin(_types(config, part), config.learned_types))


def first_rows(config: ModelConfig, part: Part, seed: int) -> dict[str, HostArray]:
    """Return this rank's learned rows, if any. A row depends only on the seed and its node's id."""
    if not config.learned_types:
        return {}
    ids, width = part.node_ids[learners(config, part)].astype(np.uint64), config.widths[0]
    rows, key = np.empty((len(ids), width), np.float32), np.uint64(random_key(seed, LEARNED))
    step, columns = max(1, BLOCK_VALUES // width), np.arange(width, dtype=np.uint64)
    for start in range(0, len(ids), step):
        bits = _mixed(_mixed(key + ids[start : start + step, None]) + columns)
        rows[start : start + step] = bits.view(np.int64) * (DEVIATION * np.sqrt(3) / 2**63)
    return {LEARNED: rows}


def _types(config: ModelConfig, part: Part) -> HostArray:
    typed = part.node_type is not None and config.types.nodes
    return np.asarray(part.node_type if typed else np.zeros(len(part.node_ids)), np.int64)


def _mixed(bits: HostArray) -> HostArray:
    """Return SplitMix64's output for each counter."""
    bits = bits * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in [(30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)]:
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(factor)
    return bits
