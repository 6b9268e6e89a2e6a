"""Python's floored division and remainder, from C's truncated ones."""

from __future__ import annotations

import numpy as np

from jitgrad.ir.arithmetic import add, copysign, equal, floor, fmod, not_equal, quotient, select
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.node import Node


def _rounded_up(a: Node, b: Node) -> Node:
    """Where truncating `a / b` is not flooring it."""
    left = fmod(a, b)
    return not_equal(left, 0) & ((left < 0) ^ (b < 0))


def _expand_remainder(a: Node, b: Node) -> Node:
    left = select(_rounded_up(a, b), fmod(a, b) + b, fmod(a, b))
    return copysign(left, b) if a.dtype.kind == "f" else left


def _expand_floor_divide(a: Node, b: Node) -> Node:
    truncated = (a - fmod(a, b)) / b if a.dtype.kind == "f" else quotient(a, b)
    floored = select(_rounded_up(a, b), truncated - 1, truncated)
    if a.dtype.kind != "f":
        return floored
    below = floor(floored)  # the division may have missed the integer by a rounding error
    nearest = select(floored - below > 0.5, below + 1, below)
    return select(equal(b, 0), a / b, copysign(nearest, a / b))


floor_divide = Elementwise(
    "floor_divide", np.floor_divide, [None, None], expand=_expand_floor_divide, cost=60
)
remainder = Elementwise(
    "remainder",
    np.remainder,
    [add.partials[0], lambda y, a, b: -floor_divide(a, b)],
    expand=_expand_remainder,
    cost=45,
)
