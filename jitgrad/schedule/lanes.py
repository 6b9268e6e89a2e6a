"""The cost model: which way the lanes of a group run, and how long the group would then take.

Nothing here affects what is computed, only how fast.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from jitgrad.ir.extents import typical
from jitgrad.ir.node import Node, Shape
from jitgrad.schedule.target import STATIC_EXTENT, Demand, Mapping, Target, ceil_div
from jitgrad.schedule.tasks import Access, Task

NARROWEST = 5  # lanes never run along a shorter axis
NEAR_STRIDE = 16  # up to here, an access that is not contiguous along the lanes costs about its stride
GATHER_COST = 32  # per element, of any other
FOLLOWED_STREAMS = 64  # a prefetcher keeps up with this many
CACHE_LINE, KEPT_LINES = 64, 512  # a walk down a column of more lines loses each before its neighbour's turn
SHARED_BYTES = 256 << 10  # an array this large is slow to hand from one core to another
LINE_COST = 100  # of fetching a line again for one element
REPACKED_ROWS = 64  # an array that at least this many rows read in full is worth copying into a better layout


@dataclass(eq=False)
class Group:
    """Tasks that share one loop over rows. `row_axes` are each task's axes that make up the row number."""

    row_axes: dict[Task, tuple[int, ...]]

    def __post_init__(self) -> None:
        domains = dict.fromkeys((task.domain, axes) for task, axes in self.row_axes.items())
        extents = ([domain[axis] for axis in axes] for domain, axes in domains)
        self.row_shape: Shape = tuple(map(max, zip(*extents, strict=True)))
        self.rows = typical(math.prod(self.row_shape))  # for the cost model
        # The tasks whose results need every row.
        self.accumulating = {
            x for x, axes in self.row_axes.items() if x.scatters or not x.kept.issuperset(axes)
        }

    def inner_axes(self, task: Task) -> list[int]:
        axes = self.row_axes[task]
        return [axis for axis in task.axes if axis not in axes] if len(axes) < len(task.axes) else []

    def accumulates(self, task: Task) -> bool:
        return task in self.accumulating

    def exports(self, task: Task, required: Container[Node]) -> bool:
        """Whether the task's result goes to memory."""
        if task in self.accumulating:  # even with no reader left, its workers need somewhere to write
            return True
        return task.node in required or task.piece or not all(map(self.row_axes.__contains__, task.consumers))

    def imports(self, task: Task) -> list[Access]:
        local = {producer.node for producer in task.producers if producer in self.row_axes}
        return [access for access in task.reads if access.node not in local] if local else task.reads


class Lanes(NamedTuple):
    """The axis that each task's lanes run along. With none, they run across rows, if at all."""

    axis: dict[Task, int | None]
    demand: Demand
    time: float


def traffic(accesses: Sequence[Access], target: Target) -> float:
    touched: dict[Node, int] = {}
    for access in accesses:
        count = touched.get(access.node, 0) + access.points
        touched[access.node] = count if count < access.size else access.size
    return sum([target.memory_cost(count * node.dtype.itemsize) for node, count in touched.items()])


def choose_lanes(group: Group, required: Container[Node], target: Target, serial: int | None = None) -> Lanes:
    """The lanes are not fitted to the tasks' axis `serial`."""
    accesses = {
        task: [*group.imports(task), *([task.write] if _writes_as_it_goes(group, task, required) else [])]
        for task in group.row_axes
    }
    memory = traffic([*itertools.chain.from_iterable(accesses.values())], target)
    widths = {
        task.extents[axis] for task in group.row_axes for axis in group.inner_axes(task) if axis != serial
    }
    choices = [None, *sorted(width for width in widths if width >= NARROWEST and group.row_shape)]
    return min((_estimate(group, width, accesses, memory, target) for width in choices), key=lambda x: x.time)


def _writes_as_it_goes(group: Group, task: Task, required: Container[Node]) -> bool:
    return task.scatters or (not group.accumulates(task) and group.exports(task, required))


def _estimate(
    group: Group, width: int | None, accesses: dict[Task, list[Access]], memory: float, target: Target
) -> Lanes:
    axis = {task: _lane_axis(group, task, width, accesses[task]) for task in group.row_axes}
    crosses = width is not None and any(
        _crosses(group, task, along, x, target) for task, along in axis.items() for x in accesses[task]
    )
    demand = _demand(group, width, axis, memory)._replace(crosses=crosses)
    mapping = target.spread(demand)
    team = mapping.lanes // mapping.vector
    time = memory
    for task, along in axis.items():
        work = task.work_within([*group.row_axes[task], *([] if along is None else [along])])
        if along is None and width and mapping.tile == 1:
            time += work * (team if target.private_lanes else mapping.lanes)
            continue
        extent = group.rows if along is None else task.extents[along]
        time += work * ceil_div(extent, mapping.lanes) * mapping.lanes / extent
        varied = [x for x in accesses[task] if x.strides]  # one element for all points costs nothing
        time += sum([x.points * _access_cost(group, task, along, x) for x in varied])
        if task.combine and not task.scatters:
            time += task.size * _fold_cost(group, task, along, mapping, target)
        if not target.private_lanes:
            time += sum([x.points * _jump_cost(group, task, along, x, target) for x in varied])
        if along is not None:
            time += task.points / extent * mapping.lanes  # starting and finishing the lane loop
    partials = target.memory_cost(2 * mapping.workers * demand.partial_bytes) if mapping.workers > 1 else 0
    return Lanes(axis, demand, time / mapping.efficiency + partials + target.nest_cost)


