"""The skeleton of a kernel on stacks of matrices. Its code depends on dtypes alone, never on sizes.

The work on each matrix of the batch is divided into pieces, and a chunk is a run of pieces. One
driver finds the matrices of each piece and calls a body, so each body is small and compiles quickly.
"""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from jitgrad.backends.cpu.builder import Function, Module, Operand, Value
from jitgrad.backends.cpu.draft import Draft
from jitgrad.backends.cpu.llvm_types import I64, POINTER
from jitgrad.backends.cpu.loader import load_draft, load_library
from jitgrad.backends.cpu.machine import Machine, host
from jitgrad.backends.cpu.native.records import WORD, Layout, word_at
from jitgrad.backends.matrices import batch_axes, count, layout_words
from jitgrad.ir.extents import Extent, is_one, typical
from jitgrad.ir.node import DType
from jitgrad.schedule.memory import Array, Storage
from jitgrad.schedule.target import ceil_div
from jitgrad.support.threads import once

CHUNK_CYCLES = 30_000
MOST_CHUNKS = 256
_SHORT_CYCLES = 1_000_000

_HEADER = Layout(body=POINTER, tasks=I64, per_chunk=I64, pieces=I64, stacks=I64, axes=I64, number_count=I64)
# After the header come the body's own numbers, the stacks, and then the axes of the batch. An axis is its
# extent and the stride of each stack, in bytes.
_STACK = Layout(offset=I64, rows=I64, columns=I64, down=I64, across=I64)
_MOST_STACKS = 8


@dataclass(frozen=True)
class Matrix:
    """One matrix, as generated code sees it. `down` and `across` are its strides, in elements."""

    start: Value
    dtype: DType
    rows: Value
    columns: Value
    down: Value
    across: Value

    @property
    def transposed(self) -> Matrix:
        return Matrix(self.start, self.dtype, self.columns, self.rows, self.across, self.down)

    def at(self, row: Value | int, column: Value | int) -> Value:
        return self.start.function.offset(self.start, self.down * row + self.across * column, self.dtype)

    def __getitem__(self, index: tuple[Value | int, Value | int]) -> Value:
        return self.start.function.load(self.at(*index), self.dtype)

    def __setitem__(self, index: tuple[Value | int, Value | int], value: Operand) -> None:
        f = self.start.function
        f.store(self.at(*index), f.coerce(value, self.dtype))


class Piece(NamedTuple):
    """What a kernel's body is given. `local` is the thread's own memory."""

    f: Function
    number: Value
    matrices: list[Matrix]
    numbers: list[Value]
    local: Value


class Launch(NamedTuple):
    """A compiled kernel and its arguments, as in `NativeKernel`."""

    address: int
    storages: tuple[Storage, ...]
    parameters: bytes
    chunks: int
    local_bytes: int
    symbolic: tuple[tuple[int, int], ...] = ()


def dense_side(x: Array) -> str:
    """Whether its "rows", its "columns" or "neither" are contiguous."""
    if is_one(x.strides[-1]) or is_one(x.shape[-1]):
        return "rows"
    return "columns" if is_one(x.strides[-2]) else "neither"


def least(a: Value, b: Value | int) -> Value:
    return a.function.intrinsic("smin", a, b)


def lanes_before(limit: Value, lanes: int) -> Value | None:
    """The mask of the first `limit` lanes, where `limit` is positive."""
    return None if lanes == 1 else limit.function.vector(range(lanes), I64) < limit


@functools.cache
def compiled(define: Callable[..., None], machine: Machine, *variant: Hashable) -> int:
    """The address of the one function that `define(module, *variant)` writes."""
    module = Module(machine)
    define(module, *variant)
    (symbol,) = module.functions
    return load_library(str(module), machine).address(symbol)


