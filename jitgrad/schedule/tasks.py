"""Tasks: the statements that fusion arranges.

A `Task` visits every point of a domain, computes a scalar there, and writes or accumulates it into one
array. Its `Access`es say how it walks the arrays that it reads. A `TaskGraph` links tasks and library
calls by those reads.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from jitgrad.ir.arithmetic import multiply
from jitgrad.ir.complex import COMPLEX, imag, real
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.extents import is_symbolic, same, typical
from jitgrad.ir.graph import ordered, uses
from jitgrad.ir.indexing import PUT, SCATTER
from jitgrad.ir.library import RESULT
from jitgrad.ir.node import Node, Shape, Source, intern
from jitgrad.ir.reductions import REDUCE
from jitgrad.ir.views import VIEW, Walk, Window, are_apart, bounds_of, disjoint, hull, whole
from jitgrad.schedule import indices
from jitgrad.schedule.elements import COPY, FMA, Elements, Point, rounded, through
from jitgrad.schedule.indices import COUNTER, NONNEGATIVE, Index, scalar_primitive
from jitgrad.schedule.memory import Array, dense_strides, part_dtype
from jitgrad.schedule.nest import ranged
from jitgrad.schedule.padding import Padding

_READ = scalar_primitive("read")
TINY, TINY_MATRIX = 8, 16
_INDEPENDENT_WRITES = 256  # bounds the quadratic search for overlaps among the pieces of an array
_DIRECT_WAITS = 32

_Walk = tuple[tuple[int | None, ...], tuple[bool, ...], dict[int, int | None]]


class Access(NamedTuple):
    """How a task walks one array."""

    node: Node
    # For each axis of the array, the task's axis that walks it, give or take a shift.
    axes: tuple[int | None, ...]
    exact: tuple[bool, ...]  # and whether that axis covers it exactly
    strides: dict[int, int | None]  # per axis of the task that it depends on; None if it is irregular
    points: int  # from the strides on, these are typical numbers, for the cost model
    size: int
    nbytes: int

    def follows(self, axis: int, position: int) -> bool:
        """Whether the array's coordinate at `position` is just this axis of the task."""
        return self.exact[position] and self.axes[position] == axis


_Summary = tuple[list[Access], dict[frozenset[int], int], bool]  # a task's `reads`, `costs` and `has_edges`


