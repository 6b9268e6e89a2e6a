"""Smooth functions whose formulas have a kink or an arbitrary choice in them."""

import numpy as np
import pytest
from scipy import linalg

import jitgrad
from jitgrad import grad, jvp

pytestmark = [pytest.mark.usefixtures("interpreted"), pytest.mark.filterwarnings("ignore::RuntimeWarning")]
la, rng = np.linalg, np.random.default_rng(0)
X = np.array([0.0, -0.0, 0.5, -2])


def stable_sigmoid(x, is_upper):
    small = np.exp(-np.abs(x))
    return np.where(is_upper, 1 / (1 + small), small / (1 + small))


def softplus(x):
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def tail(x):
    return np.log1p(np.exp(-np.abs(x)))


def ramp_softplus(x):
    return np.where(x >= 0, x, 0) + tail(x)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def sigmoid_slope(x):
    return 0.25 / np.cosh(x / 2) ** 2


@pytest.mark.parametrize(
    ("function", "slope"),
    [
        (lambda x: 2 * np.sign(x) * np.log1p(np.abs(x)), lambda x: 2 / (1 + abs(x))),
        (lambda x: np.copysign(np.log1p(np.abs(x)), x), lambda x: 1 / (1 + abs(x))),
        (lambda x: np.sign(x) * np.abs(x) / (1 + np.abs(x)), lambda x: (1 + abs(x)) ** -2),
        (lambda x: np.sign(x) * np.maximum(np.abs(x) - 1, 0), lambda x: abs(x) > 1),
        (lambda x: stable_sigmoid(x, x >= 0), sigmoid_slope),
        (lambda x: stable_sigmoid(x, x > 0), sigmoid_slope),
        (lambda x: stable_sigmoid(x, ~(x <= 0)), sigmoid_slope),
        (lambda x: np.where(x < 0, -abs(x), np.where(x > 0, abs(x), -abs(x))), np.ones_like),
        (lambda x: np.where(x >= 0, softplus(x), np.log1p(np.exp(x))), lambda x: 1 / (1 + np.exp(-x))),
        (ramp_softplus, sigmoid),
        (
            grad(lambda x: (stable_sigmoid(x, x >= 0) ** 2).sum()),
            lambda x: 2 * sigmoid(x) * sigmoid_slope(x) * (2 - 3 * sigmoid(x)),
        ),
        (lambda x: np.where(x >= 0, x, 0) + np.where(x >= 0, tail(x), np.log1p(np.exp(x))), sigmoid),
        (lambda x: np.where(x >= 0, 1, np.exp(-abs(x))) / (1 + np.exp(-abs(x))), sigmoid_slope),
        (lambda x: ramp_softplus(-x), lambda x: -sigmoid(-x)),
        (lambda x: np.where(x > 0, x, 0) + tail(x), sigmoid),
        (lambda x: np.where(x < 0, -0.3 * x, x - 0.3 * x) + tail(x), lambda x: sigmoid(x) - 0.3),
        (lambda x: x * (x > 0) + tail(x), sigmoid),
        (grad(lambda x: np.where(x <= 0, 0, x).sum() + tail(x).sum()), sigmoid_slope),
        (lambda x: np.where(x >= 0, ramp_softplus(x), np.log1p(np.exp(x))), sigmoid),
        (lambda x: np.where(x > 0, x, 0), lambda x: x > 0),
        (lambda x: np.where(x > 0, np.sqrt(x), 0) + abs(x), lambda x: [0, 0, 1 + 0.5**0.5, -1]),
        (grad(lambda x: ramp_softplus(x).sum()), sigmoid_slope),
        (grad(lambda x: np.exp(ramp_softplus(x)).sum()), np.exp),
        (grad(lambda x: softplus(x).sum()), sigmoid_slope),
        (grad(lambda x: np.exp(softplus(x)).sum()), np.exp),
        (grad(lambda x: np.cos(abs(x)).sum()), lambda x: -np.cos(x)),
        (grad(lambda x: (abs(x) ** 2 + abs(1j * x) ** 4).sum()), lambda x: 2 + 12 * x**2),
        (grad(lambda x: (la.norm(x[:, None], axis=1) ** 2).sum()), lambda x: np.full(4, 2)),
        (grad(lambda x: (x[:, None] ** np.arange(4)).sum()), lambda x: 2 + 6 * x),
    ],
)
def test_slope_at_zero(function, slope):
    np.testing.assert_allclose(grad(lambda x: function(x).sum())(X), slope(X))
    np.testing.assert_allclose(jvp(function, (X,), (np.ones(4),))[1], slope(X))


