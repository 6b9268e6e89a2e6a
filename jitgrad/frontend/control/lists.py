"""Lists that a rolled loop appends to."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jitgrad.frontend.control.faults import Tentative
from jitgrad.frontend.control.values import (
    NUMBER,
    Form,
    Mismatch,
    Structure,
    common_form,
    form_of,
    is_number,
    node_of,
)
from jitgrad.guards.columns import MANY
from jitgrad.ir.arithmetic import add, cast, equal, maximum, minimum, select
from jitgrad.ir.leaves import CONSTANT, EXTENT, constant, iota
from jitgrad.ir.node import BOOL, INDEX, DType, Node
from jitgrad.ir.padding import padded, unpadded
from jitgrad.ir.reductions import reduce
from jitgrad.ir.views import concatenate, full, positions, reshape, spread
from jitgrad.tracer import mixed
from jitgrad.tracer.array import Kind, Tracer
from jitgrad.tracer.convert import as_node
from jitgrad.tracer.flow import Inert
from jitgrad.tracer.lengths import moving_extent
from jitgrad.tracer.rows import Span, row_of, spans, stack_of
from jitgrad.tracer.trace import current_trace

_MOST_ARRAYS, _SMALL_ARRAY = 8, 64
_LONGEST_ASSIGNED = 64
_LONGEST_PACKED = 5000


class Run(Inert):
    """The `count` items that a loop appended: for each number in an item, a stack of at least as many."""

    def __init__(
        self,
        structure: Structure,
        forms: list[Form],
        stacks: list[Tracer],
        count: Node,
        room: int,
        least: int,
    ) -> None:
        self.structure, self.forms, self.stacks, self.count = structure, forms, stacks, count
        self.room, self._least = room, least
        current_trace().flow.limit(count, room)

    def __len__(self) -> int:
        return int(current_trace().concrete(self.count))

    def rows(self) -> int:
        """Its length, which may be symbolic."""
        return self.count.attrs if self.count.op is EXTENT else len(self)

    def __getitem__(self, index: int) -> Any:
        if self.structure is NUMBER:
            return row_of(self.stacks[0], index, self.forms[0].kind)
        pairs = zip(self.stacks, self.forms, strict=True)
        return self.structure.holding([row_of(stack, index, form.kind) for stack, form in pairs])

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    @property
    def is_open(self) -> bool:
        """Whether the trace still holds for any number of items."""
        return self.count.op is not CONSTANT and not current_trace().has_decided(self.count)

    @property
    def is_packable(self) -> bool:
        is_short = self.count.op is CONSTANT and len(self) <= _LONGEST_PACKED
        return is_short and self.structure is NUMBER and self.forms[0].kind is not Kind.ARRAY

    @property
    def is_costly(self) -> bool:
        """Whether a list of its items would take code for each, or a guard on their number."""
        trace = current_trace()
        needs_guard = self.is_open and (trace.flow.path is None or not trace.is_outer(self.count))
        return needs_guard or self.structure.is_ragged

    def has(self, count: int) -> bool:
        if not self.is_open:
            return len(self) >= count
        return count <= self._least or current_trace().likely(self.count >= count)

    def at(self, index: Node) -> Any:
        """An item that it is known to have."""
        if index.op is CONSTANT:
            return self[int(current_trace().concrete(index))]
        place = Tracer(minimum(maximum(index, 0), self.room - 1), Kind.SCALAR)
        rows = [(stack[place, ...], form.kind) for stack, form in zip(self.stacks, self.forms, strict=True)]
        return self.structure.holding([x if kind is Kind.ARRAY else Tracer(x.node, kind) for x, kind in rows])

    def spans(self, structure: Structure, length: int) -> list[list[Span]]:
        if structure != self.structure:
            raise Mismatch
        pairs = zip(self.stacks, self.forms, strict=True)
        return [[Span(row_of(stack, 0, form.kind), 0, length)] * bool(length) for stack, form in pairs]

    def as_optional(self) -> list[Maybe]:
        kept = Tracer(iota(self.room) < self.count)
        return [Maybe(row_of(kept, n, Kind.PYTHON), self[n]) for n in range(self.room)]


class Maybe(NamedTuple):
    """An item that a step of a rolled loop has appended, if `kept` is true."""

    kept: Any
    item: Any


def flags_of(items: Sequence[Any]) -> Node:
    return stack_of(spans(x.kept if type(x) is Maybe else True for x in items), BOOL)


class Private:
    """A list as its one variable holds it. Until it gets into other hands, it may hold `Run`s unexpanded."""

    def __init__(self, items: Any) -> None:
        self.items, self.is_shared = items, False
        self._had_runs = False

    def add_run(self, run: Run) -> None:
        self.items.append(run)
        self._had_runs = True

    @property
    def has_runs(self) -> bool:
        return self._had_runs and type(self.items) is list and Run in map(type, self.items)

    @property
    def gives_items(self) -> bool:
        """Whether it has runs, whose items can be handed out. One that could be edited must be kept."""
        return self.has_runs and not any(type(x) is Run and x.structure.is_mutable for x in self.items)

    def shared(self) -> Any:
        if self.has_runs:
            self.items[:] = _expanded(self.items)
        self.is_shared = self.is_shared or type(self.items) is list
        return self.items

    def passed(self) -> Any:
        """`shared`, for a place that can take what is deferred."""
        is_costly = self.has_runs and any(type(x) is Run and x.is_costly for x in self.items)
        return Passed(self) if is_costly and Passed.is_allowed() else self.shared()


class Passed(Tentative):
    """A private list that has been returned or handed on, to code that may not need its runs expanded."""

    def __init__(self, owner: Private) -> None:
        super().__init__()
        self.owner = owner

    def force(self) -> Any:
        return self.owner.shared()


def _expanded(items: Sequence[Any]) -> list[Any]:
    return [x for item in items for x in (item if type(item) is Run else [item])]


def unwrapped(value: Any) -> Any:
    """What a variable holds, for merging or carrying. The runs in a list must be short ones of scalars."""
    if type(value) is not Private:
        return value
    if not value.has_runs:
        return value.items
    if not all(x.is_packable for x in value.items if type(x) is Run):
        raise Mismatch
    return _expanded(value.items)


def length_of(items: Sequence[Any]) -> int:
    return sum(len(x) if type(x) is Run else 1 for x in items)


def count_of(items: Sequence[Any]) -> Node:
    """`length_of`, with no guard."""
    if Maybe in map(type, items):
        return reduce(add, cast(flags_of(items), INDEX))
    counts = [x.count for x in items if type(x) is Run]
    return sum(counts, constant(len(items) - len(counts), INDEX))


def item_at(items: Sequence[Any], index: int) -> Any:
    """`items[index]`, as if its runs were expanded."""
    remaining = index if index >= 0 else -1 - index
    for item in items if index >= 0 else reversed(items):
        if type(item) is not Run:
            if not remaining:
                return item
            remaining -= 1
        elif not item.has(remaining + 1):
            remaining -= len(item)
        elif index >= 0:
            return item[remaining]
        else:
            return item.at(item.count - (remaining + 1)) if item.is_open else item[len(item) - 1 - remaining]
    raise IndexError("list index out of range")


def _example(items: Sequence[Any]) -> Any:
    """The first item, or one like it."""
    return items[0][0] if type(items[0]) is Run else items[0]


def as_stacks(
    items: Sequence[Any],
    structure: Structure,
    unify: Callable[[Sequence[Any]], Form] = common_form,
    rows_of: Callable[[Run], int] = Run.rows,
) -> tuple[list[Form], list[Node]]:
    """For each number in the items, which may include runs, its form and all its values."""
    if {*map(type, items)} == {float} and structure.leaves(items[0]):  # as in a long list of data
        return [form := unify(items)], [constant(items, form.dtype)]
    columns: list[list[Span]] = [[] for _ in structure.leaves(_example(items))]
    for is_run, group in itertools.groupby(items, lambda item: type(item) is Run):
        if is_run:
            parts = [run.spans(structure, rows_of(run)) for run in group]
        else:
            parts = [list(map(spans, zip(*map(structure.leaves, group), strict=True)))]
        for part in parts:
            for column, more in zip(columns, part, strict=True):
                column += more
    if not all(columns):
        raise Mismatch
    forms = [unify([span.first for span in column]) for column in columns]
    join = stack_of if Run in map(type, items) else _joined
    return forms, [join(column, form.dtype) for column, form in zip(columns, forms, strict=True)]


def _joined(parts: Sequence[Span], dtype: DType) -> Node:
    """`stack_of`, at no cost if the parts are an argument's list that entered the program as one array."""
    packed = current_trace().stacks
    may_be_packed = packed and len(parts) > 1 and all(type(x.first) is Tracer for x in parts)
    if may_be_packed and (whole := packed.get(tuple(row for x in parts for row in x.rows()))) is not None:
        return as_node(whole, dtype)
    return stack_of(parts, dtype)


