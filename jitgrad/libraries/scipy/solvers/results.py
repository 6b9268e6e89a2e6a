"""What the solvers return: records whose texts, and arrays whose lengths, are settled only if used."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from jitgrad.ir import extents
from jitgrad.ir.leaves import constant, iota
from jitgrad.ir.node import INDEX, Node
from jitgrad.libraries.scipy.solvers.status import status_of
from jitgrad.tracer import Kind, Tracer, check, concrete, dispatch, wrap
from jitgrad.tracer.flow import Inert
from jitgrad.tracer.lengths import moving_extent
from jitgrad.tracer.stand_in import ArrayStandIn, Recipe, StandIn
from jitgrad.tracer.trace import current_trace


def number(node: Node) -> Tracer:
    """A Python number."""
    return Tracer(node, Kind.PYTHON)


class Text(StandIn, Inert):
    """The one of `texts` that a status picks."""

    def __init__(self, status: Node, texts: Mapping[int, str], usual: int = 0) -> None:
        self._status, self._texts, self._usual = status, dict(texts), usual

    def settled(self) -> str:
        return self._texts[status_of(self._status - self._usual) + self._usual]

    def rebuild(self) -> tuple[Any, tuple[Any, ...]]:
        return self._texts.get, (number(self._status),)


def _record(cls: Any, fields: dict[str, Any]) -> Any:
    record = cls.__new__(cls)
    record.update(fields)
    return record


class Record(StandIn):
    """Stands for an instance of `cls`, one of SciPy's dicts whose items are also attributes."""

    def __init__(self, cls: type, **fields: Any) -> None:
        self._cls, self._fields = cls, fields

    def __getitem__(self, name: str) -> Any:
        value = self._fields[name]
        return value.settled() if isinstance(value, Text) else value

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self:
            raise AttributeError(name)
        return self[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def original_class(self) -> type:
        return self._cls

    def keys(self) -> Any:
        return self._fields.keys()

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def rebuild(self) -> Recipe:
        return functools.partial(_record, self._cls), (self._fields,)


def _first(axis: int, padded: Any, count: int) -> Any:
    return padded[(*[slice(None)] * axis, slice(count))].copy()


class Ragged(ArrayStandIn, NDArrayOperatorsMixin, Inert):
    """An array with `count` entries, at most `capacity`, along `axis`. `entries(indices)` computes some.

    Picking one entry, or indexing the other axis, leaves the count free to change from call to call. Any
    other use puts it under a guard, or in a rolled loop makes it a length that moves.
    """

    def __init__(
        self, entries: Callable[[Node], Any], count: Node, capacity: int, axis: int, ndim: int
    ) -> None:
        self._entries, self._count, self._capacity = entries, count, capacity
        self._axis, self.ndim = axis, ndim
        self._whole: Tracer | None = None

    def original_class(self) -> type:
        return np.ndarray

    def _extent(self) -> int:
        if current_trace().is_outer(self._count):
            return int(concrete(number(self._count)))
        return moving_extent(self._count, extents.capacity(self._capacity))

    def length(self) -> Any:
        return len(self) if self._axis else number(self._count)

    def traced_array(self) -> Tracer:
        if self._whole is None:
            self._whole = self._entries(iota(self._extent()))
        return self._whole

    def plain_value(self, user: str) -> Any:
        return dispatch.plain_value(self.traced_array(), user)

    def rebuild(self) -> tuple[Any, tuple[Any, ...]]:
        padded = self._entries(iota(self._capacity)) if self._whole is None else self._whole
        return functools.partial(_first, self._axis), (padded, number(self._count))

    def _entry(self, index: int) -> Any:
        message = f"index {index} is out of bounds for axis {self._axis} with size {{}}"
        check(self._count <= max(index, ~index), lambda size: IndexError(message.format(size)), self._count)
        return self._entries(self._count + index if index < 0 else constant(index, INDEX))

    def _changed(self, change: Callable[[Any, bool], Any], axis: int, ndim: int) -> Ragged:
        entries = self._entries
        return Ragged(lambda at: change(entries(at), bool(at.shape)), self._count, self._capacity, axis, ndim)

    def __getitem__(self, key: Any) -> Any:
        keys = list(key) if type(key) is tuple else [key]
        if len(keys) == self.ndim == 2:
            keys = [slice(None) if x is ... else x for x in keys]
        keys += [slice(None)] * (self.ndim - len(keys))
        is_basic = all(type(x) in (int, slice) or isinstance(x, np.integer) for x in keys)
        if self._whole is None and len(keys) == self.ndim and is_basic:
            own, axis = keys.pop(self._axis), self._axis
            if type(own) is not slice:
                return self._entry(operator.index(own))[tuple(keys)]
            if own == slice(None) and keys:
                both = (own, *keys) if axis == 0 else (*keys, own)
                kept = (axis, 2) if type(keys[0]) is slice else (0, 1)
                return self._changed(lambda x, has_axis: x[both if has_axis else keys[0]], *kept)
        return self.traced_array()[key]

    def __setitem__(self, key: Any, values: Any) -> None:
        self.traced_array()[key] = values

    def __len__(self) -> int:
        if self._axis == 0:
            return int(self._extent())
        return len(self._entries(constant(0, INDEX)))

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.traced_array())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name == "T" and self._whole is None:
            return self._changed(lambda x, _: x.T, self.ndim - 1 - self._axis, self.ndim)
        if name == "size" and self.ndim == 1:
            return number(self._count)
        return getattr(self.traced_array(), name)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self.traced_array().__array__(dtype)


def ragged(entries: Callable[[Node], Node], count: Node, capacity: int, ndim: int = 1) -> Any:
    """The array whose rows `entries(indices)` gives, for the indices below `count`."""
    if count is constant(capacity, INDEX):
        return wrap(entries(iota(capacity)))
    return Ragged(lambda at: wrap(entries(at)), count, capacity, 0, ndim)
