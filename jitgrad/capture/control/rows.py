"""Between a list of like values and the one array of which they are the rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from jitgrad.capture.array import Kind, Tracer
from jitgrad.capture.convert import as_node
from jitgrad.capture.storage import Buffer, Windowed
from jitgrad.ir.leaves import constant
from jitgrad.ir.node import DType, Node
from jitgrad.ir.views import Walk, concatenate, reshape, slice_axis


def row_of(stack: Tracer, index: int, kind: Kind) -> Tracer:
    """A view, even if it is a scalar, so that `stack_of` can tell where it came from."""
    shape = stack.shape[1:]
    row = stack.through(
        Windowed((Walk(None, index), *map(Walk, range(len(shape)))), shape), shape, stack.steps[1:]
    )
    row.kind = kind
    return row


def _place_in_stack(value: Any) -> tuple[Buffer, int] | None:
    """The memory of which `value` is a whole row, and which row."""
    if type(value) is not Tracer or len(value.lenses) != 1 or type(lens := value.lenses[0]) is not Windowed:
        return None
    first, *rest = lens.window or [Walk(0)]
    is_row = first.axis is None and not lens.offsets and value.shape == value.buffer.node.shape[1:]
    return (value.buffer, first.start) if is_row and rest == [*map(Walk, range(value.ndim))] else None


def stack_of(values: Sequence[Any], dtype: DType) -> Node:
    """Numbers or arrays of one shape, along a new axis. Rows that follow one another are taken at once."""
    if Tracer not in map(type, values):
        return constant(values, dtype)
    spans: list[list[Any]] = []  # a value, or a buffer with its first row and the one after its last
    for value in values:
        if (place := _place_in_stack(value)) is None or value.dtype != dtype:
            spans.append([value])
        elif spans and len(spans[-1]) == 3 and (spans[-1][0], spans[-1][2]) == place:
            spans[-1][2] += 1
        else:
            spans.append([*place, place[1] + 1])
    pieces = [
        slice_axis(x.read(()), 0, range(*rows)) if rows else reshape(as_node(x, dtype), (1, *np.shape(x)))
        for x, *rows in spans
    ]
    return concatenate(pieces, 0)
