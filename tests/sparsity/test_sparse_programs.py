"""Sparse derivatives as compiled code, on each device, and what they cost."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import jitgrad
from bench import sparse as problems
from jitgrad import hessian, jacobian, jvp
from jitgrad.sparsity import forward
from jitgrad.sparsity.colouring import colours_of

rng = np.random.default_rng(0)


def arrow(x):
    return np.append(x[0] * x[1:] ** 2, np.sum(np.sin(x * np.mean(x))))


def test_the_result_is_on_the_device_of_the_arguments(device, put):
    x = rng.normal(size=40)
    found = jacobian(arrow, sparse=True)(put(x))
    assert found.format == "csr" and type(found.data) is type(put(x))
    assert_allclose((found.get() if device == "cuda" else found).toarray(), jacobian(arrow)(x))


def test_a_result_belongs_to_the_caller():
    found, x = jacobian(lambda x: 2 * x[::-1], sparse=True), np.ones(30)
    for _ in range(3):
        matrix = found(x)
        assert np.array_equal(matrix.toarray(), 2 * np.eye(30)[::-1])
        matrix.data[:] = matrix.indices[:] = matrix.indptr[:] = 0


@pytest.mark.parametrize("is_coloured", [False, True])
def test_memory_is_linear_with_a_dense_row_and_a_dense_column(is_coloured, monkeypatch):
    if is_coloured:
        monkeypatch.setattr(forward, "_RULES", {})
    x, found = np.linspace(1, 2, 30_000), jacobian(arrow, sparse=True)
    assert found(x).nnz == 3 * len(x) - 2
    assert_allclose(found(x) @ x, jvp(arrow, (x,), (x,))[1])
    assert jitgrad.explain(found, x).scratch_bytes < 200 * len(x)


def test_all_pairs_take_no_colours():
    """Each two columns share a row, so a colouring would have as many colours as there are columns."""
    x, found = rng.normal(size=300), jacobian(lambda x: np.sin(x[:, None] * x), sparse=True)
    assert found(x).nnz == 2 * 300**2 - 300
    assert jitgrad.explain(found, x).scratch_bytes < 32 * found(x).nnz


def test_a_band_takes_as_many_colours_as_it_is_wide():
    rows, columns = np.nonzero(abs(np.arange(50)[:, None] - np.arange(50)) <= 2)
    assert colours_of(rows, columns, 51).tolist() == [0, 1, 2, 3, 4] * 10 + [-1]


def test_least_squares_takes_it():
    def residuals(u):
        return np.diff(np.pad(u, 1), 2) - u + 0.1 * np.exp(-u)

    assert optimize.least_squares(residuals, np.zeros(2000), jacobian(residuals, sparse=True)).cost < 1e-12


@pytest.mark.parametrize(
    ("kind", "f", "size"), problems.PROBLEMS, ids=[x[1].__name__ for x in problems.PROBLEMS]
)
def test_the_benchmarks_agree_with_forward_mode(kind, f, size, interpreted):
    x, direction = rng.normal(size=(2, size))
    found = (jacobian if kind == "jacobian" else hessian)(f, sparse=True)(x)
    expected = jvp(f if kind == "jacobian" else jitgrad.grad(f), (x,), (direction,))[1]
    assert_allclose(found @ direction, expected, rtol=1e-8, atol=1e-8)
