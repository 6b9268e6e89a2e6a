"""SciPy's arguments, results and errors for the solvers of one variable."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from scipy.optimize import OptimizeResult, RootResults

from jitgrad.ir.arithmetic import absolute, equal, maximum, minimum, not_equal, select
from jitgrad.ir.node import Node
from jitgrad.ir.reductions import any_of
from jitgrad.ir.surrogate import with_slopes_of
from jitgrad.ir.views import broadcast_to
from jitgrad.libraries.scipy.solvers.callbacks import Callback, State, as_arguments, bound, real, scalar
from jitgrad.libraries.scipy.solvers.formulas import Formula, slope
from jitgrad.libraries.scipy.solvers.optimizers import brent as minima
from jitgrad.libraries.scipy.solvers.results import Record, Text, number
from jitgrad.libraries.scipy.solvers.roots import brackets
from jitgrad.libraries.scipy.solvers.roots import newton as iterations
from jitgrad.libraries.scipy.solvers.roots.brackets import (
    CONVERGED,
    FLAT,
    NOT_A_NUMBER,
    SAME_SIGNS,
    UNFINISHED,
    Search,
)
from jitgrad.libraries.scipy.solvers.roots.implicit import implicit_root, implicit_roots
from jitgrad.libraries.scipy.solvers.roots.nonsmooth import following_jumps, unless_unfinished
from jitgrad.libraries.scipy.solvers.status import (
    Complaint,
    reject,
    shown,
    status_of,
    warn,
    warn_by_status,
    warn_if,
)
from jitgrad.libraries.scipy.solvers.vectors import EPS, all_of, code, first_code, held, is_finite
from jitgrad.tracer import Kind, Tracer, fit, wrap

_XTOL, _RTOL, _TOL = 2e-12, 4 * EPS, 1.48e-8
_NAN = "the search ended at x={}, where the function is NaN"
_FLAGS = {
    CONVERGED: "converged",
    UNFINISHED: "convergence error",
    FLAT: "convergence error",
    NOT_A_NUMBER: "the search ended where the function is NaN",
}
Functions = Callable[[Any], Sequence[Any]]  # gives a function's value, and those derivatives that are known


class result(NamedTuple):  # SciPy's name for it
    root: Any
    converged: Any
    zero_der: Any


def _report(root: Tracer, found: Search, method: str) -> Record:
    return Record(
        RootResults,
        root=root,
        iterations=number(found.iterations),
        function_calls=number(found.calls),
        converged=number(equal(found.status, CONVERGED)),
        flag=Text(found.status, _FLAGS),
        method=method,
    )


def _moving(found: Search, f: Formula) -> Node:
    root = implicit_root(found.x, f, coupled=False)
    return unless_unfinished(root, f, not_equal(found.status, CONVERGED), coupled=False)


def _bracketed(
    method: str, f: Any, a: Any, b: Any, args: Any, xtol: Any = _XTOL, rtol: Any = _RTOL, maxiter: Any = 100
) -> tuple[Tracer, Search]:
    a, b, xtol, rtol = (held(scalar(x)) for x in (a, b, xtol, rtol))
    reject(xtol <= 0, "xtol too small (<= 0)")
    reject(rtol < _RTOL, f"rtol too small (< {_RTOL:g})")
    if (most := operator.index(maxiter)) < 0:
        raise ValueError("maxiter must be >= 0")
    function = bound(f, as_arguments(args))
    callback = Callback(method, lambda x: [scalar(function(x))], [a], Kind.PYTHON)
    found = (brackets.brent if method == "brentq" else brackets.bisection)(callback, a, b, xtol, rtol, most)
    callback.conclude()
    reject(
        equal(found.status, SAME_SIGNS), "the function needs different signs at the two ends of the bracket"
    )
    root, reach = _moving(found, callback.formula), xtol + rtol * absolute(found.x)
    return number(following_jumps(root, callback.formula, found.x - reach, found.x + reach)), found


def _bracketing_solver(method: str) -> Callable[..., Any]:
    def solve(
        f: Any, a: Any, b: Any, args: Any = (), xtol: Any = _XTOL, rtol: Any = _RTOL, maxiter: Any = 100,
        full_output: Any = False, disp: Any = True,
    ) -> Any:  # fmt: skip
        root, found = _bracketed(method, f, a, b, args, xtol, rtol, maxiter)
        status = status_of(found.status if disp else select(equal(found.status, UNFINISHED), 0, found.status))
        if status == NOT_A_NUMBER:
            raise ValueError(_NAN.format(shown(found.x)))
        if status:
            raise RuntimeError(f"no root was found in {maxiter} iterations")
        return (root, _report(root, found, method)) if full_output else root

    return solve


brentq, bisect = _bracketing_solver("brentq"), _bracketing_solver("bisect")


def _each(functions: Sequence[Any], args: Sequence[Any]) -> Functions:
    calls = [bound(f, args) for f in functions]
    return lambda x: [call(x) for call in calls]


def _limits(tol: Any, maxiter: Any) -> tuple[Node, int]:
    tol = held(scalar(tol))
    reject(tol <= 0, "tol too small (<= 0)")
    if (most := operator.index(maxiter)) < 1:
        raise ValueError("maxiter must allow one iteration or more")
    return tol, most


def _from_a_point(
    functions: Functions, x0: Any, x1: Any, xtol: Any = _TOL, rtol: Any = 0.0, maxiter: Any = 50
) -> tuple[Node, Search, Complaint]:
    """Newton's method if `functions` gives a slope, and else the secant method."""
    (tol, most), start, rtol = _limits(xtol, maxiter), held(real(x0)), held(scalar(rtol))
    f = Callback(
        "newton", lambda x: [scalar(y) for y in functions(x.reshape(start.shape)[()])], [scalar(start)]
    )
    if len(f.formula.graph.outputs) > 1:
        found = iterations.newton(f, scalar(start), tol, rtol, most)
        stalled = Complaint(RuntimeWarning, "Derivative was zero.")
    else:
        if x1 is not None:
            x1 = held(scalar(x1))
            reject(equal(x1, start), "a secant needs two distinct points, but x1 equals x0")
        found = iterations.secant(f, scalar(start), x1, tol, rtol, most)
        stalled = Complaint(RuntimeWarning, "Tolerance reached: the function has one value at two points.")
    f.conclude()
    return broadcast_to(_moving(found, f.formula), start.shape), found, stalled


