"""Reading and writing attributes as CPython does, on objects that may be outside the trace."""

from __future__ import annotations

import functools
import operator
import sys
import threading
import types
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from jitgrad.frontend.namespaces import (
    COMPILED_FIELDS,
    lookup,
    or_attribute_error,
    own_attribute,
    own_names,
    read_field,
    record_of,
    store_field,
    store_own,
)
from jitgrad.guards.reach import written_within
from jitgrad.guards.reads import current_guards
from jitgrad.tracer.array import Tracer
from jitgrad.tracer.closures import is_rewritten, original_of
from jitgrad.tracer.deferred import Deferred, forced
from jitgrad.tracer.errors import TraceError
from jitgrad.tracer.flow import Inert
from jitgrad.tracer.kinds import (
    CONTAINERS,
    MISSING,
    class_member,
    is_atom,
    is_library_constant,
    is_library_module,
    is_numerical_class,
    is_own_class,
    is_python_class,
    is_user_class,
    is_user_function,
)
from jitgrad.tracer.lengths import as_integers
from jitgrad.tracer.registry import load_plug_ins
from jitgrad.tracer.stand_in import StandIn
from jitgrad.tracer.subclasses import Subclassed, array_interface, class_of
from jitgrad.tracer.trace import callee, is_tracing

_COMPILED_METHODS = (types.MethodDescriptorType, types.WrapperDescriptorType)


class Super:
    """What `super(start, instance)` gives."""

    def __init__(self, start: type, instance: object) -> None:
        self.start, self.instance = start, instance


def use(value: Any) -> Any:
    return current_guards().use(value) if type(value) in CONTAINERS else forced(value)


def pass_on(value: Any) -> Any:
    is_plain = type(value) not in CONTAINERS and not isinstance(value, Deferred)
    return value if is_plain else current_guards().pass_on(value)


def _is_data_descriptor(member: object) -> bool:
    cls = type(member)
    return hasattr(cls, "__get__") and (hasattr(cls, "__set__") or hasattr(cls, "__delete__"))


def _bind(member: Any, instance: Any, cls: type, name: str) -> Any:
    """What a member of `cls` gives through `instance`, or through `cls` if that is `None`."""
    kind = type(member)
    if not hasattr(kind, "__get__"):
        return member
    if kind is types.FunctionType:
        return member if instance is None else types.MethodType(member, instance)
    if instance is not None:
        is_property = issubclass(kind, property) and lookup(kind, "__get__") is property.__get__
        if is_property or (isinstance(member, types.DynamicClassAttribute) and member.fget is not None):
            return _get_property(member, instance, name)
        if kind is functools.cached_property:
            value = callee(member.func)(instance)
            store_own(instance, member.attrname, value)
            return value
        if kind in COMPILED_FIELDS:
            return read_field(member, instance, name)
        if kind in _COMPILED_METHODS and type(instance) is Subclassed:
            return types.MethodType(member, instance)
    if kind is classmethod and sys.version_info < (3, 13) and _is_data_descriptor(member.__func__):
        return _bind(member.__func__, cls, cls, name)
    getter = lookup(kind, "__get__")
    is_traced = is_user_function(getter) or (
        type(getter) is types.FunctionType and instance is not None and kind is not functools.partialmethod
    )
    return (callee(getter) if is_traced else getter)(member, instance, cls)


def _get_property(member: property | types.DynamicClassAttribute, instance: object, name: str) -> Any:
    if member.fget is None:
        raise AttributeError(f"property '{name}' of '{type(instance).__name__}' object has no getter")
    return callee(member.fget)(instance)


def _name_of(member: Any) -> str:
    return str(getattr(member.fget if isinstance(member, property) else member, "__name__", ""))


def get_through(member: Any, instance: Any, cls: type | None = None) -> Any:
    """`__get__` of a property or a slot."""
    if instance is None:
        return member
    if isinstance(member, property):
        return _get_property(member, instance, "")
    return use(read_field(member, instance, member.__name__))


def special_method(value: object, name: str) -> Callable[..., Any] | None:
    """The method that Python itself would call, as for an operator, ready to call; or `None`."""
    cls = class_of(value)
    if (member := lookup(cls, name)) is MISSING:
        return None
    if value is None:
        return getattr(value, name)
    return callee(_bind(member, value, cls, name))


def user_method(value: object, name: str) -> Callable[..., Any] | None:
    """`special_method`, if it is written in Python, and is neither ours nor a numerical library's."""
    cls = class_of(value)
    if cls is Tracer or not is_python_class(cls) or is_own_class(cls) or is_numerical_class(cls):
        return None
    member = lookup(cls, name)
    is_compiled = member is MISSING or member is None or type(member) in _COMPILED_METHODS
    return None if is_compiled else callee(_bind(member, value, cls, name))


