"""Graph Laplacians."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.sparse import csgraph

from jitgrad.libraries.numpy.common import counting
from jitgrad.libraries.scipy.choices import only_for_gradients
from jitgrad.libraries.scipy.sparse.entries import Entries, joined
from jitgrad.libraries.scipy.sparse.matrix import Sparse, as_sparse, is_sparse
from jitgrad.tracer import implements


def _values(matrix: Any) -> Any:
    return matrix.entries.values if type(matrix) is Sparse else matrix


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
