"""The cheap test that every call makes: is it at a point where the chain rule could give a wrong number?

A *kink*, such as `abs` or `maximum`, gives the mean of its two sides. That is right in any smooth function,
unless one tied kink feeds another, or three values are tied. A *jump*, such as a comparison or `sign`, takes
one side or neither, so any tie of one counts. A tie between values that are known to stay put does not, like
that of a dead unit.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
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
    is_rounding,
    reached,
)
from jitgrad.autodiff.edges.motion import Motion, Scope, is_kink
from jitgrad.autodiff.slopes import slopes_of
from jitgrad.ir.arithmetic import (
    absolute,
    add,
    cast,
    copysign,
    divide,
    equal,
    is_all,
    multiply,
    over,
    sign,
    sqrt,
    stop_gradient,
    subtract,
)
from jitgrad.ir.edges import divide_or_zero, multiply_or_zero
from jitgrad.ir.graph import dependents, ordered
from jitgrad.ir.leaves import VARIABLE, constant
from jitgrad.ir.library import RESULT
from jitgrad.ir.loops.builder import Loop
from jitgrad.ir.loops.passes import with_bodies
from jitgrad.ir.loops.region import LOOP
from jitgrad.ir.node import INDEX, Derived, Node, at_source, derived
from jitgrad.ir.powers import power, small_power
from jitgrad.ir.reductions import any_flag, any_of
from jitgrad.ir.surrogate import tie_count
from jitgrad.ir.transcendental import arccos, arccosh, arcsin, arctan2, cbrt, exp, log
from jitgrad.ir.views import (
    RESHAPE,
    VIEW,
    base_of,
    count_long_axes,
    uniform_value,
    varying_axes,
)

_JUMPS = (*COMPARISONS, *DIVISIONS, sign, copysign, divide_or_zero)
_STEEP = (sqrt, cbrt, power, small_power, arcsin, arccos, arccosh, arctan2)  # finite, with an infinite slope


def _is_jump(node: Node) -> bool:
    return node.op in _JUMPS or is_rounding(node) or is_argsort(node)


def _tests_finiteness(node: Node) -> bool:
    if node.op not in COMPARISONS:
        return False
    fills = [fill for x in node.args if (fill := uniform_value(x)) is not None]
    return node.args[0] is node.args[1] or not np.isfinite(fills).all()


def _is_steep(node: Node) -> bool:
    base = base_of(node.args[0])
    if node.op is small_power and uniform_value(node.args[1]).real % 1 == 0:
        return False
    terms = base.args if base.op is add else [base]
    return base.op is not exp and not any((fill := uniform_value(x)) and fill.real > 0 for x in terms)


def _affects(node: Node, position: int) -> bool:
    """Whether a choice behind this operand can change the derivative of `node`."""
    return node.op is not stop_gradient and is_behind_derivative(node, position)


class _Flags(NamedTuple):
    """Boolean arrays. It takes one of the `jumps`, or two of the `kinks`, to make a point special."""

    jumps: list[Node]
    kinks: list[Node]


# Adds to the flags those of one node, given whether a derivative flows through it.
_Note = Callable[[Scope, Node, bool, _Flags], None]


class Ties:
    """The special points of `outputs` as functions of `inputs`, and of the `guards` of their branches."""

    def __init__(self, outputs: Sequence[Node], inputs: Sequence[Node], guards: Sequence[Node]) -> None:
        self._outputs, self._inputs, self._guards = outputs, set(inputs), guards
        nodes = list(with_bodies(ordered([*outputs, *guards])))
        # A constant is shared with other graphs, and has the source of the first that made it.
        varying = dependents(nodes, [x for x in nodes if x.op is VARIABLE])
        self._hold_derivatives = any(isinstance(x.source, Derived) for x in varying)
        is_suspect = self._hold_derivatives or any(
            is_kink(x) or _is_jump(x) or x.op is log or (x.op in _STEEP and _is_steep(x)) for x in nodes
        )
        self._scope = Scope([*outputs, *guards] if is_suspect else [], dict.fromkeys(inputs, Motion.SMOOTH))
        moving = [(scope, x) for scope, x in self._scope.walk() if any(map(scope.motion, x.args))]
        self._has_nested_kinks = any(is_kink(x) and scope.is_nested(x) for scope, x in moving)
        self._has_several_kinks = sum(is_kink(x) for _, x in moving) > 1
        self._patches_nan = any(_tests_finiteness(x) for _, x in moving)
        # Whether an infinite slope may meet a zero, where the function itself is finite.
        self.may_be_undefined = any(self._is_singular(*pair) for pair in self._scope.walk())

    def _is_singular(self, scope: Scope, node: Node) -> bool:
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

        def lengths(scope: Scope, node: Node, is_differentiated: bool, flags: _Flags) -> None:
            flags.jumps.extend([scope.tied(node)] if node.op in LENGTHS and is_differentiated else [])

        roots = [*self._outputs, *self._guards]
        first, second = (
            any_flag(self._flags(self._scope, roots, note).jumps) for note in (self._ties, lengths)
        )
        return first & second

    def is_singular(self) -> Node:
        """Whether any slope is infinite that might meet a zero."""
        return any_flag(self._flags(self._scope, self._outputs, self._infinite_slopes).jumps)

    def _infinite_slopes(self, scope: Scope, node: Node, is_differentiated: bool, flags: _Flags) -> None:
        if is_differentiated and self._is_singular(scope, node):
            slopes = slopes_of(node, lambda x: bool(scope.motion(x)))
            flags.jumps.extend(~(absolute(slope.value) < np.inf) & equal(node, node) for slope in slopes)

    def _ties(self, scope: Scope, node: Node, is_differentiated: bool, flags: _Flags) -> None:
        if self._jumps(scope, node):
            flags.jumps.append(scope.tied(node))
        elif is_kink(node) and self._has_nested_kinks and is_differentiated:
            flags.kinks.append(scope.tied(node))
        if is_differentiated and self._may_be_smooth_among_three(node):
            flags.jumps.append(scope.tied_group(node, 3))

    def _may_be_smooth_among_three(self, node: Node) -> bool:
        """As `median([0, 0, x])` is. Equal shares are right if the three are inputs, and so independent."""
        if node.op is not tie_count and not (is_extreme(node) and self._has_several_kinks):
            return False
        values = node.args[node.op is tie_count]
        while values.op in (VIEW, RESHAPE) and len(varying_axes(values)) == count_long_axes(values.shape):
            values = values.args[0]
        return values not in self._inputs

    def _flags(self, scope: Scope, roots: Sequence[Node], note: _Note) -> _Flags:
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

    def _jumps(self, scope: Scope, node: Node) -> bool:
        if node.op is divide:  # 0 / 0 is a tie of the test that patches it
            return self._patches_nan and bool(scope.motion(node.args[1]))
        return _is_jump(node) or (node.op is tie_count and self._hold_derivatives)

    def _loop_flags(self, outer: Scope, node: Node, wanted: set[int], note: _Note, flags: _Flags) -> None:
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
        is_recurrent = loop.length > 1 and any(is_kink(x) and scope.is_nested(x) for scope, x in body.walk())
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


def _is_log_of_data(scope: Scope, factor: Node) -> bool:
    base = base_of(factor)
    terms = map(base_of, base.args if base.op in (add, subtract) else [base])
    return any(x.op is log and not scope.motion(x) for x in terms)
