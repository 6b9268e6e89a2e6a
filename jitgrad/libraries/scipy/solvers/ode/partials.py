"""Higher derivatives of a costly function of a few numbers, from tables of its partial derivatives.

Each derivative of a loop is several loops, so nested derivatives would multiply its code. Here the function
is a call whose rule multiplies by the table of the next order, which is such a call too. A table comes from
one loop, in forward mode, for all its entries at once, and serves every derivative that needs that order.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from jitgrad.autodiff.batching import batch
from jitgrad.autodiff.forward import pushforward
from jitgrad.ir.arithmetic import add, cast, equal, stop_gradient
from jitgrad.ir.custom import custom_call
from jitgrad.ir.graph import Graph, ordered, substitute
from jitgrad.ir.leaves import constant, iota, variable
from jitgrad.ir.library import Invocation, Site, call
from jitgrad.ir.loops.merging import simplify_loops
from jitgrad.ir.loops.region import LOOP
from jitgrad.ir.node import INDEX, Node
from jitgrad.ir.reductions import reduce
from jitgrad.ir.views import VIEW, full, reshape, spread
from jitgrad.libraries.scipy.solvers.callbacks import moves
from jitgrad.libraries.scipy.solvers.formulas import Formula, binders_like
from jitgrad.libraries.scipy.solvers.vectors import flat, joined, rows_at
from jitgrad.sparsity.places import Places, take, window_places

Varied = tuple[int, ...]  # the positions of some arguments

_MOST_NUMBERS = 12  # a table of the fourth order then has 1,365 rows
# Masks double the code of a table. Without them, an infinite entry makes the others of its order NaN.
_HIGHEST_MASKED = 2


def tabulated(root: Node, since: int) -> Node | None:
    """`root`, which was made after the serial number `since`, if it varies with only a few older numbers.

    Its mixed derivatives must not depend on the order in which they are taken.
    """
    order = ordered([root], _Given(since))
    given = {x for node in order for x in node.args}.difference(order)
    arguments = sorted(filter(moves, given), key=lambda x: x.serial)
    if any(x.dtype.kind != "f" for x in arguments):
        return None
    binders = binders_like(arguments)
    (cut,) = substitute([root], {x: x for x in given} | dict(zip(arguments, binders, strict=True)))
    formula = Formula.closing(binders, [flat(cut)])
    read = [_places_read(x, formula.graph) for x in binders]
    if not 0 < sum(map(len, read)) <= _MOST_NUMBERS:
        return None
    return reshape(_Partials(formula, read).table(0, (), [*arguments, *formula.operands]), root.shape)


def _places_read(x: Node, graph: Graph) -> Places:
    """The elements of an input that matter, since a model often takes a few from a long vector."""
    is_read = np.full(x.size, x in graph.outputs)
    for node in ordered(graph.outputs):
        for position in (k for k, operand in enumerate(node.args) if operand is x):
            if node.op is VIEW:
                is_read[window_places(node.attrs, node.shape, x.shape)] = True
            elif node.op is LOOP and position > node.attrs.carries + node.attrs.slices:
                is_read[_places_read(node.attrs.body.inputs[position], node.attrs.body)] = True
            else:
                is_read[:] = True
    return np.flatnonzero(is_read)


class _Given:
    """The nodes that are older, or that no derivative passes."""

    def __init__(self, since: int) -> None:
        self._since = since

    def __contains__(self, node: object) -> bool:
        assert isinstance(node, Node)
        is_discrete = node.dtype.kind not in "fc" and not node.op.several_results
        return node.serial < self._since or node.op is stop_gradient or is_discrete


class _Partials:
    """Of a formula with one output, a vector, in the elements of each argument that it has `read`."""

    def __init__(self, formula: Formula, read: Sequence[Places]) -> None:
        self._formula, self._arguments, self._read = formula, formula.arguments, read
        self._starts = [0, *itertools.accumulate(x.size for x in formula.arguments)]
        self._calls: dict[tuple[int, Varied], Invocation] = {}

    def _elements(self, varied: Varied) -> list[int]:
        """The numbers of the elements of these arguments, among those of all."""
        return [self._starts[k] + int(place) for k in varied for place in self._read[k]]

    def _entries(self, order: int, varied: Varied) -> list[tuple[int, ...]]:
        """For each row of a table, the elements in which it is the derivative."""
        return list(itertools.combinations_with_replacement(self._elements(varied), order))

    def table(self, order: int, varied: Varied, operands: Sequence[Node]) -> Node:
        if (known := self._calls.get((order, varied))) is not None:
            return call(known.routine, operands, known.results)[0]
        graph, rule = self._graph(order, varied), functools.partial(self._tangents, order, varied)
        (table,) = custom_call("partials", graph, operands, tangents=rule, varied=len(self._arguments))
        self._calls[order, varied] = table.args[0].attrs
        return table

    def _graph(self, order: int, varied: Varied) -> Graph:
        (y,), chosen = self._formula.graph.outputs, [variable((), INDEX) for _ in range(order)]
        numbers = {self._arguments[k]: iota(self._arguments[k].size) + self._starts[k] for k in varied}
        for element in chosen:
            picks = {x: reshape(equal(ours, element), x.shape) for x, ours in numbers.items()}
            if order <= _HIGHEST_MASKED:
                (found,) = pushforward(
                    [y], [*picks], [full(x.shape, 1, x.dtype) for x in picks], [*picks.values()]
                )
            else:
                (found,) = pushforward([y], [*picks], [cast(pick, x.dtype) for x, pick in picks.items()])
            (y,) = simplify_loops([found or full(y.shape, 0, y.dtype)])
        entries = np.array(self._entries(order, varied), INDEX)
        table = batch([y], dict(zip(chosen, map(constant, entries.T), strict=True)), len(entries))
        return Graph(self._formula.graph.inputs, tuple(table))

    def _tangents(self, order: int, varied: Varied, site: Site, *directions: Node | None) -> list[Node]:
        moving = {k: v for k, v in enumerate(directions[: len(self._arguments)]) if v is not None}
        wider = tuple(sorted({*varied, *moving}))
        row_of = {entry: row for row, entry in enumerate(self._entries(order + 1, wider))}
        rows = [
            [row_of[tuple(sorted((*entry, element)))] for entry in self._entries(order, varied)]
            for element in self._elements(tuple(moving))
        ]
        slopes = rows_at(self.table(order + 1, wider, site.operands), constant(rows, INDEX))
        along = joined([cast(take(v, self._read[k]), slopes.dtype) for k, v in moving.items()])
        return [reduce(add, slopes * spread(along, [0], slopes.shape), [0])]
