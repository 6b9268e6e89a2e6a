"""Mutable arrays on an immutable IR.

A `Buffer` holds the current version of an array's memory. A view is a buffer and a chain of lenses:
reading looks through them, and writing folds the new values back into a new version.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from jitgrad.ir.addresses import window_indices
from jitgrad.ir.indexing import gather, put
from jitgrad.ir.node import Node, Shape, next_serial
from jitgrad.ir.padding import padded, unpadded
from jitgrad.ir.views import Window, compose, full, reshape, update, view
from jitgrad.tracer.trace import active_trace


class Lens(Protocol):
    def read(self, base: Node) -> Node: ...

    def write(self, base: Node, values: Node) -> Node: ...


class Windowed(NamedTuple):
    """A window, moved along some axes of the base by traced `offsets` that keep it in range."""

    window: Window
    shape: Shape
    offsets: tuple[tuple[int, Node], ...] = ()

    def _indices(self) -> list[Node]:
        indices = window_indices(self.window, self.shape)
        for axis, offset in self.offsets:
            indices[axis] += offset
        return indices

    def read(self, base: Node) -> Node:
        return gather(base, self._indices()) if self.offsets else view(base, self.window, self.shape)

    def write(self, base: Node, values: Node) -> Node:
        return put(base, values, self._indices()) if self.offsets else update(base, values, self.window)

    def then(self, other: Windowed) -> Windowed:
        """The one lens that equals looking through this one, and at the result through `other`."""
        moved = [
            (axis, offset * walk.step)
            for axis, walk in enumerate(self.window)
            for place, offset in other.offsets
            if walk.axis == place
        ]
        return Windowed(compose(self.window, other.window), other.shape, (*self.offsets, *moved))


class Reshaped(NamedTuple):
    shape: Shape

    def read(self, base: Node) -> Node:
        return reshape(base, self.shape)

    def write(self, base: Node, values: Node) -> Node:
        return reshape(values, base.shape)


class Padded(NamedTuple):
    """An array whose shape may move, with zeros behind it up to a shape that does not."""

    shape: Shape

    def read(self, base: Node) -> Node:
        return padded(base, self.shape)

    def write(self, base: Node, values: Node) -> Node:
        return unpadded(values, base.shape)


class Buffer:
    """After a merged branch or a rolled loop, it may or may not be the same memory as its `aliases`.

    A write to it then invalidates them, and using an invalid buffer calls the fault that it was marked with.
    """

    __slots__ = (
        "__weakref__",
        "_aliases",
        "invalid",
        "node",
        "on_gpu",
        "on_read",
        "on_write",
        "serial",
        "trace",
    )

    def __init__(self, node: Node) -> None:
        self.node, self.trace, self.serial = node, active_trace.get(), next_serial()
        self._aliases: dict[weakref.ref[Buffer], Callable[[], None]] = {}
        self.invalid: Callable[[], None] | None = None
        self.on_gpu: bool | None = None  # if that is not just where the inputs that it comes of are
        self.on_read: Callable[[], None] | None = None
        self.on_write: Callable[[], None] | None = None

    @property
    def aliases(self) -> dict[Buffer, Callable[[], None]]:
        return {alias: fault for weak, fault in self._aliases.copy().items() if (alias := weak()) is not None}

    def family(self) -> set[Buffer]:
        return {self, *self.aliases}

    def may_alias(self, other: Buffer, fault: Callable[[], None]) -> None:
        for one, alias in ((self, other), (other, self)):
            # The callback of a `WeakKeyDictionary` is Python code, which would swallow a Ctrl-C.
            one._aliases[weakref.ref(alias, one._aliases.pop)] = fault

    def replace(self, node: Node) -> None:
        if self.trace and self.serial < self.trace.flow.read_only_since:
            self.trace.flow.note_effect()
        for snapshot in self.trace.flow.snapshots if self.trace else ():
            snapshot.note(self)
        self.node = node

    def invalidate(self, fault: Callable[[], None]) -> None:
        self.replace(full(self.node.shape, 0, self.node.dtype))
        self.invalid = fault

    def read(self, lenses: Sequence[Lens]) -> Node:
        if self.invalid:
            self.invalid()
        if self.on_read:
            self.on_read()
        node = self.node
        for lens in lenses:
            node = lens.read(node)
        return node

    def write(self, lenses: Sequence[Lens], values: Node) -> None:
        if self.on_write:
            self.on_write()
        bases = [self.read(())]
        for lens in lenses[:-1]:
            bases.append(lens.read(bases[-1]))
        for lens, base in zip(reversed(lenses), reversed(bases), strict=False):
            values = lens.write(base, values)
        self.replace(values)
        for alias, fault in self.aliases.items():
            alias.invalidate(fault)
