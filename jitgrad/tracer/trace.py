"""One run of the user's function on tracers, and the decisions that it took on their values."""

from __future__ import annotations

import functools
import sys
import warnings
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, NoReturn, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from jitgrad.ir.arithmetic import bitcast, cast, not_equal
from jitgrad.ir.extents import Extent, settled
from jitgrad.ir.graph import Check, ordered, rewrite
from jitgrad.ir.leaves import CONSTANT, VARIABLE, constant, constant_array
from jitgrad.ir.lengths import Lengths, Pin, extent_of
from jitgrad.ir.node import (
    BOOL,
    ELEMENTWISE,
    INDEX,
    Node,
    Source,
    at_source,
    current_source,
    node_counter,
)
from jitgrad.ir.reductions import any_of
from jitgrad.tracer.binders import Binders
from jitgrad.tracer.budget import Budget
from jitgrad.tracer.containers import nested_leaves
from jitgrad.tracer.errors import TraceError
from jitgrad.tracer.evaluation import is_long_loop
from jitgrad.tracer.flow import EVENTS, NEEDS_PYTHON, Flow, FlowHistory, Path, Site, outgrown_site
from jitgrad.tracer.provenance import blamed_source, user_depth, user_source
from jitgrad.tracer.registry import load_plug_ins

T = TypeVar("T")
ESCAPED = (
    "a traced array was used outside the call, or the thread, that made it. "
    "Return the value from the function instead of keeping it. If it is in a generator, start that outside"
)
CACHE_LOOKUP = (
    "this looks up the argument in a cache, and a result from an earlier call has no gradient. "
    "Compute the result on every call: jitgrad.value_and_grad gives both from one evaluation"
)


active_trace: ContextVar[Trace | None] = ContextVar("active_trace", default=None)


class Outgrown(NamedTuple):
    """A capacity was too small. The next trace raises it, and decides everything afresh."""

    site: Site


# What a decision found: the bits of a scalar, or the detail of an error. `None` is "no error" for a
# check, and "look again" for an array.
Outcome = int | Outgrown | None


class Decision(NamedTuple):
    """A point where the trace went one way, and the check that a replay would go the same way."""

    check: Check
    outcome: Outcome
    source: Source | None
    reports_outcome: bool  # whether the detail of a failed check is the new outcome
    capacity_sites: Sequence[Site] = ()  # those that the detail may name, if it reports an event


class Retrace(BaseException):
    """The trace went past a check that fails. It must run again, with these outcomes."""

    def __init__(self, outcomes: list[Outcome]) -> None:
        self.outcomes = outcomes


def _without_lengths(pins: set[Pin], needed: set[Pin]) -> NoReturn:
    pins.update(needed)
    raise Retrace([])


def stop_if_abandoned() -> None:
    """Before a lasting effect. A `finally` clause also runs when a trace is given up, and will run again."""
    error = sys.exception()
    while error is not None:
        if isinstance(error, Retrace):
            raise error
        error = error.__context__


class Inconclusive(BaseException):
    """A trial trace cannot go on."""


class Untraceable(BaseException):
    """Code in a custom rule needs plain values. The call around it can be made from the program instead."""

    def __init__(self) -> None:
        self.source = user_source()


class Primal(NamedTuple):
    """The results of a function that was differentiated."""

    nodes: tuple[Node, ...]
    depth: int  # in calls of the user's code


class RunningRule(NamedTuple):
    """A function with a custom rule that is being traced, and the path on which it was called."""

    key: Any  # tells the function apart, if its rule is in use
    path: Path | None


