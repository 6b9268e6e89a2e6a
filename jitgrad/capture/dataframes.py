"""Series and data frames that the function builds from values with a gradient."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from jitgrad.capture import calls, dispatch, frames, groups
from jitgrad.capture.columns import Column, as_column, is_frame, is_series
from jitgrad.capture.convert import asarray, carries_gradient
from jitgrad.capture.errors import TraceError, Unsupported
from jitgrad.capture.outside import current_outside


def _plain(value: Any) -> Any:
    """What pandas is given for a value that has no gradient."""
    return dispatch.call_on_values(lambda x: x, [value], {}, "a pandas argument", admit=lambda x: x)


def _series(data: Any, index: Any = None, dtype: Any = None, name: Any = None) -> Column:
    pandas, index = sys.modules["pandas"], _plain(index)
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


class Frame:
    """A data frame with some `traced` columns. In `plain`, those hold the positions of the rows."""

    __array_ufunc__ = None

    def __init__(self, plain: Any, traced: dict[Any, Any]) -> None:
        vars(self).clear()
        vars(self).update(plain=plain, traced=traced)

    @classmethod
    def taking_over(cls, frame: Any) -> Frame:
        """The very object, made one of these, so that every name for it sees the columns to come."""
        if current_outside().own_frames.pop(id(frame), None) is None:
            raise Unsupported("the frame is not this call's own. Work on its .copy()")
        plain = frame.copy()
        object.__setattr__(frame, "__class__", cls)
        cls.__init__(frame, plain, {})
        return frame

    def __original_class__(self) -> type:
        return sys.modules["pandas"].DataFrame

    def __rebuild__(self) -> tuple[Any, tuple[Any, ...]]:
        return functools.partial(_filled_in, self.plain.copy()), (self.traced,)

    def __plain_value__(self, user: str) -> Any:
        return _filled_in(self.plain, dispatch.plain_value(self.traced, user)) if self.traced else self.plain

    def __eq__(self, other: Any) -> Any:
        return self.__plain_value__("a comparison of data frames") == other

    def __ne__(self, other: Any) -> Any:
        return ~(self == other)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return self.to_numpy(dtype).__array__()

    def __len__(self) -> int:
        return len(self.plain)

    def __iter__(self) -> Any:
        return iter(self.plain)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in ("index", "columns", "shape", "size", "ndim", "empty"):
            return getattr(self.plain, name)
        if name == "values":
            return self.to_numpy()
        if name in self.plain and not hasattr(self.__original_class__(), name):
            return self[name]
        return getattr(self.__plain_value__(f"a data frame's {name}: take its columns first"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self.plain:
            raise TraceError(f"cannot set `{name}` of a data frame that has traced columns")
        self[name] = value

    def _rows(self, picked: Any) -> Any:
        """The rows that pandas has picked from `plain`."""
        traced = {name: x[picked[name].to_numpy()] for name, x in self.traced.items() if name in picked}
        plain = _filled_in(picked, dict.fromkeys(traced, np.arange(len(picked))))
        return Frame(plain, traced) if traced else frames.as_constant(plain)

    def __getitem__(self, key: Any) -> Any:
        found = self.plain[_plain(key)]
        if is_frame(found):
            return self._rows(found)
        return Column.of(found, self.traced[key].copy()) if key in self.traced else frames.as_constant(found)

    def __setitem__(self, name: Any, values: Any) -> None:
        if isinstance(name, list | slice) or np.ndim(name):
            raise TraceError("assign to a data frame that has traced columns one column at a time")
        if not carries_gradient(values):
            self.plain[name] = _plain(values)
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
            frame[name] = calls.callee(values)(frame) if callable(values) else values
        return frame

    def to_numpy(self, dtype: Any = None) -> Any:
        return asarray(np.stack([self[name].to_numpy() for name in self], 1), dtype)

    def groupby(self, by: Any, **options: Any) -> _Grouped:
        keys = [self[x] if isinstance(x, str) else x for x in (by if isinstance(by, list) else [by])]
        return _Grouped(self, keys if isinstance(by, list) else keys[0], options)


class _Grouped:
    def __init__(self, frame: Frame, by: Any, options: dict[str, Any]) -> None:
        self._frame, self._by, self._options = frame, by, options

    def __getitem__(self, name: Any) -> Any:
        column = self._frame[name]
        if is_series(column):
            return calls.callee(column.groupby)(self._by, **self._options)
        if not isinstance(column, Column):
            raise TraceError("the groups of a data frame with traced columns give one column at a time")
        return groups.group(column, self._by, self._options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in self._frame.plain:
            raise TraceError(f"cannot trace `{name}` of these groups. Pick a column of them first")
        return self[name]

    def __iter__(self) -> Any:
        grouped = self._frame.plain.groupby(_plain(self._by), **self._options)
        return ((key, self._frame._rows(rows)) for key, rows in grouped)


def _filled_in(frame: Any, columns: dict[Any, Any]) -> Any:
    frame = frame.copy()
    for name, values in columns.items():
        frame[name] = values
    return frame


def _frame(data: Any, index: Any = None, columns: Any = None) -> Frame:
    if not isinstance(data, dict):
        matrix = asarray(data)
        plain = sys.modules["pandas"].DataFrame(np.zeros(matrix.shape), _plain(index), _plain(columns))
        data = dict(zip(plain, matrix.reshape(plain.shape).T, strict=True))
    else:
        models = {name: _model(x) if carries_gradient(x) else _plain(x) for name, x in data.items()}
        plain = sys.modules["pandas"].DataFrame(models, _plain(index), _plain(columns))
    if not plain.columns.is_unique:
        raise Unsupported("its columns must have different names")
    frame = Frame(plain, {})
    for name in plain:
        if carries_gradient(data.get(name)):
            frame[name] = data[name]
    return frame


def _model(values: Any) -> Any:
    """Something plain with the shape and labels of `values`."""
    return (
        _series(values).places() if isinstance(values, Column | dict) else np.zeros(asarray(values).shape)[()]
    )


def _assigned(frame: Any, /, **columns: Any) -> Any:
    result = Frame(frame, {}).assign(**columns)
    return result if result.traced else frames.as_constant(result.plain)


def traced_version(function: Any, args: Any, kwargs: Any) -> Callable[..., Any] | None:
    """What to call in place of a function of pandas, if it is given a gradient or may compute one."""
    pandas, owner = sys.modules["pandas"], getattr(function, "__self__", None)
    is_assignment = is_frame(owner) and function.__name__ == "assign"
    if not carries_gradient((args, kwargs)) and not (is_assignment and any(map(callable, kwargs.values()))):
        return None
    if is_assignment:
        return functools.partial(_assigned, owner)
    if is_frame(owner) and function.__name__ == "__setitem__":
        return lambda name, values: Frame.taking_over(owner).__setitem__(name, values)
    return _series if function is pandas.Series else _frame if function is pandas.DataFrame else None
