"""Loops whose exit depends on what they compute, such as a derivative that is taken in their body."""

import numpy as np
import pytest
from rolled import graph_of, size_of

import jitgrad
from jitgrad import grad


def height(x):
    return -np.sum(np.cos(x))


SLOPES = {
    "grad": grad(height),
    "jvp": lambda x: np.array([jitgrad.jvp(height, (x,), (e,))[1] for e in np.eye(2)]),
    "vjp": lambda x: jitgrad.vjp(height, x)[1](1.0)[0],
    "hessian": lambda x: np.diag(jitgrad.hessian(lambda x: -np.sum(np.sin(x)))(x)),
    "vmap": jitgrad.vmap(grad(height)),
}


def descended(x, slope):
    while x[0] > 0.3:
        x = x - 0.1 * slope(x)
    return x[1]


@pytest.mark.parametrize("name", SLOPES)
def test_one_trace_serves_every_number_of_steps(name, interpreted):
    gradient, wanted = grad(lambda x: descended(x, SLOPES[name])), grad(lambda x: descended(x, np.sin))
    for start in (0.5, 0.9, 1.4):
        x = np.array([start, 2.0])
        np.testing.assert_allclose(gradient(x), wanted(x))
    assert len(gradient.dispatcher.variants) == 1


def argmin(f, x, rate=0.2):
    value, slope = f(x), grad(f)(x)
    while True:
        if np.linalg.norm(slope) <= 1e-4:
            return x
        y = x - rate * slope
        if (lower := f(y)) < value:
            x, value, slope = y, lower, grad(f)(y)
        else:
            rate /= 2


def test_descents_within_a_descent(interpreted):
    def saddle(centre):
        def payoff(p, q):
            return np.sum((p - centre) ** 2) - np.sum((q - 0.5 * p) ** 2) + np.sum(p) / 2

        def worst(p):
            return payoff(p, argmin(lambda q: -payoff(p, q), np.ones(2)))

        return argmin(worst, np.ones(2))

    compiled, centre = jitgrad.jit(saddle), np.array([2.0, -1.0])
    np.testing.assert_allclose(compiled(centre), centre - 0.25, atol=1e-4)
    assert size_of(graph_of(compiled, centre).roots) < 3000


def compounded(rate):
    balance = 1.0
    while balance < 2:
        balance *= 1 + rate
    return balance


def listed(rate):
    balances = [1.0]
    while balances[-1] < 2:
        balances.append(balances[-1] * (1 + rate))
    return np.max(balances)


@pytest.mark.parametrize("function", [compounded, listed])
def test_tapes_and_lists_grow_with_no_new_trace(function, device):
    gradient = grad(function, device=device)
    for rate in (3e-3, 1e-3, 1e-4, 0.1):
        steps = np.ceil(np.log(2) / np.log1p(rate))
        np.testing.assert_allclose(gradient(rate), steps * (1 + rate) ** (steps - 1))
    assert len(gradient.dispatcher.variants) == 2
