"""Rids loops of the carries, rows and operands that nothing uses."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from jitgrad.ir.graph import ordered
from jitgrad.ir.library import RESULT
from jitgrad.ir.loops.passes import Listed, Rebuilt, has_loops, transform
from jitgrad.ir.loops.region import LOOP, Region
from jitgrad.ir.node import Node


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
    if not has_loops(roots):
        return list(roots)
    needed, results = _demands(roots)

    def pruned(node: Node, new: Rebuilt) -> Listed | None:
        region: Region = node.attrs
        wanted = frozenset(results[node])
        if node.memo == wanted and all(new.get(x) is x for x in node.args):
            return None
        kept, loop = set(_needed_operands(region, wanted)), new.opened(node)
        carries = [i for i in range(region.carries) if i + 1 in kept]
        rows = [i for i in range(region.carries, len(region.body.outputs)) if i in wanted]
        outputs = loop.outputs
        loop.starts = {x: a for i, (x, a) in enumerate(loop.starts.items()) if i + 1 in kept}
        loop.outputs = prune_loops([outputs[i] for i in (*carries, *rows)])
        loop.unfilled = frozenset(n for n, i in enumerate(rows) if i - region.carries in region.unfilled)
        found = dict(zip([*carries, *rows, len(region.body.outputs)], loop.listed(), strict=True))
        if all(found[i].op is RESULT and found[i].args[0] is node and found[i].attrs == i for i in wanted):
            node.memo = wanted  # it needs no second look
        return [found.get(i) for i in range(len(region.results))]

    return transform(roots, pruned, order=reversed(needed))
