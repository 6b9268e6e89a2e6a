"""Finds values that would cross between groups through memory, but are cheaper to compute again."""

from __future__ import annotations

from collections.abc import Container, Sequence

from jitgrad.ir.node import Node
from jitgrad.ir.reductions import REDUCE
from jitgrad.schedule.anchors import folded_terms
from jitgrad.schedule.lanes import Group
from jitgrad.schedule.target import Target
from jitgrad.schedule.tasks import Task

LONGEST_RECOMPUTED = 2000  # in the cost of one element
RECOMPUTED_TERMS = 64  # a sum this short can be unrolled, and so repeated with the same bits
PAIR_BYTES, PAIR_RATIO = (
    32 << 20,
    16,
)  # an array this large, and this much larger than its sources, is never stored


def worth_recomputing(groups: Sequence[Group], required: Container[Node], target: Target) -> set[Node]:
    """The anchors to inline."""
    home = {task: group for group in groups for task in group.row_axes}
    loaded = {group: {a.node for task in group.row_axes for a in task.reads} for group in groups}
    inlined: set[Node] = set()

    def stays(task: Task) -> bool:
        return task.node not in inlined and home[task].exports(task, required)

    for group in groups:
        for task in group.row_axes:
            huge = task.nbytes > PAIR_BYTES
            outside = [consumer for consumer in task.consumers if home[consumer] is not group]
            if not outside or task.node in required or not _repeatable(task, huge):
                continue
            cone, sources, cost = [task], dict[Node, bool](), 0.0
            for member in cone:
                cost += member.work / task.node.size
                for producer in member.producers:
                    if producer not in cone and _repeatable(producer, huge) and not stays(producer):
                        cone.append(producer)
                for access in member.reads:
                    unstored = any(p.node is access.node and not stays(p) for p in member.producers)
                    sources[access.node] = unstored
                if cost > LONGEST_RECOMPUTED:
                    break
            else:
                for member in cone:
                    sources.pop(member.node, None)
                readers = {home[consumer] for consumer in outside}
                visits = {
                    (home[c], position, a.axes): c.points
                    for c in outside
                    for position, a in enumerate(c.producers[task])
                }
                storing = target.memory_cost(task.nbytes) * (1 + len(readers))
                repeating = cost * sum(visits.values())
                if len(outside) == len(task.consumers):
                    repeating -= task.work
                for node, unstored in sources.items():
                    passes = unstored + sum(node not in loaded[reader] for reader in readers)
                    repeating += passes * target.memory_cost(node.nbytes)
                pair_sized = huge and task.node.size > PAIR_RATIO * sum(node.size for node in sources)
                if repeating < storing or (
                    pair_sized and max(visits.values()) <= RECOMPUTED_TERMS * task.node.size
                ):
                    inlined.update(member.node for member in cone)
                    for reader in readers:
                        loaded[reader].update(sources)
    return inlined


def _repeatable(task: Task, at_any_price: bool) -> bool:
    if task.node.op is REDUCE:
        return folded_terms(task.node) <= (RECOMPUTED_TERMS if at_any_price else 0)
    return task.is_map
