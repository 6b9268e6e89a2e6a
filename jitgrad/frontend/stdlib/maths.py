"""`math`, `cmath` and `statistics`, on traced numbers."""

from __future__ import annotations

import cmath
import functools
import itertools
import math
import operator
import statistics
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from jitgrad.frontend import access, protocols
from jitgrad.frontend.purity import holds_objects, is_object
from jitgrad.frontend.structural import call_structural
from jitgrad.ir.node import ELEMENTWISE
from jitgrad.ir.routines.exact_sum import exact_sum
from jitgrad.support.threads import imported
from jitgrad.tracer.array import Kind, Tracer
from jitgrad.tracer.convert import as_node, asarray, is_traced, tracer_behind, wrap
from jitgrad.tracer.registry import replaces
from jitgrad.tracer.trace import callee, check


def as_number(value: Any, dtype: Any = np.float64) -> Tracer:
    """`value` as a traced Python number."""
    node = as_node(value)
    if node.shape:
        raise TypeError("only 0-dimensional arrays can be converted to Python scalars")
    if node.dtype.kind == "c" and np.dtype(dtype).kind != "c":
        raise TypeError("must be real number, not complex")
    return Tracer(as_node(node, dtype), Kind.PYTHON)


def converted(value: Any, *names: str) -> Any:
    """What the first of these methods in the user's class, or else its `__index__`, makes of `value`."""
    method = next(filter(None, (access.user_method(value, x) for x in (*names, "__index__"))), None)
    return tracer_behind(value) if method is None else method()


def _special_function(name: str) -> Callable[..., Any]:
    return lambda x: callee(getattr(imported("scipy.special"), name))(x)


def _remainder(x: Any, y: Any) -> Any:
    """From the nearest multiple of `y`, or the even one of two. No step rounds."""
    rest, size = np.fmod(x, y), np.abs(y)
    past_half, is_odd = np.abs(rest) - (size - np.abs(rest)), np.abs(np.fmod(x, 2 * size)) >= size
    goes_on = (past_half > 0) | ((past_half == 0) & is_odd)
    return np.where(goes_on, rest - np.copysign(size, rest), rest)


_SAME_IN_NUMPY = (
    np.sin, np.cos, np.tan, np.sinh, np.cosh, np.tanh, np.exp, np.exp2, np.expm1, np.log2, np.log10, np.log1p,
    np.sqrt, np.cbrt, np.fabs, np.fmod, np.copysign, np.degrees, np.radians,
)  # fmt: skip
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{ufunc.__name__: ufunc for ufunc in _SAME_IN_NUMPY},
    **{
        f"a{name}": getattr(np, f"arc{name}")
        for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")
    },
    "log": np.log,
    "pow": np.power,
    "hypot": lambda *sides: functools.reduce(np.hypot, sides, 0.0),
    "remainder": _remainder,
    "erf": lambda x: wrap(ELEMENTWISE["erf"](x.node)),
    "erfc": lambda x: wrap(ELEMENTWISE["erfc"](x.node)),
    "gamma": _special_function("gamma"),
    "lgamma": _special_function("gammaln"),
}
_ALWAYS_FINITE = {
    "sin", "cos", "tan", "tanh", "atan", "atan2", "asinh", "cbrt", "fabs", "copysign", "degrees", "radians",
    "hypot", "erf", "erfc",
}  # fmt: skip
# The arguments for which a result that is not finite is an error, if they are not just the finite ones.
_IS_ORDINARY: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("sqrt", "log", "log2", "log10", "log1p", "acosh"), lambda x: x < math.inf),
    **dict.fromkeys(("asin", "acos", "atanh", "fmod", "remainder"), lambda x: x == x),
}
# The first arguments for which an infinite result is an overflow, and not a pole.
_MAY_OVERFLOW: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("exp", "exp2", "expm1", "sinh", "cosh"), lambda x: True),
    **dict.fromkeys(("gamma", "lgamma"), lambda x: x > 0),
    "pow": lambda x: x != 0,
}


