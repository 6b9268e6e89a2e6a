"""Applies the row rule again inside a row: arranges a group's tasks in inner loops.

Tasks that walk an axis together share a loop, and pass values in registers. A value that crosses from
one loop to another needs a local as large as the loops that the two do not share.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from jitgrad.ir.extents import is_short, most, typical
from jitgrad.schedule.grouping import group_tasks
from jitgrad.schedule.lanes import Group, Lanes
from jitgrad.schedule.nest import Layout
from jitgrad.schedule.target import STATIC_EXTENT, Demand, Target
from jitgrad.schedule.tasks import Task, aligned

ROW = -1  # stands for a task's row axes, taken together
LONGEST_ACCUMULATOR = 4096  # along the lanes, inside one row


@dataclass(eq=False)
class Level:
    """One loop. `depth` is 0 for a loop over rows."""

    extent: int
    lanes: bool
    depth: int
    items: list[Level | Task] = field(default_factory=list)
    tasks: list[Task] = field(default_factory=list)  # at any depth


@dataclass(frozen=True)
class Slot:
    """The shape of a local that holds a task's result, or its running total."""

    depth: int  # how many of the task's loops enclose it
    axes: dict[int, int]  # extent by axis of the task, leaving out `lane_axis`
    lane_axis: int | None
    length: int
    layout: Layout

    @property
    def size(self) -> int:
        return math.prod(self.axes.values())


class Tree:
    def __init__(self, group: Group, lanes: Lanes, tile: int) -> None:
        self.group, self.lanes, self.tile = group, lanes, tile
        self.order = {task: [ROW, *self._inner_order(task)] for task in group.row_axes}
        self.path: dict[Task, list[Level]] = {task: [] for task in group.row_axes}
        self.top = self._arrange(list(group.row_axes), 0)
        self.results = {
            task: self._slot(task, depth) for task in self.path if (depth := self._shared(task)) >= 0
        }
        self.totals = {task: self._total(task) for task in self.path if task.combine and not task.scatters}

    def _inner_order(self, task: Task) -> list[int]:
        """Long loops, then the lanes, then short loops that can be unrolled."""

        def rank(axis: int) -> int:
            extent, kept = task.extents[axis], axis in task.kept
            if axis == self.lanes.axis[task]:
                return 1 if kept and extent > LONGEST_ACCUMULATOR and not self.group.accumulates(task) else 3
            if is_short(task.domain[axis], STATIC_EXTENT):
                return 4
            return 0 if kept else 2

        return sorted(self.group.inner_axes(task), key=rank)

    def _loop_of(self, task: Task, depth: int) -> tuple[int, bool]:
        """The extent of the task's loop at this depth, 0 past the last, and whether it has the lanes."""
        along = self.lanes.axis[task]
        if depth == 0:
            return math.prod(self.group.row_shape), along is None and (
                self.lanes.demand.width is None or self.tile > 1
            )
        if depth == len(self.order[task]):
            return 0, False
        axis = self.order[task][depth]
        return task.domain[axis], axis == along

    def _arrange(self, tasks: Sequence[Task], depth: int) -> list[Level | Task]:
        loops = {task: self._loop_of(task, depth) for task in tasks}

        def fusable(producer: Task, consumer: Task) -> bool:
            if depth == 0 or not loops[producer][0]:
                return True
            return aligned(producer, self.order[producer][depth], consumer, self.order[consumer][depth])

        items: list[Level | Task] = []
        for members in group_tasks(tasks, loops, fusable, urgency=lambda loop: (typical(loop[0]), loop[1])):
            extent, lanes = loops[members[0]]
            if not extent:
                items += members
                continue
            level = Level(extent, lanes, depth, tasks=members)
            for task in members:
                self.path[task].append(level)
            level.items = self._arrange(members, depth + 1)
            items.append(level)
        return items

    def _shared(self, task: Task) -> int:
        """How many loops the task shares with all its readers in the group, or -1 if it has none."""
        paths = [self.path[consumer] for consumer in task.consumers if consumer in self.path]
        together = zip(self.path[task], *paths, strict=False)
        return sum(len(set(levels)) == 1 for levels in together) if paths else -1

    def _total(self, task: Task) -> Slot:
        if self.group.accumulates(task):
            return self._slot(task, 0, total=True)
        folded = (
            depth for depth, axis in enumerate(self.order[task]) if axis != ROW and axis not in task.kept
        )
        return self._slot(task, next(folded), total=True)

    def _slot(self, task: Task, depth: int, total: bool = False) -> Slot:
        axes, lane_axis, length = {}, None, 1
        layout = Layout.PER_LANE if any(level.lanes for level in self.path[task][:depth]) else Layout.UNIFORM
        for axis, level in zip(self.order[task][depth:], self.path[task][depth:], strict=True):
            extent = self.tile if axis == ROW else level.extent
            if not (axis in task.kept or (axis == ROW and not total)):
                layout = Layout.TO_FOLD if level.lanes and total else layout
            elif level.lanes:
                lane_axis, length, layout = axis, extent, Layout.ALONG_LANES
            else:
                axes[axis] = extent
        return Slot(depth, axes, lane_axis, length, layout)

    def demand(self) -> Demand:
        """The group's needs, now that its locals are known."""
        slots = [*self.results.items(), *self.totals.items()]
        return self.lanes.demand._replace(
            lane_bytes=sum(_nbytes(task, slot) for task, slot in slots if slot.lane_axis is not None),
            private_bytes=sum(
                _nbytes(task, slot)
                for task, slot in slots
                if slot.lane_axis is None and (slot.axes or not slot.depth)
            ),
        )

    def misfits(self, target: Target) -> list[Task]:
        """The tasks whose results cannot be kept in locals after all."""
        found = [task for task in self.results if target.private_lanes and self._crosses_lanes(task)]
        for along, room in ((True, target.row_bytes), (False, target.private_bytes)):
            sizes = {t: _nbytes(t, s) for t, s in self.results.items() if (s.lane_axis is not None) == along}
            for task in sorted(sizes, key=sizes.__getitem__):
                room -= sizes[task] if sizes[task] > 64 else 0
                found += [task] if room < 0 else []
        return found

    def _crosses_lanes(self, task: Task) -> bool:
        axis = self.results[task].lane_axis
        readers = (consumer for consumer in task.consumers if consumer in self.path)
        return axis is not None and any(
            (theirs := self.lanes.axis[reader]) is None or not aligned(task, axis, reader, theirs)
            for reader in readers
        )


def _nbytes(task: Task, slot: Slot) -> int:
    return most(slot.size * slot.length) * task.node.dtype.itemsize
