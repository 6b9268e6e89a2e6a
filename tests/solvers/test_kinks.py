"""Kinks, however they are written: derivatives keep the solver's tolerance across them."""

import numpy as np
import pytest
from scipy.integrate import odeint, quad, solve_ivp
from scipy.optimize import brentq

import jitgrad

KNOTS = np.linspace(0.1, 1.9, 12) + np.sin(np.arange(12.0)) / 40
ZEROS = np.zeros(12)


def running_maximum(x, knots):
    return np.maximum.accumulate(np.stack([ZEROS, x - knots]))[1]


def long_sort(x, knots):
    return np.sort(np.stack([x - knots, *(ZEROS - k for k in range(9))]), axis=0)[-1]


def scattered(x, knots):
    out = np.zeros(12)
    np.maximum.at(out, np.arange(12), x - knots)
    return out


# Each is max(x - knots, 0).
RAMPS = {
    "maximum": lambda x, k: np.maximum(x - k, 0),
    "where": lambda x, k: np.where(x > k, x - k, 0),
    "clip": lambda x, k: np.clip(x, k, 9) - k,
    "abs": lambda x, k: (abs(x - k) + x - k) / 2,
    "sign": lambda x, k: (np.sign(x - k) + 1) * (x - k) / 2,
    "heaviside": lambda x, k: np.heaviside(x - k, 0.5) * (x - k),
    "fmax": lambda x, k: np.fmax(x, k) - k,
    "max": lambda x, k: np.stack([x - k, ZEROS]).max(0),
    "min": lambda x, k: -np.min([k - x, ZEROS, ZEROS + 1], axis=0),
    "sort": lambda x, k: np.sort(np.stack([x - k, ZEROS]), axis=0)[1],
    "long sort": long_sort,
    "median": lambda x, k: np.median(np.stack([x - k, ZEROS, ZEROS + 9]), axis=0),
    "running maximum": running_maximum,
    "scattered maximum": scattered,
    "interp": lambda x, k: np.interp(x - k, np.arange(-10.0, 11), np.maximum(np.arange(-10.0, 11), 0)),
    "norm": lambda x, k: (np.linalg.norm((x - k)[None], axis=0) + x - k) / 2,
    "root of a square": lambda x, k: (np.sqrt((x - k) ** 2) + x - k) / 2,
    "hypot": lambda x, k: (np.hypot(x - k, 0) + x - k) / 2,
    "builtin": lambda x, k: np.array([max(x - knot, 0) for knot in k]),
}


def spellings(*quick):
    """Each is compiled, so most run only with the slow tests."""
    cases = [pytest.param(name, marks=() if name in quick else pytest.mark.slow) for name in RAMPS]
    return pytest.mark.parametrize("name", cases)


def final(ramp, method="RK45", rtol=1e-6):
    def solve(knots):
        def field(t, y):
            return [1.0, 0.01 * np.sum(ramp(y[0], knots))]

        return solve_ivp(field, (0, 2), [0.0, 1.0], method, rtol=rtol, atol=rtol / 1000).y[1, -1]

    return solve


@spellings("maximum", "max", "sort", "norm")
def test_a_field(name):
    np.testing.assert_allclose(
        jitgrad.grad(final(RAMPS[name]))(KNOTS), -0.01 * (2 - KNOTS), rtol=0, atol=1e-7
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "rtol"), [("RK23", 1e-4), ("DOP853", 1e-11), ("Radau", 1e-8), ("LSODA", 1e-9)]
)
def test_each_method(method, rtol):
    found = jitgrad.grad(final(RAMPS["maximum"], method, rtol))(KNOTS)
    np.testing.assert_allclose(found, -0.01 * (2 - KNOTS), rtol=0, atol=rtol / 10)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["maximum", "abs", "max", "sort", "scattered maximum", "norm"])
def test_the_curvature_of_a_trajectory(name):
    found = jitgrad.hvp(final(RAMPS[name]))(KNOTS, KNOTS)
    np.testing.assert_allclose(found, 0.01 * KNOTS, rtol=1e-4)


def area(ramp):
    return lambda knots: quad(lambda x: np.sum(ramp(x, knots)) * np.exp(x), 0, 2, limit=500)[0]


@spellings("scattered maximum")
def test_an_integrand(name):
    np.testing.assert_allclose(jitgrad.grad(area(RAMPS[name]))(KNOTS), np.exp(KNOTS) - np.exp(2), rtol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["maximum", "abs", "max", "sort", "scattered maximum", "norm"])
