"""The curve from which a trajectory takes its derivatives.

Steps that suit the state may not suit its derivatives: from an equilibrium, any step is exact. So a second
search controls the error of a derivative in a general direction as well. Its steps are then taken again, with
fixed sizes, in a plain loop that can be differentiated in any mode.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from jitgrad.ir.arithmetic import absolute, cast, equal, maximum, select
from jitgrad.ir.leaves import iota
from jitgrad.ir.loops.builder import Loop
from jitgrad.ir.node import INDEX, Node
from jitgrad.ir.surrogate import with_slopes_of
from jitgrad.ir.views import full, slice_axis
from jitgrad.libraries.scipy.solvers.callbacks import State, moves, repeat
from jitgrad.libraries.scipy.solvers.formulas import Formula, slopes
from jitgrad.libraries.scipy.solvers.ode.crossings import Crossings
from jitgrad.libraries.scipy.solvers.ode.jumps import crossed_in, lag_of, past_further_jumps, shifted
from jitgrad.libraries.scipy.solvers.ode.methods import Method
from jitgrad.libraries.scipy.solvers.ode.step_control import Control, Piecewise, march, starts_and_widths
from jitgrad.libraries.scipy.solvers.status import Room
from jitgrad.libraries.scipy.solvers.switches import Switches, switches_of
from jitgrad.libraries.scipy.solvers.vectors import ZERO, count_of, finite_part, held, irregular, stacked
from jitgrad.tracer.trace import current_trace

_HIGHEST_CONTROLLED = 3  # order of derivative; each one doubles the work
_FINEST = 1e-11  # of the time so far: a derivative that needs shorter steps than this is singular there
_MANY_STATES = 64

# From states and operands to lists of the same length for each state.
Map = Callable[[Sequence[Node], Sequence[Node]], list[Node]]


def _direction(x: Node, seed: int) -> Node:
    return irregular(x, seed) * cast(maximum(absolute(held(x)), 1), x.dtype)


def _with_slopes(function: Map, directions: Sequence[Node | None]) -> Map:
    """`function` on twice the states, of which the second half are derivatives of the first."""

    def doubled(states: Sequence[Node], operands: Sequence[Node]) -> list[Node]:
        half = len(states) // 2
        values, tangents = slopes(
            lambda *x: function(x[:half], x[half:]),
            [*states[:half], *operands],
            [*states[half:], *directions],
        )
        return [*values, *tangents]

    return doubled


def _find_steps(
    field: Formula,
    method: Method,
    control: Control,
    t0: Node,
    y0: Node,
    size: Node,
    switches: Switches | None,
) -> State:
    order = min(current_trace().levels, _HIGHEST_CONTROLLED)
    operands, y = field.held().operands, held(y0)
    directions = [
        [_direction(x, seed + 1000 * level) if moves(x) else None for seed, x in enumerate(field.operands)]
        for level in range(order)
    ]

    def lifted(function: Map) -> Map:
        for chosen in directions:
            function = _with_slopes(function, chosen)
        return function

    states = [y]
    for level in range(order):
        is_moved = moves(y0) or moves(t0)
        first = _direction(y, 999 + 1000 * level) if is_moved else full(y.shape, 0, float)
        states += [first, *[full(y.shape, 0, float)] * (len(states) - 1)]
    rates = lifted(lambda x, given: [field.on(given)(control.start, x[0])])(states, operands)
    starts = [x for pair in zip(states, rates, strict=True) for x in pair]
    names = [f"part{place}" for place in range(len(starts))]

    crossings = switches and Crossings(switches, control)

    def attempt(s: State, t: Node) -> tuple[Node, dict[str, Node], dict[str, Node]]:
        def advance(x: Sequence[Node], given: Sequence[Node]) -> list[Node]:
            step = method.step(field.on(given), field.on(given), s.t, x[0], x[1], t - s.t)
            return [step.y, step.rate, *step.errors]

        before = [vars(s)[name] for name in names]
        found = lifted(advance)(before, operands)
        width, is_fine = len(found) // len(states), absolute(t - s.t) < _FINEST * absolute(t - control.start)
        is_fine |= absolute(t - s.t) < _FINEST**2 * absolute(control.end - control.start)
        after, worst = list[Node](), full((), 0, float)
        for place in range(len(states)):
            new, rate, *errors = found[place * width : (place + 1) * width]
            scaled = [x / control.allowance(before[2 * place], new) for x in errors]
            if place:  # a derivative that is not finite must not stop the state, or hide the others
                error = select(is_fine, 0, method.error([finite_part(x) for x in scaled]))
                new, rate = finite_part(new), finite_part(rate)
            else:
                error = method.error(scaled)
            after, worst = [*after, new, rate], maximum(worst, error)
        changed, rows = dict(zip(names, after, strict=True)), {"left": before[0]}
        if crossings is not None:
            worst, noted = crossings.judged(s, (s.t, before[0]), (t, after[0]), worst, is_fine)
            changed |= noted
        if switches is not None and switches.moving:
            crossed, further = crossed_in(switches, (s.t, before[0]), (t, after[0]))
            rows |= {"crossed": crossed, "reached": after[0]}
            changed["most_further"] = maximum(s.most_further, count_of(further))
        return worst, changed, rows

    parts = dict(zip(names, [*starts[:2], *map(finite_part, starts[2:])], strict=True))
    parts["left"] = blank = full((control.capacity, *y.shape), 0, float)
    parts |= crossings.starts(control.start, size) if crossings else {}
    if switches is not None and switches.moving:
        parts |= {"crossed": full((control.capacity,), 0, INDEX), "reached": blank, "most_further": ZERO}
    return march(
        attempt, method.error_order, control, size, repeat, crossings.steer if crossings else None, **parts
    )


def differentiable_curve(
    field: Formula, method: Method, control: Control, t0: Node, y0: Node, size: Node
) -> tuple[Piecewise, State]:
    """The curve up to `control.end`, and the end of the search for its steps."""
    nudge = 1e-9 * maximum(absolute(control.start), 1)
    is_empty = equal(control.end, control.start)  # it still has a slope in time
    control = replace(control, end=select(is_empty, control.start + nudge, control.end))
    inputs = zip(field.graph.inputs[2:], field.operands, strict=True)
    moving = [field.arguments[1], *(binder for binder, x in inputs if moves(x))]
    switches = switches_of(field, moving, kinks_move=current_trace().levels > 1)
    found = _find_steps(field, method, control, t0, y0, select(is_empty, nudge, size), switches)

    times = select(equal(iota(found.times.size), 0), t0, found.times) if moves(t0) else found.times
    origins, widths = starts_and_widths(times)
    loop = Loop(found.count, control.capacity)
    state, t, h = loop.carry(y0), loop.slice(origins), loop.slice(widths)
    # The search has found the states, so an adjoint needs no forward sweep of its own.
    y = with_slopes_of(loop.slice(found.left), state) if y0.size >= _MANY_STATES else state
    switches = switches if switches and switches.moving else None
    if switches is not None:
        lag, _ = lag_of(field, switches.gaps, loop.slice(found.crossed), t, y, h)
        t, y = t + lag, shifted(field, t, y, lag)
        # Most trajectories never meet two jumps in one step, and are compiled without room for that.
        room = Room("jumps")
        room.grow_if(found.most_further >= room.size)
        if room.has_grown:
            ends = (slice_axis(found.times, 0, slice(k, control.capacity + k)) for k in (0, 1))
            start, end = zip(map(loop.slice, ends), map(loop.slice, (found.left, found.reached)), strict=True)
            y = past_further_jumps(switches, start, end, t, y, room.size - 1)
    step = method.step(field, field, t, y, field(t, y), h)
    loop.next[state] = step.y if switches is None else shifted(field, t + h, step.y, -lag)
    loop.rows += [stacked(step.terms), t]
    _, terms, origins, _ = loop.listed()
    return Piecewise(method, control.direction, found.count, found.times, origins, widths, terms), found
