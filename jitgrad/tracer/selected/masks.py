"""Which rows of a padded array are real."""

from __future__ import annotations

from dataclasses import dataclass

from jitgrad.ir.arithmetic import add, cast, select
from jitgrad.ir.leaves import iota
from jitgrad.ir.node import INDEX, Node
from jitgrad.ir.reductions import reduce
from jitgrad.ir.routines.sorting import find_true
from jitgrad.ir.views import RESHAPE, reshape
from jitgrad.tracer.trace import current_trace

_SPARE = 1.25


@dataclass(frozen=True)
class Mask:
    """`node` has an element for each row. It keeps the axes that it came with, so that its uses fuse."""

    node: Node
    count: Node
    is_packed: bool = False  # whether the real rows come first

    @staticmethod
    def of(node: Node) -> Mask:
        node = node.args[0] if node.op is RESHAPE else node
        return Mask(node, reduce(add, cast(node, INDEX)))

    @staticmethod
    def first(count: Node, room: int) -> Mask:
        return Mask(iota(room) < count, count, is_packed=True)

    @property
    def room(self) -> int:
        return self.node.size

    @property
    def flat(self) -> Node:
        return reshape(self.node, (self.room,))

    @property
    def is_counted(self) -> bool:
        """Whether the trace holds for one count only, so that padding has no more to offer."""
        return current_trace().has_decided(self.count)

    def places(self, room: int) -> Node:
        """The numbers of the first so many real rows, and -1 for those that are lacking."""
        if self.is_packed or not room:
            return select(iota(room) < self.count, iota(room), -1)
        return find_true(self.flat, room)


def room_for(count: int) -> int:
    """A round number of rows that leaves some to spare."""
    wanted = max(int(count * _SPARE), 32)
    unit = 1 << (wanted.bit_length() - 3)
    return -(-wanted // unit) * unit
