"""Rates for common GPUs and links."""

from typing import NamedTuple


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
