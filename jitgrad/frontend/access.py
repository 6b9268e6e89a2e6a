"""Reading and writing attributes and items as Python does, on objects that may be outside the trace."""

from __future__ import annotations

import dataclasses
import functools
import operator
import sys
import types
from typing import Any

import numpy as np

from jitgrad.frontend import trace_rules
from jitgrad.frontend.control import tables
from jitgrad.frontend.control.lists import assign, pick
from jitgrad.guards.reads import External, current_guards
from jitgrad.tracer import dispatch
from jitgrad.tracer.array import Tracer
from jitgrad.tracer.convert import asarray, is_numeric, is_traced
from jitgrad.tracer.errors import TraceError
from jitgrad.tracer.kinds import (
    ATOMS,
    CONTAINERS,
    MISSING,
    class_member,
    class_module,
    is_library_module,
    is_own_class,
    is_user_class,
    is_user_function,
)
from jitgrad.tracer.registry import load_plug_ins
from jitgrad.tracer.selected.array import Selected, is_padded


def use(value: Any) -> Any:
    return current_guards().use(value) if type(value) in CONTAINERS else value


def user_method(value: Any, name: str) -> Any:
    """The special method that the user's class of `value` defines, bound and ready to call, or `None`."""
    cls = type(value)
    if cls is Tracer or not is_user_class(cls) or not is_user_function(function := class_member(cls, name)):
        return None
    _guard_member(cls, name, function)
    return functools.partial(trace_rules.callee(function), value)


def _guard_member(cls: type, name: str, member: Any) -> None:
    """A notebook may give a class a new method or property between calls."""
    prologue = current_guards().prologue
    cls_name, name, member = map(prologue.constant, (cls, sys.intern(name), member))
    prologue.require(f"getattr({cls_name}, {name}) is {member}")


def _external(value: Any) -> External | None:
    guards = current_guards()
    if (
        isinstance(value, types.ModuleType)
        or (isinstance(value, type) and is_user_class(value))
        or is_user_function(value)
    ):
        return guards.root(value)
    return guards.externals.get(id(value))


def _namespace(owner: Any) -> Any:
    """The record of the dict that holds the attributes, if code can also reach them through that."""
    guards = current_guards()
    if isinstance(owner, types.ModuleType):
        return guards.root(vars(owner))
    return None if isinstance(owner, type) else guards.externals.get(id(getattr(owner, "__dict__", None)))


def _pending_class_attribute(cls: type, name: str) -> list[Any]:
    """The value, if any, that this call has given to the attribute of a class or of one of its bases."""
    for base in cls.__mro__:
        external = current_guards().externals.get(id(base))
        if external is not None and (setattr, name) in external.writes:
            return [external.writes[setattr, name]]
        if name in vars(base):
            break
    return []


def _found(value: Any, owner: Any, name: str) -> Any:
    if value is MISSING:
        described = (
            f"module '{owner.__name__}'"
            if isinstance(owner, types.ModuleType)
            else f"'{type(owner).__name__}' object"
        )
        raise AttributeError(f"{described} has no attribute '{name}'", name=name, obj=owner)
    return value


def get_attribute(owner: Any, name: str) -> Any:
    cls = type(owner)
    if name == "__class__" and is_own_class(cls):
        return trace_rules.callee(type)(owner)
    if name in ("shape", "size") and is_padded(owner):
        return owner.sizes() if name == "shape" else owner.elements()
    if cls is Tracer or cls is Selected:
        return getattr(owner, name)
    if cls is super:
        member = class_member(owner.__self_class__, name, after=owner.__thisclass__)
        return _bind(_found(member, owner, name), owner.__self__, name)
    if (is_user_class(cls) or is_own_class(cls)) and not isinstance(owner, type):
        try:
            return _instance_attribute(owner, name)
        except AttributeError:
            if (fallback := class_member(cls, "__getattr__")) is MISSING:
                raise
        return trace_rules.callee(fallback)(owner, name)
    if cls is types.ModuleType and is_library_module(owner.__name__):
        value = getattr(owner, name)
        if isinstance(value, types.ModuleType):
            load_plug_ins()
        if callable(value) or isinstance(value, types.ModuleType) or owner.__name__ in ("numpy", "math"):
            return value  # part of the library, not state
    external = _external(owner)
    if external is None:
        return getattr(owner, name)
    if isinstance(owner, type) and (pending := _pending_class_attribute(owner, name)):
        return _found(pending[0], owner, name)
    if cls is types.ModuleType:
        value = current_guards().read_key(_namespace(owner), name)
        if value is not MISSING:
            return value
    if cls in CONTAINERS:
        if name == "append" and external.shadow is None:
            return external.appended.append
        return getattr(use(owner), name)
    if not isinstance(owner, type | types.ModuleType) and callable(class_member(cls, name)):
        return getattr(owner, name)  # a library's method, which `calls` judges
    return _found(current_guards().read_attribute(external, name), owner, name)


