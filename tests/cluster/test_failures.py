"""Whole jobs that fail, stall, or are signalled and killed from outside."""

import os
import signal
import time

import pytest

from benchmarks.kills import descendants, survive
from tests.cluster.support import small_partition, wait_until
from tests.support.launch import environment, finish, snimpi, start

FLAGS = ("--hidden", 8, "--threads", 1, "--out", "run")


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    return small_partition(tmp_path_factory.mktemp("failures") / "graph")


def faulty(fault, rank, graph, cwd, *flags, ranks=3):
    words = ["-m", "tests.cluster.faulty", fault, rank, "train", graph, *FLAGS, *flags]
    return finish(start(words, ranks, cwd=cwd))


@pytest.mark.parametrize(("rank", "ranks", "speaker"), [(1, 3, 1), ("all", 2, 0)])
def test_error_ends_the_job_in_seconds_and_is_shown_once(graph, tmp_path, rank, ranks, speaker):
    done = faulty("raise", rank, graph, tmp_path, ranks=ranks)
    assert time.time() - float((tmp_path / "raised").read_text()) < 20
    assert done.returncode == 1
    assert done.stderr.count("ZeroDivisionError: planted") == 1
    assert f"rank {speaker} failed" in done.stderr


def test_stopped_rank_is_named_after_the_timeout(graph, tmp_path):
    done = faulty("freeze", 1, graph, tmp_path, "--timeout", 4)
    assert done.returncode == 1
    assert done.stderr.count("gave up after waiting") == 1
    assert "for rank 1. No answer from rank 1." in done.stderr
    assert "Traceback" not in done.stderr


def test_rank_goes_no_further_if_the_abort_returns():
    script = """
from unittest.mock import Mock
from snimpi.transport import job
job.MPI, job.GRACE_SECONDS = Mock(), 0
try:
    job._abort("stalled", 3)
finally:
    print("went on")
"""
    done = finish(start(["-c", script]))
    assert (done.returncode, done.stdout, done.stderr) == (3, "", "stalled\n")


def test_job_holds_its_folder_outlasts_suspension_and_saves_on_a_signal(graph, tmp_path):
    words = ["train", graph, *FLAGS, "--epochs", 10**6, "--resume", "--timeout", 4]
    job = start(["-m", "snimpi", *words], 2, cwd=tmp_path)
    metrics = tmp_path / "run" / "metrics.jsonl"
    try:
        wait_until(lambda: metrics.exists() and metrics.stat().st_size)
        ranks = [pid for pid in descendants(job.pid) if not descendants(pid)]
        for pid in ranks:
            os.kill(pid, signal.SIGSTOP)
            time.sleep(0.1)  # so that the other is suspended while it waits
        resume_at = time.monotonic() + 4.5
        second = snimpi(*words, cwd=tmp_path)
        time.sleep(max(0, resume_at - time.monotonic()))
        for pid in reversed(ranks):
            os.kill(pid, signal.SIGCONT)
            time.sleep(0.1)
        os.kill(ranks[-1], signal.SIGTERM)
    finally:
        done = finish(job, 60)
    assert (second.returncode, second.stderr.count("Another job is writing run")) == (2, 1)
    assert (done.returncode, done.stderr.count("stopped: a signal")) == (75, 1), done.stderr
    epochs = len(metrics.read_text().splitlines())
    assert (tmp_path / "run" / "checkpoints" / f"epoch-{epochs:06}").is_dir()


def test_killed_run_resumes_to_the_unbroken_end(tmp_path):
    assert survive(tmp_path, kills=3, env=environment())["end"] == "identical"
