"""A cotangent on its way back through the graph: a masked product that is not multiplied out yet.

Holding the factors apart lets a sum leave out those that do not vary along its axes. So a factor
that needs a finished reduction, such as the `1 / s` from `log(s)`, is applied after the pass over the
data and does not force a second one; `scales.py` says when that is safe. The mask is as lazy: elements that
are not `live` may hold anything, and are only replaced by zero where they would meet live ones.
"""

from __future__ import annotations

import functools
import math
import operator
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from jitgrad.ir.arithmetic import absolute, add, bitwise_and, cast, divide, invert, is_all, over, select, sqrt
from jitgrad.ir.edges import norm_root
from jitgrad.ir.node import BOOL, DType, Node, Shape
from jitgrad.ir.reductions import any_of, reduce
from jitgrad.ir.views import (
    base_of,
    broadcast_to,
    count_long_axes,
    full,
    keep_axes,
    operands_behind,
    reshape,
    uniform_value,
    varying_axes,
)

# Longer lists are multiplied out, which keeps the pass linear in the length of a chain.
_MOST_FACTORS = 5


def working_dtype(dtype: DType) -> DType:
    """That of a node's derivative. float16 has too little range for what a sum or a mean does to one."""
    return np.dtype(np.float32) if dtype == np.float16 else dtype


def working(x: Node) -> Node:
    if (dtype := working_dtype(x.dtype)) == x.dtype:
        return x
    return over(cast(operands_behind(x)[0], dtype)) if base_of(x).op is over else cast(x, dtype)


