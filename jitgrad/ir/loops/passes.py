"""Passes over all the loops of a graph: one sweep for loops that repeat each other, and no unused work."""

from __future__ import annotations

import heapq
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from jitgrad.ir.graph import ordered, rebuilt, substitute
from jitgrad.ir.library import RESULT
from jitgrad.ir.loops.blocks import SHORTEST_SPLIT, block_count, in_blocks
from jitgrad.ir.loops.builder import Loop
from jitgrad.ir.loops.region import LOOP, Region
from jitgrad.ir.node import Node, at_source

_MOST_TRIED = 4  # partners for a loop to merge with, which keeps the pass from being quadratic

Listed = Sequence[Node | None]  # a loop's results in order; `None` for one that nothing uses


def simplify_loops(roots: Sequence[Node]) -> list[Node]:
    """`roots`, with loops that repeat a recurrence merged, and then rid of all that is not used."""
    return prune_loops(merge_loops(roots))


def has_loops(roots: Iterable[Node]) -> bool:
    return any(node.op is LOOP for node in ordered(roots))


def _carry_over(nodes: Iterable[Node], new: dict[Node, Node], listed: dict[Node, Listed]) -> None:
    for node in nodes:
        if node.op is RESULT and node.args[0] in listed:
            found = listed[node.args[0]][node.attrs]
            assert found is not None
            new[node] = found
        else:
            new[node] = rebuilt(node, tuple(new[x] for x in node.args))


def map_loops(
    roots: Sequence[Node], change: Callable[[Node, Loop], Listed], also: Mapping[Node, Node] | None = None
) -> list[Node]:
    """`roots` with the results of each loop replaced by what `change` makes of its node and open form.

    `change` may enter in `also` the replacements of other nodes that follow the loop.
    """
    new: dict[Node, Node] = {}
    listed: dict[Node, Listed] = {}
    for node in ordered(roots):
        if also and node in also:
            new[node] = also[node]
        elif node.op is LOOP:
            with at_source(node.source):
                listed[node] = change(node, Loop.of(node, [new[x] for x in node.args]))
        else:
            _carry_over([node], new, listed)
    return [new[root] for root in roots]


def _demands(roots: Iterable[Node]) -> tuple[dict[Node, None], dict[Node, set[int]]]:
    """The nodes that `roots` really need, last first, and the results that they need of each loop."""
    roots = list(roots)
    wanted, results = set(roots), defaultdict(set)
    needed: dict[Node, None] = {}
    for node in reversed(ordered(roots)):
        if node not in wanted:
            continue
        needed[node] = None
        if node.op is RESULT:
            results[node.args[0]].add(node.attrs)
        if node.op is LOOP:
            wanted.update(node.args[i] for i in _needed_operands(node.attrs, frozenset(results[node])))
        else:
            wanted.update(node.args)
    return needed, results


def _needed_operands(region: Region, results: frozenset[int]) -> list[int]:
    key = "operands", results
    if key not in region.findings:
        body = region.body
        outputs = {i for i in results if i < len(body.outputs)} | ({0} if region.exits else set())
        while True:
            needed, _ = _demands(body.outputs[i] for i in outputs)
            carries = {i for i in range(region.carries) if body.inputs[1 + i] in needed}
            if carries <= outputs:
                break
            outputs |= carries
        region.findings[key] = [
            i
            for i, x in enumerate(body.inputs)
            if i == 0 or x in needed or (i <= region.carries and i - 1 in outputs)
        ]
    return region.findings[key]


def prune_loops(roots: Sequence[Node]) -> list[Node]:
    """`roots`, with no loop that has a carry, row or operand that they do not need."""
    needed, results = _demands(roots)
    if not any(node.op is LOOP for node in needed):
        return list(roots)
    new: dict[Node, Node] = {}
    listed: dict[Node, Listed] = {}
    for node in reversed(needed):
        if node.op is not LOOP:
            _carry_over([node], new, listed)
            continue
        region: Region = node.attrs
        kept = set(_needed_operands(region, frozenset(results[node])))
        loop = Loop.of(node, [new[x] if i in kept else x for i, x in enumerate(node.args)])
        carries = [i for i in range(region.carries) if i + 1 in kept]
        rows = [i for i in range(region.carries, len(region.body.outputs)) if i in results[node]]
        outputs = loop.outputs
        loop.starts = {x: a for i, (x, a) in enumerate(loop.starts.items()) if i + 1 in kept}
        loop.outputs = prune_loops([outputs[i] for i in (*carries, *rows)])
        with at_source(node.source):
            found = dict(zip([*carries, *rows, len(region.body.outputs)], loop.listed(), strict=True))
        listed[node] = [found.get(i) for i in range(len(region.results))]
    return [new[root] for root in roots]


def merge_loops(roots: Sequence[Node]) -> list[Node]:
    """`roots`, with one loop for those that run the same recurrence, such as a loop and its taped twin."""
    if not has_loops(roots):
        return list(roots)
    roots = _split_alike(roots)
    new: dict[Node, Node] = {}
    listed: dict[Node, Listed] = {}
    # Loops behind equally many others cannot depend on each other.
    depth: dict[Node, int] = {}
    for node in ordered(roots):
        depth[node] = max((depth[x] for x in node.args), default=0) + (node.op is LOOP)

    def stage(node: Node) -> tuple[int, bool]:
        return depth[node], node.op is not LOOP

    for (_, is_plain), nodes in itertools.groupby(sorted(depth, key=stage), key=stage):
        if is_plain:
            _carry_over(nodes, new, listed)
            continue
        alike: dict[Hashable, list[Node]] = defaultdict(list)
        for node in nodes:
            alike[new[node.args[0]], node.attrs.length, node.attrs.reverse, node.attrs.exits].append(node)
        for group in alike.values():
            listed.update(_merged(group, new))
    return [new[root] for root in roots]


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
        if xs and node.attrs.length >= SHORTEST_SPLIT and (block_count(node.attrs.length), xs) in blocked
    }
    if not twins:
        return roots
    return map_loops(roots, lambda node, loop: in_blocks(loop) if node in twins else loop.listed())


class _Sweep(NamedTuple):
    loop: Loop
    parts: set[Node]  # its operands and its body, much of which a twin has too
    members: dict[Node, list[int]]  # for each `LOOP` node that it stands for, where that one's outputs are


def _merged(nodes: Sequence[Node], new: dict[Node, Node]) -> dict[Node, Listed]:
    """The results of independent loops over the same positions, of which those with common work are one."""
    sweeps: list[_Sweep] = []
    for node in nodes:
        loop = Loop.of(node, [new[x] for x in node.args])
        parts = {*loop.operands.values(), *ordered(loop.outputs)}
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
    """One loop for both and where their outputs are among its own, if they have an output in common."""
    both = first.copy()
    given = {second.position: both.position, **{x: both.carry(a) for x, a in second.starts.items()}}
    given |= {x: both.slice(a) for x, a in second.slices.items()}
    given |= {x: both.invariant(a) for x, a in second.invariants.items()}
    outputs, carries = substitute(second.outputs, given), [given[x] for x in second.starts]
    both.next.update(zip(carries, outputs, strict=False))
    both.rows += outputs[len(carries) :]

    same = _equal_carries(both)
    if both.exits and same[carries[0]] is not next(iter(both.starts)):
        return None
    for carry in [x for x in both.starts if same[x] is not x]:
        both.drop(carry)
    both.replace(same)
    ours, theirs = both.rows[: len(first.rows)], both.rows[len(first.rows) :]
    if not any(same[x] in first.starts for x in carries) and set(ours).isdisjoint(theirs):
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
