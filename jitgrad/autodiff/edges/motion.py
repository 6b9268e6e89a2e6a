"""Which nodes move with the inputs, which of their elements stay put all the same, and which are tied."""

from __future__ import annotations

import enum
import functools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from jitgrad.autodiff.activity import passes
from jitgrad.autodiff.edges.choices import (
    COMPARISONS,
    DIVISIONS,
    LENGTHS,
    is_argsort,
    is_extreme,
    is_on_a_step,
    is_rounding,
    unfolded,
    varied,
)
from jitgrad.ir.arithmetic import (
    absolute,
    add,
    bitwise_and,
    cast,
    copysign,
    divide,
    equal,
    fmod,
    is_all,
    maximum,
    minimum,
    multiply,
    not_equal,
    select,
    subtract,
)
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.graph import ordered
from jitgrad.ir.indexing import GATHER, PUT, gather, scatter
from jitgrad.ir.library import RESULT, result
from jitgrad.ir.loops.builder import Loop
from jitgrad.ir.loops.region import LOOP
from jitgrad.ir.node import BOOL, INDEX, Node
from jitgrad.ir.reductions import MATMUL, REDUCE, reduce
from jitgrad.ir.routines.sorting import along_last
from jitgrad.ir.surrogate import tie_count
from jitgrad.ir.views import (
    RESHAPE,
    UPDATE,
    VIEW,
    base_of,
    full,
    operands_behind,
    positions,
    slice_axis,
    spread,
    uniform_scalar,
    uniform_value,
    whole,
)

_DEEPEST = 24  # operations, through which a value is followed back to see whether it stays put
_WIDE = 16  # columns, from which on a product costs far more than a look at its rows
_KINKS = (*LENGTHS, maximum, minimum, tie_count)


class Motion(enum.IntEnum):
    """How a node depends on the inputs."""

    FIXED = 0
    SMOOTH = 1
    KINKED = 2


def _within_mask(a: Node, b: Node) -> tuple[Node, Node]:
    """What is left of two arrays that have constants outside one mask."""
    if base_of(a).op is not select or base_of(b).op is not select:
        return a, b
    (mask, inner_a, fill_a), (other_mask, inner_b, fill_b) = map(operands_behind, (a, b))
    are_masked = mask is other_mask and uniform_scalar(fill_a) and uniform_scalar(fill_b)
    return (inner_a, inner_b) if are_masked else (a, b)


def _is_part_of(part: Node, x: Node) -> bool:
    """Whether it is `x`, or has an infinity in the places that a mask of `x` leaves out."""
    if part.op is not select or x.op is not select or part.args[:2] != x.args[:2]:
        return part is x
    return part is x or uniform_value(part.args[2]) in (-np.inf, np.inf)


def is_kink(node: Node) -> bool:
    return node.op in _KINKS or is_extreme(node)


def _is_clip(node: Node) -> bool:
    """Whether it is the second of two different bounds, so that no element is tied with both."""
    bounds = [[fill for x in y.args if (fill := uniform_value(x)) is not None] for y in (node, node.args[0])]
    is_pair = {node.op, node.args[0].op} == {maximum, minimum}
    return is_pair and all(bounds) and bounds[0] != bounds[1]


def _same_element(a: Node, b: Node) -> Node:
    """Where two nodes are known to read one element of one array, as on the diagonal of all pairs."""
    if a.op is GATHER and b.op is GATHER and a.args[0] is b.args[0]:
        indices = zip(a.args[1:], b.args[1:], strict=True)
        same = [equal(i, j) for i, j in indices if i is not j]
    elif base_of(a) is base_of(b):
        walks = zip(*(x.attrs if x.op is VIEW else whole(x.shape) for x in (a, b)), strict=True)
        pairs = [pair for pair in walks if pair[0] != pair[1]]
        if any((v.axis, v.step) == (w.axis, w.step) for v, w in pairs):
            return full(a.shape, False, BOOL)
        same = [equal(*(w.start + w.step * _positions(a, w.axis) for w in pair)) for pair in pairs]
    else:
        return full(a.shape, False, BOOL)
    return functools.reduce(operator.and_, same, full(a.shape, True, BOOL))


def _positions(x: Node, axis: int | None) -> Node:
    return full(x.shape, 0, INDEX) if axis is None else positions(x.shape, axis)