def _from_points(functions: Functions, x0: Node, tol: Node, most: int, full_output: Any) -> Any:
    f = Callback("newton", lambda x: [fit(real(y), x0.shape) for y in functions(x)], [x0])
    has_slope = len(f.formula.graph.outputs) > 1
    found = (iterations.newton_for_each if has_slope else iterations.secant_for_each)(f, x0, tol, most)
    f.conclude()
    if status_of(all_of(found.failed) & ~any_of(found.flat)):
        raise RuntimeError(f"none of the roots was found in {most} iterations")
    flat = ("all derivatives were zero", "some derivatives were zero") if has_slope else ("RMS reached",) * 2
    texts = dict(enumerate((*flat, f"some of the roots were not found in {most} iterations"), 1))
    status = first_code((all_of(found.flat), 1), (any_of(found.flat), 2), (any_of(found.failed), 3))
    warn_by_status(status, RuntimeWarning, texts)
    roots = wrap(
        unless_unfinished(implicit_roots(found.x, f.formula), f.formula, found.failed, coupled=False)
    )
    return result(roots, wrap(~found.failed), wrap(found.flat)) if full_output else roots


def newton(
    func: Any,
    x0: Any,
    fprime: Any = None,
    args: Any = (),
    tol: Any = _TOL,
    maxiter: Any = 50,
    fprime2: Any = None,
    x1: Any = None,
    rtol: Any = 0.0,
    full_output: Any = False,
    disp: Any = True,
) -> Any:
    known = [func] if fprime is None else [f for f in (func, fprime, fprime2) if f is not None]
    functions = _each(known, tuple(args))
    if real(x0).size > 1:
        return _from_points(functions, held(real(x0)), *_limits(tol, maxiter), full_output)
    root, found, stalled = _from_a_point(functions, x0, x1, tol, rtol, maxiter)
    if not disp:
        warn_if(equal(found.status, FLAT), stalled)
    elif status := status_of(found.status):
        cause = f"{stalled.text} " if status == FLAT else ""
        count, value = shown(found.iterations), shown(found.x)
        raise RuntimeError(f"{cause}Failed to converge after {count} steps, which led to {value}.")
    method = ("secant", "newton", "halley")[len(known) - 1]
    return (wrap(root), _report(wrap(root), found, method)) if full_output else wrap(root)


