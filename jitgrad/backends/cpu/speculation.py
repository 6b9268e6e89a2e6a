"""Runs the stretches of a long scalar recurrence side by side, one in each lane, with the same bits.

Most recurrences forget their start, to the last bit. So each lane begins some steps ahead of its stretch,
from the loop's initial state. If by then its state is the one that the lane before it ends with, it was
right. The plain loop goes on from the end of the last lane that was, and replaces what the others wrote.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jitgrad.backends.cpu.builder import Module, Value
from jitgrad.backends.cpu.emit import CpuEmitter
from jitgrad.backends.cpu.emit_access import Offset, Ramp, as_vector, read
from jitgrad.backends.cpu.llvm_types import F64, I64
from jitgrad.backends.cpu.machine import Machine
from jitgrad.backends.cpu.native.records import WORD, Layout
from jitgrad.ir.extents import least, typical
from jitgrad.ir.lengths import STRETCH
from jitgrad.ir.node import DType, Node
from jitgrad.ir.views import uniform_value
from jitgrad.schedule.indices import STEP
from jitgrad.schedule.memory import Storage
from jitgrad.schedule.nest import LOAD, Let, Loop, Nest, Store
from jitgrad.schedule.plan import Kernel, Recurrence, Repeat, work_of
from jitgrad.schedule.target import ceil_div, power_of_two_below

FEWEST_STEPS, _MOST_STEP_WORK = 1 << 14, 1000
_LONGEST_LEAD = 4096  # in which a state that keeps 99% of itself each step forgets
_LEAST_STRETCH, _MOST_CHUNKS = 8192, 16  # if it is shared among threads
_POSITION = Layout(first=I64, stride=I64, writes=I64)

Addresses = Mapping[Storage, Value]


def _as_lanes(nest: Nest, lanes: int) -> Nest | None:
    """Its statements, if they are plain ones that run once."""
    match nest.statements:
        case [Loop(bodies=[body])] if not nest.has_rows and all(
            isinstance(x, Let) or (isinstance(x, Store) and not x.combine and uniform_value(x.guard))
            for x in body.statements
        ):
            return replace(nest, statements=body.statements, mapping=nest.mapping._replace(lanes=lanes))
    return None


class LaneEmitter(CpuEmitter):
    """Each lane has its own copy of the `wide` storages. The loop's `position` is a `_POSITION`."""

    def __init__(self, nest: Nest, module: Module, name: str, wide: Container[Storage], position: Storage):
        self._wide, self._position = wide, position
        nest = replace(nest, reads=[*nest.reads, position])
        super().__init__(nest, module, name, by_table=False)

    def compute(self, node: Node, operands: list[Offset]) -> Offset:
        if node.op is LOAD and node.attrs is self._position:
            moving = _POSITION.at(self._address(self._position))
            return Ramp(moving["first"], moving["stride"], self.lanes)
        if node.op is LOAD and node.attrs in self._wide:
            memory, offset, _ = self._locate(node)
            return read(memory, node.dtype, offset, None)
        return operands[0] if node.op is STEP else super().compute(node, operands)

    def store(self, statement: Store) -> None:
        if statement.place.attrs in self._wide:
            super().store(statement)
            return
        self.value(statement.value)
        with self.function.if_(_POSITION.at(self._address(self._position))["writes"].ne(0)), self.scope():
            super().store(statement)

    def _affine(self, offset: int, terms: list[tuple[Offset, int]]) -> Offset:
        strides = [x.stride * self._number(scale) for x, scale in terms if isinstance(x, Ramp)]
        if not strides or any(x.lanes > 1 for x, _ in terms if isinstance(x, Value)):
            return super()._affine(offset, [(as_vector(x), scale) for x, scale in terms])
        first = super()._affine(
            offset, [(x.first if isinstance(x, Ramp) else x, scale) for x, scale in terms]
        )
        return Ramp(as_vector(first), sum(strides), self.lanes)

    def _locate(self, place: Node) -> tuple[Value, Offset, Value | None]:
        memory, offset, _ = super()._locate(place)
        return memory, self._in_each_lane(offset) if place.attrs in self._wide else offset, None


class _Cell(NamedTuple):
    """One element of the state, as bits."""

    storage: Storage
    bits: DType
    position: int


