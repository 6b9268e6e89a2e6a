"""Between a list of like values and the one array of which they are the rows."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from jitgrad.ir.leaves import constant
from jitgrad.ir.node import DType, Node
from jitgrad.ir.views import Walk, concatenate, reshape, slice_axis, update, view
from jitgrad.tracer.array import Kind, Tracer
from jitgrad.tracer.convert import as_node


class Row(NamedTuple):
    """The lens of one row."""

    number: int

    def read(self, base: Node) -> Node:
        return view(base, [Walk(None, self.number), *map(Walk, range(base.ndim - 1))], base.shape[1:])

    def write(self, base: Node, values: Node) -> Node:
        return update(base, values, [Walk(None, self.number), *map(Walk, range(values.ndim))])


def row_of(stack: Tracer, number: int, kind: Kind) -> Tracer:
    """A view, even if it is a scalar, so that `spans` can tell where it came from."""
    row = stack.through(Row(number), stack.shape[1:], stack.steps[1:])
    row.kind = kind
    return row


@dataclass(slots=True)
class Span:
    """A value and, if it is a row of a stack, the rows after it up to `stop`."""

    first: Any
    start: int | None = None
    stop: int | None = None

    def rows(self) -> list[Node]:
        if self.start is None or self.stop is None:
            return [self.first.node]
        return [self.first.buffer.read([Row(number)]) for number in range(self.start, self.stop)]

    def node(self, dtype: DType) -> Node:
        if self.start is None or self.stop is None:
            node = as_node(self.first, dtype)
            return reshape(node, (1, *node.shape))
        return as_node(slice_axis(self.first.buffer.read(()), 0, slice(self.start, self.stop)), dtype)


def spans(values: Iterable[Any]) -> list[Span]:
    found = [Span(None)]
    for value in values:
        if type(value) is not Tracer or len(value.lenses) != 1 or type(row := value.lenses[0]) is not Row:
            found.append(Span(value))
        elif (last := found[-1]).stop == row.number and last.first.buffer is value.buffer:
            last.stop = row.number + 1
        else:
            found.append(Span(value, row.number, row.number + 1))
    return found[1:]


def stack_of(parts: Sequence[Span], dtype: DType) -> Node:
    """Numbers or arrays of one shape, along a new axis."""
    if not any(isinstance(part.first, Tracer) for part in parts):
        return constant([part.first for part in parts], dtype)
    return concatenate([part.node(dtype) for part in parts], 0)
