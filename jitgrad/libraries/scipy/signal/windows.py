"""The windows that have a parameter of shape, and the filters that are designed with one."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from scipy import signal
from scipy.signal import windows

from jitgrad.libraries.numpy.common import counting, fail_if
from jitgrad.libraries.scipy.choices import only_for_gradients
from jitgrad.libraries.scipy.common import only_doubles, refuse_unless
from jitgrad.tracer import asarray, dispatch, implements


def _offsets(M: Any, sym: bool, *parameters: Any) -> tuple[Any, float]:
    """Each sample's distance from the middle, and the middle's from the first sample."""
    only_for_gradients(*parameters)
    count = operator.index(M)
    refuse_unless(count > 1, "a window of fewer than two samples")
    middle = (count - 1 if sym else count) / 2
    return counting(count) - middle, middle


@implements(windows.gaussian)
def gaussian(M: Any, std: Any, sym: bool = True) -> Any:
    return np.exp(-0.5 * (_offsets(M, sym, std)[0] / std) ** 2)


@implements(windows.general_gaussian)
def general_gaussian(M: Any, p: Any, sig: Any, sym: bool = True) -> Any:
    return np.exp(-0.5 * abs(_offsets(M, sym, p, sig)[0] / sig) ** (2 * p))


@implements(windows.exponential)
def exponential(M: Any, center: Any = None, tau: Any = 1.0, sym: bool = True) -> Any:
    if sym and center is not None:
        raise ValueError("a symmetric window takes no `center`")
    offsets, middle = _offsets(M, sym, center, tau)
    return np.exp(-abs(offsets if center is None else offsets + middle - center) / tau)


@implements(windows.kaiser)
def kaiser(M: Any, beta: Any, sym: bool = True) -> Any:
    offsets, _ = _offsets(M, sym, beta)
    return dispatch.call(np.kaiser, len(offsets) + (not sym), asarray(beta, float))[: len(offsets)]


@implements(windows.tukey)
def tukey(M: Any, alpha: Any = 0.5, sym: bool = True) -> Any:
    offsets, middle = _offsets(M, sym, alpha)
    inside, taper = 1 - abs(offsets) / middle, np.minimum(alpha, 1.0)
    return np.where(inside < taper, np.sin(np.pi / 2 * inside / taper) ** 2, 1.0)


@implements(windows.general_cosine)
def general_cosine(M: Any, a: Any, sym: bool = True) -> Any:
    offsets, middle = _offsets(M, sym, a)
    return np.cos(np.outer(np.pi / middle * offsets, counting(len(a)))) @ asarray(a, float)


@implements(windows.general_hamming)
def general_hamming(M: Any, alpha: Any, sym: bool = True) -> Any:
    return general_cosine(M, [alpha, 1 - alpha], sym)


@implements(windows.taylor)
def taylor(M: Any, nbar: Any = 4, sll: Any = 30, norm: bool = True, sym: bool = True) -> Any:
    offsets, middle = _offsets(M, sym, sll)
    orders, level = np.arange(1.0, operator.index(nbar)), (np.arccosh(10 ** (sll / 20)) / np.pi) ** 2
    nulls = nbar**2 * (level + (orders - 0.5) ** 2) / (level + (nbar - 0.5) ** 2)
    uniform = 1 - np.divide.outer(orders, orders) ** 2 + np.eye(len(orders))
    weights = -((-1) ** orders) * (1 - orders[:, None] ** 2 / nulls).prod(1) / uniform.prod(1)
    window = 1 + np.cos(np.outer(2 * np.pi / (2 * middle + 1) * offsets, orders)) @ weights
    return window / (1 + weights.sum()) if norm else window


_SHAPED = (gaussian, general_gaussian, exponential, kaiser, tukey, general_cosine, general_hamming, taylor)


@implements(signal.get_window)
def get_window(window: Any, Nx: Any, fftbins: bool = True) -> Any:
    only_for_gradients(window)
    name, *parameters = window if isinstance(window, tuple) else ("kaiser", window)
    shaped: Any = next((f for f in _SHAPED if f.__name__ == name.replace(" ", "_")), None)
    refuse_unless(shaped, f"the window {name!r}")
    return shaped(Nx, *parameters, sym=not fftbins)


@implements(signal.firwin)
def firwin(
    numtaps: Any,
    cutoff: Any,
    *,
    window: Any = "hamming",
    pass_zero: Any = True,
    scale: bool = True,
    fs: Any = None,
) -> Any:
    offsets, _ = _offsets(numtaps, True, cutoff, window, fs)
    edges = np.atleast_1d(*only_doubles(cutoff)) * (1 if fs is None else 2 / fs)
    refuse_unless(edges.ndim == 1 and len(edges), "anything but a vector of cutoffs")
    fail_if(~(np.diff(edges, prepend=0, append=1) > 0), ValueError, "cutoffs must rise from 0 to below fs/2")
    # SciPy checks the other arguments.
    signal.firwin(len(offsets), np.linspace(0, 1, len(edges) + 2)[1:-1], pass_zero=pass_zero)
    passes_zero = pass_zero in (True, "lowpass", "bandstop")
    passes_nyquist = passes_zero != len(edges) % 2
    bands = np.pad(edges, (int(passes_zero), int(passes_nyquist)), constant_values=(0, 1)).reshape(-1, 2)
    below = bands[..., None] * np.sinc(bands[..., None] * offsets)
    taps = (below[:, 1] - below[:, 0]).sum(0) * dispatch.call(signal.get_window, window, len(offsets), False)
    centre = 0 if passes_zero else 1 if len(edges) == 1 else bands[0].mean()
    return taps / (taps @ np.cos(np.pi * centre * offsets)) if scale else taps
