"""Turns the loops that only fill or sum arrays into operations on whole arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jitgrad.ir.addresses import in_range, window_indices
from jitgrad.ir.arithmetic import add, select, subtract
from jitgrad.ir.closures import applied, close_over
from jitgrad.ir.custom import inline_custom
from jitgrad.ir.graph import ordered, rewrite, substitute
from jitgrad.ir.indexing import GATHER, PUT, SCATTER, scatter
from jitgrad.ir.loops.builder import Loop
from jitgrad.ir.loops.passes import has_loops
from jitgrad.ir.loops.pruning import prune_loops
from jitgrad.ir.loops.region import start_of
from jitgrad.ir.node import INDEX, Node, Shape
from jitgrad.ir.routines.cumulative import flip
from jitgrad.ir.views import RESHAPE, UPDATE, VIEW, base_of, concatenate, full, operands_behind, reshape
from jitgrad.schedule.fission import split_loops
from jitgrad.sparsity.places import Places, table_of, take
from jitgrad.sparsity.structure import Structure, Values


class _Log(NamedTuple):
    """Writes in their order, as vectors. Each adds its value to the element at its source, if it has one."""

    values: Node
    places: Node  # -1 for one that is dropped
    sources: Node

    @staticmethod
    def of(values: Node, places: Node, sources: Node | None = None) -> _Log:
        parts = values, places, sources or full(places.shape, -1, INDEX)
        return _Log(*(reshape(x, (x.size,)) for x in parts))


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
        places, sources = map(structure.value, split_loops(log[1:]))
        return None if places is None or sources is None else _replayed(start, log.values, places, sources)

    outputs = split(outputs)
    return outputs if (later := rewrite(outputs, filled)) == outputs else split(later)


def _replayed(start: Node, values: Node, places: Places, sources: Places) -> Node | None:
    """Each element is the last value that it was set to, plus those that were added since."""
    adds, order = (sources >= 0) & (places >= 0), np.arange(len(places))
    if (sources != places)[adds].any():
        return None
    last = np.full(start.size + 1, -1)
    np.maximum.at(last, places[~adds], order[~adds])
    adds &= order > last[places]
    last = last[:-1].reshape(start.shape)
    final = select(table_of(last >= 0), take(values, last), start)
    if not adds.any():
        return final
    return final + reshape(
        scatter(add, values, [table_of(np.where(adds, places, -1))], [start.size]), start.shape
    )


def _log_of_loop(node: Node) -> tuple[Node, _Log] | None:
    """The start and the writes of a loop's carry, if it is only written to."""
    if (start := start_of(node)) is None:
        return None
    loop = Loop.of(node.args[0])
    carry = list(loop.starts)[node.attrs]
    if loop.length == 1 or (step := _log_since(carry, loop.next[carry])) is None:
        return None
    loop.drop_rows()
    loop.rows += prune_loops(step)
    if carry in ordered(loop.rows):
        return None
    values, places, sources, steps = loop.listed()[-4:]
    stacks = prune_loops([values, loop.where_run(places, steps, -1), sources])
    return start, _Log.of(*(flip(x, 0) if loop.reverse else x for x in stacks))


def _log_since(origin: Node, version: Node) -> _Log | None:
    logs: list[_Log] = []
    while version is not origin:
        if (earlier := _write(version) or _addition(version) or _log_of_loop(version)) is None:
            return None
        version = earlier[0]
        logs.append(earlier[1])
    return _Log(*(concatenate(parts, 0) for parts in zip(*logs[::-1], strict=True))) if logs else None


def _places(indices: Sequence[Node], shape: Shape) -> Node:
    places = full(indices[0].shape, 0, INDEX)
    for index, extent in zip(indices, shape, strict=True):
        places = places * extent + index
    return select(in_range(indices, shape), places, -1)


def _write(node: Node) -> tuple[Node, _Log] | None:
    """`base[i] = values`, or `base[i] += values`."""
    if node.op not in (PUT, UPDATE):
        return None
    base, values, *indices = node.args
    places = _places(indices or window_indices(node.attrs, values.shape), base.shape)
    total = values.args[0] if values.op is RESHAPE else values
    if base_of(total).op in (add, subtract):
        first, second = operands_behind(total)
        for old, term in (
            [(first, second), (second, first)] if base_of(total).op is add else [(first, -second)]
        ):
            if (sources := _sources(old, base)) is not None:
                return base, _Log.of(term, places, sources)
    return base, _Log.of(values, places)


def _sources(read: Node, array: Node) -> Node | None:
    """The places of `array` that `read` shows, if it is a read of it."""
    if read.op is VIEW and read.args[0] is array:
        return _places(window_indices(read.attrs, read.shape), array.shape)
    if (core := base_of(read)).op is GATHER and core.args[0] is array:
        return substitute([read], {core: _places(core.args[1:], array.shape)})[0]
    return None


def _addition(node: Node) -> tuple[Node, _Log] | None:
    """`np.add.at(base, i, values)`."""
    if node.op is not add:
        return None
    for base, table in (node.args[::-1], node.args):
        if table.op is SCATTER and table.attrs is add:
            places = _places(table.args[1:], base.shape)
            return base, _Log.of(table.args[0], places, places)
    return None
