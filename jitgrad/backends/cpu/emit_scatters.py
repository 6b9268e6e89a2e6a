"""Combines each lane's term into a table, one lane after another, since several may have the same place."""

from __future__ import annotations

from collections import Counter
from functools import partial

from jitgrad.backends.cpu.builder import Value
from jitgrad.backends.cpu.emit_operations import operate
from jitgrad.backends.cpu.llvm_types import I64
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.node import DType
from jitgrad.schedule.nest import LOCAL, Local, Nest, Store, walk

QUEUE_LENGTH = 128  # a multiple of any number of lanes
QUEUE_BYTES = 16 * QUEUE_LENGTH
_LEAST_WORK = 100_000  # of a nest
_MOST_STORES = 4  # to one table. More are mostly the columns of one row, and are quicker made at once


def _combine(combine: Elementwise, table: Value, place: Value, term: Value) -> None:
    f = table.function
    address = f.offset(table, place, term.dtype)
    f.store(address, operate(combine.name, term.dtype, f.load(address, term.dtype), term))


def _each_lane(combine: Elementwise, table: Value, places: Value, terms: Value) -> None:
    for lane in range(terms.lanes):
        _combine(combine, table, table.function.extract(places, lane), table.function.extract(terms, lane))


def scatter(combine: Elementwise, table: Value, places: Value, terms: Value) -> None:
    table.function.inline(f"scatter.{combine.name}", partial(_each_lane, combine), table, places, terms)


def worth_a_queue(nest: Nest) -> set[Local]:
    stores = (x for x in (walk(nest.statements) if nest.work >= _LEAST_WORK else ()) if isinstance(x, Store))
    counts = Counter(x.place.attrs for x in stores if x.place.op is LOCAL and x.place.attrs.home)
    return {table for table, count in counts.items() if count <= _MOST_STORES}


class Queue:
    """Terms on their way into a table, in `QUEUE_BYTES` of `memory`.

    Made at once, a step's many scalar instructions would wait for its terms, and keep the next step out.
    """

    def __init__(self, table: Value, dtype: DType, lanes: int, memory: Value) -> None:
        self._f = f = table.function
        self._table, self._dtype, self._unrolled = table, dtype, min(lanes, 4)
        self._places, self._terms = memory, f.offset(memory, QUEUE_LENGTH, I64)
        self._count = f.variable(f.constant(0, I64))

    def push(self, combine: Elementwise, places: Value, terms: Value) -> None:
        f, count = self._f, self._count.get()
        f.store(f.offset(self._places, count, I64), places)
        f.store(f.offset(self._terms, count, self._dtype), terms)
        self._count.set(count + terms.lanes)
        with f.if_(count + terms.lanes >= QUEUE_LENGTH, rare=True):
            self.drain(combine)

    def drain(self, combine: Elementwise) -> None:
        f, dtype = self._f, self._dtype
        with f.range(0, self._count.get(), self._unrolled) as first:
            for at in (first + n for n in range(self._unrolled)):
                place = f.load(f.offset(self._places, at, I64), I64)
                _combine(combine, self._table, place, f.load(f.offset(self._terms, at, dtype), dtype))
        self._count.set(0)