def _open_stacks(
    items: Sequence[Any], structure: Structure, unify: Callable[[Sequence[Any]], Form]
) -> tuple[list[Form], list[Node]]:
    """`as_stacks`, with a length that moves in place of a guard on that of a run."""
    runs = [x for x in items if type(x) is Run and x.is_open and x.count.op is not EXTENT]
    if not runs:
        return as_stacks(items, structure, unify)
    forms, stacks = as_stacks(items, structure, unify, lambda run: run.room if run in runs else run.rows())
    # Only items that are there decide the dtype and the shape.
    is_uniform = all(x.forms == runs[0].forms for x in items if type(x) is Run)
    if is_uniform and all(type(x) is Run for x in items):
        is_decided = current_trace().likely(count_of(items) > 0)
    else:
        is_decided = all(run.has(1) for run in runs if not is_uniform or not _has_forms(items, run))
    if not is_decided:
        return as_stacks(items, structure, unify)
    if len(runs) == 1 and runs[0] is items[-1]:
        length = length_of(items[:-1]) + moving_extent(runs[0].count, runs[0].room)
        return forms, [unpadded(x, (length, *x.shape[1:])) for x in stacks]
    flags = [
        iota(x.room) < x.count if type(x) is Run and x in runs else full([length_of([x])], True, BOOL)
        for x in items
    ]
    return forms, [Tracer(x)[Tracer(concatenate(flags, 0))].node for x in stacks]


