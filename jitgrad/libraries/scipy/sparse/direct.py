"""`scipy.sparse.linalg`'s direct solvers. A column ordering changes only their speed, so any is accepted."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.sparse import linalg

from jitgrad.ir.routines.sparse import solve_sparse
from jitgrad.libraries.numpy.common import fail_if
from jitgrad.libraries.scipy.common import refuse_unless
from jitgrad.libraries.scipy.sparse.matrix import as_sparse, is_sparse
from jitgrad.tracer import Tracer, as_node, asarray, implements
from jitgrad.tracer.stand_in import StandIn


class Factored(StandIn):
    """Stands in for SuperLU's factors. The routine itself reuses them between solves."""

    def __init__(self, matrix: Any, raises: bool = True) -> None:
        self._entries, self._raises, self.shape = as_sparse(matrix).copy().entries, raises, matrix.shape
        if self.shape[0] != self.shape[1]:
            raise ValueError(f"only a square matrix can be factored, not one of shape {self.shape}")

    def original_class(self) -> type:
        return linalg.SuperLU

    def solve(self, rhs: Any, trans: str = "N") -> Any:
        if trans not in ("N", "T", "H"):
            raise ValueError("trans must be N, T, or H")
        (rows, columns, values), b = self._entries[:3], asarray(rhs)
        if b.ndim not in (1, 2) or len(b) != self.shape[0]:
            raise ValueError(f"matrix - rhs dimension mismatch ({self.shape} - {b.shape})")
        dtype = np.result_type(values.dtype, b.dtype, np.float32)
        values, sides = values.conj() if trans == "H" else values, b[:, None] if b.ndim == 1 else b
        x, singular = solve_sparse(
            rows.node, columns.node, as_node(values, dtype), as_node(sides, dtype), trans != "N"
        )
        if self._raises:
            fail_if(singular, RuntimeError, "Factor is exactly singular")
        return Tracer(x).reshaped(b.shape)


@implements(linalg.spsolve)
def spsolve(A: Any, b: Any, permc_spec: Any = None, use_umfpack: bool = True) -> Any:
    if is_sparse(b):
        refuse_unless(b.shape[1] == 1, "a sparse right side of several columns")
        b = as_sparse(b).toarray()
    x = Factored(as_sparse(A), raises=False).solve(b)
    return x[:, 0] if x.shape[1:] == (1,) else x


@implements(linalg.splu)
def splu(A: Any, permc_spec: Any = None) -> Factored:
    return Factored(as_sparse(A))


@implements(linalg.factorized)
def factorized(A: Any) -> Any:
    return splu(A).solve
