"""One rule for ties, kinks and special cases: the derivative at a point is the limit of those around it.

The chain rule, with its conventions, gives a *plain* derivative. Where `ties.py` finds that this could be
wrong, what does not move is masked. If a tie can still be broken, `comparison.py` asks the two sides.
Each stage is rarer than the one before, and is built only once a call needs it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from jitgrad.autodiff.edges.choices import limit_found, varied
from jitgrad.autodiff.edges.comparison import STEP_POWERS, Comparison
from jitgrad.autodiff.edges.sides import Ray, side_of, with_constants_masked
from jitgrad.autodiff.edges.tables import (
    Problem,
    groups_of,
    padded_by_rows,
)
from jitgrad.autodiff.edges.ties import Ties
from jitgrad.ir.arithmetic import absolute, cast, is_all, is_nan
from jitgrad.ir.graph import substitute
from jitgrad.ir.leaves import constant
from jitgrad.ir.loops.builder import Loop
from jitgrad.ir.node import INDEX, Node
from jitgrad.ir.reductions import any_flag, any_of
from jitgrad.ir.surrogate import with_slopes_of

# Whether the stage of this name is needed, which a boolean scalar says. `None` leaves it to the program.
Ask = Callable[[str, Node], bool | None]


def is_undefined(problem: Problem, plain: Sequence[Node]) -> Node:
    """Whether a derivative is NaN though its function is finite: a boolean scalar."""
    groups = groups_of(problem, problem.outputs, plain)
    if not problem.by_output:
        is_infinite = any_flag(~(absolute(y) < math.inf) for y in problem.outputs)
        return any_flag(map(is_nan, plain)) & ~is_infinite
    return any_flag(
        any_of(is_nan(x), range(y.ndim, x.ndim)) & (absolute(y) < math.inf) for (y,), xs in groups for x in xs
    )


def settled(
    problem: Problem, plain: list[Node], tied: Node, undefined: Node, ties: Ties, ask: Ask
) -> list[Node]:
    """The derivative by the rule, given the `plain` one, and whether this call is `tied` or `undefined`."""
    outputs, inputs, first = problem.outputs, problem.inputs, Ray(constant(0, INDEX), constant(1.0), {})
    if (is_special := _asked(ask, "special", special := tied | undefined)) is False:
        return plain
    if not is_all(undefined, False):  # a NaN that has another cause, such as NaN in the data, stays
        (undefined,) = _when(
            is_special, undefined, lambda: [undefined & ties.is_singular()], [constant(False)]
        )
    if (has_nan := _asked(ask, "undefined", undefined)) is not False:

        def masked() -> list[Node]:
            return with_constants_masked(problem.outputs, inputs, first)

        plain, outputs = _when(has_nan, undefined, lambda: problem.derive(masked()), plain), masked()

    def needs_sides() -> list[Node]:
        is_broken = side_of(
            [*problem.outputs, *problem.guards], inputs, first._replace(power=STEP_POWERS[-1])
        ).breaks_a_tie
        return [is_broken if has_nan is False else is_broken | (undefined & is_undefined(problem, plain))]

    (is_broken,) = _when(is_special, special, needs_sides, [constant(False)])
    if (has_sides := _asked(ask, "broken", is_broken)) is False:
        return plain
    by_rows, pack, unpack = padded_by_rows(problem)
    sides = Comparison(by_rows, outputs, pack(plain), ties)
    slopes, is_open = _when(has_sides, is_broken, sides.exactly, [sides.plain.slopes, constant(False)])
    (slopes,) = _when(_asked(ask, "open", is_open), is_open, lambda: [sides.by_limits(slopes)], [slopes])
    surrogates = substitute(plain, {x: varied(x) for x in inputs})
    return list(map(with_slopes_of, map(limit_found, unpack(sides.layout.derivatives(slopes))), surrogates))


def _asked(ask: Ask, stage: str, condition: Node) -> bool | None:
    return False if is_all(condition, False) else ask(stage, condition)


def _when(
    is_needed: bool | None, condition: Node, build: Callable[[], list[Node]], otherwise: list[Node]
) -> list[Node]:
    if is_needed is not None:
        return build() if is_needed else otherwise
    branch = Loop(cast(condition, INDEX), 1)
    carries = [branch.carry(x) for x in otherwise]
    branch.next.update(zip(carries, build(), strict=True))
    return branch.listed()[:-1]
