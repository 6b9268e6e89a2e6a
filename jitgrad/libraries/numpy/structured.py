"""Structured arrays that the function makes and then writes a gradient into, as one array for each field."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from jitgrad.tracer import TraceError, Unsupported, asarray, dispatch
from jitgrad.tracer.array import Tracer
from jitgrad.tracer.kinds import is_numeric
from jitgrad.tracer.stand_in import Recipe, StandIn
from jitgrad.tracer.trace import callee


def _joined(shape: Any, dtype: Any, fields: dict[str, Any]) -> Any:
    array = np.zeros(shape, dtype)
    for name, values in fields.items():
        array[name] = values
    return array[()] if not shape else array


class Structured(StandIn):
    def __init__(self, shape: tuple[int, ...], dtype: Any, fields: dict[str, Tracer]) -> None:
        self.shape, self.dtype, self._fields = shape, dtype, fields
        self.ndim, self.size = len(shape), int(np.prod(shape))

    @classmethod
    def filled(cls, shape: tuple[int, ...], value: int, dtype: Any) -> Structured:
        if not all(is_numeric(dtype[name].base) for name in dtype.names):
            raise Unsupported("its fields must all be numbers")
        plain = np.full(shape, value, dtype)
        return cls(shape, dtype, {name: asarray(plain[name]) for name in dtype.names})

    def original_class(self) -> type:
        return np.ndarray if self.shape else np.void

    def plain_value(self, user: str) -> Any:
        array = _joined(self.shape, self.dtype, dispatch.plain_value(self._fields, user))
        array.setflags(write=False)  # a write would be lost
        return array

    def rebuild(self) -> Recipe:
        return functools.partial(_joined, self.shape, self.dtype), (self._fields,)

    def __len__(self) -> int:
        return self.shape[0] if self.shape else len(self._fields)

    def __iter__(self) -> Any:
        return map(self.__getitem__, range(len(self)))

    def _name(self, key: Any) -> str | None:
        return (
            key
            if isinstance(key, str)
            else self.dtype.names[key]
            if not self.shape and type(key) is int
            else None
        )

    def __getitem__(self, key: Any) -> Any:
        if (name := self._name(key)) is not None:
            field = self._fields[name]
            return field if field.ndim else field[()]
        rows = key if isinstance(key, tuple) else (key,)
        shape = asarray(np.zeros(self.shape, bool))[rows].shape
        if any(x is ... for x in rows):
            raise TraceError("cannot trace `...` in an index of a structured array. Index its fields")
        return Structured(shape, self.dtype, {name: x[(*rows, ...)] for name, x in self._fields.items()})

    def __setitem__(self, key: Any, values: Any) -> None:
        if (name := self._name(key)) is not None:
            self._fields[name][...] = values
            return
        if isinstance(values, Structured | np.void) or (type(values) is np.ndarray and values.dtype.names):
            values = tuple(callee(values.__getitem__)(name) for name in values.dtype.names or ())
        elif isinstance(values, list):
            raise TraceError("cannot trace a list that is written into a structured array. Write its fields")
        parts = values if isinstance(values, tuple) else [values] * len(self._fields)
        for field, part in zip(self._fields.values(), parts, strict=True):
            field[key] = part

    def copy(self) -> Structured:
        return Structured(self.shape, self.dtype, {name: x.copy() for name, x in self._fields.items()})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"'numpy.ndarray' object has no attribute '{name}'")
        return getattr(self.plain_value(f"`{name}` of a structured array: take its fields first"), name)
