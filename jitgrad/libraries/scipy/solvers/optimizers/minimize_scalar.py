"""SciPy's arguments and results for `minimize_scalar`."""

from __future__ import annotations

import math
import operator
from typing import Any

from scipy import optimize
from scipy.optimize import OptimizeResult

from jitgrad.ir.arithmetic import absolute, equal, not_equal, select
from jitgrad.ir.node import Node
from jitgrad.ir.surrogate import with_slopes_of
from jitgrad.libraries.scipy.solvers.callbacks import Callback, State, as_arguments, bound, real, scalar
from jitgrad.libraries.scipy.solvers.formulas import Formula, slope
from jitgrad.libraries.scipy.solvers.hosted import (
    COUNT,
    FLAG,
    NUMBER,
    HostFunction,
    Made,
    Search,
    SearchResult,
)
from jitgrad.libraries.scipy.solvers.optimizers import brent
from jitgrad.libraries.scipy.solvers.optimizers.solutions import one_order_higher
from jitgrad.libraries.scipy.solvers.results import Record, Text, number
from jitgrad.libraries.scipy.solvers.roots.implicit import implicit_root
from jitgrad.libraries.scipy.solvers.roots.nonsmooth import following_jumps, unless_unfinished
from jitgrad.libraries.scipy.solvers.status import (
    Complaint,
    reject,
    warn,
)
from jitgrad.libraries.scipy.solvers.vectors import first_code, held, is_finite
from jitgrad.tracer import Tracer, wrap


def _stationary(end: State, f: Formula) -> Node:
    """Where the search ended, moving with the zero of the slope, or with the kink at which that jumps."""
    rate = Formula.of(lambda x: [slope(f, x)], end.x)
    root = unless_unfinished(implicit_root(end.x, rate, coupled=False), rate, end.going, coupled=False)
    return following_jumps(root, rate, end.low, end.high)


def _bounded_minimum(f: Callback, bounds: Any, xatol: Any = 1e-5, maxiter: Any = 500) -> Record:
    low, high = map(scalar, bounds)
    reject(~(is_finite(low) & is_finite(high)), "both bounds must be finite")
    reject(low > high, "the bounds are in the wrong order")
    a, b, floor = held(low), held(high), held(scalar(xatol)) / 3
    start, most = a + brent.GOLDEN_SECTION * (b - a), max(operator.index(maxiter) - 1, 1)
    end = brent.minimum_within(f, a, start, b, lambda x: math.sqrt(2.2e-16) * absolute(x) + floor, most)
    # A minimum that presses against a bound moves with it.
    falls = slope(f.formula.held(), end.x) < 0
    rises_at_low = equal(end.low, a) & ~falls & (slope(f.formula.held(), a) > 0)
    falls_at_high = equal(end.high, b) & falls & (slope(f.formula.held(), b) < 0)
    moving = select(rises_at_low, low, select(falls_at_high, high, _stationary(end, f.formula)))
    status = first_code((not_equal(end.fx, end.fx), 2), (end.going, 1))
    texts = {0: "Solution found.", 1: "The limit on function calls was reached.", 2: "The function gave NaN."}
    f.conclude()
    x, calls = with_slopes_of(end.x, moving), number(end.count + 1)
    return Record(
        OptimizeResult, fun=wrap(with_slopes_of(end.fx, f.formula(x))), x=wrap(x), nfev=calls, nit=calls,
        success=number(equal(status, 0)), message=Text(status, texts), status=number(status),
    )  # fmt: skip


def _unbounded_minimum(f: HostFunction, bracket: Any, method: str, options: dict[str, Any]) -> Record:
    """Which minimum is found depends on how SciPy looks for a bracket, so its own code does the search."""
    work = Made(optimize.minimize_scalar, f, bracket, method=method, options=options)
    search = Search("minimize_scalar", work, x=NUMBER, fun=NUMBER, success=FLAG, nit=COUNT, nfev=COUNT)
    found, formula = search.fields, f.callback.formula
    reach = 4 * (held(scalar(options.get("xtol", 1.5e-8))) * absolute(found["x"]) + 1e-11)
    x = _stationary(
        State(x=found["x"], going=~found["success"], low=found["x"] - reach, high=found["x"] + reach), formula
    )
    return SearchResult(search, x=wrap(x), fun=wrap(with_slopes_of(found["fun"], formula(x))))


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

    def objective(x: Tracer) -> Tracer:
        with one_order_higher():
            return wrap(scalar(function(x)))

    f = HostFunction("minimize_scalar", objective, real(0.0))
    f.callback.refuse_if(method=callable(method))
    method = (method or ("brent" if bounds is None else "bounded")).lower()
    if (bounds is None) == (method == "bounded"):
        raise ValueError("method='bounded' needs `bounds`, and no other method takes them")
    if bounds is None:
        return _unbounded_minimum(f, bracket, method, ({} if tol is None else {"xtol": tol}) | options)
    f.callback.refuse_if(options=options.pop("disp", False) or options.keys() - {"xatol", "maxiter"})
    if tol is not None and "xatol" not in options:
        options["xatol"] = tol
        warn(Complaint(RuntimeWarning, "With method='bounded', `tol` is an absolute tolerance."))
    return _bounded_minimum(f.callback, bounds, **options)
