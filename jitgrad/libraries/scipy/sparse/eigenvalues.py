"""Some eigenvalues of a large symmetric matrix or operator. ARPACK finds them, and no matrix is written out.

The eigenvectors that it finds span a subspace. As the matrix moves, each Newton step for that subspace makes
one more order of its derivatives right. The small problem within the subspace then gives the derivatives of
values and vectors, repeated eigenvalues included.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from jitgrad.ir.leaves import constant
from jitgrad.ir.node import Node
from jitgrad.ir.surrogate import with_slopes_of
from jitgrad.libraries.numpy.common import apply
from jitgrad.libraries.scipy.common import held, refuse_unless
from jitgrad.libraries.scipy.linalg.decompositions import generalised_eigh
from jitgrad.libraries.scipy.solvers.callbacks import moves
from jitgrad.libraries.scipy.solvers.formulas import Formula
from jitgrad.libraries.scipy.solvers.hosted import Made, Search
from jitgrad.libraries.scipy.solvers.linear import LARGEST_DENSE, LinearMap, System
from jitgrad.libraries.scipy.solvers.vectors import item
from jitgrad.libraries.scipy.sparse.direct import Factored
from jitgrad.libraries.scipy.sparse.matrix import as_sparse, is_sparse
from jitgrad.libraries.scipy.sparse.operators import is_operator, operand
from jitgrad.tracer import Tracer, asarray, concrete, implements
from jitgrad.tracer.trace import current_trace

_FLOAT = np.dtype(float)
_SIGNATURE = inspect.signature(linalg.eigsh)
_MERITS: dict[str, Callable[[Any], Any]] = {"LM": abs, "SM": lambda w: -abs(w), "SA": np.negative}


def _lanczos(A: Any, k: int, **options: Any) -> dict[str, object]:
    """SciPy starts from a random vector. A fixed one gives the same bits in each call."""
    random = np.random.default_rng(0)
    if options.get("v0") is None:
        options["v0"] = random.uniform(-1, 1, A.shape[0])
    if "rng" in _SIGNATURE.parameters and options.get("rng") is None:
        options["rng"] = random
    values, vectors = linalg.eigsh(A, k, **options)
    order = np.argsort(values, kind="stable")
    return {"values": values[order], "vectors": vectors[:, order]}


def _symmetric(A: Any, product: Formula) -> Formula:
    """The product with a matrix, both of whose triangles share the gradient."""
    if is_operator(A):
        return product
    matrix = as_sparse(A) if is_sparse(A) else asarray(A)
    return Formula.of(lambda v: [(product(v) + (matrix.T @ Tracer(v)).node) / 2], *product.arguments)


def _times(product: Formula, x: Any) -> Any:
    return Tracer(product(x.node)) if x.ndim == 1 else Tracer(product.mapped(x.T.node)[0]).T


def _shifted_inverse(A: Any, M: Any, sigma: Any, size: int) -> Callable[[Any], Any] | None:
    """What shift-invert mode applies, for matrices that are given as such."""
    if sigma is None or is_operator(A) or is_operator(M):
        return None
    if is_sparse(A) and (M is None or is_sparse(M)):
        return Factored(
            as_sparse(A) - as_sparse(sparse.eye_array(size) if M is None else M) * sigma, raises=False
        ).solve
    a, m = (
        as_sparse(x).toarray() if is_sparse(x) else asarray(x) for x in (A, np.eye(size) if M is None else M)
    )
    inverse = np.linalg.inv(a - sigma * m)
    return lambda v: inverse @ v


class _Subspace:
    """That of `vectors`, for the problem `stiffness(v) = value * mass(v)`."""

    def __init__(
        self,
        stiffness: Formula,
        mass: Formula,
        values: Any,
        vectors: Any,
        inverse: Callable[[Any], Any] | None,
    ) -> None:
        self._stiffness, self._mass, self._values, self._vectors = stiffness, mass, values, vectors
        self._weighted, self._inverse = _times(mass.held(), vectors), inverse
        probe = Tracer(constant(np.random.default_rng(0).normal(size=len(vectors))))
        sizes = [np.linalg.norm(_times(x.held(), probe)) for x in (stiffness, mass)]
        self._scale = sizes[0] / sizes[1]  # a typical eigenvalue

    def _outside(self, apply: Callable[[Any], Any], v: Any, left: Any, right: Any, scale: Any) -> Node:
        """`apply` between projections that leave out the subspace, on which this is `scale` instead."""
        inside = right.T @ v
        image = apply(v - left @ inside)
        return (image + right @ (scale * inside - left.T @ image)).node

    def _correction(self, value: Node, residual: Node) -> list[Node]:
        """Newton's step for one vector, with the Jacobian held where ARPACK ended."""
        vectors, weighted, scale = self._vectors, self._weighted, self._scale

        def shifted(v: Any) -> Any:
            return _times(self._stiffness.held(), v) - Tracer(value) * _times(self._mass.held(), v)

        matrix = Formula.of(lambda v: [self._outside(shifted, Tracer(v), vectors, weighted, scale)], residual)
        system, operands = System(LinearMap(matrix.graph), "minres", is_symmetric=True), matrix.operands
        if (inverse := self._inverse) and residual.size > LARGEST_DENSE:
            helper = Formula.of(
                lambda v: [self._outside(inverse, Tracer(v), weighted, vectors, 1 / scale)], residual
            )
            system = System(system.matrix, "gcrotmk", LinearMap(helper.graph), is_symmetric=True)
            operands += helper.held().operands
        side = Tracer(residual) - weighted @ (vectors.T @ Tracer(residual))
        return [system.solve(operands, side.node)]

    def _products(self, basis: Any) -> tuple[Any, Any, Any, Any]:
        stiff, heavy = _times(self._stiffness, basis), _times(self._mass, basis)
        return stiff, heavy, basis.T @ stiff, basis.T @ heavy

    def eigenpairs(self, order: int) -> tuple[Any, Any]:
        """Values with right derivatives up to `2 * order + 1`, and vectors with them up to `order`."""
        basis = self._vectors
        corrections = Formula.of(self._correction, item(self._values.node, 0), item(basis.T.node, 0))
        for _ in range(order):
            stiff, heavy, a, m = self._products(basis)
            residuals = stiff - heavy @ np.linalg.solve(m, a)
            (steps,) = corrections.mapped(self._values.node, residuals.T.node)
            basis = apply(with_slopes_of, self._vectors, basis - Tracer(steps).T)
        a, m = self._products(basis)[2:]
        values, turn = generalised_eigh((a + a.T) / 2, (m + m.T) / 2, True, 1)
        return values, basis @ (turn * np.where(np.diagonal(turn) < 0, -1, 1))


