"""Series and data frames that the function builds from values with a gradient."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from jitgrad.guards.reads import current_guards
from jitgrad.libraries.pandas import plain_tables
from jitgrad.libraries.pandas.columns import CALL_THE_METHOD, Column, Table, as_column, is_frame
from jitgrad.tracer import dispatch
from jitgrad.tracer.array import Tracer
from jitgrad.tracer.containers import map_nested, nested_leaves
from jitgrad.tracer.convert import asarray, carries_gradient
from jitgrad.tracer.errors import TraceError, Unsupported
from jitgrad.tracer.trace import callee


def is_any_frame(value: Any) -> bool:
    return is_frame(value) or type(value) is Frame


def for_pandas(value: Any) -> Any:
    """What pandas is given for a value that has no gradient."""
    given: list[Any] = []
    dispatch.call_on_values(lambda x: given.append(x), [value], {}, "a label or an option of pandas")
    return given[0]


def series_of(data: Any, index: Any = None, dtype: Any = None, name: Any = None) -> Column:
    pandas, index = sys.modules["pandas"], for_pandas(index)
    if isinstance(data, dict):
        data = Column.of(pandas.Series(0, list(data)), asarray(list(data.values())))
    if isinstance(data, Column):
        column = data.moved(data.places() if index is None else data.places().reindex(index))
        return Column.of(column.places().rename(name or column.name), asarray(column.values, dtype))
    values = asarray(data, dtype)
    if values.ndim > 1:
        raise ValueError(f"Data must be 1-dimensional, got ndarray of shape {values.shape} instead")
    model = pandas.Series(np.zeros(values.shape)[()], index, name=name)
    return Column.of(model, asarray(np.broadcast_to(values, model.shape).copy()))


class Frame(Table):
    """A data frame with some `traced` columns. In `plain`, those hold the positions of the rows.

    If the names of its columns repeat, all are traced, and only work on the whole frame can reach them.
    """

    __pandas_priority__ = 6000  # so that pandas leaves its operators to this
    METHODS: ClassVar[dict[str, Callable[..., Any]]] = {}  # `frame_methods` also adds the operators
    _is_callers = False

    def __init__(self, plain: Any, traced: dict[Any, Any]) -> None:
        vars(self).clear()
        vars(self).update(_model=plain, traced=traced)

    @classmethod
    def of(cls, model: Any, columns: list[Any]) -> Any:
        """A frame like `model`, with those of `columns` that are not `None` in the place of its own."""
        if all(x is None for x in columns):
            return plain_tables.as_constant(model)
        if model.columns.is_unique:
            traced = {name: x for name, x in zip(model, columns, strict=True) if x is not None}
            return cls(_filled_in(model, dict.fromkeys(traced, np.arange(len(model)))), traced)
        pairs = zip(model.items(), columns, strict=True)
        whole = [Column.of(own, asarray(own.to_numpy()) if x is None else x) for (_, own), x in pairs]
        return side_by_side(whole, model.columns)

    def filled_with(self, numbers: Callable[[Tracer], Any]) -> Any:
        """pandas' own frame, with the `numbers` of each traced column."""
        return _filled_in(self._model, {name: numbers(x) for name, x in self.traced.items()})

    def as_argument(self) -> Frame:
        vars(self).update(_is_callers=True)
        return self

    def _require_own(self) -> None:
        if self._is_callers:
            raise TraceError(
                "cannot trace a change to a data frame that is differentiated. Work on its .copy()"
            )

    def become(self, other: Any) -> None:
        self._require_own()
        current_guards().trace.flow.needs_python()
        Frame.__init__(self, *((other, {}) if is_frame(other) else (other._model, other.traced)))

    @property
    def plain(self) -> Any:
        if not self._model.columns.is_unique:
            raise TraceError("this needs a data frame whose columns have different names")
        return self._model

    def each_column(self) -> list[Any]:
        if self.columns.is_unique:
            return [self[name] for name in self]
        return [
            Column(x.copy(), lambda: self.index, name)
            for name, x in zip(self, self.traced.values(), strict=True)
        ]

    @classmethod
    def taking_over(cls, frame: Any) -> Frame:
        """The very object, made one of these, so that every name for it sees the columns to come."""
        if current_guards().made.pop(id(frame), None) is None:
            raise Unsupported("the frame is not this call's own. Work on its .copy()")
        plain = frame.copy()
        object.__setattr__(frame, "__class__", cls)
        cls.__init__(frame, plain, {})
        return frame

    def original_class(self) -> type:
        return sys.modules["pandas"].DataFrame

    def traced_array(self) -> Tracer:
        return self.to_numpy()

    def holding(self, values: Tracer) -> Frame:
        return from_matrix(values, self.index, self.columns).as_argument()

    def tracers(self) -> list[Tracer]:
        return list(self.traced.values())

    def function_call(self, function: Any, args: Any, kwargs: Any) -> Any:
        return call_numerical(function, args, kwargs)

    def rebuild(self) -> tuple[Any, tuple[Any, ...]]:
        return functools.partial(_filled_in, self._model.copy()), (self.traced,)

    def plain_value(self, user: str) -> Any:
        return self.filled_with(lambda x: dispatch.plain_value(x, user)) if self.traced else self.plain

    def __abs__(self) -> Frame:
        return self.abs()

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return self.to_numpy(dtype).__array__()

    def __len__(self) -> int:
        return len(self._model)

    def __iter__(self) -> Any:
        return iter(self._model)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in ("index", "columns", "shape", "size", "ndim", "empty", "axes", "keys"):
            return getattr(self._model, name)
        if name == "dtypes":
            return self.filled_with(lambda x: np.zeros(x.shape, x.dtype)).dtypes
        if name == "values":
            return self.to_numpy()
        if name == "T":
            return self.transpose()
        if name in ("loc", "iloc", "at", "iat"):
            return _Indexer(self, "iloc" if name.startswith("i") else "loc")
        if (method := self._method(name)) is not None:
            return method
        if name in self.plain and not hasattr(self.original_class(), name):
            return self[name]
        return getattr(self.plain_value(f"a data frame's {name}: take its columns first"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("index", "columns"):
            self.become(self.call("set_axis", value, axis=name))
        elif name in self.plain:
            self[name] = value
        else:
            raise TraceError(f"cannot set `{name}` of a data frame that has traced columns")

    def rows(self, picked: Any) -> Any:
        """The rows that pandas has picked from `plain`."""
        traced = {name: x[picked[name].to_numpy()] for name, x in self.traced.items() if name in picked}
        plain = _filled_in(picked, dict.fromkeys(traced, np.arange(len(picked))))
        return Frame(plain, traced) if traced else plain_tables.as_constant(plain)

    def __getitem__(self, key: Any) -> Any:
        if is_any_frame(key):
            return self.where(key)
        found = self.plain[for_pandas(key)]
        if is_frame(found):
            return self.rows(found)
        return (
            Column.of(found, self.traced[key].copy())
            if key in self.traced
            else plain_tables.as_constant(found)
        )

    def __setitem__(self, name: Any, values: Any) -> None:
        self._require_own()
        if is_any_frame(name):
            self.become(self.mask(name, values))
            return
        if isinstance(name, list | slice) or np.ndim(name):
            self.call("__setitem__", name, values)
            return
        if not carries_gradient(values):
            self.plain[name] = for_pandas(values)
            self.traced.pop(name, None)
            return
        is_first = not self.plain.size and not len(self.plain)
        column = series_of(as_column(values), None if is_first else self.plain.index)
        self.plain[name], self.traced[name] = column.places(), column.values

    def copy(self, deep: bool = True) -> Frame:
        return Frame(self.plain.copy(), dict(self.traced))

    def assign(self, **columns: Any) -> Frame:
        frame = self.copy()
        for name, values in columns.items():
            frame[name] = callee(values)(frame) if callable(values) else values
        return frame

    def to_numpy(self, dtype: Any = None, copy: bool = False) -> Any:
        return asarray(np.stack([x.to_numpy() for x in self.each_column()], 1), dtype)


class _Indexer:
    """One numeric column is indexed as a series is, which needs no guard on a mask."""

    def __init__(self, frame: Frame, name: str) -> None:
        self._frame, self._name = frame, name

    def _column(self, key: Any) -> Column | None:
        frame = self._frame
        if type(key) is not tuple or len(key) != 2 or frame.index.nlevels > 1 or not frame.columns.is_unique:
            return None
        name = for_pandas(key[1])
        if not isinstance(name, str | int | np.integer) or (
            self._name == "loc" and name not in frame.columns
        ):
            return None
        column = frame[name if self._name == "loc" else frame.columns[name]]
        return column if isinstance(column, Column) else None

    def __getitem__(self, key: Any) -> Any:
        if (column := self._column(key)) is None:
            return self._frame.through(self._name, key)
        return callee(operator.getitem)(getattr(column, self._name), key[0])

    def __setitem__(self, key: Any, values: Any) -> None:
        if (column := self._column(key)) is None or (self._name == "loc" and column.lacks(key[0])):
            self._frame.through(self._name, key, values)
        else:
            getattr(column := column.copy(), self._name)[key[0]] = values
            self._frame[column.name] = column


def _filled_in(frame: Any, columns: dict[Any, Any]) -> Any:
    frame = frame.copy()
    for name, values in columns.items():
        frame.isetitem(frame.columns.get_loc(name) if frame.columns.is_unique else name, values)
    return frame


def as_frame(frame: Any) -> Frame:
    """One of pandas' own frames, for the trace to compute with."""
    plain_tables.require_guarded([frame], "pandas")
    return Frame(frame, {}).copy()


def side_by_side(columns: list[Column], labels: Any) -> Frame:
    """A frame of these columns, whose rows pandas matches by their labels."""
    pandas, first = sys.modules["pandas"], columns[0]
    if not all(map(first.is_aligned, columns)):
        places = pandas.concat([x.places() for x in columns], axis=1, ignore_index=True)
        columns = [x.moved(places[k]) for k, x in enumerate(columns)]
    positions = np.tile(np.arange(len(columns[0]))[:, None], len(columns))
    names = labels if labels.is_unique else range(len(labels))
    traced = dict(zip(names, (x.values.copy() for x in columns), strict=True))
    return Frame(pandas.DataFrame(positions, columns[0].index, labels), traced)


def from_matrix(matrix: Any, index: Any, columns: Any) -> Frame:
    model = sys.modules["pandas"].DataFrame(np.zeros(matrix.shape), index, columns)
    rows = model.index
    return side_by_side([Column(x, lambda: rows) for x in matrix.T], model.columns)


def call_numerical(function: Any, args: Any, kwargs: Any) -> Any:
    """A function of NumPy or SciPy, one of whose arguments is a traced frame."""
    if isinstance(function, np.ufunc):
        return Frame.ufunc_call(args[0], function, "__call__", *args, **kwargs)
    if (name := CALL_THE_METHOD.get(function)) is not None and type(args[0]) is Frame:
        if name in ("cumsum", "cumprod", "clip", "round", "transpose"):
            return getattr(args[0], name)(*args[1:], **kwargs)
        if name in Frame.METHODS:
            options = dict(zip(["axis"], args[1:], strict=False)) | kwargs
            spread = {"ddof": 0} if name in ("std", "var") else {}
            return getattr(args[0], name)(*args[2:], **{"axis": None} | spread | options)
    return callee(function)(*map_nested(_matrix, args), **map_nested(_matrix, kwargs))


def _matrix(value: Any) -> Any:
    return value.to_numpy() if type(value) is Frame else value


def needs_tracing(*values: Any) -> bool:
    """Whether pandas cannot be given these values."""
    parts = [list(x.values()) if isinstance(x, dict) else x for x in values]
    return any(type(x) is Frame for x in nested_leaves(parts)) or carries_gradient(parts)
