"""Jumps that move with the parameters, against solutions in closed form."""

import numpy as np
import pytest
from scipy.integrate import quad, solve_ivp

import jitgrad

TIGHT = {"rtol": 1e-9, "atol": 1e-11}
DOSES = np.linspace(1, 2, 12)


def end_of(field, y0):
    return solve_ivp(field, (0, 3), y0, **TIGHT).y[:, -1]


def dosed(t, times):
    rate = 0.0
    for k in range(len(DOSES)):
        if t > times[k]:
            rate += DOSES[k]
    return rate


def test_jumps_in_a_loop_of_the_callback():
    times = np.linspace(0.2, 2.7, 12)
    times[5] = times[4]
    found = jitgrad.grad(lambda p: end_of(lambda t, y: dosed(t, p) - y, [0.0])[0])(times)
    np.testing.assert_allclose(found, -DOSES * np.exp(times - 3), rtol=1e-5)


@pytest.mark.slow
def test_jumps_in_a_loop_of_an_integrand():
    times = np.linspace(0.2, 2.7, 12)
    found = jitgrad.grad(lambda p: quad(lambda t: dosed(t, p) * t, 0, 3, limit=900, epsrel=1e-4)[0])(times)
    np.testing.assert_allclose(found, -DOSES * times, rtol=1e-6)


@pytest.mark.slow
def test_jumps_at_one_time_each_get_their_own_share():
    def loss(p):
        def field(t, y):
            pumps = (2.0 if t < p[0] else 0.0) + 5.0 * (t >= p[1]) + 7.0 * (t >= p[0]) + 11.0 * (t > 1.0)
            return [pumps - y[0], 1.0 if y[1] < p[2] else 3.0]

        return end_of(field, [0.0, 0.0]).sum()

    gradient, decay = jitgrad.grad(loss), np.exp(-2)
    np.testing.assert_allclose(gradient(np.ones(3)), [-5 * decay, -5 * decay, -2], rtol=1e-5)
    np.testing.assert_allclose(gradient(np.array([1, 2, 0.5])), [-5 * decay, -5 * np.exp(-1), -2], rtol=1e-5)


@pytest.mark.slow
def test_jumps_at_the_ends_of_steps_and_at_default_tolerances():
    def loss(p):
        def field(t, y):
            return 2.0 * (t <= p[0]) + 5.0 * np.floor(t / p[1]) - y

        return solve_ivp(field, (0, 3), [0.0], first_step=0.125, max_step=0.125).y[0, -1]

    gradient = jitgrad.grad(loss)
    for p in np.array([[1, 2], [2, 2], [0.93, 1.71]]):
        np.testing.assert_allclose(gradient(p), [2, -5] * np.exp(p - 3), rtol=2e-3)


@pytest.mark.slow
def test_second_derivatives_of_jumps_at_one_time():
    def loss(p):
        return end_of(lambda t, y: 2.0 * (t < p[0]) + 5.0 * (t > p[1]) - y, [0.0])[0]

    found = jitgrad.hvp(loss)(np.ones(2), np.array([1.0, 10.0]))
    np.testing.assert_allclose(found, np.array([2, -50]) * np.exp(-2), rtol=1e-5)


@pytest.mark.parametrize(
    ("rate", "expected"),
    [
        pytest.param(
            lambda t, p: DOSES[np.argmax(np.array([p[0], t, 2 * t - p[1]]))],
            [-1 / 11, -1 / 11],
            marks=pytest.mark.slow,
        ),
        pytest.param(
            lambda t, p: np.searchsorted(p[0] + p[1] * np.arange(-2, 20) / 4.5, t),
            [-7, -7 / 4.5],
            marks=pytest.mark.slow,
        ),
        (lambda t, p: np.argsort(np.r_[t, p[0], np.arange(5.0, 15)])[0], [-1, 0]),
    ],
    ids=["argmax", "searchsorted", "argsort"],
)
def test_an_index_that_jumps(rate, expected):
    found = jitgrad.grad(lambda p: end_of(lambda t, y: [rate(t, p)], [0.0])[0])(np.array([1.0, 2.0]))
    np.testing.assert_allclose(found, expected, rtol=1e-5)
