"""Long lists of numbers, which enter a program as one array and not as a scalar for each item."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jitgrad.ir.arithmetic import cast
from jitgrad.ir.node import INDEX, Node
from jitgrad.ir.views import Walk, view
from jitgrad.tracer.array import Kind, Tracer
from jitgrad.tracer.kinds import LARGEST_INTEGER, is_numeric
from jitgrad.tracer.rows import Row, row_of
from jitgrad.tracer.trace import current_trace

_SEQUENCES = {list, tuple}
_DEEPEST = 32  # a list may hold itself

# The type of all the numbers, or else of each one, where Python's integers and floats are mixed.
Types = type | list[type]


def _flattened(nest: Sequence[Any], ndim: int) -> tuple[Sequence[Any], list[int]]:
    """The items and the shape of `ndim` even levels. There are no items if the levels are not even."""
    shape, items = [len(nest)], nest
    for _ in range(ndim - 1):
        if not set(map(type, items)) <= _SEQUENCES or len(lengths := set(map(len, items))) != 1:
            return (), shape
        shape.append(lengths.pop())
        items = list(itertools.chain.from_iterable(items))
    return items, shape


def first_number(nest: Any) -> tuple[Types, int] | None:
    """The types and the depth of the numbers in nested lists and tuples, if they start with one."""
    first, depth = nest, 0
    while type(first) in _SEQUENCES and first and depth < _DEEPEST:
        first, depth = first[0], depth + 1
    if depth and set(types := list(map(type, _flattened(nest, depth)[0]))) == {int, float}:
        return types, depth
    is_number = type(first) in (int, float, complex) or (
        isinstance(first, np.number) and is_numeric(first.dtype)
    )
    return (type(first), depth) if is_number else None


def packed(nest: Sequence[Any], types: Types, ndim: int) -> NDArray[Any] | None:
    """`nest` as an array, if it has `ndim` even levels, and below them only numbers of those very types."""
    items, shape = _flattened(nest, ndim)
    if isinstance(types, list):
        is_alike, integers = list(map(type, items)) == types, [x for x in items if type(x) is int]
    else:
        is_alike, integers = set(map(type, items)) == {types}, list(items if types is int else ())
    if not is_alike or (integers and not -LARGEST_INTEGER < min(integers) <= max(integers) < LARGEST_INTEGER):
        return None
    return np.array(items, float if isinstance(types, list) else types).reshape(shape)


def unpacked(whole: Tracer, types: Types) -> list[Any]:
    """`whole.tolist()`, in a form that becomes `whole` again, at no cost, when it is made an array."""
    kind = Kind.SCALAR if isinstance(types, type) and issubclass(types, np.generic) else Kind.PYTHON
    is_cast = np.reshape([x is int for x in types], whole.shape) if isinstance(types, list) else False
    items, is_cast = np.empty(whole.shape, object), np.broadcast_to(is_cast, whole.shape)
    for place in np.ndindex(whole.shape[1:]):
        column = Tracer(view(whole.node, [Walk(0), *(Walk(None, n) for n in place)], whole.shape[:1]))
        column.buffer.serial = whole.buffer.serial
        for n in range(len(column)):
            item = row_of(column, n, kind)
            items[(n, *place)] = Tracer(cast(item.node, INDEX), kind) if is_cast[(n, *place)] else item
        _note_stacks(column.node, is_cast[(slice(None), *place)])
    if whole.ndim > 1:
        _note_stacks(whole.node, is_cast)
    return items.tolist()


def _note_stacks(stack: Node, is_cast: NDArray[np.bool]) -> Node:
    """Gives the array that NumPy makes of this part of the list."""
    made = cast(stack, INDEX) if is_cast.all() else stack
    if stack.ndim:
        rows = tuple(_note_stacks(Row(n).read(stack), is_cast[n]) for n in range(stack.shape[0]))
        current_trace().stacks[rows] = made
    return made
