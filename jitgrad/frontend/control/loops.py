"""Runs a `for` or a `while`: rolled, after its first steps if those differ, or else step by step."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any, cast

from jitgrad.frontend import protocols
from jitgrad.frontend.control.branches import (
    MOST_RUNS,
    NORMAL,
    Block,
    Exit,
    Signal,
    branch,
    capacity_of,
    explore,
    is_installed,
    merged,
    steps_allowed,
)
from jitgrad.frontend.control.faults import Fault
from jitgrad.frontend.control.rolling import Attempt, FailedStep, Trips, Verdict
from jitgrad.frontend.control.sequences import steps_for_loop
from jitgrad.frontend.control.snapshot import Opaque, Snapshot
from jitgrad.frontend.control.steps import SKIPPED, Steps, size_of
from jitgrad.frontend.control.unrolling import unrolled, wholly_unrolled
from jitgrad.guards.reach import names_in
from jitgrad.ir.arithmetic import is_all
from jitgrad.ir.convolutions import SMALLEST_RESULT
from jitgrad.ir.extents import most
from jitgrad.ir.intervals import LONGEST, bounds
from jitgrad.ir.leaves import CONSTANT, EXTENT, constant
from jitgrad.ir.linear_indices import MOST_SHIFTS
from jitgrad.ir.node import INDEX, Node
from jitgrad.tracer.array import Tracer
from jitgrad.tracer.deferred import Deferred, forced
from jitgrad.tracer.flow import NEEDS_VALUE, SHORT, UNROLLED, Site
from jitgrad.tracer.subclasses import class_of
from jitgrad.tracer.trace import Retrace, current_trace

# Short loops within one another are rolled if they copy their body this often, and to this size of code.
_MANY_COPIES, _LARGE_NEST = 16, 1000
_SMALL_NEST = 100  # the innermost of them stay unrolled up to this size
_LONGEST_PLAIN = 2000  # a loop that needs no traced value is run by Python up to this length
_LONGEST_BOUND = 2**31
_AMPLE = 1024  # steps, beyond which a mere bound is too much room to give
_FAILURES_TOLERATED = 2
_MOST_PAUSES = 12
_LATE_STARTS = (16, 64, 256)  # for a long loop whose state settles late, as a dict that gains its keys

_RAN_OUT = Signal(Exit.FINISHED, True)  # the value says whether the loop's `else` runs


def _ending(signal: Signal) -> Signal | None:
    """How a loop ends after a step that ended with `signal`, if it does."""
    if signal.exit in (Exit.BREAK, Exit.FINISHED):
        return Signal(Exit.FINISHED, signal.exit is Exit.FINISHED)
    return signal if signal.exit is Exit.RETURN else None


def _in_python(body: Callable[[Any], Signal | None], items: Iterable[Any]) -> Signal | None:
    def step(item: Any) -> Signal:
        signal = body(item) or NORMAL
        return NORMAL if signal.exit is Exit.CONTINUE else signal

    for item in items:
        is_merged = current_trace().flow.history.merges_steps
        if (
            ending := _ending(merged(functools.partial(step, item), "step") if is_merged else step(item))
        ) is not None:
            return ending
    return None


def _plain_steps(
    site: Site, body: Callable[[Any], Signal | None], first: Callable[[], Any], items: Iterable[Any]
) -> Signal | int:
    """Most loops of a package only keep its books, so Python takes their steps until one touches a tracer.

    It gives how the loop ends, or else the number of steps taken. The `first` item is only tried, so that a
    loop that computes is still rolled whole.
    """
    trace = current_trace()
    flow, calls, obstacle = trace.flow, trace.budget.array_calls, trace.flow.obstacle
    if site not in flow.computing:
        item = first()
        with contextlib.suppress(Opaque), Snapshot([body, item]) as snapshot:
            if trace.budget.array_calls == calls:
                explore(lambda: body(item), snapshot)
        flow.computing[site], flow.obstacle = trace.budget.array_calls > calls, obstacle
    if flow.computing[site]:
        return 0
    for done, item in enumerate(items, 1):
        if ending := _in_python(body, [item]):
            return ending
        if trace.budget.array_calls > calls or done == _LONGEST_PLAIN:
            flow.computing[site] = True
            return done
    return _RAN_OUT


def _roll(
    site: Site, step: Callable[[Node], Signal], trips: Callable[[], Trips], sources: Sequence[Any],
    declines: Sequence[Verdict],
) -> Signal | Verdict:  # fmt: skip
    """Roll the remaining steps. It may pause if that is the only way, or if a value was lost before."""
    trace = current_trace()
    flow, roll = trace.flow, functools.partial(_roll_once, site, step, trips, sources, declines)
    if flow.path is not None or trace.unreplayable or flow.history.caution[site, "pauses"]:
        return roll(may_pause=False)
    flow.wants_pause, at_once = False, bool(flow.history.caution[site])
    result = roll(may_pause=at_once)
    return roll(may_pause=not at_once) if result is Verdict.UNFIT and flow.wants_pause else result


def _resumed(
    result: Signal,
    site: Site,
    take_step: Callable[[Node], Signal | None],
    roll: Callable[[], Signal | Verdict],
) -> Signal:
    """How a loop ends that may have paused. `take_step(n)` takes the step after the `n` that were rolled."""
    outcome: Signal | Verdict = result
    failures, fault = 0, Fault((site, "pauses"))
    if result.exit is Exit.PAUSE:
        current_trace().flow.debts.append(fault.give_up)
    for _ in range(_MOST_PAUSES):
        if isinstance(outcome, Signal) and outcome.exit is not Exit.PAUSE:
            return outcome
        if (failures := 0 if isinstance(outcome, Signal) else failures + 1) > _FAILURES_TOLERATED:
            break
        outcome = take_step(outcome.value if isinstance(outcome, Signal) else constant(0, INDEX)) or roll()
    fault()


def _roll_once(
    site: Site, step: Callable[[Node], Signal], trips: Callable[[], Trips], sources: Sequence[Any],
    declines: Sequence[Verdict], may_pause: bool,
) -> Signal | Verdict:  # fmt: skip
    trace, fault = current_trace(), Fault(site)
    flow, causes = trace.flow, trace.flow.history.causes
    outer, flow.obstacle = flow.obstacle, None
    flow.runs = flow.runs if flow.path else 0
    try:
        result: Signal | Verdict | FailedStep = Verdict.OUTGROWN
        while result is Verdict.OUTGROWN:
            result = Attempt(site, step, trips(), sources, may_pause).roll(declines=declines)
    except Opaque as error:
        result = Verdict.UNFIT  # if a step that Python took has left it there, the first cause says more
        flow.obstacle = causes.get(site, f"it can reach a {error}, whose state is hidden")
    if result is Verdict.UNFIT:
        causes[site] = flow.obstacle or "its steps change the size, type or structure of what they hand on"
    elif isinstance(result, FailedStep):
        causes[site] = flow.obstacle or f"its step {result.step} needs Python, or raises an error"
    flow.obstacle = outer
    if (
        not isinstance(result, Signal)
        and flow.path is None
        and flow.runs > MOST_RUNS
        and not trace.unreplayable
    ):
        fault.give_up()  # each further attempt would take as long
        raise Retrace([])
    if not isinstance(result, FailedStep):
        return result
    if trace.unreplayable:
        return Verdict.UNFIT
    # Python takes the step that goes wrong, from the state that the earlier ones leave, and raises its error.
    trace.flow.debts.append(fault.give_up)
    earlier = Trips(constant(result.step, INDEX), result.step)
    if (
        not result.step
        or type(Attempt(site, step, earlier, sources, may_pause).roll(is_checked=False)) is Signal
    ):
        step(earlier.steps)
        trace.settle()
    fault.give_up(trace.flow.history.caution[site] + result.step + 1)
    raise Retrace([])


def _first_steps(site: Site) -> range:
    """The numbers of steps for Python to take before each attempt to roll the rest."""
    flow = current_trace().flow
    is_hopeless = flow.failures[site, len(flow.loops)] >= _FAILURES_TOLERATED
    return range(UNROLLED if is_hopeless else flow.history.caution[site], UNROLLED)


def _gave_up(site: Site) -> str:
    """Note that the loop is unrolled, and give the cause."""
    flow = current_trace().flow
    flow.failures[site, len(flow.loops)] += 1
    return flow.history.causes.get(site, "the function has an effect that a replay cannot make")


def _may_leave(site: Site) -> bool:
    """Whether a loop may end before its last item. The site of the user's own is the code of its body."""
    return isinstance(site, types.CodeType) and not names_in(site).isdisjoint(["BREAK", "returned"])


