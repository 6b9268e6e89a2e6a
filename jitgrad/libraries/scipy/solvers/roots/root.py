"""SciPy's arguments, results and errors for the solvers of several equations."""

from __future__ import annotations

import operator
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from scipy import optimize
from scipy.optimize import OptimizeResult

from jitgrad.ir.arithmetic import add, equal, not_equal
from jitgrad.ir.node import Node
from jitgrad.ir.reductions import reduce, swap_last
from jitgrad.ir.surrogate import with_slopes_of
from jitgrad.ir.views import reshape
from jitgrad.libraries.scipy.solvers.callbacks import Callback, as_arguments, bound, real, scalar
from jitgrad.libraries.scipy.solvers.hosted import COUNT, FLAG, HostFunction, Made, Search, SearchResult
from jitgrad.libraries.scipy.solvers.optimizers.constraints import derivative
from jitgrad.libraries.scipy.solvers.optimizers.solutions import (
    Minimum,
    moving_minimum,
    moving_root,
    one_order_higher,
    unlimited,
)
from jitgrad.libraries.scipy.solvers.results import Record, Text, number
from jitgrad.libraries.scipy.solvers.roots import hybrid
from jitgrad.libraries.scipy.solvers.roots import newton as iterations
from jitgrad.libraries.scipy.solvers.roots.implicit import implicit_root, implicit_roots
from jitgrad.libraries.scipy.solvers.roots.nonsmooth import unless_unfinished
from jitgrad.libraries.scipy.solvers.status import reject, shown, status_of, warn_by_status
from jitgrad.libraries.scipy.solvers.vectors import code, flat, held
from jitgrad.tracer import Tracer, fit, wrap

_XTOL = 1.49012e-8
# Programs filter warnings by these texts, and compare `message` with them, so they are SciPy's own.
_SLOW = "The iteration is not making good progress, as measured by the \n improvement from the last {}."
_OPTIONS = {"col_deriv", "xtol", "maxfev", "eps", "factor", "diag"}


def _texts(most_calls: int) -> dict[int, str]:
    return {
        hybrid.CONVERGED: "The solution converged.",
        hybrid.OUT_OF_CALLS: f"The number of calls to function has reached maxfev = {most_calls}.",
        hybrid.AT_PRECISION: "xtol is too small, no further improvement in the solution is possible.",
        hybrid.SLOW_JACOBIANS: _SLOW.format("five Jacobian evaluations"),
        hybrid.SLOW_STEPS: _SLOW.format("ten iterations"),
    }


def _shaped(function: Callable[[Any], Any], name: str, shape: tuple[int, ...]) -> Callable[[Any], list[Node]]:
    def checked(x: Any) -> list[Node]:
        value = real(function(x))
        if [n for n in value.shape if n != 1] != [n for n in shape if n != 1]:
            raise TypeError(f"`{name}` gives the shape {value.shape}, where the unknowns call for {shape}")
        return [reshape(value, shape)]

    return checked


def _equations(solver: str, function: Callable[[Any], Any], x0: Any) -> tuple[Callback, Node]:
    start = held(flat(real(x0)))
    return Callback(solver, _shaped(function, "func", start.shape), [start]), start


def _solve(
    f: Callback,
    start: Node,
    jac: Callable[[Any], Any] | None,
    col_deriv: Any = False,
    xtol: Any = _XTOL,
    maxfev: Any = 0,
    eps: Any = None,
    factor: Any = 100,
    diag: Any = None,
) -> tuple[Record, Node, dict[int, str]]:
    """The result, its status, and the text of each status."""
    given = None
    if jac is not None:
        matrix = _shaped(jac, "fprime", start.shape * 2)
        given = Callback("fsolve", lambda x: [swap_last(m) if col_deriv else m for m in matrix(x)], [start])
    most = operator.index(maxfev) or (100 if given else 200) * (start.size + 1)
    scale = None if diag is None else held(fit(real(diag), start.shape))
    settings = hybrid.Settings(held(scalar(xtol)), most, held(scalar(factor)), scale)
    is_improper = (settings.xtol < 0) | (settings.factor <= 0) | (code(most) < 0)
    is_improper = is_improper if scale is None else is_improper | (scale <= 0)
    reject(is_improper, "xtol and maxfev cannot be negative, and factor and diag must be positive", TypeError)
    end = hybrid.hybrid(f, start, given, held(scalar(eps or 0)), settings)
    for callback in filter(None, (f, given)):
        callback.conclude()
    x, is_unfinished = implicit_root(end.x, f.formula, coupled=True), not_equal(end.status, hybrid.CONVERGED)
    record = Record(
        OptimizeResult,
        x=wrap(unless_unfinished(x, f.formula, is_unfinished, coupled=True)),
        success=number(equal(end.status, hybrid.CONVERGED)),
        status=number(end.status),
        method="hybr",
        nfev=number(end.calls),
        **({"njev": number(end.jacobians)} if given else {}),
        fun=wrap(end.fx),
        message=Text(end.status, _texts(most), hybrid.CONVERGED),
    )
    return record, end.status, _texts(most)


