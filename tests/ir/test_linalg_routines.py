import numpy as np
import pytest
from graphs import assert_slopes_match_differences, gradients, graph_of, run, run_on, total

from jitgrad.ir.arithmetic import cast
from jitgrad.ir.graph import ordered
from jitgrad.ir.library import CALL
from jitgrad.ir.routines import factorisation
from jitgrad.ir.routines.linalg import inverse, slogdet, solve

KINDS = ["general", "positive", "indefinite", "complex"]
SHAPES = [(1, 1), (5, 5), (2, 3, 4, 4), (2, 50, 50)]


def system(kind, shape):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=shape), rng.normal(size=(*shape[:-1], 2))
    if kind == "complex":
        return a + 1j * rng.normal(size=shape), b + 1j
    return {"general": a, "positive": a @ a.mT + np.eye(shape[-1]), "indefinite": a + a.mT}[kind], b


@pytest.mark.parametrize("shape", [*SHAPES, (0, 0), (0, 3, 3)])
@pytest.mark.parametrize("kind", KINDS)
def test_values_are_numpys(kind, shape):
    a, b = system(kind, shape)
    got = run(lambda a, b: [*solve(a, b), *inverse(a), *slogdet(a)], a, b)
    wanted = [np.linalg.solve(a, b), False, np.linalg.inv(a), False, *np.linalg.slogdet(a)]
    for one, other in zip(got, wanted, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-8, strict=True)


@pytest.mark.parametrize("shape", SHAPES[1:3])
@pytest.mark.parametrize("kind", KINDS)
def test_derivatives(kind, shape):
    def everything(a, b):
        sign, log_size = slogdet(a)
        x = solve(a, b)[0]
        return total(x * x) + total(inverse(a)[0]) + total(sign * cast(log_size, a.dtype))

    assert_slopes_match_differences(everything, *system(kind, shape), order=3, rtol=1e-4)


@pytest.mark.parametrize(
    "a", [[[1.0, 3.0], [2.0, 6.0]], [[2.0, 2.0], [2.0, 2.0]], [np.eye(2), np.zeros((2, 2))]]
)
def test_a_singular_matrix_is_reported_not_raised(a):
    _, singular, _, also, sign, log_size = run(
        lambda a: [*solve(a, a), *inverse(a), *slogdet(a)], np.array(a)
    )
    assert singular and also
    np.testing.assert_array_equal([sign, log_size], np.linalg.slogdet(a))


def test_compiled(device):
    matrices = [system(kind, shape)[0] for kind in KINDS for shape in SHAPES[1:3]] + [np.full((2, 2), 2.0)]

    def everything(*nodes):
        regular = [y for a in nodes[:-1] for y in (solve(a, a * a)[0], inverse(a)[0], *slogdet(a))]
        slopes = [gradients(solve(a, a * a)[0], a)[0] for a in nodes[:-1]]
        return [*regular, *slopes, inverse(nodes[-1])[1], *slogdet(nodes[-1])]

    for got, wanted in zip(run_on(device, everything, *matrices), run(everything, *matrices), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-9, atol=1e-12, strict=True)


def test_single_precision_is_solved_as_accurately_as_by_numpy():
    a = (1 / (1 + np.add.outer(np.arange(6), np.arange(6)))).astype(np.float32)
    np.testing.assert_allclose(run(lambda a: inverse(a), a)[0], np.linalg.inv(a), rtol=1e-6, strict=True)


def test_a_matrix_is_factored_once():
    def likelihood(a, b):
        y = total(b * solve(a, b)[0]) + slogdet(a)[1] + total(inverse(a)[0])
        return [y, *gradients(y, a, b)]

    calls = [
        node for node in ordered(graph_of(likelihood, *system("general", (5, 5))).roots) if node.op is CALL
    ]
    assert sorted(node.attrs.routine.name for node in calls) == [
        "factor",
        "inverse_transpose",
        "solve",
        "solve",
    ]


@pytest.mark.parametrize("kind", KINDS)
def test_cholesky_is_for_positive_definite_matrices(kind):
    a, _ = system(kind, (5, 5))
    pivots = np.empty(5, np.int32)
    factorisation.factor(np, [np.empty((), a.dtype), np.empty(()), np.empty_like(a), pivots], a)
    assert (pivots[0] == factorisation.CHOLESKY) == (kind == "positive")
