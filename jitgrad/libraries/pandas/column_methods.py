"""The methods of a traced pandas column. Arguments that they do not take are left to pandas itself."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from jitgrad.libraries.pandas.columns import NAMED_OPERATORS, Column
from jitgrad.libraries.pandas.dataframes import series_of
from jitgrad.libraries.pandas.rearranging import call_moving
from jitgrad.libraries.pandas.windows import Exponential, Rolling
from jitgrad.tracer.array import Tracer
from jitgrad.tracer.convert import as_node, asarray, carries_gradient
from jitgrad.tracer.errors import Unsupported
from jitgrad.tracer.trace import callee, check

METHODS = Column.METHODS
_NOT_GIVEN = object()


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
def _dropna(s: Column, *, how: Any = None) -> Column:
    return s[_notna(s)]


@_method
def _fillna(s: Column, value: Any) -> Column:
    if isinstance(value, dict):
        raise Unsupported("a dict of values is not supported")
    return _where(s, _notna(s), value) if s.dtype.kind in "fc" else s.copy()


@_method
def _ffill(s: Column, *, limit: Any = None) -> Column:
    rows = np.arange(len(s))
    source = np.maximum.accumulate(np.where(_notna(s).values, rows, 0))
    return s.holding(s.values[source if limit is None else np.where(rows - source > limit, rows, source)])


@_method
def _bfill(s: Column, *, limit: Any = None) -> Column:
    return s.holding(_ffill(s.iloc[::-1], limit=limit).values[::-1].copy())


@_method
def _interpolate(s: Column, method: Any = "linear") -> Column:
    if method not in ("linear", "time", "index", "values") or s.dtype.kind != "f":
        raise Unsupported("it is traced for straight lines between floats")
    labels = np.arange(len(s)) if method == "linear" else np.asarray(getattr(s.index, "asi8", s.index))
    if labels.dtype.kind not in "if" or np.any(np.diff(labels) <= 0):
        raise Unsupported("its index must be rising numbers or times")
    at = s.holding(asarray(labels - labels[:1], float)).where(_notna(s))
    before, after = _ffill(s).values, _bfill(s).values
    start, end = _ffill(at).values, _bfill(at).values
    line = before + (after - before) * ((labels - labels[:1] - start) / (end - start))
    return s.holding(asarray(np.where(end > start, line, before), s.dtype))


@_method
def _replace(s: Column, to_replace: Any, value: Any = _NOT_GIVEN) -> Column:
    if isinstance(to_replace, dict) and value is _NOT_GIVEN:
        to_replace, value = list(to_replace), list(to_replace.values())
    olds = list(to_replace) if isinstance(to_replace, list | tuple) else [to_replace]
    news = list(value) if isinstance(value, list | tuple) else [value] * len(olds)
    if not all(isinstance(x, Tracer | float | int | np.number) and not np.ndim(x) for x in (*olds, *news)):
        raise Unsupported("it is traced for numbers")
    result = s.copy()
    for old, new in zip(olds, news, strict=True):
        result = _mask(result, _isin(s, [old]), new)
    return result


@_method
def _isin(s: Column, values: Any) -> Column:
    rows, wanted = s.values[:, None], asarray(list(values) if isinstance(values, set) else values)
    return s.holding(((rows == wanted) | ((rows != rows) & (wanted != wanted))).any(1))


def _valid_label(end: int, s: Column) -> Any:
    present = _notna(s).values[:: end or 1]
    return s.index[:: end or 1][int(present.argmax())] if present.any() else None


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
def _astype(s: Column, dtype: Any, *, errors: Any = "raise") -> Column:
    if s.dtype.kind == "f" and np.dtype(dtype).kind in "iu":
        if errors != "raise":
            raise Unsupported("its errors are always raised")
        problem = "Cannot convert non-finite values (NA or inf) to integer"
        check(as_node(~np.isfinite(s.values)), lambda _: ValueError(problem))
    return s.holding(s.values.astype(dtype))


# Along the column


@_method
def _shift(s: Column, periods: Any = 1, *, fill_value: Any = np.nan, freq: Any = None) -> Column:
    if freq is not None:
        return call_moving(pd.Series.shift, s, periods, freq)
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


@_method
def _rank(s: Column, *, ascending: bool = True, pct: bool = False) -> Column:
    """Ties share their ranks."""
    values = asarray(s.values, float) * (1 if ascending else -1)
    below, up_to = (np.searchsorted(np.sort(values), values, side) for side in ("left", "right"))
    return _where(s.holding((below + up_to + 1) / 2 / (_count(s) if pct else 1)), _notna(s))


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


def _summary(name: str, s: Column, axis: Any = None, skipna: bool = True, numeric_only: bool = False) -> Any:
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
    found = np.nanquantile(s.values, q)
    return series_of(found, q, name=s.name) if np.ndim(q) else found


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


def _each(s: Column, func: Any, args: Any = (), **options: Any) -> Column:
    if isinstance(func, np.ufunc) and not args and not options:
        return func(s)
    if (
        not callable(func)
        or not carries_gradient((s, args, options))
        or options.keys() & {"na_action", "by_row"}
    ):
        raise Unsupported("it is traced for a function of a column with a gradient")
    results = np.vectorize(lambda x: callee(func)(x.item(), *args, **options), [float])
    return s.holding(asarray(callee(results)(s.values)))


def _aggregate(s: Column, func: Any) -> Any:
    if isinstance(func, str):
        return s.call(func)
    if not isinstance(func, list) or not all(isinstance(x, str) for x in func):
        raise Unsupported("it is traced for the names of methods")
    return series_of(asarray([s.call(x) for x in func]), func, name=s.name)


def _operator(
    function: Callable[..., Any], s: Column, other: Any, *, fill_value: Any = None, axis: Any = 0
) -> Any:
    if fill_value is None:
        return function(s, other)
    a, b = s.align(other) if isinstance(other, Column) else (s, series_of(other, s.index))
    return (
        function(a.fillna(fill_value), b.fillna(fill_value))
        .where(a.notna() | b.notna())
        .rename(a.name if not isinstance(other, Column) or a.name == b.name else None)
    )


METHODS |= {
    "apply": _each,
    "map": _each,
    "rolling": functools.partial(_windows, Rolling),
    "expanding": lambda s, min_periods=1: _windows(Rolling, s, max(len(s), min_periods), min_periods),
    "skew": functools.partial(_shape, 3),
    "kurt": functools.partial(_shape, 4),
    "kurtosis": functools.partial(_shape, 4),
    "agg": _aggregate,
    "aggregate": _aggregate,
    "first_valid_index": functools.partial(_valid_label, 0),
    "last_valid_index": functools.partial(_valid_label, -1),
    "nlargest": lambda s, n=5: _sort_values(s, ascending=False).iloc[:n],
    "nsmallest": lambda s, n=5: _sort_values(s).iloc[:n],
    "combine_first": lambda s, other: _fillna(*s.align(other)),
    "keys": lambda s: s.index,
    "ewm": functools.partial(_windows, Exponential),
    "cov": lambda s, other, *, ddof=1: _paired(lambda x, y, n: x @ y / (n - ddof), s, other),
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
}
for _build, _names in [
    (_total, "sum prod"),
    (_summary, "mean median min max"),
    (_spread, "std var"),
]:
    METHODS |= {name: functools.partial(_build, name) for name in _names.split()}
for _name, _operation in NAMED_OPERATORS.items():
    METHODS[_name] = functools.partial(_operator, _operation)
