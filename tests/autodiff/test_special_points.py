"""Where a function has a derivative, that is the result, however its ties and special cases are written."""

import math

import numpy as np
import optree
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import interpolate, special, stats
from scipy.spatial.distance import cdist

import jitgrad
from jitgrad import grad, hessian, hvp, jacobian, jit, jvp, optim, vjp, vmap
from jitgrad.autodiff.edges import special_points

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
LOG3, ZEROS = math.log(3), np.zeros(3)
SAMPLES = np.random.default_rng(1).normal(size=(200, 3)) * [1, 9, 9] + [1, 0, 0]
POINTS = np.array([[0.0], [1.0], [2.5]])


def close(found, expected, rtol=1e-7, atol=1e-8):
    assert_allclose(found, expected, rtol, atol, equal_nan=False)


def relu(x):
    return np.maximum(x, 0)


def elu(x):
    return np.where(x > 0, x, np.expm1(np.minimum(x, 0)))


def cross_entropy(x):
    return np.log1p(np.exp(-np.abs(x))) - x * (1 - (x >= 0))


def box_cox(power):
    return LOG3 if power == 0 else (3.0**power - 1) / power


def three_ways(x):
    if x > 0:
        return np.sin(x)
    if x < 0:
        return np.expm1(x)
    return 0.0


def rotated(vector):
    point, angle = np.array([1, 2, 3], vector.dtype), np.linalg.norm(vector)
    axis = np.nan_to_num(vector / angle)
    along = (1 - np.cos(angle)) * (axis @ point) * axis
    return np.cos(angle) * point + np.sin(angle) * np.cross(axis, point) + along


def matern(r):
    return (1 + 5**0.5 * r + 5 * r * r / 3) * np.exp(-(5**0.5) * r)


def by_a_step(f):
    def gradient(x):
        moved = x.copy()
        optim.SGD(moved, lr=1.0).step(lambda moved: np.sum(f(moved)))
        return x - moved

    return gradient


def in_a_loop(f):
    def total(x):
        found = 0.0
        for _ in range(20):
            x = x + 0 * found
            found = found + np.sum(f(x)) / 20
        return found

    return grad(total)


# Each gives the slopes of an elementwise function.
MODES = {
    "grad": lambda f: grad(lambda x: np.sum(f(x))),
    "jvp": lambda f: lambda x: jvp(f, (x,), (np.ones_like(x),))[1],
    "vjp": lambda f: lambda x: vjp(f, x)[1](np.ones_like(x))[0],
    "jacobian": lambda f: lambda x: jacobian(f)(x).sum(0),
    "sparse": lambda f: lambda x: jacobian(f, sparse=True)(x).diagonal(),
    "vmap": lambda f: vmap(grad(f)),
    "of vmap": lambda f: grad(lambda x: np.sum(vmap(f)(x))),
    "loop": in_a_loop,
    "checkpoint": lambda f: grad(lambda x: np.sum(jitgrad.checkpoint(f)(x))),
    "step": by_a_step,
}

