"""One rule for ties, kinks and special cases: the derivative at a point is the limit of those around it.

The chain rule, with its conventions, gives a *plain* derivative. Where `ties.py` finds that this could be
wrong, it is compared with the derivatives just to both sides of the point, along several generic directions.
If the function is continuous and the sides agree, theirs is the derivative. Otherwise there is none, and the
plain one stands. But a smooth function with an L1 penalty must not get the errors of the chain rule.
So beside a tied `abs` or norm, the mean of opposite sides is taken, if that is the same in all directions.

Each stage is rarer than the one before, and is built only once a call needs it.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jitgrad.autodiff.edges.choices import limit_found, varied
from jitgrad.autodiff.edges.limits import Estimate, Table, any_in_row, extrapolated, largest_in_row
from jitgrad.autodiff.edges.sides import Ray, side_of, with_constants_masked
from jitgrad.autodiff.edges.ties import Ties
from jitgrad.ir.arithmetic import absolute, cast, equal, is_all, maximum, not_equal, select
from jitgrad.ir.complex import imag, make_complex, real
from jitgrad.ir.graph import substitute
from jitgrad.ir.indexing import gather
from jitgrad.ir.leaves import constant
from jitgrad.ir.loops.builder import Loop
from jitgrad.ir.node import BOOL, INDEX, Node
from jitgrad.ir.reductions import any_flag, any_of
from jitgrad.ir.surrogate import with_slopes_of
from jitgrad.ir.views import concatenate, full, keep_axes, reshape, slice_axis, spread

# A median looks smooth from both sides of any one direction, and of each further one with odds of 1 in 3.
_EXACT_DIRECTIONS, _EXTRAPOLATED_DIRECTIONS = 6, 2
_ASYMMETRY = 0.01  # of a correction, by which the means of opposite sides may differ
# The usual step may be too long for a function of a length in metres, or too short beside a time stamp.
_STEP_POWERS = (1.0, 2.0, 0.45)
_MOST_PADDED = 1 << 20  # entries

_Layout = Callable[[Sequence[Node]], list[Node]]
# Whether the stage of this name is needed, which a boolean scalar says. `None` leaves it to the program.
Ask = Callable[[str, Node], bool | None]


@dataclass(frozen=True)
class Problem:
    """A derivative of `outputs` in `inputs`, which are binders.

    derive:     gives the plain derivative of `outputs`, or of other nodes like them.
    by_output:  whether each element of the outputs is a function of its own. If so, each output has equally
                many derivatives, in turn, whose first axes are the output's.
    guards:     the conditions of branches that the graph holds only one arm of, and their values.
    moving:     for a derivative along tangents, the elements of each input that these move. Without it, there
                is one derivative in each input, whose last axes are the input's.
    entry_rows: for a sparse derivative, which is one vector, the element of the output that each entry is of.
    """

    outputs: Sequence[Node]
    inputs: Sequence[Node]
    derive: Callable[[Sequence[Node]], list[Node]]
    by_output: bool = False
    guards: Mapping[Node, bool] = field(default_factory=dict)
    moving: Mapping[Node, Node] | None = None
    entry_rows: NDArray[np.int64] | None = None


def is_undefined(problem: Problem, plain: Sequence[Node]) -> Node:
    """Whether a derivative is NaN though its function is finite: a boolean scalar."""
    groups = _groups(problem, problem.outputs, plain)
    if not problem.by_output:
        is_infinite = any_flag(~(absolute(y) < math.inf) for y in problem.outputs)
        return any_flag(map(_is_nan, plain)) & ~is_infinite
    return any_flag(
        any_of(_is_nan(x), range(y.ndim, x.ndim)) & (absolute(y) < math.inf)
        for (y,), xs in groups
        for x in xs
    )


def settled(
    problem: Problem,
    plain: list[Node],
    tied: Node,
    undefined: Node,
    ties: Ties,
    ask: Ask,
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
            [*problem.outputs, *problem.guards], inputs, first._replace(power=_STEP_POWERS[-1])
        ).breaks_a_tie
        return [is_broken if has_nan is False else is_broken | (undefined & is_undefined(problem, plain))]

    (is_broken,) = _when(is_special, special, needs_sides, [constant(False)])
    if (has_sides := _asked(ask, "broken", is_broken)) is False:
        return plain
    by_rows, pack, unpack = _by_rows(problem)
    search = _Search(by_rows, outputs, pack(plain), ties.is_jump_beside_length)
    slopes, is_open = _when(has_sides, is_broken, search.exactly, [search.plain.slopes, constant(False)])
    (slopes,) = _when(_asked(ask, "open", is_open), is_open, lambda: [search.by_limits(slopes)], [slopes])
    surrogates = substitute(plain, {x: varied(x) for x in inputs})
    return list(map(with_slopes_of, map(limit_found, unpack(search.derivatives(slopes))), surrogates))


def _by_rows(problem: Problem) -> tuple[Problem, _Layout, _Layout]:
    """The problem with the rows of a sparse derivative padded to one length, and the ways there and back."""
    if (rows := problem.entry_rows) is None:
        return problem, list, list
    (y,), places = problem.outputs, np.arange(len(rows)) - np.searchsorted(rows, rows)
    if y.size * (width := int(places.max()) + 1) > _MOST_PADDED + 8 * len(rows):
        return replace(problem, moving={}), list, list  # it has a dense row, and is judged as a whole
    table, slots = np.full(y.size * width, -1), rows * width + places
    table[slots] = np.arange(len(rows))

    def pack(found: Sequence[Node]) -> list[Node]:
        return [gather(found[0], [constant(table.reshape(*y.shape, width))])]

    def unpack(found: Sequence[Node]) -> list[Node]:
        return [gather(reshape(found[0], table.shape), [constant(slots)])]

    return (
        replace(problem, derive=lambda nodes: pack(problem.derive(nodes)), by_output=True, moving={}),
        pack,
        unpack,
    )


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


def _is_nan(x: Node) -> Node:
    return not_equal(x, x)


def _groups(
    problem: Problem, values: Sequence[Node], derivatives: Sequence[Node]
) -> list[tuple[Sequence[Node], Sequence[Node]]]:
    if not problem.by_output:
        return [(values, derivatives)]
    count = len(derivatives) // len(values)
    return [([y], derivatives[n * count : (n + 1) * count]) for n, y in enumerate(values)]


class _Verdict(NamedTuple):
    """What the sides say of each of the plain slopes."""

    is_wrong: Node
    is_suspect: Node  # whether all the sides agree on another number
    mean: Node  # of two opposite sides; NaN where one is unknown


class _Search:
    """Compares the plain derivative with those on the sides of the point, as one table."""

    def __init__(
        self,
        problem: Problem,
        outputs: Sequence[Node],
        plain: Sequence[Node],
        takes_means: Callable[[], Node],
    ) -> None:
        self._problem, self._outputs, self._models, self._takes_means = problem, outputs, plain, takes_means
        nodes = [x for x in (*outputs, *plain, *problem.inputs) if x.dtype.kind in "fc"]
        self._parts = (real, imag) if any(x.dtype.kind == "c" for x in nodes) else (real,)
        self._eps = max(float(np.finfo(x.dtype).eps) for x in nodes)
        self.plain = self._table(problem.outputs, plain)

    def _rows(self, values: Sequence[Node]) -> int:
        return values[0].size if self._problem.by_output else 1

    def _table(self, values: Sequence[Node], derivatives: Sequence[Node]) -> Table:
        def block(nodes: Sequence[Node], rows: int) -> Node:
            parts = (cast(part(x), float) for x in nodes for part in self._parts)
            return concatenate([reshape(x, (rows, x.size // rows)) for x in parts], 1)

        groups = [
            (group, rows)
            for group in _groups(self._problem, values, derivatives)
            if (rows := self._rows(group[0]))
        ]
        return Table(*(concatenate([block(group[k], rows) for group, rows in groups], 0) for k in (0, 1)))

    def derivatives(self, slopes: Node) -> list[Node]:
        """The converse of `_table`."""
        found, top = [], 0
        for values, models in _groups(self._problem, self._outputs, self._models):
            rows = self._rows(values)
            block, top = slice_axis(slopes, 0, range(top, top + rows)), top + rows
            widths = [x.size // max(rows, 1) for x in models for _ in self._parts]
            spans = itertools.starmap(range, itertools.pairwise(itertools.accumulate(widths, initial=0)))
            for x in models:
                parts = [reshape(slice_axis(block, 1, next(spans)), x.shape) for _ in self._parts]
                found.append(cast(make_complex(*parts) if x.dtype.kind == "c" else parts[0], x.dtype))
        return found

    def exactly(self) -> list[Node]:
        """The slopes, with NaN where a side has no formula at the point, and whether there is any such."""

        def estimate(ray: Ray) -> Estimate:
            limits, shadows, _ = side_of(self._outputs, self._problem.inputs, ray)
            values, slopes = self._table(limits, self._problem.derive(limits))
            if self._outputs is not self._problem.outputs:  # a NaN at the edge of the domain is there to stay
                is_beyond = any_in_row(_is_nan(self._table(shadows, self._models).values))
                values = select(is_beyond & any_in_row(_is_nan(self.plain.slopes)), math.inf, values)
            is_spurious = any_in_row(_is_nan(values)) & equal(absolute(slopes), math.inf)
            table = Table(values, select(is_spurious, math.nan, slopes))
            return Estimate(table, Table(*(16 * self._eps * absolute(x) for x in table)))

        loop = Loop(len(_STEP_POWERS), len(_STEP_POWERS), exits=True)
        carries = [loop.carry(x) for x in (constant(True), self.plain.slopes, constant(False))]
        power = loop.slice(constant(_STEP_POWERS))
        slopes, is_open = self._in_rounds(lambda ray: estimate(ray._replace(power=power)), _EXACT_DIRECTIONS)
        is_changed = any_of(not_equal(slopes, self.plain.slopes) & ~_is_nan(slopes))
        loop.next.update(zip(carries, (~is_changed & ~is_open, slopes, is_open), strict=True))
        return loop.listed()[1:3]

    def by_limits(self, exact: Node) -> Node:
        def estimate(ray: Ray) -> Estimate:
            def at(step: Node) -> Table:
                shadows = side_of(self._outputs, self._problem.inputs, ray._replace(length=step)).shadows
                return self._table(shadows, self._problem.derive(shadows))

            return extrapolated(at, self.plain, self._eps)

        return select(_is_nan(exact), self._in_rounds(estimate, _EXTRAPOLATED_DIRECTIONS)[0], exact)

    def _sides(
        self, estimate: Callable[[Ray], Estimate], number: Node, columns: Node
    ) -> tuple[list[Estimate], Node]:
        """The two sides of one direction, and whether the graph holds an arm that neither of them takes."""
        loop, guards = Loop(2, 2), self._problem.guards
        ray = Ray(number, 1 - 2 * cast(loop.position, float), self._moving(columns))
        (values, slopes), error = estimate(ray)
        table = values, select(columns, slopes, 0)
        outcomes = zip(side_of(list(guards), self._problem.inputs, ray).limits, guards.values(), strict=True)
        loop.rows += [*table, *(select(x < math.inf, x, 0) for x in error)]
        loop.rows += [x if truth else ~x for x, truth in outcomes]
        stacks = loop.listed()[:-1]
        first, second = (
            [keep_axes(slice_axis(x, 0, range(k, k + 1)), range(1, x.ndim)) for x in stacks] for k in (0, 1)
        )
        # A side that takes another arm is unknown, but if the function is smooth, it is like the other side.
        holds = [functools.reduce(operator.and_, side[4:], constant(True)) for side in (first, second)]
        sides = [
            [select(holds[1 - k] & ~holds[k], y, x) for x, y in zip(own[:4], other, strict=False)]
            for k, (own, other) in enumerate(((first, second), (second, first)))
        ]
        is_isolated = any_flag(~a & ~b for a, b in zip(first[4:], second[4:], strict=True))
        return [Estimate(Table(*x[:2]), Table(*x[2:])) for x in sides], is_isolated

    def _moving(self, columns: Node) -> Mapping[Node, Node]:
        """The elements of the inputs that these columns of the table stand for."""
        if self._problem.moving is not None:
            return self._problem.moving
        flat, found, start = reshape(columns, (columns.size,)), {}, 0
        for x in self._problem.inputs:
            parts = (
                slice_axis(flat, 0, range(n, n + x.size))
                for n in (start, start + x.size * (len(self._parts) - 1))
            )
            found[x] = reshape(functools.reduce(operator.or_, parts), x.shape)
            start += x.size * len(self._parts)
        return found

    def _in_rounds(self, estimate: Callable[[Ray], Estimate], directions: int) -> list[Node]:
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
        )
        is_replaced = verdict.is_wrong & ~is_alike
        loop.next[answer], loop.next[expected] = select(is_replaced, verdict.mean, answer), verdict.mean
        loop.next[is_open] = is_open | any_of(is_replaced & _is_nan(verdict.mean))
        is_confirmed = absolute(verdict.mean - expected) <= _ASYMMETRY * absolute(
            expected - self.plain.slopes
        )
        loop.next[pending] = verdict.is_suspect & select(is_alike, is_confirmed, ~verdict.is_wrong)
        loop.next[going] = any_of(loop.next[pending])
        finals = loop.close().finals
        return [finals[answer], finals[is_open]]

    def _compared(
        self, sides_of: Callable[[Node], tuple[list[Estimate], Node]], directions: Node, judged: Node
    ) -> _Verdict:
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
            jumps = absolute(values - plain.values) > error.values + self._eps**0.5 * steepest
            after[is_rough] |= any_in_row(jumps | ~(absolute(plain.values) < math.inf))
            after[is_rough] |= any_in_row(equal(absolute(slopes), math.inf))
            after[is_unknown] |= _is_nan(slopes) | any_in_row(_is_nan(values))
        middle = 0.5 * sides[0].table.slopes + 0.5 * sides[1].table.slopes
        margin = sides[0].error.slopes + sides[1].error.slopes
        after[mean], after[mean_error] = select(is_first, middle, mean), select(is_first, margin, mean_error)
        excess = maximum(absolute(middle - after[mean]) - margin - after[mean_error], 0)
        after[asymmetry] = maximum(asymmetry, largest_in_row(excess))

        distance = maximum(after[low] - plain.slopes, plain.slopes - after[high])
        width = after[high] - after[low] - 4 * after[mean_error]
        after[is_suspect] = judged & (distance > 0) & (width <= _ASYMMETRY * distance)
        is_off_centre = ~after[is_a_side] & (absolute(after[mean] - plain.slopes) > after[mean_error])
        is_off = after[is_suspect] | (
            judged & (_is_nan(plain.slopes) | (self._takes_means() & is_off_centre))
        )
        correction = select(_is_nan(plain.slopes), steepest, after[mean] - plain.slopes)
        is_symmetric = after[asymmetry] <= _ASYMMETRY * largest_in_row(select(is_off, correction, 0))
        is_lost = judged & (is_isolated & is_first)
        after[is_unknown] |= is_lost
        after[is_wrong] = is_lost | (is_off & is_symmetric & ~after[is_rough])
        after[going] = any_of(after[is_wrong] & ~after[is_unknown])

        final = loop.close().finals
        known_mean = select(final[is_unknown], math.nan, final[mean])
        return _Verdict(final[is_wrong], final[is_suspect] & ~final[is_unknown], known_mean)