@implements(linalg.eigsh)
def eigsh(*given: Any, **named: Any) -> Any:
    options = _SIGNATURE.bind(*given, **named).arguments
    A, k, with_vectors = (
        options.pop("A"),
        concrete(options.pop("k", 6)),
        options.pop("return_eigenvectors", True),
    )
    A = A if is_operator(A) or is_sparse(A) else asarray(A)
    M, sigma, size = options.get("M"), options.get("sigma"), A.shape[0]
    refuse_unless(all(x is None or x.dtype.kind != "c" for x in (A, M)), "a complex matrix")
    refuse_unless(0 < k < size and options.get("mode", "normal") == "normal", "such a k or mode")
    matrix = operand("eigsh", A, size, _FLOAT)
    others = {
        x: operand("eigsh", options[x], size, _FLOAT)
        for x in ("M", "Minv", "OPinv")
        if options.get(x) is not None
    }
    work = Made(_lanczos, matrix.argument, k, **options | {key: x.argument for key, x in others.items()})
    found = Search("eigsh", work, values=((k,), _FLOAT), vectors=((size, k), _FLOAT)).fields
    values, vectors = Tracer(found["values"]), Tracer(found["vectors"])

    stiffness = _symmetric(A, matrix.product)
    mass = (
        Formula.of(lambda v: [v], *stiffness.arguments) if M is None else _symmetric(M, others["M"].product)
    )
    if any(map(moves, (*stiffness.operands, *mass.operands))):
        inverse = _shifted_inverse(A, M, sigma, size)
        if "OPinv" in others:
            inverse = functools.partial(_times, others["OPinv"].product)
        subspace, order = _Subspace(stiffness, mass, values, vectors, inverse), current_trace().levels
        values = apply(with_slopes_of, values, subspace.eigenpairs(order // 2)[0])
        vectors = subspace.eigenpairs(order)[1] if with_vectors else vectors
    dtype = np.result_type(A.dtype, 1.0)
    if with_vectors:
        return values.astype(dtype), vectors.astype(dtype)
    merit = _MERITS.get(options.get("which", "LM"), np.positive)  # by which SciPy then orders them
    return (values if sigma is not None else values[np.argsort(merit(held(values)))]).astype(dtype)
