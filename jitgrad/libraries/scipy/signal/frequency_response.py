"""The frequency responses of filters."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import signal

from jitgrad.libraries.numpy import degrees
from jitgrad.libraries.numpy.common import counting
from jitgrad.libraries.scipy.common import only_doubles, refuse_unless
from jitgrad.libraries.scipy.signal.conversions import factors
from jitgrad.tracer import Tracer, asarray, concrete, implements


def _is_count(worN: Any) -> bool:
    return worN is None or (not asarray(worN).ndim and asarray(worN).dtype.kind in "iu")


def _vector(coefficients: Any) -> Any:
    vector: Any = np.atleast_1d(asarray(coefficients))
    refuse_unless(vector.ndim == 1, "a stack of filters")
    only_doubles(vector.real)
    return vector


def frequencies(worN: Any, whole: bool, fs: Any, include_nyquist: bool = False) -> Any:
    """Frequencies, in the units of `fs`."""
    if not _is_count(worN):
        return np.atleast_1d(*only_doubles(worN))
    count = 512 if worN is None else int(concrete(worN))
    if count < 0:
        raise ValueError(f"the count of frequencies cannot be {count}")
    return counting(count) * ((fs if whole else fs / 2) / max(count - (include_nyquist and not whole), 1))


def _powers_times(angles: Any, coefficients: Any) -> Any:
    """The sum of `coefficients[k] * exp(-1j * k * angles)`."""
    return (np.exp(-1j * (angles[..., None] * counting(len(coefficients)))) * coefficients).sum(-1)


@implements(signal.freqz)
def freqz(
    b: Any,
    a: Any = 1,
    worN: Any = 512,
    whole: bool = False,
    *,
    fs: Any = 2 * math.pi,
    include_nyquist: bool = False,
) -> tuple[Tracer, Tracer]:
    w, sides = frequencies(worN, whole, fs, include_nyquist), [_vector(b), _vector(a)]
    period = len(w) if whole else 2 * (len(w) - include_nyquist)
    is_even = _is_count(worN) and len(w) > 1

    def response(side: Any) -> Any:
        if is_even and 8 < len(side) <= period:
            return np.fft.fft(side, period)[: len(w)]
        return _powers_times(2 * math.pi / fs * w, side)

    return w, response(sides[0]) / response(sides[1])


@implements(signal.sosfreqz, getattr(signal, "freqz_sos", signal.sosfreqz))
def freqz_sos(sos: Any, worN: Any = 512, whole: bool = False, fs: Any = 2 * math.pi) -> tuple[Any, Any]:
    sos = np.atleast_2d(asarray(sos))
    if sos.ndim != 2 or sos.shape[1] != 6 or not len(sos):
        raise ValueError("`sos` needs a row of six coefficients for each section")
    pairs = [freqz(section[:3], section[3:], worN, whole, fs=fs) for section in sos]
    return pairs[0][0], math.prod(h for _, h in pairs)


def given_frequencies(worN: Any) -> Any:
    refuse_unless(not _is_count(worN), "a grid of frequencies that SciPy chooses")
    return np.atleast_1d(*only_doubles(worN))


def factored(s: Any, z: Any, p: Any, k: Any) -> Any:
    z, p, k = factors(z, p, k)
    return k * (s[..., None] - z).prod(-1) / (s[..., None] - p).prod(-1)


@implements(signal.freqz_zpk)
def freqz_zpk(z: Any, p: Any, k: Any, worN: Any = 512, whole: bool = False, fs: Any = 2 * math.pi) -> Any:
    w = frequencies(worN, whole, fs)
    return w, factored(np.exp(2j * math.pi / fs * w), z, p, k)


@implements(signal.freqs_zpk)
def freqs_zpk(z: Any, p: Any, k: Any, worN: Any = 200) -> tuple[Any, Any]:
    w = given_frequencies(worN)
    return w, factored(1j * w, z, p, k)


@implements(signal.freqs)
def freqs(b: Any, a: Any, worN: Any = 200) -> tuple[Any, Any]:
    w = given_frequencies(worN)
    return w, np.polyval(_vector(degrees.whole(b)), 1j * w) / np.polyval(_vector(degrees.whole(a)), 1j * w)
