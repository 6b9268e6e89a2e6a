"""Runs a block of code once for each way through it, and merges what the ways did."""

from __future__ import annotations

import enum
import itertools
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from jitgrad.frontend.control import arms
from jitgrad.frontend.control.faults import Fault, Unknown
from jitgrad.frontend.control.growing import Growing, evened
from jitgrad.frontend.control.lists import unwrapped
from jitgrad.frontend.control.snapshot import Opaque, Snapshot, State
from jitgrad.frontend.control.values import (
    Form,
    Mismatch,
    Ownership,
    Structure,
    common_form,
    is_marker,
    is_moving,
    lay_out_like,
    memory_of,
    node_of,
)
from jitgrad.guards.reads import current_guards
from jitgrad.ir.arithmetic import is_all
from jitgrad.ir.leaves import constant
from jitgrad.ir.node import BOOL, INDEX, Node
from jitgrad.ir.padding import padded, unpadded
from jitgrad.tracer import mixed
from jitgrad.tracer.array import Kind, Tracer
from jitgrad.tracer.errors import raised_at
from jitgrad.tracer.flow import (
    FIRST_CAPACITY,
    MOST_PATHS,
    NEEDS_PYTHON,
    NO_EVENT,
    Path,
    Refused,
    Site,
    outgrown_site,
)
from jitgrad.tracer.provenance import is_installed_file
from jitgrad.tracer.storage import Buffer
from jitgrad.tracer.trace import Retrace, current_trace

MOST_RUNS = 4000  # of all the blocks in one outermost loop
_DEEPEST = 40
_FLIPS_BEFORE_MERGING = 3


class Exit(enum.IntEnum):
    """How a block ended."""

    NORMAL = 0
    CONTINUE = 1
    BREAK = 2
    FINISHED = 3  # the test of a `while` was false
    RETURN = 4
    PAUSE = 5  # a rolled loop stopped before a step that gives its state another structure


class Signal(NamedTuple):
    exit: Exit
    value: Any = None


NORMAL = Signal(Exit.NORMAL)
Block = Callable[[], Signal | None]


class Outcome(NamedTuple):
    """What one path did. Without a signal, it raised an error or needs Python."""

    assumed: list[tuple[Node, bool]]
    event: Node
    signal: Signal | None
    changes: dict[int, State]


def explore(block: Block, snapshot: Snapshot, is_step: bool = False) -> list[Outcome]:
    """All the ways through `block`, or none if there are too many. Their effects are undone."""
    flow = current_trace().flow
    parent = flow.path
    outcomes: list[Outcome] = []
    if parent is None:
        flow.runs = 0
    elif sum(1 for _ in parent.lineage()) > _DEEPEST:
        flow.runs = MOST_RUNS
    pending: list[list[tuple[Node, bool]]] = [[]]
    while pending:
        flow.runs += 1
        if flow.runs > MOST_RUNS or len(outcomes) + len(pending) > MOST_PATHS:
            flow.note_obstacle("has too many ways through its branches")
            return []
        given = pending.pop()
        path = flow.path = Path(parent, dict(given), is_step)
        try:
            signal = block() or NORMAL
        except Refused:
            signal = None
        except Exception as error:
            signal = None
            said = ": ".join([type(error).__name__, *(x for x in error.args if type(x) is str)])  # no tracer
            flow.note_obstacle(f"cannot take a value that changes at each step ({said})", raised_at(error))
        finally:
            flow.path = parent
        if path.must_repeat:
            snapshot.undo()
            pending.append(given)
            continue
        if signal is None or path.is_refused:
            signal = None
            path.report(constant(NEEDS_PYTHON, INDEX))
        assumed = list(path.assumed.items())
        outcomes.append(Outcome(assumed, path.event, signal, snapshot.undo()))
        pending += [[*assumed[:n], (assumed[n][0], False)] for n in range(len(given), len(assumed))]
    return outcomes


def choose(
    outcomes: Sequence[Outcome], nodes: Sequence[Sequence[Node]], since: int | None = None, depth: int = 0
) -> list[Node]:
    """The nodes of the path that the program takes, given that it is one of these."""
    if len(outcomes) == 1:
        return list(nodes[0])
    sides = [[n for n, x in enumerate(outcomes) if x.assumed[depth][1] is side] for side in (True, False)]
    found = [
        choose([outcomes[n] for n in side], [nodes[n] for n in side], since, depth + 1)
        for side in sides
        if side
    ]
    return found[0] if len(found) == 1 else arms.either(outcomes[0].assumed[depth][0], *found, since=since)


def event_of(outcomes: Sequence[Outcome]) -> Node:
    return choose(outcomes, [[x.event] for x in outcomes])[0]


class _Choice(NamedTuple):
    """A number or array that differs from path to path."""

    options: list[Any]
    form: Form


