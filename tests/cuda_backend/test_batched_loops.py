"""Loops over many independent rows, whose carries stay in each thread's registers."""

import numpy as np
import optree
import pytest

import jitgrad


def oscillators(rate, start, forces):
    def step(state, force):
        x, v = state
        return (x + 0.1 * v, v + 0.1 * (force - rate * np.sin(x))), x * v

    (x, v), powers = jitgrad.scan(step, (start, np.zeros_like(start)), forces)
    return np.sum(x * x + v) + np.sum(powers)


def rotations(rate, start, forces):
    """Its carry has an axis within each row, which a step reads in another order than it writes."""
    state = np.stack([start, rate, start * rate], 1)
    for force in forces:
        state = np.tanh(state[:, ::-1] * rate[:, None] + force[:, None])
    return np.sum(state * [1, 2, 3])


def exchanged(rate, start, forces):
    (a, b), _ = jitgrad.scan(
        lambda pair, force: ((pair[1] * rate + force, pair[0]), None), (start, rate), forces
    )
    return np.sum(a * np.cos(b))


@pytest.mark.parametrize(
    ("loss", "rows", "steps"),
    [(oscillators, 301, 37), (oscillators, 64, 2), (rotations, 257, 21), (exchanged, 99, 18)],
    ids=lambda x: getattr(x, "__name__", x),
)
def test_the_gpu_agrees_with_the_cpu(cupy, loss, rows, steps):
    rng = np.random.default_rng(0)
    arguments = rng.random(rows), rng.random(rows), rng.normal(size=(steps, rows))
    function = jitgrad.value_and_grad(loss, (0, 1, 2))
    on_gpu = [cupy.asarray(x) for x in arguments]
    for found, expected in zip(
        *map(optree.tree_leaves, (function(*on_gpu), function(*arguments))), strict=True
    ):
        np.testing.assert_allclose(found.get(), expected, rtol=1e-10, atol=1e-13)
    nests = [nest for kernel in jitgrad.explain(function, *on_gpu).kernels for nest in kernel.nests]
    assert any(nest.redirected for nest in nests)
