"""Conversions and copies, and the questions that a shape and a dtype answer."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from jitgrad.frontend.operators import as_objects
from jitgrad.frontend.protocols import is_element
from jitgrad.frontend.purity import holds_objects
from jitgrad.guards.reads import current_guards
from jitgrad.ir.complex import make_complex
from jitgrad.ir.extents import Extent, typical
from jitgrad.ir.node import Shape
from jitgrad.libraries.numpy.common import apply, axes_of, blank, fail_if, laid_out, require_host
from jitgrad.tracer import (
    Kind,
    TraceError,
    Tracer,
    Unsupported,
    as_node,
    asarray,
    implements,
    is_traced,
    wrap,
)
from jitgrad.tracer.containers import nested_leaves
from jitgrad.tracer.dispatch import map_nested, plain_value
from jitgrad.tracer.kinds import is_user_class
from jitgrad.tracer.registry import replaces
from jitgrad.tracer.stand_in import ArrayStandIn
from jitgrad.tracer.subclasses import view_arguments, view_as
from jitgrad.tracer.trace import callee

_SCALAR_TYPES = {np.dtype(code).type for code in "?bBhHiIlLqQefdFD"}


def _has_order(a: Tracer, order: Any) -> bool:
    flags = a.layout().flags
    return {"C": flags.c_contiguous, "F": flags.f_contiguous}.get(order, True)


def holds_elements(items: Any) -> bool:
    return isinstance(items, list | tuple) and any(x is None or is_element(x) for x in nested_leaves(items))


def _container(items: Any) -> Any:
    """An array of objects is NumPy's own, and holds tracers as a list does."""
    model = map_nested(lambda x: None if is_element(x) else _hollow(x), items)
    if holds_objects(model):
        raise Unsupported("NumPy would look into these objects")
    container = np.array(model, object)
    for at in np.ndindex(container.shape):
        item = functools.reduce(operator.getitem, at, items)
        is_number = at and isinstance(functools.reduce(operator.getitem, at[:-1], items), Tracer)
        container[at] = item.item() if is_number else item
    return container


@implements(np.array)
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: Any = 0,
    like: Any = None,
) -> Any:
    is_container = holds_elements(object) if dtype is None else np.dtype(dtype).kind == "O"
    if is_container and isinstance(object, list | tuple) and not ndmin:
        return _container(object)
    if is_container and isinstance(object, Tracer) and not ndmin:
        return as_objects(object)
    a = asarray(object, dtype)
    copy = (
        {np._CopyMode.ALWAYS: True, np._CopyMode.NEVER: False}.get(copy)
        if isinstance(copy, np._CopyMode)
        else copy
    )
    if copy or not _has_order(a, order):
        a = laid_out(a.node, order, object if isinstance(object, Tracer) else a)
    if copy is False and a is not object:
        raise ValueError("this array cannot be made without a copy, but copy=False was given")
    return a[(None,) * (ndmin - a.ndim)] if ndmin > a.ndim else a


@implements(np.asarray, np.asanyarray)
def as_array(
    a: Any,
    dtype: Any = None,
    order: Any = None,
    *,
    device: Any = None,
    copy: bool | None = None,
    like: Any = None,
) -> Any:
    require_host(device)
    return array(a, dtype, copy=copy, order=order or "K")


@implements(np.asarray_chkfinite)
def asarray_chkfinite(a: Any, dtype: Any = None, order: Any = None) -> Any:
    a = as_array(a, dtype, order)
    fail_if(~np.isfinite(a), ValueError, "array must not contain infs or NaNs")
    return a


@implements(np.ascontiguousarray)
def ascontiguousarray(a: Any, dtype: Any = None, *, like: Any = None) -> Any:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@implements(np.asfortranarray)
def asfortranarray(a: Any, dtype: Any = None, *, like: Any = None) -> Any:
    return array(a, dtype, copy=None, order="F", ndmin=1)


@implements(np.fromiter)
def fromiter(iter: Any, dtype: Any, count: Any = -1, *, like: Any = None) -> Any:
    as_node(0, dtype)  # refuse the dtype before the iterator is used up
    items = list(callee(itertools.islice)(iter, None if count < 0 else count))
    if len(items) < count:
        raise ValueError(f"iterator too short: Expected {count} but iterator had only {len(items)} items.")
    return asarray(items, dtype)


