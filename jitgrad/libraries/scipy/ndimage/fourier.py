"""Filters that multiply the Fourier transform of an image."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import ndimage

from jitgrad.libraries.numpy.common import axis_of, trailing
from jitgrad.libraries.scipy.choices import only_for_gradients
from jitgrad.libraries.scipy.common import only_doubles, refuse_unless
from jitgrad.libraries.scipy.ndimage.filters import for_each
from jitgrad.tracer import asarray, implements


def _filtered(gain: Callable[[Any, Any], Any], input: Any, sizes: Any, n: int, axis: int) -> Any:
    """`n`, unless it is negative, is the length of a real transform along `axis`."""
    only_for_gradients(input, sizes)
    result = asarray(input)
    refuse_unless(result.dtype.char in "dD", "anything but double precision")
    for along, size in enumerate(only_doubles(*for_each(sizes, result.ndim))):
        count, is_real = result.shape[along], n >= 0 and along == axis_of(axis, result.ndim)
        frequencies = np.arange(count) / n if is_real else np.fft.fftfreq(count)
        result = result * trailing(gain(frequencies, size), result.ndim - along - 1)
    return result


@implements(ndimage.fourier_shift)
def fourier_shift(input: Any, shift: Any, n: int = -1, axis: int = -1) -> Any:
    return _filtered(lambda f, by: np.exp(-2j * np.pi * f * by), input, shift, n, axis)


@implements(ndimage.fourier_gaussian)
def fourier_gaussian(input: Any, sigma: Any, n: int = -1, axis: int = -1) -> Any:
    return _filtered(lambda f, width: np.exp(-2 * (np.pi * f * width) ** 2), input, sigma, n, axis)
