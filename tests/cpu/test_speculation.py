"""A long scalar recurrence runs in all lanes at once, and gives the bits of a plain loop."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jitgrad
from jitgrad.backends.cpu.speculation import FEWEST_STEPS

STEPS = FEWEST_STEPS + 13
rng = np.random.default_rng(0)


def leaking(state, x):
    level = x[0] * state + x[1]
    return level, level * level


def switching(state, x):
    pair, is_high, count = state
    pair = np.where(is_high, pair[::-1], pair * x[0]) * x[0] + x[1]
    return (pair, x[1] > 0, np.where(x[1] > 1, 0, count + 1)), pair[count % 2]


def in_python(step, state, xs):
    rows = []
    for x in xs:
        state, row = step(state, x)
        rows.append(row)
    return state, np.array(rows)


def inputs(dtype, remembers, steps=STEPS):
    xs = np.stack([rng.uniform(0.2, 0.9, steps), rng.normal(size=steps)], 1).astype(dtype)
    xs[remembers, 0] = 1
    return xs


@pytest.mark.parametrize(
    ("step", "start"),
    [(leaking, np.float32(3)), (switching, (np.array([1.0, -2.0]), np.True_, np.int64(5)))],
)
def test_the_same_bits_whether_or_not_it_forgets(step, start):
    dtype = np.asarray(start[0] if step is switching else start).dtype
    compiled = jitgrad.jit(lambda start, xs: jitgrad.scan(step, start, xs))
    for remembers in (slice(0), slice(STEPS // 2, 3 * STEPS // 4), slice(None)):
        xs = inputs(dtype, remembers)
        np.testing.assert_equal(compiled(start, xs), in_python(step, start, xs))
    assert "@spread." in "".join(jitgrad.explain(compiled, start, xs).code)


def test_a_missing_value_is_never_forgotten():
    xs = inputs(np.float64, slice(0))
    xs[100, 1] = np.nan
    _, rows = jitgrad.jit(lambda xs: jitgrad.scan(leaking, 0.0, xs))(xs)
    assert_array_equal(np.isnan(rows), np.arange(STEPS) >= 100)


def test_the_adjoint_at_any_length():
    gradient = jitgrad.grad(lambda xs: jitgrad.scan(leaking, 0.0, xs)[1].sum())
    for steps in (STEPS, STEPS + 1000, STEPS // 2):
        xs = inputs(np.float64, slice(2000, 3000), steps)
        _, levels = in_python(lambda state, x: (x[0] * state + x[1],) * 2, 0.0, xs)
        sides = np.stack([np.r_[xs[1:, 0], 0], 2 * levels], 1)[::-1]
        slopes = in_python(lambda state, x: (x[0] * state + x[1],) * 2, 0.0, sides)[1][::-1]
        assert_allclose(gradient(xs), np.stack([slopes * np.r_[0, levels[:-1]], slopes], 1), atol=1e-7)
    assert len(gradient.dispatcher.variants) == 2


@pytest.mark.parametrize("remembers", [slice(0), slice(100_000, 190_000)])
def test_threads_share_a_longer_one(remembers):
    xs = inputs(np.float64, remembers, 270_001)
    found = jitgrad.jit(lambda xs: jitgrad.scan(leaking, 1.0, xs))(xs)
    np.testing.assert_equal(found, in_python(leaking, 1.0, xs.tolist()))
