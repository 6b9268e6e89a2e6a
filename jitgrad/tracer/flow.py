"""Where a trace is in the rolled loops and merged branches around it, and what earlier traces have learnt."""

from __future__ import annotations

import collections
import functools
import operator
import os
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from jitgrad.ir.arithmetic import invert, not_equal, select
from jitgrad.ir.extents import Symbol
from jitgrad.ir.intervals import Interval, bounds, decided
from jitgrad.ir.leaves import constant
from jitgrad.ir.node import BOOL, INDEX, Node, Source, next_serial
from jitgrad.tracer.provenance import blamed_source

Site = Hashable  # names a loop or a branch in the user's code

# A path's event is what first goes wrong on it. Higher numbers name a loop that has outgrown its capacity.
NO_EVENT, NEEDS_PYTHON = 0, 1
EVENTS = 1 << 12  # a report is an event, plus any multiple of this
FIRST_CAPACITY, _GROWTH = 32, 4
# A site's caution is the number of first steps that Python takes. At this level it takes them all.
UNROLLED = 3
SHORT = 8  # steps, which are simply unrolled
_NEVER = -2  # less than any serial number
MOST_PATHS = 32  # through one block
# An unrolled loop is slow from this many steps and this size of code on, or at the greater size alone.
_LONG, _SIZEABLE, _HUGE = 100, 1000, 20_000
NEEDS_VALUE = "needs the plain value of something that changes at each step"


class Refused(BaseException):
    """The running path does something that only Python can do, with concrete values."""


class NotReadOnly(BaseException):
    """Code that was to be run only for its guards is about to change something."""


class Inert:
    """An object of ours that holds none of the user's state, so that a snapshot need not look inside."""


class Wrapper:
    """An object of ours that never changes, but leads to one that a snapshot must look at."""

    __slots__ = ()


class Capacity:
    """The most steps that a program lets a loop take. It reads that as the length of `array`."""

    def __init__(self, size: int) -> None:
        self.array = np.broadcast_to(False, size)

    def grow(self) -> int:
        self.array = array = np.broadcast_to(False, len(self.array) * _GROWTH)
        return len(array)


@dataclass
class FlowHistory:
    """What the traces of one function have learnt about its loops and branches."""

    caution: collections.Counter[Site] = field(default_factory=collections.Counter)
    causes: dict[Site, str] = field(default_factory=dict)  # of those cautions, and of failed attempts
    capacity: dict[Site, int] = field(default_factory=dict)
    large_nests: set[tuple[Site, int]] = field(default_factory=set)  # short loops that are rolled anyway
    deciding: set[Site] = field(default_factory=set)  # branches outside loops that have needed a guard
    merged: frozenset[Site] = frozenset()  # those of them that no longer get one
    merges_steps: bool = False  # whether a step that Python takes is merged whole, with its `continue`
    flips: int = 0  # how often such a guard has failed
    lookups: set[Any] = field(default_factory=set)  # the lines whose branches look in a cache
    # Where a length that would move is a number under a guard, and for how many more traced calls.
    counted: dict[Site, int] = field(default_factory=dict)
    countings: collections.Counter[Site] = field(default_factory=collections.Counter)

    def count_at(self, sites: set[Site]) -> bool:
        """Say whether any is new. At first it soon lapses, since the need may be as rare as an error."""
        for site in (new := sites - self.counted.keys()):
            self.counted[site] = 8 ** self.countings[site]
            self.countings[site] += 1
        return bool(new)

    def age(self) -> bool:
        """Begin a call that must be traced. Say whether this changes the state."""
        before, self.counted = len(self.counted), {site: n - 1 for site, n in self.counted.items() if n > 1}
        return len(self.counted) < before

    def enlarge(self, site: Site) -> None:
        self.capacity[site] = self.capacity.get(site, FIRST_CAPACITY) * _GROWTH

    @property
    def state(self) -> Hashable:
        return (
            self.caution.total(),
            sum(self.capacity.values()),
            len(self.large_nests),
            self.merged,
            self.merges_steps,
            len(self.lookups),
            frozenset(self.counted),
        )


def at_line(source: Source | None) -> str:
    return f"line {source.line} of {os.path.basename(source.file)}" if source else "its body"


def outgrown_site(capacity_sites: Sequence[Site], event: int) -> Site:
    return capacity_sites[event - NEEDS_PYTHON - 1]


@dataclass
class Unrolled:
    """A loop whose steps Python takes, summed over all the times that it is entered."""

    source: Source | None
    cause: str
    steps: int = 0
    code_size: int = 0

    @property
    def is_slow(self) -> bool:
        return self.code_size >= (_SIZEABLE if self.steps >= _LONG else _HUGE)


class Path:
    """One way through a block of code: the one on which each condition in `assumed` has that value."""

    def __init__(self, parent: Path | None, assumed: dict[Node, bool], is_step: bool) -> None:
        self.parent, self.assumed, self.is_step = parent, assumed, is_step
        self.serial = next_serial()
        self.taken: dict[Node, bool] = {}  # the assumptions that the code has met so far
        self.event = constant(NO_EVENT, INDEX)
        self.is_refused = False  # remembered, since the user's code may swallow the exception
        self.unmerged: list[Site] = []  # the branches that are running in the hope that they do not fork
        self.must_repeat = False  # since one of them did

    def lineage(self) -> Iterator[Path]:
        path: Path | None = self
        while path is not None:
            yield path
            path = path.parent

    def report(self, event: Node) -> None:
        self.event = select(not_equal(self.event, NO_EVENT), self.event, event)

    def fail_if(self, failed: Node, event: int = NEEDS_PYTHON) -> None:
        self.report(select(failed, constant(event, INDEX), NO_EVENT))


