"""The adjoint of a loop: a loop over the same positions in the other order, which recomputes each step."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from jitgrad.autodiff.accumulation import Contribution, Picks, accumulate, added_in_place
from jitgrad.autodiff.activity import Activity, body_activity
from jitgrad.autodiff.cotangent import Cotangent, exact, total
from jitgrad.autodiff.loops.masks import Carried, MaskAxes, brought_in, emit, mask_axes, nothing, widened
from jitgrad.autodiff.loops.tapes import Recall, going_back, versions_of
from jitgrad.autodiff.windows import Piece, behind_view
from jitgrad.ir.arithmetic import is_all
from jitgrad.ir.extents import typical
from jitgrad.ir.graph import ordered
from jitgrad.ir.indexing import PUT
from jitgrad.ir.leaves import IOTA, constant
from jitgrad.ir.loops.blocks import SHORTEST_SPLIT, in_blocks
from jitgrad.ir.loops.builder import Loop, Results
from jitgrad.ir.loops.region import is_sparse
from jitgrad.ir.node import BOOL, Node
from jitgrad.ir.ranges import support
from jitgrad.ir.views import VIEW, Window, base_of, broadcast_to, full, keep_axes

# Walks back from seeds, and gives the contributions that reach each input.
Walker = Callable[[Iterable[tuple[Node, Cotangent]], Activity], dict[Node, list[Contribution]]]
# Gives an operand's contribution, once the adjoint loop is closed.
Pending = Callable[[Results], Contribution]


def loop_contributions(
    node: Node, cotangents: dict[int, Cotangent], outer: Activity, walk: Walker
) -> Iterator[tuple[Node, Contribution]]:
    """What the cotangents of some results of a `LOOP` node give to the active nodes that it came from."""
    forward = Loop.of(node)
    operands = forward.operands
    activity = body_activity(
        forward.next, forward.rows, [x for x, a in operands.items() if outer.is_active(a)]
    )
    activity.written = {version for carry in forward.starts for version in versions_of(forward, carry)}
    activity.tables = {*activity.written, *forward.invariants}

    backward, pending = _backward(node, forward, cotangents, activity, walk)
    recall = Recall(node, forward, backward, activity.restored)
    recall.choose()
    if typical(forward.length) >= SHORTEST_SPLIT and recall.exceeds_budget:
        yield from _checkpointed(node, forward, cotangents, outer, walk)
        return
    results, restored = recall.close()
    outer.restored |= restored
    for binder, finish in pending:
        operand, contribution = operands[binder], finish(results)
        if not outer.is_active(operand):
            continue
        if operand.op is VIEW:  # it may have been made on opening the loop, and have no turn in the walk
            assert isinstance(contribution, Cotangent)
            operand, contribution = operand.args[0], behind_view(operand, contribution)
        yield operand, contribution


def _backward(
    node: Node, forward: Loop, cotangents: dict[int, Cotangent], activity: Activity, walk: Walker
) -> tuple[Loop, list[tuple[Node, Pending]]]:
    """The adjoint loop, which still mentions the carries of `forward`, and what its binders receive."""
    carries = [x for x in forward.starts if activity.is_active(x)]
    given = {x: cotangents[i] for i, x in enumerate(forward.starts) if i in cotangents and x in carries}
    forms: dict[Node, MaskAxes] = {carry: mask_axes(g) for carry, g in given.items()}
    while True:
        loop, activity.restored = going_back(node, forward), {}
        carried = {x: Carried.enter(loop, given.get(x) or nothing(x), axes) for x, axes in forms.items()}
        seeds = [(forward.next[x], held.seen()) for x, held in carried.items()]
        for index, row in enumerate(forward.rows, len(forward.starts)):
            if index in cotangents:
                seeds.append((row, brought_in(loop, cotangents[index], loop.slice)))
        contributions = walk([seed for seed in seeds if activity.is_active(seed[0])], activity)
        earlier = {x: accumulate(contributions.get(x, ()), x, activity) for x in carries}
        wider = widened(forms, earlier)
        if wider == forms and None in forms.values() and _writes_to_a_full_mask(contributions):
            wider |= {x: tuple(range(x.ndim)) for x in forms if x in activity.written}
        if wider == forms:
            break
        forms = wider

    pending: list[tuple[Node, Pending]] = []
    for carry, held in carried.items():
        held.becomes(loop, earlier[carry] or nothing(carry))
        pending.append((carry, held.final))
    for x in forward.slices:
        if (g := accumulate(contributions.get(x, ()), x, activity)) is not None:
            pending.append((x, emit(loop, g)))
    for x in forward.invariants:
        pending += [
            (x, finish) for finish in _invariant_contributions(loop, x, contributions.get(x, ()), activity)
        ]
    return loop, pending


def _writes_to_a_full_mask(contributions: dict[Node, list[Contribution]]) -> bool:
    """Whether a step would make a whole mask, only to read the few gaps that it opens and closes again."""
    found = (
        x if isinstance(x, Cotangent) else x.cotangent for listed in contributions.values() for x in listed
    )
    read = ordered(node for g in found for node in (g.product(), *_unless_written(g.live)))
    return any(x.op is PUT and x.dtype == BOOL and is_all(x.args[0], True) for x in read)


def _unless_written(live: Node) -> list[Node]:
    return [] if live.op is PUT else [live]


def _invariant_contributions(
    loop: Loop, x: Node, contributions: Sequence[Contribution], activity: Activity
) -> Iterator[Pending]:
    """Each small read leaves the loop on its own, so that no step pays for the whole of `x`."""
    pieces = defaultdict(list)
    dense: list[Contribution] = []
    padded: list[Picks] = []
    for contribution in contributions:
        if isinstance(contribution, Picks) and loop.length > 1 and support(contribution.cotangent.live):
            padded.append(contribution)
        elif isinstance(contribution, Picks) and is_sparse(contribution.cotangent.live, x):
            yield _picked(loop, contribution)
        elif isinstance(contribution, Piece):
            pieces[contribution.window, contribution.cotangent.shape].append(contribution)
        else:
            dense.append(contribution)
    if sum(typical(same[0].cotangent.live.size) for same in pieces.values()) > typical(x.size):
        dense += [piece for same in pieces.values() for piece in same]
        pieces.clear()
    for (window, _), same in pieces.items():
        if (g := total([piece.cotangent for piece in same])) is not None:
            yield _within(window, _summed(loop, g))
    if (g := accumulate(dense, x, activity)) is not None:
        yield _summed(loop, g)
    if padded:  # whose rows would each be as long as the longest
        held = Carried.enter(loop, nothing(x), tuple(range(x.ndim)))
        held.becomes(loop, added_in_place(held.seen(), padded))
        yield held.final


def _within(window: Window, summed: Callable[[Results], Cotangent]) -> Pending:
    return lambda results: Piece(window, summed(results))


def _picked(loop: Loop, picks: Picks) -> Pending:
    value, live = picks.cotangent.dense(), picks.cotangent.live
    loop.record(rows := [value, live, *(index for index in picks.indices if base_of(index).op is not IOTA)])

    def finish(results: Results) -> Picks:
        stacks = {x: loop.where_run(results.stacks[x], results.steps, constant(0, x.dtype)) for x in rows}
        g = exact(stacks[value], stacks[live])
        return Picks(tuple(stacks.get(index) or broadcast_to(index, g.shape) for index in picks.indices), g)

    return finish


def _summed(loop: Loop, g: Cotangent) -> Callable[[Results], Cotangent]:
    """Add `g` up over the steps."""
    if loop.length == 1:
        stacked = emit(loop, g)
        return lambda results: stacked(results).viewed(lambda x: keep_axes(x, range(1, x.ndim)))
    value, axes = loop.carry(full(g.shape, 0, g.dtype)), mask_axes(g)
    loop.next[value] = value + g.dense()
    if axes is None:
        return lambda results: exact(results.finals[value], broadcast_to(results.steps > 0, g.shape))
    live = keep_axes(g.live, axes)
    mask = loop.carry(full(live.shape, False, live.dtype))
    loop.next[mask] = mask | live
    return Carried(value, mask, axes).final


def _checkpointed(
    node: Node, forward: Loop, cotangents: dict[int, Cotangent], outer: Activity, walk: Walker
) -> Iterator[tuple[Node, Contribution]]:
    results, upstream = in_blocks(forward), ordered(node.args)
    inputs = [x for x in upstream if outer.is_active(x)]
    activity = Activity([results[index] for index in cotangents], inputs, set(upstream))
    activity.written = outer.written
    seeds = [(results[index], g) for index, g in cotangents.items() if activity.is_active(results[index])]
    for operand, contributions in walk(seeds, activity).items():
        yield from ((operand, contribution) for contribution in contributions)
