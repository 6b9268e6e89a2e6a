"""A pandas `Series` as data: a traced array that keeps pandas' rules on labels and missing values."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from jitgrad.capture import dispatch, groups
from jitgrad.capture.array import Kind, Tracer
from jitgrad.capture.convert import as_node, asarray, is_numeric
from jitgrad.capture.errors import TraceError
from jitgrad.capture.trace import check, current_trace

_MISALIGNED = "these pandas columns have different indexes. Align them first, or use .to_numpy()"
_REDUCTIONS: dict[str, Any] = {
    "sum": np.nansum, "prod": np.nanprod, "mean": np.nanmean, "min": np.nanmin, "max": np.nanmax,
    "median": np.nanmedian, "std": np.nanstd, "var": np.nanvar, "any": np.any, "all": np.all,
}  # fmt: skip
_CALL_THE_METHOD = {getattr(np, name): name for name in _REDUCTIONS if name != "median"} | {
    np.amin: "min", np.amax: "max", np.cumsum: "cumsum", np.cumprod: "cumprod", np.clip: "clip",
}  # fmt: skip


def is_series(value: Any) -> bool:
    return "pandas" in sys.modules and type(value) is sys.modules["pandas"].Series


def is_numeric_series(value: Any) -> bool:
    return is_series(value) and isinstance(value.dtype, np.dtype) and is_numeric(value.dtype)


def is_frame(value: Any) -> bool:
    return "pandas" in sys.modules and type(value) is sys.modules["pandas"].DataFrame


def same_index(a: Any, b: Any) -> bool:
    return bool(a is b or a.equals(b))


def _series(values: Any, index: Any, name: Any) -> Any:
    return sys.modules["pandas"].Series(values, index=index, name=name)


class Column(NDArrayOperatorsMixin):
    """`labels()` gives its index, which costs a guard on the mask if a mask selected the rows."""

    __pandas_priority__ = 5000  # so that a real Series leaves its operators to this

    def __init__(self, values: Tracer, labels: Callable[[], Any], name: Any = None, rows: Any = None) -> None:
        self.values, self._labels, self.name = values, labels, name
        self._rows = labels if rows is None else rows  # equal for columns that are known to be aligned

    @classmethod
    def of(cls, series: Any, values: Tracer) -> Column:
        index = series.index
        return cls(values, lambda: index, series.name)

    def holding(self, values: Tracer) -> Column:
        return Column(values, self._labels, self.name, self._rows)

    def _is_aligned(self, other: Column) -> bool:
        if self._rows is other._rows:
            return True
        if type(self._rows) is type(other._rows) is tuple and self._rows[1] is other._rows[1]:
            return self._rows[0]._is_aligned(other._rows[0])
        return same_index(self.index, other.index)

    @property
    def index(self) -> Any:
        return self._labels()

    @property
    def iloc(self) -> _ByPosition:
        return _ByPosition(self)

    def __original_class__(self) -> type:
        return sys.modules["pandas"].Series

    def __traced_array__(self) -> Tracer:
        return self.values

    def __plain_value__(self, user: str) -> Any:
        return _series(dispatch.plain_value(self.values, user), self.index, self.name)

    def __rebuild__(self) -> tuple[Any, tuple[Any, ...]]:
        return functools.partial(_series, index=self.index, name=self.name), (self.values,)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self.values.__array__(dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        inputs = tuple(map(as_column, inputs))
        columns = [x for x in inputs if isinstance(x, Column)]
        if not all(map(columns[0]._is_aligned, columns[1:])):
            raise TraceError(_MISALIGNED)
        target = options.pop("out")[0] if isinstance(options.get("out", [None])[0], Column) else None
        result = getattr(ufunc, method)(*map(_values, inputs), **options)
        if method != "__call__" or ufunc.signature or "out" in options:
            return result
        if target is not None:
            target.assign(..., result)
            return target
        return dispatch.map_nested(columns[0].holding, result)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in _CALL_THE_METHOD and args and args[0] is self:
            defaults = {"ddof": 0} if function in (np.std, np.var) else {}
            return getattr(self, _CALL_THE_METHOD[function])(*args[1:], **defaults | kwargs)
        return dispatch.call(
            function, *dispatch.map_nested(_values, args), **dispatch.map_nested(_values, kwargs)
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in ("shape", "size", "ndim", "dtype"):
            return getattr(self.values, name)
        if name in _REDUCTIONS:
            return functools.partial(self._reduce, name)
        if name == "groupby" and current_trace().carries_gradient(self.values.node):
            return lambda by, **options: groups.group(self, by, options)
        return getattr(self.__plain_value__(f"pandas' {name}: take .to_numpy() first"), name)

    def _reduce(self, name: str, axis: Any = None, skipna: bool = True, **options: Any) -> Any:
        defaults = {"ddof": 1} if name in ("std", "var") else {}
        if name == "any" and skipna:
            return np.any(self.notna().values & (self.values != 0), axis=axis, **options)
        reduction = _REDUCTIONS[name] if skipna else getattr(np, name)
        return reduction(self.values, axis=axis, **defaults | options)

    def _accumulate(self, function: Any) -> Column:
        return self.holding(np.where(np.isnan(self.values), self.values, function(self.values)))  # type: ignore[arg-type]

    def cumsum(self) -> Column:
        return self._accumulate(np.nancumsum)

    def cumprod(self) -> Column:
        return self._accumulate(np.nancumprod)

    def to_numpy(self, dtype: Any = None, copy: bool = False) -> Tracer:
        return asarray(self.values.copy() if copy else self.values, dtype)

    def tolist(self) -> list[Any]:
        return self.values.tolist()

    def astype(self, dtype: Any) -> Column:
        if self.dtype.kind == "f" and np.dtype(dtype).kind in "iu":
            problem = "Cannot convert non-finite values (NA or inf) to integer"
            check(as_node(~np.isfinite(self.values)), lambda _: ValueError(problem))
        return self.holding(self.values.astype(dtype))

    def copy(self) -> Column:
        return self.holding(self.values.copy())

    def abs(self) -> Column:
        return abs(self)

    def clip(self, lower: Any = None, upper: Any = None) -> Column:
        return self._bounded(np.maximum, lower)._bounded(np.minimum, upper)

    def _bounded(self, pick: np.ufunc, bound: Any) -> Column:
        """A bound that is missing bounds nothing."""
        if bound is None:
            return self
        picked, limit = pick(self, bound), asarray(as_column(bound))
        return picked.holding(asarray(np.where(np.isnan(limit), self.values, picked.values)))

    def isna(self) -> Column:
        return self.holding(self.values != self.values)

    def notna(self) -> Column:
        return ~self.isna()

    def fillna(self, value: Any) -> Column:
        return self.holding(asarray(np.where(self.isna().values, self._row_for_row(value), self.values)))

    def _row_for_row(self, value: Any) -> Any:
        """The values of an operand, which pandas would match by their labels if it has any."""
        value = as_column(value)
        if isinstance(value, Column) and not self._is_aligned(value):
            raise TraceError(_MISALIGNED)
        return _values(value)

    def dropna(self) -> Column:
        return self[self.notna()]

    def shift(self, periods: int = 1) -> Column:
        source = np.arange(len(self)) - operator.index(periods)
        inside = (source >= 0) & (source < len(self))
        return self.holding(asarray(np.where(inside, np.roll(self.values, periods), np.nan)))

    def diff(self, periods: int = 1) -> Column:
        return self - self.shift(periods)

    def dot(self, other: Any) -> Any:
        return self @ other

    def _positions(self, key: Any) -> Any:
        if isinstance(key, Column) and key.dtype.kind == "b" and not self._is_aligned(key):
            raise TraceError("this mask has another index than the column. Align them first")
        if isinstance(key, slice) and not any(isinstance(x, str) for x in (key.start, key.stop)):
            return key
        if getattr(key, "dtype", None) == np.dtype(bool):
            return _values(key)
        by_label = _series(np.arange(len(self)), self.index, None)
        return dispatch.lift(np.asarray(by_label[dispatch.concrete(_values(key))])[()])

    def __getitem__(self, key: Any) -> Any:
        return self.iloc[self._positions(key)]

    def assign(self, positions: Any, values: Any) -> None:
        if not self.values.writeable:
            raise TraceError("cannot trace a write into a pandas column. Work on its .copy()")
        self.values[positions] = _values(values)

    def __setitem__(self, key: Any, values: Any) -> None:
        self.assign(self._positions(key), values)

    def __len__(self) -> int:
        return len(self.values)

    def __contains__(self, label: Any) -> bool:
        return dispatch.concrete(label) in self.index

    def __iter__(self) -> Iterator[Any]:
        return iter(self.tolist())

    def __bool__(self) -> bool:
        raise ValueError("The truth value of a Series is ambiguous. Use a.any() or a.all().")


class _ByPosition:
    def __init__(self, column: Column) -> None:
        self._column = column

    def __getitem__(self, key: Any) -> Any:
        column, key = self._column, _values(key)
        picked = column.values[key]
        if picked.kind is not Kind.ARRAY:
            return picked
        rows = (column, key.node) if isinstance(key, Tracer) else None
        return Column(picked.copy(), lambda: column.index[dispatch.concrete(key)], column.name, rows)

    def __setitem__(self, key: Any, values: Any) -> None:
        self._column.assign(_values(key), values)


def as_column(value: Any) -> Any:
    """`value`, or its constant `Column` if it is a series."""
    return Column.of(value, asarray(value.to_numpy())) if is_numeric_series(value) else value


def _values(value: Any) -> Any:
    return value.values if isinstance(value, Column) else value
