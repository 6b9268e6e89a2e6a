"""Where pandas enters a trace: a series that is read, and each call or operator that involves it."""

from __future__ import annotations

import functools
import inspect
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from pandas.arrays import NumpyExtensionArray

from jitgrad.frontend import untraced
from jitgrad.frontend.callbacks import with_callbacks
from jitgrad.frontend.labels import Labelled, labelled
from jitgrad.frontend.purity import asks_the_time, is_stateless, module_of, package_of
from jitgrad.guards.reads import current_guards
from jitgrad.libraries.pandas import dataframes, frame_methods, plain_tables, rearranging
from jitgrad.libraries.pandas.columns import Column, Table, as_column, is_frame, is_numeric_series, is_series
from jitgrad.libraries.pandas.dataframes import Frame
from jitgrad.libraries.pandas.plain_tables import require_guarded, require_labels
from jitgrad.tracer import dispatch
from jitgrad.tracer.array import Tracer
from jitgrad.tracer.containers import map_nested, nested_leaves
from jitgrad.tracer.convert import asarray, is_traced
from jitgrad.tracer.errors import TraceError, Unsupported
from jitgrad.tracer.kinds import bound_to, class_module
from jitgrad.tracer.registry import PLUG_IN_CALLS, stands_in_for
from jitgrad.tracer.trace import callee

_TAKE_VALUES = (np.asarray, np.array, np.dot, np.matmul)
_ASK_TYPES = ("pandas._libs.lib", "pandas.api.types")
_IN_PLACE = (
    "__setitem__",
    "__delitem__",
    "__setattr__",
    "__delattr__",
    "insert",
    "isetitem",
    "pop",
    "update",
)


@stands_in_for(pd.Series)
def _read_series(series: Any, read: Callable[[str], Any]) -> Column | None:
    if not is_numeric_series(series):
        return None
    guards = current_guards()
    external, prologue = guards.externals[id(series)], guards.prologue
    require_labels(f"{external.ref.name}.index", series.index)
    prologue.require(f"{external.ref.name}.name == {prologue.constant(series.name)}")
    return Column.of(
        series, guards.read(external, "values", f"{external.ref.name}.to_numpy()", series.to_numpy)
    )


def _is_pandas(value: object) -> bool:
    return class_module(type(value)).startswith("pandas") and not isinstance(value, type)


def _labels(frame: Any, axis: str) -> Any:
    guards, labels = current_guards(), getattr(frame, axis)
    if (external := guards.externals.get(id(frame))) is not None:
        require_labels(f"{external.ref.name}.{axis}", labels)
    return labels


@labelled.register(pd.DataFrame)
def _labelled(frame: Any) -> Any:
    if not is_frame(frame) or not isinstance(values := callee(frame.to_numpy)(), Tracer):
        return frame
    index, columns = _labels(frame, "index"), _labels(frame, "columns")
    return Labelled(values, lambda x: dataframes.from_matrix(x, index, columns).as_argument())


def _product(frame: Any, vector: Tracer) -> Column:
    index = _labels(frame, "index")
    return Column(callee(frame.to_numpy)() @ vector, lambda: index)


def _has_own_missing(value: Any) -> bool:
    """Whether it is in a dtype of pandas' own, and lacks values, which an array of it would not skip."""
    if is_frame(value):
        return any(_has_own_missing(x.array) for _, x in value.items())
    is_own = isinstance(value, pd.api.extensions.ExtensionArray) and not isinstance(
        value, NumpyExtensionArray
    )
    return is_own and bool(pd.isna(value).any())


