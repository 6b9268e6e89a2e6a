"""The methods of a traced pandas column. Arguments that they do not take are left to pandas itself."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from jitgrad.libraries.pandas import dataframes
from jitgrad.libraries.pandas.columns import METHODS, Column
from jitgrad.libraries.pandas.windows import Exponential, Rolling
from jitgrad.tracer import dispatch
from jitgrad.tracer.convert import as_node, asarray, carries_gradient
from jitgrad.tracer.errors import Unsupported
from jitgrad.tracer.trace import callee, check


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    METHODS[function.__name__.lstrip("_")] = function
    return function


def _require_rows(axis: Any) -> None:
    if axis not in (None, 0, "index"):
        raise ValueError(f"No axis named {axis} for object type Series")


# Missing values


@_method
def _isna(s: Column) -> Column:
    return s.holding(s.values != s.values)


@_method
def _notna(s: Column) -> Column:
    return s.holding(s.values == s.values)


@_method
def _count(s: Column) -> Any:
    return _notna(s).values.sum()


@_method
def _dropna(s: Column) -> Column:
    return s[_notna(s)]


@_method
def _fillna(s: Column, value: Any) -> Column:
    if isinstance(value, dict):
        raise Unsupported("a dict of values is not supported")
    return _where(s, _notna(s), value) if s.dtype.kind in "fc" else s.copy()


@_method
def _ffill(s: Column) -> Column:
    return s.holding(s.values[np.maximum.accumulate(np.where(_notna(s).values, np.arange(len(s)), 0))])


@_method
def _bfill(s: Column) -> Column:
    return s.holding(_ffill(s.iloc[::-1]).values[::-1].copy())


# Element by element


@_method
def _where(s: Column, cond: Any, other: Any = np.nan) -> Column:
    if callable(cond) or callable(other) or s.dtype.kind == "b" or not s.is_aligned(cond):
        raise Unsupported("it is traced for numbers, with a mask of the same index")
    result = asarray(np.where(s.matched(cond), s.values, s.matched(other)))
    is_lossless = s.dtype.kind in "iu" and result.dtype.kind == "f" and np.all(result % 1 == 0)
    return s.holding(result.astype(s.dtype) if is_lossless else result)


@_method
def _mask(s: Column, cond: Any, other: Any = np.nan) -> Column:
    return _where(s, cond if callable(cond) else np.logical_not(cond), other)


@_method
def _clip(s: Column, lower: Any = None, upper: Any = None) -> Column:
    """A bound that is missing bounds nothing."""
    if not any(x is None or np.ndim(x) for x in (lower, upper)):  # pandas puts two numbers in order
        lower, upper = callee(min)(lower, upper), callee(max)(upper, lower)
    for pick, bound in (np.maximum, lower), (np.minimum, upper):
        if bound is not None:
            limit = s.matched(bound)
            s = _where(s, np.isnan(limit), pick(s.values, limit))
    return s


@_method
def _round(s: Column, decimals: Any = 0) -> Column:
    return s.holding(s.values.copy() if s.dtype.kind == "b" else s.values.round(decimals))


@_method
def _between(s: Column, left: Any, right: Any) -> Column:
    return (s >= left) & (s <= right)


@_method
def _astype(s: Column, dtype: Any) -> Column:
    if s.dtype.kind == "f" and np.dtype(dtype).kind in "iu":
        problem = "Cannot convert non-finite values (NA or inf) to integer"
        check(as_node(~np.isfinite(s.values)), lambda _: ValueError(problem))
    return s.holding(s.values.astype(dtype))


# Along the column


@_method
def _shift(s: Column, periods: Any = 1, *, fill_value: Any = np.nan) -> Column:
    source = np.arange(len(s)) - operator.index(periods)
    return _where(
        s.holding(asarray(np.roll(s.values, periods))), (source >= 0) & (source < len(s)), fill_value
    )


@_method
def _diff(s: Column, periods: Any = 1) -> Column:
    earlier = _shift(s, periods)
    return s - (earlier if s.dtype.kind in "fc" else _astype(earlier, float))


@_method
def _pct_change(s: Column, periods: Any = 1) -> Column:
    return s / _shift(s, periods) - 1


@_method
def _argsort(s: Column, axis: Any = 0, kind: Any = None) -> Column:
    return s.holding(s.values.argsort(axis, kind))


@_method
def _sort_values(s: Column, *, ascending: bool = True) -> Column:
    if not ascending and s.dtype.kind not in "fi":
        raise Unsupported("a descending order is traced for signed numbers only")
    return s.iloc[(s.values if ascending else -s.values).argsort()]


def _running(combine: np.ufunc, neutral: float, s: Column) -> Column:
    if s.dtype.kind not in "fc":
        return s.holding(asarray(combine.accumulate(s.values)))
    missing = np.isnan(s.values)
    return s.holding(
        asarray(np.where(missing, np.nan, combine.accumulate(np.where(missing, neutral, s.values))))
    )


# Summaries


def _total(name: str, s: Column, axis: Any = None, skipna: bool = True, min_count: Any = 0) -> Any:
    _require_rows(axis)
    total = getattr(np, f"nan{name}" if skipna else name)(s.values)
    if not min_count or s.dtype.kind not in "fc":
        return total if not min_count or len(s) >= min_count else np.nan
    return np.where(_count(s) < min_count, np.nan, total)[()]


def _summary(name: str, s: Column, axis: Any = None, skipna: bool = True) -> Any:
    _require_rows(axis)
    return getattr(np, f"nan{name}" if skipna else name)(s.values) if s.size else np.nan


def _spread(name: str, s: Column, axis: Any = None, skipna: bool = True, ddof: Any = 1) -> Any:
    _require_rows(axis)
    return getattr(np, f"nan{name}" if skipna else name)(s.values, ddof=ddof)


@_method
def _sem(s: Column, *, ddof: Any = 1) -> Any:
    return _spread("std", s, ddof=ddof) / np.sqrt(_count(s))


def _shape(order: int, s: Column) -> Any:
    """The skewness or the excess kurtosis, with pandas' correction for a small sample."""
    if not carries_gradient(s):
        raise Unsupported("pandas' own can do more")
    n, deviations = _count(s), np.where(_notna(s).values, s.values - np.nanmean(s.values), 0)
    variance = (deviations**2).sum() / n
    moment = (deviations**order).sum() / n / variance ** (order / 2)
    skew, excess = np.sqrt(n * (n - 1)) * moment, (n - 1) * ((n + 1) * (moment - 3) + 6) / (n - 3)
    return np.where(
        n < order, np.nan, np.where(variance == 0, 0, (skew if order == 3 else excess) / (n - 2))
    )[()]


