"""A minimum within an interval, by golden sections and parabolas.

R. P. Brent, Algorithms for Minimization without Derivatives (1973), chapter 5.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from jitgrad.ir.arithmetic import absolute, equal, maximum, select
from jitgrad.ir.leaves import constant
from jitgrad.ir.node import Node
from jitgrad.libraries.scipy.solvers.callbacks import Callback, State
from jitgrad.libraries.scipy.solvers.vectors import ZERO, either

GOLDEN_SECTION = (3 - math.sqrt(5)) / 2


def minimum_within(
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
