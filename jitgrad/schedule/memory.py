"""Where values live: blocks of `Storage`, and strided `Array`s on them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from jitgrad.ir.node import DType, Shape


@dataclass(eq=False)
class Storage:
    """One block of memory. The plan says whether it is an input, an output, a constant or scratch."""

    nbytes: int


class Array(NamedTuple):
    """A strided view of a block. Strides and offset count elements; an input's may be negative."""

    storage: Storage
    dtype: DType
    shape: Shape
    strides: tuple[int, ...]
    offset: int = 0


def dense_strides(shape: Shape, order: Sequence[int] | None = None) -> tuple[int, ...]:
    """Strides without gaps, with the axes nested in `order`, outermost first. The default is C order."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis], step = step, step * shape[axis]
    return tuple(strides)


def allocate(shape: Shape, dtype: DType, order: Sequence[int] | None = None) -> Array:
    return Array(Storage(math.prod(shape) * dtype.itemsize), dtype, shape, dense_strides(shape, order))
