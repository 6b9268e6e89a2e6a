"""A list that a loop's body appends to: its new items are the loop's rows, and its last few are carried."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import Any

from jitgrad.frontend.control.carries import Carried, Memory
from jitgrad.frontend.control.faults import Fault
from jitgrad.frontend.control.growing import Growing
from jitgrad.frontend.control.lists import Maybe, Private, Run, count_of, flags_of, item_at
from jitgrad.frontend.control.snapshot import Snapshot, assign
from jitgrad.frontend.control.values import Mismatch, Ownership, Structure, common_form, memory_of
from jitgrad.guards.reads import current_guards
from jitgrad.ir.arithmetic import add, cast
from jitgrad.ir.indexing import gather
from jitgrad.ir.intervals import LONGEST
from jitgrad.ir.leaves import constant
from jitgrad.ir.loops.builder import Loop, Results
from jitgrad.ir.node import INDEX, Node
from jitgrad.ir.reductions import reduce
from jitgrad.ir.routines.sorting import find_true
from jitgrad.ir.views import positions, reshape, spread
from jitgrad.tracer import mixed
from jitgrad.tracer.array import Kind, Tracer
from jitgrad.tracer.flow import Flow, Inert
from jitgrad.tracer.kinds import ATOMS
from jitgrad.tracer.rows import spans, stack_of
from jitgrad.tracer.storage import Buffer
from jitgrad.tracer.trace import current_trace


def _rows_at(x: Node, places: Node) -> Node:
    return gather(x, [spread(places, [0], x.shape), *(positions(x.shape, n) for n in range(1, x.ndim))])


class Appended(Inert):
    def __init__(self, items: list[Any], per_step: int, snapshot: Snapshot) -> None:
        self.items, self._per_step, self._snapshot = items, per_step, snapshot
        self.tail: list[Carried] = []  # the last item first
        self._is_conditional = False  # whether some steps append fewer
        self.lag = 0  # how far back the body has wanted to read
        self.memory = Memory()  # of all the items that earlier steps appended
        self._places = [
            (snapshot.holders[key], name)
            for key, state in snapshot.before.items()
            for name, value in state.items()
            if value is items
        ]
        reads = (x for external in current_guards().externals.values() for x in external.reads.values())
        adopted = Snapshot(
            x for x in reads if isinstance(x, tuple | functools.partial | types.BuiltinMethodType)
        )
        if any(x is items for parts in (*snapshot.fixed.values(), *adopted.fixed.values()) for x in parts):
            raise Mismatch  # a tuple or a bound method holds it, where it cannot be replaced

    def _want(self, lag: int) -> None:
        self.lag = max(self.lag, lag)

    def lengthen_tail(self) -> bool:
        """Make the items readable that the last run missed, if there were any."""
        try:
            added = [item_at(self.items, -1 - n) for n in range(len(self.tail), self.lag)]
        except IndexError:
            current_trace().flow.wants_pause = True
            raise Mismatch from None
        self.tail += [Carried(item, optional=False) for item in added]
        return bool(added)

    def enter(self, loop: Loop, flow: Flow, fault: Fault) -> None:
        tail = [x.start if x.structure is None else x.enter(loop, flow, fault) for x in self.tail]
        self._added = loop.position * self._per_step  # by the earlier steps
        if self._is_conditional:
            self._added = loop.carry(constant(0, INDEX))
            flow.ranges[self._added] = (0, LONGEST)
        self.earlier = Buffer(constant(0, INDEX))
        self._growing = Growing(tail[::-1], self._length, self._want)
        for holder, name in self._places:
            assign(holder, name, self._growing)

    def _length(self) -> Node:
        return self._added + count_of(self.items)

    def is_own(self, holder: Any) -> bool:
        return holder is self._growing.new

    def widen(self, ownership: Ownership, is_old: Callable[[Any], bool]) -> bool:
        new = [x.item if type(x) is Maybe else x for x in self._growing.new]
        if not new:
            raise Mismatch
        before = self._per_step, self._is_conditional
        self._per_step = len(new)
        self._is_conditional |= Maybe in map(type, self._growing.new)
        self._structure = Structure.of(new[0], is_old)
        if not all(
            issubclass(type(x), (type, *ATOMS)) or x in self._snapshot for x in self._structure.fixed_parts()
        ):
            raise Mismatch  # each step would append an object of its own, such as a closure
        self._columns = list(zip(*(ownership.claim(self._structure, x) for x in new), strict=True))
        self._forms = [common_form(column) for column in self._columns]
        if any(mixed.may_wrap(x) for column in self._columns for x in column):
            raise Mismatch
        ends = self._growing.last_items()[::-1] if self.tail else []
        widened = [
            x.widen(end, Ownership(lambda _: False), is_old) for x, end in zip(self.tail, ends, strict=False)
        ]
        return before != (self._per_step, self._is_conditional) or any(widened)

    @property
    def buffers(self) -> list[Buffer]:
        """The memory of the items, those of earlier steps first."""
        found = (memory_of(x) for column in self._columns for x in column)
        return [self.earlier, *filter(None, found)]

    @property
    def is_weak(self) -> bool:
        return all(form.kind is Kind.PYTHON for form in self._forms)

    def leave(self, loop: Loop, since: int) -> None:
        buffers = self.buffers
        if any(buffer.invalid for buffer in buffers):
            raise Mismatch
        self._first_row = len(loop.rows)
        loop.rows += [
            stack_of(spans(column), form.dtype)
            for column, form in zip(self._columns, self._forms, strict=True)
        ]
        if self._is_conditional:
            loop.next[self._added] = self._added + count_of(self._growing.new)
            loop.rows.append(flags_of(self._growing.new))
        # Items that may be one array are as many copies, so a write to any of them must not go unnoticed.
        self._may_repeat = any(
            x.serial < since or not x.family().isdisjoint(buffers[:n]) for n, x in enumerate(buffers) if n
        )

    def finish(self, loop: Loop, results: Results, fault: Fault, has_run: bool) -> list[Buffer]:
        """Extend the list, and give the memory of its new items."""
        room, count = loop.length * self._per_step, results.steps * self._per_step
        rows = loop.rows[self._first_row :]
        nodes = [
            reshape(results.stacks[x], (room, *form.shape))
            for x, form in zip(rows, self._forms, strict=False)
        ]
        if self._is_conditional:
            kept = loop.where_run(results.stacks[rows[len(nodes)]], results.steps, False)
            places, count = find_true(reshape(kept, (room,)), room), reduce(add, cast(kept, INDEX))
            nodes = [_rows_at(x, places) for x in nodes]
        stacks = list(map(Tracer, nodes))
        buffers = [x.buffer for x, form in zip(stacks, self._forms, strict=True) if form.kind is Kind.ARRAY]
        for buffer in buffers if self._may_repeat else ():
            for other in buffers:
                buffer.may_alias(other, fault)
        least = int(has_run and not self._is_conditional)
        self._run = Run(self._structure, self._forms, stacks, count, room, least)
        return buffers

    def extend(self) -> None:
        owner, run = self._places[0][0], self._run
        if type(owner) is Private and not owner.is_shared and run.room:
            owner.add_run(run)
        elif type(owner) is Growing and run.is_open and not current_trace().is_outer(run.count):
            self.items.extend(run.as_optional())
        else:
            self.items.extend(run)
