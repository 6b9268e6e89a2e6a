"""The nests of one group: copies into a better layout, the main loop, and sums of partial results."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Container, Mapping, MutableMapping

from jitgrad.ir.leaves import variable
from jitgrad.ir.node import Node, Shape, Source, at_source
from jitgrad.ir.reductions import reduce
from jitgrad.schedule.elements import copy_of
from jitgrad.schedule.indices import ALWAYS, counter
from jitgrad.schedule.lanes import Group, choose_lanes, repackable
from jitgrad.schedule.lowering import Lowering
from jitgrad.schedule.memory import Array, allocate, squeezed
from jitgrad.schedule.nest import Body, Let, Loop, Nest, Statement, Store, loaded
from jitgrad.schedule.padding import Padding
from jitgrad.schedule.rows import row_candidates
from jitgrad.schedule.target import Demand, Target
from jitgrad.schedule.tasks import Analyser, Task, TaskGraph
from jitgrad.schedule.tree import Tree

AFTER_A_STEP = "it follows a loop or a library call"

Homes = MutableMapping[Node, Array]


def make_tree(group: Group, required: Container[Node], target: Target, serial: int | None = None) -> Tree:
    lanes = choose_lanes(group, required, target, serial)
    return Tree(group, lanes, target.spread(lanes.demand).tile)


def make_nests(
    tree: Tree,
    graph: TaskGraph,
    homes: Homes,
    required: Container[Node],
    target: Target,
    repeats: int = 1,
    unrolls: bool = True,
) -> list[Nest]:
    copies: list[Nest] = []
    repacked: Homes = {}
    for node, axis in _strided_along_lanes(tree).items():
        repacked[node] = allocate(node.shape, node.dtype, sorted(range(node.ndim), key=axis.__eq__))
        source = variable(node.shape, node.dtype)
        copies += _side_nests({copy_of(source): (homes[node], repacked[node])}, target)
    main = Lowering(
        tree, graph, ChainMap(repacked, homes) if repacked else homes, required, target, repeats, unrolls
    )
    if copies:
        main.nest.reason = "it reads a copy that is laid out along its lanes"
    return [*copies, main.nest, *_add_up(main.partials, homes, target)]


def scalar_nest(
    values: Mapping[Node, Node], target: Target, summary: str, source: Source | None = None
) -> Nest:
    """Computes all the values, and then stores each at its key, which is a `LOAD`."""
    statements: list[Statement] = [*map(Let, values.values())]
    statements += [Store(place, value, None, ALWAYS) for place, value in values.items()]
    once = Loop(1, 1, True, Body(counter("row", 1), statements), None, over_rows=True)
    mapping, writes = (
        target.spread(Demand(1, None, 8, 1, 1, 0, 0, 0, 0)),
        dict.fromkeys(x.attrs for x in values),
    )
    return Nest(
        [once],
        mapping,
        counter("worker", 1),
        loaded(statements),
        [*writes],
        summary,
        [source] if source else [],
        has_rows=False,
        reason=AFTER_A_STEP,
    )


def _strided_along_lanes(tree: Tree) -> dict[Node, int]:
    """The arrays that every row reads, each with the axis that should be contiguous but is not."""
    return {
        access.node: access.axes.index(along)
        for task, along in tree.lanes.axis.items()
        if along is not None
        for access in tree.group.imports(task)
        if along in access.axes and access.strides.get(along) != 1 and repackable(tree.group, task, access)
    }


def _add_up(partials: dict[Task, Array], homes: Homes, target: Target) -> list[Nest]:
    by_shape: dict[Shape, dict[Node, tuple[Array, Array]]] = {}
    for task in sorted(partials, key=lambda task: -task.size):
        assert task.combine
        source, result = squeezed(partials[task]), squeezed(homes[task.node])
        with at_source(task.node.source):
            total = reduce(task.combine, variable(source.shape, source.dtype), [0])
        by_shape.setdefault(result.shape, {})[total] = source, result
    nests = []
    for totals in by_shape.values():
        nests += _side_nests(totals, target, over_workers=not target.private_lanes)
    for nest in nests:
        nest.reason = "it adds up what all the workers accumulated"
    return nests


def _side_nests(
    jobs: dict[Node, tuple[Array, Array]], target: Target, over_workers: bool = False
) -> list[Nest]:
    """Nests for nodes of one operand, given where that operand is and where the result goes.

    Sums `over_workers` take those in a plain loop, so that their number does not change the code.
    """
    homes = {
        n: array
        for node, arrays in jobs.items()
        for n, array in zip((node.args[0], node), arrays, strict=True)
    }
    graph = TaskGraph(
        list(jobs), dict.fromkeys(jobs, ()), set(homes), Analyser(homes, set()), {}, {}, Padding((), (), ())
    )
    first = graph.tasks[0]
    choices = [axes for axes in row_candidates(first) if first.kept.issuperset(axes) or not first.kept]
    if over_workers and not first.kept:
        choices = [()]
    groups = [Group(dict.fromkeys(graph.tasks, axes)) for axes in choices]
    serial = 0 if over_workers else None
    best = min(groups, key=lambda group: choose_lanes(group, jobs, target, serial).time)
    tree = make_tree(best, jobs, target, serial)
    return make_nests(tree, graph, homes, jobs, target, unrolls=not over_workers)
