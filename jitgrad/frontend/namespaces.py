"""What the dicts and slots of classes and instances hold: read under guards, with the writes held back."""

from __future__ import annotations

import threading
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from jitgrad.guards.barrier import Barrier
from jitgrad.guards.externals import External
from jitgrad.guards.reads import Guards, current_guards
from jitgrad.tracer.closures import is_prepared
from jitgrad.tracer.errors import TraceError
from jitgrad.tracer.flow import Inert
from jitgrad.tracer.instances import delete_plainly, dict_of, set_plainly
from jitgrad.tracer.kinds import (
    ATOMS,
    CONTAINERS,
    MISSING,
    SCOPE,
    class_member,
    is_atom,
    is_library_constant,
    is_python_class,
    is_user_class,
)
from jitgrad.tracer.subclasses import Subclassed, class_of
from jitgrad.tracer.trace import callee

COMPILED_FIELDS = (types.GetSetDescriptorType, types.MemberDescriptorType)
# Members of a class that hold no state of their own.
_FIXED_MEMBERS = (types.FunctionType, property, staticmethod, classmethod, *COMPILED_FIELDS)


class OnFirstRead(Inert):
    """Holds the place of an attribute whose value may be had only if the code asks for it."""

    def __init__(self, read: Callable[[], Any], expected: object = MISSING) -> None:
        self.read, self.expected = read, expected


def _member(guards: Guards, cls: type, name: str) -> Any:
    """What one class holds under `name`, under a guard: a notebook may change that between calls."""
    member, prologue = vars(cls).get(name, MISSING), guards.prologue
    if not is_python_class(cls) or not (is_user_class(cls) or type(member) in CONTAINERS):
        return member
    members, key = prologue.constant(guards.namespaces.setdefault(id(cls), vars(cls))), prologue.text(name)
    if member is MISSING:
        prologue.require(f"{key} not in {members}")
    elif type(member) in _FIXED_MEMBERS:
        prologue.require(f"{members}[{key}] is {prologue.constant(member)}")
    else:
        return guards.read(guards.root(cls), name, f"{members}[{key}]", lambda: member)
    return member


def lookup(cls: type, name: str, after: type | None = None, is_guarded: bool = True) -> Any:
    """What the class or its bases hold under `name`, after this call's writes; `MISSING` if nothing."""
    guards, bases = current_guards(), cls.__mro__
    if len(bases) > 2 and is_guarded and is_user_class(cls):  # its `__bases__` can be assigned
        guards.prologue.require("{}.__mro__ is {}", cls, bases)
    for base in bases if after is None else bases[bases.index(after) + 1 :]:
        external = guards.externals.get(id(base))
        if external is not None and (setattr, name) in external.writes:
            member = external.writes[setattr, name]
        else:
            member = _member(guards, base, name) if is_guarded else vars(base).get(name, MISSING)
        if member is not MISSING:
            return member
    return MISSING


def own_names(cls: type) -> list[str]:
    """The keys of the dict of a class, under a guard, as this call has left them."""
    if (external := record_of(cls)) is None:
        return list(vars(cls))
    current_guards().prologue.require("[*vars({})] == {}", external.ref, list(vars(cls)))
    written = {key: value for (setter, key), value in external.writes.items() if setter is setattr}
    return [key for key, value in {**vars(cls), **written}.items() if value is not MISSING]


def record_of(owner: Any) -> External | None:
    """That of an object from outside. Definitions, and numbers or names with attributes, are always that."""
    guards, cls = current_guards(), type(owner)
    if cls is Subclassed or issubclass(cls, tuple | frozenset):
        return guards.find(owner)
    if cls is types.FunctionType:
        is_lasting = not is_prepared(owner) and not is_library_constant(owner)
    else:
        is_lasting = (
            is_python_class(owner) if issubclass(cls, type) else issubclass(cls, ATOMS) and is_user_class(cls)
        )
    return guards.root(owner) if is_lasting and not is_atom(owner) else guards.externals.get(id(owner))


def _namespace(external: External) -> External | None:
    """The record of the dict that holds the attributes, if the code has got at that."""
    attributes = None if isinstance(external.value, type) else dict_of(external.value)
    return None if attributes is None else current_guards().externals.get(id(attributes))


def own_attribute(owner: object, name: str) -> Any:
    """What the dict of an instance holds under `name`, or `MISSING`."""
    guards = current_guards()
    if (external := record_of(owner)) is None:
        value = (dict_of(owner) or {}).get(name, MISSING)
        return value.read() if type(value) is OnFirstRead else value
    if (setattr, name) in external.writes:
        return external.writes[setattr, name]
    if (namespace := _namespace(external)) is not None:
        return guards.read_key(namespace, name)
    if (attributes := dict_of(external.value)) is None:
        return MISSING
    cls, prologue, ref = type(external.value), guards.prologue, external.ref.name
    is_intercepted = type(class_member(cls, "__getattribute__")) is not types.WrapperDescriptorType
    source, key = prologue.call(dict_of, ref) if is_intercepted else f"{ref}.__dict__", prologue.text(name)
    if name not in attributes:
        prologue.require(f"{key} not in {source}")
        return MISSING
    if is_intercepted or class_member(cls, name) is not MISSING or hasattr(cls, "__getattr__"):
        return guards.read(external, name, f"{source}[{key}]", lambda: attributes[name])
    return guards.read_attribute(external, name)


