"""Runs a plan whose lengths are open, by writing the numbers of each call into the runner's tables."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any

from jitgrad.backends.cpu.launch import NativeKernel, Tables
from jitgrad.backends.cpu.native import runner
from jitgrad.backends.program import Run
from jitgrad.ir.extents import Extent
from jitgrad.ir.lengths import Lengths
from jitgrad.schedule.memory import pack
from jitgrad.schedule.plan import Kernel, Plan

_HEADROOM = 1.25  # of a buffer that has had to grow


class _Copy:
    """Tables and scratch for one call at a time."""

    def __init__(self, plan: Plan, source: str, kernels: Mapping[Kernel, NativeKernel]) -> None:
        self._plan, self._tables = plan, Tables(plan, source, kernels)
        self._frames: list[object] = []
        self._recipe: list[Any] = []
        recipe = self._recipe
        self.run = runner.builtin(
            self._tables.program(self._frames, lambda: recipe[0]()), self._tables.keeper
        )
        self._words = self._tables.keeper.symbolic
        self._buffers = [storage for storage in plan.lifetimes if type(storage.nbytes) is Extent]
        self._capacities = [0] * len(self._buffers)
        self.numbers: Sequence[int] = ()

    @property
    def extents(self) -> list[int]:
        return [*(extent for _, _, extent in self._words), *(storage.nbytes for storage in self._buffers)]

    def resize(self, numbers: Sequence[int]) -> None:
        """Given the values of `extents`."""
        self.numbers = ()
        for (table, position, _), number in zip(self._words, numbers):  # noqa: B905
            table[position] = number
        needs = numbers[len(self._words) :]
        if not self._recipe or any(map(operator.gt, needs, self._capacities)):
            grown = [
                max(int(need * _HEADROOM), now) for need, now in zip(needs, self._capacities, strict=True)
            ]
            sizes = dict(zip(self._buffers, grown, strict=True))
            self._recipe[:] = [self._tables.frame_recipe(*pack(self._plan.lifetimes, sizes))]
            self._frames.clear()
            self._capacities = grown
        self.numbers = numbers


def load_resizable(
    lengths: Lengths, plan: Plan, source: str, kernels: Mapping[Kernel, NativeKernel], idle: list[Any]
) -> Run:
    """Between calls its tables and scratch wait in `idle`, which may be cleared at any time."""
    idle.append(first := _Copy(plan, source, kernels))
    measure = lengths.evaluator(first.extents)

    def run(*inputs: Any) -> tuple[Any, ...] | None:
        if (numbers := measure(inputs)) is None:
            return None
        try:
            copy = idle.pop()
        except IndexError:
            copy = _Copy(plan, source, kernels)
        try:
            if numbers != copy.numbers:
                copy.resize(numbers)
            return copy.run(*inputs)
        finally:
            idle.append(copy)

    return run
