"""Makes one sweep of loops that repeat each other."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from jitgrad.ir.extents import typical
from jitgrad.ir.graph import ordered, substitute
from jitgrad.ir.loops.blocks import SHORTEST_SPLIT, block_count, in_blocks
from jitgrad.ir.loops.builder import Loop
from jitgrad.ir.loops.passes import Listed, Rebuilt, has_loops, iterates, map_loops, transform
from jitgrad.ir.loops.pruning import prune_loops
from jitgrad.ir.loops.region import LOOP
from jitgrad.ir.node import Node, at_source

_MOST_TRIED = 4  # partners for a loop to merge with, which keeps the pass from being quadratic


def simplify_loops(roots: Sequence[Node]) -> list[Node]:
    """`roots`, with loops that repeat a recurrence merged, and then rid of all that is not used."""
    return prune_loops(merge_loops(roots))


def merge_loops(roots: Sequence[Node]) -> list[Node]:
    """`roots`, with one loop for those that run the same recurrence, such as a loop and its taped twin."""
    if not has_loops(roots):
        return list(roots)
    roots = _split_alike(roots)
    # Loops behind equally many others cannot depend on each other.
    depth: dict[Node, int] = {}
    for node in ordered(roots):
        depth[node] = max(map(depth.__getitem__, node.args), default=0) + (node.op is LOOP)
    alike: dict[Hashable, list[Node]] = defaultdict(list)
    for node in (x for x in depth if x.op is LOOP):
        alike[_kind(node, depth)].append(node)
    listed: dict[Node, Listed] = {}

    def results_of(node: Node, new: Rebuilt) -> Listed:
        if node not in listed:
            count = new[node.args[0]]
            listed.update(_merged([x for x in alike[_kind(node, depth)] if new[x.args[0]] is count], new))
        return listed[node]

    return transform(roots, results_of, order=sorted(depth, key=lambda x: (depth[x], x.op is not LOOP)))


def _kind(loop: Node, depth: Mapping[Node, int]) -> Hashable:
    return depth[loop], loop.attrs.length, loop.attrs.reverse, loop.attrs.exits


def _split_alike(roots: Sequence[Node]) -> Sequence[Node]:
    """Split each loop that differentiation has split a twin of, so that the two can be merged."""
    starts = {node: node.attrs.split(node.args).carries for node in ordered(roots) if node.op is LOOP}
    # A loop over blocks has one more carry, which counts the steps.
    blocked = {
        (node.attrs.length, xs[:-1]) for node, xs in starts.items() if has_loops(node.attrs.body.outputs)
    }
    twins = {
        node
        for node, xs in starts.items()
        if xs
        and typical(node.attrs.length) >= SHORTEST_SPLIT
        and (block_count(node.attrs.length), xs) in blocked
    }
    if not twins:
        return roots
    return map_loops(roots, lambda node, loop: in_blocks(loop) if node in twins else loop.listed())


class _Sweep(NamedTuple):
    loop: Loop
    parts: set[Node]  # its operands and its body, much of which a twin has too
    members: dict[Node, list[int]]  # for each `LOOP` node that it stands for, where that one's outputs are


def _merged(nodes: Sequence[Node], new: Rebuilt) -> dict[Node, Listed]:
    """The results of independent loops over the same positions, of which those with common work are one."""
    sweeps: list[_Sweep] = []
    for node in nodes:
        loop = new.opened(node)
        parts = {*loop.operands.values(), *ordered(loop.outputs)} if len(nodes) > 1 else set()
        common = [len(parts & sweep.parts) for sweep in sweeps]
        for number in heapq.nlargest(_MOST_TRIED, range(len(sweeps)), key=common.__getitem__):
            sweep = sweeps[number]
            if common[number] and (joined := _joined(sweep.loop, loop)) is not None:
                both, ours, theirs = joined
                members = {member: [ours[i] for i in places] for member, places in sweep.members.items()}
                sweeps[number] = _Sweep(both, parts | sweep.parts, {**members, node: theirs})
                break
        else:
            sweeps.append(_Sweep(loop, parts, {node: list(range(len(loop.outputs)))}))
    listed: dict[Node, Listed] = {}
    for loop, _, members in sweeps:
        loop.outputs = merge_loops(loop.outputs)
        with at_source(next(iter(members)).source):
            found = loop.listed()
        listed |= {member: [*(found[i] for i in places), found[-1]] for member, places in members.items()}
    return listed


def _joined(first: Loop, second: Loop) -> tuple[Loop, list[int], list[int]] | None:
    """One loop for both and where their outputs are among its own, if they have an output in common.

    If both run solvers, those are likely to be the same.
    """
    both = first.copy()
    given = {second.position: both.position, **{x: both.carry(a) for x, a in second.starts.items()}}
    given |= {x: both.slice(a) for x, a in second.slices.items()}
    given |= {x: both.invariant(a) for x, a in second.invariants.items()}
    outputs, carries = substitute(second.outputs, given), [given[x] for x in second.starts]
    both.next.update(zip(carries, outputs, strict=False))
    both.rows += outputs[len(carries) :]
    both.unfilled |= {len(first.rows) + number for number in second.unfilled}

    same = _equal_carries(both)
    if both.exits and same[carries[0]] is not next(iter(both.starts)):
        return None
    for carry in [x for x in both.starts if same[x] is not x]:
        both.drop(carry)
    both.replace(same)
    ours, theirs = both.rows[: len(first.rows)], both.rows[len(first.rows) :]
    is_apart = not any(same[x] in first.starts for x in carries) and set(ours).isdisjoint(theirs)
    if is_apart and not (iterates(first.outputs) and iterates(second.outputs)):
        return None
    place, rows = {x: i for i, x in enumerate(both.starts)}, range(len(both.starts), len(both.outputs))
    return (
        both,
        [*(place[same[x]] for x in first.starts), *rows[: len(ours)]],
        [*(place[same[x]] for x in carries), *rows[len(ours) :]],
    )


def _equal_carries(loop: Loop) -> dict[Node, Node]:
    """For each carry, the first that always has its value: assume all that start alike do, and refute."""

    def grouped(keys: Iterable[Hashable]) -> dict[Node, Node]:
        first: dict[Hashable, Node] = {}
        return {carry: first.setdefault(key, carry) for carry, key in zip(loop.starts, keys, strict=True)}

    same = grouped(loop.starts.values())
    while True:
        after = substitute([loop.next[carry] for carry in loop.starts], same)
        if (refined := grouped(zip(same.values(), after, strict=True))) == same:
            return same
        same = refined
