"""The core transformations. Each is also a decorator, bare or with options."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from jitgrad.derivatives.gradient import Gradient
from jitgrad.derivatives.varying import positions_of
from jitgrad.runtime.compiled import Compiled, Transformation
from jitgrad.signatures import keeps_parameters, keeps_signature, returns_a_pair

Function = Callable[..., Any]


def transform(function: Function | None, transformation: Transformation | None, device: str | None) -> Any:
    if function is None:
        return functools.partial(Compiled, transformation=transformation, device=device)
    return Compiled(function, transformation, device)


@keeps_signature
def jit(f: Function | None = None, *, device: str | None = None) -> Any:
    """Compile `f`. The result behaves as `f` does, on the device that its arrays are on.

    With `device="cuda"` it runs on the GPU, but takes and returns NumPy arrays.
    """
    return transform(f, None, device)


@keeps_parameters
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
    return transform(f, Gradient(positions_of(argnums), has_aux, with_value=False), device)


@returns_a_pair
def value_and_grad(
    f: Function | None = None,
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    *,
    device: str | None = None,
) -> Any:
    """Like `grad`, but the result is `(loss, gradient)`, or `((loss, aux), gradient)` with `has_aux`."""
    return transform(f, Gradient(positions_of(argnums), has_aux, with_value=True), device)
