"""Checks of a function against its plain self."""

import numpy as np

import jitgrad

X = np.array([0.7, -0.4, 1.3])


def assert_agrees(f, x=X):
    """In value and in slope, on a first call and on a replay at another point."""
    both = jitgrad.value_and_grad(f)
    for point in (x, 1.1 * x):
        value, gradient = both(point.copy())
        np.testing.assert_allclose(value, f(point.copy()), rtol=1e-12)
        slopes = [(f(point + step) - f(point - step)) / 2e-6 for step in 1e-6 * np.eye(len(x))]
        np.testing.assert_allclose(gradient, slopes, rtol=1e-6, atol=1e-8)


def assert_follows(read, change):
    """`read()` gives another number after `change()`, and a compiled function sees that."""
    gradient = jitgrad.grad(lambda x: read() * x)
    before = read()
    assert [gradient(1.0), gradient(1.0)] == [before] * 2
    change()
    assert gradient(1.0) == read() != before
