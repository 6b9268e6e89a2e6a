"""Moves out of a loop the work that is no part of a recurrence, as operations over all the steps at once."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

from jitgrad.autodiff.batching import batch
from jitgrad.ir.arithmetic import is_all
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.extents import typical
from jitgrad.ir.graph import dependents, ordered
from jitgrad.ir.indexing import GATHER, PUT, SCATTER, scatter
from jitgrad.ir.leaves import constant, iota
from jitgrad.ir.library import CALL, RESULT
from jitgrad.ir.loops.builder import Loop, Results
from jitgrad.ir.loops.passes import iterates
from jitgrad.ir.loops.region import LOOP
from jitgrad.ir.masked import MASKED_MATMUL
from jitgrad.ir.node import Node
from jitgrad.ir.reductions import MATMUL, identity, reduce
from jitgrad.ir.views import VIEW, base_of, varying_axes
from jitgrad.schedule.fission.sums import NARROW, Running, Term, accumulators, unfolded

ADDED_BYTES = 1 << 28  # the most memory that each part of splitting one loop may add
_SPECULATED = 128  # the most steps to compute for a loop that may end at any of them
_MOST_PADDING = 16  # the most steps for each element of data, if loops run side by side to the longest
_MOST_PASSED = 2 * NARROW  # elements a step, between the loop and the work before or after it


def split_steps(whole: Loop, is_ragged: bool) -> list[Node]:
    """What `whole.listed()` gives, from a loop that holds little but its recurrences, or from none.

    It `is_ragged` if an outer loop runs it many times, for counts that come from data.
    """
    loop, sums, spreads = whole.copy(), accumulators(whole), _may_spread(whole, is_ragged)
    vanishes = spreads and len(sums) == len(loop.starts) and _fits(loop, _work(loop, sums))
    running: dict[Node, list[Running]] = {}
    terms: dict[Node, list[Term]] = {}
    for carry, listed in sums.items():
        work = ordered(x for term in listed for x in _parts(term))
        is_free = whole.starts.keys().isdisjoint(work) and _fits(loop, work)
        if vanishes or (spreads and is_free and typical(carry.size) <= NARROW):
            terms[carry] = _joined(listed)
        elif _folds_wide_arrays(listed) and not iterates(whole.outputs):
            running[carry] = [
                part for term in listed for part in Running.parts(loop, term.combine, term.values)
            ]
        elif spreads and _may_pass(loop, [x for term in _joined(listed) for x in _parts(term)]):
            terms[carry] = _joined(listed)
        else:
            continue
        loop.drop(carry)

    wanted = [*whole.rows, *(x for listed in terms.values() for term in listed for x in _parts(term))]
    passed, filled = [] if vanishes else _passed_on(loop, wanted) if spreads else wanted, set(whole.filled)
    loop.drop_rows()
    loop.rows += [x for x in passed if x in filled]
    loop.record([x for x in passed if x not in filled])
    finals, stacks, steps = _with_prelude(loop) if spreads else loop.close()
    later = [x for x in wanted if x not in stacks]
    after = dict(zip(later, _over_steps(whole, later, stacks), strict=True))
    for carry, start in whole.starts.items():
        for part in running.get(carry, ()):
            finals[carry] = start = _onto(start, part.combine, part.total(finals, carry))
        for term in terms.get(carry, ()):
            values, *indices = (stacks.get(x) or after[x] for x in _parts(term))
            values = loop.where_run(values, steps, constant(identity(term.combine, carry.dtype)))
            if indices:
                indices = [loop.where_run(x, steps) if 0 in varying_axes(x) else x for x in indices]
                total = scatter(term.combine, values, indices, carry.shape)
            else:
                total = reduce(term.combine, values, [0])
            finals[carry] = start = _onto(start, term.combine, total)
    stacks |= {x: loop.where_run(stack, steps) if x in filled else stack for x, stack in after.items()}
    return [*(finals[carry] for carry in whole.starts), *(stacks[row] for row in whole.rows), steps]


def _onto(start: Node, combine: Elementwise, total: Node) -> Node:
    return total if is_all(start, identity(combine, start.dtype)) else combine(start, total)


def _parts(term: Term) -> tuple[Node, ...]:
    return (term.values, *term.indices)


def _work(loop: Loop, sums: Mapping[Node, Sequence[Term]]) -> list[Node]:
    return ordered([*loop.rows, *(x for terms in sums.values() for term in terms for x in _parts(term))])


def _joined(terms: Sequence[Term]) -> list[Term]:
    """With one term for all those that are combined into the whole carry."""
    combine, dense = terms[0].combine, [term.values for term in terms if not term.indices]
    joined = [Term(combine, functools.reduce(combine, dense))] if dense else []
    return joined + [term for term in terms if term.indices]


def _folds_wide_arrays(terms: Sequence[Term]) -> bool:
    if any(term.indices for term in terms):
        return False
    parts = [part for term in terms for part in unfolded(term.combine, term.values)]
    return any(axes for _, axes in parts) and sum(typical(x.nbytes) for x, _ in parts) <= ADDED_BYTES


def _may_spread(loop: Loop, is_ragged: bool) -> bool:
    """Whether it is worth working on all `length` positions, of which the loop may visit far fewer."""
    if loop.is_full or typical(loop.length) <= _SPECULATED:
        return True
    may_end_early = loop.exits or loop.count.op is RESULT  # the adjoint of such a loop takes as many steps
    return not may_end_early and not is_ragged and typical(loop.length) <= _largest_operand(loop)


def _largest_operand(loop: Loop) -> int:
    return max((typical(x.size) for x in loop.operands.values()), default=0)


def _is_skewed(loop: Loop, inner: Node) -> bool:
    """Whether an inner loop's counts come from data that is far too small for most to be near the longest."""
    length = typical(inner.attrs.length)
    if length <= _SPECULATED or length * typical(loop.length) <= _MOST_PADDING * _largest_operand(loop):
        return False
    return any(x in loop.slices or x.op is GATHER for x in ordered(inner.args[:1]))


