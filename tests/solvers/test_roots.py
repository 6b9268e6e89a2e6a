import math
import warnings

import numpy as np
import pytest
from comparisons import POINT, assert_like_scipy, count_traces, second_derivative
from scipy import optimize
from scipy.integrate import quad
from scipy.optimize import bisect, brentq, fixed_point, fsolve, minimize_scalar, newton, root, root_scalar

import jitgrad

ANGLES = np.linspace(0.1, 3, 20)


def cubic(x, a, b):
    return x**3 + a * x - b


def cubic_slope(x, a, b):
    return 3 * x * x + a


def circle(x, p):
    return [x[0] ** 2 + x[1] ** 2 - 3 * p[1], x[0] - p[0] * np.sin(x[1])]


def circle_jacobian(x, p):
    return [[2 * x[0], 2 * x[1]], [1, -p[0] * np.cos(x[1])]]


def branching(x, p):
    if x < 1:
        return math.exp(x) - p[0] * p[1]
    return math.e * x - p[0] * p[1]


ROOTS = {
    "brentq": lambda p: brentq(cubic, 0, 5, args=(p[0], p[1])),
    "brentq of a branch": lambda p: brentq(branching, -3, 5, args=p),
    "bisect": lambda p: bisect(lambda x: cubic(x, *p), p[1], -1),
    "newton": lambda p: newton(cubic, 1, cubic_slope, tuple(p)),
    "halley": lambda p: newton(cubic, p[0], cubic_slope, tuple(p), fprime2=lambda x, a, b: 6 * x),
    "secant": lambda p: newton(cubic, 1.0, args=tuple(p), x1=2.0, tol=1e-12),
    "newton for each": lambda p: newton(cubic, ANGLES, cubic_slope, (p[0], p[1] * ANGLES)) @ ANGLES,
    "secant for each": lambda p: newton(lambda e: e - p[0] / 3 * np.sin(e) - p[1] * ANGLES, ANGLES).sum(),
    "coupled newton": lambda p: newton(
        lambda x: x - 0.1 * x[::-1] * p[0] - p, [1.0, 1.0], np.ones_like, tol=1e-13
    )[0],
    "root_scalar": lambda p: root_scalar(cubic, tuple(p), bracket=[0, 5]).root,
    "root_scalar from a point": lambda p: root_scalar(cubic, tuple(p), x0=1.0, xtol=1e-12).root,
    "root_scalar with a slope": lambda p: (
        root_scalar(lambda x: (cubic(x, *p), cubic_slope(x, *p)), fprime=True, x0=1.0).root
    ),
    "fsolve": lambda p: fsolve(circle, [1, 1], args=p, xtol=1e-12) @ [1, 2],
    "fsolve of a scalar": lambda p: fsolve(cubic, 0.0, tuple(p), xtol=1e-12)[0],
    "fsolve with a Jacobian": lambda p: fsolve(circle, [-1, -1], p, circle_jacobian, xtol=1e-12)[0],
    "root": lambda p: root(
        lambda x: cubic(x, p[0], p[1] * ANGLES) - 0.3 * np.roll(x, 1), ANGLES, tol=1e-13
    ).x.sum(),
    "fixed_point": lambda p: fixed_point(lambda x: np.sqrt(p[0] / (x + p)), [1.2, 1.3]).sum(),
    "coupled fixed_point": lambda p: fixed_point(
        lambda x: np.cos(x[::-1]) / p, np.ones(2), xtol=1e-13, method="iteration"
    )[0],
    "a root of an integral": lambda p: brentq(
        lambda x: quad(lambda t: np.exp(p[0] * t), 0, x)[0] - p[1], 0, 3
    ),
}


@pytest.mark.parametrize("name", ROOTS)
def test_root_and_gradient(name, interpreted):
    assert_like_scipy(ROOTS[name], value=1e-11)


def test_compiled(device):
    names = ("brentq of a branch", "secant for each", "fsolve")
    first, second, third = (ROOTS[name] for name in names)
    assert_like_scipy(lambda p: first(p) + second(p) + third(p), value=1e-11, device=device)


def test_higher_derivatives(interpreted):
    def cube_root(a):
        return brentq(lambda x: x**3 - a, 0, 9)

    def hypotenuse(a):
        return fsolve(lambda x: [x[0] * x[1] - 1 - a * a, x[0] - x[1]], [1, 2], xtol=1e-12)[0]

    assert jitgrad.grad(second_derivative(cube_root))(8.0) == pytest.approx(
        10 / 27 * 8 ** (-8 / 3), rel=1e-10
    )
    assert second_derivative(hypotenuse)(2.0) == pytest.approx(5**-1.5, rel=1e-9)


def test_counts_are_scipys(interpreted):
    def counts(p):
        reports = [
            brentq(cubic, 0, 5, tuple(p), full_output=True)[1],
            bisect(cubic, 0, 5, tuple(p), full_output=True)[1],
            newton(cubic, 3.0, cubic_slope, tuple(p), full_output=True)[1],
            newton(cubic, 3.0, args=tuple(p), full_output=True)[1],
            brentq(cubic, 0, 5, tuple(p), maxiter=2, full_output=True, disp=False)[1],
        ]
        return [(r.iterations, r.function_calls, r.converged, r.flag, r.method) for r in reports]

    assert jitgrad.jit(counts)(POINT) == counts(POINT)


