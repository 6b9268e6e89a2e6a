"""Recursive filters whose critical frequencies have a gradient. SciPy gives the analogue prototype."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import signal

from jitgrad.ir.surrogate import with_slopes_of
from jitgrad.libraries.numpy.common import apply, fail_if
from jitgrad.libraries.numpy.series import POWERS
from jitgrad.libraries.scipy.choices import chosen, only_for_gradients
from jitgrad.libraries.scipy.common import doubles, refuse_unless
from jitgrad.tracer import asarray, implements, plain_value

_BANDS = {"low": "lowpass", "lp": "lowpass", "high": "highpass", "hp": "highpass"}
_BANDS |= {"band": "bandpass", "bp": "bandpass", "stop": "bandstop", "bs": "bandstop"}
_INVALID = "critical frequencies must rise, be positive, and for a digital filter be below fs / 2"


def _to_band(zeros: Any, poles: Any, gain: Any, band: str, edges: Any) -> tuple[Any, Any, Any]:
    """An analogue low-pass filter with its edge at one, moved to these edges."""
    if band in ("highpass", "bandstop"):
        gain = gain * (np.prod(-zeros) / np.prod(-poles)).real
        zeros, poles = np.pad(1 / zeros, (0, len(poles) - len(zeros))), 1 / poles
    width, excess = edges[0] if len(edges) == 1 else edges[1] - edges[0], len(poles) - len(zeros)
    zeros, poles, gain = zeros * width, poles * width, gain * width**excess
    if len(edges) == 1:
        return zeros, poles, gain

    def split(roots: Any) -> Any:
        offset = np.sqrt((roots / 2) ** 2 - edges[0] * edges[1])
        return np.concatenate([roots / 2 + offset, roots / 2 - offset])

    return np.pad(split(zeros), (0, excess)), split(poles), gain


def _bilinear(zeros: Any, poles: Any, gain: Any) -> tuple[Any, Any, Any]:
    digital = np.pad((1 + zeros) / (1 - zeros), (0, len(poles) - len(zeros)), constant_values=-1)
    return digital, (1 + poles) / (1 - poles), gain * (np.prod(1 - zeros) / np.prod(1 - poles)).real


def _paired(frequencies: Any, **options: Any) -> list[Any]:
    sections = signal.iirfilter(Wn=frequencies, output="sos", **options)
    roots = [[np.roots(side) for side in section.reshape(2, 3)] for section in sections]
    return [sections, np.array(roots, complex)]


def _sections(zeros: Any, poles: Any, gain: Any, frequencies: Any, options: dict[str, Any]) -> Any:
    """SciPy shares the roots out among the sections, and each then moves as the nearest of these does."""
    count = (len(poles) + 1) // 2
    forms = [((count, 6), float), ((count, 2, 2), complex)]
    sections, pairs = chosen(_paired, [frequencies], forms, (ValueError, _INVALID), **options)
    sides = []
    for side, roots in enumerate((zeros, poles)):
        roots = np.pad(roots, (0, len(roots) % 2))
        first, second = roots[abs(pairs[:, side, :, None] - roots).argmin(-1)].T
        sides.append(np.stack([np.ones(count), -(first + second).real, (first * second).real], 1))
    sides[0][0] *= gain
    return apply(with_slopes_of, sections, np.concatenate(sides, 1))


@implements(signal.iirfilter)
def iirfilter(
    N: Any,
    Wn: Any,
    rp: Any = None,
    rs: Any = None,
    btype: str = "band",
    analog: bool = False,
    ftype: str = "butter",
    output: str = "ba",
    fs: Any = None,
) -> Any:
    only_for_gradients(Wn, fs)
    N, rp, rs = plain_value((N, rp, rs), "the order or the ripple of a filter")
    band, edges = _BANDS.get(btype, btype), np.ravel(*doubles(Wn)) * (1 if fs is None else 2 / fs)
    refuse_unless(band in _BANDS.values() and N > 0, f"btype={btype!r}, or an order of zero,")
    refuse_unless(output == "ba" or (output == "sos" and not analog), f"output={output!r} here")
    if len(edges) != 1 + band.startswith("band") or (analog and fs is not None):
        raise ValueError(
            "a band needs two critical frequencies, any other filter one, and an analog one no fs"
        )
    fail_if(~((np.diff(edges, prepend=0) > 0) & (edges < (np.inf if analog else 1))), ValueError, _INVALID)
    zeros, poles, gain = signal.iirfilter(N, 1, rp, rs, "lowpass", True, ftype, "zpk")
    prototype = asarray(zeros, complex), asarray(poles, complex), gain
    if analog:
        zeros, poles, gain = _to_band(*prototype, band, edges)
    else:
        zeros, poles, gain = _bilinear(*_to_band(*prototype, band, np.tan(np.pi / 2 * edges)))
    if output == "sos":
        options = {"N": N, "rp": rp, "rs": rs, "btype": band, "ftype": ftype}
        return _sections(zeros, poles, gain, edges if len(edges) > 1 else edges[0], options)
    return gain * POWERS.fromroots(zeros)[::-1].real, POWERS.fromroots(poles)[::-1].real
