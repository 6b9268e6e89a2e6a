"""Polynomials whose highest or lowest coefficients are zero."""

import numpy as np
import pytest
from numpy.polynomial import Chebyshev, chebyshev, polynomial
from scipy import signal

import jitgrad


@pytest.mark.parametrize(
    "coefficients",
    [
        lambda a, b: polynomial.polysub(a, b),
        lambda a, b: polynomial.polymul(a - b, a),
        lambda a, b: polynomial.polydiv(polynomial.polymul(a, b), b)[1],
        lambda a, b: ((Chebyshev(a) - Chebyshev(b)) ** 2).coef,
        lambda a, b: (np.poly1d(a[::-1]) - np.poly1d(b[::-1])).coeffs,
        lambda a, b: np.polymul((a - b)[::-1], a),
        lambda a, b: np.polydiv(np.convolve(a / 3, b), b)[1],
    ],
)
def test_polynomials_lose_highest_coefficients_of_zero(interpreted, coefficients):
    compiled, a = jitgrad.jit(coefficients), np.array([1.0, 2, 4])
    for b in ([3.0, 1, 2], [3.0, 1, 4], [3.0, 2, 4], a):
        np.testing.assert_allclose(compiled(a, np.array(b)), coefficients(a, b), atol=1e-14, strict=True)


def with_a_new_term(c):
    p = +np.poly1d(c)
    p[1] = 3 * p[2]
    return p


POLYNOMIALS = [
    lambda c: np.poly1d(c) * np.poly1d([1.0, 1.0]),
    lambda c: (-(np.poly1d(c) ** 2) / 2 - [1, 2]).deriv(),
    lambda c: np.poly1d(c).integ(),
    lambda c: (np.poly1d(c) / [1.0, 3.0])[0],
    with_a_new_term,
    lambda c: np.polyint(np.polyder(np.polysub([1.0, 2], np.polymul(c, [1.0, 1.0])))),
    lambda c: (-(Chebyshev(c[::-1]) * [1, 2])).deriv().integ(2).cutdeg(3),
    lambda c: (+Chebyshev(c[::-1])).trim().convert(kind=polynomial.Polynomial),
    lambda c: polynomial.Polynomial(chebyshev.cheb2poly(chebyshev.chebmulx(c[::-1]))),
    lambda c: Chebyshev(c[:1]).integ(),
    lambda c: signal.lti(np.polymul(c, [2.0]), [1.0, 2, 3]).num,
]


@pytest.mark.filterwarnings("ignore::scipy.signal.BadCoefficients")
@pytest.mark.parametrize("build", POLYNOMIALS)
def test_a_highest_coefficient_of_zero_goes_but_keeps_its_gradient(interpreted, build):
    def f(c):
        p = build(c)
        return p(2.0) if callable(p) else np.polyval(p, 2.0), len(p)

    compiled = jitgrad.value_and_grad(f, has_aux=True)
    for c in np.array([[1.0, 2, 3], [0, 2, 3], [0, 0, 3], [0, 0, 0]]):
        found, slopes = compiled(c)
        assert found == pytest.approx(f(c))
        expected = [(f(c + h)[0] - f(c - h)[0]) / 2e-5 for h in 1e-5 * np.eye(3)]
        np.testing.assert_allclose(slopes, expected, atol=1e-6)


@pytest.mark.parametrize(
    "loss",
    [
        lambda c: np.poly1d(c).coeffs.sum(),
        lambda c: np.polymul(c, c)[0],
        lambda c: np.roots(c).sum(),
        lambda c: np.polydiv([1.0, 2, 3], c)[0].sum(),
        lambda c: Chebyshev(c[::-1]).roots().sum(),
        lambda c: abs(signal.freqresp(([1.0], c), [1.0])[1][0]),
    ],
)
def test_what_has_no_place_for_that_gradient_is_refused(interpreted, loss):
    with pytest.raises(jitgrad.TraceError, match="highest coefficient"):
        jitgrad.grad(loss)(np.array([0.0, 2, 3]))


@pytest.mark.parametrize(
    "c", [[1.0, -3, 2, 0], [0, 1.0, 3, 0], [2.0, 0, 0, 0], [0, 0, 0, 0.0], [1.0, 1, 3, 0]]
)
def test_roots_at_zero_come_last(interpreted, c):
    np.testing.assert_allclose(jitgrad.jit(np.roots)(np.array(c)), np.roots(c), strict=True)


def test_roots_move_with_a_constant_term_of_zero(interpreted):
    slopes = jitgrad.jacobian(lambda k: np.roots([1, -3, 2, k]).real)(0.0)
    np.testing.assert_allclose(slopes, [-0.5, 1, -0.5])