@implements(np.copy)
def copy(a: Any, order: Any = "K", subok: bool = False) -> Any:
    return array(a, order=order)


@implements(np.ndarray.copy)
def copy_method(a: Any, order: Any = "C") -> Any:
    return array(a, order=order) if a.kind is Kind.ARRAY else a


@implements(np.ndarray.astype)
def astype_method(
    a: Any, dtype: Any, order: Any = "K", casting: Any = "unsafe", subok: bool = True, copy: bool = True
) -> Any:
    dtype = np.dtype(dtype)
    if not np.can_cast(a.dtype, dtype, casting):
        raise TypeError(f"Cannot cast array data from {a.dtype!r} to {dtype!r} by the rule {casting!r}")
    if a.kind is not Kind.ARRAY:
        return wrap(as_node(a, dtype))
    return array(a, dtype, copy=copy or None, order=order)


def _scalar(dtype: Any, value: Any = 0, imag: Any = None, /) -> Any:
    if imag is None:
        return wrap(as_node(value, dtype))
    if np.dtype(dtype).kind != "c":
        raise TypeError(f"{dtype.__name__}() takes at most 1 argument")
    return apply(make_complex, *(asarray(part, np.finfo(dtype).dtype) for part in (value, imag)))


for _type in _SCALAR_TYPES:
    implements(_type)(functools.partial(_scalar, _type))


class _Pairs:
    """The lens between complex numbers and their real and imaginary parts, side by side."""

    def read(self, base: Any) -> Any:
        x: Any = Tracer(base)
        if x.dtype.kind == "c":
            return as_node(np.stack([x.real, x.imag], -1).reshape(*x.shape[:-1], 2 * x.shape[-1]))
        return make_complex(x[..., ::2].node, x[..., 1::2].node)

    def write(self, base: Any, values: Any) -> Any:
        return self.read(values)


