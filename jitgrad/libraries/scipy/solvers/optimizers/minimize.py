"""SciPy's arguments and results for `minimize`."""

from __future__ import annotations

from typing import Any

from scipy import optimize

from jitgrad.libraries.scipy.solvers.callbacks import as_arguments, bound, real, scalar
from jitgrad.libraries.scipy.solvers.hosted import (
    COUNT,
    FLAG,
    NUMBER,
    HostFunction,
    Made,
    Search,
    SearchResult,
)
from jitgrad.libraries.scipy.solvers.optimizers.constraints import (
    bounds_by_variable,
    constraints_of,
    derivative,
)
from jitgrad.libraries.scipy.solvers.optimizers.solutions import (
    Minimum,
    moving_minimum,
    one_order_higher,
    unlimited,
)
from jitgrad.libraries.scipy.solvers.vectors import flat, held
from jitgrad.tracer import Tracer, wrap

# Any other method warns of limits, and searches without them.
_WITH_CONSTRAINTS = {"", "cobyla", "cobyqa", "slsqp", "trust-constr"}
_WITH_BOUNDS = _WITH_CONSTRAINTS | {"nelder-mead", "powell", "l-bfgs-b", "tnc"}


def minimize(
    fun: Any,
    x0: Any,
    args: Any = (),
    method: Any = None,
    jac: Any = None,
    hess: Any = None,
    hessp: Any = None,
    bounds: Any = None,
    constraints: Any = (),
    tol: Any = None,
    callback: Any = None,
    options: Any = None,
) -> SearchResult:
    if real(x0).ndim > 1:
        raise ValueError("the start `x0` must be a vector")
    args, start = as_arguments(args), held(flat(real(x0)))
    function, is_joint = bound(fun, args), jac is True

    def objective(x: Tracer) -> object:
        with one_order_higher():
            result = function(x)
            return (wrap(scalar(result[0])), real(result[1])) if is_joint else wrap(scalar(result))

    f = HostFunction("minimize", objective, start)
    f.callback.refuse_if(callback=callback is not None, method=callable(method))
    name, limits = (method or "").lower(), bounds_by_variable(bounds, start.size)
    limited = constraints_of(constraints, start)
    work = Made(
        optimize.minimize, f, start, (), method, derivative("minimize", jac, args, start),
        derivative("minimize", hess, args, start), derivative("minimize", hessp, args, start, start),
        None if bounds is None else Made(optimize.Bounds, *limits, getattr(bounds, "keep_feasible", False)),
        [made for made, _ in limited], tol, None, options,
    )  # fmt: skip
    counts = dict.fromkeys(["status", "nfev", *([] if name == "cobyla" else ["nit"])], COUNT)
    search = Search("minimize", work, x=(start.shape, start.dtype), fun=NUMBER, success=FLAG, **counts)
    x, value = moving_minimum(
        Minimum(search.fields["x"], search.fields["fun"]),
        search.fields["success"],
        f.callback.formula,
        limits if name in _WITH_BOUNDS else unlimited(start.size),
        [x for _, x in limited if name in _WITH_CONSTRAINTS],
    )
    return SearchResult(search, x=Tracer(x), fun=wrap(value))
