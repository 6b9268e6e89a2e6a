"""The cheap test that every call makes: is it at a point where the chain rule could give a wrong number?

A *kink*, such as `abs` or `maximum`, gives the mean of its two sides. That is right in any smooth function,
unless one tied kink feeds another. A *jump*, such as a comparison or `sign`, takes one side or neither, so
any tie of one counts. A tie between values that are known to stay put does not, like that of a dead unit.
"""

from __future__ import annotations

import enum
import functools
import operator
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jitgrad.autodiff.activity import passes
from jitgrad.autodiff.edges.choices import (
    COMPARISONS,
    DIVISIONS,
    LENGTHS,
    carried_out,
    is_argsort,
    is_behind_derivative,
    is_extreme,
    is_on_a_step,
    is_rounding,
    reached,
    unfolded,
    varied,
)
from jitgrad.autodiff.slopes import slopes_of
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
    over,
    select,
    sign,
    sqrt,
    stop_gradient,
    subtract,
)
from jitgrad.ir.edges import divide_or_zero, multiply_or_zero
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.graph import ordered
from jitgrad.ir.indexing import GATHER, PUT, gather, scatter
from jitgrad.ir.leaves import constant
from jitgrad.ir.library import RESULT, result
from jitgrad.ir.loops.builder import Loop
from jitgrad.ir.loops.passes import with_bodies
from jitgrad.ir.loops.region import LOOP
from jitgrad.ir.node import BOOL, INDEX, Derived, Node, at_source, derived
from jitgrad.ir.powers import power, small_power
from jitgrad.ir.reductions import MATMUL, REDUCE, any_flag, any_of, reduce
from jitgrad.ir.routines.sorting import along_last
from jitgrad.ir.surrogate import tie_count
from jitgrad.ir.transcendental import arccos, arccosh, arcsin, arctan2, cbrt, exp, log
from jitgrad.ir.views import (
    RESHAPE,
    UPDATE,
    VIEW,
    base_of,
    full,
    positions,
    slice_axis,
    spread,
    uniform_value,
    whole,
)

_DEEPEST = 24  # operations, through which a value is followed back to see whether it stays put
_WIDE = 16  # columns, from which on a product costs far more than a look at its rows
_KINKS = (*LENGTHS, maximum, minimum, tie_count)
_JUMPS = (*COMPARISONS, *DIVISIONS, sign, copysign, divide_or_zero)
_STEEP = (sqrt, cbrt, power, small_power, arcsin, arccos, arccosh, arctan2)  # finite, with an infinite slope


class _Motion(enum.IntEnum):
    """How a node depends on the inputs."""

    FIXED = 0
    SMOOTH = 1
    KINKED = 2


def _is_kink(node: Node) -> bool:
    return node.op in _KINKS or is_extreme(node)


def _is_jump(node: Node) -> bool:
    return node.op in _JUMPS or is_rounding(node) or is_argsort(node)


def _tests_finiteness(node: Node) -> bool:
    if node.op not in COMPARISONS:
        return False
    fills = [fill for x in node.args if (fill := uniform_value(x)) is not None]
    return node.args[0] is node.args[1] or not np.isfinite(fills).all()


def _is_clip(node: Node) -> bool:
    """Whether it is the second of two different bounds, so that no element is tied with both."""
    bounds = [[fill for x in y.args if (fill := uniform_value(x)) is not None] for y in (node, node.args[0])]
    is_pair = {node.op, node.args[0].op} == {maximum, minimum}
    return is_pair and all(bounds) and bounds[0] != bounds[1]


def _is_steep(node: Node) -> bool:
    base = base_of(node.args[0])
    if node.op is small_power and uniform_value(node.args[1]).real % 1 == 0:
        return False
    terms = base.args if base.op is add else [base]
    return base.op is not exp and not any((fill := uniform_value(x)) and fill.real > 0 for x in terms)


def _affects(node: Node, position: int) -> bool:
    """Whether a choice behind this operand can change the derivative of `node`."""
    return node.op is not stop_gradient and is_behind_derivative(node, position)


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