@implements(np.ndarray.view)
def view(a: Any, dtype: Any = None, type: Any = None) -> Any:
    dtype, cls = view_arguments(dtype, type)
    if cls not in (None, np.ndarray):
        if not is_user_class(cls):
            raise Unsupported(f"a view as a {cls.__name__} is not supported")
        return view_as(cls, view(a, dtype), a)
    if dtype is None or dtype == a.dtype:
        return a[...]
    if a.ndim and a.steps[-1] == 1 and a.dtype.char + np.dtype(dtype).char in ("Dd", "Ff", "dD", "fF"):
        shape, steps = blank(a).copy().view(dtype).shape, a.steps[:-1]
        steps = [2 * step if a.dtype.kind == "c" else step // 2 for step in steps]
        return a.through(_Pairs(), shape, (*steps, 1), np.dtype(dtype))
    raise Unsupported("it would reinterpret the array's bytes. Use astype, or .real and .imag")


@implements(np.ndarray.item)
def item(a: Any, *index: Any) -> Any:
    a, key = asarray(a), index[0] if len(index) == 1 else index
    blank(a).item(*map_nested(operator.index, index))
    element = a[key] if isinstance(key, tuple) and key else a.reshaped((-1,))[key if index else 0]
    return Tracer(as_node(element, type(a.dtype.type().item())), Kind.PYTHON)


@implements(np.ndarray.tolist)
def tolist(a: Any) -> Any:
    return [tolist(row) for row in a] if a.ndim else item(a)


class _Flat(ArrayStandIn):
    """`a.flat`: the elements in C order, whatever the layout."""

    def __init__(self, base: Tracer) -> None:
        self.base = base

    def original_class(self) -> type:
        return np.flatiter

    def traced_array(self) -> Tracer:
        return self.base.flatten()

    copy = traced_array

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        return self.copy()[key]

    def __setitem__(self, key: Any, values: Any) -> None:
        flat = self.copy()
        flat[key] = np.resize(asarray(values), flat[key].shape) if asarray(values).ndim else values
        self.base[...] = flat.reshaped(self.base.shape)


implements(np.ndarray.flat)(_Flat)


@implements(np.ndarray.strides)
def strides(a: Any) -> tuple[int, ...]:
    return tuple(step * a.itemsize for step in a.steps)


@implements(np.ndarray.ctypes)
def pointer(a: Tracer) -> Any:
    """It points to a copy, which is kept in step with the array around each call of untraced code."""
    guards, memory = current_guards(), np.array(plain_value(a, "a pointer to an array"), order="K")
    if not (a.layout().flags.c_contiguous or a.layout().flags.f_contiguous):
        guards.trace.refuse("cannot trace a pointer to an array that has gaps. Use np.ascontiguousarray")
    guards.trace.forbid_replay("it takes a pointer to an array")
    guards.pointed_to.append((a, memory))
    return memory.ctypes


@implements(np.ndarray.device)
def device(a: Any) -> str:
    return "cpu"


@implements(np.ndarray.to_device)
def to_device(a: Any, device: Any, /) -> Any:
    require_host(device)
    return a


@implements(np.ndarray.base)
def base(a: Any) -> Any:
    outside, owner = current_guards(), a if a.owner is None else a.owner
    external = outside.stand_ins.get(id(owner))
    beneath = (
        None if external is None or a.kind is not Kind.ARRAY else outside.read_attribute(external, "base")
    )
    return a.owner if beneath is None else beneath


@implements(np.ndarray.flags)
def flags(a: Any) -> Any:
    model = np.empty_like(a.layout())
    if base(a) is not None:
        model = as_strided(np.empty(1, np.uint8), a.shape, a.steps)
    guards = current_guards()
    entry = guards.input_behind(a) if isinstance(a, Tracer) else None
    if entry is not None and entry.tracer.writeable and isinstance(entry.value, np.ndarray):
        guards.prologue.require("{}.flags.writeable", entry.ref)
    if not a.writeable:
        model.flags.writeable = False
    return model.flags


@implements(np.may_share_memory)
def may_share_memory(a: Any, b: Any, /, max_work: Any = None) -> bool:
    a, b = asarray(a), asarray(b)
    return a.buffer is b.buffer or current_guards().inputs_share_memory(a, b, np.may_share_memory)


@implements(np.shares_memory)
def shares_memory(a: Any, b: Any, /, max_work: Any = None) -> bool:
    a, b = asarray(a), asarray(b)
    outside = current_guards()
    if a.buffer is not b.buffer and all(
        id(x) in outside.stand_ins or id(x) in outside.origins for x in (a, b)
    ):
        return outside.inputs_share_memory(a, b, np.shares_memory)
    if a is not b and may_share_memory(a, b):
        raise TraceError(
            "a trace cannot tell whether two views of one array overlap. Use np.may_share_memory"
        )
    return a is b and a.size > 0


@implements(np.ndenumerate)
def ndenumerate(arr: Any) -> Iterator[tuple[tuple[int, ...], Any]]:
    arr = asarray(arr)
    return ((at, arr[at]) for at in np.ndindex(arr.shape))


@implements(np.isfortran)
def isfortran(a: Any) -> bool:
    return np.isfortran(asarray(a).layout())


def _hollow(value: Any) -> Any:
    if not isinstance(value, Tracer):
        return typical(value) if type(value) is Extent else value
    return value.kind.plain(np.broadcast_to(np.zeros((), value.dtype), value.layout().shape))


def _ask_numpy(function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    return function(*map_nested(_hollow, args), **map_nested(_hollow, options))


for _function in (
    *(np.ndim, np.iterable, np.iscomplexobj, np.isrealobj),
    *(np.result_type, np.can_cast, np.common_type, np.finfo),
):
    implements(_function)(functools.partial(_ask_numpy, _function))


@replaces(np.isscalar)
def isscalar(element: Any) -> bool:
    return element.kind is not Kind.ARRAY if isinstance(element, Tracer) else np.isscalar(element)


@implements(np.shape)
def shape(a: Any) -> Shape:
    return as_node(a).shape if is_traced(a) else np.shape(_hollow(a))


@implements(np.size)
def size(a: Any, axis: Any = None) -> int:
    extents = shape(a)
    return math.prod(extents[x] for x in axes_of(axis, len(extents)))


implements(np.diag_indices_from)(lambda arr: np.diag_indices_from(blank(asarray(arr))))
