"""Reads and writes for all lanes at once, as cheaply as their addresses allow."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from jitgrad.backends.cpu.builder import Value
from jitgrad.backends.cpu.llvm_types import I64
from jitgrad.ir.graph import ordered
from jitgrad.ir.node import BOOL, DType, Node
from jitgrad.schedule import indices
from jitgrad.schedule.indices import CLAMP
from jitgrad.schedule.nest import LOAD, Nest, expressions

SHUFFLED_STRIDE = 16  # up to this, one wide load and a shuffle beat a gather


class Ramp(NamedTuple):
    """An index that is `first + stride * lane`. Lanes outside `valid` are unused, and may be wild."""

    first: Value
    stride: int | Value
    lanes: int
    valid: Value | None = None

    def vector(self, unused: Value | int = 0) -> Value:
        f = self.first.function
        spread = self.first + f.vector(range(self.lanes), I64) * self.stride
        return spread if self.valid is None else f.select(self.valid, spread, unused)


Offset = Value | Ramp


def as_vector(index: Offset) -> Value:
    return index.vector() if isinstance(index, Ramp) else index


def both(a: Value | None, b: Value | None) -> Value | None:
    if a is None:
        return b
    return a if b is None else a & b


def read(memory: Value, dtype: DType, offset: Offset, active: Value | None) -> Value:
    f = memory.function
    if not isinstance(offset, Ramp):
        return _gather(memory, dtype, offset, active if offset.lanes > 1 else None)
    first, stride, lanes, mask = offset.first, offset.stride, offset.lanes, both(active, offset.valid)
    if stride == 1:
        return f.load(f.offset(memory, first, dtype), dtype, lanes, mask)
    if mask is None and isinstance(stride, int) and abs(stride) <= SHUFFLED_STRIDE and dtype != BOOL:
        lowest = min(0, stride * (lanes - 1))
        wide = f.load(f.offset(memory, first + lowest, dtype), dtype, abs(stride) * (lanes - 1) + 1)
        return f.shuffle(wide, [stride * lane - lowest for lane in range(lanes)])
    if mask is None:
        step = f.coerce(stride, I64)
        return f.inline(f"stride.{dtype}.{lanes}", partial(_walk, dtype, lanes), memory, first, step)
    return _gather(memory, dtype, offset.vector(), mask)


def _gather(memory: Value, dtype: DType, offsets: Value, mask: Value | None) -> Value:
    f = memory.function
    if mask is not None or offsets.lanes == 1:  # a mask marks the rare edge, so short code matters more
        return f.load(f.offset(memory, offsets, dtype), dtype, mask=mask)
    return f.inline(f"gather.{dtype}", partial(_look_up, dtype), memory, offsets)


def _walk(dtype: DType, lanes: int, memory: Value, first: Value, stride: Value) -> Value:
    return _pick(memory, dtype, [first + stride * lane for lane in range(lanes)])


def _look_up(dtype: DType, memory: Value, offsets: Value) -> Value:
    return _pick(memory, dtype, _lanes_of(offsets))


def _lanes_of(x: Value) -> list[Value]:
    return [x.function.extract(x, lane) for lane in range(x.lanes)]


def read_pairs(memory: Value, dtype: DType, offsets: Value) -> list[Value]:
    """The elements at `offsets` and those after them, with one load for each lane."""
    f = memory.function

    def pairs(memory: Value, offsets: Value) -> Value:
        load = memory.function.load
        return _joined([load(memory.function.offset(memory, x, dtype), dtype, 2) for x in _lanes_of(offsets)])

    joined = f.inline(f"pairs.{dtype}", pairs, memory, offsets)
    return [f.shuffle(joined, range(column, joined.lanes, 2)) for column in (0, 1)]


def neighbours(nest: Nest) -> dict[Node, tuple[Node, Node]]:
    """The loads of adjacent elements at computed places, such as the columns of `x[i]`, in pairs."""
    found: dict[Node, tuple[Node, Node]] = {}
    loads = [x for x in ordered(expressions(nest.statements)) if x.op is LOAD and x.attrs not in nest.writes]
    places = {(x.attrs, indices.as_index(x.args[0])): x for x in loads if x.dtype.kind == "f"}
    for (storage, index), load in places.items():
        if load not in found and any(term.op is CLAMP for term in indices.terms_of(index)[1]):
            after = places.get((storage, indices.shifted(index, 1)))
            if after is not None and after not in found and after.dtype == load.dtype:
                found[load] = found[after] = load, after
    return found


def _pick(memory: Value, dtype: DType, offsets: Sequence[Value]) -> Value:
    """One load for each lane, which is faster than the gather instruction of today's processors."""
    f = memory.function
    picked = f.undefined(dtype, len(offsets))
    for lane, offset in enumerate(offsets):
        picked = f.insert(picked, f.load(f.offset(memory, offset, dtype), dtype), lane)
    return picked


def write(memory: Value, offset: Offset, value: Value, mask: Value | None) -> None:
    """Write to addresses that are all different."""
    f = memory.function
    if isinstance(offset, Ramp):
        value, mask = f.splat(value, offset.lanes), both(mask, offset.valid)
        if offset.stride != 1 and mask is None:  # faster than the scatter instruction
            f.inline("spread", _spread, memory, offset.first, f.coerce(offset.stride, I64), value)
            return
        offset = offset.first if offset.stride == 1 else offset.vector()
    elif mask is not None:  # the lanes may share an address, if all but one are masked
        offset = f.splat(offset, max(offset.lanes, mask.lanes, value.lanes))
    f.store(f.offset(memory, offset, value.dtype), value, mask)


def _spread(memory: Value, first: Value, stride: Value, values: Value) -> None:
    f = memory.function
    for lane, value in enumerate(_lanes_of(values)):
        f.store(f.offset(memory, first + stride * lane, value.dtype), value)


def _joined(parts: Sequence[Value]) -> Value:
    """Their lanes one after another, and then some to spare."""
    f, joined = parts[0].function, list(parts)
    while len(joined) > 1:
        joined += joined[: len(joined) % 2]
        joined = [f.shuffle(a, range(2 * a.lanes), b) for a, b in zip(joined[::2], joined[1::2], strict=True)]
    return joined[0]


def interleaved(columns: Sequence[Value]) -> Value:
    """The first lane of each of `columns`, then the second of each, and so on."""
    lanes = columns[0].lanes
    picks = [column * lanes + lane for lane in range(lanes) for column in range(len(columns))]
    return columns[0].function.shuffle(_joined(columns), picks) if len(columns) > 1 else columns[0]


def write_past_cache(memory: Value, offset: Ramp, value: Value) -> None:
    """A contiguous, aligned store that does not first read the memory that it replaces."""
    f = memory.function
    address = f.offset(memory, offset.first, value.dtype)
    alignment = min(offset.lanes * value.dtype.itemsize, 64)
    stored = f.splat(value, offset.lanes).typed
    f.emit(f"store {stored}, {address.typed}, align {alignment}, !nontemporal !{{i32 1}}")
