"""Lists that a rolled loop appends to."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from jitgrad.capture.array import Kind, Tracer
from jitgrad.capture.control.flow import Inert
from jitgrad.capture.control.rows import Span, row_of, spans, stack_of
from jitgrad.capture.control.values import (
    NUMBER,
    Form,
    Mismatch,
    Structure,
    common_form,
    form_of,
    is_number,
    node_of,
)
from jitgrad.capture.convert import as_node
from jitgrad.capture.selected.array import is_padded
from jitgrad.capture.trace import current_trace
from jitgrad.ir.addresses import linear
from jitgrad.ir.arithmetic import equal, select
from jitgrad.ir.indexing import gather
from jitgrad.ir.leaves import CONSTANT, constant
from jitgrad.ir.node import INDEX, Node
from jitgrad.ir.views import concatenate, reshape

_LONGEST_LAG = 16
_MOST_ARRAYS, _SMALL_ARRAY = 8, 64
_LONGEST_ASSIGNED = 64
_LONGEST_PACKED = 5000


class Run(Inert):
    """The `count` items that a loop appended: for each number in an item, a stack of at least as many."""

    def __init__(self, structure: Structure, forms: list[Form], stacks: list[Tracer], count: Node) -> None:
        self.structure, self.forms, self.stacks, self._count = structure, forms, stacks, count

    def __len__(self) -> int:
        return int(current_trace().concrete(self._count))

    def __getitem__(self, index: int) -> Any:
        if self.structure is NUMBER:
            return row_of(self.stacks[0], index, self.forms[0].kind)
        pairs = zip(self.stacks, self.forms, strict=True)
        return self.structure.holding([row_of(stack, index, form.kind) for stack, form in pairs])

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    @property
    def is_packable(self) -> bool:
        is_short = self._count.op is CONSTANT and len(self) <= _LONGEST_PACKED
        return is_short and self.structure is NUMBER and self.forms[0].kind is not Kind.ARRAY

    def last(self) -> Any:
        """The last item, if it is a scalar that can be had without knowing how many there are."""
        if self._count.op is CONSTANT or self.structure is not NUMBER or self.forms[0].kind is Kind.ARRAY:
            return self[len(self) - 1]
        return Tracer(gather(self.stacks[0].node, [self._count - 1]), self.forms[0].kind)

    def spans(self, structure: Structure) -> list[list[Span]]:
        if structure != self.structure:
            raise Mismatch
        pairs = zip(self.stacks, self.forms, strict=True)
        return [[Span(row_of(stack, 0, form.kind), 0, len(self))] for stack, form in pairs]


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

    def shared(self) -> Any:
        if self.has_runs:
            self.items[:] = _expanded(self.items)
        self.is_shared = self.is_shared or type(self.items) is list
        return self.items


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


def item_at(items: Sequence[Any], index: int) -> Any:
    """`items[index]`, as if its runs were expanded."""
    remaining = index if index >= 0 else -1 - index
    for item in items if index >= 0 else reversed(items):
        if type(item) is not Run:
            if not remaining:
                return item
            remaining -= 1
        elif index < 0 and not remaining:
            return item.last()
        elif remaining < len(item):
            return item[remaining if index >= 0 else len(item) - 1 - remaining]
        else:
            remaining -= len(item)
    raise IndexError("list index out of range")


def as_stacks(
    items: Sequence[Any], structure: Structure, unify: Callable[[Sequence[Any]], Form] = common_form
) -> tuple[list[Form], list[Node]]:
    """For each number in the items, which may include runs, its form and all its values."""
    columns: list[list[Span]] = [[] for _ in structure.leaves(item_at(items, 0))]
    for is_run, group in itertools.groupby(items, lambda item: type(item) is Run):
        if is_run:
            parts = [run.spans(structure) for run in group]
        else:
            parts = [list(map(spans, zip(*map(structure.leaves, group), strict=True)))]
        for part in parts:
            for column, more in zip(columns, part, strict=True):
                column += more
    forms = [unify([span.first for span in column]) for column in columns]
    return forms, [stack_of(column, form.dtype) for column, form in zip(columns, forms, strict=True)]


def _as_in_an_array(values: Sequence[Any]) -> Form:
    forms = set(map(form_of, values))
    if len({form.shape for form in forms}) > 1:
        raise Mismatch
    return Form(Kind.ARRAY, form_of(values[0]).shape, np.result_type(*(form.dtype for form in forms)))


def total(items: Sequence[Any]) -> Tracer | None:
    """`sum(items)`, if they are all numbers or arrays of one inexact form."""
    try:
        (form,), (stack,) = as_stacks(items, NUMBER)
    except Mismatch:
        return None
    return Tracer(np.sum(Tracer(stack), axis=0).node, form.kind) if form.dtype.kind in "fc" else None


def as_array(items: Sequence[Any]) -> Tracer | None:
    """`np.array(items)`, if the items are all alike and hold only sequences."""
    try:
        structure = Structure.of(item_at(items, 0), lambda x: type(x) is not list)
        shape = _nested_shape(structure)
        forms, stacks = as_stacks(items, structure, _as_in_an_array)
    except Mismatch:
        return None
    if len({form.shape for form in forms}) != 1:
        return None
    dtype, count = np.result_type(*(form.dtype for form in forms)), stacks[0].shape[0]
    columns = [reshape(as_node(x, dtype), (count, 1, *forms[0].shape)) for x in stacks]
    array = reshape(concatenate(columns, 1), (count, *shape, *forms[0].shape))
    return Tracer(array)


def _nested_shape(structure: Structure) -> tuple[int, ...]:
    if structure is NUMBER or structure.packed:
        return ()
    shapes = {_nested_shape(part) for _, part in structure.fields}
    if len(shapes) != 1:
        raise Mismatch
    return (len(structure.fields), *shapes.pop())


def sliced(owner: Private, key: slice) -> Any:
    """`owner[key]`. A slice of scalars is another private list, with one run."""
    try:
        (form,), (stack,) = as_stacks(owner.items, NUMBER, _one_form)
    except Mismatch:
        return owner.shared()[key]
    rows: Tracer = Tracer(stack)[key]
    if form.kind is Kind.ARRAY or not len(rows):
        return owner.shared()[key]
    part = Private([])
    part.add_run(Run(NUMBER, [form], [Tracer(rows.node)], constant(len(rows), INDEX)))
    return part


def _one_form(values: Sequence[Any]) -> Form:
    """A Python number adapts only to its own dtype, since a list of both would give an array of the wider."""
    if len({form_of(x).dtype for x in values}) > 1:
        raise Mismatch
    return common_form(values)


def pick(items: Sequence[Any], index: Tracer) -> Any:
    """`items[index]` for an index that changes from step to step, if the items, or runs, are all alike."""
    flow = current_trace().flow
    if len(set(map(is_padded, items))) > 1:
        flow.refuse()  # to compare their shapes would count the selections
    try:
        structure = Structure.of(item_at(items, 0), lambda _: True)
        forms, stacks = as_stacks(items, structure)
    except (Mismatch, IndexError):
        flow.refuse()
    picked = [Tracer(Tracer(x)[index].node, form.kind) for x, form in zip(stacks, forms, strict=True)]
    if arrays := [x for x in picked if x.kind is Kind.ARRAY]:
        leaves = (x for item in items for x in (item.stacks if type(item) is Run else structure.leaves(item)))
        originals = {x.buffer for x in leaves if isinstance(x, Tracer)}
        if len(originals) > _MOST_ARRAYS and any(x.size > _SMALL_ARRAY for x in arrays):
            flow.refuse()  # such as the layers of a network, which it would cost a copy to stack
        for array in arrays:
            for buffer in set().union(*(x.family() for x in originals)):
                array.buffer.entangle(buffer, flow.loops[-1].fault)
    return structure.holding(picked)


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


class Growing:
    """Stands for a list in the body of a loop that appends to it. Only its end can be read."""

    __slots__ = ("_length", "_want", "new", "tail")

    def __init__(self, tail: Sequence[Any], length: Callable[[], Node], want: Callable[[int], None]) -> None:
        self.tail, self._length, self._want = tuple(tail), length, want
        self.new: list[Any] = []

    def append(self, item: Any) -> None:
        self.new.append(item)

    def size(self) -> Tracer:
        return Tracer(self._length() + len(self.new), Kind.PYTHON)

    def __getitem__(self, index: Any) -> Any:
        if type(index) is not int or index >= 0:
            if not is_number(index) or (node := as_node(index)).dtype != INDEX:
                self._refuse()
            gap = linear(node - self.size().node)
            if gap is None or gap.terms or gap.offset >= 0:
                self._refuse()
            index = gap.offset
        known = [*self.tail, *self.new]
        if -index > len(known):
            if (lag := -index - len(self.new)) <= _LONGEST_LAG:
                self._want(lag)
            self._refuse()
        return known[index]

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        current_trace().flow.refuse()

    def __getattr__(self, name: str) -> Any:
        if hasattr(list, name) and not name.startswith("__"):
            self._refuse()
        raise AttributeError(name)

    __len__ = __iter__ = __bool__ = __contains__ = __setitem__ = __delitem__ = __array__ = _refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __repr__ = __reduce_ex__ = _refuse
    __add__ = __radd__ = __iadd__ = __mul__ = __rmul__ = __imul__ = __reversed__ = _refuse
