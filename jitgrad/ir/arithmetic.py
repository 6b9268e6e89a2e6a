"""Elementwise primitives that are one instruction, or nearly: arithmetic, logic and conversions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from jitgrad.ir.complex import IMAG, REAL
from jitgrad.ir.elementwise import Conversion, Elementwise
from jitgrad.ir.extents import Extent
from jitgrad.ir.leaves import CONSTANT, constant
from jitgrad.ir.node import BOOL, ELEMENTWISE, DType, Node
from jitgrad.ir.views import VIEW, base_of, full, uniform_value


def is_all(x: Node, value: float) -> bool:
    """Whether every element of `x` is known to equal `value`."""
    if type(value) is Extent:
        return base_of(x) is constant(value)
    fill = uniform_value(x)
    return fill is not None and bool(fill == value)


def is_nan(x: Node) -> Node:
    return not_equal(x, x)


def _boolean(_: DType) -> DType:
    return BOOL


def _one(result: Node, *_: Node) -> Node:
    return full(result.shape, 1, result.dtype)


def _minus_one(result: Node, *_: Node) -> Node:
    return full(result.shape, -1, result.dtype)


def _simplify_add(a: Node, b: Node) -> Node | None:
    for x, y in ((a, b), (b, a)):
        if x.dtype.kind in "iu" and is_all(y, 0):  # for floats it would turn -0.0 into 0.0
            return x
        if y.op is negative:
            return x - y.args[0]
    return None


def _simplify_multiply(a: Node, b: Node) -> Node | None:
    for x, y in ((a, b), (b, a)):
        if (y.op is not CONSTANT and y.op is not VIEW) or (fill := uniform_value(y)) is None:
            continue
        if fill == 1:
            return x
        if fill == -1 and y.dtype.kind != "c":  # whose zeros get other signs than `-x` gives them
            return -x
    return None


def _simplify_divide(a: Node, b: Node) -> Node | None:
    fill = uniform_value(b)
    if fill is None or b.dtype.kind != "f" or abs(np.frexp(fill)[0]) != 0.5:
        return None
    # The reciprocal of a power of two is exact, unless it overflows, as that of a subnormal does.
    is_moderate = 1e-30 < abs(float(fill)) < 1e30 and abs(fill) >= np.finfo(b.dtype).smallest_normal
    return a * (1 / fill) if is_moderate else None


def _simplify_logic(absorbing: bool) -> Any:
    def simplify(a: Node, b: Node) -> Node | None:
        if a is b:
            return a
        for x, y in ((a, b), (b, a)) if a.dtype == BOOL else ():
            if (fill := uniform_value(y)) is not None:
                return y if bool(fill) == absorbing else x
            if y.op is invert and y.args[0] is x:
                return full(x.shape, absorbing, BOOL)
        return None

    return simplify


def _simplify_select(condition: Node, a: Node, b: Node) -> Node | None:
    if (fill := uniform_value(condition)) is not None:
        return a if fill else b
    if a is b:
        return a
    if condition.op is invert:
        return select(condition.args[0], b, a)
    if a.op is select and a.args[0] is condition:
        return select(condition, a.args[1], b)
    if b.op is select and b.args[0] is condition:
        return select(condition, a, b.args[2])
    return None


def _simplify_absolute(x: Node) -> Node | None:
    if x.dtype.kind == "c":
        return ELEMENTWISE["hypot"](REAL(x), IMAG(x))
    return absolute(x.args[0]) if x.op is negative else None


def _simplify_sign(x: Node) -> Node | None:
    """A complex sign turns with its operand, so it has a slope where a real one has none."""
    return ELEMENTWISE["divide_or_zero"](x, cast(absolute(x), x.dtype)) if x.dtype.kind == "c" else None


def _truncated_quotient(a: Any, b: Any) -> Any:
    return (a - np.fmod(a, b)) // b


def _cast(array: Any, dtype: DType) -> Any:
    return (array.real if dtype.kind in "iuf" else array).astype(dtype)


class _Select(Elementwise):
    def __call__(self, condition: Node, a: Node | complex, b: Node | complex) -> Node:  # type: ignore[override]
        dtype = next(x.dtype for x in (a, b) if isinstance(x, Node))
        return self.apply(
            [condition, *(x if isinstance(x, Node) else constant(x, dtype) for x in (a, b))], dtype
        )


class _Cast(Conversion):
    def apply(self, args: Sequence[Node], dtype: DType) -> Node:
        is_test = dtype.kind == "b" and args[0].dtype.kind in "fc"
        return not_equal(args[0], 0) if is_test else super().apply(args, dtype)


add = Elementwise("add", np.add, [_one, _one], simplify=_simplify_add, commutative=True)
subtract = Elementwise(
    "subtract",
    np.subtract,
    [_one, _minus_one],
    simplify=lambda a, b: a + b.args[0] if b.op is negative else None,
)
multiply = Elementwise(
    "multiply",
    np.multiply,
    [lambda y, a, b: b, lambda y, a, b: a],
    simplify=_simplify_multiply,
    commutative=True,
)
divide = Elementwise(
    "divide",
    np.divide,
    [lambda y, a, b: over(b), lambda y, a, b: -(over(b) * y)],
    simplify=_simplify_divide,
    cost=8,
)
# `1 / x` in a slope. Other factors are divided by `x` instead, since the reciprocal of a subnormal overflows.
over: Elementwise = Elementwise(
    "over",
    lambda x: 1 / x,
    [lambda y, x: -(y * y)],
    simplify=lambda x: None if x.dtype.kind == "f" else 1 / x,
    expand=lambda x: 1 / x,
    cost=divide.cost,
)
negative: Elementwise = Elementwise(
    "negative", np.negative, [_minus_one], simplify=lambda x: x.args[0] if x.op is negative else None
)
sqrt = Elementwise("sqrt", np.sqrt, [lambda y, x: 0.5 * (1 / y)], cost=10)
absolute: Elementwise = Elementwise(
    "absolute",
    np.absolute,
    [lambda y, x: sign(x)],
    simplify=_simplify_absolute,
    result=lambda dtype: np.finfo(dtype).dtype if dtype.kind == "c" else dtype,
)
copysign = Elementwise("copysign", np.copysign, [lambda y, a, b: sign(a) * sign(y), None])
sign: Elementwise = Elementwise(
    "sign",
    np.sign,
    [None],
    simplify=_simplify_sign,
    expand=lambda x: select(x > 0, 1, x if x.dtype.kind == "u" else select(x < 0, -1, absolute(x))),
)

floor = Elementwise("floor", np.floor, [None])
ceil = Elementwise("ceil", np.ceil, [None])
trunc = Elementwise("trunc", np.trunc, [None])
rint = Elementwise("rint", np.rint, [None])

# C's division and remainder. On integers, a zero divisor gives zero.
quotient = Elementwise("quotient", _truncated_quotient, [None, None], cost=20)
fmod = Elementwise("fmod", np.fmod, [_one, lambda y, a, b: -rint((a - y) / b)], cost=40)

# These three choose between operands, so the differentiation pass masks the operand that is left out.
maximum = Elementwise("maximum", np.maximum, [_one, _one], commutative=True)
minimum = Elementwise("minimum", np.minimum, [_one, _one], commutative=True)
select: _Select = _Select("select", np.where, [None, _one, _one], simplify=_simplify_select)

less = Elementwise("less", np.less, [None, None], result=_boolean)
less_equal = Elementwise("less_equal", np.less_equal, [None, None], result=_boolean)
equal = Elementwise("equal", np.equal, [None, None], result=_boolean, commutative=True)
not_equal = Elementwise("not_equal", np.not_equal, [None, None], result=_boolean, commutative=True)

bitwise_and = Elementwise(
    "bitwise_and", np.bitwise_and, [None, None], simplify=_simplify_logic(False), commutative=True
)
bitwise_or = Elementwise(
    "bitwise_or", np.bitwise_or, [None, None], simplify=_simplify_logic(True), commutative=True
)
bitwise_xor = Elementwise("bitwise_xor", np.bitwise_xor, [None, None], commutative=True)
invert: Elementwise = Elementwise(
    "invert", np.invert, [None], simplify=lambda x: x.args[0] if x.op is invert else None
)
left_shift = Elementwise("left_shift", np.left_shift, [None, None])
right_shift = Elementwise("right_shift", np.right_shift, [None, None])

cast = _Cast("cast", _cast, [_one])
bitcast = Conversion("bitcast", lambda array, dtype: array.view(dtype), [None])

stop_gradient = Elementwise("stop_gradient", lambda x: x, [None], expand=lambda x: x, cost=0)
