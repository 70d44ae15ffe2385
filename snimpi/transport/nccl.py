"""NCCL, on streams of its own, so that rows travel while the GPU computes."""

import os
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import numpy as np
from cupy.cuda import nccl, runtime

from snimpi.backends.base import Array
from snimpi.backends.cuda.device import CudaDevice
from snimpi.backends.cuda.streams import CudaStream, Event
from snimpi.backends.patience import CHECK_PERIOD, Patience
from snimpi.errors import RunError
from snimpi.transport.base import Transfer, Transport
from snimpi.transport.communicator import Communicator, Messages
from snimpi.transport.deadline import roll_call, roll_call_begun

T = TypeVar("T")

ALIGNMENT = 16  # bytes; from any other address NCCL copies byte by byte
REALIGNED_FROM = 2**15  # bytes; a shorter message is not worth a copy's launch
IMPLICIT_ORDER, IMPLICIT_ORDER_SINCE = "NCCL_LAUNCH_ORDER_IMPLICIT", 22600
SET_UP_CURE = (
    "Set NCCL_DEBUG=INFO to see where it stops, and NCCL_SOCKET_IFNAME to a network that joins "
    "the nodes; or use --transport mpi."
)

_implicit_order: bool | None = None  # NCCL reads the variable once in a process


@dataclass
class _NcclTransfer:
    compute: CudaStream
    done: Event
    arrays: Messages  # NCCL holds only their addresses

    def wait(self) -> None:
        self.compute.follow(self.done)
        self.arrays = ()


@dataclass
class _Lane:
    """A communicator and its stream, on which transfers run one after another."""

    comm: Any
    stream: CudaStream = field(default_factory=CudaStream)
    connected: set[Hashable] = field(default_factory=set)


class NcclTransport(Transport):
    """NCCL has no tags: messages match because all ranks start their exchanges in one order."""

    name = "nccl"

    def __init__(self, comm: Communicator, device: CudaDevice, *, late: bool = False) -> None:
        """If transfers will be `late`, they get a lane of their own where NCCL makes that safe."""
        self._comm, self._device, self.waits_on = comm, device, device
        self._lanes: list[_Lane] = []
        self.overlaps_late = all(comm.allgather(_orders_launches(late))) and late
        for _ in range(1 + self.overlaps_late):
            shared_id = comm.broadcast(_checked(nccl.get_unique_id) if comm.rank == 0 else None)
            join = partial(nccl.NcclCommunicator, comm.size, shared_id, comm.rank)
            self._lanes.append(_Lane(self._setting_up(join)))
        device.watch = self._check

    def exchange(
        self, sends: Messages, receives: Messages, kind: str, tag: int, *, late: bool = False
    ) -> Transfer:
        lane = self._lanes[-1 if late else 0]
        sends, receives = ([m for m in each if m[1].nbytes] for each in (sends, receives))
        sent, landing = self._aligned(sends), self._aligned(receives)
        stream, ways = lane.stream, {"send": sent, "recv": landing}

        def group() -> None:
            nccl.groupStart()
            for way, messages in ways.items():
                begin = getattr(lane.comm, way)
                for peer, array in messages:
                    begin(array.data.ptr, array.nbytes, nccl.NCCL_UINT8, peer, stream.cupy.ptr)
            nccl.groupEnd()

        stream.follow(self._device.stream.mark())
        _copy(stream, sends, sent)
        self._launch(lane, {(way, peer) for way in ways for peer, _ in ways[way]}, group)
        _copy(stream, landing, receives)
        for peer, array in sends:
            if peer != self._comm.rank:
                self._comm.counter.count(kind, array.nbytes, peer)
        return _NcclTransfer(
            self._device.stream, stream.mark(), [*sends, *sent, *receives, *landing]
        )

    def allreduce(self, values: Array) -> None:
        self._comm.counter.count("weights", values.nbytes)
        lane, address = self._lanes[0], values.data.ptr
        lane.stream.follow(self._device.stream.mark())
        summed = len(values), nccl.NCCL_FLOAT32, nccl.NCCL_SUM, lane.stream.cupy.ptr
        # NCCL chooses its algorithm, and so its connections, by the length.
        self._launch(lane, {len(values)}, partial(lane.comm.allReduce, address, address, *summed))
        self._device.stream.follow(lane.stream.mark())

    def close(self) -> None:
        try:
            for lane in self._lanes:
                self._device.wait(lane.stream.mark())
            self._comm.allgather(None, "control")  # a peer may still be reading what was sent
            while self._lanes:
                _checked(self._lanes.pop().comm.destroy)
        finally:
            self.abort()

    def abort(self) -> None:
        self._device.watch = None
        while self._lanes:
            self._lanes.pop().comm.abort()

    def _aligned(self, messages: Messages) -> Messages:
        """Return the messages, with a buffer in place of each array that NCCL copies slowly."""
        return [
            (peer, self._device.empty(array.nbytes, np.uint8))
            if array.data.ptr % ALIGNMENT and array.nbytes >= REALIGNED_FROM
            else (peer, array)
            for peer, array in messages
        ]

    def _launch(self, lane: _Lane, connections: set[Hashable], call: Callable[[], None]) -> None:
        """Make an NCCL call, under a deadline if it is the first to need a connection."""
        if connections <= lane.connected:
            _checked(call)
        else:
            self._setting_up(call)
            lane.connected |= connections

    def _setting_up(self, call: Callable[[], T]) -> T:
        """Make a call that may block for ever, on a thread that can be left behind."""
        outcome: Future[T] = Future()

        def run() -> None:
            try:
                runtime.setDevice(self._device.number)
                outcome.set_result(_checked(call))
            except Exception as error:
                outcome.set_exception(error)

        thread = threading.Thread(target=run, name="snimpi-nccl", daemon=True)
        thread.start()
        patience = Patience(lambda waited: self._check_peers(waited, "NCCL's set-up", SET_UP_CURE))
        while thread.is_alive():
            patience.still_waiting()
            thread.join(CHECK_PERIOD)
        return outcome.result()

    def _check(self, waited: float) -> None:
        for lane in self._lanes:
            _checked(lane.comm.check_async_error)
        self._check_peers(waited)

    def _check_peers(self, waited: float, *what_and_cure: str) -> None:
        if waited > self._comm.timeout or roll_call_begun(self._comm.emergency_comm):
            raise roll_call(self._comm.emergency_comm, [], waited, *what_and_cure)


def _orders_launches(wanted: bool) -> bool:
    """Whether NCCL orders the launches of two communicators, which may otherwise deadlock."""
    global _implicit_order
    if _implicit_order is None:
        if wanted:
            os.environ.setdefault(IMPLICIT_ORDER, "1")
        _implicit_order = os.environ.get(IMPLICIT_ORDER) == "1"
    return _implicit_order and nccl.get_version() >= IMPLICIT_ORDER_SINCE


def _copy(stream: CudaStream, sources: Messages, outs: Messages) -> None:
    for (_, source), (_, out) in zip(sources, outs, strict=True):
        if source is not out:
            stream.copy(source, out)


def _checked(call: Callable[[], T]) -> T:
    try:
        return call()
    except nccl.NcclError as error:
        raise RunError(
            f"NCCL failed: {error}\nSet NCCL_DEBUG=WARN to see why, or use --transport mpi."
        ) from error
