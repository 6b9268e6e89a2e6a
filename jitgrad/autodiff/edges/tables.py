"""A derivative to be settled at a special point, and its form as a table with a row for each function."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jitgrad.ir.arithmetic import absolute, cast, maximum, select
from jitgrad.ir.complex import imag, make_complex, real
from jitgrad.ir.indexing import gather
from jitgrad.ir.leaves import constant
from jitgrad.ir.node import Node
from jitgrad.ir.reductions import any_of, reduce
from jitgrad.ir.views import concatenate, reshape, slice_axis, spread

_MOST_PADDED = 1 << 20  # entries

_Rearrange = Callable[[Sequence[Node]], list[Node]]


@dataclass(frozen=True)
class Problem:
    """A derivative of `outputs` in `inputs`, which are binders.

    derive:     gives the plain derivative of `outputs`, or of other nodes like them.
    by_output:  whether each element of the outputs is a function of its own. If so, each output has equally
                many derivatives, in turn, whose first axes are the output's.
    guards:     the conditions of branches that the graph holds only one arm of, and their values.
    moving:     for a derivative along tangents, the elements of each input that these move. Without it, there
                is one derivative in each input, whose last axes are the input's.
    entry_rows: for a sparse derivative, which is one vector, the element of the output that each entry is of.
    """

    outputs: Sequence[Node]
    inputs: Sequence[Node]
    derive: Callable[[Sequence[Node]], list[Node]]
    by_output: bool = False
    guards: Mapping[Node, bool] = field(default_factory=dict)
    moving: Mapping[Node, Node] | None = None
    entry_rows: NDArray[np.int64] | None = None


def groups_of(
    problem: Problem, values: Sequence[Node], derivatives: Sequence[Node]
) -> list[tuple[Sequence[Node], Sequence[Node]]]:
    """The outputs that make up each function or array of functions, with their derivatives."""
    if not problem.by_output:
        return [(values, derivatives)]
    count = len(derivatives) // len(values)
    return [([y], derivatives[n * count : (n + 1) * count]) for n, y in enumerate(values)]


def padded_by_rows(problem: Problem) -> tuple[Problem, _Rearrange, _Rearrange]:
    """The problem with the rows of a sparse derivative padded to one length, and the ways there and back."""
    if (rows := problem.entry_rows) is None:
        return problem, list, list
    (y,), places = problem.outputs, np.arange(len(rows)) - np.searchsorted(rows, rows)
    if y.size * (width := int(places.max()) + 1) > _MOST_PADDED + 8 * len(rows):
        return replace(problem, moving={}), list, list  # it has a dense row, and is judged as a whole
    table, slots = np.full(y.size * width, -1), rows * width + places
    table[slots] = np.arange(len(rows))

    def pack(found: Sequence[Node]) -> list[Node]:
        return [gather(found[0], [constant(table.reshape(*y.shape, width))])]

    def unpack(found: Sequence[Node]) -> list[Node]:
        return [gather(reshape(found[0], table.shape), [constant(slots)])]

    return (
        replace(problem, derive=lambda nodes: pack(problem.derive(nodes)), by_output=True, moving={}),
        pack,
        unpack,
    )


class Table(NamedTuple):
    """Functions by rows, in float64: the parts of the value of each, and all its derivatives."""

    values: Node
    slopes: Node


class Estimate(NamedTuple):
    """A limit, and a bound on its error. A slope that diverges is infinite, and an unknown one NaN."""

    table: Table
    error: Table


def largest_in_row(x: Node) -> Node:
    """The largest finite size in each row, as a column."""
    return spread(reduce(maximum, select(absolute(x) < math.inf, absolute(x), 0), [1]), [0], (x.shape[0], 1))


def any_in_row(flags: Node) -> Node:
    return spread(any_of(flags, [1]), [0], (flags.shape[0], 1))


class Layout:
    """Where the outputs of a problem and their derivatives, which are like `models`, lie in a table."""

    def __init__(self, problem: Problem, models: Sequence[Node]) -> None:
        self._problem, self._models = problem, models
        nodes = [x for x in (*problem.outputs, *models, *problem.inputs) if x.dtype.kind in "fc"]
        self._parts = (real, imag) if any(x.dtype.kind == "c" for x in nodes) else (real,)
        self.eps = max(float(np.finfo(x.dtype).eps) for x in nodes)

    def _rows(self, values: Sequence[Node]) -> int:
        return values[0].size if self._problem.by_output else 1

    def table(self, values: Sequence[Node], derivatives: Sequence[Node]) -> Table:
        def block(nodes: Sequence[Node], rows: int) -> Node:
            parts = (cast(part(x), float) for x in nodes for part in self._parts)
            return concatenate([reshape(x, (rows, x.size // rows)) for x in parts], 1)

        groups = [
            (group, rows)
            for group in groups_of(self._problem, values, derivatives)
            if (rows := self._rows(group[0]))
        ]
        return Table(*(concatenate([block(group[k], rows) for group, rows in groups], 0) for k in (0, 1)))

    def derivatives(self, slopes: Node) -> list[Node]:
        """The converse of `table`."""
        found, top = [], 0
        for values, models in groups_of(self._problem, self._problem.outputs, self._models):
            rows = self._rows(values)
            block, top = slice_axis(slopes, 0, slice(top, top + rows)), top + rows
            widths = [x.size // max(rows, 1) for x in models for _ in self._parts]
            spans = itertools.starmap(slice, itertools.pairwise(itertools.accumulate(widths, initial=0)))
            for x in models:
                parts = [reshape(slice_axis(block, 1, next(spans)), x.shape) for _ in self._parts]
                found.append(cast(make_complex(*parts) if x.dtype.kind == "c" else parts[0], x.dtype))
        return found

    def moving(self, columns: Node) -> Mapping[Node, Node]:
        """The elements of the inputs that these columns of the table stand for."""
        if self._problem.moving is not None:
            return self._problem.moving
        flat, found, start = reshape(columns, (columns.size,)), {}, 0
        for x in self._problem.inputs:
            parts = (
                slice_axis(flat, 0, slice(n, n + x.size))
                for n in (start, start + x.size * (len(self._parts) - 1))
            )
            found[x] = reshape(functools.reduce(operator.or_, parts), x.shape)
            start += x.size * len(self._parts)
        return found