def _with_derivatives(f: Any, derivatives: Sequence[Any], args: Sequence[Any], order: int) -> Functions:
    """A derivative is a function, or true if `f` returns it too. A missing slope is a forward difference."""
    function = bound(f, args)
    are_joint = [bool(x) and not callable(x) for x in derivatives]
    calls = [bound(x, args) if callable(x) else None for x in derivatives]

    def functions(x: Any) -> list[Any]:
        values = list(function(x)) if any(are_joint) else [function(x)]
        for call in calls[len(values) - 1 : order]:
            step = math.sqrt(EPS) * wrap(maximum(absolute(x.node), 1))
            values.append(call(x) if call else (function(x + step) - values[0]) / step)
        return values[: order + 1]

    return functions


def root_scalar(
    f: Any,
    args: Any = (),
    method: Any = None,
    bracket: Any = None,
    fprime: Any = None,
    fprime2: Any = None,
    x0: Any = None,
    x1: Any = None,
    xtol: Any = None,
    rtol: Any = None,
    maxiter: Any = None,
    options: Any = None,
) -> Any:
    if not method and bracket is None and x0 is None:
        raise ValueError("root_scalar needs a `bracket` or a start `x0`")
    open_method = "newton" if fprime or x1 is None else "secant"
    if fprime and fprime2:
        open_method = "halley"
    method = (method or (open_method if bracket is None else "brentq")).lower()
    order = {"newton": 1, "halley": 2}.get(method, 0)
    functions = _with_derivatives(f, (fprime, fprime2), as_arguments(args), order)
    given = {"xtol": xtol, "rtol": rtol, "maxiter": maxiter}
    limits = {name: x for name, x in given.items() if x is not None} | dict(options or {})
    is_known = method in ("brentq", "bisect", "secant", "newton", "halley")
    if not is_known or limits.keys() - given.keys():
        callback = Callback("root_scalar", lambda x: [scalar(functions(x)[0])], [real(0.0)])
        callback.refuse_if(method=not is_known, options=True)
    if method in ("brentq", "bisect"):
        if bracket is None:
            raise ValueError(f"Bracket needed for {method}")
        root, found = _bracketed(method, lambda x: functions(x)[0], bracket[0], bracket[1], (), **limits)
        return _report(root, found, method)
    if x0 is None:
        raise ValueError(f"{method} needs a start `x0`")
    if method == "halley" and not (fprime and fprime2):
        raise ValueError(f"{method} needs both derivatives, `fprime` and `fprime2`")
    x, found, stalled = _from_a_point(functions, x0, x1, **limits)
    warn_if(equal(found.status, FLAT), stalled)
    return _report(wrap(x), found, method)


def _stationary(end: State, f: Formula) -> Node:
    """Where the search ended, moving with the zero of the slope, or with the kink at which that jumps."""
    rate = Formula.of(lambda x: [slope(f, x)], end.x)
    root = unless_unfinished(implicit_root(end.x, rate, coupled=False), rate, end.going, coupled=False)
    return following_jumps(root, rate, end.low, end.high)


def _minimum(
    f: Callback, x: Node, value: Node, status: Node, texts: dict[int, str], /, **fields: Any
) -> Record:
    f.conclude()
    return Record(
        OptimizeResult,
        fun=wrap(with_slopes_of(value, f.formula(x))),
        x=wrap(x),
        success=number(equal(status, 0)),
        message=Text(status, texts),
        **fields,
    )


