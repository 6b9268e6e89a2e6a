"""The exponential, logarithm and square root of matrices, and matrix equations, by SciPy on the host."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from jitgrad.ir.arithmetic import cast
from jitgrad.ir.library import Routine, Site, call, reach_along
from jitgrad.ir.node import BOOL, Node
from jitgrad.ir.reductions import matmul, swap_last
from jitgrad.ir.routines.exponential import exponential, one_norm
from jitgrad.ir.routines.host import host_routine
from jitgrad.ir.routines.linalg import inverse, solve
from jitgrad.ir.routines.matrices import FAILED, columns, on_diagonal, rows
from jitgrad.ir.views import concatenate, full
from jitgrad.support.threads import ignoring_warnings, imported


def _on_each(name: str, *stacks: Any) -> Any:
    """A function of `scipy.linalg` on each matrix. Where one is not finite, the result is NaN."""
    linalg = imported("scipy.linalg")
    function, batch = getattr(linalg, name), stacks[0].shape[:-2]
    finite = np.all([np.isfinite(x).all(axis=(-2, -1)) for x in stacks], axis=0)
    if name == "expm" and finite.all():
        return function(*stacks)
    spoilt = np.full(stacks[-1].shape[-2:], np.nan)
    with ignoring_warnings():
        found = [function(*(x[at] for x in stacks)) if finite[at] else spoilt for at in np.ndindex(batch)]
    return np.reshape(found, stacks[-1].shape)


def _like(model: Any, result: Any) -> Any:
    return result if model.dtype.kind == "c" else result.real


def _reach(site: Site, live: Node) -> Node:
    return reach_along(site, live, [-2, -1])


@host_routine
def _run_function(a: Any, *, name: str) -> list[Any]:
    result = _on_each(name, a)
    return [_like(a, result), result.dtype.kind != a.dtype.kind]


@host_routine
def _run_derivative(a: Any, direction: Any, *, name: str) -> list[Any]:
    """The function of `[[a, e], [0, a]]` holds the derivative along `e` in its corner."""
    sizes = [np.abs(x).max(axis=(-2, -1), keepdims=True) for x in (a, direction)]
    scale = np.where(sizes[1] > 0, sizes[1], 1) / np.where(sizes[0] > 0, sizes[0], 1)
    whole = _on_each(name, np.block([[a, direction / scale], [np.zeros_like(a), a]]))
    return [_like(a, whole[..., : a.shape[-1], a.shape[-1] :]) * scale]


def _doubled(a: Node, corner: Node) -> Node:
    halves = [[a, corner], [full(a.shape, 0, a.dtype), a]]
    return concatenate([concatenate(half, a.ndim - 1) for half in halves], a.ndim - 2)


def _corner(doubled: Node) -> Node:
    size = doubled.shape[-1] // 2
    return columns(rows(doubled, 0, size), size, 2 * size)


def _derivative(name: str, a: Node, direction: Node) -> Node:
    return call(DERIVATIVE, [a, direction], [(a.shape, a.dtype)], name=name)[0]


def _derivative_tangents(site: Site, da: Node, _: None) -> list[Node]:
    a, direction = site.operands
    moved = _derivative(site.options["name"], _doubled(a, direction), _doubled(da, full(a.shape, 0, a.dtype)))
    return [_corner(moved)]


def _function_tangents(site: Site, da: Node) -> list[Node | None]:
    name, root = site.options["name"], site.results[0]
    if name == "sqrtm":
        return [solve_sylvester(root, root, da), None]
    return [_derivative(name, site.operands[0], da), None]


def _expand_function(site: Site) -> list[Node] | None:
    (a,) = site.operands
    return [exponential(a, one_norm(a)), full((), False, BOOL)] if site.options["name"] == "expm" else None


def _expand_derivative(site: Site) -> list[Node] | None:
    if site.options["name"] != "expm":
        return None
    a, direction = site.operands  # the corner is linear in the direction, whose size does not matter
    return [_corner(exponential(_doubled(a, direction), one_norm(a)))]


FUNCTION = Routine(
    "matrix_function", _run_function, _function_tangents, batching="stacked", expand=_expand_function
)
DERIVATIVE = Routine(
    "matrix_function_derivative",
    _run_derivative,
    _derivative_tangents,
    transpose=lambda site, g: _derivative(site.options["name"], swap_last(site.operands[0]), g),
    reach=_reach,
    feeds=_reach,
    batching="stacked",
    expand=_expand_derivative,
)


def matrix_function(name: str, a: Node) -> tuple[Node, ...]:
    """The value of `expm`, `logm` or `sqrtm`, and whether that of a real matrix needs complex numbers."""
    return call(FUNCTION, [a], [(a.shape, a.dtype), FAILED], name=name)


def _total(terms: list[Node]) -> Node:
    return functools.reduce(Node.__add__, terms)


def _sylvester_tangents(site: Site, da: Node | None, db: Node | None, _: None) -> list[Node]:
    (a, b, _q), (x,) = site.operands, site.results
    terms = [*([] if da is None else [matmul(da, x)]), *([] if db is None else [matmul(x, db)])]
    return [-solve_sylvester(a, b, _total(terms))]


_SYLVESTER = Routine(
    "solve_sylvester",
    host_routine(lambda a, b, q: [_on_each("solve_sylvester", a, b, q)]),
    _sylvester_tangents,
    transpose=lambda site, g: solve_sylvester(swap_last(site.operands[0]), swap_last(site.operands[1]), g),
    reach=_reach,
    feeds=_reach,
    batching="stacked",
)


def solve_sylvester(a: Node, b: Node, q: Node) -> Node:
    """`x` with `a @ x + x @ b == q`."""
    return call(_SYLVESTER, [a, b, q], [(q.shape, q.dtype)])[0]


def solve_stein(a: Node, b: Node, q: Node) -> Node:
    """`x` with `x - a @ x @ b == q`, by Cayley's transform. Neither matrix may have the eigenvalue -1."""
    identity = cast(on_diagonal(a.shape), a.dtype)
    left, right = inverse(a + identity)[0], inverse(b + identity)[0]
    return solve_sylvester(2 * left - identity, 2 * right - identity, 2 * _chain(left, q, right))


