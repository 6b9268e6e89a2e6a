"""The primitives that take complex numbers apart and put them together.

Analytic functions and their slopes need nothing special. The rest are built from these, whose slopes
follow one convention: a cotangent is multiplied by the slope, unconjugated, and a real node keeps the
real part of what it receives.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.extents import broadcast_shapes
from jitgrad.ir.node import DType, Node, intern
from jitgrad.ir.views import broadcast_to, full


def _part_dtype(dtype: DType) -> DType:
    return np.finfo(dtype).dtype


def _complex_dtype(dtype: DType) -> DType:
    return np.result_type(dtype, np.complex64)


def _slope(value: complex) -> Callable[..., Node]:
    return lambda result, x, *_: full(result.shape, value, _complex_dtype(x.dtype))


def _join(re: Any, im: Any) -> Any:
    z = np.empty(re.shape, _complex_dtype(re.dtype))
    z.real, z.imag = re, im
    return z


class _Join(Elementwise):
    """Never moved inside a broadcast, so that a lowered graph stays lowered when it is rebuilt."""

    def apply(self, args: Sequence[Node], dtype: DType) -> Node:
        shape = broadcast_shapes(*(x.shape for x in args))
        re, im = (broadcast_to(x, shape) for x in args)
        if 0 in shape:
            return full(shape, 0, dtype)
        if re.op is REAL and im.op is IMAG and re.args == im.args:
            return re.args[0]
        return intern(self, (re, im), None, shape, dtype)


COMPLEX: Elementwise = _Join("complex", _join, [_slope(1), _slope(1j)], result=_complex_dtype, cost=0)
REAL: Elementwise = Elementwise(
    "real",
    np.real,
    [_slope(1)],
    simplify=lambda z: z.args[0] if z.op is COMPLEX else None,
    result=_part_dtype,
    cost=0,
)
IMAG: Elementwise = Elementwise(
    "imag",
    np.imag,
    [_slope(-1j)],
    simplify=lambda z: z.args[1] if z.op is COMPLEX else None,
    result=_part_dtype,
    cost=0,
)


def make_complex(re: Node, im: Node) -> Node:
    """`re + 1j * im`, for parts that are both float32 or both float64."""
    return COMPLEX(re, im)


def real(z: Node) -> Node:
    return REAL(z) if z.dtype.kind == "c" else z


def imag(z: Node) -> Node:
    return IMAG(z) if z.dtype.kind == "c" else full(z.shape, 0, z.dtype)


def conjugate(z: Node) -> Node:
    return COMPLEX(REAL(z), -IMAG(z)) if z.dtype.kind == "c" else z
