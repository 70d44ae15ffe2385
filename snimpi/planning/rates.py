"""The machine that a plan assumes: rates that are given, or measured from a run."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from snimpi.errors import InputError
from snimpi.graph import read_manifest
from snimpi.halo.options import PolicyOptions
from snimpi.halo.policies import REFERENCE
from snimpi.options import option
from snimpi.planning.workload import FLOAT, Gcn, Share, shares
from snimpi.training.summary import SETTLING_EPOCHS

GIGA = 1e9


@dataclass(frozen=True, kw_only=True)
class PlanOptions(PolicyOptions):
    layers: int = option(3, "of the GCN", least=1, most=1000)
    hidden: int = option(128, "its width", least=1, most=65536)
    link_gbps: float = option(10.0, "Gbit/s that each rank can send", above=0)
    latency_us: float = option(20.0, "microseconds per message", least=0)
    dense_gflops: float = option(60.0, "GFLOP/s of a rank's dense products", above=0)
    spmm_gbs: float = option(30.0, "GB/s of cached rows that its SpMM reads", above=0)
    memory_gbs: float = option(5.0, "GB/s of rows that it copies in memory", above=0)
    dpu_gbs: float = option(2.0, "GB/s of rows that its predictor delivers", above=0)
    memory_gib: float | None = option(None, "GiB that a rank may use", above=0)
    near_memory_gbs: float | None = option(
        None, "what if near-memory processors ran the SpMM, at this many GB/s", above=0
    )
    near_memory_link_gbs: float = option(16.0, "GB/s of packed rows to and from them", above=0)


def measured_rates(summary: dict[str, Any], metrics: list[dict[str, Any]]) -> dict[str, float]:
    """The compute rates that an exact run of a GCN reached."""
    config = summary["config"]
    contents, steady = read_manifest(config["graph"]), metrics[SETTLING_EPOCHS:]
    model, own = (
        Gcn(contents, config["layers"], config["hidden"]),
        shares(contents, summary["ranks"]),
    )
    if (
        (config["model"], config["halo"]) != ("gcn", REFERENCE)
        or not steady
        or not model.exchanges()
    ):
        raise InputError(
            f"--calibrate needs a run of --model gcn and --halo {REFERENCE}, "
            f"with 2 or more layers and over {SETTLING_EPOCHS} epochs."
        )

    def seconds(activity: str) -> float:
        return float(statistics.median(record["time"][activity] for record in steady))

    def giga(work: Callable[[Share], float]) -> float:
        return statistics.fmean(map(work, own)) / GIGA

    per_edge = FLOAT * sum(each.width * each.edge_share for each in model.exchanges())
    per_row = FLOAT * sum(each.width for each in model.exchanges())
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
