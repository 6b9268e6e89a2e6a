"""Python's builtins, `math` and `cmath`, on traced numbers."""

from __future__ import annotations

import cmath
import copy
import dataclasses
import functools
import math
import operator
import statistics
import types
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from jitgrad.capture import access, calls, dispatch, protocols
from jitgrad.capture.array import Kind, Tracer
from jitgrad.capture.control.lists import Growing
from jitgrad.capture.control.ragged import Ragged
from jitgrad.capture.convert import as_node, asarray, is_traced, wrap
from jitgrad.capture.ending import new_instance, state_of
from jitgrad.capture.kinds import MISSING, is_user_class
from jitgrad.capture.outside import current_outside
from jitgrad.capture.trace import check, current_trace
from jitgrad.ir.arithmetic import select
from jitgrad.ir.node import ELEMENTWISE
from jitgrad.ir.threads import imported

_SPECIAL: dict[Any, Callable[..., Any]] = {}


def special_version(function: Any) -> Callable[..., Any] | None:
    if isinstance(function, types.MethodWrapperType) and function.__objclass__ is object:
        unbound = _SPECIAL.get(vars(object)[function.__name__])
        return unbound and functools.partial(unbound, function.__self__)
    is_plain = isinstance(function, type | types.FunctionType | types.WrapperDescriptorType) or isinstance(
        getattr(function, "__self__", None), types.ModuleType
    )
    return _SPECIAL.get(function) if is_plain and isinstance(function, Hashable) else None


def converts_numbers(function: Any) -> bool:
    """Whether it is one of `math`'s functions, or the like, which would fail on a tracer if called unseen."""
    return not isinstance(function, type) and special_version(function) is not None


def _replaces(*originals: Any) -> Callable[[Any], Any]:
    def register(function: Any) -> Any:
        _SPECIAL.update(dict.fromkeys(originals, function))
        return function

    return register


def _number(value: Any, dtype: Any = np.float64) -> Tracer:
    """`value` as a traced Python number."""
    node = as_node(value)
    if node.shape:
        raise TypeError("only 0-dimensional arrays can be converted to Python scalars")
    if node.dtype.kind == "c" and np.dtype(dtype).kind != "c":
        raise TypeError("must be real number, not complex")
    return Tracer(as_node(node, dtype), Kind.PYTHON)


def _converted(value: Any, method_name: str) -> Any:
    method = access.user_method(value, method_name)
    if method is not None:
        return method()
    return value.__traced_array__() if hasattr(type(value), "__traced_array__") else value


@_replaces(float)
def _float(value: Any = 0.0, /) -> Any:
    value = _converted(value, "__float__")
    if isinstance(value, str) and current_outside().trace.texts_of_gradient:
        dispatch.refuse("text")
    return _number(value) if isinstance(value, Tracer) else float(value)


@_replaces(complex)
def _complex(real: Any = 0.0, imag: Any = MISSING) -> Any:
    if not is_traced(real, imag):
        return complex(real) if imag is MISSING else complex(real, imag)
    return _number(real if imag is MISSING else real + 1j * imag, np.complex128)


def _to_integer(
    original: Callable[..., Any], rounding: np.ufunc, value: Any, /, *rest: Any, **options: Any
) -> Any:
    value = _converted(value, f"__{original.__name__}__")
    if not isinstance(value, Tracer) or rest or options:
        return original(value, *rest, **options)
    if current_trace().rarely(~(abs(_number(value)) < 2.0**53).node):  # too large to trace, or not a number
        return original(dispatch.concrete(value))
    return _number(rounding(value) if value.dtype.kind == "f" else value, np.int64)


for _original, _rounding in (
    (int, np.trunc),
    (math.trunc, np.trunc),
    (math.floor, np.floor),
    (math.ceil, np.ceil),
):
    _SPECIAL[_original] = functools.partial(_to_integer, _original, _rounding)


@_replaces(round)
def _round(number: Any, ndigits: int | None = None) -> Any:
    return _to_integer(round, np.rint, number) if ndigits is None else round(number, ndigits)


@_replaces(bool)
def _bool(value: Any = False, /) -> bool:
    return protocols.truth(value)


@_replaces(len)
def _len(value: Any, /) -> Any:
    if type(value) is Growing:
        return value.size()
    if type(value) is Ragged:
        return Tracer(value.length, Kind.PYTHON)
    if (method := access.user_method(value, "__len__")) is not None:
        return operator.index(method())
    outside = current_outside()
    if (external := outside.externals.get(id(value))) is not None:
        outside.script.require(f"len({external.ref.name}) == {len(value)}")
    return len(value)


@_replaces(isinstance)
def _isinstance(value: Any, classes: Any, /) -> bool:
    if type(value) is Growing:
        return issubclass(list, classes)
    if type(value) is Ragged:
        return issubclass(np.ndarray, classes)
    if isinstance(value, Tracer):
        return issubclass(value.python_type, classes)
    external = current_outside().stand_ins.get(id(value))
    return isinstance(value if external is None else external.value, classes)


