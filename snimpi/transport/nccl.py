"""NCCL, on a stream of its own, so that rows travel while the GPU computes."""

from dataclasses import dataclass

from cupy.cuda import nccl

from snimpi.backends.base import Array
from snimpi.backends.cuda.device import Device
from snimpi.backends.cuda.streams import CudaStream, Event
from snimpi.errors import RunError
from snimpi.transport.base import Transfer, Transport
from snimpi.transport.deadline import roll_call, roll_call_begun
from snimpi.transport.team import Messages, Team


@dataclass
class _Transfer:
    compute: CudaStream
    done: Event
    arrays: Messages  # NCCL holds only their addresses

    def wait(self) -> None:
        self.compute.follow(self.done)
        self.arrays = ()


class NcclTransport(Transport):
    """NCCL has no tags: messages match because all ranks start their exchanges in one order."""

    name = "nccl"

    def __init__(self, team: Team, device: Device) -> None:
        self._team, self._device, self._stream = team, device, CudaStream()
        try:
            shared_id = team.allgather(nccl.get_unique_id() if team.rank == 0 else None)[0]
            self._comm = nccl.NcclCommunicator(team.size, shared_id, team.rank)
        except nccl.NcclError as error:
            raise _failure(error) from error
        device.watch = self._check

    def exchange(self, sends: Messages, receives: Messages, kind: str, tag: int) -> Transfer:
        self._stream.follow(self._device.stream.mark())
        stream = self._stream.cupy.ptr
        try:
            nccl.groupStart()
            for begin, messages in [(self._comm.send, sends), (self._comm.recv, receives)]:
                for peer, array in messages:
                    if array.nbytes:
                        begin(array.data.ptr, array.nbytes, nccl.NCCL_UINT8, peer, stream)
            nccl.groupEnd()
        except nccl.NcclError as error:
            raise _failure(error) from error
        for peer, array in sends:
            if peer != self._team.rank:
                self._team.ledger.count(kind, array.nbytes, peer)
        return _Transfer(self._device.stream, self._stream.mark(), [*sends, *receives])

    def allreduce(self, values: Array) -> None:
        self._team.ledger.count("weights", values.nbytes)
        address, stream = values.data.ptr, self._stream
        stream.follow(self._device.stream.mark())
        try:
            self._comm.allReduce(
                address, address, len(values), nccl.NCCL_FLOAT32, nccl.NCCL_SUM, stream.cupy.ptr
            )
        except nccl.NcclError as error:
            raise _failure(error) from error
        self._device.stream.follow(stream.mark())

    def close(self) -> None:
        self._device.watch = None
        self._comm.abort()  # `destroy` would wait for peers, which may have failed

    def _check(self, waited: float) -> None:
        try:
            self._comm.check_async_error()
        except nccl.NcclError as error:
            raise _failure(error) from error
        if waited > self._team.timeout or roll_call_begun(self._team.emergency_comm):
            raise roll_call(self._team.emergency_comm, [], waited)


def _failure(error: Exception) -> RunError:
    return RunError(
        f"NCCL failed: {error}\nSet NCCL_DEBUG=WARN to see why, or use --transport mpi."
    )
