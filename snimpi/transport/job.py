"""Joining a job, and ending all of it when any rank fails."""

import os
import signal
import socket
import sys
import time
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from mpi4py import MPI

from snimpi.errors import InputError, RunError, message
from snimpi.transport.communicator import DEFAULT_TIMEOUT, Communicator
from snimpi.transport.deadline import ROLL_CALL_SECONDS, StalledError
from snimpi.transport.launcher import peers_variable

GRACE_SECONDS = 5.0  # for the other ranks to meet the same error
HEARING_SECONDS = 0.5  # for a lower rank to say that it has failed too
FAILURE_TAG = 2
SPIN_SECONDS = 1e-3


@contextmanager
def joined(
    mpi: MPI.Intracomm | None = None, timeout: float = DEFAULT_TIMEOUT
) -> Iterator[Communicator]:
    """Join the job. An error is either raised on every rank, or shown and the job aborted."""
    if mpi is None:
        mpi = MPI.COMM_WORLD
        _refuse_split_world(mpi)
    comm = Communicator(mpi, timeout)
    try:
        yield comm
        comm.cleanup.close()  # here, since a peer may stall it
    except StalledError as error:
        time.sleep(0 if error.first_to_speak else 2 * ROLL_CALL_SECONDS)
        _abort(message(error), error.status)
    except (InputError, RunError) as error:
        if not _all_failed(comm):
            _fail(comm, f"{message(error)}\n(on rank {comm.rank})", error.status)
        raise
    except MemoryError as error:
        failure = RunError(f"rank {comm.rank} ran out of memory: {error}\nUse more nodes.")
        if comm.size > 1:
            _fail(comm, message(failure), failure.status)
        raise failure from error
    except KeyboardInterrupt:
        if comm.size > 1:
            _fail(comm, "interrupted", 128 + signal.SIGINT)
        raise
    except BaseException:
        if comm.size > 1:
            _fail(comm, f"rank {comm.rank} failed:\n{traceback.format_exc()}", 1)
        raise
    finally:
        comm.close()


def share_cores(comm: Communicator) -> int:
    """Return this rank's share of the cores that it may run on, at most OMP_NUM_THREADS."""
    host, cores = socket.gethostname(), os.sched_getaffinity(0)
    everyone = comm.allgather((host, cores))
    users = Counter(core for name, theirs in everyone if name == host for core in theirs)
    share = int(sum(1 / users[core] for core in cores) + 1e-9)
    comm.progress.spin_seconds = SPIN_SECONDS if share else 0.0
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(share, int(asked)) if asked.isdecimal() else share)


def _refuse_split_world(world: MPI.Intracomm) -> None:
    if (variable := peers_variable()) and world.size == 1:
        raise InputError(
            f"{os.environ[variable]} tasks were started ({variable}), but each sees only itself: "
            "the launcher does not match the MPI library.\n"
            "Give srun --mpi=pmi2 (MPICH) or --mpi=pmix (Open MPI), or use that MPI's own mpirun."
            "\nFor a job of one rank, use mpirun -n 1."
        )


def _all_failed(comm: Communicator) -> bool:
    meeting, end = comm.emergency_comm.Ibarrier(), time.monotonic() + GRACE_SECONDS
    while not meeting.Test():
        if time.monotonic() > end:
            return False
        time.sleep(0.002)
    return True


def _fail(comm: Communicator, text: str, status: int) -> NoReturn:
    """Abort the job. If several ranks fail at about one time, the lowest shows its error."""
    emergency, end = comm.emergency_comm, time.monotonic() + HEARING_SECONDS
    notices = [emergency.Isend(b"", rank, FAILURE_TAG) for rank in range(comm.rank + 1, comm.size)]
    while time.monotonic() < end:
        MPI.Request.Testall(notices)
        if emergency.Iprobe(MPI.ANY_SOURCE, FAILURE_TAG):
            time.sleep(GRACE_SECONDS)  # in which that rank ends the job
        time.sleep(0.01)
    _abort(text, status)


def _abort(text: str, status: int) -> NoReturn:
    sys.stdout.flush()
    print(text, file=sys.stderr, flush=True)
    time.sleep(0.2)  # the launcher drops output that it has not yet passed on
    MPI.COMM_WORLD.Abort(status)
    time.sleep(GRACE_SECONDS)  # MPICH only asks the launcher to end the job, and may return
    os._exit(status)
