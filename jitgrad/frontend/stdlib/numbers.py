"""The builtins that convert, round, add up and choose between numbers."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jitgrad.frontend import access, operators, protocols
from jitgrad.frontend.purity import is_object
from jitgrad.frontend.stdlib import maths
from jitgrad.frontend.structural import call_structural
from jitgrad.guards.reads import current_guards
from jitgrad.ir.arithmetic import select
from jitgrad.ir.extents import Extent, moves
from jitgrad.tracer import dispatch, mixed
from jitgrad.tracer.array import Kind, Tracer
from jitgrad.tracer.convert import as_node, is_traced, is_traced_array, is_weak
from jitgrad.tracer.kinds import LARGEST_INTEGER, MISSING
from jitgrad.tracer.registry import replaces
from jitgrad.tracer.stand_in import ArrayStandIn
from jitgrad.tracer.trace import current_trace


@replaces(float)
def _float(value: Any = 0.0, /) -> Any:
    value = maths.converted(value, "__float__")
    if is_object(value):
        return call_structural(float, (value,), {})
    if isinstance(value, str) and current_guards().trace.texts_of_gradient:
        dispatch.refuse("text")
    return maths.as_number(value) if isinstance(value, Tracer) else float(value)


@replaces(complex)
def _complex(real: Any = 0.0, imag: Any = MISSING) -> Any:
    real, imag = (maths.converted(x, "__complex__", "__float__") for x in (real, imag))
    if not is_traced(real, imag):
        return complex(real) if imag is MISSING else complex(real, imag)
    return maths.as_number(real if imag is MISSING else real + 1j * imag, np.complex128)


def _to_integer(
    original: Callable[..., Any], rounding: np.ufunc, value: Any = 0, /, *rest: Any, **options: Any
) -> Any:
    if original is not int and (method := access.user_method(value, f"__{original.__name__}__")) is not None:
        return method()
    value = maths.converted(value, f"__{original.__name__}__")
    if is_object(value):
        return call_structural(original, (value, *rest), options)
    if not isinstance(value, Tracer) or rest or options:
        return original(value, *rest, **options)
    if current_trace().rarely(
        ~(abs(maths.as_number(value)) < float(LARGEST_INTEGER)).node
    ):  # too large, or not a number
        return original(dispatch.concrete(value))
    return maths.as_number(rounding(value) if value.dtype.kind == "f" else value, np.int64)


for _original, _rounding in (
    (int, np.trunc),
    (math.trunc, np.trunc),
    (math.floor, np.floor),
    (math.ceil, np.ceil),
):
    replaces(_original)(functools.partial(_to_integer, _original, _rounding))


@replaces(round)
def _round(number: Any, ndigits: int | None = None) -> Any:
    if (method := access.user_method(number, "__round__")) is not None:
        return method(*([] if ndigits is None else [ndigits]))
    ndigits = maths.converted(ndigits) if is_object(ndigits) else ndigits
    is_whole = ndigits is None and not isinstance(number, ArrayStandIn)
    return _to_integer(round, np.rint, number) if is_whole else round(number, ndigits)


def _may_add_up(rows: Tracer) -> bool:
    """The sum of no rows is Python's zero, which only a float64 scalar can stand for."""
    return (moves(rows.shape[0]) and rows.ndim == 1 and rows.dtype == np.float64) or rows.shape[0] > 0


@replaces(sum)
def _sum(values: Any, /, start: Any = 0) -> Any:
    if isinstance(values, Tracer) and values.ndim and values.dtype.kind in "fc" and _may_add_up(values):
        return start + np.sum(values, axis=0)
    items = list(protocols.iterate(values))
    if all(type(x) in (int, float) for x in (start, *items)):
        return sum(items, start)
    return functools.reduce(functools.partial(operators.binary, "add"), items, start)


def _extreme(original: Callable[..., Any], pick: np.ufunc, /, *args: Any, **options: Any) -> Any:
    """`min` or `max`. Numbers are chosen between without a branch, and a tie shares the gradient."""
    x = args[0] if len(args) == 1 and not options else None
    if type(x) is Tracer and x.ndim == 1 and type(x.size) is Extent and x.dtype.kind != "c":
        if x.dtype.kind != "f":
            return x.max() if original is max else x.min()
        best = np.nanmax(x) if original is max else np.nanmin(x)
        return np.where(np.isnan(x[0]), x[0], best)[()]  # nothing beats a NaN that comes first
    items = list(protocols.iterate(args[0])) if len(args) == 1 else list(args)
    are_numbers = all(
        not x.shape if isinstance(x, Tracer) else isinstance(x, int | float | np.floating | np.integer)
        for x in items
    )
    if "key" in options or not are_numbers or not is_traced(items):
        return original(items, **options | {"key": operators.ordering(options.get("key"), items)})

    def better(a: Any, b: Any) -> Tracer:  # `np.where` would fix the value of a Python integer
        types, (x, y) = mixed.types_of([a, b]), map(mixed.unmarked, (a, b))
        picked, is_later = as_node(pick(x, y)), as_node(y > x if original is max else y < x)
        node = select(as_node(y != y), as_node(x, picked.dtype), picked)
        flags = [(cls, select(is_later, mixed.has_type(b, cls), mixed.has_type(a, cls))) for cls in types]
        return mixed.marked(Tracer(node, Kind.PYTHON if is_weak(a) and is_weak(b) else Kind.SCALAR), flags)

    return functools.reduce(better, (x[()] if is_traced_array(x) else x for x in items))


replaces(max)(functools.partial(_extreme, max, np.maximum))
replaces(min)(functools.partial(_extreme, min, np.minimum))
