"""Built-in layers on blocks that are made by hand."""

import numpy as np
from scipy.sparse import csr_array

SOURCES, TARGETS = 30, 11


def problem(widths):
    """Each target's edges, without loops; the sources' rows; and the targets' gradient."""
    rng = np.random.default_rng(widths)
    edges = (rng.random((TARGETS, SOURCES)) < 0.2) & ~np.eye(TARGETS, SOURCES, dtype=bool)
    edges[3] = False
    shapes = (SOURCES, widths[0]), (TARGETS, widths[1])
    return edges, *(rng.standard_normal(shape, np.float32) for shape in shapes)


def run_layers(cases):
    """For each model and widths: the layer's weights, its result, and all its gradients."""
    from snimpi.backends.cpu import CpuBackend
    from snimpi.halo.block import Block
    from snimpi.halo.operator import Operator, expanding
    from snimpi.halo.options import HaloOptions
    from snimpi.halo.streams import Streams
    from snimpi.models import MODELS
    from snimpi.models.config import ModelConfig
    from snimpi.models.layer import unwind
    from snimpi.models.operands import DenseRows
    from snimpi.models.parameters import Parameters
    from snimpi.transport.job import joined
    from snimpi.transport.mpi import MpiTransport

    backend, results = CpuBackend(), {}
    with joined() as comm:
        streams = Streams(HaloOptions(halo="exact"), comm, backend, MpiTransport(comm))
        for name, widths in cases:
            edges, rows, gradient = problem(widths)
            matrix = {
                "gcn": edges,
                "sage": edges / np.maximum(1, edges.sum(1, keepdims=True)),
                "gat": edges + np.eye(TARGETS, SOURCES),
            }[name]
            route = expanding(csr_array(np.float32(matrix)), np.array([0, SOURCES]), comm)
            block = Block(streams, np.arange(TARGETS), Operator(route, route.transpose(), comm))
            config = ModelConfig((1, *widths, 1), False, 0, 0, False, {"heads": 2})
            parameters = Parameters(backend, MODELS[name].initial_weights(config, 0))
            layer, tape = MODELS[name](config, parameters).layers[1], []
            out = layer(DenseRows(backend, rows), block, 0, tape).copy()
            back = unwind(tape, gradient)
            named = parameters.export(), parameters.export(parameters.gradients)
            results[name, widths] = out, back, *named
    return results
