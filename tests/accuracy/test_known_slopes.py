"""Compiled derivatives far in the tails and at the ends of a range, against closed forms and mpmath."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import jitgrad
from jitgrad import grad, hessian

COUNTS = np.arange(5)

# A function, a point, and the slope and curvature there.
AT_AN_END = {
    "poisson": (lambda m: stats.poisson.pmf(COUNTS, m), 0.0, [-1, 1, 0, 0, 0], [1, -2, 1, 0, 0]),
    "poisson tail": (lambda m: stats.poisson.sf(COUNTS, m), 0.0, [1, 0, 0, 0, 0], [-1, 1, 0, 0, 0]),
    "binomial at 0": (lambda p: stats.binom.pmf(COUNTS, 3, p), 0.0, [-3, 3, 0, 0, 0], [6, -12, 6, 0, 0]),
    "binomial at 1": (lambda p: stats.binom.pmf(COUNTS, 3, p), 1.0, [0, 0, -3, 3, 0], [0, 6, -12, 6, 0]),
    "binomial tail": (lambda p: stats.binom.cdf(COUNTS, 3, p), 1.0, [0, 0, -3, 0, 0], [0, 6, -6, 0, 0]),
    "negative binomial": (lambda p: stats.nbinom.pmf(COUNTS, 2, p), 1.0, [2, -2, 0, 0, 0], [2, -8, 6, 0, 0]),
    "negative binomial by its mean": (
        lambda m: stats.nbinom.pmf(COUNTS, 1, 1 / (1 + m)),
        0.0,
        [-1, 1, 0, 0, 0],
        [2, -4, 2, 0, 0],
    ),
    "geometric": (lambda p: stats.geom.pmf(COUNTS, p), 1.0, [0, 1, -1, 0, 0], [0, 0, -2, 2, 0]),
    "geometric tail": (lambda p: stats.geom.cdf(COUNTS, p), 1.0, [0, 1, 0, 0, 0], [0, 0, -2, 0, 0]),
    "bernoulli": (lambda p: stats.bernoulli.logpmf(1, p), 1.0, 1, -1),
    "multinomial": (
        lambda p: stats.multinomial.pmf([[0, 2], [1, 1], [2, 0]], 2, [p, 1 - p]),
        0.0,
        [-2, 2, 0],
        [2, -4, 2],
    ),
    "no exposure": (lambda r: stats.poisson.logpmf([0, 2], r * np.array([0, 1.0])), 2.0, [0, 0], [0, -0.5]),
    "no weight": (
        lambda y: special.xlogy(0, y) + special.xlog1py(0, y - 1) + special.rel_entr(0, y),
        0.0,
        0,
        0,
    ),
    "a zero among the data": (lambda s: stats.gamma.pdf(0.0, [1.5, 2, 2.5], scale=s), 2.0, 0, 0),
    "binom": (lambda n: special.binom(n + COUNTS, 3), 0.0, np.array([2, -1, 2, 11, 26]) / 6, COUNTS - 1),
    "poch": (lambda x: special.poch(x - COUNTS, 2), 0.0, 1 - 2 * COUNTS, 2),
    "poch, backwards": (lambda x: special.poch(x, -1), -1.0, -1 / 4, -1 / 4),
    "impossible states": (
        lambda x: special.logsumexp([special.logsumexp(np.full(2, -np.inf) + x), x]),
        0.3,
        1,
        0,
    ),
    "impossible states with weights": (
        lambda x: special.logsumexp([special.logsumexp(np.full(2, -np.inf) + x, b=[1, 2]), x]),
        0.3,
        1,
        0,
    ),
    "a certain state": (lambda x: special.logsumexp([np.inf + x, 0.0]), 0.3, 1, 0),
    "tied logits": (
        lambda x: special.log_softmax([x, 0.0])[0] + special.logsumexp([x, 0.0]) * 3,
        0.0,
        2,
        0.5,
    ),
}


@pytest.mark.parametrize("name", AT_AN_END)
def test_slope_and_curvature_at_the_end_of_a_range(name, interpreted):
    function, x, slope, curvature = AT_AN_END[name]

    def forward(f):
        return lambda x: jitgrad.jvp(f, (x,), (1.0,))[1]

    for derivative in (jitgrad.jacobian, forward):
        assert_allclose(derivative(function)(x), slope, rtol=1e-13, atol=1e-14)
        assert_allclose(derivative(derivative(function))(x), curvature, rtol=1e-13, atol=1e-14)


def test_a_dominant_logit_keeps_the_weight_of_the_others(interpreted):
    x, rest = np.array([50.0, 0, 1]), (1 + np.e) * np.exp(-50)
    assert_allclose(grad(lambda x: special.log_softmax(x)[0])(x)[0], rest, rtol=1e-13)
    assert_allclose(grad(lambda x: special.softmax(x)[0])(x)[0], rest, rtol=1e-13)
    assert_allclose(hessian(special.logsumexp)(x)[0, 0], rest, rtol=1e-13)


# A derivative, a point, and its value there by mpmath.
IN_A_TAIL = [
    (grad(lambda sigma: special.voigt_profile(2.0, sigma, 1.0)), 1e-6, 5.602253996839727e-08),
    (grad(grad(stats.norm.logcdf)), -1e8, -1),
    (grad(grad(special.log_ndtr)), np.float32(-1e3), -0.999999000006),
    (grad(lambda df: stats.t.logpdf(1.3, df)), 1e8, 3.809750018088632e-17),
    (grad(lambda n: stats.nbinom.logpmf(7, n, n / (n + 4.0))), 1e6, -9.99978333518332e-13),
    (grad(grad(special.i0e)), 1e9, 9.461746963489192e-24),
    (grad(lambda x: stats.gamma.logsf(x, 2.0)), 1e4, -1e4 / (1e4 + 1)),
]


def test_tails_when_compiled(device):
    functions, points, wanted = zip(*IN_A_TAIL, strict=True)
    found = jitgrad.jit(lambda xs: [f(x) for f, x in zip(functions, xs, strict=True)], device=device)(points)
    for got, exact in zip(found, wanted, strict=True):
        assert_allclose(got, exact, rtol=1e-8 if got.dtype == np.float64 else 1e-6)
