"""SciPy's arguments and results for `least_squares`, `curve_fit`, `lsq_linear` and `nnls`."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize

from jitgrad.ir.arithmetic import add, select, sqrt
from jitgrad.ir.edges import norm_root
from jitgrad.ir.node import INDEX, Node
from jitgrad.ir.reductions import matmul, reduce, swap_last
from jitgrad.ir.routines.linalg import solve
from jitgrad.ir.surrogate import with_slopes_of
from jitgrad.ir.transcendental import arctan, log1p
from jitgrad.ir.views import full
from jitgrad.libraries.scipy.solvers.callbacks import bound, moves, real, scalar
from jitgrad.libraries.scipy.solvers.compiled import Array
from jitgrad.libraries.scipy.solvers.formulas import Formula, jacobian
from jitgrad.libraries.scipy.solvers.hosted import (
    COUNT,
    FLAG,
    NUMBER,
    HostFunction,
    Made,
    Search,
    SearchResult,
)
from jitgrad.libraries.scipy.solvers.optimizers.constraints import array_or_matrix, bounds_by_side, derivative
from jitgrad.libraries.scipy.solvers.optimizers.solutions import (
    Minimum,
    moving_minimum,
    one_order_higher,
    unlimited,
)
from jitgrad.libraries.scipy.solvers.results import number
from jitgrad.libraries.scipy.solvers.vectors import TRUE, flat, held, identity, item
from jitgrad.tracer import Tracer, wrap

Function = Callable[[Node], Node]

_UNBOUNDED = (-np.inf, np.inf)
_LOSSES: dict[str, Function] = {  # of a squared residual
    "linear": lambda z: z,
    "soft_l1": lambda z: 2 * z / (sqrt(1 + z) + 1),
    "huber": lambda z: select(z > 1, 2 * sqrt(z) - 1, z),
    "cauchy": log1p,
    "arctan": arctan,
}


def _cost(residuals: Formula, options: dict[str, Any]) -> Function:
    """What `least_squares` minimises under `options`, in which a loss of the user's is compiled."""
    loss, scale = options.get("loss", "linear"), scalar(options.get("f_scale", 1.0))
    if not callable(loss) and loss not in _LOSSES:
        raise ValueError(f"a loss is a function, or one of {list(_LOSSES)}")
    if callable(loss):
        function, example = bound(loss, ()), full(residuals.graph.outputs[0].shape, 1, float)
        options["loss"] = table = HostFunction("least_squares", lambda z: real(function(z)), example)

    def cost(x: Node) -> Node:
        if loss == "linear":
            return reduce(add, residuals(x) * residuals(x)) / 2
        squares = (residuals(x) / scale) * (residuals(x) / scale)
        losses = item(table.callback.formula(squares), 0) if callable(loss) else _LOSSES[loss](squares)
        return reduce(add, losses) * scale * scale / 2

    return cost


def _vector(function: Callable[[Tracer], Any]) -> Callable[[Tracer], Node]:
    def residuals(x: Tracer) -> Node:
        with one_order_higher():
            if (values := real(function(x))).ndim > 1:
                raise ValueError(f"the residuals must be a vector, not an array of shape {values.shape}")
            return flat(values)

    return residuals


def _fitted(search: Search, residuals: Function, cost: Function, limits: tuple[Node, Node]) -> dict[str, Any]:
    found = search.fields
    x, least = moving_minimum(Minimum(found["x"], found["cost"]), found["success"], cost, limits)
    return {
        "x": Tracer(x),
        "cost": wrap(least),
        "fun": Tracer(with_slopes_of(found["fun"], residuals(x))),
        "active_mask": Tracer(found["active_mask"]),
    }


def _fields(size: int, count: int) -> dict[str, Any]:
    vectors = {"x": ((size,), NUMBER[1]), "fun": ((count,), NUMBER[1]), "active_mask": ((size,), INDEX)}
    return vectors | {"cost": NUMBER, "success": FLAG, "status": COUNT}


