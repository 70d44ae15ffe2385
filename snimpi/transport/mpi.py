"""Nonblocking MPI, straight from and into the backend's arrays."""

from dataclasses import dataclass

from mpi4py import MPI

from snimpi.backends.base import Array
from snimpi.transport.base import Transfer, Transport
from snimpi.transport.progress import Requests
from snimpi.transport.team import LARGEST_MESSAGE, Messages, Team


@dataclass
class _Transfer:
    team: Team
    pending: Requests

    def wait(self) -> None:
        self.team.wait(self.pending)


class MpiTransport(Transport):
    name = "mpi"

    def __init__(self, team: Team) -> None:
        self.team = team

    def exchange(
        self, sends: Messages, receives: Messages, kind: str, tag: int, *, late: bool = False
    ) -> Transfer:
        pending = self.team.post(sends, receives, kind, tag)
        self.team.progress.move_in_background(pending)
        return _Transfer(self.team, pending)

    def allreduce(self, values: Array) -> None:
        self.team.ledger.count("weights", values.nbytes)
        for start in range(0, len(values), LARGEST_MESSAGE):
            piece = values[start : start + LARGEST_MESSAGE]
            self.team.wait(self.team.comm.Iallreduce(MPI.IN_PLACE, [piece, MPI.FLOAT]))
