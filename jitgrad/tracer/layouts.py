"""NumPy's rules for the shapes and strides of arrays, for extents as well as numbers."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from jitgrad.ir.extents import Extent, is_empty, is_one, is_symbolic, same, strides_like, typical
from jitgrad.ir.node import Shape


@functools.lru_cache(maxsize=256)
def contiguous_strides(shape: Shape) -> tuple[int, ...]:
    """The strides, in elements, of a C-ordered array."""
    strides, step = [], 1
    for extent in reversed(shape):
        strides.append(step)
        step *= extent
    return tuple(reversed(strides))


def strides_in_order(shape: Shape, order: Any, model: Any = None) -> tuple[int, ...]:
    """Those of a new array. The orders "K" and "A" follow the layout of the byte array `model`."""
    example = [max(typical(n), 2) if type(n) is Extent else n for n in shape]
    made = (
        np.empty(example, np.uint8, order)
        if model is None
        else np.empty_like(model, None, order, shape=example)
    )
    return strides_like(shape, example, made.strides) if is_symbolic(shape) else made.strides


def as_shape(shape: Any) -> Shape:
    extents = (
        shape if isinstance(shape, Sequence) or np.ndim(0 if type(shape) is Extent else shape) else [shape]
    )
    return tuple(n if type(n) is Extent else operator.index(n) for n in extents)


def resolved_shape(old: Shape, new: Any) -> Shape:
    """The shape that `reshape` is asked for, without its `-1`."""
    shape, size = as_shape(new), math.prod(old)
    if not is_symbolic((*old, *shape)):
        return np.broadcast_to(False, old).reshape(new).shape
    unknown = [axis for axis, n in enumerate(shape) if n < 0]
    if len(unknown) == 1:
        (axis,) = unknown
        shape = (*shape[:axis], size // math.prod((*shape[:axis], *shape[axis + 1 :])), *shape[axis + 1 :])
    if len(unknown) > 1 or math.prod(shape) != size:
        raise ValueError(f"cannot reshape array of size {size} into shape {shape}")
    return shape


def regrouped_strides(old: Shape, strides: Sequence[int], new: Shape) -> tuple[int, ...] | None:
    """The strides of a reshape that is a view, or `None` if it must copy."""
    if is_empty(old):
        return contiguous_strides(new)
    runs: list[tuple[int, int]] = []  # lengths and strides, of axes joined where they leave no gap
    for extent, stride in zip(old, strides, strict=True):
        if runs and not is_one(extent) and same(runs[-1][1], stride * extent):
            runs[-1] = runs[-1][0] * extent, stride
        elif not is_one(extent):
            runs.append((extent, stride))
    found, covered = [], 1
    length, stride = runs.pop() if runs else (1, 1)
    for extent in reversed(new):
        if runs and not is_one(extent) and same(covered, length):
            covered, (length, stride) = 1, runs.pop()
        found.append(stride * covered)
        covered *= extent
    if runs and is_symbolic(old) and runs[-1][1] == stride * length:  # at this length they leave no gap
        operator.index(math.prod(old))
    return None if runs else tuple(found[::-1])
