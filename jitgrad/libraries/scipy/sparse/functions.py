"""Functions of sparse matrices."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.sparse import linalg

from jitgrad.frontend.control.loops import run_for, run_while
from jitgrad.libraries.scipy.common import held
from jitgrad.libraries.scipy.sparse.matrix import as_sparse, is_sparse
from jitgrad.tracer import asarray, implements
from jitgrad.tracer.provenance import user_source

# Taylor's series of the exponential, to so many terms, is exact to rounding up to this norm.
_TERMS, _REACH = 24, 2.0


@implements(linalg.expm_multiply)
def expm_multiply(A: Any, B: Any) -> Any:
    matrix, b = as_sparse(A) if is_sparse(A) else asarray(A), asarray(B)
    if len(matrix.shape) != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError("only a square matrix has an exponential")
    if b.ndim not in (1, 2) or len(b) != matrix.shape[1]:
        raise ValueError(f"a matrix of shape {matrix.shape} cannot multiply one of {b.shape}")
    norm = held(asarray(abs(matrix).sum(0)).max())
    pieces = np.where(np.isfinite(norm), np.maximum(np.ceil(norm / _REACH), 1), 1)[()]

    total = term = b.astype(np.result_type(matrix.dtype, b.dtype, np.float32))
    done = 0

    def add_term(order: Any) -> None:
        nonlocal total, term
        term = (matrix @ term) / (order * pieces).astype(norm.dtype)
        total = total + term

    def advance() -> None:
        nonlocal term, done
        run_for(range(1, _TERMS + 1), add_term, None, (site, "terms"))
        term, done = total, done + 1

    site = (user_source(), "expm_multiply")
    run_while(lambda: bool(done < pieces), advance, None, site, merges=True)
    return total
