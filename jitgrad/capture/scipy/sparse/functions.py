"""Functions of sparse matrices."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.sparse import linalg

from jitgrad.capture import asarray, implements
from jitgrad.capture.scipy.common import held
from jitgrad.capture.scipy.sparse.matrix import as_sparse, is_sparse
from jitgrad.control import scan, while_loop

# Taylor's series of the exponential, to so many terms, is exact to rounding up to this norm.
_TERMS, _REACH = 24, 2.0


@implements(linalg.expm_multiply)
def expm_multiply(A: Any, B: Any) -> Any:
    matrix, b = as_sparse(A) if is_sparse(A) else asarray(A), asarray(B)
    if len(matrix.shape) != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError("expected A to be like a square matrix")
    if b.ndim not in (1, 2) or len(b) != matrix.shape[1]:
        raise ValueError(f"shapes of matrices A {matrix.shape} and B {b.shape} are incompatible")
    norm = held(asarray(abs(matrix).sum(0)).max())
    pieces = np.where(np.isfinite(norm), np.maximum(np.ceil(norm / _REACH), 1), 1)[()]

    def add_term(sums: tuple[Any, Any], order: Any) -> tuple[Any, None]:
        term = (matrix @ sums[1]) / (order * pieces).astype(norm.dtype)
        return (sums[0] + term, term), None

    def advance(state: tuple[Any, Any]) -> tuple[Any, Any]:
        done, vector = state
        return done + 1, scan(add_term, (vector, vector), np.arange(1.0, _TERMS + 1))[0][0]

    start = b.astype(np.result_type(matrix.dtype, b.dtype, np.float32))
    return while_loop(lambda state: state[0] < pieces, advance, (0, start))[1]
