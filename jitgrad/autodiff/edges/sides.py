"""A function as it is just to one side of a point.

Each node that depends on the inputs gets a *shadow*: its value, in double precision, a small step away. A
choice that is exactly tied at the point is settled as its shadows would have it, and any other keeps its
outcome. So the *limit* of each node is computed at the point itself, on the branches of that side, and its
derivative is exact. The shadows take the same branches, and so continue that piece of the function.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jitgrad.autodiff.edges.choices import (
    COMPARISONS,
    DIVISIONS,
    carried_out,
    holds_a_limit,
    is_argsort,
    is_behind_derivative,
    is_extreme,
    is_on_a_step,
    is_rounding,
    reached,
    unfolded,
    varied,
)
from jitgrad.ir.arithmetic import (
    absolute,
    add,
    bitcast,
    cast,
    copysign,
    equal,
    floor,
    fmod,
    is_all,
    is_nan,
    less,
    maximum,
    minimum,
    negative,
    not_equal,
    rint,
    select,
    sign,
    sqrt,
    stop_gradient,
    subtract,
    trunc,
)
from jitgrad.ir.complex import make_complex
from jitgrad.ir.division import floor_divide
from jitgrad.ir.edges import divide_or_zero, multiply_or_zero, norm_root
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.graph import dependents, ordered, rebuilt
from jitgrad.ir.indexing import gather
from jitgrad.ir.leaves import constant, iota
from jitgrad.ir.library import RESULT
from jitgrad.ir.loops.builder import Loop
from jitgrad.ir.loops.passes import replace_throughout, with_bodies
from jitgrad.ir.loops.region import LOOP
from jitgrad.ir.node import INDEX, DType, Node, Primitive, at_source, derived
from jitgrad.ir.powers import norm_power, power
from jitgrad.ir.reductions import any_flag, any_of, identity
from jitgrad.ir.routines.degeneracy import is_spectrum
from jitgrad.ir.routines.matrices import on_diagonal, per_column, per_row
from jitgrad.ir.routines.sorting import along_last, argsort
from jitgrad.ir.surrogate import with_slopes_of
from jitgrad.ir.transcendental import exp2, hypot
from jitgrad.ir.views import full, reshape

# The step to the shadows, relative to each input. Its square must show above the rounding of a tie.
_STEP_EXPONENTS = {8: -22, 4: -12, 2: -6}  # of two, by the size of a float


class Pair(NamedTuple):
    limit: Node
    shadow: Node

    def map(self, function: Callable[..., Node], *others: Pair) -> Pair:
        return Pair(*map(function, self, *others))


class Ray(NamedTuple):
    """A way to leave a point."""

    number: (
        Node  # an int64 scalar that picks a generic direction. Along 0 all inputs grow, and along -1 alike
    )
    sign: Node  # a float64 scalar
    moving: Mapping[Node, Node]  # for some inputs, the only elements that move
    power: Node | float = 1.0  # to which the usual step is raised
    length: Node | None = None  # a float64 scalar, in place of that step

    def moved(self, x: Node, salt: int) -> Node:
        """`x` a step along it, in double precision. Inputs that have the same `salt` move alike."""
        count = 2 if x.dtype.kind == "c" else 1
        parts = [reshape(_generic(x.size, self.number, 2 * salt + k), x.shape) for k in range(count)]
        direction = make_complex(*parts) if count == 2 else parts[0]
        length = self.length or exp2(
            constant(_STEP_EXPONENTS[np.finfo(x.dtype).dtype.itemsize], float) * self.power
        )
        size = absolute(_widened(stop_gradient(x)))
        scale = select((size > 0) & (size < math.inf), size, 1) * (self.sign * length)
        step = direction * cast(scale, direction.dtype)
        return _widened(x) + (select(self.moving[x], step, 0) if x in self.moving else step)


def _generic(size: int, number: Node, salt: int) -> Node:
    """Numbers of a size between 1/2 and 3/2, from a hash of their places."""
    bits = cast(iota(size) + ((number << 40) + (salt + 1 << 44)), np.uint64)
    for factor in (0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93, 0xD6E8FEB86659FD93):
        bits = bits * factor
        bits = bits ^ (bits >> 32)
    magnitude = cast(cast(bits >> 11, INDEX), float) * 2.0**-53 + 0.5
    return select(number < 0, 1, select(equal(bits & 1, 0) | equal(number, 0), magnitude, -magnitude))


def _wide(dtype: DType) -> DType:
    return np.promote_types(dtype, float) if dtype.kind in "fc" else dtype


def _widened(x: Node) -> Node:
    return cast(x, _wide(x.dtype))


# What a node becomes, if not just itself on other operands: from the node, that plain pair, and its operands.
Rule = Callable[[Node, Pair, Sequence[Pair], list[Node]], Pair]


class _Walk:
    """One graph or body. `rule` may add to `flags` the places where the step has broken a tie."""

    def __init__(self, ray: Ray, rule: Rule, salts: Iterator[int]) -> None:
        self._ray, self._rule, self._salts = ray, rule, salts
        self.limits: dict[Node, Node] = {}
        self.shadows: dict[Node, Node] = {}  # of the nodes that move
        self.flags: list[Node] = []
        self._listed: dict[Node, list[tuple[Node, Node | None]]] = {}

    def pair(self, node: Node) -> Pair:
        limit = self.limits[node]
        return Pair(limit, self.shadows.get(node) or _widened(limit))

    def pairs(self, roots: Sequence[Node]) -> list[Pair]:
        order = ordered(roots, self.limits)
        # The choices in a solver's iteration, or in a custom rule, are not this function's own.
        differentiated = reached(roots, order, is_behind_derivative)
        for node in order:
            with at_source(node.source):
                self._visit(node, node in differentiated)
        return list(map(self.pair, roots))

    def _visit(self, node: Node, is_differentiated: bool) -> None:
        if node.op is RESULT and node.args[0] in self._listed:
            self.limits[node], shadow = self._listed[node.args[0]][node.attrs]
            if shadow is not None:
                self.shadows[node] = shadow
            return
        self.limits[node] = limit = rebuilt(node, tuple(self.limits[x] for x in node.args))
        if not any(x in self.shadows for x in node.args) and not _has_inputs(node):
            return
        if node.op is LOOP and is_differentiated:
            self._listed[node] = self._loop(node)
        elif node.op is RESULT:
            self.shadows[node] = _widened(node.op.rebuild(node, self.shadows[node.args[0]]))
            if is_differentiated and is_spectrum(node):
                self.limits[node] = self._rule(node, self.pair(node), [], self.flags).limit
        elif is_argsort(node):
            self._listed[node] = [(self._order(self.pair(node.args[0])),) * 2]
        else:
            operands = list(map(self.pair, node.args))
            found = Pair(limit, self._shadow(node, [x.shadow for x in operands]))
            if is_differentiated and not node.op.several_results:
                found = self._rule(node, found, operands, self.flags)
            self.limits[node], self.shadows[node] = found

    def _shadow(self, node: Node, operands: Sequence[Node]) -> Node:
        if node.op is varied:
            return operands[0] + (
                self._ray.moved(self.limits[node], next(self._salts)) - _widened(self.limits[node])
            )
        if node.op.several_results or node.op is bitcast:
            narrow = (cast(shadow, x.dtype) for shadow, x in zip(operands, node.args, strict=True))
            return _widened(node.op.rebuild(node, *narrow))
        if isinstance(node.op, Elementwise):
            return node.op.apply(operands, _wide(node.dtype))
        return node.op.rebuild(node, *operands)

    def _order(self, x: Pair) -> Node:
        """The order of the limits, and among equal ones that of the shadows."""
        first, keys = argsort(x.shadow), select(is_nan(x.limit), x.shadow, _widened(x.limit))
        order = gather(first, along_last(argsort(gather(keys, along_last(first)))))
        self.flags += [not_equal(order, argsort(x.limit)), not_equal(argsort(-x.shadow), argsort(-x.limit))]
        return order

    def _loop(self, node: Node) -> list[tuple[Node, Node | None]]:
        old = Loop.of(node)
        self.pairs([old.count, *old.operands.values()])
        order = ordered(old.outputs)
        moving = {x for x, a in old.operands.items() if a in self.shadows} | set(filter(_has_inputs, order))
        while more := {x for x, y in old.next.items() if y in dependents(order, moving)} - moving:
            moving |= more

        loop = Loop(self.limits[old.count], old.length, reverse=old.reverse, exits=old.exits)
        body = _Walk(self._ray, self._rule, self._salts)
        body.limits[old.position] = loop.position
        for group, bind in (
            (old.starts, loop.carry),
            (old.slices, loop.slice),
            (old.invariants, loop.invariant),
        ):
            for x, operand in group.items():
                body.limits[x] = bind(self.limits[operand])
                if x in moving:
                    body.shadows[x] = bind(self.pair(operand).shadow)
        outputs = body.pairs(old.outputs)
        for x, after in zip(old.starts, outputs, strict=False):
            loop.next[body.limits[x]] = after.limit
            if x in moving:
                loop.next[body.shadows[x]] = after.shadow
        loop.rows += [found[y] for y in old.rows for found in (body.limits, body.shadows) if y in found]
        flags = carried_out(loop, body.flags)
        results = loop.close()
        self.flags += flags(results)
        made = results.finals, results.stacks
        return [
            *(
                (table[body.limits[x]], table[body.shadows[x]] if x in body.shadows else None)
                for table, group in zip(made, (old.starts, old.rows), strict=True)
                for x in group
            ),
            (results.steps, None),
        ]


def _has_inputs(node: Node) -> bool:
    return any(x.op is varied for x in with_bodies([node]))


def _has_moved(x: Pair) -> Node:
    return not_equal(x.shadow, _widened(x.limit))


def _decided(comparison: Elementwise, a: Pair, b: Pair, flags: list[Node]) -> Node:
    """The outcome of a comparison on this side. A limit that is NaN may be a 0 / 0, so it too is a tie."""
    is_lost = is_nan(a.limit) | is_nan(b.limit)
    outcome, is_tied = comparison(a.shadow, b.shadow), equal(a.limit, b.limit)
    noise = 4 * float(np.finfo(a.limit.dtype).eps) * absolute(a.shadow)  # as on the diagonal of a correlation
    differ = (absolute(a.shadow - b.shadow) > noise) | ((noise < math.inf) ^ (absolute(b.shadow) < math.inf))
    flags.append((is_tied & differ) | (is_lost & (outcome ^ comparison(a.limit, b.limit))))
    return select(is_tied | is_lost, outcome, comparison(a.limit, b.limit))


def _by_order(a: Pair, b: Pair, above: Pair, below: Pair, tied: Pair, flags: list[Node]) -> Pair:
    is_above, is_below = _decided(less, b, a, flags), _decided(less, a, b, flags)
    return above.map(lambda x, y, z: select(is_above, x, select(is_below, y, z)), below, tied)


def _filled(like: Pair, value: float) -> Pair:
    return like.map(lambda x: full(x.shape, value, x.dtype))


def _by_sign(x: Pair, positive: Pair, zero: Pair, flags: list[Node]) -> Pair:
    return _by_order(x, _filled(x, 0), positive, positive.map(negative), zero, flags)


def _settled_extreme(node: Node, plain: Pair, operands: Sequence[Pair], flags: list[Node]) -> Pair:
    x, indices = operands[0], [index.limit for index in operands[1:]]
    combine = node.attrs if indices else node.attrs[0]

    def among(chosen: Node, values: Node) -> Node:
        return node.op.rebuild(node, select(chosen, values, identity(combine, values.dtype)), *indices)

    def is_beaten(values: Node, extreme: Node) -> Node:
        best = gather(extreme, indices) if indices else unfolded(node, extreme)
        return values < best if combine is maximum else best < values

    tied = ~is_beaten(x.limit, plain.limit)
    loses = is_beaten(x.shadow, among(tied, x.shadow))
    flags.append(tied & loses)
    return x.map(functools.partial(among, tied & ~loses))


def _nudged(x: Pair, is_on_edge: Node, flags: list[Node]) -> Node:
    """The limit of `x`, but a little toward its shadow on the edge of a step."""
    limit = _widened(x.limit)
    flags.append(is_on_edge & _has_moved(x))
    return select(is_nan(limit), x.shadow, select(is_on_edge, limit + 0.25 * sign(x.shadow - limit), limit))


def _settled_division(node: Node, plain: Pair, a: Pair, b: Pair, flags: list[Node]) -> Pair:
    is_on_edge = equal(fmod(a.limit, b.limit), 0)
    ratio = Pair(rint(a.limit / b.limit), a.shadow / b.shadow)
    on_edge = cast((trunc if node.op is fmod else floor)(_nudged(ratio, is_on_edge, flags)), node.dtype)
    is_on_edge |= is_nan(ratio.limit)
    if node.op is floor_divide:
        limit = select(is_on_edge, on_edge, plain.limit)
        return Pair(limit, _widened(limit))
    times = select(is_on_edge, on_edge, rint((a.limit - plain.limit) / b.limit))
    shadow = select(equal(times, 0), a.shadow, a.shadow - b.shadow * _widened(times))
    return Pair(select(is_on_edge, a.limit - b.limit * times, plain.limit), shadow)


# These state a value or a slope where an operand is zero, which holds only while that stays zero. Otherwise
# the plain formula gives NaN, which sends the search on to `limits.py`.
_UNPATCHED: dict[Primitive, tuple[int | None, Callable[..., Node]]] = {
    norm_root: (0, sqrt),
    norm_power: (0, power),
    hypot: (None, lambda a, b: sqrt(a * a + b * b)),
    divide_or_zero: (1, operator.truediv),
    multiply_or_zero: (0, operator.mul),
}


def _settled_spectrum(plain: Pair) -> Pair:
    """A spectrum is sorted, and singular values are lengths. At such a kink, a side has no formula."""
    values = plain.limit
    pairs = equal(per_row(values), per_column(values))
    is_tied = any_of(pairs & ~on_diagonal(pairs.shape), [values.ndim])
    at_kink = (is_tied | equal(values, 0)) & _has_moved(plain)
    change = values - stop_gradient(values)
    return Pair(select(at_kink, values + sqrt(change * change), values), plain.shadow)


def _settled(node: Node, plain: Pair, operands: Sequence[Pair], flags: list[Node]) -> Pair:
    if is_spectrum(node):
        return _settled_spectrum(plain) if node.dtype.kind == "f" else plain
    a, b = operands[0], operands[-1]
    if is_extreme(node):
        return _settled_extreme(node, plain, operands, flags)
    if node.op in _UNPATCHED:
        position, formula = _UNPATCHED[node.op]
        x = plain if position is None else operands[position]
        flags.append(leaves_zero := equal(x.limit, 0) & _has_moved(x))
        return Pair(select(leaves_zero, formula(*(x.limit for x in operands)), plain.limit), plain.shadow)
    if a.limit.dtype.kind not in "fc":
        return plain
    if node.op in COMPARISONS:
        assert isinstance(node.op, Elementwise)
        return Pair(*[_decided(node.op, a, b, flags)] * 2)
    if a.limit.dtype.kind == "c":
        return plain
    if node.op in (maximum, minimum):
        above, below = (a, b) if node.op is maximum else (b, a)
        return _by_order(a, b, above, below, plain, flags)
    if node.op in (absolute, sign):
        return _by_sign(a, a if node.op is absolute else _filled(a, 1), plain, flags)
    if node.op is copysign:
        size = _by_sign(a, a, a.map(absolute), flags)
        return _by_sign(b, size, size.map(copysign, b), flags)
    if is_rounding(node):
        assert isinstance(node.op, Elementwise)
        rounded = node.op.apply([_nudged(a, is_on_a_step(node, a.limit), flags)], _wide(node.dtype))
        return Pair(cast(rounded, node.dtype), rounded)
    return _settled_division(node, plain, a, b, flags) if node.op in DIVISIONS else plain


def _held(node: Node, plain: Pair, operands: Sequence[Pair], flags: list[Node]) -> Pair:
    if not isinstance(node.op, Elementwise) or node.dtype.kind != "f" or node.op in (add, subtract, select):
        return plain
    args = [x.limit for x in operands]
    partials = zip(node.op.partials, operands, strict=True)
    with at_source(derived(node.source)):
        slopes = [
            rule(plain.limit, *args) for rule, x in partials if rule and x.shadow is not _widened(x.limit)
        ]
    are_finite = [absolute(stop_gradient(x)) < math.inf for x in slopes if not is_all(x, 1)]
    if not are_finite or node.op in (absolute, negative):
        return plain
    is_regular = functools.reduce(operator.and_, are_finite, absolute(plain.limit) < math.inf)
    is_held = ~is_regular & equal(plain.shadow, _widened(plain.limit))
    return Pair(select(is_held, stop_gradient(plain.limit), plain.limit), plain.shadow)


class Side(NamedTuple):
    limits: list[Node]
    shadows: list[Node]  # in the dtypes of the limits
    breaks_a_tie: Node  # a boolean scalar


def _walked(roots: Sequence[Node], inputs: Sequence[Node], ray: Ray, rule: Rule) -> Side:
    walk = _Walk(ray, rule, itertools.count(len(inputs)))
    for salt, x in enumerate(inputs):
        walk.limits[x], walk.shadows[x] = x, ray.moved(x, salt)
    pairs = walk.pairs(replace_throughout(roots, holds_a_limit, lambda node: node.args[1], with_slopes_of))
    shadows = [cast(x.shadow, x.limit.dtype) for x in pairs]
    return Side([x.limit for x in pairs], shadows, any_flag(walk.flags))


def side_of(roots: Sequence[Node], inputs: Sequence[Node], ray: Ray) -> Side:
    """`roots` as `inputs`, which are binders, leave their values along `ray`."""
    return _walked(roots, inputs, ray, _settled)


def with_constants_masked(roots: Sequence[Node], inputs: Sequence[Node], ray: Ray) -> list[Node]:
    """`roots` with no derivative through an element that has an infinite slope, but does not move.

    The diagonal of a matrix of distances is such a constant, and so is the power of a zero dose.
    """
    return _walked(roots, inputs, ray, _held).limits
