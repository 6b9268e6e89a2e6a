"""The primitives that choose, and so have points at which the chain rule sees only one of their sides."""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from jitgrad.ir.arithmetic import (
    absolute,
    add,
    cast,
    ceil,
    equal,
    floor,
    fmod,
    less,
    less_equal,
    maximum,
    minimum,
    not_equal,
    rint,
    trunc,
)
from jitgrad.ir.custom import only_serves_rules
from jitgrad.ir.division import floor_divide, remainder
from jitgrad.ir.edges import norm_root
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.indexing import SCATTER
from jitgrad.ir.library import CALL
from jitgrad.ir.loops.builder import Loop, Results
from jitgrad.ir.node import BOOL, DType, Node, Shape, intern
from jitgrad.ir.powers import norm_power
from jitgrad.ir.reductions import REDUCE
from jitgrad.ir.routines.sorting import ARGSORT
from jitgrad.ir.surrogate import with_slopes_of
from jitgrad.ir.transcendental import hypot
from jitgrad.ir.views import base_of, full, spread

COMPARISONS = (less, less_equal, equal, not_equal)
DIVISIONS = (fmod, remainder, floor_divide)
LENGTHS = (absolute, hypot, norm_root, norm_power)  # each has a kink where it is zero


class _Unfolded(Elementwise):
    """Stays in the graph, with each of its elements, even if its operand is a constant or a broadcast."""

    def apply(self, args: Sequence[Node], dtype: DType) -> Node:
        return intern(self, args, None, args[0].shape, dtype) if args[0].size else args[0]


# A derivative that was found at a special point is `with_slopes_of(limit_found(value), plain)`. In `plain`,
# the inputs are `varied`, since a higher derivative must approach the point along them too.
limit_found = Elementwise("limit_found", lambda x: x, [None], expand=lambda x: x, cost=0)
varied = _Unfolded("varied", lambda x: x, add.partials[:1], expand=lambda x: x, cost=0)


def holds_a_limit(node: Node) -> bool:
    return node.op is with_slopes_of and base_of(node.args[0]).op is limit_found


def is_behind_derivative(node: Node, position: int) -> bool:
    """Whether the derivative of `node` depends on how this operand is computed, and not just on its value."""
    return not (node.op is with_slopes_of and position == 0) and not only_serves_rules(node, position)


def reached(roots: Iterable[Node], order: Sequence[Node], follows: Callable[[Node, int], bool]) -> set[Node]:
    """The nodes that a walk back from `roots` comes to, through the operands that it `follows`."""
    found = set(roots)
    for node in reversed(order):
        if node in found:
            found.update(x for position, x in enumerate(node.args) if follows(node, position))
    return found


def is_rounding(node: Node) -> bool:
    if node.op is cast:
        return node.dtype.kind in "iu" and node.args[0].dtype.kind == "f"
    return node.op in (floor, ceil, trunc, rint)


def is_on_a_step(rounding: Node, x: Node) -> Node:
    """Where this kind of rounding jumps."""
    return equal(x - floor(x), 0.5 if rounding.op is rint else 0)


def is_argsort(node: Node) -> bool:
    return node.op is CALL and node.attrs.routine is ARGSORT


def is_extreme(node: Node) -> bool:
    """Whether `node` is the largest or the smallest of groups of floats."""
    combine = node.attrs[0] if node.op is REDUCE else node.attrs if node.op is SCATTER else None
    return combine in (maximum, minimum) and node.dtype.kind == "f"


def unfolded(fold: Node, result: Node) -> Node:
    """`result`, which has the shape of a `REDUCE` node, in the shape of that one's operand."""
    shape = fold.args[0].shape
    return spread(result, [axis for axis in range(len(shape)) if axis not in fold.attrs[1]], shape)


def carried_out(loop: Loop, flags: Iterable[Node]) -> Callable[[Results], list[Node]]:
    """Makes `loop` note where `flags` hold in any step. They keep their shapes, so rows stay independent."""
    by_shape: defaultdict[Shape, list[Node]] = defaultdict(list)
    for flag in flags:
        by_shape[flag.shape].append(flag)
    carries = [loop.carry(full(shape, False, BOOL)) for shape in by_shape]
    for carry, alike in zip(carries, by_shape.values(), strict=True):
        loop.next[carry] = functools.reduce(operator.or_, alike, carry)
    return lambda results: [results.finals[x] for x in carries]
