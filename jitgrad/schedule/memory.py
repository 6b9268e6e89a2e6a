"""Where values live: blocks of `Storage`, and strided `Array`s on them."""

from __future__ import annotations

import bisect
import heapq
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jitgrad.ir.extents import is_empty, is_one, is_short, typical
from jitgrad.ir.node import DType, Shape
from jitgrad.schedule.indices import Index, affine, shifted
from jitgrad.schedule.target import round_up

ALIGNMENT = 256

Gap = tuple[int, float]  # the start and end of free bytes in an arena


@dataclass(eq=False)
class Storage:
    """One block of memory. The plan says whether it is an input, an output, a constant or scratch."""

    nbytes: int

    @property
    def is_small(self) -> bool:
        """Whether it could live in registers."""
        return is_short(self.nbytes, 512)


Lifetimes = Mapping[Storage, tuple[int, int]]  # the first and the last step that use each


class Array(NamedTuple):
    """A strided view of a block. Strides and offset count elements; an input's may be negative."""

    storage: Storage
    dtype: DType
    shape: Shape
    strides: tuple[int, ...]
    offset: Index = 0  # inside a loop, it may depend on the step
    counts_to: int | None = None  # if it is a loop's position, the length of that loop

    @property
    def byte_offset(self) -> int:
        """For an array that stays where it is."""
        assert isinstance(self.offset, int)
        return self.offset * self.dtype.itemsize

    @property
    def byte_strides(self) -> tuple[int, ...]:
        return tuple(stride * self.dtype.itemsize for stride in self.strides)


def dense_strides(shape: Shape, order: Sequence[int] | None = None) -> tuple[int, ...]:
    """Strides without gaps, with the axes nested in `order`, outermost first. The default is C order."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis], step = step, step * shape[axis]
    return tuple(strides)


def allocate(shape: Shape, dtype: DType, order: Sequence[int] | None = None) -> Array:
    return Array(Storage(math.prod(shape) * dtype.itemsize), dtype, shape, dense_strides(shape, order))


def strided(shape: Shape, dtype: DType, strides: Sequence[int]) -> Array:
    """An array whose storage runs from its element zero to the furthest one after it."""
    last = sum(max(0, (extent - 1) * stride) for extent, stride in zip(shape, strides, strict=True))
    return Array(Storage(0 if is_empty(shape) else (last + 1) * dtype.itemsize), dtype, shape, tuple(strides))


def row_of(array: Array, index: Index) -> Array:
    offset = affine(0, [(array.offset, 1), (index, array.strides[0])])
    return Array(array.storage, array.dtype, array.shape[1:], array.strides[1:], offset)


def squeezed(array: Array) -> Array:
    """The array without its axes of length one."""
    long = [axis for axis, extent in enumerate(array.shape) if not is_one(extent)]
    return array._replace(
        shape=tuple(array.shape[a] for a in long), strides=tuple(array.strides[a] for a in long)
    )


def part_dtype(dtype: DType, part: int | None) -> DType:
    return dtype if part is None else np.finfo(dtype).dtype


def complex_part(array: Array, part: int | None) -> Array:
    """The real (0) or imaginary (1) parts of a complex array; with no `part`, the array itself."""
    if part is None:
        return array
    strides = tuple(2 * stride for stride in array.strides)
    return Array(
        array.storage, part_dtype(array.dtype, part), array.shape, strides, shifted(array.offset, part, 2)
    )


def staggered(nbytes: int) -> int:
    """The room for a block, such that it and the next do not compete for the same sets of a cache."""
    return nbytes + ALIGNMENT if nbytes and nbytes % 2048 == 0 else nbytes


def pack(lifetimes: Lifetimes, sizes: Mapping[Storage, int] | None = None) -> tuple[dict[Storage, int], int]:
    """Offsets in one arena, and its size. Blocks whose inclusive lifetimes do not meet may share memory.

    A block whose size is symbolic gets the bytes that `sizes` gives it, or else its typical number.
    """
    offsets: dict[Storage, int] = {}
    live: list[tuple[int, int, int]] = []  # a heap of last use, start and end
    gaps: list[Gap] = [(0, math.inf)]  # in order
    size = 0
    for storage, (first, last) in sorted(lifetimes.items(), key=lambda item: item[1][0]):
        while live and live[0][0] < first:
            _free(gaps, *heapq.heappop(live)[1:])
        needed = staggered(round_up((sizes or {}).get(storage, typical(storage.nbytes)), ALIGNMENT))
        at = next(at for at, (start, end) in enumerate(gaps) if end - start >= needed)
        start, end = gaps[at]
        gaps[at : at + 1] = [] if start + needed == end else [(start + needed, end)]
        if needed:
            heapq.heappush(live, (last, start, start + needed))
        offsets[storage], size = start, max(size, start + needed)
    return offsets, size


def _free(gaps: list[Gap], start: int, end: float) -> None:
    at = bisect.bisect(gaps, (start, end))
    if gaps[at][0] == end:
        end = gaps.pop(at)[1]
    if at and gaps[at - 1][1] == start:
        at -= 1
        start = gaps.pop(at)[0]
    gaps.insert(at, (start, end))
