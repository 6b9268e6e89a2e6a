"""The builtins that ask for an object's class, identity and attributes."""

from __future__ import annotations

import abc
import types
import typing
import weakref
from typing import Any

import numpy as np

from jitgrad.frontend import access, protocols, untraced
from jitgrad.frontend.control.growing import Growing
from jitgrad.frontend.namespaces import lookup
from jitgrad.frontend.source_calls import NO_RULE
from jitgrad.frontend.structural import call_structural
from jitgrad.guards.reads import current_guards
from jitgrad.tracer import devices, mixed
from jitgrad.tracer.array import Tracer
from jitgrad.tracer.deferred import forced
from jitgrad.tracer.kinds import MISSING, class_member, is_user_class
from jitgrad.tracer.registry import replaces
from jitgrad.tracer.stand_in import StandIn


def _original_class(value: Any) -> type | None:
    """The class that `value` would have outside a trace, if it is one of our stand-ins."""
    if isinstance(value, Tracer):
        return devices.array_class(mixed.settled(value))
    if type(value) is Growing:
        return list
    if (external := current_guards().stand_ins.get(id(value))) is not None:
        return type(external.value)
    return value.original_class() if isinstance(value, StandIn) else None


@replaces(isinstance)
def _isinstance(value: Any, classes: Any, /) -> bool:
    value = forced(value)
    if mixed.is_mixed(value) and len({issubclass(x, classes) for x in mixed.types_of([value])}) == 1:
        return issubclass(value.python_type, classes)
    if (
        options := classes
        if type(classes) is tuple
        else typing.get_args(classes)
        if type(classes) is types.UnionType
        else ()
    ):
        return any(_isinstance(value, x) for x in options)
    if (
        type(classes) is not type
        and access.user_method(classes, "__instancecheck__")
        and is_user_class(type(classes))
    ):
        return protocols.truth(access.special_method(classes, "__instancecheck__")(value))  # type: ignore[misc]
    if isinstance(value, Tracer):  # a protocol may ask an instance for its attributes
        if (cls := devices.array_class(mixed.settled(value))) is not mixed.settled(value).python_type:
            return issubclass(cls, classes)
        return isinstance(np.empty(0, value.dtype) if cls is np.ndarray else cls(0), classes)
    guards = current_guards()
    external, original = guards.find(value), _original_class(value)
    is_honest = class_member(type(value), "__class__") is vars(object)["__class__"]  # as a proxy is not
    if external is None or (type(classes) is type and is_honest):
        found = isinstance(value, classes) if original is None else issubclass(original, classes)
        return found or _stays_outside(original or type(value), classes)
    if getattr(classes, "_is_runtime_protocol", False) and classes not in type(external.value).__mro__:
        members = typing._get_protocol_attrs(classes)  # type: ignore[attr-defined]
        if not all(callable(getattr(classes, name, None)) for name in members):
            return all(_hasattr(value, name) for name in sorted(members))
    found = isinstance(external.value, classes)  # an abstract class may gain members
    guards.prologue.require("isinstance({}, {}) is {}", external.ref, classes, found)
    return found


def _stays_outside(cls: type, classes: Any) -> bool:
    """`False`, for as long as `cls` is not registered with an abstract class among `classes`."""
    prologue = current_guards().prologue
    for other in classes if type(classes) is tuple else [classes]:
        is_open = isinstance(other, abc.ABCMeta) and not getattr(other, "_is_protocol", False)
        if is_open and (is_user_class(cls) or is_user_class(other)):
            prologue.require("not issubclass({}, {})", cls, other)
    return False


replaces(issubclass)(
    lambda cls, classes: call_structural(issubclass, (cls, classes), {}) or _stays_outside(cls, classes)
)


@replaces(type)
def _type(*args: Any, **options: Any) -> Any:
    if len(args) != 1:
        return untraced.call_on_tracers(type, args, options)
    return _original_class(*args) or type(*args)


@replaces(getattr)
def attribute(owner: Any, name: str, default: Any = MISSING, /) -> Any:
    try:
        return access.use(access.get_attribute(owner, name))
    except AttributeError:
        if default is MISSING:
            raise
    return default


@replaces(hasattr)
def _hasattr(owner: Any, name: str, /) -> bool:
    if isinstance(owner, Tracer):
        return class_member(devices.array_class(owner), name) is not MISSING
    absent = object()
    return attribute(owner, name, absent) is not absent


replaces(setattr)(lambda *args: access.set_attribute(*args))
replaces(delattr)(lambda owner, name: access.set_attribute(owner, name, MISSING))
replaces(object.__setattr__)(lambda *args: access.store_attribute(*args))
replaces(object.__init__)(lambda *args, **options: None)
replaces(object.__delattr__)(lambda owner, name: access.store_attribute(owner, name, MISSING))
replaces(type.__setattr__)(access.store_attribute)
replaces(object.__getattribute__)(lambda *args: access.use(access.object_attribute(*args)))
replaces(type.__getattribute__)(lambda *args: access.use(access.type_attribute(*args)))
for _descriptor in (property, types.MemberDescriptorType):
    replaces(_descriptor.__get__)(access.get_through)
    replaces(_descriptor.__set__, _descriptor.__delete__)(access.set_through)
replaces(object.__new__)(object.__new__)
replaces(super)(access.Super)
replaces(callable)(
    lambda x: lookup(type(x), "__call__") is not MISSING if is_user_class(type(x)) else callable(x)
)
replaces(vars)(lambda owner: attribute(owner, "__dict__"))


@replaces(id)
def _id(value: Any) -> int:
    guards = current_guards()
    guards.trace.flow.needs_identity(value)
    if (external := guards.find(value)) is None:
        return id(value)
    if isinstance(value, Tracer) and external.ref.is_argument:
        guards.trace.forbid_replay("it asks for the id of an array")
    guards.prologue.require_identity(external.ref, external.value)
    return id(external.value)


@replaces(weakref.ref)
def _weak_reference(value: Any, callback: Any = None, /) -> Any:
    if callback is not None or isinstance(value, Tracer) or id(value) in current_guards().stand_ins:
        return untraced.call_on_values(weakref.ref, (value, callback), {}, NO_RULE, is_pure=False)
    current_guards().pin(value)
    return weakref.ref(value)


@replaces(weakref.ref.__call__)
def _referent(reference: Any) -> Any:
    if (external := current_guards().externals.get(id(reference))) is None:
        return reference()
    return current_guards().read_by(weakref.ref.__call__, external)
