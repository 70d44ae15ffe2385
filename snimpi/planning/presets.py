"""Rates for common GPUs and links."""

from typing import NamedTuple


class Gpu(NamedTuple):
    """Peak figures from NVIDIA's data sheets; of the SXM form where there is one."""

    fp32_tflops: float
    memory_gbs: float
    memory_gib: float

    def rates(self) -> dict[str, float]:
        """The shares of the peaks are assumptions."""
        return {
            "dense_gflops": 1000 * self.fp32_tflops / 2,
            "spmm_gbs": self.memory_gbs,  # the cache makes up for scattered reads
            "memory_gbs": self.memory_gbs / 2,  # a copy reads and writes
            "memory_gib": self.memory_gib,
            "ranks_per_dpu": 4,  # a node of train-gpu.sbatch
        }


class Link(NamedTuple):
    link_gbps: float  # the nominal rate in one direction
    latency_us: float  # assumed


GPUS = {
    "v100": Gpu(15.7, 900, 32),
    "a100-40gb": Gpu(19.5, 1555, 40),
    "a100": Gpu(19.5, 2039, 80),
    "l40s": Gpu(91.6, 864, 48),
    "h100": Gpu(67, 3350, 80),
    "h200": Gpu(67, 4800, 141),
}
LINKS = {
    **{f"{rate}gbe": Link(rate, 20) for rate in (1, 10, 25, 100)},  # IEEE 802.3
    "ib-edr": Link(100, 2),  # InfiniBand Trade Association, four lanes
    "ib-hdr": Link(200, 2),
    "ib-ndr": Link(400, 2),
    "slingshot-11": Link(200, 2),  # HPE
    "nvlink-3": Link(2400, 2),  # NVIDIA: all of an A100's links
    "nvlink-4": Link(3600, 2),  # and of an H100's
}
