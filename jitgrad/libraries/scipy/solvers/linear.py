"""Linear systems whose matrix is known only by its products with vectors. They are solved on the host."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from jitgrad.autodiff.reverse import NoDerivative, pullback
from jitgrad.ir.closures import applied
from jitgrad.ir.graph import Graph, substitute
from jitgrad.ir.library import Routine, Site, call
from jitgrad.ir.node import Node
from jitgrad.ir.routines.host import host_routine
from jitgrad.ir.views import full
from jitgrad.libraries.scipy.solvers.compiled import Array, Compiled
from jitgrad.libraries.scipy.solvers.formulas import binders_like, slopes

Product = Callable[[Array], Array]

LARGEST_DENSE = 200  # unknowns, up to which a matrix is always written out
_SINGULAR = 1e13  # a condition number, after scaling
_MOST_ENTRIES = 50_000_000
_ROUNDS = 6  # of iteration on what is left, since each method measures its residual in its own way


class LinearMap(Compiled):
    """A closed graph from a vector, and then operands, to a vector of its size that is linear in it."""

    def product(self, operands: Sequence[Array]) -> Product:
        run = self.given(operands)
        return lambda v: run(v)[0]

    @functools.cached_property
    def transposed(self) -> LinearMap:
        vector, *operands = self.graph.inputs
        (weights,), zeros = binders_like([vector]), full(vector.shape, 0, vector.dtype)
        (image,) = pullback(self.graph.outputs, [weights], [vector]).gradients
        other = LinearMap(Graph((weights, *operands), tuple(substitute([image or zeros], {vector: zeros}))))
        other.transposed = self
        return other


class Inverse:
    """Of a small matrix. One that is not `regular` gives the least solution of the nearest system."""

    def __init__(self, matrix: Array) -> None:
        self._rows, self._columns = np.ones(len(matrix)), np.ones(len(matrix))
        for _ in range(4):  # Ruiz's scaling, so that the units of the unknowns do not count
            rows, columns = (np.sqrt(abs(matrix).max(axis)) for axis in (1, 0))
            rows, columns = (np.where(x > 0, x, 1) for x in (rows, columns))
            matrix = matrix / rows[:, None] / columns
            self._rows, self._columns = self._rows * rows, self._columns * columns
        self._inverse, self.is_regular = np.full_like(matrix, np.nan), False
        if np.isfinite(matrix).all():
            left, sizes, right = np.linalg.svd(matrix)
            kept = sizes * _SINGULAR > sizes[0]
            self._inverse = (right[kept].conj().T / sizes[kept]) @ left[:, kept].conj().T
            self.is_regular = bool(kept.all())

    def __call__(self, b: Array) -> Array:
        return self._inverse @ (b / self._rows) / self._columns


def written_out(product: Product, size: int) -> Array:
    return np.stack([product(column) for column in np.eye(size)], 1)


def _factored(product: Product, size: int) -> Product | None:
    """A direct solver, from the product with each unit vector. `None` if the matrix is singular."""
    if size <= LARGEST_DENSE:
        inverse = Inverse(written_out(product, size))
        return inverse if inverse.is_regular else None
    rows, values, ends = [], [], [0]
    for index in range(size):
        column = product(np.eye(1, size, index)[0])
        rows.append(np.flatnonzero(column))
        values.append(column[rows[-1]])
        ends.append(ends[-1] + len(rows[-1]))
        if ends[-1] > _MOST_ENTRIES or not np.isfinite(values[-1]).all():
            return None
    try:
        return linalg.splu(
            sparse.csc_array((np.concatenate(values), np.concatenate(rows), ends), (size,) * 2)
        ).solve
    except RuntimeError:
        return None


class _TooSlow(Exception):
    """An iteration has taken more products than writing the matrix out would."""


@dataclass(frozen=True, eq=False)
class System:
    """How to solve with `matrix`. Its operands come first, and then those of the `preconditioner`.

    A large system is iterated by SciPy's `method`. If that does not serve, the matrix is written out.
    """

    matrix: LinearMap
    method: str = "gcrotmk"
    preconditioner: LinearMap | None = None
    is_symmetric: bool = False  # for all values of the operands
    tolerance: float = 1e-8  # for the residual, relative to the right side. It aims at a thousandth of this
    _factors: list[tuple[list[bytes], Product | None]] = field(default_factory=list, init=False)

    @property
    def count(self) -> int:
        """Of the matrix's operands."""
        return len(self.matrix.graph.inputs) - 1

    @functools.cached_property
    def transposed(self) -> System:
        if self.is_symmetric:
            return self
        try:
            preconditioner = self.preconditioner and self.preconditioner.transposed
        except NoDerivative:
            preconditioner = self.preconditioner  # which changes only the speed
        other = replace(self, matrix=self.matrix.transposed, preconditioner=preconditioner)
        vars(other)["transposed"] = self
        return other

    def _iterated(self, product: Product, operands: Sequence[Array], b: Array) -> Array | None:
        budget = iter(range(2 * b.size))

        def counted(v: Array) -> Array:
            if next(budget, None) is None or not np.isfinite(image := product(v)).all():
                raise _TooSlow
            return image

        def operator(apply: Product) -> linalg.LinearOperator:
            return linalg.LinearOperator((b.size,) * 2, apply, dtype=b.dtype)

        helper = self.preconditioner and operator(self.preconditioner.product(operands[self.count :]))
        x, left, whole = np.zeros_like(b), b, np.linalg.norm(b)
        size, aim = whole, self.tolerance / 1000 * whole
        for _ in range(_ROUNDS):
            # The general method looks at the true residual, which rounding keeps from falling far at once.
            rtol = max(aim / size, 1e-6 if self.method == "gcrotmk" else 0)
            try:
                step, _ = getattr(linalg, self.method)(
                    operator(counted), left / size, M=helper, rtol=rtol, maxiter=2 * b.size
                )
            except _TooSlow:
                break
            x = x + size * step
            left = b - product(x)
            before, size = size, np.linalg.norm(left)
            if size <= 10 * aim or not size < before / 2:
                break
        rough = np.random.default_rng(0).normal(size=b.size)
        rounding = 1e-14 * np.linalg.norm(x) * np.linalg.norm(product(rough)) / np.linalg.norm(rough)
        return x if size <= max(self.tolerance * whole, min(rounding, 1e-4 * whole)) else None

    def on_host(self, operands: Sequence[Array], b: Array) -> Array:
        """The solution, which is NaN if there is not just one."""
        if not np.isfinite(b).all():
            return np.full_like(b, np.nan)
        product = self.matrix.product(operands[: self.count])
        if not b.any() and b.size > LARGEST_DENSE:
            return b
        if b.size > LARGEST_DENSE and (x := self._iterated(product, operands, b)) is not None:
            return x
        # A Jacobian solves with one matrix many times, so the last factors are kept.
        key = [np.asarray(x).tobytes() for x in operands[: self.count]]
        known = next((entry for entry in self._factors if entry[0] == key), None)
        self._factors[:] = [known := known or (key, _factored(product, b.size))]
        return np.full_like(b, np.nan) if known[1] is None else known[1](b)

    def solve(self, operands: Sequence[Node], b: Node) -> Node:
        """The solution, with derivatives in `b` and in the operands of the matrix."""
        return call(_SOLVE, [*operands, b], [(b.shape, b.dtype)], system=self)[0]


@host_routine
def _run(*arrays: Array, system: System) -> list[Array]:
    return [system.on_host(arrays[:-1], arrays[-1])]


def _tangents(site: Site, *directions: Node | None) -> list[Node | None]:
    system, (x,) = site.options["system"], site.results
    at, along = [x, *site.operands[: system.count]], [None, *directions[: system.count]]
    (moved,) = slopes(lambda *given: applied(system.matrix.graph, given), at, along)[1]
    return [-system.solve(site.operands[:-1], moved)]


def _transpose(site: Site, cotangent: Node) -> Node:
    return site.options["system"].transposed.solve(site.operands[:-1], cotangent)


_SOLVE = Routine("linear_solve", _run, _tangents, _transpose)
