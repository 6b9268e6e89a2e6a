"""`np.fft`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jitgrad.ir.routines import fourier
from jitgrad.libraries.numpy.common import (
    along,
    axis_of,
    counting,
    deliver,
    filled,
    require_host,
    with_extent,
)
from jitgrad.tracer import Tracer, as_node, asarray, concrete, implements
from jitgrad.tracer.lengths import as_integers

# `(a, axes, lengths) ->` the unnormalised transform, where `lengths` are those of the signal.
Transform = Callable[[Any, list[int], list[int]], Any]


def _resized(a: Any, axis: int, length: int) -> Any:
    """`a`, cut or padded with zeros."""
    if length <= a.shape[axis]:
        return a[along(a.ndim, axis, slice(length))]
    padded = filled(with_extent(a.shape, axis, length), 0, a.dtype)
    padded[along(a.ndim, axis, slice(a.shape[axis]))] = a
    return padded


def _complex(a: Any) -> Any:
    return asarray(a, np.result_type(a.dtype, np.complex64 if a.dtype.kind in "fc" else complex))


def _between_complex(a: Any, axes: list[int], lengths: list[int], inverse: bool = False) -> Any:
    if len(set(axes)) < len(axes):
        a = _between_complex(a, axes[1:], lengths[1:], inverse)
        axes, lengths = axes[:1], lengths[:1]
    for axis, length in zip(axes, lengths, strict=True):
        a = _resized(a, axis, length)
    a = _complex(a)
    return Tracer(fourier.fft(a.node, axes, inverse=inverse)) if axes and a.size else a


def _backward(a: Any, axes: list[int], lengths: list[int]) -> Any:
    return _between_complex(a, axes, lengths, inverse=True)


def _from_real(a: Any, axes: list[int], lengths: list[int]) -> Any:
    if a.dtype.kind == "c":
        raise TypeError("the transform of a real signal was given a complex one. Use np.fft.fft")
    signal = as_node(_resized(_complex(a).real, axes[-1], lengths[-1]))
    return _between_complex(Tracer(fourier.rfft(signal, axes[-1])), axes[:-1], lengths[:-1])


def _to_real(a: Any, axes: list[int], lengths: list[int]) -> Any:
    spectrum = _resized(_backward(a, axes[:-1], lengths[:-1]), axes[-1], lengths[-1] // 2 + 1)
    return Tracer(fourier.irfft(as_node(spectrum), axes[-1], lengths[-1]))


def _from_hermitian(a: Any, axes: list[int], lengths: list[int]) -> Any:
    return _to_real(a.conj(), axes, lengths)


def _to_hermitian(a: Any, axes: list[int], lengths: list[int]) -> Any:
    return _from_real(a, axes, lengths).conj()


def _transformed(transform: Transform, inverse: bool, a: Any, s: Any, axes: Any, norm: Any) -> Any:
    a, (s, axes) = asarray(a), concrete((s, axes))
    if norm not in (None, "backward", "ortho", "forward"):
        raise ValueError(f"unknown norm {norm}: the choices are backward, forward and ortho")
    if axes is None:
        axes = range(-(a.ndim if s is None else len(s)), 0)
    axes = [axis_of(x, a.ndim) for x in axes]
    if s is not None and len(s) != len(axes):
        raise ValueError("`s` needs one length for each of `axes`")
    lengths = [a.shape[axis] for axis in axes]
    if transform in (_to_real, _from_hermitian):
        lengths[-1] = 2 * (lengths[-1] - 1)
    for k, given in enumerate(() if s is None else s):
        if given is not None:
            lengths[k] = a.shape[axes[k]] if given == -1 else int(given)
    if any(length < 1 for length in lengths):
        raise ValueError(f"a transform needs at least one point (here {min(lengths)})")
    result, count = transform(a, axes, lengths), math.prod(lengths)
    scale = 1 / as_integers(count)
    if norm == "ortho":
        return result * scale**0.5
    return result * scale if inverse != (norm == "forward") else result


def _along_one(transform: Transform, inverse: bool) -> Callable[..., Any]:
    def along_one(a: Any, n: Any = None, axis: Any = -1, norm: Any = None, out: Any = None) -> Any:
        if n is not None and n < 1:
            raise ValueError(f"a transform needs at least one point (here {int(n)})")
        return deliver(_transformed(transform, inverse, a, [n], [axis], norm), out)

    return along_one


def _along_many(transform: Transform, inverse: bool, usual_axes: Any) -> Callable[..., Any]:
    def along_many(a: Any, s: Any = None, axes: Any = usual_axes, norm: Any = None, out: Any = None) -> Any:
        return deliver(_transformed(transform, inverse, a, s, axes, norm), out)

    return along_many


for _name, _transform in {
    "fft": _between_complex,
    "ifft": _backward,
    "rfft": _from_real,
    "irfft": _to_real,
}.items():
    _inverse = _name.startswith("i")
    implements(getattr(np.fft, _name))(_along_one(_transform, _inverse))
    implements(getattr(np.fft, f"{_name}2"))(_along_many(_transform, _inverse, (-2, -1)))
    implements(getattr(np.fft, f"{_name}n"))(_along_many(_transform, _inverse, None))

implements(np.fft.hfft)(_along_one(_from_hermitian, inverse=False))
implements(np.fft.ihfft)(_along_one(_to_hermitian, inverse=True))


def _frequencies(n: Any, d: Any, device: Any) -> tuple[int, Any]:
    require_host(device)
    if not isinstance(n := concrete(n), int | np.integer):
        raise ValueError("the number of points, n, must be whole")
    return int(n), 1.0 / (int(n) * d)


@implements(np.fft.fftfreq)
def fftfreq(n: Any, d: Any = 1.0, device: Any = None) -> Any:
    n, spacing = _frequencies(n, d, device)
    return np.where(2 * counting(n) < n, counting(n), counting(n) - n) * spacing


@implements(np.fft.rfftfreq)
def rfftfreq(n: Any, d: Any = 1.0, device: Any = None) -> Any:
    n, spacing = _frequencies(n, d, device)
    return counting(n // 2 + 1) * spacing
