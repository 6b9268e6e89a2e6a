"""Results at the points where an optimisation or a rolled loop could part from plain Python."""

import numpy as np
import pytest
from numpy.polynomial import Chebyshev, chebyshev, polynomial
from scipy import signal
from scipy.linalg import expm_frechet

import jitgrad
from jitgrad import optim

WEIGHTS = np.random.default_rng(0).normal(size=(3, 3))


def weighted_exponential(w, v):
    return np.sum(WEIGHTS * ((v * np.exp(w)) @ v.T))


def carried_out(a):
    w, v = np.ones(3), np.eye(3)
    for step in range(12):
        w, v = np.linalg.eigh((a + a.T) * (step / 11))
    return weighted_exponential(w, v)


@pytest.mark.parametrize("gap", [0, 3e-15, 2e-14, 1e-13, 1e-12, 1e-11, 1e-10, 1e-9])
def test_eigenvalues_that_nearly_or_exactly_repeat(interpreted, gap):
    turn = np.linalg.qr(WEIGHTS)[0]
    a = turn @ np.diag([0.5, 0.5 + gap, 0.8]) @ turn.T
    expected = expm_frechet(a + a.T, WEIGHTS + WEIGHTS.T, compute_expm=False)
    for loss in (lambda a: weighted_exponential(*np.linalg.eigh(a + a.T)), carried_out):
        np.testing.assert_allclose(jitgrad.grad(loss)(a), expected, atol=2e-5)


@jitgrad.custom_vjp
def scaled_root(x, scale):
    return scale * np.sqrt(x)


def clipped_slopes(saved, g):
    (x, scale), g = saved, np.clip(g, -5, 5)
    return scale * g / (2 * np.sqrt(x)), np.sum(g * np.sqrt(x))


scaled_root.defvjp(lambda x, scale: (scale * np.sqrt(x), (x, scale)), clipped_slopes)


@pytest.mark.parametrize(
    "masked",
    [
        lambda x, s: np.where(x > 0, scaled_root(x, s), 0),
        lambda x, s: np.where(x > 0, jitgrad.vmap(scaled_root, (0, None))(x, s), 0),
        jitgrad.vmap(lambda x, s: np.where(x > 0, scaled_root(x, s), 0), (0, None)),
        lambda x, s: scaled_root(np.sqrt(x) ** 2, s)[2],
    ],
)
def test_masks_pass_through_a_rule_that_is_not_linear(interpreted, masked):
    found = jitgrad.grad(lambda x, s: 10 * np.sum(masked(x, s)), (0, 1))(np.array([-1.0, 0, 4]), 2.0)
    assert (found[0].tolist(), found[1]) == ([0, 0, 2.5], 10)


def test_a_masked_direction_keeps_what_a_rule_adds_to_it(interpreted):
    centred = jitgrad.custom_vjp(lambda x: x)
    centred.defvjp(lambda x: (x, None), lambda _, g: (np.tanh(g - g.mean()),))
    found = jitgrad.grad(lambda x: centred(x)[0])(np.ones(2))
    np.testing.assert_allclose(found, np.tanh([0.5, -0.5]))


def test_masks_pass_forward_through_a_rule_that_is_not_linear(interpreted):
    root = jitgrad.custom_jvp(lambda x: np.sqrt(x))
    root.defjvps(lambda t, y, x: np.clip(t, -5, 5) / (2 * y))
    assert jitgrad.jacobian(root)(np.array([0.0, 4.0])).tolist() == [[np.inf, 0], [0, 0.25]]


def in_a_branch(p, xs):
    total = 0.0
    for x in xs:
        total = total * 0.5 + (p["rare"] * x if x > 5 else p["usual"] * x)
    return total


def in_an_inner_loop(p, xs):
    rows = np.zeros(len(xs))
    for i in range(len(xs)):
        x = xs[i] * p["usual"]
        while x > 5:
            x = x * p["rare"] / 4
        rows[i] = x
    return rows.sum()