def _instance_attribute(owner: Any, name: str) -> Any:
    cls, guards = type(owner), current_guards()
    member, external = class_member(cls, name), guards.externals.get(id(owner))
    if is_user_function(class_member(cls, "__getattribute__")):
        guards.trace.forbid_replay(f"the attributes of {cls.__name__} cannot be guarded")
    if external is not None:
        if name == "__dict__":
            return _expose_dict(external)
        if (setattr, name) in external.writes:
            return _found(external.writes[setattr, name], owner, name)
        namespace = None if hasattr(member, "__set__") else _namespace(owner)
        if namespace is not None and (value := guards.read_key(namespace, name)) is not MISSING:
            return value
    if name not in getattr(owner, "__dict__", ()) or hasattr(member, "__set__"):
        pending = _pending_class_attribute(cls, name)
        is_delegated = member is MISSING and class_member(cls, "__getattr__") is not MISSING
        if pending or is_delegated or _runs_users_code(member):
            if external is not None and hasattr(owner, "__dict__") and not hasattr(member, "__set__"):
                guards.prologue.require(
                    f"{guards.prologue.constant(name)} not in {external.ref.name}.__dict__"
                )
            if pending or is_delegated:
                return _found(pending[0] if pending else MISSING, owner, name)
            if isinstance(member, property):
                _guard_member(cls, name, member)
            return _bind(member, owner, name)
        if external is None and is_user_function(member):
            _guard_member(cls, name, member)
        if external is None and member is not MISSING and not hasattr(member, "__get__"):
            return guards.read_attribute(guards.root(cls), name)
    if external is None or isinstance(member, types.MethodDescriptorType | types.WrapperDescriptorType):
        return getattr(owner, name)
    return _found(guards.read_attribute(external, name), owner, name)


def _expose_dict(external: External) -> Any:
    """`owner.__dict__`. From here on, the attributes are read and written as its items."""
    namespace = _found(current_guards().read_attribute(external, "__dict__"), external.value, "__dict__")
    for (_, name), value in external.writes.items():
        set_item(namespace, name, value)
    external.writes.clear()
    return namespace


def _runs_users_code(member: Any) -> bool:
    if isinstance(member, property | functools.cached_property | functools.partialmethod):
        return True
    return is_user_function(class_member(type(member), "__get__"))


def _bind(member: Any, owner: Any, name: str) -> Any:
    """What a class's member gives when it is reached through `owner`."""
    if isinstance(member, property):
        return trace_rules.callee(member.fget)(owner)
    if isinstance(member, functools.cached_property):
        value = trace_rules.callee(member.func)(owner)
        store_attribute(owner, name, value)
        return value
    if (getter := class_member(type(member), "__get__")) is not MISSING:
        instance, cls = (None, owner) if isinstance(owner, type) else (owner, type(owner))
        return (trace_rules.callee(getter) if is_user_function(getter) else getter)(member, instance, cls)
    guards = current_guards()
    holder = next(base for base in type(owner).__mro__ if vars(base).get(name) is member)
    return guards.read_attribute(guards.root(holder), name)


def set_attribute(owner: Any, name: str, value: Any) -> None:
    """`setattr`, or `delattr` if `value` is `MISSING`."""
    cls, is_deletion = type(owner), value is MISSING
    if dataclasses.is_dataclass(cls) and cls.__dataclass_params__.frozen:  # type: ignore[attr-defined]
        raise dataclasses.FrozenInstanceError(f"cannot assign to field {name!r}")
    if (method := user_method(owner, "__delattr__" if is_deletion else "__setattr__")) is not None:
        method(name, *(() if is_deletion else (value,)))
    else:
        store_attribute(owner, name, value)