@pytest.mark.parametrize("unit", [0, 1j])
def test_spare_columns(unit):
    a, weights = rng.normal(size=(5, 2)) + unit * rng.normal(size=(5, 2)), rng.normal(size=(5, 5))

    def of_span(a):
        spare = la.svd(a).U[:, 2:]
        return np.sum(weights * (spare @ spare.conj().T)).real

    jitgrad.check_grads(lambda a: la.qr(a, "complete").Q, (a,))
    jitgrad.check_grads(of_span, (a,))
    assert np.isnan(grad(lambda a: np.sum(weights * la.svd(a).U).real)(a)).all()
    u = jvp(lambda a: la.svd(a).U, (a,), (weights[:, :2] + 0 * a,))[1]
    assert np.isfinite(u[:, :2]).all() and np.isnan(u[:, 2:]).all()


def complex_normal(*shape):
    return rng.normal(size=shape) + 1j * rng.normal(size=shape)


A, B, Z, W = rng.normal(size=(4, 4)), rng.normal(size=(4, 4)), complex_normal(4, 4), complex_normal(4, 4)
SPLIT = linalg.block_diag(Z[:2, :2], Z[2:, 2:])
SPIN = A - A.T + 0.1 * B


def slopes(loss, x):
    """Along one direction: by reverse mode, by forward mode and by differences."""
    along = np.cos(np.arange(x.size) ** 2).reshape(x.shape).astype(x.dtype)
    differences = (loss(x + 1e-6 * along) - loss(x - 1e-6 * along)) / 2e-6
    return np.sum(grad(loss)(x) * along).real, jvp(loss, (x,), (along,))[1], differences


def weighted(y):
    return np.sum(W[: y.shape[0], : y.shape[1]] * y).real


@pytest.mark.parametrize(
    ("vectors", "x"),
    [
        (lambda a: linalg.eig(a, B)[1][:, :2], Z),
        (lambda a: (v := linalg.eig(a, np.eye(4) + 0.1 * B)[1]) * abs(v), SPIN),
        (lambda a: la.eigh(a)[1][:, 1:], SPLIT),
        (lambda a: la.svd(a)[0][:, 1:], SPLIT),
        (linalg.null_space, A[:2]),
        (lambda u: linalg.null_space(np.outer(u, u**2)), A[0]),
        (lambda u: la.eigh(np.eye(4) + np.outer(u, u))[1][:, :3], A[0]),
        (lambda u: linalg.orth(la.qr(u)[0]), A[:, :2]),
        (lambda a: la.qr(a, "complete")[0][:, 1:], np.eye(4, 1)),
    ],
)
def test_a_basis_picked_at_will_has_a_slope_only_where_it_does_not_matter(vectors, x):
    *found, expected = slopes(lambda x: weighted((v := vectors(x)) @ v.conj().T), x)
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)
    assert np.isnan(slopes(lambda x: weighted(vectors(x)), x)[:2]).all()


@pytest.mark.parametrize(
    ("vectors", "x"),
    [
        (lambda a: linalg.eig(a + a.T, B @ B.T + np.eye(4))[1], A),
        (lambda a: linalg.eigh(a, W @ W.conj().T, subset_by_index=(1, 2))[1], Z),
        (lambda a: linalg.eigh(a, lower=False, subset_by_index=(1, 2))[1], Z),
        (linalg.orth, Z[:, :2]),
        (linalg.null_space, A[:3]),
    ],
)
def test_phases_that_follow_a_rule(vectors, x):
    *found, expected = slopes(lambda x: weighted(vectors(x)), x)
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_forward_mode_tells_a_turn_from_rounding():
    def spare(a):
        return la.svd(a).U[:, 2:]

    def in_a_loop(a):
        return jitgrad.checkpoint(spare)(a)

    for dtype in (np.float32, np.float64):
        a, along = A[:, :2].astype(dtype), B[:, :2].astype(dtype)
        zero, faint = jvp(lambda a: (a.T @ spare(a), 1e6 + 1e-9 * in_a_loop(a)), (a,), (along,))[1]
        assert abs(zero).max() < 1e-5 and np.isnan(faint).all()
    jitgrad.check_grads(lambda a: weighted(spare(a) @ spare(a).T), (a,), order=2)


