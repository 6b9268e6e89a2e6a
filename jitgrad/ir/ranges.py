"""Index arrays that rise evenly along an axis, and the masks that cut an axis down to a range of it.

A slice whose ends move is padded to its greatest length, read at `start + iota`, and masked by `iota < n`.
Such a comparison is a *range test*. A pass that finds one need not work where it is false.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from jitgrad.ir.arithmetic import (
    add,
    bitwise_and,
    bitwise_or,
    cast,
    invert,
    is_all,
    less,
    less_equal,
    multiply,
    negative,
    not_equal,
    select,
    subtract,
)
from jitgrad.ir.extents import Extent, same
from jitgrad.ir.leaves import EXTENT, IOTA, constant
from jitgrad.ir.node import BOOL, INDEX, Node, Shape
from jitgrad.ir.views import (
    VIEW,
    Walk,
    base_of,
    broadcast_to,
    full,
    keep_axes,
    operands_behind,
    positions,
    uniform_value,
    varying_axes,
)

Tests = tuple[Node, ...]

RAMP_PRIMITIVES = {add, subtract, negative, multiply, less, less_equal, bitwise_and, invert, select}
_DEEPEST = 10


class Ramp(NamedTuple):
    """An array of indices: `offset`, each position times the step of its axis, and multiples of `terms`."""

    offset: int
    steps: dict[int, int]
    terms: dict[Node, int]

    def plus(self, other: Ramp, scale: int = 1) -> Ramp:
        def summed(ours: dict[Any, int], theirs: dict[Any, int]) -> dict[Any, int]:
            sums = {x: ours.get(x, 0) + scale * theirs.get(x, 0) for x in (*ours, *theirs)}
            return {x: n for x, n in sums.items() if not same(n, 0)}

        steps, terms = summed(self.steps, other.steps), summed(self.terms, other.terms)
        return Ramp(self.offset + scale * other.offset, steps, terms)

    def spelled(self, shape: Shape) -> Node:
        """As an array. Its terms must not vary."""
        index = constant(self.offset, INDEX)
        for term, scale in self.terms.items():
            index += keep_axes(term, []) * scale
        return sum((positions(shape, a) * step for a, step in self.steps.items()), broadcast_to(index, shape))

    def is_same(self, other: Ramp) -> bool:
        offset, steps, terms = self.plus(other, -1)
        return same(offset, 0) and not steps and not terms

    @property
    def reads_data(self) -> bool:
        """Whether an array other than positions goes into it."""
        return any(map(varying_axes, self.terms))

    @property
    def even_axes(self) -> list[int]:
        """The axes along which it moves, and by the same step everywhere."""
        uneven = set().union(*map(varying_axes, self.terms))
        return [axis for axis, step in self.steps.items() if axis not in uneven and type(step) is not Extent]


def ramp_of(index: Node, depth: int = _DEEPEST) -> Ramp:
    zero, op = Ramp(0, {}, {}), base_of(index).op
    if (fill := uniform_value(index)) is not None:
        return Ramp(int(fill), {}, {})
    if op is EXTENT:
        return Ramp(base_of(index).attrs, {}, {})
    if op is IOTA:
        (walk,) = index.attrs if index.op is VIEW else (Walk(0),)
        return Ramp(walk.start, {} if walk.axis is None else {walk.axis: walk.step}, {})
    if depth and op in (add, subtract, negative, multiply):
        a, b = [zero, *(ramp_of(x, depth - 1) for x in operands_behind(index))][-2:]
        if op is not multiply:
            return a.plus(b, 1 if op is add else -1)
        for x, number in ((a, b), (b, a)):
            if not number.steps and not number.terms:
                return zero.plus(x, number.offset)
    return Ramp(0, {}, {index: 1})


def is_of_positions(x: Node, depth: int = _DEEPEST // 2) -> bool:
    """Whether it is an array of indices, or a mask, that is cheaply made of positions and scalars."""
    if x.op not in RAMP_PRIMITIVES or x.dtype not in (INDEX, BOOL) or not x.shape or not depth:
        return False
    return all(y.op is IOTA or not y.shape or is_of_positions(y, depth - 1) for y in map(base_of, x.args))


def gap_of(test: Node) -> Ramp:
    """What a comparison of indices holds to be at least zero."""
    low, high = map(ramp_of, operands_behind(test))
    gap = high.plus(low, -1)
    return gap._replace(offset=gap.offset - (base_of(test).op is less))


def is_range_test(x: Node) -> bool:
    base = base_of(x)
    return base.op in (less, less_equal) and base.args[0].dtype == INDEX and bool(gap_of(x).even_axes)


def ends_along(tests: Tests, axis: int) -> list[Node]:
    """Scalars from which on, along `axis`, some of these tests are false."""
    gaps = (gap for gap in map(gap_of, tests) if gap.steps.keys() == {axis} == {*gap.even_axes})
    falling = (gap for gap in gaps if gap.steps[axis] == -1 and not gap.reads_data)
    return [Ramp(gap.offset + 1, {}, gap.terms).spelled(()) for gap in falling]


def either(a: Tests, b: Tests) -> Tests:
    """The tests that hold wherever all of `a` do, or all of `b`."""
    return tuple(x for x in a if x in b)


def both(a: Tests, b: Tests) -> Tests:
    return tuple(dict.fromkeys((*a, *b)))


def all_of(tests: Tests, like: Node) -> Node:
    mask = full(like.shape, True, BOOL)
    for test in tests:
        mask &= test
    return mask


def support(x: Node, blank: Any = 0, depth: int = _DEEPEST) -> Tests:
    """Range tests, in the shape of `x`, that hold wherever it is not `blank`."""
    op = base_of(x).op
    if is_range_test(x):
        low, high = operands_behind(x)
        return ((less_equal if op is less else less)(high, low) if blank else x,)
    if not depth or not x.shape:
        return ()

    def of(position: int, blank: Any) -> Tests:
        return support(operands_behind(x)[position], blank, depth - 1)

    if op is select:
        _, a, b = operands_behind(x)
        if is_all(a, blank) or is_all(b, blank):
            return both(of(0, is_all(a, blank)), of(1 + is_all(a, blank), blank))
    elif x.dtype == BOOL and op is invert:
        return of(0, not blank)
    elif x.dtype == BOOL and op is (bitwise_or if blank else bitwise_and):
        return both(of(0, blank), of(1, blank))
    elif op in (bitwise_and, bitwise_or) if x.dtype == BOOL else op in (add, subtract) and blank == 0:
        first = of(0, blank)
        return first and either(first, of(1, blank))
    elif blank == 0 and (op in (negative, cast) or (op is not_equal and is_all(base_of(x).args[1], 0))):
        return of(0, blank)
    return ()


def distinct_axes(indices: Sequence[Node]) -> set[int]:
    """The axes along which these indices never name one place twice, since one of them follows that alone."""
    ramps = (ramp for ramp in map(ramp_of, indices) if len(ramp.steps) == 1)
    return {axis for ramp in ramps if not ramp.reads_data for axis in ramp.even_axes}


def conjuncts(mask: Node) -> list[Node]:
    """The masks of which this one is the `and`."""
    found, pending = {}, [mask]
    while pending:
        if (x := pending.pop()) not in found:
            found[x] = base_of(x).op is not bitwise_and and not is_all(x, True)
            pending += operands_behind(x) if base_of(x).op is bitwise_and else ()
    return [x for x, is_leaf in found.items() if is_leaf]