# An elementwise function, and its slope at zero.
AT_ZERO = {
    "elu": (elu, 1),
    "cross-entropy": (cross_entropy, -0.5),
    "sign of a multiple": (lambda x: np.sign(x) * np.log1p(np.abs(x / 2)), 0.5),
    "nested ramps": (lambda x: relu(relu(x)) - relu(-x), 1),
    "two masks": (lambda x: x * (x > 0) + x * (x < 0), 1),
    "step": (lambda x: (2 * np.heaviside(x, 0.5) - 1) * np.tanh(np.abs(x)), 1),
    "sign bit": (lambda x: np.where(np.signbit(x), -1, 1) * np.abs(x), 1),
    "rounding": (
        lambda x: np.abs(x - np.ceil(x)) * (2 * np.ceil(x) - 1) + 2 * x * np.ceil(x) - np.ceil(x),
        1,
    ),
    "remainder": (lambda x: np.abs(x % 1 + x // 1) * (2 * np.floor(x) + 1), 1),
    "even test": (lambda x: np.where(x * x > 0, np.sin(x), 0), 1),
    "quotient": (lambda x: np.where(x == 0, 1, np.expm1(x) / x), 0.5),
    "cancelling quotient": (lambda x: np.where(x == 0, 0, (1 - np.cos(x)) / x), 0.5),
    "narrow quotient": (lambda x: np.where(x == 0, 1e-6, x / -np.expm1(-1e6 * x)), 0.5),
    "patched": (lambda x: np.nan_to_num(np.log1p(x) / x, nan=1), -0.5),
    "truth": (lambda x: np.where(x.astype(bool), np.sin(x), 0), 1),
    "polar form": (lambda x: np.hypot(x, 2 * x) * np.cos(np.arctan2(2 * x, x)), 1),
    "short wave": (lambda x: np.where(np.sin(1e8 * x) > 0, x, 0) + np.where(x < 0, x, 0), 1),
    "time stamp": (lambda x: elu((x + 1e10) - 1e10), 1),
    "root of a square": (lambda x: x + np.cos(np.sqrt(x * x)), 1),
}


@pytest.mark.parametrize("name", AT_ZERO)
def test_slope_at_zero(interpreted, name):
    f, slope = AT_ZERO[name]
    close(MODES["grad"](f)(ZEROS), [slope] * 3)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", ["elu", pytest.param("quotient", marks=pytest.mark.slow)])
def test_every_mode_at_and_beside_a_tie(interpreted, mode, name):
    f, slope = AT_ZERO[name]
    slopes, beside = MODES[mode](f), np.array([0.5, -0.25, 1])
    expected = (f(beside + 1e-5) - f(beside - 1e-5)) / 2e-5
    for x in (beside * [0, 1, 0], beside, ZEROS):
        close(slopes(x), np.where(x == 0, slope, expected))


@pytest.mark.parametrize(("f", "slope"), [(box_cox, LOG3**2 / 2), (three_ways, 1)])
def test_python_branches(interpreted, f, slope):
    gradient = grad(f)
    for x in (0.5, 0.0, -0.5, 0.0):
        close(gradient(x), (f(x + 1e-5) - f(x - 1e-5)) / 2e-5 if x else slope)


@pytest.mark.parametrize("length", [3, 30])
def test_a_step_that_skips_zeros(interpreted, length):
    def total(x, term):
        found = 0.0
        for value in x:
            if value == 0:
                continue
            found += term(value)
        return found

    x = np.arange(length) % 2.0
    close(grad(total)(x, np.sin), np.cos(x))
    close(grad(total)(x, lambda p: p * np.log(p)), x)


def test_a_step_that_skips_zeros_and_cannot_be_merged_gives_no_wrong_number(interpreted):
    def total(x):
        found = {}
        for place in range(3):
            if x[place] == 0:
                continue
            found[place] = np.sin(x[place])
        return sum(found.values())

    x = np.array([0.0, 1.0, 0.0])
    slopes = grad(total)(x)
    assert np.all(np.isnan(slopes) | np.isclose(slopes, np.cos(x)))


def test_a_kink_in_a_spectrum(interpreted):
    def signed(spectrum):
        return grad(lambda x: np.sign(x) * spectrum(x))(0.0)

    close(signed(lambda x: np.linalg.eigvalsh(x * np.array([[0.0, 1], [1, 0]]))[-1]), 1)
    close(signed(lambda x: np.linalg.norm(x * np.diag([1.0, 2, 3]), "nuc")), 6)
    smallest = signed(lambda x: np.linalg.svdvals(np.array([[x, 0], [0, 2]]))[-1])
    assert np.isnan(smallest) or smallest == pytest.approx(1)


def test_a_branch_in_a_batch(interpreted):
    close(vmap(grad(three_ways))(np.array([0.0, 1, -1])), [1, np.cos(1), np.exp(-1)])


def test_an_arm_that_cannot_be_merged_is_not_trusted(interpreted):
    def special_case(x):
        return np.sum(np.ones(1) if x == 0 else np.full(2, np.expm1(x) / x / 2))

    def softplus(x):
        return np.sum(np.full(1, x) if x >= 0 else np.zeros(2)) + np.log1p(np.exp(-abs(x)))

    def caught(x):
        try:
            return math.expm1(x) / x
        except ZeroDivisionError:
            return 1.0

    assert np.isnan(grad(special_case)(0.0)) and np.isnan(grad(caught)(0.0))
    close(grad(softplus)(0.0), 0.5)


def test_an_assertion_is_no_branch(interpreted):
    def f(p):
        assert p.sum() == 1
        return p @ p

    assert grad(f)(np.array([0.25, 0.75])).tolist() == [0.5, 1.5]


def test_compiled(device):
    slopes = grad(lambda x: np.sum(elu(x)) + np.max(x) - x[np.argmax(x)], device=device)
    for x in (np.array([1.0, 2, 3]), ZEROS, np.array([2.0, 1, 3])):
        close(slopes(x), np.ones(3))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_a_rotation_by_no_angle(device, dtype):
    found = jacobian(rotated, device=device)(np.zeros(3, dtype))
    close(found, [[0, 3, -2], [-3, 0, 1], [2, -1, 0]], atol=1e-8 if dtype == "f8" else 1e-5)


@pytest.mark.parametrize(
    "total",
    [lambda y: np.sum(np.floor(y) + y % 1), lambda y: np.sum(np.sort(np.append(y, np.arange(20, 30)))[:2])],
)
def test_choices_that_follow_a_special_case(interpreted, total):
    close(grad(lambda x: total(np.where(x == 0, 1, np.expm1(x) / x)))(np.zeros(2)), [0.5, 0.5])


def test_a_limit_in_single_precision(interpreted):
    close(grad(lambda x: np.where(x == 0, 0, (1 - np.cos(x)) / x))(np.float32(0)), 0.5, rtol=1e-5)


def test_complex_inputs(interpreted):
    close(grad(lambda z: elu(z.real) + 2 * elu(z.imag))(0j), 1 - 2j)
    close(jvp(lambda x: elu(x) * (1 + 2j), (0.0,), (1.0,))[1], 1 + 2j)


def test_interpolation_through_flat_data(interpreted):
    x = np.arange(6.0)
    close(grad(lambda s: interpolate.PchipInterpolator(x, s * x)(2.3))(0.0), 2.3)


@pytest.mark.parametrize(
    ("f", "size"),
    [
        (lambda x: np.max(x) ** 2 + np.min(x) ** 2, 2),
        (lambda x: np.abs(x) @ np.abs(x), 2),
        (lambda x: np.sum(relu(x) ** 2 + relu(-x) ** 2), 2),
        (lambda x: np.sum(np.sort(x) ** 2), 12),
        (lambda x: np.sum(x[np.argsort(x)] * np.sort(x)), 12),
        (lambda x: np.maximum.accumulate(x)[1] ** 2 + np.minimum.accumulate(x)[1] ** 2 + x[2:] @ x[2:], 14),
        (lambda x: sum(np.sum(relu(sign * x) ** 2) for sign in np.tile([1.0, -1], 10)) / 10, 2),
        (lambda x: -1.2 * matern(np.linalg.norm(x)), 2),
        pytest.param(lambda x: -2 * np.cos(np.sqrt(np.sum(x**2))), 2, marks=pytest.mark.slow),
    ],
)
def test_curvature_at_zero(interpreted, f, size):
    close(hessian(f)(np.zeros(size)), 2 * np.eye(size), atol=1e-9)


def test_the_rows_of_a_sparse_derivative_are_judged_apart(interpreted):
    def residuals(x):
        return np.append(elu(x[1:] - x[:-1]), np.max(x + relu(x)))

    expected = np.vstack([np.diff(np.eye(5), axis=0), np.full(5, 0.3)])
    close(jacobian(residuals, sparse=True)(np.zeros(5)).toarray(), expected)
    curvature = hessian(lambda x: np.sum(cross_entropy(x)) + np.abs(x) @ np.abs(x), sparse=True)
    close(curvature(ZEROS).toarray(), 2.25 * np.eye(3))


def test_higher_derivatives(interpreted):
    close(hvp(lambda x: np.sum(cross_entropy(x)))(ZEROS, np.array([1.0, 0, 2])), [0.25, 0, 0.5])
    close(grad(grad(grad(lambda x: np.sign(x) * np.sin(np.abs(x)))))(0.0), -1)
    close(grad(lambda y: grad(lambda x: y * y * elu(x))(0.0))(3.0), 6)


@pytest.mark.slow
def test_curvature_of_a_special_case(interpreted):
    close(grad(grad(box_cox))(0.0), LOG3**3 / 3, rtol=1e-6)


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (lambda x: np.sum(np.where(x > 0, x, 0)), ZEROS, [0, 0, 0]),
        (lambda x: np.sum(np.where((z := SAMPLES @ x) > 0, z, 0)), ZEROS, [0, 0, 0]),
        (lambda x: np.sum(np.where(x >= 0, x, 0) + np.abs(x)), ZEROS, [0.5] * 3),
        (lambda x: np.sqrt(np.sum(x**2)), ZEROS, [0, 0, 0]),
        (lambda x: np.sum(relu(relu(x))), ZEROS, [0.25] * 3),
        (lambda x: np.max(np.abs(x + 1) + relu(x)), np.zeros(20), [1.5 / 20] * 20),
        (lambda x: np.median(x + relu(x)), ZEROS, [0.5] * 3),
        (lambda x: np.median(np.array([0, x[0], 0])) + x[1], ZEROS, [0, 1, 0]),
        (lambda x: np.sort(np.append(np.zeros(99), x[0]))[50] + x[1], ZEROS, [0, 1, 0]),
        (lambda x: np.max(x[0] * np.array([1, 1, -1])) + np.min(x[0] * np.array([1, 1, -1])), ZEROS, [0] * 3),
        (lambda x: max(x[0], x[1], x[2]), ZEROS, [0.25, 0.25, 0.5]),
        (lambda x: np.linalg.norm(x) + np.sum(np.abs(relu(x))), ZEROS, [0, 0, 0]),
        (lambda x: np.sum(np.where(x != 0, x + 1, 0)), ZEROS, [0, 0, 0]),
        (lambda x: np.where(x[0] == 0, x[1], 2 * x[1]), [0.0, 1], [0, 1]),
        (lambda x: np.sum(np.where(x == 0, 0, np.sqrt(np.abs(x)))), [0.0, 4], [0, 0.25]),
        (lambda x: np.sum(np.where(x == 0, 0, x * np.log(x))), [0.0, 1], [0, 1]),
        (lambda x: np.sum(np.nan_to_num(x / np.linalg.norm(x))), [0.0], [0]),
    ],
)
def test_conventions_hold_where_there_is_no_derivative(interpreted, f, x, expected):
    x = np.array(x)
    close(grad(f)(x), expected)
    along = np.cos(np.arange(x.size))
    close(jvp(f, (x,), (along,))[1], along @ expected)


