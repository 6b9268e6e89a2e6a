"""Structures of 64-bit words, which Python fills in and generated code reads."""

from __future__ import annotations

import array
import ctypes
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from jitgrad.backends.cpu.builder import Value
from jitgrad.backends.cpu.llvm_types import I64
from jitgrad.ir.extents import Extent
from jitgrad.ir.node import DType
from jitgrad.schedule.target import round_up

WORD = 8
CACHE_LINE = 64


class Layout:
    """The fields of a structure, each an int64 or a pointer."""

    def __init__(self, **fields: DType) -> None:
        self.fields = fields
        self.positions = {name: position for position, name in enumerate(fields)}
        self.nbytes = WORD * len(fields)

    def pack(self, **values: int) -> list[int]:
        """The words of one structure. Fields that are left out are zero."""
        words = [0] * len(self.fields)
        for name, value in values.items():
            words[self.positions[name]] = value
        return words

    def at(self, pointer: Value, index: Value | None = None) -> Record:
        """The structure at `pointer`, or number `index` of those that start there."""
        if index is not None:
            pointer = pointer.function.offset(pointer, index * self.nbytes)
        return Record(self, pointer)

    @contextmanager
    def each(self, pointer: Value, count: Value) -> Iterator[tuple[Value, Record]]:
        with pointer.function.range(0, count) as index:
            yield index, self.at(pointer, index)


class Record:
    """One structure, as generated code sees it: `record["field"]` loads and stores."""

    def __init__(self, layout: Layout, pointer: Value) -> None:
        self.layout, self.pointer, self._f = layout, pointer, pointer.function

    def address(self, field: str) -> Value:
        return self._f.offset(self.pointer, WORD * self.layout.positions[field])

    def __getitem__(self, field: str) -> Value:
        return self._f.load(self.address(field), self.layout.fields[field])

    def __setitem__(self, field: str, value: Value | int) -> None:
        self._f.store(self.address(field), self._f.coerce(value, self.layout.fields[field]))

    def atomic_load(self, field: str) -> Value:
        return self._f.value(f"load atomic i64, {self.address(field).typed} seq_cst, align {WORD}", I64)

    def atomic(self, operation: str, field: str, operand: int) -> Value:
        """Apply "add" or "xchg" to a field, and give what it held before."""
        return self._f.value(f"atomicrmw {operation} {self.address(field).typed}, i64 {operand} seq_cst", I64)


def word_at(pointer: Value, index: Value | int, dtype: DType = I64) -> Value:
    return pointer.function.load(pointer.function.offset(pointer, index, I64), dtype)


class Block(NamedTuple):
    owner: Any
    address: int


class Keeper:
    """Hands out addresses, and keeps what they point to alive."""

    def __init__(self) -> None:
        self._kept: list[Any] = []
        self.symbolic: list[tuple[array.array[int], int, int]] = []  # words to be filled in with an extent

    def object(self, thing: Any) -> int:
        self._kept.append(thing)
        return id(thing)

    def words(self, words: Iterable[int]) -> int:
        words = list(words)
        table = array.array("q", [0 if type(word) is Extent else word for word in words])
        self.symbolic += [(table, at, word) for at, word in enumerate(words) if type(word) is Extent]
        self._kept.append(table)
        return table.buffer_info()[0]

    def records(self, records: Iterable[Sequence[int]]) -> int:
        return self.words(word for record in records for word in record)

    def data(self, content: bytes, symbolic: Iterable[tuple[int, int]] = ()) -> int:
        words = dict(enumerate(array.array("q", content.ljust(round_up(len(content), WORD), b"\0"))))
        return self.words((words | dict(symbolic)).values())

    def block(self, nbytes: int, alignment: int = CACHE_LINE) -> Block:
        """Uninitialised memory."""
        owner = np.empty(nbytes + alignment, np.uint8)
        self._kept.append(owner)
        return Block(owner, round_up(owner.ctypes.data, alignment))


def immortal(thing: Any) -> Any:
    """Keep `thing` even through the interpreter's shutdown, when native code may still refer to it."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
    return thing
