"""The core transformations. Each is also a decorator, bare or with options."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from jitgrad.gradient import Gradient
from jitgrad.runtime.compiled import Compiled, Transformation

Function = Callable[..., Any]


def _transform(function: Function | None, transformation: Transformation | None, device: str | None) -> Any:
    if function is None:
        return functools.partial(Compiled, transformation=transformation, device=device)
    return Compiled(function, transformation, device)


def _positions(argnums: int | Sequence[int]) -> int | tuple[int, ...]:
    return tuple(map(operator.index, argnums)) if isinstance(argnums, Sequence) else operator.index(argnums)


def jit(f: Function | None = None, *, device: str | None = None) -> Any:
    """Compile `f`. The result behaves as `f` does, on the device that its arrays are on.

    With `device="cuda"` it runs on the GPU, but takes and returns NumPy arrays.
    """
    return _transform(f, None, device)


def grad(
    f: Function | None = None,
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    *,
    device: str | None = None,
) -> Any:
    """The compiled gradient of `f`, which returns a real scalar.

    The gradient has the structure of argument `argnums`, or is a tuple if `argnums` is a sequence.
    With `has_aux`, `f` returns `(loss, aux)` and the result is `(gradient, aux)`.
    """
    return _transform(f, Gradient(_positions(argnums), has_aux, with_value=False), device)


def value_and_grad(
    f: Function | None = None,
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    *,
    device: str | None = None,
) -> Any:
    """Like `grad`, but the result is `(loss, gradient)`, or `((loss, aux), gradient)` with `has_aux`."""
    return _transform(f, Gradient(_positions(argnums), has_aux, with_value=True), device)