def _roll_if_large(size: int, sums: int) -> None:
    """Trace again with the short loops around this point rolled, if they copy a step of `size` too often."""
    trace = current_trace()
    nest, known = list(trace.flow.short_loops), trace.flow.history.large_nests
    copies = math.prod(length for _, length in nest)
    if copies <= _MANY_COPIES or copies * size <= _LARGE_NEST:
        return
    if copies <= MOST_SHIFTS and size <= _SMALL_NEST and sums >= SMALLEST_RESULT:
        return  # side by side, such steps can be one product, or one pass over their large arrays
    while (size := size * nest[-1][1]) <= _SMALL_NEST:
        nest.pop()
    rolled = {loop for loop in nest if loop[1] > 1} - known
    known |= rolled
    if rolled and not trace.unreplayable:
        raise Retrace([])


class _For:
    def __init__(self, steps: Steps, body: Callable[[Any], Signal | None], site: Site, short: int) -> None:
        self._steps, self._body, self._site, self._short = steps, body, site, short
        self._trace, self._done = current_trace(), 0
        self._is_pinned = False
        self._skipped = constant(0, INDEX)  # the steps that were rolled before a pause, besides those `_done`

    def _count(self) -> Node:
        """The number of steps: a constant, unless it changes between calls or between outer steps."""
        count = self._steps.count()
        if count.op is not CONSTANT and self._trace.is_outer(count):
            flow = self._trace.flow
            is_bounded = bounds(count, flow.ranges)[1] < _LONGEST_BOUND  # as a selection's, which is unsteady
            if flow.path is not None:
                self._is_pinned |= not is_bounded or self._trace.has_decided(count)
            elif not self._is_pinned:
                fewest = UNROLLED if is_bounded else SHORT + UNROLLED
                self._is_pinned = self._trace.has_decided(count) or not Tracer(count > fewest)
        return constant(self._trace.concrete(count)) if self._is_pinned else count

    def _trips(self) -> Trips:
        flow, count = self._trace.flow, self._count()
        left = count - self._done if is_all(self._skipped, 0) else count - self._done - self._skipped
        low, high = bounds(left, flow.ranges)
        may_be_empty = low < 1 and flow.path is not None
        is_likely_far_less = count.op not in (CONSTANT, EXTENT) and flow.path is None and most(high) > _AMPLE
        if left.op is CONSTANT or (high < _LONGEST_BOUND and not is_likely_far_less):
            return Trips(left, cast(int, max(high, 0)), may_be_empty=may_be_empty)
        if flow.path is None and (needed := int(self._trace.peek(left))) > capacity_of(self._site):
            flow.history.capacity[self._site] = 1 << (needed - 1).bit_length()
            if not self._trace.unreplayable:
                raise Retrace([])
        return Trips(left, steps_allowed(self._site), is_capacity=True, may_be_empty=may_be_empty)

    def _step(self) -> Callable[[Node], Signal]:
        body, steps, done, skipped = self._body, self._steps, self._done, self._skipped
        if is_all(skipped, 0):
            return lambda position: body(steps.at(position + done)) or NORMAL
        flow = self._trace.flow
        numbers = (done, bounds(self._count(), flow.ranges)[1] - 1)

        def step(position: Node) -> Signal:
            flow.ranges[number := position + (skipped + done)] = numbers
            return body(steps.at(number)) or NORMAL

        return step

    def _take_step(self, rolled: Node) -> Signal | None:
        self._skipped = rolled if is_all(self._skipped, 0) else self._skipped + rolled
        if ending := _ending(self._step()(constant(0, INDEX))):
            return ending
        self._done += 1
        return None if self._trace.concrete(self._count() > self._skipped + self._done) else _RAN_OUT

    def _roll(self) -> Signal | Verdict:
        count = self._count()
        if count.op is CONSTANT:
            is_brief = int(self._trace.concrete(count)) <= _LONGEST_PLAIN and is_all(self._skipped, 0)
            declines = [Verdict.PLAIN] if is_brief else []
        else:
            declines = [] if self._trace.flow.path or count.op is EXTENT else [Verdict.NEEDS_COUNT]
        result = _roll(self._site, self._step(), self._trips, self._steps.sources, declines)
        if result is Verdict.NEEDS_COUNT:
            self._is_pinned = True
            return self._roll()
        return result

    def _measured(self, item: Any) -> Signal | None:
        size, sums = self._trace.budget.code_size, self._trace.budget.sums
        signal = self._body(item)
        _roll_if_large(self._trace.budget.code_size - size, self._trace.budget.sums - sums)
        return signal

    def run(self) -> Signal:
        flow, count = self._trace.flow, self._count()
        length = int(self._trace.concrete(count)) if count.op is CONSTANT else None
        if (
            length is not None
            and length <= self._short
            and (self._site, length) not in flow.history.large_nests
        ):
            flow.short_loops.append((self._site, length))
            try:
                return _in_python(self._measured, self._rest()) or _RAN_OUT
            finally:
                flow.short_loops.pop()
        plain: Signal | int = 0
        if length and length <= _LONGEST_PLAIN and is_installed(self._site) and not self._steps.runs_code:
            item = functools.partial(self._steps.at, constant(0, INDEX))
            plain = _plain_steps(self._site, self._body, item, self._rest())
        if isinstance(plain, Signal):
            return plain
        self._done, firsts = plain, list(_first_steps(self._site))
        if firsts and length is not None and flow.path is None:
            firsts += [late for late in _LATE_STARTS if 4 * late <= length]
        for first in firsts:
            if first >= UNROLLED and flow.history.causes.get(self._site, "").endswith(NEEDS_VALUE):
                break  # that will be so at any step
            while True:
                must_know = self._done < plain + first or self._count().op is CONSTANT
                if must_know and not Tracer(self._count() > self._done):
                    return _RAN_OUT
                if self._done == plain + first:
                    break
                self._done += 1
                if ending := _in_python(self._body, [self._steps.at(constant(self._done - 1, INDEX))]):
                    return ending
            result = self._roll()
            if isinstance(result, Signal):
                return _resumed(result, self._site, self._take_step, self._roll)
            if result is Verdict.PLAIN:
                return _in_python(self._body, self._rest()) or _RAN_OUT
        left = None if length is None or _may_leave(self._site) else length - self._done
        return _in_python(self._body, unrolled(self._rest(), _gave_up(self._site), left)) or _RAN_OUT

    def _rest(self) -> Iterable[Any]:
        steps = self._steps
        if steps.runs_code or (self._trace.flow.loops and not steps.sources):  # its bounds may move
            numbers = itertools.takewhile(lambda n: n < size_of(steps), itertools.count(self._done))
            return (steps.at(constant(number, INDEX)) for number in numbers)
        return itertools.islice(steps, self._done, None)


