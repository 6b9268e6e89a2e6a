"""A pandas `Series` as data: a traced array that keeps pandas' rules on labels and missing values."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from jitgrad.tracer import dispatch
from jitgrad.tracer.array import Kind, Tracer
from jitgrad.tracer.containers import map_nested
from jitgrad.tracer.convert import as_node, asarray
from jitgrad.tracer.errors import TraceError
from jitgrad.tracer.kinds import is_numeric
from jitgrad.tracer.stand_in import ArrayStandIn
from jitgrad.tracer.trace import callee, check, current_trace
from jitgrad.tracer.ufuncs import COMPARISONS

METHODS: dict[str, Callable[..., Any]] = {}  # `column_methods` fills it
GROUPINGS: dict[str, Callable[..., Any]] = {}  # and `groups` this
_MISALIGNED = "these pandas columns have different indexes. Align them first, or use .to_numpy()"
_NAMESAKES = "sum prod mean min max std var any all cumsum cumprod clip round argmax argmin argsort repeat"
CALL_THE_METHOD = {getattr(np, name): name for name in (*_NAMESAKES.split(), "squeeze", "transpose")} | {
    np.amin: "min", np.amax: "max", np.around: "round",
}  # fmt: skip
_KEYWORDS = {"a_min": "lower", "a_max": "upper", "min": "lower", "max": "upper"}
_DIVISIONS = (np.floor_divide, np.remainder)
# These do not fill in the rows that one operand lacks with missing values.
_NEED_EQUAL_LABELS = (*COMPARISONS, np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.matmul)


def is_series(value: Any) -> bool:
    return type(value) is getattr(sys.modules.get("pandas"), "Series", None)


def is_numeric_series(value: Any) -> bool:
    return is_series(value) and isinstance(value.dtype, np.dtype) and is_numeric(value.dtype)


def is_frame(value: Any) -> bool:
    return type(value) is getattr(sys.modules.get("pandas"), "DataFrame", None)


def same_index(a: Any, b: Any) -> bool:
    return bool(a is b or a.equals(b))


def _series(values: Any, index: Any, name: Any) -> Any:
    return sys.modules["pandas"].Series(values, index=index, name=name)


class Column(ArrayStandIn, NDArrayOperatorsMixin):
    """`labels()` gives its index, which costs a guard on the mask if a mask selected the rows."""

    __pandas_priority__ = 5000  # so that a real Series leaves its operators to this
    yields_numbers = True

    def __init__(self, values: Tracer, labels: Callable[[], Any], name: Any = None, rows: Any = None) -> None:
        self.values, self._labels, self.name = values, labels, name
        self._rows = labels if rows is None else rows  # equal for columns that are known to be aligned

    @classmethod
    def of(cls, series: Any, values: Tracer) -> Column:
        index = series.index
        return cls(values, lambda: index, series.name)

    def holding(self, values: Tracer) -> Column:
        return Column(values, self._labels, self.name, self._rows)

    def is_aligned(self, other: Any) -> bool:
        if not isinstance(other := as_column(other), Column) or self._rows is other._rows:
            return True
        if type(self._rows) is type(other._rows) is tuple and self._rows[1] is other._rows[1]:
            return self._rows[0].is_aligned(other._rows[0])
        return same_index(self.index, other.index)

    @property
    def index(self) -> Any:
        return self._labels()

    @property
    def iloc(self) -> _ByPosition:
        return _ByPosition(self)

    @property
    def loc(self) -> _ByLabel:
        return _ByLabel(self)

    iat, at = iloc, loc

    def places(self) -> Any:
        """A series of the positions, on which pandas can work out where rows go."""
        return _series(np.arange(len(self)), self.index, self.name)

    def moved(self, places: Any) -> Any:
        """The rows that pandas has picked from `places()`. Those that it has added are missing."""
        if not is_series(places):
            return self.values[int(places)]
        values, is_new = self.values[places.fillna(0).to_numpy(int)], places.isna().to_numpy()
        return Column.of(places, asarray(np.where(is_new, np.nan, values)) if is_new.any() else values)

    def matched(self, value: Any) -> Any:
        """The values of an operand, matched with these rows by their labels if it has any."""
        value = as_column(value)
        return _values(value if self.is_aligned(value) else value.moved(value.places().reindex(self.index)))

    def original_class(self) -> type:
        return sys.modules["pandas"].Series

    def traced_array(self) -> Tracer:
        return self.values

    def plain_value(self, user: str) -> Any:
        return _series(dispatch.plain_value(self.values, user), self.index, self.name)

    def rebuild(self) -> tuple[Any, tuple[Any, ...]]:
        return functools.partial(_series, index=self.index, name=self.name), (self.values,)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self.values.__array__(dtype)

    def ufunc_call(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Any:
        inputs = tuple(map(as_column, inputs))
        columns = [x for x in inputs if isinstance(x, Column)]
        target = options.pop("out")[0] if isinstance(options.get("out", [None])[0], Column) else None
        if not all(map(columns[0].is_aligned, columns[1:])):
            if ufunc in _NEED_EQUAL_LABELS or method != "__call__" or "out" in options:
                raise TraceError(_MISALIGNED)
            left, right = columns[0].places().align(columns[1].places())
            columns = [columns[0].moved(left), columns[1].moved(right)]
            inputs = tuple(columns)
        run = functools.partial(_as_pandas, ufunc) if method == "__call__" else getattr(ufunc, method)
        result = run(*map(_values, inputs), **options)
        if method != "__call__" or ufunc.signature or "out" in options:
            return result
        name = columns[0].name if all(x.name == columns[0].name for x in columns) else None
        result = map_nested(lambda x: Column(x, columns[0]._labels, name, columns[0]._rows), result)
        if target is None:
            return result
        if (values := target.matched(result)).dtype != target.dtype and target.values.writeable:
            target.values = values
        target.assign(..., values)
        return target

    def function_call(self, function: Any, args: Any, kwargs: Any) -> Any:
        if function in CALL_THE_METHOD and args and args[0] is self:
            defaults = {"ddof": 0} if function in (np.std, np.var) else {}
            options = {_KEYWORDS.get(name, name): x for name, x in kwargs.items()}
            return getattr(self, CALL_THE_METHOD[function])(*args[1:], **defaults | options)
        return dispatch.call(function, *map_nested(_values, args), **map_nested(_values, kwargs))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in ("shape", "size", "ndim", "dtype"):
            return getattr(self.values, name)
        if name == "empty":
            return not len(self)
        if name in GROUPINGS and current_trace().carries_gradient(self.values.node):
            return functools.partial(GROUPINGS[name], self)
        if name in METHODS or inspect.isfunction(getattr(self.original_class(), name, None)):
            return functools.partial(self._call, name)
        if not hasattr(self.original_class(), name) and name in self.index:
            return self[name]
        return self._in_pandas(name)

    def _in_pandas(self, name: str) -> Any:
        return getattr(self.plain_value(f"pandas' {name}: take .to_numpy() first"), name)

    def _call(self, name: str, /, *args: Any, **options: Any) -> Any:
        def in_pandas(series: Any, /, *args: Any, **options: Any) -> Any:
            return callee(getattr(series, name))(*args, **options)

        if options.get("inplace") or name in ("update", "pop"):
            raise TraceError(
                f"cannot trace `{name}` in place on a pandas column. Assign a new column instead"
            )
        if name not in METHODS:
            return callee(self._in_pandas(name))(*args, **options)
        original = getattr(self.original_class(), name)
        return dispatch.call_either(original, METHODS[name], in_pandas, (self, *args), options)

    def to_numpy(self, dtype: Any = None, copy: bool = False) -> Tracer:
        return asarray(self.values.copy() if copy else self.values, dtype)

    def tolist(self) -> list[Any]:
        return self.values.tolist()

    to_list = tolist

    def copy(self) -> Column:
        return self.holding(self.values.copy())

    def __round__(self, decimals: Any = 0) -> Column:
        return self.round(decimals)

    def __neg__(self) -> Any:
        return np.invert(self) if self.dtype.kind == "b" else np.negative(self)

    def positions(self, key: Any) -> Any:
        """The positions of the rows that `.loc[key]` picks."""
        key = as_column(asarray(key) if type(key) is list and key and isinstance(key[0], Tracer) else key)
        if getattr(key, "dtype", None) == np.dtype(bool):
            if not self.is_aligned(key):
                raise TraceError("this mask has another index than the column. Align them first")
            return _values(key)
        return dispatch.lift(np.asarray(self.places().loc[dispatch.concrete(_values(key))])[()])

    def __getitem__(self, key: Any) -> Any:
        return self.iloc[key] if _is_by_position(key) else self.loc[key]

    def assign(self, positions: Any, values: Any) -> None:
        if not self.values.writeable:
            raise TraceError("cannot trace a write into a pandas column. Work on its .copy()")
        values = _values(as_column(values))
        if self.dtype.kind in "biu" and (given := asarray(values)).dtype != self.dtype:
            problem = f"Invalid value for dtype '{self.dtype}'"
            check(as_node(given.astype(self.dtype) != given), lambda _: TypeError(problem))
        self.values[positions] = values

    def __setitem__(self, key: Any, values: Any) -> None:
        if _is_by_position(key):
            self.assign(key, values)
        elif (positions := self.positions(key)).dtype.kind == "b":
            self.loc[positions] = values
        else:
            self.assign(positions, values)

    def __len__(self) -> int:
        return len(self.values)

    def length(self) -> Any:
        return callee(len)(self.values)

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


class _ByLabel:
    def __init__(self, column: Column) -> None:
        self._column = column

    def __getitem__(self, key: Any) -> Any:
        return self._column.iloc[self._column.positions(key)]

    def __setitem__(self, key: Any, values: Any) -> None:
        column, positions, values = self._column, self._column.positions(key), as_column(values)
        if not isinstance(values, Column):
            column.assign(positions, values)
        elif positions.dtype.kind == "b" and len(values) == len(column) and column.is_aligned(values):
            column.assign(..., np.where(positions, values.values, column.values))
        else:
            column.assign(positions, column.iloc[positions].matched(values))


def _is_by_position(key: Any) -> bool:
    return isinstance(key, slice) and not any(isinstance(x, str) for x in (key.start, key.stop))


def _as_pandas(ufunc: np.ufunc, *operands: Any, **options: Any) -> Any:
    """Where an integer is divided by zero, NumPy gives 0, and pandas what floats give."""
    if ufunc is np.divmod and not options:
        return tuple(_as_pandas(part, *operands) for part in _DIVISIONS)
    result = ufunc(*operands, **options)
    if ufunc not in _DIVISIONS or options or result.dtype.kind not in "iu":
        return result
    is_zero = asarray(operands[1]) == 0
    return np.where(is_zero, ufunc(asarray(operands[0], float), 0), result) if is_zero.any() else result


def as_column(value: Any) -> Any:
    """`value`, or its constant `Column` if it is a series."""
    return Column.of(value, asarray(value.to_numpy())) if is_numeric_series(value) else value


def _values(value: Any) -> Any:
    return value.values if isinstance(value, Column) else value
