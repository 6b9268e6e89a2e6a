"""A new length reuses what the GPU has loaded, and keeps apart what depends on it."""

import numpy as np
from numpy.testing import assert_allclose

import jitgrad
from jitgrad.backends.cuda import launch

rng = np.random.default_rng(0)


def loss(table, w, x, rows):
    return np.sum(np.tanh(x @ w + np.arange(40.0) ** 2 / 999) * table[rows])


def test_lengths_may_alternate_under_graphs_and_guesses(cupy, monkeypatch):
    gradient, parameters = (
        jitgrad.grad(loss, (0, 1)),
        (rng.normal(size=(90, 40)), rng.normal(size=(40, 40)) / 6),
    )
    batches = [(rng.normal(size=(n, 40)), rng.integers(90, size=n)) for n in (100, 110, 170, 75)]
    calls = [[cupy.asarray(x) for x in (*parameters, *batch)] for batch in batches]
    expected = [gradient(*parameters, *batch) for batch in batches]
    gradient(*calls[0]), gradient(*calls[1])
    monkeypatch.delattr(launch, "launch_step")
    for turn in [2, 3] * 6 + [1] * 6 + [0, 2]:
        for found, wanted in zip(gradient(*calls[turn]), expected[turn], strict=True):
            assert_allclose(found.get(), wanted, atol=1e-11)
