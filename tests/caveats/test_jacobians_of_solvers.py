"""A Jacobian that is passed to a solver may change its speed, but not its result."""

import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import fsolve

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
