"""The DOCA link over the stand-in, with a DMA limit of 3,000 bytes and shuffled completions."""

import importlib.util
import logging
import os
import re
import resource
import signal
import time

import numpy as np
import pytest

from snimpi.errors import InputError
from snimpi.predictor import worker
from snimpi.predictor.doca import address_of_rank
from tests.predictor.bluefield import ADDRESSES
from tests.predictor.support import (
    converse,
    converse_widely,
    eventually,
    in_child,
    open_files,
    opened,
    state_of,
)


def brief_conversation(timeout=30):
    """How a short job ends: `served`, `fallback` or `refused`. Anything else raises."""
    try:
        with opened("doca", predictor_timeout=timeout) as predictor:
            whole = converse(predictor, "holt", (20, 47), epochs=[0, 1])
            assert predictor.fallbacks == (not whole)
            return "served" if whole else "fallback"
    except InputError as error:
        refusal = str(error)
    assert refusal.startswith("--predictor doca cannot start: ")
    return "refused"


def failures(report):
    """The first, second and last call of everything that a run without failures called."""
    counts = {name: int(count) for name, count in re.findall(r"called (\w+):(\d+)", report)}
    return [
        f"{name}:{number}"
        for name, count in counts.items()
        for number in sorted({1, min(2, count), count})
    ]


def converses_widely(rig):
    rig.become_host()
    with rig.dpu() as dpu, opened("doca") as predictor:
        converse_widely(predictor)
    assert re.search("client 1 left: pushes=80 .* refusals=0 .* memory_used=0", dpu.last_words)


def test_every_call_matches_the_forecaster_in_process(rig):
    in_child(converses_widely, rig)


def fails_each_call_on_the_host(rig):
    library = rig.become_host()
    logging.disable()
    with rig.dpu():
        assert brief_conversation() == "served"
        files, outcomes = open_files(), {}
        for failure in failures(library.stand_in_calls().decode()):
            library.stand_in_fail(failure.encode())
            outcomes[failure] = brief_conversation()
            assert library.stand_in_leaks() == 0, failure
        library.stand_in_fail(b"")
        assert brief_conversation() == "served"
        assert open_files() <= files
    assert len(outcomes) > 40
    assert outcomes["doca_dev_open:1"] == "refused"
    assert outcomes["doca_mmap_start:1"] == "fallback"
    assert outcomes["doca_pe_destroy:1"] == outcomes["send_task:2"] == "served"


def test_failure_of_each_call_on_the_host_is_a_fallback_or_a_refusal(rig):
    in_child(fails_each_call_on_the_host, rig)


def fails_each_call_on_the_dpu(rig):
    library = rig.become_host()
    logging.disable()
    with rig.dpu() as dpu:
        assert brief_conversation() == "served"
    outcomes = {}
    for seed, failure in enumerate(failures(dpu.last_words)):
        deadline = "--deadline=0.5" if "stall" in failure else "--deadline=30"
        with rig.dpu(deadline, fail=failure, seed=seed, statuses=(0, 1)) as dpu:
            outcomes[failure] = brief_conversation(30 if "serving" in dpu.log else 0.1)
            if dpu.process.poll() is None and outcomes[failure] == "fallback":
                eventually(lambda: brief_conversation() == "served")  # it is there for the next job
        assert library.stand_in_leaks() == 0, failure
    assert len(outcomes) > 80
    assert outcomes["doca_dma_create:1"] == "refused"
    assert outcomes["dma_task:2"] == outcomes["dma_stall:2"] == "fallback"


def test_failure_of_each_call_on_the_dpu_is_a_fallback_or_a_refusal(rig):
    in_child(fails_each_call_on_the_dpu, rig)


def finds_no_daemon(rig):
    rig.become_host()
    for outcome in ("error", "idle", "hang"):
        os.environ["STAND_IN_NO_SERVER"] = outcome
        with pytest.raises(InputError, match="Start snimpi-dpu on the BlueField"):
            opened("doca", predictor_timeout=0.1)
    with pytest.raises(InputError, match=r"at 01:00.0 \(there are 0000:3b:00.0, 0000:d8:00.0\)"):
        opened("doca", dpu_address="01:00.0")
    with rig.dpu(address="01:00.0", statuses=[1]) as dpu:
        dpu.process.wait(60)
    assert "no representor at 01:00.0 (there are 0000:3b:00.0, 0000:d8:00.0)" in dpu.last_words


def test_absent_daemon_or_device_is_a_clear_error(rig):
    in_child(finds_no_daemon, rig)


