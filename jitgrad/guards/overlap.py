"""Inputs that share memory. A write to one must show in the others, so they become views of one input."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jitgrad.ir.indexing import gather
from jitgrad.ir.leaves import constant
from jitgrad.ir.node import INDEX, Node
from jitgrad.ir.views import full, positions, window_strides
from jitgrad.tracer.array import Tracer
from jitgrad.tracer.indexing import put
from jitgrad.tracer.kinds import is_array, is_cupy_array
from jitgrad.tracer.storage import Reshaped, Windowed


class Picked(NamedTuple):
    """The lens of a view whose elements are found by index."""

    coordinates: list[Node]

    def read(self, base: Node) -> Node:
        return gather(base, self.coordinates)

    def write(self, base: Node, values: Node) -> Node:
        return put(base, self.coordinates, values)


def are_strided(lenses: Sequence[object]) -> bool:
    return all(type(x) is Reshaped or (type(x) is Windowed and not x.offsets) for x in lenses)


def view_through(array: Any, lenses: Sequence[Any]) -> Any:
    """The view of a real array that these lenses, which must be strided, give of a traced one."""
    as_strided = sys.modules["cupy" if is_cupy_array(array) else "numpy"].lib.stride_tricks.as_strided
    for lens in lenses:
        if isinstance(lens, Reshaped):
            array = array.reshape(lens.shape)
        else:
            corner = array[(*(slice(walk.start, None) for walk in lens.window), ...)]
            _, strides = window_strides(array.strides, lens.window, len(lens.shape))
            array = as_strided(corner, lens.shape, strides)
    return array


def overlap(a: Any, b: Any) -> bool:
    if is_cupy_array(a) or is_cupy_array(b):
        return is_cupy_array(a) and is_cupy_array(b) and _spans_meet(_span(a), _span(b))
    return np.may_share_memory(a, b) and np.shares_memory(a, b)


def _address(array: Any) -> int:
    return int(array.data.ptr if is_cupy_array(array) else array.ctypes.data)


def _span(array: Any) -> range:
    start = _address(array)
    if array.flags.c_contiguous:
        return range(start, start + array.nbytes)
    reaches = [(extent - 1) * stride for extent, stride in zip(array.shape, array.strides, strict=True)]
    low, high = sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0)
    return range(start + low, start + high + array.itemsize)


def _spans_meet(a: range, b: range) -> bool:
    return a.start < b.stop and b.start < a.stop


def _have_own_memory(written: tuple[Any, ...], others: tuple[Any, ...]) -> bool:
    """The usual case, which needs no addresses: they are slow to get from NumPy."""
    ndarray = np.ndarray
    for array in written:
        if type(array) is not ndarray or not ((flags := array.flags).owndata and flags.writeable):
            return False
    distinct = set(map(id, written))
    for array in others:
        owner = array if array.base is None else array.base
        if type(owner) is not ndarray or not owner.flags.owndata or id(owner) in distinct:
            return False
    return len(distinct) == len(written)


def are_free_to_write(count: int, *arrays: Any) -> bool:
    """Whether the first `count` arrays are writeable, and share no memory with any other."""
    if _have_own_memory(arrays[:count], arrays[count:]):
        return True
    if not all(array.flags.writeable for array in arrays[:count] if isinstance(array, np.ndarray)):
        return False
    reaching: list[tuple[int, int]] = []  # the end and number of each array that reaches this far
    for start, stop, n in sorted((x.start, x.stop, n) for n, x in enumerate(map(_span, arrays))):
        reaching = [(end, m) for end, m in reaching if end > start]
        if reaching and any(min(m, n) < count and overlap(arrays[m], arrays[n]) for _, m in reaching):
            return False
        reaching.append((stop, n))
    return True


def owner_of(array: Any) -> Any:
    base = array
    while (base := getattr(base, "base", None)) is not None:  # `as_strided` puts another object in between
        array = base if is_array(base) else array
    return array


def placement_of(array: Any) -> tuple[Any, ...]:
    return _address(array) - _address(owner_of(array)), array.shape, array.strides, array.dtype


def view_at(whole: Tracer, array: Any) -> Tracer:
    """The view of `whole`, which stands for the owner of the memory of `array`, that `array` is."""
    offset, shape, strides, _ = placement_of(array)
    steps = [stride // array.itemsize for stride in strides]
    places = full(shape, offset // array.itemsize, INDEX)
    for axis, step in enumerate(steps):
        places = places + positions(shape, axis) * constant(step, INDEX)
    return whole.reshaped((-1,)).through(Picked([places]), shape, steps)
