"""Long lists of like numbers, which enter a program as one array and not as a scalar for each item."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jitgrad.capture.array import Kind, Tracer
from jitgrad.capture.control.rows import Row, row_of
from jitgrad.capture.convert import is_numeric
from jitgrad.capture.kinds import LARGEST_INTEGER
from jitgrad.capture.trace import current_trace
from jitgrad.ir.node import Node
from jitgrad.ir.views import Walk, view

_SEQUENCES = {list, tuple}
_DEEPEST = 32  # a list may hold itself


def first_number(nest: Any) -> tuple[type, int] | None:
    """The type and the depth of the number that nested lists and tuples start with, if they do."""
    depth = 0
    while type(nest) in _SEQUENCES and nest and depth < _DEEPEST:
        nest, depth = nest[0], depth + 1
    is_number = type(nest) in (int, float, complex) or (
        isinstance(nest, np.number) and is_numeric(nest.dtype)
    )
    return (type(nest), depth) if is_number else None


def packed(nest: Sequence[Any], number: type, ndim: int) -> NDArray[Any] | None:
    """`nest` as an array, if it has `ndim` even levels, and below them only numbers of that very type."""
    shape, items = [len(nest)], nest
    for _ in range(ndim - 1):
        if not set(map(type, items)) <= _SEQUENCES or len(lengths := set(map(len, items))) != 1:
            return None
        shape.append(lengths.pop())
        items = list(itertools.chain.from_iterable(items))
    if set(map(type, items)) != {number}:
        return None
    if number is int and not -LARGEST_INTEGER < min(items) <= max(items) < LARGEST_INTEGER:
        return None
    return np.array(items, number).reshape(shape)


def unpacked(whole: Tracer, number: type) -> list[Any]:
    """`whole.tolist()`, in a form that becomes `whole` again, at no cost, when it is made an array."""
    kind = Kind.SCALAR if issubclass(number, np.generic) else Kind.PYTHON
    items = np.empty(whole.shape, object)
    for place in np.ndindex(whole.shape[1:]):
        column = Tracer(view(whole.node, [Walk(0), *(Walk(None, n) for n in place)], whole.shape[:1]))
        column.buffer.serial = whole.buffer.serial
        for n in range(len(column)):
            items[(n, *place)] = row_of(column, n, kind)
    _note_stacks(whole.node)
    return items.tolist()


def _note_stacks(stack: Node) -> None:
    rows = tuple(Row(n).read(stack) for n in range(stack.shape[0]))
    current_trace().stacks[rows] = stack
    for row in rows if stack.ndim > 1 else ():
        _note_stacks(row)