def _operate(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    name = function.__name__.strip("_")
    if not any(_is_pandas(x) or type(x) is Frame for x in operands):
        return NotImplemented
    if len(operands) == 2 and function is not operator.contains:
        a, b = operands
        if name[1:] in (*frame_methods.OPERATORS, "matmul") and name[0] == "i":
            if id(a) not in current_guards().externals:
                require_guarded([b], name)
                return function(a, b)
            if is_traced(b):
                raise TraceError(
                    f"cannot write a traced value into a {type(a).__name__}. Assign the result instead"
                )
            return untraced.call_on_values(function, operands, {}, "it changes a table", is_pure=False)
        if name == "matmul" and is_frame(a) and isinstance(b, Tracer):
            return callee(a.dot)(b)
        is_traceable = name in (*frame_methods.OPERATORS, "matmul") and any(
            map(dataframes.is_any_frame, operands)
        )
        if is_traceable and dataframes.needs_tracing(a, b):
            return frame_methods.operate(name, a, b)
        if name != "matmul" and any(map(is_frame, operands)):  # pandas aligns a series with a frame's columns
            user = "arithmetic on a data frame: take .to_numpy() first"
            operands = [x.plain_value(user) if type(x) is Column else x for x in operands]
    require_guarded([x for x in operands if _is_pandas(x)], f"pandas' {name}")
    if is_traced(operands):
        operands = list(map(as_column, operands))
        if any(map(_has_own_missing, operands)):
            return _whole(function)(*operands)
    result = function(*operands)
    return dispatch.lift(result) if type(result) is np.ndarray else result


def _assigned(frame: Any, /, **columns: Any) -> Any:
    result = Frame(frame, {}).assign(**columns)
    return result if result.traced else plain_tables.as_constant(result.plain)


def _series(
    data: Any = None, index: Any = None, dtype: Any = None, name: Any = None, copy: Any = None
) -> Any:
    if isinstance(data, Tracer | Column):  # whose values need not be followed one by one
        return dataframes.series_of(data, index, dtype, name)
    return rearranging.call_moving(pd.Series, data, index, dtype, name)


def _is_missing(obj: Any) -> Any:
    if isinstance(obj, Table):
        return obj.call("isna")
    found = np.isnan(asarray(obj))
    return found if found.ndim else found.item()


def _to_numeric(arg: Any, errors: Any = "raise") -> Any:
    if isinstance(arg, Frame):
        raise Unsupported("it takes no frame")
    return arg.copy() if isinstance(arg, Column) else arg if isinstance(arg, Tracer) else asarray(arg)


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    pd.Series: _series,
    pd.isna: _is_missing,
    pd.notna: lambda obj: _is_missing(obj) ^ True,
    pd.to_numeric: _to_numeric,
}


def _traced_version(function: Any, args: Any, kwargs: Any) -> Callable[..., Any] | None:
    """What to call in place of a function of pandas, if it is given a gradient or may compute one."""
    owner: Any = getattr(function, "__self__", None)
    name = getattr(function, "__name__", "")
    is_assignment = is_frame(owner) and name == "assign"
    if is_assignment and (dataframes.needs_tracing(kwargs) or any(map(callable, kwargs.values()))):
        return functools.partial(_assigned, owner)
    if not dataframes.needs_tracing(*args, *kwargs.values()):
        return None
    if args and isinstance(args[0], Table) and getattr(args[0].original_class(), name, None) is function:
        return lambda table, /, *args, **options: getattr(table, name)(*args, **options)
    if is_frame(owner) and name in ("__setitem__", "insert"):
        return lambda *args, **options: getattr(Frame.taking_over(owner), name)(*args, **options)
    if name == "__setitem__" and is_frame(frame := getattr(owner, "obj", None)):
        return lambda *args: operator.setitem(getattr(Frame.taking_over(frame), owner.name), *args)
    if is_frame(owner):
        if name not in Frame.METHODS.keys() - {"groupby"} or kwargs.get("inplace"):
            return None
        return lambda *args, **options: Frame.METHODS[name](dataframes.as_frame(owner), *args, **options)
    is_moving = rearranging.is_moving(function) and (owner is None or isinstance(owner, type))
    return _FUNCTIONS.get(function) or (
        functools.partial(rearranging.call_moving, function) if is_moving else None
    )


