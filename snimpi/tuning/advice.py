"""Optuna's two decisions: which settings to try next, and when to give a trial up.

Each is made from the trials so far and a seed, so a resumed search goes on as an unbroken one.
"""

from collections.abc import Callable
from dataclasses import fields
from itertools import accumulate

import numpy as np
import optuna
from optuna import distributions
from optuna.trial import FrozenTrial, TrialState, create_trial

from snimpi.options import kinds_of
from snimpi.runs.record import Record
from snimpi.training.options import TrainOptions
from snimpi.tuning.ledger import Trial
from snimpi.tuning.spaces import Choices, Range, Space, fitting

RANDOM_TRIALS = 6  # before the sampler learns from the scores
WHOLE_TRIALS = 4  # before any is pruned
DRAWS = 100  # in search of settings that no trial has had
STATES = {"finished": TrialState.COMPLETE, "unfinished": TrialState.RUNNING}

optuna.logging.set_verbosity(optuna.logging.WARNING)


class Adviser:
    def __init__(self, space: Space, given: Record, options: TrainOptions) -> None:
        self._space, self._given, self._seed = space, given, options.seed
        self._distributions = {name: _distribution(name, each) for name, each in space.items()}
        start = options.record() | options.model_settings()
        self._start = {name: start[name] for name in space if _holds(space[name], start.get(name))}

    def draw(self, number: int, earlier: list[Trial]) -> Trial | None:
        """Return a trial of new settings, or None if the space seems to have none left."""
        seed = int(np.random.SeedSequence([self._seed, number]).generate_state(1)[0])
        study = self._study(earlier)
        study.sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed)
        if not earlier:
            study.enqueue_trial(self._start)
        for attempt in range(DRAWS):
            drawn = study.ask(self._distributions).params
            rounded = {name: _rounded(drawn[name], each) for name, each in self._space.items()}
            settings = fitting({n: v for n, v in rounded.items() if v is not None}, self._given)
            if all(settings != trial.settings for trial in earlier):
                return Trial(number, drawn, settings)
            study.sampler = optuna.samplers.RandomSampler(seed ^ attempt)
        return None

    def pruner(self, earlier: list[Trial]) -> Callable[[Trial], bool]:
        """Return a test of whether a trial is behind the finished ones' median at its epoch."""
        study, pruner = self._study(earlier), optuna.pruners.MedianPruner(WHOLE_TRIALS)
        return lambda trial: pruner.prune(study, self._frozen(trial))

    def _study(self, trials: list[Trial]) -> optuna.Study:
        study = optuna.create_study(direction="maximize")
        study.add_trials(map(self._frozen, trials))
        return study

    def _frozen(self, trial: Trial) -> FrozenTrial:
        """Describe a trial to Optuna. One that failed counts as pruned before its first score."""
        best_so_far = accumulate(map(trial.merit, trial.curve.values()), max)
        return create_trial(
            state=STATES.get(trial.status, TrialState.PRUNED),
            value=trial.merit(trial.valid_score) if trial.status == "finished" else None,
            params=trial.drawn,
            distributions=self._distributions,
            intermediate_values=dict(zip(trial.curve, best_so_far, strict=True)),
        )


def _distribution(name: str, values: Range | Choices) -> distributions.BaseDistribution:
    if not isinstance(values, Range):
        return distributions.CategoricalDistribution(values)
    fractional = any(float in kinds_of(each) for each in fields(TrainOptions) if each.name == name)
    low, high, step = values.low, values.high, values.step
    if not fractional and isinstance(low, int) and isinstance(high, int):
        return distributions.IntDistribution(low, high, values.log, int(step or 1))
    return distributions.FloatDistribution(low, high, values.log, step)


def _holds(values: Range | Choices, value: object) -> bool:
    if not isinstance(values, Range):
        return value in values
    if not isinstance(value, int | float) or not values.low <= value <= values.high:
        return False
    return not values.step or round((value - values.low) / values.step, 8).is_integer()


def _rounded(value: object, values: Range | Choices) -> object:
    """Keep four digits of a drawn number, so that people can read and type it."""
    if isinstance(values, Range) and isinstance(value, float):
        return min(max(float(f"{value:.4g}"), values.low), values.high)
    return value
