"""What the scheduler knows of a device: its budgets, and how it would spread a nest over its lanes.

Work and time are counted in additions of one element.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

from jitgrad.ir.library import Routine
from jitgrad.ir.node import DType, Shape

STATIC_EXTENT = 16  # larger numbers are run-time parameters, so that a new length reuses the machine code


class Demand(NamedTuple):
    """What a nest asks of the device."""

    rows: int
    width: int | None  # the extent that lanes run along inside a row, or None if they run across rows
    itemsize: int  # of the data that most of the work is on
    work: float
    row_work: float  # the part of `work` that has no axis for the lanes to run along
    lane_bytes: int  # locals that are laid along the lanes
    private_bytes: int  # locals that each lane has in full
    partial_bytes: int  # what each worker accumulates over its rows
    table_bytes: int  # the part of that which is scattered into
    crosses: bool = False  # whether lanes walk down the columns of a large array, whose rows are the nest's
    repeats: int = 1  # how many times each worker runs its rows before it has to wait for the others


class Mapping(NamedTuple):
    """How a nest is spread over the device."""

    lanes: int  # points that one step of a lane loop covers
    vector: int  # how many of them are in one thread
    tile: int  # rows taken together, so that work without a lane axis can run across them
    workers: int  # chunks or blocks, each with its own partial results; never a function of thread count
    threads: int  # in one worker
    efficiency: float  # the share of the device that this keeps busy

    @property
    def teams(self) -> int:
        """How many sets of lanes one worker has, each on a row of its own."""
        return self.threads * self.vector // self.lanes


@dataclass(frozen=True)
class Target(ABC):
    cache_bytes: int  # arrays up to this size are cheap to read again
    byte_cost: float  # of a larger one
    nest_cost: float  # of starting one more nest
    row_bytes: int  # the most that a row may keep in locals that are laid along the lanes
    private_bytes: int  # and in locals that each lane has in full
    unmasked_cost: int  # a loop body up to this cost gets a second copy, without masks, for its full steps
    accumulator_bytes: int  # the largest result that may be accumulated across rows
    table_bytes: float  # the most that one nest may scatter into
    large_scatter: Routine | None  # what takes over beyond that
    private_lanes: bool  # whether a lane cannot see the locals of another
    has_barrier: bool  # whether the workers of one kernel can wait for each other
    fused_product: int  # a matrix product with no more multiplications than this is never a library call
    strip_bytes: int  # of the strips in which a product is made that is far larger than its factors
    reads_windows: bool  # whether its product can read overlapping windows where they lie
    expands_routines: bool  # whether a routine that can be written in other nodes is, in place of its call

    @abstractmethod
    def spread(self, demand: Demand) -> Mapping: ...

    def shares(self, steps: int, work: float) -> int:
        """How many workers should take in turn the steps of a loop, if each is apart and this much work."""
        return 1

    def inside_loop(self) -> Target:
        """The budgets for nests that may share a kernel with the rest of a loop's body."""
        return self

    def takes_epilogue(self, shape: Shape, depth: int, dtype: DType) -> bool:
        """Whether the kernel of such a product can go on to elementwise work."""
        return False

    def memory_cost(self, nbytes: float) -> float:
        """The time to read or write an array once."""
        return nbytes * (0.5 if nbytes <= self.cache_bytes else self.byte_cost)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(n: int, multiple: int) -> int:
    return ceil_div(n, multiple) * multiple


def power_of_two_above(n: float) -> int:
    """The least power of two that is at least `n`."""
    return 1 << max(math.ceil(n) - 1, 0).bit_length()


def power_of_two_below(n: float) -> int:
    """The greatest power of two that is at most `n`, or 1."""
    return 1 << max(int(n).bit_length() - 1, 0)
