"""Turns "element `index` of this array" into a scalar expression: views become index arithmetic.

A node gives the same operations in the same order wherever it is expanded, so a value that is
recomputed has the same bits. Every index that is passed down is within its array.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Sequence, Set

from jitgrad.ir.arithmetic import add, cast, less, less_equal, multiply, negative, select, subtract
from jitgrad.ir.complex import IMAG, REAL
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.graph import dependents, ordered
from jitgrad.ir.indexing import GATHER, SCATTER
from jitgrad.ir.leaves import CONSTANT, EXTENT, IOTA, constant
from jitgrad.ir.library import RESULT
from jitgrad.ir.loops.region import LOOP, Region
from jitgrad.ir.node import INDEX, Derived, Node, Shape, intern
from jitgrad.ir.powers import power
from jitgrad.ir.reductions import REDUCE
from jitgrad.ir.views import RESHAPE, UPDATE, VIEW, Window, uniform_value
from jitgrad.schedule import indices
from jitgrad.schedule.indices import Index, scalar_primitive
from jitgrad.schedule.memory import dense_strides

Point = tuple[Index, ...]
Reader = Callable[[Node, Point, int | None], Node]  # the last argument picks a part of a complex number

COPY = scalar_primitive("copy")  # an array with its operand's value and a home of its own
FMA = scalar_primitive("fma")

_DEEPEST = 16  # nodes that one recursion passes


def copy_of(node: Node) -> Node:
    return intern(COPY, (node,), object(), node.shape, node.dtype)


def through(window: Window, point: Point) -> Point:
    return tuple(
        [start if axis is None else indices.shifted(point[axis], start, step) for axis, start, step in window]
    )


def fma(a: Node, b: Node, c: Node) -> Node:
    return intern(FMA, (a, b, c), None, (), c.dtype)


def rounded(product: Node) -> Node:
    """The same number, in a form that no back end fuses into the sum that accumulates it."""
    if product.dtype.kind != "f":
        return product
    return fma(product.args[0], product.args[1], constant(-0.0, product.dtype))


def contractible(order: Sequence[Node]) -> set[Node]:
    """The nodes that reach the outputs through sums and products alone.

    Only these may round otherwise than NumPy does. Elsewhere that could turn an exact zero into a tiny
    negative number, and then flip a comparison or make a `sqrt` NaN.
    """
    tolerant = {add, subtract, multiply, negative, select, VIEW, UPDATE, RESHAPE, GATHER, COPY}
    exact: set[Node] = set()
    for node in reversed(order):
        sums = (node.op is REDUCE and node.attrs[0] is add) or (node.op is SCATTER and node.attrs is add)
        if node in exact or not (sums or node.op in tolerant):
            exact.update(node.args)
    return {node for node in order if node not in exact and node.dtype.kind == "f"}


def contractible_adjoints(order: Sequence[Node]) -> set[Node]:
    """The adjoint loops whose bodies may round so too. Any other loop might be chaotic, and magnify that."""

    def is_linear(region: Region) -> bool:
        body = ordered(region.body.outputs)
        carries = {x for x in region.split(region.body.inputs).carries if x.dtype.kind == "f"}
        return carries.intersection(body) <= contractible(body)

    loops = {x for x in order if x.op is LOOP and x.attrs.reverse and isinstance(x.source, Derived)}
    loose = contractible(order) if loops else set()
    loops -= {x.args[0] for x in order if x.op is RESULT and x.dtype.kind == "f" and x not in loose}
    return {x for x in loops if is_linear(x.attrs)}


def fusable_products(order: Sequence[Node]) -> set[Node]:
    """The products that may go unrounded into the one sum that reads them.

    A product with a second reader would have two values, which breaks error-free transformations. And of two
    products that meet, both are rounded, so that they cancel if they are equal.
    """
    carriers = {negative, select, cast, VIEW, UPDATE, RESHAPE, GATHER, COPY}
    products: set[Node] = set()  # and what may hold one unchanged
    rounded: set[Node] = set()
    for node in order:
        if node.op is multiply or (node.op in carriers and not products.isdisjoint(node.args)):
            products.add(node)
        elif node.op in (add, subtract) and products.issuperset(node.args):
            rounded.update(node.args)
    readers = Counter([x for node in order for x in node.args if x.op is multiply])
    return {x for x, count in readers.items() if count == 1}.intersection(contractible(order)) - rounded


class _TooDeep(Exception):
    """Its arguments are a node and a point to expand first."""


class Elements:
    """Expands nodes as far as those in `kept`, which are in memory or locals and come from `read`."""

    def __init__(self, kept: Set[Node], fusable: Set[Node], read: Reader) -> None:
        self._kept, self._fusable, self._read = kept, fusable, read
        self._known: dict[tuple[Node, Point], Node] = {}

    def keep(self, kept: Set[Node]) -> None:
        """Stop at these nodes from now on. What that cannot change is remembered."""
        stale = self._known and dependents(
            ordered((x for x, _ in self._known), kept & self._kept), kept ^ self._kept
        )
        self._kept, self._known = kept, {key: x for key, x in self._known.items() if key[0] not in stale}

    def at(self, node: Node, point: Point, afresh: bool = False) -> Node:
        """`node[point]`. With `afresh`, it is computed from its operands even though it is kept."""
        first: list[tuple[Node, Point]] = []  # a chain of nodes may be longer than Python's stack
        while True:
            try:
                while first:
                    self._at(*first[-1], _DEEPEST)
                    first.pop()
                return (self._expand if afresh else self._at)(node, point, _DEEPEST)
            except _TooDeep as stop:
                first.append(stop.args)

    def _at(self, node: Node, point: Point, room: int) -> Node:
        if not node.shape and (node.op is CONSTANT or node.op is EXTENT):
            return node
        if (value := self._known.get(key := (node, point))) is None:
            if node in self._kept:
                value = self._read(node, point, None)
            elif room:
                value = self._expand(node, point, room - 1)
            else:
                raise _TooDeep(node, point)
            self._known[key] = value
        return value

    def _expand(self, node: Node, point: Point, room: int) -> Node:
        op, args, at = node.op, node.args, self._at
        if isinstance(op, Elementwise) and op is not REAL and op is not IMAG:
            operands = []
            for x in args:
                operands.append(at(x, point, room))
            may_fuse = (op is add or op is subtract) and not self._fusable.isdisjoint(args)
            return self._combine(
                node, op, operands, [x if x in self._fusable else None for x in args] if may_fuse else ()
            )
        if op is VIEW or op is RESHAPE:
            return at(args[0], _in_base(node, point), room)
        if op in (CONSTANT, EXTENT):
            return node
        if op is IOTA:
            return indices.as_value(point[0])
        if op is COPY:
            return at(args[0], point, room)
        if op in (REAL, IMAG):
            z = args[0]
            while z.op in (VIEW, RESHAPE):
                z, point = z.args[0], _in_base(z, point)
            return self._read(z, point, int(op is IMAG))
        if op is UPDATE:
            inside, inner = _locate(node.attrs, args[1].shape, point)
            if (certain := uniform_value(inside)) is not None:
                return at(args[1], inner, room) if certain else at(args[0], point, room)
            return select(inside, at(args[1], inner, room), at(args[0], point, room))
        if op is GATHER:
            source, valid = [], indices.ALWAYS
            for index, extent in zip(args[1:], args[0].shape, strict=True):
                safe, in_range = indices.checked(at(index, point, room), extent)
                source.append(safe)
                valid &= in_range
            return select(valid, at(args[0], tuple(source), room), 0)
        assert op is REDUCE, op
        (combine, axes), total = node.attrs, None
        for count, inner in enumerate(itertools.product(*(range(args[0].shape[axis]) for axis in axes))):
            kept, folded = iter(point), iter(inner)
            term = at(args[0], tuple(next(folded if a in axes else kept) for a in range(args[0].ndim)), room)
            if total is None:
                total = term
            else:  # the first two terms are two products that meet
                may_fuse = _is_square(args[0]) or (count > 1 and args[0] in self._fusable)
                total = self._combine(node, combine, [total, term], [None, args[0] if may_fuse else None])
        assert total is not None
        return total

    def _combine(
        self, node: Node, op: Elementwise, operands: list[Node], fusable: Sequence[Node | None]
    ) -> Node:
        if fusable and op in (add, subtract) and node.dtype.kind == "f":
            for side in (1, 0):
                product, other, array = operands[side], operands[1 - side], fusable[side]
                if product.op is multiply and array is not None and array not in self._kept:
                    a, b = product.args
                    if op is add:
                        return fma(a, b, other)
                    return fma(-a, b, other) if side else fma(a, b, -other)
        if (op is less or op is less_equal) and operands[0].dtype == INDEX:
            return indices.compared(operands[0], operands[1], int(op is less)) or op(*operands)
        if op is power:  # simplified for one element's exponent, it would round differently from the rest
            return intern(op, operands, None, (), node.dtype)
        return op.apply(operands, node.dtype)


def _is_square(node: Node) -> bool:
    """A sum of squares cannot cancel, so it may always be fused."""
    return node.op is multiply and node.args[0] is node.args[1]


def _in_base(node: Node, point: Point) -> Point:
    if node.op is VIEW:
        return through(node.attrs, point)
    return indices.unravel(indices.flatten(point, dense_strides(node.shape)), node.args[0].shape)


def _locate(window: Window, shape: Shape, point: Point) -> tuple[Node, Point]:
    """Whether a window covers `point` of its base, and the position in the window that does."""
    inside = indices.ALWAYS
    found: dict[int, Index] = {}
    for walk, index in zip(window, point, strict=True):
        sign, step = (1 if walk.step > 0 else -1), abs(walk.step)
        span = (walk.count(shape) - 1) * step + 1
        distance = indices.shifted(index, -sign * walk.start, sign)
        position, between = indices.divide(indices.clamp(distance, span), step)
        inside = indices.both(
            inside, indices.both(indices.within(distance, span), indices.within(between, 1))
        )
        if walk.axis in found:  # a diagonal
            inside &= indices.within(indices.affine(0, [(position, 1), (found[walk.axis], -1)]), 1)
        elif walk.axis is not None:
            found[walk.axis] = position
    return inside, tuple(found.get(axis, 0) for axis in range(len(shape)))
