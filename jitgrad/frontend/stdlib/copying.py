"""`copy` and its kin, on objects whose attributes and items may be held in the trace."""

from __future__ import annotations

import collections
import copy
import dataclasses
import enum
import functools
import types
from collections.abc import Callable
from typing import Any

from jitgrad.frontend import access, untraced
from jitgrad.frontend.purity import is_object
from jitgrad.guards import draws
from jitgrad.guards.reach import Reach
from jitgrad.guards.reads import current_guards
from jitgrad.tracer.array import Tracer
from jitgrad.tracer.instances import (
    container_base,
    has_only_attributes,
    new_instance,
    plain_copy,
    refill,
    set_state,
    state_of,
)
from jitgrad.tracer.kinds import CONTAINERS, is_numerical_class
from jitgrad.tracer.registry import replaces
from jitgrad.tracer.stand_in import StandIn
from jitgrad.tracer.subclasses import Subclassed
from jitgrad.tracer.trace import callee


def attributes(instance: Any) -> dict[str, Any]:
    """The attributes of an object, in its dict and its slots, as the trace has them."""
    guards = current_guards()
    if id(instance) not in guards.externals:
        return state_of(instance)
    slots = (
        name
        for base in type(instance).__mro__
        for name, x in vars(base).items()
        if type(x) is types.MemberDescriptorType
    )
    state = {name: callee(getattr)(instance, name, _ABSENT) for name in slots}
    if type(instance).__dictoffset__:
        state |= guards.use(access.object_attribute(instance, "__dict__"))
    return {name: x for name, x in state.items() if x is not _ABSENT}


_ABSENT = object()


@replaces(object.__getstate__)
def _get_state(instance: Any) -> Any:
    state = attributes(instance)
    slots = {
        name: state.pop(name)
        for name in list(state)
        if type(getattr(type(instance), name, None)) is types.MemberDescriptorType
    }
    return (state or None, slots) if slots else state or None


def _is_copied_by_state(value: Any, method_name: str) -> bool:
    cls = type(value)
    has_own_way = any(access.user_method(value, x) for x in (method_name, "__reduce__", "__reduce_ex__"))
    is_plain = has_only_attributes(cls) or container_base(cls) is not None
    return (
        is_plain
        and cls not in CONTAINERS
        and not has_own_way
        and not isinstance(value, StandIn | Tracer)
        and not is_numerical_class(cls)
    )


def _duplicate(value: Any, change: Callable[[Any], Any], memo: dict[int, Any]) -> Any:
    """An object of the same class, with `change` applied to its state and its items."""
    duplicate = memo[id(value)] = new_instance(type(value), {})
    get_state, set_own_state = (
        access.user_method(value, "__getstate__"),
        access.user_method(duplicate, "__setstate__"),
    )
    if set_own_state is not None:
        set_own_state(change(get_state() if get_state else _get_state(value)))
    else:
        state = change(get_state() if get_state else attributes(value))
        for part in state if type(state) is tuple else [state]:
            set_state(duplicate, part or {})
    if container_base(type(value)):
        items = plain_copy(current_guards().items_of(value))
        if isinstance(items, collections.defaultdict):
            duplicate.default_factory = items.default_factory
        refill(duplicate, change(items))
    return duplicate


def _by_library(function: Any, value: Any, *rest: Any) -> Any:
    generators = Reach(current_guards(), [value]).generators if is_object(value) else []
    if (is_object(value) and untraced.sees_outside([value])) or any(map(draws.is_outside, generators)):
        return untraced.call_on_values(function, (value,), {}, "it copies a library's object", is_pure=False)
    duplicate = function(value, *rest)
    if duplicate is not value and id(value) in current_guards().made:
        current_guards().made[id(duplicate)] = duplicate
    return duplicate


@replaces(copy.copy)
def _copy(value: Any) -> Any:
    if _is_copied_by_state(value, "__copy__"):
        return _duplicate(value, lambda x: x, {})
    if type(value) is Subclassed or access.user_method(value, "__copy__"):
        return access.special_method(value, "__copy__")()  # type: ignore[misc]
    if type(value) in CONTAINERS or isinstance(value, tuple | type | types.FunctionType | enum.Enum):
        return copy.copy(value)
    return _by_library(copy.copy, value)


@replaces(copy.deepcopy)
def _deepcopy(value: Any, memo: dict[int, Any] | None = None) -> Any:
    memo = {} if memo is None else memo
    if (key := id(value)) in memo:
        return memo[key]
    memo.setdefault(id(memo), []).append(value)  # so that no other object gets its id
    cls, again = type(value), functools.partial(_deepcopy, memo=memo)
    if isinstance(value, type | types.FunctionType | enum.Enum):
        return value
    if _is_copied_by_state(value, "__deepcopy__"):
        return _duplicate(value, again, memo)
    if cls in CONTAINERS:
        duplicate = memo[key] = copy.copy(value)
        is_mapping = isinstance(value, dict)
        refill(
            duplicate, {again(k): again(x) for k, x in value.items()} if is_mapping else [*map(again, value)]
        )
    elif cls is tuple or (isinstance(value, tuple) and hasattr(cls, "_make")):
        memo[key] = tuple.__new__(cls, map(again, value))
    elif cls is types.MethodType:
        memo[key] = cls(value.__func__, again(value.__self__))
    elif cls is Subclassed or access.user_method(value, "__deepcopy__"):
        memo[key] = access.special_method(value, "__deepcopy__")(memo)  # type: ignore[misc]
    else:
        return _by_library(copy.deepcopy, value, memo)
    return memo[key]


@replaces(dataclasses.replace)
def _replace(instance: Any, /, **changes: Any) -> Any:
    kept = {
        x.name: callee(getattr)(instance, x.name)
        for x in dataclasses.fields(instance)
        if x.init and x.name not in changes
    }
    return callee(type(instance))(**kept, **changes)