class _Scope:
    """A whole graph or the body of one loop, and how its nodes move."""

    def __init__(self, roots: Sequence[Node], given: Mapping[Node, _Motion]) -> None:
        self.order, self._motions = ordered(roots), dict(given)
        self.bodies: dict[Node, tuple[Loop, _Scope]] = {}
        self._binder_is_still: Callable[[Node], Node] = lambda x: full(x.shape, False, BOOL)
        self._still: dict[Node, Node] = {}
        for node in self.order:
            if node.op is LOOP:
                self._open(node)
            elif node not in self._motions and not (node.op is RESULT and node.args[0].op is LOOP):
                moving = (x for position, x in enumerate(node.args) if passes(node, position))
                motion = max(map(self.motion, moving), default=_Motion.FIXED)
                if node.op is varied:
                    motion = max(motion, _Motion.SMOOTH)
                if motion or (node.op is tie_count and self.motion(node.args[1])):
                    self._motions[node] = _Motion.KINKED if _is_kink(node) else motion

    def motion(self, node: Node) -> _Motion:
        return self._motions.get(base_of(node), _Motion.FIXED)

    def _open(self, node: Node) -> None:
        loop = Loop.of(node)
        given = {x: self.motion(operand) for x, operand in loop.operands.items()}
        while True:
            body = _Scope(loop.outputs, given)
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

    def walk(self) -> Iterator[tuple[_Scope, Node]]:
        for node in self.order:
            yield self, node
            if node.op is LOOP:
                yield from self.bodies[node][1].walk()

    def is_nested(self, kink: Node) -> bool:
        operands = kink.args[0].args if kink.op in (maximum, minimum) and _is_clip(kink) else kink.args
        return _Motion.KINKED in map(self.motion, operands)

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
        if is_extreme(node):
            return self._tied_extreme(node)
        a, b = node.args[0], node.args[-1]
        if node.op in (*COMPARISONS, maximum, minimum):
            for x, other in ((a, b), (b, a)):
                fold = base_of(other)
                if (
                    fold.op is REDUCE
                    and is_extreme(fold)
                    and fold.args[0] is x
                    and unfolded(fold, fold) is other
                ):
                    return self._tied_extreme(fold)  # one element is always equal to the maximum
            are_equal = equal(a, b) if uniform_value(a) is not None or uniform_value(b) is not None else None
            are_still = (self.is_still(a) & self.is_still(b)) | _same_element(a, b)
            return (are_equal or equal(a - b, 0)) & ~are_still
        if is_argsort(node):
            (x, still), last = (
                (gather(y, along_last(result(node, 0))) for y in (a, self.is_still(a))),
                a.ndim - 1,
            )
            earlier, later = (
                functools.partial(slice_axis, axis=last, kept=range(k, a.shape[-1] - 1 + k)) for k in (0, 1)
            )
            return equal(earlier(x) - later(x), 0) & ~(earlier(still) & later(still))
        if node.op is tie_count:
            return (a > 1) & ~self.is_still(b)
        if node.op in LENGTHS:
            return equal(a if node.op is absolute else node, 0) & ~self.is_still(node)
        if node.op in DIVISIONS:
            return equal(fmod(a, b), 0) & ~(self.is_still(a) & self.is_still(b))
        if node.op is copysign:
            return (equal(a, 0) & ~self.is_still(a)) | (equal(b, 0) & ~self.is_still(b))
        return (is_on_a_step(node, b) if is_rounding(node) else equal(b, 0)) & ~self.is_still(b)

    def _tied_extreme(self, node: Node) -> Node:
        x, *indices = node.args

        def count(flags: Node) -> Node:
            ones = cast(flags, x.dtype)
            return scatter(add, ones, indices, node.shape) if indices else reduce(add, ones, node.attrs[1])

        attains = equal(x - (gather(node, indices) if indices else unfolded(node, node)), 0)
        if is_all(still := self.is_still(x), False):
            return count(attains) > 1
        return (count(attains) > 1) & (count(attains & ~still) > 0)


class _Flags(NamedTuple):
    """Boolean arrays. It takes one of the `jumps`, or two of the `kinks`, to make a point special."""

    jumps: list[Node]
    kinks: list[Node]


# Adds to the flags those of one node, given whether a derivative flows through it.
_Note = Callable[[_Scope, Node, bool, _Flags], None]