@dataclass(eq=False)
class Task:
    """Writes `values` into `node`: at `window`, or at `index_arrays`. A library call or a loop has none."""

    node: Node
    values: Node | None
    window: Window = ()
    combine: Elementwise | None = None
    index_arrays: tuple[Node, ...] = ()
    part: int | None = None  # of a complex array
    piece: bool = False  # other tasks write the same array
    effective: Node | None = None  # a mask of the points that matter, if not all do
    needed: Node | None = None  # and one of the elements of `node`
    share: float = 1  # of the points that matter, for the cost model
    reads: list[Access] = field(default_factory=list)
    write: Access = field(init=False)
    costs: dict[frozenset[int], int] = field(default_factory=dict)  # by the axes that operations depend on
    has_edges: bool = False  # whether it does something else near the ends of an axis
    after: set[Task] = field(default_factory=set)  # producers that must have finished all their rows
    producers: dict[Task, list[Access]] = field(default_factory=dict)
    consumers: list[Task] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.domain: Shape = () if self.values is None else self.values.shape
        self.extents = tuple(map(typical, self.domain))  # with the numbers below, for the cost model
        self.points, self.size = math.prod(self.extents), typical(self.node.size)
        self.axes = [axis for axis, extent in enumerate(self.domain) if extent > 1]
        self.scatters = bool(self.index_arrays and self.combine)
        self.kept = {walk.axis for walk in self.window} & set(self.axes) if self.combine else set(self.axes)
        self.nbytes = self.size * self.node.dtype.itemsize
        self.cost = self.work = 0  # of one point, and of all
        self._works: dict[frozenset[int], int] = {}

    def take(self, summary: _Summary) -> None:
        self.reads, self.costs, self.has_edges = summary
        self.read_nodes = {access.node for access in self.reads}
        self.cost, self.work = sum(self.costs.values()), self.work_within(())

    def work_within(self, outer: Iterable[int]) -> int:
        """The cost of all points, if nothing can be hoisted out of the loops over the `outer` axes."""
        if (found := self._works.get(outer := frozenset(outer))) is None:
            found, extent = 0, self.extents.__getitem__
            for axes, cost in self.costs.items():
                found += cost * math.prod(map(extent, axes | outer)) if axes else cost
            self._works[outer] = found
        return found

    @property
    def is_map(self) -> bool:
        """Whether it computes one whole node, element by element."""
        return self.values is self.node

    def evaluate(self, elements: Elements, point: Point) -> tuple[Node, Point, Node]:
        """At one point of the domain: the value, where it goes, and whether it goes anywhere."""
        assert self.values is not None
        value = elements.at(self.values, point, afresh=self.is_map)
        if self.node.op is REDUCE and same(self.values.size, 2 * self.node.size) and value.op is multiply:
            value = rounded(value)  # two products that meet must be able to cancel
        place, valid = [], elements.at(self.effective, point) if self.effective else indices.ALWAYS
        if not self.index_arrays:
            return value, through(self.window, point), valid
        for index, extent in zip(self.index_arrays, self.node.shape, strict=True):
            safe, in_range = indices.checked(elements.at(index, point), extent)
            place.append(safe)
            valid &= in_range
        return value, tuple(place), valid


def is_tiny(shape: Shape) -> bool:
    """Whether work on such an array is best written out as straight-line code, without rows or lanes."""
    size = math.prod(shape)
    return not is_symbolic(shape) and (size <= TINY or (size <= TINY_MATRIX and max(shape) <= 4))


def tasks_for(node: Node, updates: Sequence[Node], in_place: bool) -> list[Task]:
    """The tasks that write `node`, which `updates` may build piece by piece."""
    if node.op is PUT or in_place:
        base, values, *index_arrays = node.args
        piece = Task(node, values, node.attrs or (), index_arrays=tuple(index_arrays), piece=True)
        if in_place:
            return [piece]
        fill = Task(node, base, whole(node.shape), piece=True)
        piece.producers[fill] = []
        return [fill, piece]
    if updates:
        pieces = [Task(node, x.args[1], x.attrs, piece=True) for x in updates]
        return _order_overlaps(Task(node, updates[0].args[0], whole(node.shape), piece=True), pieces)
    if node.dtype.kind == "c":
        z = node.args[0] if node.op is COPY else node
        parts = enumerate(z.args if z.op is COMPLEX else [real(z), imag(z)])
        return [Task(node, x, whole(node.shape), part=part, piece=True) for part, x in parts]
    if node.op is SCATTER:
        return [Task(node, node.args[0], combine=node.attrs, index_arrays=node.args[1:])]
    if node.op is REDUCE:
        combine, folded = node.attrs
        window = tuple(Walk(axis) for axis in range(node.args[0].ndim) if axis not in folded)
        return [Task(node, node.args[0], window, combine)]
    return [Task(node, node, whole(node.shape))]


def _may_overlap(piece: Task, others: Sequence[Task]) -> bool:
    return len(others) >= _INDEPENDENT_WRITES or not all(
        disjoint(piece.window, piece.domain, other.window, other.domain) for other in others
    )


def _to_wait_for(pieces: list[Task]) -> list[Task]:
    """Many pieces are awaited through the last, or the waits would grow as the square of their number."""
    if len(pieces) <= _DIRECT_WAITS:
        return pieces
    pieces[-1].producers.update((task, []) for task in pieces[:-1])
    return pieces[-1:]


