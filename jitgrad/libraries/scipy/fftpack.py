"""`scipy.fftpack`, by way of `scipy.fft`."""

from __future__ import annotations

import functools
from typing import Any

from scipy import fft, fftpack

from jitgrad.tracer import asarray, dispatch, implements

_INVERSE_TYPES = {2: 3, 3: 2}


def _along_one(name: str, x: Any, n: Any = None, axis: Any = -1, overwrite_x: bool = False) -> Any:
    return dispatch.call(getattr(fft, name), asarray(x), n, axis)


def _along_many(name: str, x: Any, shape: Any = None, axes: Any = None, overwrite_x: bool = False) -> Any:
    return dispatch.call(getattr(fft, name), asarray(x), shape, **{} if axes is None else {"axes": axes})


def _real(
    name: str,
    x: Any,
    type: int = 2,
    n: Any = None,
    axis: Any = -1,
    norm: Any = None,
    overwrite_x: bool = False,
) -> Any:
    """An inverse is not scaled here, and so is the forward transform of another type."""
    type = _INVERSE_TYPES.get(type, type) if name.startswith("i") else type
    return dispatch.call(getattr(fft, name.removeprefix("i")), asarray(x), type, n, axis, norm)


for _rule, _names in (
    (_along_one, "fft ifft"),
    (_along_many, "fft2 ifft2 fftn ifftn"),
    (_real, "dct idct dst idst"),
):
    for _name in _names.split():
        implements(getattr(fftpack, _name))(functools.partial(_rule, _name))
