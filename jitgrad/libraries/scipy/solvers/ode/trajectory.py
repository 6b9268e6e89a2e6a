"""An initial value problem, solved: its values come from one curve, and its derivatives from another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jitgrad.ir.arithmetic import absolute, cast, equal, select
from jitgrad.ir.leaves import iota
from jitgrad.ir.node import INDEX, Node, next_serial
from jitgrad.ir.padding import live, pad, unpadded
from jitgrad.ir.surrogate import with_slopes_of
from jitgrad.ir.views import full, reshape
from jitgrad.libraries.scipy.solvers.callbacks import Callback, State, moves
from jitgrad.libraries.scipy.solvers.ode.events import Event, Events, up_to
from jitgrad.libraries.scipy.solvers.ode.methods import RK45, STIFF, Method
from jitgrad.libraries.scipy.solvers.ode.partials import tabulated
from jitgrad.libraries.scipy.solvers.ode.radau import COLLOCATION, has_own_slopes
from jitgrad.libraries.scipy.solvers.ode.sensitivity import differentiable_curve
from jitgrad.libraries.scipy.solvers.ode.sparse import sparse_method
from jitgrad.libraries.scipy.solvers.ode.step_control import (
    Control,
    Piecewise,
    first_terms,
    march,
    starts_and_widths,
)
from jitgrad.libraries.scipy.solvers.status import Room
from jitgrad.libraries.scipy.solvers.vectors import FALSE, ZERO, flat, held, leading, rows_at, stacked
from jitgrad.tracer.flow import Inert
from jitgrad.tracer.trace import current_trace

# An explicit method gives way once stability has bounded this many steps, and many more are to come.
_STIFF_STEPS, _STABILITY_EDGE, _STEPS_TO_COME = 25, 2.0, 1000
_MUCH_LONGER = 16


class Trajectory(Inert):
    """Without a `method`, it is explicit until a call proves stiff. `budget` bounds the number of steps."""

    def __init__(
        self,
        field: Callback,
        method: Method | None,
        control: Control,
        t0: Node,
        y0: Node,
        end: Node,
        first_step: Node | None,
        events: Sequence[Event] = (),
        budget: int | None = None,
    ) -> None:
        stiffness, watched = Room("stiffness"), Events(events)
        room = Room("steps", min(max(2**14 // y0.size, 32), 1024))
        self._may_switch = method is None and not stiffness.has_grown
        self.method = method or (RK45 if self._may_switch else STIFF)
        if self.method is STIFF and has_own_slopes(field.formula.graph.outputs, field.formula.arguments):
            self.method = COLLOCATION
        elif self.method is STIFF:
            self.method = sparse_method(field.formula) or STIFF
        self.control = control = replace(control, capacity=room.length)
        self._field, self._t0, self._events, self._since = field, t0, watched, next_serial()

        y, rate = held(y0), field(control.start, held(y0))
        size = first_step or control.first_step(field, y, rate, self.method.error_order)
        self.search = found = self._search(y, rate, size)
        for callback in (field, *(event.function for event in events)):
            callback.conclude()
        stiffness.grow_if(found.is_stiff)
        may_grow = budget is None or control.capacity < budget
        room.grow_if(~found.is_over if may_grow else FALSE)
        self.failed = found.failed | ~found.is_over

        direction, times = control.direction, found.times
        self._values = Piecewise(
            self.method, direction, found.count, times, *starts_and_widths(times), found.terms
        )
        occurrences = watched.locate(found, self._values)
        self.reached = watched.stop(occurrences, direction, found.t)
        self._slopes: Piecewise | None = None
        if any(map(moves, (t0, y0, end, *field.formula.operands))):
            shortened = replace(control, end=self.reached)
            self._slopes, second = differentiable_curve(field.formula, self.method, shortened, t0, y0, size)
            is_outgrown = ~second.is_over & ~self.failed
            if self._may_switch:  # from an equilibrium, only the derivatives show that it is stiff
                stiffness.grow_if(is_outgrown & (_MUCH_LONGER * found.count < control.capacity))
            room.grow_if(is_outgrown)
            self._covered = select(second.is_over & ~second.failed, direction * np.inf, second.t)
        occurrences = watched.moving(occurrences, self.states)
        self.end = watched.stop(occurrences, direction, select(self.failed, found.t, end))
        self.occurrences = [up_to(x, self.reached, direction) for x in occurrences]

    def _search(self, y: Node, rate: Node, size: Node) -> State:
        field, method, control, events = self._field, self.method, self.control, self._events
        smooth = field.formula.held()

        def attempt(s: State, t: Node) -> tuple[Node, dict[str, Node], dict[str, Node]]:
            step = method.step(field, smooth, s.t, s.y, s.rate, t - s.t)
            error = method.error([x / control.allowance(s.y, step.y) for x in step.errors])
            # The event functions must see only states that were accepted.
            changed, halted = events.after(s, select(error < 1, t, s.t), select(error < 1, step.y, s.y))
            if self._may_switch and step.stiffness is not None:
                bounded = s.bounded + cast(step.stiffness > _STABILITY_EDGE, INDEX)
                is_long = absolute(control.end - t) > (_STEPS_TO_COME + 10 * y.size) * absolute(t - s.t)
                is_stiff = (bounded >= _STIFF_STEPS) & (step.stiffness > _STABILITY_EDGE) & is_long & ~halted
                changed, halted = changed | {"bounded": bounded, "is_stiff": is_stiff}, halted | is_stiff
            return (
                error,
                changed | {"y": step.y, "rate": step.rate, "halted": halted},
                {"terms": stacked(step.terms)},
            )

        return march(
            attempt, method.error_order, control, size, field.repeat, None, y=y, rate=rate, halted=FALSE,
            bounded=ZERO, is_stiff=FALSE, terms=first_terms(method, y, control.capacity),
            others=[event.function for event in events.events], **events.starts(control.start, y),
        )  # fmt: skip

    def states(self, t: Node, near: Node | None = None) -> Node:
        """The state at each of `t`, along a last axis, by the steps that hold `near` or else `t` itself."""
        near = held(near or t)
        if t.moves:  # the tables of nested derivatives have one shape for all the steps of a loop
            found = self.states(*(select(live(t.shape), pad(x), self.control.start) for x in (t, near)))
            return unpadded(found, (*t.shape, found.shape[-1]))
        if self._slopes is None:
            return self._values(t, self._values.step_at(near))
        values, slopes = self._values(held(t), self._values.step_at(near)), self._slopes
        is_beyond = self.control.direction * near > self.control.direction * self._covered
        validity = leading(select(is_beyond, full((), np.nan, float), 1), values.shape)
        return with_slopes_of(values, self._moving(slopes, t, slopes.step_at(near)) * validity)

    def _moving(self, curve: Piecewise, t: Node, step: Node) -> Node:
        """`curve(t, step)`. Under nested derivatives, it or its polynomials come from tables if they can."""
        field = self._field.formula.graph
        if current_trace().levels < 2 or not t.size or has_own_slopes(field.outputs, field.inputs):
            return curve(t, step)
        if not moves(t):
            return tabulated(curve(t, step), self._since) or curve(t, step)
        origins, widths, terms = (rows_at(x, flat(step)) for x in (curve.origins, curve.widths, curve.terms))
        picked = replace(curve, origins=origins, widths=widths, terms=tabulated(terms, self._since) or terms)
        return picked(t, reshape(iota(step.size), step.shape))

    @property
    def points(self) -> Node:
        """How many times the solver has stood at: those of `times`."""
        return select(equal(self.control.start, self.control.end), 2, self.search.count + 1)

    def times(self, index: Node) -> Node:
        inner = select(equal(index, 0), self._t0, rows_at(self.search.times, index))
        return select(index + 1 >= self.points, self.end, inner)

    def steps_before(self, t: Node) -> Node:
        return self._values.step_at(held(t))
