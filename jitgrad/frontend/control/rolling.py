"""One attempt to trace a loop's body once for all its steps."""

from __future__ import annotations

import collections
import enum
import operator
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from jitgrad.frontend.control.appending import Appended
from jitgrad.frontend.control.branches import (
    NORMAL,
    Exit,
    Merger,
    Outcome,
    Signal,
    capacity_of,
    choose,
    enlarge,
    event_of,
    explore,
    steps_allowed,
)
from jitgrad.frontend.control.carries import Carried, Leaf, Memory, holdings
from jitgrad.frontend.control.faults import Fault
from jitgrad.frontend.control.pauses import with_pauses
from jitgrad.frontend.control.sampling import Pending, draw_for_steps
from jitgrad.frontend.control.snapshot import Snapshot, State, assign, is_same, read
from jitgrad.frontend.control.values import Mismatch, Ownership
from jitgrad.ir.arithmetic import equal, is_all, maximum, not_equal, select
from jitgrad.ir.extents import most
from jitgrad.ir.graph import ordered
from jitgrad.ir.intervals import LONGEST, bounds, steps_until_false
from jitgrad.ir.leaves import VARIABLE, constant, iota
from jitgrad.ir.lengths import value_of
from jitgrad.ir.loops.builder import Loop, Results
from jitgrad.ir.node import BOOL, INDEX, Node
from jitgrad.ir.padding import padded, unpadded
from jitgrad.ir.reductions import identity, reduce
from jitgrad.schedule.fission.independent import close_batched
from jitgrad.tracer.array import Kind, Tracer
from jitgrad.tracer.flow import EVENTS, NEEDS_PYTHON, NO_EVENT, SHORT, Inert, Path, Site
from jitgrad.tracer.storage import Buffer
from jitgrad.tracer.trace import current_trace

_LONGEST_DELAY = 64
_MOST_RUNS = 12


class Trips(NamedTuple):
    """How many steps a loop takes at most. If `length` is a mere capacity, exceeding it is an event."""

    steps: Node
    length: int
    is_capacity: bool = False
    may_be_empty: bool = False


class Verdict(enum.Enum):
    UNFIT = enum.auto()  # the body cannot be rolled from the present state
    PLAIN = enum.auto()  # it computes with Python's own numbers only
    OUTGROWN = enum.auto()  # a capacity was too small, and has been raised
    NEEDS_COUNT = enum.auto()  # it would be better for knowing its number of steps


class FailedStep(NamedTuple):
    """In this call, the step with this number raises an error or needs Python."""

    step: int


