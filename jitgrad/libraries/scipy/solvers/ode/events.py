"""Events: noted by their step as the solver goes, and located afterwards, all at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from jitgrad.ir.arithmetic import absolute, cast, equal, maximum, select
from jitgrad.ir.leaves import iota
from jitgrad.ir.node import INDEX, Node
from jitgrad.ir.views import full
from jitgrad.libraries.scipy.solvers.callbacks import Callback, State
from jitgrad.libraries.scipy.solvers.formulas import Formula
from jitgrad.libraries.scipy.solvers.ode.step_control import Piecewise
from jitgrad.libraries.scipy.solvers.roots.brackets import narrowed
from jitgrad.libraries.scipy.solvers.roots.implicit import implicit_root
from jitgrad.libraries.scipy.solvers.roots.nonsmooth import following_jumps
from jitgrad.libraries.scipy.solvers.status import Room
from jitgrad.libraries.scipy.solvers.vectors import FALSE, ZERO, count_of, item, rows_at

_REACH = 1e-10  # of an event's time: far beyond the error with which it is located


class Event(NamedTuple):
    function: Callback
    direction: Node
    most: int  # occurrences, after which the solver stops; 0 if it never does


class Occurrences(NamedTuple):
    times: Node
    number: Node


class Events:
    def __init__(self, events: Sequence[Event]) -> None:
        self.events, self._room = events, Room("events", 16)

    def _capacity(self, event: Event) -> int:
        return event.most or self._room.size

    def starts(self, t: Node, y: Node) -> dict[str, Node]:
        state: dict[str, Node] = {}
        for n, event in enumerate(self.events):
            steps = full((self._capacity(event),), 0, INDEX)
            state |= {f"value{n}": event.function(t, y), f"seen{n}": ZERO, f"steps{n}": steps}
        return state

    def after(self, s: State, t: Node, y: Node) -> tuple[dict[str, Node], Node]:
        """The changes that a step to `t` makes, and whether it is the last."""
        state, halted = dict[str, Node](), FALSE
        for n, event in enumerate(self.events):
            old, seen, steps = (vars(s)[f"{name}{n}"] for name in ("value", "seen", "steps"))
            new = event.function(t, y)
            rises, falls = (old <= 0) & (new >= 0), (old >= 0) & (new <= 0)
            count = seen + cast((rises & (event.direction >= 0)) | (falls & (event.direction <= 0)), INDEX)
            steps = select(equal(iota(steps.size), seen), s.count, steps)
            state |= {f"value{n}": new, f"seen{n}": count, f"steps{n}": steps}
            halted |= (count >= event.most) if event.most else FALSE
        return state, halted

    def locate(self, end: State, curve: Piecewise) -> list[Occurrences]:
        found = []
        for n, event in enumerate(self.events):
            seen, steps = vars(end)[f"seen{n}"], vars(end)[f"steps{n}"]
            self._room.grow_if(seen > steps.size)
            found.append(Occurrences(_crossings(event, curve, steps, seen > 0), seen))
        return found

    def stop(self, found: Sequence[Occurrences], direction: Node, otherwise: Node) -> Node:
        """The time of the first event that ends the solution."""
        earliest, time = full((), np.inf, float), otherwise
        for event, (times, count) in zip(self.events, found, strict=True):
            if event.most:
                is_first = (count >= event.most) & (direction * item(times, event.most - 1) < earliest)
                time = select(is_first, item(times, event.most - 1), time)
                earliest = select(is_first, direction * time, earliest)
        return time

    def moving(self, found: Sequence[Occurrences], states: Callable[[Node, Node], Node]) -> list[Occurrences]:
        """With their derivatives. `states(t, near)` follows the pieces of the curve that hold `near`."""

        def times(event: Event, at: Node) -> Node:
            def along(formula: Formula, t: Node) -> Node:
                return formula.mapped(t, states(t, at))[0]

            f, reach = event.function.formula, _REACH * maximum(absolute(at), 1)
            root = implicit_root(at, lambda t: along(f, t), coupled=False)
            return following_jumps(root, f, at - reach, at + reach, along)

        return [x._replace(times=times(e, x.times)) for e, x in zip(self.events, found, strict=True)]


def _crossings(event: Event, curve: Piecewise, steps: Node, wanted: Node) -> Node:
    def value(t: Node) -> Node:
        return event.function.formula.held().mapped(t, curve(t, steps))[0]

    low, high = rows_at(curve.times, steps), rows_at(curve.times, steps + 1)
    first = value(low)
    _, past = narrowed(lambda t: select(first < 0, value(t) >= 0, value(t) <= 0), low, high, wanted)
    return select(equal(first, 0), low, past)


def up_to(found: Occurrences, stop: Node, direction: Node) -> Occurrences:
    times, count = found
    return Occurrences(times, count_of((iota(times.size) < count) & (direction * times <= direction * stop)))
