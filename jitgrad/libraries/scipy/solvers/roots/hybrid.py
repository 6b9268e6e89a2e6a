"""Powell's hybrid method for a system of equations.

The rules for the trust region and for the end are those that Moré, Garbow and Hillstrom give it in MINPACK
(User Guide for MINPACK-1, 1980), so that it finds the root that SciPy finds.
"""

from __future__ import annotations

from typing import NamedTuple

from jitgrad.ir.arithmetic import absolute, add, cast, equal, maximum, minimum, select, sqrt
from jitgrad.ir.leaves import constant
from jitgrad.ir.node import INDEX, Node
from jitgrad.ir.reductions import reduce, swap_last
from jitgrad.ir.views import full
from jitgrad.libraries.scipy.solvers.callbacks import Callback, State
from jitgrad.libraries.scipy.solvers.vectors import (
    EPS,
    FALSE,
    TRUE,
    ZERO,
    all_of,
    code,
    first_code,
    identity,
    is_finite,
    leading,
    length,
    solved,
    times,
)

CONVERGED, OUT_OF_CALLS, AT_PRECISION, SLOW_JACOBIANS, SLOW_STEPS = range(1, 6)


class Settings(NamedTuple):
    xtol: Node
    most_calls: int
    factor: Node  # the first radius, relative to the size of the start
    scale: Node | None  # of the unknowns; by default it follows the columns of the Jacobian


def _differences(f: Callback, x: Node, fx: Node, noise: Node) -> Node:
    """The Jacobian by forward differences, which has a use even where the exact one is zero or infinite."""
    step = sqrt(maximum(noise, EPS)) * select(equal(x, 0), 1, absolute(x))
    (rows,) = f.mapped(x + identity(x.size, x.dtype) * step)
    return swap_last(rows - fx) / step


def _dogleg(matrix: Node, fx: Node, scale: Node, radius: Node) -> Node:
    """The step within the radius, on the path from steepest descent to Newton's step."""
    newton = solved(matrix, fx)
    newton = select(all_of(is_finite(newton)), newton, fx / EPS) * scale
    gradient = times(swap_last(matrix), fx) / scale
    steepness = length(gradient)
    downhill, curvature = gradient / steepness, length(times(matrix, gradient / steepness / scale))
    reach = steepness / curvature / curvature
    corner = downhill * reach
    leg = (newton - corner) / length(newton - corner)
    along = reduce(add, corner * leg)
    bent = corner + leg * (sqrt(along * along + (radius - reach) * (radius + reach)) - along)
    cut = select(reach < radius, bent, downhill * radius)
    cut = select(equal(steepness, 0), newton * (radius / length(newton)), cut)
    return -(select(length(newton) <= radius, newton, cut) / scale)


def _gain(after: Node, before: Node, otherwise: float) -> Node:
    return select(after < before, 1 - (after / before) * (after / before), otherwise)


def _trial(f: Callback, s: State, scale: Node, settings: Settings) -> dict[str, Node]:
    """One step, after which the Jacobian gets Broyden's update."""
    move = _dogleg(s.matrix, s.fx, scale, s.radius)
    size, value, predicted = length(move * scale), f(s.x + move), s.fx + times(s.matrix, move)
    gain, hoped = _gain(length(value), length(s.fx), -1), _gain(length(predicted), length(s.fx), 0)
    ratio = select(hoped > 0, gain / hoped, 0)

    is_poor, radius = ratio < 0.1, select(s.has_moved, s.radius, minimum(s.radius, size))
    wider = select((ratio >= 0.5) | (s.successes > 0), maximum(radius, 2 * size), radius)
    radius = select(is_poor, radius / 2, select(absolute(ratio - 1) <= 0.1, 2 * size, wider))
    is_taken = ratio >= 1e-4
    x, fx = select(is_taken, s.x + move, s.x), select(is_taken, value, s.fx)

    failures, calls, extent = select(is_poor, s.failures + 1, 0), s.calls + 1, length(x * scale)
    slow_steps = select(gain >= 1e-3, 0, s.slow_steps + 1)
    slow_jacobians = select(gain >= 0.1, 0, s.slow_jacobians + cast(s.is_fresh, INDEX))
    status = first_code(
        ((radius <= settings.xtol * extent) | all_of(equal(fx, 0)), CONVERGED),
        (slow_steps >= 10, SLOW_STEPS),
        (slow_jacobians >= 5, SLOW_JACOBIANS),
        (0.1 * maximum(0.1 * radius, size) <= EPS * extent, AT_PRECISION),
        (calls >= settings.most_calls, OUT_OF_CALLS),
    )
    surprise = leading((value - predicted) / size, s.matrix.shape)
    return {
        "going": equal(status, 0) & ~equal(failures, 2), "status": status, "x": x, "fx": fx, "radius": radius,
        "matrix": s.matrix + surprise * (scale * scale * move / size), "is_fresh": FALSE, "calls": calls,
        "has_moved": s.has_moved | is_taken, "successes": select(is_poor, 0, s.successes + 1),
        "failures": failures, "slow_steps": slow_steps, "slow_jacobians": slow_jacobians,
    }  # fmt: skip


def hybrid(f: Callback, x0: Node, given: Callback | None, noise: Node, settings: Settings) -> State:
    """`x`, `fx`, `status`, and the counts of `calls` and `jacobians`. `given` is the user's Jacobian."""
    counters = dict.fromkeys(("status", "successes", "failures", "slow_steps", "slow_jacobians"), ZERO)
    shared = {"x": x0, "fx": f(x0), "radius": constant(0.0), "has_moved": FALSE, "calls": code(1), **counters}

    def with_new_jacobian(s: State) -> dict[str, Node]:
        matrix, scale = given(s.x) if given else _differences(f, s.x, s.fx, noise), settings.scale
        if scale is None:
            columns = sqrt(reduce(add, matrix * matrix, [0]))
            scale = select(s.has_moved, maximum(s.scale, columns), select(equal(columns, 0), 1, columns))
        extent = length(s.x * scale)
        starts = {name: vars(s)[name] for name in shared} | {
            "radius": select(s.has_moved, s.radius, settings.factor * select(equal(extent, 0), 1, extent)),
            "calls": s.calls + (0 if given else x0.size),
        }
        end = f.repeat(
            lambda s: _trial(f, s, scale, settings), settings.most_calls, TRUE, (),
            matrix=matrix, is_fresh=TRUE, **starts,
        )  # fmt: skip
        kept = {name: vars(end)[name] for name in shared}
        return kept | {"going": equal(end.status, 0), "scale": scale, "jacobians": s.jacobians + 1}

    starts = {"scale": full(x0.shape, 1, float), "jacobians": ZERO, **shared}
    return f.repeat(with_new_jacobian, settings.most_calls, TRUE, [given] if given else [], **starts)