def loses_the_daemon(rig):
    rig.become_host()
    logging.disable()
    for vanishing, number in [
        ("noticed", signal.SIGKILL),
        ("silent", signal.SIGKILL),
        ("silent", signal.SIGSTOP),
    ]:
        os.environ["STAND_IN_VANISHING"] = vanishing
        with (
            rig.dpu("--lease=1", statuses=[0, -signal.SIGKILL]) as dpu,
            opened("doca", predictor_timeout=2) as predictor,
        ):
            history = predictor.open(20, 47, "hold")
            history.request(0)
            rows = history.collect()
            dpu.process.send_signal(number)
            eventually(lambda: state_of(dpu.process.pid) in ("T", None))
            history.request(1)
            eventually(lambda: predictor.fallbacks)
            if number == signal.SIGSTOP:
                dpu.process.send_signal(signal.SIGCONT)
                eventually(lambda: "client 1 vanished" in dpu.log)
            assert np.array_equal(rows, np.zeros((20, 47)))
            assert history.collect() is None


def test_killed_or_stopped_daemon_is_a_fallback(rig):
    in_child(loses_the_daemon, rig)


def keeps_the_living_and_frees_the_silent(rig):
    rig.become_host()
    logging.disable()
    worker.IDLE_SECONDS = 0.05
    with rig.dpu("--lease=2", vanishing="silent") as dpu:
        with opened("doca") as living, opened("doca") as vanishing:
            vanishing.open(20, 47, "hold")
            vanishing.site._in_step = False  # so that it leaves without a goodbye
            vanishing.close()
            eventually(lambda: re.search("client 2 vanished: .* memory_used=0", dpu.log))
            time.sleep(0.5)
            assert converse(living)
        eventually(lambda: "client 1 left" in dpu.log)


def test_silent_client_is_freed_and_an_idle_one_is_kept(rig):
    in_child(keeps_the_living_and_frees_the_silent, rig)


def spares_the_other_client(rig):
    rig.become_host()
    logging.disable()
    with (
        rig.dpu(address=ADDRESSES[1], fail="dma_task:2"),
        opened("doca", dpu_address=ADDRESSES[1]) as unlucky,
        opened("doca", dpu_address=ADDRESSES[1]) as other,
    ):
        assert not converse(unlucky)
        assert converse(other)


def test_failed_copy_spares_the_other_clients(rig):
    in_child(spares_the_other_client, rig)


def overlaps(rig):
    rig.become_host()
    with rig.dpu(show_overlap=1, dma_bytes=2**21) as dpu, opened("doca") as predictor:
        assert converse(predictor, "hold")
        assert "beside" not in dpu.log  # its rows go straight to and from the history
        assert converse(predictor, "holt")
    pushes, forecasts = (
        [int(count) for count in re.findall(rf"{name}_part beside (\d+)", dpu.last_words)]
        for name in ("push", "forecast")
    )
    assert max(pushes) >= 2  # later slices may overtake the one awaited
    assert forecasts == [0, 1, 2, 3] * 6


def test_copies_overlap_the_arithmetic(rig):
    in_child(overlaps, rig)


def fails_to_pin(rig):
    library, warnings = rig.become_host(), rig.folder / "warnings"
    logging.getLogger("snimpi").addHandler(logging.FileHandler(warnings))
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (65536, 65536))
    with rig.dpu(fail="doca_mmap_create_from_export:1") as dpu:
        for error in (21, 7, 6):  # the driver, no memory, an invalid value
            library.stand_in_fail(f"doca_mmap_start:1:{error}".encode())
            assert brief_conversation() == "fallback"
        assert brief_conversation() == "fallback"
    driver, memory, invalid, _ = warnings.read_text().splitlines()
    assert "16 KiB failed: the driver refused; `ulimit -l` allows 64 KiB" in driver
    assert "out of memory" in memory
    assert "doca_mmap_start failed (DOCA error 6). Going on" in invalid
    assert "[DOCA][ERR] doca_mmap_create_from_export failed" in dpu.last_words


def test_failure_to_pin_names_its_cause_and_both_ends_show_the_sdks_log(rig, capfd):
    in_child(fails_to_pin, rig)
    assert capfd.readouterr().err.count("[DOCA][ERR] doca_mmap_start failed") == 3


def test_ranks_of_a_node_share_its_dpus_in_order():
    found = [address_of_rank("3B:00.0, 0000:d8:00.0", rank, 4) for rank in range(4)]
    assert found == ["3b:00.0"] * 2 + ["0000:d8:00.0"] * 2


@pytest.mark.parametrize("address", ["", "mlx5_0", "3b:00", "3b:00.0,"])
def test_bad_address_is_refused(address):
    with pytest.raises(InputError, match="--dpu-address takes PCI addresses"):
        opened("doca", dpu_address=address)


@pytest.mark.skipif(bool(importlib.util.find_spec("snimpi._core.doca")), reason="DOCA is built in")
def test_build_without_doca_says_how_to_get_it():
    with pytest.raises(InputError, match="Install the DOCA SDK"):
        opened("doca")