def least_squares(*given: Any, **named: Any) -> SearchResult:
    options = inspect.signature(optimize.least_squares).bind(*given, **named).arguments
    args, kwargs = options.pop("args", ()), options.pop("kwargs", None) or {}
    if (start := real(options.pop("x0"))).ndim > 1:
        raise ValueError("the start `x0` must be a vector")
    start = held(flat(start))
    f = HostFunction("least_squares", _vector(bound(options.pop("fun"), args, **kwargs)), start)
    f.callback.refuse_if(**{name: options.get(name) is not None for name in ("callback", "workers")})
    residuals, limits = f.callback.formula, bounds_by_side(options.get("bounds", _UNBOUNDED), start.size)
    cost, count = _cost(residuals, options), residuals.graph.outputs[0].size
    jac = derivative("least_squares", options.get("jac", "2-point"), args, start, **kwargs)
    fields = _fields(start.size, count) | {"nfev": COUNT}
    # A robust loss rescales the Jacobian that SciPy reports, and a sparse one is no array.
    is_sparse = isinstance(jac, HostFunction) and isinstance(jac.result, Made)
    has_jacobian = (
        options.get("loss", "linear") == "linear" and options.get("jac_sparsity") is None and not is_sparse
    )
    if has_jacobian:
        fields["jac"] = ((count, start.size), start.dtype)
    work = Made(optimize.least_squares, f, start, **options | {"jac": jac, "bounds": limits})
    search = Search("least_squares", work, **fields)
    fitted = _fitted(search, residuals, cost, limits)
    if has_jacobian:
        x = fitted["x"].node
        fitted["jac"] = lambda: Tracer(with_slopes_of(search.fields["jac"], jacobian(residuals, x)))
    return SearchResult(search, **fitted)


def _whitened(deviations: Node, sigma: Node | None) -> Node:
    """`sigma` is a standard deviation for all or for each, or a matrix of covariances."""
    if sigma is None:
        return deviations
    if sigma.ndim < 2 or sigma.size == 1:
        return deviations / flat(sigma)
    factor = np.linalg.cholesky(Tracer(sigma))
    return real(np.linalg.solve(factor, Tracer(deviations)))


def _curve_fit(
    model: Callable[[Array], Array], jac: Any, size: int, *data: Any, **options: Any
) -> dict[str, object]:
    def spread(function: Callable[[Array], Array]) -> Callable[..., Array]:
        def of_parameters(_: object, *parameters: float) -> Array:
            return function(np.array(parameters))

        places = [inspect.Parameter(f"p{k}", inspect.Parameter.POSITIONAL_ONLY) for k in range(size + 1)]
        vars(of_parameters)["__signature__"] = inspect.Signature(places)  # by which SciPy counts them
        return of_parameters

    jac = spread(jac) if callable(jac) else jac
    x, covariance, info, message, status = optimize.curve_fit(
        spread(model), *data, jac=jac, full_output=True, **options
    )
    return info | {"x": x, "covariance": covariance, "message": message, "status": status}


def _count_of_parameters(f: Any) -> int:
    kinds = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    if (count := sum(x.kind in kinds for x in inspect.signature(f).parameters.values()) - 1) < 1:
        raise ValueError("the model's signature does not show how many parameters it has: give `p0`")
    return count


