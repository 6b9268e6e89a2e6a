"""The adaptive loop, with SciPy's rules for the size of a step, and the curve that it leaves."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jitgrad.ir.arithmetic import absolute, cast, equal, maximum, minimum, select
from jitgrad.ir.edges import divide_or_zero
from jitgrad.ir.leaves import iota
from jitgrad.ir.node import INDEX, Node
from jitgrad.ir.powers import power
from jitgrad.ir.reductions import reduce
from jitgrad.ir.routines.sorting import searchsorted
from jitgrad.ir.transcendental import hypot, nextafter
from jitgrad.ir.views import full, reshape, slice_axis
from jitgrad.libraries.scipy.solvers.callbacks import State
from jitgrad.libraries.scipy.solvers.ode.methods import Field, Method
from jitgrad.libraries.scipy.solvers.vectors import (
    FALSE,
    ZERO,
    item,
    joined,
    leading,
    root_mean_square,
    rows_at,
    stacked,
    with_rows,
)
from jitgrad.tracer.flow import Inert

_SAFETY, _LEAST_FACTOR, _MOST_FACTOR = 0.9, 0.2, 10
_ATTEMPTS_PER_STEP = 1024  # more than it takes to shrink any step to nothing


@dataclass(frozen=True)
class Control(Inert):
    """What decides the steps. None of it has a gradient."""

    start: Node
    end: Node
    rtol: Node
    atol: Node
    longest: Node
    stops: Node | None = None  # times that no step may cross
    is_complex: bool = False  # the state is then the real parts, followed by the imaginary ones
    capacity: int = 0  # in steps

    @property
    def direction(self) -> Node:
        return select(self.end < self.start, full((), -1, float), 1)

    def allowance(self, *states: Node) -> Node:
        """The error that each component may have."""
        sizes = [absolute(y) for y in states]
        if self.is_complex:
            halves = [reshape(y, (2, y.size // 2)) for y in states]
            sizes = [hypot(item(y, 0), item(y, 1)) for y in halves]
        allowed = self.atol + maximum(sizes[0], sizes[-1]) * self.rtol
        return joined([allowed * 0.5**0.5] * 2) if self.is_complex else allowed

    def first_step(self, f: Field, y: Node, rate: Node, order: int) -> Node:
        """Hairer, Nørsett and Wanner, Solving Ordinary Differential Equations I, section II.4.

        A short Euler step shows the second derivative. The larger of that and the first stands for the
        derivative that sets the error, and the step is the one that makes this 1% of the tolerance.
        """
        allowed, span = self.allowance(y), absolute(self.end - self.start)
        size, speed = (root_mean_square(x / allowed) for x in (y, rate))
        has_time_scale = minimum(size, speed) >= 1e-5
        probe = minimum(span, select(has_time_scale, size / speed / 100, 1e-6))
        h = self.direction * probe
        change = root_mean_square((f(self.start + h, y + h * rate) - rate) / allowed)
        roughness = maximum(change / probe, speed)
        accurate = power(100 * roughness, -1 / (order + 1))
        cases = (roughness > 1e-15, accurate), (roughness >= 0, maximum(probe / 1000, 1e-6))
        return minimum(select(*cases[0], select(*cases[1], probe)), minimum(span, 100 * probe))

    def shortest(self, t: Node) -> Node:
        return 10 * absolute(nextafter(t, self.direction * np.inf) - t)

    def target(self, t: Node, size: Node) -> Node:
        """Where a step of this size ends."""
        direction = self.direction
        wall = direction * self.end
        if self.stops is not None:
            ahead = select(direction * self.stops > direction * t, direction * self.stops, np.inf)
            wall = minimum(wall, reduce(minimum, ahead))
        return direction * minimum(direction * t + size, wall)


# Tries a step from `state.t` to a time. Gives its error in units of the tolerance, the parts of the state
# that it changes if it is accepted, and a row for each table.
Attempt = Callable[[State, Node], tuple[Node, dict[str, Node], dict[str, Node]]]
# From the state before an attempt, whether that was accepted, and the usual size for the next: changes to the
# state, among them another `size`.
Steering = Callable[[State, Node, Node], dict[str, Node]]


def march(
    attempt: Attempt,
    order: int,
    control: Control,
    size: Node,
    repeat: Callable[..., State],
    steer: Steering | None = None,
    **starts: Any,
) -> State:
    """Take steps until the end, or a change of `halted`. Adds `count`, `times`, `attempts` and `failed`."""

    def step(s: State) -> dict[str, Node]:
        shortest = control.shortest(s.t)
        size = select(s.rejected, s.size, minimum(maximum(s.size, shortest), control.longest))
        t = control.target(s.t, size)
        error, changed, rows = attempt(s, t)
        accepted, ideal = error < 1, _SAFETY * power(error, -1 / (order + 1))
        growth = minimum(ideal, select(s.rejected, full((), 1, float), _MOST_FACTOR))
        shrinkage = select(ideal > _LEAST_FACTOR, ideal, _LEAST_FACTOR)
        size = absolute(t - s.t) * select(accepted, growth, shrinkage)
        after = {name: select(accepted, x, vars(s)[name]) for name, x in {"t": t, **changed}.items()}
        after |= steer(s, accepted, size) if steer else {}
        size = after.get("size", size)
        place, count = select(accepted, s.count, -2), s.count + cast(accepted, INDEX)
        after |= {name: with_rows(vars(s)[name], place, row) for name, row in rows.items()}
        failed = ~accepted & ~(size >= shortest)
        is_over = failed | equal(after["t"], control.end) | after.get("halted", FALSE)
        return after | {
            "going": ~is_over & (count < control.capacity), "size": size, "rejected": ~accepted,
            "failed": failed, "count": count, "attempts": s.attempts + 1, "is_over": is_over,
            "times": with_rows(s.times, place + 1, t),
        }  # fmt: skip

    is_empty = equal(control.start, control.end)
    return repeat(
        step, _ATTEMPTS_PER_STEP * control.capacity, ~is_empty, t=control.start, size=size, rejected=FALSE,
        failed=FALSE, is_over=is_empty, count=ZERO, attempts=ZERO,
        times=leading(control.start, (control.capacity + 1,)), **starts,
    )  # fmt: skip


@dataclass(frozen=True)
class Piecewise(Inert):
    """A polynomial on each of `count` steps. Step `i` has `terms[i]`, and begins at `origins[i]`."""

    method: Method
    direction: Node
    count: Node
    times: Node
    origins: Node
    widths: Node
    terms: Node

    def step_at(self, t: Node) -> Node:
        inner = slice_axis(self.times, 0, slice(1, self.times.size - 1))
        keys = select(iota(inner.size) + 1 < self.count, self.direction * inner, np.inf)
        return searchsorted(keys, self.direction * t, right=False)

    def __call__(self, t: Node, step: Node) -> Node:
        """The state at each of `t`, along a last axis, by the polynomial of `step`."""
        terms = rows_at(self.terms, step)
        fraction = divide_or_zero(t - rows_at(self.origins, step), rows_at(self.widths, step))
        first, *others = _along(terms, t.ndim)
        pairs = zip(self.method.basis(fraction), others, strict=True)
        return sum((leading(x, y.shape) * y for x, y in pairs), first)


def _along(x: Node, axis: int) -> Sequence[Node]:
    shape = (*x.shape[:axis], *x.shape[axis + 1 :])
    return [reshape(slice_axis(x, axis, slice(i, i + 1)), shape) for i in range(x.shape[axis])]


def starts_and_widths(times: Node) -> tuple[Node, Node]:
    starts = slice_axis(times, 0, slice(times.size - 1))
    return starts, slice_axis(times, 0, slice(1, times.size)) - starts


def first_terms(method: Method, y: Node, capacity: int) -> Node:
    """A table of interpolants that stands for a constant until a step is taken."""
    row = stacked([y, *[full(y.shape, 0, float)] * len(method.basis(y))])
    return with_rows(full((capacity, *row.shape), 0, float), ZERO, row)
