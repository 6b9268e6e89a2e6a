"""Iterations from a point, with SciPy's tests for the end: Newton, Halley, secant and fixed point."""

from __future__ import annotations

from typing import NamedTuple

from jitgrad.ir.arithmetic import absolute, cast, equal, not_equal, select
from jitgrad.ir.node import BOOL, INDEX, Node
from jitgrad.ir.reductions import any_of
from jitgrad.ir.views import full
from jitgrad.libraries.scipy.solvers.callbacks import Callback, State
from jitgrad.libraries.scipy.solvers.roots.brackets import CONVERGED, FLAT, UNFINISHED, Search
from jitgrad.libraries.scipy.solvers.vectors import EPS, TRUE, ZERO, all_of, code, first_code


def _is_close(new: Node, old: Node, tol: Node, rtol: Node) -> Node:
    return absolute(new - old) <= tol + rtol * absolute(old)


def newton(f: Callback, x0: Node, tol: Node, rtol: Node, most: int) -> Search:
    """`f` gives the value, the slope and, for Halley's method, the curvature."""

    def step(s: State) -> dict[str, Node]:
        value, slope, *curvature = f.all(s.x)
        move = value / slope
        if curvature:
            bend = move * curvature[0] / slope / 2
            move = select(absolute(bend) < 1, move / (1 - bend), move)
        is_root, is_flat = equal(value, 0), equal(slope, 0)
        x = select(is_root | is_flat, s.x, s.x - move)
        cases = (is_root, CONVERGED), (is_flat, FLAT), (_is_close(x, s.x, tol, rtol), CONVERGED)
        status = first_code(*cases, otherwise=UNFINISHED)
        return {
            "going": equal(status, UNFINISHED), "x": x, "status": status,
            "count": s.count + cast(~is_root, INDEX),
            "calls": s.calls + first_code((is_root, 1), (is_flat, 2), otherwise=2 + len(curvature)),
        }  # fmt: skip

    end = f.repeat(step, most, TRUE, x=x0, status=code(UNFINISHED), count=ZERO, calls=ZERO)
    return Search(end.x, end.status, end.count, end.calls)


def secant(f: Callback, x0: Node, x1: Node | None, tol: Node, rtol: Node, most: int) -> Search:
    if x1 is None:
        scaled = x0 * (1 + 1e-4)
        x1 = select(scaled >= 0, scaled + 1e-4, scaled - 1e-4)

    def step(s: State) -> dict[str, Node]:
        is_flat, is_worse = equal(s.fx, s.flast), absolute(s.fx) > absolute(s.flast)
        ratio = select(is_worse, s.flast / s.fx, s.fx / s.flast)
        crossing = select(is_worse, s.last - ratio * s.x, s.x - ratio * s.last) / (1 - ratio)
        x = select(is_flat, (s.x + s.last) / 2, crossing)
        status = first_code((is_flat, FLAT), (_is_close(x, s.x, tol, rtol), CONVERGED), otherwise=UNFINISHED)
        going = equal(status, UNFINISHED)
        return {
            "going": going, "x": x, "fx": f(select(going, x, s.x)), "last": s.x, "flast": s.fx,
            "status": status, "count": s.count + 1,
        }  # fmt: skip

    f0, f1 = f(x0), f(x1)
    swap = absolute(f1) < absolute(f0)
    end = f.repeat(
        step, most, TRUE, x=select(swap, x0, x1), fx=select(swap, f0, f1), last=select(swap, x1, x0),
        flast=select(swap, f1, f0), status=code(UNFINISHED), count=ZERO,
    )  # fmt: skip
    return Search(end.x, end.status, end.count, end.count + 1 + cast(end.going, INDEX))


class Searches(NamedTuple):
    """An array of roots, which of them were not found, and which of those met a slope of zero."""

    x: Node
    failed: Node
    flat: Node


def newton_for_each(f: Callback, x0: Node, tol: Node, most: int) -> Searches:
    def step(s: State) -> dict[str, Node]:
        value, slope, *curvature = f.all(s.x)
        move = value / slope
        if curvature:
            move = move / (1 - 0.5 * move * curvature[0] / slope)
        sloped, is_off = not_equal(slope, 0), any_of(not_equal(value, 0))
        failed = is_off & select(sloped, absolute(move) >= tol, s.failed)
        x = select(sloped, s.x - move, s.x)
        return {"going": any_of(failed & sloped), "x": x, "failed": failed, "sloped": sloped}

    everywhere = full(x0.shape, True, BOOL)
    end = f.repeat(step, most, TRUE, x=x0, failed=everywhere, sloped=everywhere)
    return Searches(end.x, end.failed, end.failed & ~end.sloped)


def secant_for_each(f: Callback, x0: Node, tol: Node, most: int) -> Searches:
    def step(s: State) -> dict[str, Node]:
        value = f(s.x)
        sloped = not_equal(value, s.flast)
        move = value * (s.x - s.last) / (value - s.flast)
        x = select(sloped, s.x - move, (s.x + s.last) / 2)
        failed = select(sloped, absolute(move) >= tol, s.failed)
        going = any_of(failed & sloped)
        return {"going": going, "x": x, "last": s.x, "flast": value, "failed": failed, "sloped": sloped}

    nudge, everywhere = EPS**0.33, full(x0.shape, True, BOOL)
    x1 = select(x0 >= 0, x0 * (1 + nudge) + nudge, x0 * (1 + nudge) - nudge)
    end = f.repeat(step, most, TRUE, x=x1, last=x0, flast=f(x0), failed=everywhere, sloped=everywhere)
    return Searches(end.x, end.failed, end.failed & ~end.sloped)


def fixed_point(f: Callback, x0: Node, xtol: Node, most: int, *, accelerated: bool) -> tuple[Node, Node]:
    """The last iterate, and whether it is still moving."""

    def step(s: State) -> dict[str, Node]:
        x = once = f(s.x)
        if accelerated:
            twice = f(once)
            bend = twice - 2 * once + s.x
            x = select(equal(bend, 0), twice, s.x - (once - s.x) * (once - s.x) / bend)
        change = select(equal(s.x, 0), x, (x - s.x) / s.x)
        return {"going": ~all_of(absolute(change) < xtol), "x": x}

    end = f.repeat(step, most, TRUE, x=x0)
    return end.x, end.going