@_replaces(type)
def _type(*args: Any, **options: Any) -> Any:
    if len(args) == 1 and type(args[0]) is Growing:
        return list
    return args[0].python_type if len(args) == 1 and isinstance(args[0], Tracer) else type(*args, **options)


@_replaces(getattr)
def _getattr(owner: Any, name: str, default: Any = MISSING, /) -> Any:
    try:
        return access.use(access.get_attribute(owner, name))
    except AttributeError:
        if default is MISSING:
            raise
    return default


@_replaces(hasattr)
def _hasattr(owner: Any, name: str, /) -> bool:
    if isinstance(owner, Tracer):
        return hasattr(owner.python_type, name)
    absent = object()
    return _getattr(owner, name, absent) is not absent


_SPECIAL[setattr] = lambda *args: access.set_attribute(*args)
_SPECIAL[delattr] = lambda owner, name: access.set_attribute(owner, name, MISSING)
_SPECIAL[object.__setattr__] = lambda *args: access.store_attribute(*args)
_SPECIAL[object.__init__] = object.__init__
_SPECIAL[operator.getitem] = lambda owner, key: access.use(access.get_item(owner, key))
_SPECIAL[abs] = lambda value: protocols.unary("abs", value)
_SPECIAL[callable] = callable
_SPECIAL[vars] = lambda owner: _getattr(owner, "__dict__")


@_replaces(sum)
def _sum(values: Any, /, start: Any = 0) -> Any:
    if type(values) is Ragged and values.ndim == 1 and values.dtype == np.float64:
        return start + np.sum(values)
    if isinstance(values, Tracer) and values.ndim and len(values) and values.dtype.kind in "fc":
        return start + np.sum(values, axis=0)
    items = list(protocols.iterate(values))
    if all(type(x) in (int, float) for x in (start, *items)):
        return sum(items, start)
    return functools.reduce(functools.partial(protocols.binary, "add"), items, start)


def _extreme(original: Callable[..., Any], pick: np.ufunc, /, *args: Any, **options: Any) -> Any:
    """`min` or `max`. Numbers are chosen between without a branch, and a tie shares the gradient."""
    items = list(protocols.iterate(args[0])) if len(args) == 1 else list(args)
    are_numbers = all(
        not x.shape if isinstance(x, Tracer) else isinstance(x, int | float | np.floating | np.integer)
        for x in items
    )
    if "key" in options or not are_numbers or not is_traced(items):
        return original(items, **{name: calls.as_callback(x) for name, x in options.items()})

    def better(a: Any, b: Any) -> Tracer:  # `np.where` would fix the value of a Python integer
        picked = as_node(pick(a, b))
        return Tracer(select(as_node(b != b), as_node(a, picked.dtype), picked), Kind.SCALAR)

    best = functools.reduce(better, items)
    is_weak = all(x.weak if isinstance(x, Tracer) else type(x) in (int, float, bool) for x in items)
    return Tracer(as_node(best), Kind.PYTHON if is_weak else Kind.SCALAR)


_SPECIAL[max] = functools.partial(_extreme, max, np.maximum)
_SPECIAL[min] = functools.partial(_extreme, min, np.minimum)


def _field_values(instance: Any) -> dict[str, Any]:
    external = current_outside().externals.get(id(instance))
    names = [*state_of(instance), *(name for _, name in (external.writes if external else ()))]
    if external is not None:
        script = current_outside().script
        script.require(
            f"[*{script.call(state_of, external.ref.name)}] == {script.constant([*state_of(instance)])}"
        )
    return {name: _getattr(instance, name) for name in names}


def _is_copied_by_state(value: Any, method_name: str) -> bool:
    cls = type(value)
    return (
        is_user_class(cls)
        and cls.__new__ is object.__new__
        and not hasattr(cls, method_name)
        and cls.__getstate__ is object.__getstate__
    )


@_replaces(copy.copy)
def _copy(value: Any) -> Any:
    if _is_copied_by_state(value, "__copy__"):
        return new_instance(type(value), _field_values(value))
    return calls.call_structural(copy.copy, (value,), {})


@_replaces(copy.deepcopy)
def _deepcopy(value: Any, memo: dict[int, Any] | None = None) -> Any:
    memo = {} if memo is None else memo
    if id(value) in memo:
        return memo[id(value)]
    if _is_copied_by_state(value, "__deepcopy__"):
        duplicate = memo[id(value)] = new_instance(type(value), {})
        for name, item in _field_values(value).items():
            object.__setattr__(duplicate, name, _deepcopy(item, memo))
        return duplicate
    if type(value) not in (list, tuple, dict):
        return (
            calls.call_structural(copy.deepcopy, (value,), {})
            if calls.hides_state(value, deep=True)
            else copy.deepcopy(value, memo)
        )
    for item in value.values() if type(value) is dict else value:
        _deepcopy(item, memo)  # into the memo, where the library finds it
    return copy.deepcopy(value, memo)


