"""The tracer of a selection."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeGuard

import numpy as np

from jitgrad.ir.arithmetic import equal, not_equal, select
from jitgrad.ir.leaves import constant
from jitgrad.ir.node import INDEX, Node, Shape
from jitgrad.ir.reductions import any_of
from jitgrad.ir.views import reshape, spread
from jitgrad.tracer.array import Kind, Tracer
from jitgrad.tracer.errors import Unsupported
from jitgrad.tracer.selected.masks import Mask, room_for
from jitgrad.tracer.storage import Packed
from jitgrad.tracer.trace import active_trace, current_trace, follow_user_line

# Work of more than this for each row, and in all, is spared most of the padding.
_COSTLY_ROW, _COSTLY = 32, 1 << 17


def spliced(shape: Shape, axis: int, extents: Sequence[int]) -> Shape:
    return (*shape[:axis], *extents, *shape[axis + 1 :])


class Selected(Tracer):
    """The rows of `padded`, along `axis`, that `mask` marks. The others may hold anything.

    To read its `shape`, `steps` or `lenses` guards the number of rows, and makes it an ordinary view of the
    same memory. So code that does not know this class gets NumPy's array. `remake` gives that view, if it
    must be made from another selection.
    """

    __slots__ = ("_is_counted", "axis", "mask", "padded", "remake")

    def __init__(self, padded: Tracer, mask: Mask, axis: int = 0) -> None:
        self.padded, self.mask, self.axis = padded, mask, axis
        self.buffer, self.dtype, self.writeable = padded.buffer, padded.dtype, padded.writeable
        self.kind, self.others, self._is_counted = Kind.ARRAY, padded.others, False
        self.remake: Callable[[], Tracer] | None = None
        trace = current_trace()
        trace.has_selections = True
        trace.flow.limit(mask.count, mask.room)

    @staticmethod
    def whole(array: Tracer, axis: int = 0) -> Selected:
        """A view of all the rows of an ordinary array."""
        extent = array.shape[axis]
        return Selected(array, Mask.first(constant(extent, INDEX), extent), axis)

    @staticmethod
    def folding(unfolded: Tracer, mask: Mask, axis: int) -> Selected:
        """From a new array that has all the axes of the mask, from `axis` on."""
        if mask.node.ndim == 1:
            return Selected(unfolded, mask, axis)
        shape = (*unfolded.shape[:axis], mask.room, *unfolded.shape[axis + mask.node.ndim :])
        steps = unfolded.reshaped(shape).steps
        return Selected(Tracer(reshape(unfolded.node, shape), steps=steps), mask, axis)

    def __getattr__(self, name: str) -> Any:
        if name not in ("shape", "steps", "lenses", "owner"):
            return super().__getattr__(name)
        follow_user_line()
        view = self._counted() if self.remake is None else self.remake()
        self.shape, self.steps, self.lenses, self._is_counted = view.shape, view.steps, view.lenses, True
        self.owner = None if self.remake is None else view.owner
        return getattr(self, name)

    def _counted(self) -> Tracer:
        return self._rows_at(self.mask.places(int(current_trace().concrete(self.mask.count))))

    def _rows_at(self, places: Node) -> Tracer:
        shape = spliced(self.padded.shape, self.axis, places.shape)
        steps = np.empty_like(self.padded.layout(), shape=shape).strides
        return self.padded.through(Packed(self.axis, places), shape, steps)

    @property
    def ndim(self) -> int:
        return len(self.shape if self._is_counted else self.padded.shape)

    def sizes(self) -> tuple[Any, ...]:
        """Its shape, with a traced integer for the number of rows."""
        count: Any = Tracer(self.mask.count, Kind.PYTHON)
        return spliced(self.padded.shape, self.axis, [count])

    def elements(self) -> Tracer:
        """Its size, as a traced integer."""
        return Tracer(self.mask.count * (self.padded.size // self.mask.room), Kind.PYTHON)

    def __len__(self) -> int:
        return len(self.padded) if is_padded(self) and self.axis else super().__len__()

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        has_escaped = self.buffer.trace is not active_trace.get()
        return f"<traced {self.dtype}[...]>" if has_escaped else super().__repr__()

    def like(self, padded: Tracer, axis: int | None = None) -> Selected:
        if padded is self.padded:
            return self
        return Selected(padded, self.mask, self.axis if axis is None else axis)

    def unfolded(self) -> Tracer:
        """A view of `padded` with all the axes of the mask."""
        if self.mask.node.ndim == 1:
            return self.padded
        return self.padded.reshaped(spliced(self.padded.shape, self.axis, self.mask.node.shape))

    def is_real(self) -> Node:
        """For each element of `unfolded()`, whether it is in a real row."""
        mask = self.mask.node
        shape = spliced(self.padded.shape, self.axis, mask.shape)
        return spread(mask, range(self.axis, self.axis + mask.ndim), shape)

    def filled(self, value: Any) -> Selected:
        """A copy with `value` as its padding, from which no gradient comes back."""
        fill = value if isinstance(value, Node) else constant(value, self.dtype)
        node = select(self.is_real(), self.unfolded().node, fill)
        return self.like(Tracer(reshape(node, self.padded.shape)))

    def picking(self, places: Node, count: Node) -> Selected:
        """A view of `count` rows of `padded`. Further `places` must be out of range."""
        return Selected(self._rows_at(places), Mask.first(count, places.size), self.axis)

    def packed(self, room: int) -> Selected:
        """A view with the real rows first. They must fit."""
        if self.mask.is_packed and self.mask.room == room:
            return self
        return self.picking(self.mask.places(room), self.mask.count)


def is_padded(value: Any) -> TypeGuard[Selected]:
    """Whether it is a selection whose number of rows is still open."""
    return type(value) is Selected and not value._is_counted and not value.mask.is_counted


def require(condition: Any) -> None:
    if not condition:
        raise Unsupported("it needs the length of a selection")


def _are_one(a: Mask, b: Mask) -> bool:
    if a.node is b.node:
        return True
    is_comparable = a.node.shape == b.node.shape and not a.is_packed and not b.is_packed
    return is_comparable and current_trace().likely(~any_of(not_equal(a.node, b.node)))


def aligned(selections: Sequence[Selected], work_per_row: int = 1) -> list[Selected]:
    """Views of selections of one length, with one mask. Costly work gets little padding, under a guard."""
    require(all(map(is_padded, selections)))
    masks = [x.mask for x in selections]
    keeps_room = current_trace().flow.loops and all(mask.is_packed for mask in masks)  # as a carry must
    mask = (max if keeps_room else min)(masks, key=lambda mask: (mask.room, not mask.is_packed))
    others = [other for other in dict.fromkeys(masks) if not _are_one(mask, other)]
    require(all(x.count is mask.count or current_trace().likely(equal(x.count, mask.count)) for x in others))
    room = _tight_room(mask, work_per_row)
    if others or room < mask.room:
        selections = [x.packed(room) for x in selections]
        mask = Mask.first(mask.count, room)
    return [x if x.mask == mask else Selected(x.padded, mask, x.axis) for x in selections]


def _tight_room(mask: Mask, work_per_row: int) -> int:
    trace = current_trace()
    repeated = work_per_row * math.prod(attempt.loop.length for attempt in trace.flow.loops)
    is_costly = repeated > _COSTLY_ROW and repeated * mask.room > _COSTLY
    if not is_costly or trace.unreplayable or not trace.is_known(mask.count):
        return mask.room

    def choose() -> int:
        room = room_for(int(trace.peek(mask.count)))
        saving = 2 if work_per_row > _COSTLY_ROW else 8  # light work gains more from being fused
        return room if saving * room <= mask.room else mask.room

    return min(trace.room(mask.count, choose, lambda room: mask.count > room), mask.room)