def _has_forms(items: Sequence[Any], run: Run) -> bool:
    """Whether any of the items outside runs is like those of `run`."""
    plain = (run.structure.leaves(x) for x in items if type(x) is not Run)
    return any([form_of(x) for x in leaves] == run.forms for leaves in plain)


def _as_in_an_array(values: Sequence[Any]) -> Form:
    forms = set(map(form_of, values))
    if len({form.shape for form in forms}) > 1:
        raise Mismatch
    return Form(Kind.ARRAY, form_of(values[0]).shape, np.result_type(*(form.dtype for form in forms)))


def total(items: Sequence[Any]) -> Tracer | None:
    """`sum(items)`, if they are all numbers or arrays of one inexact form."""
    try:
        (form,), (stack,) = _open_stacks(items, NUMBER, common_form)
    except Mismatch:
        return None
    return Tracer(np.sum(Tracer(stack), axis=0).node, form.kind) if form.dtype.kind in "fc" else None


def as_array(items: Sequence[Any]) -> Tracer | None:
    """`np.array(items)`, if the items are all alike and hold only sequences."""
    try:
        structure = Structure.of(_example(items), lambda x: type(x) is not list)
        shape = _nested_shape(structure)
        forms, stacks = _open_stacks(items, structure, _as_in_an_array)
    except Mismatch:
        return None
    if len({form.shape for form in forms}) != 1:
        return None
    dtype, count = np.result_type(*(form.dtype for form in forms)), stacks[0].shape[0]
    columns = [reshape(as_node(x, dtype), (count, 1, *forms[0].shape)) for x in stacks]
    return Tracer(reshape(concatenate(columns, 1), (count, *shape, *forms[0].shape)))


def concatenated(items: Sequence[Any], takes: Callable[[int], bool]) -> list[Any] | None:
    """The items with each run concatenated, if those hold ragged arrays of a rank that the caller `takes`."""
    runs = [x for x in items if type(x) is Run]
    if not runs or not all(
        x.structure.moving == (0,) and takes(len(x.structure.bounds)) and x.has(1) for x in runs
    ):
        return None
    return [_end_to_end(x) if type(x) is Run else x for x in items]


def _end_to_end(run: Run) -> Tracer:
    arrays, lengths = run.stacks[0], run.stacks[1].node
    shape = arrays.shape[:2]
    is_real = (positions(shape, 1) < spread(lengths, [0], shape)) & (positions(shape, 0) < run.count)
    return arrays[Tracer(is_real)]