class Frontend(Protocol):
    """What runs Python code in a trace. The layers below it reach it through the trace."""

    def callee(self, function: Any) -> Callable[..., Any]: ...

    def call_without_rule(
        self, function: Any, args: Sequence[Any], kwargs: dict[str, Any], why: str
    ) -> Any: ...

    def call_untraced(
        self, function: Any, args: Sequence[Any], kwargs: dict[str, Any], why: str, is_pure: bool
    ) -> Any: ...

    def call_tested_source(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any: ...

    def call_source(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any: ...


def callee(function: Any) -> Callable[..., Any]:
    """What the running trace calls in place of `function`."""
    return current_trace().frontend.callee(function)


def is_tracing() -> bool:
    return active_trace.get() is not None


def follow_user_line() -> None:
    """Attribute the nodes that come next to the user's current line, until the trace ends."""
    if (trace := active_trace.get()) is not None:
        current_source.set(user_source())
        trace.budget.operation_is_new = True
        trace.budget.array_calls += 1


def current_trace() -> Trace:
    trace = active_trace.get()
    if trace is None:
        raise TraceError(ESCAPED)
    return trace


def outcomes_after(decisions: Sequence[Decision], index: int, detail: int) -> list[Outcome]:
    """What is known once the check of decision `index` has failed, and no earlier one."""
    passed = [decision.outcome for decision in decisions[:index]]
    if (sites := decisions[index].capacity_sites) and detail % EVENTS > NEEDS_PYTHON:
        return [*passed, Outgrown(outgrown_site(sites, detail % EVENTS))]
    return [*passed, detail] if decisions[index].reports_outcome else passed


def _bits(x: Node) -> Node:
    return bitcast(x, f"i{x.dtype.itemsize}") if x.dtype.kind == "f" else x


def _differs(x: Node, value: NDArray[Any]) -> Node:
    if x.dtype.kind == "c":
        return _differs(ELEMENTWISE["real"](x), value.real) | _differs(ELEMENTWISE["imag"](x), value.imag)
    return any_of(not_equal(_bits(x), _bits(constant(value))))


class Trace(Binders):
    """The state of one run. `known` gives the outcomes of its first decisions, found by compiled code."""

    def __init__(
        self,
        frontend: Frontend,
        known: Sequence[Outcome] = (),
        history: FlowHistory | None = None,
        pins: set[Pin] | None = None,
    ) -> None:
        super().__init__()
        self.frontend = frontend
        self.before_effect: Callable[[], None] | None = None  # may give up what is traced tentatively
        self.flow = Flow(history or FlowHistory())
        self.lengths = Lengths(functools.partial(_without_lengths, set() if pins is None else pins))
        self.revise: Callable[[Node], Node] = lambda test: test  # may change the test of a branch
        self.is_trial = False  # whether it only finds out what the function would do
        self.decisions: list[Decision] = []
        self.stacks: dict[tuple[Node | None, ...], Node] = {}  # packed lists, by their items
        self.pinned: set[Node] = set()  # scalar inputs whose very value was asked for
        self.unreplayable: tuple[Source | None, str] | None = None
        self.is_packages_fault = False  # whether that was found in the source of an installed package
        self.unguarded: set[int] = set()  # ids of objects from outside, whose contents have no guard
        self.refusal: TraceError | None = None  # kept in case the user's `except` swallows it
        self.texts_of_gradient: set[str] = set()  # what values that carry one were turned into
        self.loose_texts: set[str] = set()  # of values, which need no guard until something depends on them
        self.is_printing = False  # whether a call like `print` is having its arguments evaluated
        self.stops: list[Any] = []  # what ended each backward walk
        self.branch_tests: set[Node] = set()  # the conditions of selects that stand for branches
        self.truths: dict[Node, bool] = {}  # the conditions of branches that are guarded
        self.primals: list[Primal] = []  # in the order in which their derivatives were finished
        self.rules: list[RunningRule] = []
        self.unknown: frozenset[Node] = frozenset()  # the directions of those rules, which have no value
        self.finishers: set[Callable[[Any], None]] = set()  # these get the result of the whole call
        self.warning_filters = warnings.filters  # another list, within `warnings.catch_warnings`
        self.records_warnings = False
        self.has_moved_arrays = False  # between the host and a GPU
        self.budget = Budget(self.flow, self._fail)
        self._known = [x for x in known if not isinstance(x, Outgrown)]
        if known and isinstance(last := known[-1], Outgrown):
            self._known = []
            self.flow.history.enlarge(last.site)
        self._settled = 0  # the checks before this one are known to pass
        self._concrete: dict[Node, NDArray[Any]] = {}
        self._checked: set[Node] = set()

    def note_primal(self, nodes: Sequence[Node]) -> None:
        self.primals.append(Primal(tuple(nodes), user_depth()))

    def run(self, action: Callable[[], T]) -> T:
        """`action()` in this trace. A `with` block could be left open by a Ctrl-C at its edge."""
        load_plug_ins()
        outer, counter = active_trace.get(), node_counter.get()
        try:
            active_trace.set(self)
            node_counter.set(self.budget.count)
            with at_source(None):
                return action()
        finally:
            try:
                active_trace.set(outer)
            finally:
                node_counter.set(counter)

    def rebind(self, binder: Node, copy: Any) -> None:
        """Keep a copy as the value of an input whose memory is about to change."""
        self.inputs[binder] = copy
        self._values.clear()
        self._concrete.clear()

    def demand(self, node: Node) -> None:
        """Make sure that `node` will have a value in the program, as a guard or a check needs."""
        if self.unknown and not self.unknown.isdisjoint(ordered(self.expose([node]))):
            raise Untraceable

    def is_outer(self, node: Node) -> bool:
        """Whether `node` is the same in all the steps of the loops that are being rolled."""
        return not self.flow.loops or self.is_known(node)

    def peek(self, node: Node) -> NDArray[Any]:
        """The value of `node` in this call, with no guard."""
        self.demand(node)
        settled(node.shape)
        if not self.is_outer(node):
            self.flow.refuse()
        return self._evaluate(node, self.lengths)

    def concrete(self, node: Node) -> NDArray[Any]:
        """The value of `node`, under a guard. The caller must not change it."""
        while node in self._open or node in self._closed:
            node = self._open.get(node) or self._closed[node]
        if node.op is CONSTANT:
            return constant_array(node)
        if node not in self._concrete:
            self._concrete[node] = self._decide(node)
        return self._concrete[node]

    def has_decided(self, node: Node) -> bool:
        return node in self._concrete

    def bound(self, choose: Callable[[], int], overflows: Callable[[int], Node]) -> int:
        """A size that serves for as long as nothing overflows it, under a guard."""
        bound = self._next_known() or choose()
        self.demand(failed := overflows(bound))
        self.decisions.append(Decision(Check(failed, constant(0, INDEX)), bound, user_source(), False))
        return bound

    def must_count(self, count: Node, site: Site) -> bool:
        """Whether a length that is made at `site` is to be a number, and not one that moves."""
        is_needed = self.unreplayable or site in self.flow.history.counted or self.has_decided(count)
        return bool(is_needed) and self.is_outer(count)

    def count_at(self, sites: set[Site]) -> None:
        """Start again, unless the lengths that are made at these sites are counted already."""
        if self.flow.history.count_at(sites):
            raise Retrace([])

    def pin_all(self) -> None:
        self.count_at(self.flow.count_sites)
        self.lengths.pin_all()

    def _decide(self, node: Node) -> NDArray[Any]:
        self.demand(node)
        if self.unreplayable or node.moves or self.is_constant(node) or not self.is_outer(node):
            return self.peek(node)
        if isinstance(self.inputs.get(node), int | float | complex | np.generic):
            self.pinned.add(node)
            return self.peek(node)
        if self.lengths.by_value:
            if (extent := extent_of(node)) is not None:
                return np.array(extent if type(extent) is bool else int(extent), node.dtype)
            is_of_lengths = node.dtype != BOOL and not any(x.op is VARIABLE for x in ordered([node]))
            if is_of_lengths or type(node.size) is Extent:
                self.lengths.pin_all()  # a guard would fail at each new length
        self.settle()
        is_word = not node.shape and node.dtype.kind != "c"
        bits = np.dtype(f"i{node.dtype.itemsize}") if node.dtype.kind == "f" else node.dtype
        outcome = self._next_known()
        if is_word and outcome is not None:
            value = self._values[node] = np.array(outcome).astype(bits).view(node.dtype)
        else:
            value = self.peek(node)
        if is_word:
            found, outcome = cast(_bits(node), INDEX), int(value.view(bits).astype(INDEX))
        else:
            found, outcome = constant(0, INDEX), None
        self.decisions.append(Decision(Check(_differs(node, value), found), outcome, user_source(), is_word))
        self._settled = len(self.decisions)
        return value

    def truth(self, test: Node) -> bool:
        """The value of a boolean scalar: on the running path if there is one, and else under a guard."""
        if self._open:
            test = self.revise(test)
        if self.lengths.by_value and (of_lengths := extent_of(test)) is not None:
            return bool(of_lengths)
        # A key that has been hashed has its value under a guard. No path may find it to be another.
        is_decided = test.args and all(x in self._concrete or x.op is CONSTANT for x in test.args)
        if self.flow.path is not None and not self.is_constant(test) and not is_decided:
            return self.flow.fork(self._repeatable(test, self.flow.path))
        earlier = len(self.decisions)
        value = self.truths[test] = bool(self.concrete(test))
        self.flow.branch_guards += range(earlier, len(self.decisions))
        return value

    def _repeatable(self, test: Node, path: Path) -> Node:
        """`test` without the binders of transformations that began on `path`, which each run makes anew."""
        new = {x: y for x, y in (self._closed | self._open).items() if x.serial > path.serial}
        return rewrite([test], new.get)[0] if new else test

    def rarely(self, test: Node) -> bool:
        """`truth` for a test that is seldom true: a step or a branch in which it is, is left to Python."""
        if self.flow.path is None or self.is_constant(test):
            return bool(self.concrete(test))
        self.flow.fail_if(test)
        return False

    def likely(self, test: Node) -> bool:
        """The value of a test under a guard. If it may change from step to step, it is taken to hold."""
        if not self.is_outer(test):
            return not self.rarely(~test)
        if test not in self._concrete and any(map(is_long_loop, ordered([test]))):
            self._concrete[test] = np.array(not self.expect_zero(cast(~test, INDEX)))  # spares running it now
        return bool(self.concrete(test))

    def assume(self, test: Node, guess: bool) -> bool:
        """The value of a test on integers. If it may change from step to step, it is taken to be `guess`."""
        if (outcome := self.flow.known(test)) is not None:
            return outcome
        return self.likely(test) if guess else not self.likely(~test)

    def expect_zero(self, node: Node, capacity_sites: Sequence[Site] = ()) -> int:
        """The value of an int64 scalar, under a guard: 0, until the program finds otherwise."""
        self.demand(node)
        if self.unreplayable:
            return int(self.peek(node))
        value = self._next_known() or 0
        check = Check(not_equal(node, value), node)
        self.decisions.append(Decision(check, value, user_source(), True, capacity_sites))
        return value

    def expect_no_event(self, report: Node) -> int:
        """`expect_zero`, but a call that outgrows a capacity gets a greater one with no trace in between."""
        return self.expect_zero(report, self.flow.capacity_sites)

    def check(self, failed: Node, error: Callable[[int], Exception], detail: Node) -> None:
        """Raise `error(detail)` here, in the calls where `failed` is true."""
        if failed in self._checked:
            return
        if self.flow.path is not None and not self.is_constant(failed):
            return self.flow.fail_if(failed)
        self.demand(failed)
        if self.unreplayable or self.is_constant(failed):
            if self.peek(failed):
                self.flow.branch_truths[failed] = True  # an `except` clause is an arm
                raise error(int(self.peek(detail)))
            return
        outcome = self._next_known()
        if outcome is None:
            self._checked.add(failed)
            self.decisions.append(Decision(Check(failed, detail), None, user_source(), True))
            return
        # The user's code may catch the error, and then this trace holds only while the check fails.
        self.decisions.append(Decision(Check(~failed, detail), outcome, user_source(), False))
        self.flow.branch_truths[failed] = True
        raise error(outcome)

    @property
    def decisions_given(self) -> int:
        return len(self._known)

    def _next_known(self) -> int | None:
        position = len(self.decisions)
        return self._known[position] if position < len(self._known) else None

    def settle(self) -> None:
        """Make sure that the checks so far pass, before anything is done that depends on it."""
        for index in range(max(self._settled, len(self._known)), len(self.decisions)):
            failed, detail = self.decisions[index].check
            if self.peek(failed):
                raise Retrace(outcomes_after(self.decisions, index, int(self.peek(detail))))
        self._settled = len(self.decisions)

    def look_at(self, *values: object) -> None:
        """Note that what follows depends on the text in `values`."""
        texts = [x for x in nested_leaves(values) if isinstance(x, str)] if self.loose_texts else []
        if not self.is_printing and any(loose in text for text in texts for loose in self.loose_texts):
            self.forbid_replay("it uses the text of a traced value")

    def refuse_key(self) -> NoReturn:
        """Refuse a function that looks its argument up."""
        self.refuse(CACHE_LOOKUP)

    def refuse(self, message: str) -> NoReturn:
        """Fail the whole call, whatever the function then catches. On a path, only if the call takes it."""
        self.flow.needs_python()
        self.refusal = TraceError(message)
        raise self.refusal

    def _fail(self, error: TraceError) -> NoReturn:
        self.refusal = self.refusal or error
        raise self.refusal

    def forbid_replay(self, reason: str) -> None:
        """From here on the run is the call itself: it decides at once, and is never repeated."""
        stop_if_abandoned()
        if self.rules:
            raise Untraceable
        self.flow.needs_python()
        if self.is_trial:
            raise Inconclusive
        if self.unreplayable is None:
            self.pin_all()
            if self.before_effect is not None:
                self.before_effect()
            self.settle()
            for give_up in self.flow.debts:
                give_up()
            if self.flow.debts:
                raise Retrace([])
            self.unreplayable = (blamed_source(), reason)
            self.is_packages_fault = blamed_source() != user_source()


def check(failed: Node, error: Callable[[int], Exception], detail: Node | None = None) -> None:
    """Raise `error(detail)` at the user's line in every call, cached or not, if any of `failed` is true."""
    detail = constant(0, INDEX) if detail is None else cast(detail, INDEX)
    current_trace().check(any_of(failed), error, detail)
