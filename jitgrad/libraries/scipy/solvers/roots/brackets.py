"""Roots of a function that changes sign between two points: Brent's method and bisection."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from jitgrad.ir.arithmetic import absolute, equal, minimum, not_equal, select
from jitgrad.ir.leaves import constant
from jitgrad.ir.node import Node
from jitgrad.libraries.scipy.solvers.callbacks import Callback, State, repeat
from jitgrad.libraries.scipy.solvers.vectors import TRUE, ZERO, either, first_code

CONVERGED, UNFINISHED, SAME_SIGNS, NOT_A_NUMBER, FLAT = range(5)
_HALVINGS = 64


class Search(NamedTuple):
    x: Node
    status: Node
    iterations: Node
    calls: Node


def _is_nan(x: Node) -> Node:
    return not_equal(x, x)


def _opposite(a: Node, b: Node) -> Node:
    return ((a < 0) & (b > 0)) | ((a > 0) & (b < 0))


def _search(f: Callback, a: Node, b: Node, run: Callable[[Node, Node], State]) -> Search:
    """`run(f(a), f(b))` gives `x`, its value `fx`, the `count` of steps and the `calls` in them."""
    fa, fb = f(a), f(b)
    end, is_bracket = run(fa, fb), _opposite(fa, fb)
    status = first_code(
        (_is_nan(fa) | _is_nan(fb) | _is_nan(end.fx), NOT_A_NUMBER),
        (~is_bracket & not_equal(fa, 0) & not_equal(fb, 0), SAME_SIGNS),
        (end.going, UNFINISHED),
    )
    x = select(is_bracket, end.x, select(equal(fa, 0) | _is_nan(fa), a, b))
    return Search(x, status, end.count, end.calls + 2)


def brent(f: Callback, a: Node, b: Node, xtol: Node, rtol: Node, most: int) -> Search:
    """`x` is the best point, `last` the one before, and `far` the latest whose value has the other sign."""

    def step(s: State) -> dict[str, Node]:
        gap = s.x - s.last
        kept = (s.far, s.ffar, s.stride, s.earlier)
        far, ffar, stride, earlier = either(_opposite(s.flast, s.fx), (s.last, s.flast, gap, gap), kept)
        last, flast, x, fx, far, ffar = either(
            absolute(ffar) < absolute(s.fx),
            (s.x, s.fx, far, ffar, s.x, s.fx),
            (s.last, s.flast, s.x, s.fx, far, ffar),
        )
        least, half = (xtol + rtol * absolute(x)) / 2, (far - x) / 2
        is_done = equal(fx, 0) | (absolute(half) < least)

        to_last, to_far = (flast - fx) / (last - x), (ffar - fx) / (far - x)
        quadratic = -fx * (ffar * to_far - flast * to_last) / (to_far * to_last * (ffar - flast))
        trial = select(equal(last, far), -fx * (x - last) / (fx - flast), quadratic)
        is_short = 2 * absolute(trial) < minimum(absolute(earlier), 3 * absolute(half) - least)
        is_trusted = (absolute(earlier) > least) & (absolute(fx) < absolute(flast)) & is_short
        earlier, stride = either(is_trusted, (stride, trial), (half, half))
        move = select(absolute(stride) > least, stride, select(half > 0, least, -least))
        new = select(is_done, x, x + move)
        value = f(new)
        return {
            "going": ~is_done & ~_is_nan(value), "x": new, "fx": value, "last": x, "flast": fx, "far": far,
            "ffar": ffar, "stride": stride, "earlier": earlier, "count": s.count + 1,
            "calls": select(is_done, s.calls, s.calls + 1),
        }  # fmt: skip

    def run(fa: Node, fb: Node) -> State:
        unset = dict.fromkeys(("far", "ffar", "stride", "earlier"), constant(0.0))
        starts = {"x": b, "fx": fb, "last": a, "flast": fa, "count": ZERO, "calls": ZERO, **unset}
        return f.repeat(step, most, _opposite(fa, fb), (), **starts)

    return _search(f, a, b, run)


def bisection(f: Callback, a: Node, b: Node, xtol: Node, rtol: Node, most: int) -> Search:
    def run(fa: Node, fb: Node) -> State:
        def step(s: State) -> dict[str, Node]:
            width = s.width / 2
            middle = s.near + width
            value = f(middle)
            is_done = equal(value, 0) | _is_nan(value) | (absolute(width) < xtol + rtol * absolute(middle))
            near = select(_opposite(value, fa), s.near, middle)
            x = select(is_done, middle, near)
            return {
                "going": ~is_done,
                "x": x,
                "fx": value,
                "near": near,
                "width": width,
                "count": s.count + 1,
            }

        end = f.repeat(step, most, _opposite(fa, fb), x=a, fx=fa, near=a, width=b - a, count=ZERO)
        return State(**vars(end), calls=end.count)

    return _search(f, a, b, run)


def narrowed(
    is_past: Callable[[Node], Node], low: Node, high: Node, wanted: Node = TRUE
) -> tuple[Node, Node]:
    """Neighbouring points between `low` and `high` at which `is_past` turns true, for each element."""

    def step(s: State) -> dict[str, Node]:
        middle = s.low + (s.high - s.low) / 2
        past = is_past(middle)
        return {"low": select(past, s.low, middle), "high": select(past, middle, s.high)}

    end = repeat(step, _HALVINGS, wanted, low=low, high=high)
    return end.low, end.high
