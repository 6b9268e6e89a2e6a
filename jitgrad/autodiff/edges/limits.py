"""Limits of values and derivatives that have no formula at the point itself, by Richardson extrapolation.

No scale is known, so the step is halved many times. Long steps may see only an asymptote, and short ones only
rounding. So the first estimate that converges is taken, unless a later one also arrives at the known value.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from jitgrad.ir.arithmetic import absolute, cast, copysign, equal, maximum, select
from jitgrad.ir.loops.builder import Loop
from jitgrad.ir.node import INDEX, Node
from jitgrad.ir.reductions import any_of, reduce
from jitgrad.ir.transcendental import exp2
from jitgrad.ir.views import concatenate, full, slice_axis, spread

_HALVINGS = 48  # of a step that starts at twice the size of each input
_ORDER = 4  # powers of the step that are eliminated
_REFINEMENTS = 10  # halvings after an estimate has converged, within which a better one replaces it
_TREND = 16  # halvings over which an element that converges slowly, or not at all, must go one way


class Table(NamedTuple):
    """Functions by rows, in float64: the parts of the value of each, and all its derivatives."""

    values: Node
    slopes: Node


class Estimate(NamedTuple):
    """A limit, and a bound on its error. A slope that diverges is infinite, and an unknown one NaN."""

    table: Table
    error: Table


def largest_in_row(x: Node) -> Node:
    """The largest finite size in each row, as a column."""
    return spread(reduce(maximum, select(absolute(x) < math.inf, absolute(x), 0), [1]), [0], (x.shape[0], 1))


def any_in_row(flags: Node) -> Node:
    return spread(any_of(flags, [1]), [0], (flags.shape[0], 1))


def extrapolated(at: Callable[[Node], Table], plain: Table, eps: float) -> Estimate:
    """The limit of `at(step)`, whose values should tend to those of `plain`, and are rounded to `eps`."""
    loop, count = Loop(_HALVINGS, _HALVINGS), plain.values.shape[1]
    step = exp2(1 - cast(loop.position, float))
    sample = concatenate(at(step), 1)

    def parts(x: Node) -> Table:
        return Table(slice_axis(x, 1, range(count)), slice_axis(x, 1, range(count, x.shape[1])))

    def carry(start: float) -> Node:
        return loop.carry(full(sample.shape, start, INDEX if type(start) is int else float))

    earlier, estimates = [carry(math.nan) for _ in range(_ORDER + 1)], [sample]
    for power, before in enumerate(earlier[:-1], 1):
        estimates.append(estimates[-1] + (estimates[-1] - before) / (2**power - 1))
    loop.next.update(zip(earlier, estimates, strict=True))
    estimate = estimates[-1]
    error = maximum(absolute(estimate - estimates[-2]), absolute(estimate - earlier[-1]))
    error = 4 * error + 16 * eps * absolute(estimate)

    values, slopes = parts(estimate)
    steepest = maximum(largest_in_row(slopes), largest_in_row(parts(sample).slopes))
    scales = absolute(values) + steepest * step, steepest + eps**0.5 * largest_in_row(values) + 0 * slopes
    has_converged = error <= eps ** (1 / 3) * concatenate(scales, 1)
    misses = any_in_row(~(absolute(values - plain.values) <= parts(error).values + 16 * eps * scales[0]))
    rank = select(has_converged, select(misses, full((), 1, INDEX), 2), 0)

    best, best_error, best_rank, age = carry(math.nan), carry(math.inf), carry(0), carry(0)
    is_first, is_rival = rank > best_rank, has_converged & equal(rank, best_rank) & (age < _REFINEMENTS)
    is_better = is_first | (is_rival & (error < best_error) & equal(best, best))
    contradicts = is_rival & (absolute(estimate - best) > 100 * (error + best_error))
    loop.next[best] = select(contradicts, math.nan, select(is_better, estimate, best))
    loop.next[best_error] = select(is_better, error, best_error)
    loop.next[best_rank], loop.next[age] = maximum(rank, best_rank), select(is_first, 0, age + 1)

    # Powers that are not whole, and logarithms, show only in a steady trend.
    change, run, trend, trend_error = carry(math.nan), carry(0), carry(math.nan), carry(0.0)
    loop.next[change] = latest = sample - earlier[0]
    ratio = latest / change
    loop.next[run] = select(ratio > 0, run + 1, 0)
    is_steady, shrinks = loop.next[run] >= _TREND, ratio < 0.9
    loop.next[trend] = select(is_steady, select(shrinks, sample, copysign(math.inf, latest)), trend)
    loop.next[trend_error] = select(is_steady, select(shrinks, 16 * absolute(latest), 0), trend_error)

    finals = loop.close().finals
    is_found = finals[best_rank] > 0
    values, slopes = parts(select(is_found, finals[best], finals[trend]))
    errors = parts(select(is_found, finals[best_error], finals[trend_error]))
    # A function whose value has no limit, as at the edge of its domain, jumps there.
    return Estimate(Table(select(equal(values, values), values, math.inf), slopes), errors)
