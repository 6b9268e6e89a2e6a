"""SciPy's arguments, results and errors for the roots of one variable."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from scipy.optimize import RootResults

from jitgrad.ir.arithmetic import absolute, equal, maximum, not_equal, select
from jitgrad.ir.node import Node
from jitgrad.ir.reductions import any_of
from jitgrad.ir.views import broadcast_to
from jitgrad.libraries.scipy.solvers.callbacks import Callback, as_arguments, bound, real, scalar
from jitgrad.libraries.scipy.solvers.formulas import Formula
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
    warn_by_status,
    warn_if,
)
from jitgrad.libraries.scipy.solvers.vectors import EPS, all_of, first_code, held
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
    reject(xtol <= 0, "`xtol` must be above zero")
    reject(rtol < _RTOL, f"doubles allow no `rtol` under {_RTOL:g}")
    if (most := operator.index(maxiter)) < 0:
        raise ValueError("`maxiter` is negative")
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
    reject(tol <= 0, "`tol` must be above zero")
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
            raise ValueError(f"{method} needs a `bracket`")
        root, found = _bracketed(method, lambda x: functions(x)[0], bracket[0], bracket[1], (), **limits)
        return _report(root, found, method)
    if x0 is None:
        raise ValueError(f"{method} needs a start `x0`")
    if method == "halley" and not (fprime and fprime2):
        raise ValueError(f"{method} needs both derivatives, `fprime` and `fprime2`")
    x, found, stalled = _from_a_point(functions, x0, x1, **limits)
    warn_if(equal(found.status, FLAT), stalled)
    return _report(wrap(x), found, method)
