"""Smooth functions whose formulas have a kink or an arbitrary choice in them."""

import numpy as np
import pytest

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
