"""Runs test code and the command line under a real mpirun, always with a time-out."""

import contextlib
import gc
import importlib
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TIMEOUT = 240


def environment(**extra):
    open_mpi = {
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
        "PRTE_MCA_hwloc_default_binding_policy": "none",
    }
    paths = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
    }
    return os.environ | open_mpi | paths | {"OPENBLAS_NUM_THREADS": "1"} | extra


def start(arguments, ranks=None, env=None, cwd=None):
    """Start `python ARGUMENTS`, under mpirun if `ranks` is given."""
    env = environment(**(env or {}))
    launcher = [shutil.which("mpirun", path=env["PATH"]), "-n", str(ranks)] if ranks else []
    return subprocess.Popen(
        [*launcher, sys.executable, *map(str, arguments)],
        env=env,
        cwd=cwd,
        text=True,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )


def finish(process, timeout=TIMEOUT):
    try:
        stdout, stderr = process.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        process.terminate()  # mpirun passes this on to its ranks
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=5)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        raise
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def snimpi(*arguments, ranks=None, env=None, cwd=None, timeout=TIMEOUT):
    """Run the command line and return the finished process."""
    return finish(start(["-m", "snimpi", *arguments], ranks, env, cwd), timeout)


def on_ranks(ranks, function, *arguments, env=None, timeout=TIMEOUT):
    """Call a module-level `function(*arguments)` on every rank; return each rank's result.

    Every rank imports the function's module, so keep heavy imports such as torch out of it.
    """
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "arguments").write_bytes(pickle.dumps(arguments))
        command = ["-m", "mpi4py", "-m", __name__, function.__module__, function.__name__, folder]
        done = finish(start(command, ranks, env), timeout)
        assert done.returncode == 0, done.stdout + done.stderr
        return [pickle.loads(Path(folder, str(rank)).read_bytes()) for rank in range(ranks)]


def _run_rank(module, name, folder):
    from mpi4py import MPI

    gc.disable()  # collections take a fifth of the time of starting and ending
    function = getattr(importlib.import_module(module), name)
    gc.freeze()
    gc.enable()
    result = function(*pickle.loads(Path(folder, "arguments").read_bytes()))
    Path(folder, str(MPI.COMM_WORLD.rank)).write_bytes(pickle.dumps(result))
    gc.freeze()


if __name__ == "__main__":
    _run_rank(*sys.argv[1:])