def _crosses(group: Group, task: Task, along: int | None, access: Access, target: Target) -> bool:
    if along is None or access.nbytes <= target.cache_bytes or not group.row_axes[task]:
        return False
    strides = access.strides
    return strides.get(group.row_axes[task][-1]) == 1 and abs(strides.get(along) or 0) > NEAR_STRIDE


def _fold_cost(group: Group, task: Task, along: int | None, mapping: Mapping, target: Target) -> int:
    """Of combining the copies of one element of a task's result that lanes and teams have accumulated."""
    team = mapping.lanes // mapping.vector if target.private_lanes else mapping.lanes
    across_rows = group.accumulates(task)
    copies = team if along not in task.kept and (along is not None or across_rows) else 1
    copies *= mapping.teams if across_rows else 1
    return 2 * copies * (copies - 1).bit_length() * (mapping.workers if across_rows else 1)


def _jump_cost(group: Group, task: Task, along: int | None, access: Access, target: Target) -> float:
    """Per element, when the lanes leave each cache line for one of many distant ones."""
    if along is not None:
        is_cached = access.nbytes <= target.cache_bytes or repackable(group, task, access)
        return _sharing_cost(group, task, access) if is_cached else _stride_cost(group, task, along, access)
    if access.points <= FOLLOWED_STREAMS or access.strides.keys().isdisjoint(group.row_axes[task]):
        return 0
    far = [a for a in group.inner_axes(task) if abs(access.strides.get(a) or 0) > STATIC_EXTENT]
    if math.prod(map(task.extents.__getitem__, far)) <= FOLLOWED_STREAMS:
        return 0
    return 2 * target.memory_cost(access.nbytes) / access.size


def _sharing_cost(group: Group, task: Task, access: Access) -> int:
    """Per element of a cached array. The steps around this one give each core a run of its first axis."""
    if access.nbytes < SHARED_BYTES or access.strides.keys().isdisjoint(group.row_axes[task]):
        return 0
    return int(access.axes[0] not in group.row_axes[task])


def _stride_cost(group: Group, task: Task, along: int, access: Access) -> float:
    """Per element of a large array that the lanes walk down a column, or that a row visits in short runs."""
    strides = {axis: abs(stride or 0) for axis, stride in access.strides.items()}
    if strides.get(along, 0) * access.node.dtype.itemsize >= CACHE_LINE:
        return LINE_COST if task.extents[along] > KEPT_LINES else 0
    run = min((strides[axis] for axis in group.row_axes[task] if strides.get(axis)), default=0)
    visits = math.prod(task.extents[axis] for axis in group.inner_axes(task) if strides.get(axis, 0) > run)
    return 2 * LINE_COST / max(run, NEAR_STRIDE) if run and visits > FOLLOWED_STREAMS else 0


def _lane_axis(group: Group, task: Task, width: int | None, accesses: list[Access]) -> int | None:
    if width is None:
        return None
    inner = group.inner_axes(task)[::-1]
    fitting = [a for a in inner if task.extents[a] == width]
    if not fitting:
        fitting = [a for a in inner if task.extents[a] > STATIC_EXTENT]
    if len(fitting) < 2:
        return fitting[0] if fitting else None
    return min(
        fitting, key=lambda a: sum(x.points * _access_cost(group, task, a, x) for x in accesses), default=None
    )


def _access_cost(group: Group, task: Task, along: int | None, access: Access) -> int:
    row_axes = group.row_axes[task]
    if along is None and len(row_axes) < 2:
        stride = access.strides.get(row_axes[0], 0) if row_axes else 0
    elif along is None:
        strides = [access.strides.get(axis, 0) for axis in row_axes]
        stride = strides[-1]
        for outer, inner, extent in zip(
            strides, strides[1:], map(typical, group.row_shape[1:]), strict=False
        ):
            if inner is None or outer != inner * extent or task.has_edges:
                return 2 * GATHER_COST  # it divides the row number, too
    else:
        stride = access.strides.get(along, 0)
        if stride not in (None, 0, 1) and repackable(group, task, access):
            return 0
    if stride in (0, 1):
        return 0
    return 1 + abs(stride) if stride and abs(stride) <= NEAR_STRIDE else GATHER_COST


def repackable(group: Group, task: Task, access: Access) -> bool:
    in_every_row = access is not task.write and access.strides.keys().isdisjoint(group.row_axes[task])
    return in_every_row and group.rows >= REPACKED_ROWS and access.size <= 16 * access.points


def _demand(group: Group, width: int | None, axis: dict[Task, int | None], memory: float) -> Demand:
    """The group's needs, counting only accumulators among its locals: the rest depend on its loop tree."""
    lane_bytes = private_bytes = table_bytes = 0
    for task, along in axis.items():
        if task.scatters:
            table_bytes += task.nbytes
        elif group.accumulates(task) and along in task.kept:
            lane_bytes += task.nbytes
        elif group.accumulates(task):
            private_bytes += task.nbytes
    floats = [task.values for task in axis if task.values is not None and task.values.dtype.kind == "f"]
    itemsize = max(floats, key=lambda values: typical(values.size)).dtype.itemsize if floats else 8
    work = sum(task.work * task.share for task in axis) + memory * max(task.share for task in axis)
    row_work = sum(task.work for task, along in axis.items() if along is None)
    partial_bytes = lane_bytes + private_bytes + table_bytes
    return Demand(
        group.rows, width, itemsize, work, row_work, lane_bytes, private_bytes, partial_bytes, table_bytes
    )
