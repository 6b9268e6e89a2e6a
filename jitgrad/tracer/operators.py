"""Python's operators on tracers: NumPy's ufuncs, or between Python numbers, Python's own arithmetic."""

from __future__ import annotations

import errno
import functools
import operator
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jitgrad.ir.arithmetic import absolute, equal, floor, is_all
from jitgrad.ir.intervals import bounds
from jitgrad.ir.node import BOOL, INDEX, DType, Node
from jitgrad.tracer import convert, dispatch, mixed
from jitgrad.tracer.array import Kind, Tracer
from jitgrad.tracer.containers import map_nested
from jitgrad.tracer.exactness import ordering
from jitgrad.tracer.integers import growing_operation, overflows
from jitgrad.tracer.kinds import is_user_class
from jitgrad.tracer.lengths import as_integers
from jitgrad.tracer.stand_in import ArrayStandIn, StandIn
from jitgrad.tracer.trace import callee, check, current_trace
from jitgrad.tracer.ufuncs import COMPARISONS

OPERATORS: dict[Any, np.ufunc] = {
    operator.add: np.add,
    operator.sub: np.subtract,
    operator.mul: np.multiply,
    operator.truediv: np.divide,
    operator.floordiv: np.floor_divide,
    operator.mod: np.remainder,
    operator.pow: np.power,
    operator.matmul: np.matmul,
    operator.and_: np.bitwise_and,
    operator.or_: np.bitwise_or,
    operator.xor: np.bitwise_xor,
    operator.lshift: np.left_shift,
    operator.rshift: np.right_shift,
    operator.lt: np.less,
    operator.le: np.less_equal,
    operator.gt: np.greater,
    operator.ge: np.greater_equal,
    operator.eq: np.equal,
    operator.ne: np.not_equal,
    operator.neg: np.negative,
    operator.pos: np.positive,
    operator.abs: np.absolute,
    operator.invert: np.invert,
    divmod: np.divmod,
}


def is_operand(value: Any) -> bool:
    """Whether an operator on a tracer handles `value`, rather than leaving the operation to it."""
    if isinstance(value, Tracer | int | float | complex | list | tuple | range | np.ndarray | np.generic):
        return True
    cls = type(value)
    if getattr(cls, "__array_ufunc__", True) is None:
        return False
    if not hasattr(cls, "__array_ufunc__") and getattr(cls, "__array_priority__", 0) > 0:
        return False
    return any(hasattr(cls, name) for name in ("__array__", "__array_ufunc__", "__cuda_array_interface__"))


def overrides_ufuncs(value: object) -> bool:
    """Whether NumPy would hand a ufunc over to the user's code for it."""
    cls = value.original_class() if isinstance(value, StandIn) else type(value)
    return hasattr(cls, "__array_ufunc__") and is_user_class(cls)


def _python_power_type(base: Node, exponent: Node) -> DType:
    """Unlike NumPy, Python refuses a negative power of zero, and gives complex roots of negative numbers."""
    if not is_all(is_negative := exponent < 0, False):
        check(is_negative & equal(base, 0), lambda _: ZeroDivisionError("zero to a negative power"))
    is_complex = current_trace().rarely((floor(exponent) < exponent) & (base < 0))
    return np.dtype(complex if is_complex else float)


def _check_overflow(base: Node, exponent: Node, power: Node) -> None:
    is_ordinary = (absolute(base) < np.inf) & (absolute(exponent) < np.inf)
    overflowed = is_ordinary & equal(absolute(power), np.inf)
    check(overflowed, lambda _: OverflowError(errno.ERANGE, os.strerror(errno.ERANGE)))


def _may_be_rounded(value: Any) -> bool:
    """Whether it is an integer that no float may equal. Python compares the two exactly."""
    if isinstance(value, Tracer) and value.dtype == INDEX:
        low, high = bounds(value.node, current_trace().flow.ranges)
        return max(-low, high) > 2**53
    return type(value) is int and 2**53 < abs(value) < 2**63


def python_arithmetic(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """An operator on Python numbers, whose result is again a Python number."""
    dtype = convert.result_type(*operands)
    if OPERATORS[function] in COMPARISONS and dtype.kind == "f" and any(map(_may_be_rounded, operands)):
        operands = [convert.wrap(ordering(*map(convert.as_node, operands))), 0.0]
    if dtype.kind in "bi" and function in (operator.mul, operator.pow, operator.lshift):
        trace, nodes = current_trace(), [convert.as_node(x, INDEX) for x in operands]
        is_product = function is operator.mul and not all(map(trace.is_constant, nodes))
        if is_product and not trace.rarely(overflows(trace.flow, *nodes)):
            return Tracer(nodes[0] * nodes[1], Kind.PYTHON)
        if all(map(trace.is_outer, nodes)):
            return as_integers(function(*dispatch.sized(operands)))  # Python's integers do not overflow
        return Tracer(growing_operation(trace.flow, function, *nodes), Kind.PYTHON)
    if dtype == BOOL and function not in (operator.and_, operator.or_, operator.xor):
        dtype = INDEX
    if function in (operator.truediv, operator.floordiv, operator.mod, divmod):
        check(equal(convert.as_node(operands[1], dtype), 0), lambda _: ZeroDivisionError("division by zero"))
    if function is operator.pow and dtype.kind == "f":
        dtype = _python_power_type(*(convert.as_node(x, dtype) for x in operands))
    arrays = [convert.asarray(x, dtype) for x in operands]
    with np.errstate(all="ignore"):  # Python has its own errors
        results = dispatch.call(OPERATORS[function], *arrays)
    if function is operator.pow and dtype.kind == "f":
        _check_overflow(*(x.node for x in (*arrays, results)))
    return map_nested(lambda x: Tracer(x.node, Kind.PYTHON), results)


def call_operator(function: Callable[..., Any], *operands: Any, in_place: bool = False) -> Any:
    """A Python operator, of which at least one operand is a tracer."""
    is_simple = {Tracer, int, float}.issuperset(map(type, operands))
    if not is_simple and any(isinstance(x, ArrayStandIn) for x in operands) and not in_place:
        return NotImplemented
    if not is_simple and not all(map(is_operand, operands)):
        if function in (operator.eq, operator.ne) and any(x is None for x in operands):
            shape = next(x.shape for x in operands if x is not None)
            return dispatch.lift(np.full(shape, function is operator.ne)[()])
        return NotImplemented
    if not is_simple and any(map(overrides_ufuncs, operands)):
        return callee(OPERATORS[function])(*operands, **({"out": operands[:1]} if in_place else {}))
    if any(map(mixed.is_mixed, operands)):
        return mixed.operate(
            function, operands, functools.partial(call_operator, function, in_place=in_place)
        )
    if function is operator.mul and any(isinstance(x, list | tuple) for x in operands):
        count = next(x for x in operands if isinstance(x, Tracer))
        if count.kind is not Kind.ARRAY and count.dtype.kind in "iu":
            return function(*(int(x) if x is count else x for x in operands))
    ufunc = OPERATORS[function]
    if in_place:
        return dispatch.call(ufunc, *operands, out=operands[:1])
    if all(map(convert.is_weak, operands)):
        return python_arithmetic(function, operands)
    return dispatch.call(ufunc, *operands)