def object_attribute(owner: Any, name: str) -> Any:
    """`object.__getattribute__`: a data descriptor, then the instance's dict, then the class."""
    cls = class_of(owner)
    if (
        not _is_data_descriptor(lookup(cls, name, is_guarded=False))
        and (value := own_attribute(owner, name)) is not MISSING
    ):
        return value
    return _bind(or_attribute_error(lookup(cls, name), owner, name), owner, cls, name)


def type_attribute(cls: Any, name: str) -> Any:
    """`type.__getattribute__`: a data descriptor of the metaclass, then the class, then the metaclass."""
    inherited = lookup(type(cls), name)
    if type(inherited) in COMPILED_FIELDS and name != "__dict__":
        return _library_attribute(cls, name) if is_user_class(cls) else getattr(cls, name)
    if not _is_data_descriptor(inherited) and (member := lookup(cls, name)) is not MISSING:
        return _bind(member, None, cls, name)
    if name == "__dict__":
        return types.MappingProxyType({key: lookup(cls, key) for key in own_names(cls)})
    return _bind(or_attribute_error(inherited, cls, name), cls, type(cls), name)


def _module_attribute(module: types.ModuleType, name: str) -> Any:
    guards = current_guards()
    value = vars(module).get(name, MISSING)
    namespace = guards.externals.get(id(vars(module)))
    is_written = namespace is not None and (
        namespace.shadow is not None or (operator.setitem, name) in namespace.writes
    )
    if is_library_module(module.__name__) and not is_written:
        value = getattr(module, name) if value is MISSING else value  # it may import a part of itself
        load_plug_ins()
        is_code = isinstance(value, types.ModuleType) or (callable(value) and not _is_users(value))
        if is_code or (module.__name__ in ("numpy", "math") and not callable(value)):
            if name in vars(module):
                guards.prologue.require("{}[{}] is {}", vars(module), sys.intern(name), value)
            return value
    namespace = guards.root(vars(module))
    if (value := guards.read_key(namespace, name)) is not MISSING:
        return value
    if hasattr(type(module), name):
        return guards.read_attribute(guards.root(module), name)
    fallback = guards.read_key(namespace, "__getattr__")
    return or_attribute_error(fallback, module, name) if fallback is MISSING else callee(fallback)(name)


def _is_users(function: object) -> bool:
    function = getattr(function, "func", getattr(function, "__func__", function))
    return is_user_function(function) or is_user_class(type(function))


def _closure_of(function: types.FunctionType) -> tuple[types.CellType, ...] | None:
    """The cells that a function which this trace has defined would have outside one."""
    guards = current_guards()
    if (original := original_of(function)) is None:
        guards.trace.refuse("cannot trace the `__closure__` of this function. Define it on a line of its own")
    return tuple(x if id(x) in original.contents else guards.root(x).value for x in original.cells) or None


def _library_attribute(owner: Any, name: str) -> Any:
    """An attribute of an object whose class is compiled, or a numerical library's, read as a whole."""
    guards, member = current_guards(), class_member(type(owner), name)
    guards.require_unchanged(owner)
    if is_rewritten(owner) and name in ("__closure__", "__globals__"):
        return _closure_of(owner) if name == "__closure__" else guards.root(owner.__globals__).value
    if (external := record_of(owner)) is None:
        return getattr(owner, name)
    if (
        callable(member)
        and name not in getattr(owner, "__dict__", ())
        and (setattr, name) not in external.writes
    ):
        return getattr(owner, name)  # a method, which is judged when it is called
    if type(member) is property and written_within(guards, [owner]):
        return object_attribute(owner, name)
    return or_attribute_error(guards.read_attribute(external, name), owner, name)


def _has_python_attributes(owner: object) -> bool:
    """Whether we look its attributes up ourselves."""
    cls = class_of(owner)
    if isinstance(owner, type):
        return is_python_class(owner) and not is_numerical_class(owner) and not is_own_class(owner)
    if is_numerical_class(cls):
        return id(owner) in current_guards().built or isinstance(owner, dict)
    return cls is types.SimpleNamespace or (is_python_class(cls) and not isinstance(owner, threading.local))


def _append(owner: list[Any], item: object, /) -> None:
    """To a list from outside, which may have been given a shadow since this method was looked up."""
    if is_tracing() and (external := current_guards().externals.get(id(owner))) is not None:
        current_guards().trace.flow.note_effect(owner)
        owner = external.appended if external.shadow is None else external.shadow
    owner.append(item)


def _referent(proxy: Any) -> Any:
    return proxy.__init__.__self__


def _behind(proxy: Any) -> Any:
    """The object that a weak proxy stands for."""
    external = current_guards().externals.get(id(proxy))
    return _referent(proxy) if external is None else current_guards().read_by(_referent, external)


