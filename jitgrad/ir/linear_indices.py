"""Arrays of indices that are known when compiling, because each axis adds its own offset.

Every view has such indices, and so has a gather of sliding windows.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jitgrad.ir.extents import is_symbolic
from jitgrad.ir.indexing import GATHER
from jitgrad.ir.interpreter import evaluate
from jitgrad.ir.leaves import CONSTANT, constant
from jitgrad.ir.node import INDEX, Node, Shape
from jitgrad.ir.ranges import ramp_of
from jitgrad.ir.views import (
    VIEW,
    base_of,
    full,
    keep_axes,
    positions,
    spread,
    varying_axes,
    view,
    whole,
)

# Up to this many taps of a stencil are listed, or written out as shifted views. More compile slowly.
MOST_SHIFTS = 49


class Linear(NamedTuple):
    """`start`, plus each position times the step of its axis, plus its entry in that axis's table."""

    start: int
    steps: Counter[int]
    tables: Mapping[int, NDArray[Any]] = {}

    def plus(self, other: Linear, scale: int = 1) -> Linear:
        steps, tables = self.steps.copy(), dict(self.tables)
        steps.update({axis: scale * step for axis, step in other.steps.items()})
        tables.update((axis, tables.get(axis, 0) + scale * x) for axis, x in other.tables.items())
        return Linear(self.start + scale * other.start, steps, tables)

    def offset(self, axis: int, position: Any) -> Any:
        """What one position along an axis adds, or an array of them."""
        listed = self.tables[axis][position] if axis in self.tables else 0
        return self.steps[axis] * position + (listed if np.ndim(listed) else int(listed))

    def stays_within(self, extent: int, shape: Shape) -> bool:
        ends: list[Any] = [
            [0, step * (shape[a] - 1)] for a, step in self.steps.items() if a not in self.tables
        ]
        ends += [self.offset(axis, np.arange(shape[axis])).tolist() for axis in self.tables]
        return self.start + sum(map(min, ends)) >= 0 and self.start + sum(map(max, ends)) < extent

    def on(self, axes: Sequence[int]) -> Linear:
        """What these axes add, as the only ones of an array."""
        steps = Counter({n: self.steps[axis] for n, axis in enumerate(axes) if self.steps[axis]})
        return Linear(0, steps, {n: self.tables[axis] for n, axis in enumerate(axes) if axis in self.tables})

    def as_node(self, shape: Shape) -> Node:
        terms = [positions(shape, axis) * step for axis, step in self.steps.items() if step]
        terms += [spread(constant(table, INDEX), [axis], shape) for axis, table in self.tables.items()]
        return sum(terms, full(shape, self.start, INDEX))


ZERO = Linear(0, Counter())


def _linear(index: Node) -> Linear | None:
    """A ramp whose only terms are short lists of numbers."""
    offset, steps, terms = ramp_of(index)
    form = Linear(offset, Counter(steps))
    for term, scale in terms.items():
        listed, axes = base_of(term), [*varying_axes(term)]
        if listed.op is not CONSTANT or listed.size > MOST_SHIFTS or not listed.ndim == len(axes) == 1:
            return None
        (table,) = evaluate([keep_axes(term, axes)], {})
        form = form.plus(Linear(0, Counter(), {axes[0]: table}), scale)
    return None if is_symbolic(steps.values()) else form


def linear_within(indices: Sequence[Node], shape: Shape) -> list[Linear] | None:
    """The indices of a gather or a scatter, if all are linear and inside an array of this shape."""
    forms = []
    for index, extent in zip(indices, shape, strict=True):
        if (form := _linear(index)) is None or not form.stays_within(extent, index.shape):
            return None
        forms.append(form)
    return forms


def as_reading(x: Node) -> tuple[Node, list[Linear]]:
    """The array whose elements `x` shows, and their index on each of its axes."""
    base, window = base_of(x), x.attrs if x.op is VIEW else whole(x.shape)
    if base.op is GATHER:
        table, *indices = base.args
        if forms := linear_within([view(index, window, x.shape) for index in indices], table.shape):
            return table, forms
    return base, [Linear(w.start, Counter({} if w.axis is None else {w.axis: w.step})) for w in window]
