"""Compares a plain derivative with those just to both sides of the point, along several generic directions.

If the function is continuous and the sides agree, theirs is the derivative. Otherwise there is none, and the
plain one stands. But a smooth function with an L1 penalty must not get the errors of the chain rule. So
beside a tied `abs` or norm, the mean of opposite sides is taken, if that is the same in all directions.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from jitgrad.autodiff.edges.limits import extrapolated
from jitgrad.autodiff.edges.sides import Ray, side_of
from jitgrad.autodiff.edges.tables import (
    Estimate,
    Layout,
    Problem,
    Table,
    any_in_row,
    largest_in_row,
)
from jitgrad.autodiff.edges.ties import Ties
from jitgrad.ir.arithmetic import absolute, cast, equal, is_nan, maximum, not_equal, select
from jitgrad.ir.leaves import constant
from jitgrad.ir.loops.builder import Loop
from jitgrad.ir.node import BOOL, INDEX, Node
from jitgrad.ir.reductions import any_flag, any_of
from jitgrad.ir.views import full, keep_axes, slice_axis, spread

# A median looks smooth from both sides of any one direction, and of each further one with odds of 1 in 3.
_EXACT_DIRECTIONS, _EXTRAPOLATED_DIRECTIONS = 6, 2
_ASYMMETRY = 0.01  # of a correction, by which the means of opposite sides may differ
# The usual step may be too long for a function of a length in metres, or too short beside a time stamp.
STEP_POWERS = (1.0, 2.0, 0.45)


class _Verdict(NamedTuple):
    """What the sides say of each of the plain slopes."""

    is_wrong: Node
    is_suspect: Node  # whether all the sides agree on another number
    mean: Node  # of two opposite sides; NaN where one is unknown


class Comparison:
    """Of the `plain` derivative with the sides of `outputs`, which may be the problem's with more masks."""

    def __init__(self, problem: Problem, outputs: Sequence[Node], plain: Sequence[Node], ties: Ties) -> None:
        self._problem, self._outputs, self._models, self._ties = problem, outputs, plain, ties
        self.layout = Layout(problem, plain)
        self.plain = self.layout.table(problem.outputs, plain)

    def exactly(self) -> list[Node]:
        """The slopes, with NaN where a side has no formula at the point, and whether there is any such."""

        def estimate(ray: Ray) -> Estimate:
            limits, shadows, _ = side_of(self._outputs, self._problem.inputs, ray)
            values, slopes = self.layout.table(limits, self._problem.derive(limits))
            if self._outputs is not self._problem.outputs:  # a NaN at the edge of the domain is there to stay
                is_beyond = any_in_row(is_nan(self.layout.table(shadows, self._models).values))
                values = select(is_beyond & any_in_row(is_nan(self.plain.slopes)), math.inf, values)
            is_spurious = any_in_row(is_nan(values)) & equal(absolute(slopes), math.inf)
            table = Table(values, select(is_spurious, math.nan, slopes))
            return Estimate(table, Table(*(16 * self.layout.eps * absolute(x) for x in table)))

        loop = Loop(len(STEP_POWERS), len(STEP_POWERS), exits=True)
        carries = [loop.carry(x) for x in (constant(True), self.plain.slopes, constant(False))]
        takes_means = self._ties.is_jump_beside_length() & equal(loop.position, 0)
        power = loop.slice(constant(STEP_POWERS))
        slopes, is_open = self._in_rounds(
            lambda ray: estimate(ray._replace(power=power)), _EXACT_DIRECTIONS, takes_means
        )
        is_changed = any_of(not_equal(slopes, self.plain.slopes) & ~is_nan(slopes))
        loop.next.update(zip(carries, (~is_changed & ~is_open, slopes, is_open), strict=True))
        return loop.listed()[1:3]

    def by_limits(self, exact: Node) -> Node:
        def estimate(ray: Ray) -> Estimate:
            def at(step: Node) -> Table:
                shadows = side_of(self._outputs, self._problem.inputs, ray._replace(length=step)).shadows
                return self.layout.table(shadows, self._problem.derive(shadows))

            return extrapolated(at, self.plain, self.layout.eps)

        slopes, _ = self._in_rounds(estimate, _EXTRAPOLATED_DIRECTIONS, self._ties.is_jump_beside_length())
        return select(is_nan(exact), slopes, exact)

    def _sides(
        self, estimate: Callable[[Ray], Estimate], number: Node, columns: Node
    ) -> tuple[list[Estimate], Node]:
        """The two sides of one direction, and whether the graph holds an arm that neither of them takes."""
        loop, guards = Loop(2, 2), self._problem.guards
        ray = Ray(number, 1 - 2 * cast(loop.position, float), self.layout.moving(columns))
        (values, slopes), error = estimate(ray)
        table = values, select(columns, slopes, 0)
        outcomes = zip(side_of(list(guards), self._problem.inputs, ray).limits, guards.values(), strict=True)
        loop.rows += [*table, *(select(x < math.inf, x, 0) for x in error)]
        loop.rows += [x if truth else ~x for x, truth in outcomes]
        stacks = loop.listed()[:-1]
        first, second = (
            [keep_axes(slice_axis(x, 0, slice(k, k + 1)), range(1, x.ndim)) for x in stacks] for k in (0, 1)
        )
        # A side that takes another arm is unknown, but if the function is smooth, it is like the other side.
        holds = [functools.reduce(operator.and_, side[4:], constant(True)) for side in (first, second)]
        sides = [
            [select(holds[1 - k] & ~holds[k], y, x) for x, y in zip(own[:4], other, strict=False)]
            for k, (own, other) in enumerate(((first, second), (second, first)))
        ]
        is_isolated = any_flag(~a & ~b for a, b in zip(first[4:], second[4:], strict=True))
        return [Estimate(Table(*x[:2]), Table(*x[2:])) for x in sides], is_isolated

    def _in_rounds(
        self, estimate: Callable[[Ray], Estimate], directions: int, takes_means: Node
    ) -> list[Node]:
        """The slopes, and whether any is unknown.

        A function that has no derivative may still have one in some of its inputs, so the third round moves
        only the suspect ones. Some may merely have lost a tie of many on every side. The second round rules
        those out: it moves all inputs alike, so that such a tie holds.
        """
        rounds, shape = 3 if self._problem.moving is None else 1, self.plain.slopes.shape
        loop = Loop(rounds, rounds, exits=True)
        going, is_open = loop.carry(constant(True)), loop.carry(constant(False))
        answer, expected = loop.carry(self.plain.slopes), loop.carry(self.plain.slopes)
        pending, is_alike = loop.carry(full(shape, True, BOOL)), equal(loop.position, 1)
        columns = spread(any_of(pending, [0]), [1], (1, shape[1])) | is_alike
        verdict = self._compared(
            lambda number: self._sides(estimate, select(is_alike, -1, number), columns),
            select(is_alike, 1, constant(directions, INDEX)),
            pending,
            takes_means,
        )
        is_replaced = verdict.is_wrong & ~is_alike
        loop.next[answer], loop.next[expected] = select(is_replaced, verdict.mean, answer), verdict.mean
        loop.next[is_open] = is_open | any_of(is_replaced & is_nan(verdict.mean))
        is_confirmed = absolute(verdict.mean - expected) <= _ASYMMETRY * absolute(
            expected - self.plain.slopes
        )
        loop.next[pending] = verdict.is_suspect & select(is_alike, is_confirmed, ~verdict.is_wrong)
        loop.next[going] = any_of(loop.next[pending])
        finals = loop.close().finals
        return [finals[answer], finals[is_open]]

    def _compared(
        self,
        sides_of: Callable[[Node], tuple[list[Estimate], Node]],
        directions: Node,
        judged: Node,
        takes_means: Node,
    ) -> _Verdict:
        """Goes through the directions for as long as one of the `judged` slopes seems wrong."""
        loop, plain = Loop(directions, _EXACT_DIRECTIONS, exits=True), self.plain
        going, shape = loop.carry(constant(True)), plain.slopes.shape
        column, is_first = (shape[0], 1), equal(loop.position, 0)
        low, high, mean, mean_error = (loop.carry(full(shape, x, float)) for x in (math.inf, -math.inf, 0, 0))
        is_unknown, is_a_side, is_suspect, is_wrong = (loop.carry(full(shape, False, BOOL)) for _ in range(4))
        asymmetry, is_rough = loop.carry(full(column, 0, float)), loop.carry(full(column, False, BOOL))
        after = loop.next

        sides, is_isolated = sides_of(loop.position)
        steepest = functools.reduce(
            maximum, map(largest_in_row, (plain.slopes, *(x.table.slopes for x in sides)))
        )
        for (values, slopes), error in sides:
            after[low] = select(slopes - error.slopes < after[low], slopes - error.slopes, after[low])
            after[high] = select(slopes + error.slopes > after[high], slopes + error.slopes, after[high])
            after[is_a_side] |= absolute(slopes - plain.slopes) <= error.slopes
            jumps = absolute(values - plain.values) > error.values + self.layout.eps**0.5 * steepest
            after[is_rough] |= any_in_row(jumps | ~(absolute(plain.values) < math.inf))
            after[is_rough] |= any_in_row(equal(absolute(slopes), math.inf))
            after[is_unknown] |= is_nan(slopes) | any_in_row(is_nan(values))
        middle = 0.5 * sides[0].table.slopes + 0.5 * sides[1].table.slopes
        margin = sides[0].error.slopes + sides[1].error.slopes
        after[mean], after[mean_error] = select(is_first, middle, mean), select(is_first, margin, mean_error)
        excess = maximum(absolute(middle - after[mean]) - margin - after[mean_error], 0)
        after[asymmetry] = maximum(asymmetry, largest_in_row(excess))

        distance = maximum(after[low] - plain.slopes, plain.slopes - after[high])
        width = after[high] - after[low] - 4 * after[mean_error]
        after[is_suspect] = judged & (distance > 0) & (width <= _ASYMMETRY * distance)
        is_off_centre = ~after[is_a_side] & (absolute(after[mean] - plain.slopes) > after[mean_error])
        is_off = after[is_suspect] | (judged & (is_nan(plain.slopes) | (takes_means & is_off_centre)))
        correction = select(is_nan(plain.slopes), steepest, after[mean] - plain.slopes)
        is_symmetric = after[asymmetry] <= _ASYMMETRY * largest_in_row(select(is_off, correction, 0))
        is_lost = judged & (is_isolated & is_first)
        after[is_unknown] |= is_lost
        after[is_wrong] = is_lost | (is_off & is_symmetric & ~after[is_rough])
        after[going] = any_of(after[is_wrong] & ~after[is_unknown])

        final = loop.close().finals
        known_mean = select(final[is_unknown], math.nan, final[mean])
        return _Verdict(final[is_wrong], final[is_suspect] & ~final[is_unknown], known_mean)