def get_attribute(owner: Any, name: str) -> Any:
    cls = type(owner := forced(owner))
    if cls in weakref.ProxyTypes:
        return get_attribute(_behind(owner), name)
    if cls is Tracer:
        if name == "__array_interface__":  # for Python code alone, since NumPy would read at the address
            return array_interface(owner)
        return callee(type)(owner) if name == "__class__" else as_integers(getattr(owner, name))
    if cls is types.ModuleType:
        return _module_attribute(owner, name)
    if cls in CONTAINERS:
        external = current_guards().externals.get(id(owner))
        if name == "append" and cls is list and external is not None and external.shadow is None:
            return functools.partial(_append, owner)
        return getattr(use(owner), name)
    if cls is types.MethodType and class_member(cls, name) is MISSING:
        return get_attribute(owner.__func__, name)
    if cls is types.GenericAlias and not name.startswith("__"):
        return get_attribute(owner.__origin__, name)
    if cls is Super:
        instance = owner.instance
        is_class = isinstance(instance, type) and issubclass(instance, owner.start)
        actual = instance if is_class else class_of(instance)
        return _bind(
            or_attribute_error(lookup(actual, name, owner.start), owner, name),
            None if is_class else instance,
            actual,
            name,
        )
    if (
        cls is not Subclassed
        and isinstance(owner, StandIn | Inert)
        and id(owner) not in current_guards().externals
    ):
        return callee(type)(owner) if name == "__class__" else as_integers(getattr(owner, name))
    if is_atom(owner) or not _has_python_attributes(owner):
        return getattr(owner, name) if is_library_constant(owner) else _library_attribute(owner, name)
    cls = class_of(owner)
    try:
        if type(class_member(cls, "__getattribute__")) is types.FunctionType:
            return callee(lookup(cls, "__getattribute__"))(owner, name)
        return type_attribute(owner, name) if isinstance(owner, type) else object_attribute(owner, name)
    except AttributeError:
        if (fallback := special_method(owner, "__getattr__")) is None:
            raise
    return fallback(name)


# Writes. To write `MISSING` is to delete.


def set_attribute(owner: Any, name: str, value: Any) -> None:
    owner = _behind(owner) if type(owner) in weakref.ProxyTypes else forced(owner)
    special, rest = ("__delattr__", ()) if value is MISSING else ("__setattr__", (value,))
    cls = class_of(owner)
    method = lookup(cls, special)
    if type(method) is not types.WrapperDescriptorType or method.__name__ != special:
        callee(_bind(method, owner, cls, special))(name, *rest)
    else:
        store_attribute(owner, name, value)


def store_attribute(owner: Any, name: str, value: Any) -> None:
    """`object.__setattr__`."""
    current_guards().trace.flow.note_effect(owner)
    if isinstance(owner, Tracer):
        return _set_array_attribute(owner, name, value)
    member, rest = lookup(class_of(owner), name), () if value is MISSING else (value,)
    if isinstance(owner, StandIn) and type(member) is property and member.fset is None:
        raise TraceError(
            f"cannot trace a change to `{name}` of a {owner.original_class().__name__}. Make a new one"
        )
    if type(member) is property:
        set_through(member, owner, value)
    elif (
        type(owner) is Subclassed
        and getattr(member, "__objclass__", None) is np.ndarray
        and not callable(member)
    ):
        _set_array_attribute(owner.base_array, name, value)
    elif type(member) in COMPILED_FIELDS:
        store_field(member, owner, name, value)
    elif hasattr(type(member), "__set__") or hasattr(type(member), "__delete__"):
        method = special_method(member, "__set__" if rest else "__delete__")
        or_attribute_error(
            MISSING if method is None else method, member, "__set__" if rest else "__delete__"
        )(owner, *rest)
    else:
        store_own(owner, name, value)


def set_through(member: Any, owner: Any, value: Any = MISSING) -> None:
    """`__set__` or `__delete__` of a property or a slot."""
    current_guards().trace.flow.note_effect(owner)
    name, rest = _name_of(member), () if value is MISSING else (value,)
    if not isinstance(member, property):
        return store_field(member, owner, name, value)
    if (setter := member.fset if rest else member.fdel) is None:
        action = "setter" if rest else "deleter"
        raise AttributeError(f"property '{name}' of '{class_of(owner).__name__}' object has no {action}")
    callee(setter)(owner, *rest)


def _set_array_attribute(array: Tracer, name: str, value: Any) -> None:
    if name in ("real", "imag", "flat"):
        operator.setitem(getattr(array, name), ..., value)
    elif name == "shape" and array.reshaped(value).shape == array.shape:
        return
    elif name == "shape" and id(array) not in current_guards().stand_ins:
        current_guards().trace.flow.needs_python()
        other = array.reshaped(value)
        array.buffer, array.lenses = other.buffer, other.lenses
        array.shape, array.steps = other.shape, other.steps
    elif name in ("shape", "dtype", "strides"):
        raise TraceError(f"cannot trace an assignment to `.{name}` of this array. Make a new array instead")
    else:
        raise AttributeError(f"'{array.type_name}' object has no writable attribute '{name}'")
