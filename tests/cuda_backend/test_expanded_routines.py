"""Routines that a GPU writes out in other nodes, in place of a visit to the host."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, sparse, special

import jitgrad
from jitgrad.backends.cuda.device import Limits
from jitgrad.backends.cuda.target import cuda_target
from jitgrad.ir.graph import Graph, ordered
from jitgrad.ir.interpreter import interpret
from jitgrad.ir.leaves import constant
from jitgrad.ir.library import CALL
from jitgrad.ir.routines import banded, host
from jitgrad.ir.routines.matrix_functions import _derivative, matrix_function
from jitgrad.schedule.prepare import lower

rng = np.random.default_rng(0)


def drawn(dtype, *shape):
    return (rng.normal(size=shape) + (1j * rng.normal(size=shape) if dtype == "D" else 0)).astype(dtype)


def both_ways(*nodes):
    """Their values as a GPU's graph has them, and as the library gives them."""
    expanded = lower(nodes, cuda_target(Limits(2, 1 << 16, 1 << 20, False, False)))
    assert not any(x.op is CALL and x.attrs.routine.expand for x in ordered(expanded))
    return zip(*(interpret(Graph((), tuple(roots)), []) for roots in (expanded, nodes)), strict=True)


@pytest.mark.parametrize(
    ("below", "above", "size", "dtype"),
    [
        (1, 1, 9, "d"),
        (2, 1, 8, "D"),
        (0, 2, 5, "d"),
        (3, 0, 6, "d"),
        (0, 0, 3, "d"),
        (3, 2, 2, "d"),
        (1, 1, 1, "d"),
    ],
)
def test_banded_loops_match_lapack(below, above, size, dtype):
    bands, rows = (
        drawn(dtype, below + above + 1, size),
        np.add.outer(np.arange(-above, below + 1), range(size)),
    )
    bands[(rows < 0) | (rows >= size)] = np.nan  # which lie outside the matrix
    bands, b, order = map(constant, (bands, drawn(dtype, size, 3), rng.permutation(size)))
    solutions = [
        banded._solve(bands, above, x, turned) for x in ([b], [order, b]) for turned in (False, True)
    ]
    for found, expected in both_ways(*banded._factored(bands, above), *solutions):
        assert_allclose(found, expected, rtol=1e-10, strict=True)


@pytest.mark.parametrize("lower", [False, True])
def test_definiteness_changes_where_the_least_eigenvalue_is_zero(lower):
    bands, flags = drawn("D", 3, 7), []
    bands[lower - 1] = 0
    for margin in (-1e-6, 1e-6):
        bands[lower - 1] += margin - linalg.eigvals_banded(bands, lower)[0]
        flags.append(banded.is_indefinite(constant(bands), lower=lower))
    assert list(both_ways(*flags)) == [(True, True), (False, False)]


@pytest.mark.parametrize("dtype", "fdD")
def test_exponentials_of_a_stack_match_scipy(dtype):
    a = drawn(dtype, 5, 4, 4) * np.array([0, 1e-9, 1, 8, np.inf], dtype)[:, None, None]
    a, direction = constant(a), constant(1e6 * drawn(dtype, 5, 4, 4))
    for found, expected in both_ways(matrix_function("expm", a)[0], _derivative("expm", a, direction)):
        size = np.abs(expected).max(axis=(1, 2), keepdims=True)
        with np.errstate(invalid="ignore"):  # the last matrix is all NaN
            assert_allclose(found / size, expected / size, atol=300 * np.finfo(dtype).eps, strict=True)


@pytest.mark.parametrize(("fast", "slow"), [(1e12, 1.0), (2000.0, 0.0), (600.0, 100.0)])
def test_an_exponential_keeps_slow_rates_and_tiny_entries(fast, slow):
    ((found, _),) = both_ways(matrix_function("expm", constant(np.array([[-fast, fast], [0, -slow]])))[0])
    first, second = np.exp([-fast, -slow])
    assert_allclose(found, [[first, fast * (second - first) / (fast - slow)], [0, second]], rtol=1e-12)


def stepped(bands, b):
    return jitgrad.scan(lambda x, _: (linalg.solve_banded((1, 1), bands, x), 0), b, np.zeros(20))[0] ** 2


def sparse_solution(values, b):
    rows = np.arange(values.shape[1])
    places = np.tile(rows, 3), np.concatenate([rows, (5 * rows + 1) % len(rows), rows])
    return sparse.linalg.spsolve(sparse.csc_array((values.ravel(), places)), b) ** 2


def elliptic(m, x):
    return special.ellipj(x, m)[1] + special.sici(x)[1] + abs(special.loggamma(x + 1j * m))


@pytest.mark.parametrize(
    ("function", "first", "second"),
    [
        (stepped, drawn("d", 3, 12) + np.c_[[0, 3, 0]], drawn("d", 12, 40)),
        (sparse_solution, drawn("d", 3, 12), drawn("d", 12)),
        (lambda a, b: linalg.expm(a) * b, 2 * drawn("d", 3, 3, 3), drawn("d", 3)),
        pytest.param(
            lambda a, b: linalg.expm(a) * b, drawn("d", 40, 40), drawn("d", 40), marks=pytest.mark.slow
        ),
    ],
    ids=["banded", "sparse", "expm", "large expm"],
)
def test_gradients_stay_on_the_gpu(cupy, function, first, second, monkeypatch):
    gradient = jitgrad.grad(lambda *arrays: function(*arrays).sum(), (0, 1))
    expected = gradient(first, second)
    monkeypatch.delattr(host, "on_host")
    for found, wanted in zip(gradient(cupy.asarray(first), cupy.asarray(second)), expected, strict=True):
        assert_allclose(found.get(), wanted, atol=1e-11 * np.abs(wanted).max())


def test_a_singular_band_matrix_raises_on_the_gpu(cupy):
    solve = jitgrad.jit(lambda bands: linalg.solve_banded((1, 1), bands, bands[0]))
    with pytest.raises(linalg.LinAlgError):
        solve(cupy.ones((3, 2)))


def test_special_functions_that_cupy_has_are_its_own(cupy, monkeypatch):
    m, x = rng.random((2, 9))
    monkeypatch.delattr("jitgrad.ir.special.library.on_host")
    assert_allclose(jitgrad.jit(elliptic)(cupy.asarray(m), cupy.asarray(x)).get(), elliptic(m, x), rtol=1e-12)
