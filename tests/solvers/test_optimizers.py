"""Derivatives of minima and fits, against solutions in closed form."""

import math
import warnings

import numpy as np
import pytest
from comparisons import POINT, assert_like_scipy, count_traces, differences, second_derivative
from scipy import optimize, sparse
from scipy.integrate import solve_ivp
from scipy.optimize import (
    Bounds,
    LinearConstraint,
    NonlinearConstraint,
    curve_fit,
    least_squares,
    lsq_linear,
    minimize,
    nnls,
    root,
)

import jitgrad

MIX = np.array([1.0, 10.0])
TIMES = np.linspace(0, 2, 9)
SEEN = 2 * np.exp(-0.7 * TIMES) + 0.3 * np.cos(9 * TIMES)
TIGHT = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15}


def bowl(x, p):
    return np.exp(x[0]) - p[0] * x[0] + (x[1] - p[1] * x[0]) ** 2


def bottom(p):
    return np.log(p[0]) * (1 + 10 * p[1]) + p[0] - p[0] * np.log(p[0])


def assert_slopes(function, exact, value=1e-3):
    with warnings.catch_warnings():
        warnings.simplefilter("error", jitgrad.PerformanceWarning)
        assert_like_scipy(function, value=value, gradient=1e-7, exact=exact)


@pytest.mark.parametrize(
    "method", [None, "Nelder-Mead", "Powell", "CG", "L-BFGS-B", "TNC", "COBYLA", "SLSQP"]
)
def test_each_method_has_the_derivative_of_the_exact_minimum(method, interpreted):
    def found(p):
        # At its default tolerance, the last bit of the objective moves COBYLA's answer by a thousandth.
        result = minimize(
            bowl, [0.1, 0.2], args=(p,), method=method, tol=1e-6 if method == "COBYLA" else None
        )
        return result.x @ MIX + result.fun

    assert_slopes(found, bottom)


def test_the_users_own_derivatives_guide_the_search(interpreted):
    def found(p):
        first = minimize(
            jitgrad.value_and_grad(bowl),
            [0, 0],
            (p,),
            "Newton-CG",
            True,
            hessp=lambda x, v, p: jitgrad.hvp(bowl)(x, v, p),
        )
        second = minimize(bowl, [0, 0], (p,), "trust-exact", jitgrad.grad(bowl), jitgrad.hessian(bowl))
        return (first.x + second.x) @ MIX / 2 + first.fun

    assert_slopes(found, bottom)


def test_compiled_and_not_traced_again(device, monkeypatch):
    def found(p):
        result = minimize(bowl, [0, 0], args=(p,))
        return result.x @ MIX + result.fun if result.success else 0.0

    slope, traces = jitgrad.grad(found, device=device), count_traces(monkeypatch)
    for p in (POINT, POINT + 0.5):
        np.testing.assert_allclose(slope(p), differences(bottom, p), rtol=1e-7)
    assert len(traces) == 1


def on_a_circle(p, method):
    """The point of a disc of radius p[1] that is nearest to (3, 4 * p[0])."""
    if method == "trust-constr":
        inside = NonlinearConstraint(lambda x: x @ x, -np.inf, p[1] ** 2)
    else:
        inside = [
            {"type": "ineq", "fun": lambda x, r: r**2 - x @ x, "args": (p[1],)},
            {"type": "ineq", "fun": lambda x: x + 9},
        ]
    result = minimize(
        lambda x: (x[0] - 3) ** 2 + (x[1] - 4 * p[0]) ** 2, [0, 0], method=method, constraints=inside
    )
    return result.x @ MIX + result.fun


def exactly_on_a_circle(p):
    reach = np.hypot(3, 4 * p[0])
    return p[1] / reach * (3 + 40 * p[0]) + (reach - p[1]) ** 2


@pytest.mark.parametrize("method", ["SLSQP", "COBYLA", "trust-constr"])
def test_a_curved_constraint(method, interpreted):
    assert_slopes(lambda p: on_a_circle(p, method), exactly_on_a_circle)


