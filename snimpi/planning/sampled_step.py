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
from snimpi.sampling.work import block_sizes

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
    sizes = block_sizes(model, config, graph, batch, options.fanouts(options.layers))
    loads = workloads(graph, ranks, options.cut_share)
    cut = sum(each.cut_edges for each in loads) / (sum(each.edges for each in loads) or 1)
    flops = gathered = sent = candidates = 0.0
    for index, (size, widths) in enumerate(zip(sizes, pairwise(config.widths), strict=True)):
        passes = 3 if options.gpu else 1 + (1 + bool(index)) * SKIPPING_COST
        flops += 2 * passes * size.products * math.prod(widths)
        flops += 2 * ROW_KERNEL_COST * size.targets * widths[1]
        row = cost.value_bytes * (min(widths) if model.linear else widths[1])
        gathered += 2 * (size.edges + size.sources) * row
        sent += 2 * cut * size.edges * row / ranks
        candidates += bool(size.edges) * size.targets * graph.edges / graph.nodes
    computing = (flops / options.dense_gflops + gathered / options.memory_gbs) / GIGA / ranks
    messages = 2 * math.log2(ranks) + 2 * config.layers * (ranks > 1)
    on_link = sent + 2 * (1 - 1 / ranks) * FLOAT * cost.weights()
    waiting = messages * options.latency_us / 1e6 + 8 * on_link / (
        PAYLOAD_SHARE * options.link_gbps * GIGA
    )
    drawing = CANDIDATE_SECONDS * candidates / ranks  # beside the step before
    seconds = LAYER_SECONDS * config.layers + max(computing + waiting, drawing)
    return SampledStep(batch, str(options.fanout or FANOUT), seconds, sent)
