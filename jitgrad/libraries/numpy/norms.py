"""Vector and matrix norms. Each has the slope zero where it is zero."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitgrad.ir.edges import norm_root
from jitgrad.ir.powers import norm_power
from jitgrad.libraries.numpy.common import apply, as_inexact, axes_of, with_kept_axes
from jitgrad.libraries.numpy.linalg import inv, matrices, slogdet, svdvals
from jitgrad.libraries.numpy.reductions import squared_modulus
from jitgrad.tracer import asarray, concrete, implements


def _vector_norm(x: Any, order: Any, axes: tuple[int, ...]) -> Any:
    if isinstance(order, str):
        raise ValueError(f"there is no norm of order '{order}' for vectors")
    if order is None or order == 2:
        return apply(norm_root, squared_modulus(x).sum(axes))
    size = abs(x)
    if order == np.inf:
        return size.max(axes, initial=None if x.size else 0)
    if order == -np.inf:
        return size.min(axes)
    if order == 0:
        return (x != 0).sum(axes, size.dtype)
    if order == 1:
        return size.sum(axes)
    order = asarray(order, size.dtype)
    return apply(norm_power, (size**order).sum(axes), 1 / order)


def _matrix_norm(x: Any, order: Any) -> Any:
    if order in (None, "fro", "f"):
        return _vector_norm(x, 2, (-2, -1))
    if order == "nuc":
        return svdvals(x).sum(-1)
    if isinstance(order, str) or abs(order) not in (1, 2, np.inf):
        raise ValueError("a matrix has no norm of this order")
    sizes = svdvals(x) if abs(order) == 2 else abs(x).sum(-2 if abs(order) == 1 else -1)
    return sizes.max(-1, initial=None if x.size else 0) if order > 0 else sizes.min(-1)


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = as_inexact(x)
    axes = axes_of(axis, x.ndim)
    if len(axes) == 1 or (axis is None and ord is None):
        result = _vector_norm(x, ord, axes)
    elif len(axes) == 2:
        result = _matrix_norm(np.moveaxis(x, axes, (-2, -1)), concrete(ord))
    else:
        raise ValueError("a norm of a given order is taken over one axis or two")
    return with_kept_axes(result, x.shape, axes, keepdims)


@implements(np.linalg.vector_norm)
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    x = as_inexact(x)
    axes = axes_of(axis, x.ndim)
    return with_kept_axes(_vector_norm(x, ord, axes), x.shape, axes, keepdims)


@implements(np.linalg.cond)
def cond(x: Any, p: Any = None) -> Any:
    x, p = matrices(x), concrete(p)
    if 0 in x.shape[-2:]:
        raise np.linalg.LinAlgError("an empty matrix has no condition number")
    if p in (None, 2, -2):
        s = svdvals(x)
        ratio = s.min(-1) / s.max(-1) if p == -2 else s.max(-1) / s.min(-1)
    else:
        regular = slogdet(x).sign != 0
        inverse = inv(np.where(regular[..., None, None], x, np.eye(x.shape[-1], dtype=x.dtype)))
        ratio = np.where(regular, _matrix_norm(x, p) * _matrix_norm(inverse, p), np.inf)
    return np.where(np.isnan(ratio) & ~np.isnan(x).any((-2, -1)), np.inf, ratio)[()]
