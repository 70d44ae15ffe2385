"""Several jobs on one DPU, over the stand-in: what happens to one must not reach another."""

import contextlib
import logging
import multiprocessing
import signal
import time

import numpy as np
import pytest

from snimpi._core.forecaster import Forecaster
from snimpi.errors import InputError
from snimpi.predictor import worker
from tests.predictor.support import converse, eventually, in_child, opened, state_of

SHAPE = 20, 47
LARGE = 400, 200  # with its staging, over half a MiB


@contextlib.contextmanager
def doomed_rank(shape):
    """Another job's rank, forked before this process has threads. Send it an epoch to ask for."""

    def run():
        with opened("doca") as predictor:
            history = predictor.open(*shape, "hold")
            while True:
                theirs.send("ready")
                history.request(theirs.recv())
                time.sleep(0.3)  # for the worker to send it

    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()

    def ask(epoch=None):
        if epoch:
            ours.send(epoch)
        assert ours.poll(60)
        ours.recv()

    def kill():
        process.kill()
        process.join()

    try:
        ask()
        yield ask, kill
    finally:
        kill()


class Job:
    """A history whose every forecast depends on all its pushes, each taken exactly once."""

    def __init__(self, predictor):
        self.history, self.mirror = predictor.open(*SHAPE, "holt"), Forecaster(*SHAPE, "holt")
        self.epoch, self.random = 0, np.random.default_rng(0)
        self.go_on()

    def go_on(self):
        for _ in range(2):
            rows, self.epoch = self.random.standard_normal(SHAPE, np.float32), self.epoch + 1
            self.history.push(rows, self.epoch)
            self.mirror.push(rows, self.epoch)
        self.history.request(self.epoch + 1)
        assert np.array_equal(self.history.collect(), self.mirror.forecast(self.epoch + 1))


def outlives_a_killed_rank(rig):
    for vanishing in ("fatal", "noticed"):
        rig.become_host(vanishing)
        with (
            rig.dpu(vanishing=vanishing) as dpu,
            doomed_rank(SHAPE) as (ask, kill),
            opened("doca") as predictor,
        ):
            survivor = Job(predictor)
            dpu.process.send_signal(signal.SIGSTOP)
            eventually(lambda: state_of(dpu.process.pid) == "T")
            ask(epoch=1)
            kill()
            dpu.process.send_signal(signal.SIGCONT)
            if vanishing == "fatal":
                eventually(lambda: "Comch stopped" in dpu.log)
            survivor.go_on()
            survivor.go_on()


def test_rank_killed_in_mid_request_costs_no_other_job_its_predictor(rig):
    in_child(outlives_a_killed_rank, rig)


def loses_a_message(rig):
    for vanishing in ("noticed", "silent", "fatal"):
        library = rig.become_host(vanishing)
        for on_dpu, on_host in [("send_task:5", ""), ("", "send_task:5")]:  # of the second push
            library.stand_in_fail(on_host.encode())
            with rig.dpu(vanishing=vanishing, fail=on_dpu) as dpu, opened("doca") as predictor:
                Job(predictor).go_on()
            assert "client 1 left: pushes=4 " in dpu.last_words


def test_lost_request_or_reply_is_sent_again_and_carried_out_once(rig):
    in_child(loses_a_message, rig)


def runs_back_to_back(rig):
    rig.become_host("fatal")
    worker.IDLE_SECONDS = 0.05
    with rig.dpu("--lease=1", vanishing="fatal") as dpu:
        with opened("doca") as first:
            Job(first)
        with opened("doca") as predictor:
            second = Job(predictor)
            time.sleep(1.5)  # past the lease of the first job's connection
            second.go_on()
            assert dpu.log.count("serving") == 1
        eventually(lambda: dpu.log.count("serving") > 1)  # it has disconnected the departed
        with opened("doca") as third:
            Job(third)


def test_jobs_run_back_to_back(rig):
    in_child(runs_back_to_back, rig)


def inherits_memory(rig):
    rig.become_host("fatal")
    logging.disable()
    with rig.dpu("--memory-mib=1", vanishing="fatal", dma_bytes=2**21) as dpu:
        with doomed_rank(LARGE):
            with opened("doca") as predictor:
                predictor.open(*LARGE, "hold")
                assert predictor.fallbacks == 1
            assert "client 1" not in dpu.log  # the living keep what they have
        with opened("doca") as predictor:
            assert converse(predictor, "hold", LARGE)


def test_memory_of_a_killed_job_goes_to_the_next_at_once(rig):
    in_child(inherits_memory, rig)


def meets_the_limit(rig):
    rig.become_host("fatal")
    with rig.dpu(clients=2, vanishing="fatal"), opened("doca") as predictor:
        first = Job(predictor)
        with opened("doca"), pytest.raises(InputError, match="as many clients as the card allows"):
            opened("doca")
        with opened("doca") as predictor:
            Job(predictor)
        first.go_on()


def test_client_past_the_cards_limit_is_told_so(rig):
    in_child(meets_the_limit, rig)


def meets_another_daemon(rig):
    rig.become_host()
    logging.getLogger("snimpi").addHandler(logging.FileHandler(rig.folder / "warnings"))
    with contextlib.ExitStack() as job:
        with rig.dpu():
            history = Job(job.enter_context(opened("doca"))).history
        with rig.dpu():
            history.request(5)
            assert history.collect() is None
    assert "no longer has this rank's histories" in (rig.folder / "warnings").read_text()


def test_restarted_daemon_is_a_fallback_and_no_wrong_forecast(rig):
    in_child(meets_another_daemon, rig)


def naps(pid):
    def so_far():
        with open(f"/proc/{pid}/status") as status:  # noqa: PTH123
            return next(int(line.split()[1]) for line in status if line.startswith("voluntary"))

    before = so_far()
    time.sleep(0.2)
    return so_far() - before


def spins_for_clients(rig):
    rig.become_host()
    with rig.dpu() as dpu:
        with opened("doca"):
            assert naps(dpu.process.pid) < 3
        eventually(lambda: naps(dpu.process.pid) > 10, seconds=10)


def test_daemon_spins_only_while_it_has_clients(rig):
    in_child(spins_for_clients, rig)
