"""The user's functions, as library code calls them back."""

from __future__ import annotations

import functools
import types
from typing import Any

import numpy as np

from jitgrad.frontend.purity import holds_objects
from jitgrad.guards import draws
from jitgrad.ir.node import Node
from jitgrad.tracer import dispatch
from jitgrad.tracer.array import Tracer
from jitgrad.tracer.containers import map_nested
from jitgrad.tracer.deferred import forced
from jitgrad.tracer.kinds import is_user_class, is_user_function
from jitgrad.tracer.registry import Verbatim, traced_version
from jitgrad.tracer.trace import callee


def as_callback(value: Any) -> Any:
    """`value`, or if it needs the hooks, a function through which library code runs it in the trace."""
    if not callable(value) or isinstance(value, type):
        return value
    target = value
    while type(target) in (functools.partial, types.MethodType) and not draws.is_draw(target):
        target = target.func if type(target) is functools.partial else target.__func__
    if type(target) is functools._lru_cache_wrapper:
        target = target.__wrapped__
    # A subclass that inherits its call from SciPy, as a `LinearOperator` does, is wanted as an object.
    inherits_call = str(getattr(type(target).__call__, "__module__", "")).startswith("scipy.")
    is_users = is_user_function(target) or (is_user_class(type(target)) and not inherits_call)
    return (
        routed(value)
        if is_users or draws.is_draw(target) or type(traced_version(target)) is Verbatim
        else value
    )


def with_callbacks(value: Any) -> Any:
    """`as_callback` for an argument, or for what it holds, as a dict of constraints does."""
    if type(value) not in (list, tuple, dict):
        return as_callback(value)
    if not holds_objects(value):
        return value
    # An object that can be called may be there for its attributes.
    return map_nested(lambda x: x if is_user_class(type(x)) else as_callback(x), value)


def routed(function: Any) -> Any:
    if not callable(function):
        return function

    def callback(*args: Any, **kwargs: Any) -> Any:
        lent: list[tuple[Any, Tracer, Node]] = []

        def lifted(value: Any) -> Any:
            if type(value) is not np.ndarray or (tracer := dispatch.lift(value)) is value:
                return value
            lent.append((value, tracer, tracer.buffer.node))
            return tracer

        options = {name: lifted(x) for name, x in kwargs.items()}
        result = forced(callee(function)(*map(lifted, args), **options))
        for array, tracer, before in lent:
            if tracer.buffer.node is not before:  # the library may look for its result there
                array[...] = dispatch.plain_value(tracer, "a write to an array that a library has lent")
        return result

    return functools.update_wrapper(callback, function, updated=())
