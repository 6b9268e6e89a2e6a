"""A loop rolls although its slices change their length from step to step."""

import numpy as np
import pytest
from rolled import graph_of, size_of
from slice_cases import STEPS, looped

import jitgrad

COMPILED = ["written", "householder", "inner_loop", "products", "nothing_leaks_from_the_padding"]


def matrix(n):
    return np.random.default_rng(n).normal(size=(n, n)) / 3


def assert_right(function, sizes, put=np.array):
    compiled = jitgrad.value_and_grad(function)
    for n in sizes:
        a, direction = matrix(n), np.random.default_rng(0).normal(size=(n, n))
        value, slope = (np.array(x.tolist()) for x in compiled(put(a)))
        up, down = (function(a + h * direction) for h in (1e-7, -1e-7))
        np.testing.assert_allclose(value, function(a), rtol=1e-10)
        np.testing.assert_allclose(np.sum(slope * direction), (up - down) / 2e-7, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", STEPS)
def test_rolls(interpreted, name):
    function = looped(STEPS[name])
    assert_right(function, [20])
    small, large = (size_of(graph_of(jitgrad.jit(function), matrix(n)).roots) for n in (40, 80))
    assert large < 1.3 * small


@pytest.mark.parametrize("name", STEPS)
def test_in_an_array_whose_own_length_changes(interpreted, name):
    assert_right(looped(STEPS[name]), [18, 21, 19])


@pytest.mark.parametrize(
    "name", [x if x in COMPILED else pytest.param(x, marks=pytest.mark.slow) for x in STEPS]
)
def test_compiled(put, name):
    assert_right(looped(STEPS[name]), [20, 23, 18], put)
