"""`scipy.signal`: convolution and linear filters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import fft, signal

from jitgrad.ir.linear_indices import MOST_SHIFTS
from jitgrad.ir.routines.recursive_filter import recursive_filter
from jitgrad.libraries.numpy.common import apply, as_inexact, axes_of, axis_of, blank, counting, fail_if
from jitgrad.libraries.scipy.common import refuse_unless, sliced
from jitgrad.libraries.scipy.stencils import along_axis, extended, on_axis, slide
from jitgrad.tracer import asarray, implements

_BOUNDARIES = {"fill": "constant", "pad": "constant", "wrap": "wrap", "circular": "wrap"}
_BOUNDARIES |= {"symm": "reflect", "symmetric": "reflect"}


def _pair(in1: Any, in2: Any, mode: str) -> tuple[Any, Any]:
    a, b = asarray(in1), asarray(in2)
    if a.ndim != b.ndim:
        raise ValueError("the two signals differ in their number of axes")
    if mode not in ("full", "same", "valid"):
        raise ValueError("the modes of a convolution are full, same and valid")
    refuse_unless(a.size and b.size and a.ndim, "an empty or 0-d operand")
    dtype = np.result_type(a.dtype, b.dtype)
    return asarray(a, dtype), asarray(b, dtype)


def _larger_first(a: Any, b: Any, axes: Sequence[int]) -> tuple[Any, Any]:
    for first, second in ((a, b), (b, a)):
        if all(first.shape[axis] >= second.shape[axis] for axis in axes):
            return first, second
    raise ValueError("mode='valid' needs one signal to fit inside the other")


def _kept(mode: str, length: int, taps: int) -> slice:
    """The part of a full convolution that a mode keeps."""
    if mode == "same":
        return slice((taps - 1) // 2, (taps - 1) // 2 + length)
    return slice(0, length + taps - 1) if mode == "full" else slice(taps - 1, length)


def _direct(a: Any, b: Any, mode: str, boundary: str = "constant", fill: Any = 0) -> Any:
    if mode == "valid":
        a, b = _larger_first(a, b, range(a.ndim))
    parts = [_kept(mode, n, k) for n, k in zip(a.shape, b.shape, strict=True)]
    widths = [(k - 1 - part.start, part.stop - n) for part, n, k in zip(parts, a.shape, b.shape, strict=True)]
    return slide(extended(a, widths, boundary, fill), np.flip(b))


@implements(signal.fftconvolve, signal.oaconvolve)
def fftconvolve(in1: Any, in2: Any, mode: str = "full", axes: Any = None) -> Any:
    a, b = map(as_inexact, _pair(in1, in2, mode))
    first_shape = a.shape
    axes = [axis for axis in axes_of(axes, a.ndim) if a.shape[axis] != 1 and b.shape[axis] != 1]
    if mode == "valid":
        a, b = _larger_first(a, b, axes)
    is_real = a.dtype.kind != "c"
    lengths = [fft.next_fast_len(a.shape[axis] + b.shape[axis] - 1, is_real) for axis in axes]
    forward, backward = (np.fft.rfftn, np.fft.irfftn) if is_real else (np.fft.fftn, np.fft.ifftn)
    whole = backward(forward(a, lengths, axes) * forward(b, lengths, axes), lengths, axes) if axes else a * b
    for axis, (n, k) in enumerate(zip(a.shape, b.shape, strict=True)):
        if axis in axes or (mode == "same" and first_shape[axis] < k):
            part = _kept(mode, n, k)
            whole = sliced(whole, axis, part.start, part.stop)
    return whole


@implements(signal.convolve)
def convolve(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    a, b = _pair(in1, in2, mode)
    if method not in ("auto", "direct", "fft"):
        raise ValueError("the methods of a convolution are auto, direct and fft")
    if method == "auto" and min(a.size, b.size) > MOST_SHIFTS:
        method = signal.choose_conv_method(blank(a), blank(b), mode)
    if method == "fft" and a.dtype.kind in "fc":
        return fftconvolve(a, b, mode)
    return _direct(b, a, mode) if mode == "full" and a.size < b.size else _direct(a, b, mode)


@implements(signal.convolve2d)
def convolve2d(in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0) -> Any:
    a, b = _pair(in1, in2, mode)
    if a.ndim != 2:
        raise ValueError("this convolution takes two matrices")
    if boundary not in _BOUNDARIES:
        raise ValueError(f"the boundary can be one of {sorted(_BOUNDARIES)}")
    return _direct(a, b, mode, _BOUNDARIES[boundary], fillvalue)


@implements(signal.correlate2d)
def correlate2d(in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0) -> Any:
    """It centres an even kernel on the other side than `correlate` does, as a mirrored convolution would."""
    return np.flip(convolve2d(np.flip(asarray(in1)), asarray(in2).conj(), mode, boundary, fillvalue))


def _coefficients(b: Any, a: Any, *others: Any) -> tuple[Any, Any]:
    b, a = np.atleast_1d(asarray(b)), np.atleast_1d(asarray(a))
    if b.ndim != 1 or a.ndim != 1 or not b.size or not a.size:
        raise ValueError("the filter's coefficients must be non-empty vectors")
    dtype = np.result_type(b.dtype, a.dtype, *(x.dtype for x in others), 1.0)
    fail_if(a[0] == 0, ValueError, "the first denominator coefficient must not be zero")
    return b.astype(dtype) / a[0].astype(dtype), a.astype(dtype) / a[0].astype(dtype)


def _moving_sum(weights: Any, x: Any, extra: int) -> Any:
    """The convolution along the last axis, for `extra` steps past the end."""
    padded = extended(x, on_axis((len(weights) - 1, extra), x.ndim - 1, x.ndim))
    return slide(padded, along_axis(weights[::-1], x.ndim - 1, x.ndim))


@implements(signal.lfilter)
def lfilter(b: Any, a: Any, x: Any, axis: Any = -1, zi: Any = None) -> Any:
    given: list[Any] = [asarray(array) for array in (x, zi) if array is not None]
    b, a = _coefficients(b, a, *given)
    x = np.moveaxis(given[0], axis, -1).astype(b.dtype)
    length, order = x.shape[-1], max(len(a), len(b)) - 1
    if zi is None:
        return np.moveaxis(apply(recursive_filter, a[1:], _moving_sum(b, x, 0)), -1, axis)
    if given[1].ndim != x.ndim or given[1].shape[axis] != order:
        raise ValueError(
            f"Unexpected shape for zi: it needs {order} values along the axis, found {given[1].shape}"
        )
    # The state is what the past still adds to the coming steps.
    drive = _moving_sum(b, x, order)
    drive[..., :order] += np.moveaxis(given[1], axis, -1)
    y = apply(recursive_filter, a[1:], drive[..., :length])
    state = (drive - _moving_sum(a, y, order))[..., length:]
    return np.moveaxis(y, -1, axis), np.moveaxis(state, -1, axis)


@implements(signal.lfilter_zi)
def lfilter_zi(b: Any, a: Any) -> Any:
    b, a = _coefficients(b, a)
    b, a = (np.pad(x, (0, max(len(a), len(b)) - len(x))) for x in (b, a))
    return np.cumsum((b - b.sum() / a.sum() * a)[:0:-1])[::-1]


def _sections(sos: Any) -> Any:
    sos = np.atleast_2d(asarray(sos))
    if sos.ndim != 2 or sos.shape[1] != 6:
        raise ValueError("`sos` needs a row of six coefficients for each section")
    fail_if(sos[:, 3] != 1, ValueError, "the denominator of each section must begin with 1")
    return sos


@implements(signal.sosfilt)
def sosfilt(sos: Any, x: Any, axis: Any = -1, zi: Any = None) -> Any:
    sos, states = _sections(sos), []
    if zi is not None and len(zi) != len(sos):
        raise ValueError(f"Invalid zi shape: it needs a state for each of the {len(sos)} sections")
    for k, section in enumerate(sos):
        x = lfilter(section[:3], section[3:], x, axis, None if zi is None else zi[k])
        if zi is not None:
            x, state = x
            states.append(state)
    return x if zi is None else (x, np.stack(states))


@implements(signal.savgol_filter)
def savgol_filter(
    x: Any,
    window_length: int,
    polyorder: int,
    deriv: int = 0,
    delta: Any = 1.0,
    axis: Any = -1,
    mode: str = "interp",
    cval: Any = 0.0,
) -> Any:
    if mode not in ("mirror", "constant", "nearest", "interp", "wrap"):
        raise ValueError("the modes of savgol_filter are constant, interp, mirror, nearest and wrap")
    x, half = np.moveaxis(as_inexact(x), axis, -1), window_length // 2
    weights = signal.savgol_coeffs(window_length, polyorder, deriv).astype(x.dtype)
    widths = on_axis((window_length - 1 - half, half), x.ndim - 1, x.ndim)
    padded = extended(x, widths, "constant" if mode == "interp" else mode, cval)
    y = slide(padded, along_axis(weights[::-1], x.ndim - 1, x.ndim))
    if mode == "interp":
        if window_length > x.shape[-1]:
            raise ValueError("mode='interp' needs a signal as long as the window")
        fits = signal.savgol_filter(np.eye(window_length), window_length, polyorder, deriv)
        y[..., :half] = x[..., :window_length] @ fits[:, :half]
        y[..., y.shape[-1] - half :] = x[..., -window_length:] @ fits[:, window_length - half :]
    return np.moveaxis((y / delta**deriv).astype(x.dtype), -1, axis)


@implements(signal.detrend)
def detrend(data: Any, axis: Any = -1, type: str = "linear") -> Any:
    if type not in ("linear", "l", "constant", "c"):
        raise ValueError("a trend is constant or linear")
    x = as_inexact(data)
    centred, length = x - x.mean(axis, keepdims=True), x.shape[axis]
    if type in ("constant", "c") or length < 2:
        return centred
    ramp = along_axis(counting(length) - (length - 1) / 2, axis_of(axis, x.ndim), x.ndim).astype(x.real.dtype)
    return centred - ramp * ((ramp * centred).sum(axis, keepdims=True) / (length * (length**2 - 1) / 12))
