"""Groups a block's tasks, and again with what that shows is better recomputed or does not fit in locals."""

from __future__ import annotations

from jitgrad.ir.node import Node
from jitgrad.schedule.anchors import choose_anchors, count_uses
from jitgrad.schedule.elements import fusable_products
from jitgrad.schedule.lanes import Group
from jitgrad.schedule.recompute import worth_recomputing
from jitgrad.schedule.residence import Residence
from jitgrad.schedule.rows import make_groups
from jitgrad.schedule.staging import AFTER_A_STEP, make_tree
from jitgrad.schedule.target import Target
from jitgrad.schedule.tasks import Analyser, Task, TaskGraph
from jitgrad.schedule.tree import Tree

INLINING_ROUNDS = 4
LONG_GRAPH = 2000  # nodes; beyond this, compile time matters more than the later rounds


def fuse(residence: Residence, target: Target, exact: bool) -> tuple[TaskGraph, list[Tree | Task]]:
    """The stages of a block in running order: loop trees, and the tasks of library calls and loops.

    With `exact`, the outputs are not the program's, so what later happens to them is unknown.
    """
    order, required, overwrites = residence.order, set(residence.required), residence.overwrites
    uses, analyser = count_uses(order), Analyser(residence.homes, set() if exact else fusable_products(order))
    inlined: set[Node] = set()
    barred: set[Node] = set()
    inlining_rounds = INLINING_ROUNDS if len(order) <= LONG_GRAPH else 1
    # What these were made of may be overwritten before their readers run.
    fixed = required if overwrites.base else residence.outputs
    rounds = 0
    while True:
        rounds += 1
        anchors = choose_anchors(order, uses, residence.given, required, inlined, target)
        kept = residence.given | (anchors.keys() - inlined.intersection(required))
        graph = TaskGraph(
            order, anchors, kept, analyser, overwrites.base, overwrites.waits, residence.padding
        )
        groups = make_groups(graph, required, barred, target)
        if rounds <= inlining_rounds and (cheap := worth_recomputing(groups, required, fixed, target)):
            inlined |= cheap
            continue
        stages = [_opaque(group) or make_tree(group, required, target) for group in groups]
        misfits = [task for stage in stages if isinstance(stage, Tree) for task in stage.misfits(target)]
        if not misfits:
            return graph, stages
        for task in misfits:
            can_inline = task.is_map and task.node not in required and rounds <= 2 * INLINING_ROUNDS
            (inlined if can_inline else barred).add(task.node)


def _opaque(group: Group) -> Task | None:
    task = next(iter(group.row_axes))
    return task if task.values is None else None


def why_apart(earlier: Group | None, later: Group) -> str:
    if earlier is None:
        return AFTER_A_STEP
    needed = [p for task in later.row_axes for p in task.producers if p in earlier.row_axes]
    if not needed:
        return "it runs over other rows" if earlier.rows != later.rows else "the two share no rows of data"
    producer = max(needed, key=earlier.accumulates)
    place = f" from {producer.node.source}" if producer.node.source else ""
    if earlier.accumulates(producer):
        return f"it needs the finished {producer.node.op.name}{place}"
    return f"it reads other rows of the {producer.node.op.name}{place}"