def _math(module: types.ModuleType, name: str, /, *args: Any) -> Any:
    args = tuple(converted(x, "__float__") for x in args)
    if not is_traced(args):
        return getattr(module, name)(*args)
    if name == "log" and len(args) == 2:
        return _math(module, name, args[0]) / _math(module, name, args[1])
    dtype = np.complex128 if module is cmath else np.float64
    numbers = [as_number(x, dtype) for x in args]
    with np.errstate(all="ignore"):  # `math` has its own errors
        result = as_number(_FUNCTIONS[name](*numbers), dtype)
    if name not in _ALWAYS_FINITE:
        is_ordinary = _IS_ORDINARY.get(name, np.isfinite) if module is math else np.isfinite
        ordinary = functools.reduce(operator.and_, map(is_ordinary, numbers))
        overflowed = as_node(
            np.isinf(result) & _MAY_OVERFLOW[name](numbers[0]) if name in _MAY_OVERFLOW else False
        )
        check(as_node(ordinary & ~np.isfinite(result)), _math_error, overflowed)
    return result


def _math_error(overflowed: int) -> Exception:
    return OverflowError("math range error") if overflowed else ValueError("math domain error")


def _on_tracers(
    original: Callable[..., Any], traced: Callable[..., Any], /, *args: Any, **options: Any
) -> Any:
    args = tuple(list(protocols.iterate(x)) if is_object(x) and protocols.is_iterable(x) else x for x in args)
    if is_traced(args, options) or (original is math.prod and holds_objects((args, options))):
        return traced(*args, **options)
    return call_structural(original, args, options)


def _scaled(x: Any, exponent: Any) -> Tracer:
    with np.errstate(all="ignore"):
        result = as_number(np.ldexp(x := as_number(x), exponent))
    check(as_node(np.isfinite(x) & np.isinf(result)), _math_error, as_node(True))
    return result


def _fsum(values: Any) -> Tracer:
    terms = asarray(values, np.float64)
    if terms.ndim != 1:
        raise TypeError("fsum takes a sequence of numbers")
    clash = (terms == np.inf).any() & (terms == -np.inf).any()
    check(as_node(clash), lambda _: ValueError("-inf + inf in fsum"))
    return as_number(exact_sum(terms.node))


def _mean(data: Any, weights: Any = None) -> Tracer:
    terms = asarray(data)
    return _fsum(terms) / len(terms) if weights is None else _fsum(terms * asarray(weights)) / _fsum(weights)


def _is_close(a: Any, b: Any, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Any:
    gap = np.abs(a - b)
    near = gap <= np.maximum(rel_tol * np.maximum(np.abs(a), np.abs(b)), abs_tol)
    return as_number((a == b) | (near & np.isfinite(gap)), bool)


_COMPOSED: dict[Any, Callable[..., Any]] = {
    math.fsum: _fsum,
    math.prod: lambda values, start=1: functools.reduce(callee(operator.mul), values, start),
    math.dist: lambda p, q: _math(math, "hypot", *(a - b for a, b in zip(p, q, strict=True))),
    math.isclose: _is_close,
    math.isnan: lambda x: as_number(np.isnan(x), bool),
    math.isinf: lambda x: as_number(np.isinf(x), bool),
    math.isfinite: lambda x: as_number(np.isfinite(x), bool),
    math.ldexp: _scaled,
    math.modf: lambda x: (as_number(x - np.trunc(x)), as_number(np.trunc(x))),
    statistics.mean: _mean,
    statistics.fmean: _mean,
    statistics.median: lambda data: as_number(np.median(asarray(data))),
    statistics.stdev: lambda data: as_number(np.std(asarray(data), ddof=1)),
    statistics.pstdev: lambda data: as_number(np.std(asarray(data))),
    statistics.pvariance: lambda data: as_number(np.var(asarray(data))),
    statistics.variance: lambda data: as_number(np.var(asarray(data), ddof=1)),
    cmath.phase: lambda z: as_number(np.angle(z)),
    cmath.polar: lambda z: (as_number(np.abs(z)), as_number(np.angle(z))),
    cmath.rect: lambda r, phi: as_number(r * np.exp(1j * phi), np.complex128),
}
for _original, _traced in _COMPOSED.items():
    replaces(_original)(functools.partial(_on_tracers, _original, _traced))
for _module, _name in itertools.product((math, cmath), _FUNCTIONS):
    if hasattr(_module, _name):
        replaces(getattr(_module, _name))(functools.partial(_math, _module, _name))