@pytest.mark.parametrize("a", [A[:, [0, 0, 1]] * [1, 0.3, 1], A[:, :3] * [1, 0, 1], np.outer(A[0], B[0])])
def test_qr_of_dependent_columns(a):
    def gram(a):
        r = la.qr(a, "r")
        return weighted(r.T @ r)

    for loss in (gram, lambda a: weighted(np.matmul(*la.qr(a))), lambda a: weighted(la.qr(a).Q[:, :1])):
        *found, expected = slopes(loss, a)
        np.testing.assert_allclose(found, expected, rtol=1e-5)
    assert np.isnan(slopes(lambda a: weighted(la.qr(a).Q), a)[:2]).all()
    curvature = jvp(grad(gram), (a,), (np.ones_like(a),))[1]
    expected = grad(lambda a: weighted(a.T @ a))(np.ones_like(a))
    assert (np.isnan(curvature) | np.isclose(curvature, expected, rtol=1e-5)).all()


def by_extremes(x):
    larger, smaller = np.maximum(x[0], x[1]), np.minimum(x[1], x[0])
    return larger + np.log1p(np.exp(smaller - larger))


@pytest.mark.parametrize(
    ("tied", "smooth", "x"),
    [
        (lambda x: np.sum(np.sort(x) ** 3), lambda x: np.sum(x**3), [1.0, 2, 1, 1]),
        (lambda x: np.prod(np.sort(x)[2:]), lambda x: np.prod(x[2:]), [0.0, 0, *[1, 2] * 5]),
        (jitgrad.checkpoint(lambda x: np.prod(np.sort(x))), np.prod, [1.0, 2, 1, 2]),
        (by_extremes, lambda x: np.logaddexp(*x), [0.0, 0]),
        (lambda x: np.sum(np.maximum(x, 0) ** 2 + np.minimum(x, 0) ** 2), lambda x: x @ x, [0.0, 1]),
    ],
)
def test_curvature_at_ties(tied, smooth, x):
    x = np.array(x)
    expected = jitgrad.hessian(smooth)(x)
    along = np.cos(np.arange(len(x)))
    for found in (
        jvp(grad(tied), (x,), (along,))[1],
        grad(lambda x: grad(tied)(x) @ along)(x),
        grad(lambda x: jvp(tied, (x,), (along,))[1])(x),
    ):
        np.testing.assert_allclose(found, expected @ along, atol=1e-13)
    np.testing.assert_allclose(grad(tied)(x), grad(smooth)(x))


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: x + tail(x) if x >= 0 else tail(x), [0.5, 0.25]),
        (lambda x: softplus(x) if x > 0 else softplus(x) + 0 * x, [0.5, 0.25]),
        (lambda x: (1 if x >= 0 else np.exp(-abs(x))) / (1 + np.exp(-abs(x))), [0.25, 0]),
        (lambda x: 3 * abs(x) + (x * x if x > 0 else 0), [0, 0]),
    ],
)
def test_a_guarded_branch_on_the_sign(function, expected):
    np.testing.assert_allclose([grad(function)(0.0), grad(grad(function))(0.0)], expected, atol=1e-15)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: np.where(a >= b, a, b) + tail(a - b),
        lambda a, b: np.where(a > b, a + tail(b - a), b + tail(b - a)),
        lambda a, b: np.where(a - b < 0, b, a) + tail(a - b),
        lambda a, b: (a if a >= b else b) + tail(a - b),
    ],
)
def test_a_stable_logaddexp_at_a_tie(function):
    assert grad(function, (0, 1))(1.0, 1.0) == pytest.approx((0.5, 0.5))
    assert grad(lambda b: function(1.0, b))(1.0) == pytest.approx(0.5)
    assert jvp(function, (1.0, 1.0), (1.0, 3.0))[1] == pytest.approx(2)
