"""Objects that give one array units or labels, taken apart so that other numbers can go in its place."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

from jitgrad.frontend import access
from jitgrad.frontend.stdlib.copying import attributes
from jitgrad.support.threads import ignoring_warnings
from jitgrad.tracer.array import Tracer
from jitgrad.tracer.convert import as_node
from jitgrad.tracer.instances import is_plain_instance
from jitgrad.tracer.kinds import is_user_class
from jitgrad.tracer.stand_in import ArrayStandIn
from jitgrad.tracer.trace import callee

_DEPTH = 3  # of the attributes within attributes, among which the array is looked for


class Labelled(ArrayStandIn):
    def __init__(self, values: Tracer, label: Callable[[Tracer], Any]) -> None:
        self._values, self._label = values, label

    def traced_array(self) -> Tracer:
        return self._values

    def holding(self, values: Tracer) -> Any:
        return self._label(values)


@functools.singledispatch
def labelled(value: Any) -> Any:
    """A `Labelled` for an object that takes NumPy's ufuncs for an array that it holds; or else `value`."""
    if not is_user_class(type(value)) or not access.user_method(value, "__array_ufunc__"):
        return value
    if (convert := access.user_method(value, "__array__")) is None:
        return value
    with ignoring_warnings():  # that the units are stripped
        numbers = convert()
    holders: list[tuple[list[str], Any]] = [([], value)]
    for path, holder in holders:
        state = attributes(holder) if is_plain_instance(holder) and len(path) < _DEPTH else {}
        floats = {name: x for name, x in state.items() if isinstance(x, Tracer) and x.dtype.kind in "fc"}
        for name, array in floats.items():  # a second one might have been computed from the first
            is_all = len(floats) == 1 and array.node is as_node(numbers)
            return Labelled(array, functools.partial(_copy_with, value, [*path, name])) if is_all else value
        holders += [([*path, name], x) for name, x in state.items() if is_user_class(type(x))]
    return value


def _copy_with(holder: Any, path: Sequence[str], values: Tracer) -> Any:
    if not path:
        return values
    if (duplicate := callee(copy.copy)(holder)) is holder:
        raise TypeError(f"cannot differentiate with respect to a {type(holder).__name__}, which has no copy")
    access.store_attribute(duplicate, path[0], _copy_with(attributes(holder)[path[0]], path[1:], values))
    return duplicate
