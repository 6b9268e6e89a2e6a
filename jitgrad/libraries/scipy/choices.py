"""Choices that have no gradient, such as which points are peaks, and that SciPy makes in each call."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from jitgrad.ir.library import Routine, call
from jitgrad.ir.node import BOOL, Shape
from jitgrad.ir.routines.host import host_routine
from jitgrad.libraries.numpy.common import fail_if
from jitgrad.libraries.scipy.common import held
from jitgrad.tracer import Tracer, Unsupported
from jitgrad.tracer.convert import carries_gradient


@functools.cache
def _routine(choose: Callable[..., Sequence[Any]], count: int) -> Routine:
    def compute(*operands: Any, **options: Any) -> list[Any]:
        try:
            return [*choose(*operands, **options), False]
        except (ValueError, RuntimeError):
            return [*[0] * count, True]

    return Routine(choose.__name__.lstrip("_"), host_routine(compute))


def chosen(
    choose: Callable[..., Sequence[Any]],
    operands: Sequence[Any],
    results: Sequence[tuple[Shape, Any]],
    failure: tuple[type[Exception], str],
    **options: Hashable,
) -> list[Any]:
    """`choose(*operands, **options)` on NumPy's arrays. If that fails, the call raises `failure`."""
    forms = [*((shape, np.dtype(dtype)) for shape, dtype in results), ((), BOOL)]
    *found, failed = call(_routine(choose, len(results)), [held(x).node for x in operands], forms, **options)
    fail_if(failed, *failure)
    return [Tracer(x) for x in found]


def only_for_gradients(*operands: Any) -> None:
    """Leave a call to SciPy, which can do more, unless a gradient must pass through it."""
    if not carries_gradient(operands):
        raise Unsupported("nothing that it is given has a gradient")
