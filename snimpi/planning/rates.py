"""The machine that a plan assumes: rates that are given, preset, or measured from a run."""

import math
import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple

from snimpi.backends.base import PRECISIONS
from snimpi.errors import InputError
from snimpi.graph import read_manifest
from snimpi.halo.options import PolicyOptions
from snimpi.halo.policies import REFERENCE
from snimpi.models.options import ModelOptions
from snimpi.options import option, options_from
from snimpi.planning.models import ModelCost
from snimpi.planning.workload import RANDOM, TYPICAL, Workload, workloads
from snimpi.runs.folder import METRICS
from snimpi.runs.record import damaged
from snimpi.runs.summary import SETTLING_EPOCHS
from snimpi.sampling.options import StepOptions

GIGA = 1e9


class GpuSpec(NamedTuple):
    """Peak figures from NVIDIA's data sheets; of the SXM form where there is one."""

    fp32_tflops: float
    memory_gbs: float
    memory_gib: float

    def rates(self) -> dict[str, float]:
        """Return a plan's rates, which are assumed shares of the peaks."""
        return {
            "dense_gflops": 1000 * self.fp32_tflops / 2,
            "spmm_gbs": self.memory_gbs,  # the cache makes up for scattered reads
            "memory_gbs": self.memory_gbs / 2,  # a copy reads and writes
            "memory_gib": self.memory_gib,
            "ranks_per_dpu": 4,  # a node of train-gpu.sbatch
        }


class LinkSpec(NamedTuple):
    link_gbps: float  # the nominal rate in one direction
    latency_us: float  # assumed


GPUS = {
    "v100": GpuSpec(15.7, 900, 32),
    "a100-40gb": GpuSpec(19.5, 1555, 40),
    "a100": GpuSpec(19.5, 2039, 80),
    "l40s": GpuSpec(91.6, 864, 48),
    "h100": GpuSpec(67, 3350, 80),
    "h200": GpuSpec(67, 4800, 141),
}
LINKS = {
    **{f"{rate}gbe": LinkSpec(rate, 20) for rate in (1, 10, 25, 100)},  # IEEE 802.3
    "ib-edr": LinkSpec(100, 2),  # InfiniBand Trade Association, four lanes
    "ib-hdr": LinkSpec(200, 2),
    "ib-ndr": LinkSpec(400, 2),
    "slingshot-11": LinkSpec(200, 2),  # HPE
    "nvlink-3": LinkSpec(2400, 2),  # NVIDIA: all of an A100's links
    "nvlink-4": LinkSpec(3600, 2),  # and of an H100's
}


@dataclass(frozen=True, kw_only=True)
class PlanOptions(PolicyOptions, ModelOptions, StepOptions):
    cut_share: float | str | None = option(
        None,
        f"share of the edges that are cut (default: a partition's own, or else {TYPICAL})",
        least=0,
        most=1,
        words=(TYPICAL, RANDOM),
    )
    precision: str = option("float32", "as for train", words=PRECISIONS)
    gpu: str | None = option(None, "take a rank's rates and memory from this GPU", words=GPUS)
    link: str | None = option(None, "give each rank a link of this kind", words=LINKS)
    link_gbps: float = option(10.0, "Gbit/s that each rank can send", above=0)
    latency_us: float = option(20.0, "microseconds per message", least=0)
    dense_gflops: float = option(60.0, "GFLOP/s of a rank's dense products", above=0)
    spmm_gbs: float = option(30.0, "GB/s of cached rows that its SpMM reads", above=0)
    memory_gbs: float = option(5.0, "GB/s of rows that it copies in memory", above=0)
    dpu_gbs: float = option(2.0, "GB/s of rows that a DPU delivers to all its ranks", above=0)
    ranks_per_node: int = option(1, "for the rows that each layout sends between nodes", least=1)
    ranks_per_dpu: int = option(1, "ranks that share a DPU", least=1)
    memory_gib: float | None = option(None, "GiB that a rank may use", above=0)
    near_memory_gbs: float | None = option(
        None, "what if near-memory processors ran the SpMM, at this many GB/s", above=0
    )
    near_memory_link_gbs: float = option(16.0, "GB/s of packed rows to and from them", above=0)


def preset_rates(given: Mapping[str, Any]) -> dict[str, float]:
    gpu, link = GPUS.get(given.get("gpu", "")), LINKS.get(given.get("link", ""))
    return (gpu.rates() if gpu else {}) | (link._asdict() if link else {})


def measured_rates(summary: dict[str, Any], metrics: list[dict[str, Any]]) -> dict[str, float]:
    """Return the compute rates that an exact run of a GCN reached."""
    config = summary["config"]
    contents, steady = read_manifest(config["graph"]), metrics[SETTLING_EPOCHS:]
    own = workloads(contents, summary["ranks"])
    settings = {field.name: config.get(field.name) for field in fields(ModelOptions)}
    precision = config.get("precision", PlanOptions.precision)
    model = ModelCost(contents, options_from(ModelOptions, settings), summary["ranks"], precision)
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
