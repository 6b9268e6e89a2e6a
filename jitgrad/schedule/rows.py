"""The row rule: which tasks share a parallel loop, and along which of their axes.

The largest task proposes a few choices of row axes. Each choice spreads to its neighbours through the
arrays that they share, labelling axes per use, and the one that saves the most time makes a family. A
family is then cut into groups wherever a task needs a finished accumulator or another row's value.
"""

from __future__ import annotations

import functools
import heapq
import itertools
from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Iterator
from typing import Any

from jitgrad.ir.extents import Extent, most, typical
from jitgrad.ir.node import Node, Shape
from jitgrad.schedule.grouping import group_tasks
from jitgrad.schedule.lanes import Group, choose_lanes, traffic
from jitgrad.schedule.passes import delay_lone_readers
from jitgrad.schedule.target import Target
from jitgrad.schedule.tasks import Access, Task, TaskGraph, aligned, is_tiny

Axes = tuple[int, ...]

SIMILAR_EXTENT = 0.8  # a task may share the rows of one this much shorter, which then skips the last few
LONGEST_NEST = 6000  # in the cost of one point; compilers slow down on longer code
MOST_UNRELATED = 16  # families in one nest; further nests of them tend to have the same code, which is shared
LONGEST_DETOUR = 4  # tasks outside a family, on a path that is followed back into it
MOST_ACCESSES = 2000  # bounds the number of a kernel's arguments


