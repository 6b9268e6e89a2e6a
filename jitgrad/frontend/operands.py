"""The operands of a numerical library's function, as the arrays and callbacks that it would take them for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from jitgrad.frontend import access, protocols
from jitgrad.frontend.callbacks import as_callback, with_callbacks
from jitgrad.frontend.purity import holds_objects, is_object
from jitgrad.tracer.containers import map_nested


def _as_array(value: Any) -> Any:
    """An object that NumPy would make an array of by its methods, as that array or a list of its items."""
    if not is_object(value) or callable(value) or isinstance(value, tuple):
        return value
    if (method := access.user_method(value, "__array__")) is not None:
        return method()
    is_sequence = isinstance(value, list) or protocols.is_sequence(value)
    return list(protocols.iterate(value)) if is_sequence and not hasattr(value, "keys") else value


def as_arrays_and_callbacks(
    args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Sequence[Any], dict[str, Any]]:
    """Under `args`, SciPy hands objects on to a callback as they are."""
    if not holds_objects((args, kwargs)):
        return tuple(map(as_callback, args)), {name: as_callback(x) for name, x in kwargs.items()}
    calls_back = any(
        callable(x) and not isinstance(x, type) and not hasattr(x, "__array__") for x in args[:1]
    )

    def prepared(value: Any) -> Any:
        if callable(value) and (method := access.user_method(value, "__array__")) is not None:
            return method()
        if calls_back and type(value) is tuple:
            return value
        return with_callbacks(map_nested(_as_array, value) if holds_objects(value) else value)

    return tuple(map(prepared, args)), {name: prepared(x) for name, x in kwargs.items()}
