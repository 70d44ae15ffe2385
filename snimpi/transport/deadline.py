"""Ends a wait that has lasted too long, after finding out which ranks have gone silent."""

import time

from mpi4py import MPI

from snimpi.errors import RunError

ROLL_CALL_SECONDS = 3.0
ROLL_CALL_TAG = 1


class StalledError(RunError):
    """Some ranks no longer answer, so the job can only be aborted."""

    def __init__(self, text: str, first_to_speak: bool) -> None:
        super().__init__(text)
        self.first_to_speak = first_to_speak


def roll_call_begun(comm: MPI.Intracomm) -> bool:
    return comm.Iprobe(MPI.ANY_SOURCE, ROLL_CALL_TAG)


def roll_call(
    comm: MPI.Intracomm, peers: list[int], waited: float, what: str = "all ranks", cure: str = ""
) -> StalledError:
    """Find the silent ranks. Every waiting rank answers, so the silent ones are the cause."""
    others = [rank for rank in range(comm.size) if rank != comm.rank]
    calls = [comm.Isend(b"", rank, ROLL_CALL_TAG) for rank in others]
    answers = [comm.Irecv(bytearray(), rank, ROLL_CALL_TAG) for rank in others]
    end = time.monotonic() + ROLL_CALL_SECONDS
    while time.monotonic() < end and not MPI.Request.Testall(calls + answers):
        time.sleep(0.01)
    silent = [rank for rank, answer in zip(others, answers, strict=True) if not answer.Test()]
    awaited = _ranks(peers) if peers else what
    cause = f"No answer from {_ranks(silent)}." if silent else "Every rank is waiting for another."
    return StalledError(
        f"rank {comm.rank} gave up after waiting {waited:.0f} s for {awaited}. {cause}\n"
        + (cure or "Check those ranks' nodes; if they are only slow, raise --timeout."),
        first_to_speak=all(rank in silent for rank in range(comm.rank)),
    )


def _ranks(ranks: list[int]) -> str:
    return ("rank " if len(ranks) == 1 else "ranks ") + ", ".join(map(str, ranks))
