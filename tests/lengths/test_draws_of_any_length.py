"""A draw may be as long as an axis that changes, and still follows its generator's stream."""

import numpy as np
import pytest

import jitgrad


def walk(rng, x):
    for _ in range(30):
        x = np.sin(x) + rng.normal(0, 0.1, len(x))
    return x


def noisy_recurrence(rng, x):
    state = 0.0
    for value in x:
        state = 0.9 * state + value * rng.normal()
    return state


def only_when_long(rng, x):
    return x[25:] * rng.random(len(x) - 25) if len(x) > 25 else x


DRAWS = {
    "dropout": lambda rng, x: x * (rng.random(x.shape) > 0.3),
    "centred": lambda rng, x: rng.normal(x, 0.5) ** 2,
    "sized": lambda rng, x: x[1:] @ rng.uniform(-1, 1, size=(len(x) - 1, 29)),
    "batch": lambda rng, x: x[rng.choice(len(x), 5, replace=False)] * x[rng.integers(0, len(x), 5)],
    "shuffled": lambda rng, x: rng.permutation(x) * x[rng.permutation(len(x))],
    "walk": walk,
    "noisy_recurrence": noisy_recurrence,
    "only_when_long": only_when_long,
}


@pytest.mark.parametrize("name", DRAWS)
def test_follows_the_stream_with_no_new_trace(put, name):
    ours, theirs, compiled = np.random.default_rng(0), np.random.default_rng(0), jitgrad.jit(DRAWS[name])
    for lengths in ([20, 29, 33, 17], [41, 18, 71, 30, 250]):
        variants = len(compiled.dispatcher.variants)
        for x in map(np.cos, map(np.arange, lengths)):
            np.testing.assert_allclose(compiled(ours, put(x)).tolist(), DRAWS[name](theirs, x), atol=1e-12)
            assert ours.bit_generator.state == theirs.bit_generator.state
    assert len(compiled.dispatcher.variants) == variants


def test_a_draw_that_the_call_does_not_reach_raises_nothing(interpreted):
    rng = np.random.default_rng(0)
    compiled = jitgrad.jit(lambda rates: rng.poisson(rates) if rates.min() > 0 else -1)
    assert compiled(np.ones(3)).shape == (3,) and compiled(-np.ones(3)) == -1
