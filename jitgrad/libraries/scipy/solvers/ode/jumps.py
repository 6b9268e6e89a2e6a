"""What a jump of the field adds to a trajectory's derivatives, when its time depends on the parameters.

A *lag* is a time whose value is zero and which only has derivatives. A step that holds a jump begins later by
the lag of that jump, and goes back by it afterwards. Any further jump in the same step has a lag of its own:
the state goes forward by it with the switch as it was, and back with the switch thrown.
"""

from __future__ import annotations

import functools

from jitgrad.ir.arithmetic import absolute, equal, select
from jitgrad.ir.leaves import iota
from jitgrad.ir.loops.builder import Loop
from jitgrad.ir.node import Node
from jitgrad.ir.views import full
from jitgrad.libraries.scipy.solvers.formulas import Formula, slopes
from jitgrad.libraries.scipy.solvers.ode.methods import RK45, Field
from jitgrad.libraries.scipy.solvers.switches import Switches
from jitgrad.libraries.scipy.solvers.vectors import count_of, first_true, held, picked
from jitgrad.tracer.trace import current_trace


def shifted(field: Field, t: Node, y: Node, lag: Node) -> Node:
    """The state after a lag."""
    if current_trace().levels == 1:
        return y + lag * field(t, y)
    return RK45.step(field, field, t, y, field(t, y), lag).y


def lag_of(field: Field, gaps: Formula, crossed: Node, t: Node, y: Node, h: Node) -> tuple[Node, Node]:
    """How much later a step must begin to meet its switch at the same point, and whether it meets it."""

    def gap(formula: Formula, t: Node, y: Node) -> Node:
        return picked(formula(t, y), crossed)

    at, along = [held(t), held(y)], [full((), 1, float), held(field(t, y))]
    (distance,), (speed,) = slopes(lambda t, y: [gap(gaps.held(), t, y)], at, along)
    is_met, lag = absolute(distance) < 4 * absolute(speed * h), full((), 0, float)
    for iteration in range(current_trace().levels):
        moved = gap(gaps, t + lag, shifted(field, t, y, lag) if iteration else y)
        lag = lag - select(is_met, (moved - held(moved)) / speed, 0)
    return lag, is_met


def crossed_in(switches: Switches, start: tuple[Node, Node], end: tuple[Node, Node]) -> tuple[Node, Node]:
    """The first moving switch that is thrown between two times and states, and a mask of the others."""
    sides = switches.sides.held()
    thrown = absolute(sides(*end) - sides(*start)) > 0
    first = first_true(thrown & (iota(thrown.size) < switches.moving))
    return first, thrown & (iota(thrown.size) > first)


def past_further_jumps(
    switches: Switches, start: tuple[Node, Node], end: tuple[Node, Node], t: Node, y: Node, room: int
) -> Node:
    """`y`, at the beginning `t` of a step that the search took from `start` to `end`, with their shares."""
    further, levels = crossed_in(switches, start, end)[1], switches.levels.held()
    throws, places = 2 * (levels(*end) - levels(*start)), iota(further.size)

    def under(bias: Node, t: Node, y: Node) -> Node:
        return switches.biased(t, y, bias)

    loop = Loop(count_of(further), room)
    state, previous, bias = map(loop.carry, (y, full((), -1, places.dtype), full(places.shape, 0, float)))
    crossed, before = first_true(further & (places > previous)), functools.partial(under, bias)
    lag, is_met = lag_of(before, switches.gaps, crossed, t, state, end[0] - start[0])
    thrown = select(equal(places, crossed) & is_met, throws, bias)
    after = shifted(functools.partial(under, thrown), t + lag, shifted(before, t, state, lag), -lag)
    loop.next |= {state: select(is_met, after, state), previous: crossed, bias: thrown}
    return loop.close().finals[state]
