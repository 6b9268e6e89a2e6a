"""The linear recurrence with constant coefficients: an all-pole filter along the last axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from jitgrad.ir.arithmetic import add, cast
from jitgrad.ir.library import Routine, Site, call
from jitgrad.ir.node import INDEX, Node
from jitgrad.ir.routines.cumulative import cumulate, flip
from jitgrad.ir.routines.host import scipy_module
from jitgrad.ir.views import Walk, full, slab, slice_axis, update, view


def _run(xp: Any, out: Sequence[Any], feedback: Any, x: Any) -> None:
    signal = scipy_module(xp, "signal")
    one = xp.ones(1, x.dtype)
    out[0][...] = signal.lfilter(one, xp.concatenate([one, feedback]), x)


def _tangents(site: Site, moved: Node, _: None) -> list[Node]:
    (y,), last = site.results, site.results[0].ndim - 1
    total = zeros = full(y.shape, 0, y.dtype)
    for lag in range(1, min(moved.size + 1, y.shape[-1])):
        earlier = slice_axis(y, last, range(y.shape[-1] - lag))
        term = view(moved, [Walk(None, lag - 1)], ()) * earlier
        total = total + update(zeros, term, slab(y.ndim, last, lag))
    return [-recursive_filter(site.operands[0], total)]


_FILTER = Routine(
    "recursive_filter",
    _run,
    _tangents,
    transpose=lambda site, g: flip(recursive_filter(site.operands[0], flip(g, -1)), -1),
    reach=lambda site, live: flip(cumulate(add, flip(cast(live, INDEX), -1), -1), -1) > 0,
    feeds=lambda site, live: cumulate(add, cast(live, INDEX), -1) > 0,
)


def recursive_filter(feedback: Node, x: Node) -> Node:
    """`y[t] = x[t] - feedback[0] * y[t - 1] - feedback[1] * y[t - 2] - ...`, starting from rest."""
    return call(_FILTER, [feedback, x], [(x.shape, x.dtype)])[0] if feedback.size and x.size else x