def after_a_reset(p, xs):
    level = p["rare"] * 1.0
    for x in xs:
        level = p["usual"] * x if x < 5 else level + p["usual"]
    return level


def written_in_a_branch(p, xs):
    rows = p["usual"] * xs
    for i in range(len(xs)):
        if xs[i] > 5:
            rows[i] = p["rare"] * xs[i]
    return rows.sum() + p["usual"]


@pytest.mark.parametrize("loss", [in_a_branch, in_an_inner_loop, after_a_reset, written_in_a_branch])
def test_a_parameter_that_a_rolled_loop_does_not_use_is_left_alone(interpreted, loss):
    params = {"rare": np.array(1.0), "usual": np.array(1.0)}
    optimiser = optim.SGD(params, lr=1e-3, momentum=0.9, weight_decay=0.1)
    for is_used in (False, True, False):
        before = float(params["rare"])
        optimiser.step(loss, np.full(20, 7.0 if is_used else 1.0))
        assert (params["rare"] != before) == is_used
    assert params["usual"] != 1


def test_a_parameter_that_where_masks_in_a_loop_still_decays(device):
    def loss(p, xs):
        total = 0.0
        for x in xs:
            total += np.where(x > 5, p[0], 0) + (p[1] if x > 5 else p[2])
        return total

    params = [np.array(1.0), np.array(1.0), np.array(1.0)]
    optim.SGD(params, lr=0.01, weight_decay=1.0, device=device).step(loss, np.ones(20))
    np.testing.assert_allclose(params, [0.99, 1, 0.79])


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


@pytest.mark.parametrize(
    ("loss", "scale", "w", "x", "expected"),
    [
        (lambda w, x, s: s * np.sum(np.exp(w * x)), 1e-30, 0.08, 1e3, 1e-30 * np.exp(80) * 1e3),
        (lambda w, x, s: s * np.sum((w * x) ** 2), 1e30, 1e10, 1e-29, 2e-18),
        (lambda w, x, s: np.sum(np.exp(w * x * s)), 1e-30, 50, 1e30, np.exp(50)),
        (lambda w, x, s: s * np.sum(s * x * w * x), 1e-30, 1, 1e30, 1),
    ],
)
def test_an_extreme_scale_keeps_its_place_in_the_chain(device, loss, scale, w, x, expected):
    found = jitgrad.grad(loss, device=device)(np.float32(w), np.full(40, x, np.float32), scale)
    np.testing.assert_allclose(found, 40 * expected, rtol=1e-4)


@pytest.mark.parametrize(("dtype", "tiny"), [(np.float32, 1e-40), (np.float64, 1e-310)])
def test_slopes_divide_by_a_subnormal(dtype, tiny):
    p = np.array([tiny, 0.5], dtype)
    found = jitgrad.grad(lambda p, q: np.sum(p * np.log(p) + p * np.log(p / q)), (0, 1))(p, p)
    np.testing.assert_allclose(found, [np.log(p) + 2, [-1, -1]], rtol=1e-5)


def test_a_power_of_python_floats_overflows_as_in_python():
    power = jitgrad.jit(lambda x, y: x**y)
    assert (power(2.0, 3.0), power(np.inf, 2.0), power(2.0, np.inf)) == (8, np.inf, np.inf)
    with pytest.raises(OverflowError, match=r"out of range|too large"):
        power(1e200, 2.0)
    assert power(np.float64(1e200), 2.0) == np.inf


def test_complex_products_are_exact_where_they_can_be(device):
    def products(z, places):
        table = np.ones(3, complex)
        np.multiply.at(table, places, z)
        return np.hstack([np.prod(z[:2]), np.prod(z[:-1]), np.prod(z.reshape(3, 7), axis=1), table])

    z, places = np.array([1j, 1j, *[1 + 1j, -2, 1j] * 6, 0]), np.arange(21) // 2 % 3
    np.testing.assert_array_equal(jitgrad.jit(products, device=device)(z, places), products(z, places))
