"""Iterative solvers and `eigsh`, on operators and on matrices that are too large to write out."""

import warnings

import numpy as np
import pytest
from comparisons import POINT, assert_like_scipy, count_traces
from scipy import sparse
from scipy.sparse import linalg
from scipy.sparse.linalg import LinearOperator, aslinearoperator, eigsh

import jitgrad

pytestmark = pytest.mark.filterwarnings("error::jitgrad.PerformanceWarning")
SIZE = 240
RAMP = np.linspace(1, 2, SIZE)
LOAD = np.cos(7 * RAMP)


def matrix(p, drift=0.0):
    return sparse.diags(
        [-p[1] - drift, 2 * p[1] + p[0] * RAMP, drift - p[1]], [-1, 0, 1], shape=(SIZE, SIZE)
    ).tocsc()


def operator(p, drift=0.0):
    def product(v, drift=drift):
        padded = np.pad(v, 1)
        return (2 * p[1] + p[0] * RAMP) * v - (p[1] + drift) * padded[:-2] + (drift - p[1]) * padded[2:]

    return LinearOperator((SIZE, SIZE), product, lambda v: product(v, -drift), dtype=float)


def exactly(drift):
    return lambda p: linalg.spsolve(matrix(p, drift * p[0]), LOAD * p[1]) @ RAMP


@pytest.mark.parametrize(
    "name", ["cg", "minres", "bicg", "bicgstab", "cgs", "gcrotmk", "gmres", "lgmres", "qmr", "tfqmr"]
)
def test_each_method_on_an_operator(name, interpreted):
    drift, solve = 0 if name in ("cg", "minres") else 0.4, getattr(linalg, name)

    def found(p):
        return solve(operator(p, drift * p[0]), LOAD * p[1], rtol=1e-11)[0] @ RAMP

    assert_like_scipy(found, value=1e-8, exact=exactly(drift))


FACTORS = linalg.spilu(matrix(POINT + 0.1, 0.5))
FIXED = LinearOperator((SIZE, SIZE), FACTORS.solve, dtype=float)
PRECONDITIONERS = {
    "a matrix": lambda A: sparse.diags(1 / A.diagonal()),
    "a function": lambda A: LinearOperator(A.shape, lambda v: v / A.diagonal()),
    "incomplete factors": lambda A: LinearOperator(A.shape, linalg.spilu(A, drop_tol=0.3).solve),
    "factors": lambda A: LinearOperator(A.shape, linalg.splu(A).solve),
    "factors from outside": lambda A: LinearOperator(A.shape, lambda v: FACTORS.solve(v)),
    "an operator from outside": lambda A: FIXED,
}


@pytest.mark.parametrize("name", PRECONDITIONERS)
def test_preconditioners(name, interpreted):
    def found(p):
        A = matrix(p, 0.4 * p[0])
        x, info = linalg.gmres(A, LOAD * p[1], rtol=1e-11, restart=30, M=PRECONDITIONERS[name](A))
        return x @ RAMP + info

    assert_like_scipy(found, value=1e-8, exact=exactly(0.4))


def test_every_mode_and_order(interpreted):
    def found(p):
        return linalg.bicgstab(operator(p, 0.4 * p[0]), LOAD * p[1], rtol=1e-12)[0] @ RAMP

    curvature = jitgrad.hessian(exactly(0.4))(POINT)
    np.testing.assert_allclose(jitgrad.hessian(found)(POINT), curvature, rtol=1e-7)
    twice = jitgrad.grad(lambda p: jitgrad.grad(found)(p)[0])
    np.testing.assert_allclose(twice(POINT), curvature[0], rtol=1e-7)


def test_compiled_and_not_traced_again(device, monkeypatch):
    def found(d):
        A = LinearOperator((len(d), len(d)), lambda v: d * v, dtype=float)
        return linalg.cg(A, np.ones(len(d)), rtol=1e-12)[0].sum()

    slope, traces = jitgrad.grad(found, device=device), count_traces(monkeypatch)
    for d in (RAMP, RAMP + 1):
        np.testing.assert_allclose(slope(d), -1 / d**2, rtol=1e-9)
    assert len(traces) == 1


def test_a_shift_and_complex_numbers(interpreted):
    def shifted(p):
        return linalg.minres(operator(p), LOAD, shift=p[0] / 2, rtol=1e-13)[0] @ RAMP

    def waves(p):
        return abs(linalg.gmres(matrix(p, 0.3) + 1j * p[0] * sparse.eye(SIZE), LOAD, rtol=1e-13)[0] @ RAMP)

    for found in (shifted, waves):
        assert_like_scipy(found, value=1e-9, gradient=1e-6)


