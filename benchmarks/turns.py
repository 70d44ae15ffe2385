"""Jobs that take turns epoch by epoch, so that the machine's changing speed meets them alike."""

import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Listener

from benchmarks.harness import train_all


def in_turns(jobs, ranks, launchers=None):
    """Return each job's summary, by the jobs' names. All are in memory at once.

    `launchers` has those of `train_all`, for some of the names.
    """
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(len(jobs)) as pool:
        runs, waiting = {}, []
        for name, job in jobs.items():
            with Listener(f"{folder}/{len(runs)}") as listener:
                listed, launcher = [job | {"turns": listener.address}], (launchers or {}).get(name)
                runs[name] = pool.submit(train_all, listed, ranks, launcher)
                waiting.append([listener.accept() for _ in range(ranks)])
        while waiting:
            waiting = [each for each in waiting if _take_turn(each)]
        return {name: run.result()[0] for name, run in runs.items()}


def _take_turn(connections):
    """Let a job's ranks run one epoch, and return whether the job goes on."""
    try:
        for connection in connections:
            connection.send("go")
        return all(connection.recv() for connection in connections)
    except (EOFError, OSError):
        return False


def time_ratio(run, other, skipped, interval=1):
    """The median ratio of two runs' times, over whole intervals after the `skipped` epochs."""
    own, others = ([epoch["seconds"] for epoch in each["metrics"]] for each in (run, other))
    starts = range(skipped, len(own) - interval + 1, interval)
    spans = (slice(start, start + interval) for start in starts)
    return statistics.median(sum(own[span]) / sum(others[span]) for span in spans)
