"""The operands of a numerical library's function, as the arrays and callbacks that it would take them for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from jitgrad.frontend import access, protocols
from jitgrad.frontend.callbacks import as_callback, with_callbacks
from jitgrad.frontend.purity import holds_objects, is_object
from jitgrad.tracer.containers import is_among, map_nested, nested_leaves
from jitgrad.tracer.convert import is_traced
from jitgrad.tracer.trace import callee

_ARRANGING = (
    np.array, np.asarray, np.asanyarray, np.atleast_1d, np.atleast_2d, np.broadcast_arrays, np.broadcast_to,
    np.ndim, np.shape, np.size, np.iterable, np.concatenate, np.append, np.tile, np.repeat, np.ravel,
)  # fmt: skip
# What those would ask an object for, besides what makes it an array.
_ASKED = (
    "__array__", "__array_interface__", "__array_struct__", "__iter__", "__getitem__", "__float__", "__int__",
    "__index__", "__complex__", "__bool__", "shape", "ndim", "size", "dtype", "repeat",
)  # fmt: skip


def _as_array(value: Any) -> Any:
    """An object that NumPy would make an array of by its methods, as that array or a list of its items."""
    if not is_object(value) or callable(value) or isinstance(value, tuple):
        return value
    if (method := access.user_method(value, "__array__")) is not None:
        return method()
    is_sequence = isinstance(value, list) or protocols.is_sequence(value)
    return list(protocols.iterate(value)) if is_sequence and not hasattr(value, "keys") else value


def only_arranges(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Whether it would at most put the objects among its operands into an array, with no look at them."""
    if not is_among(function, _ARRANGING) and not (
        isinstance(function, type) and issubclass(function, np.number)
    ):
        return False
    if not holds_objects((args, kwargs)) or is_traced(args, kwargs):
        return False
    leaves = nested_leaves(list(map_nested(_listed_objects, (args, kwargs))))
    objects = [x for x in leaves if is_object(x)]
    return bool(objects) and all(
        protocols.is_element(x) and not any(callee(hasattr)(x, name) for name in _ASKED) for x in objects
    )


def _listed_objects(value: Any) -> Any:
    return value.tolist() if type(value) is np.ndarray and value.dtype == object else value


def as_arrays_and_callbacks(
    function: Any, args: Sequence[Any], kwargs: dict[str, Any]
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
        if is_among(function, _ARRANGING):  # an object that can be called is just an element here
            return map_nested(_as_array, value)
        if calls_back and type(value) is tuple:
            return value
        return with_callbacks(map_nested(_as_array, value) if holds_objects(value) else value)

    return tuple(map(prepared, args)), {name: prepared(x) for name, x in kwargs.items()}
