"""The records that a trace keeps of what it has read from outside, and of the writes that it holds back."""

from __future__ import annotations

import copy
import functools
import operator
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from jitgrad.guards.prologue import Ref
from jitgrad.ir.lengths import Pin
from jitgrad.ir.node import Node, Shape
from jitgrad.tracer.array import Tracer
from jitgrad.tracer.containers import contents
from jitgrad.tracer.convert import tracers_in
from jitgrad.tracer.flow import FlowHistory
from jitgrad.tracer.instances import shallow_state
from jitgrad.tracer.kinds import MISSING
from jitgrad.tracer.stand_in import Recipe

_LONGEST_UNROLLED = 8  # an axis that stays this short is worth a program for each length
_DELETERS: dict[object, Callable[..., None]] = {setattr: delattr, operator.setitem: operator.delitem}
_PINS_TOLERATED = 2  # the first may have been an error, or a branch that is seldom taken


@dataclass
class History:
    """What the traces of one function have learnt about the values that it reads, by their paths."""

    numbers: dict[Hashable, Any] = field(default_factory=dict)
    varying: frozenset[Hashable] = frozenset()  # numbers that have changed, and so are now inputs
    shapes: dict[Hashable, Shape] = field(default_factory=dict)  # the first that each array had
    changing: frozenset[Hashable] = frozenset()  # the paths and numbers of axes whose length has changed
    pins: set[Pin] = field(default_factory=set)
    is_fixed: bool = False  # whether loops have plain numbers for their capacities
    overlapping: frozenset[Hashable] = frozenset()  # arrays that share memory with one that is written
    untraced: frozenset[Hashable] = frozenset()  # installed functions whose source could not be traced
    traces_fields: bool = False  # whether new structured arrays are traced, since one was given a gradient
    slow_calls: int = 0  # those that could not be replayed
    flow: FlowHistory = field(default_factory=FlowHistory)

    @property
    def state(self) -> Hashable:
        """Traces made in the same state number their decisions alike."""
        learnt = self.varying, self.changing, self.overlapping, self.untraced, self.traces_fields
        return *learnt, len(self.pins), self.flow.state

    def copy(self) -> History:
        flow = FlowHistory(**{name: copy.copy(value) for name, value in vars(self.flow).items()})
        return replace(
            self, numbers=dict(self.numbers), shapes=dict(self.shapes), pins=set(self.pins), flow=flow
        )

    def with_fixed_lengths(self) -> History:
        """A copy for one trace, which is made for the very shapes that it is given."""
        return replace(self.copy(), shapes={}, changing=frozenset(), is_fixed=True)

    def open_axes(self, path: Hashable, shape: Shape) -> list[int]:
        """Those of an array whose length is to be a run-time value."""
        first, found = self.shapes.setdefault(path, shape), []
        for axis, (before, length) in enumerate(
            zip(first, shape, strict=False) if len(first) == len(shape) else ()
        ):
            if before != length and max(before, length) > _LONGEST_UNROLLED:
                self.changing |= {(path, axis)}
            if (path, axis) in self.changing and length > 1:
                pins = [pin for pin in self.pins if pin.name == (path, axis)]
                is_hopeless = sum(not pin.by_chance for pin in pins) >= _PINS_TOLERATED
                found += [] if is_hopeless or any(pin.value == length for pin in pins) else [axis]
        return found


@dataclass(eq=False)
class Input:
    """An input of the program. `stored` is the node of what the caller's memory holds now."""

    ref: Ref
    value: Any
    binder: Node
    tracer: Tracer
    is_drawn: bool
    stored: Node

    @property
    def is_written(self) -> bool:
        return self.tracer.buffer.node is not self.stored


@dataclass
class External:
    """A mutable object that was there before the call."""

    ref: Ref
    value: Any
    seen: Any  # what the user's code gets for it
    reads: dict[Hashable, Any] = field(default_factory=dict)
    writes: dict[tuple[Callable[..., Any], Any], Any] = field(default_factory=dict)  # by (setter, key)
    appended: list[Any] = field(default_factory=list)
    has_had_writes: bool = False  # to its attributes, even on a path that was only tried
    parts: dict[str, Any] = field(default_factory=dict)  # the attributes that its stand-in was made of
    shadow: Any = None
    snapshot: list[Any] = field(default_factory=list)  # the contents of the shadow that `stored` stands for
    stored: list[Any] = field(default_factory=list)  # the contents of the container itself

    def write(self, setter: Callable[..., Any], key: Hashable, value: object) -> None:
        """To write `MISSING` is to delete. What is set after that comes last among the keys, as in Python."""
        if value is not MISSING and self.writes.get((setter, key)) is MISSING:
            del self.writes[setter, key]
            self.writes[_DELETERS[setter], key] = MISSING
        self.writes[setter, key] = value

    @property
    def is_refilled(self) -> bool:
        """Whether its shadow has changed."""
        return self.shadow is not None and not are_identical(contents(self.shadow), self.snapshot)

    @property
    def is_written(self) -> bool:
        return bool(self.writes or self.appended) or self.is_refilled


@dataclass
class HeldEntries:
    """What a call has done to an `lru_cache`, and the epilogue has yet to do."""

    is_cleared: bool = False
    additions: int = 0
    results: OrderedDict[Hashable, tuple[Any, object]] = field(
        default_factory=OrderedDict
    )  # with their arguments

    @property
    def is_written(self) -> bool:
        return self.is_cleared or self.additions > 0


class LastEffect(NamedTuple):
    """A call for the epilogue to make, unless one of its `owners` does not outlast the function."""

    call: Callable[[], object]
    owners: Sequence[object] = ()


class Construction:
    """A call of a library's class, for which its rule has made a stand-in."""

    def __init__(self, call: functools.partial[object], stand_in: object) -> None:
        self.call, self._stand_in = call, stand_in
        self._before = self._state()

    def _state(self) -> list[object]:
        parts = shallow_state(self._stand_in)
        return [*parts, *(x.buffer.node for x in tracers_in((self.call.args, self.call.keywords, parts)))]

    def is_unchanged(self) -> bool:
        return are_identical(self._state(), self._before)

    def recipe(self) -> Recipe:
        return operator.call, (self.call,)


def are_identical(a: list[Any], b: list[Any]) -> bool:
    return len(a) == len(b) and all(map(operator.is_, a, b))
