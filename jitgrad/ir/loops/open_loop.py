"""The parts of a loop that is open: its operands, their binders, and its body."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Self

from jitgrad.ir.addresses import row_at
from jitgrad.ir.arithmetic import cast, is_all, maximum, minimum, select
from jitgrad.ir.graph import rebuilt, substitute
from jitgrad.ir.leaves import CONSTANT, EXTENT, IOTA, constant, variable
from jitgrad.ir.node import INDEX, Node, next_serial
from jitgrad.ir.ranges import is_of_positions
from jitgrad.ir.views import (
    VIEW,
    full,
    keep_axes,
    narrow,
    positions,
    spread,
    uniform_value,
    varying_axes,
    view,
)


class OpenLoop:
    """What a pass may read and change of a loop. `builder.Loop` adds opening and closing."""

    def __init__(
        self,
        count: Node | int,
        length: int,
        *,
        reverse: bool = False,
        exits: bool = False,
        since: int | None = None,
    ) -> None:
        self.count = count if isinstance(count, Node) else constant(count, INDEX)
        self.length, self.reverse, self.exits = length, reverse, exits
        self.position = variable((), INDEX)
        self.starts: dict[Node, Node] = {}
        self.next: dict[Node, Node] = {}
        self.rows: list[Node] = []
        self.unfilled: frozenset[int] = frozenset()
        self.slices: dict[Node, Node] = {}
        self.invariants: dict[Node, Node] = {}
        self._begun = next_serial() if since is None else since

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin.starts, twin.next, twin.rows = dict(self.starts), dict(self.next), list(self.rows)
        twin.slices, twin.invariants = dict(self.slices), dict(self.invariants)
        return twin

    @property
    def operands(self) -> dict[Node, Node]:
        return {**self.starts, **self.slices, **self.invariants}

    @property
    def outputs(self) -> list[Node]:
        return [*(self.next[carry] for carry in self.starts), *self.rows]

    @outputs.setter
    def outputs(self, nodes: Sequence[Node]) -> None:
        self.next, self.rows = dict(zip(self.starts, nodes, strict=False)), list(nodes[len(self.starts) :])

    @property
    def most_steps(self) -> Node:
        """The number of steps, unless the loop exits early."""
        count = self.count
        if count.op is cast and count.args[0].dtype.kind == "b" and self.length:
            return count
        if count.op is minimum and count.args[0].op is maximum:
            clipped = is_all(count.args[0].args[1], 0) and is_all(count.args[1], self.length)
            if clipped:  # as the count of an adjoint is
                return count
        if count.op is CONSTANT and type(self.length) is int:
            return constant(min(max(int(uniform_value(count)), 0), self.length), INDEX)
        return minimum(maximum(count, 0), self.length)

    @property
    def first_position(self) -> Node:
        return self.most_steps - 1 if self.reverse else constant(0, INDEX)

    @property
    def is_full(self) -> bool:
        """Whether it is known to take all `length` steps."""
        return not self.exits and is_all(self.most_steps, self.length)

    def carry(self, start: Node) -> Node:
        """A new carry, which stays as it is until it is given a `next`."""
        binder = variable(start.shape, start.dtype)
        self.starts[binder], self.next[binder] = start, binder
        return binder

    def drop(self, carry: Node) -> None:
        del self.starts[carry], self.next[carry]

    def record(self, rows: Sequence[Node]) -> None:
        """Add rows whose stacks nothing reads where no step ran."""
        self.unfilled |= {*range(len(self.rows), len(self.rows) + len(rows))}
        self.rows += rows

    def drop_rows(self) -> None:
        self.rows, self.unfilled = [], frozenset()

    @property
    def filled(self) -> list[Node]:
        """The rows whose stacks hold zeros where no step ran."""
        return [row for number, row in enumerate(self.rows) if number not in self.unfilled]

    def slice(self, array: Node) -> Node:
        """`array[position]`. A broadcast stays one."""
        varying, shape = varying_axes(array), array.shape[1:]
        if not self.length or not array.size:
            return full(shape, 0, array.dtype)
        if 0 not in varying or self.length == 1:
            return self.invariant(keep_axes(array, range(1, array.ndim)))
        axes = sorted(varying)
        core = keep_axes(narrow(array, 0, 0, self.length), axes)
        return spread(_bound(self.slices, core, core.shape[1:]), [axis - 1 for axis in axes[1:]], shape)

    def invariant(self, outer: Node) -> Node:
        """`outer`, as the body sees it. Views, numbers and counters cost nothing, and are made inside."""
        if outer.op is VIEW:
            return view(self.invariant(outer.args[0]), outer.attrs, outer.shape)
        if is_of_positions(outer):  # and the body has to see the range of a padded slice
            return rebuilt(outer, tuple(map(self.invariant, outer.args)))
        return outer if is_free(outer) else _bound(self.invariants, outer, outer.shape)

    def replace(self, replaced: Mapping[Node, Node]) -> None:
        """Substitute throughout a body that mentions no outer nodes."""
        self.outputs = substitute(self.outputs, replaced)

    def where_run(self, stack: Node, steps: Node, otherwise: Node | complex = 0) -> Node:
        """`stack` at the positions where a step ran."""
        if is_all(steps, self.length):
            return stack
        return select(positions(stack.shape, 0) < steps, stack, otherwise)

    def step(self, position: Node, carries: Mapping[Node, Node], nodes: Sequence[Node]) -> list[Node]:
        """What these nodes of the body hold at one position, in outer nodes."""
        rows = {x: row_at(array, position) for x, array in self.slices.items()}
        return substitute(nodes, {self.position: position, **carries, **rows, **self.invariants})


def is_free(node: Node) -> bool:
    return node.op in (IOTA, EXTENT) or (node.op is CONSTANT and (not node.shape or not node.size))


def _bound(operands: dict[Node, Node], operand: Node, shape: Sequence[int]) -> Node:
    binder = next((x for x, given in operands.items() if given is operand), None)
    if binder is None:
        binder = variable(shape, operand.dtype)
        operands[binder] = operand
    return binder
