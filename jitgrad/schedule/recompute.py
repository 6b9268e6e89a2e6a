"""Finds values that would cross between groups through memory, but are cheaper to compute again."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from typing import NamedTuple

from jitgrad.ir.extents import typical
from jitgrad.ir.node import Node
from jitgrad.ir.reductions import REDUCE
from jitgrad.schedule.anchors import RECOMPUTED_TERMS, folded_terms
from jitgrad.schedule.lanes import Group
from jitgrad.schedule.target import Target
from jitgrad.schedule.tasks import Task

LONGEST_RECOMPUTED = 2000  # in the cost of one element
# An array this large, and this much larger than its sources, is never stored.
PAIR_BYTES, PAIR_RATIO = 32 << 20, 16


class _Cone(NamedTuple):
    """A task, and the producers that would be computed again with it."""

    tasks: list[Task]
    sources: dict[Node, bool]  # what they read from outside, and whether that is not in memory yet
    cost: float  # of one element


def worth_recomputing(
    groups: Sequence[Group], required: Container[Node], fixed: Container[Node], target: Target
) -> set[Node]:
    """The anchors to inline, none of them `fixed`. One that is `required` is stored as well."""
    home = {task: group for group in groups for task in group.row_axes}
    loaded = {group: {a.node for task in group.row_axes for a in task.reads} for group in groups}
    inlined: set[Node] = set()

    def stays(task: Task) -> bool:
        return task.node not in inlined and home[task].exports(task, required)

    for group in groups:
        for task in group.row_axes:
            outside = [x for x in task.consumers if home[x] is not group and x.values is not None]
            is_stored = task.node in required
            if task.node in fixed or not outside or (is_stored and task.nbytes <= target.cache_bytes):
                continue
            cone = _cone(task, stays)
            if cone is not None and _pays(cone, outside, is_stored, home, loaded, target):
                inlined.update(member.node for member in cone.tasks)
                for reader in {home[consumer] for consumer in outside}:
                    loaded[reader].update(cone.sources)
    return inlined


def _cone(task: Task, stays: Callable[[Task], bool]) -> _Cone | None:
    """What repeating `task` takes, or `None` if that is not possible or far too much."""
    huge = task.nbytes > PAIR_BYTES
    if not _repeatable(task, huge):
        return None
    tasks, cost = [task], 0.0
    sources: dict[Node, bool] = {}
    for member in tasks:
        cost += member.work / task.size
        if cost > LONGEST_RECOMPUTED:
            return None
        for producer in member.producers:
            if producer not in tasks and _repeatable(producer, huge) and not stays(producer):
                tasks.append(producer)
        for access in member.reads:
            sources[access.node] = any(p.node is access.node and not stays(p) for p in member.producers)
    for member in tasks:
        sources.pop(member.node, None)
    return _Cone(tasks, sources, cost)


def _pays(
    cone: _Cone,
    outside: Sequence[Task],
    is_stored: bool,
    home: Mapping[Task, Group],
    loaded: Mapping[Group, set[Node]],
    target: Target,
) -> bool:
    """Whether the readers of the cone's first task `outside` its group had better compute it."""
    task = cone.tasks[0]
    readers = {home[consumer] for consumer in outside}
    visits = {
        (home[consumer], position, access.axes): consumer.points
        for consumer in outside
        for position, access in enumerate(consumer.producers[task])
    }
    storing = target.memory_cost(task.nbytes) * (len(readers) + (not is_stored))
    repeating = cone.cost * sum(visits.values())
    if len(outside) == len(task.consumers) and not is_stored:
        repeating -= task.work
    for node, unstored in cone.sources.items():
        passes = unstored + sum(node not in loaded[reader] for reader in readers)
        repeating += passes * target.memory_cost(typical(node.nbytes))
    if repeating < storing or is_stored:
        return repeating < storing
    pair_sized = task.nbytes > PAIR_BYTES and task.size > PAIR_RATIO * sum(
        typical(x.size) for x in cone.sources
    )
    return pair_sized and max(visits.values()) <= RECOMPUTED_TERMS * task.size


def _repeatable(task: Task, at_any_price: bool) -> bool:
    if task.node.op is REDUCE:
        return folded_terms(task.node) <= (RECOMPUTED_TERMS if at_any_price else 0)
    return task.is_map