def test_every_mode_and_order(interpreted):
    def found(p):
        return on_a_circle(p, "SLSQP")

    gradient, curvature = jitgrad.grad(exactly_on_a_circle), jitgrad.hessian(exactly_on_a_circle)(POINT)
    np.testing.assert_allclose(jitgrad.jvp(found, (POINT,), (MIX,))[1], gradient(POINT) @ MIX, rtol=1e-8)
    np.testing.assert_allclose(jitgrad.hessian(found)(POINT), curvature, rtol=1e-7)
    twice = jitgrad.grad(lambda p: jitgrad.grad(found)(p) @ MIX)
    np.testing.assert_allclose(twice(POINT), curvature @ MIX, rtol=1e-7)
    points = np.array([POINT, POINT / 2])
    np.testing.assert_allclose(
        jitgrad.vmap(jitgrad.grad(found))(points), list(map(gradient, points)), rtol=1e-8
    )


def shares(p, total):
    """Three shares with a given total. The last is held at zero, or with a total of one, the last two."""
    budget = {"type": "eq", "fun": lambda x: x.sum() - total}
    goal = np.array([p[0] + 1, p[1] / 2, -3])
    return minimize(
        lambda x: np.sum((x - goal) ** 2), np.ones(3) / 3, bounds=[(0, total)] * 3, constraints=budget
    )


OUTSIDE = Bounds([-9, -9], [0.1, 9])
CONSTRAINED = {
    "a moving bound": (
        lambda p: (
            minimize(lambda x: np.sum((x - p[1]) ** 2), [0, 0], bounds=[(None, p[0]), (0, None)]).x @ MIX
        ),
        lambda p: p[0] + 10 * p[1],
    ),
    "the value at a bound": (
        lambda p: (
            minimize(
                lambda x: np.sum((x - p[0]) ** 2), [3, 3], method="trust-constr", bounds=Bounds(p[1], 9)
            ).fun
        ),
        lambda p: 2 * (p[1] - p[0]) ** 2,
    ),
    "bounds from outside": (
        lambda p: minimize(bowl, [0, 0], (p,), "SLSQP", bounds=OUTSIDE).x @ MIX,
        lambda p: p[1],
    ),
    "a fixed variable": (
        lambda p: minimize(bowl, [0, 0], (p,), bounds=np.array([[p[0], p[0]], [-9, 9]])).x @ MIX,
        lambda p: p[0] + 10 * p[0] * p[1],
    ),
    "a moving plane": (
        lambda p: minimize(lambda x: x @ x, [1, 1], constraints=LinearConstraint([p[0], 1], p[1])).x @ MIX,
        lambda p: p[1] * (p[0] + 10) / (p[0] ** 2 + 1),
    ),
    "a linear objective": (
        lambda p: (
            minimize(lambda x: x @ p, [-1, -1], constraints={"type": "eq", "fun": lambda x: x @ x - 1}).x
            @ MIX
        ),
        lambda p: -(p @ MIX) / np.hypot(*p),
    ),
    "a face of a simplex": (lambda p: shares(p, 2 * p[1]).x[0], lambda p: p[0] / 2 + 3 * p[1] / 4),
    "a corner where more limits meet than it needs": (lambda p: shares(p, p[1] / 2).x[0], lambda p: p[1] / 2),
    "the value in a valley": (
        lambda p: minimize(lambda x: (x[0] + x[1] - p[0]) ** 2 + p[1] * (x[0] + x[1]), [0, 0]).fun + 9,
        lambda p: p[0] * p[1] - p[1] ** 2 / 4,
    ),
    "unlike units": (
        lambda p: minimize(lambda x: bowl(x * [1e-3, 1e3], p), [260, 5e-4], method="Nelder-Mead").x[1] * 1e3,
        lambda p: p[1] * np.log(p[0]),
    ),
}


@pytest.mark.parametrize("name", CONSTRAINED)
def test_limits(name, interpreted):
    assert_slopes(*CONSTRAINED[name])


def test_bounds_that_are_edited_between_calls(interpreted):
    limits = Bounds([-9.0, -9.0], [0.1, 9.0])
    slope = jitgrad.grad(lambda p: minimize(bowl, [0, 0], (p,), "SLSQP", bounds=limits).x[1])
    for limits.ub[0] in (0.1, 0.2):
        np.testing.assert_allclose(slope(POINT), [0, limits.ub[0]], atol=1e-12)


@pytest.mark.filterwarnings("ignore:Method BFGS cannot handle")
def test_limits_that_the_method_ignores(interpreted):
    assert_slopes(lambda p: minimize(bowl, [0, 0], (p,), "BFGS", bounds=OUTSIDE).x[0], lambda p: np.log(p[0]))