def curve_fit(
    f: Any,
    xdata: Any,
    ydata: Any,
    p0: Any = None,
    sigma: Any = None,
    absolute_sigma: Any = False,
    check_finite: Any = None,
    bounds: Any = _UNBOUNDED,
    method: Any = None,
    jac: Any = None,
    *,
    full_output: Any = False,
    **options: Any,
) -> tuple[Any, ...]:
    start = full((_count_of_parameters(f),), 1, float) if p0 is None else held(flat(real(p0)))
    is_array = isinstance(xdata, list | tuple) or hasattr(xdata, "__array__")
    xdata, observed = Tracer(real(xdata)) if is_array else xdata, real(ydata)
    sigma = None if sigma is None else real(sigma)

    def of_vector(function: Any) -> Callable[[Tracer], Any]:
        return lambda p: bound(function, ())(xdata, *p)

    model = HostFunction("curve_fit", _vector(of_vector(f)), start)
    model.callback.refuse_if(nan_policy=options.get("nan_policy") == "omit", ydata=observed.ndim != 1)
    if sigma is not None and sigma.size != 1 and sigma.shape not in (observed.shape, observed.shape * 2):
        raise ValueError(f"`sigma` of shape {sigma.shape} does not fit {observed.size} observations")
    residuals = Formula.of(lambda p: [_whitened(model.callback.formula(p) - observed, sigma)], start)
    cost, limits = _cost(residuals, options), bounds_by_side(bounds, start.size)
    slopes = HostFunction("curve_fit", lambda p: real(of_vector(jac)(p)), start) if callable(jac) else None
    work = Made(
        _curve_fit, model, slopes or derivative("curve_fit", jac, ()), start.size,
        xdata if is_array else None, observed, None if p0 is None else start, sigma, absolute_sigma,
        check_finite, limits, method, **options,
    )  # fmt: skip
    forms = {"x": start.shape, "covariance": start.shape * 2, "fvec": observed.shape}
    search = Search(
        "curve_fit", work, status=COUNT, nfev=COUNT, **{k: (x, start.dtype) for k, x in forms.items()}
    )
    found = search.fields
    x = moving_minimum(Minimum(found["x"], cost(found["x"])), TRUE, cost, limits).x

    def covariance() -> Node:
        columns = jacobian(residuals, x)
        inverse, is_singular = solve(matmul(swap_last(columns), columns), identity(x.size, x.dtype))
        variance = 1 if absolute_sigma else 2 * cost(x) / (observed.size - x.size)
        return inverse * select(is_singular, full((), np.nan, float), variance)

    fit = (
        Tracer(x),
        Tracer(with_slopes_of(found["covariance"], covariance()) if moves(x) else found["covariance"]),
    )
    if not full_output:
        return fit
    info = {"nfev": number(found["nfev"]), "fvec": Tracer(with_slopes_of(found["fvec"], residuals(x)))}
    return *fit, info, search.message(), number(found["status"])


def _linear(A: Any, b: Any) -> tuple[Any, Node, Formula]:
    """The matrix, the right side and the residuals."""
    matrix, side = array_or_matrix(A), real(b)
    if matrix.ndim != 2 or side.shape not in (matrix.shape[:1], (matrix.shape[0], 1)):
        raise ValueError(f"a matrix of shape {matrix.shape} cannot be fitted to one of {side.shape}")
    start = full(matrix.shape[1:], 0, float)
    return matrix, side, Formula.of(lambda x: [real(matrix @ Tracer(x)) - flat(side)], start)


def lsq_linear(A: Any, b: Any, bounds: Any = _UNBOUNDED, *args: Any, **options: Any) -> SearchResult:
    matrix, side, residuals = _linear(A, b)
    limits, fields = bounds_by_side(bounds, matrix.shape[1]), _fields(*matrix.shape[::-1])
    search = Search(
        "lsq_linear", Made(optimize.lsq_linear, matrix, side, limits, *args, **options), nit=COUNT, **fields
    )
    return SearchResult(search, **_fitted(search, residuals, _cost(residuals, {}), limits))


def _nnls(*args: Any, **options: Any) -> dict[str, object]:
    return dict(zip(("x", "distance"), optimize.nnls(*args, **options), strict=True))


def nnls(A: Any, b: Any, *args: Any, **options: Any) -> tuple[Tracer, Tracer]:
    matrix, side, residuals = _linear(A, b)
    size, cost = matrix.shape[1], _cost(residuals, {})
    work = Made(_nnls, matrix, side, *args, **options)
    found = Search("nnls", work, x=((size,), side.dtype), distance=NUMBER).fields
    limits, distance = (full((size,), 0, float), unlimited(size)[1]), found["distance"]
    x, least = moving_minimum(Minimum(found["x"], distance * distance / 2), TRUE, cost, limits)
    return Tracer(x), number(with_slopes_of(distance, norm_root(2 * least)))
