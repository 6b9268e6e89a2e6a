"""The open form of a loop, in which capture and every pass build one."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

from jitgrad.ir.addresses import (
    ACCESSES,
    decided,
    fixed_walk,
    simplify_access,
    stays_within,
    stride_of,
    without_dead_writes,
)
from jitgrad.ir.arithmetic import equal, is_all, less, less_equal, select
from jitgrad.ir.extents import is_one, same
from jitgrad.ir.graph import Graph, Older, dependents, ordered, rewrite, substitute
from jitgrad.ir.indexing import GATHER
from jitgrad.ir.leaves import CONSTANT, constant
from jitgrad.ir.library import result
from jitgrad.ir.loops.lags import roll_lagged_array
from jitgrad.ir.loops.open_loop import OpenLoop, is_free
from jitgrad.ir.loops.region import Region, loop_node
from jitgrad.ir.node import BOOL, INDEX, Node
from jitgrad.ir.ranges import is_of_positions
from jitgrad.ir.views import (
    VIEW,
    base_of,
    broadcast_to,
    count_long_axes,
    full,
    keep_axes,
    spread,
    varying_axes,
    view,
)

_SETTLED = "settled"
_SIMPLIFIED = (*ACCESSES, less, less_equal, equal)


class Results(NamedTuple):
    finals: dict[Node, Node]  # for each carry, its last value
    stacks: dict[Node, Node]  # for each of the rows, its values by position
    steps: Node


class Loop(OpenLoop):
    """A loop under construction; `Region` gives its meaning.

    Make it, compute a step from `position`, `carry(...)`, `slice(...)` and any outer nodes, fill in `next`
    and `rows`, and `close` it. What is the same in each step is computed outside. A loop of one step is a
    branch or a checkpoint, and keeps inside all the nodes that were made after it, or after `since`.
    """

    _region: Region | None = None  # that it was opened from

    @staticmethod
    def of(node: Node, operands: Sequence[Node] | None = None) -> Loop:
        """A `LOOP` node opened, on its own or other operands. It keeps the binders of its region."""
        loop = Loop.as_given(node, operands or node.args)
        loop._region = node.attrs
        if not loop._is_settled():
            loop._rebind()
        return loop

    @staticmethod
    def as_given(node: Node, operands: Sequence[Node]) -> Loop:
        """`of`, with one binder for each operand, in their order."""
        region: Region = node.attrs
        given, binders = region.split(operands), region.split(region.body.inputs)
        loop = Loop(given.count, region.length, reverse=region.reverse, exits=region.exits)
        loop.position = binders.count
        loop.starts = dict(zip(binders.carries, given.carries, strict=True))
        loop.slices = dict(zip(binders.slices, given.slices, strict=True))
        loop.invariants = dict(zip(binders.invariants, given.invariants, strict=True))
        loop.outputs, loop.unfilled = list(region.body.outputs), frozenset(region.unfilled)
        return loop

    def listed(self) -> list[Node]:
        """The results of `close`, in the order of a `LOOP` node's."""
        finals, stacks, steps = self.close()
        return [*(finals[carry] for carry in self.starts), *(stacks[row] for row in self.rows), steps]

    def close(self) -> Results:
        """The results, as outer nodes. This object is left as it is."""
        exits_at_once = self.exits and is_all(next(iter(self.starts.values())), False)
        if not self.length or is_all(self.most_steps, 0) or exits_at_once:
            stacks = {row: full((self.length, *row.shape), 0, row.dtype) for row in self.rows}
            return Results(dict(self.starts), stacks, constant(0, INDEX))
        loop, filled = self.copy(), []
        if not self._is_settled():  # most passes reopen a loop only to leave it as it is
            loop._rebind()
            loop._settle()
            while (array := roll_lagged_array(loop)) is not None:
                filled.append(array)
                loop._settle()
        made = loop._emit()
        listed = [made.stacks[row] for row in loop.rows]
        finals = {carry: made.finals.get(carry, start) for carry, start in self.starts.items()}
        for array, stack in zip(filled, listed[len(self.rows) :], strict=True):
            finals[array.carry] = array.final(loop, stack, made.steps)
        return Results(finals, dict(zip(self.rows, listed, strict=False)), made.steps)

    def _is_settled(self) -> bool:
        return self._region is not None and same(self._region.findings.get(_SETTLED), self._state())

    def _state(self) -> Hashable:
        """All that settling depends on. It holds no node, and so keeps none alive."""
        parts = self.starts, self.slices, self.invariants
        nodes = [
            self.count,
            self.position,
            *self.outputs,
            *(x for part in parts for pair in part.items() for x in pair),
        ]
        return self.length, self.reverse, self.exits, *map(len, parts), *(x.serial for x in nodes)

    def _settle(self) -> None:
        before = None
        while self.outputs != before:
            self._hoist()
            before = self.outputs
            self.outputs = without_dead_writes(rewrite(before, self._simplified, *_SIMPLIFIED))
            self._forward_constant_carries()

    def _rebind(self) -> None:
        """Give operands their simplest form again, since substitution may have changed them."""
        slices, invariants = self.slices, self.invariants
        self.slices = _one_binder_each(slices, self._is_plain_slice)
        self.invariants = _one_binder_each(
            invariants, lambda a: not (a.op is VIEW or is_free(a) or is_of_positions(a))
        )
        changed = {x: self.slice(a) for x, a in slices.items() if x not in self.slices}
        changed |= {x: self.invariant(a) for x, a in invariants.items() if x not in self.invariants}
        if self.length == 1:
            changed[self.position] = constant(0, INDEX)
        if changed:
            oldest = min(x.serial for x in changed)
            outer = {
                x: x for node in ordered(self.outputs, Older(oldest)) for x in node.args if x.serial < oldest
            }
            self.replace({**outer, **{x: x for x in self.outputs if x.serial < oldest}, **changed})

    def _is_plain_slice(self, array: Node) -> bool:
        return (
            same(array.shape[0], self.length)
            and self.length > 1
            and len(varying_axes(array)) == count_long_axes(array.shape)
        )

    def _hoist(self) -> None:
        """Make an invariant of each largest expression that need not be inside."""
        varying = [self.position, *self.starts, *self.slices]
        older = Older(min(self._begun, *(x.serial for x in (*varying, *self.invariants))))
        order = ordered(self.outputs, older)
        if self.length == 1:
            varying += [*self.invariants, *(x for x in order if x.serial > self._begun and x.args)]
        inside = dependents(order, varying)
        used = (*self.outputs, *(x for node in order if node in inside for x in node.args))
        edge = [x for x in dict.fromkeys(used) if x not in inside and not self._is_bound(x)]
        if edge:
            kept = {x: x for x in (*edge, *(x for node in order for x in node.args)) if x in older}
            outer = substitute(edge, {**kept, **self.invariants})
            self.replace({x: self.invariant(value) for x, value in zip(edge, outer, strict=True)})

    def _is_bound(self, node: Node) -> bool:
        if is_of_positions(base := base_of(node)):
            return all(map(self._is_bound, base.args))
        return base in self.invariants or is_free(base)

    def _outside(self, node: Node) -> Node:
        return substitute([node], self.invariants)[0]

    def _simplified(self, node: Node) -> Node | None:
        if node.op is GATHER and self._is_bound(node.args[0]) and (row := self._as_slice(node)) is not None:
            return row
        if node.op is VIEW and not varying_axes(node):
            table = self.invariants.get(node.args[0])
            if table is not None and table.op is CONSTANT and table.dtype == BOOL:  # a direction's mask
                return view(table, node.attrs, node.shape)
        if node.op is less and node.args[0] is self.position and self._is_count(node.args[1]):
            return constant(True)
        return simplify_access(node) or decided(node, self.position, self.length)

    def _is_count(self, node: Node) -> bool:
        return self.invariants.get(node) in (self.count, self.most_steps)

    def _as_slice(self, node: Node) -> Node | None:
        table, *indices = node.args
        window = []
        for index, extent in zip(indices, table.shape, strict=True):
            if (walk := fixed_walk(index, extent)) is not None:
                window.append(walk if walk.axis is None else walk._replace(axis=walk.axis + 1))
            elif (walk := stride_of(index, self.position)) and stays_within(walk, self.length, extent):
                window.append(walk)
            else:
                return None
        return self.slice(view(self._outside(table), window, (self.length, *node.shape)))

    def _forward_constant_carries(self) -> None:
        def is_constant(carry: Node) -> bool:
            after = self.next[carry]
            return after is carry or (self._is_bound(after) and self._outside(after) is self.starts[carry])

        carries = list(self.starts)
        if self.exits and is_constant(carries[0]):
            self.count, self.exits = select(self.starts[carries[0]], self.count, 0), False
        if fixed := {x: self.invariant(self.starts[x]) for x in carries[self.exits :] if is_constant(x)}:
            for carry in fixed:
                self.drop(carry)
            self.replace(fixed)

    def _emit(self) -> Results:
        """The results of a body that is closed and simplified. Those that need no loop get none."""
        cores = {row: keep_axes(row, sorted(varying_axes(row))) for row in self.rows if row.size}
        stacked = [x for x in dict.fromkeys(cores.values()) if not self._is_bound(x) and x not in self.slices]
        outputs = (*(self.next[carry] for carry in self.starts), *stacked)
        old = self._region
        used = set(ordered(outputs))
        slices = {x: a for x, a in self.slices.items() if x in used}
        invariants = {x: a for x, a in self.invariants.items() if x in used}
        body = Graph((self.position, *self.starts, *slices, *invariants), outputs)
        filled = {*map(cores.get, self.rows if self.is_full or is_one(self.length) else self.filled)}
        unfilled = tuple(number for number, core in enumerate(stacked) if core not in filled)
        region = Region(body, len(self.starts), len(slices), self.length, self.reverse, self.exits, unfilled)
        region = (
            old if old and same(old.settings, region.settings) and old.body == body else region
        )  # hashed already
        node = loop_node(region, [self.count, *self.starts.values(), *slices.values(), *invariants.values()])
        node.attrs.findings[_SETTLED] = Loop.as_given(node, node.args)._state()
        steps = result(node, len(outputs)) if self.exits else self.most_steps

        finals = {}
        for index, (carry, start) in enumerate(self.starts.items()):
            after = self.next[carry]
            if self._is_bound(after) and (steps.op is CONSTANT or not varying_axes(after)):
                finals[carry] = select(steps > 0, self._outside(after), start)
            else:
                finals[carry] = result(node, index)
        made = {core: result(node, index) for index, core in enumerate(stacked, len(self.starts))}
        stacks = {}
        for row in self.rows:
            shape = (self.length, *row.shape)
            if (core := cores.get(row)) is None:
                stacks[row] = full(shape, 0, row.dtype)
                continue
            if core not in made:
                known = self.slices.get(core) or broadcast_to(self._outside(core), (self.length, *core.shape))
                made[core] = self.where_run(known, steps) if core in filled else known
            stacks[row] = spread(made[core], [0, *(axis + 1 for axis in sorted(varying_axes(row)))], shape)
        return Results(finals, stacks, steps)


def _one_binder_each(operands: Mapping[Node, Node], keep: Callable[[Node], bool]) -> dict[Node, Node]:
    """The operands to `keep`, each with only the last of its binders."""
    binders = {operand: binder for binder, operand in operands.items() if keep(operand)}
    return {binder: operand for operand, binder in binders.items()}
