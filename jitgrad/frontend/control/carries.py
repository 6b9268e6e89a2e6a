"""What a loop's body changes, and how each such thing goes from one step to the next.

A record here begins as a guess from one run of the body. The body is run again on what the records give it,
and they widen, until a run changes nothing that they do not cover. By induction they then hold for all steps.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from jitgrad.frontend.control.faults import Fault, Unknown
from jitgrad.frontend.control.lists import unwrapped
from jitgrad.frontend.control.values import (
    Form,
    Mismatch,
    Ownership,
    Structure,
    common_form,
    form_of,
    is_moving,
    lay_out_like,
    memory_of,
    node_of,
)
from jitgrad.ir.addresses import linear
from jitgrad.ir.arithmetic import absolute
from jitgrad.ir.extents import same, typical
from jitgrad.ir.graph import substitute
from jitgrad.ir.intervals import bounds
from jitgrad.ir.loops.builder import Loop, Results
from jitgrad.ir.node import Node
from jitgrad.ir.views import full
from jitgrad.tracer import mixed
from jitgrad.tracer.array import Kind, Tracer
from jitgrad.tracer.convert import is_traced_array
from jitgrad.tracer.flow import Flow, Inert
from jitgrad.tracer.kinds import LARGEST_INTEGER
from jitgrad.tracer.storage import Buffer

_SMALL_STEP = 1024  # an integer that moves by no more than this in a step cannot overflow in any real loop


class Memory(Inert):
    """Which other arrays an array may be the same memory as, when a step begins."""

    def __init__(self) -> None:
        self.outer: set[Buffer] = set()
        self.peers: set[Memory] = set()
        self.is_invalid = False

    @property
    def doubt_count(self) -> int:
        return len(self.outer) + len(self.peers) + self.is_invalid

    @staticmethod
    def relate(holdings: dict[Memory, list[Buffer]], since: int) -> None:
        """Add what follows from each memory being any of its buffers. Those older than `since` are outer."""
        families = {x: set().union(*(b.family() for b in buffers)) for x, buffers in holdings.items()}
        for memory, family in families.items():
            memory.outer |= {x for x in family if x.serial < since}
            memory.peers |= {x for x in holdings if x is not memory and not family.isdisjoint(holdings[x])}
            memory.is_invalid |= any(x.invalid for x in holdings[memory])

    @staticmethod
    def realise(buffers: dict[Memory, Buffer], fault: Fault) -> None:
        for memory, buffer in buffers.items():
            buffer.invalid = fault if memory.is_invalid else None
            for other in (*memory.outer, *(buffers[x] for x in memory.peers if x in buffers)):
                buffer.may_alias(other, fault)


class Leaf(Inert):
    """A number or an array that is carried. Without a `start`, only its last value is wanted."""

    def __init__(self, start: Any, end: Any) -> None:
        self.start, self.end = start, end
        self.form: Form = common_form([end] if start is None else [end, start])
        self.memory = Memory()
        self._types = mixed.types_of([end] if start is None else [end, start])
        self.given: Any = start  # what the last run got
        self.stride = self._moved() if start is not None else None  # if it is a counter, what each step adds

    def _moved(self) -> int | None:
        if not self.form.is_python_integer:
            return None
        gap = linear(node_of(self.end, self.form) - node_of(self.given, self.form))
        return gap.offset if gap and not gap.terms and abs(gap.offset) <= _SMALL_STEP else None

    def _first(self) -> Node:
        if self.start is None:
            return full(self.form.shape, 0, self.form.dtype)
        return node_of(self.start, self.form)

    def enter(self, loop: Loop, flow: Flow) -> Any:
        self.first = self._first()
        self.binder = loop.carry(self.first)
        node = self.binder
        if self.stride is not None:
            node = self.first + loop.position * self.stride
        if self.form.is_python_integer:
            flow.ranges[self.binder] = (-LARGEST_INTEGER, LARGEST_INTEGER)
        models = [self.end] if self.start is None else [self.end, self.start]
        value = lay_out_like(self.form.value(node), models)
        others = [cls for cls in self._types if cls not in mixed.types_of([value])]
        self._flags = {cls: loop.carry(mixed.has_type(self.start, cls)) for cls in others}
        self.given = mixed.marked(value, self._flags.items())
        return self.given

    def widen(self, end: Any) -> bool:
        """Take in what a run left here, and say whether that needs another run."""
        before, self.end = (self.form, self.stride, self._types), end
        self._types = list(dict.fromkeys([*self._types, *mixed.types_of([end])]))
        if self.start is None:
            self.form = form_of(end)
        else:
            self.form = common_form([self.given, end])
            common_form([Tracer(full(self.form.shape, 0, self.form.dtype), self.form.kind), self.start])
        if self.stride is not None and self._moved() != self.stride:
            self.stride = None
        return before != (self.form, self.stride, self._types)

    def leave(self, loop: Loop, flow: Flow) -> Node | None:
        """Set its next value, and give the condition under which that is too large to trace, if any."""
        self.last = node_of(self.end, self.form)
        loop.next.update({flag: mixed.has_type(self.end, cls) for cls, flag in self._flags.items()})
        if self.stride is not None:
            return None
        loop.next[self.binder] = self.last
        if not self.form.is_python_integer:
            return None
        low, high = bounds(self.last, flow.ranges)
        may_overflow = max(-low, high) > LARGEST_INTEGER + _SMALL_STEP
        return absolute(self.last) > LARGEST_INTEGER if may_overflow else None

    def final(self, loop: Loop, results: Results, has_run: bool) -> Any:
        if self.stride is not None:
            node = self.first + results.steps * self.stride
        elif has_run and (form := linear(self.last)) and form.terms.keys() <= {loop.position}:
            (node,) = substitute([self.last], {loop.position: results.steps - 1})
        else:
            node = results.finals[self.binder]
        value = lay_out_like(self.form.value(node), [self.given if self.start is not None else self.end])
        possible = mixed.types_of([self.end]) if has_run else self._types
        return mixed.marked(
            value, ((cls, results.finals[x]) for cls, x in self._flags.items() if cls in possible)
        )


class Carried(Inert):
    """A value that changes from step to step.

    If it is `optional`, as a variable's is, it may prove unknown at the start of a step, or at its end.
    """

    def __init__(self, start: Any, optional: bool) -> None:
        self.start, self._optional = start, optional
        self.structure: Structure | None = None
        self.leaves: list[Leaf] = []
        self.containers: list[Any] = []  # of its start and of what the last run got: no step may change them
        self.is_given, self._is_new = True, True
        self._may_shrink = True

    def enter(self, loop: Loop, flow: Flow, fault: Fault) -> Any:
        values = [leaf.enter(loop, flow) for leaf in self.leaves]
        if self.structure is None or not self.is_given:
            return Unknown(fault)
        given = self.structure.holding(values)
        self.containers = []
        for value in (unwrapped(self.start), given):
            self.structure.leaves(value, self.containers)
        return given

    def widen(self, end: Any, ownership: Ownership, is_old: Callable[[Any], bool]) -> bool:
        """Take in what a run left here, and say whether that needs another run."""
        try:
            if self._may_shrink and self.structure and self.structure.moving and not is_moving(end):
                self._may_shrink, self._is_new = False, True  # a step never reads it, then
            if self._is_new:
                self._is_new = False
                self._begin(unwrapped(end), ownership, is_old)
                return True
            if self.structure is None:
                return False
            pairs = zip(self.leaves, ownership.claim(self.structure, unwrapped(end)), strict=True)
            widened = [leaf.widen(x) for leaf, x in pairs]
            return any(widened)
        except Mismatch:
            if not self._optional:
                raise
            self.structure, self.leaves, self.containers = None, [], []
            return True

    def _begin(self, end: Any, ownership: Ownership, is_old: Callable[[Any], bool]) -> None:
        if self._may_shrink and _shrinks(self.start, end):
            self.structure = structure = Structure.of_arrays([self.start, end])
        else:
            self.structure = structure = Structure.of(end, lambda x: is_old(x) or type(x) is Unknown)
        ends = ownership.claim(structure, end)
        if type(end) is Unknown:
            raise Mismatch
        try:
            self.leaves = list(map(Leaf, structure.leaves(unwrapped(self.start)), ends))
        except Mismatch:
            if not self._optional:
                raise
            self.leaves, self.is_given = [Leaf(None, x) for x in ends], False

    def final(self, values: Sequence[Any], has_run: bool, fault: Fault) -> Any:
        is_copy = bool(self.containers) or not self.is_given
        if self.structure is not None and (has_run or not is_copy):
            return self.structure.holding(values)
        if not self._optional:
            raise Mismatch
        return Unknown(fault)


def _shrinks(start: Any, end: Any) -> bool:
    """Whether the first step has made an array shorter, or may have."""
    if not is_traced_array(start) or not is_traced_array(end) or start.ndim != end.ndim:
        return False
    changed = [(a, b) for a, b in zip(start.shape, end.shape, strict=True) if not same(a, b)]
    return bool(changed) and all(typical(b) <= typical(a) and typical(a) for a, b in changed)


def holdings(leaves: Sequence[Leaf], value_of: Callable[[Leaf], Any]) -> dict[Memory, list[Buffer]]:
    found = ((leaf.memory, memory_of(value_of(leaf))) for leaf in leaves if leaf.form.kind is Kind.ARRAY)
    return {memory: [buffer] for memory, buffer in found if buffer is not None}
