"""What the scheduler hands to a back end: steps to run in order, and the memory that they use."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from jitgrad.ir.library import Invocation
from jitgrad.schedule.memory import Array, Storage
from jitgrad.schedule.nest import Nest


@dataclass(eq=False)
class Kernel:
    """One function of generated code: a parallel nest, or small nests that one worker runs in turn."""

    nests: list[Nest]
    reason: str = "it is the last step"  # why it could not fuse with the next

    @property
    def workers(self) -> int:
        return self.nests[0].mapping.workers

    def describe(self) -> str:
        lines = (", ".join(map(str, nest.sources)) for nest in self.nests)
        return "\n".join(
            f"{nest.summary}{at and ': '}{at}" for nest, at in zip(self.nests, lines, strict=True)
        )


@dataclass(eq=False)
class LibraryCall:
    invocation: Invocation
    operands: tuple[Array, ...]
    results: tuple[Array, ...]

    @property
    def reads(self) -> list[Storage]:
        return [array.storage for array in self.operands]

    @property
    def writes(self) -> list[Storage]:
        return [array.storage for array in self.results]


@dataclass
class Plan:
    """A scheduled graph.

    An input's storage starts at its element zero. Each output is C-contiguous and has a storage to
    itself. If the graph has checks, `status` is two int64: the number of the first that failed, or -1,
    and its detail.
    """

    inputs: tuple[Array, ...]
    outputs: tuple[Array, ...]
    status: Array | None
    constants: dict[Storage, NDArray[Any]]
    scratch: dict[Storage, int]  # byte offsets into one arena, multiples of 256
    scratch_bytes: int
    steps: list[Kernel | LibraryCall]