@once  # or a thread could be left with a word that another has displaced
def _body(machine: Machine, is_short: bool, *definition: Any) -> ctypes.c_int64:
    """A word that holds the address of a body's best code. For a short launch that may be its first tier."""
    _define_body(module := Module(machine), *definition)
    if is_short and machine == host():
        load_draft(str(module), Draft(module), work=0)
    word = ctypes.c_int64()
    load_library(str(module), machine).follow("body", ctypes.addressof(word), word)
    return word


def _define_driver(module: Module) -> None:
    f = module.function("drive", [POINTER, POINTER, I64, POINTER])
    storages, parameters, chunk, local = f.args
    header, numbers = _HEADER.at(parameters), f.offset(parameters, _HEADER.nbytes)
    stacks = f.offset(numbers, WORD * header["number_count"])
    axes, starts = f.offset(stacks, _STACK.nbytes * header["stacks"]), f.alloca(I64, _MOST_STACKS)
    first = chunk * header["per_chunk"]
    with f.range(first, least(first + header["per_chunk"], header["tasks"])) as task:
        item = f.variable(task // header["pieces"])
        with _STACK.each(stacks, header["stacks"]) as (i, stack):
            f.store(f.offset(starts, i, I64), word_at(storages, i) + stack["offset"])
        with f.range(0, header["axes"]) as number:
            axis = f.offset(axes, number * (1 + header["stacks"]), I64)
            position = item.get() % word_at(axis, 0)
            item.set(item.get() // word_at(axis, 0))
            with f.range(0, header["stacks"]) as i:
                f.store(f.offset(starts, i, I64), word_at(starts, i) + position * word_at(axis, 1 + i))
        f.call_void(f.load(header["body"], POINTER), starts, numbers, task % header["pieces"], local)


def _define_body(
    module: Module, body: Callable[..., None], dtypes: Sequence[DType], number_count: int, *variant: Hashable
) -> None:
    f = module.function("body", [POINTER, POINTER, I64, POINTER])
    starts, numbers, piece, local = f.args
    matrices = []
    for i, dtype in enumerate(dtypes):
        stack = _STACK.at(f.offset(numbers, WORD * number_count + i * _STACK.nbytes))
        layout = stack["rows"], stack["columns"], stack["down"], stack["across"]
        matrices.append(Matrix(word_at(starts, i, POINTER), dtype, *layout))
    body(Piece(f, piece, matrices, [word_at(numbers, i) for i in range(number_count)], local), *variant)


def launch(
    body: Callable[..., None],
    stacks: Sequence[Array],
    *variant: Hashable,
    cycles: float,
    pieces: int = 1,
    numbers: Sequence[int] = (),
    local_bytes: int = 0,
) -> Launch:
    """Run the code that `body(piece, *variant)` writes on each piece. One matrix takes about `cycles`."""
    tasks, axes, cycles = count(stacks[0]) * pieces, batch_axes(stacks), typical(cycles)  # type: ignore[arg-type]
    per_chunk = max(
        int(CHUNK_CYCLES * typical(pieces) / max(cycles, 1)), ceil_div(typical(tasks), MOST_CHUNKS), 1
    )
    chunks = ceil_div(typical(tasks), per_chunk)
    is_short = cycles * typical(count(stacks[0])) <= _SHORT_CYCLES
    word = _body(host(), is_short, body, tuple(x.dtype for x in stacks), len(numbers), *variant)
    address = ctypes.addressof(word)
    words = [address, tasks, ceil_div(tasks, chunks), pieces, len(stacks), len(axes), len(numbers), *numbers]
    words += layout_words(stacks)
    for extent, *strides in axes:
        words += [extent, *(stride * x.dtype.itemsize for stride, x in zip(strides, stacks, strict=True))]
    return Launch(
        compiled(_define_driver, host()),
        tuple(x.storage for x in stacks),
        struct.pack(f"{len(words)}q", *map(typical, words)),
        chunks,
        local_bytes,
        tuple((place, word) for place, word in enumerate(words) if type(word) is Extent),
    )