@pytest.mark.parametrize(
    ("rough", "expected"),
    [(lambda x: np.sum(np.abs(x)), 0), (np.max, 1 / 30), (np.median, 1 / 30), (lambda x: np.sum(x > 0), 0)],
)
def test_a_kink_leaves_the_other_inputs_their_derivatives(interpreted, rough, expected):
    close(grad(lambda x: np.sum(elu(x[:2])) + rough(x[2:]))(np.zeros(32)), [1, 1] + [expected] * 30)


@pytest.mark.parametrize("penalty", [lambda x: 0.1 * np.abs(x), lambda x: 5 * np.abs(x), np.linalg.norm])
def test_a_penalty_adds_nothing_at_zero(interpreted, penalty):
    close(grad(lambda x: np.sum(cross_entropy(x) + penalty(x)))(ZEROS), [-0.5] * 3)


def test_a_limit_that_cannot_be_found_is_nan(interpreted):
    assert np.isnan(grad(lambda x: np.where(x == 0, 0, x + x * x * np.sin(1 / x)))(np.float64(0)))
    assert np.isnan(grad(lambda x: np.cos(np.sqrt(x)))(0.0))


@pytest.mark.parametrize("powers", [[-6, 5], pytest.param(range(-7, 12), marks=pytest.mark.slow)])
def test_a_limit_at_any_scale_is_right_or_nan(interpreted, powers):
    wave = grad(lambda x, rate: np.where(x == 0, 0, (1 - np.cos(rate * x)) / x))
    peak = grad(lambda x, rate: x + np.where(x == 0, 0, np.sin(x) ** 2 / x * np.exp(-((rate * x) ** 2))))
    for rate in 10.0 ** np.array(powers):
        slope = wave(np.float64(0), rate) / rate**2
        assert abs(slope - 0.5) < 1e-5 or (np.isnan(slope) and rate < 1e-4)
        close(peak(np.float64(0), rate), 2)


