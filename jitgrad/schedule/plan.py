"""What the scheduler hands to a back end: steps to run in order, and the memory that they use."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from jitgrad.ir.library import Invocation
from jitgrad.schedule.memory import Array, Storage


@dataclass(eq=False)
class Kernel:
    """One function of generated code."""

    nests: list[Any]


@dataclass(eq=False)
class LibraryCall:
    invocation: Invocation
    operands: tuple[Array, ...]
    results: tuple[Array, ...]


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