def fsolve(
    func: Any,
    x0: Any,
    args: Any = (),
    fprime: Any = None,
    full_output: Any = 0,
    col_deriv: Any = 0,
    xtol: Any = _XTOL,
    maxfev: Any = 0,
    band: Any = None,
    epsfcn: Any = None,
    factor: Any = 100,
    diag: Any = None,
) -> Any:
    f, start = _equations("fsolve", bound(func, as_arguments(args)), x0)
    f.refuse_if(band=band is not None)
    jac = None if fprime is None else bound(fprime, as_arguments(args))
    found, status, texts = _solve(f, start, jac, col_deriv, xtol, maxfev, epsfcn, factor, diag)
    if full_output:
        info = {name: found[name] for name in ("nfev", "njev") if name in found} | {"fvec": found.fun}
        return found.x, info, found.status, found.message
    del texts[hybrid.CONVERGED]
    warn_by_status(status, RuntimeWarning, texts)
    return found.x


def _hosted_root(
    function: Callable[[Any], Any], x0: Any, method: str, jac: Any, tol: Any, callback: Any, options: Any
) -> SearchResult:
    """MINPACK's methods take a vector, and the others keep the shape of the start."""
    is_minpack, is_joint = method.lower() in ("hybr", "lm"), jac and not callable(jac)
    start = held(flat(real(x0)) if is_minpack else real(x0))

    def values(x: Tracer) -> object:
        with one_order_higher() if method.lower() == "lm" else nullcontext():
            return tuple(map(real, function(x))) if is_joint else real(function(x))

    f = HostFunction("root", values, start)
    f.callback.refuse_if(callback=callback is not None)
    formula, slopes = f.callback.formula, derivative("root", jac, (), start)
    model = formula.graph.outputs[0]
    shape = model.shape if method.lower() == "df-sane" else (model.size,)

    work = Made(optimize.root, f, start, (), method, slopes, tol, None, options)
    forms = {"x": (start.shape, start.dtype), "fun": (shape, start.dtype)}
    counts = {"nfev": COUNT, "status": COUNT} if is_minpack else {"nit": COUNT}
    search = Search("root", work, success=FLAG, **forms, **counts)
    x, success = search.fields["x"], search.fields["success"]

    def cost(x: Node) -> Node:
        return reduce(add, formula(x) * formula(x))

    if method.lower() == "lm":  # which settles for the least squares
        x = moving_minimum(Minimum(x, cost(x)), success, cost, unlimited(x.size)).x
    else:
        x = moving_root(x, success, formula)
    return SearchResult(
        search, x=Tracer(x), fun=Tracer(with_slopes_of(search.fields["fun"], reshape(formula(x), shape)))
    )


def root(
    fun: Any,
    x0: Any,
    args: Any = (),
    method: Any = "hybr",
    jac: Any = None,
    tol: Any = None,
    callback: Any = None,
    options: Any = None,
) -> Any:
    function, is_joint = bound(fun, as_arguments(args)), jac and not callable(jac)
    values = (lambda x: function(x)[0]) if is_joint else function
    if method.lower() != "hybr" or (options or {}).keys() - _OPTIONS:
        return _hosted_root(
            function,
            x0,
            method,
            jac if is_joint else jac and bound(jac, as_arguments(args)),
            tol,
            callback,
            options,
        )
    options = ({} if tol is None else {"xtol": tol}) | dict(options or {})
    f, start = _equations("root", values, x0)
    f.refuse_if(callback=callback is not None)
    if is_joint:
        return _solve(f, start, lambda x: function(x)[1], **options)[0]
    return _solve(f, start, bound(jac, as_arguments(args)) if jac else None, **options)[0]


def fixed_point(
    func: Any, x0: Any, args: Any = (), xtol: Any = 1e-8, maxiter: Any = 500, method: Any = "del2"
) -> Any:
    accelerated = {"del2": True, "iteration": False}[method]
    function, start = bound(func, tuple(args)), held(real(x0))
    f = Callback("fixed_point", lambda x: [real(function(x))], [start])
    if (shape := f.formula.graph.outputs[0].shape) != start.shape:  # one start serves many equations
        start = fit(start, shape)
        f = Callback("fixed_point", lambda x: [fit(real(function(x)), shape)], [start])
    most = operator.index(maxiter)
    x, is_moving = iterations.fixed_point(f, start, held(scalar(xtol)), most, accelerated=accelerated)
    f.conclude()
    if status_of(is_moving):
        raise RuntimeError(f"no fixed point was found in {most} iterations, which led to {shown(x)}")
    return wrap(implicit_roots(x, lambda x: f.formula(x) - x))