class Attempt(Inert):
    """`step(position)` runs the body. `roll` takes on the effects of all the steps, or changes nothing."""

    def __init__(
        self,
        site: Site,
        step: Callable[[Node], Signal],
        trips: Trips,
        sources: Sequence[Any],
        may_pause: bool,
    ) -> None:
        self._may_pause = may_pause
        self._site, self._step, self._trips, self._sources = site, step, trips, sources
        self._trace = current_trace()
        self._flow, self.fault = self._trace.flow, Fault(site)
        self.snapshot = Snapshot([step, *sources])
        self.draws: dict[Any, Pending] = {}
        self.lent: dict[int, tuple[Any, State | None]] = {}  # the copies of records, and what each held
        self.frozen: dict[int, Any] = {}  # those and their originals, to which no step may write
        self._carried: dict[tuple[int, Any], Carried] = {}
        self._written: dict[Buffer, None] = {}
        self._invalid: dict[Buffer, None] = {}
        self._appended: list[Appended] = []
        self._returned = Carried(None, optional=True)
        self._is_abandoned = self._is_counted = False
        self._is_first_run, self._has_sketches = True, False
        self._is_endless = is_all(trips.steps, LONGEST)  # only its own steps can end it
        self._spent = self._trace.budget.spent
        self._earlier_tests = set(self._trace.branch_tests)

    @property
    def loop(self) -> Loop:
        """The loop whose step is being traced."""
        return self._loop

    @property
    def _leaves(self) -> list[Leaf]:
        tails = (x for appended in self._appended for x in appended.tail)
        return [leaf for x in (*self._carried.values(), *tails, self._returned) for leaf in x.leaves]

    def lend(self, record: Any) -> None:
        self.lent[id(record)] = record, None if isinstance(record, tuple) else read(record)
        self.freeze([record])

    def freeze(self, records: Iterable[Any]) -> None:
        self.frozen.update((id(x), x) for x in records)

    def _abandon(self) -> None:
        self._is_abandoned = True

    def roll(
        self, *, declines: Sequence[Verdict] = (), is_checked: bool = True
    ) -> Signal | Verdict | FailedStep:
        self.fault.abandon = self._abandon
        around, sketch = self._flow.loops[-1:], None
        self._flow.loops.append(self)
        self._flow.may_pause |= self._may_pause
        try:
            with self.snapshot:
                is_open = self._run() or self._has_sketches
                self._is_first_run = self._has_sketches = False
                if is_open and around and self._may_be_sketched(*around):
                    around[0]._has_sketches, sketch = True, self._sketch()
                elif is_open and all(self._run() for _ in range(_MOST_RUNS)):
                    return Verdict.UNFIT
            self._flow.loops.pop()
            return self._finish(sketch) if sketch else self._close(declines, is_checked)
        except Mismatch:
            return Verdict.UNFIT
        finally:
            self.fault.abandon = None
            self._flow.may_pause &= not self._may_pause
            if self in self._flow.loops:
                self._flow.loops.remove(self)

    # Finding the carries

    def _may_be_sketched(self, outer: Attempt) -> bool:
        """Whether its own guess will do for the first run of the loop around it, which is only a guess too.

        Otherwise each level of a nest would double the runs.
        """
        is_traced = self._written or any(x.form.kind is not Kind.PYTHON for x in self._leaves)
        is_simple = is_traced and not self._appended and self._outcomes and not self._last_draw
        return bool(is_simple) and outer._is_first_run and _encloses(outer._site, self._site)

    def _sketch(self) -> Results:
        """Results of the right forms, which have no values."""
        self._enter(loop := self._loop)
        self._leave(loop, self.snapshot)
        self.snapshot.undo()
        return Results({x: x for x in loop.starts}, {}, loop.most_steps)

    def _run(self) -> bool:
        """Run the body once, on the carries known so far, and say whether it must run again."""
        flow = self._flow
        self._trace.budget.discount(self._spent)  # the nodes of the last run are no part of the graph
        loop = self._loop = Loop(
            select(flow.is_reached(), self._trips.steps, 0), self._trips.length, exits=True
        )
        self._going = loop.carry(constant(True, BOOL))
        flow.ranges[loop.position] = (0, LONGEST if self._trips.is_capacity else loop.length - 1)
        try:
            self._enter(loop)
            with Snapshot([self._step, *self._sources, *self._given]) as inner:
                outcomes = explore(lambda: self._step(loop.position), inner, is_step=True)
                if self._may_pause:
                    outcomes = with_pauses(
                        outcomes, inner, lambda x: any(y.is_own(x) for y in self._appended)
                    )
                lengthened = [appended.lengthen_tail() for appended in self._appended]
                self._outcomes = [x for x in outcomes if x.signal is not None]
                if any(lengthened) or (self._has_sketches and not self._outcomes):
                    return True
                if self._is_abandoned or all(_exit_of(x) is Exit.PAUSE for x in self._outcomes):
                    raise Mismatch
                if not all(state is None or is_same(read(x), state) for x, state in self.lent.values()):
                    raise Mismatch
                if self._finds_uneven_lists(inner):
                    return True
                self._event = event_of(outcomes)
                result = self._merge(inner)
                self._last_draw, flow.last_draw[0] = flow.last_draw[0], None
                if self._widen(inner, result):
                    return True
                self._leave(loop, inner)
                return False
        finally:
            self.snapshot.undo()

    def _enter(self, loop: Loop) -> None:
        flow, fault = self._flow, self.fault
        given = {place: x.enter(loop, flow, fault) for place, x in self._carried.items()}
        self._returned.enter(loop, flow, fault)
        for appended in self._appended:
            appended.enter(loop, flow, fault)
        for (key, name), value in given.items():
            assign(self.snapshot.holders[key], name, value)
        self._given = [x.containers for x in self._carried.values()]
        self._binders = {buffer: loop.carry(padded(buffer.node)) for buffer in self._written}
        for buffer, binder in self._binders.items():
            buffer.replace(unpadded(binder, buffer.node.shape))
        for buffer in self._invalid:
            buffer.invalidate(fault)
        arrays = holdings([x for x in self._leaves if x.start is not None], operator.attrgetter("given"))
        earlier = {x.memory: x.earlier for x in self._appended}
        Memory.realise({memory: buffer for memory, (buffer,) in arrays.items()} | earlier, fault)
        flow.last_draw[0] = None

    def _finds_uneven_lists(self, inner: Snapshot) -> bool:
        """Take in the lists that some paths make longer than others do."""
        known = len(self._appended)
        for key in dict.fromkeys(key for outcome in self._outcomes for key in outcome.changes):
            holder, before = inner.holders[key], inner.before[key]
            lengths = {len(outcome.changes.get(key, before)) for outcome in self._outcomes}
            if (
                type(holder) is not list
                or len(lengths) == 1
                or any(x.is_own(holder) for x in self._appended[:known])
            ):
                continue
            if key not in self.snapshot.holders or any(holder is x for x in self._protected()):
                raise Mismatch
            self._appended.append(Appended(holder, 1, self.snapshot))
        return len(self._appended) > known

    def _protected(self) -> list[Any]:
        """The containers that no step may change."""
        tails = (x for appended in self._appended for x in appended.tail)
        return [
            *self._sources,
            *(x for carried in (*self._carried.values(), *tails) for x in carried.containers),
        ]

    def _merge(self, inner: Snapshot) -> list[Any]:
        """Take on the merged effects of the paths, and give what they return, if any does."""
        merger = Merger(inner, self._outcomes, self.fault)
        signals = [x.signal or NORMAL for x in self._outcomes]
        returned = [x.value for x in signals if x.exit is Exit.RETURN]
        if returned:
            value = merger.join([x.value if x.exit is Exit.RETURN else returned[0] for x in signals])
        merger.apply()
        return [value()] if returned else []

    def _widen(self, inner: Snapshot, returned: list[Any]) -> bool:
        size = self._size()
        changes, is_old = inner.changes(), inner.__contains__
        ownership = Ownership(is_old)
        if any(id(x) in changes for x in self._protected()):
            raise Mismatch
        known = list(self._appended)
        for key, state in changes.items():
            if not any(x.is_own(inner.holders[key]) for x in known):
                self._discover(inner.holders[key], inner.before[key], state)
        widened = [x.widen(ownership, is_old) for x in known]
        widened += [self._returned.widen(x, ownership, is_old) for x in returned]
        if returned and self._returned.structure is None:
            raise Mismatch
        cells_last = sorted(self._carried.items(), key=lambda item: self._is_variable(item[0][0]))
        for (key, name), carried in cells_last:
            if name not in (state := read(self.snapshot.holders[key])):
                raise Mismatch
            widened.append(carried.widen(state[name], ownership, is_old))
        Memory.relate(self._ends(known), self.snapshot.serial)
        if any(widened) or self._size() != size:
            self.snapshot.undo()
            Memory.relate(holdings(self._leaves, operator.attrgetter("start")), self.snapshot.serial)
            return True
        return False

    def _ends(self, appended: Sequence[Appended]) -> dict[Memory, list[Buffer]]:
        return holdings(self._leaves, operator.attrgetter("end")) | {x.memory: x.buffers for x in appended}

    def _size(self) -> int:
        """It grows with what a run begins with. Which arrays are peers matters only if it can read them."""
        given = sum(x.memory.doubt_count for x in self._leaves if x.start is not None)
        listed = sum(len(x.memory.outer) + x.memory.is_invalid + 1 for x in self._appended)
        return len(self._carried) + len(self._written) + len(self._invalid) + given + listed

    def _is_variable(self, key: int) -> bool:
        return type(self.snapshot.holders[key]) is types.CellType

    def _discover(self, holder: Any, before: State, after: State) -> None:
        key = id(holder)
        if type(holder) is Buffer:
            if holder.serial < self.snapshot.serial:
                (self._invalid if holder.invalid else self._written)[holder] = None
            return
        changed = [name for name in before if after.get(name, before) is not before[name]]
        if key not in self.snapshot.holders:
            raise Mismatch
        if type(holder) is list and len(after) > len(before) and not changed:
            self._appended.append(Appended(holder, len(after) - len(before), self.snapshot))
            return
        if list(after) != list(before):
            raise Mismatch
        if type(holder) in (list, collections.deque) and len(before) <= _LONGEST_DELAY:
            known = [name for name in changed if (key, name) in self._carried]
            if 0 < len(known) < len(changed):  # each run would show one more place of a delay line
                starts = self.snapshot.before[key]
                changed += [
                    name for name, x in starts.items() if x is starts[known[0]] and name not in changed
                ]
        for name in changed:
            start = self.snapshot.before[key][name]
            self._carried.setdefault((key, name), Carried(start, optional=self._is_variable(key)))

    def _leave(self, loop: Loop, inner: Snapshot) -> None:
        """Complete the loop from the state that its last run has left."""
        events = Path(None, {}, is_step=True)
        events.report(self._event)
        for leaf in self._leaves:
            if (overflows := leaf.leave(loop, self._flow)) is not None:
                events.fail_if(overflows)
        self._event = events.event
        for buffer, binder in self._binders.items():
            loop.next[binder] = binder if buffer.invalid else padded(buffer.node, binder.shape)
        for appended in self._appended:
            appended.leave(loop, inner.serial)
        exits = [_exit_of(outcome) for outcome in self._outcomes]
        nodes = [[constant(x is Exit.NORMAL, BOOL), constant(x, INDEX)] for x in exits]
        self._exits, self._exit = set(exits), loop.carry(constant(Exit.NORMAL, INDEX))
        loop.next[self._going], loop.next[self._exit] = choose(self._outcomes, nodes)
        loop.record([self._event])
        loop.outputs = self._trace.resolve(loop.outputs)
        if not self._trips.may_be_empty:  # the arrays that it began with are no longer in the carries
            for memory in self._ends(self._appended):
                memory.outer, memory.peers, memory.is_invalid = set(), set(), False
            Memory.relate(self._ends(self._appended), self.snapshot.serial)

    # Closing

    def _fit_length(self) -> None:
        """A loop that may end early needs only so much room, and one that ends on a counter has a length."""
        loop, trips = self._loop, self._trips
        if is_all(going := loop.next[self._going], True) or self._exits == {Exit.NORMAL, Exit.PAUSE}:
            return
        steps = steps_until_false(going, loop.position) if self._is_endless else None
        if steps is not None:
            self._trips, self._is_counted = Trips(constant(steps, INDEX), steps), True
            loop.count = select(self._flow.is_reached(), self._trips.steps, 0)
            loop.next[self._going] = constant(True, BOOL)
        elif not trips.is_capacity and most(trips.length) > 2 * capacity_of(self._site):
            self._trips = trips._replace(length=steps_allowed(self._site), is_capacity=True)
        loop.length = self._trips.length

    def _close(self, declines: Sequence[Verdict], is_checked: bool) -> Signal | Verdict | FailedStep:
        self._fit_length()
        loop, trips, trace, path = self._loop, self._trips, self._trace, self._flow.path
        may_exit = not is_all(loop.next[self._going], True) or trips.is_capacity
        if Verdict.PLAIN in declines and self._is_counted and loop.length <= SHORT:
            return Verdict.PLAIN
        has_checks = not is_all(self._event, NO_EVENT) and bounds(trips.steps, self._flow.ranges)[1] > LONGEST
        needs_count = self._appended or self._last_draw or has_checks
        if Verdict.NEEDS_COUNT in declines and needs_count:
            return Verdict.NEEDS_COUNT
        if self._last_draw is not None:
            if may_exit or not is_all(trips.steps, trips.length):
                return Verdict.UNFIT
            loop.slices |= draw_for_steps(self._last_draw, trips.length)
        results = close_batched(loop)
        if Verdict.PLAIN in declines and self._is_plain(results):
            return Verdict.PLAIN
        if trace.unreplayable and path is None and self._leaves_doubts():
            return Verdict.UNFIT
        report = self._report(results)
        if path is not None:
            path.report(report & (EVENTS - 1))
        elif is_checked and not is_all(report, 0):
            remaining, event = divmod(trace.expect_no_event(report), EVENTS)
            if event > NEEDS_PYTHON:
                enlarge(event)
                return Verdict.OUTGROWN
            if event and self._last_draw is not None:
                self.fault.abandon = None
                self.fault()  # its draws cannot be taken back
            if event:
                return FailedStep(value_of(loop.length) - remaining)
        return self._finish(results)

    def _report(self, results: Results) -> Node:
        """The first event, as `(length - step) * EVENTS + event`."""
        loop, trips = self._loop, self._trips
        events = loop.where_run(results.stacks[loop.rows[-1]], results.steps, NO_EVENT)
        dated = (loop.length - iota(loop.length)) * EVENTS + events
        # With the fold's own identity, it passes over the steps that are not taken.
        report = maximum(
            reduce(maximum, select(not_equal(events, NO_EVENT), dated, identity(maximum, INDEX))), 0
        )
        if trips.is_capacity:
            is_outgrown = results.finals[self._going] & (trips.steps > loop.length)
            event = constant(self._flow.capacity_event(self._site), INDEX)
            report = maximum(report, select(is_outgrown, event, 0))
        return report

    def _is_plain(self, results: Results) -> bool:
        if self._written or self._last_draw or not all(x.is_weak for x in self._appended):
            return False
        tested = ordered(self._trace.branch_tests - self._earlier_tests)
        if any(x.op is VARIABLE and self._trace.is_known(x) for x in tested):
            return False  # Python would need a guard for each step
        is_weak = all(x.form.kind is Kind.PYTHON for x in self._leaves)
        nodes = (*results.finals.values(), *results.stacks.values())
        return is_weak and all(map(self._trace.is_constant, nodes))

    def _leaves_doubts(self) -> bool:
        memories = self._ends(self._appended)
        is_unknown = any(x.structure is None for x in self._carried.values())
        return is_unknown or bool(self._invalid) or any(memory.doubt_count for memory in memories)

    def _finish(self, results: Results) -> Signal:
        loop, fault, has_run = self._loop, self.fault, not self._trips.may_be_empty
        finals = {leaf: leaf.final(loop, results, has_run) for leaf in self._leaves}
        values = {
            place: x.final([finals[leaf] for leaf in x.leaves], has_run, fault)
            for place, x in self._carried.items()
        }
        arrays = {memory: buffer for memory, (buffer,) in holdings(self._leaves, finals.get).items()}
        Memory.realise(arrays, fault)
        for appended in self._appended:
            for buffer in appended.finish(loop, results, fault, has_run):
                Memory.realise(arrays | {appended.memory: buffer}, fault)
                arrays[appended.memory] = buffer
        for (key, name), value in values.items():
            assign(self.snapshot.holders[key], name, value)
        for buffer, binder in self._binders.items():
            buffer.replace(unpadded(results.finals[binder], buffer.node.shape))
        for buffer in self._invalid:
            buffer.invalidate(fault)
        for appended in self._appended:
            appended.extend()
        if self._flow.path is None and self._leaves_doubts():
            self._flow.debts.append(fault.give_up)
        self.fault.abandon = None
        exit_code = results.finals[self._exit]
        if Exit.PAUSE in self._exits and self._trace.concrete(equal(exit_code, int(Exit.PAUSE))):
            self._flow.limit(results.steps, loop.length)
            return Signal(Exit.PAUSE, results.steps - 1)
        must_return = self._is_endless and self._exits.isdisjoint({Exit.BREAK, Exit.FINISHED})
        if Exit.RETURN in self._exits and (must_return or Tracer(equal(exit_code, int(Exit.RETURN)))):
            leaves = [finals[x] for x in self._returned.leaves]
            return Signal(Exit.RETURN, self._returned.final(leaves, True, fault))
        return Signal(Exit.FINISHED, Tracer(not_equal(exit_code, int(Exit.BREAK)), Kind.PYTHON))


def _encloses(outer: Site, inner: Site) -> bool:
    """Whether one loop is written inside the other."""
    parts = outer.co_consts if isinstance(outer, types.CodeType) else ()
    return any(x is inner or _encloses(x, inner) for x in parts)


def _exit_of(outcome: Outcome) -> Exit:
    assert outcome.signal is not None
    return Exit.NORMAL if outcome.signal.exit is Exit.CONTINUE else outcome.signal.exit
