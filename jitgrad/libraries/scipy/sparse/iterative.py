"""Iterative solvers. SciPy's own iteration gives the value, and the exact solution gives the slopes."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from jitgrad.ir.library import Routine, call
from jitgrad.ir.node import INDEX
from jitgrad.ir.routines.host import host_routine
from jitgrad.ir.surrogate import with_slopes_of
from jitgrad.libraries.numpy.common import apply
from jitgrad.libraries.scipy.common import held, only_doubles, refuse_unless
from jitgrad.libraries.scipy.solvers.roots.nonsmooth import NEAR_ENOUGH
from jitgrad.libraries.scipy.sparse.direct import Factored
from jitgrad.libraries.scipy.sparse.matrix import as_sparse, is_sparse
from jitgrad.tracer import Kind, Tracer, concrete, implements


def _iterate(rows: Any, columns: Any, values: Any, b: Any, start: Any, *, name: str, **options: Any) -> Any:
    matrix = sparse.csr_array((values, (rows, columns)), shape=(len(b), len(b)))
    return getattr(linalg, name)(matrix, b, start, **options)


ITERATE = Routine("iterative_solve", host_routine(_iterate))


def _solve(
    name: str, A: Any, b: Any, x0: Any = None, *, rtol: Any = 1e-5, atol: Any = 0.0, maxiter: Any = None
) -> tuple[Any, Any]:
    refuse_unless(is_sparse(A) or isinstance(A, Tracer | np.ndarray), "an operator that is not a matrix")
    matrix, options = as_sparse(A), concrete({"rtol": rtol, "atol": atol, "maxiter": maxiter})
    rows, columns, values = matrix.entries[:3]
    values, b, start = only_doubles(values, b, np.zeros(matrix.shape[0]) if x0 is None else x0)
    refuse_unless(b.shape == start.shape == matrix.shape[:1] and options["atol"] >= 0, "such a b, x0 or atol")
    exact = Factored(matrix, raises=False).solve(b)
    operands = [rows.node, columns.node, *(held(x).node for x in (values, b, start))]
    x, info = call(ITERATE, operands, [(b.shape, b.dtype), ((), INDEX)], name=name, **options)
    # An iteration that was cut short does not have the slopes of the solution.
    is_off = (Tracer(info) != 0) & (
        np.linalg.norm(Tracer(x) - held(exact)) > NEAR_ENOUGH * np.linalg.norm(held(exact))
    )
    return apply(with_slopes_of, x, exact * np.where(is_off, np.nan, 1)), Tracer(info, Kind.PYTHON)


for _name in ("cg", "bicgstab", "gmres"):
    implements(getattr(linalg, _name))(functools.partial(_solve, _name))