def test_a_rule_of_the_users_own_is_kept(interpreted):
    ramp = jitgrad.custom_jvp(relu)
    ramp.defjvp(lambda xs, ts: (relu(xs[0]), np.where(xs[0] >= 0, ts[0], 0)))
    close(grad(lambda x: ramp(x) + elu(x))(0.0), 2)


DISTANCES = {
    "cdist": lambda x: cdist(x, x),
    "norm": lambda x: np.linalg.norm(x[:, None] - x, axis=-1),
    "root": lambda x: np.sqrt(np.sum((x[:, None] - x) ** 2, axis=-1)),
    "power": lambda x: np.sum((x[:, None] - x) ** 2, axis=-1) ** 0.5,
    "copies": lambda x: np.sqrt(np.sum((x[:, None] - 2 * (x / 2)) ** 2, axis=-1)),
}


@pytest.mark.parametrize("name", DISTANCES)
@pytest.mark.parametrize("kernel", [pytest.param(lambda r: np.exp(-r), marks=pytest.mark.slow), matern])
def test_kernels_of_a_distance(interpreted, name, kernel):
    def total(length):
        return np.sum(kernel(DISTANCES[name](POINTS / length)))

    def apart(length):
        return 2 * np.sum(kernel(np.array([1.0, 1.5, 2.5]) / length))

    close([grad(total)(1.5), hessian(total)(1.5)], [grad(apart)(1.5), hessian(apart)(1.5)], 1e-12)


