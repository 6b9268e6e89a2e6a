"""A named holder for a parameter."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from jitgrad.frontend.access import get_attribute
from jitgrad.guards.dlpack import shared_array
from jitgrad.ir.arithmetic import stop_gradient
from jitgrad.tracer import Tracer, as_node, asarray
from jitgrad.tracer.kinds import is_cupy_array
from jitgrad.tracer.stand_in import ArrayStandIn
from jitgrad.tracer.trace import is_tracing


class Variable(ArrayStandIn, NDArrayOperatorsMixin):
    """An array that says whether it is to be trained. It works wherever its `value` would.

    The gradient with respect to it is a plain array, which is zero unless it is `trainable`.
    """

    value: Any

    def __init__(self, value: Any, trainable: bool = True) -> None:
        if isinstance(value, Variable):
            value = value.value
        value = shared_array(value)
        self.value = value if isinstance(value, Tracer) or is_cupy_array(value) else np.asarray(value)
        self.trainable = trainable

    def current(self) -> Any:
        """Its value, as the running code should see it."""
        if not is_tracing():
            return self.value
        value = asarray(get_attribute(self, "value"))
        return value if get_attribute(self, "trainable") else Tracer(stop_gradient(value.node))

    traced_array = current

    def holding(self, values: Tracer) -> Variable:
        return Variable(values, get_attribute(self, "trainable"))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.current(), dtype, copy=copy)

    def ufunc_call(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Any:
        result = super().ufunc_call(ufunc, method, *inputs, **options)
        return self if any(x is self for x in options.get("out", ())) and ufunc.nout == 1 else result

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "value":
            raise AttributeError(f"'Variable' object has no attribute '{name}'")
        return getattr(self.current(), name)

    def __getitem__(self, key: Any) -> Any:
        return self.current()[key]

    def __setitem__(self, key: Any, values: Any) -> None:
        array = get_attribute(self, "value") if is_tracing() else self.value
        array[key] = values

    def __len__(self) -> int:
        return len(self.current())

    def __iter__(self) -> Iterator[Any]:
        return iter(self.current())

    def __bool__(self) -> bool:
        return bool(self.current())

    def __float__(self) -> float:
        return float(self.current())

    def __repr__(self) -> str:
        return f"Variable({self.value!r}, trainable={self.trainable})"


def as_operand(x: Any) -> Any:
    """Anything array-like as a node while tracing, and otherwise as an array on the device where it is."""
    if is_tracing():
        return as_node(x)
    x = x.value if isinstance(x, Variable) else x
    return x if is_cupy_array(x) else np.asarray(x)
