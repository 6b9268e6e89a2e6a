"""Solvers whose functions have inexact Jacobians, jumps or kinks, and searches that do not finish."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import bisect, brentq, fsolve, minimize_scalar, newton
from scipy.sparse.linalg import cg

import jitgrad


def test_a_stiff_solver_keeps_its_tolerance_where_the_field_stops_gradients():
    @jitgrad.jit
    def decayed(rate):
        def field(t, y):
            return -rate * jitgrad.stop_gradient(y)

        return solve_ivp(field, (0, 1), [1.0], "Radau", jac=[[-rate]], rtol=1e-6, atol=1e-12).y[0, -1]

    np.testing.assert_allclose(decayed(5.0), np.exp(-5), rtol=3e-6)


def test_a_stiff_solver_keeps_its_tolerance_under_an_inexact_rule():
    cube = jitgrad.custom_jvp(lambda y: y**3)
    cube.defjvps(lambda t, result, y: t * y**2)

    def summed(rate):
        def field(t, y):
            stopped = sum(0.1 * jitgrad.stop_gradient(y[1]) for _ in range(10))
            return [-rate * cube(y[0]), -1e5 * ((y[1] + stopped) / 2 - rate * t)]

        return solve_ivp(field, (0, 1), [1.0, 0.0], "Radau", rtol=1e-6, atol=1e-9).y[:, -1].sum()

    # The rules make the first slope obey s' = -y**2 * (rate * s + y), and double the second.
    expected = 9**-0.5 + 4 * (1 - 1e-5), -np.log(9) / 24 + 2 * (1 - 2e-5)
    np.testing.assert_allclose(jitgrad.value_and_grad(summed)(4.0), expected, rtol=1e-6)


def test_a_rough_jacobian_does_not_reach_the_gradient_of_a_root(interpreted):
    slope = jitgrad.grad(lambda p: fsolve(lambda x: x**3 + x - p, [1.2], fprime=lambda x: [[6.0]])[0])
    np.testing.assert_allclose(slope(2.0), 0.25, rtol=1e-7)


def arrival(p):
    def has_passed(t, y):
        return np.sign(y[0] - p)

    return solve_ivp(lambda t, y: [2.0], (0, 1), [0.0], events=has_passed).t_events[0][0]


def least_deviation(p, **options):
    return minimize_scalar(lambda t: np.sum(abs(t - p * np.array([0.5, 2, 3]))) + 0.1 * t * t, **options)


@pytest.mark.parametrize(
    ("function", "slope"),
    [
        (lambda p: bisect(lambda t: np.mean(t > p * np.array([0.5, 2, 3])) - 0.5, 0, 5), 2),
        (lambda p: brentq(lambda t: np.floor(t - p) + 0.5 + 0.1 * t, 0, 1.5), 1),
        (lambda p: brentq(lambda t: 0.1 * (t - p) + np.sign(t - 1), 0, 1.5), 0),
        (lambda p: brentq(lambda t: 2 * t - p if t > 0.35 else 2 * t - p + 0 * t, 0, 1.5), 0.5),
        (lambda p: least_deviation(p).x, 2),
        (lambda p: least_deviation(p, bounds=(0, 5)).fun, 2.5 + 0.8 * 0.7),
        (arrival, 0.5),
        (lambda p: fsolve(lambda t: t * t + p, 1.0, full_output=True)[0][0], np.nan),
        (lambda p: newton(lambda t: t * t - p, 5.0, maxiter=2, disp=False), np.nan),
        (lambda p: cg(np.diag(p + np.arange(4.0)), np.ones(4), maxiter=2)[0][0], np.nan),
        (lambda p: cg(np.diag(p + np.arange(4.0)), np.ones(4), maxiter=4)[0][0], -(0.7**-2)),
    ],
)
def test_a_root_that_is_no_smooth_crossing(interpreted, function, slope):
    np.testing.assert_allclose(jitgrad.grad(function)(0.7), slope, rtol=1e-5)