def _nested_shape(structure: Structure) -> tuple[int, ...]:
    if structure is NUMBER or (structure.packed and structure.cls is list):
        return ()
    shapes = {_nested_shape(part) for _, part in structure.fields}
    if len(shapes) != 1:
        raise Mismatch
    return (len(structure.fields), *shapes.pop())


def sliced(owner: Private, key: slice) -> Any:
    """`owner[key]`. A slice of scalars is another private list, with one run."""
    try:
        (form,), (stack,) = _open_stacks(owner.items, NUMBER, _one_form)
    except Mismatch:
        return owner.shared()[key]
    rows = Tracer(stack)[key].node
    count, rows = constant(rows.shape[0], INDEX), padded(rows)
    if form.kind is Kind.ARRAY or not rows.shape[0]:
        return owner.shared()[key]
    part = Private([])
    part.add_run(Run(NUMBER, [form], [Tracer(rows)], count, rows.shape[0], 0))
    return part


def _one_form(values: Sequence[Any]) -> Form:
    """A Python number adapts only to its own dtype, since a list of both would give an array of the wider."""
    if len({form_of(x).dtype for x in values}) > 1:
        raise Mismatch
    return common_form(values)


def pick(items: Sequence[Any], index: Tracer) -> Any:
    """`items[index]` for an index that changes from step to step, if the items, or runs, are all alike."""
    flow = current_trace().flow
    try:
        structure = Structure.of(item_at(items, 0), lambda _: True)
        forms, stacks = as_stacks(items, structure)
    except (Mismatch, IndexError):
        if flow.loops:
            flow.refuse()
        return item_at(items, int(index))
    if not flow.loops and any(form.kind is Kind.ARRAY for form in forms):
        return item_at(items, int(index))
    picked = [Tracer(Tracer(x)[index].node, form.kind) for x, form in zip(stacks, forms, strict=True)]
    if arrays := [x for x in picked if x.kind is Kind.ARRAY]:
        leaves = (x for item in items for x in (item.stacks if type(item) is Run else structure.leaves(item)))
        originals = {x.buffer for x in leaves if isinstance(x, Tracer)}
        if _MOST_ARRAYS < len(originals) <= MANY and any(x.size > _SMALL_ARRAY for x in arrays):
            flow.refuse()  # such as the layers of a network, which it would cost a copy to stack
        for array in arrays:
            for buffer in set().union(*(x.family() for x in originals)):
                array.buffer.may_alias(buffer, flow.loops[-1].fault)
    return structure.holding(_with_types(picked, items, structure, index))


def _with_types(picked: list[Tracer], items: Sequence[Any], structure: Structure, index: Tracer) -> list[Any]:
    """The numbers of `items[index]`, marked with their own types where those differ from item to item."""
    if {*map(type, items)} == {float}:
        return picked
    lengths, found = [length_of([x]) for x in items], []
    columns = zip(*(structure.leaves(_example([x])) for x in items), strict=True)
    for number, column in zip(picked, columns, strict=True):
        types = [x.python_type if isinstance(x, Tracer) else type(x) for x in column]
        others = [cls for cls in dict.fromkeys(types) if cls is not number.python_type]
        flags = [constant(np.repeat([x is cls for x in types], lengths)) for cls in others]
        found.append(mixed.marked(number, zip(others, (Tracer(x)[index].node for x in flags), strict=True)))
    return found


def assign(items: list[Any], index: Tracer, value: Any) -> None:
    """`items[index] = value` for such an index, in a short list of like scalars: each may be the one."""
    flow, numbers = current_trace().flow, [*items, value]
    if len(items) > _LONGEST_ASSIGNED or not all(map(is_number, numbers)) or index.dtype.kind != "i":
        flow.refuse()
    try:
        form = common_form(numbers)
    except Mismatch:
        flow.refuse()
    if form.kind is Kind.ARRAY or index.shape:
        flow.refuse()
    place, count = as_node(index, INDEX), len(items)
    flow.fail_if((place >= count) | (place < -count))
    place = select(place < 0, place + count, place)
    for k, item in enumerate(items):
        items[k] = form.value(select(equal(place, k), node_of(value, form), node_of(item, form)))
