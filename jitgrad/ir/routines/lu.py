"""The LU factorisation of one square matrix, with its factors packed as LAPACK packs them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from jitgrad.ir.arithmetic import select
from jitgrad.ir.indexing import gather
from jitgrad.ir.library import Routine, Site, call
from jitgrad.ir.node import INDEX, Node
from jitgrad.ir.reductions import matmul, swap_last
from jitgrad.ir.routines.host import host_routine, scipy_module
from jitgrad.ir.routines.matrices import on_diagonal, per_row, triangle
from jitgrad.ir.routines.triangular import solve_triangular
from jitgrad.ir.views import positions
from jitgrad.support.threads import ignoring_warnings


def _run_factor(xp: Any, out: Sequence[Any], a: Any) -> None:
    linalg = scipy_module(xp, "linalg")
    with ignoring_warnings():  # of a singular matrix
        out[0][...], out[1][...] = linalg.lu_factor(a, check_finite=False)


@host_routine
def _run_order(pivots: Any) -> list[Any]:
    order = list(range(len(pivots)))
    for row, other in enumerate(np.clip(pivots, 0, len(pivots) - 1).tolist()):
        order[row], order[other] = order[other], order[row]
    return [order]


def unit_diagonal(a: Node) -> Node:
    return select(on_diagonal(a.shape), 1, a)


def _tangents(site: Site, da: Node) -> list[Node | None]:
    packed, pivots = site.results
    lower, upper = unit_diagonal(triangle(packed, lower=True)), triangle(packed, lower=False)
    permuted = gather(da, [per_row(row_order(pivots)), positions(da.shape, 1)])
    half = solve_triangular(lower, permuted, lower=True)
    mixing = swap_last(solve_triangular(swap_last(upper), swap_last(half), lower=True))
    below, above = triangle(mixing, lower=True, strict=True), triangle(mixing, lower=False)
    return [matmul(lower, below) + matmul(above, upper), None]


_FACTOR = Routine("lu_factor", _run_factor, _tangents)
_ORDER = Routine("row_order", _run_order)


def lu_factor(a: Node) -> tuple[Node, ...]:
    """The packed factors, and for each row in turn the row that it was exchanged with."""
    return call(_FACTOR, [a], [(a.shape, a.dtype), (a.shape[:1], np.dtype(np.int32))])


def row_order(pivots: Node) -> Node:
    """The order of the rows after these exchanges."""
    return call(_ORDER, [pivots], [(pivots.shape, INDEX)])[0]
