"""The pretended node, which tests may change, and counts of what it was asked to do."""

import threading
from collections import Counter

gpus = [f"0000:{number:02x}:00.0" for number in range(8)]  # the PCI addresses of those in view
capacity = 2**33  # bytes on each
cuda_aware_mpi = False
fault = 0  # the status of a GPU that has crashed
# Of "allocations", "host waits", "kernels", "products", "tf32 products", "copies", "events" and
# "nccl calls".
counts = Counter()
lock = threading.RLock()
thread = threading.local()  # its current `device` and `stream`


class MisuseError(AssertionError):
    """What a real GPU would answer with a crash, a hang or a wrong result."""


def device():
    return getattr(thread, "device", 0)


def require(condition, complaint):
    if not condition:
        raise MisuseError(complaint)
