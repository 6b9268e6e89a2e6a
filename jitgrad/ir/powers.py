"""`power`, and the cheaper primitives that it becomes for integers and small constant exponents."""

from __future__ import annotations

import numpy as np

from jitgrad.ir.arithmetic import cast, equal, not_equal, select, sqrt
from jitgrad.ir.edges import divide_or_zero, multiply_or_zero
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.node import Node
from jitgrad.ir.transcendental import log
from jitgrad.ir.views import full, uniform_value

# Each factor adds half an ulp of error, so longer products are left to `power`.
_MOST_FACTORS = 16


def _repeated_product(x: Node, count: int) -> Node:
    product = full(x.shape, 1, x.dtype)
    while count:
        if count & 1:
            product = product * x
        x, count = x * x, count >> 1
    return product


def _factor_count(exponent: complex) -> int | None:
    """How many factors of the base, or of its root for a half-integer, make this power."""
    if exponent.imag or not abs(exponent) <= _MOST_FACTORS:
        return None
    count = abs(exponent) if exponent.real % 1 == 0 else 2 * abs(exponent)
    return int(count) if count % 1 == 0 and count <= _MOST_FACTORS else None


def _expand_small_power(x: Node, exponent: Node) -> Node:
    n = uniform_value(exponent).real
    count = _factor_count(n)
    assert count is not None
    if n % 1:
        # Unlike `sqrt`, `power` takes -0.0 and -inf for positive.
        x = select(equal(x, -np.inf), np.inf, sqrt(x + 0)) if x.dtype.kind == "f" else sqrt(x)
    return _repeated_product(1 / x if n < 0 else x, count)


def _expand_integer_power(x: Node, exponent: Node) -> Node:
    product = full(x.shape, 1, x.dtype)
    for bit in range(int(np.iinfo(x.dtype).max).bit_length()):
        product = select(not_equal(exponent & (1 << bit), 0), product * x, product)
        x = x * x
    return select(exponent < 0, 1, product)


def _simplify_power(x: Node, exponent: Node) -> Node | None:
    if x.dtype.kind in "iu":
        return integer_power(x, exponent)
    n = uniform_value(exponent)
    if n is None or _factor_count(n) is None:
        return None
    if n == 0:
        return full(x.shape, 1, x.dtype)
    if n == 1:
        return x
    if n == -1:
        return 1 / x
    return sqrt(x) if n == 0.5 else small_power(x, exponent)  # NumPy too takes `sqrt` for a scalar 0.5


def _base_slope(y: Node, x: Node, exponent: Node) -> Node:
    # The power stays finite where it is multiplied by zero, so that the next derivative does too.
    lower = exponent - cast(not_equal(exponent, 0) | not_equal(x, 0), x.dtype)
    return multiply_or_zero(exponent, power(x, lower))


def _exponent_slope(y: Node, x: Node, exponent: Node) -> Node:
    return multiply_or_zero(y, log(x))


power: Elementwise = Elementwise(
    "power", np.power, [_base_slope, _exponent_slope], simplify=_simplify_power, cost=70
)
small_power = Elementwise("small_power", np.power, [_base_slope, None], expand=_expand_small_power, cost=3)

# A negative exponent, which capture refuses as NumPy does, counts as zero.
integer_power = Elementwise(
    "integer_power",
    lambda x, exponent: np.power(x, np.maximum(exponent, 0)),
    [None, None],
    expand=_expand_integer_power,
    cost=100,
)

# The power that ends a p-norm: its slope at zero is zero.
norm_power = Elementwise(
    "norm_power",
    np.power,
    [lambda y, x, exponent: exponent * divide_or_zero(y, x), _exponent_slope],
    expand=power,
    cost=power.cost,
)
