"""How `scipy.linalg` takes its operands."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitgrad.ir.routines.matrices import hermitian_from
from jitgrad.libraries.numpy.common import apply
from jitgrad.libraries.scipy.common import require_finite
from jitgrad.tracer import asarray


def operands(*values: Any, check_finite: bool) -> list[Any]:
    """Arrays of the one dtype that LAPACK would work in."""
    arrays = [asarray(x) for x in values]
    if check_finite:
        require_finite(*arrays)
    dtype = np.result_type(np.float32, *(x.dtype for x in arrays))
    return [asarray(x, dtype) for x in arrays]


def require_square(*arrays: Any) -> None:
    for a in arrays:
        if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
            raise ValueError(f"expected a square matrix, but got an array of shape {a.shape}")


def triangle(a: Any, lower: bool) -> Any:
    return np.tril(a) if lower else np.triu(a)


def mirrored(a: Any, lower: bool, hermitian: bool = True) -> Any:
    """The symmetric or Hermitian matrix that one triangle of `a` stands for."""
    if hermitian:
        return apply(lambda node: hermitian_from(node, lower=lower), a)
    return np.where(triangle(np.ones_like(a, bool), lower), a, a.mT)
