"""Turns the loop tree of a group into the statements of a nest."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Container, Hashable, Mapping
from typing import NamedTuple

import numpy as np

from jitgrad.ir.arithmetic import add, cast
from jitgrad.ir.extents import is_short, most, same, typical
from jitgrad.ir.leaves import constant
from jitgrad.ir.node import DType, Node, intern
from jitgrad.ir.reductions import identity
from jitgrad.schedule import indices, nest
from jitgrad.schedule.elements import Elements, Point, through
from jitgrad.schedule.indices import ALWAYS, Index, both
from jitgrad.schedule.loops import InRow, Loops
from jitgrad.schedule.memory import Array, Storage, allocate, complex_part, dense_strides, part_dtype
from jitgrad.schedule.nest import (
    FOLD,
    Body,
    Declare,
    Layout,
    Let,
    Local,
    Loop,
    Merge,
    Nest,
    Statement,
    Store,
)
from jitgrad.schedule.target import STATIC_EXTENT, Target
from jitgrad.schedule.tasks import Task, TaskGraph
from jitgrad.schedule.tree import ROW, Level, Slot, Tree

Position = dict[int, Index]  # by axis of a task

# How many float32 terms one accumulator may add in sequence before it is widened to float64. NumPy sums
# along the last axis pairwise, but down columns term by term, so column sums are given more room.
FLOAT32_TERMS, FLOAT32_COLUMN_TERMS = 32, 1024
FOLD_COST = 12  # the length of the code that folds a vector and stores the result


class Held(NamedTuple):
    """A slot, as declared by the statement being built."""

    slot: Slot
    memory: Local

    def at(self, position: Position) -> Node:
        axes, along = self.slot.axes, self.slot.lane_axis
        offset = (
            indices.flatten([*map(position.__getitem__, axes)], dense_strides((*axes.values(),)))
            if axes
            else 0
        )
        return nest.local(self.memory, offset, 0 if along is None else position[along])


class Lowering:
    """Builds `nest`. With several workers, `partials` holds what each accumulated, as [workers, ...]."""

    def __init__(
        self,
        tree: Tree,
        graph: TaskGraph,
        homes: Mapping[Node, Array],
        required: Container[Node],
        target: Target,
        repeats: int,
        unrolls: bool,
    ) -> None:
        self._tree, self._group, self._homes, self._target = tree, tree.group, homes, target
        self._mapping = target.spread(tree.demand()._replace(repeats=repeats))._replace(tile=tree.tile)
        self._loops = Loops(self._mapping, target, unrolls, any(task.has_edges for task in tree.path))
        self._graph = graph
        self._writer = {task.node: task for task in tree.results}
        self._exported = {task for task in tree.path if tree.group.exports(task, required)}
        self._worker = self._loops.counter(self._mapping.workers)
        self._open: list[Index] = []  # the counters of the loops around the statement being built
        self._in_tile: Index = 0
        self._rows_seen: dict[Hashable, tuple[Point, Node]] = {}
        self._scalars: dict[Task, Node] = {}
        self._results: dict[Task, Held] = {}
        self._totals: dict[Task, Held] = {}
        self._tables: dict[Task, Local] = {}
        self.partials: dict[Task, Array] = {}
        self.nest = self._build()

    def _build(self) -> Nest:
        accumulated = [task for task in self._tree.path if self._group.accumulates(task)]
        statements: list[Statement] = [self._start_accumulator(task) for task in accumulated]
        statements.append(self._rows())
        for task in accumulated:
            assert task.combine
            statements.append(Merge(self._tables.get(task) or self._totals[task].memory, task.combine))
            statements += [] if task.scatters else self._finish_total(task, {})
        reads = nest.loaded(statements)
        writes = [
            (self.partials.get(task) or self._homes[task.node]).storage
            for task in self._tree.path
            if task in self._exported
        ]
        built = Nest(
            statements,
            self._mapping,
            self._worker,
            reads,
            list(dict.fromkeys(writes)),
            self._summary(),
            self._graph.sources_of(self._tree.path),
        )
        built.work, built.accumulates = int(self._tree.lanes.demand.work), bool(accumulated)
        built.has_rows = bool(self._group.row_shape or accumulated)
        built.keeps_to_its_row = not accumulated and self._rows_keep_apart(writes)
        return built

    def _rows_keep_apart(self, written: Container[Storage]) -> bool:
        """Whether all accesses to each storage that is written step through it alike from row to row."""
        walks: dict[Storage, Hashable] = {}
        for task, axes in self._group.row_axes.items():
            for access in [*self._group.imports(task), *([task.write] if task in self._exported else [])]:
                if (storage := self._homes[access.node].storage) in written:
                    strides = list(zip(self._homes[access.node].strides, access.axes, strict=True))
                    walk = tuple((access.strides.get(a), *(n for n, b in strides if b == a)) for a in axes)
                    plain = all(a in access.axes and access.follows(a, access.axes.index(a)) for a in axes)
                    if not plain or not same(walks.setdefault(storage, walk), walk):
                        return False
        return True

    def _summary(self) -> str:
        width, workers = self._tree.lanes.demand.width, self._mapping.workers
        if not self._group.row_shape:
            return "straight-line code"
        direction = f"along an axis of {width}" if width else "across rows"
        return f"{self._group.rows} rows, {self._mapping.lanes} lanes {direction}, {workers} workers"

    # Loops

    def _rows(self) -> Loop:
        rows, tile, levels = math.prod(self._group.row_shape), self._tree.tile, self._tree.top
        if tile == 1:
            (level,) = levels
            assert isinstance(level, Level)
            return self._loops.loop(rows, level.lanes, self._body(level), over_rows=True)
        first = self._loops.counter(rows)
        statements = self._declare_results(list(self._tree.path))
        for level in levels:
            assert isinstance(level, Level)
            loop = self._loops.loop(rows, level.lanes, self._body(level, first))
            statements.append(loop._replace(start=first, tile=tile))
        return Loop(rows, tile, False, Body(first, statements), None, over_rows=True)

    def _body(self, level: Level, first_row: Node | None = None) -> Callable[[Index], list[Statement]]:
        def build(index: Index) -> list[Statement]:
            if first_row:
                self._in_tile = indices.affine(0, [(index, 1), (first_row, -1)])
            self._open.append(index)
            statements = self._declare_results(level.tasks)
            for item in level.items:
                statements += self._inner_loop(item) if isinstance(item, Level) else self._compute(item)
            self._open.pop()
            return statements

        return build

    def _inner_loop(self, level: Level) -> list[Statement]:
        totals = self._tree.totals
        summed = [task for task in level.tasks if task in totals and totals[task].depth == level.depth]
        statements: list[Statement] = [self._start_total(task) for task in summed]
        build, row = self._body(level), self._open[0]

        def as_row(same_row: Index, index: Index) -> list[Statement]:
            self._open[0] = same_row
            built, self._open[0] = build(index), row
            return built

        statements += self._loops.inner(level.extent, level.lanes, _cost(level), build, InRow(row, as_row))
        for task in summed:
            statements += self._finish_total(task, self._position(task))
        return statements

    # Tasks

    def _position(self, task: Task) -> Position:
        """Where the open loops put a task. A task with fewer rows than the group repeats one."""
        position = dict(zip(self._tree.order[task], self._open, strict=False))
        position[ROW] = self._in_tile
        position.update(zip(self._group.row_axes[task], self._row(task)[0], strict=True))
        return position

    def _has_this_row(self, task: Task) -> Node:
        return self._row(task)[1]

    def _row(self, task: Task) -> tuple[Point, Node]:
        """The present row's place along the task's row axes, and whether the task has that row."""
        key = self._open[0], (*map(task.domain.__getitem__, self._group.row_axes[task]),)
        if key not in self._rows_seen:
            digits, extents = indices.unravel(key[0], self._group.row_shape), key[1]
            guard = functools.reduce(both, map(indices.within, digits, extents), ALWAYS)
            self._rows_seen[key] = tuple(map(indices.clamp, digits, extents)), guard
        return self._rows_seen[key]

    def _elements(self, task: Task) -> Elements:
        return Elements(self._graph.kept, self._graph.fusable, functools.partial(self._read, task))

    def _compute(self, task: Task) -> list[Statement]:
        position = self._position(task)
        value, place, valid = task.evaluate(self._elements(task), _point(task, position))
        guard = both(valid, self._has_this_row(task))
        if task.scatters:
            entry = nest.local(self._tables[task], indices.flatten(place, dense_strides(task.node.shape)))
            return [Store(entry, value, task.combine, guard)]
        if task.index_arrays:
            return [Store(nest.load(self._homes[task.node], place), value, None, guard)]
        if task.combine:
            return [Store(self._totals[task].at(position), value, task.combine, guard)]
        return self._deliver(task, position, value)

    def _deliver(self, task: Task, position: Position, value: Node) -> list[Statement]:
        """Hand one finished element to the task's readers."""
        statements: list[Statement] = []
        place = through(task.window, _point(task, position))
        if task in self.partials:
            return [Store(nest.load(self.partials[task], (self._worker, *place)), value, None, ALWAYS)]
        needed = self._elements(task).at(task.needed, place) if task.needed and self._open else ALWAYS
        if task in self._results:
            statements.append(
                Store(self._results[task].at(position), cast(value, task.node.dtype), None, needed)
            )
        elif task in self._tree.results:
            self._scalars[task] = cast(value, task.node.dtype)
            statements.append(Let(self._scalars[task]))
        if task in self._exported:
            home = complex_part(self._homes[task.node], task.part)
            guard = both(needed, self._has_this_row(task)) if self._open else ALWAYS
            statements.append(Store(nest.load(home, place), cast(value, home.dtype), None, guard))
        return statements

    def _read(self, reader: Task, node: Node, point: Point, part: int | None) -> Node:
        if node not in reader.read_nodes:
            # Never selected: the task's own axes showed that, though a merged row number hides it.
            return constant(0, part_dtype(node.dtype, part))
        task = self._writer.get(node)
        if task is None:
            return nest.ranged(nest.load(complex_part(self._homes[node], part), point), self._homes[node])
        if task not in self._results:
            return self._scalars[task]
        position = {
            walk.axis: index for walk, index in zip(task.window, point, strict=True) if walk.axis is not None
        }
        return self._results[task].at(position | {ROW: self._in_tile})

    # Locals

    def _declare_results(self, tasks: list[Task]) -> list[Statement]:
        statements: list[Statement] = []
        for task in tasks:
            slot = self._tree.results.get(task)
            if slot and slot.depth == len(self._open) and (slot.axes or slot.lane_axis is not None):
                self._results[task] = _held(slot, task.node.dtype)
                statements.append(Declare(self._results[task].memory, None))
        return statements

    def _start_total(self, task: Task) -> Declare:
        slot, dtype = self._tree.totals[task], self._total_dtype(task)
        self._totals[task] = _held(slot, dtype)
        return _start(self._totals[task].memory, task)

    def _total_dtype(self, task: Task) -> DType:
        layout, mapping = self._tree.totals[task].layout, self._mapping
        sharers = mapping.lanes if layout is Layout.TO_FOLD else 1
        sharers *= mapping.workers * mapping.teams if self._group.accumulates(task) else 1
        is_column_sum = task.size > 16 and self._group.accumulates(task)
        limit = FLOAT32_COLUMN_TERMS if is_column_sum else FLOAT32_TERMS
        long_sum = (
            task.combine is add
            and most(math.prod(task.domain[a] for a in task.axes if a not in task.kept)) / sharers > limit
        )
        return np.dtype(np.float64) if long_sum and task.node.dtype == np.float32 else task.node.dtype

    def _start_accumulator(self, task: Task) -> Declare:
        home = self._homes[task.node]
        if self._mapping.workers > 1:
            home = self.partials[task] = self._allocate_partials(task)
        if not task.scatters:
            return self._start_total(task)
        workers = self._mapping.workers
        strides = (home.strides[0], home.strides[-1]) if workers > 1 else (0, 1)
        flat = home._replace(shape=(workers, task.node.size), strides=strides)
        self._tables[task] = Local(home.dtype, task.node.size, Layout.TABLE, home=flat)
        return _start(self._tables[task], task)

    def _allocate_partials(self, task: Task) -> Array:
        axes = list(range(1, task.node.ndim + 1))
        dtype = task.node.dtype
        if not task.scatters:
            dtype, along = self._total_dtype(task), self._tree.totals[task].lane_axis
            axes.sort(key=lambda axis: task.window[axis - 1].axis == along)
        # Private lanes are threads, which best add up the workers' results side by side.
        order = [*axes, 0] if self._target.private_lanes else [0, *axes]
        return allocate((self._mapping.workers, *task.node.shape), dtype, order)

    def _finish_total(self, task: Task, position: Position) -> list[Statement]:
        total = self._totals[task]
        slot = total.slot
        remaining = [(axis, extent) for axis, extent in slot.axes.items() if axis not in position]
        if slot.lane_axis is not None and slot.lane_axis not in position:
            remaining.append((slot.lane_axis, slot.length))
        if remaining:
            axis, extent = remaining[0]
            is_shuffled = slot.layout is Layout.TO_FOLD and not self._target.private_lanes
            cost = (FOLD_COST if is_shuffled else 4) * math.prod(typical(n) for _, n in remaining[1:])
            return self._loops.inner(
                extent, axis == slot.lane_axis, cost, lambda i: self._finish_total(task, position | {axis: i})
            )
        value = total.at(position)
        if slot.layout is Layout.TO_FOLD:
            value = intern(FOLD, (value,), task.combine, (), value.dtype)
        return self._deliver(task, position, value)


def _held(slot: Slot, dtype: DType) -> Held:
    is_static = all(is_short(extent, STATIC_EXTENT) for extent in (*slot.axes.values(), slot.length))
    return Held(slot, Local(dtype, slot.size, slot.layout, slot.length, is_static))


def _start(memory: Local, task: Task) -> Declare:
    assert task.combine
    return Declare(memory, constant(identity(task.combine, memory.dtype)))


def _point(task: Task, position: Position) -> Point:
    return tuple(map(position.get, range(len(task.domain)), itertools.repeat(0)))


def _cost(level: Level) -> int:
    """The length of the code in a loop's body, if its short inner loops are unrolled."""
    return sum(
        _cost(item) * (min(typical(item.extent), 8) if not item.lanes else 1)
        if isinstance(item, Level)
        else item.cost
        for item in level.items
    )