@pytest.mark.parametrize(
    "term",
    [
        lambda p, dose: dose ** p[0],
        lambda p, dose: 1 / (1 + (dose / p[1]) ** (p[0] / 2)),
        lambda p, dose: 1 / (1 + (p[1] / dose) ** p[0]),
        lambda p, dose: np.exp(p[0] * (np.log(dose) - p[1])),
        lambda p, dose: special.xlogy(dose, p[0] * dose) - p[1] * dose,
        lambda p, dose: stats.poisson.logpmf(dose, p[0] * p[1] * dose),
    ],
)
def test_a_zero_dose_adds_a_constant(interpreted, term):
    p, doses = np.array([1.5, 0.7]), np.array([0.0, 2.0])
    for derivative in (grad, hessian, lambda f: lambda p, x: vjp(lambda p: f(p, x), p)[1](1.0)[0]):
        found = derivative(lambda p, dose: np.sum(term(p, dose)))
        close(found(p, doses), found(p, doses[1:]), 1e-12)


def network(weights, x):
    for w in weights:
        x = relu(x @ w)
    return np.sum(x.reshape(len(x), -1, 2).max(-1) ** 2) + np.sum(np.abs(x)) + np.sum(np.where(x > 0, x, 0))


def reservoir(rate, rain):
    store = total = 0.0
    for amount in rain:
        store = max(store + amount - rate, 0.0)
        if store > 0:
            total += store
    return total


def distances(x):
    squares = np.sum((x[:, None] - x) ** 2, axis=-1)
    return np.sum(np.where(squares > 0, 1 / np.sqrt(squares), 0))


RNG = np.random.default_rng(0)
DEAD = [RNG.normal(size=(4, 16)) - 1, RNG.normal(size=(16, 16)), RNG.normal(size=(16, 4))]


@pytest.mark.parametrize(
    ("derivative", "arguments"),
    [
        (grad(lambda x: np.sum(elu(x))), [np.ones(3)]),
        (grad(lambda x: np.sum(np.abs(x) + relu(x)) + np.median(x)), [ZEROS]),
        (grad(lambda x: np.sum(np.clip(x, -1, 1))), [np.array([-1.0, 0, 1])]),
        (grad(network), [DEAD, np.vstack([RNG.normal(size=(5, 4)), np.full(4, 50), np.zeros(4)])]),
        (grad(reservoir), [0.3, RNG.random(40) * (RNG.random(40) < 0.3)]),
        (grad(distances), [RNG.normal(size=(5, 2))]),
        (grad(lambda x: x[np.argmax(x)] + np.sum(x[np.argsort(x)] ** 3)), [RNG.normal(size=5)]),
        (grad(lambda x: np.nansum(x * [np.nan, 1, 2])), [ZEROS]),
        (hessian(lambda x: np.max(x) ** 2 + np.sum(np.sort(x) ** 3)), [RNG.normal(size=12)]),
    ],
)
def test_ordinary_calls_need_no_second_program(interpreted, monkeypatch, derivative, arguments):
    monkeypatch.setattr(special_points, "side_of", None)
    assert all(np.isfinite(x).all() for x in optree.tree_leaves(jit(derivative)(*arguments)))


def test_a_call_beside_a_tie_returns_to_the_first_program(interpreted):
    slopes = grad(lambda x: np.sum(elu(x)))
    slopes(np.ones(3))
    first = slopes.dispatcher.replay
    assert_array_equal(slopes(ZEROS), 1)
    assert slopes.dispatcher.replay is not first
    assert_array_equal(slopes(np.ones(3)), 1)
    assert slopes.dispatcher.replay is first
