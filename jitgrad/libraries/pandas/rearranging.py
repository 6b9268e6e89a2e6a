"""Whatever in pandas only moves values about: constructors, joins, reshaping, relabelling and assignment.

pandas itself makes the call, twice. With dummies in the place of the traced numbers, it gives the labels, the
dtypes and the errors. With a serial number in the place of each, it shows where that has gone.
"""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_hashable, is_list_like

from jitgrad.libraries.pandas import plain_tables
from jitgrad.libraries.pandas.columns import (
    Column,
    Table,
    is_frame,
    is_numeric_series,
    is_pandas_3,
    is_series,
)
from jitgrad.libraries.pandas.dataframes import Frame, for_pandas
from jitgrad.tracer import dispatch
from jitgrad.tracer.array import Kind, Tracer
from jitgrad.tracer.containers import nested_leaves
from jitgrad.tracer.convert import asarray
from jitgrad.tracer.errors import Unsupported

# None of these looks at a value, but for those in the columns that `_KEYS` name.
_OF_BOTH = """
    add_prefix add_suffix align asfreq at_time between_time drop droplevel filter get head infer_objects
    reindex reindex_like rename rename_axis reset_index set_axis sort_index squeeze swaplevel tail take
    to_dict to_period to_timestamp truncate tz_convert tz_localize unstack xs
"""
_OF_SERIES = "item repeat to_frame transpose"
_OF_FRAMES = "join melt merge pivot select_dtypes set_index sort_values"
_FUNCTIONS = "DataFrame Series concat from_dict from_records melt merge pivot"
_VALUES = ("self", "data", "objs", "other", "left", "right", "frame", "value", "fill_value")  # the parameters
_KEYS = ("on", "left_on", "right_on", "keys", "by", "index", "columns")
_TAKE_KEYS = ("join", "merge", "pivot", "set_index", "sort_values")
_FIRST = 2  # of the serial numbers, which no dummy equals


def _dummy(array: Tracer) -> Any:
    return array.kind.plain(np.full(array.shape, 0.5 if array.dtype.kind in "fc" else 1, array.dtype))


class _Serials:
    def __init__(self) -> None:
        self._arrays: list[Tracer] = []
        self._starts = [_FIRST]

    def give(self, array: Tracer) -> Any:
        self._arrays.append(asarray(array).ravel())
        self._starts.append(self._starts[-1] + operator.index(array.size))
        return array.kind.plain(np.arange(*self._starts[-2:], dtype=float).reshape(array.shape))

    def _gathered(self, serials: Any, dtype: Any) -> Tracer:
        owners = np.searchsorted(self._starts, serials, "right") - 1
        used, ranks = np.unique(owners, return_inverse=True)
        pool = asarray(np.concatenate([asarray(self._arrays[k], dtype) for k in used]))
        offsets = np.cumsum([0, *np.diff(self._starts)[used]])
        places = serials - np.take(self._starts, owners) + offsets[ranks]
        step = int(places[1] - places[0]) if len(places) > 1 else 1
        is_slice = step > 0 and np.all(np.diff(places) == step)
        return pool[int(places[0]) : int(places[-1]) + 1 : step].copy() if is_slice else pool[places]

    def _values(self, dummies: Any, serials: Any) -> Tracer | None:
        """Those of a series, or `None` if none is traced."""
        numbers = pd.to_numeric(serials, errors="coerce") if serials.dtype == object else serials
        if numbers.dtype.kind not in "fic":
            return None
        numbers = np.real(numbers.to_numpy(na_value=0))
        is_traced = (numbers >= _FIRST) & dummies.isin([0.5, 1]).to_numpy()
        if not is_traced.any():
            return None
        if not is_numeric_series(dummies):
            raise Unsupported(f"traced numbers would go into a column of dtype {dummies.dtype}")
        found = self._gathered(numbers[is_traced].astype(int), dummies.dtype)
        if is_traced.all():
            return found
        return asarray(np.where(is_traced, found[np.maximum(is_traced.cumsum() - 1, 0)], dummies.to_numpy()))

    def result(self, dummies: Any, serials: Any) -> Any:
        """What the call gives in the trace, from what it gave in its two runs."""
        if isinstance(dummies, tuple | list):
            return type(dummies)(map(self.result, dummies, serials))
        if isinstance(dummies, dict):
            return {key: self.result(x, serials[key]) for key, x in dummies.items()}
        if isinstance(dummies, int | float | complex | np.number | np.bool_):
            values = self._values(pd.Series([dummies]), pd.Series([serials]))
            return dummies if values is None else Tracer(values[0].node, Kind.of(dummies))
        if not (is_frame(dummies) or is_series(dummies)):
            if dummies is None or isinstance(dummies, str | pd.Timestamp):
                return dummies
            raise Unsupported(f"it gives a {type(dummies).__name__}")
        if not all(map(pd.Index.equals, dummies.axes, serials.axes)):
            raise Unsupported("traced numbers would become labels")
        if is_series(dummies):
            values = self._values(dummies, serials)
            return plain_tables.as_constant(dummies) if values is None else Column.of(dummies, values)
        pairs = zip(dummies.items(), serials.items(), strict=True)
        return Frame.of(dummies, [self._values(x, y) for (_, x), (_, y) in pairs])


