"""Arithmetic on a traced data frame, and its methods, which work through its columns one by one."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from jitgrad.libraries.pandas import dataframes, groups
from jitgrad.libraries.pandas.columns import (
    ARITHMETIC,
    COMPARING,
    NAMED_OPERATORS,
    Column,
    as_column,
    is_frame,
    is_pandas_3,
    same_index,
)
from jitgrad.libraries.pandas.dataframes import is_any_frame
from jitgrad.tracer import dispatch
from jitgrad.tracer.convert import asarray
from jitgrad.tracer.errors import TraceError, Unsupported
from jitgrad.tracer.trace import callee

METHODS = dataframes.Frame.METHODS
OPERATORS = (*COMPARING, *ARITHMETIC, "and", "or", "xor")

_ALONG_COLUMNS = """
    abs round astype isna notna isnull notnull ffill bfill shift diff pct_change cumsum cumprod cummax cummin
    map skew kurt sem replace interpolate rank isin
"""
_SUMMARIES = "sum prod mean median min max std var count any all"


def _is_across(axis: Any) -> bool:
    if axis not in (0, 1, "index", "columns"):
        raise Unsupported(f"axis={axis!r} is not supported")
    return axis in (1, "columns")


def _columns(frame: Any) -> list[Column]:
    columns = frame.each_column()
    if not columns or not all(isinstance(x, Column) for x in columns):
        raise TraceError("this needs a data frame whose columns are all numeric. Select those first")
    return columns


def _gathered(results: list[Any], labels: Any) -> Any:
    """A frame of one column for each of `labels`, or a series of one number for each."""
    if all(isinstance(x, Column) for x in results):
        return dataframes.side_by_side(results, labels)
    return Column(asarray(results), lambda: labels)


def _spread(operand: Any, labels: Any, is_across: bool) -> list[Any]:
    """What of `operand` meets each column."""
    if type(operand) is dataframes.Frame:
        missing = Column(asarray(np.full(len(operand), np.nan)), lambda: operand.index)
        columns = _columns(operand)
        if same_index(operand.columns, labels):
            return columns
        return [missing if k < 0 else columns[k] for k in operand.plain.columns.get_indexer(labels)]
    if isinstance(operand, Column) and is_across:
        return list(operand.values if same_index(operand.index, labels) else operand.reindex(labels).values)
    if isinstance(operand, Column) or operand is None or not np.ndim(operand := _numbers(operand)):
        return [operand] * len(labels)
    matrix = operand if operand.ndim > 1 else operand[None] if is_across else operand[:, None]
    if operand.ndim == 1 and is_across and len(operand) != len(labels):
        raise ValueError(f"Unable to coerce to Series, length must be {len(labels)}: given {len(operand)}")
    return [x if len(x) > 1 else x[0] for x in np.broadcast_to(matrix, (len(matrix), len(labels))).T]


def _numbers(value: Any) -> Any:
    return asarray(value) if isinstance(value, list | tuple | np.ndarray) else value


def combined(function: Callable[..., Any], *operands: Any, axis: Any = 1, must_match: bool = False) -> Any:
    """`function` of each column and what meets it. pandas works out which columns there are."""
    operands = tuple(dataframes.as_frame(x) if is_frame(x) else as_column(x) for x in operands)
    is_across = _is_across(axis)
    frames = [x for x in operands if type(x) is dataframes.Frame]
    series = [x for x in operands if isinstance(x, Column) and is_across]
    labels = frames[0].columns
    for other in (*(x.columns for x in frames[1:]), *(x.index for x in series)):
        if must_match and not same_index(labels, other):
            raise TraceError("these operands have different labels. Align them first, or use .to_numpy()")
        labels = labels if same_index(labels, other) else labels.join(other, how="outer")
    results = map(function, *(_spread(x, labels, is_across) for x in operands))
    return dataframes.side_by_side(list(results), labels)


def operate(name: str, a: Any, b: Any, axis: Any = 1) -> Any:
    """The operator `__name__`, of which at least one operand is a frame."""
    if name == "matmul":
        return _product(a, b)
    return combined(getattr(operator, f"__{name}__"), a, b, axis=axis, must_match=name in COMPARING)


def _product(a: Any, b: Any) -> Any:
    a, b = (dataframes.as_frame(x) if is_frame(x) else as_column(_numbers(x)) for x in (a, b))
    inner = a.columns if is_any_frame(a) else a.index if isinstance(a, Column) else b.index
    left, right = (x.to_numpy() if hasattr(type(x), "to_numpy") else x for x in (a, b))
    if hasattr(type(b), "to_numpy") and not same_index(inner, b.index):
        if len(inner) != len(b) or (places := b.index.get_indexer(inner)).min() < 0:
            raise ValueError("matrices are not aligned")
        right = right[places]
    result, rows = left @ right, a.index if is_any_frame(a) else None
    if result.ndim == 1:
        labels = b.columns if rows is None else rows
        return Column(result, lambda: labels)
    return dataframes.from_matrix(result, rows, b.columns if is_any_frame(b) else None)


def _transposed(frame: Any) -> Any:
    return dataframes.from_matrix(frame.to_numpy().T, frame.columns, frame.index)


def _each(name: str, frame: Any, /, *args: Any, **options: Any) -> Any:
    if _is_across(options.pop("axis", 0)):
        return _transposed(_each(name, _transposed(frame), *args, **options))
    if options.pop("numeric_only", False):
        frame = frame.select_dtypes(["number", "bool"])
    if any(isinstance(x, dict | Column) or is_any_frame(x) for x in (*args, *options.values())):
        raise Unsupported("it is traced with the same arguments for each column")
    return _gathered([getattr(x, name)(*args, **options) for x in _columns(frame)], frame.columns)


def _summary(name: str, frame: Any, /, *args: Any, **options: Any) -> Any:
    axis = args[0] if len(args) == 1 else options.pop("axis", 0)
    if len(args) > 1:
        raise Unsupported("its options must be given by name")
    if axis is None and is_pandas_3():
        return getattr(Column(frame.to_numpy().ravel(), lambda: None), name)(**options)
    if not _is_across(axis):
        return _each(name, frame, **options)
    matrix, is_spread = frame.to_numpy(), name in ("std", "var")
    if options.keys() - ({"skipna", "ddof"} if is_spread else {"skipna"}):
        raise Unsupported("these options are not supported along rows")
    if name in ("count", "any", "all"):
        present = matrix == matrix
        values = present.sum(1) if name == "count" else getattr(np, name)(matrix, 1, where=present)
    else:
        reduce = getattr(np, f"nan{name}" if options.pop("skipna", True) else name)
        values = reduce(matrix, axis=1, **({"ddof": 1} if is_spread else {}) | options)
    return Column(values, lambda: frame.index)


def _quantile(frame: Any, q: Any = 0.5) -> Any:
    found = _each("quantile", frame, q)
    return found if np.ndim(q) else Column(found.values, lambda: frame.columns, dispatch.concrete(q))


def _pairs(name: str, frame: Any, **options: Any) -> Any:
    columns = _columns(frame)
    matrix = asarray([[getattr(a, name)(b, **options) for b in columns] for a in columns])
    return dataframes.from_matrix(matrix, frame.columns, frame.columns)


def _choice(name: str, frame: Any, cond: Any, other: Any = np.nan) -> Any:
    if isinstance(cond, Column) or isinstance(other, Column) or callable(cond) or callable(other):
        raise Unsupported("it is traced for frames, arrays and numbers")
    return combined(lambda x, *rest: getattr(x, name)(*rest), frame, cond, other, must_match=True)


def _clip(frame: Any, lower: Any = None, upper: Any = None, *, axis: Any = 1) -> Any:
    return combined(lambda x, *bounds: x.clip(*bounds), frame, lower, upper, axis=axis, must_match=True)


def _fillna(frame: Any, value: Any) -> Any:
    if isinstance(value, dict):
        raise Unsupported("a dict of values is not supported")
    return combined(lambda x, filling: x.fillna(filling), frame, value, must_match=True)


def _dropna(frame: Any, *, how: str = "any", axis: Any = 0, subset: Any = None) -> Any:
    if _is_across(axis):
        return _transposed(_dropna(_transposed(frame), how=how, subset=subset))
    names = frame if subset is None else [subset] if isinstance(subset, str) else subset
    present = asarray([asarray(frame[name].notna().to_numpy()) for name in names])
    return frame[{"any": np.all, "all": np.any}[how](present, 0)]


def _apply(frame: Any, func: Any, axis: Any = 0, raw: bool = False, *, args: Any = (), **options: Any) -> Any:
    if isinstance(func, np.ufunc) and not args:
        return func(frame, **options)
    if not callable(func) or options.keys() & {"result_type", "by_row", "engine", "engine_kwargs"}:
        raise Unsupported("it is traced for a function")
    is_across = _is_across(axis)
    parts = [row for _, row in _rows(frame)] if is_across else _columns(frame)
    results = [callee(func)(x.values if raw else x, *args, **options) for x in parts]
    if not all(isinstance(x, Column) or not np.ndim(_numbers(x)) for x in results):
        raise TraceError("`apply` on a traced data frame must give a number or a series each time")
    found = _gathered(results, frame.index if is_across else frame.columns)
    return _transposed(found) if is_across and is_any_frame(found) else found


def _rows(frame: Any) -> Any:
    rows = zip(frame.index, frame.to_numpy(), strict=True)
    return ((label, Column(values.copy(), lambda: frame.columns, label)) for label, values in rows)


def _tuples(frame: Any, index: bool = True, name: Any = "Pandas") -> Any:
    for place, row in enumerate(frame.plain.itertuples(index, name)):
        items = [
            frame.traced[x][place].item() if x in frame.traced else y
            for x, y in zip(frame, row[index:], strict=True)
        ]
        yield getattr(row, "_make", tuple)([*row[:index], *items])


class ByColumn:
    """The windows or groups of each column of a frame."""

    def __init__(self, parts: list[Any], labels: Any) -> None:
        self._parts, self._labels = parts, labels

    def __getitem__(self, name: Any) -> Any:
        places = sys.modules["pandas"].Series(range(len(self._parts)), self._labels).loc[name]
        return (
            ByColumn([self._parts[k] for k in places], places.index)
            if np.ndim(places)
            else self._parts[places]
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in self._labels and name not in groups.SUMMARIES:
            return self[name]

        def method(*args: Any, **options: Any) -> Any:
            results = [callee(getattr(part, name))(*args, **options) for part in self._parts]
            if not all(isinstance(as_column(x), Column) for x in results):
                raise TraceError(f"cannot trace `{name}` of a whole data frame. Pick a column first")
            return dataframes.side_by_side(list(map(as_column, results)), self._labels)

        return method


def _windows(name: str, frame: Any, /, *args: Any, **options: Any) -> ByColumn:
    return ByColumn([getattr(x, name)(*args, **options) for x in _columns(frame)], frame.columns)


def _named_operator(name: str, frame: Any, other: Any, axis: Any = 1, *, fill_value: Any = None) -> Any:
    return combined(lambda a, b: a.call(name, b, fill_value=fill_value), frame, other, axis=axis)


METHODS |= {"dot": _product, "transpose": _transposed, "clip": _clip, "fillna": _fillna, "dropna": _dropna}
METHODS |= {"apply": _apply, "quantile": _quantile, "iterrows": _rows, "itertuples": _tuples}
METHODS["agg"] = METHODS["aggregate"] = functools.partial(_each, "agg")
METHODS["items"] = lambda frame: zip(frame, frame.each_column(), strict=True)
for _build, _names in [
    (_each, _ALONG_COLUMNS),
    (_summary, _SUMMARIES),
    (_pairs, "cov corr"),
    (_choice, "where mask"),
    (_windows, "rolling ewm expanding resample"),
]:
    METHODS |= {name: functools.partial(_build, name) for name in _names.split()}
METHODS |= {name: functools.partial(_named_operator, name) for name in NAMED_OPERATORS}


def _ufunc(frame: dataframes.Frame, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Any:
    if method != "__call__" or options or ufunc.nout > 1 or ufunc.signature:
        raise TraceError(f"cannot trace this form of {ufunc.__name__} on a data frame. Take .to_numpy()")
    return combined(ufunc, *inputs, must_match=True)


def _in_place(name: str, frame: dataframes.Frame, other: Any) -> dataframes.Frame:
    result = operate(name, frame, other)
    if not (result.index.equals(frame.index) and result.columns.equals(frame.columns)):
        raise TraceError("these operands have different labels. Align them first, or use .to_numpy()")
    frame._require_own()
    dataframes.Frame.__init__(frame, result.plain, result.traced)
    return frame


def _operator(function: Callable[..., Any], name: str, is_reflected: bool = False) -> Callable[..., Any]:
    return lambda a, b: function(name, b, a) if is_reflected else function(name, a, b)


for _name in (*OPERATORS, "matmul"):
    setattr(dataframes.Frame, f"__{_name}__", _operator(operate, _name))
    setattr(dataframes.Frame, f"__r{_name}__", _operator(operate, _name, is_reflected=True))
    setattr(dataframes.Frame, f"__i{_name}__", _operator(_in_place, _name))


for _name, _member in {
    "ufunc_call": _ufunc,
    "__neg__": lambda frame: combined(operator.neg, frame),
    "__invert__": lambda frame: combined(operator.invert, frame),
}.items():
    setattr(dataframes.Frame, _name, _member)
