"""Where pandas enters a trace: a series that is read, and each call or operator that involves it."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jitgrad.frontend import untraced
from jitgrad.frontend.callbacks import with_callbacks
from jitgrad.frontend.labels import Labelled, labelled
from jitgrad.frontend.purity import asks_the_time, is_stateless, package_of
from jitgrad.guards.reads import current_guards
from jitgrad.libraries.pandas import dataframes, frame_methods, plain_tables
from jitgrad.libraries.pandas.columns import Column, is_frame, is_numeric_series, same_index
from jitgrad.libraries.pandas.dataframes import Frame
from jitgrad.tracer import dispatch
from jitgrad.tracer.array import Tracer
from jitgrad.tracer.containers import nested_leaves
from jitgrad.tracer.convert import is_traced
from jitgrad.tracer.errors import TraceError
from jitgrad.tracer.kinds import bound_to, class_module
from jitgrad.tracer.registry import PLUG_IN_CALLS, stands_in_for
from jitgrad.tracer.trace import callee

_TAKE_VALUES = (np.asarray, np.array, np.dot, np.matmul)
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
    prologue.require(prologue.call(same_index, f"{external.ref.name}.index", prologue.constant(series.index)))
    prologue.require(f"{external.ref.name}.name == {prologue.constant(series.name)}")
    return Column.of(
        series, guards.read(external, "values", f"{external.ref.name}.to_numpy()", series.to_numpy)
    )


def _is_pandas(value: object) -> bool:
    return class_module(type(value)).startswith("pandas") and not isinstance(value, type)


def _labels(frame: Any, axis: str) -> Any:
    guards, labels = current_guards(), getattr(frame, axis)
    if (external := guards.externals.get(id(frame))) is not None:
        prologue = guards.prologue
        prologue.require(prologue.call(same_index, f"{external.ref.name}.{axis}", prologue.constant(labels)))
    return labels


@labelled.register(pd.DataFrame)
def _labelled(frame: Any) -> Any:
    if not is_frame(frame) or not isinstance(values := callee(frame.to_numpy)(), Tracer):
        return frame
    index, columns = _labels(frame, "index"), _labels(frame, "columns")
    return Labelled(values, lambda x: dataframes.from_matrix(x, index, columns))


def _product(frame: Any, vector: Tracer) -> Column:
    index = _labels(frame, "index")
    return Column(callee(frame.to_numpy)() @ vector, lambda: index)


def _guard(operands: Sequence[object], name: str) -> None:
    """Before pandas' own code reads them."""
    if not all(plain_tables.is_guarded(x) for x in operands if not callable(x)):
        untraced.open_barrier(operands, name, f"it gives {name} data that cannot be guarded").close()


def _operate(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    name = function.__name__.strip("_")
    if not any(_is_pandas(x) or type(x) is Frame for x in operands):
        return NotImplemented
    if len(operands) == 2 and function is not operator.contains:
        a, b = operands
        if name[1:] in (*frame_methods.OPERATORS, "matmul") and name[0] == "i":
            if id(a) not in current_guards().externals:
                _guard([b], name)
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
    _guard([x for x in operands if _is_pandas(x)], f"pandas' {name}")
    result = function(*operands)
    return dispatch.lift(result) if type(result) is np.ndarray else result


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
    if traced := dataframes.traced_version(function, args, kwargs):
        _guard(operands, name)
        return dispatch.call_either(function, traced, _whole(function), args, kwargs)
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
        if inspect.isfunction(function) and function.__globals__["__name__"].startswith("pandas.core.dtypes"):
            return NotImplemented  # it only asks about types, and its source can be traced
        return _call_pandas(function, args, kwargs)
    if package not in ("numpy", "scipy"):
        return NotImplemented
    if any(function is x for x in _TAKE_VALUES) and any(map(is_frame, args)):
        return callee(function)(*(callee(x.to_numpy)() if is_frame(x) else x for x in args), **kwargs)
    return dataframes.call_numerical(function, args, kwargs) if Frame in map(type, args) else NotImplemented


PLUG_IN_CALLS.append(_answer)
