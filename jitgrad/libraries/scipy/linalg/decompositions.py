"""Factorisations and eigenvalue problems."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import linalg

from jitgrad.ir.routines import lu as packed_lu
from jitgrad.ir.routines import schur as schur_form
from jitgrad.ir.routines import spectral
from jitgrad.ir.routines.gauge import with_free_phases
from jitgrad.ir.surrogate import with_slopes_of
from jitgrad.libraries.numpy.common import apply, fail_if, filled
from jitgrad.libraries.scipy.choices import chosen, only_for_gradients
from jitgrad.libraries.scipy.common import held, refuse_unless
from jitgrad.libraries.scipy.linalg.operands import mirrored, operands, require_square, triangle
from jitgrad.libraries.scipy.linalg.solvers import substitute
from jitgrad.support.threads import imported
from jitgrad.tracer import Tracer, as_node, asarray, concrete, implements

# Of the eigenvalues of `inv(b) @ a`, relative to the largest.
_MOST_ERROR = 1e-6


@implements(linalg.cholesky)
def cholesky(a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    a = np.atleast_2d(*operands(a, check_finite=check_finite))
    require_square(a)
    return np.linalg.cholesky(a, upper=not lower)


@implements(linalg.cho_factor)
def cho_factor(a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    factor = cholesky(a, lower, check_finite=check_finite)
    if not linalg.cho_factor(np.eye(2) + 1)[0].all():  # SciPy 1.18 clears the other triangle
        return factor, lower
    inside = triangle(filled(factor.shape[-2:], True, bool), lower)
    return np.where(inside, factor, asarray(a, factor.dtype)), lower


@implements(linalg.lu_factor)
def lu_factor(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    (a,) = operands(a, check_finite=check_finite)
    refuse_unless(a.ndim == 2 and a.shape[0] == a.shape[1], "anything but one square matrix")
    return tuple(map(Tracer, packed_lu.lu_factor(a.node)))


@implements(linalg.lu)
def lu(
    a: Any,
    permute_l: bool = False,
    overwrite_a: bool = False,
    check_finite: bool = True,
    p_indices: bool = False,
) -> Any:
    packed, pivots = lu_factor(a, check_finite=check_finite)
    lower, upper = apply(packed_lu.unit_diagonal, np.tril(packed)), np.triu(packed)
    places = np.argsort(apply(packed_lu.row_order, pivots))
    if permute_l:
        return lower[places], upper
    if p_indices:
        return places.astype(np.int32), lower, upper
    return (places[:, None] == np.arange(len(places))).astype(packed.real.dtype), lower, upper


@implements(linalg.qr)
def qr(
    a: Any,
    overwrite_a: bool = False,
    lwork: Any = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> Any:
    refuse_unless(not pivoting and mode != "raw", "pivoting or mode='raw'")
    if mode not in ("full", "qr", "r", "economic"):
        raise ValueError("the modes of qr are economic, full, r and raw")
    (a,) = operands(a, check_finite=check_finite)
    q, r = np.linalg.qr(a, "reduced" if mode == "economic" else "complete")
    return (r,) if mode == "r" else (q, r)


@implements(linalg.svd)
def svd(
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    refuse_unless(lapack_driver == "gesdd", f"lapack_driver={lapack_driver!r}")
    (a,) = operands(a, check_finite=check_finite)
    return tuple(np.linalg.svd(a, full_matrices)) if compute_uv else np.linalg.svdvals(a)


@implements(linalg.svdvals)
def svdvals(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return svd(a, compute_uv=False, check_finite=check_finite)


def _rank(a: Any, sizes: Any, rcond: Any) -> int:
    refuse_unless(a.ndim == 2 and a.size, "anything but one matrix")
    return int(
        np.sum(sizes > sizes[0] * (np.finfo(sizes.dtype).eps * max(a.shape) if rcond is None else rcond))
    )


@implements(linalg.null_space)
def null_space(A: Any, rcond: Any = None) -> Any:
    only_for_gradients(A)
    _, sizes, vh = svd(A)
    return vh[_rank(asarray(A), sizes, rcond) :].T.conj()


@implements(linalg.orth)
def orth(A: Any, rcond: Any = None) -> Any:
    only_for_gradients(A)
    u, sizes, _ = svd(A, full_matrices=False)
    return u[:, : _rank(asarray(A), sizes, rcond)]


def generalised_eigh(a: Any, b: Any, lower: bool, kind: int) -> tuple[Any, Any]:
    """With `b = factor @ factor.H`, the problem becomes an ordinary one in another basis."""
    a, factor = mirrored(a, lower), np.linalg.cholesky(mirrored(b, lower))
    adjoint = factor.mT.conj()
    if kind == 1:
        ordinary = substitute(factor, substitute(factor, a, lower=True).mT.conj(), lower=True)
    else:
        ordinary = adjoint @ a @ factor
    w, v = np.linalg.eigh(ordinary, "L" if lower else "U")
    return w, factor @ v if kind == 3 else substitute(adjoint, v, lower=False)


def _subset(w: Any, by_index: Any, by_value: Any) -> Any:
    if by_index is not None and by_value is not None:
        raise ValueError("choose a subset by index or by value, not both")
    if by_value is not None:
        refuse_unless(w.ndim == 1, "a subset by value of a stack")
        return slice(*(int(np.sum(w <= bound)) for bound in by_value))
    first, last = (0, w.shape[-1] - 1) if by_index is None else map(int, by_index)
    if by_index is not None and not 0 <= first <= last < w.shape[-1]:
        raise ValueError(f"subset_by_index must rise, and lie within [0, {w.shape[-1] - 1}]")
    return slice(first, last + 1)


def _eigenvectors(*operands: Any, solve: Any, shape: tuple[int, ...], **options: Any) -> list[Any]:
    return [solve(*operands, **options)[1].reshape(shape)]


def _signed(vectors: Any, solve: Any, operands: Any, is_free: Any = False, **options: Any) -> Any:
    """`vectors` with the signs or phases that `solve` gives them, which only running it tells.

    How a phase moves is not known in a column that `is_free`, or that `solve` anchors in another way.
    """
    forms, failure = (
        [(vectors.shape, vectors.dtype)],
        (np.linalg.LinAlgError, "the eigenvectors were not found"),
    )
    (found,) = chosen(_eigenvectors, operands, forms, failure, solve=solve, shape=vectors.shape, **options)
    overlap = held((vectors.conj() * found).sum(-2, keepdims=True))
    phases = np.where(overlap == 0, 1, overlap / abs(overlap))
    if vectors.dtype.kind != "c":
        return vectors * phases
    is_free = is_free | (abs(phases.imag) > np.finfo(vectors.dtype).eps ** 0.5)
    return Tracer(with_free_phases(as_node(vectors * phases), as_node(is_free)))


@implements(linalg.schur)
def schur(
    a: Any,
    output: str = "real",
    lwork: Any = None,
    overwrite_a: bool = False,
    sort: Any = None,
    check_finite: bool = True,
) -> Any:
    only_for_gradients(a)
    if output not in ("real", "complex", "r", "c"):
        raise ValueError(f"a Schur form is real or complex, and not {output!r}")
    refuse_unless(sort is None or isinstance(sort, str), "a function as `sort`")
    if sort not in (None, "lhp", "rhp", "iuc", "ouc"):
        raise ValueError(f"{sort!r} names no region of eigenvalues: there are lhp, rhp, iuc and ouc")
    (a,) = operands(a, check_finite=check_finite)
    require_square(a)
    refuse_unless(a.ndim == 2 and a.size, "anything but one matrix with elements")
    a = asarray(a, np.result_type(a.dtype, 1j)) if output.startswith("c") else a
    t, z, count, failed = map(Tracer, schur_form.schur(a.node, sort))
    fail_if(failed, np.linalg.LinAlgError, "the Schur form was not found")
    if a.dtype.kind == "c":  # LAPACK's iteration picks the phase of each column
        z = Tracer(with_free_phases(z.node, as_node(True)))
        t = apply(with_slopes_of, t, np.triu(np.conj(z).T @ a @ z))
    return (t, z) if sort is None else (t, z, int(concrete(count)))


@implements(linalg.eigh)
def eigh(
    a: Any,
    b: Any = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: Any = None,
    subset_by_value: Any = None,
    driver: str | None = None,
) -> Any:
    if type not in (1, 2, 3):
        raise ValueError("a generalised eigenproblem is of type 1, 2 or 3")
    pair = operands(*(x for x in (a, b) if x is not None), check_finite=check_finite)
    require_square(*pair)
    if b is None:
        w, v = np.linalg.eigh(pair[0], "L" if lower else "U")
    else:
        w, v = generalised_eigh(pair[0], pair[1], lower, type)
    kept = _subset(w, subset_by_index, subset_by_value)
    if eigvals_only:
        return w[..., kept]
    # "evd" and "gvd" take the same steps as NumPy, and the signs that "evr" gives are a matter of rounding.
    if subset_by_index is None and subset_by_value is None and driver in (None, "evr", "evd", "gvd"):
        return w[..., kept], v[..., kept]
    subsets = {"subset_by_index": subset_by_index, "subset_by_value": subset_by_value}
    options = {name: x if x is None else tuple(concrete(list(x))) for name, x in subsets.items()}
    return w[..., kept], _signed(
        v[..., kept], linalg.eigh, pair, lower=lower, type=type, driver=driver, **options
    )


@implements(linalg.eigvalsh)
def eigvalsh(a: Any, b: Any = None, **options: Any) -> Any:
    return eigh(a, b, eigvals_only=True, **options)


@implements(linalg.eigh_tridiagonal)
def eigh_tridiagonal(
    d: Any,
    e: Any,
    eigvals_only: bool = False,
    select: str = "a",
    select_range: Any = None,
    check_finite: bool = True,
) -> Any:
    refuse_unless(select in ("a", "i", "v"), f"select={select!r}")
    a = np.diag(asarray(d)) + np.diag(asarray(e), -1)
    w, v = eigh(a, check_finite=check_finite)
    kept = _subset(w, *(select_range if select == name else None for name in "iv"))
    if eigvals_only or select == "a":
        return w[kept] if eigvals_only else (w, v)
    bounds = tuple(concrete(list(select_range)))
    return w[kept], _signed(v[:, kept], linalg.eigh_tridiagonal, [d, e], select=select, select_range=bounds)


@implements(linalg.eigvalsh_tridiagonal)
def eigvalsh_tridiagonal(d: Any, e: Any, select: str = "a", select_range: Any = None) -> Any:
    return eigh_tridiagonal(d, e, True, select, select_range)


def _order(values: Any, *pencil: Any) -> list[Any]:
    """Where in `values` each of SciPy's eigenvalues is."""
    gaps = abs(linalg.eig(*pencil)[0][:, None] - values)
    return [imported("scipy.optimize").linear_sum_assignment(gaps)[1]]


