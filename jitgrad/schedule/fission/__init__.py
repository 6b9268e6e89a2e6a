"""Reshapes loops for the scheduler, once no more derivatives will be taken.

A step over scalars leaves the vector lanes idle, so all that is no part of a recurrence moves out of the
loop. A wide step stays whole, but for its scalar parts and its reductions across the width.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence

from jitgrad.ir.addresses import ACCESSES, simplify_access
from jitgrad.ir.arithmetic import equal, select
from jitgrad.ir.custom import inline_custom
from jitgrad.ir.extents import typical
from jitgrad.ir.graph import ordered, rewrite, uses
from jitgrad.ir.indexing import GATHER, PUT
from jitgrad.ir.leaves import constant
from jitgrad.ir.loops.builder import Loop
from jitgrad.ir.loops.merging import simplify_loops
from jitgrad.ir.loops.passes import Rebuilt, has_loops, iterates, map_loops, transform
from jitgrad.ir.loops.pruning import prune_loops
from jitgrad.ir.loops.region import LOOP
from jitgrad.ir.node import INDEX, Node
from jitgrad.ir.reductions import REDUCE, reduce
from jitgrad.ir.views import UPDATE, VIEW, broadcast_to, concatenate, slice_axis, uniform_scalar
from jitgrad.schedule.fission.carries import without_false_recurrences
from jitgrad.schedule.fission.steps import split_steps
from jitgrad.schedule.fission.sums import NARROW, Running, accumulators, summed_rows

_CHEAP_BRANCH = 200  # in additions: about the price of a few functions such as `exp`
_LARGEST_PEELED = 40  # nodes of a body


def split_loops(roots: Sequence[Node]) -> list[Node]:
    """`roots` with no custom calls, no repeated sweeps, and as little work inside loops as pays."""
    roots = inline_custom(roots)
    if not has_loops(roots):
        return roots
    regions = (node.attrs for node in ordered(roots) if node.op is LOOP)
    if any(region.reverse and iterates(region.body.outputs) for region in regions):
        roots = map_loops(simplify_loops(roots), _forwards)
    roots = _and_pruned(_split_all, _fold_rows(simplify_loops(roots)))
    return rewrite(_and_pruned(_finish_all, _fold_rows(roots)), simplify_access, *ACCESSES)


def _and_pruned(change: Callable[[list[Node]], list[Node]], pruned: list[Node]) -> list[Node]:
    return pruned if (changed := change(pruned)) == pruned else prune_loops(changed)


def _forwards(node: Node, loop: Loop) -> list[Node]:
    """An adjoint that only sums can run the way of its loop, and so be merged with it."""
    if loop.reverse and iterates(loop.outputs) and len(accumulators(loop)) == len(loop.starts):
        loop.reverse = False
    return loop.listed()


def _split_all(roots: Sequence[Node], data: Collection[Node] | None = None) -> list[Node]:
    """Innermost first. `data` are the binders that a loop around these fills with other than its position."""

    def is_ragged(node: Node) -> bool:
        return data is not None and any(x in data or x.op is GATHER for x in ordered([node]))

    def within(node: Node, loop: Loop) -> list[Node]:
        if has_loops(loop.outputs):
            inherited = (x for x, operand in loop.invariants.items() if is_ragged(operand))
            inner = _split_all(_fold_rows(loop.outputs), {*loop.starts, *loop.slices, *inherited})
            loop.outputs = prune_loops(inner)
        return loop.listed()  # which may simplify it, now that branches in it have become selects

    def split(node: Node, loop: Loop) -> list[Node]:
        if loop.length > 1:
            return without_false_recurrences(loop, lambda rest: split_steps(rest, is_ragged(loop.count)))
        return _as_selects(loop) if not loop.exits and _cost(loop) <= _CHEAP_BRANCH else loop.listed()

    if not has_loops(roots):
        return list(roots)
    nested = any(node.op is LOOP and has_loops(node.attrs.body.outputs) for node in ordered(roots))
    return map_loops(prune_loops(map_loops(roots, within)) if nested else roots, split)


def _finish_all(roots: Sequence[Node]) -> list[Node]:
    def finish(node: Node, loop: Loop) -> list[Node]:
        loop.outputs = _finish_all(loop.outputs)
        return _without_settling_carries(loop)

    return map_loops(roots, finish)


def _cost(loop: Loop) -> float:
    """Of a step, beyond the copy of each result that even a step not taken may need."""
    total = 0.0
    for node in ordered(loop.outputs):
        if node.op.several_results:
            return float("inf")
        if node.op in (PUT, UPDATE):
            total += typical(node.args[1].size)
        elif node.args and node.op is not VIEW:
            touched = (
                typical(node.size) if node.op is GATHER else max(typical(x.size) for x in (node, *node.args))
            )
            total += touched * getattr(node.op, "cost", 1)
    return total


def _as_selects(loop: Loop) -> list[Node]:
    steps = loop.most_steps
    taken, outputs = steps > 0, loop.step(constant(0, INDEX), loop.starts, loop.outputs)
    chosen = [
        select(taken, after, start) for after, start in zip(outputs, loop.starts.values(), strict=False)
    ]
    rows = [broadcast_to(select(taken, row, 0), (1, *row.shape)) for row in outputs[len(chosen) :]]
    return [*(simplify_access(x) or x for x in chosen), *rows, steps]


def _fold_rows(roots: Sequence[Node]) -> list[Node]:
    """Accumulate in a carry, elementwise, the wide rows that are only summed afterwards."""
    sums = summed_rows(roots) if has_loops(roots) and uses(roots, REDUCE) else {}

    def fold(node: Node, new: Rebuilt) -> list[Node]:
        loop = new.opened(node)
        outputs, carries = loop.outputs, list(loop.starts)
        running = {x: Running.parts(loop, x.attrs[0], outputs[x.args[0].attrs]) for x in sums.get(node, ())}
        finals, stacks, steps = loop.close()
        for x, parts in running.items():
            combine, axes = x.attrs
            over_steps = functools.reduce(combine, (part.total(finals, x) for part in parts))
            new[x] = reduce(combine, over_steps, [axis - 1 for axis in axes[1:]])
        return [*(finals[x] for x in carries), *(stacks[x] for x in loop.rows), steps]

    return prune_loops(transform(roots, fold)) if sums else list(roots)


def _without_settling_carries(loop: Loop) -> list[Node]:
    """Do away with carries that hold a number from the second step on, as the masks of an adjoint do."""
    settling = [x for x in list(loop.starts)[loop.exits :] if uniform_scalar(loop.next[x]) is not None]
    if not settling or loop.length == 1:
        return loop.listed()
    order = ordered(loop.outputs)
    is_small = len(order) <= _LARGEST_PEELED and all(
        typical(x.size) <= NARROW and x.op is not LOOP for x in order
    )
    if loop.is_full and is_small:
        return _peeled(loop)
    is_first = equal(loop.position, loop.invariant(loop.first_position))
    loop.replace({x: select(is_first, loop.invariant(loop.starts[x]), loop.next[x]) for x in settling})
    return loop.listed()


def _peeled(loop: Loop) -> list[Node]:
    """The first step on its own, and a loop of the others."""
    outputs, rest = loop.step(loop.first_position, loop.starts, loop.outputs), loop.copy()
    kept = slice(0, loop.length - 1) if loop.reverse else slice(1, loop.length)
    rest.length, rest.count = loop.length - 1, constant(loop.length - 1, INDEX)
    rest.starts = dict(zip(loop.starts, outputs, strict=False))
    rest.slices = {x: slice_axis(array, 0, kept) for x, array in loop.slices.items()}
    rest.replace({loop.position: loop.position + kept.start})
    found, count = rest.listed(), len(loop.starts)
    order = -1 if loop.reverse else 1
    rows = [
        concatenate([broadcast_to(row, (1, *row.shape)), stack][::order], 0)
        for row, stack in zip(outputs[count:], found[count:-1], strict=True)
    ]
    return [*found[:count], *rows, loop.most_steps]
