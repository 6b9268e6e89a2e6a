"""The transformations beyond `grad`. Each is also a decorator, bare or with options."""

from __future__ import annotations

import functools
import types
from collections.abc import Sequence
from typing import Any

from jitgrad.derivatives.jacobians import Hessian, Jacobian
from jitgrad.derivatives.mapping import Mapping
from jitgrad.derivatives.products import HessianVector, JacobianVector, VectorJacobian
from jitgrad.derivatives.sparse import SparseHessian, SparseJacobian
from jitgrad.derivatives.varying import Function, positions_of
from jitgrad.runtime.compiled import Compiled
from jitgrad.signatures import changes_parameters, keeps_parameters
from jitgrad.tracer.trace import is_tracing
from jitgrad.transforms import transform

_FUNCTIONS_KEPT = 32


class _Identity:
    """A key for any function. A bound method is a new object each time, and other callables may not hash."""

    __slots__ = ("_ids", "function")

    def __init__(self, function: Function) -> None:
        is_method = type(function) is types.MethodType
        self._ids = (id(function.__func__), id(function.__self__)) if is_method else id(function)  # type: ignore[attr-defined]
        self.function = function

    def __hash__(self) -> int:
        return hash(self._ids)

    def __eq__(self, other: Any) -> bool:
        return self._ids == other._ids


def _product(f: Function | None, is_reverse: bool, has_aux: bool, device: str | None) -> Any:
    return transform(f, VectorJacobian(has_aux, device) if is_reverse else JacobianVector(has_aux), device)


@functools.lru_cache(maxsize=_FUNCTIONS_KEPT)
def _kept(key: _Identity, is_reverse: bool, has_aux: bool, device: str | None) -> Compiled:
    return _product(key.function, is_reverse, has_aux, device)


def _compiled(f: Any, is_reverse: bool, has_aux: bool, device: str | None) -> Compiled:
    if not is_tracing():
        return _kept(_Identity(f), is_reverse, has_aux, device)
    return _product(f, is_reverse, has_aux, device)


def jvp(
    f: Function | None = None,
    primals: Sequence[Any] | None = None,
    tangents: Sequence[Any] | None = None,
    has_aux: bool = False,
    *,
    device: str | None = None,
) -> Any:
    """`(f(*primals), its derivative along tangents)`, followed by `aux` with `has_aux`.

    Given only `f`, it gives the compiled function of `(primals, tangents)`.
    """
    if primals is None and tangents is None:
        return _product(f, False, has_aux, device)
    return _compiled(f, False, has_aux, device)(primals, tangents)


def vjp(f: Function | None = None, *primals: Any, has_aux: bool = False, device: str | None = None) -> Any:
    """`(f(*primals), pullback)`, followed by `aux` with `has_aux`.

    `pullback(cotangent)` gives a tuple with the gradient in each of `primals`, from the values that this call
    saw. Given only `f`, `vjp` gives the compiled function of `*primals`.
    """
    if not primals:
        return _product(f, True, has_aux, device)
    return _compiled(f, True, has_aux, device)(*primals)


@keeps_parameters
def jacobian(
    f: Function | None = None,
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    *,
    sparse: bool = False,
    device: str | None = None,
) -> Any:
    """The compiled Jacobian of `f`, by forward or reverse mode, whichever takes fewer directions.

    It has the containers of the result, and in them those of argument `argnums`. Each array has the axes of
    that part of the result, and then those of that part of the argument.

    With `sparse`, each is a `scipy.sparse.csr_array` over those two parts, flattened, whose pattern holds at
    every point.
    """
    return transform(f, (SparseJacobian if sparse else Jacobian)(positions_of(argnums), has_aux), device)


@keeps_parameters
def hessian(
    f: Function | None = None,
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    *,
    sparse: bool = False,
    device: str | None = None,
) -> Any:
    """The compiled Jacobian of the Jacobian of `f`, which `sparse` makes a `scipy.sparse.csr_array`."""
    return transform(f, (SparseHessian if sparse else Hessian)(positions_of(argnums), has_aux), device)


@changes_parameters
def hvp(
    f: Function | None = None,
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    *,
    device: str | None = None,
) -> Any:
    """The compiled function `(x, v, *args)` that gives the Hessian of `f(x, *args)` times `v`.

    `v` and the result are like the gradient in `argnums`, which counts the arguments of `f`.
    """
    return transform(f, HessianVector(positions_of(argnums), has_aux), device)


@changes_parameters
def vmap(
    f: Function | None = None,
    in_axes: Any = 0,
    out_axes: Any = 0,
    *,
    axis_size: int | None = None,
    device: str | None = None,
) -> Any:
    """`f` applied along an axis of its arguments, with the results stacked, as one compiled program.

    `in_axes` is an axis, `None` for what is not mapped, or a tuple of these with one for each argument, which
    may in turn follow that argument's containers. `out_axes` is the same for the result. Arguments that are
    given by name are mapped along their first axis.
    """
    return transform(f, Mapping(in_axes, out_axes, axis_size), device)