def _generalised_eig(a: Any, b: Any, right: bool) -> Any:
    refuse_unless(a.ndim == 2 and a.shape == b.shape, "anything but two matrices of one shape")
    sizes = abs(held(b)).max(1, keepdims=True)
    is_regular = (sizes > 0).all() and np.linalg.cond(held(b) / sizes) * np.finfo(b.dtype).eps < _MOST_ERROR
    refuse_unless(is_regular, "a `b` that is singular, or nearly so,")
    w, v = eig(np.linalg.solve(b, a))
    failure = (np.linalg.LinAlgError, "the eigenvalues of this pair of matrices were not found")
    (order,) = chosen(_order, [w, a, b], [(w.shape, int)], failure)
    if not right:
        return w[order]
    # The phase of a complex vector is whatever the steps of the QZ algorithm leave.
    is_free = (w[order].imag != 0) | (a.dtype.kind == "c")
    return w[order], _signed(v[:, order], linalg.eig, [a, b], is_free)


@implements(linalg.eig)
def eig(
    a: Any,
    b: Any = None,
    *,
    right: bool = True,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    if b is not None:
        only_for_gradients(a, b)
        a, b = operands(a, b, check_finite=check_finite)
        return _generalised_eig(a, b, right)
    (a,) = operands(a, check_finite=check_finite)
    require_square(a)
    w, v, failed = map(Tracer, spectral.eig(as_node(a)))
    fail_if(failed, np.linalg.LinAlgError, "eig algorithm did not converge")
    if not right:
        return w
    return w, v.real if a.dtype.kind == "f" and np.all(w.imag == 0) else v


@implements(linalg.eigvals)
def eigvals(a: Any, b: Any = None, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return eig(a, b, right=False, check_finite=check_finite)
