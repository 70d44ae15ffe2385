"""Small helpers for what the commands print."""

import sys


def is_first_rank() -> bool:
    """Commands that need no MPI never load it, and count as the first rank."""
    mpi = sys.modules.get("mpi4py.MPI")
    return mpi is None or bool(mpi.COMM_WORLD.rank == 0)
