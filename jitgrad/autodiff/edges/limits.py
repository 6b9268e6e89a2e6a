"""Limits of values and derivatives that have no formula at the point itself, by Richardson extrapolation.

No scale is known, so the step shrinks through many orders of magnitude. Long steps may converge to an
asymptote, and short ones to a formula in which a difference has been rounded to zero. Estimates settle
gradually on a true limit, and at once on such an artefact. So the last run that settles gradually is taken.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from jitgrad.autodiff.edges.tables import Estimate, Table, any_in_row, largest_in_row
from jitgrad.ir.arithmetic import absolute, cast, copysign, equal, maximum, select
from jitgrad.ir.loops.builder import Loop
from jitgrad.ir.node import BOOL, INDEX, Node
from jitgrad.ir.transcendental import exp2
from jitgrad.ir.views import concatenate, full, slice_axis

_STEPS = 52  # of which the first is twice the size of each input
_RATIO = 1.913  # between two of them. Not a whole number, with which a short wave could look like a long one
_ORDER = 4  # powers of the step that are eliminated
_TOLERANCE = 1e-4  # within which an estimate has converged, relative to the largest of its row
_ABRUPT = 1e3  # a fall of the error in one step that truncation does not explain
_CONFIRMED, _REFINED = 3, 10  # steps of a run, at which it overrules an earlier one and ends its search
_TREND = 16  # steps over which an element that converges slowly, or not at all, must go one way


def extrapolated(at: Callable[[Node], Table], plain: Table, eps: float) -> Estimate:
    """The limit of `at(step)`, whose values should tend to those of `plain`, and are rounded to `eps`."""
    loop, count = Loop(_STEPS, _STEPS), plain.values.shape[1]
    step = exp2(1 - math.log2(_RATIO) * cast(loop.position, float))
    sample, after = concatenate(at(step), 1), loop.next

    def parts(x: Node) -> Table:
        return Table(slice_axis(x, 1, slice(count)), slice_axis(x, 1, slice(count, x.shape[1])))

    def carry(start: float) -> Node:
        return loop.carry(full(sample.shape, start, INDEX if type(start) is int else float))

    earlier, estimates = [carry(math.nan) for _ in range(_ORDER + 1)], [sample]
    for power, before in enumerate(earlier[:-1], 1):
        estimates.append(estimates[-1] + (estimates[-1] - before) / (_RATIO**power - 1))
    after.update(zip(earlier, estimates, strict=True))
    estimate = estimates[-1]
    error = maximum(absolute(estimate - estimates[-2]), absolute(estimate - earlier[-1]))
    error = 4 * error + 16 * eps * absolute(estimate)

    values, slopes = parts(estimate)
    steepest = maximum(largest_in_row(slopes), largest_in_row(parts(sample).slopes))
    scales = absolute(values) + steepest * step, steepest + eps**0.5 * largest_in_row(values) + 0 * slopes
    tolerance = max(_TOLERANCE, 64 * eps) * concatenate(scales, 1)
    has_converged = error <= tolerance
    misses = any_in_row(~(absolute(values - plain.values) <= parts(error).values + 16 * eps * scales[0]))
    last_error, age, is_artefact = carry(math.nan), carry(0), loop.carry(full(sample.shape, False, BOOL))
    after[last_error], after[age] = error, select(has_converged, age + 1, 0)
    after[is_artefact] = has_converged & select(age > 0, is_artefact, last_error > _ABRUPT * error)
    is_continuous = loop.carry(full(misses.shape, False, BOOL))
    after[is_continuous] |= ~misses & ~any_in_row(~parts(has_converged).values)

    # An estimate whose value arrives at the known one outranks any other.
    best, best_error, best_rank = carry(math.nan), carry(math.inf), carry(0)
    is_candidate = has_converged & ~after[is_artefact] & (after[age] <= _REFINED)
    rank = select(is_candidate, select(misses, full((), 1, INDEX), 2), 0)
    is_rival, contradicts = (
        is_candidate & equal(rank, best_rank),
        absolute(estimate - best) > 100 * (error + best_error),
    )
    is_better = (rank > best_rank) | (
        is_rival & select(contradicts, equal(after[age], _CONFIRMED), error < best_error)
    )
    after[best], after[best_error] = select(is_better, estimate, best), select(is_better, error, best_error)
    after[best_rank] = maximum(rank, best_rank)

    # Powers that are not whole, and logarithms, show only in a steady trend.
    change, run, trend, trend_error = carry(math.nan), carry(0), carry(math.nan), carry(0.0)
    after[change] = latest = sample - earlier[0]
    ratio = latest / change
    after[run] = select((ratio > 0) & ~after[is_artefact], run + 1, 0)
    is_steady, shrinks = after[run] >= _TREND, ratio < 0.9
    after[trend] = select(is_steady, select(shrinks, sample, copysign(math.inf, latest)), trend)
    after[trend_error] = select(is_steady, select(shrinks, 16 * absolute(latest), 0), trend_error)

    finals = loop.close().finals
    is_found = finals[best_rank] > 0
    slopes = parts(select(is_found, finals[best], finals[trend])).slopes
    errors = parts(select(is_found, finals[best_error], finals[trend_error])).slopes
    creeps_in = absolute(parts(finals[trend]).values - plain.values) <= parts(finals[trend_error]).values
    values = select(finals[is_continuous] | creeps_in, plain.values, math.inf)
    return Estimate(Table(values, slopes), Table(full(values.shape, 0, float), errors))