@_method
def _any(s: Column, axis: Any = None, *, skipna: bool = True) -> Any:
    _require_rows(axis)
    return np.any(_notna(s).values & (s.values != 0) if skipna else s.values)


@_method
def _all(s: Column, axis: Any = None, *, skipna: bool = True) -> Any:
    _require_rows(axis)
    return np.all(s.values)  # a missing value counts as true either way


@_method
def _quantile(s: Column, q: Any = 0.5) -> Any:
    if np.ndim(q):
        raise Unsupported("it is traced for one quantile at a time")
    return np.nanquantile(s.values, q)


def _paired(measure: Callable[..., Any], s: Column, other: Any) -> Any:
    """A measure of the rows that both columns have, from their deviations and their number."""
    x, y = asarray(s.values, float), asarray(s.matched(other), float)
    both = ~(np.isnan(x) | np.isnan(y))
    deviations = (np.where(both, z - np.mean(z, where=both), 0) for z in (x, y))
    return np.where(both.sum() > 1, measure(*deviations, both.sum()), np.nan)[()]


def _windows(cls: type, s: Column, /, *args: Any, **options: Any) -> Any:
    if not carries_gradient((s, args, options)):
        raise Unsupported("pandas' own windows can do more")
    try:
        inspect.signature(cls).bind(s, *args, **options)
    except TypeError as error:
        raise Unsupported(f"its traced version {error}") from None
    return cls(s, *args, **options)


def _to_frame(s: Column, name: Any = None) -> Any:
    if not carries_gradient(s):
        raise Unsupported("pandas' own frames can do more")
    labels = (s.places().to_frame() if name is None else s.places().to_frame(name)).columns
    return dataframes.side_by_side([s], labels)


@_method
def _rename(s: Column, index: Any = None) -> Column:
    if callable(index) or isinstance(index, dict | Column) or not isinstance(index, Hashable):
        raise Unsupported("it is traced for a new name")
    renamed = s.copy()
    renamed.name = index
    return renamed


def _unstack(s: Column, level: Any = -1) -> Any:
    if not carries_gradient(s) or s.index.nlevels < 2:
        raise Unsupported("pandas' own frames can do more")
    return dataframes.laid_out(s, s.places().unstack(level))


def _each(s: Column, func: Any) -> Column:
    if not callable(func) or not carries_gradient(s):
        raise Unsupported("it is traced for a function of a column with a gradient")
    return s.holding(asarray(callee(np.vectorize(func, [float]))(s.values)))


def _moved(name: str, s: Column, /, *args: Any, **options: Any) -> Column:
    if options.keys() & {"fill_value", "key"} or (name == "reset_index" and not options.get("drop")):
        raise Unsupported("these arguments are not supported")
    args, options = dispatch.concrete((args, options))
    return s.moved(getattr(s.places(), name)(*args, **options))


def _arithmetic(function: Callable[..., Any], s: Column, other: Any) -> Column:
    return function(s, other)


METHODS |= {
    "apply": _each,
    "map": _each,
    "rolling": functools.partial(_windows, Rolling),
    "expanding": lambda s, min_periods=1: _windows(Rolling, s, max(len(s), min_periods), min_periods),
    "skew": functools.partial(_shape, 3),
    "kurt": functools.partial(_shape, 4),
    "kurtosis": functools.partial(_shape, 4),
    "unstack": _unstack,
    "to_frame": _to_frame,
    "ewm": functools.partial(_windows, Exponential),
    "cov": functools.partial(_paired, lambda x, y, n: x @ y / (n - 1)),
    "corr": functools.partial(_paired, lambda x, y, n: x @ y / np.sqrt((x @ x) * (y @ y))),
    "isnull": _isna,
    "notnull": _notna,
    "abs": lambda s: abs(s),
    "dot": lambda s, other: s @ other,
    "argmax": lambda s: np.nanargmax(s.values),
    "argmin": lambda s: np.nanargmin(s.values),
    "idxmax": lambda s: s.index[int(np.nanargmax(s.values))],
    "idxmin": lambda s: s.index[int(np.nanargmin(s.values))],
    "cumsum": functools.partial(_running, np.add, 0),
    "cumprod": functools.partial(_running, np.multiply, 1),
    "cummax": functools.partial(_running, np.maximum, -np.inf),
    "cummin": functools.partial(_running, np.minimum, np.inf),
    "div": functools.partial(_arithmetic, operator.truediv),
}
for _build, _names in [
    (_total, "sum prod"),
    (_summary, "mean median min max"),
    (_spread, "std var"),
    (_moved, "head tail take repeat drop reindex reset_index sort_index squeeze transpose"),
]:
    METHODS |= {name: functools.partial(_build, name) for name in _names.split()}
for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    METHODS[_name] = functools.partial(_arithmetic, getattr(operator, _name))
