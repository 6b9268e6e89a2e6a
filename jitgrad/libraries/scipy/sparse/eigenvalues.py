"""Graph Laplacians, and the eigenvalues of sparse symmetric matrices."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import csgraph, linalg

from jitgrad.libraries.numpy.common import counting
from jitgrad.libraries.scipy.choices import only_for_gradients
from jitgrad.libraries.scipy.common import held, refuse_unless
from jitgrad.libraries.scipy.linalg.decompositions import generalised_eigh
from jitgrad.libraries.scipy.sparse.entries import Entries, joined
from jitgrad.libraries.scipy.sparse.matrix import Sparse, as_sparse, is_sparse
from jitgrad.tracer import Tracer, asarray, concrete, implements

_MOST_ROWS = 3000  # `eigsh` decomposes the dense matrix, since the slopes of a vector need all the others
_MERITS: dict[str, Callable[[Any], Any]] = {
    "LM": abs,
    "SM": lambda w: -abs(w),
    "LA": np.positive,
    "SA": np.negative,
}


def _values(matrix: Any) -> Any:
    return matrix.entries.values if type(matrix) is Sparse else matrix


def _dense(matrix: Any) -> Any:
    refuse_unless(
        is_sparse(matrix) or isinstance(matrix, Tracer | np.ndarray), "an operator that is not a matrix"
    )
    return as_sparse(matrix).toarray() if is_sparse(matrix) else asarray(matrix)


@implements(csgraph.laplacian)
def laplacian(
    csgraph: Any, normed: bool = False, return_diag: bool = False, use_out_degree: bool = False
) -> Any:
    only_for_gradients(_values(csgraph))
    rows, columns, weights, (n, width), witness = as_sparse(csgraph).entries
    if n != width:
        raise ValueError("a graph's matrix must be square")
    weights = np.where(rows == columns, 0, weights)
    degrees = diagonal = np.bincount(rows if use_out_degree else columns, weights, n).astype(weights.dtype)
    if normed:
        diagonal, degrees = (degrees != 0).astype(weights.dtype), np.where(degrees == 0, 1, np.sqrt(degrees))
        weights = weights / (degrees[rows] * degrees[columns])
    parts = [
        Entries.of(rows, columns, -weights, (n, n), witness),
        Entries.of(counting(n), counting(n), diagonal, (n, n)),
    ]
    entries = joined(parts, (n, n))
    result = Sparse(entries, "coo", csgraph.is_array) if is_sparse(csgraph) else entries.dense()
    return (result, degrees) if return_diag else result


@implements(linalg.eigsh)
def eigsh(
    A: Any,
    k: Any = 6,
    M: Any = None,
    sigma: Any = None,
    which: str = "LM",
    *,
    return_eigenvectors: bool = True,
) -> Any:
    """The signs of SciPy's vectors are random, as its start is."""
    only_for_gradients(_values(A), _values(M))
    a, k = _dense(A), concrete(k)
    refuse_unless(which in _MERITS and a.dtype.kind == "f", f"a complex matrix, or which={which!r},")
    refuse_unless(0 < k < len(a) <= _MOST_ROWS, f"such a k, or a matrix of over {_MOST_ROWS} rows,")
    a = (a + a.T) / 2
    w, v = np.linalg.eigh(a) if M is None else generalised_eigh(a, (_dense(M) + _dense(M).T) / 2, True, 1)
    best = np.argsort(_MERITS[which](held(w if sigma is None else 1 / (w - sigma))))[-k:]
    best = np.sort(best) if return_eigenvectors or sigma is not None else best
    return (w[best], v[:, best]) if return_eigenvectors else w[best]