def _order_overlaps(fill: Task, pieces: list[Task]) -> list[Task]:
    """Make each write wait for the earlier ones that it may overlap."""
    before: list[Task] = []
    phase: list[Task] = []
    covered = bounds_of(pieces[0].window, pieces[0].domain)  # by the phase
    for piece in pieces:
        bounds = bounds_of(piece.window, piece.domain)
        if not are_apart(bounds, covered) and _may_overlap(piece, phase):
            before, phase, covered = _to_wait_for(phase), [], bounds
        piece.producers = {task: [] for task in before}
        phase.append(piece)
        covered = hull(covered, bounds)
    if not before and same(sum(math.prod(piece.domain) for piece in pieces), fill.node.size):
        return pieces  # they tile the array, as in a concatenation
    for piece in pieces:
        piece.producers[fill] = []
    return [fill, *pieces]


class Analyser:
    """Finds what the tasks of a block read and cost. Most are the same for each choice of anchors."""

    def __init__(self, homes: Mapping[Node, Array], fusable: Set[Node]) -> None:
        self.fusable, self._homes = fusable, homes
        self.elements = Elements(set(), fusable, self._read)
        self._summaries: dict[Hashable, _Summary] = {}
        self._accesses: dict[Hashable, Access] = {}
        self._points: dict[Shape, Point] = {}
        self._walks: dict[Hashable, _Walk] = {}

    def _read(self, node: Node, point: Point, part: int | None) -> Node:
        where, dtype = tuple(map(indices.as_node, point)), part_dtype(node.dtype, part)
        return ranged(intern(_READ, where, (node, part), (), dtype), self._homes.get(node))

    def analyse(self, task: Task) -> None:
        if (point := self._points.get(task.domain)) is None:
            counters = (indices.counter(axis, n) if n > 1 else 0 for axis, n in enumerate(task.domain))
            point = self._points[task.domain] = tuple(counters)
        value, place, valid = task.evaluate(self.elements, point)
        needed = [self.elements.at(task.needed, place)] if task.needed else []
        roots = value, valid, *needed, *map(indices.as_node, place)
        if (summary := self._summaries.get((roots, point))) is None:
            summary = self._summaries[roots, point] = self._summary(task, roots)
        task.take(summary)
        task.write = self._access(task, task.node, place)

    def _summary(self, task: Task, roots: Sequence[Node]) -> _Summary:
        reads, costs = [], {frozenset(task.axes): 1}
        depends: dict[Node, frozenset[int]] = {}
        none, order = frozenset[int](), ordered(roots)
        for node in order:
            op = node.op
            if op is _READ:
                reads.append(self._access(task, node.attrs[0], tuple(map(indices.as_index, node.args))))
            axes = frozenset([node.attrs.detail]) if op is COUNTER else none
            for x in node.args:
                axes = axes if depends[x] <= axes else axes | depends[x]
            depends[node] = axes
            costs[axes] = costs.get(axes, 0) + (
                op.cost if isinstance(op, Elementwise) else op is _READ or op is FMA
            )
        has_edges = uses(roots, NONNEGATIVE) and any(x.op is NONNEGATIVE and depends[x] for x in order)
        return reads, costs, has_edges

    def _access(self, task: Task, node: Node, point: Point) -> Access:
        if (found := self._accesses.get((node, point, task.extents))) is not None:
            return found
        home = self._homes.get(node)
        key = point, node.shape, home and home.strides  # which many arrays have in common
        if (walk := self._walks.get(key)) is None:
            walk = self._walks[key] = _walk(*key)
        points, size = math.prod(map(task.extents.__getitem__, walk[2])), typical(node.size)
        access = Access(node, *walk, points, size, size * node.dtype.itemsize)
        return self._accesses.setdefault((node, point, task.extents), access)


