"""Turns a `LOOP` into a `Repeat` of its scheduled body.

The step number lives in memory like any other scalar, and arrays that move with it (slices, stacked
rows, the two halves of a double buffer) are views whose offset depends on it. So a body is scheduled
like any other block, and runs as well inside one kernel as from the runtime.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Mapping, Sequence
from typing import Protocol

from jitgrad.ir.arithmetic import add, minimum, subtract
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.extents import typical
from jitgrad.ir.graph import ordered
from jitgrad.ir.leaves import constant
from jitgrad.ir.lengths import extent_of
from jitgrad.ir.library import result
from jitgrad.ir.loops.region import Region
from jitgrad.ir.node import BOOL, INDEX, Node
from jitgrad.ir.views import full
from jitgrad.schedule import indices, nest
from jitgrad.schedule.indices import Index
from jitgrad.schedule.memory import Array, Storage, allocate, row_of
from jitgrad.schedule.nest import Nest
from jitgrad.schedule.overwrite import Overwrites, updated_in_part
from jitgrad.schedule.plan import Carry, Item, Recurrence, Repeat
from jitgrad.schedule.prepare import lower
from jitgrad.schedule.residence import Residence
from jitgrad.schedule.staging import scalar_nest
from jitgrad.schedule.target import Target
from jitgrad.schedule.tasks import is_tiny

Copies = list[tuple[Array, Array]]


class BlockScheduler(Protocol):
    """Schedules the block that holds a loop, or the loop's body."""

    @property
    def target(self) -> Target: ...

    def schedule(
        self,
        inputs: Mapping[Node, Array],
        outputs: Sequence[tuple[Node, Array]],
        owned: Container[Node] = (),
        repeats: int = 1,
    ) -> list[Item]: ...

    def copy(self, pairs: Copies) -> list[Item]: ...


