"""`python -m tests.cluster.faulty FAULT RANK ...`: the command line, with a fault in epoch 2."""

import os
import signal
import sys
import time
from pathlib import Path

from snimpi.cli.main import main
from tests.cluster.support import before_epoch


def raising():
    Path("raised").write_text(str(time.time()))
    raise ZeroDivisionError("planted")


def freezing():
    Path("frozen").write_text(str(os.getpid()))
    os.kill(os.getpid(), signal.SIGSTOP)


if __name__ == "__main__":
    fault, rank = {"raise": raising, "freeze": freezing}[sys.argv.pop(1)], sys.argv.pop(1)
    with before_epoch(2, None if rank == "all" else int(rank), fault):
        main()
