import numpy as np
import pytest
from comparisons import POINT, assert_like_scipy, count_traces, differences, second_derivative
from scipy.integrate import ODEintWarning, odeint, solve_ivp
from scipy.linalg import expm

import jitgrad

TIMES = np.linspace(0, 2, 7)
TIGHT = {"rtol": 1e-8, "atol": 1e-10}


def predation(t, y, a, b):
    return [a * y[0] - y[0] * y[1], y[0] * y[1] - b * y[1]]


def fitted(method, **options):
    def loss(p):
        return np.sum(solve_ivp(predation, (0, 2), [p[0], 1], method, TIMES, args=tuple(p), **options).y ** 2)

    return loss


REFERENCE = fitted("DOP853", rtol=1e-13, atol=1e-13)


@pytest.mark.parametrize("method", ["RK23", "RK45", "DOP853"])
def test_explicit_methods_take_scipys_steps(method, interpreted):
    def solve(p):
        options = {"max_step": 0.7, "atol": [1e-6, 1e-4], "first_step": 0.5 if method == "RK45" else None}
        return solve_ivp(predation, (3, -1), p, method, args=(1.5, 3), **options)

    got, expected = jitgrad.jit(solve)(POINT), solve(POINT)
    np.testing.assert_allclose(got.t, expected.t, rtol=1e-8, strict=True)
    np.testing.assert_allclose(got.y, expected.y, rtol=1e-8, strict=True)
    assert (got.success, got.status, got.message) == (True, 0, expected.message)


@pytest.mark.parametrize(
    ("method", "tolerance", "value"), [("RK23", 1e-5, 1e-12), ("DOP853", 1e-10, 1e-12), ("Radau", 1e-6, 1e-5)]
)
def test_gradients_follow_the_tolerance(method, tolerance, value, interpreted):
    loss = fitted(method, rtol=tolerance, atol=tolerance)
    assert_like_scipy(loss, value=value, gradient=30 * tolerance, exact=REFERENCE)


def test_compiled(device):
    assert_like_scipy(fitted("RK45", **TIGHT), exact=REFERENCE, device=device)


def last(function, span, start, **options):
    return solve_ivp(function, span, start, **TIGHT, **options).y[0, -1]


def landing(p):
    def ground(t, y, g):
        return y[0]

    ground.terminal, ground.direction = True, -1
    sol = solve_ivp(lambda t, y, g: [y[1], -g], (0, 9), [p[0], 0], events=ground, args=(p[1],))
    return sol.t_events[0][0] + sol.y_events[0][0, 1] + 3 * sol.t[-1] + sol.y[1][-1] + sol.status


