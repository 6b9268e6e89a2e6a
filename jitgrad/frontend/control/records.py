"""`records[i]`, for an index that changes from step to step: a record that is made from columns.

| A field that holds | Is in each step |
|---|---|
| One and the same object | That object |
| Numbers, or arrays of one shape | A row of their stack |
| Arrays of differing shapes | A slice of their concatenation |
| Tuples, lists, dicts or objects with the same fields | Another such record |
| Lists of differing lengths | Some `Rows` of the column of all their items |
| Data frames, or their rows | What the plug-in makes, which asks for their columns one by one |
| A few kinds of those, or a few labels | A branch on the kind |
| Many labels | A `Label`, which can be looked up in a dict |

The record is a copy, which the loop *lends* to its step. To change it, keep it or ask which object it is
leaves the loop to Python. So does a field of any other sort, but only if the step reads it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NoReturn, Self

import numpy as np

from jitgrad.frontend import access
from jitgrad.frontend.control.lists import Run, as_array, pick
from jitgrad.frontend.control.values import assembled, is_moving, is_number
from jitgrad.guards import columns
from jitgrad.guards.columns import MANY, Unread, Values
from jitgrad.guards.prologue import Ref
from jitgrad.guards.reads import current_guards
from jitgrad.ir.arithmetic import equal, select
from jitgrad.ir.indexing import gather
from jitgrad.ir.intervals import LONGEST
from jitgrad.ir.leaves import constant
from jitgrad.ir.node import INDEX, Node
from jitgrad.ir.views import concatenate
from jitgrad.support.threads import cached_property
from jitgrad.tracer import mixed
from jitgrad.tracer.array import Kind, Tracer
from jitgrad.tracer.convert import as_node, is_traced_array
from jitgrad.tracer.deferred import Deferred, forced
from jitgrad.tracer.flow import Inert
from jitgrad.tracer.instances import state_of
from jitgrad.tracer.kinds import MAPPINGS, is_numeric
from jitgrad.tracer.trace import current_trace

_DEEPEST = 6  # of containers in containers, since one may hold itself
_MOST_FIELDS, _MOST_KINDS = 64, 8
_LARGE_ARRAY = 4096  # elements. A few such, as the layers of a network, are not worth a copy in each call

Reader = Callable[[Node], Any]  # gives the value at an index


def _integer(node: Node) -> Tracer:
    return Tracer(node, Kind.PYTHON)


class _Lent(Deferred, Inert):
    """It has a meaning only in the step of a rolled loop."""

    def force(self) -> Any:
        self.give_up()

    def give_up(self) -> NoReturn:
        current_trace().flow.refuse("needs the whole of a list or a field that differs from record to record")


class _Field(_Lent):
    is_passed_on = False

    def __init__(self, read: Callable[[], Any]) -> None:
        self._read = read

    def force(self) -> Any:
        value = self._read()
        return value.force() if type(value) is _Field else value


class Rows(_Lent):
    """A list of the items of a column from `start` up to `stop`."""

    def __init__(self, column: Column, start: Node, stop: Node, is_list: bool) -> None:
        self._is_list = is_list  # or else a tuple
        self._column, self._start, self._stop, self.count = column, start, stop, stop - start

    def at(self, index: Node) -> Any:
        return self._column.at(self._start + index)

    def as_index(self) -> Tracer:
        """As the subscript of an array."""
        if not self._is_list or (whole := self._column.vector) is None or whole.dtype.kind != "i":
            self.give_up()
        return whole[_integer(self._start) : _integer(self._stop)]

    def as_array(self) -> Tracer | None:
        """`np.array` of it, if its items are numbers of one type."""
        if (whole := self._column.vector) is None:
            return None
        if whole.dtype != float:
            current_trace().flow.fail_if(equal(self.count, 0))  # NumPy makes floats of an empty list
        return whole[_integer(self._start) : _integer(self._stop)].copy()


class Label(_Lent):
    """One of a column of strings."""

    def __init__(self, column: Column, index: Node) -> None:
        self._column, self._index = column, index

    def give_up(self) -> NoReturn:
        current_trace().flow.refuse("uses a string that differs from record to record, other than as a key")

    def looked_up(self, table: Any) -> Any:
        """`table[label]`."""
        is_unread = type(table := access.pass_on(table)) is Unread
        keys = table.external.value if is_unread else table
        if type(keys) not in MAPPINGS or not keys or not columns.are_labels(keys):
            self.give_up()
        place = gather(self._column.places_in(table), [self._index])
        current_trace().flow.fail_if(place < 0)
        return (Outside.of(table, type(keys).values) if is_unread else Traced([*table.values()])).at(place)


def _unlike(index: Node) -> _Field:
    return _Field(lambda: current_trace().flow.refuse("reads what is not alike in all the records"))


class Column(Inert):
    """One field of all the records. A subclass knows how to get at the parts of its `values`."""

    def __init__(self, values: Values, depth: int = 0) -> None:
        self.values, self._depth = values, depth
        self._mapped: dict[Hashable, Self] = {}

    def mapped(self, plain: Callable[..., Any], traced: Callable[..., Any], *options: Hashable) -> Self:
        """The column of `plain(value, *options)`. Values that the trace holds go to `traced`."""
        if (plain, options) not in self._mapped:
            self._mapped[plain, options] = self._map(plain, traced, options)
        return self._mapped[plain, options]

    @property
    def count(self) -> int:
        return len(self.values)

    def at(self, index: Node) -> Any:
        return self._reader(index)

    @cached_property
    def _reader(self) -> Reader:
        values, first = self.values, self.values[0]
        if not isinstance(first, float | complex | np.inexact) and columns.are_one(values):
            shared = self._shared()
            return lambda _: shared
        if (reader := self._numbers()) is not None:
            return reader
        if len(examples := list({columns.kind_of(x): x for x in values}.values())) > 1:
            if len(examples) <= _MOST_KINDS:
                return self._by_kind(examples)
            return functools.partial(Label, self) if columns.are_labels(examples) else _unlike
        if type(first) is np.ndarray or is_traced_array(first):
            return self._arrays()
        if type(first) in columns.TABLES:
            self._look_into()
            return functools.partial(columns.TABLES[type(first)], self)
        if not columns.is_record(first) or self._depth > _DEEPEST:
            return _unlike
        if isinstance(first, list | tuple) and len(set(map(len, values))) > 1:
            return self._lists() if type(first) in (list, tuple) else _unlike
        if type(first) is list and len(first) > _MOST_FIELDS:
            return self._lists()
        fields = self._fields()
        return _unlike if fields is None else functools.partial(self._record, type(first), fields)

    @cached_property
    def vector(self) -> Tracer | None:
        """The values as an array, if they are scalars of one type."""
        types = {x.python_type if isinstance(x, Tracer) else type(x) for x in self.values}
        is_scalar = all(is_number(x) and not is_traced_array(x) for x in self.values)
        return self._vector() if is_scalar and len(types) == 1 else None

    def _record(self, cls: type, fields: dict[Any, Self], index: Node) -> Any:
        if cls is dict or issubclass(cls, list | tuple):
            record = assembled(cls, {key: column.at(index) for key, column in fields.items()})
        else:  # an object may lead to very many others
            record = assembled(cls, {k: _Field(functools.partial(x.at, index)) for k, x in fields.items()})
        current_trace().flow.loops[-1].lend(record)
        return record

    def _span(self, offsets: Node, index: Node) -> tuple[Node, Node]:
        """The start and the length of one of the values, once they are joined."""
        start, stop = gather(offsets, [index]), gather(offsets, [index + 1])
        ranges = current_trace().flow.ranges
        ranges[start] = ranges[stop] = (0, LONGEST)
        ranges[stop - start] = (0, self._longest)
        return start, stop

    @cached_property
    def _longest(self) -> int:
        return max(map(len, self.values))

    def _lists(self) -> Reader:
        offsets, items = self._offsets(), self._items()
        return lambda index: Rows(items, *self._span(offsets, index), type(self.values[0]) is list)

    def _arrays(self) -> Reader:
        (_, dtype), *others = {(x.ndim, x.dtype) for x in self.values}
        if others or not is_numeric(dtype):
            return _unlike
        lengths = [set(x) for x in zip(*(x.shape for x in self.values), strict=True)]
        shape = tuple(None if len(x) > 1 else x.pop() for x in lengths)
        if len(self.values) <= MANY and sum(x.size for x in self.values) > _LARGE_ARRAY * len(self.values):
            return _unlike
        if None not in shape:
            return self._rows()
        if None in shape[1:]:
            return self._reshaped(shape)
        offsets, whole = self._offsets(), self._concatenated()
        return lambda index: whole[slice(*map(_integer, self._span(offsets, index)))]

    def _reshaped(self, shape: tuple[int | None, ...]) -> Reader:
        self._look_into()
        flat = self.mapped(columns.flattened, columns.flattened, shape)
        axes = {n: self.mapped(columns.along, columns.along, n) for n, x in enumerate(shape) if x is None}
        counts = {n: column._lengths() for n, column in axes.items()}
        return lambda index: flat.at(index).reshape(
            [counts[n](index) if x is None else x for n, x in enumerate(shape)]
        )

    def _lengths(self) -> Reader:
        offsets = self._offsets()

        def length(index: Node) -> Tracer:
            start, stop = self._span(offsets, index)
            return _integer(stop - start)

        return length

    def _by_kind(self, examples: Values) -> Reader:
        places, groups = self._grouped(examples)

        def choose(index: Node) -> Any:
            kind, place = (gather(places, [index, constant(n, INDEX)]) for n in (0, 1))
            number = next((n for n in range(len(groups) - 1) if Tracer(equal(kind, n))), -1)
            return groups[number].at(place)

        return lambda index: _Field(functools.partial(choose, index))

    def places_in(self, table: Any) -> Node:
        """Where each of the labels is among the keys of a dict, or -1."""
        raise NotImplementedError

    def _look_into(self) -> None:
        """Before the parts of the values are read."""
        raise NotImplementedError

    def _map(self, plain: Callable[..., Any], traced: Callable[..., Any], options: Values) -> Self:
        raise NotImplementedError

    def _shared(self) -> Any:
        raise NotImplementedError

    def _numbers(self) -> Reader | None:
        raise NotImplementedError

    def _vector(self) -> Tracer | None:
        raise NotImplementedError

    def _rows(self) -> Reader:
        raise NotImplementedError

    def _concatenated(self) -> Tracer:
        raise NotImplementedError

    def _offsets(self) -> Node:
        raise NotImplementedError

    def _items(self) -> Self:
        raise NotImplementedError

    def _fields(self) -> dict[Any, Self] | None:
        raise NotImplementedError

    def _grouped(self, examples: Values) -> tuple[Node, list[Self]]:
        raise NotImplementedError


def _keys_of(records: Values) -> tuple[Hashable, ...] | None:
    """Those of dicts that all have the same."""
    keys = tuple(records[0])
    is_plain = len(keys) <= _MOST_FIELDS and all(type(key) in (str, int) for key in keys)
    return keys if is_plain and all(tuple(x) == keys for x in records) else None


class Outside(Column):
    """Of records that the prologue reads anew in each call. `ref` names the values there."""

    def __init__(self, source: Unread, ref: Ref, values: Values, depth: int = 0) -> None:
        super().__init__(values, depth)
        self._source, self._ref, self._guards = source, ref, current_guards()
        self._places: dict[Hashable, Node] = {}

    @staticmethod
    def of(source: Unread, view: Callable[[Any], Any] = iter) -> Outside:
        """The items of `source`, or of a view of it."""
        external, prologue = source.external, current_guards().prologue
        if (Outside, view) not in external.reads:
            expression, values = f"[*{prologue.call(view, external.ref.name)}]", list(view(external.value))
            ref = prologue.read(external.ref, view, expression, values)
            source.has_columns = True
            external.reads[Outside, view] = Outside(source, ref, values)
        return external.reads[Outside, view]

    @property
    def count(self) -> int:
        return self._guards.length_of(self._ref, self.values)

    @cached_property
    def _longest(self) -> int:
        """Once a longer value has come, a bound that serves for many more."""
        longest, known = max(map(len, self.values)), self._guards.history.numbers
        if known.setdefault(key := (self._ref.path, "longest"), longest) < longest:
            known[key] = 1 << longest.bit_length()
        return known[key]

    def _read(self, function: Callable[..., Any], *options: object, key: Hashable = None) -> tuple[Ref, Any]:
        prologue, found = self._guards.prologue, function(self.values, *options)
        expression = prologue.call(function, self._ref.name, *map(prologue.constant, options))
        return prologue.read(self._ref, key or function, expression, found), found

    def _input(self, ref: Ref, array: Any) -> Tracer:
        tracer = self._guards.new_input(ref, array, Kind.ARRAY)
        tracer.buffer.on_write = self._source.give_up
        self._source.inputs.append(self._guards.inputs[-1])
        return tracer

    def _parts(self, ref: Ref, parts: Sequence[Values], depth: int) -> list[Self]:
        refs = self._guards.prologue.unpack(ref, ref.name, list(parts))
        return [type(self)(self._source, *pair, depth) for pair in zip(refs, parts, strict=True)]

    def places_in(self, table: Any) -> Node:
        keys = Outside.of(table) if type(table) is Unread else None
        key = (columns.places, keys._ref.path if keys else tuple(table))
        if key not in self._places:
            prologue, found = (
                self._guards.prologue,
                columns.places(self.values, keys.values if keys else table),
            )
            given = keys._ref.name if keys else prologue.constant(tuple(table))
            ref = prologue.read(self._ref, key, prologue.call(columns.places, self._ref.name, given), found)
            self._places[key] = self._input(ref, found).node
        return self._places[key]

    def _look_into(self) -> None:
        self._read(columns.of_types, {type(self.values[0])})
        if not isinstance(self.values[0], tuple):
            is_array = type(self.values[0]) is np.ndarray
            (self._source.arrays if is_array else self._source.containers).append(self._ref)

    def _map(self, plain: Callable[..., Any], traced: Callable[..., Any], options: Values) -> Self:
        found = self._read(columns.mapped, plain, *options, key=(plain, *options))
        return type(self)(self._source, *found, self._depth + 1)

    def _shared(self) -> Any:
        guards, first = self._guards, self.values[0]
        guards.prologue.require(guards.prologue.call(columns.are_one, self._ref.name))
        return guards.pass_on(
            guards.adopt(guards.prologue.read(self._ref, 0, f"{self._ref.name}[0]", first), first)
        )

    def _vector(self) -> Tracer:
        classes = set(map(type, self.values))
        self._read(columns.of_types, classes)
        dtype = np.dtype(float if float in classes else type(self.values[0]))
        return self._input(*self._read(columns.numbers, dtype, int in classes))

    def _numbers(self) -> Reader | None:
        is_mixed = set(map(type, self.values)) == {int, float} and all(map(is_number, self.values))
        if (vector := self._vector() if is_mixed else self.vector) is None:
            return None
        stack, cls = vector.node, float if is_mixed else type(self.values[0])
        flags = self._input(*self._read(columns.are_integers)).node if is_mixed else None

        def number(index: Node) -> Any:
            value = Tracer(gather(stack, [index]), Kind.of(cls(0)))
            return value if flags is None else mixed.marked(value, [(int, gather(flags, [index]))])

        return number

    def _stack(self, is_ragged: bool) -> Tracer:
        self._look_into()
        stack = self._input(*self._read(columns.stacked, self.values[0].dtype, is_ragged))
        self._guards.columns[stack.buffer] = self._source
        return stack

    def _rows(self) -> Reader:
        stack = self._stack(is_ragged=False)
        return lambda index: stack[_integer(index), ...]

    def _concatenated(self) -> Tracer:
        return self._stack(is_ragged=True)

    def _offsets(self) -> Node:
        return self._input(*self._read(columns.offsets, self._longest)).node

    def _items(self) -> Self:
        self._look_into()
        return type(self)(self._source, *self._read(columns.joined), self._depth + 1)

    def _fields(self) -> dict[Any, Self] | None:
        first = self.values[0]
        if isinstance(first, list | tuple):
            self._look_into()
            return dict(enumerate(self._parts(*self._read(columns.by_position, len(first)), self._depth + 1)))
        if (
            keys := _keys_of(self.values if type(first) is dict else columns.attributes(self.values))
        ) is None:
            return None
        self._look_into()
        if type(first) is not dict:
            return type(self)(self._source, *self._read(columns.attributes), -1)._fields()
        return dict(zip(keys, self._parts(*self._read(columns.by_key, keys), self._depth + 1), strict=True))

    def _grouped(self, examples: Values) -> tuple[Node, list[Self]]:
        ref, (places, groups) = self._read(columns.by_kind, examples)
        first, second = self._guards.prologue.unpack(ref, ref.name, [places, groups])
        return self._input(first, places).node, self._parts(second, groups, self._depth)


class Traced(Column):
    """Of records that the trace holds. They may change between two looks, so it serves for one."""

    def __init__(self, values: Values, depth: int = 0) -> None:
        super().__init__([x.force() if type(x) is Unread else x for x in values], depth)

    def places_in(self, table: Any) -> Node:
        return constant(columns.places(self.values, forced(table)))

    def _look_into(self) -> None:
        current_trace().flow.loops[-1].freeze(self.values)

    def _map(self, plain: Callable[..., Any], traced: Callable[..., Any], options: Values) -> Self:
        return self._part(columns.mapped(self.values, traced, *options))

    def _shared(self) -> Any:
        return self.values[0]

    def _reshaped(self, shape: tuple[int | None, ...]) -> Reader:
        are_views = all(x.flags.c_contiguous for x in self.values)  # when flattened, so that writes are seen
        return super()._reshaped(shape) if are_views else _unlike

    def _numbers(self) -> Reader | None:
        is_scalar = all(is_number(x) and not is_traced_array(x) for x in self.values)
        return self._rows() if is_scalar or any(map(is_moving, self.values)) else None

    def _vector(self) -> Tracer | None:
        return as_array(self.values)

    def _rows(self) -> Reader:
        if not self._are_plain:
            return lambda index: pick(self.values, _integer(index))
        stack = self._concatenated().reshape(len(self.values), *self.values[0].shape)
        return lambda index: stack[_integer(index), ...]

    @property
    def _are_plain(self) -> bool:
        """Whether they are a library's own arrays, and so constants."""
        return all(type(x) is np.ndarray and x.ndim for x in self.values)

    def _concatenated(self) -> Tracer:
        parts = [np.concatenate(self.values)] if self._are_plain else self.values
        whole, flow = Tracer(concatenate(list(map(as_node, parts)), 0)), current_trace().flow
        whole.buffer.on_write = flow.refuse
        for array in self.values:
            for buffer in array.buffer.family() if isinstance(array, Tracer) else ():
                whole.buffer.may_alias(buffer, flow.loops[-1].fault)
        return whole

    def _offsets(self) -> Node:
        return constant(columns.offsets(self.values, self._longest))

    def _part(self, values: Values) -> Self:
        return type(self)(values, self._depth + 1)

    def _items(self) -> Self:
        self._look_into()
        return self._part(columns.joined(self.values))

    def _fields(self) -> dict[Any, Self] | None:
        first, records = self.values[0], self.values
        self._look_into()
        if isinstance(first, list | tuple):
            return dict(enumerate(map(self._part, columns.by_position(records, len(first)))))
        if type(first) is not dict:
            return type(self)(list(map(_attributes, records)), -1)._fields()
        if (keys := _keys_of(records)) is None:
            return None
        return dict(zip(keys, map(self._part, columns.by_key(records, keys)), strict=True))

    def _grouped(self, examples: Values) -> tuple[Node, list[Self]]:
        places, groups = columns.by_kind(self.values, examples)
        return constant(places), [type(self)(x, self._depth) for x in groups]


