"""Projects one step of `--batches neighbours` on one rank."""

import math
from dataclasses import dataclass
from itertools import pairwise

from snimpi.planning.models import ROW_KERNEL_COST, SKIPPING_COST, ModelCost
from snimpi.planning.options import GIGA
from snimpi.planning.workload import workloads
from snimpi.sampling.options import BATCH_SIZE, FANOUT

LAYER_SECONDS = 1e-3  # of a layer's calls, whatever its size
CANDIDATE_SECONDS = 5e-9  # for each edge that the sampler draws from


@dataclass(frozen=True)
class SampledStep:
    batch_size: int
    fanout: str
    seconds: float
    waiting_seconds: float
    halo_bytes: float
    steps: int  # of an epoch


def project_step(cost: ModelCost) -> SampledStep:
    graph, options, ranks, config = cost.contents, cost.options, cost.ranks, cost.config
    loads, batch = workloads(graph, ranks, options.cut_share), options.batch_size or BATCH_SIZE
    cut = sum(each.cut_edges for each in loads) / (sum(each.edges for each in loads) or 1)
    flops = gathered = sent = candidates = 0.0
    for index, (size, widths) in enumerate(zip(cost.blocks, pairwise(config.widths), strict=True)):
        passes = 3 if options.gpu else 1 + (1 + bool(index)) * SKIPPING_COST
        flops += 2 * passes * size.products * math.prod(widths)
        flops += 2 * ROW_KERNEL_COST * size.targets * widths[1]
        row = cost.value_bytes * (min(widths) if cost.model.linear else widths[1])
        gathered += 2 * (size.edges + size.sources) * row
        sent += 2 * cut * size.edges * row / ranks
        candidates += bool(size.edges) * size.targets * graph.edges / graph.nodes
    computing = (flops / options.dense_gflops + gathered / options.memory_gbs) / GIGA / ranks
    far = cost.routes.far_share * sent
    waiting = cost.sending_seconds(far, sent - far) + cost.summing_seconds()
    waiting += 2 * config.layers * (ranks > 1) * options.latency_us / 1e6
    drawing = CANDIDATE_SECONDS * candidates / ranks  # beside the step before
    seconds = LAYER_SECONDS * config.layers + max(computing + waiting, drawing)
    steps = options.steps_per_epoch or math.ceil(cost.trained * graph.nodes / batch)
    return SampledStep(batch, str(options.fanout or FANOUT), seconds, waiting, sent, steps)
