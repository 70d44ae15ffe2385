"""The job and the machine that a plan assumes, and the presets for GPUs and networks."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

from snimpi.backends.base import PRECISIONS
from snimpi.halo.options import PolicyOptions
from snimpi.halo.placement.options import PlacementOptions
from snimpi.models.options import ModelOptions
from snimpi.options import option
from snimpi.planning.workload import RANDOM, TYPICAL
from snimpi.sampling.options import StepOptions
from snimpi.tasks.links.options import link_defaults

GIGA = 1e9
PAYLOAD_SHARE = 0.95  # of a link's nominal rate, after headers


class GpuSpec(NamedTuple):
    """Peak figures from NVIDIA's data sheets; of the SXM form where there is one."""

    fp32_tflops: float
    memory_gbs: float
    memory_gib: float
    peer_gbs: float  # NVLink or PCIe, in one direction

    def rates(self) -> dict[str, float]:
        """Return a plan's rates, which are assumed shares of the peaks."""
        return {
            "dense_gflops": 1000 * self.fp32_tflops / 2,
            "spmm_gbs": self.memory_gbs,  # the cache makes up for scattered reads
            "memory_gbs": self.memory_gbs / 2,  # a copy reads and writes
            "memory_gib": self.memory_gib,
            "node_gbps": 8 * self.peer_gbs,
            "ranks_per_node": 4,  # as in train-gpu.sbatch
        }


class LinkSpec(NamedTuple):
    link_gbps: float  # the nominal rate in one direction
    latency_us: float  # assumed


GPUS = {
    "v100": GpuSpec(15.7, 900, 32, 150),
    "a100-40gb": GpuSpec(19.5, 1555, 40, 300),
    "a100": GpuSpec(19.5, 2039, 80, 300),
    "l40s": GpuSpec(91.6, 864, 48, 32),
    "h100": GpuSpec(67, 3350, 80, 450),
    "h200": GpuSpec(67, 4800, 141, 450),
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
class JobOptions(ModelOptions, StepOptions, PlacementOptions, PolicyOptions):
    """The settings of `train` that a job's time and memory depend on."""

    precision: str = option("float32", "as for train", words=PRECISIONS)
    task: str | None = option(None, "as for train", words=("classification", "regression", "link"))
    negatives: int | None = option(None, "as for train", least=1, most=2**16)

    @classmethod
    def defaults_for(cls, keywords: Mapping[str, Any]) -> dict[str, Any]:
        defaults = link_defaults(keywords) if keywords.get("task") == "link" else {}
        return {each.name: defaults[each.name] for each in fields(cls) if each.name in defaults}

    @property
    def links(self) -> bool:
        return self.task == "link"


@dataclass(frozen=True, kw_only=True)
class PlanOptions(JobOptions):
    cut_share: float | str | None = option(
        None,
        f"share of the edges that are cut (default: a partition's own, or else {TYPICAL})",
        least=0,
        most=1,
        words=(TYPICAL, RANDOM),
    )
    gpu: str | None = option(None, "take a rank's rates and memory from this GPU", words=GPUS)
    ranks_per_node: int = option(1, "ranks that share a node's port; 4 with --gpu", least=1)
    cores: int = option(8, "cores that the commands ask for, for each rank", least=1)
    memory_gib: float | None = option(None, "GiB that a rank may use", above=0)
    link: str | None = option(None, "give each node a port of this kind", words=LINKS)
    link_gbps: float = option(10.0, "Gbit/s that a node can send, over all its ports", above=0)
    node_gbps: float = option(100.0, "Gbit/s that a rank can send inside its node", above=0)
    latency_us: float = option(20.0, "microseconds per message", least=0)
    dense_gflops: float = option(60.0, "GFLOP/s of a rank's dense products", above=0)
    spmm_gbs: float = option(30.0, "GB/s of cached rows that its SpMM reads", above=0)
    memory_gbs: float = option(5.0, "GB/s of rows that it copies in memory", above=0)
    dpu_gbs: float | None = option(None, "forecast on DPUs that deliver so many GB/s", above=0)
    ranks_per_dpu: int | None = option(None, "ranks that share one (default: a node's)", least=1)
    near_memory_gbs: float | None = option(
        None, "what if near-memory processors ran the SpMM, at this many GB/s", above=0
    )
    near_memory_link_gbs: float = option(16.0, "GB/s of packed rows to and from them", above=0)


def preset_rates(given: Mapping[str, Any]) -> dict[str, float]:
    gpu, link = GPUS.get(given.get("gpu", "")), LINKS.get(given.get("link", ""))
    return (gpu.rates() if gpu else {}) | (link._asdict() if link else {})
