"""The float16 functions that are more than one float32 operation and a rounding, as on both back ends."""

from __future__ import annotations

import numpy as np

from jitgrad.ir.arithmetic import bitcast, cast, copysign, equal, select
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.node import Node
from jitgrad.ir.transcendental import nextafter
from jitgrad.ir.views import full


def lower_half(node: Node) -> Node | None:
    if node.dtype.char != "e" or not isinstance(node.op, Elementwise):
        return None
    if node.op is nextafter:
        return _next_after(*node.args)
    if node.op.expand and node.op.cost > 1:  # only the end of its formula is rounded
        return cast(node.op(*(cast(x, np.float32) for x in node.args)), np.float16)
    return None


def _next_after(x: Node, toward: Node) -> Node:
    step = select((x < toward) ^ (x < 0), full((), 1, np.int16), -1)
    least = copysign(float(np.finfo(np.float16).smallest_subnormal), toward)
    moved = select(equal(x, 0), least, bitcast(bitcast(x, np.int16) + step, np.float16))
    return select((x < toward) | (toward < x), moved, select(equal(x, toward), x, np.nan))
