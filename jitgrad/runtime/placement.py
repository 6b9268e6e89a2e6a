"""Which device a call runs on, and how its arrays get there and back."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jitgrad.guards.externals import Input
from jitgrad.ir.extents import strides_like
from jitgrad.ir.node import Node, native
from jitgrad.runtime.programs import Strides
from jitgrad.support.threads import imported
from jitgrad.tracer.kinds import beside, is_cupy_array

DEVICES = ("cpu", "cuda")


def _cupy() -> Any:
    return imported("jitgrad.backends.cuda.device").require_cupy()


def _is_ready(array: Any) -> bool:
    """Whether generated code can read a NumPy array where it is."""
    whole_steps = all(stride % array.itemsize == 0 for stride in array.strides)
    return type(array) is np.ndarray and array.dtype.isnative and array.flags.aligned and whole_steps


def _make_ready(array: Any) -> Any:
    array = np.asarray(array)
    return array if _is_ready(array) else np.array(array, native(array.dtype), order="C")


def _upload(array: Any, model: Any = None) -> Any:
    """`array` on the GPU of `model`, or else on the current one."""
    array = _make_ready(array)
    if not array.ndim:
        return array[()]
    array = np.ascontiguousarray(array)
    return sys.modules["cupy"].asarray(array) if model is None else beside(model, array)


def _download(outputs: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(output.get()[()] for output in outputs)


def _unchanged(value: Any) -> Any:
    return value


class Placement:
    """`movers` hold, for each input, what must be done to it before the program gets it, if anything."""

    def __init__(self, inputs: Sequence[Input], requested: str | None) -> None:
        models = [x for x in inputs if is_cupy_array(x.value)]
        self.model = models[:1]  # the input, if any, to whose GPU the NumPy arrays follow
        has_cupy = bool(models)
        if has_cupy and requested == "cpu":
            raise ValueError('device="cpu" was given CuPy arrays. Leave `device` out, or pass NumPy arrays')
        self.device = "cuda" if has_cupy or requested == "cuda" else "cpu"
        self.processor = self.device  # with the number of a GPU
        if self.device == "cuda":
            current = _cupy().cuda.runtime.getDevice()
            self.processor += f":{models[0].value.device.id if models else current}"
        self.movers = [self._mover(x.value) for x in inputs]
        self.fetch = _download if self.device == "cuda" and not has_cupy else None
        self.as_array: Callable[[Any], Any] = _unchanged if has_cupy else np.asarray

    def _mover(self, value: Any) -> Callable[..., Any] | None:
        if not isinstance(value, np.ndarray):
            return None
        if self.device == "cuda":
            return _upload
        return None if _is_ready(value) else _make_ready

    def move(self, inputs: Sequence[Input]) -> list[Any]:
        model = [x.value for x in self.model]
        return [
            mover(x.value, *model) if mover else x.value for mover, x in zip(self.movers, inputs, strict=True)
        ]

    def from_host(self, outputs: Sequence[Any]) -> tuple[Any, ...]:
        """The interpreter's values as the caller's own arrays."""
        copies = [np.array(output, order="C") for output in outputs]
        return tuple(beside(self.model[0].value, x) if self.model else x[()] for x in copies)


def strides_of(values: Sequence[Any], binders: Sequence[Node]) -> Strides:
    return tuple(
        strides_like(binder.shape, x.shape, [stride // x.itemsize for stride in x.strides])
        if binder.shape
        else ()
        for x, binder in zip(values, binders, strict=True)
    )