# A solution, and its closed form.
PROBLEMS = {
    "both ends": (
        lambda p: last(lambda t, y: t * y, p, [1.0]),
        lambda p: np.exp((p[1] ** 2 - p[0] ** 2) / 2),
    ),
    "no time": (
        lambda p: last(lambda t, y: 3 * y, (p[0], 0.65 * p[1]), [1.0]),
        lambda p: np.exp(1.95 * p[1] - 3 * p[0]),
    ),
    "equilibrium": (
        lambda p: last(lambda t, y: (p[0] - 1.3) * np.cos(5 * t) + 0 * y, (0, 2), [p[1]]),
        lambda p: (p[0] - 1.3) * np.sin(10) / 5 + p[1],
    ),
    "equilibrium of the start": (
        lambda p: last(lambda t, y: [y[1], -9 * y[0]], (0, 2), p - POINT),
        lambda p: (p[0] - 1.3) * np.cos(6) + (p[1] - 2) * np.sin(6) / 3,
    ),
    "switch in time": (
        lambda p: last(lambda t, y: (p[1] if t < p[0] else 0) - y, (0, 2), [0.0]),
        lambda p: p[1] * (np.exp(p[0]) - 1) * np.exp(-2),
    ),
    "switch in state": (
        lambda p: last(lambda t, y: np.where(y < p[0], p[1], y), (0, 1), [0.0]),
        lambda p: p[0] * np.exp(1 - p[0] / p[1]),
    ),
    "piecewise control": (
        lambda p: last(lambda t, y: p[min(int(t), 1)] - y, (0, 2), [0.0]),
        lambda p: (p[0] / np.e + p[1]) * (1 - 1 / np.e),
    ),
    "dense output": (
        lambda p: solve_ivp(lambda t, y: -p[0] * y, (0, 3), [1], dense_output=True, **TIGHT).sol(p)[0].sum(),
        lambda p: np.exp(-p[0] * p).sum(),
    ),
    "complex": (
        lambda p: last(lambda t, y: 1j * p[0] * y, (0, 1), [p[1] + 0j], vectorized=True).imag,
        lambda p: p[1] * np.sin(p[0]),
    ),
    "event": (landing, lambda p: 4 * np.sqrt(2 * p[0] / p[1]) - 2 * np.sqrt(2 * p[0] * p[1])),
    "odeint": (
        lambda p: odeint(
            lambda t, y, a: -a * y, p[1], [0, 1, 1, p[1]], (p[0],), tfirst=True, hmax=0.3, tcrit=[0.5, 3]
        )[1:].sum(),
        lambda p: p[1] * (2 * np.exp(-p[0]) + np.exp(-p[0] * p[1])),
    ),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_closed_forms(name, interpreted):
    function, exact = PROBLEMS[name]
    assert_like_scipy(function, value=1e-6, gradient=2e-6, exact=exact)


def test_second_derivative_at_an_equilibrium(interpreted):
    def end(a):
        return solve_ivp(lambda t, y: [a * a * np.cos(5 * t)], (0, 2), [0.0], rtol=1e-6).y[0, -1]

    assert second_derivative(end)(0.0) == pytest.approx(2 * np.sin(10) / 5, rel=1e-4)


def test_odeint_turns_to_a_stiff_method():
    def rates(p):
        return np.array([[-p[0], p[1]], [p[0], -p[1] - 1]])

    def solved(p):
        return odeint(lambda y, t: rates(p) @ y, [1, 0], TIMES)[:, 0].sum()

    slope = jitgrad.grad(solved)
    for p in (POINT, POINT * 1e7):
        exact = differences(lambda q: sum(expm(rates(q * p) * t)[0, 0] for t in TIMES), np.ones(2), 1e-2)  # noqa: B023
        np.testing.assert_allclose(slope(p) * p, exact, rtol=1e-6)


def test_stiffness_that_only_the_derivative_shows():
    def end(a):
        return odeint(lambda y, t: 1e9 * (a * np.cos(t) - y), 0, [0, 2])[1, 0]

    assert jitgrad.grad(end)(0.0) == pytest.approx(np.cos(2), rel=1e-6)


def test_a_stiff_interpolant_is_accurate(interpreted):
    def solved(rate):
        return solve_ivp(
            lambda t, y: rate * (np.cos(t) - y) - np.sin(t), (0, 9), [1], "BDF", TIMES * 4, rtol=1e-5
        ).y

    np.testing.assert_allclose(jitgrad.jit(solved)(1e8)[0], np.cos(TIMES * 4), atol=1e-4)


def test_the_number_of_steps_is_free(monkeypatch):
    def end(w):
        sol = solve_ivp(lambda t, y: [y[1], -w * w * y[0]], (0, 1), [1, 0], **TIGHT)
        assert sol.success
        return sol.y[:, -1][0] + sol.y.T[-1, 0] + sol.y[0][-1] + sol.t[-1]

    slope, traces = jitgrad.grad(end), count_traces(monkeypatch)
    for w in (1.0, 5.0, 30.0):
        assert slope(w) == pytest.approx(-3 * np.sin(w), rel=1e-6)
    assert len(traces) == 1
    for w in (200.0, 1000.0):  # the tapes grow, and then grow again
        assert slope(w) == pytest.approx(-3 * np.sin(w), rel=1e-4)
    assert len(traces) == 2


def test_all_the_steps_can_be_used(interpreted, monkeypatch):
    def summary(a):
        sol = solve_ivp(lambda t, y: -a * y, (0, 2), [1, 2])
        return np.trapezoid(sol.y[0], sol.t), (2 * sol.y).max(axis=1), len(sol.t), sol.y.shape, sol.t[1:3]

    compiled, traces = jitgrad.jit(summary), count_traces(monkeypatch)
    for a in (3.0, 9.0, 20.0):
        for got, expected in zip(compiled(a), summary(a), strict=True):
            np.testing.assert_allclose(got, expected, rtol=1e-9)
    assert len(traces) == 1


def test_events_are_scipys(interpreted):
    def crossing(t, y):
        return y[0]

    def peak(t, y):
        return y[1] - 0.1

    crossing.terminal, peak.direction = 3, -1

    def solve(w):
        return solve_ivp(
            lambda t, y: [y[1], -w * y[0]], (0, 6), [1, 0], t_eval=3 * TIMES, events=[crossing, peak]
        )

    compiled = jitgrad.jit(solve)
    for w in (1.0, 4.0):
        got, expected = compiled(w), solve(w)
        assert (got.status, got.message) == (expected.status, expected.message)
        arrays = ([x.t, x.y, *x.t_events, *x.y_events] for x in (got, expected))
        for ours, theirs in zip(*arrays, strict=True):
            np.testing.assert_allclose(ours.ravel(), theirs.ravel(), atol=1e-9)


def test_failure_on_cached_calls():
    def solve(a):
        sol = solve_ivp(lambda t, y: a * y * y, (0, 2), [1.0], t_eval=TIMES)
        return sol.success, sol.status, sol.message, sol.y.shape

    compiled, marched = jitgrad.jit(solve), jitgrad.jit(lambda a: odeint(lambda y, t: a * y * y, 1.0, TIMES))
    for a in (0.1, 0.9, 0.1, 0.9):
        assert compiled(a) == solve(a)
    for _ in range(2):
        assert marched(0.1)[-1, 0] == pytest.approx(1.25)
        with pytest.warns(ODEintWarning):
            np.testing.assert_allclose(
                marched(0.9)[:, 0], np.where(TIMES < 1.1, 1 / (1 - 0.9 * TIMES), np.nan), 1e-5
            )


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"t_eval": [0, 3]}, ValueError, "not within"),
        ({"t_eval": [1, 0]}, ValueError, "not properly sorted"),
        ({"first_step": 3}, ValueError, "longer than the whole span"),
        ({"atol": [1, 1]}, ValueError, "one for each of the"),
        ({"method": "Euler"}, ValueError, "must be one of"),
        ({"method": "LSODA", "min_step": 1e-3}, jitgrad.TraceError, "`min_step` is not supported"),
    ],
)
def test_bad_arguments(options, error, text, interpreted):
    with pytest.raises(error, match=text):
        jitgrad.grad(lambda a: solve_ivp(lambda t, y: a * y, (0, 2), [1.0], **options).y[0, -1])(1.0)
