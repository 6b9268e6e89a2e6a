"""A pandas `Series` as data: a traced array that keeps pandas' rules on labels and missing values."""

from __future__ import annotations

import functools
import inspect
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from jitgrad.guards.reads import current_guards
from jitgrad.tracer import dispatch
from jitgrad.tracer.array import Kind, Tracer
from jitgrad.tracer.containers import map_nested
from jitgrad.tracer.convert import as_node, asarray
from jitgrad.tracer.errors import TraceError, Unsupported
from jitgrad.tracer.kinds import is_atom, is_numeric, is_user_function
from jitgrad.tracer.stand_in import ArrayStandIn
from jitgrad.tracer.trace import callee, check, current_trace
from jitgrad.tracer.ufuncs import COMPARISONS

GROUPINGS: dict[str, Callable[..., Any]] = {}  # `groups` fills it
_FROM_SOURCE = ("autocorr", "items")  # they use only what is public
_MISALIGNED = "these pandas columns have different indexes. Align them first, or use .to_numpy()"
_NAMESAKES = "sum prod mean min max std var any all cumsum cumprod clip round argmax argmin argsort repeat"
CALL_THE_METHOD = {getattr(np, name): name for name in (*_NAMESAKES.split(), "squeeze", "transpose")} | {
    np.amin: "min", np.amax: "max", np.around: "round",
}  # fmt: skip
_EDITS = ("__setitem__", "insert", "pop", "update")
_RETURN_SELF = ("bfill", "clip", "ffill", "fillna", "interpolate", "mask", "replace", "where")
_KEYWORDS = {"a_min": "lower", "a_max": "upper", "min": "lower", "max": "upper"}
_DIVISIONS = (np.floor_divide, np.remainder)
# These do not fill in the rows that one operand lacks with missing values.
_NEED_EQUAL_LABELS = (*COMPARISONS, np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.matmul)


