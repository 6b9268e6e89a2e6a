"""The minimum of a function of one variable, by Brent's method."""

from __future__ import annotations

import math
from collections.abc import Callable

from jitgrad.ir.arithmetic import absolute, cast, equal, maximum, select
from jitgrad.ir.leaves import constant
from jitgrad.ir.node import INDEX, Node
from jitgrad.libraries.scipy.solvers.callbacks import Callback, State
from jitgrad.libraries.scipy.solvers.vectors import ZERO, code, either

GOLDEN_SECTION = (3 - math.sqrt(5)) / 2
_GROWTH, _FARTHEST_LEAP, _MOST_LEAPS = 1.618034, 110, 1000


def downhill(f: Callback, a: Node, b: Node) -> State:
    """Three points `a`, `b` and `c` with the lowest value in the middle, unless it is still `going`."""

    def step(s: State) -> dict[str, Node]:
        left, right = (s.b - s.a) * (s.fb - s.fc), (s.b - s.c) * (s.fb - s.fa)
        bend = select(absolute(right - left) < 1e-21, 1e-21, right - left)
        vertex = s.b - ((s.b - s.c) * right - (s.b - s.a) * left) / (2 * bend)
        place, leap = (vertex - s.b) / (s.c - s.b), s.c + _GROWTH * (s.c - s.b)
        is_between, is_beyond = (place > 0) & (place < 1), (place > 1) & (place < _FARTHEST_LEAP)
        otherwise = select(place >= _FARTHEST_LEAP, s.b + _FARTHEST_LEAP * (s.c - s.b), leap)
        x = select(is_between | is_beyond, vertex, otherwise)
        fx = f(x)
        is_inner, is_outer = is_between & (fx < s.fc), is_between & (fx > s.fb)
        skips, leaps = is_beyond & (fx < s.fc), is_between & ~is_inner & ~is_outer
        far = select(skips, x + _GROWTH * (x - s.c), select(leaps, leap, x))
        ffar = f(far)
        points = either(skips, (s.c, s.fc, x, fx, far, ffar), (s.b, s.fb, s.c, s.fc, far, ffar))
        points = either(is_outer, (s.a, s.fa, s.b, s.fb, x, fx), points)
        points = either(is_inner, (s.b, s.fb, x, fx, s.c, s.fc), points)
        changed = dict(zip(("a", "fa", "b", "fb", "c", "fc"), points, strict=True))
        return changed | {"going": points[5] < points[3], "calls": s.calls + 1 + cast(skips | leaps, INDEX)}

    fa, fb = f(a), f(b)
    a, fa, b, fb = either(fa < fb, (b, fb, a, fa), (a, fa, b, fb))
    c = b + _GROWTH * (b - a)
    fc = f(c)
    return f.repeat(step, _MOST_LEAPS, fc < fb, a=a, fa=fa, b=b, fb=fb, c=c, fc=fc, calls=code(3))


def brent(
    f: Callback, low: Node, x: Node, high: Node, resolution: Callable[[Node], Node], most: int
) -> State:
    """`x` is the lowest point so far, and `w` and `v` are the next lowest."""

    def is_wide(low: Node, x: Node, high: Node) -> Node:
        return maximum(x - low, high - x) > 2 * resolution(x)

    def step(s: State) -> dict[str, Node]:
        least, is_left = resolution(s.x), s.x < (s.low + s.high) / 2
        r, q = (s.x - s.w) * (s.fx - s.fv), (s.x - s.v) * (s.fx - s.fw)
        to_vertex = ((s.x - s.v) * q - (s.x - s.w) * r) / (2 * (r - q))
        vertex, room = s.x + to_vertex, select(is_left, s.high, s.low) - s.x
        is_shrinking = (absolute(s.earlier) > least) & (absolute(to_vertex) < absolute(s.earlier) / 2)
        is_trusted = is_shrinking & (vertex > s.low) & (vertex < s.high)
        is_at_edge = (vertex - s.low < 2 * least) | (s.high - vertex < 2 * least)
        parabolic = select(is_at_edge, select(is_left, least, -least), to_vertex)
        earlier, stride = either(is_trusted, (s.stride, parabolic), (room, GOLDEN_SECTION * room))
        u = s.x + select(stride < 0, -maximum(-stride, least), maximum(stride, least))
        fu = f(u)

        is_best = fu <= s.fx
        wall = select(is_best, s.x, u)
        low, high = either(is_best ^ (u < s.x), (wall, s.high), (s.low, wall))
        is_second, is_third = (fu <= s.fw) | equal(s.w, s.x), (fu <= s.fv) | equal(s.v, s.x) | equal(s.v, s.w)
        points = (s.x, s.fx, s.w, s.fw, *either(is_third, (u, fu), (s.v, s.fv)))
        ranked = either(is_second, (s.x, s.fx, u, fu, s.w, s.fw), points)
        ranked = either(is_best, (u, fu, s.x, s.fx, s.w, s.fw), ranked)
        return dict(zip(("x", "fx", "w", "fw", "v", "fv"), ranked, strict=True)) | {
            "going": is_wide(low, ranked[0], high), "low": low, "high": high, "stride": stride,
            "earlier": earlier, "count": s.count + 1,
        }  # fmt: skip

    fx, still = f(x), constant(0.0)
    return f.repeat(
        step, most, is_wide(low, x, high), x=x, w=x, v=x, fx=fx, fw=fx, fv=fx, low=low, high=high,
        stride=still, earlier=still, count=ZERO,
    )  # fmt: skip
