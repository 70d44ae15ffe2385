"""The stand-in is only worth something if it objects."""

import subprocess

import pytest

COMPLAINTS = {
    "entry-after-list": "destroyed handle",
    "wrong-kind": "wrong kind of handle",
    "second-thread": "used by a second thread",
    "destroy-running": "not idle",
    "data-outside-window": "data outside the window",
    "free-in-flight": "the task is in flight",
    "release-in-flight": "a task uses the buffer",
    "progress-in-callback": "progress from a callback",
    "double-free": "destroyed handle",
    "leak": "a doca_dev was left",
}


def misuse(stand_in, *rule):
    command, env = [stand_in / "misuse", *rule], {"STAND_IN_ROLE": "dpu"}
    return subprocess.run(
        command, env=env, cwd=stand_in, capture_output=True, text=True, timeout=60
    )


def test_documented_refusals_are_returned(stand_in):
    done = misuse(stand_in)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("rule", COMPLAINTS)
def test_broken_rule_fails_the_process(stand_in, rule):
    done = misuse(stand_in, rule)
    assert done.returncode != 0
    assert COMPLAINTS[rule] in done.stderr
