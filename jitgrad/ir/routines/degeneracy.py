"""Derivatives through eigenvectors where eigenvalues repeat.

There the vectors have no derivative, but a function such as `v @ diag(f(w)) @ v.T` has one. The chain
rule meets it as `(f(w[i]) - f(w[j])) / (w[i] - w[j])`, which is 0/0, and no rule for the decomposition
alone can supply the limit, because it never sees `f`. So the backward pass is evaluated at a nearby
spectrum, in which repeated values are moved apart by about the square root of the machine epsilon.
That is also the gradient's relative error there. Values, and spectra without repeats, are untouched.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jitgrad.ir.arithmetic import absolute, add, cast, equal, maximum, select, sqrt, stop_gradient
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.graph import ordered
from jitgrad.ir.library import RESULT, Routine, call
from jitgrad.ir.loops.region import LOOP, loop_node
from jitgrad.ir.node import BOOL, Node, at_source
from jitgrad.ir.reductions import reduce
from jitgrad.ir.routines.matrices import above_diagonal, on_diagonal, per_column, per_row

# How many rounding errors of the largest value may lie between two that count as equal.
_NOISE = 16
# Two that agree to this fraction of their size do too: the quotient of their differences is mostly rounding.
_CLOSE = 1e-10

_moved = Elementwise("moved_apart", np.add, [add.partials[0], None], expand=add)


class Decomposition(Routine):
    """A routine whose first result is a spectrum."""


def _largest(spectrum: Node) -> Node:
    return per_row(reduce(maximum, absolute(spectrum), [spectrum.ndim - 1]))


def _noise(spectrum: Node) -> Node:
    return _NOISE * float(np.finfo(spectrum.dtype).eps) * _largest(spectrum)


def _differences(spectrum: Node) -> Node:
    return per_column(spectrum) - per_row(spectrum)


def _repeats(spectrum: Node) -> Node:
    sizes = maximum(per_row(absolute(spectrum)), per_column(absolute(spectrum)))
    return absolute(_differences(spectrum)) <= maximum(per_row(_noise(spectrum)), _CLOSE * sizes)


def _apart(spectrum: Node) -> Node:
    fixed = stop_gradient(spectrum)
    size, largest, repeats = absolute(fixed), _largest(fixed), _repeats(fixed)
    earlier = repeats & (above_diagonal(repeats.shape) < 0)
    rank, count = (reduce(add, cast(flags, size.dtype), [fixed.ndim]) for flags in (earlier, repeats))
    # `f` may vary on the scale of the value itself, like `log`, or of the whole spectrum, like `exp`.
    scale = select(size > _noise(fixed), sqrt(size) * sqrt(largest), select(equal(largest, 0), 1, largest))
    step = float(np.finfo(size.dtype).eps) ** 0.5 * scale / sqrt(count)
    return _moved(spectrum, cast(select(rank > 0, rank * step, 0), spectrum.dtype))


def inverse_gaps(spectrum: Node) -> Node:
    """`1 / (w[j] - w[i])` at `[i, j]`, and 1 on the diagonal.

    Between repeated values it is NaN until `at_nearby_spectra` has been applied, and even then its own
    slope is: a derivative that this module cannot make accurate is never a wrong number.
    """
    apart = _apart(spectrum)
    unsettled = absolute(apart - stop_gradient(spectrum))
    doubt = cast(sqrt(-(per_row(unsettled) + per_column(unsettled))), spectrum.dtype)
    gaps = _differences(apart)
    return 1 / select(on_diagonal(gaps.shape), 1, select(_repeats(spectrum), gaps + doubt, gaps))


def _is_spectrum(node: Node) -> bool:
    if node.op is not RESULT or node.attrs != 0:
        return False
    return isinstance(getattr(node.args[0].attrs, "routine", None), Decomposition)


def _uses_gaps(nodes: Sequence[Node]) -> bool:
    return any(node.op is _moved for node in nodes) or uses_gaps_in_a_loop(nodes)


def uses_gaps_in_a_loop(nodes: Sequence[Node]) -> bool:
    """If so, what follows that loop has to see its nearby spectra too, which the body cannot bring about."""
    return any(node.op is LOOP and _uses_gaps(ordered(node.attrs.body.outputs)) for node in nodes)


def at_nearby_spectra(derivatives: Sequence[Node]) -> list[Node]:
    """`derivatives`, with every spectrum moved apart if they use `inverse_gaps`. It is idempotent."""
    return _all_apart(derivatives) if _uses_gaps(ordered(derivatives)) else list(derivatives)


def _all_apart(derivatives: Sequence[Node]) -> list[Node]:
    new: dict[Node, Node] = {}
    for node in ordered(derivatives):
        args = tuple(new[x] for x in node.args)
        with at_source(node.source):
            if node.op is _moved:
                new[node] = args[0]
            elif node.op is LOOP:
                body = node.attrs.body
                new[node] = loop_node(replace(node.attrs, body=body.with_roots(_all_apart(body.roots))), args)
            elif args == node.args or (isinstance(node.op, Elementwise) and node.dtype == BOOL):
                new[node] = node  # a comparison keeps its outcome, so that no mask flips
            else:
                new[node] = node.op.rebuild(node, *args)
            if _is_spectrum(node):
                new[node] = _apart(new[node])
    return [new[node] for node in derivatives]


def _copy(xp: Any, out: Sequence[Any], x: Any) -> None:
    out[0][...] = x


_SETTLE = Routine(
    "settle",
    _copy,
    transpose=lambda site, g: at_nearby_spectra([g])[0],
    reach=lambda site, live: live,
    feeds=lambda site, live: live,
    batching="stacked",
)


def settled(tangent: Node) -> Node:
    """`tangent` itself, but the cotangent that flows back through it is taken `at_nearby_spectra`."""
    return call(_SETTLE, [tangent], [(tangent.shape, tangent.dtype)])[0]
