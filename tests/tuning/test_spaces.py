"""Spaces, the draws from them, and the ledger's guard against a trial that kills its jobs."""

from contextlib import closing
from types import SimpleNamespace

import pytest

from snimpi.options import options_from
from tests.support.launch import on_ranks

BAD = {
    "": "is empty",
    "lr = []": "empty list",
    "lr = 0.1": "neither a list of values nor a range",
    "lr = {low = 0.1}": "missing required field `high`",
    "lr = {min = 0.1, max = 1}": "unknown field `min`",
    "lr = {low = 1, high = 0.1}": "`low` must be under `high`",
    "lr = {low = 0, high = 1, log = true}": "`log` needs a `low` above 0",
    "lr = {low = 0, high = inf}": "--lr takes a number",
    "dropout = {low = 0, high = 1}": "below 1",
    "layers = {low = 1.5, high = 3}": "a whole number",
    "layers = {low = 1, high = 3, step = 0.5}": "a whole number",
    "hiden = [8]": "Did you mean `hidden`?",
    "heads = [2, 4]": "means nothing to --model gcn",
    "metric = ['accuracy']": "the same in every trial",
    "lr = [0.1]\nLR = [0.2]": "named twice",
    "[space]\nlr = [0.1]": "neither a list",
    "lr = [0.1": "cannot be read",
}
GOOD = """\ufeff# with a BOM\r
Weight-Decay = {low = 0, high = 1}\r
average = {low = 0.9999, high = 0.99999}\r
hidden = {low = 8, high = 32, step = 8}\r
[layers]\r
low = 1\r
high = 2\r
"""


def draws(space, given, count):
    from snimpi.training.options import TrainOptions
    from snimpi.tuning.advice import Adviser

    adviser, trials = Adviser(space, given, options_from(TrainOptions, given)), []
    for number in range(count):
        trials.append(adviser.draw(number, trials))
    return [options_from(TrainOptions, given | trial.settings).record() for trial in trials]


def findings(folder):
    from snimpi import InputError
    from snimpi.models import MODELS
    from snimpi.training.options import TrainOptions
    from snimpi.tuning import spaces
    from snimpi.tuning.ledger import Ledger, Trial

    found = {}
    for text in [*BAD, GOOD]:
        (folder / "space.toml").write_bytes(text.encode())
        try:
            found[text] = draws(spaces.read(folder / "space.toml", {}), {}, 12)
        except InputError as error:
            found[text] = str(error)
    found["built in"] = {}
    cases = [{"model": model, **task} for model in MODELS for task in ({}, {"task": "link"})]
    for given in [*cases, {"layers": 2}, {"batches": "auto"}, {"init": "model.npz"}]:
        options = options_from(TrainOptions, given)
        space = spaces.built_in(options, SimpleNamespace(task="classes", edges=600), given)
        defaults = options.record() | options.model_settings()
        name = " ".join(map(str, given.values()))
        found["built in"][name] = defaults, list(space), draws(space, given, 3)
    found["claims"] = []
    for _ in range(4):  # each job dies before it records anything
        with closing(Ledger(folder, {})) as ledger:
            found["claims"].append(ledger.claim(2, lambda number, _: Trial(number, {}, {})).number)
    return found


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    return on_ranks(1, findings, tmp_path_factory.mktemp("spaces"))[0]


@pytest.mark.parametrize("text", BAD)
def test_bad_space_is_refused_with_its_cause(found, text):
    assert "space.toml" in found[text]
    assert BAD[text] in found[text]


def test_draws_keep_to_their_ranges_and_to_their_settings_types(found):
    assert len({each["weight_decay"] for each in found[GOOD]}) == 12
    assert all(0.9999 <= each["average"] <= 0.99999 for each in found[GOOD])
    assert {each["hidden"] for each in found[GOOD]} <= {8, 16, 24, 32}
    assert {each["layers"] for each in found[GOOD]} == {1, 2}


def test_built_in_spaces_begin_at_the_defaults_and_leave_out_what_is_decided(found):
    for defaults, names, (first, *_) in found["built in"].values():
        assert [first[name] for name in names] == [defaults[name] for name in names]
    searched = {key: names for key, (_, names, _) in found["built in"].items()}
    assert ("heads" in searched["gat"], "heads" in searched["gcn"]) == (True, False)
    assert not {"layers", "residual"} & set(searched["2"])
    assert "lr" not in searched["auto"]
    assert searched["model.npz"] == ["lr", "dropout", "input_dropout", "weight_decay"]
    assert not {"dropout", "norm", "residual"} & set(searched["lightgcn link"])


def test_trial_in_which_three_jobs_died_is_given_up(found):
    assert found["claims"] == [0, 0, 0, 1]
