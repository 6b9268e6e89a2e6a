"""A scatter through sliding windows, as in a convolution's gradient, is a few shifted copies combined."""

from __future__ import annotations

import functools
import itertools
import math

from jitgrad.ir.indexing import SCATTER
from jitgrad.ir.linear_indices import MOST_SHIFTS, linear_within
from jitgrad.ir.node import Node
from jitgrad.ir.reductions import identity
from jitgrad.ir.views import Walk, full, update, view


def as_shifted_copies(node: Node) -> Node | None:
    """Each axis of the table follows one long axis of the values. The others give the shifts."""
    if node.op is not SCATTER or node.dtype.kind == "c":
        return None
    if (forms := linear_within(node.args[1:], node.shape)) is None:
        return None
    values, listed = node.args[0], {axis for form in forms for axis in form.tables}
    moving = (
        [a for a, step in form.steps.items() if step and values.shape[a] > 1 and a not in listed]
        for form in forms
    )
    followed = [max(axes, key=values.shape.__getitem__, default=None) for axes in moving]
    kept = [axis for axis in followed if axis is not None]
    shifted = [axis for axis in range(values.ndim) if axis not in kept]
    is_shared = any(sum(bool(form.steps[axis]) for form in forms) > 1 for axis in kept)
    shifts = math.prod(values.shape[axis] for axis in shifted)
    if is_shared or shifts > MOST_SHIFTS or 2 * values.size < shifts * node.size:
        return None

    def copy(shift: dict[int, int]) -> Node:
        picked = [Walk(kept.index(a)) if a in kept else Walk(None, shift[a]) for a in range(values.ndim)]
        window = []
        for form, axis in zip(forms, followed, strict=True):
            start = form.start + sum(form.offset(a, position) for a, position in shift.items())
            window.append(
                Walk(None, start) if axis is None else Walk(kept.index(axis), start, form.steps[axis])
            )
        nothing = full(node.shape, identity(node.attrs, node.dtype), node.dtype)
        return update(nothing, view(values, picked, [values.shape[a] for a in kept]), window)

    every = itertools.product(*(range(values.shape[axis]) for axis in shifted))
    return functools.reduce(node.attrs, (copy(dict(zip(shifted, x, strict=True))) for x in every))
