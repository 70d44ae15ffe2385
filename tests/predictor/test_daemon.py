"""`--predictor daemon`: its life, its losses and its privacy."""

import logging
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from snimpi.errors import InputError
from snimpi.predictor import daemon
from tests.predictor.support import (
    converse,
    converse_widely,
    eventually,
    forecast_for_every_peer,
    open_files,
    opened,
    own_daemons,
    state_of,
)
from tests.support import launch

ROWS = np.ones((50, 8), np.float32)
STARTS_A_DAEMON = """
from tests.predictor.support import opened, own_daemons
with opened("daemon"):
    print(*own_daemons(), flush=True)
    input()
"""


@pytest.fixture(autouse=True)
def no_stray_daemon():
    yield
    eventually(lambda: not own_daemons())


def warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno == logging.WARNING]


def stop(pid):
    os.kill(pid, signal.SIGSTOP)
    eventually(lambda: state_of(pid) == "T")


def test_arm_build_forecasts_the_same_bits(arm_command, monkeypatch):
    monkeypatch.setattr(daemon, "COMMAND", arm_command)
    with opened("daemon") as predictor:
        converse_widely(predictor)


def test_rank_of_a_large_job_runs_out_of_neither_histories_nor_files():
    with opened("daemon") as predictor:
        files = open_files()
        forecast_for_every_peer(predictor)
        assert open_files() <= files


def test_killed_daemon_is_one_warning_and_one_fallback(caplog):
    with opened("daemon") as predictor:
        history = predictor.open(*ROWS.shape, "trend")
        os.kill(*own_daemons(), signal.SIGKILL)
        for epoch in range(4):
            history.push(ROWS, epoch)
            history.request(epoch + 1)
            assert history.collect() is None
        assert history.export_state() is None
        assert not converse(predictor)
        assert predictor.fallbacks == 1
    [warning] = warnings(caplog)
    assert "has exited" in warning


def test_late_reply_leaves_collected_rows_alone(caplog, monkeypatch):
    monkeypatch.setattr(daemon.Daemon, "kill", lambda self: None)  # as for all but the first rank
    with opened("daemon", predictor_timeout=2) as predictor:
        history, [pid] = predictor.open(*ROWS.shape, "hold"), own_daemons()
        history.push(ROWS, 0)
        history.request(1)
        rows = history.collect()
        history.push(2 * ROWS, 1)
        history.export_state()
        stop(pid)
        history.request(2)
        eventually(lambda: predictor.fallbacks)
        os.kill(pid, signal.SIGCONT)
        eventually(lambda: state_of(pid) is None)
        assert np.array_equal(rows, ROWS)
        assert history.collect() is None
    [warning] = warnings(caplog)
    assert "no answer within 2 s" in warning


def test_stopped_daemon_does_not_outlive_its_predictor():
    with opened("daemon", predictor_timeout=2):
        stop(*own_daemons())
    assert not own_daemons()


def test_memory_cap_is_a_fallback_and_closed_histories_do_not_count(caplog, monkeypatch):
    monkeypatch.setattr(daemon, "COMMAND", [*daemon.COMMAND, "--memory-mib=1"])
    with opened("daemon") as predictor:
        for _ in range(3):
            predictor.open(1000, 200, "hold").close()
        assert predictor.fallbacks == 0
        assert not converse(predictor, "trend", (1000, 200))
        assert predictor.fallbacks == 1
    [warning] = warnings(caplog)
    assert "out of memory" in warning


@pytest.mark.parametrize(
    ("command", "reason"), [(["/absent"], "No such file"), (["false"], "the daemon has exited")]
)
def test_daemon_that_does_not_start_is_an_error(command, reason, monkeypatch):
    monkeypatch.setattr(daemon, "COMMAND", command)
    with pytest.raises(InputError, match=f"--predictor daemon cannot start: .*{reason}"):
        opened("daemon")


def test_signals_to_the_job_leave_the_daemon_for_the_checkpoint():
    with opened("daemon") as predictor:
        for number in (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT):
            os.kill(*own_daemons(), number)
        assert converse(predictor)


def test_even_a_stopped_daemon_dies_with_a_killed_rank():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": launch.environment()}
    with subprocess.Popen([sys.executable, "-c", STARTS_A_DAEMON], **pipes) as rank:
        pid = int(rank.stdout.readline())
        stop(pid)
        rank.kill()
    eventually(lambda: state_of(pid) is None)


def test_socket_is_private_and_gone_once_all_have_joined(monkeypatch):
    seen, connect = {}, daemon.SocketLink.__init__

    def spy(self, path, *rest):
        seen[Path(path).parent] = Path(path).parent.stat().st_mode & 0o777
        connect(self, path, *rest)

    monkeypatch.setattr(daemon.SocketLink, "__init__", spy)
    with opened("daemon"):
        [(folder, mode)] = seen.items()
        assert mode == 0o700
        assert not folder.exists()


def test_idle_daemon_sleeps():
    def switches():
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
        return sum(int(line.split()[1]) for line in lines if "ctxt_switches" in line)

    with opened("daemon") as predictor:
        assert converse(predictor)
        [pid] = own_daemons()
        eventually(lambda: state_of(pid) == "S")
        before = switches()
        asleep = [state_of(pid) == "S" for _ in range(50)]
        assert sum(asleep) > 25
        assert switches() - before < 50
