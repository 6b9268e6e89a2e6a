"""SciPy's arguments, results and warnings for integrals of functions."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.integrate import IntegrationWarning

from jitgrad.ir.arithmetic import absolute, equal, maximum, select
from jitgrad.ir.node import Node
from jitgrad.ir.reductions import reduce
from jitgrad.ir.views import full, reshape
from jitgrad.libraries.scipy.solvers.callbacks import Callback, as_arguments, bound, real, scalar
from jitgrad.libraries.scipy.solvers.quadrature import kronrod
from jitgrad.libraries.scipy.solvers.quadrature.derivatives import as_reals, from_reals
from jitgrad.libraries.scipy.solvers.quadrature.integral import integral_of
from jitgrad.libraries.scipy.solvers.results import number
from jitgrad.libraries.scipy.solvers.status import Room, reject, warn_by_status
from jitgrad.libraries.scipy.solvers.vectors import EPS, held, is_finite, leading, length
from jitgrad.tracer import Kind, as_node, asarray, wrap

_TOLERANCE = 1.49e-8


def _texts(limit: int) -> dict[int, str]:
    return {
        kronrod.OUT_OF_INTERVALS: (
            f"The tolerance needs more than the allowed subdivisions ({limit}). The integral may diverge; "
            "if it does not, raise `limit`, or name its difficult places in `points`."
        ),
        kronrod.ROUNDOFF: "The tolerance is finer than roundoff allows for this integrand.",
        kronrod.TOO_NARROW: "The integrand is too rough at some point to be integrated there.",
    }


def _inside(a: Node, b: Node) -> Node:
    return select(is_finite(a) & is_finite(b), (a + b) / 2, 1)


def _points(points: Any) -> list[Node]:
    return [] if points is None else [scalar(x) for x in points]


def _quad(
    function: Callable[[Any], Any],
    a: Any,
    b: Any,
    epsabs: Any,
    epsrel: Any,
    limit: int = 50,
    points: Any = None,
    is_complex: bool = False,
    **refused: Any,
) -> tuple[Any, Any]:
    def integrand(x: Any) -> list[Node]:
        value = function(x)
        return [as_reals([reshape(as_node(value, complex), ()) if is_complex else scalar(value)])]

    a, b, epsabs, epsrel = scalar(a), scalar(b), held(scalar(epsabs)), held(scalar(epsrel))
    f = Callback("quad", integrand, [_inside(a, b)], Kind.PYTHON)
    f.refuse_if(**refused)
    message = "without a positive `epsabs`, `epsrel` must be at least 50 times the precision of a double"
    reject((epsabs <= 0) & (epsrel < 50 * EPS), message)
    if limit < 1:
        raise ValueError("`limit` must allow one interval or more")
    if points is not None:
        reject(~(is_finite(a) & is_finite(b)), "`points` go with finite limits only")
    if len(points := _points(points)) >= limit:
        raise ValueError(f"`points` make more intervals than `limit` allows ({limit})")
    value, end = integral_of(
        f, a, b, points, (epsabs, epsrel), limit, lambda total, _: maximum(epsabs, epsrel * absolute(total))
    )
    warn_by_status(end.status, IntegrationWarning, _texts(limit))
    model = [full((), 0, complex if is_complex else float)]
    return number(from_reals(value, model)[0]), number(from_reals(end.doubt, model)[0])


def quad(
    func: Any,
    a: Any,
    b: Any,
    args: Any = (),
    full_output: Any = 0,
    epsabs: Any = _TOLERANCE,
    epsrel: Any = _TOLERANCE,
    limit: Any = 50,
    points: Any = None,
    weight: Any = None,
    wvar: Any = None,
    wopts: Any = None,
    maxp1: Any = 50,
    limlst: Any = 50,
    complex_func: Any = False,
) -> Any:
    return _quad(
        bound(func, as_arguments(args)),
        a,
        b,
        epsabs,
        epsrel,
        operator.index(limit),
        points,
        bool(complex_func),
        full_output=full_output,
        weight=weight is not None,
    )


def dblquad(
    func: Any,
    a: Any,
    b: Any,
    gfun: Any,
    hfun: Any,
    args: Any = (),
    epsabs: Any = _TOLERANCE,
    epsrel: Any = _TOLERANCE,
) -> Any:
    function = bound(func, tuple(args))

    def across(x: Any) -> Any:
        low, high = (bound(limit, ())(x) if callable(limit) else limit for limit in (gfun, hfun))
        return _quad(lambda y: function(y, x), low, high, epsabs, epsrel)[0]

    return _quad(across, a, b, epsabs, epsrel)


def quad_vec(
    f: Any,
    a: Any,
    b: Any,
    epsabs: Any = 1e-200,
    epsrel: Any = 1e-8,
    norm: Any = "2",
    cache_size: Any = 100e6,
    limit: Any = 10000,
    workers: Any = 1,
    points: Any = None,
    quadrature: Any = None,
    full_output: Any = False,
    *,
    args: Any = (),
) -> Any:
    function = bound(f, as_arguments(args))

    def integrand(x: Any) -> list[Node]:
        value = as_node(function(x))
        return [as_reals([value]), full(value.shape, 0, np.result_type(value.dtype, float))]

    a, b, epsabs, epsrel = scalar(a), scalar(b), held(scalar(epsabs)), held(scalar(epsrel))
    callback = Callback("quad_vec", integrand, [_inside(a, b)], Kind.PYTHON)
    callback.refuse_if(
        norm=norm not in ("2", "max"),
        workers=workers != 1,
        quadrature=quadrature not in (None, "gk21"),
        full_output=full_output,
    )
    size = length if norm == "2" else lambda x: reduce(maximum, absolute(x))

    def tolerance(total: Node, _: Node) -> Node:
        return leading(maximum(epsabs, epsrel * size(total)) / size(full(total.shape, 1, float)), total.shape)

    room, limit = Room("intervals", 32), operator.index(limit)
    points = _points(points)
    value, end = integral_of(callback, a, b, points, (epsabs, epsrel), min(room.size, limit), tolerance)
    if room.size < limit:
        room.grow_if(equal(end.status, kronrod.OUT_OF_INTERVALS))
    return wrap(from_reals(value, callback.formula.graph.outputs[1:])[0]), number(size(end.doubt))


def fixed_quad(func: Any, a: Any, b: Any, args: Any = (), n: Any = 5) -> Any:
    abscissas, weights = map(asarray, np.polynomial.legendre.leggauss(operator.index(n)))
    reject(~(is_finite(real(a)) & is_finite(real(b))), "the limits of fixed_quad must be finite")
    values = bound(func, tuple(args))((b - a) * (abscissas + 1) / 2 + a)
    return (b - a) / 2 * np.sum(weights * values, axis=-1), None
