"""Mutable arrays on an immutable IR.

A `Buffer` holds the current version of an array's memory. A view is a buffer and a chain of lenses:
reading looks through them, and writing folds the new values back into a new version.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from jitgrad.capture.trace import active_trace
from jitgrad.ir.node import Node, Shape
from jitgrad.ir.views import Window, reshape, update, view


class Lens(Protocol):
    def read(self, base: Node) -> Node: ...

    def write(self, base: Node, values: Node) -> Node: ...


class Windowed(NamedTuple):
    window: Window
    shape: Shape

    def read(self, base: Node) -> Node:
        return view(base, self.window, self.shape)

    def write(self, base: Node, values: Node) -> Node:
        return update(base, values, self.window)


class Reshaped(NamedTuple):
    shape: Shape

    def read(self, base: Node) -> Node:
        return reshape(base, self.shape)

    def write(self, base: Node, values: Node) -> Node:
        return reshape(values, base.shape)


class Buffer:
    __slots__ = ("node", "trace")

    def __init__(self, node: Node) -> None:
        self.node, self.trace = node, active_trace.get()

    def read(self, lenses: Sequence[Lens]) -> Node:
        node = self.node
        for lens in lenses:
            node = lens.read(node)
        return node

    def write(self, lenses: Sequence[Lens], values: Node) -> None:
        bases = [self.node]
        for lens in lenses[:-1]:
            bases.append(lens.read(bases[-1]))
        for lens, base in zip(reversed(lenses), reversed(bases), strict=False):
            values = lens.write(base, values)
        self.node = values


def contiguous_strides(shape: Shape) -> tuple[int, ...]:
    """The strides, in elements, of a C-ordered array."""
    strides, step = [], 1
    for extent in reversed(shape):
        strides.append(step)
        step *= extent
    return tuple(reversed(strides))