def _chain(*factors: Node) -> Node:
    return functools.reduce(matmul, factors)


@host_routine
def _run_riccati(a: Any, b: Any, q: Any, r: Any, *, discrete: bool) -> list[Any]:
    linalg = imported("scipy.linalg")
    try:
        return [(linalg.solve_discrete_are if discrete else linalg.solve_continuous_are)(a, b, q, r), False]
    except ValueError:  # LinAlgError is one
        return [np.nan, True]


def _riccati_tangents(site: Site, *moves: Node | None) -> list[Node | None]:
    """The optimal gain is stationary, so it is held fixed, and a Lyapunov equation remains."""
    (a, b, _, r), x, discrete = site.operands, site.results[0], site.options["discrete"]
    pull = matmul(swap_last(b), x)
    gain = solve(r + matmul(pull, b), matmul(pull, a))[0] if discrete else solve(r, pull)[0]
    closed = a - matmul(b, gain)
    weight = 2 * (matmul(swap_last(closed), x) if discrete else x)
    effects: list[Callable[[Node], Node]] = [
        lambda da: matmul(weight, da),
        lambda db: -_chain(weight, db, gain),
        lambda dq: dq,
        lambda dr: _chain(swap_last(gain), dr, gain),
    ]
    change = _total([effect(move) for effect, move in zip(effects, moves, strict=True) if move is not None])
    change = 0.5 * (change + swap_last(change))
    if discrete:
        return [solve_stein(swap_last(closed), closed, change), None]
    return [solve_sylvester(swap_last(closed), closed, -change), None]


_RICCATI = Routine("solve_riccati", _run_riccati, _riccati_tangents)


def solve_riccati(a: Node, b: Node, q: Node, r: Node, *, discrete: bool) -> tuple[Node, ...]:
    """`(x, failed)`: the stabilising solution of one real algebraic Riccati equation."""
    return call(_RICCATI, [a, b, q, r], [(a.shape, a.dtype), FAILED], discrete=discrete)
