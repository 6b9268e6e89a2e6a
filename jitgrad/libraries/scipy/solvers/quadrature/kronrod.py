"""Adaptive Gauss-Kronrod integration of a vector, over segments that are each mapped to the unit interval.

The worst interval is halved until the errors are small. Where halving keeps closing in on one end, as at an
integrable singularity, the changes that it makes shrink geometrically, and the rest is summed at once.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from jitgrad.ir.arithmetic import absolute, add, equal, maximum, minimum, not_equal, select, sqrt
from jitgrad.ir.leaves import constant, iota
from jitgrad.ir.node import INDEX, Node
from jitgrad.ir.reductions import any_of, reduce
from jitgrad.ir.views import broadcast_to, full, reshape, slab, spread, update
from jitgrad.libraries.scipy.solvers.callbacks import State
from jitgrad.libraries.scipy.solvers.vectors import (
    EPS,
    code,
    either,
    finite_part,
    first_code,
    first_true,
    flat,
    item,
    leading,
    rows_at,
    stacked,
    with_rows,
)

OUT_OF_INTERVALS, ROUNDOFF, TOO_NARROW = 1, 2, 3
POINTS = 21
_HISTORY = 5

# The positive abscissas of Kronrod's 21-point rule, with their weights in it and in Gauss's 10-point rule.
_HALF = np.array(
    [
        (0.9956571630258081, 0.011694638867371874, 0),
        (0.9739065285171717, 0.032558162307964725, 0.06667134430868814),
        (0.9301574913557082, 0.054755896574351995, 0),
        (0.8650633666889845, 0.07503967481091996, 0.1494513491505806),
        (0.7808177265864169, 0.0931254545836976, 0),
        (0.6794095682990244, 0.10938715880229764, 0.21908636251598204),
        (0.5627571346686047, 0.12349197626206584, 0),
        (0.4333953941292472, 0.13470921731147334, 0.26926671930999635),
        (0.2943928627014602, 0.14277593857706009, 0),
        (0.14887433898163122, 0.14773910490133849, 0.29552422471475287),
    ]
)  # fmt: skip
_ABSCISSAS, _KRONROD, _GAUSS = np.vstack([_HALF, (0, 0.1494455540029169, 0), _HALF * (-1, 1, 1)]).T

# The integrand's rows, for vectors of segment numbers and of places in the unit interval.
Sampler = Callable[[Node, Node], Node]
# The error that each component may have, from its integral and that of its absolute value.
Tolerance = Callable[[Node, Node], Node]


class Estimate(NamedTuple):
    value: Node
    error: Node
    mass: Node  # the integral of the absolute value


def _sampled(sample: Sampler, segment: Node, low: Node, high: Node) -> Node:
    """The integrand by interval, abscissa and component."""
    grid, radius = (low.size, POINTS), (high - low) / 2
    places = leading(low + radius, grid) + leading(radius, grid) * constant(_ABSCISSAS)
    rows = sample(flat(leading(segment, grid)), flat(places))
    return reshape(rows, (*grid, rows.shape[1]))


def _weighted(weights: np.ndarray, values: Node) -> Node:
    return reduce(add, spread(constant(weights), [1], values.shape) * values, [1])


def over_intervals(sample: Sampler, mesh: State) -> Node:
    """The integral by the intervals that a search ended with, as a formula that can be differentiated."""
    parts = _weighted(_KRONROD, _sampled(sample, mesh.segment, mesh.low, mesh.high))
    is_used = leading(iota(mesh.low.size) < mesh.count, parts.shape)
    return reduce(add, select(is_used, parts * leading((mesh.high - mesh.low) / 2, parts.shape), 0), [0])


def _rule(sample: Sampler, segment: Node, low: Node, high: Node) -> Estimate:
    """For a vector of intervals, with QUADPACK's estimate of the error."""
    values, radius = _sampled(sample, segment, low, high), (high - low) / 2
    total, mass = _weighted(_KRONROD, values), _weighted(_KRONROD, absolute(values))
    scatter = _weighted(_KRONROD, absolute(values - spread(total / 2, [0, 2], values.shape)))
    ratio = 200 * absolute(total - _weighted(_GAUSS, values)) / scatter
    error = select(equal(scatter, 0), 0, scatter * minimum(ratio * sqrt(ratio), 1))
    return Estimate(*(x * leading(radius, x.shape) for x in (total, maximum(error, 50 * EPS * mass), mass)))


def _geometric_tail(a: Node, b: Node) -> Node:
    return b * b / (a - b)


def _recurrent_tail(a: Node, b: Node, c: Node, d: Node) -> Node:
    """The sum of the later terms of a sequence in which each is `p` and `q` times the two before it."""
    p, q, scale = b * c - a * d, b * d - c * c, b * b - a * c
    return (p * d + q * (d + c)) / (scale - p - q)


