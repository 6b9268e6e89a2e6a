"""Runs the stretches of a long scalar recurrence side by side, one in each lane, with the same bits.

Most recurrences forget their start, to the last bit. So each lane begins some steps ahead of its stretch,
from the loop's initial state. If by then its state is the one that the lane before it ends with, it was
right. The plain loop goes on from the end of the last lane that was, and replaces what the others wrote.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Mapping
from dataclasses import replace

import numpy as np

from jitgrad.backends.cpu.builder import Function, Module, Value
from jitgrad.backends.cpu.emit import CpuEmitter
from jitgrad.backends.cpu.emit_access import Offset, Ramp, as_vector, read
from jitgrad.backends.cpu.llvm_types import F64, I64
from jitgrad.backends.cpu.native.records import word_at
from jitgrad.ir.extents import least, typical
from jitgrad.ir.node import Node
from jitgrad.ir.views import uniform_value
from jitgrad.schedule.indices import STEP
from jitgrad.schedule.memory import Storage
from jitgrad.schedule.nest import LOAD, Let, Loop, Nest, Store
from jitgrad.schedule.plan import Kernel, Recurrence, Repeat, work_of
from jitgrad.schedule.target import ceil_div

FEWEST_STEPS, MOST_STEP_WORK = 1 << 14, 1000
LONGEST_LEAD = 4096  # in which a state that keeps 99% of itself each step forgets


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
    """Each lane has its own copy of the `wide` storages. `position` holds the first's, and then a stride."""

    def __init__(self, nest: Nest, module: Module, name: str, wide: Container[Storage], position: Storage):
        self._wide, self._position = wide, position
        super().__init__(nest, module, name, by_table=False)

    def compute(self, node: Node, operands: list[Offset]) -> Offset:
        if node.op is LOAD and node.attrs is self._position:
            cell = self._address(self._position)
            return Ramp(word_at(cell, 0), word_at(cell, 1), self.lanes)
        if node.op is LOAD and node.attrs in self._wide:
            memory, offset, _ = self._locate(node)
            return read(memory, node.dtype, offset, None)
        return operands[0] if node.op is STEP else super().compute(node, operands)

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


class Speculation:
    """Of one loop. `nests` make a step of all its lanes, on the storages that are `wide`."""

    def __init__(self, recurrence: Recurrence, nests: list[Nest], wide: list[Storage]) -> None:
        self.recurrence, self.nests, self.wide, self._lanes = recurrence, nests, wide, nests[0].mapping.lanes

    @staticmethod
    def of(loop: Repeat, kernel: Kernel, module: Module) -> Speculation | None:
        recurrence, step, lanes = loop.recurrence, loop.body[:-1], max(module.machine.lanes(F64), 4)
        is_long = typical(loop.steps) >= FEWEST_STEPS and least(loop.steps) >= FEWEST_STEPS // 4
        if not recurrence or not is_long or loop is not kernel.items[0] or work_of(step) > MOST_STEP_WORK:
            return None
        nests = [found for x in step if isinstance(x, Nest) and (found := _as_lanes(x, lanes))]
        wide = [
            x for x in dict.fromkeys(s for nest in nests for s in nest.writes) if x not in recurrence.stacks
        ]
        is_apart = kernel.private.issuperset(wide) and all(x.storage in wide for x in recurrence.state)
        is_apart &= all(recurrence.stacks.isdisjoint(nest.reads) for nest in nests)
        return Speculation(recurrence, nests, wide) if len(nests) == len(step) and is_apart else None

    def run(
        self,
        f: Function,
        steps: Value,
        addresses: Mapping[Storage, Value],
        take_step: Callable[[Mapping[Storage, Value]], None],
    ) -> None:
        """Move the state on as far as is proven, and set the step's number to that of the last taken."""
        lanes, (step, position, state, _) = self._lanes, self.recurrence
        lead = f.intrinsic("smin", steps // (4 * lanes + 1), LONGEST_LEAD)
        stretch = ((steps - lead) // lanes - 8) & -16 | 8  # so that the lanes use different sets of a cache
        own = {x: f.alloca(I64, ceil_div(x.nbytes, 8), lanes) for x in self.wide}
        own[position] = f.alloca(I64, 2)
        f.store(f.offset(own[position], 1, I64), stretch if position is step else -stretch)

        cells = []  # for each element of the state: its bits, its address, and that of its lanes
        for x in state:
            bits = np.dtype(f"u{x.dtype.itemsize}")
            for at in range(math.prod(x.shape)):
                cells.append(
                    (
                        bits,
                        f.offset(addresses[x.storage], at, bits),
                        f.offset(own[x.storage], at * lanes, bits),
                    )
                )
        for bits, one, many in cells:
            f.store(many, f.splat(f.load(one, bits), lanes))
        starts = [f.variable(f.load(many, bits, lanes)) for bits, _, many in cells]
        with f.range(0, lead + stretch) as count:
            with f.if_(count.eq(lead), rare=True):
                for start, (bits, _, many) in zip(starts, cells, strict=True):
                    start.set(f.load(many, bits, lanes))
            f.store(own[position], count if position is step else steps - 1 - count)
            take_step({**addresses, **own})

        ends, numbers = [f.load(many, bits, lanes) for bits, _, many in cells], f.vector(range(lanes), I64)
        wrong = numbers.eq(lanes - 1)  # whether the next lane is
        for start, end in zip(starts, ends, strict=True):
            wrong |= f.shuffle(start.get(), [*range(1, lanes), 0]).ne(end)
        last = f.reduce("smin", f.select(wrong, numbers, lanes))
        for (_, one, _), end in zip(cells, ends, strict=True):
            f.store(one, f.extract(end, last))
        f.store(addresses[step], lead + (last + 1) * stretch - 1)
