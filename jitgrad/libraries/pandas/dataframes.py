"""Series and data frames that the function builds from values with a gradient."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from jitgrad.frontend.untraced import open_barrier
from jitgrad.guards.reads import current_guards
from jitgrad.libraries.pandas import plain_tables
from jitgrad.libraries.pandas.columns import CALL_THE_METHOD, Column, as_column, is_frame, is_series
from jitgrad.tracer import dispatch
from jitgrad.tracer.array import Tracer
from jitgrad.tracer.containers import map_nested
from jitgrad.tracer.convert import asarray, carries_gradient
from jitgrad.tracer.errors import TraceError, Unsupported
from jitgrad.tracer.stand_in import ArrayStandIn
from jitgrad.tracer.trace import callee

METHODS: dict[str, Callable[..., Any]] = {}  # `frame_methods` fills it, and adds the operators


def is_any_frame(value: Any) -> bool:
    return is_frame(value) or type(value) is Frame


def for_pandas(value: Any) -> Any:
    """What pandas is given for a value that has no gradient."""
    given: list[Any] = []
    dispatch.call_on_values(lambda x: given.append(x), [value], {}, "a pandas argument")
    return given[0]


def _series(data: Any, index: Any = None, dtype: Any = None, name: Any = None) -> Column:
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


class Frame(ArrayStandIn):
    """A data frame with some `traced` columns. In `plain`, those hold the positions of the rows.

    If the names of its columns repeat, all are traced, and only work on the whole frame can reach them.
    """

    __pandas_priority__ = 6000  # so that pandas leaves its operators to this

    def __init__(self, plain: Any, traced: dict[Any, Any]) -> None:
        vars(self).clear()
        vars(self).update(_model=plain, traced=traced)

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
        return from_matrix(values, self.index, self.columns)

    def tracers(self) -> list[Tracer]:
        return list(self.traced.values())

    def function_call(self, function: Any, args: Any, kwargs: Any) -> Any:
        return call_numerical(function, args, kwargs)

    def rebuild(self) -> tuple[Any, tuple[Any, ...]]:
        return functools.partial(_filled_in, self.plain.copy()), (self.traced,)

    def plain_value(self, user: str) -> Any:
        return _filled_in(self.plain, dispatch.plain_value(self.traced, user)) if self.traced else self.plain

    def __abs__(self) -> Frame:
        return self.abs()

    def __bool__(self) -> bool:
        raise ValueError("The truth value of a DataFrame is ambiguous. Use a.any() or a.all().")

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return self.to_numpy(dtype).__array__()

    def __len__(self) -> int:
        return len(self._model)

    def __iter__(self) -> Any:
        return iter(self._model)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in ("index", "columns", "shape", "size", "ndim", "empty"):
            return getattr(self._model, name)
        if name == "values":
            return self.to_numpy()
        if name == "T":
            return self.transpose()
        if name in ("loc", "iloc", "at", "iat"):
            return _Indexer(self, name.startswith("i"))
        if name in METHODS:
            return functools.partial(self._call, name)
        if name in self.plain and not hasattr(self.original_class(), name):
            return self[name]
        return getattr(self.plain_value(f"a data frame's {name}: take its columns first"), name)

    def _call(self, name: str, /, *args: Any, **options: Any) -> Any:
        def in_pandas(frame: Any, /, *args: Any, **options: Any) -> Any:
            return callee(getattr(frame, name))(*args, **options)

        if options.get("inplace"):
            raise TraceError(f"cannot trace `{name}` in place on a data frame. Assign its result instead")
        original, traced = getattr(self.original_class(), name), METHODS[name]
        return dispatch.call_either(original, traced, in_pandas, (self, *args), options)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self.plain:
            raise TraceError(f"cannot set `{name}` of a data frame that has traced columns")
        self[name] = value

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
        if isinstance(name, list | slice | Frame) or np.ndim(name):
            raise TraceError("assign to a data frame that has traced columns one column at a time")
        if not carries_gradient(values):
            self.plain[name] = for_pandas(values)
            self.traced.pop(name, None)
            return
        is_first = not self.plain.size and not len(self.plain)
        column = _series(as_column(values), None if is_first else self.plain.index)
        self.plain[name], self.traced[name] = column.places(), column.values

    def copy(self) -> Frame:
        return Frame(self.plain.copy(), dict(self.traced))

    def assign(self, **columns: Any) -> Frame:
        frame = self.copy()
        for name, values in columns.items():
            frame[name] = callee(values)(frame) if callable(values) else values
        return frame

    def to_numpy(self, dtype: Any = None) -> Any:
        return asarray(np.stack([x.to_numpy() for x in self.each_column()], 1), dtype)


class _Indexer:
    def __init__(self, frame: Frame, is_by_position: bool) -> None:
        self._frame, self._name = frame, "iloc" if is_by_position else "loc"

    def _split(self, key: Any) -> tuple[Any, Any]:
        """The key of the rows, and the label or labels of the columns."""
        if self._frame.index.nlevels > 1 or self._frame.columns.nlevels > 1 or callable(key):
            raise TraceError("a traced data frame is indexed by rows and columns that have one level each")
        rows, columns = key if type(key) is tuple else (key, slice(None))
        return rows, getattr(self._frame.columns.to_series(), self._name)[for_pandas(columns)]

    def __getitem__(self, key: Any) -> Any:
        frame, (rows, names) = self._frame, self._split(key)
        if not is_series(names):
            return callee(operator.getitem)(getattr(frame[names], self._name), rows)
        found = getattr(frame.plain[list(names)], self._name)[for_pandas(rows)]
        if is_frame(found):
            return frame.rows(found)
        return Column.of(found, asarray([getattr(frame[x], self._name)[rows] for x in names]))

    def __setitem__(self, key: Any, values: Any) -> None:
        rows, name = self._split(key)
        if is_series(name) or not isinstance(column := self._frame[name], Column):
            raise TraceError("assign to a data frame that has traced columns one numeric column at a time")
        column = column.copy()
        getattr(column, self._name)[rows] = values
        self._frame[name] = column


def _filled_in(frame: Any, columns: dict[Any, Any]) -> Any:
    frame = frame.copy()
    for name, values in columns.items():
        frame[name] = values
    return frame


def _frame(data: Any, index: Any = None, columns: Any = None) -> Frame:
    if not isinstance(data, dict):
        matrix = asarray(data)
        plain = sys.modules["pandas"].DataFrame(
            np.zeros(matrix.shape), for_pandas(index), for_pandas(columns)
        )
        data = dict(zip(plain, matrix.reshape(plain.shape).T, strict=True))
    else:
        models = {name: _model(x) if carries_gradient(x) else for_pandas(x) for name, x in data.items()}
        plain = sys.modules["pandas"].DataFrame(models, for_pandas(index), for_pandas(columns))
    if not plain.columns.is_unique:
        raise Unsupported("its columns must have different names")
    frame = Frame(plain, {})
    for name in plain:
        if carries_gradient(data.get(name)):
            frame[name] = data[name]
    return frame


def as_frame(frame: Any) -> Frame:
    """One of pandas' own frames, for the trace to compute with."""
    if not plain_tables.is_guarded(frame):
        open_barrier([frame], "pandas", "it computes with a data frame that cannot be guarded").close()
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