class Speculation:
    """Of one loop. `nests` make a step of all the lanes of a chunk, on the storages that are `wide`.

    One kernel `scouts`, and leaves in `report` each lane's state at both ends of its stretch. The next
    one resumes from there.
    """

    def __init__(self, loop: Repeat, recurrence: Recurrence, nests: list[Nest], wide: list[Storage]) -> None:
        self.loop, self.recurrence, self.nests, self.wide = loop, recurrence, nests, wide
        self._lanes = lanes = nests[0].mapping.lanes
        self.chunks = min(power_of_two_below(typical(loop.steps) / (_LEAST_STRETCH * lanes)), _MOST_CHUNKS)
        self._cells = [
            _Cell(x.storage, np.dtype(f"u{x.dtype.itemsize}"), at)
            for x in recurrence.state
            for at in range(math.prod(x.shape))
        ]
        self.report = Storage(self.chunks * len(self._cells) * 2 * lanes * WORD)

    @staticmethod
    def of(kernel: Kernel, machine: Machine) -> Speculation | None:
        if not isinstance(loop := kernel.items[0], Repeat) or not (recurrence := loop.recurrence):
            return None
        step, lanes = loop.body[:-1], max(machine.lanes(F64), 4)
        is_long = typical(loop.steps) >= FEWEST_STEPS and 2 * STRETCH * least(loop.steps) >= typical(
            loop.steps
        )
        if not is_long or work_of(step) > _MOST_STEP_WORK:
            return None
        nests = [found for x in step if isinstance(x, Nest) and (found := _as_lanes(x, lanes))]
        wide = [
            x for x in dict.fromkeys(s for nest in nests for s in nest.writes) if x not in recurrence.stacks
        ]
        is_apart = kernel.private.issuperset(wide) and all(x.storage in wide for x in recurrence.state)
        is_apart &= all(recurrence.stacks.isdisjoint(nest.reads) for nest in nests)
        return Speculation(loop, recurrence, nests, wide) if len(nests) == len(step) and is_apart else None

    def _lead_and_stretch(self, steps: Value, chunks: Value) -> tuple[Value, Value]:
        """The stretch is an odd number of cache lines, so that the lanes do not compete for the same sets."""
        lanes = chunks * self._lanes
        lead = steps.function.intrinsic("smin", steps // (4 * lanes + 1), _LONGEST_LEAD)
        return lead, ((steps - lead) // lanes - 8) & -16 | 8

    def _reported(self, addresses: Addresses, lane: Value, cell: int, is_end: bool) -> Value:
        chunk, within = lane // self._lanes, lane % self._lanes
        entry = ((chunk * len(self._cells) + cell) * 2 + is_end) * self._lanes + within
        return lane.function.offset(addresses[self.report], entry, I64)

    def scout(
        self,
        steps: Value,
        chunks: Value,
        chunk: Value,
        addresses: Addresses,
        take_step: Callable[[Addresses], None],
    ) -> None:
        f, lanes, (step, position, *_) = steps.function, self._lanes, self.recurrence
        lead, stretch = self._lead_and_stretch(steps, chunks)
        if position is not step:  # so that a thread gets the rows that it has in the kernels around
            chunk = chunks - 1 - chunk
        own = {x: f.alloca(I64, ceil_div(x.nbytes, WORD), lanes) for x in self.wide}
        own[position] = f.alloca(I64, len(_POSITION.fields))
        moving = _POSITION.at(own[position])
        vectors = [f.offset(own[x.storage], x.position * lanes, x.bits) for x in self._cells]

        def report(is_end: bool) -> None:
            for number, (cell, vector) in enumerate(zip(self._cells, vectors, strict=True)):
                place = self._reported(addresses, chunk * lanes, number, is_end)
                f.store(place, f.load(vector, cell.bits, lanes).cast(I64))

        for (storage, bits, at), vector in zip(self._cells, vectors, strict=True):
            f.store(vector, f.splat(f.load(f.offset(addresses[storage], at, bits), bits), lanes))
        with f.range(0, lead + stretch) as count:
            with f.if_(count.eq(lead), rare=True):
                report(is_end=False)
            number = chunk * lanes * stretch + count
            moving["first"] = number if position is step else steps - 1 - number
            moving["stride"] = stretch if position is step else -stretch
            # The lead of a later chunk would race with the end of the one before it.
            moving["writes"] = (chunk.eq(0) | (count >= lead)).cast(I64)
            take_step({**addresses, **own})
        report(is_end=True)

    def resume(self, steps: Value, chunks: Value, addresses: Addresses) -> None:
        """Move the state on as far as is proven, and set the step's number to that of the last taken."""
        f, (lead, stretch) = steps.function, self._lead_and_stretch(steps, chunks)
        last = f.variable(f.constant(0, I64))
        with f.loop() as loop:
            lane = last.get()
            loop.break_if(lane + 1 >= chunks * self._lanes)
            for cell in range(len(self._cells)):
                ends = (self._reported(addresses, *x) for x in ((lane, cell, True), (lane + 1, cell, False)))
                loop.break_if(Value.ne(*(f.load(x, I64) for x in ends)))
            last.set(lane + 1)
        for cell, (storage, bits, at) in enumerate(self._cells):
            end = f.load(self._reported(addresses, last.get(), cell, True), I64)
            f.store(f.offset(addresses[storage], at, bits), end.cast(bits))
        f.store(addresses[self.recurrence.step], lead + (last.get() + 1) * stretch - 1)
