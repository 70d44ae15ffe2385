"""Projects one step of `--batches neighbours` on one rank."""

import math
from dataclasses import dataclass
from itertools import pairwise

from snimpi.graph.store.manifest import Contents
from snimpi.planning.models import ROW_KERNEL_COST, SKIPPING_COST, ModelCost
from snimpi.planning.projection import PAYLOAD_SHARE
from snimpi.planning.rates import GIGA, PlanOptions
from snimpi.planning.workload import FLOAT, workloads
from snimpi.sampling.options import BATCH_SIZE, FANOUT
from snimpi.sampling.work import rows_by_layer

LAYER_SECONDS = 1e-3  # of a layer's calls, whatever its size
CANDIDATE_SECONDS = 5e-9  # for each edge that the sampler draws from


@dataclass(frozen=True)
class SampledStep:
    batch_size: int
    fanout: str
    seconds: float
    halo_bytes: float


def project_step(graph: Contents, options: PlanOptions, ranks: int) -> SampledStep | None:
    """Return None for a model that takes no batches."""
    cost = ModelCost(graph, options, ranks, options.precision, not options.gpu)
    model, config, batch = cost.model, cost.config, options.batch_size or BATCH_SIZE
    if not model.takes_batches:
        return None
    layers = rows_by_layer(model, config, graph, batch, options.fanouts(options.layers))
    loads = workloads(graph, ranks, options.cut_share)
    cut = sum(each.cut_edges for each in loads) / (sum(each.edges for each in loads) or 1)
    targets = [rows for rows, _ in layers[1:]] + [min(batch, graph.train_nodes)]
    flops = gathered = sent = candidates = 0.0
    for index, ((sources, edges), widths) in enumerate(
        zip(layers, pairwise(config.widths), strict=True)
    ):
        sums_first = model.linear and widths[0] <= widths[1]
        passes = 3 if options.gpu else 1 + (1 + bool(index)) * SKIPPING_COST
        products = (targets[index] if sums_first else sources) + model.has_root * targets[index]
        flops += 2 * (passes * products * math.prod(widths) + ROW_KERNEL_COST * sources * widths[1])
        row = cost.value_bytes * (widths[0] if sums_first else widths[1])
        gathered += 2 * (edges + sources) * row
        sent += 2 * cut * edges * row / ranks
        candidates += bool(edges) * targets[index] * graph.edges / graph.nodes
    computing = (flops / options.dense_gflops + gathered / options.memory_gbs) / GIGA / ranks
    messages = 2 * math.log2(ranks) + 2 * config.layers * (ranks > 1)
    on_link = sent + 2 * (1 - 1 / ranks) * FLOAT * cost.weights()
    waiting = messages * options.latency_us / 1e6 + 8 * on_link / (
        PAYLOAD_SHARE * options.link_gbps * GIGA
    )
    drawing = CANDIDATE_SECONDS * candidates / ranks  # beside the step before
    seconds = LAYER_SECONDS * config.layers + max(computing + waiting, drawing)
    return SampledStep(batch, str(options.fanout or FANOUT), seconds, sent)