def _concat(objs: Any, *, axis: Any = 0, ignore_index: bool = False, keys: Any = None) -> Any:
    """pandas joins the labels, and says where each value goes."""
    given = [
        as_frame(x) if is_frame(x) else as_column(x)
        for x in (objs.values() if isinstance(objs, dict) else objs)
    ]
    if not all(isinstance(x, Column | Frame) for x in given):
        raise Unsupported("it is traced for numeric series and for frames")
    models, values, count = [], [], 0
    for part in given:
        values.append(part.to_numpy().ravel())
        model = part.places() if isinstance(part, Column) else part.plain
        places = count + np.arange(model.size).reshape(model.shape)
        models.append(model + count if model.ndim == 1 else type(model)(places, model.index, model.columns))
        count += model.size
    named = dict(zip(objs, models, strict=True)) if isinstance(objs, dict) else models
    joined = sys.modules["pandas"].concat(named, axis=axis, ignore_index=ignore_index, keys=for_pandas(keys))
    pool = Column(asarray(np.concatenate(values)), lambda: None)
    return pool.moved(joined) if is_series(joined) else laid_out(pool, joined)


def laid_out(column: Column, places: Any) -> Frame:
    """A frame of the values of `column`, from one of their positions."""
    return side_by_side([column.moved(x) for _, x in places.items()], places.columns)


def call_numerical(function: Any, args: Any, kwargs: Any) -> Any:
    """A function of NumPy or SciPy, one of whose arguments is a traced frame."""
    if isinstance(function, np.ufunc):
        return Frame.ufunc_call(args[0], function, "__call__", *args, **kwargs)
    if (name := CALL_THE_METHOD.get(function)) is not None and type(args[0]) is Frame:
        if name in ("cumsum", "cumprod", "clip", "round", "transpose"):
            return getattr(args[0], name)(*args[1:], **kwargs)
        if name in METHODS:
            options = dict(zip(["axis"], args[1:], strict=False)) | kwargs
            spread = {"ddof": 0} if name in ("std", "var") else {}
            return getattr(args[0], name)(*args[2:], **{"axis": None} | spread | options)
    return callee(function)(*map_nested(_matrix, args), **map_nested(_matrix, kwargs))


def _matrix(value: Any) -> Any:
    return value.to_numpy() if type(value) is Frame else value


def needs_tracing(*values: Any) -> bool:
    """Whether pandas cannot be given these values."""
    parts = [
        x for y in values for x in (y.values() if type(y) is dict else y if type(y) in (list, tuple) else [y])
    ]
    return any(type(x) is Frame for x in parts) or carries_gradient(values)


def _model(values: Any) -> Any:
    """Something plain with the shape and labels of `values`."""
    return (
        _series(values).places() if isinstance(values, Column | dict) else np.zeros(asarray(values).shape)[()]
    )


def _assigned(frame: Any, /, **columns: Any) -> Any:
    result = Frame(frame, {}).assign(**columns)
    return result if result.traced else plain_tables.as_constant(result.plain)


def traced_version(function: Any, args: Any, kwargs: Any) -> Callable[..., Any] | None:
    """What to call in place of a function of pandas, if it is given a gradient or may compute one."""
    pandas, owner = sys.modules["pandas"], getattr(function, "__self__", None)
    is_assignment = is_frame(owner) and function.__name__ == "assign"
    if not needs_tracing(*args, *kwargs.values()) and not (
        is_assignment and any(map(callable, kwargs.values()))
    ):
        return None
    if is_assignment:
        return functools.partial(_assigned, owner)
    if is_frame(owner) and function.__name__ == "__setitem__":
        return lambda name, values: Frame.taking_over(owner).__setitem__(name, values)
    if is_frame(owner) and function.__name__ in METHODS.keys() - {"groupby"}:
        return lambda *args, **options: METHODS[function.__name__](as_frame(owner), *args, **options)
    if function is pandas.concat:
        return _concat
    return _series if function is pandas.Series else _frame if function is pandas.DataFrame else None