def _may_pass(loop: Loop, nodes: Sequence[Node]) -> bool:
    """Whether these values of a step are worth a place in memory for each step."""
    sizes = {base_of(x): typical(base_of(x).size) for x in nodes}
    added = typical(loop.length) * sum(size * x.dtype.itemsize for x, size in sizes.items())
    return (
        max(sizes.values(), default=0) <= NARROW
        and sum(sizes.values()) <= _MOST_PASSED
        and added <= ADDED_BYTES
    )


def _is_movable(loop: Loop, node: Node) -> bool:
    if node.op is CALL:  # a step that is never reached has made-up values, on which a library might fail
        return loop.is_full and node.attrs.routine.batching is not None
    if node.op is LOOP:  # on such values it might not end; and a branch is too costly to take always
        is_plain = node.attrs.length > 1 and not node.attrs.exits and not _is_skewed(loop, node)
        return is_plain and all(_is_movable(loop, x) for x in ordered(node.attrs.body.outputs))
    return node.op not in (PUT, SCATTER) or typical(node.size) <= NARROW


def _fits(loop: Loop, nodes: Sequence[Node]) -> bool:
    """Whether these nodes of a body may be computed for all steps at once. Most fuse, and take no memory."""
    stored = {x for x in nodes if x.op in (PUT, SCATTER, MATMUL, MASKED_MATMUL, RESULT)}
    given = (base_of(a) for x in nodes if x.op in (MATMUL, MASKED_MATMUL, CALL) for a in x.args[:2])
    stored |= {x for x in given if x.args}
    added = typical(loop.length) * sum(typical(x.nbytes) for x in stored)
    return added <= ADDED_BYTES and all(_is_movable(loop, node) for node in nodes)


def _over_steps(loop: Loop, nodes: Sequence[Node], stacks: Mapping[Node, Node]) -> list[Node]:
    return batch(
        nodes, {loop.position: iota(loop.length), **loop.slices, **loop.invariants, **stacks}, loop.length
    )


def _passed_on(loop: Loop, wanted: Sequence[Node]) -> list[Node]:
    """The rows from which, after the loop, `wanted` can be computed for all steps at once."""
    nexts = list(loop.next.values())
    order = ordered([*nexts, *wanted])
    carried = dependents(order, loop.starts)
    pinned = [
        x
        for x in order
        if not _is_movable(loop, x)
        or (x in carried and any(typical(y.size) > NARROW and y in carried for y in (x, *x.args)))
    ]
    inside = {x for x in ordered([*nexts, *pinned]) if x in carried} | set(pinned) | set(loop.starts)
    inside |= {x for x in order if x.op is RESULT and x.args[0] in inside}
    later = ordered(wanted, inside)
    rows = list(dict.fromkeys(x for x in (*wanted, *(y for node in later for y in node.args)) if x in inside))
    added = [x for x in rows if x not in wanted]
    return rows if _may_pass(loop, added) and _fits(loop, later) else list(wanted)


def _with_prelude(loop: Loop) -> Results:
    """Close `loop`, with the small values that need no carry computed before it and handed in as slices."""
    order = ordered(loop.outputs)
    late = dependents(order, [*loop.starts, *(x for x in order if not _is_movable(loop, x))])
    costly = dependents(order, (x for x in order if _is_worth_a_load(loop, x)))
    inside, early = set(loop.outputs), []
    for node in reversed(order):
        if node not in inside:
            continue
        is_small_array = typical(node.size) <= NARROW and not node.op.several_results and node.op is not VIEW
        if node in costly and node not in late and is_small_array:
            early.append(node)
        else:
            inside.update(node.args)
    if not early or not _may_pass(loop, early) or not _fits(loop, ordered(early)):
        return loop.close()
    fed = loop.copy()
    fed.replace({x: fed.slice(stack) for x, stack in zip(early, _over_steps(loop, early, {}), strict=True)})
    finals, stacks, steps = fed.close()
    return Results(finals, {row: stacks[x] for row, x in zip(loop.rows, fed.rows, strict=True)}, steps)


def _is_worth_a_load(loop: Loop, node: Node) -> bool:
    """Arithmetic on the position alone is not."""
    if node.op is VIEW or not node.args:
        return False
    return node.op is GATHER or node.dtype.kind in "fc" or any(base_of(x) in loop.slices for x in node.args)
