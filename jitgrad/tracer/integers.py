"""Products and powers of Python's integers. Those that might overflow are left to Python."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from jitgrad.ir.arithmetic import absolute, cast, is_all, not_equal, select
from jitgrad.ir.intervals import bounds, product
from jitgrad.ir.leaves import constant
from jitgrad.ir.node import ELEMENTWISE, INDEX, Node
from jitgrad.tracer.flow import Flow
from jitgrad.tracer.kinds import LARGEST_INTEGER

_LIMIT = float(LARGEST_INTEGER)


def overflows(flow: Flow, a: Node, b: Node) -> Node:
    """Whether the product is too large to trace."""
    low, high = product(bounds(a, flow.ranges), bounds(b, flow.ranges))
    if max(-low, high) <= _LIMIT:
        return constant(False)
    return absolute(cast(a, np.float64) * cast(b, np.float64)) > _LIMIT


def _times(flow: Flow, a: Node, b: Node) -> Node:
    if not is_all(failed := overflows(flow, a, b), False):
        flow.fail_if(failed)
    return a * b


def _power(flow: Flow, base: Node, exponent: Node) -> Node:
    low, high = bounds(exponent, flow.ranges)
    if 0 <= low == high <= 8:
        return functools.reduce(functools.partial(_times, flow), [base] * int(low), constant(1, INDEX))
    flow.fail_if(exponent < 0)  # Python's result would be a float
    if is_all(base, -1):
        return select(not_equal(exponent & 1, 0), base, 1)
    power = ELEMENTWISE["power"]
    flow.fail_if(power(absolute(cast(base, np.float64)), cast(exponent, np.float64)) > _LIMIT)
    return power(base, exponent)


def growing_operation(flow: Flow, function: Callable[..., Any], a: Node, b: Node) -> Node:
    """`a * b`, `a ** b` or `a << b`."""
    if function is operator.pow:
        return _power(flow, a, b)
    return _times(flow, a, b if function is operator.mul else _power(flow, constant(2, INDEX), b))