def _attributes(instance: object) -> dict[str, Any]:
    if current_guards().find(instance) is None:
        return state_of(instance)
    own = access.use(access.object_attribute(instance, "__dict__")) if hasattr(instance, "__dict__") else {}
    slots = [name for name in state_of(instance) if name not in getattr(instance, "__dict__", ())]
    return {name: access.use(access.object_attribute(instance, name)) for name in slots} | own


def _place(index: Tracer, count: Node | int) -> Node:
    flow = current_trace().flow
    if index.shape or index.dtype.kind != "i":
        flow.refuse()
    place = as_node(index, INDEX)
    place = place if flow.known(place >= 0) else select(place < 0, place + count, place)
    flow.fail_if((place < 0) | (place >= count))
    return place


def record_at(items: Sequence[Any] | Unread | Rows, index: Tracer) -> Any:
    """`items[index]`, for an index that changes from step to step."""
    flow = current_trace().flow
    if isinstance(items, Rows):
        return items.at(_place(index, items.count))
    if isinstance(items, Unread) and flow.loops and not items.is_read:
        column: Column = Outside.of(items)
    elif flow.loops and (items := forced(items)) and Run not in map(type, items):
        column = Traced(items)
    else:
        return pick(forced(items), index)
    return column.at(_place(index, column.count))
