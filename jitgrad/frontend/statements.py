"""The hooks of `raise`, `except`, `with` and `class`."""

from __future__ import annotations

import contextlib
import types
from collections.abc import Callable
from typing import Any

from jitgrad.frontend import access, locks, untraced
from jitgrad.frontend.protocols import Shape, truth, unpacked
from jitgrad.guards.reads import current_guards
from jitgrad.tracer.errors import TraceError
from jitgrad.tracer.kinds import is_user_class
from jitgrad.tracer.subclasses import class_of
from jitgrad.tracer.trace import callee


def raised(error: object) -> object:
    """The operand of `raise`, which Python calls if it is a class."""
    return callee(error)() if isinstance(error, type) and is_user_class(error) else error


class ClassMaker:
    """The metaclass of a `class` statement, which watches the real one and the methods that it calls."""

    def __init__(self, metaclass: Callable[..., type] = type) -> None:
        self._metaclass = metaclass

    def __prepare__(self, name: str, bases: tuple[type, ...], /, **options: object) -> dict[str, object]:
        self._metaclass, members, _ = types.prepare_class(
            name, bases, options | {"metaclass": self._metaclass}
        )
        return members

    def __call__(self, /, *args: object, **options: object) -> object:
        return untraced.call_on_tracers(self._metaclass, args, options)


def refuse_if_ours(error: BaseException | None) -> None:
    """The function has caught `error`. It must not go on from one that only tracing raises."""
    trace = current_guards().trace
    trace.is_printing = False  # it may have come from the arguments of a `print`
    current_guards().refuse_write_to_copy(error)
    if isinstance(error, TraceError):
        trace.flow.needs_python()
        trace.refusal = trace.refusal or error
        raise error


class Context:
    """The manager in a `with`. `shape` is that of the target which its value is unpacked into, if any."""

    def __init__(self, manager: object, shape: Shape | None = None) -> None:
        manager = contextlib.nullcontext(True) if locks.is_left_to_replay(manager) else manager
        enter, leave = (access.special_method(manager, name) for name in ("__enter__", "__exit__"))
        if enter is None or leave is None:
            name = class_of(manager).__name__
            raise TypeError(f"'{name}' object does not support the context manager protocol")
        self._enter, self._leave, self._shape = enter, leave, shape

    def __enter__(self) -> object:
        return self._enter() if self._shape is None else unpacked(self._enter(), self._shape)

    def __exit__(self, *error: Any) -> bool:
        is_suppressed = truth(self._leave(*error))
        if is_suppressed:
            refuse_if_ours(error[1])
        return is_suppressed
