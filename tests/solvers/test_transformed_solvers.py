"""Solvers under the other transformations."""

import numpy as np
import pytest
from comparisons import POINT
from scipy.integrate import odeint, quad
from scipy.optimize import fsolve

import jitgrad

# Each is exp(-p[0] * p[1]).
DECAYS = {
    "fsolve": lambda p: fsolve(lambda x: [np.log(x[0]) + x[1] * p[0], x[1] - p[1]], [0.1, 1], xtol=1e-12)[0],
    "quad": lambda p: quad(lambda x: p[0] * np.exp(-p[0] * x), p[1], np.inf)[0],
    "odeint": lambda p: odeint(lambda y, t: -p[0] * y, 1, [0, p[1]])[1, 0],
}


@pytest.mark.parametrize("name", DECAYS)
def test_hessian_and_batch(name, interpreted):
    decay, (a, b) = DECAYS[name], POINT
    curvature = np.exp(-a * b) * np.array([[b * b, a * b - 1], [a * b - 1, a * a]])
    np.testing.assert_allclose(jitgrad.hessian(decay)(POINT), curvature, rtol=1e-5)
    points = np.array([POINT, POINT / 2])
    slopes = -points[:, ::-1] * np.exp(-points.prod(axis=1, keepdims=True))
    np.testing.assert_allclose(jitgrad.vmap(jitgrad.grad(decay))(points), slopes, rtol=1e-6)