@_replaces(dataclasses.replace)
def _replace(instance: Any, /, **changes: Any) -> Any:
    kept = {
        x.name: _getattr(instance, x.name)
        for x in dataclasses.fields(instance)
        if x.init and x.name not in changes
    }
    return calls.callee(type(instance))(**kept, **changes)


# math and cmath


def _special_function(name: str) -> Callable[..., Any]:
    return lambda x: calls.callee(getattr(imported("scipy.special"), name))(x)


def _logarithm(x: Any, base: Any = None) -> Any:
    return np.log(x) if base is None else np.log(x) / np.log(base)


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
    "log": _logarithm,
    "pow": np.power,
    "hypot": lambda *sides: functools.reduce(np.hypot, sides, 0.0),
    "remainder": lambda x, y: x - y * np.rint(x / y),
    "erf": lambda x: wrap(ELEMENTWISE["erf"](x.node)),
    "erfc": lambda x: wrap(ELEMENTWISE["erfc"](x.node)),
    "gamma": _special_function("gamma"),
    "lgamma": _special_function("gammaln"),
}
_ALWAYS_FINITE = {
    "sin", "cos", "tan", "tanh", "atan", "atan2", "asinh", "cbrt", "fabs", "copysign", "degrees", "radians",
    "hypot", "erf", "erfc",
}  # fmt: skip
_MAY_OVERFLOW = {"exp", "exp2", "expm1", "sinh", "cosh", "pow", "gamma", "lgamma"}


def _math(module: types.ModuleType, name: str, /, *args: Any) -> Any:
    args = tuple(_converted(x, "__float__") for x in args)
    if not is_traced(args):
        return getattr(module, name)(*args)
    dtype = np.complex128 if module is cmath else np.float64
    numbers = [_number(x, dtype) for x in args]
    result = _number(_FUNCTIONS[name](*numbers), dtype)
    if name not in _ALWAYS_FINITE:
        ordinary = functools.reduce(operator.and_, map(np.isfinite, numbers))
        overflowed = as_node(np.isinf(result) if name in _MAY_OVERFLOW else False)
        check(as_node(ordinary & ~np.isfinite(result)), _math_error, overflowed)
    return result


def _math_error(overflowed: int) -> Exception:
    return OverflowError("math range error") if overflowed else ValueError("math domain error")


def _on_tracers(
    original: Callable[..., Any], traced: Callable[..., Any], /, *args: Any, **options: Any
) -> Any:
    args = tuple(list(x) if isinstance(x, types.GeneratorType | map) else x for x in args)
    return (traced if is_traced(args, options) else original)(*args, **options)


def _is_close(a: Any, b: Any, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Any:
    gap = np.abs(a - b)
    near = gap <= np.maximum(rel_tol * np.maximum(np.abs(a), np.abs(b)), abs_tol)
    return _number((a == b) | (near & np.isfinite(gap)), bool)


_COMPOSED: dict[Any, Callable[..., Any]] = {
    math.fsum: lambda values: _number(np.sum(wrap(as_node(values, np.float64)))),
    math.prod: lambda values, start=1: functools.reduce(operator.mul, values, start),
    math.dist: lambda p, q: _math(math, "hypot", *(a - b for a, b in zip(p, q, strict=True))),
    math.isclose: _is_close,
    math.isnan: lambda x: _number(np.isnan(x), bool),
    math.isinf: lambda x: _number(np.isinf(x), bool),
    math.isfinite: lambda x: _number(np.isfinite(x), bool),
    math.ldexp: lambda x, i: _number(np.ldexp(_number(x), i)),
    math.modf: lambda x: (_number(x - np.trunc(x)), _number(np.trunc(x))),
    **dict.fromkeys((statistics.mean, statistics.fmean), lambda data: _number(np.mean(asarray(data)))),
    statistics.median: lambda data: _number(np.median(asarray(data))),
    statistics.stdev: lambda data: _number(np.std(asarray(data), ddof=1)),
    statistics.variance: lambda data: _number(np.var(asarray(data), ddof=1)),
    cmath.phase: lambda z: _number(np.angle(z)),
    cmath.polar: lambda z: (_number(np.abs(z)), _number(np.angle(z))),
    cmath.rect: lambda r, phi: _number(r * np.exp(1j * phi), np.complex128),
}
_SPECIAL.update(
    {original: functools.partial(_on_tracers, original, traced) for original, traced in _COMPOSED.items()}
)
_SPECIAL.update(
    {
        getattr(module, name): functools.partial(_math, module, name)
        for module in (math, cmath)
        for name in _FUNCTIONS
        if hasattr(module, name)
    }
)
