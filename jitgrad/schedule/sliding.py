"""A scatter through sliding windows, as in a convolution's gradient, is a few shifted copies combined."""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter
from typing import NamedTuple

from jitgrad.ir.arithmetic import add, multiply
from jitgrad.ir.indexing import SCATTER
from jitgrad.ir.leaves import IOTA
from jitgrad.ir.node import Node
from jitgrad.ir.reductions import identity
from jitgrad.ir.views import VIEW, Walk, full, uniform_value, update, view

MOST_SHIFTS = 49
DEEPEST_INDEX = 8


class _Linear(NamedTuple):
    """An array of indices: `start`, plus each position times the step of its axis."""

    start: int
    steps: Counter[int]


def _linear(index: Node, depth: int = 0) -> _Linear | None:
    if (fill := uniform_value(index)) is not None:
        return _Linear(int(fill), Counter())
    if index.op is IOTA:
        return _Linear(0, Counter({0: 1}))
    if index.op not in (VIEW, add, multiply) or depth > DEEPEST_INDEX:
        return None
    forms = [form for x in index.args if (form := _linear(x, depth + 1)) is not None]
    if len(forms) < len(index.args):
        return None
    steps: Counter[int] = Counter()
    if index.op is VIEW:
        for axis, walk in enumerate(index.attrs):
            steps.update({} if walk.axis is None else {walk.axis: walk.step * forms[0].steps[axis]})
        return _Linear(
            forms[0].start + sum(index.attrs[a].start * n for a, n in forms[0].steps.items()), steps
        )
    a, b = sorted(forms, key=lambda form: len(form.steps))
    if index.op is add:
        steps.update(a.steps)
        steps.update(b.steps)
        return _Linear(a.start + b.start, steps)
    return (
        None if a.steps else _Linear(a.start * b.start, Counter({k: a.start * n for k, n in b.steps.items()}))
    )


def as_shifted_copies(node: Node) -> Node | None:
    """Each axis of the table follows one long axis of the values. The others give the shifts."""
    if node.op is not SCATTER or node.dtype.kind == "c":
        return None
    values, forms, followed = node.args[0], [], []
    for index, extent in zip(node.args[1:], node.shape, strict=True):
        if (form := _linear(index)) is None:
            return None
        steps = {axis: step for axis, step in form.steps.items() if step and values.shape[axis] > 1}
        reaches = [step * (values.shape[axis] - 1) for axis, step in steps.items()]
        if (
            form.start + sum(min(x, 0) for x in reaches) < 0
            or form.start + sum(max(x, 0) for x in reaches) >= extent
        ):
            return None
        forms.append(form)
        followed.append(max(steps, key=values.shape.__getitem__, default=None))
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
            start = form.start + sum(form.steps[a] * position for a, position in shift.items())
            window.append(
                Walk(None, start) if axis is None else Walk(kept.index(axis), start, form.steps[axis])
            )
        nothing = full(node.shape, identity(node.attrs, node.dtype), node.dtype)
        return update(nothing, view(values, picked, [values.shape[a] for a in kept]), window)

    every = itertools.product(*(range(values.shape[axis]) for axis in shifted))
    return functools.reduce(node.attrs, (copy(dict(zip(shifted, x, strict=True))) for x in every))