def _field_or_missing(field: Any, instance: object) -> Any:
    try:
        return field.__get__(instance)
    except AttributeError:
        return MISSING


def read_field(field: Any, instance: Any, name: str) -> Any:
    """A slot, or an attribute that compiled code keeps."""
    guards, external = current_guards(), record_of(instance)
    if name == "__class__":
        return class_of(instance)
    if type(instance) is Subclassed and field.__objclass__ is np.ndarray:
        return callee(field.__get__)(instance)
    if external is None:
        if type(instance) is Subclassed:
            return (
                vars(instance)
                if name == "__dict__"
                else or_attribute_error(own_attribute(instance, name), instance, name)
            )
        return field.__get__(instance)
    if (setattr, name) in external.writes:
        return or_attribute_error(external.writes[setattr, name], instance, name)
    if name == "__dict__" and external.has_had_writes and _namespace(external) is None:
        guards.trace.flow.needs_python()  # the writes move to the dict, which no other path would know
    expression = guards.prologue.call(_field_or_missing, guards.prologue.constant(field), external.ref.name)
    value = guards.read(external, name, expression, lambda: _field_or_missing(field, external.value))
    if name == "__dict__":  # from here on, the attributes are read and written as its items
        for setter, key in [x for x in external.writes if x[0] in (setattr, delattr)]:
            if type(class_member(type(external.value), key)) is not types.MemberDescriptorType:
                guards.write_key(guards.root(value), key, external.writes.pop((setter, key)))
    return or_attribute_error(value, instance, name)


def or_attribute_error(value: Any, owner: Any, name: str) -> Any:
    if value is not MISSING:
        return value
    described = f"'{class_of(owner).__name__}' object"
    if isinstance(owner, types.ModuleType | type):
        described = f"{'type object' if isinstance(owner, type) else 'module'} '{owner.__name__}'"
    raise AttributeError(f"{described} has no attribute '{name}'", name=name, obj=owner)


def store_field(field: Any, owner: Any, name: str, value: Any) -> None:
    external, is_slot = record_of(owner), type(field) is types.MemberDescriptorType
    if name == "__class__":
        current_guards().trace.flow.needs_python()  # no snapshot undoes it
    if name == "__code__" and SCOPE not in value.co_freevars:
        return _store_untraced(owner, name, value)
    if name == "__code__":
        raise TraceError("cannot trace a change to the code of a function. Assign another function instead")
    if external is None:
        (store_own if type(owner) is Subclassed else _store_now)(owner, name, value)
    elif (is_slot and is_python_class(field.__objclass__)) or isinstance(
        owner, types.FunctionType | types.CellType
    ):
        if value is MISSING:
            read_field(field, owner, name)
        external.writes[setattr, name] = value
    else:
        _store_untraced(owner, name, value)


def _store_now(owner: object, name: str, value: object) -> None:
    if not is_python_class(type(owner)):
        setattr(owner, name, value) if value is not MISSING else delattr(owner, name)
    elif value is MISSING:
        delete_plainly(owner, name)
    else:
        set_plainly(owner, name, value)


def _store_untraced(owner: object, name: str, value: object) -> None:
    function, rest = (delattr, ()) if value is MISSING else (setattr, (value,))
    trace = current_guards().trace
    trace.frontend.call_untraced(function, (owner, name, *rest), {}, "it changes an object", is_pure=False)


def store_own(owner: Any, name: str, value: Any) -> None:
    """Into the dict of the instance, or of the class or module, itself."""
    guards = current_guards()
    guards.trace.flow.note_effect(owner)
    external = guards.root(vars(owner)) if isinstance(owner, types.ModuleType) else record_of(owner)
    if external is None and id(owner) in guards.stand_ins:
        raise TraceError(
            f"cannot trace a change to a {callee(type)(owner).__name__}. Make it before the call"
        )
    if external is None:
        if isinstance(owner, type) or (attributes := dict_of(owner)) is None:
            _store_now(owner, name, value)
        elif value is not MISSING:
            attributes[name] = value
        else:
            or_attribute_error(attributes.pop(name, MISSING), owner, name)
        return
    if isinstance(owner, types.ModuleType):
        namespace: External | None = external
    elif isinstance(owner, threading.local):  # only its own `getattr` and `setattr` find this thread's dict
        if value is MISSING:
            return _store_untraced(owner, name, value)
        namespace = None
    elif not isinstance(owner, type) and dict_of(external.value) is None:
        or_attribute_error(MISSING, owner, name)
    else:
        namespace = _namespace(external)
    if value is MISSING:
        if isinstance(owner, type):
            or_attribute_error(
                external.writes.get((setattr, name), _member(guards, owner, name)), owner, name
            )
        else:
            or_attribute_error(
                guards.read_key(namespace, name) if namespace else own_attribute(owner, name), owner, name
            )
    if namespace is None:
        external.write(setattr, name, value)
        external.has_had_writes = True
    else:
        guards.write_key(namespace, name, value)
    if isinstance(owner, type) and name.startswith("__") and name.endswith("__"):  # builtins read it unseen
        Barrier(guards, f"it assigns a class's {name}", ()).close()
