"""The callable that every transformation returns."""

from __future__ import annotations

import functools
import pkgutil
import types
from collections.abc import Callable, Sequence
from typing import Any

from jitgrad.capture.calls import callee
from jitgrad.capture.outside import current_outside
from jitgrad.capture.script import Miss
from jitgrad.capture.trace import active_trace
from jitgrad.runtime.dispatcher import Dispatcher
from jitgrad.runtime.placement import DEVICES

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
            outside = current_outside()
            function = outside.adopt(outside.script.root(function), function)
        if self.transformation is None:
            return callee(function)(*args, **kwargs)
        return self.transformation(callee(function), args, kwargs)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        try:
            if pkgutil.resolve_name(f"{self.__module__}:{self.__qualname__}") is self:  # type: ignore[attr-defined]
                return self.__qualname__
        except (ImportError, AttributeError, ValueError):
            pass  # not a decorated definition, so its function pickles on its own
        return Compiled, (self.__wrapped__, self.transformation, self.dispatcher.device)

    def __repr__(self) -> str:
        return f"<{self.transformation or 'jit'} of {self.__wrapped__!r}>"