def _extrapolated(changes: Sequence[Node], error: Node, is_closing: Node) -> tuple[Node, Node]:
    """What further halving would add, and the error that is left."""
    tail, ratio, before = full(error.shape, 0, float), changes[-1] / changes[-2], changes[-2] / changes[-3]
    is_regular = is_closing & (ratio > 0) & (ratio < 0.999) & (absolute(ratio - before) < 0.1)
    for earlier, later in (
        (_geometric_tail(*changes[-3:-1]), _geometric_tail(*changes[-2:])),
        (_recurrent_tail(*changes[:-1]), _recurrent_tail(*changes[1:])),
    ):
        doubt = 4 * absolute(changes[-1] + later - earlier) / (1 - ratio) + 50 * EPS * absolute(later)
        tail, error = either(is_regular & (doubt < error), (later, doubt), (tail, error))
    return tail, error


def _verdict(
    s: dict[str, Node], before: State | None, tolerance: Tolerance, capacity: int
) -> dict[str, Node]:
    """The totals, whether to go on, and the interval to halve next."""
    total, error, mass = (reduce(add, s[name], [0]) for name in ("improved", "error", "mass"))
    if before is not None:  # close to a singularity, rounding errors can make further halving do harm
        is_worse = before.has_tail & ~(error <= before.doubt)
        total, error, mass = either(
            is_worse, (before.total, before.doubt, before.weight), (total, error, mass)
        )
    allowed = tolerance(total, mass)
    is_open = (error > allowed) & (error > 100 * EPS * mass)
    score = select(is_open, s["error"] / maximum(allowed, 100 * EPS * mass), 0)
    score = reduce(maximum, finite_part(score), [1])
    worst = first_true(score >= reduce(maximum, score))
    low, high = rows_at(s["low"], worst), rows_at(s["high"], worst)
    is_stuck = [
        (s["count"] >= capacity, OUT_OF_INTERVALS),
        (high - low <= 200 * EPS * high + 1e-290, TOO_NARROW),
    ]
    is_noisy = any_of((error > allowed) | not_equal(total, total))
    status = select(any_of(is_open), first_code(*is_stuck), first_code((is_noisy, ROUNDOFF)))
    going = any_of(is_open) & equal(status, 0)
    return {"going": going, "worst": worst, "status": status, "total": total, "doubt": error, "weight": mass}


def integrate(
    sample: Sampler, segments: int, capacity: int, tolerance: Tolerance, repeat: Callable[..., State]
) -> State:
    """`total`, its `doubt` and `weight`, `status`, and `count` intervals: `segment`, `low` and `high`."""

    def step(s: State) -> dict[str, Node]:
        segment, low, high, run = (rows_at(x, s.worst) for x in (s.segment, s.low, s.high, s.run))
        middle = (low + high) / 2
        halves = {
            "segment": leading(segment, (2,)),
            "low": stacked([low, middle]),
            "high": stacked([middle, high]),
        }
        value, error, mass = _rule(sample, *halves.values())
        past = rows_at(s.changes, s.worst)
        changes = [
            *(item(past, i) for i in range(1, _HISTORY)),
            reduce(add, value, [0]) - rows_at(s.value, s.worst),
        ]
        runs = stacked([minimum(run, 0) - 1, maximum(run, 0) + 1])  # how often in a row it was this half
        is_rough = error >= reduce(maximum, error, [0])
        tail, error = _extrapolated(
            changes, error, leading(absolute(runs) >= _HISTORY, error.shape) & is_rough
        )
        halves |= {"value": value, "improved": value + tail, "error": error, "mass": mass, "run": runs}
        halves["changes"] = broadcast_to(stacked(changes), (2, *past.shape))
        places = stacked([s.worst, s.count])
        after = {name: with_rows(vars(s)[name], places, rows) for name, rows in halves.items()}
        after["count"] = s.count + 1
        after["has_tail"] = s.has_tail | any_of(not_equal(tail, 0), [0])
        return after | _verdict(after, s, tolerance, capacity)

    first = {
        "segment": iota(segments),
        "low": full((segments,), 0, float),
        "high": full((segments,), 1, float),
    }
    value, error, mass = _rule(sample, *first.values())
    first |= {
        "value": value,
        "improved": value,
        "error": error,
        "mass": mass,
        "run": full((segments,), 0, INDEX),
    }
    first["changes"] = full((segments, _HISTORY, value.shape[1]), 0, float)
    verdict = _verdict(first | {"count": code(segments)}, None, tolerance, capacity)
    tables = {
        name: update(full((capacity, *x.shape[1:]), 0, x.dtype), x, slab(x.ndim, 0, 0))
        for name, x in first.items()
    }
    has_tail = full(value.shape[1:], False, bool)
    return repeat(step, capacity, count=code(segments), has_tail=has_tail, **verdict, **tables)