def _with(numbers: Callable[[Tracer], Any], value: Any) -> Any:
    """`value` as pandas' own objects, in which each traced array is replaced by its `numbers`."""
    if isinstance(value, Tracer):
        return numbers(value)
    if isinstance(value, Column):
        return pd.Series(numbers(value.values), value.index, name=value.name)
    if isinstance(value, Frame):
        return value.filled_with(numbers)
    if isinstance(value, dict):
        return {key: _with(numbers, x) for key, x in value.items()}
    if isinstance(value, list | tuple):
        items = [_with(numbers, x) for x in value]
        return items if isinstance(value, list) else getattr(value, "_make", tuple)(items)
    return value.copy() if is_frame(value) or is_series(value) else for_pandas(value)


with_dummies = functools.partial(_with, _dummy)


def rearranged(call: Callable[..., Any], *values: Any) -> Any:
    """`call(*values)`, which must not look at the numbers in them."""
    plain_tables.require_guarded([x for x in nested_leaves(values) if is_frame(x) or is_series(x)], "pandas")
    dummies, serials = call(*with_dummies(values)), _Serials()
    try:
        numbered = call(*_with(serials.give, values))
    except (TypeError, ValueError) as error:
        raise Unsupported(f"its values cannot be followed ({error})") from None
    return serials.result(dummies, numbered)


def change(table: Table, edit: Callable[..., Any], *values: Any) -> Any:
    """`edit(table, *values)`, which works in place."""
    result, changed = rearranged(lambda own, *rest: (edit(own, *rest), own), table, *values)
    table.become(changed)
    return result


def _keyed(frame: Any, names: list[Any]) -> Any:
    """A frame in which pandas can read these columns, which must have no gradient."""
    if not isinstance(frame, Frame):
        return frame
    frame = frame.copy()
    for name in [x for x in frame.traced if x in names]:
        frame[name] = dispatch.plain_value(frame.traced[name], "a column that is used as a key")
    return frame


def call_moving(function: Any, /, *args: Any, **options: Any) -> Any:
    given = inspect.signature(function).bind(*args, **options)
    arguments, name = given.arguments, function.__name__
    values = {key: arguments.pop(key) for key in _VALUES if key in arguments}
    if plain_tables.holds_function(arguments) or arguments.get("dtype") not in (
        None,
        float,
        "float64",
        np.float64,
    ):
        raise Unsupported("it is traced with no function among its arguments, and no dtype but float64")
    if name == "align" and "fill_value" in values:
        raise Unsupported("its fill_value is not supported")
    labels = for_pandas(dict(arguments))
    if name in _TAKE_KEYS:
        keys = (labels.get(key) for key in _KEYS)
        names = [x for key in keys for x in (key if is_list_like(key) else [key]) if is_hashable(x)]
        if name == "merge" and not any(x is not None for x in names) and not labels.get("left_index"):
            names = list(set.intersection(*(set(getattr(x, "columns", ())) for x in values.values())))
        values = {key: _keyed(x, names) for key, x in values.items()}

    def call(plain: dict[str, Any]) -> Any:
        given.arguments = labels | plain
        return function(*given.args, **given.kwargs)

    return rearranged(call, values)


def is_moving(function: Any) -> bool:
    return getattr(function, "__name__", None) in _FUNCTIONS.split()


def _in_place(name: str, table: Table, /, *args: Any, **options: Any) -> Any:
    given = inspect.signature(getattr(table.original_class(), name)).bind(table, *args, **options).arguments
    value = {"value": given.pop("value")} if "value" in given else {}
    labels = for_pandas({key: x for key, x in given.items() if key != "self"})
    return change(table, lambda own, value: getattr(own, name)(**labels, **value), value)


def _through(table: Table, indexer: str, key: Any, *value: Any) -> Any:
    """A read or a write by `.loc` or its kin."""
    key = for_pandas(key)
    if not value:
        return rearranged(lambda own: getattr(own, indexer)[key], table)
    return change(table, lambda own, x: operator.setitem(getattr(own, indexer), key, x), *value)


_STACK = "stack" * is_pandas_3()  # before that, it drops missing values
for _table, _class, _names in (
    (Column, pd.Series, _OF_SERIES),
    (Frame, pd.DataFrame, f"{_OF_FRAMES} {_STACK}"),
):
    for _name in f"{_OF_BOTH} {_names}".split():
        _table.METHODS[_name] = functools.partial(call_moving, getattr(_class, _name))
    for _name in ("__setitem__", "__delitem__", "pop", "insert"):
        _table.METHODS[_name] = functools.partial(_in_place, _name)
    _table.METHODS["indexer"] = _through
