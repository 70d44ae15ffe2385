"""The order of work on a GPU. Every wait, by a stream or by the host, goes through here."""

import os
import time
from collections.abc import Callable
from typing import Any, TypeAlias

import cupy
import numpy as np
from cupy.cuda import runtime

from snimpi.backends.base import Array, HostArray
from snimpi.backends.patience import Patience
from snimpi.errors import RunError

Event: TypeAlias = Any

SPIN_SECONDS = 0.02  # a sleep overshoots by tens of microseconds, which only a long wait can spare
NAP = 1e-4
NOT_READY = 600  # cudaErrorNotReady
# Without priority, which CuPy 13 cannot set, NCCL's blocks may queue behind those of an SpMM.
URGENT = {} if cupy.__version__.startswith("13.") else {"priority": -1}


class CudaStream:
    """A queue of work that runs beside the others, but for the events that it is told to follow."""

    def __init__(self, existing: Any = None) -> None:
        self.cupy = existing or cupy.cuda.Stream(non_blocking=True, **URGENT)

    def mark(self, *, timed: bool = False) -> Event:
        """The event that all work queued so far is done."""
        return self.cupy.record(cupy.cuda.Event(disable_timing=not timed))

    def follow(self, event: Event) -> None:
        self.cupy.wait_event(event)

    def copy(self, source: Array | HostArray, out: Array | HostArray) -> None:
        """Queue a copy of bytes. Both arrays must live until it is done."""
        if source.nbytes != out.nbytes:
            raise ValueError(f"cannot copy {source.nbytes} bytes into {out.nbytes}")
        if out.nbytes:
            kind = runtime.memcpyDefault  # told from the addresses
            runtime.memcpyAsync(_address(out), _address(source), out.nbytes, kind, self.cupy.ptr)


def _address(array: Array | HostArray) -> int:
    if not array.flags.c_contiguous:
        raise ValueError("only contiguous arrays can be copied")
    return int(array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr)


def wait(event: Event, check: Callable[[float], None] | None = None) -> None:
    """Block this thread until `event`. `check` is told now and then how long that has taken.

    It polls, since the driver's own wait would never return from a transfer with a dead peer.
    """
    began, patience = time.monotonic(), Patience(check)
    while status := runtime.eventQuery(event.ptr):  # `Event.done` takes a fault for "not yet"
        if status != NOT_READY:
            raise RunError(
                f"the GPU failed: {runtime.CUDARuntimeError(status)}\n"
                "Check it with `nvidia-smi -q` and `make gpu-check`."
            )
        patience.still_waiting()
        if time.monotonic() - began < SPIN_SECONDS:
            os.sched_yield()
        else:
            time.sleep(NAP)
