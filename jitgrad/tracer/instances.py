"""Objects made of attributes and items alone, taken apart and put together without their own code."""

from __future__ import annotations

import collections
import gc
import types
from collections.abc import Iterable
from typing import Any

from jitgrad.tracer.containers import contents
from jitgrad.tracer.kinds import COMPILED_CONTAINERS, CONTAINERS, is_numerical_class, is_python_class

# The views of a mapping, each with the function that makes one.
VIEWS: dict[type, Any] = {
    type(make({})): make for make in (types.MappingProxyType, dict.keys, dict.values, dict.items)
}


def viewed(view: object) -> Any:
    """The dict behind a view, unless it is that of a class, whose writes are tracked apart."""
    (mapping,) = gc.get_referents(view)
    return mapping if type(mapping) in CONTAINERS and "__module__" not in mapping else None


def compiled_base(cls: type) -> type:
    """The nearest base whose instances are made by compiled code."""
    return next(x for x in cls.__mro__ if isinstance(vars(x).get("__new__"), types.BuiltinFunctionType))


def container_base(cls: type) -> Any:
    """The built-in mutable container that holds the items of its instances, or `None`."""
    return next((base for base in cls.__mro__ if base in COMPILED_CONTAINERS), None)


def has_only_attributes(cls: type) -> bool:
    return cls is types.SimpleNamespace or (
        is_python_class(cls) and compiled_base(cls) in (object, types.SimpleNamespace)
    )


def is_plain_instance(value: object) -> bool:
    """Whether all the state of `value` is in its attributes. Numerical libraries hide more in theirs."""
    return has_only_attributes(type(value)) and not is_numerical_class(type(value))


def _compiled_method(owner: object, name: str) -> Any:
    members = (vars(base).get(name) for base in type(owner).__mro__)
    return next(x for x in members if isinstance(x, types.WrapperDescriptorType))


def get_plainly(owner: object, name: str) -> object:
    return _compiled_method(owner, "__getattribute__")(owner, name)


def set_plainly(owner: object, name: str, value: object) -> None:
    """`setattr`, less the class's own `__setattr__`, which has run in the trace."""
    _compiled_method(owner, "__setattr__")(owner, name, value)


def delete_plainly(owner: object, name: str) -> None:
    _compiled_method(owner, "__delattr__")(owner, name)


def dict_of(instance: object) -> dict[str, Any] | None:
    return object.__getattribute__(instance, "__dict__") if type(instance).__dictoffset__ else None


def state_of(instance: object) -> dict[str, Any]:
    """The attributes of an object, in its dict and its slots."""
    state = {}
    for base in type(instance).__mro__:
        if "__slots__" in vars(base):
            for name, slot in vars(base).items():
                if type(slot) is types.MemberDescriptorType:
                    try:
                        state[name] = slot.__get__(instance)
                    except AttributeError:
                        continue
    if (attributes := dict_of(instance)) is not None:
        state.update(attributes)
    return state


def set_state(instance: object, state: dict[str, Any]) -> None:
    """Give it these attributes, past any descriptor but a slot."""
    cls = type(instance)
    for name, value in state.items():
        if cls.__dictoffset__ and type(getattr(cls, name, None)) is not types.MemberDescriptorType:
            object.__getattribute__(instance, "__dict__")[name] = value
        else:
            set_plainly(instance, name, value)


def new_instance(cls: type, state: dict[str, Any]) -> Any:
    """An object with these attributes, made without running its constructor."""
    instance = compiled_base(cls).__new__(cls)  # type: ignore[call-overload]
    set_state(instance, state)
    return instance


def plain_copy(container: Any) -> Any:
    """A built-in container with the items of one of any subclass, whose own methods do not run."""
    base = container_base(type(container))
    if base is collections.deque:
        return base(base.__iter__(container), container.maxlen)
    if base is collections.defaultdict:
        return base(container.default_factory, dict.items(container))
    return base(base.items(container) if issubclass(base, dict) else base.__iter__(container))


def shallow_state(value: Any) -> list[object]:
    """What an object holds directly, to be compared by identity."""
    items = contents(plain_copy(value)) if container_base(type(value)) else []
    return [*items, *contents(state_of(value))]


def refill(container: Any, items: Iterable[Any]) -> None:
    """Replace the contents of a container of any subclass, whose own methods do not run."""
    base = container_base(type(container))
    base.clear(container)
    if isinstance(items, dict):
        for key, item in items.items():
            base.__setitem__(container, key, item)
    else:
        (base.update if base is set else base.extend)(container, items)
