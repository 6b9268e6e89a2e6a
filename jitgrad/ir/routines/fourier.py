"""Discrete Fourier transforms, unnormalised in both directions so that any scale fuses."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jitgrad.ir.arithmetic import cast, equal, select
from jitgrad.ir.complex import conjugate, real
from jitgrad.ir.library import Routine, Site, call, feeds_along, reach_along
from jitgrad.ir.node import Node
from jitgrad.ir.views import positions


def _run_fft(xp: Any, out: Sequence[Any], x: Any, *, axes: tuple[int, ...], inverse: bool) -> None:
    if xp is np and len(axes) == 1:  # `fftn` takes longer over its arguments than over a short transform
        (np.fft.ifft if inverse else np.fft.fft)(x, None, *axes, "forward" if inverse else None, out[0])
    else:
        out[0][...] = xp.fft.ifftn(x, axes=axes, norm="forward") if inverse else xp.fft.fftn(x, axes=axes)


def _run_rfft(xp: Any, out: Sequence[Any], x: Any, *, axes: tuple[int]) -> None:
    out[0][...] = xp.fft.rfft(x, axis=axes[0])


def _run_irfft(xp: Any, out: Sequence[Any], x: Any, *, axes: tuple[int]) -> None:
    out[0][...] = xp.fft.irfft(x, out[0].shape[axes[0]], axis=axes[0], norm="forward")


def _unpaired(spectrum: Node, axis: int, length: int) -> Node:
    """Where a half spectrum holds a frequency that is its own mirror image."""
    frequency = positions(spectrum.shape, axis % spectrum.ndim)
    return equal(frequency, 0) | equal(2 * frequency, length)


def _transpose_rfft(site: Site, cotangent: Node) -> Node:
    (axis,) = site.options["axes"]
    length, mirrored = site.operands[0].shape[axis], conjugate(cotangent)
    return irfft(select(_unpaired(cotangent, axis, length), mirrored, 0.5 * mirrored), axis, length)


def _transpose_irfft(site: Site, cotangent: Node) -> Node:
    (axis,) = site.options["axes"]
    mirrored = conjugate(rfft(cotangent, axis))
    return select(_unpaired(mirrored, axis, cotangent.shape[axis]), mirrored, 2 * mirrored)


def _reach(site: Site, live: Node) -> Node:
    return reach_along(site, live, site.options["axes"])


def _feeds(site: Site, live: Node) -> Node:
    return feeds_along(site, live, site.options["axes"])


FFT = Routine(
    "fft",
    _run_fft,
    transpose=lambda site, g: fft(g, **site.options),
    reach=_reach,
    feeds=_feeds,
    batching="stacked",
)
RFFT = Routine("rfft", _run_rfft, transpose=_transpose_rfft, reach=_reach, feeds=_feeds, batching="stacked")
IRFFT = Routine(
    "irfft", _run_irfft, transpose=_transpose_irfft, reach=_reach, feeds=_feeds, batching="stacked"
)


def _from_end(x: Node, axes: Iterable[int]) -> tuple[int, ...]:
    return tuple(axis % x.ndim - x.ndim for axis in axes)


def _resized(x: Node, axis: int, length: int) -> tuple[int, ...]:
    return tuple(length if a == axis % x.ndim else extent for a, extent in enumerate(x.shape))


def fft(x: Node, axes: Iterable[int], *, inverse: bool = False) -> Node:
    """The transform of a complex array along distinct `axes`."""
    return call(FFT, [x], [(x.shape, x.dtype)], axes=_from_end(x, axes), inverse=inverse)[0]


def rfft(x: Node, axis: int) -> Node:
    """The non-negative frequencies of a real array."""
    spectrum = _resized(x, axis, x.shape[axis] // 2 + 1), np.result_type(x.dtype, np.complex64)
    return call(RFFT, [x], [spectrum], axes=_from_end(x, [axis]))[0]


def irfft(x: Node, axis: int, length: int) -> Node:
    """The real array of this `length` that has these `length // 2 + 1` non-negative frequencies."""
    # NumPy ignores the imaginary part of an unpaired frequency; cuFFT requires it to be zero.
    x = select(_unpaired(x, axis, length), cast(real(x), x.dtype), x)
    return call(IRFFT, [x], [(_resized(x, axis, length), real(x).dtype)], axes=_from_end(x, [axis]))[0]