class Cotangent(NamedTuple):
    """`coefficient * prod(scalars) * prod(arrays)` where `live`, and nothing at all elsewhere."""

    dtype: DType
    live: Node
    coefficient: float = 1.0
    scalars: tuple[Node, ...] = ()  # 0-d
    arrays: tuple[Node, ...] = ()  # of the shape of `live`, in the order in which they were met
    zeroed: Node | None = None  # a node that is known to be zero wherever `live` is false

    @staticmethod
    def of(value: Node, live: Node | None = None) -> Cotangent:
        live = full(value.shape, True, BOOL) if live is None else live
        return Cotangent(working_dtype(value.dtype), live).times(value)

    @property
    def shape(self) -> Shape:
        return self.live.shape

    def times(self, factor: Node) -> Cotangent:
        """Multiplied by a node that is 0-d or of this shape."""
        fill = uniform_value(factor)
        if fill is not None and not fill.imag:
            return self.scaled(float(fill.real))
        factor = working(factor)
        if varying_axes(factor):
            return self._replace(arrays=(*_shortened(self.arrays), factor))
        return self._replace(scalars=(*_shortened(self.scalars), keep_axes(factor, [])))

    def scaled(self, number: float) -> Cotangent:
        coefficient = self.coefficient * number
        if _is_moderate(coefficient, self.dtype):
            return self._replace(coefficient=coefficient)
        # Postponed, it could let the other factors overflow, and a zero must still meet any infinity.
        # So it keeps its place in the order, and is never taken out of a sum.
        pinned, rest = (coefficient, 1.0) if _is_moderate(number, self.dtype) else (number, self.coefficient)
        factor = full(self.shape, pinned, self.dtype)
        if self.shape:
            return self._replace(coefficient=rest, arrays=(*_shortened(self.arrays), factor))
        return self._replace(coefficient=rest, scalars=(*_shortened(self.scalars), factor))

    def masked(self, kept: Node) -> Cotangent:
        return self._replace(live=self.live & kept, zeroed=None)

    def product(self) -> Node:
        """The value of the live elements."""
        return _product(self.coefficient, self.scalars, self.arrays, self.shape, self.dtype)

    def dense(self) -> Node:
        """The value, with zeros where it is not live."""
        if is_all(self.live, True) or self._replace(coefficient=1.0).product() is self.zeroed:
            return self.product()
        return select(self.live, self.product(), 0)

    def unscaled(self) -> Cotangent:
        """Without what is common to all elements, which `scaled_like` puts back."""
        return self._replace(coefficient=1.0, scalars=())

    def scaled_like(self, other: Cotangent) -> Cotangent:
        return functools.reduce(Cotangent.times, other.scalars, self).scaled(other.coefficient)

    def viewed(self, look: Callable[[Node], Node]) -> Cotangent:
        """With each factor seen through a view, which keeps broadcast ones broadcast."""
        zeroed = None if self.zeroed is None else look(self.zeroed)
        bare = Cotangent(self.dtype, look(self.live), self.coefficient, zeroed=zeroed)
        g = functools.reduce(Cotangent.times, self.scalars, bare)
        for x in self.arrays:
            g = g.times(look(x)) if varying_axes(x) else g._in_order(look(x))
        return g

    def reshaped(self, shape: Shape) -> Cotangent:
        """Its arrays are multiplied out first, since a reshape does not keep a broadcast one."""
        whole = self._replace(arrays=()).times(self.unscaled().product())
        return whole.viewed(lambda x: reshape(x, shape))

    def multiplied_in(self, scales: Sequence[Node]) -> Cotangent:
        """With these of its factors joined to the widest of the others, so that no sum leaves them out."""
        if not scales:
            return self
        rest = self.without(scales)
        widest = max(map(varying_axes, rest.arrays), key=len)
        wide = [x for x in rest.arrays if not varying_axes(x) or varying_axes(x) == widest]
        scalars, narrow = [x for x in scales if not x.shape], [x for x in scales if x.shape]
        return rest.without(wide)._in_order(_product(1.0, scalars, [*narrow, *wide], self.shape, self.dtype))

    def _in_order(self, factor: Node) -> Cotangent:
        if not self.shape or uniform_value(factor) is not None:
            return self.times(factor)
        return self._replace(arrays=(*_shortened(self.arrays), factor))

    def cast(self, dtype: DType) -> Cotangent:
        if (dtype := working_dtype(dtype)) == self.dtype:
            return self
        converted = Cotangent.of(cast(self.product(), dtype), self.live)
        if self.zeroed is not None and self.dense() is self.product():
            return converted._replace(zeroed=cast(self.product(), dtype))
        return converted

    def summed(self, axes: Iterable[int]) -> Cotangent:
        """The sum over these axes, which are dropped."""
        folded = set(axes)
        kept = [axis for axis in range(len(self.shape)) if axis not in folded]
        inner = tuple(x for x in self.arrays if varying_axes(x) & folded or not varying_axes(x))
        outer = self._replace(arrays=tuple(x for x in self.arrays if x not in inner), zeroed=None)
        outer = outer.viewed(lambda x: keep_axes(x, kept))
        if varying_axes(self.live) & folded:
            total = reduce(add, self.unscaled()._replace(arrays=inner).dense(), folded)
            return outer._replace(live=any_of(self.live, folded), zeroed=total).times(total)
        if not inner and type(count := math.prod(self.shape[axis] for axis in folded)) is int:
            outer = outer._replace(zeroed=self.zeroed and keep_axes(self.zeroed, kept))
            return outer.scaled(count)
        terms = _product(1.0, (), inner, self.shape, self.dtype)
        total = reduce(add, terms, folded)
        return outer._replace(zeroed=total if terms is self.zeroed else None)._cancelling(total)

    def _cancelling(self, total: Node) -> Cotangent:
        """Times `total`. A shift inside `log(sum(exp(x - shift)))` then gets an exact slope, of -1."""
        for factor in (*self.scalars, *self.arrays):
            if divisor_of(factor) is total:
                return self.without([factor])
        g = self.times(total)
        if not g.shape and g.scalars and g.scalars[0].op is over:  # a division needs something to divide
            return g._replace(scalars=(g.scalars[-1], *g.scalars[:-1]))
        return g

    def without(self, factors: Sequence[Node]) -> Cotangent:
        scalars, arrays = list(self.scalars), list(self.arrays)
        for factor in factors:
            (arrays if factor.shape else scalars).remove(factor)
        return self._replace(scalars=tuple(scalars), arrays=tuple(arrays))


def exact(value: Node, live: Node) -> Cotangent:
    """The cotangent whose `value` is already zero wherever it is not `live`."""
    return Cotangent.of(value, live)._replace(zeroed=working(value))


def common_factors(cotangents: Sequence[Cotangent], *, arrays: bool) -> list[Node]:
    """The broadcast factors that all of these have: only the scalars, or also the `arrays`."""

    def broadcast(g: Cotangent) -> Counter[Node]:
        long_axes = count_long_axes(g.shape)
        narrow = [x for x in g.arrays if arrays and 0 < len(varying_axes(x)) < long_axes]
        return Counter((*g.scalars, *narrow) if long_axes else ())

    return list(functools.reduce(operator.and_, map(broadcast, cotangents)).elements())


