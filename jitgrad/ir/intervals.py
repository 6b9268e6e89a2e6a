"""Bounds on integers that are computed from step numbers. They size inner loops and remove index checks."""

from __future__ import annotations

import bisect
import functools
import math
from collections.abc import Mapping
from typing import Any

from jitgrad.ir.addresses import linear
from jitgrad.ir.extents import capacity, is_empty, least, most, typical
from jitgrad.ir.leaves import CONSTANT, EXTENT, IOTA, constant_array
from jitgrad.ir.node import BOOL, INDEX, Node

Interval = tuple[float, float]

UNBOUNDED: Interval = (-math.inf, math.inf)
LONGEST = 2**50  # steps, which would take weeks
_DEEPEST = 8
_OF_TWO = ("add", "subtract", "multiply", "minimum", "maximum", "select", "remainder", "floor_divide")


def _lower(a: Any, b: Any) -> Any:
    """A bound below both. Ends may be extents, which are not compared, since that would leave a guard."""
    return a if least(b - a) >= 0 else b if least(a - b) >= 0 else min(least(a), least(b))


def _higher(a: Any, b: Any) -> Any:
    return -_lower(-a, -b)


def _tighter(a: Any, b: Any) -> Any:
    """Of two upper bounds, each of which holds."""
    return min(a, b, key=typical)


def product(a: Interval, b: Interval) -> Interval:
    corners = [0 if 0 in {x, y} else x * y for x in a for y in b]
    return functools.reduce(_lower, corners), functools.reduce(_higher, corners)


def _of_operation(name: str, a: Interval, b: Interval) -> Interval:
    if name == "add":
        return a[0] + b[0], a[1] + b[1]
    if name == "subtract":
        return a[0] - b[1], a[1] - b[0]
    if name == "multiply":
        return product(a, b)
    if name in ("minimum", "maximum", "select"):
        low = -_tighter(-a[0], -b[0]) if name == "maximum" else _lower(a[0], b[0])
        high = _tighter(a[1], b[1]) if name == "minimum" else _higher(a[1], b[1])
        return low, high
    if name == "remainder" and b[0] > 0:
        return 0, b[1] - 1
    if name == "floor_divide" and b[0] == b[1] > 0 and most(a[1] - a[0]) < math.inf:
        return a[0] // b[0], a[1] // b[0]
    return UNBOUNDED


def bounds(node: Node, known: Mapping[Node, Interval], depth: int = _DEEPEST) -> Interval:
    """The least and the greatest value that an element of `node` can have, given those of some nodes."""
    if node in known:
        return known[node]
    if node.dtype == BOOL:
        return 0, 1
    if node.dtype != INDEX or not depth or is_empty(node.shape):
        return UNBOUNDED
    if node.op is CONSTANT:
        return int(constant_array(node).min()), int(constant_array(node).max())
    if node.op is IOTA:
        return 0, capacity(node.size) - 1
    if node.op is EXTENT:
        return node.attrs, node.attrs
    name = node.op.name
    if name in ("view", "reshape", "cast") or (name == "reduce" and node.attrs[0].name.endswith("imum")):
        return bounds(node.args[0], known, depth - 1)
    if name == "gather":  # out of range, it reads zero
        low, high = bounds(node.args[0], known, depth - 1)
        return _lower(low, 0), _higher(high, 0)
    if name == "negative":
        return product((-1, -1), bounds(node.args[0], known, depth - 1))
    if name not in _OF_TWO:
        return UNBOUNDED
    low, high = _of_operation(name, *(bounds(x, known, depth - 1) for x in node.args[-2:]))
    if name in ("add", "subtract") and depth == _DEEPEST and (form := linear(node)) is not None:
        terms = [product((n, n), bounds(x, known, depth - 1)) for x, n in form.terms.items()]
        low = -_tighter(-low, -form.offset - sum(term[0] for term in terms))
        high = _tighter(high, form.offset + sum(term[1] for term in terms))
    return (low, high) if max(most(-low), most(high)) < 2**63 else UNBOUNDED  # beyond that it wraps around


def steps_until_false(test: Node, position: Node) -> int | None:
    """How many steps a loop takes that goes on while `test` holds, if that depends on `position` alone."""
    last = bisect.bisect_left(range(LONGEST), True, key=lambda n: not decided(test, {position: (0, n)}))
    return last + 1 if decided(test, {position: (last, last)}) is False else None


def decided(test: Node, known: Mapping[Node, Interval], depth: int = _DEEPEST) -> bool | None:
    """The value of a boolean scalar, if the bounds settle it."""
    name = test.op.name
    if test.op is CONSTANT:
        return bool(constant_array(test))
    if depth and name in ("invert", "bitwise_or", "bitwise_and"):
        parts = [decided(x, known, depth - 1) for x in test.args]
        if name == "invert":
            return None if parts[0] is None else not parts[0]
        absorbing = name == "bitwise_or"
        if absorbing in parts:
            return absorbing
        return None if None in parts else not absorbing
    if name not in ("less", "less_equal", "equal", "not_equal") or test.args[0].dtype != INDEX:
        return None
    low, high = bounds(test.args[0] - test.args[1], known)
    low, high = least(low), most(high)
    if math.isinf(low) and math.isinf(high):
        return None
    outcomes = {bool(test.op.reference(x, 0)) for x in (low, high, min(max(0, low), high))}  # type: ignore[attr-defined]
    return outcomes.pop() if len(outcomes) == 1 else None
