"""Combines each lane's term into a table, one lane after another, since several may have the same place."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import partial
from typing import NamedTuple

from jitgrad.backends.cpu.builder import Function, Value, Variable
from jitgrad.backends.cpu.emit_access import interleaved
from jitgrad.backends.cpu.emit_operations import operate
from jitgrad.backends.cpu.llvm_types import I64, U8
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.node import BOOL, DType, Node
from jitgrad.schedule.nest import LOCAL, Layout, Nest, Store, walk

_MOST_STORES = 64  # of a nest that has queues, which are on the stack
_LENGTH = 128  # a queue is drained once it has this many entries
_MOST_PUSHES = 4  # between two looks at its length


def _combine(combine: Elementwise, address: Value, term: Value) -> None:
    f = address.function
    f.store(address, operate(combine.name, term.dtype, f.load(address, term.dtype, term.lanes), term))


def _each_lane(combine: Elementwise, table: Value, places: Value, terms: Value) -> None:
    f = table.function
    for lane in range(terms.lanes):
        _combine(combine, f.offset(table, f.extract(places, lane), terms.dtype), f.extract(terms, lane))


def scatter(combine: Elementwise, table: Value, places: Value, terms: Value) -> None:
    table.function.inline(f"scatter.{combine.name}", partial(_each_lane, combine), table, places, terms)


def is_table(place: Node) -> bool:
    return place.op is LOCAL and place.attrs.layout is Layout.TABLE


def fits_queues(nest: Nest) -> bool:
    return sum(isinstance(x, Store) and is_table(x.place) for x in walk(nest.statements)) <= _MOST_STORES


class Scattered(NamedTuple):
    """The terms of one store. Those of the same `row` have places that differ only by their `column`."""

    table: Value
    combine: Elementwise
    row: Hashable
    column: int
    places: Value
    terms: Value


class _Field(NamedTuple):
    """A part of a queue's entry: terms for `width` neighbours in a table, `shift` after the entry's place."""

    table: Value
    combine: Elementwise
    dtype: DType
    shift: int
    width: int


class _Entries(NamedTuple):
    """One for each lane."""

    places: Value
    fields: list[Value]


class _Queue(NamedTuple):
    length: Variable
    places: Value
    fields: list[Value]


def _as_entries(row: Sequence[Scattered]) -> tuple[tuple[_Field, ...], _Entries]:
    first, runs = min(row, key=lambda x: x.column), list[list[Scattered]]()
    for x in row:
        pairs = (
            run for run in runs if len(run) == 1 and run[0][:2] == x[:2] and run[0].column + 1 == x.column
        )
        if x.terms.dtype.kind == "f" and (run := next(pairs, None)):
            run.append(x)
        else:
            runs.append([x])
    fields = (
        _Field(x.table, x.combine, x.terms.dtype, x.column - first.column, 1 + len(more)) for x, *more in runs
    )
    return tuple(fields), _Entries(first.places, [interleaved([x.terms for x in run]) for run in runs])


class Queues:
    """Terms on their way into the tables of a nest. Those for one row of a table share an entry.

    Made at once, a step's many scalar instructions would wait for its terms, and keep the next step out.
    """

    def __init__(self, f: Function, lanes: int) -> None:
        self._f, self._lanes, self._queues = f, lanes, dict[tuple[_Field, ...], _Queue]()

    def start(self) -> None:
        """To be written last, in a block that runs first."""
        for queue in self._queues.values():
            queue.length.set(0)

    def push(self, stores: Sequence[Scattered]) -> None:
        rows = defaultdict[Hashable, list[Scattered]](list)
        for store in stores:
            rows[store.row].append(store)
        by_fields = defaultdict[tuple[_Field, ...], list[_Entries]](list)
        for fields, entries in map(_as_entries, rows.values()):
            by_fields[fields].append(entries)
        for fields, pushes in by_fields.items():
            for first in range(0, len(pushes), _MOST_PUSHES):
                self._append(fields, pushes[first : first + _MOST_PUSHES])

    def drain(self, table: Value) -> None:
        """Each queue goes with the table of its first field. All are drained before any is read."""
        for fields in self._queues:
            if fields[0].table is table:
                self._drain(fields)

    def _queue(self, fields: tuple[_Field, ...]) -> _Queue:
        if fields not in self._queues:
            f, lanes, vectors = self._f, self._lanes, _LENGTH // self._lanes + _MOST_PUSHES
            terms = [f.alloca(U8 if x.dtype == BOOL else x.dtype, vectors * x.width, lanes) for x in fields]
            self._queues[fields] = _Queue(
                Variable(f.alloca(I64), I64, 1), f.alloca(I64, vectors, lanes), terms
            )
        return self._queues[fields]

    def _append(self, fields: tuple[_Field, ...], pushes: Sequence[_Entries]) -> None:
        f, queue = self._f, self._queue(fields)
        count = queue.length.get()
        for entries in pushes:
            f.store(f.offset(queue.places, count, I64), entries.places)
            for field, memory, terms in zip(fields, queue.fields, entries.fields, strict=True):
                f.store(f.offset(memory, count * field.width, field.dtype), terms)
            count += self._lanes
        queue.length.set(count)
        with f.if_(count >= _LENGTH, rare=True):
            self._drain(fields)

    def _drain(self, fields: tuple[_Field, ...]) -> None:
        f, queue, unrolled = self._f, self._queues[fields], min(self._lanes, 4 if len(fields) < 3 else 1)
        with f.range(0, queue.length.get(), unrolled) as first:
            for at in (first + n for n in range(unrolled)):
                place = f.load(f.offset(queue.places, at, I64), I64)
                for (table, combine, dtype, shift, width), memory in zip(fields, queue.fields, strict=True):
                    term = f.load(f.offset(memory, at * width, dtype), dtype, width)
                    _combine(combine, f.offset(table, place + shift, dtype), term)
        queue.length.set(0)