def _reflected(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a, b: function(b, a)


COMPARING = ("lt", "le", "gt", "ge", "eq", "ne")
ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
NAMED_OPERATORS = {name: getattr(operator, name) for name in ARITHMETIC} | {"div": operator.truediv}
NAMED_OPERATORS |= {f"r{name}": _reflected(function) for name, function in NAMED_OPERATORS.items()}
NAMED_OPERATORS |= {"divide": operator.truediv, "multiply": operator.mul, "subtract": operator.sub}
NAMED_OPERATORS |= {name: getattr(operator, name) for name in COMPARING}
_MATCHING = {*NAMED_OPERATORS, *_RETURN_SELF, "align", "combine_first", "corr", "cov", "dot"}  # by labels


def is_series(value: Any) -> bool:
    return type(value) is getattr(sys.modules.get("pandas"), "Series", None)


def is_numeric_series(value: Any) -> bool:
    return is_series(value) and isinstance(value.dtype, np.dtype) and is_numeric(value.dtype)


def is_frame(value: Any) -> bool:
    return type(value) is getattr(sys.modules.get("pandas"), "DataFrame", None)


def is_pandas_3() -> bool:
    return int(sys.modules["pandas"].__version__.partition(".")[0]) >= 3


def same_index(a: Any, b: Any) -> bool:
    return bool(a is b or a.equals(b))


def _series(values: Any, index: Any, name: Any) -> Any:
    return sys.modules["pandas"].Series(values, index=index, name=name)


class Table(ArrayStandIn):
    """What a traced series and a traced frame share."""

    METHODS: ClassVar[dict[str, Callable[..., Any]]]  # other modules of this package fill it

    def become(self, other: Any) -> None:
        """Take the labels and values of another, as an operation in place does."""
        raise NotImplementedError

    def _method(self, name: str) -> Callable[..., Any] | None:
        member = getattr(self.original_class(), name, None)
        if is_user_function(member):  # a package has added it to pandas' class
            current_guards().prologue.require(
                "{}({}, {}) is {}", getattr, self.original_class(), name, member
            )
            return functools.partial(callee(member), self)
        if name in _FROM_SOURCE and name not in self.METHODS:
            return lambda *args, **options: current_trace().frontend.call_source(
                member, (self, *args), options
            )
        return functools.partial(self.call, name) if inspect.isfunction(member) else None

    def call(self, name: str, /, *args: Any, **options: Any) -> Any:
        """The method of that name: its traced version, or else pandas' own, for values with no gradient."""

        def in_pandas(table: Any, /, *args: Any, **options: Any) -> Any:
            return callee(getattr(table, name))(*args, **options)

        options.pop("copy", None)
        if options.pop("inplace", False):
            self.become(self.call(name, *args, **options))
            return self if is_pandas_3() and name in _RETURN_SELF else None
        if name in _EDITS:
            return self._edit(name, *args, **options)
        original = getattr(self.original_class(), name)
        if (traced := self.METHODS.get(name)) is not None and name in _MATCHING:
            args, options = map_nested(as_column, (args, options))
        return dispatch.call_either(original, traced, in_pandas, (self, *args), options)

    def _edit(self, name: str, /, *args: Any, **options: Any) -> Any:
        """What pandas cannot be left to do, since it would change a copy."""
        try:
            if name not in self.METHODS:
                raise Unsupported("it has no traced version")
            return self.METHODS[name](self, *args, **options)
        except Unsupported as error:
            raise TraceError(
                f"cannot trace this use of a {self.original_class().__name__}: {error.args[0]}"
            ) from None

    def through(self, indexer: str, key: Any, *value: Any) -> Any:
        """Any read or write by `.loc` or its kin."""
        return self._edit("indexer", indexer, key, *value)

    def pipe(self, func: Any, *args: Any, **options: Any) -> Any:
        return callee(func)(self.copy(), *args, **options)

    def copy(self, deep: bool = True) -> Any:
        raise NotImplementedError

    def __delitem__(self, key: Any) -> None:
        self._edit("__delitem__", key)

    def __bool__(self) -> bool:
        name = self.original_class().__name__
        raise ValueError(f"The truth value of a {name} is ambiguous. Use a.any() or a.all().")


class Column(Table, NDArrayOperatorsMixin):
    """`labels()` gives its index, which costs a guard on the mask if a mask selected the rows."""

    __pandas_priority__ = 5000  # so that a real Series leaves its operators to this
    yields_numbers = True
    METHODS: ClassVar[dict[str, Callable[..., Any]]] = {}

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

    @index.setter
    def index(self, labels: Any) -> None:
        self.become(self.call("set_axis", labels))

    def become(self, other: Any) -> None:
        guards = current_guards()
        is_callers = id(self.values) in guards.stand_ins or id(self.values) in guards.origins
        if is_callers or not self.values.writeable or not is_pandas_3() or not isinstance(other, Column):
            raise TraceError(
                "cannot trace this change in place to a pandas column. Assign a new column instead"
            )
        guards.trace.flow.needs_python()
        vars(self).update(vars(other))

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
        if name in _PROPERTIES:
            return _PROPERTIES[name](self)
        if name in GROUPINGS and current_trace().carries_gradient(self.values.node):
            return functools.partial(GROUPINGS[name], self)
        if (method := self._method(name)) is not None:
            return method
        if not hasattr(self.original_class(), name) and name in self.index:
            return self[name]
        return getattr(self.plain_value(f"pandas' {name}: take .to_numpy() first"), name)

    def to_numpy(self, dtype: Any = None, copy: bool = False, na_value: Any = None) -> Tracer:
        values = self.values if na_value is None else self.fillna(na_value).values
        return asarray(values.copy() if copy else values, dtype)

    def tolist(self) -> list[Any]:
        return self.values.tolist()

    to_list = tolist

    def copy(self, deep: bool = True) -> Column:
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

    def lacks(self, key: Any) -> bool:
        """Whether it is one label, and a new one."""
        return is_atom(key) and key is not ... and key not in self.index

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
        elif self.lacks(key):
            self.through("loc", key, values)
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
        column, is_label = self._column, is_atom(key) or type(key) is tuple
        if is_label and column.index.nlevels > 1:  # pandas drops the levels that the key names
            return column.moved(column.places().loc[dispatch.concrete(key)])
        return column.iloc[column.positions(key)]

    def __setitem__(self, key: Any, values: Any) -> None:
        if self._column.lacks(key):
            self._column.through("loc", key, values)
            return
        column, positions, values = self._column, self._column.positions(key), as_column(values)
        if not isinstance(values, Column):
            column.assign(positions, values)
        elif positions.dtype.kind == "b" and len(values) == len(column) and column.is_aligned(values):
            column.assign(..., np.where(positions, values.values, column.values))
        else:
            column.assign(positions, column.iloc[positions].matched(values))


_PROPERTIES: dict[str, Callable[[Column], Any]] = {
    "dtypes": lambda s: s.dtype,
    "hasnans": lambda s: bool(s.isna().any()),
    "is_monotonic_increasing": lambda s: bool(np.all(s.values[:-1] <= s.values[1:]) & s.notna().all()),
    "is_monotonic_decreasing": lambda s: bool(np.all(s.values[:-1] >= s.values[1:]) & s.notna().all()),
}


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
    """`value`, or its constant `Column` if it is a series of numbers.

    Those in one of pandas' own dtypes get NumPy's, with NaN for each that is missing.
    """
    if is_series(value) and not is_numeric_series(value) and _holds_numbers(value):
        guards, dtype = current_guards(), getattr(value.dtype, "numpy_dtype", float)
        if guards.find(value) and id(value) not in guards.wholly_guarded:
            guards.trace.forbid_replay(f"it reads a column of the dtype {value.dtype}")
        dtype = np.promote_types(dtype, np.float32) if value.hasnans else dtype
        return Column.of(value, asarray(value.to_numpy(dtype, na_value=np.nan if value.hasnans else 0)))
    return Column.of(value, asarray(value.to_numpy())) if is_numeric_series(value) else value


def _holds_numbers(series: Any) -> bool:
    kind = sys.modules["pandas"].api.types.infer_dtype(series.dropna().to_numpy(object))
    return kind in ("floating", "integer", "mixed-integer-float") or series.dtype.kind == "b"


def _values(value: Any) -> Any:
    return value.values if isinstance(value, Column) else value