def total(cotangents: Sequence[Cotangent]) -> Cotangent | None:
    """The sum of cotangents of one shape, or `None` if they cancel whatever their values."""
    terms = _collected(cotangents) if len(cotangents) > 1 else cotangents
    if len(terms) <= 1:
        return terms[0] if terms else None
    common, coefficient = common_factors(terms, arrays=True), max(g.coefficient for g in terms)
    if any(abs(g.coefficient) != abs(coefficient) for g in terms):
        coefficient = 1.0
    by_mask: dict[Node, Cotangent] = {}
    for term in terms:
        g = term.without(common)._replace(coefficient=term.coefficient / coefficient)
        by_mask[g.live] = _plus(by_mask[g.live], g) if g.live in by_mask else g
    rest = functools.reduce(_plus, by_mask.values())
    front = Cotangent(rest.dtype, rest.live, coefficient, zeroed=rest.zeroed)
    factors = (*common, *rest.scalars, *rest.arrays)
    return functools.reduce(Cotangent.times, factors, front).scaled(rest.coefficient)


def _collected(cotangents: Sequence[Cotangent]) -> list[Cotangent]:
    """With like terms joined."""
    alike: dict[Hashable, Cotangent] = {}
    for g in cotangents:
        key = (g.live, *sorted(map(id, (*g.scalars, *g.arrays))))
        alike[key] = g._replace(coefficient=g.coefficient + alike[key].coefficient) if key in alike else g
    return [g for g in alike.values() if g.coefficient]


def _plus(a: Cotangent, b: Cotangent) -> Cotangent:
    if a.live is b.live:
        value = a.product() + b.product()
        known = all(g.zeroed is not None and g.dense() is g.product() for g in (a, b))
        return exact(value, a.live) if known else Cotangent.of(value, a.live)
    if (split := _branches(a.live, b.live)) is not None:
        live, condition = split
        return Cotangent.of(select(condition, a.product(), b.product()), live)
    return exact(a.dense() + b.dense(), a.live | b.live)


def _branches(a: Node, b: Node) -> tuple[Node, Node] | None:
    """`(live, condition)`, if these masks are `live & condition` and `live & ~condition`."""
    if _opposite(a, b):
        return full(a.shape, True, BOOL), a
    if a.op is bitwise_and and b.op is bitwise_and:
        for live, condition in (a.args, a.args[::-1]):
            if any(live is same and _opposite(condition, other) for same, other in (b.args, b.args[::-1])):
                return live, condition
    return None


def _opposite(a: Node, b: Node) -> bool:
    return invert(a) is b


@functools.cache
def _largest_moderate(dtype: DType) -> float:
    return float(np.finfo(dtype).max) ** 0.25


def _is_moderate(number: float, dtype: DType) -> bool:
    return 1 / _largest_moderate(dtype) < abs(number) < _largest_moderate(dtype)


def divisor_of(x: Node) -> Node | None:
    """What `x` is the reciprocal of."""
    return x.args[-1] if x.op is over or (x.op is divide and is_all(x.args[0], 1)) else None


def _times(a: Node, b: Node) -> Node:
    if base_of(b).op is not over:
        return a * b
    (divisor,) = operands_behind(b)
    if varying_axes(a) <= varying_axes(divisor):
        return a / divisor
    # A divisor that many elements share is inverted once, after it has been scaled up if it is subnormal.
    if base_of(divisor).op in (sqrt, norm_root):
        return a * b
    limits = np.finfo(a.dtype)
    boost = select(absolute(divisor) < float(limits.tiny), full((), 1 / limits.eps, a.dtype), 1)
    return a * (1 / (divisor * boost)) * boost


def _shortened(factors: tuple[Node, ...]) -> tuple[Node, ...]:
    return factors if len(factors) < _MOST_FACTORS else (functools.reduce(_times, factors),)


def _product(
    coefficient: float, scalars: Sequence[Node], arrays: Sequence[Node], shape: Shape, dtype: DType
) -> Node:
    # Multiplying in order lets cotangents with a common past share the nodes of that prefix.
    if coefficient != 1:
        scalars = [*scalars, full((), coefficient, dtype)]
    if scalars:
        arrays = [*arrays, broadcast_to(functools.reduce(_times, scalars), shape)]
    return functools.reduce(_times, arrays) if arrays else full(shape, 1, dtype)
