"""The gaps of a spectrum, by which the derivatives of its vectors divide.

Where a gap closes, the vectors have no derivative, but a function such as `v @ diag(f(w)) @ v.T` has one. The
chain rule meets it as `(f(w[i]) - f(w[j])) / (w[i] - w[j])`, which is 0/0, and no rule for the decomposition
alone can supply the limit, because it never sees `f`. So the rules give NaN there, and
`autodiff/edges/spectra.py` takes the limit of the whole derivative.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from jitgrad.ir.arithmetic import absolute, add, cast, equal, maximum, select, sqrt
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.library import RESULT, Routine
from jitgrad.ir.node import BOOL, Node
from jitgrad.ir.reductions import any_of, reduce
from jitgrad.ir.routines.matrices import (
    above_diagonal,
    largest_element,
    on_diagonal,
    patternless,
    per_column,
    per_row,
)
from jitgrad.ir.views import full

# How many rounding errors of the largest value may lie between two that count as equal.
_NOISE = 16
# Two that agree to this fraction of their size do too: the quotient of their differences is mostly rounding.
_CLOSE = 1e-10


def _undefined(x: Node, *_: Node) -> Node:
    return full(x.shape, np.nan, x.dtype)


# Stands for its operand once the spectrum has been moved apart. Its slope is NaN even then, since a second
# quotient of differences would be all rounding.
closed_gap = Elementwise("closed_gap", lambda x: np.full_like(x, np.nan), [_undefined], expand=_undefined)


# False, except where `autodiff/edges/spectra.py` looks for poles.
seeks_poles = Elementwise(
    "seeks_poles",
    lambda x: np.zeros_like(x, bool),
    [None],
    expand=lambda x: full(x.shape, False, BOOL),
    result=lambda _: BOOL,
)


@dataclass(frozen=True, eq=False)
class Decomposition(Routine):
    """A routine whose result number `spectrum` may have closed gaps, which adding its `moves` opens."""

    moves: Callable[[Node], Node] = field(kw_only=True)
    spectrum: int = field(default=0, kw_only=True)


def is_spectrum(node: Node) -> bool:
    routine = getattr(node.args[0].attrs, "routine", None) if node.op is RESULT else None
    return isinstance(routine, Decomposition) and node.attrs == routine.spectrum


def generalised(da: Node, vectors: Node) -> Node:
    """`da`, with a general direction added to it while poles are sought.

    A direction that keeps a gap closed meets no pole, though rounding alone picks the `vectors` all along it.
    """
    pattern = patternless(da.shape, da.dtype)
    amount = per_row(per_row(reduce(add, pattern * da, [da.ndim - 2, da.ndim - 1])))
    return select(seeks_poles(largest_element(vectors)), da + amount * pattern, da)


def _largest(spectrum: Node) -> Node:
    return per_row(reduce(maximum, absolute(spectrum), [spectrum.ndim - 1]))


def _noise(spectrum: Node) -> Node:
    return _NOISE * float(np.finfo(spectrum.dtype).eps) * _largest(spectrum)


def _is_zero(spectrum: Node) -> Node:
    return absolute(spectrum) <= _noise(spectrum)


def _differences(spectrum: Node) -> Node:
    return per_column(spectrum) - per_row(spectrum)


def _repeats(spectrum: Node) -> Node:
    sizes = maximum(per_row(absolute(spectrum)), per_column(absolute(spectrum)))
    return absolute(_differences(spectrum)) <= maximum(per_row(_noise(spectrum)), _CLOSE * sizes)


def is_repeated(spectrum: Node) -> Node:
    repeats = _repeats(spectrum)
    return any_of(repeats & ~on_diagonal(repeats.shape), [spectrum.ndim])


def inverse_gaps(spectrum: Node) -> Node:
    """`1 / (w[j] - w[i])` at `[i, j]`, and 1 on the diagonal."""
    gaps = _differences(spectrum)
    return 1 / select(on_diagonal(gaps.shape), 1, select(_repeats(spectrum), closed_gap(gaps), gaps))


def gaps_to_zero(sizes: Node) -> Node:
    """Singular values, for use as divisors."""
    return select(_is_zero(sizes), closed_gap(sizes), sizes)


def gaps_to_mirror(sizes: Node) -> Node:
    """`s[i] + s[j]` at `[i, j]`, for use as divisors."""
    sums, is_zero = per_row(sizes) + per_column(sizes), _is_zero(sizes)
    return select(per_row(is_zero) & per_column(is_zero), closed_gap(sums), sums)


def column_sizes(r: Node) -> Node:
    return per_column(reduce(add, absolute(r), [r.ndim - 2]))


def is_zero_pivot(r: Node) -> Node:
    """Where the diagonal of a triangular factor is no more than the rounding error of its column."""
    return on_diagonal(r.shape) & (absolute(r) <= _NOISE * float(np.finfo(r.dtype).eps) * column_sizes(r))


def parting(spectrum: Node, *, is_mirrored: bool = False) -> Node:
    """Moves that open every closed gap, by about the square root of the machine epsilon.

    If the spectrum `is_mirrored`, a value of zero repeats too.
    """
    size, largest, repeats = absolute(spectrum), _largest(spectrum), _repeats(spectrum)
    earlier = repeats & (above_diagonal(repeats.shape) < 0)
    rank, count = (reduce(add, cast(flags, size.dtype), [spectrum.ndim]) for flags in (earlier, repeats))
    if is_mirrored:
        rank = rank + cast(_is_zero(spectrum), size.dtype)
    # `f` may vary on the scale of the value itself, like `log`, or of the whole spectrum, like `exp`.
    scale = select(_is_zero(spectrum), select(equal(largest, 0), 1, largest), sqrt(size) * sqrt(largest))
    step = float(np.finfo(size.dtype).eps) ** 0.5 * scale / sqrt(count)
    return cast(select(rank > 0, rank * step, 0), spectrum.dtype)