def test_the_algebra_of_operators(interpreted):
    def found(p):
        A, B = operator(p, 0.3), aslinearoperator(matrix(p * p, 0.2))
        C = 2 * A.T @ B - A / p[0] + B.H**2 * p[1]
        return RAMP @ C.matvec(LOAD) + (LOAD @ C)[3] + C.rmatvec(LOAD)[0] + (B @ np.outer(LOAD, p)).sum()

    assert_like_scipy(found)


def test_an_operator_from_outside_reads_what_is_current(interpreted):
    weights = RAMP.copy()
    A = LinearOperator((SIZE, SIZE), lambda v: weights * v, dtype=float)
    slope = jitgrad.grad(lambda b: linalg.cg(A, b, rtol=1e-12)[0].sum())
    for _ in range(2):
        weights += 1
        np.testing.assert_allclose(slope(LOAD), 1 / weights, rtol=1e-9)


def test_a_subclass(interpreted):
    class Scaling(LinearOperator):
        def __init__(self, weights):
            super().__init__(float, (SIZE, SIZE))
            self.weights = weights

        def _matvec(self, v):
            return self.weights * v

    slope = jitgrad.grad(lambda d: linalg.cg(Scaling(d), LOAD, rtol=1e-12)[0].sum())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", jitgrad.PerformanceWarning)
        np.testing.assert_allclose(slope(RAMP), -LOAD / RAMP**2, rtol=1e-8)


def summary(values, vectors):
    return values @ np.arange(1, 4) + np.sum((RAMP**3 @ vectors) ** 2) / 100


def mass(p):
    return sparse.diags(1 + RAMP / p[1]).tocsc()


def lowest(p):
    scale = 1 / np.sqrt(1 + RAMP / p[1])
    values, vectors = np.linalg.eigh(scale[:, None] * matrix(p).toarray() * scale)
    return summary(values[:3], scale[:, None] * vectors[:, :3])


def highest(p):
    values, vectors = np.linalg.eigh(matrix(p).toarray())
    return summary(values[-3:], vectors[:, -3:])


def by_inverse(p):
    inverse = LinearOperator((SIZE, SIZE), linalg.splu(matrix(p)).solve, dtype=float)
    return summary(*eigsh(operator(p), 3, mass(p), sigma=0, OPinv=inverse))


SPECTRA = {
    "shift-invert": (lambda p: summary(*eigsh(matrix(p), 3, mass(p), sigma=0)), lowest),
    "an operator": (lambda p: summary(*eigsh(operator(p), 3, which="LA")), highest),
    "the user's inverse": (by_inverse, lowest),
}


@pytest.mark.parametrize("name", SPECTRA)
def test_eigenpairs(name, interpreted):
    found, exact = SPECTRA[name]
    assert_like_scipy(found, value=1e-9, gradient=1e-6, exact=exact)


@pytest.mark.slow
def test_the_curvature_of_eigenpairs(interpreted):
    found, exact = SPECTRA["shift-invert"]
    np.testing.assert_allclose(jitgrad.hessian(found)(POINT), jitgrad.hessian(exact)(POINT), rtol=1e-6)


def test_repeated_eigenvalues(interpreted):
    """The second and third modes of a square drum have one frequency."""
    line = sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(16, 16))
    drum, load = sparse.kronsum(line, line).tocsc(), np.cos(np.arange(256.0) ** 2 / 900)

    def response(values, vectors):
        return np.sum(values) + np.sum((load @ vectors) ** 2)

    def dense(d):
        values, vectors = np.linalg.eigh(drum.toarray() + np.diag(d))
        return response(values[:3], vectors[:, :3])

    found = jitgrad.grad(lambda d: response(*eigsh(drum + sparse.diags(d), 3, sigma=0)))(np.zeros(256))
    np.testing.assert_allclose(found, jitgrad.grad(dense)(np.zeros(256)), atol=1e-6)


def test_a_mode_of_a_long_string():
    n = 20_000
    shape = np.sqrt(2 / (n + 1)) * np.sin(np.pi * np.arange(1, n + 1) / (n + 1))
    line = sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(n, n)).tocsc()

    def mode(d):
        values, vectors = eigsh(line + sparse.diags(d), 1, sigma=0)
        return values[0], vectors[n // 4, 0] ** 2

    np.testing.assert_allclose(jitgrad.grad(lambda d: mode(d)[0])(np.zeros(n)), shape**2, atol=1e-10)
    tilt, step = np.linspace(-1, 1, n), 1e-10
    expected = (mode(step * tilt)[1] - mode(-step * tilt)[1]) / (2 * step)
    assert jitgrad.grad(lambda d: mode(d)[1])(np.zeros(n)) @ tilt == pytest.approx(expected, rel=1e-4)
