"""A rank's compute rates, as a run has measured them."""

import math
import statistics
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

from snimpi.errors import InputError
from snimpi.graph import read_manifest
from snimpi.halo.policies import REFERENCE
from snimpi.models.options import ModelOptions
from snimpi.options import options_from
from snimpi.planning.models import ModelCost
from snimpi.planning.options import GIGA, PlanOptions
from snimpi.planning.workload import Workload, workloads
from snimpi.runs.folder import METRICS
from snimpi.runs.record import damaged
from snimpi.runs.summary import SETTLING_EPOCHS


def measured_rates(summary: dict[str, Any], metrics: list[dict[str, Any]]) -> dict[str, float]:
    """Return the compute rates that an exact run of a GCN reached."""
    config = summary["config"]
    contents, steady = read_manifest(config["graph"]), metrics[SETTLING_EPOCHS:]
    own = workloads(contents, summary["ranks"])
    names = ["precision", *(field.name for field in fields(ModelOptions))]
    options = options_from(PlanOptions, {name: config.get(name) for name in names})
    model = ModelCost(contents, options, summary["ranks"])
    streams = model.exchanges(own[0])
    if (config["model"], config["halo"]) != ("gcn", REFERENCE) or not steady or not streams:
        raise InputError(
            f"--calibrate needs a run of --model gcn and --halo {REFERENCE}, "
            f"with 2 or more layers and over {SETTLING_EPOCHS} epochs."
        )

    def seconds(activity: str) -> float:
        try:
            median = float(statistics.median(record["time"][activity] for record in steady))
        except (KeyError, TypeError, ValueError):
            median = 0
        if not 0 < median < math.inf:
            raise damaged(Path(config["out"], METRICS), f"time.{activity}")
        return median

    def giga(work: Callable[[Workload], float]) -> float:
        return statistics.fmean(map(work, own)) / GIGA

    per_edge = model.value_bytes * sum(each.width * each.edge_share for each in streams)
    per_row = model.value_bytes * sum(each.width for each in streams)
    packing = giga(lambda s: per_row * s.sent_rows) / seconds("policy") or PlanOptions.memory_gbs
    moved = giga(lambda s: per_row * 2 * s.rows)
    # On a small graph, overheads make packing look so slow that no time would be left for edges.
    memory_gbs = max(packing, moved / (0.9 * seconds("local_spmm")))
    on_edges = seconds("local_spmm") - moved / memory_gbs
    return {
        "dense_gflops": giga(model.dense_flops) / seconds("dense"),
        "spmm_gbs": giga(lambda s: per_edge * s.local_edges) / on_edges,
        "memory_gbs": memory_gbs,
    }
