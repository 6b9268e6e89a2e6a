"""The parts, conjugates and angles of complex numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitgrad.ir.complex import conjugate, imag, make_complex, real
from jitgrad.libraries.numpy.common import apply, filled
from jitgrad.tracer import Tracer, asarray, implements


@implements(np.conjugate, np.ndarray.conj, np.ndarray.conjugate)
def conjugated(x: Any) -> Any:
    return apply(conjugate, x) if x.dtype.kind == "c" else x


class _Part:
    """The lens of `z.real` or `z.imag`, which are views."""

    def __init__(self, imaginary: bool) -> None:
        self.imaginary = imaginary

    def read(self, base: Any) -> Any:
        return imag(base) if self.imaginary else real(base)

    def write(self, base: Any, values: Any) -> Any:
        return make_complex(real(base), values) if self.imaginary else make_complex(values, imag(base))


def _part(z: Any, imaginary: bool) -> Any:
    z = z if isinstance(z, Tracer) else asarray(z)
    if z.dtype.kind == "c":
        part = z.through(_Part(imaginary), z.shape, [2 * step for step in z.steps], np.finfo(z.dtype).dtype)
    elif imaginary:
        part = filled(z.shape, 0, z.dtype)
        part.writeable = False
    else:
        return z
    part.kind = z.kind
    return part


@implements(np.real, np.ndarray.real)
def real_part(val: Any) -> Any:
    return _part(val, imaginary=False)


@implements(np.imag, np.ndarray.imag)
def imaginary_part(val: Any) -> Any:
    return _part(val, imaginary=True)