def test_fsolve_finds_the_root_that_scipy_finds(interpreted):
    def solve(start):
        return root(lambda x: [np.sin(3 * x[0]) - x[1] / 4, x[0] ** 2 + x[1] ** 2 - 9], start)

    compiled = jitgrad.jit(solve)
    for start in np.random.default_rng(0).normal(size=(8, 2)) * 2:
        got, expected = compiled(start), solve(start)
        assert type(got) is optimize.OptimizeResult
        assert (got.success, got.status, got.message) == (expected.success, expected.status, expected.message)
        np.testing.assert_allclose(got.x, expected.x, rtol=1e-7 if got.success else 1e-3)


@pytest.mark.parametrize(
    "options", [{}, {"method": "golden"}, {"bracket": (5, 6)}, {"bracket": (-9, 0, 9)}, {"bounds": (-3, 4)}]
)
def test_minimum(options, interpreted):
    def found(p):
        result = minimize_scalar(lambda x: p[0] * np.exp(x) - p[1] * x, **options)
        return result.x + result.fun

    def exact(p):
        x = np.log(p[1] / p[0])
        return x + p[1] - p[1] * x

    assert_like_scipy(found, value=1e-7, gradient=1e-5, exact=exact)


def test_a_minimum_at_a_bound_moves_with_it(interpreted):
    def found(p):
        return minimize_scalar(lambda x: (x - 3 * p[1]) ** 2, bounds=(0, p[0])).x

    np.testing.assert_array_equal(jitgrad.grad(found)(POINT), [1, 0])


@pytest.mark.parametrize(
    ("solve", "error", "text"),
    [
        (lambda a: brentq(lambda x: x * x - a, 0, 3), ValueError, "different signs"),
        (lambda a: bisect(lambda x: np.sqrt(x + a) - 2, 0, 3), ValueError, "is NaN"),
        (lambda a: brentq(lambda x: math.log(x + a) - 1, 0, 3), ValueError, "math domain|positive"),
        (
            lambda a: brentq(lambda x: x**9 - a * a, 0, 2 - 400 * (a - 2) ** 3, maxiter=20),
            RuntimeError,
            "20 iter",
        ),
        (lambda a: newton(lambda x: x * x - a, 1.0, lambda x: 2 * x), RuntimeError, "Derivative was zero"),
        (lambda a: newton(lambda x: x * x - a, 0.7, maxiter=9), RuntimeError, "Failed to converge after 9"),
        (
            lambda a: fixed_point(lambda x: x / a + 1, 1.0, maxiter=40, method="iteration"),
            RuntimeError,
            "40 iter",
        ),
    ],
)
def test_errors_on_cached_calls(solve, error, text, interpreted):
    slope = jitgrad.grad(solve)
    expected = slope(2.0)
    for function in (solve, slope, slope):
        with pytest.raises(error, match=text), np.errstate(all="ignore"):
            function(-1.0)
    assert slope(2.0) == expected


def test_warnings_on_cached_calls(interpreted, monkeypatch):
    slope = jitgrad.grad(lambda a: fsolve(lambda x: x * x - a, 0.7)[0])
    traces = count_traces(monkeypatch)
    for _ in range(3):
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            assert slope(4.0) == pytest.approx(0.25)
        with pytest.warns(RuntimeWarning, match="not making good progress") as caught:
            slope(-1.0)
        assert [x.filename for x in caught] == [__file__]
    assert len(traces) == 2


def test_the_functions_own_filters_apply(interpreted):
    def solve(a, action):
        with warnings.catch_warnings():
            warnings.simplefilter(action)
            try:
                return 0 * fsolve(lambda x: x * x - a, 0.7)[0]
            except RuntimeWarning:
                return a

    compiled = jitgrad.jit(solve)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert [compiled(-1.0, action) for action in ("ignore", "error") * 2] == [0, -1] * 2


def test_in_a_rolled_loop(monkeypatch):
    prices = np.linspace(1, 5, 300)

    def total(a):
        found = 0.0
        for price in prices:
            found += brentq(lambda x: a * x * x - price, 0, 10)  # noqa: B023
        return found

    slope, traces = jitgrad.grad(total), count_traces(monkeypatch)
    for a in (1.0, 2.0):
        assert slope(a) == pytest.approx(-0.5 * a**-1.5 * np.sqrt(prices).sum(), rel=1e-10)
    assert len(traces) == 1
    with pytest.raises(ValueError, match="different signs"):
        slope(0.03)


def test_refusals(interpreted):
    calls = []

    def counted(x, a):
        calls.append(x)
        return x - a

    with pytest.raises(jitgrad.TraceError, match="`method` is not supported"):
        jitgrad.grad(lambda a: root_scalar(lambda x: x - a, bracket=[0, 2], method="ridder").root)(1.0)
    with pytest.raises(jitgrad.TraceError, match="changes something that it did not make"):
        jitgrad.grad(lambda a: brentq(counted, 0, 2, a))(1.0)
    with pytest.raises(TypeError, match="where the unknowns call for"):
        jitgrad.grad(lambda a: fsolve(lambda x: x[:2] - a, np.ones(3))[0])(1.0)
    # With no gradient in sight, SciPy's own function runs.
    slope = jitgrad.grad(lambda a: a * root_scalar(lambda x: x - 3, bracket=[0, 5], method="ridder").root)
    assert slope(1.0) == pytest.approx(3)
