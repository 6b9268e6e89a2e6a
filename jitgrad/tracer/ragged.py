"""Slices whose length changes from step to step, such as `x[:i]`, as padded arrays."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from jitgrad.ir.addresses import linear
from jitgrad.ir.arithmetic import not_equal, select
from jitgrad.ir.indexing import gather, put
from jitgrad.ir.leaves import iota
from jitgrad.ir.node import Node
from jitgrad.ir.views import broadcast_to, positions
from jitgrad.tracer import dispatch
from jitgrad.tracer.array import Kind, Tracer
from jitgrad.tracer.containers import map_nested
from jitgrad.tracer.convert import as_node, asarray
from jitgrad.tracer.flow import Inert
from jitgrad.tracer.selected.array import Selected, is_padded
from jitgrad.tracer.slices import Moving, moving_slice
from jitgrad.tracer.stand_in import ArrayStandIn
from jitgrad.tracer.trace import current_trace


def _refuse(*args: Any, **kwargs: Any) -> NoReturn:
    current_trace().flow.refuse()


class Ragged(ArrayStandIn, NDArrayOperatorsMixin, Inert):
    """The first `length` rows of a padded array. It does elementwise functions, sums and products itself.

    Its rows are those of `base` from `start` on, `direction` apart, so it is a view as NumPy's slice is.
    """

    __array_priority__ = 2000.0

    def __init__(
        self, base: Tracer, length: Node, room: int, start: Node | int = 0, direction: int = 1
    ) -> None:
        self._base, self.length, self._start, self._direction = base, length, start, direction
        self._shape = (room, *base.shape[1:])
        self.dtype, self.ndim = base.dtype, base.ndim

    def _indices(self) -> list[Node]:
        first, *rest = (positions(self._shape, axis) for axis in range(self.ndim))
        return [first * self._direction + self._start, *rest]

    @property
    def _is_real(self) -> Node:
        return positions(self._shape, 0) < self.length

    def padded(self, room: int | None = None) -> Tracer:
        if room not in (None, self._shape[0]):
            return Ragged(self._base, self.length, room, self._start, self._direction).padded()
        if self._shape == self._base.shape and isinstance(self._start, int):
            return Tracer(self._base.node)
        return Tracer(gather(self._base.node, self._indices()))

    def traced_array(self) -> NoReturn:
        _refuse()

    def _like(self, padded: Tracer) -> Ragged:
        return Ragged(padded, self.length, len(padded))

    def selected(self) -> Selected:
        """The same view as a selection, which allows more functions, with less known of its indices."""
        room = self._shape[0]
        places = select(iota(room) < self.length, iota(room) * self._direction + self._start, -1)
        return Selected.whole(self._base).picking(places, self.length)

    def _is_plain_operand(self, value: Any) -> bool:
        return isinstance(value, Ragged) or (not is_padded(value) and np.ndim(value) < self.ndim)

    def _aligned(self, value: Any) -> Any:
        """An operand, padded as this is. It must have as many rows, or none."""
        if not isinstance(value, Ragged):
            return value if np.ndim(value) < self.ndim else _refuse()
        if value.ndim != self.ndim:
            _refuse()
        if linear(value.length - self.length) != ({}, 0):
            current_trace().flow.fail_if(not_equal(value.length, self.length))
        return value.padded(self._shape[0])

    def assign(self, value: Any) -> None:
        if not self._is_plain_operand(value):
            self.selected()[...] = value
            return
        values = as_node(self._aligned(value), self.dtype)
        if np.broadcast_shapes(values.shape, self._shape) != self._shape:
            _refuse()
        first, *rest = self._indices()
        kept = [select(self._is_real, first, -1), *rest]
        self._base.write(put(self._base.node, broadcast_to(values, self._shape), kept))

    def ufunc_call(
        self, ufunc: np.ufunc, method: str, /, *inputs: Any, out: Any = None, **options: Any
    ) -> Any:
        if ufunc is not np.matmul and not all(map(self._is_plain_operand, (*inputs, *(out or ())))):
            return _on_selections(
                getattr(ufunc, method) if method != "__call__" else ufunc, inputs, {"out": out, **options}
            )
        if ufunc is np.matmul and out is None and not options:
            return _dot(*inputs)
        if method != "__call__" or options or ufunc.signature or ufunc.nout > 1:
            _refuse()
        operands = [self._aligned(x) for x in inputs]
        if not any(isinstance(x, Ragged) for x in inputs):
            _refuse()
        result = self._like(ufunc(*operands))
        if out is None:
            return result
        if not isinstance(out[0], Ragged) or not np.can_cast(result.dtype, out[0].dtype, "same_kind"):
            _refuse()
        out[0].assign(result)
        return out[0]

    def function_call(self, function: Any, args: Any, kwargs: Any) -> Any:
        if function is np.dot and not kwargs:
            return _dot(*args)
        if function is np.where and len(args) == 3 and all(map(self._is_plain_operand, args)):
            return self._like(np.where(*map(self._aligned, args)))
        if function not in _REDUCTIONS or args[0] is not self:
            return _on_selections(function, args, kwargs)
        return self._reduced(function, *args[1:], **kwargs)

    def _reduced(self, function: Callable[..., Any], *args: Any, **options: Any) -> Any:
        takes_axis = function is not np.linalg.norm
        if len(args) > takes_axis or options.keys() - {"axis"}:
            _refuse()
        axis = args[0] if args else options.get("axis")
        if axis is not None and (type(axis) is not int or not -self.ndim <= axis < self.ndim):
            _refuse()
        if axis is not None and axis % self.ndim:
            return self._like(function(self.padded(), axis=axis))
        if function in (np.max, np.min, np.mean):
            if self.dtype.kind != "f":
                _refuse()
            current_trace().flow.fail_if(self.length < 1)
        filled = Tracer(select(self._is_real, self.padded().node, _REDUCTIONS[function]))
        if function is not np.mean:
            return function(filled, axis=axis)
        width = 1 if axis is not None else filled.size // len(filled)
        return np.sum(filled, axis=axis) / Tracer(self.length * width, Kind.PYTHON)

    def __getitem__(self, key: Any) -> Ragged:
        first, *rest = key if type(key) is tuple and key else (key,)
        is_basic = all(x is None or type(x) in (int, slice) for x in rest)
        if type(first) is not slice or first.start is not None or first.stop is not None or not is_basic:
            _refuse()
        base, room = self._base[(slice(None), *rest)], self._shape[0]
        if first.step is None:
            return Ragged(base, self.length, room, self._start, self._direction)
        if type(first.step) is not int or first.step != -1:
            _refuse()
        return Ragged(
            base, self.length, room, (self.length - 1) * self._direction + self._start, -self._direction
        )

    def __getattr__(self, name: str) -> Any:
        if name in ("sum", "mean", "max", "min", "prod", "any", "all", "dot"):
            return lambda *args, **kwargs: getattr(np, name)(self, *args, **kwargs)
        if hasattr(np.ndarray, name) and not name.startswith("__"):
            _refuse()
        raise AttributeError(name)

    __len__ = __iter__ = __bool__ = __setitem__ = __array__ = __float__ = __repr__ = __reduce_ex__ = _refuse


# What each puts in place of the padding.
_REDUCTIONS: dict[Any, Any] = {
    np.sum: 0, np.mean: 0, np.linalg.norm: 0, np.any: 0, np.prod: 1, np.all: 1,
    np.max: -np.inf, np.min: np.inf,
}  # fmt: skip


def _on_selections(function: Any, args: Any, kwargs: Any) -> Any:
    args, kwargs = map_nested(lambda x: x.selected() if type(x) is Ragged else x, (args, kwargs))
    return dispatch.call(function, *args, **kwargs)


def _dot(a: Any, b: Any) -> Any:
    if not isinstance(a, Ragged):
        _refuse()
    if not isinstance(b, Ragged):
        return a._like(a.padded() @ b) if a.ndim == 2 and np.ndim(b) in (1, 2) else _refuse()
    if a.ndim != 1 or b.ndim > 2:
        _refuse()
    return np.sum((a if b.ndim == 1 else a[:, None]) * b, axis=0)


def ragged_slice(x: Tracer, key: Any) -> Ragged | None:
    """`x[key]`, if the key has a slice of varying length, which must give the first axis of the result."""
    items = list(key) if type(key) is tuple else [key]
    if not current_trace().flow.loops or len(items) > x.ndim:
        return None
    for axis, item in enumerate(items):
        if type(item) is not slice:
            if item is None or item is ... or np.ndim(item) or asarray(item).dtype.kind == "b":
                return None
            continue
        moving: Moving | None = moving_slice(item, x.shape[axis])
        if moving is None or moving.span() is not None or moving.step != 1:
            return None
        items[axis] = slice(None)
        if not all(type(other) is slice or (other is not None and not np.ndim(other)) for other in items):
            return None
        return Ragged(x[tuple(items)], *moving.varying_length(), moving.start)
    return None
