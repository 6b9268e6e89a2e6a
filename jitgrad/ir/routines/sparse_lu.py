"""LU factors, on the host, of many matrices that share one pattern, which is analysed once."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jitgrad.ir.leaves import constant_array
from jitgrad.ir.node import Node
from jitgrad.support.threads import cached_property, imported

Matrix = NDArray[np.float64]
Indices = NDArray[np.int64]
Solver = Callable[[Matrix, bool], Matrix]  # of the system or, if the flag is true, of its transpose
Factoriser = Callable[[Matrix], Solver | None]  # `None` for a singular matrix

_WIDEST_BAND = 24  # on each side of the diagonal. LAPACK does far less bookkeeping than SuperLU


@dataclass(frozen=True)
class Pattern:
    """Constant vectors of the places of distinct float64 entries, the whole diagonal among them."""

    rows: Node
    columns: Node
    size: int
    _last: list[tuple[Matrix, Solver | None]] = field(default_factory=list, compare=False)

    @cached_property
    def _plan(self) -> tuple[Indices | None, Factoriser]:
        """The order in which to take the unknowns, if not their own, and how to factor in that order."""
        rows, columns = constant_array(self.rows), constant_array(self.columns)
        if np.abs(rows - columns).max() <= 1 and self.size > 2:
            return None, _tridiagonal(rows, columns, self.size)
        model = imported("scipy.sparse").csc_array(
            (np.where(rows == columns, self.size, -0.5), (rows, columns))
        )
        order = imported("scipy.sparse.csgraph").reverse_cuthill_mckee(model)
        places = np.argsort(order)
        if np.abs(places[rows] - places[columns]).max() <= _WIDEST_BAND:
            return order, _banded(places[rows], places[columns], self.size)
        places = _superlu(model, "MMD_AT_PLUS_A").perm_c
        return np.argsort(places), _general(places[rows], places[columns], self.size)

    def solve(self, values: Matrix, b: Matrix, transposed: bool) -> Matrix | None:
        """`None` if the matrix is singular. The last factors are kept, since a step solves many times."""
        order, factorise = self._plan
        known = next((entry for entry in self._last[:] if np.array_equal(entry[0], values)), None)
        if known is None:
            self._last[:] = [known := (values.copy(), factorise(values))]
        if (solver := known[1]) is None:
            return None
        if order is None:
            return solver(b, transposed)
        x = np.empty_like(b)
        x[order] = solver(b[order], transposed)
        return x


def _tridiagonal(rows: Indices, columns: Indices, size: int) -> Factoriser:
    lapack, places = imported("scipy.linalg.lapack"), (columns - rows + 1) * size + np.minimum(rows, columns)

    def factorise(values: Matrix) -> Solver | None:
        bands = np.zeros((3, size))
        bands.ravel()[places] = values
        *factors, failed = lapack.dgttrf(bands[0, :-1], bands[1], bands[2, :-1])
        return None if failed else lambda b, transposed: lapack.dgttrs(*factors, b, "NT"[transposed])[0]

    return factorise


def _banded(rows: Indices, columns: Indices, size: int) -> Factoriser:
    lapack, below, above = imported("scipy.linalg.lapack"), (rows - columns).max(), (columns - rows).max()
    height = 2 * below + above + 1
    places = columns * height + below + above + rows - columns

    def factorise(values: Matrix) -> Solver | None:
        bands = np.zeros((size, height))
        bands.ravel()[places] = values
        lu, pivots, failed = lapack.dgbtrf(bands.T, below, above, overwrite_ab=True)
        return (
            None
            if failed
            else lambda b, transposed: lapack.dgbtrs(lu, below, above, b, pivots, transposed)[0]
        )

    return factorise


def _superlu(matrix: Any, ordering: str) -> Any:
    """It pivots on the diagonal unless that is small, and so keeps to an ordering that was made for it."""
    options = {"SymmetricMode": True}
    return imported("scipy.sparse.linalg").splu(matrix, ordering, diag_pivot_thresh=0.01, options=options)


def _general(rows: Indices, columns: Indices, size: int) -> Factoriser:
    csc_array = imported("scipy.sparse").csc_array
    labels = csc_array((np.arange(len(rows)), (rows.astype(np.intc), columns.astype(np.intc))), (size, size))

    def factorise(values: Matrix) -> Solver | None:
        try:
            factors = _superlu(csc_array((values[labels.data], labels.indices, labels.indptr)), "NATURAL")
        except RuntimeError:
            return None
        return lambda b, transposed: factors.solve(b, "NT"[transposed])

    return factorise
