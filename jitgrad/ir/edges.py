"""Arithmetic with a stated value at one singular point, from which edge-proof slopes are written.

Each keeps the slopes of the plain operation. A `select` would mask them instead, and so turn a
higher derivative that does not exist into a silent zero.
"""

from __future__ import annotations

import numpy as np

from jitgrad.ir.arithmetic import divide, equal, is_all, multiply, select, sqrt, subtract
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.node import Node
from jitgrad.ir.views import uniform_value


def _is_ordinary(x: Node) -> bool:
    fill = uniform_value(x)
    return fill is not None and bool(np.isfinite(fill) and fill != 0)


def _is_finite(x: Node) -> bool:
    fill = uniform_value(x)
    return fill is not None and bool(np.isfinite(fill))


def _simplify_gap(a: Node, b: Node) -> Node | None:
    if is_all(a, 0) or is_all(b, 0):
        return a if is_all(b, 0) else -b
    return a - b if _is_finite(a) or _is_finite(b) else None


# `a * b`, but zero wherever `a` is.
multiply_or_zero = Elementwise(
    "multiply_or_zero",
    lambda a, b: np.where(a == 0, a, a * b),
    multiply.partials,
    simplify=lambda a, b: a * b if _is_ordinary(a) or _is_finite(b) else None,
    expand=lambda a, b: select(equal(a, 0), a, a * b),
)

# `a / b`, but zero wherever `b` is.
divide_or_zero = Elementwise(
    "divide_or_zero",
    lambda a, b: np.where(b == 0, b, a / b),
    divide.partials,
    expand=lambda a, b: select(equal(b, 0), b, a / b),
    cost=divide.cost,
)

# `a - b`, but zero for equal infinities.
gap = Elementwise(
    "gap",
    lambda a, b: np.where(a == b, a.dtype.type(0), a - b),
    subtract.partials,
    simplify=_simplify_gap,
    expand=lambda a, b: select(equal(a, b), 0, a - b),
)

# The square root that ends a norm or a standard deviation: their slope at zero is zero.
norm_root = Elementwise(
    "norm_root", np.sqrt, [lambda y, x: 0.5 * divide_or_zero(1, y)], expand=sqrt, cost=sqrt.cost
)