def store_attribute(owner: Any, name: str, value: Any) -> None:
    """`object.__setattr__`."""
    member, rest = class_member(type(owner), name), () if value is MISSING else (value,)
    if isinstance(owner, Tracer):
        _set_array_attribute(owner, name, value)
    elif isinstance(member, property):
        if (setter := member.fset if rest else member.fdel) is None:
            raise AttributeError(f"property '{name}' of '{type(owner).__name__}' object cannot be changed")
        trace_rules.callee(setter)(owner, *rest)
    elif (method := user_method(member, "__set__" if rest else "__delete__")) is not None:
        method(owner, *rest)
    elif (external := _external(owner)) is not None:
        is_definition = isinstance(owner, type | types.ModuleType | types.FunctionType)
        if not (is_definition or is_user_class(type(owner)) or is_own_class(type(owner))):
            raise TraceError(f"cannot trace a change to a {type(owner).__name__}. Make it before the call")
        if (namespace := _namespace(owner)) is None:
            external.writes[setattr, name] = value
        else:
            set_item(namespace.value, name, value)
    elif is_user_class(type(owner)) and not isinstance(owner, type | types.SimpleNamespace):
        (object.__setattr__ if rest else object.__delattr__)(owner, name, *rest)
    else:
        (setattr if rest else delattr)(owner, name, *rest)


def _set_array_attribute(array: Tracer, name: str, value: Any) -> None:
    if name in ("real", "imag", "flat"):
        getattr(array, name)[...] = value
    elif name == "shape" and id(array) not in current_guards().stand_ins:
        current_guards().trace.flow.needs_python()
        other = array.reshaped(value)
        array.buffer, array.lenses = other.buffer, other.lenses
        array.shape, array.steps = other.shape, other.steps
    else:
        raise TraceError(f"cannot trace an assignment to `.{name}` of this array. Make a new array instead")


def _is_plain_key(key: Any) -> bool:
    if isinstance(key, slice):
        return _is_plain_key((key.start, key.stop, key.step))
    return all(map(_is_plain_key, key)) if type(key) in (tuple, list) else isinstance(key, ATOMS)


def get_item(owner: Any, key: Any) -> Any:
    cls = type(owner)
    if cls in (list, tuple) and type(key) is Tracer and not current_guards().trace.is_outer(key.node):
        return pick(use(owner), key)
    if cls is dict and tables.is_lookup(key, owner) and tables.is_lookup(key, use(owner)):
        return tables.value_at(use(owner), key)
    if cls in (Tracer, Selected, tuple):
        return owner[key]
    if (method := user_method(owner, "__getitem__")) is not None:
        return method(key)
    guards = current_guards()
    external = guards.externals.get(id(owner))
    if isinstance(owner, dict):
        guards.pin(key)
    if external is not None and external.shadow is None and _is_plain_key(key):
        if cls is dict:
            if (value := guards.read_key(external, key)) is MISSING:
                raise KeyError(key)
            return value
        is_position = cls is list and type(key) is int and -len(owner) <= key < len(owner)
        picks_one = is_position and not external.appended
        if picks_one or (cls not in CONTAINERS and class_module(cls).startswith(("pandas", "numpy"))):
            expression = f"{external.ref.name}[{guards.prologue.constant(key)}]"
            return guards.read(external, (repr(key),), expression, lambda: owner[key])
    if cls is np.ndarray and is_numeric(owner.dtype) and is_traced(key):
        return asarray(owner)[key]
    if cls in CONTAINERS or isinstance(owner, (tuple, type, *ATOMS)) or is_own_class(cls):
        return use(owner)[key]
    return trace_rules.callee(owner.__getitem__)(key) if hasattr(cls, "__getitem__") else owner[key]


def set_item(owner: Any, key: Any, value: Any) -> None:
    """`owner[key] = value`, or `del owner[key]` if `value` is `MISSING`."""
    cls, guards = type(owner), current_guards()
    name, rest = ("__delitem__", ()) if value is MISSING else ("__setitem__", (value,))
    external = guards.externals.get(id(owner))
    if cls is dict and external is not None and external.shadow is None and _is_plain_key(key):
        if not rest and guards.read_key(external, key) is MISSING:
            raise KeyError(key)
        external.writes[operator.setitem, key] = value
    elif cls is list and rest and type(key) is Tracer and not guards.trace.is_outer(key.node):
        assign(use(owner), key, value)
    elif (method := user_method(owner, name)) is not None:
        method(key, *rest)
    elif cls is np.ndarray and external is None:
        user = "a write into an array that a library's object holds"
        getattr(owner, name)(*dispatch.plain_value((key, *rest), user))
    elif cls in CONTAINERS or is_own_class(cls) or not hasattr(cls, name):
        guards.pin(key)
        (operator.setitem if rest else operator.delitem)(use(owner), key, *rest)
    else:
        trace_rules.callee(getattr(owner, name))(key, *rest)