def _bounded_minimum(f: Callback, bounds: Any, xatol: Any = 1e-5, maxiter: Any = 500) -> Record:
    low, high = map(scalar, bounds)
    reject(~(is_finite(low) & is_finite(high)), "both bounds must be finite")
    reject(low > high, "the bounds are in the wrong order")
    a, b, floor = held(low), held(high), held(scalar(xatol)) / 3
    start, most = a + minima.GOLDEN_SECTION * (b - a), max(operator.index(maxiter) - 1, 1)
    end = minima.brent(f, a, start, b, lambda x: math.sqrt(2.2e-16) * absolute(x) + floor, most)
    # A minimum that presses against a bound moves with it.
    falls = slope(f.formula.held(), end.x) < 0
    rises_at_low = equal(end.low, a) & ~falls & (slope(f.formula.held(), a) > 0)
    falls_at_high = equal(end.high, b) & falls & (slope(f.formula.held(), b) < 0)
    moving = select(rises_at_low, low, select(falls_at_high, high, _stationary(end, f.formula)))
    status = first_code((not_equal(end.fx, end.fx), 2), (end.going, 1))
    texts = {
        0: "Solution found.",
        1: "Maximum number of function calls reached.",
        2: "NaN result encountered.",
    }
    calls = number(end.count + 1)
    x = with_slopes_of(end.x, moving)
    return _minimum(f, x, end.fx, status, texts, status=number(status), nfev=calls, nit=calls)


def _unbounded_minimum(f: Callback, bracket: Any, xtol: Any = _TOL, maxiter: Any = 500) -> Record:
    points, tol = [held(scalar(x)) for x in ((0, 1) if bracket is None else bracket)], held(scalar(xtol))
    reject(tol < 0, "tolerance should be >= 0")
    if len(points) == 2:
        s = minima.downhill(f, *points)
        reject(s.going, "No valid bracket was found before the iteration limit was reached.", RuntimeError)
        (a, b, c), calls = (s.a, s.b, s.c), s.calls
        is_valid = is_finite(c) & (s.fb <= minimum(s.fa, s.fc)) & (s.fb < maximum(s.fa, s.fc))
    elif len(points) == 3:
        (a, b, c), calls = points, code(3)
        is_valid = (minimum(a, c) < b) & (b < maximum(a, c)) & (f(b) < minimum(f(a), f(c)))
        reject(~is_valid, "Bracketing values (xa, xb, xc) must have xb between, and f(xb) below, the others")
    else:
        raise ValueError("Bracketing interval must be length 2 or 3 sequence.")
    low, high = select(is_valid, minimum(a, c), b), select(is_valid, maximum(a, c), b)
    end = minima.brent(f, low, b, high, lambda x: tol * absolute(x) + 1e-11, operator.index(maxiter))
    status = first_code((~is_valid, 3), (not_equal(end.fx, end.fx), 2), (end.going, 1))
    texts = {
        0: "Optimization terminated successfully.",
        1: "Maximum number of iterations exceeded",
        2: "NaN result encountered.",
        3: "The algorithm terminated without finding a valid bracket.",
    }
    counts = {"nit": number(end.count), "nfev": number(end.count + calls)}
    return _minimum(f, _stationary(end, f.formula), end.fx, status, texts, **counts)


def minimize_scalar(
    fun: Any,
    bracket: Any = None,
    bounds: Any = None,
    args: Any = (),
    method: Any = None,
    tol: Any = None,
    options: Any = None,
) -> Any:
    function, options = bound(fun, as_arguments(args)), dict(options or {})
    f = Callback("minimize_scalar", lambda x: [scalar(function(x))], [real(0.0)])
    method = str(method or ("brent" if bounds is None else "bounded")).lower()
    tolerance = "xatol" if method == "bounded" else "xtol"
    f.refuse_if(
        method=method not in ("brent", "bounded"),
        options=options.pop("disp", False) or options.keys() - {tolerance, "maxiter"},
    )
    if (bounds is None) == (method == "bounded"):
        raise ValueError("The `bounds` parameter is mandatory for method `bounded`, and for no other.")
    if tol is not None and tolerance not in options:
        options[tolerance] = tol
        if method == "bounded":
            warn(Complaint(RuntimeWarning, "Method 'bounded' does not support relative tolerance in x."))
    if bounds is None:
        return _unbounded_minimum(f, bracket, **options)
    return _bounded_minimum(f, bounds, **options)