class Merger:
    """Merges the effects of paths. It changes nothing until `apply`, and raises `Mismatch` if it cannot."""

    def __init__(self, snapshot: Snapshot, outcomes: Sequence[Outcome], fault: Fault) -> None:
        self._snapshot, self._outcomes, self._fault = snapshot, outcomes, fault
        self._ownership = Ownership(snapshot.__contains__)
        self._choices: list[_Choice] = []
        self._chosen: dict[int, Any] = {}
        self._places: list[tuple[State, Any, Callable[[], Any]]] = []
        self._changes: dict[int, State] = {}
        changed = dict.fromkeys(key for outcome in outcomes for key in outcome.changes)
        for key in sorted(changed, key=lambda key: type(snapshot.holders[key]) is types.CellType):
            states = [outcome.changes.get(key, snapshot.before[key]) for outcome in outcomes]
            self._merge_holder(key, states)

    def _merge_holder(self, key: int, states: list[State]) -> None:
        holder = self._snapshot.holders[key]
        if type(holder) is list and any(
            type(x) is Growing and x.new is holder for x in self._snapshot.holders.values()
        ):
            states = evened(states, self._snapshot.__contains__)
        flow = current_trace().flow
        if any(list(state) != list(states[0]) for state in states):
            flow.wants_pause |= type(holder) is not list
            raise Mismatch
        merged = self._changes[key] = dict(states[0])
        if type(holder) is Buffer:
            merged["invalid"] = next((state["invalid"] for state in states if state["invalid"]), None)
            shape = states[0]["node"].shape
            contents = self.join([Tracer(padded(state["node"])) for state in states])
            self._places.append((merged, "node", lambda: unpadded(contents().node, shape)))
            return
        for name, first in states[0].items():
            values = [state[name] for state in states]
            if all(x is first for x in values):
                continue
            try:
                self._places.append((merged, name, self.join(values)))
            except Mismatch:
                was_marker = is_marker(self._snapshot.before[key].get(name, 0))
                flow.wants_pause |= was_marker
                if type(holder) is not types.CellType or (flow.may_pause and was_marker):
                    raise
                merged[name] = next((x for x in values if type(x) is Unknown), Unknown(self._fault))

    def join(self, values: Sequence[Any]) -> Callable[[], Any]:
        """A function that gives, after `apply`, the one of `values` whose path is taken."""
        if all(x is values[0] for x in values):
            return lambda: values[0]
        values = [unwrapped(x) for x in values]
        structure = Structure.of(values[0], self._snapshot.__contains__)
        structure = Structure.of_arrays(values) if any(map(is_moving, values)) else structure
        distinct = {id(x): x for x in values}
        claimed = {key: self._ownership.claim(structure, x) for key, x in distinct.items()}
        columns = list(zip(*(claimed[id(x)] for x in values), strict=True))
        leaves = [x[0] if all(y is x[0] for y in x) else _Choice(list(x), common_form(x)) for x in columns]
        self._choices += [leaf for leaf in leaves if type(leaf) is _Choice]
        return lambda: structure.holding([self._chosen.get(id(leaf), leaf) for leaf in leaves])

    def apply(self) -> None:
        options = []
        for number, outcome in enumerate(self._outcomes):
            self._snapshot.apply(outcome.changes)  # a view shows its memory as this path left it
            options.append([node_of(x.options[number], x.form) for x in self._choices])
            invalid = [x for x in self._choices if (b := memory_of(x.options[number])) and b.invalid]
            self._chosen |= dict.fromkeys(map(id, invalid))
            self._snapshot.undo()
        arrays = []
        nodes = choose(self._outcomes, options, self._snapshot.serial)
        for choice, node in zip(self._choices, nodes, strict=True):
            value = lay_out_like(choice.form.value(node), choice.options)
            if choice.form.kind is Kind.ARRAY:
                value.buffer.invalid = self._fault if id(choice) in self._chosen else None
                arrays.append((value.buffer, [x.buffer for x in choice.options]))
            self._chosen[id(choice)] = mixed.marked(value, self._types(choice))
        self._note_aliases(arrays)
        for state, name, value in self._places:
            state[name] = value()
        self._snapshot.apply(self._changes)

    def _types(self, choice: _Choice) -> Iterable[tuple[type, Node]]:
        """Each type that the options have, and whether the one that is taken has it."""
        if len(types := mixed.types_of(choice.options)) == 1:
            return ()
        flags = [[mixed.has_type(x, cls) for cls in types] for x in choice.options]
        return zip(types, choose(self._outcomes, flags), strict=True)

    def _note_aliases(self, arrays: list[tuple[Buffer, list[Buffer]]]) -> None:
        families = [[x.family() for x in options] for _, options in arrays]
        for place, (buffer, _) in enumerate(arrays):
            for other in set().union(*families[place]):
                buffer.may_alias(other, self._fault)
            for other, options in arrays[:place]:
                if any(x in family for x, family in zip(options, families[place], strict=True)):
                    buffer.may_alias(other, self._fault)


