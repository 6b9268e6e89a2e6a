"""Inputs that share memory. A write to one must show in the others, so they become views of one input."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jitgrad.guards.prologue import Ref
from jitgrad.ir.indexing import gather
from jitgrad.ir.leaves import constant
from jitgrad.ir.node import INDEX, Node
from jitgrad.ir.views import full, positions
from jitgrad.tracer.array import Tracer
from jitgrad.tracer.errors import TraceError
from jitgrad.tracer.indexing import put
from jitgrad.tracer.kinds import is_array, is_cupy_array
from jitgrad.tracer.trace import Retrace

if TYPE_CHECKING:
    from jitgrad.guards.reads import Guards, Input


class Picked(NamedTuple):
    """The lens of a view whose elements are found by index."""

    coordinates: list[Node]

    def read(self, base: Node) -> Node:
        return gather(base, self.coordinates)

    def write(self, base: Node, values: Node) -> Node:
        return put(base, self.coordinates, values)


def _overlap(a: Any, b: Any) -> bool:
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
        if reaching and any(min(m, n) < count and _overlap(arrays[m], arrays[n]) for _, m in reaching):
            return False
        reaching.append((stop, n))
    return True


def _owner(array: Any) -> Any:
    base = array
    while (base := getattr(base, "base", None)) is not None:  # `as_strided` puts another object in between
        array = base if is_array(base) else array
    return array


def _placement(array: Any) -> tuple[Any, ...]:
    return _address(array) - _address(_owner(array)), array.shape, array.strides, array.dtype


def as_view(guards: Guards, ref: Ref, array: Any) -> Tracer | None:
    """`array` as a view of the input that owns its memory, or `None` if it is that owner."""
    owner, prologue = _owner(array), guards.prologue
    if owner is array or owner.dtype != array.dtype or not owner.flags.c_contiguous:
        return None
    whole = guards.adopt(prologue.read(ref, "base", prologue.call(_owner, ref.name), owner), owner)
    offset, shape, strides, _ = placement = _placement(array)
    prologue.require(f"{prologue.call(_placement, ref.name)} == {prologue.constant(placement)}")
    steps = [stride // array.itemsize for stride in strides]
    places = full(shape, offset // array.itemsize, INDEX)
    for axis, step in enumerate(steps):
        places = places + positions(shape, axis) * constant(step, INDEX)
    return whole.reshaped((-1,)).through(Picked([places]), shape, steps)


def guard_writes(guards: Guards, written: list[Input]) -> None:
    """Make sure, now and on each replay, that no written input shares memory with another input."""
    if not written:
        return
    arrays = [x for x in guards.inputs if is_array(x.value) and not x.is_drawn]
    binders = {x.binder for x in written}
    ranked = [*written, *(x for x in arrays if x.binder not in binders)]
    is_apart = are_free_to_write(len(written), *(x.value for x in ranked))
    for target in () if is_apart else written:
        others = [x for x in arrays if x is not target]
        if sharing := [x for x in others if _overlap(target.value, x.value)]:
            paths = {x.ref.path for x in (target, *sharing)}
            if paths <= guards.history.overlapping or guards.trace.unreplayable:
                raise TraceError("the function writes to an array that overlaps another. Pass a copy of one")
            guards.history.overlapping |= paths
            raise Retrace([])
    names = (x.ref.name for x in ranked)
    guards.prologue.require(guards.prologue.call(are_free_to_write, str(len(written)), *names))