class RepeatBuilder:
    """Builds `items`, which leave the results of the loop `node` in their homes."""

    def __init__(self, node: Node, residence: Residence, outer: BlockScheduler, body: BlockScheduler) -> None:
        region: Region = node.attrs
        self._node, self._region, self._residence = node, region, residence
        self._blocks = body
        self._binders = region.split(region.body.inputs)
        self._operands = region.split([residence.operand(x) for x in node.args])
        self._results = [result(node, index) for index in range(len(region.results))]
        self._outputs = lower(region.body.outputs, self._blocks.target)
        self._readers = Counter([*self._outputs, *(x for y in ordered(self._outputs) for x in y.args)])
        count = None if region.exits else extent_of(node.args[0])
        self._count = None if count is None else min(max(count, 0), region.length)

        self._step, self._flag = allocate((), INDEX), allocate((), BOOL)
        self._position = allocate((), INDEX) if region.reverse else self._step
        self._inputs = {self._binders.count: self._position._replace(counts_to=region.length)}
        self._inputs.update(zip(self._binders.invariants, self._operands.invariants, strict=True))
        self._inputs.update(
            zip(self._binders.slices, map(self._at_position, self._operands.slices), strict=True)
        )
        self._sent: dict[int, Array] = {}  # where each output of the body goes
        self._carries: list[Carry] = []
        self._before: Copies = []
        self._entering: Copies = []
        self._advancing: Copies = []
        self._leaving: Copies = [(self._step, residence.home(self._results[-1]))]
        self._after: Copies = []

        owned, taped = self._owned_carries(), set()
        for number in range(region.carries):
            taped.add(self._place_carry(number, owned))
        stacks = {
            n: residence.home(self._results[n])
            for n in range(region.carries, len(self._outputs))
            if n not in taped
        }
        self._sent.update((number, self._at_position(stack)) for number, stack in stacks.items())
        cleared = [x for number, x in stacks.items() if self._needs_zeros(number, x)]
        zeros = outer.schedule({}, [(full(x.shape, 0, x.dtype), x) for x in cleared])
        self.items: list[Item] = [
            *zeros,
            *outer.copy(self._before),
            self._repeat(owned),
            *outer.copy(self._after),
        ]

    def _needs_zeros(self, number: int, stack: Array) -> bool:
        """Registers must not be read unset, and stale keys would change the order of a sorted scatter."""
        region, sorts = self._region, self._blocks.target.large_scatter is not None
        is_read = sorts or stack.storage.is_small or number - region.carries not in region.unfilled
        return is_read and self._count != region.length

    def _counter(self, cell: Array, stop: int) -> Index:
        return indices.step_number(nest.load(cell, ()), stop)

    def _at_position(self, stack: Array) -> Array:
        return row_of(stack, self._counter(self._position, self._region.length))

    def _owned_carries(self) -> dict[Node, int]:
        """The carries that the body can update in place."""
        owned = {self._binders.carries[number]: number for number in updated_in_part(self._region)}
        while True:
            overwrites = Overwrites(self._outputs, owned)
            kept = {
                binder: number
                for binder, number in owned.items()
                if overwrites.origin(self._outputs[number]) is binder
                and self._outputs[number] not in self._outputs[:number]
            }
            if kept == owned:
                return owned
            owned = kept

    def _place_carry(self, number: int, owned: dict[Node, int]) -> int | None:
        """Choose where a carry is read and written. If that fills a stack of rows too, give its number."""
        binder, start = self._binders.carries[number], self._operands.carries[number]
        end = self._residence.home(self._results[number])
        if binder in owned or self._only_accumulates(number):
            self._inputs[binder] = self._sent[number] = end
            self._before += [(start, end)] if start != end else []
            return None
        if is_tiny(binder.shape):
            current, following = (allocate(binder.shape, binder.dtype) for _ in range(2))
            self._inputs[binder], self._sent[number] = current, following
            self._entering.append((start, current))
            self._advancing.append((following, current))
            self._leaving.append((current, end))
            return None
        tape, length = self._tape_of(binder), self._region.length
        slots = allocate((2 if tape is None else length + 1, *binder.shape), binder.dtype)
        step, ends = self._counter(self._step, length), (self._step, self._leaving[0][1])
        at = [0, step, indices.shifted(step, 1), *(self._counter(cell, length + 1) for cell in ends)]
        if tape is None:
            at = [indices.divide(index, 2)[1] for index in at]
        else:
            self._residence.homes[self._results[tape]] = slots._replace(shape=(length, *binder.shape))
        first, current, following, last, final = (row_of(slots, index) for index in at)
        self._inputs[binder], self._sent[number] = current, following
        self._carries.append(Carry(first, current, following, last, tape is not None))
        self._before.append((start, first))
        self._after += [(final, end)] if self._results[number] in self._residence.given else []
        return tape

    def _only_accumulates(self, number: int) -> bool:
        """Whether each element of a carry is read only to make its own next value, which nothing reads."""
        binder, after = self._binders.carries[number], self._outputs[number]
        if is_tiny(binder.shape) or self._blocks.target.private_lanes:  # a thread keeps it in registers
            return False
        is_own = isinstance(after.op, Elementwise) and binder in after.args
        return is_own and self._readers[binder] == self._readers[after] == 1

    def _tape_of(self, binder: Node) -> int | None:
        """The stack that records this carry at each step, if it can serve as the carry's memory."""
        region, overwrites = self._region, self._residence.overwrites
        if self._count == region.length and not region.reverse:
            for number in range(region.carries, len(self._outputs)):
                stack = self._results[number]
                if (
                    self._outputs[number] is binder
                    and stack not in self._residence.homes
                    and stack not in overwrites.base
                ):
                    return number
        return None

    def _repeat(self, owned: dict[Node, int]) -> Repeat:
        blocks = self._blocks
        outputs = [(self._outputs[number], to) for number, to in sorted(self._sent.items())]
        step = blocks.schedule(self._inputs, outputs, owned)
        ending = [*blocks.copy(self._advancing), self._control(nest.load(self._step, ()) + 1)]
        lasting = {array.storage for number, array in self._sent.items() if number >= self._region.carries}
        independent = _rows_are_independent([*step, *ending], lasting)
        if independent:
            step = blocks.schedule(self._inputs, outputs, owned, repeats=typical(self._region.length))
        entering = [*blocks.copy(self._entering), self._control(constant(0, INDEX))]
        longest = self._region.length if self._count is None else self._count
        body, leaving = [*step, *ending], blocks.copy(self._leaving)
        return Repeat(
            entering,
            self._flag,
            body,
            leaving,
            steps=longest,
            exact=self._count is not None,
            independent=independent,
            carries=self._carries,
            is_map=not self._region.carries,
            recurrence=self._recurrence(lasting),
        )

    def _recurrence(self, stacks: set[Storage]) -> Recurrence | None:
        state, carries = [current for _, current in self._advancing], self._binders.carries
        if (
            self._count is None
            or not 0 < len(state) == len(carries)
            or any(x.dtype.kind == "c" for x in state)
        ):
            return None
        nexts = self._outputs[: len(carries)]
        readers = Counter(x for node in ordered(nexts) for x in node.args)
        for binder, after in zip(carries, nexts, strict=True):
            if (
                after.op in (add, subtract)
                and binder in after.args
                and readers[binder] == 1
                and not readers[after]
            ):
                return None  # a running sum never forgets
        return Recurrence(self._step.storage, self._position.storage, state, stacks)

    def _control(self, step: Node) -> Nest:
        """Moves on to this step, and sets the flag if there is one."""
        region = self._region
        count = minimum(nest.load(self._operands.count, ()), region.length)
        going = step < count
        if region.exits:
            going &= nest.load(self._inputs[self._binders.carries[0]], ())
        cells = {self._position: count - 1 - step, self._step: step, self._flag: going}
        values = {nest.load(cell, ()): value for cell, value in cells.items()}
        return scalar_nest(values, self._blocks.target, "loop control", self._node.source)


def _rows_are_independent(body: list[Item], lasting: set[Storage]) -> bool:
    """Whether each row can run all its steps without waiting for others, repeating the scalar work itself."""
    nests = [item for item in body if isinstance(item, Nest)]
    parallel = [item for item in nests if item.has_rows]
    if len(nests) < len(body) or len(parallel) != 1 or not parallel[0].keeps_to_its_row:
        return False
    scalar = [item for item in nests if not item.has_rows]
    touched = {storage for item in scalar for storage in (*item.reads, *item.writes)}
    written = [storage for item in scalar for storage in item.writes]
    return touched.isdisjoint(parallel[0].writes) and all(s not in lasting and s.is_small for s in written)
