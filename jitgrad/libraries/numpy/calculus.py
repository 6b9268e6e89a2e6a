"""Differences, integrals, interpolation and convolution."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jitgrad.ir.extents import typical
from jitgrad.ir.indexing import gather
from jitgrad.libraries.numpy.common import (
    MISSING,
    along,
    axis_of,
    counting,
    fail_if,
    filled,
    trailing,
    with_extent,
)
from jitgrad.tracer import Tracer, as_node, asarray, implements
from jitgrad.tracer.trace import current_trace

# Up to this many taps, a convolution is a sum of shifted slices, whose adjoint needs no scatter.
_MOST_TAPS = 32
_BLOCK = 64


@implements(np.diff)
def diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = MISSING, append: Any = MISSING) -> Any:
    if n == 0:
        return a
    if n < 0:
        raise ValueError(f"the order of a difference cannot be negative, and is {int(n)}")
    a = asarray(a)
    if not a.ndim:
        raise ValueError("a 0-d array has no differences")
    axis = axis_of(axis, a.ndim)
    edge = with_extent(a.shape, axis, 1)
    pieces = [asarray(x) for x in (prepend, a, append) if x is not MISSING]
    a = np.concatenate([x if x.ndim else np.broadcast_to(x, edge) for x in pieces], axis)
    for _ in range(n):
        after, before = a[along(a.ndim, axis, slice(1, None))], a[along(a.ndim, axis, slice(-1))]
        a = after != before if a.dtype.kind == "b" else after - before
    return a


@implements(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    y = asarray(y)
    axis = axis_of(axis, y.ndim)
    if x is not None:
        dx = trailing(diff(x), y.ndim - axis - 1) if asarray(x).ndim == 1 else diff(x, axis=axis - y.ndim)
    return (dx * (y[along(y.ndim, axis, slice(1, None))] + y[along(y.ndim, axis, slice(-1))]) / 2.0).sum(axis)


def _periodic(xp: Any, fp: Any, period: Any) -> tuple[Any, Any]:
    """One period of the table, with a neighbour from the next on each side."""
    order = np.argsort(xp % period)
    xp, fp = (xp % period)[order], fp[order]
    return np.concatenate([xp[-1:] - period, xp, xp[:1] + period]), np.concatenate([fp[-1:], fp, fp[:1]])


@implements(np.interp)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    x, xp = (asarray(points).astype(float, casting="same_kind") for points in (x, xp))
    fp = asarray(fp, complex if asarray(fp).dtype.kind == "c" else float)
    if xp.ndim != 1 or xp.shape != fp.shape:
        raise ValueError(
            f"fp and xp must be vectors of the same length, not of shapes {fp.shape}, {xp.shape}"
        )
    if not xp.size:
        raise ValueError("array of sample points is empty")
    if period is not None:
        fail_if(asarray(period) == 0, ValueError, "the period cannot be zero")
        x, left, right = x % abs(period), None, None
        xp, fp = _periodic(xp, fp, abs(period))
    inside = fp[0]
    if xp.size > 1:
        knot = np.maximum(np.searchsorted(xp, x, "right") - 1, 0)
        start, level = xp.take(knot, mode="clip"), fp.take(knot, mode="clip")
        inside = level + (diff(fp) / diff(xp)).take(knot, mode="clip") * (x - start)
        # Beside an infinite value or a repeated knot the slope is not finite, but the value may be known.
        known = (x == start) | (np.isinf(level) & (level == fp.take(knot + 1, mode="clip")))
        inside = np.where(np.isnan(inside) & known & ~np.isnan(x), level, inside)
    inside = np.where(x > xp[-1], fp[-1] if right is None else right, inside)
    return np.where(x < xp[0], fp[0] if left is None else left, inside)[()]


def _blocked_products(signal: Any, taps: Any) -> Any:
    """The products with all windows, a block of them at a time, as one product with a banded matrix."""
    count = signal.size - taps.size + 1
    along_row = counting(taps.size + _BLOCK - 1)
    places = _BLOCK * counting(-(-count // _BLOCK))[:, None] + along_row
    rows, band = (  # a gather gives zero past the ends
        Tracer(gather(x.node, [index.node]))
        for x, index in ((signal, places), (taps, along_row[:, None] - counting(_BLOCK)))
    )
    return np.matmul(rows, band).ravel()[:count]


def _suits_blocks(signal: Any, taps: Any) -> bool:
    """The zeros of the band must not meet an infinity or a NaN."""
    if typical(signal.size) < taps.size + 8 * _BLOCK or np.result_type(signal, taps).kind not in "fc":
        return False
    return not current_trace().rarely(as_node(~(np.isfinite(signal).all() & np.isfinite(taps).all())))


def sliding_products(signal: Any, taps: Any, before: int, after: int) -> Any:
    """The product of `taps` with each window of `signal`, overhanging its ends by so many places."""
    padded = np.pad(signal, (before, after))
    present = np.pad(filled(signal.shape, True, bool), (before, after))
    count = padded.size - taps.size + 1
    # The padding is masked, not multiplied, so that an infinite tap spoils only what it does in NumPy.
    if taps.size > _MOST_TAPS:
        if _suits_blocks(padded, taps):
            return _blocked_products(padded, taps)
        terms = sliding_window_view(padded, taps.size) * taps
        is_counted = sliding_window_view(present, taps.size) if before or after else True
        return terms.sum(1, terms.dtype, where=is_counted)
    zero = np.result_type(signal, taps).type(0)
    shifted = (
        np.where(present[k : k + count], padded[k : k + count] * tap, zero) for k, tap in enumerate(taps)
    )
    return functools.reduce(operator.add, shifted)


def _operands(a: Any, v: Any, mode: Any) -> tuple[Any, Any]:
    a, v = np.atleast_1d(asarray(a), asarray(v))
    if a.ndim > 1 or v.ndim > 1 or not a.size or not v.size:
        raise ValueError(f"the arguments must be non-empty vectors, but have shapes {a.shape} and {v.shape}")
    if mode not in ("valid", "same", "full"):
        raise ValueError(f"mode must be one of 'valid', 'same', or 'full' (got {mode!r})")
    return a, v


def _overhang(taps: int, mode: str) -> tuple[int, int]:
    return {"valid": (0, 0), "same": (taps // 2, (taps - 1) // 2), "full": (taps - 1, taps - 1)}[mode]


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    signal, taps = sorted(_operands(a, v, mode), key=lambda x: x.size, reverse=True)
    return sliding_products(signal, taps[::-1], *_overhang(taps.size, mode))


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    a, v = _operands(a, v, mode)
    if a.size < v.size:
        return sliding_products(v.conj(), a, *_overhang(a.size, mode))[::-1].copy()
    return sliding_products(a, v.conj(), *_overhang(v.size, mode))
