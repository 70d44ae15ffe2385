"""Tells whether a launcher has started other ranks, without starting MPI."""

import os

LAUNCHER_SIZES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")


def peers_variable() -> str | None:
    """Return the environment variable that counts the job's ranks, if there are several."""
    variable = next((name for name in LAUNCHER_SIZES if name in os.environ), None)
    # `srun --pty` gives its terminal to task 0 alone, so the others are not running snimpi.
    in_shell = "SLURM_PTY_PORT" in os.environ and os.environ.get("SLURM_PROCID") == "0"
    if variable is None or (variable == "SLURM_STEP_NUM_TASKS" and in_shell):
        return None
    return None if os.environ[variable] == "1" else variable