def _borrowing(table: Any, data: object) -> Any:
    """A table that holds copies, where pandas would share the memory of `data`."""

    def refuse() -> NoReturn:
        current_guards().trace.refuse(
            "this array shares memory with a table that was made with copy=False, and one of them is "
            "written to or both are kept. Pass copy=True"
        )

    columns = table.traced.values() if isinstance(table, Frame) else [table.values]
    lenders = (x for x in nested_leaves(data) if isinstance(x, Tracer) and x.shape)
    for lender, column in itertools.product(lenders, columns):
        column.buffer.may_alias(lender.buffer, refuse)
    return table


def _call_pandas(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    guards, name = current_guards(), dispatch.name_of(function)
    owner = bound_to(function)
    method, operands = getattr(function, "__name__", ""), (owner, *args, *kwargs.values())
    if (
        is_frame(owner)
        and method in ("dot", "__matmul__")
        and isinstance(args[0], Tracer)
        and args[0].ndim == 1
    ):
        return _product(owner, args[0])
    if (external := guards.externals.get(id(owner))) and method == "to_numpy" and not is_traced(args, kwargs):
        constant = guards.prologue.constant
        expression = f"{external.ref.name}.to_numpy(*{constant(args)}, **{constant(kwargs)})"
        return guards.read(external, expression, expression, lambda: function(*args, **kwargs))
    if traced := _traced_version(function, args, kwargs):
        require_guarded(operands, name)
        result = dispatch.call_either(function, traced, _whole(function), args, kwargs)
        is_borrowed = isinstance(function, type) and kwargs.get("copy") is False and isinstance(result, Table)
        return _borrowing(result.copy(), args[0] if args else kwargs.get("data")) if is_borrowed else result
    if plain_tables.is_pure_call(function, operands, kwargs) and all(map(plain_tables.is_guarded, operands)):
        return untraced.call_on_values(
            function, args, kwargs, "it has no traced version", True, plain_tables.as_constant
        )
    return _whole(function)(*args, **kwargs)


def _whole(function: Any) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = (
            tuple(map(with_callbacks, args)),
            {name: with_callbacks(x) for name, x in kwargs.items()},
        )
        owner = bound_to(function)
        for operand in nested_leaves([owner, args, kwargs]):
            plain_tables.guard_index(operand)
        changes = getattr(function, "__name__", "") in _IN_PLACE or kwargs.get("inplace")
        is_pure = (
            is_stateless(function)
            and not asks_the_time(args + tuple(kwargs.values()))
            and not untraced.sees_outside([owner, args, kwargs], changes)
        )
        why = "it has no traced version"
        return untraced.call_on_values(function, args, kwargs, why, is_pure, plain_tables.as_constant)

    return call


def _answer(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    package = package_of(function)
    if package == "operator" or function is iter:
        return _operate(function, args) if getattr(function, "__name__", None) else NotImplemented
    if package == "pandas":
        home = function.__globals__["__name__"] if inspect.isfunction(function) else ""
        if home.startswith("pandas.core.dtypes") and function not in _FUNCTIONS:
            return NotImplemented  # it only asks about types, and its source can be traced
        if module_of(function) in _ASK_TYPES and function.__name__.startswith("is_") and is_traced(args):
            return function(*map_nested(rearranging.with_dummies, args), **kwargs)
        return _call_pandas(function, args, kwargs)
    if package not in ("numpy", "scipy"):
        return NotImplemented
    if isinstance(function, np.ufunc) and is_traced(args) and any(map(is_series, args)):
        require_guarded(list(filter(is_series, args)), function.__name__)
        if not any(map(is_series, columns := list(map(as_column, args)))):
            return callee(function)(*columns, **kwargs)
    if any(function is x for x in _TAKE_VALUES) and any(map(is_frame, args)):
        return callee(function)(*(callee(x.to_numpy)() if is_frame(x) else x for x in args), **kwargs)
    return dataframes.call_numerical(function, args, kwargs) if Frame in map(type, args) else NotImplemented


PLUG_IN_CALLS.append(_answer)
