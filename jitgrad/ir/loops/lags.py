"""An array that a loop fills row by row, and reads only a few rows back, need not be a carry."""

from __future__ import annotations

from typing import NamedTuple

from jitgrad.ir.addresses import row_at, stays_within, stride_of
from jitgrad.ir.extents import typical
from jitgrad.ir.graph import ordered, rebuilt
from jitgrad.ir.indexing import GATHER, PUT, gather, put
from jitgrad.ir.loops.open_loop import OpenLoop
from jitgrad.ir.node import Node, at_source
from jitgrad.ir.views import Walk, Window, broadcast_to, keep_axes, update, view

_LONGEST_LAG = 16
_SHORT_ROW = 8  # a row is worth carrying if it is at most this many times what a step writes of it


class Filled(NamedTuple):
    """A former carry, of which the loop's rows overwrite what `window` shows."""

    carry: Node
    start: Node
    window: Window

    def final(self, loop: OpenLoop, stack: Node, steps: Node) -> Node:
        written = loop.where_run(stack, steps, view(self.start, self.window, stack.shape))
        return update(self.start, written, self.window)


def roll_lagged_array(loop: OpenLoop) -> Filled | None:
    """Turn one such carry, if there is any, into carries for the rows that are read and a last row."""
    for carry, last in loop.next.items():
        writes = []
        while last.op is PUT:
            writes.append(last)
            last = last.args[0]
        if last is carry and writes:
            for axis in range(carry.ndim):
                if (lags := _lags(loop, carry, writes, axis)) is not None:
                    return _roll(loop, carry, writes, axis, lags)
    return None


def _lags(loop: OpenLoop, carry: Node, writes: list[Node], axis: int) -> dict[Node, int] | None:
    """For each access, how many steps ago its row was the one to be written."""
    walk = stride_of(writes[0].args[2 + axis], loop.position)
    if walk is None or not stays_within(walk, loop.length, carry.shape[axis]):
        return None
    if typical(carry.size) // typical(carry.shape[axis]) > _SHORT_ROW * sum(
        typical(write.args[1].size) for write in writes
    ):
        return None
    versions, lags = {carry, *writes}, {}
    if sum(x in versions for x in loop.outputs) > 1:
        return None
    for node in ordered(loop.outputs):
        if versions.isdisjoint(node.args):
            continue
        if (node.op is not GATHER and node not in versions) or not versions.isdisjoint(node.args[1:]):
            return None
        ours = stride_of(node.args[axis - carry.ndim], loop.position)
        if ours is None or ours.step != walk.step:
            return None
        lag, rest = divmod(walk.start - ours.start, -walk.step if loop.reverse else walk.step)
        if lag > _LONGEST_LAG or (node.op is PUT and (lag or rest)):
            return None
        lags[node] = -1 if rest else lag
    return lags


def _roll(loop: OpenLoop, carry: Node, writes: list[Node], axis: int, lags: dict[Node, int]) -> Filled:
    start, walk = loop.starts[carry], stride_of(writes[0].args[2 + axis], loop.position)
    assert walk is not None
    shape = (*carry.shape[:axis], *carry.shape[axis + 1 :])
    window = tuple(walk if a == axis else Walk(a + (a < axis)) for a in range(carry.ndim))

    def before_the_loop(lag: int) -> Node:
        index = (loop.first_position + (lag if loop.reverse else -lag)) * walk.step + walk.start
        return row_at(keep_axes(start, [axis, *(a for a in range(start.ndim) if a != axis)]), index)

    earlier = [loop.carry(before_the_loop(lag)) for lag in range(1, max(lags.values()) + 1)]
    new = {carry: loop.slice(view(start, window, (loop.length, *shape)))}
    for node in ordered(loop.outputs, new):
        args = tuple(new[x] for x in node.args)
        if node not in lags:
            new[node] = rebuilt(node, args)
            continue
        with at_source(node.source):
            indices = list(args[-carry.ndim :])
            rest = indices[:axis] + indices[axis + 1 :]
            if node.op is PUT:
                new[node] = put(args[0], args[1], rest) if rest else keep_axes(args[1], [])
            elif lags[node] < 0:
                new[node] = gather(loop.invariant(start), indices)
            else:
                row = gather(earlier[lags[node] - 1] if lags[node] else args[0], rest)
                new[node] = broadcast_to(row, node.shape)
    loop.outputs = [new[x] for x in loop.outputs]
    written = loop.next[carry]
    loop.drop(carry)
    loop.next.update(zip(earlier, [written, *earlier], strict=False))
    loop.record([written])
    return Filled(carry, start, window)
