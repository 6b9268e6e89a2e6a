"""Carries whose value at any step has a formula: counters, and those that hold the last step's data."""

from __future__ import annotations

from collections.abc import Callable

from jitgrad.ir.addresses import row_at
from jitgrad.ir.arithmetic import add, cast, equal, select, subtract
from jitgrad.ir.extents import typical
from jitgrad.ir.graph import dependents, ordered, substitute
from jitgrad.ir.leaves import constant
from jitgrad.ir.loops.builder import Loop
from jitgrad.ir.node import INDEX, Node
from jitgrad.ir.views import uniform_scalar
from jitgrad.schedule.fission.sums import NARROW, accumulators

# Gives a carry's last value from the number of steps taken.
Final = Callable[[Node], Node]


def without_false_recurrences(whole: Loop, finish: Callable[[Loop], list[Node]]) -> list[Node]:
    """What `whole.listed()` gives, where `finish` does the same for the loop without such carries."""
    loop = whole.copy()
    formulas: dict[Node, Final] = {}
    while found := _counter(loop) or _echo(loop):
        carry, inside, final = found
        formulas[carry] = final
        loop.drop(carry)
        loop.replace({carry: inside})
    listed = finish(loop)
    finals = dict(zip(loop.starts, listed, strict=False))
    finals |= {carry: formula(listed[-1]) for carry, formula in formulas.items()}
    return [*(finals[carry] for carry in whole.starts), *listed[len(loop.starts) :]]


def _counter(loop: Loop) -> tuple[Node, Node, Final] | None:
    for carry, after in loop.next.items():
        if carry.dtype.kind not in "iu" or after.op not in (add, subtract) or carry not in after.args:
            continue
        stride = after.args[1] if after.args[0] is carry else after.args[0]
        is_fixed = {loop.position, *loop.starts, *loop.slices}.isdisjoint(ordered([stride]))
        if is_fixed and (after.op is add or after.args[0] is carry):
            return _counted(loop, carry, stride if after.op is add else -stride)
    return None


def _counted(loop: Loop, carry: Node, stride: Node) -> tuple[Node, Node, Final]:
    start, (outer,) = loop.starts[carry], substitute([stride], loop.invariants)
    done = loop.invariant(loop.first_position) - loop.position if loop.reverse else loop.position
    inside = loop.invariant(start) + cast(done, carry.dtype) * stride
    return carry, inside, lambda steps: start + cast(steps, carry.dtype) * outer


def _echo(loop: Loop) -> tuple[Node, Node, Final] | None:
    """A carry whose next value needs no carry, and so can be computed again where it is read."""
    order, sums = ordered(loop.outputs), accumulators(loop)
    bound = dependents(order, [*loop.starts, *(x for x in order if x.op.several_results)])
    free = [x for x, after in loop.next.items() if after not in bound]
    recurs = len(free) + len(sums) < len(loop.starts)
    for carry in free:
        if loop.exits and carry is next(iter(loop.starts)):
            continue
        is_read, after = carry in order, loop.next[carry]
        settles = uniform_scalar(after) is not None
        # In a recurrence, a carry that settles on a number is cheaper peeled off than tested for.
        if is_read and recurs and settles:
            continue
        if not is_read or settles or all(typical(x.size) <= NARROW for x in ordered([after]) if x.args):
            return _echoed(loop, carry)
    return None


def _echoed(loop: Loop, carry: Node) -> tuple[Node, Node, Final]:
    start, after, before = loop.starts[carry], loop.next[carry], loop.copy()
    previous = loop.position + (1 if loop.reverse else -1)
    rows = {x: row_at(loop.invariant(array), previous) for x, array in before.slices.items()}
    (held,) = substitute([after], {loop.position: previous, **rows})
    is_first = equal(loop.position, loop.invariant(loop.first_position))

    def final(steps: Node) -> Node:
        last = constant(0, INDEX) if before.reverse else steps - 1
        return select(steps > 0, before.step(last, {}, [after])[0], start)

    return carry, select(is_first, loop.invariant(start), held), final
