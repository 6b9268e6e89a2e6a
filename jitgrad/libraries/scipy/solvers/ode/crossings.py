"""Steps across the switches of a field, at which it or its derivatives jump.

An error estimate assumes a smooth field, and across a jump it can be hundreds of times too small. So a step
that throws a switch must meet a far stricter test. One that fails it shows roughly where the switch is. The
next step aims to end just short of that, a very short one crosses, and then the old pace resumes.
"""

from __future__ import annotations

from jitgrad.ir.arithmetic import absolute, equal, maximum, minimum, select
from jitgrad.ir.leaves import iota
from jitgrad.ir.node import Node
from jitgrad.ir.reductions import any_of, reduce
from jitgrad.ir.views import full
from jitgrad.libraries.scipy.solvers.callbacks import State
from jitgrad.libraries.scipy.solvers.ode.step_control import Control
from jitgrad.libraries.scipy.solvers.switches import Switches
from jitgrad.libraries.scipy.solvers.vectors import FALSE, ZERO, count_of, first_true, irregular, picked

_STRICTNESS = 1000
# Of the longest step so far: the most that a step across a switch may take, whatever its estimate says. Its
# stages may have missed a narrow pulse, and the share of a jump that moves is right only to first order.
_WIDEST = 1e-3
_MOST_LOCATED = 256  # kinks: more than these, as in a large network, are left to the stricter test alone
_CHATTER = 10  # steps of the size that the plain test allows
_CLOSER = 30  # how much shorter than an aimed step the next one is


class Crossings:
    """`judged` is called for each attempt at a step, and then `steer`."""

    def __init__(self, switches: Switches, control: Control) -> None:
        self._sides, self._gaps = switches.sides.held(), switches.gaps.held()
        self._are_kinks, self._control = switches.are_kinks, control
        self._adds_share = iota(switches.are_kinks.size) < switches.moving

    def _to_locate(self, start: tuple[Node, Node], before: Node, after: Node) -> Node:
        """Which switches need a short step: not a kink that the state's own error could throw."""
        t, y = start
        doubt = absolute(self._gaps(t, y + 3 * self._control.allowance(y) * irregular(y, 0)) - before)
        is_wanted = self._adds_share | (count_of(self._are_kinks) <= _MOST_LOCATED)
        return ~self._are_kinks | (is_wanted & (maximum(absolute(before), absolute(after)) > doubt))

    def starts(self, t: Node, size: Node) -> dict[str, Node]:
        return {"longest": size, "pace": full((), 0, float), "is_aimed": FALSE, "throw": ZERO, "thrown_at": t}

    def judged(
        self, s: State, start: tuple[Node, Node], end: tuple[Node, Node], error: Node, is_fine: Node
    ) -> tuple[Node, dict[str, Node]]:
        """The error of a step between two times and states, and what it changes if it is accepted."""
        change, width = self._sides(*end) - self._sides(*start), absolute(end[0] - start[0])
        thrown = absolute(change) > 0
        first = first_true(thrown)
        throw = select(picked(change, first) > 0, first + 1, -(first + 1))
        # A state that slides along a switch throws it to and fro, and no shorter step would end that.
        chatters = equal(throw, -s.throw) & (absolute(end[0] - s.thrown_at) * error < _CHATTER * width)
        self._crosses = any_of(thrown) & ~is_fine
        before, after = self._gaps(*start), self._gaps(*end)
        coarseness = select(
            any_of(thrown & self._to_locate(start, before, after)), width / (_WIDEST * s.longest), 0
        )
        strict = maximum(error * select(chatters, full((), 1, float), _STRICTNESS), coarseness)

        fractions = select(before * after <= 0, before / (before - after), 0.5)
        self._fraction = reduce(minimum, select(thrown & (fractions >= 0), fractions, 1))
        self._width, self._strict = width, strict
        noted = {
            "longest": maximum(s.longest, width),
            "throw": select(any_of(thrown), throw, s.throw),
            "thrown_at": select(any_of(thrown), end[0], s.thrown_at),
        }
        return select(self._crosses, strict, error), noted

    def steer(self, s: State, accepted: Node, usual: Node) -> dict[str, Node]:
        width, misses = self._width, self._crosses & ~accepted & (self._strict < float("inf"))
        # Across a jump the error is in proportion to the step. An aim that overshot backs off twice as far.
        across = maximum(width / (2 * self._strict), 1e-6 * width)
        fraction = select(s.is_aimed, maximum(2 * self._fraction - 1, self._fraction / 2), self._fraction)
        short = fraction * width - across / 2
        has_crossed = accepted & self._crosses
        onward = select(
            has_crossed, maximum(usual, s.pace), select(accepted & s.is_aimed, width / _CLOSER, usual)
        )
        return {
            "size": select(misses, maximum(short, across), onward),
            "is_aimed": misses & (short > across),
            "pace": select(has_crossed, 0, select(misses, maximum(s.pace, usual), s.pace)),
        }