@pytest.mark.parametrize(
    "found",
    [
        lambda a: minimize(lambda x: bowl(x, [a, a]), [3, -3], options={"maxiter": 1}).x[0],
        lambda a: minimize(lambda x: bowl(x, [a, a]), [3, -3], options={"maxiter": 1}).fun,
        lambda a: minimize(lambda x: abs(x[0] - a) + x[0] ** 2 / 9, [0], method="Nelder-Mead").x[0],
        lambda a: minimize(lambda x: (x[0] + x[1] - a) ** 2, [0, 0]).x[0],
        lambda a: least_squares(lambda x: np.exp(x) - a, [9.0], max_nfev=2).x[0],
        lambda a: root(lambda x: x * x + a, [1.0], method="broyden1", options={"maxiter": 5}).x[0],
    ],
    ids=["cut short", "its value", "kink", "valley", "fit", "no root"],
)
def test_no_number_is_made_up(found, interpreted):
    value, slope = jitgrad.value_and_grad(found)(1.3)
    assert value == pytest.approx(found(1.3), rel=1e-3) and np.isnan(slope)


def test_the_result_is_scipys(interpreted):
    def search(p, most):
        return minimize(bowl, [0, 0], (p,), "L-BFGS-B", options={"maxiter": most})

    def report(p, most):
        result = search(p, most)
        return result.success, result.status, result.message, result.nit, result["nfev"]

    whole, parts = jitgrad.jit(search), jitgrad.jit(report)
    for most in (1, 99, 1, 99):
        got, expected = whole(POINT, most), search(POINT, most)
        assert type(got) is optimize.OptimizeResult and got.keys() == expected.keys()
        np.testing.assert_allclose(got.hess_inv.todense(), expected.hess_inv.todense(), rtol=1e-3)
        assert parts(POINT, most) == report(POINT, most)


@pytest.mark.filterwarnings("ignore::jitgrad.PerformanceWarning")
def test_an_estimate_of_the_search_has_no_derivative(interpreted):
    def spread(p):
        return minimize(bowl, [0, 0], (p,)).hess_inv[0, 0]

    assert jitgrad.jit(spread)(POINT) == pytest.approx(spread(POINT), rel=1e-3)
    with pytest.raises(NotImplementedError, match="hess_inv"):
        jitgrad.grad(spread)(POINT)
    with pytest.raises(jitgrad.TraceError, match="`callback` is not supported"):
        jitgrad.grad(lambda p: minimize(bowl, [0, 0], (p,), callback=print).fun)(POINT)


