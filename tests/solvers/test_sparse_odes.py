"""Large stiff systems, whose steps solve with a sparse Jacobian."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, linalg, sparse

import jitgrad
from jitgrad.ir.leaves import constant
from jitgrad.ir.routines.sparse_lu import Pattern

rng = np.random.default_rng(0)
TIGHT = {"rtol": 1e-7, "atol": 1e-9}


def banded(size, *offsets):
    return sparse.diags_array([rng.normal(size=size - abs(k)) for k in offsets], offsets=offsets)


PATTERNS = {
    "tridiagonal": lambda: banded(90, -1, 0, 1),
    "diagonal": lambda: banded(90, 0),
    "two species": lambda: banded(90, -45, -1, 0, 1, 2, 45),
    "scattered": lambda: banded(200, 0) + sparse.random_array((200, 200), density=0.03, rng=rng),
}


@pytest.mark.parametrize("name", PATTERNS)
def test_factors_on_a_pattern(name):
    matrix = PATTERNS[name]().tocoo()
    size = matrix.shape[0]
    pattern, b = Pattern(*(constant(x, np.int64) for x in matrix.coords), size), rng.normal(size=(size, 2))
    for scale in (1, 2):
        assert_allclose(scale * matrix @ pattern.solve(scale * matrix.data, b, False), b, atol=1e-7)
        assert_allclose(scale * matrix.T @ pattern.solve(scale * matrix.data, b, True), b, atol=1e-7)
    assert pattern.solve(np.where(matrix.row == 3, 0, matrix.data), b, False) is None


def test_ten_thousand_states():
    """The slowest mode of the heat equation decays at a known rate."""
    n = 10_000
    start = np.sin(np.pi * np.arange(1, n + 1) / (n + 1))
    options = {"t_eval": [0.1], "jac_sparsity": banded(n, -1, 0, 1), **TIGHT}

    def left(conductivity):
        def field(t, u):
            return conductivity * (n + 1) ** 2 * np.diff(np.pad(u, 1), 2)

        return integrate.solve_ivp(field, (0, 0.1), start, "BDF", **options).y[:, 0] @ start / (start @ start)

    assert_allclose(jitgrad.grad(left)(1.0), -0.1 * np.pi**2 * np.exp(-0.1 * np.pi**2), rtol=1e-5)
    assert jitgrad.explain(jitgrad.grad(left), 1.0).scratch_bytes < 100e6


def network(solve, size=70):
    """Flow along edges, which the test may edit, and the same by a matrix exponential."""
    edges = rng.integers(size, size=(2, 2 * size))

    def field(t, y, rates):
        flow = rates * (y[edges[0]] - y[edges[1]])
        return np.bincount(edges[1], flow, size) - np.bincount(edges[0], flow, size)

    def exactly(rates, start):
        matrix = jitgrad.jacobian(field, 1)(0.0, start, rates)
        return np.sum(np.sin(linalg.expm(0.5 * matrix) @ start))

    def solved(rates, start):
        return np.sum(np.sin(solve(field, start, rates)))

    return edges, solved, exactly, (np.exp(2 * rng.normal(size=2 * size)), rng.normal(size=size))


def by_radau(field, start, rates):
    return integrate.solve_ivp(field, (0, 0.5), start, "Radau", [0.5], args=(rates,), **TIGHT).y[:, 0]


@pytest.mark.slow
def test_a_network_whose_edges_change():
    edges, solved, exactly, point = network(by_radau)
    ours, theirs = (jitgrad.grad(f, (0, 1)) for f in (solved, exactly))
    for _ in range(2):
        assert_allclose(np.concatenate(ours(*point)), np.concatenate(theirs(*point)), atol=1e-6)
        edges[1] = np.roll(edges[1], 1)
    assert "solve_sparse" in jitgrad.explain(ours, *point).adjoint_ir


@pytest.mark.slow
def test_second_derivatives(device):
    _, solved, exactly, (rates, start) = network(by_radau)
    ours, theirs = (jitgrad.hvp(f, device=x) for f, x in ((solved, device), (exactly, "cpu")))
    assert_allclose(ours(rates, rates, start), theirs(rates, rates, start), atol=1e-5)


@pytest.mark.slow
def test_a_nonlinear_field_that_is_written_as_a_loop():
    def field(y, t, rate):
        change = np.zeros(len(y))
        for k in range(1, len(y) - 1):
            change[k] = rate * (y[k - 1] - 2 * y[k] + y[k + 1]) - y[k] ** 3
        return change

    def loss(rate):
        return integrate.odeint(field, np.linspace(0, 2, 80), [0, 3], (rate,), ml=1, mu=1)[1].sum()

    value, slope = jitgrad.jvp(loss, (2000.0,), (1.0,))
    assert_allclose([value, slope], [loss(2000.0), (loss(2002.0) - loss(1998.0)) / 4], rtol=1e-3)


def test_a_pattern_of_the_wrong_shape_is_refused(interpreted):
    def end(y):
        return integrate.solve_ivp(lambda t, y: -y, (0, 1), y, "BDF", jac_sparsity=np.eye(3)).y[0, -1]

    with pytest.raises(ValueError, match=r"`jac_sparsity` must have the shape \(2, 2\)"):
        jitgrad.grad(end)(np.ones(2))
