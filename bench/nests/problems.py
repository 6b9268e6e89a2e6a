"""The data of each kernel, at any size."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bench.nests import kernels
from bench.workload import Array

Arguments = tuple[Array, ...]


class Problem(NamedTuple):
    """`arguments(rng, n)` are the kernel's, and its work grows as `n ** order`."""

    kernel: Callable[..., Array]
    arguments: Callable[[np.random.Generator, int], Arguments]
    size: int
    order: int

    @property
    def name(self) -> str:
        return self.kernel.__name__

    def size_for(self, work: float) -> int:
        """The size at which it is this many times the usual work."""
        return round(self.size * work ** (1 / self.order))


def dominant(rng: np.random.Generator, n: int) -> Arguments:
    return (np.eye(n) + rng.random((n, n)) / n,)


def two_matrices(rng: np.random.Generator, n: int) -> Arguments:
    return tuple(rng.normal(size=(2, n, n)) / np.sqrt(n))


def two_grids(rng: np.random.Generator, n: int) -> Arguments:
    return rng.normal(size=(n, n)), rng.uniform(0.3, 0.7, (n, n))


def sparse_rows(rng: np.random.Generator, n: int) -> Arguments:
    """Most rows are short and a few are long. All the entries are below the diagonal."""
    counts = np.minimum(rng.geometric(0.1, n), np.arange(n))
    columns = (rng.random(counts.sum()) * np.repeat(np.arange(n), counts)).astype(int)
    return 0.1 * rng.normal(size=len(columns)), rng.normal(size=n), columns, np.r_[0, np.cumsum(counts)]


PROBLEMS = [
    Problem(kernels.cholesky, dominant, 120, 3),
    Problem(kernels.doolittle, dominant, 120, 3),
    Problem(kernels.elimination, dominant, 120, 3),
    Problem(kernels.gram_schmidt, dominant, 100, 3),
    Problem(kernels.forward_substitution, lambda rng, n: (*dominant(rng, n), rng.normal(size=n)), 600, 2),
    Problem(kernels.levinson, lambda rng, n: (rng.normal(size=n) / n,), 600, 2),
    Problem(kernels.thomas, lambda rng, n: (np.c_[[-1, 4, -1]] + rng.random((3, n)), rng.random(n)), 5000, 1),
    Problem(kernels.matrix_product, two_matrices, 80, 3),
    Problem(kernels.triangular_product, two_matrices, 120, 3),
    Problem(kernels.rank_update, two_matrices, 120, 3),
    Problem(kernels.covariance, lambda rng, n: (rng.normal(size=(n, n)),), 200, 3),
    Problem(
        kernels.convolution,
        lambda rng, n: (rng.normal(size=(4, n, n, 3)), 0.1 * rng.normal(size=(3, 3, 3, 16))),
        48,
        2,
    ),
    Problem(kernels.sparse_product, sparse_rows, 5000, 1),
    Problem(kernels.sparse_substitution, sparse_rows, 5000, 1),
    Problem(kernels.jacobi, lambda rng, n: (rng.normal(size=(n, n)),), 200, 2),
    Problem(kernels.gauss_seidel, two_grids, 50, 2),
    Problem(kernels.maxwell, two_grids, 200, 2),
    Problem(kernels.smoothing, lambda rng, n: (rng.normal(size=(n, n)), np.array([0.5, 0.2])), 300, 2),
    Problem(kernels.time_warping, lambda rng, n: tuple(rng.normal(size=(2, n))), 150, 2),
    Problem(kernels.pair_forces, lambda rng, n: (rng.normal(size=(n, 3)),), 500, 2),
]
