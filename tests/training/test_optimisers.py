"""Muon and the running mean, against their definitions in float64."""

import numpy as np
import pytest

from snimpi.backends.cpu import CpuBackend
from snimpi.models.parameters import Parameters
from snimpi.training.optimisers import Adam, Muon, average

SHAPES = {"layers.0.weight": (20, 7), "layers.1.root_weight": (5, 9), "layers.0.bias": (7,)}


def drawn(seed):
    rng = np.random.default_rng(seed)
    return {name: rng.standard_normal(shape, np.float32) for name, shape in SHAPES.items()}


def after_steps(kind, gradients, rate=0.1, decay=0.01):
    parameters = Parameters(CpuBackend(), drawn(0))
    optimiser = kind(parameters, decay)
    for number, gradient in enumerate(gradients):
        parameters.load(gradient, parameters.gradients)
        optimiser.update(rate, number)
    return parameters.export()


@pytest.mark.parametrize("name", list(SHAPES)[:2])
def test_muon_steps_along_the_singular_vectors_of_the_momentum(name):
    gradients = [drawn(seed) for seed in (1, 2, 3)]
    weight, momentum = drawn(0)[name].astype(float), 0
    for gradient in (each[name] for each in gradients):
        gradient = gradient + 0.01 * weight
        momentum = 0.9 * momentum + 0.1 * gradient
        left, values, right = np.linalg.svd(0.9 * momentum + 0.1 * gradient, full_matrices=False)
        values /= np.linalg.norm(values)
        for _ in range(5):
            values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
        assert abs(values - 1).max() < 0.35
        weight = weight - 0.1 * 0.5 * max(weight.shape) ** 0.5 * (left * values) @ right
    np.testing.assert_allclose(after_steps(Muon, gradients)[name], weight, atol=1e-4)


def test_muon_leaves_vectors_to_adam_and_stands_still_without_a_gradient():
    gradients, bias = [drawn(1), drawn(2)], "layers.0.bias"
    np.testing.assert_array_equal(*(after_steps(kind, gradients)[bias] for kind in (Muon, Adam)))
    still = after_steps(Muon, [{name: 0 * each for name, each in drawn(1).items()}], decay=0)
    assert all((still[name] == drawn(0)[name]).all() for name in SHAPES)


def test_running_mean_forgets_the_first_weights_and_then_keeps_its_decay():
    backend, name = CpuBackend(), "layers.0.weight"
    mean = Parameters(backend, drawn(0))
    average(mean, Parameters(backend, drawn(1)), 0.9, 0)
    np.testing.assert_array_equal(mean[name], drawn(1)[name])
    average(mean, Parameters(backend, drawn(2)), 0.9, 500)
    np.testing.assert_allclose(mean[name], 0.9 * drawn(1)[name] + 0.1 * drawn(2)[name], atol=1e-6)
