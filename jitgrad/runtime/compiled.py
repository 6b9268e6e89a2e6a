"""The callable that every transformation returns."""

from __future__ import annotations

import functools
import pkgutil
import types
from collections.abc import Callable, Sequence
from typing import Any

from jitgrad.frontend.trace_rules import callee
from jitgrad.guards.prologue import Miss
from jitgrad.guards.reads import current_guards
from jitgrad.runtime.dispatcher import Dispatcher
from jitgrad.runtime.placement import DEVICES
from jitgrad.support.threads import cached_property
from jitgrad.tracer.trace import active_trace

# Applies a transformation, inside a trace: `(function, args, kwargs) -> result`. It must pickle.
Transformation = Callable[[Callable[..., Any], Sequence[Any], dict[str, Any]], Any]

_trace_now = active_trace.get


class Compiled:
    """A transformed function. Called inside another one, it becomes part of that one's graph."""

    __slots__ = ("__dict__", "__weakref__", "_is_local", "dispatcher", "transformation")
    __wrapped__: Callable[..., Any]
    dispatcher: Dispatcher

    def __init__(
        self, function: Callable[..., Any], transformation: Transformation | None, device: str | None
    ) -> None:
        if not callable(function):
            raise TypeError(f"expected a function to transform, not {type(function).__name__}")
        if device is not None and device not in DEVICES:
            raise ValueError(f'device must be "cpu" or "cuda", not {device!r}')
        functools.update_wrapper(self, function, updated=())
        if device is None and isinstance(function, Compiled):
            device = function.dispatcher.device
        self.transformation, self.dispatcher = transformation, Dispatcher(device)
        self._is_local = _trace_now() is not None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if _trace_now() is not None:
            return self.traced(args, kwargs)
        replay = self.dispatcher.replay
        result = replay(args, kwargs)
        if type(result) is Miss:
            return self.dispatcher.answer(self.traced, args, kwargs, replay, result)
        return result

    def traced(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """The call, in the trace that is running."""
        function = self.__wrapped__
        if not self._is_local:
            guards = current_guards()
            function = guards.adopt(guards.prologue.root(function), function)
        if self.transformation is None:
            return callee(function)(*args, **kwargs)
        return self.transformation(callee(function), args, kwargs)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    @cached_property
    def _alias(self) -> Callable[..., Any]:
        """Its function under a name that leads to it, since the decorator has taken the function's own."""
        return _renamed(self.__wrapped__, f"{name_of(self)}._alias")

    def __reduce__(self) -> Any:
        name, settings = name_of(self), (self.transformation, self.dispatcher.device)
        if name is not None and self.__module__ != "__main__":
            return name
        if name is not None and isinstance(self.__wrapped__, types.FunctionType):
            # joblib's workers do not import the script. Its pickler sends them the function's code instead.
            return _from_alias, (self._alias, *settings)
        return Compiled, (self.__wrapped__, *settings)

    def __repr__(self) -> str:
        return f"<{self.transformation or 'jit'} of {self.__wrapped__!r}>"


def _found(module: str, name: str) -> Any:
    try:
        return pkgutil.resolve_name(f"{module}:{name}")
    except (ImportError, AttributeError, ValueError):
        return None


def name_of(compiled: Any) -> str | None:
    """The dotted name that leads to it in its module, if it is part of a decorated definition."""
    name = getattr(compiled, "__qualname__", "")
    found = _found(compiled.__module__, name)
    while found is not None and found is not compiled:
        found, name = getattr(found, "__wrapped__", None), f"{name}.__wrapped__"
    return None if found is None else name


def _renamed(function: Any, name: str) -> Callable[..., Any]:
    copy = types.FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    for attribute in (*functools.WRAPPER_ASSIGNMENTS, "__kwdefaults__", "__dict__"):
        setattr(copy, attribute, getattr(function, attribute))
    copy.__qualname__ = name
    return copy


def _from_alias(alias: Any, transformation: Transformation | None, device: str | None) -> Compiled:
    name = alias.__qualname__.removesuffix("._alias")
    owner = _found(alias.__module__, name)
    if isinstance(owner, Compiled) and owner._alias is alias:
        return owner
    alias.__qualname__ = name.replace(".__wrapped__", "")
    return Compiled(alias, transformation, device)
