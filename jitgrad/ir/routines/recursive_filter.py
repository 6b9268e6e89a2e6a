"""The linear recurrence with constant coefficients: an all-pole filter along the last axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from jitgrad.ir.arithmetic import add, cast
from jitgrad.ir.library import Routine, Site, call
from jitgrad.ir.loops.builder import Loop
from jitgrad.ir.node import INDEX, Node
from jitgrad.ir.routines.cumulative import cumulate, flip
from jitgrad.ir.views import Walk, concatenate, full, keep_axes, slab, slice_axis, spread, update, view
from jitgrad.support.threads import imported


def _run(xp: Any, out: Sequence[Any], feedback: Any, x: Any) -> None:
    one = np.ones(1, x.dtype)
    out[0][...] = imported("scipy.signal").lfilter(one, np.concatenate([one, feedback]), x)


def _tangents(site: Site, moved: Node, _: None) -> list[Node]:
    (y,), last = site.results, site.results[0].ndim - 1
    total = zeros = full(y.shape, 0, y.dtype)
    for lag in range(1, min(moved.size + 1, y.shape[-1])):
        earlier = slice_axis(y, last, slice(y.shape[-1] - lag))
        term = view(moved, [Walk(None, lag - 1)], ()) * earlier
        total = total + update(zeros, term, slab(y.ndim, last, lag))
    return [-recursive_filter(site.operands[0], total)]


def _as_loop(site: Site) -> list[Node]:
    """In SciPy's transposed direct form. CuPy's parallel scheme loses most digits of a sharp filter."""
    feedback, x = site.operands
    *rows, length = x.shape
    last, loop = len(rows), Loop(length, length)
    owed = loop.carry(full((*rows, feedback.size), 0, x.dtype))  # what the past adds to each coming step
    sample = loop.slice(keep_axes(x, [last, *range(last)]))
    y = sample + keep_axes(slice_axis(owed, last, slice(1)), range(last))
    later = concatenate([slice_axis(owed, last, slice(1, feedback.size)), full((*rows, 1), 0, x.dtype)], last)
    loop.next[owed] = later - feedback * spread(y, range(last), owed.shape)
    loop.rows.append(y)
    return [keep_axes(loop.close().stacks[y], [*range(1, last + 1), 0])]


_FILTER = Routine(
    "recursive_filter",
    _run,
    _tangents,
    transpose=lambda site, g: flip(recursive_filter(site.operands[0], flip(g, -1)), -1),
    reach=lambda site, live: flip(cumulate(add, flip(cast(live, INDEX), -1), -1), -1) > 0,
    feeds=lambda site, live: cumulate(add, cast(live, INDEX), -1) > 0,
    expand=_as_loop,
)


def recursive_filter(feedback: Node, x: Node) -> Node:
    """`y[t] = x[t] - feedback[0] * y[t - 1] - feedback[1] * y[t - 2] - ...`, starting from rest."""
    return call(_FILTER, [feedback, x], [(x.shape, x.dtype)])[0] if feedback.size and x.size else x
