"""Turns the loops that only fill or sum arrays into operations on whole arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jitgrad.ir.addresses import in_range, window_indices
from jitgrad.ir.arithmetic import select
from jitgrad.ir.closures import applied, close_over
from jitgrad.ir.custom import inline_custom
from jitgrad.ir.graph import ordered, rewrite
from jitgrad.ir.indexing import PUT
from jitgrad.ir.library import RESULT
from jitgrad.ir.loops.builder import Loop
from jitgrad.ir.loops.passes import has_loops
from jitgrad.ir.loops.pruning import prune_loops
from jitgrad.ir.loops.region import LOOP
from jitgrad.ir.node import INDEX, Node
from jitgrad.ir.routines.cumulative import flip
from jitgrad.ir.views import UPDATE, concatenate, full, reshape
from jitgrad.schedule.fission import split_loops
from jitgrad.sparsity.places import table_of, take
from jitgrad.sparsity.structure import Structure, Values


class _Log(NamedTuple):
    """Writes in their order, as two vectors. The place of one that is dropped is -1."""

    values: Node
    places: Node


def without_loops(outputs: Sequence[Node], binders: Sequence[Node], values: Values) -> list[Node]:
    """`outputs`, with little but recurrences left in the loops that depend on `binders`."""
    if not has_loops(outputs):
        return list(outputs)
    structure = Structure(values, binders)

    def split(roots: Sequence[Node]) -> list[Node]:
        graph, captured = close_over(roots, binders)
        if inline_custom(graph.outputs) != list(graph.outputs):  # splitting would lose the rules
            return list(roots)
        return applied(graph.with_roots(split_loops(graph.outputs)), [*binders, *captured])

    def filled(node: Node) -> Node | None:
        if node.dtype.kind not in "fc" or (found := _log_of_loop(node)) is None:
            return None
        start, log = found
        (places,) = split_loops([log.places])
        if (known := structure.value(places)) is None:
            return None
        last = np.full(node.size + 1, -1)
        np.maximum.at(last, known, np.arange(len(known)))
        last = last[:-1].reshape(node.shape)
        return select(table_of(last >= 0), take(log.values, last), start)

    outputs = split(outputs)
    return outputs if (later := rewrite(outputs, filled)) == outputs else split(later)


def _log_of_loop(node: Node) -> tuple[Node, _Log] | None:
    """The start and the writes of a loop's carry, if it is only written to."""
    if node.op is not RESULT or node.args[0].op is not LOOP or node.attrs >= node.args[0].attrs.carries:
        return None
    loop = Loop.of(node.args[0])
    carry = list(loop.starts)[node.attrs]
    if loop.length == 1 or (step := _log_since(carry, loop.next[carry])) is None:
        return None
    loop.rows = prune_loops(step)
    if carry in ordered(loop.rows):
        return None
    values, places, steps = loop.listed()[-3:]
    stacks = prune_loops([values, loop.where_run(places, steps, -1)])
    return loop.starts[carry], _Log(*(reshape(flip(x, 0) if loop.reverse else x, (x.size,)) for x in stacks))


def _log_since(origin: Node, version: Node) -> _Log | None:
    logs: list[_Log] = []
    while version is not origin:
        if version.op in (PUT, UPDATE):
            base, values, *indices = version.args
            indices = indices or window_indices(version.attrs, values.shape)
            places = full(values.shape, 0, INDEX)
            for index, extent in zip(indices, base.shape, strict=True):
                places = places * extent + index
            places = select(in_range(indices, base.shape), places, -1)
            version, log = base, _Log(*(reshape(x, (x.size,)) for x in (values, places)))
        elif (inner := _log_of_loop(version)) is not None:
            version, log = inner
        else:
            return None
        logs.append(log)
    return _Log(*(concatenate(parts, 0) for parts in zip(*logs[::-1], strict=True))) if logs else None
