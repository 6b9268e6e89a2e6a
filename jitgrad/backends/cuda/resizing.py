"""The numbers of one call, for a plan whose lengths may be open."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from jitgrad.ir.extents import Extent
from jitgrad.ir.lengths import scope_of
from jitgrad.ir.node import DType, Shape
from jitgrad.schedule.memory import Array, Storage, pack
from jitgrad.schedule.plan import LibraryCall, Plan, While

LENGTHS_KEPT = 32

Numbers = tuple[int, ...]  # the value of each of a plan's extents


def _mapped(number: Callable[[int], int], value: Any) -> Any:
    """Arrays or steps, with the extents in them replaced. Kernels and storages stay as they are."""
    if type(value) is Extent:
        return number(value)
    if type(value) is Array:
        return Array(value.storage, value.dtype, *_mapped(number, value[2:]))
    if type(value) is LibraryCall:
        operands, results = _mapped(number, (value.operands, value.results))
        return LibraryCall(value.invocation, operands, results, value.source)
    if type(value) is While:
        return While(value.flag, _mapped(number, value.body), _mapped(number, value.count))
    if type(value) in (list, tuple):
        return type(value)([x if type(x) is int else _mapped(number, x) for x in value])
    return value


class Layout(NamedTuple):
    numbers: Numbers
    of_steps: Numbers  # those that library calls and loops of the host depend on
    inputs: list[tuple[Array, Storage, DType, Shape, tuple[int, ...]]]  # the strides are in bytes
    outputs: tuple[Array, ...]
    scratch: dict[Storage, int]
    scratch_bytes: int


class Sizes:
    """`measure(inputs)` gives their `Numbers`, or `None` if the plan does not serve them."""

    def __init__(self, plan: Plan, of_kernels: Iterable[int]) -> None:
        self._plan, self.places = plan, dict[int, int]()
        _mapped(self._place, plan.steps)
        self._of_steps = len(self.places)
        self._growing = [storage for storage in plan.lifetimes if type(storage.nbytes) is Extent]
        _mapped(self._place, [plan.inputs, plan.outputs, [*of_kernels], [x.nbytes for x in self._growing]])
        lengths = scope_of(x.shape for x in plan.inputs)
        self.measure = lengths.evaluator([*self.places]) if lengths else lambda inputs: ()
        self.layout = functools.lru_cache(LENGTHS_KEPT)(self._layout)

    def _place(self, extent: int) -> int:
        return self.places.setdefault(extent, len(self.places))

    def filled(self, value: Any, numbers: Numbers) -> Any:
        return _mapped(lambda extent: numbers[self.places[extent]], value) if numbers else value

    def _layout(self, numbers: Numbers) -> Layout:
        plan = self._plan
        inputs, outputs = self.filled((plan.inputs, plan.outputs), numbers)
        sizes = {x: numbers[self.places[x.nbytes]] for x in self._growing}
        scratch = pack(plan.lifetimes, sizes) if sizes else (plan.scratch, plan.scratch_bytes)
        expected = [(x, x.storage, x.dtype, x.shape, x.byte_strides) for x in inputs]
        return Layout(numbers, numbers[: self._of_steps], expected, outputs, *scratch)