@pytest.mark.parametrize(
    ("solve", "error", "text"),
    [
        (
            lambda a: least_squares(lambda x: x - 5 * a, [0.0], bounds=(-a, 9)).x[0],
            ValueError,
            "outside|infeasible",
        ),
        (
            lambda a: minimize(lambda x: (x[0] - 1) ** 2 - math.log(x[0] + a), [0.5]).fun,
            ValueError,
            "domain|positive",
        ),
        (
            lambda a: curve_fit(lambda t, k: np.sqrt(a) * k * t, TIMES, SEEN / (a + 1))[0][0],
            ValueError,
            "inf",
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::jitgrad.PerformanceWarning")
def test_errors_on_cached_calls(solve, error, text, interpreted):
    slope = jitgrad.grad(solve)
    expected = slope(2.0)
    for function in (solve, slope, slope):
        with pytest.raises(error, match=text), np.errstate(all="ignore"):
            function(-1.0)
    assert slope(2.0) == expected


def test_warnings_on_cached_calls(interpreted):
    def fit(y):
        return curve_fit(lambda t, a, b: a + 0 * b * t, TIMES, y)[0][0]

    def quietly(y):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return fit(y)

    loud, quiet = jitgrad.jit(fit), jitgrad.jit(quietly)
    for _ in range(2):
        with pytest.warns(optimize.OptimizeWarning):
            loud(SEEN)
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            assert quiet(SEEN) == pytest.approx(SEEN.mean())


def test_what_cannot_be_compiled_runs_as_it_is_where_no_gradient_passes(interpreted):
    def best(a):
        options = {
            "constraints": [LinearConstraint([[1, 1]], 1, 3)],
            "seed": 0,
            "maxiter": 2,
            "polish": False,
        }
        spread = optimize.differential_evolution(lambda x: x @ x, Bounds([0, 0], [2, 2]), **options)
        return a * (minimize(optimize.rosen, [0, 0]).x[0] + spread.fun)

    assert jitgrad.grad(best)(2.0) == pytest.approx(best(1.0), rel=1e-4)


def decay(t, height, rate):
    return height * np.exp(-rate * t)


def decay_slopes(t, height, rate):
    return np.stack([np.exp(-rate * t), -t * decay(t, height, rate)], 1)


def observed(p):
    return SEEN * p[0] + TIMES / p[1]


def fitted(p, **options):
    def misfit(x, y, *, t):
        return decay(t, *x) - y

    result = least_squares(misfit, [1, 1], "cs", args=(observed(p),), kwargs={"t": TIMES}, **TIGHT, **options)
    return result.x @ MIX + result.cost + result.fun[0]


def curved(p, **options):
    best, covariance = curve_fit(decay, TIMES, observed(p), jac=decay_slopes, **TIGHT, **options)
    return best @ MIX + 50 * covariance.sum()


def with_errors(p):
    result = least_squares(lambda x: decay(TIMES, *x) - observed(p), [1, 1], "3-point", **TIGHT)
    return np.trace(np.linalg.inv(result.jac.T @ result.jac))


def own_loss(z):
    return np.stack([np.log1p(z), 1 / (1 + z), -1 / (1 + z) ** 2])


def columns(p):
    return np.stack([np.ones(9), np.exp(-p[0] * TIMES), np.sin(p[1] * TIMES), -TIMES], 1)


def flows(x, p):
    return 3 * x + np.sin(p[0] * x[::-1]) / 2 - p[1] * np.arange(1.0, 1 + x.size).reshape(x.shape)


FITS = {
    "least_squares": fitted,
    "lm": lambda p: fitted(p, method="lm"),
    "bounded": lambda p: fitted(p, bounds=([0, p[1] / 2.2], np.inf), method="dogbox"),
    "bounded from within": lambda p: fitted(p, bounds=Bounds([0, 0], p[1])),
    "huber": lambda p: fitted(p, loss="huber", f_scale=p[1] / 9),
    "soft_l1": lambda p: fitted(p, loss="soft_l1"),
    "own loss": lambda p: fitted(p, loss=own_loss),
    "jacobian": with_errors,
    "curve_fit": curved,
    "weighted": lambda p: curved(p, p0=[1, 1], sigma=1 + p[0] * TIMES, absolute_sigma=True),
    "correlated": lambda p: curved(p, sigma=np.exp(-p[1] * abs(TIMES - TIMES[:, None])), bounds=(0, 9)),
    "nnls": lambda p: (lambda x, distance: x @ np.arange(1, 5) + distance)(*nnls(columns(p), SEEN)),
    "lsq_linear": lambda p: lsq_linear(columns(p), SEEN, (0, p[0]), "bvls").x.sum(),
    "root by lm": lambda p: root(flows, np.zeros(3), (p,), "lm", tol=1e-15).x[0],
    "root by broyden": lambda p: root(flows, np.zeros((2, 2)), (p,), "broyden1", tol=1e-12).x[0, 1],
    "root by df-sane": lambda p: root(flows, np.zeros(3), (p,), "df-sane", tol=1e-13).x[0],
    "root with a band": lambda p: (
        root(lambda x: x**3 + x - p, [0, 0], options={"band": (0, 0)}, tol=1e-13).x @ MIX
    ),
}


@pytest.mark.parametrize("name", FITS)
def test_fits(name, interpreted):
    assert_like_scipy(FITS[name], value=1e-6, gradient=2e-4)


def test_the_curvature_of_a_fit(interpreted):
    def rate(a):
        return curve_fit(lambda t, k: np.exp(k) * t, TIMES, a * a * TIMES + a)[0][0]

    def exact(a):
        return np.log(a * a + a * TIMES.sum() / (TIMES @ TIMES))

    assert second_derivative(rate)(1.3) == pytest.approx(second_derivative(exact)(1.3), rel=1e-8)


def test_many_fits_in_a_loop(interpreted, monkeypatch):
    rows = SEEN * np.linspace(1, 2, 12)[:, None]

    def total(a):
        found = 0.0
        for row in rows:
            found += curve_fit(lambda t, k: k * t, TIMES, a * row)[0][0]
        return found

    traces = count_traces(monkeypatch)
    assert jitgrad.grad(total)(2.0) == pytest.approx(rows.sum(0) @ TIMES / (TIMES @ TIMES))
    assert len(traces) == 1


SIGNAL = np.sin(np.linspace(0, 9, 3000)) + np.random.default_rng(0).normal(size=3000) / 5


def smoothed(weight, size):
    steps = sparse.diags([-1.0, 1.0], [0, 1], shape=(size - 1, size))
    return sparse.linalg.spsolve((sparse.eye(size) + weight * (steps.T @ steps)).tocsc(), SIGNAL[:size])


def test_thousands_of_unknowns(interpreted):
    def energy(x, weight):
        return np.sum((x - SIGNAL) ** 2) + weight * np.sum(np.diff(x) ** 2)

    def by_minimize(p):
        return minimize(jitgrad.value_and_grad(energy), SIGNAL, (p[0],), "L-BFGS-B", True).x @ SIGNAL

    def by_root(p):
        return root(lambda x: jitgrad.grad(energy)(x, p[0]), SIGNAL, method="krylov").x @ SIGNAL

    for found in (by_minimize, by_root):
        assert_slopes(found, lambda p: smoothed(p[0], 3000) @ SIGNAL)


def test_a_sparse_fit(interpreted):
    steps, data = sparse.diags([-1.0, 1.0], [0, 1], shape=(299, 300)), SIGNAL[:300]

    def found(p):
        def misfit(x):
            return np.concatenate([x - data, np.sqrt(p[0]) * np.diff(x)])

        return (
            least_squares(misfit, data, lambda x: sparse.vstack([sparse.eye(300), steps * np.sqrt(p[0])])).x
            @ data
        )

    assert_slopes(found, lambda p: smoothed(p[0], 300) @ data)


@pytest.mark.slow
def test_a_fit_of_a_differential_equation():
    def by_solver(rate):
        return solve_ivp(lambda t, y: -rate * y, (0, 2), [2.0], t_eval=TIMES, rtol=1e-9, atol=1e-11).y[0]

    def best(p, model):
        return least_squares(lambda k: model(k[0]) - observed(p), [1.0], "3-point", **TIGHT).x[0]

    expected = differences(lambda p: best(p, lambda rate: decay(TIMES, 2, rate)), POINT, 1e-2)
    np.testing.assert_allclose(jitgrad.grad(best)(POINT, by_solver), expected, rtol=1e-5)


OLDER = {
    "golden": lambda f, p: optimize.golden(lambda x: f([x], p)),
    "brent": lambda f, p: optimize.brent(lambda x: f([x], p), full_output=True)[0],
    "fminbound": lambda f, p: optimize.fminbound(lambda x: f([x], p), -3, 3),
    "fmin": lambda f, p: optimize.fmin(f, [0.5], (p,), disp=False)[0],
    "fmin_powell": lambda f, p: optimize.fmin_powell(f, [0.5], (p,), disp=False)[0],
    "fmin_bfgs": lambda f, p: optimize.fmin_bfgs(f, [0.5], args=(p,), disp=False)[0],
    "fmin_cg": lambda f, p: optimize.fmin_cg(f, [0.5], args=(p,), disp=False)[0],
    "leastsq": lambda f, p: optimize.leastsq(lambda x: np.exp(x) - p, 0.5)[0][0],
    "brenth": lambda f, p: optimize.brenth(lambda x, p: np.exp(x) - p, -3, 3, (p,)),
    "ridder": lambda f, p: optimize.ridder(lambda x: np.exp(x) - p, -3, 3, xtol=1e-4),
    "toms748": lambda f, p: optimize.toms748(lambda x: np.exp(x) - p, -3, 3),
}


@pytest.mark.parametrize("name", OLDER)
def test_older_names(name, interpreted):
    def found(p):
        return OLDER[name](lambda x, p: np.exp(x[0]) - p * x[0], p)

    value, slope = jitgrad.value_and_grad(found)(2.0)
    assert (value, slope) == (pytest.approx(found(2.0), rel=1e-6), pytest.approx(0.5, rel=1e-4))
