"""A traced array of a subclass of `np.ndarray`, such as a quantity with units."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from jitgrad.tracer import dispatch
from jitgrad.tracer.array import Tracer
from jitgrad.tracer.containers import map_nested
from jitgrad.tracer.instances import set_state
from jitgrad.tracer.stand_in import ArrayStandIn, Recipe
from jitgrad.tracer.trace import callee, is_tracing


def _instance(cls: type, array: Any, attributes: dict[str, Any]) -> Any:
    instance: Any = np.ndarray.view(np.asarray(array), cls)
    set_state(instance, attributes)
    return instance


class Subclassed(ArrayStandIn, NDArrayOperatorsMixin):
    """Its `__dict__` holds the attributes of the instance. The front end finds the rest in its class.

    The methods here serve our own code, which has no hooks.
    """

    __slots__ = ("base_array", "subclass")
    keeps_class = True

    def __init__(self, subclass: type, base_array: Tracer) -> None:
        self.subclass, self.base_array = subclass, base_array

    def original_class(self) -> type:
        return self.subclass

    def traced_array(self) -> Tracer:
        return self.base_array

    def holding(self, values: Tracer) -> Subclassed:
        return view_as(self.subclass, values, self)

    def plain_value(self, user: str) -> Any:
        names = callee(vars)(self)
        return _instance(self.subclass, *dispatch.plain_value((self.base_array, dict(names)), user))

    def rebuild(self) -> Recipe:
        return functools.partial(_instance, self.subclass), (self.base_array, dict(callee(vars)(self)))

    def ufunc_call(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Any:
        return callee(ufunc if method == "__call__" else getattr(ufunc, method))(*inputs, **options)

    def function_call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return callee(function)(*args, **kwargs)

    def __getitem__(self, key: Any) -> Any:
        return callee(operator.getitem)(self, key)

    def __len__(self) -> int:
        return len(self.base_array)

    def __iter__(self) -> Iterator[Any]:
        return iter(callee(iter)(self))

    def __bool__(self) -> bool:
        return bool(callee(bool)(self))

    def __format__(self, spec: str) -> str:
        return str(callee(callee(getattr)(self, "__format__"))(spec))

    def __str__(self) -> str:
        return str(callee(callee(getattr)(self, "__str__"))()) if is_tracing() else repr(self)

    def __index__(self) -> int:
        return operator.index(self.base_array)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self.base_array.__array__(dtype)


def class_of(value: object) -> type:
    """Where its attributes and special methods are looked up."""
    return value.subclass if type(value) is Subclassed else type(value)


def base_arrays(nested: Any) -> Any:
    return map_nested(lambda x: x.base_array if type(x) is Subclassed else x, nested)


def view_as(cls: type, array: Tracer, parent: object) -> Subclassed:
    """`array` as an instance of `cls`, whose `__array_finalize__` hears of `parent`."""
    instance = Subclassed(cls, array)
    if (finalize := callee(getattr)(instance, "__array_finalize__")) is not None:
        callee(finalize)(parent)
    return instance


def view_arguments(dtype: Any = None, type: Any = None) -> tuple[Any, Any]:
    """The dtype and the class that `ndarray.view` is given. Its first argument may be either."""
    return (None, dtype) if inspect.isclass(dtype) and issubclass(dtype, np.ndarray) else (dtype, type)


def array_interface(array: Tracer) -> dict[str, object]:
    """In the place of an address is an object that is the same for all the views of one array."""
    return array.layout().__array_interface__ | {
        "data": (array.buffer, not array.writeable),
        "typestr": array.dtype.str,
        "descr": array.dtype.descr,
        "strides": None if array.flags.c_contiguous else array.strides,
    }
