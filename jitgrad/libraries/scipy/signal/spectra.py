"""Spectral densities, averaged over windowed segments."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import signal

from jitgrad.libraries.numpy.common import counting
from jitgrad.libraries.scipy.common import only_doubles, refuse_unless
from jitgrad.libraries.scipy.signal import filters
from jitgrad.tracer import asarray, concrete, dispatch, implements


@implements(signal.welch)
def welch(
    x: Any,
    fs: Any = 1.0,
    window: Any = "hann",
    nperseg: Any = None,
    noverlap: Any = None,
    nfft: Any = None,
    detrend: Any = "constant",
    *,
    scaling: str = "density",
    axis: Any = -1,
) -> tuple[Any, Any]:
    x = np.moveaxis(only_doubles(x)[0], axis, -1)
    nperseg, noverlap, nfft = concrete((nperseg, noverlap, nfft))
    if isinstance(window, str | tuple):
        window = dispatch.call(signal.get_window, window, min(nperseg or 256, x.shape[-1]))
    elif nperseg not in (None, len(window)):
        raise ValueError("the window must have nperseg samples")
    (weights,) = only_doubles(window)
    size = len(weights)
    hop, nfft = size - (size // 2 if noverlap is None else noverlap), nfft or size
    refuse_unless(0 < hop <= size <= min(nfft, x.shape[-1]), "this choice of segments")
    refuse_unless(scaling in ("density", "spectrum"), f"scaling={scaling!r}")
    refuse_unless(not callable(detrend), "a function for `detrend`")
    segments = x[..., hop * counting((x.shape[-1] - size) // hop + 1)[:, None] + counting(size)]
    spectra = np.fft.rfft((filters.detrend(segments, -1, detrend) if detrend else segments) * weights, nfft)
    bins = counting(nfft // 2 + 1)
    scale = fs * (weights**2).sum() if scaling == "density" else weights.sum() ** 2
    power = (spectra.real**2 + spectra.imag**2).mean(-2) * np.where((bins == 0) | (2 * bins == nfft), 1, 2)
    return bins * (fs / nfft), np.moveaxis(power / scale, -1, axis)


@implements(signal.periodogram)
def periodogram(
    x: Any,
    fs: Any = 1.0,
    window: Any = "boxcar",
    *,
    detrend: Any = "constant",
    scaling: str = "density",
    axis: Any = -1,
) -> tuple[Any, Any]:
    size = asarray(x).shape[axis]
    return welch(
        x, fs, "boxcar" if window is None else window, size, 0, None, detrend, scaling=scaling, axis=axis
    )
