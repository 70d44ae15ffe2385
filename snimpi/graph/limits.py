"""How large a graph may be, and how much of it is in memory at a time."""

import os
import resource
from pathlib import Path

import numpy as np

from snimpi.errors import InputError

BLOCK_ENTRIES = 1 << 22  # edges or feature values handled at a time
MOST_PARTS = 1 << 16
MOST_PART_ROWS = 2**31 - 1  # kernels number a rank's rows in 32 bits
BYTES_PER_NODE = 45  # what a lone process holds for each node at the peak of partitioning


def index_type(largest: int) -> type[np.int32] | type[np.int64]:
    return np.int32 if largest < 2**31 else np.int64


def memory_limit() -> int:
    """Return the bytes that the machine, the cgroup and the ulimit allow this process."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *_cgroup_limits()]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    return min(limit for limit in limits if limit > 0)


def _cgroup_limits() -> list[int]:
    """Return the limits of the cgroup and its ancestors, on one of which Slurm sets --mem."""
    table = Path("/proc/self/cgroup")
    files = []
    for line in table.read_text().splitlines() if table.exists() else []:
        _, controller, group = line.split(":", 2)
        if name := {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller):
            folder = Path("/sys/fs/cgroup", controller, group.lstrip("/"))
            files += [each / name for each in (folder, *folder.parents)]
    values = [file.read_text().strip() for file in files if os.access(file, os.R_OK)]
    return [int(value) for value in values if value.isdigit()]


def in_units(size: float) -> str:
    """Return a number of bytes as text, such as `1.5 GiB`."""
    power = min(max(int(size).bit_length() - 1, 0) // 10, 4)
    return f"{size / 1024**power:,.{min(power, 1)}f} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def check_memory(needed: int, job: str, cure: str) -> None:
    if needed > (limit := memory_limit()):
        raise InputError(
            f"{job} needs about {in_units(needed)}, but there are {in_units(limit)} of memory.\n"
            + cure
        )


def check_node_count(name: object, nodes: int) -> None:
    if nodes < 1:
        raise InputError(f"{name} holds no nodes. Check that it is the right file, and whole.")
    check_memory(
        nodes * BYTES_PER_NODE,
        f"{name} claims {nodes:,} nodes, and partitioning that many",
        "Check its header and largest node id, or use a machine with more memory.",
    )
