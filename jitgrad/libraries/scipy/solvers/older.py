"""The older names of SciPy's searches, by way of the newer ones.

Were their source traced, a search that only compares values would seem to have the slope zero.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from scipy import optimize

from jitgrad.libraries.scipy.solvers.callbacks import as_arguments, bound, scalar
from jitgrad.libraries.scipy.solvers.hosted import FLAG, NUMBER, HostFunction, Made, Search
from jitgrad.libraries.scipy.solvers.optimizers.least_squares import least_squares
from jitgrad.libraries.scipy.solvers.optimizers.minimize import minimize
from jitgrad.libraries.scipy.solvers.optimizers.minimize_scalar import minimize_scalar
from jitgrad.libraries.scipy.solvers.optimizers.solutions import moving_root
from jitgrad.libraries.scipy.solvers.results import number
from jitgrad.libraries.scipy.solvers.vectors import held
from jitgrad.tracer import Unsupported, asarray, wrap

_TOLERANCE = 1.49012e-8


def _bracketed(original: Callable[..., Any], f: Any, a: Any, b: Any, args: Any = (), **options: Any) -> Any:
    def search(*operands: Any, **options: Any) -> dict[str, Any]:
        root, report = original(*operands, **options, full_output=True)
        return {"x": root, "success": report.converged}

    function, ends = bound(f, as_arguments(args)), [number(held(scalar(x))) for x in (a, b)]
    host = HostFunction(original.__name__, lambda x: wrap(scalar(function(x[()]))), ends[0].node)
    host.callback.refuse_if(full_output=options.pop("full_output", False))
    found = Search(original.__name__, Made(search, host, *ends, **options), x=NUMBER, success=FLAG).fields
    return number(moving_root(found["x"], found["success"], host.callback.formula))


brenth, ridder, toms748 = (
    functools.partial(_bracketed, x) for x in (optimize.brenth, optimize.ridder, optimize.toms748)
)


def brent(
    func: Any, args: Any = (), brack: Any = None, tol: Any = 1.48e-8, full_output: Any = 0, maxiter: Any = 500
) -> Any:
    found = minimize_scalar(func, brack, None, args, "brent", tol, {"maxiter": maxiter})
    return (found.x, found.fun, found.nit, found.nfev) if full_output else found.x


def golden(
    func: Any, args: Any = (), brack: Any = None, tol: Any = None, full_output: Any = 0, maxiter: Any = 5000
) -> Any:
    found = minimize_scalar(func, brack, None, args, "golden", tol, {"maxiter": maxiter})
    return (found.x, found.fun, found.nfev) if full_output else found.x


def fminbound(
    func: Any, x1: Any, x2: Any, args: Any = (), xtol: Any = 1e-5, maxfun: Any = 500, full_output: Any = 0,
    disp: Any = 1,
) -> Any:  # fmt: skip
    found = minimize_scalar(func, None, (x1, x2), args, options={"xatol": xtol, "maxiter": maxfun})
    return (found.x, found.fun, found.status, found.nfev) if full_output else found.x


def _without_slopes(
    method: str, tolerances: tuple[str, str], func: Any, x0: Any, args: Any = (), xtol: Any = 1e-4,
    ftol: Any = 1e-4, maxiter: Any = None, maxfun: Any = None, full_output: Any = 0, disp: Any = 1,
) -> Any:  # fmt: skip
    if full_output and method == "powell":
        raise Unsupported("its full output is not supported")
    options = dict(zip(tolerances, (xtol, ftol), strict=True), maxiter=maxiter, maxfev=maxfun, disp=disp)
    found = minimize(func, x0, args, method, options=options)
    return (found.x, found.fun, found.nit, found.nfev, found.status) if full_output else found.x


def _with_slopes(
    method: str, f: Any, x0: Any, fprime: Any = None, args: Any = (), gtol: Any = 1e-5, *,
    maxiter: Any = None, disp: Any = 1,
) -> Any:  # fmt: skip
    return minimize(f, x0, args, method, fprime, options={"gtol": gtol, "maxiter": maxiter, "disp": disp}).x


fmin = functools.partial(_without_slopes, "nelder-mead", ("xatol", "fatol"))
fmin_powell = functools.partial(_without_slopes, "powell", ("xtol", "ftol"))
fmin_bfgs, fmin_cg = (functools.partial(_with_slopes, method) for method in ("bfgs", "cg"))


def leastsq(
    func: Any, x0: Any, args: Any = (), Dfun: Any = None, *, ftol: Any = _TOLERANCE, xtol: Any = _TOLERANCE,
    maxfev: Any = 0,
) -> Any:  # fmt: skip
    found = least_squares(
        func, asarray(x0).ravel(), Dfun or "2-point", method="lm", ftol=ftol, xtol=xtol, gtol=1e-15,
        x_scale="jac", max_nfev=maxfev or None, args=as_arguments(args),
    )  # fmt: skip
    return found.x, asarray([5, 4, 1, 2, 3])[found.status].item()  # MINPACK's number for each status
