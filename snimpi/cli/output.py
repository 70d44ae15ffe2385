"""Small helpers for what the commands print."""

import io
import sys
from collections.abc import Mapping
from typing import Any

from snimpi.errors import RunError


class _Outlet(io.FileIO):
    """A standard stream whose failure never costs a command its work."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if not isinstance(error, BrokenPipeError):  # a reader such as `head` may leave
                _Outlet.failure = error
            return len(data)


def guard_output() -> None:
    for name in ("stdout", "stderr"):
        if (old := getattr(sys, name)) and old is getattr(sys, f"__{name}__"):
            buffer = io.BufferedWriter(_Outlet(old.fileno(), "w", closefd=False))
            new = io.TextIOWrapper(buffer, old.encoding, old.errors, line_buffering=True)
            setattr(sys, name, new)


def require_output_written() -> None:
    print(end="", flush=True)
    if _Outlet.failure:
        raise RunError(f"The work is done, but some output is lost: {_Outlet.failure.strerror}.")


def is_first_rank() -> bool:
    """Return whether this is rank 0. A command that never starts MPI counts as rank 0."""
    mpi = sys.modules.get("mpi4py.MPI")
    return mpi is None or not mpi.Is_initialized() or bool(mpi.COMM_WORLD.rank == 0)


def table(rows: list[dict[str, str]]) -> str:
    """Lay the rows out as right-aligned columns under their keys."""
    columns = [[title, *(row[title] for row in rows)] for title in rows[0]]
    padded = [[cell.rjust(max(map(len, column))) for cell in column] for column in columns]
    return "\n".join("  ".join(line) for line in zip(*padded, strict=True))


def layouts_text(rows: Mapping[str, int]) -> str:
    """Return a table of the rows that each layout sends, or nothing if they were not counted."""
    cells = [{"layout": name, "rows sent in an aggregation": f"{n:,}"} for name, n in rows.items()]
    return f"\n{table(cells)}\n" if cells else ""
