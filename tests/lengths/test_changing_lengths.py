"""One program serves every length of an axis that has been seen to change."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from length_cases import CASES, inputs

import jitgrad

SEEN = [(20, 13), (29, 18)]
NEW = [(41, 11), (17, 30), (71, 45)]
COMPILED = ["gaussian_process", "filled_in", "collected", "triangular", "scattered", "joined"]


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


def test_products_of_any_size_on_the_cpu():
    assert_serves_new_lengths(CASES["attention"])


def opened(function):
    """Compiled for two vectors of any lengths."""
    compiled = jitgrad.jit(function)
    for n in (20, 30):
        compiled(np.ones(n), np.ones(n))
    return compiled


@pytest.mark.parametrize(
    "function",
    [lambda a, b: a * b, lambda a, b: a @ b, lambda a, b: np.stack([a, b]), lambda a, b: a.reshape(-1, 10)],
)
def test_shapes_that_do_not_fit_raise_and_name_their_numbers(function):
    compiled = opened(function)
    with pytest.raises(ValueError, match=r"25|one shape"):
        compiled(np.ones(25), np.ones(26))
    np.testing.assert_array_equal(compiled(*[np.arange(40.0)] * 2), function(*[np.arange(40.0)] * 2))


def test_an_index_is_checked_against_each_length():
    compiled = opened(lambda a, b: a[15] + b[np.array([-18])])
    assert compiled(np.arange(18.0), np.arange(18.0)) == 15
    for n, index in ((15, 15), (17, -18)):
        with pytest.raises(IndexError, match=f"index {index} is out of bounds for axis 0 with size {n}"):
            compiled(np.ones(n), np.ones(n))


@pytest.mark.parametrize("lengths", [(0, 0), (1, 1), (1, 25), (25, 1), (2, 2), (3000, 3000)])
def test_lengths_outside_the_plan(lengths):
    def function(a, b):
        return a * b, np.diff(a), a[2:-1].sum(), len(a) // 2

    a, b = (np.arange(float(n)) for n in lengths)
    for ours, theirs in zip(opened(function)(a, b), function(a, b), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def test_threads_may_call_with_different_lengths_at_once():
    gradient = jitgrad.grad(lambda x: np.sum(np.sin(np.outer(x, x) @ x)))

    def error(n):
        x = np.linspace(0, 0.2, n)
        waves = np.cos(x * (x @ x))
        return np.abs(gradient(x) - waves * (x @ x) - 2 * x * (waves @ x)).max()

    with ThreadPoolExecutor(4) as pool:
        assert max(pool.map(error, [20 + 37 * n % 200 for n in range(400)])) < 1e-12
