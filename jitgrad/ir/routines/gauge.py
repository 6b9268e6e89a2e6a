"""Vectors whose phases, or whose basis of the space that they span, a library picks by no rule that is known.

That freedom is a gauge. Their tangent is right but for an unknown turn within it, and is marked so.
A result that feels no turn has a slope, and any other gets NaN: here in reverse mode, and from
`autodiff/edges/gauge.py` in forward mode.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from jitgrad.ir.arithmetic import absolute, add, cast, select
from jitgrad.ir.complex import imag
from jitgrad.ir.library import CALL, RESULT, Routine, Site, call
from jitgrad.ir.node import Node
from jitgrad.ir.reductions import matmul, reduce, swap_last
from jitgrad.ir.routines.matrices import adjoint, largest_element, patternless, per_column
from jitgrad.ir.views import broadcast_to, full


def _unless_gauge_dependent(site: Site, cotangent: Node) -> Node:
    vectors, is_free, _ = site.operands
    if site.options["mixes"]:
        turn = matmul(swap_last(vectors), cotangent)
        torque = largest_element(turn - adjoint(turn))
    else:
        torque = absolute(per_column(reduce(add, imag(vectors * cotangent), [vectors.ndim - 2])))
    noise = float(np.finfo(vectors.dtype).eps) ** (1 / 3) * largest_element(vectors)
    is_felt = is_free & (torque > noise * largest_element(cotangent))
    return cotangent * select(is_felt, full((), np.nan, cotangent.dtype), 1)


def _copy_last(xp: Any, out: Sequence[Any], *operands: Any, **_: bool) -> None:
    out[0][...] = operands[-1]


_UP_TO_GAUGE = Routine(
    "up_to_gauge",
    _copy_last,
    tangents=lambda *_: [None],
    transpose=_unless_gauge_dependent,
    reach=lambda site, live: live,
    feeds=lambda site, live: live,
    batching="stacked",
)


def up_to_gauge(vectors: Node, is_free: Node, tangent: Node, *, mixes: bool, is_tried: bool = False) -> Node:
    """`tangent`, marked. A column that `is_free` turns toward the others if it `mixes`, or else in phase."""
    operands = [vectors, broadcast_to(is_free, (*vectors.shape[:-2], 1, vectors.shape[-1])), tangent]
    return call(_UP_TO_GAUGE, operands, [(tangent.shape, tangent.dtype)], mixes=mixes, is_tried=is_tried)[0]


def is_untried_gauge(node: Node) -> bool:
    """Whether `node` is a mark whose effect forward mode has yet to try."""
    if node.op is not RESULT or (made := node.args[0]).op is not CALL:
        return False
    return made.attrs.routine is _UP_TO_GAUGE and not dict(made.attrs.options)["is_tried"]


def gauge_tangent(vectors: Node, is_free: Node, *, mixes: bool) -> Node:
    """A tangent that only turns the free columns, in no special way."""
    if not mixes:
        return select(is_free, vectors * 1j * patternless(is_free.shape, vectors.dtype), 0)
    rates = patternless((*vectors.shape[:-2], vectors.shape[-1], vectors.shape[-1]), vectors.dtype)
    rates = rates * (1 + 1j) if vectors.dtype.kind == "c" else rates
    return select(is_free, cast(matmul(vectors, rates - adjoint(rates)), vectors.dtype), 0)


def _free_phase_tangents(site: Site, _: None, tangent: Node) -> list[Node]:
    return [up_to_gauge(site.results[0], site.operands[0], tangent, mixes=False)]


_FREE_PHASES = Routine("free_phases", _copy_last, tangents=_free_phase_tangents, batching="stacked")


def with_free_phases(vectors: Node, is_free: Node) -> Node:
    """Complex `vectors`, where the phase of a column that `is_free` moves in a way that is not known."""
    return call(_FREE_PHASES, [is_free, vectors], [(vectors.shape, vectors.dtype)])[0]
