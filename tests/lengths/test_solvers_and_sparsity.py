"""Sparse derivatives and solvers are right at each length of an axis that changes between calls."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, linalg, optimize, sparse

import jitgrad

LENGTHS = [20, 29, 41, 17, 29, 3]


def chain(x):
    total = 0.0
    for i in range(1, len(x)):
        total += np.sin(x[i] * x[i - 1])
    return total


def recurrence(x):
    out = np.zeros(len(x))
    for i in range(1, len(x)):
        out[i] = out[i - 1] * 0.5 + x[i] ** 2 if i % 3 else x[i]
    return out


def drawn(n):
    rng = np.random.default_rng(n)
    return rng.uniform(0.5, 1.5, n), rng.integers(n, size=(2, 2 * n))


DERIVED = {
    "stencil": (jitgrad.jacobian, lambda x, _: np.diff(x**3, 2) * len(x)),
    "ring": (jitgrad.jacobian, lambda x, _: np.append(x * np.roll(x, 1), np.mean(x**2))),
    "edges": (jitgrad.jacobian, lambda x, edges: np.hypot(*x[edges])),
    "halves": (jitgrad.jacobian, lambda x, _: x[: len(x) // 2] * x[::-1][: len(x) // 2]),
    "recurrence": (jitgrad.jacobian, lambda x, _: recurrence(x)),
    "energy": (jitgrad.hessian, lambda x, edges: np.mean(np.hypot(*x[edges]) ** 3)),
    "chain": (jitgrad.hessian, lambda x, _: chain(x)),
}


@pytest.mark.parametrize("name", DERIVED)
def test_sparse_derivatives(interpreted, name):
    derive, function = DERIVED[name]
    found = derive(function, sparse=True)
    for n in LENGTHS:
        assert_allclose(found(*drawn(n)).toarray(), derive(function)(*drawn(n)), atol=1e-12, strict=True)


def test_only_the_data_of_a_sparse_jacobian_change_in_length(put):
    def residuals(w, group, y):
        return np.exp(w[group]) - y

    found, w = jitgrad.jacobian(residuals, sparse=True), np.arange(5.0)
    for n in LENGTHS[:4]:
        y, (group, _) = drawn(n)
        matrix = found(put(w), put(group[:n] % 5), put(y))
        assert_allclose(
            (matrix if sparse.issparse(matrix) else matrix.get()).toarray(), np.diag(np.exp(w))[group[:n] % 5]
        )


def decay(t, a, b):
    return a * np.exp(-b * t)


def newton_step(y, t):
    slopes = jitgrad.jacobian(lambda u: u**3 + 0.1 * np.roll(u, 1) * t, sparse=True)(y)
    return sparse.linalg.spsolve(slopes, t)


def smoothing(y):
    return sparse.linalg.LinearOperator((len(y),) * 2, lambda u: (3 + y) * u - np.roll(u, 1) - np.roll(u, -1))


CENTRAL = {"jac": "3-point", "tol": 1e-14}
TIGHT = {"jac": "3-point", "xtol": 1e-14, "ftol": 1e-14, "gtol": 1e-14}
SOLVED = {
    "minimize": lambda y, t: optimize.minimize(
        lambda w: np.mean(np.cosh(w[0] + w[1] * t - y)), np.zeros(2), **CENTRAL
    ).x,
    "bounded": lambda y, t: optimize.minimize(
        lambda u: np.sum((u - y) ** 2 + np.diff(u, append=1) ** 2), t, bounds=optimize.Bounds(0, 1.1), tol=0,
        jac=lambda u: 2 * (u - y) - 2 * np.diff(np.diff(u, append=1), prepend=0),
    ).x,
    "least_squares": lambda y, t: optimize.least_squares(lambda w: decay(t, *w) - y, [1, 0], **TIGHT).x,
    "curve_fit": lambda y, t: optimize.curve_fit(decay, t, y, [1, 0], method="trf", **TIGHT)[1],
    "length alone": lambda y, t: optimize.root(lambda u: u**3 + u * len(y) - y[0], [1.0], method="lm").x,
    "fsolve": lambda y, t: optimize.fsolve(lambda u: u**3 + u + np.mean(u) - y, t, xtol=1e-11),
    "root": lambda y, t: optimize.root(lambda u: u**3 + u + np.mean(u) - y, t, method="lm", tol=1e-13).x,
    "nnls": lambda y, t: optimize.nnls(np.stack([t, 1 - t, np.sin(9 * t)], 1), y)[0],
    "cg": lambda y, t: sparse.linalg.cg(smoothing(y), t, rtol=1e-13)[0],
    "solve_banded": lambda y, t: linalg.solve_banded((1, 1), np.stack([t, 3 + y, y]), t),
    "newton step": newton_step,
    "stiff": lambda y, t: integrate.solve_ivp(
        lambda _, u: np.roll(u, 1) - y * u**2, (0, 0.1), t, "BDF", rtol=1e-7, atol=1e-8
    ).y[:, -1],
}  # fmt: skip


@pytest.mark.parametrize("name", SOLVED)
def test_solvers(interpreted, name):
    def loss(y, t):
        return np.sum(np.sin(SOLVED[name](y, t)))

    compiled = jitgrad.value_and_grad(loss)
    for n in [20, 29, 41, 17]:
        y, t = drawn(n)[0], np.linspace(0, 1, n)
        (value, slope), direction = compiled(y, t), np.cos(7 * t)
        up, down = (loss(y + h * direction, t) for h in (1e-4, -1e-4))
        assert_allclose([value, slope @ direction], [loss(y, t), (up - down) / 2e-4], rtol=3e-4, atol=1e-7)
