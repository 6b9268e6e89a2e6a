"""Extending an array past its edges, and sliding a kernel over it: for `signal` and `ndimage`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jitgrad.ir.arithmetic import is_all
from jitgrad.ir.linear_indices import MOST_SHIFTS
from jitgrad.libraries.numpy.calculus import sliding_products
from jitgrad.tracer import asarray

_PADDING = {
    "reflect": "symmetric",
    "grid-mirror": "symmetric",
    "mirror": "reflect",
    "nearest": "edge",
    "wrap": "wrap",
    "grid-wrap": "wrap",
}


def extended(x: Any, widths: Sequence[tuple[int, int]], mode: str = "constant", fill: Any = 0) -> Any:
    """`x` with so many elements before and after each axis, by a boundary mode of `ndimage`."""
    if mode in ("constant", "grid-constant"):
        return np.pad(x, widths, constant_values=fill)
    if mode not in _PADDING:
        raise RuntimeError(f"there is no mode {mode!r} for the edges")
    return np.pad(x, widths, _PADDING[mode])  # type: ignore[call-overload]


def slide(x: Any, kernel: Any) -> Any:
    """The sum of `kernel` times each window of `x` that lies wholly inside it."""
    kernel = asarray(kernel)
    if kernel.size > MOST_SHIFTS:
        if x.ndim == 1:
            return sliding_products(x, kernel, 0, 0)
        terms = sliding_window_view(x, kernel.shape) * kernel
        return terms.sum(tuple(range(x.ndim, terms.ndim)), terms.dtype)
    counts = [n - k + 1 for n, k in zip(x.shape, kernel.shape, strict=True)]
    taps = [at for at in np.ndindex(kernel.shape) if not is_all(kernel[at].node, 0)] or [(0,) * x.ndim]
    shifted = (x[tuple(slice(k, k + n) for k, n in zip(at, counts, strict=True))] * kernel[at] for at in taps)
    return functools.reduce(operator.add, shifted)


def along_axis(vector: Any, axis: int, ndim: int) -> Any:
    """A vector as a kernel that lies along one axis."""
    return asarray(vector).reshape([-1 if a == axis else 1 for a in range(ndim)])


def on_axis(widths: tuple[int, int], axis: int, ndim: int) -> list[tuple[int, int]]:
    return [widths if a == axis else (0, 0) for a in range(ndim)]
