"""Nonblocking MPI between GPUs: through pinned host memory, or direct if MPI is CUDA-aware."""

import mmap
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from snimpi.backends.base import Array, HostArray
from snimpi.backends.cuda.device import CudaDevice
from snimpi.backends.cuda.streams import CudaStream, Event
from snimpi.transport.base import Transfer, Transport
from snimpi.transport.communicator import Communicator, Messages
from snimpi.transport.mpi import MpiTransport
from snimpi.transport.progress import Requests


@dataclass(eq=False)
class _StagedTransfer:
    finish: Callable[["_StagedTransfer"], None]
    ready: Event  # from then on MPI may read `sends` and write `receives`
    sends: Messages
    receives: Messages
    kind: str
    tag: int
    arrays: tuple[Messages, Messages]  # the caller's own, on the GPU
    block: HostArray | None
    pending: Requests | None = None
    ended: bool = False

    def wait(self) -> None:
        if not self.ended:
            self.finish(self)
        self.ended, self.sends, self.receives, self.arrays = True, (), (), ((), ())


class StagedTransport(Transport):
    """Messages are posted at the next wait, by when the GPU has work queued that hides them."""

    name = "mpi"

    def __init__(self, comm: Communicator, device: CudaDevice, *, direct: bool) -> None:
        self._comm, self._device, self._direct = comm, device, direct
        self._stream, self._blocks = CudaStream(), _PinnedBlocks(device)
        self._unposted: deque[_StagedTransfer] = deque()

    def exchange(
        self, sends: Messages, receives: Messages, kind: str, tag: int, *, late: bool = False
    ) -> Transfer:
        arrays, block = (sends, receives), None
        self._stream.follow(self._device.stream.mark())
        for source, out in zip(*map(self._own, arrays), strict=True):
            self._stream.copy(source, out)
        sends, receives = map(self._foreign, arrays)
        if not self._direct and (sends or receives):
            block, places = self._blocks.take([*sends, *receives], self._stream)
            for (_, source), (_, place) in zip(sends, places, strict=False):
                self._stream.copy(source, place)
            sends, receives = places[: len(sends)], places[len(sends) :]
        ready = self._stream.mark()
        self._unposted.append(
            _StagedTransfer(self._finish, ready, sends, receives, kind, tag, arrays, block)
        )
        return self._unposted[-1]

    def allreduce(self, values: Array) -> None:
        """Sum through the host, since few MPIs can sum a GPU's memory without blocking."""
        self._post()
        if self._comm.size == 1:
            return
        block, [(_, place)] = self._blocks.take([(0, values)], self._stream)
        self._stream.follow(self._device.stream.mark())
        self._stream.copy(values, place)
        self._device.wait(self._stream.mark())
        MpiTransport(self._comm).allreduce(place.view(np.float32))
        self._stream.copy(place, values)
        self._device.stream.follow(self._stream.mark())
        self._blocks.give_back(block)

    def close(self) -> None:
        self._blocks.close(self._stream)

    def _post(self) -> None:
        while self._unposted:
            transfer = self._unposted.popleft()
            if transfer.sends or transfer.receives:
                self._device.wait(transfer.ready)
                transfer.pending = self._comm.post(
                    transfer.sends, transfer.receives, transfer.kind, transfer.tag
                )
                if not self._direct:  # the thread that polls MPI has no GPU context
                    self._comm.progress.move_in_background(transfer.pending)

    def _finish(self, transfer: _StagedTransfer) -> None:
        self._post()
        if transfer.pending:
            self._comm.wait(transfer.pending)
        if transfer.block is not None:
            targets = self._foreign(transfer.arrays[1])
            for (_, place), (_, out) in zip(transfer.receives, targets, strict=True):
                self._stream.copy(place, out)
            self._blocks.give_back(transfer.block)
        self._device.stream.follow(self._stream.mark())

    def _own(self, messages: Messages) -> list[Array]:
        return [array for peer, array in messages if peer == self._comm.rank and array.nbytes]

    def _foreign(self, messages: Messages) -> Messages:
        return [
            (peer, array) for peer, array in messages if peer != self._comm.rank and array.nbytes
        ]


class _PinnedBlocks:
    """Keeps pinned blocks, since pinning is slow. Each is free after its stream's earlier work."""

    def __init__(self, device: CudaDevice) -> None:
        self._device = device
        self._free: list[HostArray] = []
        self._unpin: dict[int, Callable[[], None]] = {}

    def take(self, messages: Messages, stream: CudaStream) -> tuple[HostArray, Messages]:
        """Return a block, and a place in it for each message."""
        ends = np.cumsum([array.nbytes for _, array in messages]).tolist()
        if self._free and len(self._free[-1]) < ends[-1]:
            self._device.wait(stream.mark())
            self._unpin.pop(id(self._free.pop()))()
        if self._free and len(self._free[-1]) >= ends[-1]:
            block = self._free.pop(next(i for i, b in enumerate(self._free) if len(b) >= ends[-1]))
        else:
            block = np.frombuffer(mmap.mmap(-1, ends[-1], mmap.MAP_PRIVATE), np.uint8)
            self._unpin[id(block)] = self._device.pin(block)
        pairs = zip(messages, ends, strict=True)
        return block, [(peer, block[end - array.nbytes : end]) for (peer, array), end in pairs]

    def give_back(self, block: HostArray) -> None:
        self._free = sorted([*self._free, block], key=len)

    def close(self, stream: CudaStream) -> None:
        self._device.wait(stream.mark())
        while self._unpin:
            self._unpin.popitem()[1]()
