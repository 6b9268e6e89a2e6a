"""The scheduler's driver: graph in, plan out."""

from __future__ import annotations

from collections.abc import Sequence

from jitgrad.ir.graph import Graph
from jitgrad.ir.library import result
from jitgrad.ir.node import Node
from jitgrad.schedule.anchors import choose_anchors, count_uses
from jitgrad.schedule.elements import contractible
from jitgrad.schedule.lanes import Group
from jitgrad.schedule.memory import Storage, pack
from jitgrad.schedule.nest import Nest
from jitgrad.schedule.plan import Kernel, LibraryCall, Plan
from jitgrad.schedule.prepare import prepare
from jitgrad.schedule.recompute import worth_recomputing
from jitgrad.schedule.residence import Residence
from jitgrad.schedule.rows import make_groups
from jitgrad.schedule.staging import make_nests, make_tree
from jitgrad.schedule.target import Target
from jitgrad.schedule.tasks import Task, TaskGraph
from jitgrad.schedule.tree import Tree

INLINING_ROUNDS = 4
KERNEL_ARRAYS = 100  # small nests share a kernel until it has this many arguments


def schedule(graph: Graph, strides: Sequence[tuple[int, ...]], target: Target) -> Plan:
    """Plan `graph` for inputs with these strides, in elements."""
    residence = Residence(graph.inputs, strides, prepare(graph, target))
    tasks, stages = _fuse(residence, target)
    steps: list[Nest | LibraryCall] = []
    previous: Group | None = None
    for stage in stages:
        if isinstance(stage, Task):
            steps.append(_library_call(stage.node, residence))
            previous = None
            continue
        for task in stage.group.row_axes:
            if stage.group.exports(task, residence.required):
                residence.home(task.node)
        nests = make_nests(stage, tasks, residence.homes, residence.required, target)
        nests[0].reason = _why_apart(previous, stage.group)
        steps += nests
        previous = stage.group

    inputs, outputs = [residence.homes[node] for node in graph.inputs], residence.outputs
    placed = {array.storage for array in (*inputs, *outputs)} | residence.constants.keys()
    lifetimes: dict[Storage, tuple[int, int]] = {}
    for time, step in enumerate(steps):
        for storage in (*step.reads, *step.writes):
            if storage not in placed:
                lifetimes[storage] = lifetimes.get(storage, (time, time))[0], time
    status = outputs.pop() if graph.checks else None
    return Plan(
        tuple(inputs), tuple(outputs), status, residence.constants, *pack(lifetimes), _into_kernels(steps)
    )


def _fuse(residence: Residence, target: Target) -> tuple[TaskGraph, list[Tree | Task]]:
    """Group the tasks, and again with what that shows is better recomputed or does not fit in locals."""
    order, required = residence.order, set(residence.required)
    uses, loose = count_uses(order), contractible(order)
    inlined: set[Node] = set()
    barred: set[Node] = set()
    rounds = 0
    while True:
        rounds += 1
        anchors = choose_anchors(order, uses, residence.given, required, inlined)
        graph = TaskGraph(order, anchors, residence.given, residence.homes, loose)
        groups = make_groups(graph, required, barred, target)
        if rounds <= INLINING_ROUNDS and (cheap := worth_recomputing(groups, required, target)):
            inlined |= cheap
            continue
        stages = [_call_in(group) or make_tree(group, required, target) for group in groups]
        misfits = [task for stage in stages if isinstance(stage, Tree) for task in stage.misfits(target)]
        if not misfits:
            return graph, stages
        for task in misfits:
            can_inline = task.is_map and task.node not in required and rounds <= 2 * INLINING_ROUNDS
            (inlined if can_inline else barred).add(task.node)


def _call_in(group: Group) -> Task | None:
    task = next(iter(group.row_axes))
    return task if task.values is None else None


def _library_call(node: Node, residence: Residence) -> LibraryCall:
    results = (residence.home(result(node, index)) for index in range(len(node.attrs.results)))
    return LibraryCall(node.attrs, tuple(map(residence.operand, node.args)), tuple(results))


def _why_apart(earlier: Group | None, later: Group) -> str:
    if earlier is None:
        return "a library call lies between"
    needed = [p for task in later.row_axes for p in task.producers if p in earlier.row_axes]
    if not needed:
        return "it runs over other rows" if earlier.rows != later.rows else "the two share no rows of data"
    producer = max(needed, key=earlier.accumulates)
    place = f" from {producer.node.source}" if producer.node.source else ""
    if earlier.accumulates(producer):
        return f"it needs the finished {producer.node.op.name}{place}"
    return f"it reads other rows of the {producer.node.op.name}{place}"


def _into_kernels(steps: Sequence[Nest | LibraryCall]) -> list[Kernel | LibraryCall]:
    """Runs of nests that have one worker each share a kernel."""
    merged: list[Kernel | LibraryCall] = []
    arrays = 0
    for step in steps:
        last = merged[-1] if merged else None
        arrays += len(step.reads) + len(step.writes)
        if isinstance(step, LibraryCall):
            merged.append(step)
        elif isinstance(last, Kernel) and _can_follow(last.nests[0], step) and arrays <= KERNEL_ARRAYS:
            last.nests.append(step)
            continue
        else:
            merged.append(Kernel([step]))
            arrays = len(step.reads) + len(step.writes)
        if isinstance(last, Kernel):
            last.reason = (
                step.reason if isinstance(step, Nest) else f"{step.invocation.routine.name} is a library call"
            )
    return merged


def _can_follow(first: Nest, second: Nest) -> bool:
    return (
        first.mapping.workers == second.mapping.workers == 1
        and first.mapping.threads == second.mapping.threads
    )