class Scope:
    """A whole graph or the body of one loop, and how its nodes move."""

    def __init__(self, roots: Sequence[Node], given: Mapping[Node, Motion]) -> None:
        self.order, self._motions = ordered(roots), dict(given)
        self.bodies: dict[Node, tuple[Loop, Scope]] = {}
        self._binder_is_still: Callable[[Node], Node] = lambda x: full(x.shape, False, BOOL)
        self._still: dict[Node, Node] = {}
        for node in self.order:
            if node.op is LOOP:
                self._open(node)
            elif node not in self._motions and not (node.op is RESULT and node.args[0].op is LOOP):
                moving = (x for position, x in enumerate(node.args) if passes(node, position))
                motion = max(map(self.motion, moving), default=Motion.FIXED)
                if node.op is varied:
                    motion = max(motion, Motion.SMOOTH)
                if motion or (node.op is tie_count and self.motion(node.args[1])):
                    self._motions[node] = Motion.KINKED if is_kink(node) else motion

    def motion(self, node: Node) -> Motion:
        return self._motions.get(base_of(node), Motion.FIXED)

    def _open(self, node: Node) -> None:
        loop = Loop.of(node)
        given = {x: self.motion(operand) for x, operand in loop.operands.items()}
        while True:
            body = Scope(loop.outputs, given)
            more = {x: body.motion(y) for x, y in loop.next.items() if body.motion(y) > given[x]}
            if not more:
                break
            given |= more
        self.bodies[node] = loop, body
        for index, y in enumerate((*loop.starts, *loop.rows)):
            self._motions[result(node, index)] = body.motion(y)

    def enter(self, binder_is_still: Callable[[Node], Node]) -> None:
        """Begins to add to another copy of the loop whose body this is."""
        self._binder_is_still, self._still = binder_is_still, {}

    def walk(self) -> Iterator[tuple[Scope, Node]]:
        for node in self.order:
            yield self, node
            if node.op is LOOP:
                yield from self.bodies[node][1].walk()

    def is_nested(self, kink: Node) -> bool:
        operands = kink.args[0].args if kink.op in (maximum, minimum) and _is_clip(kink) else kink.args
        return Motion.KINKED in map(self.motion, operands)

    def is_still(self, node: Node, depth: int = _DEEPEST) -> Node:
        """Where `node` is known to keep its value as the inputs move."""
        if not self.motion(node):
            return full(node.shape, True, BOOL)
        if node not in self._still:
            found = self._stillness(node, lambda x: self.is_still(x, depth - 1)) if depth else None
            self._still[node] = found or full(node.shape, False, BOOL)
        return self._still[node]

    def _stillness(self, node: Node, still: Callable[[Node], Node]) -> Node | None:
        args = node.args
        if not args:
            return self._binder_is_still(node)
        if node.op is select:
            return select(args[0], still(args[1]), still(args[2]))
        if node.op in (maximum, minimum):
            a, b = args
            low, high = args if node.op is minimum else args[::-1]
            return (still(a) & still(b)) | (still(a) & (low < high)) | (still(b) & (high < low))
        if node.op is multiply:
            a, b = args
            return (still(a) & still(b)) | (still(a) & equal(a, 0)) | (still(b) & equal(b, 0))
        if node.op is divide:
            return still(args[0]) & (still(args[1]) | (equal(args[0], 0) & not_equal(args[1], 0)))
        if node.op is subtract:
            return (still(args[0]) & still(args[1])) | _same_element(*args)
        if isinstance(node.op, Elementwise) and node.op is not varied:
            return functools.reduce(operator.and_, map(still, args))
        if node.op in (VIEW, RESHAPE, GATHER, UPDATE, PUT):
            count = 2 if node.op in (UPDATE, PUT) else 1
            masks = list(map(still, args[:count]))
            return (
                None if all(is_all(x, False) for x in masks) else node.op.rebuild(node, *masks, *args[count:])
            )
        if node.op is REDUCE:
            return reduce(bitwise_and, still(args[0]), node.attrs[1])
        if node.op is MATMUL and (self.motion(args[0]) or node.shape[-1] >= _WIDE):
            is_zero_row = reduce(bitwise_and, still(args[0]) & equal(args[0], 0), [node.ndim - 1])
            return spread(is_zero_row, range(node.ndim - 1), node.shape)
        return None

    def tied(self, node: Node) -> Node:
        """Where a kink or a jump is exactly tied, and a move of the inputs might break the tie."""
        if is_extreme(node) or node.op is tie_count:
            return self.tied_group(node)
        a, b = node.args[0], node.args[-1]
        if node.op in (*COMPARISONS, maximum, minimum):
            for x, other in ((a, b), (b, a)):
                whole, other = _within_mask(x, other)
                fold = base_of(other)
                if (
                    fold.op is REDUCE
                    and is_extreme(fold)
                    and _is_part_of(fold.args[0], whole)
                    and unfolded(fold, fold) is other
                ):
                    return self.tied_group(fold, among=x)  # one element is always equal to the maximum
            are_equal = equal(a, b) if uniform_value(a) is not None or uniform_value(b) is not None else None
            are_still = (self.is_still(a) & self.is_still(b)) | _same_element(a, b)
            return (are_equal or equal(a - b, 0)) & ~are_still
        if is_argsort(node):
            (x, still), last = (
                (gather(y, along_last(result(node, 0))) for y in (a, self.is_still(a))),
                a.ndim - 1,
            )
            earlier, later = (
                functools.partial(slice_axis, axis=last, kept=slice(k, a.shape[-1] - 1 + k)) for k in (0, 1)
            )
            return equal(earlier(x) - later(x), 0) & ~(earlier(still) & later(still))
        if node.op in LENGTHS:
            return equal(a if node.op is absolute else node, 0) & ~self.is_still(node)
        if node.op in DIVISIONS:
            return equal(fmod(a, b), 0) & ~(self.is_still(a) & self.is_still(b))
        if node.op is copysign:
            return (equal(a, 0) & ~self.is_still(a)) | (equal(b, 0) & ~self.is_still(b))
        return (is_on_a_step(node, b) if is_rounding(node) else equal(b, 0)) & ~self.is_still(b)

    def tied_group(self, node: Node, size: int = 2, among: Node | None = None) -> Node:
        """`tied` for an extreme or a place in a sort, which at least `size` elements share."""
        if node.op is tie_count:
            return (node.args[0] >= size) & ~self.is_still(node.args[1])
        x, indices = among or node.args[0], node.args[1:]

        def count(flags: Node) -> Node:
            ones = cast(flags, x.dtype)
            return scatter(add, ones, indices, node.shape) if indices else reduce(add, ones, node.attrs[1])

        attains = equal(x - (gather(node, indices) if indices else unfolded(node, node)), 0)
        if is_all(still := self.is_still(x), False):
            return count(attains) >= size
        return (count(attains) >= size) & (count(attains & ~still) > 0)