def _concluded(ending: Signal, otherwise: Block | None) -> Signal:
    if ending.exit is Exit.RETURN:
        return ending
    return (otherwise() if otherwise is not None and ending.value else None) or NORMAL


def run_for(
    iterable: Any,
    body: Callable[[Any], Signal | None],
    otherwise: Block | None,
    site: Site,
    short: int = SHORT,
) -> Signal:
    if (steps := steps_for_loop(iterable)) is None:
        iterable = protocols.iterator_of(forced(iterable))
        steps = steps_for_loop(iterable) if isinstance(iterable, Deferred) else None
    if steps is None:
        items, counted = forced(iterable), unrolled if _may_leave(site) else wholly_unrolled
        items = counted(items, f"it runs over something of type {class_of(items).__name__}")
        return _concluded(_in_python(body, items) or _RAN_OUT, otherwise)
    step = (lambda item: None if item is SKIPPED else body(item)) if steps.skips else body
    return _concluded(_For(steps, step, site, short).run(), otherwise)


def _repeat(step: Callable[[Node], Signal], site: Site) -> Signal:
    """Take steps until one ends the loop. There is at least one."""

    def trips() -> Trips:
        return Trips(constant(LONGEST, INDEX), steps_allowed(site), is_capacity=True)

    def in_python(count: int) -> Signal | None:
        return _in_python(step, [constant(0, INDEX)] * count)

    if is_installed(site):
        zero = constant(0, INDEX)
        if isinstance(plain := _plain_steps(site, step, lambda: zero, itertools.repeat(zero)), Signal):
            return plain
    done = 0
    for first in _first_steps(site):
        if ending := in_python(first - done):
            return ending
        done, result = first, _roll(site, step, trips, (), [Verdict.PLAIN])
        if result is Verdict.PLAIN:
            result = in_python(_LONGEST_PLAIN) or _roll(site, step, trips, (), ())
        if isinstance(result, Signal):
            return _resumed(result, site, lambda _: in_python(1), lambda: _roll(site, step, trips, (), ()))
    return _in_python(step, unrolled(itertools.repeat(constant(0, INDEX)), _gave_up(site))) or _RAN_OUT


def run_while(
    test: Callable[[], bool], body: Block, otherwise: Block | None, site: Site, merges: bool = False
) -> Signal:
    """The test comes at the end of each step, so that a step has no branch around it."""

    def tested() -> Signal:
        return Signal(Exit.RETURN, test())

    def holds() -> bool:
        is_inside = current_trace().flow.path is not None
        return bool(branch(tested, (site, "test")).value) if is_inside else test()

    def step(position: Node) -> Signal:
        signal = body() or NORMAL
        if signal.exit in (Exit.BREAK, Exit.RETURN):
            return signal
        return NORMAL if holds() else Signal(Exit.FINISHED)

    def whole() -> Signal:
        return _concluded(_repeat(step, site) if holds() else _RAN_OUT, otherwise)

    return (merged if merges else branch)(whole, (site, "entry"))
