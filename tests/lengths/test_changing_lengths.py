"""One program serves every length of an axis that has been seen to change."""

import numpy as np
import pytest
from length_cases import CASES, inputs

import jitgrad

SEEN = [(20, 13), (29, 18)]
NEW = [(41, 11), (17, 30), (71, 45)]
COMPILED = ["attention", "gaussian_process", "filled_in", "collected", "triangular", "scattered", "joined"]


def assert_serves_new_lengths(function, put=np.array, order="C"):
    compiled, direction = jitgrad.value_and_grad(function), np.array([0.3, -0.5, 0.7, 0.4])
    for number, lengths in enumerate(SEEN + NEW):
        w, *data = inputs(*lengths, order)
        value, slope = (np.array(x.tolist()) for x in compiled(put(w), *map(put, data)))
        up, down = (function(w + h * direction, *data) for h in (1e-6, -1e-6))
        np.testing.assert_allclose(value, function(w, *data), rtol=1e-8, atol=1e-10)
        np.testing.assert_allclose(slope @ direction, (up - down) / 2e-6, rtol=2e-5, atol=1e-6)
        if number == len(SEEN) - 1:
            variants = len(compiled.dispatcher.variants)
    assert len(compiled.dispatcher.variants) == variants


@pytest.mark.parametrize("name", CASES)
def test_traced_once_for_all_new_lengths(interpreted, name):
    assert_serves_new_lengths(CASES[name])


@pytest.mark.parametrize("name", ["least_squares", "flat", "transposed", "filled_in"])
def test_columns_first(interpreted, name):
    assert_serves_new_lengths(CASES[name], order="F")


@pytest.mark.parametrize(
    "name", [x if x in COMPILED else pytest.param(x, marks=pytest.mark.slow) for x in CASES]
)
def test_compiled_once_for_all_new_lengths(put, name):
    assert_serves_new_lengths(CASES[name], put)
