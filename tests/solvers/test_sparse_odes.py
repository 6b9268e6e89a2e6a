"""Large stiff systems, whose steps solve with a sparse Jacobian."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, linalg, sparse

import jitgrad
from jitgrad.ir.routines.sparse_lu import Pattern
from jitgrad.libraries.scipy.solvers.ode.sparse import solver_on
from jitgrad.tracer import Tracer, as_node

rng = np.random.default_rng(0)
TIGHT = {"rtol": 1e-7, "atol": 1e-9}


def banded(size, *offsets):
    return sparse.diags_array([rng.normal(size=size - abs(k)) for k in offsets], offsets=offsets)


def mesh(side):
    return sparse.kronsum(banded(side, -1, 0, 1), banded(side, -1, 0, 1), format="csr")


PATTERNS = {
    "tridiagonal": lambda: banded(90, -1, 0, 1),
    "diagonal": lambda: banded(90, 0),
    "two species": lambda: banded(90, -45, -1, 0, 1, 2, 45),
    "a ring": lambda: banded(90, -89, -1, 0, 1, 89),
    "scattered": lambda: banded(200, 0) + sparse.random_array((200, 200), density=0.03, rng=rng),
    "a mesh": lambda: mesh(30),
    "one full row": lambda: banded(90, 0) + sparse.eye_array(90, 1) @ sparse.csr_array(np.ones((1, 90))),
}


@pytest.mark.parametrize("name", PATTERNS)
def test_solves_on_a_pattern(name):
    """Rows are exchanged for the matrix as it is drawn, but not once its diagonal is large."""
    matrix = sparse.csr_array(PATTERNS[name]())
    matrix.eliminate_zeros()
    (rows, columns), b = (x.astype(np.int64) for x in matrix.tocoo().coords), rng.normal(size=matrix.shape[0])
    solve = solver_on(rows, columns, len(b))

    @jitgrad.jit
    def solved(values, b):
        x, pullback = jitgrad.vjp(lambda *given: Tracer(solve(*map(as_node, given))), values, b)
        return x, *pullback(b)

    for shift in (0, 30):
        values = matrix.data + shift * (rows == columns)
        x, slopes, y = solved(values, b)
        shifted = sparse.csr_array((values, (rows, columns)))
        assert_allclose([shifted @ x, shifted.T @ y], [b, b], atol=1e-12 if shift else 1e-7)
        assert_allclose(slopes, -y[rows] * x[columns], rtol=1e-6)
    assert not np.isfinite(solved(np.where(rows == 3, 0, values), b)[0]).all()


def test_a_mesh_is_factored_without_superlu(monkeypatch):
    side, line = 30, np.sin(np.pi * np.arange(1, 31) / 31)
    start, decay = np.outer(line, line).ravel(), 0.1 * 8 * np.sin(np.pi / 62) ** 2

    def field(t, y, rate):
        u = np.pad(y.reshape(side, side), 1)
        return rate * ((u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]).ravel() - 4 * y)

    def left(rate):
        end = integrate.solve_ivp(field, (0, 0.1), start, "BDF", [0.1], args=(rate,), **TIGHT).y[:, 0]
        return end @ start / (start @ start)

    monkeypatch.delattr(Pattern, "solve")
    assert_allclose(jitgrad.jvp(left, (500.0,), (1.0,)), np.exp(-500 * decay) * np.array([1, -decay]), 1e-6)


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
