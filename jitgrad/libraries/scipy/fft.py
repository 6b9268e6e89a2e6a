"""`scipy.fft`. `overwrite_x` and `workers` change only how SciPy computes, so any value is accepted."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import fft

from jitgrad.libraries.numpy.common import as_inexact, axes_of, counting
from jitgrad.libraries.scipy.common import refuse_unless
from jitgrad.tracer import asarray, concrete, from_source, implements


def _along_one(transform: Callable[..., Any]) -> Callable[..., Any]:
    def along_one(
        x: Any,
        n: Any = None,
        axis: Any = -1,
        norm: Any = None,
        overwrite_x: bool = False,
        workers: Any = None,
    ) -> Any:
        return transform(asarray(x), n, axis, norm)

    return along_one


def _along_many(transform: Callable[..., Any], usual_axes: Any) -> Callable[..., Any]:
    def along_many(
        x: Any,
        s: Any = None,
        axes: Any = usual_axes,
        norm: Any = None,
        overwrite_x: bool = False,
        workers: Any = None,
    ) -> Any:
        s, axes = (None if given is None else np.atleast_1d(concrete(given)).tolist() for given in (s, axes))
        return transform(asarray(x), s, axes, norm)

    return along_many


for _name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    implements(getattr(fft, _name))(_along_one(getattr(np.fft, _name)))
for _name in ("fft", "ifft", "rfft", "irfft"):
    implements(getattr(fft, f"{_name}2"))(_along_many(getattr(np.fft, f"{_name}2"), (-2, -1)))
    implements(getattr(fft, f"{_name}n"))(_along_many(getattr(np.fft, f"{_name}n"), None))


def _waves(x: Any, is_sine: bool, kind: int, norm: str) -> Any:
    """A cosine or sine transform along the last axis: twice the sum of `x[j] * wave((j + a) * (k + b))`.

    The offsets become phases before and after one Fourier transform of twice the period.
    """
    count = x.shape[-1]
    whole = float(is_sine)
    a, b = {1: (whole, whole), 2: (0.5, whole), 3: (whole, 0.5), 4: (0.5, 0.5)}[kind]
    period = count
    if kind == 1:
        period += 1 if is_sine else -1
    if period < 1:
        raise ValueError("the transform needs more points")
    steps = counting(count)

    def on_mirror(offset: float) -> Any:
        """Where a sample is its own mirror image, and so counts half."""
        return (steps + offset == 0) | (steps + offset == period)

    root, turn = math.sqrt(0.5), -1j * np.pi / period
    weights = np.where(on_mirror(a), root if norm == "ortho" else 0.5, 1) * np.exp(turn * b * steps)
    spectrum = np.fft.fft(x * weights, 2 * period)[..., :count] * np.exp(turn * a * (steps + b))
    y = 2 * (-spectrum.imag if is_sine else spectrum.real)
    if norm == "ortho":
        y = y * np.where(on_mirror(b), root, 1) / math.sqrt(2 * period)
    return (y / (2 * period) if norm == "forward" else y).astype(x.dtype)


def _real_transforms(is_sine: bool, is_inverse: bool) -> tuple[Callable[..., Any], Callable[..., Any]]:
    def along_one(
        x: Any,
        type: int = 2,
        n: Any = None,
        axis: Any = -1,
        norm: Any = None,
        overwrite_x: bool = False,
        workers: Any = None,
    ) -> Any:
        if type not in (1, 2, 3, 4) or norm not in (None, "backward", "ortho", "forward"):
            raise ValueError(f"Invalid type {type} or norm {norm!r}")
        x, norm = np.moveaxis(as_inexact(x), axis, -1), norm or "backward"
        refuse_unless(x.dtype.kind == "f", "a complex argument")
        if n is not None:
            if n < 1:
                raise ValueError(f"a transform needs at least one point (here {n})")
            x = np.pad(x[..., :n], [(0, 0)] * (x.ndim - 1) + [(0, max(n - x.shape[-1], 0))])
        if is_inverse:
            type = {2: 3, 3: 2}.get(type, type)
            norm = {"backward": "forward", "forward": "backward"}.get(norm, norm)
        return np.moveaxis(_waves(x, is_sine, type, norm), -1, axis)

    def along_many(
        x: Any,
        type: int = 2,
        s: Any = None,
        axes: Any = None,
        norm: Any = None,
        overwrite_x: bool = False,
        workers: Any = None,
    ) -> Any:
        x, s = as_inexact(x), None if s is None else np.atleast_1d(concrete(s)).tolist()
        axes = axes_of(tuple(range(-len(s), 0)) if axes is None and s is not None else axes, x.ndim)
        for axis, n in zip(axes, s or [-1] * len(axes), strict=True):
            x = along_one(x, type, None if n == -1 else n, axis, norm)
        return x

    return along_one, along_many


for _name in ("dct", "idct", "dst", "idst"):
    _one, _many = _real_transforms(_name.endswith("st"), _name.startswith("i"))
    implements(getattr(fft, _name))(_one)
    implements(getattr(fft, f"{_name}n"))(_many)


from_source(fft, "fftshift ifftshift fftfreq rfftfreq")
