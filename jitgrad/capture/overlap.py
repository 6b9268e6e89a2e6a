"""Inputs that share memory. A write to one must show in the others, so they become views of one input."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from jitgrad.capture.array import Tracer
from jitgrad.capture.errors import TraceError
from jitgrad.capture.indexing import Picked
from jitgrad.capture.kinds import is_array, is_cupy_array
from jitgrad.capture.script import Ref
from jitgrad.capture.trace import Retrace
from jitgrad.ir.leaves import constant
from jitgrad.ir.node import INDEX
from jitgrad.ir.views import full, positions

if TYPE_CHECKING:
    from jitgrad.capture.outside import Input, Outside


def _overlap(a: Any, b: Any) -> bool:
    if is_cupy_array(a) or is_cupy_array(b):
        return is_cupy_array(a) and is_cupy_array(b) and _spans_meet(_span(a), _span(b))
    return np.may_share_memory(a, b) and np.shares_memory(a, b)


def _address(array: Any) -> int:
    return int(array.data.ptr if is_cupy_array(array) else array.ctypes.data)


def _span(array: Any) -> range:
    reaches = [(extent - 1) * stride for extent, stride in zip(array.shape, array.strides, strict=True)]
    low, high = sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0)
    return range(_address(array) + low, _address(array) + high + array.itemsize)


def _spans_meet(a: range, b: range) -> bool:
    return a.start < b.stop and b.start < a.stop


def _stands_alone(written: Any, *others: Any) -> bool:
    return not any(_overlap(written, other) for other in others)


def _owner(array: Any) -> Any:
    base = array
    while (base := getattr(base, "base", None)) is not None:  # `as_strided` puts another object in between
        array = base if is_array(base) else array
    return array


def _placement(array: Any) -> tuple[Any, ...]:
    return _address(array) - _address(_owner(array)), array.shape, array.strides, array.dtype


def as_view(outside: Outside, ref: Ref, array: Any) -> Tracer | None:
    """`array` as a view of the input that owns its memory, or `None` if it is that owner."""
    owner, script = _owner(array), outside.script
    if owner is array or owner.dtype != array.dtype or not owner.flags.c_contiguous:
        return None
    whole = outside.adopt(script.read(ref, "base", script.call(_owner, ref.name), owner), owner)
    offset, shape, strides, _ = placement = _placement(array)
    script.require(f"{script.call(_placement, ref.name)} == {script.constant(placement)}")
    steps = [stride // array.itemsize for stride in strides]
    places = full(shape, offset // array.itemsize, INDEX)
    for axis, step in enumerate(steps):
        places = places + positions(shape, axis) * constant(step, INDEX)
    return whole.reshaped((-1,)).through(Picked([places]), shape, steps)


def guard_writes(outside: Outside, written: list[Input]) -> None:
    """Make sure, now and on each replay, that no written input shares memory with another input."""
    arrays = [x for x in outside.inputs if is_array(x.value) and not x.is_drawn]
    for target in written:
        others = [x for x in arrays if x is not target]
        if sharing := [x for x in others if _overlap(target.value, x.value)]:
            paths = {x.ref.path for x in (target, *sharing)}
            if paths <= outside.history.overlapping or outside.trace.unreplayable:
                raise TraceError("the function writes to an array that overlaps another. Pass a copy of one")
            outside.history.overlapping |= paths
            raise Retrace([])
        if others:
            outside.script.require(
                outside.script.call(_stands_alone, *(x.ref.name for x in (target, *others)))
            )