class Ties:
    """The special points of `outputs` as functions of `inputs`, and of the `guards` of their branches."""

    def __init__(self, outputs: Sequence[Node], inputs: Sequence[Node], guards: Sequence[Node]) -> None:
        self._outputs, self._guards = outputs, guards
        nodes = list(with_bodies(ordered([*outputs, *guards])))
        self._hold_derivatives = any(isinstance(x.source, Derived) for x in nodes)
        is_suspect = self._hold_derivatives or any(
            _is_kink(x) or _is_jump(x) or x.op is log or (x.op in _STEEP and _is_steep(x)) for x in nodes
        )
        self._scope = _Scope([*outputs, *guards] if is_suspect else [], dict.fromkeys(inputs, _Motion.SMOOTH))
        moving = [(scope, x) for scope, x in self._scope.walk() if any(map(scope.motion, x.args))]
        self._has_nested_kinks = any(_is_kink(x) and scope.is_nested(x) for scope, x in moving)
        self._patches_nan = any(_tests_finiteness(x) for _, x in moving)
        # Whether an infinite slope may meet a zero, where the function itself is finite.
        self.may_be_undefined = any(self._is_singular(*pair) for pair in self._scope.walk())

    def _is_singular(self, scope: _Scope, node: Node) -> bool:
        if node.op in _STEEP:
            return bool(scope.motion(node)) and _is_steep(node)
        if self._hold_derivatives and node.op in (divide, over, divide_or_zero, multiply_or_zero):
            return bool(scope.motion(node))
        if node.op is multiply:  # by the logarithm of data, such as a dose
            return bool(scope.motion(node)) and any(map(functools.partial(_is_log_of_data, scope), node.args))
        return False

    def is_tied(self) -> Node:
        """A boolean scalar, as are the answers to the other questions."""
        jumps, kinks = self._flags(self._scope, [*self._outputs, *self._guards], self._ties)
        count = sum((cast(any_of(x), INDEX) for x in kinks), constant(0, INDEX))
        return any_flag(jumps) | (count > 1) if len(kinks) > 1 else any_flag(jumps)

    def is_guard_tied(self) -> Node:
        return any_flag(self._flags(self._scope, self._guards, self._ties).jumps)

    def is_jump_beside_length(self) -> Node:
        """Whether a jump is tied, and so is an `abs` or a norm."""

        def lengths(scope: _Scope, node: Node, is_differentiated: bool, flags: _Flags) -> None:
            flags.jumps.extend([scope.tied(node)] if node.op in LENGTHS and is_differentiated else [])

        roots = [*self._outputs, *self._guards]
        first, second = (
            any_flag(self._flags(self._scope, roots, note).jumps) for note in (self._ties, lengths)
        )
        return first & second

    def is_singular(self) -> Node:
        """Whether any slope is infinite that might meet a zero."""
        return any_flag(self._flags(self._scope, self._outputs, self._infinite_slopes).jumps)

    def _infinite_slopes(self, scope: _Scope, node: Node, is_differentiated: bool, flags: _Flags) -> None:
        if is_differentiated and self._is_singular(scope, node):
            slopes = slopes_of(node, lambda x: bool(scope.motion(x)))
            flags.jumps.extend(~(absolute(slope.value) < np.inf) & equal(node, node) for slope in slopes)

    def _ties(self, scope: _Scope, node: Node, is_differentiated: bool, flags: _Flags) -> None:
        if self._jumps(scope, node):
            flags.jumps.append(scope.tied(node))
        elif _is_kink(node) and self._has_nested_kinks and is_differentiated:
            flags.kinks.append(scope.tied(node))

    def _flags(self, scope: _Scope, roots: Sequence[Node], note: _Note) -> _Flags:
        flags, wanted = _Flags([], []), defaultdict(set)
        relevant = reached(roots, scope.order, _affects)
        differentiated = reached(roots, scope.order, passes)
        for node in (x for x in relevant if x.op is RESULT):
            wanted[node.args[0]].add(node.attrs)
        for node in filter(relevant.__contains__, scope.order):
            with at_source(derived(node.source)):
                if node.op is LOOP:
                    self._loop_flags(scope, node, wanted[node], note, flags)
                elif any(map(scope.motion, node.args)) and not _tests_finiteness(node):
                    note(scope, node, node in differentiated, flags)
        return _Flags(*([x for x in group if not is_all(x, False)] for group in flags))

    def _jumps(self, scope: _Scope, node: Node) -> bool:
        if node.op is divide:  # 0 / 0 is a tie of the test that patches it
            return self._patches_nan and bool(scope.motion(node.args[1]))
        return _is_jump(node) or (node.op is tie_count and self._hold_derivatives)

    def _loop_flags(self, outer: _Scope, node: Node, wanted: set[int], note: _Note, flags: _Flags) -> None:
        loop, body = outer.bodies[node]
        loop, waiting = loop.copy(), []

        def binder_is_still(x: Node) -> Node:
            still = outer.is_still(loop.operands[x])
            if x in loop.starts:
                waiting.append((carry := loop.carry(still), x))
                return carry
            return loop.slice(still) if x in loop.slices else loop.invariant(still)

        body.enter(binder_is_still)
        inner_jumps, inner_kinks = self._flags(body, _needed_outputs(loop, wanted), note)
        if not inner_jumps and not inner_kinks:
            return
        while waiting:
            carry, x = waiting.pop()
            loop.next[carry] = body.is_still(loop.next[x])
        # A kink that is fed by one of an earlier step may be fed by itself.
        is_recurrent = loop.length > 1 and any(_is_kink(x) and scope.is_nested(x) for scope, x in body.walk())
        finals = carried_out(loop, inner_jumps + inner_kinks * is_recurrent)
        apart = [] if is_recurrent else [carried_out(loop, [x]) for x in inner_kinks]
        results = loop.close()
        flags.jumps.extend(finals(results))
        flags.kinks.extend(x for final in apart for x in final(results))


def _needed_outputs(loop: Loop, wanted: set[int]) -> list[Node]:
    """The outputs of a body on which these results depend, in any number of steps."""
    outputs, wanted = loop.outputs, wanted | ({0} if loop.exits else set())
    while True:
        roots = [y for index, y in enumerate(outputs) if index in wanted]
        needed = reached(roots, ordered(roots), _affects)
        if not (more := {index for index, x in enumerate(loop.starts) if x in needed} - wanted):
            return roots
        wanted |= more


def _is_log_of_data(scope: _Scope, factor: Node) -> bool:
    base = base_of(factor)
    terms = map(base_of, base.args if base.op in (add, subtract) else [base])
    return any(x.op is log and not scope.motion(x) for x in terms)
