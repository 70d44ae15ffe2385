"""Small helpers for what the commands print."""

import sys


def is_first_rank() -> bool:
    """Return whether this is rank 0. A command that never starts MPI counts as rank 0."""
    mpi = sys.modules.get("mpi4py.MPI")
    return mpi is None or not mpi.Is_initialized() or bool(mpi.COMM_WORLD.rank == 0)


def table(rows: list[dict[str, str]]) -> str:
    """Lay the rows out as right-aligned columns under their keys."""
    columns = [[title, *(row[title] for row in rows)] for title in rows[0]]
    padded = [[cell.rjust(max(map(len, column))) for cell in column] for column in columns]
    return "\n".join("  ".join(line) for line in zip(*padded, strict=True))