def make_groups(
    graph: TaskGraph, required: Container[Node], barred: Container[Node], target: Target
) -> list[Group]:
    """Groups in running order. A library call is a group of its own. `barred` nodes go through memory."""
    labeller = _Labeller(graph, required, barred, target)
    family: dict[Task, Hashable] = {}
    work: Counter[Hashable] = Counter()
    alike: Counter[Shape] = Counter()
    row_axes: dict[Task, Axes] = {}
    for number, labels in enumerate(labeller.families()):
        name: Hashable = number
        if shape := _flat_shape(labels):
            name, alike[shape] = (shape, alike[shape] // MOST_UNRELATED), alike[shape] + 1
        family.update(dict.fromkeys(labels, name))
        work[name] += sum(task.work for task in labels)
        row_axes.update(labels)

    def load(task: Task) -> float:
        table = most(task.node.nbytes) / target.table_bytes if task.scatters else 0
        return max(task.cost / LONGEST_NEST, (len(task.reads) + 1) / MOST_ACCESSES, table)

    def grouped() -> list[list[Task]]:
        return group_tasks(
            graph.tasks, family, lambda p, c: labeller.fusable(p, c, row_axes), work.__getitem__, load
        )

    if delay_lone_readers(groups := grouped(), family, target):
        groups = grouped()
    return [Group({task: row_axes[task] for task in tasks}) for tasks in groups]


def _flat_shape(labels: dict[Task, Axes]) -> Shape | None:
    """The rows of a family that has no inner loops. Unrelated ones that agree on this may as well be one."""
    shapes = {tuple(task.domain[axis] for axis in axes) for task, axes in labels.items()}
    flat = all(len(axes) == len(task.axes) and not task.index_arrays for task, axes in labels.items())
    return shapes.pop() if flat and len(shapes) == 1 else None


class _Labeller:
    def __init__(
        self, graph: TaskGraph, required: Container[Node], barred: Container[Node], target: Target
    ) -> None:
        self._required, self._barred, self._target = required, barred, target
        self._tasks = graph.tasks
        self._alone: dict[Task, float] = {}  # the time of each at full speed
        self._number = {task: position for position, task in enumerate(graph.tasks)}
        self._free = {task for task in graph.tasks if task.values is not None and not is_tiny(task.domain)}
        self._visitors: dict[Node, list[tuple[Task, Access]]] = defaultdict(list)
        for task in graph.tasks:
            if task in self._free:
                for access in _visits(task):
                    self._visitors[access.node].append((task, access))

    def families(self) -> Iterator[dict[Task, Axes]]:
        for task in self._tasks:
            if task.values is None:
                yield {task: ()}
        yield {task: () for task in self._tasks if task.values is not None and task not in self._free}
        for seed in sorted(self._tasks, key=lambda task: (-task.points, -task.cost)):
            if seed in self._free:
                choices = [
                    self._spread(seed, axes) for axes in row_candidates(seed) if self._allowed(seed, axes)
                ]
                labels = max(choices, key=self._saving) if len(choices) > 1 else choices[0]
                self._free -= labels.keys()
                yield labels

    def fusable(self, producer: Task, consumer: Task, row_axes: dict[Task, Axes]) -> bool:
        if producer.piece or producer.scatters or producer in consumer.after or producer.node in self._barred:
            return False
        for ours, theirs in zip(row_axes[producer], row_axes[consumer], strict=True):
            if not aligned(producer, ours, consumer, theirs):
                return False
        return True

    def _allowed(self, task: Task, axes: Axes) -> bool:
        if len(set(axes)) < len(axes):
            return False
        if task.scatters or task.kept.issuperset(axes):
            return True
        return task.kept.isdisjoint(axes) and most(task.node.nbytes) <= self._target.accumulator_bytes

    def _spread(self, seed: Task, axes: Axes) -> dict[Task, Axes]:
        """Label every task that can be reached, following the largest shared arrays first."""
        extents = [seed.domain[axis] for axis in axes]
        labels: dict[Task, Axes] = {}
        followed: set[tuple[Node, Axes]] = set()
        serial = itertools.count()
        heap = [(0, next(serial), seed, axes)]
        while heap:
            *_, task, axes = heapq.heappop(heap)
            if task in labels:
                continue
            labels[task] = axes
            for access in _visits(task):
                if not all(map(access.axes.__contains__, axes)):
                    continue
                walked = tuple(map(access.axes.index, axes))
                if (access.node, walked) in followed:
                    continue
                followed.add((access.node, walked))
                for other, visit in self._visitors[access.node]:
                    if other in labels or other not in self._free:
                        continue
                    theirs: Any = tuple(map(visit.axes.__getitem__, walked))
                    if None in theirs or not self._allowed(other, theirs):
                        continue
                    if all(map(_are_similar, map(other.domain.__getitem__, theirs), extents)):
                        heapq.heappush(heap, (-min(visit.points, access.points), next(serial), other, theirs))
        return {task: labels[task] for task in sorted(labels, key=self._number.__getitem__)}

    def _saving(self, labels: dict[Task, Axes]) -> float:
        """The time of these tasks run one by one at full speed, less their time as a family."""
        level: dict[Task, int] = {}
        groups: dict[int, dict[Task, Axes]] = defaultdict(dict)

        @functools.cache
        def after(outsider: Task, room: int) -> int:
            """The first level that can read a task of another family, which may wait for this one."""
            if outsider in labels:
                return level[outsider] + 1
            return max((after(p, room - 1) for p in outsider.producers if room), default=0)

        for task, axes in labels.items():
            earlier = (
                level[p] + (not self.fusable(p, task, labels)) if p in labels else after(p, LONGEST_DETOUR)
                for p in task.producers
            )
            level[task] = max(earlier, default=0)
            groups[level[task]][task] = axes
        target = self._target
        for task in labels.keys() - self._alone.keys():
            self._alone[task] = task.work + traffic([*task.reads, task.write], target) + target.nest_cost
        return sum(map(self._alone.__getitem__, labels)) - sum(
            choose_lanes(Group(group), self._required, target).time for group in groups.values()
        )


def _are_similar(a: int, b: int) -> bool:
    if type(gap := a - b) is Extent:
        return False
    return not gap or SIMILAR_EXTENT <= typical(a) / typical(b) <= 1 / SIMILAR_EXTENT


def _visits(task: Task) -> list[Access]:
    return task.reads if task.index_arrays else [task.write, *task.reads]


def row_candidates(task: Task) -> list[Axes]:
    largest = max([*task.reads, task.write], key=lambda access: access.points)
    by_stride = sorted(task.axes, key=lambda axis: -abs(largest.strides.get(axis) or 0))
    found = [order[:count] for order in (task.axes, by_stride) for count in range(len(order), 0, -1)]
    found += [[a for a in task.axes if (a in task.kept) == kept] for kept in (True, False)]
    found += [[axis] for axis in task.axes]
    return [axes for axes in dict.fromkeys(map(tuple, found)) if axes]
