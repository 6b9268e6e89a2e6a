"""Objects whose whole state is in their attributes, taken apart and put together without their own code."""

from __future__ import annotations

import types
from typing import Any

from jitgrad.tracer.kinds import is_own_class, is_user_class


def is_plain_instance(value: Any) -> bool:
    """Whether all the state of `value` is in its attributes."""
    cls = type(value)
    is_ours_or_users = is_user_class(cls) or is_own_class(cls)
    return cls is types.SimpleNamespace or (is_ours_or_users and cls.__new__ is object.__new__)


def set_plainly(owner: Any, name: str, value: Any) -> None:
    """`setattr`, less the class's own `__setattr__`, which has run in the trace."""
    is_plain = is_user_class(type(owner)) and not isinstance(owner, type | types.SimpleNamespace)
    (object.__setattr__ if is_plain else setattr)(owner, name, value)


def state_of(instance: Any) -> dict[str, Any]:
    """The attributes of a plain object, in its dict and its slots."""
    state = object.__getstate__(instance)
    parts = state if isinstance(state, tuple) else (state,)
    return {name: value for part in parts if part for name, value in part.items()}


def new_instance(cls: type, state: dict[str, Any]) -> Any:
    """An object with these attributes, made without running its constructor."""
    instance = types.SimpleNamespace() if cls is types.SimpleNamespace else object.__new__(cls)
    for name, value in state.items():
        set_plainly(instance, name, value)
    return instance
