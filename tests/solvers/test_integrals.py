import math

import numpy as np
import pytest
from comparisons import assert_like_scipy, second_derivative
from scipy import special
from scipy.integrate import IntegrationWarning, dblquad, fixed_quad, quad, quad_vec
from scipy.optimize import brentq

import jitgrad
from jitgrad.frontend.trace_rules import callee
from jitgrad.guards.externals import History
from jitgrad.ir.graph import ordered
from jitgrad.runtime.recording import record


def lower_gamma(a, x):
    return special.gamma(a) * special.gammainc(a, x)


def _graph_of(function, *args):
    return record(lambda args, kwargs: callee(function)(*args), args, {}, History()).graph


def bell(x, a):
    return math.exp(-a * x * x)


def bell_area(a, x):
    return math.sqrt(math.pi / a) / 2 * math.erf(math.sqrt(a) * x)


# An integral, and its closed form.
INTEGRALS = {
    "finite": (lambda p: quad(bell, 0, p[1], p[0])[0], lambda p: bell_area(*p)),
    "reversed": (lambda p: quad(bell, p[1], 0, (p[0],))[0], lambda p: -bell_area(*p)),
    "empty": (lambda p: quad(math.exp, p[0], p[1] * 0.65)[0], lambda p: np.exp(p[1] * 0.65) - np.exp(p[0])),
    "to infinity": (
        lambda p: quad(lambda x: np.exp(-p[0] * x), p[1], np.inf)[0],
        lambda p: np.exp(-p[0] * p[1]) / p[0],
    ),
    "from infinity": (
        lambda p: quad(lambda x: np.exp(p[0] * x), -np.inf, p[1])[0],
        lambda p: np.exp(p[0] * p[1]) / p[0],
    ),
    "whole line": (
        lambda p: quad(lambda x: bell(x, p[0]) * np.cos(p[1] * x), -np.inf, np.inf)[0],
        lambda p: np.sqrt(np.pi / p[0]) * np.exp(-(p[1] ** 2) / 4 / p[0]),
    ),
    "overflowing tail": (
        lambda p: quad(lambda x: p[1] * x**3 / np.expm1(p[0] * x), 0, np.inf)[0],
        lambda p: p[1] * (np.pi / p[0]) ** 4 / 15,
    ),
    "singular start": (
        lambda p: quad(lambda x: x ** (p[0] - 2) * np.exp(-x), 0, p[1])[0],
        lambda p: lower_gamma(p[0] - 1, p[1]),
    ),
    "singular moving end": (
        lambda p: quad(lambda x: (p[1] - x) ** (p[0] - 1.8) * np.exp(x - p[1]), 0, p[1])[0],
        lambda p: lower_gamma(p[0] - 0.8, p[1]),
    ),
    "turning point": (
        lambda p: quad(
            lambda x: (p[1] - p[0] * x * x) ** -0.5, 0, brentq(lambda x: p[0] * x * x - p[1], 0, 9)
        )[0],
        lambda p: np.pi / 2 / np.sqrt(p[0]),
    ),
    "singular point": (
        lambda p: quad(lambda x: abs(x - p[0]) ** -0.5, 0, p[1], points=[p[0], 7, p[0]])[0],
        lambda p: 2 * p[0] ** 0.5 + 2 * (p[1] - p[0]) ** 0.5,
    ),
    "zero, with a rough slope": (
        lambda p: quad(lambda x: (p[0] - 1.3) * np.sin(40 * x), 0, p[1])[0],
        lambda p: (p[0] - 1.3) * (1 - np.cos(40 * p[1])) / 40,
    ),
    "tiny": (
        lambda p: 1e-12 * quad(lambda x: np.sin(9 * p[0] * x), 0, 9)[0],
        lambda p: 1e-12 * (1 - np.cos(81 * p[0])) / 9 / p[0],
    ),
    "moving jump": (
        lambda p: quad(lambda x: x * x if x < p[0] else p[1], 0, 3)[0],
        lambda p: p[0] ** 3 / 3 + p[1] * (3 - p[0]),
    ),
    "jump at a point": (
        lambda p: quad(lambda x: np.where(x <= p[0], x, 5), 0, p[1], points=[1.3])[0],
        lambda p: p[0] ** 2 / 2 + 5 * (p[1] - p[0]),
    ),
    "stairs": (
        lambda p: quad(lambda x: np.floor(x * p[0]), 0.1, 2.1 * p[1], limit=200)[0],
        lambda p: sum(2.1 * p[1] - k / p[0] for k in range(1, 6)),
    ),
    "kink": (
        lambda p: quad(lambda x: max(x - p[0], 0) * np.exp(-x / p[1]), 0, np.inf)[0],
        lambda p: p[1] ** 2 * np.exp(-p[0] / p[1]),
    ),
    "complex": (
        lambda p: abs(quad(lambda x: np.exp(1j * p[0] * x), 0, p[1], complex_func=True)[0]),
        lambda p: 2 * np.sin(p[0] * p[1] / 2) / p[0],
    ),
    "vector": (
        lambda p: quad_vec(lambda x: np.cos(p[0] * x * np.arange(1, 4)), 0, p[1])[0].sum(),
        lambda p: sum(np.sin(k * p[0] * p[1]) / k / p[0] for k in (1, 2, 3)),
    ),
    "double": (
        lambda p: dblquad(lambda y, x, a: a * x * y, 0, p[1], 0, lambda x: x * p[0], (p[0],))[0],
        lambda p: p[0] ** 3 * p[1] ** 4 / 8,
    ),
    "fixed": (
        lambda p: fixed_quad(lambda x, a: a * x**5, 0, p[1], (p[0],), n=3)[0],
        lambda p: p[0] * p[1] ** 6 / 6,
    ),
}


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("name", INTEGRALS)
def test_integral_and_gradient(name, interpreted):
    function, exact = INTEGRALS[name]
    assert_like_scipy(function, value=3e-8, exact=exact)