def _walk(point: Point, shape: Shape, steps: tuple[int, ...] | None) -> _Walk:
    """The `axes`, `exact` and `strides` of an access to an array with these `steps`, by default dense."""
    inner = [indices.unclamped(index) for index in point]
    strides: dict[int, int | None] = {}
    for term, stride in indices.terms_of(indices.flatten(inner, steps or dense_strides(shape)))[1].items():
        if term.op is COUNTER:
            strides.setdefault(term.attrs.detail, typical(stride))
        else:
            strides.update(dict.fromkeys(_axes_in(term)))
    exact = tuple(
        isinstance(index, Node) and index.op is COUNTER and same(index.attrs.high, extent - 1)
        for index, extent in zip(point, shape, strict=True)
    )
    return tuple(map(_walking_axis, inner)), exact, strides


class TaskGraph:
    """The tasks for a choice of anchors, in an order in which they could run. They read what is `kept`."""

    def __init__(
        self,
        order: Sequence[Node],
        anchors: Mapping[Node, Sequence[Node]],
        kept: set[Node],
        analyser: Analyser,
        overwritten: Mapping[Node, Node],
        waits: Mapping[Node, Sequence[Node]],
        padding: Padding,
    ) -> None:
        self.kept, self.fusable, self._analyser = kept, analyser.fusable, analyser
        analyser.elements.keep(kept)
        self.writers: dict[Node, list[Task]] = {}
        self.tasks: list[Task] = []
        for node in order:
            if node.op is RESULT:
                self.writers[node] = self.writers[node.args[0]]
            elif node.op.several_results or node in anchors:
                opaque, base = node.op.several_results, overwritten.get(node)
                tasks = [Task(node, None)] if opaque else tasks_for(node, anchors[node], bool(base))
                self.writers[node] = _to_wait_for(tasks)
                for task in tasks:
                    if task.is_map or task.combine or task.index_arrays:
                        task.needed = None if task.index_arrays else padding.needed.get(node)
                        task.effective = task.needed if task.is_map else padding.effective.get(node)
                        task.share = padding.share(task.effective) if task.effective else 1
                    earlier = (*waits.get(node, ()), *filter(None, [base]))
                    task.producers.update((writer, []) for x in earlier for writer in self.writers.get(x, ()))
                    task.after.update(task.producers)
                    self._link(task)

    def sources_of(self, tasks: Iterable[Task]) -> list[Source]:
        """The user's lines whose arithmetic these tasks do."""
        results = [task.node for task in tasks]
        inlined = ordered((x for node in results for x in node.args), self.kept)
        computed = [*results, *(x for x in inlined if x.args and x.op is not VIEW and x.dtype.kind == "f")]
        return sorted({node.source for node in computed if node.source})

    def _link(self, task: Task) -> None:
        if task.values is None:
            for operand in task.node.args:
                source = operand
                while source not in self.kept and source not in self.writers:
                    source = source.args[0]  # a view, which the call takes as it is
                task.producers.update((writer, []) for writer in self.writers.get(source, ()))
        else:
            self._analyser.analyse(task)
        for access in task.reads:
            for writer in self.writers.get(access.node, ()):
                task.producers.setdefault(writer, []).append(access)
        for producer in task.producers:
            producer.consumers.append(task)
        self.tasks.append(task)


def _axes_in(term: Node) -> Iterator[int]:
    return (node.attrs.detail for node in ordered([term]) if node.op is COUNTER)


def _walking_axis(index: Index) -> int | None:
    terms = indices.terms_of(index)[1]
    if not same(tuple(terms.values()), (1,)):
        return None
    (term,) = terms
    return term.attrs.detail if term.op is COUNTER else None


def aligned(producer: Task, axis: int, consumer: Task, its_axis: int) -> bool:
    """Whether step `i` of the consumer's axis reads only what step `i` of the producer's axis finishes."""
    if producer.piece or axis not in producer.kept:
        return False
    position = producer.write.axes.index(axis)
    return all(access.follows(its_axis, position) for access in consumer.producers[producer])
