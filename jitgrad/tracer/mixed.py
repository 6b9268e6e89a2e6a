"""Numbers whose type depends on the way that the program took, as after `y = 0 if c else x[i]`.

Such a tracer has one type that holds all its values. Its `others` give, for each type that it may really
have, the boolean that says so. Most uses come out the same for all of them, and cost nothing. Any other first
*settles* the type, as a branch would. An array has one dtype for all the steps of a rolled loop, so there
floats keep the type of the tracer.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from jitgrad.ir.arithmetic import cast, equal, floor, is_all
from jitgrad.ir.leaves import constant
from jitgrad.ir.node import BOOL, ELEMENTWISE, INDEX, Node
from jitgrad.tracer import array, convert
from jitgrad.tracer.containers import map_nested
from jitgrad.tracer.trace import current_trace, follow_user_line

Flags = dict[type, Node]

_DIVISIONS = (operator.truediv, operator.floordiv, operator.mod, np.floor_divide, np.remainder, np.fmod)
_EXACT_FOR_COMPLEX = (operator.add, operator.sub, operator.mul, operator.truediv, operator.neg)
_TAKE_THE_DTYPE = (np.array, np.asarray, np.atleast_1d, np.full, np.repeat, np.tile, np.where)
_WIDE = (np.dtype(float), INDEX, BOOL)


def is_mixed(value: Any) -> bool:
    return type(value) is array.Tracer and bool(value.others)


def may_wrap(value: Any) -> bool:
    """Whether it is held as a narrow integer, which overflows where its real type may not."""
    return is_mixed(value) and value.dtype.kind in "iu" and value.dtype != INDEX


def _type_of(value: Any) -> type:
    return value.python_type if type(value) is array.Tracer else type(value)


def _any(flags: Iterable[Node]) -> Node:
    return functools.reduce(operator.or_, flags, constant(False, BOOL))


def types_of(values: Iterable[Any]) -> list[type]:
    """All the types that these numbers may have."""
    return list(dict.fromkeys(cls for x in values for cls in (_type_of(x), *getattr(x, "others", ()))))


def has_type(value: Any, cls: type) -> Node:
    others: Flags = getattr(value, "others", {})
    return ~_any(others.values()) if _type_of(value) is cls else others.get(cls, constant(False, BOOL))


def marked(value: Any, flags: Iterable[tuple[type, Node]]) -> Any:
    """A number that is `value`, but has each of these types where its flag is true."""
    others = {cls: flag for cls, flag in flags if cls is not _type_of(value) and not is_all(flag, False)}
    if not others:
        return value
    result = array.Tracer(
        convert.as_node(value), value.kind if convert.is_traced(value) else array.Kind.of(value)
    )
    result.others = others
    return next((_as_type(result, cls) for cls, flag in others.items() if is_all(flag, True)), result)


def _as_type(value: array.Tracer, cls: type) -> array.Tracer:
    node, dtype = value.node, np.dtype(cls)
    if node.dtype.kind == "c" and dtype.kind != "c":
        node = ELEMENTWISE["real"](node)
    return array.Tracer(cast(node, dtype), array.Kind.of(cls(0)))


def _holds(flag: Node) -> bool:
    trace = current_trace()
    follow_user_line()
    return bool(trace.concrete(flag)) if trace.is_outer(flag) else trace.truth(flag)


def unmarked(value: Any) -> Any:
    return array.Tracer(value.node, value.kind) if is_mixed(value) else value


def settled(value: Any) -> Any:
    """`value` in the type that it really has."""
    if not is_mixed(value):
        return value
    return next((_as_type(value, cls) for cls, flag in value.others.items() if _holds(flag)), unmarked(value))


def _result_type(function: Callable[..., Any], operands: Sequence[Any], types: Sequence[type]) -> Any:
    """The type of a scalar result, the dtype of an array, or `None` for anything else, as for an error."""

    def sample(x: Any, cls: type) -> Any:
        if cls is np.ndarray:
            return np.ones(1, x.dtype)
        return cls(1) if type(x) is array.Tracer else x

    if not all(type(x) is array.Tracer or convert.is_plain_numeric(x) for x in operands):
        return None
    try:
        with np.errstate(all="ignore"):
            result = function(*map(sample, operands, types))
    except (TypeError, ValueError, ArithmeticError):
        return None
    return None if type(result) is tuple else result.dtype if type(result) is np.ndarray else type(result)


def _serves_for(function: Callable[..., Any], ours: Any, theirs: Any) -> bool:
    """Whether a result that is computed in the type `ours` has the value that it would have in `theirs`."""
    if ours is None or theirs is None:
        return False
    held, wanted = np.dtype(ours), np.dtype(theirs)
    if held == wanted:
        return True
    if (wanted.kind in "biu" and wanted != INDEX) or function is np.reciprocal:
        return False
    is_real = held.kind == "f" and wanted.kind != "c"
    if not is_real and not (held.kind == "c" and function in _EXACT_FOR_COMPLEX):
        return False
    is_exact = isinstance(ours, type) and held in (float, complex) and wanted in (int, float)
    return is_exact or bool(current_trace().flow.loops)


def _is_singular(function: Callable[..., Any], operands: Sequence[Any]) -> Node:
    """Whether Python's numbers, or integers, part from NumPy's floats at these operands."""
    if function in _DIVISIONS:
        return equal(convert.as_node(operands[1]), 0)
    if function is not operator.pow or convert.result_type(*operands).kind == "c":
        return constant(False, BOOL)
    base, exponent = (convert.as_node(x, float) for x in operands)
    return (equal(base, 0) & (exponent < 0)) | ((base < 0) & (floor(exponent) < exponent))


def operate(function: Callable[..., Any], operands: Sequence[Any], run: Callable[..., Any]) -> Any:
    """`run(*operands)`, which is the traced form of the operator or ufunc `function`."""
    ours, flags = _result_type(function, operands, [_type_of(x) for x in operands]), Flags()
    for types in itertools.product(*(types_of([x]) for x in operands)):
        theirs = _result_type(function, operands, types)
        if not _serves_for(function, ours, theirs):
            return run(*map(settled, operands))
        if isinstance(theirs, type) and theirs is not ours:
            flag = functools.reduce(operator.and_, map(has_type, operands, types))
            flags[theirs] = flags[theirs] | flag if theirs in flags else flag
    if flags and current_trace().rarely(_any(flags.values()) & _is_singular(function, operands)):
        return run(*map(settled, operands))
    return marked(run(*map(unmarked, operands)), flags.items())


def _types_matter(function: Any, args: Any, tracers: Sequence[array.Tracer]) -> bool:
    dtypes = {x.dtype for x in tracers} | {np.dtype(cls) for x in tracers for cls in x.others}
    if current_trace().flow.loops:
        return any(map(may_wrap, tracers))
    if not dtypes.issubset(_WIDE):
        return True
    is_listed = any(type(x) in (list, tuple) and any(map(is_mixed, convert.tracers_in(x))) for x in args)
    if not is_listed and not any(function is x for x in _TAKE_THE_DTYPE):
        return False
    are_whole = [
        _any(flag for cls, flag in x.others.items() if np.dtype(cls).kind != "f")
        for x in tracers
        if x.dtype.kind == "f"
    ]
    return bool(are_whole) and _holds(functools.reduce(operator.and_, are_whole))


def arguments(function: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
    """The arguments of a library function, settled if their types could change its result."""
    tracers = list(convert.tracers_in((args, kwargs)))
    if any(x.others for x in tracers) and _types_matter(function, args, tracers):
        return map_nested(settled, (args, kwargs))
    return args, kwargs
