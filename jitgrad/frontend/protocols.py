"""Truth, iteration and unpacking, which would otherwise run special methods unseen."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jitgrad.frontend import access, items, untraced
from jitgrad.frontend.namespaces import lookup
from jitgrad.frontend.purity import holds_objects
from jitgrad.guards.reads import current_guards
from jitgrad.tracer.array import Tracer
from jitgrad.tracer.deferred import forced
from jitgrad.tracer.instances import plain_copy
from jitgrad.tracer.kinds import CONTAINERS, MISSING, is_atom, is_own_class, is_python_class, is_user_class
from jitgrad.tracer.registry import PLUG_IN_CALLS
from jitgrad.tracer.subclasses import Subclassed, class_of
from jitgrad.tracer.trace import callee

Shape = tuple[Any, ...]  # of targets to unpack into: for each its own shape, `None`, or `...` if starred

SCALARS = frozenset((Tracer, int, float, bool, complex, str, np.float64, np.int64, type(None)))
SIMPLE = SCALARS | {tuple, list}
_CONVERSIONS = ("__array__", "__array_interface__", "__array_struct__", "__buffer__", "__len__", "__abs__")


def is_ours(value: object) -> bool:
    """Whether its special methods need no hooks."""
    return type(value) is not Subclassed and is_own_class(type(value))


def offered(function: Callable[..., Any], *operands: Any) -> Any:
    answers = (answer(function, operands, {}) for answer in PLUG_IN_CALLS)
    return next((x for x in answers if x is not NotImplemented), NotImplemented)


def is_sequence(value: object) -> bool:
    return all(access.user_method(value, name) for name in ("__len__", "__getitem__"))


def is_element(value: object) -> bool:
    """Whether it is an object of the user's that NumPy would not look into."""
    return is_user_class(type(value)) and all(lookup(type(value), x) is MISSING for x in _CONVERSIONS)


def truth(value: Any) -> bool:
    if type(value) in SIMPLE or type(value) in CONTAINERS or is_atom(value) or is_ours(value):
        return bool(access.use(value))
    if (
        method := access.special_method(value, "__bool__") or access.special_method(value, "__len__")
    ) is None:
        return True
    return bool(method())


def is_iterable(value: object) -> bool:
    return hasattr(type(value), "__iter__") or hasattr(type(value), "__getitem__")


def iterate(value: Any) -> Any:
    """Something that iterates as `value` does, and that compiled code can be given."""
    return forced(iterator_of(value))


def iterator_of(value: Any) -> Any:
    """`iterate`, but what a method `__iter__` gives may be deferred."""
    if type(value) is str:
        current_guards().trace.look_at(value)
    if type(value) in SIMPLE or type(value) in CONTAINERS or is_atom(value) or is_ours(value):
        return access.use(value)
    is_outside = id(value) in current_guards().externals
    if not is_outside and not is_python_class(class_of(value)):
        return value
    if (result := offered(iter, value)) is not NotImplemented:
        return result
    if is_outside and not is_python_class(type(value)) and hasattr(type(value), "__next__"):
        return untraced.items_of(value)
    if (method := access.special_method(value, "__iter__")) is None:
        if (method := access.special_method(value, "__getitem__")) is None:
            raise TypeError(f"'{class_of(value).__name__}' object is not iterable")
        return _items_by_index(method)
    iterator = method()
    if (advance := access.user_method(iterator, "__next__")) is not None:
        return _items_by_next(advance)
    return untraced.items_of(iterator) if id(iterator) in current_guards().externals else iterator


def unpacked(value: Any, shape: Shape = ()) -> Any:
    """What to unpack in place of `value`."""
    values = iterate(value)
    if tuple not in map(type, shape):
        return values
    listed = list(itertools.islice(values, None if ... in shape else len(shape) + 1))
    if ... in shape:
        star = shape.index(...)
        shape = (*shape[:star], *[None] * (len(listed) - len(shape) + 1), *shape[star + 1 :])
    return [
        x if inner is None else unpacked(x, inner)
        for x, inner in itertools.zip_longest(listed, shape[: len(listed)])
    ]


def mapping(value: Any) -> Any:
    """The operand of `**`."""
    if type(value) in CONTAINERS:
        return access.use(value)
    if isinstance(value, dict) and lookup(type(value), "__iter__") is dict.__iter__:
        return plain_copy(current_guards().items_of(value))  # Python reads these items directly
    keys = callee(access.get_attribute(value, "keys"))()
    return {key: access.use(items.get_item(value, key)) for key in iterate(keys)}


def _items_by_index(get: Callable[[int], Any]) -> Iterator[Any]:
    with contextlib.suppress(IndexError):
        for index in itertools.count():
            yield get(index)


def _items_by_next(advance: Callable[[], Any]) -> Iterator[Any]:
    with contextlib.suppress(StopIteration):
        while True:
            yield advance()


def hashed(key: Any) -> Any:
    """A key in a dict or set that is written out, which Python will hash by itself."""
    current_guards().trace.look_at(key)
    if holds_objects(key):
        callee(hash)(key)
    return key