class Flow(Inert):
    def __init__(self, history: FlowHistory) -> None:
        self.history = history
        self.merges_at_once = False  # whether branches outside loops are merged without waiting for flips
        self.path: Path | None = None
        self.read_only_since = _NEVER  # while code may change nothing older, the serial number at its start
        self.writable: object = None  # the one object that it may change even so
        self.ranges: dict[Node, Interval] = {}
        self.counts: dict[Node, Symbol] = {}  # the integers that have been used as lengths that move
        self.count_sites: set[Site] = set()  # where that was
        self.snapshots: list[Any] = []  # those that are open, and hear of state that comes to light
        self.loops: list[Any] = []  # the attempts to roll a loop that are running
        self.targets: set[int] = set()  # the ids of what has been written to, even if that was undone
        self.write_count = 0
        self.may_pause = False  # whether the outermost of them leaves changes of structure to Python
        self.wants_pause = False  # whether such a change has been met
        self.last_draw: list[Any] = [None]  # in a list, where snapshots see it
        self.debts: list[Callable[[], None]] = []  # each gives up a shortcut that may yet need a retrace
        self.capacity_sites: list[Site] = []
        self.obstacle: str | None = None  # the first that the running attempt, or the last, has met
        self.unrolled: dict[Source | None, Unrolled] = {}
        self.failures: collections.Counter[Hashable] = collections.Counter()
        self.forking: set[Site] = set()  # the branches of packages that have proved to depend on data
        self.computing: dict[Site, bool] = {}  # whether each of their loops has touched a tracer
        self.runs = 0  # of paths, since the outermost one began
        self.short_loops: list[tuple[Site, int]] = []  # those unrolled around this point, with their lengths
        self.branch_truths: dict[Node, bool] = {}  # the guarded conditions of such branches
        self.branch_guards: list[int] = []  # the decisions that were branches outside any path

    @property
    def is_read_only(self) -> bool:
        return self.read_only_since != _NEVER

    def note_obstacle(self, problem: str, source: Source | None = None) -> None:
        """Say what the running line, or the one at `source`, does that keeps a loop from being rolled."""
        self.obstacle = self.obstacle or f"{at_line(source or blamed_source())} {problem}"

    def refuse(self, problem: str = NEEDS_VALUE) -> NoReturn:
        assert self.path is not None
        self.note_obstacle(problem)
        self.path.is_refused = True
        raise Refused

    def needs_python(self) -> None:
        """What follows has an effect that cannot be undone, or be made conditional."""
        self.note_effect()
        if self.path is not None:
            self.refuse("has an effect that only Python can make")

    def note_effect(self, target: object = None) -> None:
        """Before a write, to `target` if that is an object or a container."""
        if self.is_read_only and (target is None or target is not self.writable):
            raise NotReadOnly
        if any(id(target) in loop.frozen for loop in self.loops):
            self.refuse("writes to a record")
        self.targets.add(id(target))
        self.write_count += 1

    def is_lent(self, value: object) -> bool:
        """Whether it is a copy that stands for another record in each step."""
        return any(id(value) in loop.lent for loop in self.loops)

    def needs_identity(self, *values: object) -> None:
        if any(map(self.is_lent, values)):
            self.refuse("depends on which object a record is")

    def slowest_loop(self) -> Unrolled | None:
        """The unrolled loop that has made the most code, if that is much."""
        slow = (x for x in self.unrolled.values() if x.is_slow)
        return max(slow, key=operator.attrgetter("code_size"), default=None)

    def limit(self, count: Node, most: int) -> None:
        """Note the bound that a count has from when it is made."""
        low, high = bounds(count, self.ranges)
        self.ranges.setdefault(count, (max(low, 0), min(high, most)))

    def known(self, test: Node) -> bool | None:
        """The value of a boolean scalar, if the bounds of step numbers and counts settle it."""
        return decided(test, self.ranges) if self.path or self.counts else None

    def fail_if(self, failed: Node) -> None:
        """Leave the running step or branch to Python in the calls where `failed` is true."""
        assert self.path is not None
        if (outcome := self.known(failed)) is None:
            self.path.fail_if(failed)
        elif outcome:
            self.refuse()

    def fork(self, test: Node) -> bool:
        """The value of `test` on the running path. If it is new, the other value gets a path of its own."""
        assert self.path is not None
        if test.op is invert:
            return not self.fork(test.args[0])
        if (outcome := self.known(test)) is not None:
            return outcome
        owner = next((path for path in self.path.lineage() if test in path.assumed), self.path)
        if owner.unmerged and test not in owner.assumed:
            self.forking.add(owner.unmerged[-1])
            owner.must_repeat = True
            raise Refused
        owner.taken[test] = owner.assumed.setdefault(test, True)
        if len(owner.assumed) >= MOST_PATHS:
            self.refuse("branches too often")
        return owner.taken[test]

    def is_reached(self) -> Node:
        """Whether the program gets here, given that the step around this point runs."""
        tests = []
        for path in self.path.lineage() if self.path else ():
            tests += [test if value else ~test for test, value in path.taken.items()]
            if path.is_step:
                break
        return functools.reduce(operator.and_, tests, constant(True, BOOL))

    def capacity_event(self, site: Site) -> int:
        if site not in self.capacity_sites:
            self.capacity_sites.append(site)
        return NEEDS_PYTHON + 1 + self.capacity_sites.index(site)

    def watch(self, value: Any) -> None:
        """Make the present state of `value` the one to which the open snapshots return."""
        for snapshot in self.snapshots:
            snapshot.watch(value)
