"""`solve`, `inverse` and `slogdet` of stacks of square matrices.

A matrix is factored by one node, which interning shares between all three and their derivatives. A
stack of small matrices goes to the library whole instead, since a Python loop would cost more than
factoring again. As in NumPy, single precision is computed in double.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jitgrad.ir import factorisation
from jitgrad.ir.arithmetic import add, cast, equal
from jitgrad.ir.complex import imag, real
from jitgrad.ir.library import Routine, Site, call, feeds_along, reach_along
from jitgrad.ir.node import BOOL, Node
from jitgrad.ir.reductions import any_of, matmul, reduce, swap_last
from jitgrad.ir.views import full, positions

_LARGEST_STACKED = 48


def _items(a: Any) -> Iterator[tuple[int, ...]]:
    return itertools.product(*map(range, a.shape[:-2]))


def _run_factor(xp: Any, out: Sequence[Any], a: Any) -> None:
    sign, log_size, factors, pivots = out
    with np.errstate(all="ignore"):
        for i in _items(a):
            sign[i], log_size[i] = factorisation.factor(xp, a[i], factors[i].T, pivots[i])


def _run_solve(
    xp: Any, out: Sequence[Any], a: Any, factors: Any, pivots: Any, b: Any, *, transposed: bool
) -> None:
    for i in _items(a):
        out[0][i] = factorisation.solve(xp, factors[i].T, pivots[i], b[i], transposed)


def _run_invert(xp: Any, out: Sequence[Any], a: Any, factors: Any, pivots: Any) -> None:
    with np.errstate(all="ignore"):
        for i in _items(a):
            factorisation.invert(xp, factors[i].T, pivots[i], out[0][i].T)


def _run_stacked_slogdet(xp: Any, out: Sequence[Any], a: Any) -> None:
    with np.errstate(all="ignore"):
        out[0][...], out[1][...] = xp.linalg.slogdet(a)


def _run_stacked_solve(xp: Any, out: Sequence[Any], a: Any, b: Any, *, transposed: bool) -> None:
    a = a.swapaxes(-1, -2) if transposed else a
    try:
        out[0][...] = xp.linalg.solve(a, b)
    except np.linalg.LinAlgError:
        with np.errstate(all="ignore"):
            singular = (xp.linalg.slogdet(a)[0] == 0)[..., None, None]
        solution = xp.linalg.solve(xp.where(singular, xp.eye(a.shape[-1]), a), b)
        out[0][...] = xp.where(singular, np.nan, solution)


def _slogdet_tangents(site: Site, da: Node) -> list[Node | None]:
    (a,), sign = site.operands, site.results[0]
    trace = reduce(add, _inverse_transpose(a) * da, [a.ndim - 2, a.ndim - 1])
    turn = 1j * sign * cast(imag(trace), a.dtype) if a.dtype.kind == "c" else None
    return [turn, real(trace), None, None][: len(site.results)]


# These take the matrix itself as an operand, so its tangent speaks for those of the factors.
def _solve_tangents(site: Site, da: Node, *_: Node | None) -> list[Node]:
    transposed = site.options["transposed"]
    return [
        -_solve(site.operands[0], matmul(swap_last(da) if transposed else da, site.results[0]), transposed)
    ]


def _invert_tangents(site: Site, da: Node, *_: Node | None) -> list[Node]:
    (y,) = site.results
    return [-matmul(matmul(y, swap_last(da)), y)]


def _solve_transpose(site: Site, g: Node) -> Node:
    return _solve(site.operands[0], g, not site.options["transposed"])


def _solve_reach(site: Site, live: Node) -> Node:
    return reach_along(site, live, [-2])


def _solve_feeds(site: Site, live: Node) -> Node:
    return feeds_along(site, live, [-2])


_FACTOR = Routine("factor", _run_factor, _slogdet_tangents, batching="stacked")
_SOLVE = Routine(
    "solve",
    _run_solve,
    _solve_tangents,
    _solve_transpose,
    _solve_reach,
    feeds=_solve_feeds,
    batching="columns",
)
_INVERT = Routine("inverse_transpose", _run_invert, _invert_tangents, batching="stacked")
_STACKED_SLOGDET = Routine("stacked_slogdet", _run_stacked_slogdet, _slogdet_tangents, batching="stacked")
_STACKED_SOLVE = Routine(
    "stacked_solve",
    _run_stacked_solve,
    _solve_tangents,
    _solve_transpose,
    _solve_reach,
    feeds=_solve_feeds,
    batching="columns",
)


def _is_stacked(a: Node) -> bool:
    return a.size > a.shape[-1] ** 2 and a.shape[-1] <= _LARGEST_STACKED


def _factored(a: Node) -> tuple[Node, ...]:
    """The sign and the logarithm of the determinant, and then the factors and pivots, if any are kept."""
    determinant = [(a.shape[:-2], a.dtype), (a.shape[:-2], np.dtype(np.float64))]
    if _is_stacked(a):
        return call(_STACKED_SLOGDET, [a], determinant)
    return call(_FACTOR, [a], [*determinant, (a.shape, a.dtype), (a.shape[:-1], np.dtype(np.int32))])


def _solve(a: Node, b: Node, transposed: bool) -> Node:
    routine, factors = (_STACKED_SOLVE, ()) if _is_stacked(a) else (_SOLVE, _factored(a)[2:])
    return call(routine, [a, *factors, b], [(b.shape, b.dtype)], transposed=transposed)[0]


def _inverse_transpose(a: Node) -> Node:
    if _is_stacked(a):
        identity = equal(positions(a.shape, a.ndim - 2), positions(a.shape, a.ndim - 1))
        return swap_last(_solve(a, cast(identity, a.dtype), False))
    return call(_INVERT, [a, *_factored(a)[2:]], [(a.shape, a.dtype)])[0]


def _double(x: Node) -> Node:
    return cast(x, np.result_type(x.dtype, np.float64))


def _is_singular(a: Node) -> Node:
    return any_of(equal(_factored(_double(a))[0], 0)) if a.size else full((), False, BOOL)


def solve(a: Node, b: Node) -> tuple[Node, Node]:
    """`x` with `a @ x == b`, and whether any matrix is singular. `b` is `[..., n, k]`, batched as `a` is."""
    return cast(_solve(_double(a), _double(b), False), b.dtype) if b.size else b, _is_singular(a)


def inverse(a: Node) -> tuple[Node, Node]:
    """The inverse, and whether any matrix is singular."""
    return cast(swap_last(_inverse_transpose(_double(a))), a.dtype) if a.size else a, _is_singular(a)


def slogdet(a: Node) -> tuple[Node, Node]:
    """The sign of each determinant, and the logarithm of its size."""
    part = np.finfo(a.dtype).dtype
    if a.size == 0:
        return full(a.shape[:-2], 1, a.dtype), full(a.shape[:-2], 0, part)
    sign, log_size, *_ = _factored(_double(a))
    return cast(sign, a.dtype), cast(log_size, part)
