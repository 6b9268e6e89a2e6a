"""Iterations from a point, with SciPy's tests for the end: Newton, Halley, secant and fixed point."""

from __future__ import annotations

from typing import NamedTuple

from jitgrad.ir.arithmetic import absolute, cast, equal, not_equal, select
from jitgrad.ir.node import BOOL, INDEX, Node
from jitgrad.ir.reductions import any_of
from jitgrad.ir.views import full
from jitgrad.libraries.scipy.solvers.callbacks import Callback, State, Step
from jitgrad.libraries.scipy.solvers.roots.brackets import CONVERGED, FLAT, UNFINISHED, Search
from jitgrad.libraries.scipy.solvers.vectors import EPS, TRUE, ZERO, all_of, code, either, first_code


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


def _nudged(x: Node, fraction: float) -> Node:
    """A second point for a secant, a little further from zero."""
    return x + select(x < 0, x - 1, x + 1) * fraction


def _along_secant(x: Node, fx: Node, last: Node, flast: Node) -> Node:
    """Where the line through two points is zero. A level line gives the point between them."""
    return x + (last - x) * select(equal(fx, flast), 0.5, fx / (fx - flast))


def secant(f: Callback, x0: Node, x1: Node | None, tol: Node, rtol: Node, most: int) -> Search:
    def step(s: State) -> dict[str, Node]:
        x = _along_secant(s.x, s.fx, s.last, s.flast)
        cases = (equal(s.fx, s.flast), FLAT), (_is_close(x, s.x, tol, rtol), CONVERGED)
        status = first_code(*cases, otherwise=UNFINISHED)
        going = equal(status, UNFINISHED)
        return {
            "going": going, "x": x, "fx": f(select(going, x, s.x)), "last": s.x, "flast": s.fx,
            "status": status, "count": s.count + 1,
        }  # fmt: skip

    first, second = ((x, f(x)) for x in (x0, x1 or _nudged(x0, 1e-4)))
    last, flast, x, fx = either(absolute(second[1]) < absolute(first[1]), second + first, first + second)
    end = f.repeat(step, most, TRUE, x=x, fx=fx, last=last, flast=flast, status=code(UNFINISHED), count=ZERO)
    return Search(end.x, end.status, end.count, end.count + 1 + cast(end.going, INDEX))


class Searches(NamedTuple):
    """An array of roots, which of them were not found, and which of those met a slope of zero."""

    x: Node
    failed: Node
    flat: Node


def _for_each(f: Callback, advance: Step, tol: Node, most: int, **starts: Node) -> Searches:
    """All elements step together until each is still or flat. `advance` gives `x`, and which are `sloped`."""

    def step(s: State) -> dict[str, Node]:
        after = advance(s)
        failed = select(after["sloped"], absolute(after["x"] - s.x) >= tol, s.failed)
        return after | {"going": any_of(failed & after["sloped"]), "failed": failed}

    everywhere = full(starts["x"].shape, True, BOOL)
    end = f.repeat(step, most, TRUE, (), failed=everywhere, sloped=everywhere, **starts)
    return Searches(end.x, end.failed, end.failed & ~end.sloped)


def newton_for_each(f: Callback, x0: Node, tol: Node, most: int) -> Searches:
    def advance(s: State) -> dict[str, Node]:
        value, slope, *curvature = f.all(s.x)
        steepness = slope - value * curvature[0] / (2 * slope) if curvature else slope
        is_level = equal(slope, 0)
        return {
            "x": s.x - select(is_level, 0, value / steepness),
            "sloped": ~is_level | all_of(equal(value, 0)),
        }

    return _for_each(f, advance, tol, most, x=x0)


def secant_for_each(f: Callback, x0: Node, tol: Node, most: int) -> Searches:
    def advance(s: State) -> dict[str, Node]:
        value = f(s.x)
        x = _along_secant(s.x, value, s.last, s.flast)
        return {"x": x, "last": s.x, "flast": value, "sloped": not_equal(value, s.flast)}

    return _for_each(f, advance, tol, most, x=_nudged(x0, EPS**0.33), last=x0, flast=f(x0))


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
