"""Nonblocking MPI, straight from and into the backend's arrays."""

from dataclasses import dataclass

from mpi4py import MPI

from snimpi.backends.base import Array
from snimpi.transport.base import Transfer, Transport
from snimpi.transport.communicator import LARGEST_MESSAGE, Communicator, Messages
from snimpi.transport.progress import Requests


@dataclass
class _MpiTransfer:
    comm: Communicator
    pending: Requests

    def wait(self) -> None:
        self.comm.wait(self.pending)


class MpiTransport(Transport):
    name = "mpi"

    def __init__(self, comm: Communicator) -> None:
        self.comm = comm

    def exchange(
        self, sends: Messages, receives: Messages, kind: str, tag: int, *, late: bool = False
    ) -> Transfer:
        pending = self.comm.post(sends, receives, kind, tag)
        self.comm.progress.move_in_background(pending)
        return _MpiTransfer(self.comm, pending)

    def allreduce(self, values: Array) -> None:
        self.comm.counter.count("weights", values.nbytes)
        for start in range(0, len(values), LARGEST_MESSAGE):
            piece = values[start : start + LARGEST_MESSAGE]
            self.comm.wait(self.comm.mpi.Iallreduce(MPI.IN_PLACE, [piece, MPI.FLOAT]))
