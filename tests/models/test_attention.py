"""The CPU's fused attention."""

from dataclasses import replace

import numpy as np
import pytest

from snimpi.backends.cpu import CpuBackend
from tests.models.attention_check import Problem, check_all, computed, defined
from tests.support.launch import finish, start


def test_attention_matches_its_definition():
    check_all(CpuBackend(2))


@pytest.mark.parametrize("level", ["baseline", "avx2"])
def test_lower_instruction_sets_match_it_too(level):
    done = finish(start(["-m", "tests.models.attention_check"], env={"SNIMPI_SIMD": level}))
    assert done.returncode == 0, done.stderr


def test_gradients_match_finite_differences():
    problem, rng = Problem.draw(2, 5), np.random.default_rng(0)
    _, *gradients = computed(CpuBackend(), problem)
    for name, gradient in zip(("rows", "scores"), gradients, strict=True):
        step = 1e-7 * rng.standard_normal(gradient.shape)
        ahead, behind = (
            defined(replace(problem, **{name: getattr(problem, name) + move}))[0]
            for move in (step, -step)
        )
        change = ((ahead - behind) * problem.gradient).sum() / 2
        assert (gradient * step).sum() == pytest.approx(change, rel=1e-4, abs=0)


def test_thread_count_does_not_change_a_bit():
    problem = Problem.draw(4, 16, own=400)
    one, three = (computed(CpuBackend(threads), problem) for threads in (1, 3))
    for first, second in zip(one, three, strict=True):
        np.testing.assert_array_equal(first, second)


def test_a_score_that_is_not_a_number_shows_in_the_result():
    problem = Problem.draw(1, 16)
    problem.scores[3, 0] = np.nan
    out = computed(CpuBackend(), problem)[0]
    np.testing.assert_array_equal(np.isnan(out).all(1), problem.edges[:, 3] > 0)