def test_the_curvature_of_an_integral(name):
    np.testing.assert_allclose(jitgrad.hvp(area(RAMPS[name]))(KNOTS, KNOTS), KNOTS * np.exp(KNOTS), rtol=1e-7)


@pytest.mark.parametrize("name", RAMPS)
def test_a_root(name, interpreted):
    def root(knots):
        return brentq(lambda x: np.sum(RAMPS[name](x, knots)) - 2, 0, 2)

    is_passed = root(KNOTS) > KNOTS
    np.testing.assert_allclose(jitgrad.grad(root)(KNOTS), is_passed / is_passed.sum(), rtol=1e-10, atol=1e-14)


def test_kinks_that_the_integral_itself_does_not_show(interpreted):
    def ripples(p):
        return quad(lambda x: p[0] * np.maximum(np.sin(9 * x) - p[1], 0), 0, 2 * np.pi)[0]

    def near_an_end(p):
        return quad(lambda x: p * abs(x - 0.9985) + np.exp(x), 0, 1)[0]

    exposed = 2 * np.sqrt(1 - 0.9**2) - 0.9 * (np.pi - 2 * np.arcsin(0.9))
    np.testing.assert_allclose(jitgrad.grad(ripples)(np.array([0, 0.9])), [exposed, 0], rtol=1e-8)
    assert jitgrad.grad(near_an_end)(1.0) == pytest.approx((0.9985**2 + 0.0015**2) / 2, rel=1e-10)


def test_a_curved_approach_to_a_kink():
    """y = exp(t) until it reaches the cap, and then it rises by the cap."""

    def solve(cap):
        return odeint(lambda y, t: np.minimum(y, cap), 1.0, [0, 2], rtol=1e-10, atol=1e-12)[1, 0]

    assert jitgrad.grad(solve)(3.0) == pytest.approx(2 - np.log(3), rel=2e-9)
    assert jitgrad.hessian(solve)(3.0) == pytest.approx(-1 / 3, rel=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("count", [9, 300])
def test_a_table_of_inputs_that_starts_at_zero(count):
    grid = np.linspace(0, 2, count)

    def solve(inputs):
        return solve_ivp(lambda t, y: [np.interp(t, grid, inputs)], (0, 2), [0.0], rtol=1e-6).y[0, -1]

    np.testing.assert_allclose(
        jitgrad.grad(solve)(np.zeros(count)), np.trapezoid(np.eye(count), grid), rtol=1e-5
    )


def test_a_narrow_pulse_of_no_height():
    def solve(height):
        def field(t, y):
            return [1.0, height * np.maximum(0.01 - abs(y[0] - 1.37), 0)]

        return solve_ivp(field, (0, 2), [0.0, 0.0], rtol=1e-8, atol=1e-12).y[1, -1]

    assert jitgrad.grad(solve)(0.0) == pytest.approx(1e-4, rel=1e-7)


@pytest.mark.slow
def test_thousands_of_kinks():
    knots = np.random.default_rng(0).uniform(0, 2, 2000)
    found = jitgrad.grad(final(RAMPS["maximum"], rtol=1e-7))(knots)
    np.testing.assert_allclose(found, -0.01 * (2 - knots), rtol=0, atol=2e-6)


@pytest.mark.slow
def test_a_state_that_rests_on_its_kink():
    def solve(p):
        def field(t, y):
            return [
                -p[0] * np.maximum(y[0], 0),
                p[1] * abs(y[1]),
                -np.sqrt(np.maximum(y[2], 0)) * p[1] + y[0] * 0,
            ]

        return (
            solve_ivp(field, (0, 40), [1.0, 0.0, 1.0], t_eval=[0.5, 40], rtol=1e-7, atol=1e-9).y[:, 0].sum()
        )

    np.testing.assert_allclose(
        jitgrad.grad(solve)(np.array([3.0, 1.0])), [-0.5 * np.exp(-1.5), -0.375], rtol=1e-6
    )


@pytest.mark.slow
def test_a_sort_that_is_too_long_to_spell_out():
    def ramp(x, knots):
        return np.sort(np.concatenate([knots, np.arange(-200.0, 0), [x]]))[-1]

    found = jitgrad.grad(final(ramp))(KNOTS)
    np.testing.assert_allclose(found, 0.01 * KNOTS[-1] * np.eye(12)[-1], rtol=0, atol=2e-7)
