"""What `explain` finds out about a call, apart from how that is shown."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from jitgrad.autodiff.reverse import Stop
from jitgrad.backends.program import Program
from jitgrad.debugging.profile import Times
from jitgrad.schedule.plan import Kernel, LibraryCall, leaves


@dataclass(frozen=True, repr=False)
class Findings:
    title: str
    ir: str  # the function as it was traced
    adjoint_ir: str | None  # the whole program, if it takes a gradient
    stops: list[Stop]  # what ended each backward walk, and on which line
    device: str
    program: Program
    slow_path: str | None  # why the function is traced on every call, if it is
    _inputs: Callable[[], Sequence[Any]]  # for one run, with copies of those that it writes
    times: Times | None = None  # once it is profiled

    @property
    def numbers(self) -> dict[Kernel | LibraryCall, int]:
        """The steps in order, each with the number by which it is shown."""
        return {step: number for number, step in enumerate(leaves(self.program.plan.steps), 1)}

    @property
    def kernels(self) -> list[Kernel]:
        return list(self.program.plan.kernels)

    @property
    def code(self) -> list[str]:
        return [self.program.code[kernel] for kernel in self.kernels]

    @property
    def scratch_bytes(self) -> int:
        return self.program.plan.scratch_bytes