def test_compiled(device):
    function, exact = INTEGRALS["singular start"]
    assert_like_scipy(function, value=1e-8, exact=exact, device=device)


def test_second_derivatives(interpreted):
    smooth = second_derivative(lambda a: quad(lambda x: np.exp(-a * x), 0, np.inf)[0])
    cut = second_derivative(lambda a: quad(lambda x: np.exp(x) * (x * x < a), 0, 3)[0])
    assert smooth(2.0) == pytest.approx(0.25, rel=1e-8)
    assert cut(4.0) == pytest.approx(np.exp(2) / 32, rel=1e-8)


def test_a_table_gets_each_entrys_share(interpreted):
    grid = np.linspace(0, 3, 13)
    slope = jitgrad.grad(lambda values: quad(lambda x: np.interp(x, grid, values), 0, 3)[0])
    np.testing.assert_allclose(slope(np.zeros(13)), [0.125, *[0.25] * 11, 0.125], rtol=1e-10)


def test_many_integrals_are_one_loop(interpreted):
    def areas(a, ends):
        listed = np.array([quad(lambda x: a * x * end, 0, end)[0] for end in ends])  # noqa: B023
        return listed + np.vectorize(lambda end: quad(lambda x: a, 0, end)[0])(ends)

    sizes = [len(ordered(_graph_of(areas, 2.0, np.arange(count, dtype=float)).outputs)) for count in (12, 24)]
    ends = np.arange(12.0)
    assert sizes[1] < 1.1 * sizes[0]
    np.testing.assert_allclose(jitgrad.jit(areas)(2.0, ends), ends**3 + 2 * ends)


def test_a_limit_may_become_infinite(interpreted):
    slope = jitgrad.grad(lambda a, b: quad(lambda x: np.exp(-a * x), 0, b)[0])
    assert slope(1.0, 2.0) == pytest.approx(3 * np.exp(-2) - 1)
    assert slope(1.0, np.inf) == pytest.approx(-1)


def test_divergence_warns_on_every_call(interpreted):
    def area(a):
        return quad(lambda x: x**a, 0, 1, limit=12)[0]

    for function in (jitgrad.jit(area), jitgrad.jit(lambda a: quad(lambda y: area(a), 0, 1, limit=1)[0])):
        for _ in range(2):
            assert function(2.0) == pytest.approx(1 / 3)
            with pytest.warns(IntegrationWarning, match=r"subdivisions \(12\)"):
                function(-1.5)


def test_a_derivative_that_diverges_is_not_a_number(interpreted):
    assert np.isnan(jitgrad.grad(lambda a: quad(lambda x: np.sqrt(x * x + a), 0, 1)[0])(0.0))


def test_errors(interpreted):
    with pytest.raises(jitgrad.TraceError, match="`weight` is not supported"):
        jitgrad.grad(lambda a: quad(lambda x: a * x, 0, 1, weight="sin", wvar=2)[0])(1.0)
    with pytest.raises(ValueError, match="finite limits only"):
        jitgrad.grad(lambda a: quad(bell, 0, np.inf, a, points=[1])[0])(1.0)
    slope = jitgrad.grad(lambda a: quad(lambda x: math.sqrt(a - x), 0, 1)[0])
    assert slope(2.0) == pytest.approx(2**0.5 - 1)
    with pytest.raises(ValueError, match=r"math domain|nonnegative"):
        slope(0.9)
