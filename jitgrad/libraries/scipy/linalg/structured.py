"""Matrices of special structure."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import linalg

from jitgrad.libraries.numpy.common import counting, fail_if, filled
from jitgrad.libraries.numpy.joins import rows_at
from jitgrad.libraries.scipy.common import refuse_unless
from jitgrad.tracer import asarray, implements


def _vector(x: Any) -> Any:
    x = np.atleast_1d(asarray(x))
    refuse_unless(x.ndim == 1, "a stack of vectors")
    return x


@implements(linalg.toeplitz)
def toeplitz(c: Any, r: Any = None) -> Any:
    c = _vector(c)
    r = c.conj() if r is None else _vector(r)
    places = counting(len(r)) - counting(len(c))[:, None] + len(c) - 1
    return rows_at(np.concatenate([c[::-1], r[1:]]), places)


@implements(linalg.hankel)
def hankel(c: Any, r: Any = None) -> Any:
    c = _vector(c)
    r = np.zeros_like(c) if r is None else _vector(r)
    return rows_at(np.concatenate([c, r[1:]]), counting(len(r)) + counting(len(c))[:, None])


@implements(linalg.circulant)
def circulant(c: Any) -> Any:
    c = _vector(c)
    return toeplitz(c, np.roll(c[::-1], 1))


@implements(linalg.leslie)
def leslie(f: Any, s: Any) -> Any:
    f, s = _vector(f), _vector(s)
    if not 0 < len(s) == len(f) - 1:
        raise ValueError("a Leslie matrix needs two or more fecundities, and one survival rate fewer")
    return np.concatenate([f[None], np.pad(np.diag(s), [(0, 0), (0, 1)])])


@implements(linalg.companion)
def companion(a: Any) -> Any:
    if len(a := _vector(a)) < 2:
        raise ValueError("a companion matrix needs two or more coefficients")
    fail_if(a[0] == 0, ValueError, "The first coefficient of `a` must not be zero.")
    first = -a[None, 1:] / a[0]
    return np.concatenate([first, np.eye(len(a) - 2, len(a) - 1, dtype=first.dtype)])


@implements(linalg.block_diag)
def block_diag(*arrs: Any) -> Any:
    blocks = [np.atleast_2d(asarray(x)) for x in arrs or ([],)]
    corners = np.cumsum([(0, 0), *(x.shape[-2:] for x in blocks)], axis=0).tolist()
    batch = np.broadcast_shapes(*(x.shape[:-2] for x in blocks))
    whole = filled((*batch, *corners[-1]), 0, np.result_type(*(x.dtype for x in blocks)))
    for block, (top, left), (bottom, right) in zip(blocks, corners, corners[1:], strict=False):
        whole[..., top:bottom, left:right] = block
    return whole


@implements(linalg.khatri_rao)
def khatri_rao(a: Any, b: Any) -> Any:
    a, b = asarray(a), asarray(b)
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[1]:
        raise ValueError("khatri_rao takes two matrices of equal width")
    return (a[:, None] * b).reshape(len(a) * len(b), a.shape[1])