def capacity_of(site: Site) -> int:
    return current_trace().flow.history.capacity.get(site, FIRST_CAPACITY)


def steps_allowed(site: Site) -> int:
    """The capacity of a loop. Once that has been outgrown, it is a length, and grows with no new trace."""
    size = capacity_of(site)
    return size if size == FIRST_CAPACITY else current_guards().open_capacity(site, size)


def enlarge(event: int) -> None:
    """Raise the capacity of the loop that `event` names. A trace that will be replayed starts again."""
    trace = current_trace()
    trace.flow.history.enlarge(outgrown_site(trace.flow.capacity_sites, event))
    if not trace.unreplayable:
        raise Retrace([])


def _is_taken(group: Sequence[Outcome], among: Sequence[Outcome]) -> bool:
    flags = [[constant(any(x is y for y in group), BOOL)] for x in among]
    test, flow = choose(among, flags)[0], current_trace().flow
    is_taken = bool(Tracer(test, Kind.PYTHON))
    if flow.path is None:
        flow.branch_truths[test] = is_taken
    return is_taken


def _merge(snapshot: Snapshot, group: list[Outcome], fault: Fault) -> Signal:
    """Take on the effects of one of `group`. What cannot be merged is decided by the code around."""
    signals = [outcome.signal or NORMAL for outcome in group]
    try:
        merger = Merger(snapshot, group, fault)
        value = merger.join([signal.value for signal in signals])
    except Mismatch:
        return _decide(snapshot, [[outcome] for outcome in group], fault)
    merger.apply()
    return Signal(signals[0].exit, value())


def _decide(snapshot: Snapshot, groups: list[list[Outcome]], fault: Fault) -> Signal:
    while len(groups) > 1 and not _is_taken(groups[0], [x for group in groups for x in group]):
        groups = groups[1:]
    return _merge(snapshot, groups[0], fault)


def merged(block: Block, site: Site) -> Signal:
    """Run `block` so that its branches on data become choices in the program."""
    trace = current_trace()
    flow = trace.flow
    if flow.history.caution[site] or (trace.unreplayable and flow.path is None):
        return block() or NORMAL
    try:
        snapshot = Snapshot([block])
    except Opaque:
        return block() or NORMAL
    with snapshot:
        outcomes = explore(block, snapshot)
        groups: dict[Exit, list[Outcome]] = {}
        for outcome in outcomes:
            if outcome.signal is not None:
                groups.setdefault(outcome.signal.exit, []).append(outcome)
        if groups and _passes(event_of(outcomes)):
            fault = Fault(site)
            if flow.path is None:
                flow.debts.append(fault.give_up)
            return _decide(snapshot, list(groups.values()), fault)
    flow.needs_python()
    return block() or NORMAL


def _passes(event: Node) -> bool:
    """Whether the merged paths stand for this call. Inside another path, that one's owner decides."""
    trace = current_trace()
    if trace.flow.path is not None:
        trace.flow.path.report(event)
        return True
    found = NO_EVENT if is_all(event, NO_EVENT) else trace.expect_no_event(event)
    if found > NEEDS_PYTHON:
        enlarge(found)
    return found == NO_EVENT


def is_installed(site: Site) -> bool:
    code = site[0] if type(site) is tuple else site
    return isinstance(code, types.CodeType) and is_installed_file(code.co_filename)


def _unmerged(block: Block, site: Site, path: Path) -> Signal:
    """Most of a package's branches only test options, and a snapshot for each would take far longer."""
    path.unmerged.append(site)
    try:
        return block() or NORMAL
    finally:
        path.unmerged.pop()


def branch(block: Block, site: Site) -> Signal:
    """Run a block that may branch. Outside loops it gets guards, until they have failed too often."""
    trace = current_trace()
    flow, history = trace.flow, trace.flow.history
    is_merged = flow.path is not None or flow.merges_at_once or site in history.merged
    earlier, earlier_truths = len(flow.branch_guards), len(trace.truths)
    if flow.path is not None and site not in flow.forking and is_installed(site):
        signal = _unmerged(block, site, flow.path)
    else:
        signal = merged(block, site) if is_merged else block() or NORMAL
    flow.branch_truths.update(itertools.islice(trace.truths.items(), earlier_truths, None))
    if is_merged:
        return signal
    if (branch_guards := flow.branch_guards[earlier:]) and not history.caution[site]:
        del flow.branch_guards[earlier:]
        history.deciding.add(site)
        history.flips += trace.decisions_given - 1 in branch_guards
        if history.flips >= _FLIPS_BEFORE_MERGING and not trace.unreplayable:
            history.merged, history.flips = frozenset(history.deciding), 0
            raise Retrace([])
    return signal
