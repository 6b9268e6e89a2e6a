"""Triangles and diagonal matrices."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from jitgrad.libraries.numpy.common import counting, filled
from jitgrad.libraries.numpy.joins import concatenate
from jitgrad.tracer import asarray, implements


def diagonal_offsets(height: int, width: int) -> Any:
    """The `k` of the diagonal on which each element of a matrix lies."""
    return counting(width) - counting(height)[:, None]


def _last_offsets(m: Any) -> Any:
    return diagonal_offsets(*(m.shape[-2:] if m.ndim > 1 else m.shape * 2))


@implements(np.tril)
def tril(m: Any, k: Any = 0) -> Any:
    m = asarray(m)
    return np.where(_last_offsets(m) <= k, m, m.dtype.type(0))


@implements(np.triu)
def triu(m: Any, k: Any = 0) -> Any:
    m = asarray(m)
    return np.where(_last_offsets(m) >= k, m, m.dtype.type(0))


@implements(np.diag)
def diag(v: Any, k: Any = 0) -> Any:
    v, k = asarray(v), operator.index(k)
    if v.ndim == 2:
        return v.diagonal(k)
    if v.ndim != 1:
        raise ValueError("diag takes a vector or a matrix")
    padded = concatenate([v, filled((abs(k),), 0, v.dtype)])
    on_diagonal = diagonal_offsets(padded.size, padded.size) == k
    return np.where(on_diagonal, padded[:, None] if k >= 0 else padded, v.dtype.type(0))
