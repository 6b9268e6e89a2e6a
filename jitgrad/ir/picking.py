"""Picks rows ahead of the work that makes them, so that the others are never computed."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence

from jitgrad.ir.addresses import in_range
from jitgrad.ir.arithmetic import select
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.extents import same, typical
from jitgrad.ir.graph import ordered, rewrite, uses
from jitgrad.ir.indexing import GATHER, carried_axis, gather
from jitgrad.ir.leaves import IOTA
from jitgrad.ir.masked import MASKED_MATMUL
from jitgrad.ir.node import Node, at_source
from jitgrad.ir.reductions import MATMUL, REDUCE
from jitgrad.ir.views import VIEW, Walk, keep_axes, positions, reshape, spread, varying_axes, view

_FEW = 2  # rows are picked early if there are this many times more

Rows = tuple[Node, int]  # an array, and the axis along which it is picked


def sources_of(node: Node, axis: int) -> dict[int, int] | None:
    """If each row of `node` is made of the same row of some operands: their positions, and their axes."""
    if isinstance(node.op, Elementwise) or node.op is GATHER:
        return dict.fromkeys(range(node.op is GATHER, len(node.args)), axis)
    if node.op is REDUCE:
        return {0: [a for a in range(node.args[0].ndim) if a not in node.attrs[1]][axis]}
    if node.op in (MATMUL, MASKED_MATMUL):
        sides = {node.ndim - 2: [0], node.ndim - 1: [1]}.get(axis, [0, 1])
        return {position: axis for position in range(len(node.args)) if position % 2 in sides}
    if node.op is VIEW and len(walking := [a for a, w in enumerate(node.attrs) if w.axis == axis]) <= 1:
        return dict(enumerate(walking)) if all(same(node.attrs[a], Walk(axis)) for a in walking) else None
    return None


def picked(wanted: Sequence[Rows], picks: Node, is_computed: Container[Rows]) -> list[Node]:
    """The rows that the vector `picks` names, in range. Those that `is_computed` are made anew."""
    new: dict[Rows, Node] = {}

    def operands(rows: Rows) -> Iterator[Rows]:
        sources = sources_of(*rows) if rows in is_computed else None
        return ((rows[0].args[position], axis) for position, axis in (sources or {}).items())

    needed = list(dict.fromkeys(wanted))
    seen = set(needed)
    for rows in needed:  # which grows
        needed += [x for x in dict.fromkeys(operands(rows)) if x not in seen]
        seen.update(operands(rows))
    for node, axis in sorted(needed, key=lambda rows: rows[0].serial):
        shape = (*node.shape[:axis], picks.size, *node.shape[axis + 1 :])
        sources = sources_of(node, axis) if (node, axis) in is_computed else None
        args = [new[x, sources[n]] if sources and n in sources else x for n, x in enumerate(node.args)]
        with at_source(node.source):
            if node.op is IOTA:
                new[node, axis] = picks
            elif sources is None:
                index = [
                    spread(picks, [a], shape) if a == axis else positions(shape, a) for a in range(node.ndim)
                ]
                new[node, axis] = gather(node, index)
            else:
                new[node, axis] = (
                    view(args[0], node.attrs, shape) if node.op is VIEW else node.op.rebuild(node, *args)
                )
    return [new[rows] for rows in wanted]


def pick_early(roots: Sequence[Node]) -> list[Node]:
    """`roots` with each gather of a few rows moved ahead of the work that nothing else needs."""
    order = ordered(roots) if uses(roots, GATHER) else []
    groups: dict[Node, dict[Node, Rows]] = defaultdict(dict)
    for node in order:
        if (found := _few_rows(node)) is not None:
            groups[found[0]][node] = node.args[0], found[1]
    readers = Counter([*roots, *(x for node in order for x in node.args)]) if groups else Counter()
    new: dict[Node, Node] = {}
    for picks, gathers in groups.items():
        computed = _only_for(list(gathers.values()), readers)
        if all(x.op is VIEW for x, _ in computed):
            continue
        moved = {node: rows for node, rows in gathers.items() if rows in computed}
        for node, rows in zip(moved, picked(list(moved.values()), picks, computed), strict=True):
            with at_source(node.source):
                new[node] = select(in_range(node.args[1:], node.args[0].shape), rows, 0)
    return rewrite(roots, new.get) if new else list(roots)


def _few_rows(node: Node) -> tuple[Node, int] | None:
    """If it gathers a small part of a computed array's rows: which, and along which axis."""
    if node.op is not GATHER or not (table := node.args[0]).args or table.ndim != node.ndim:
        return None
    axes = [a for a, index in enumerate(node.args[1:]) if carried_axis(index, table.shape[a]) != a]
    if len(axes) != 1 or varying_axes(index := node.args[1 + axes[0]]) != {*axes}:
        return None
    return (keep_axes(index, axes), axes[0]) if _FEW * typical(node.size) <= typical(table.size) else None


def _only_for(wanted: Sequence[Rows], readers: Mapping[Node, int]) -> set[Rows]:
    """The work that only these rows need, if they are all that is read of their arrays."""
    asked, pending, found = Counter[Rows](), list(wanted), set()
    while pending:
        node, _ = rows = pending.pop()
        asked[rows] += 1
        if asked[rows] == readers[node] and (sources := sources_of(*rows)) is not None:
            found.add(rows)
            pending += [(node.args[position], axis) for position, axis in sources.items()]
    return found


def rows_of(arrays: Sequence[Node], axis: int, index: Node, stop: Container[Node]) -> list[Node]:
    """One row of each array, computed anew by its elementwise work and its gathers from all but `stop`."""
    light = (x for x in ordered(arrays) if x.op in (VIEW, GATHER) or isinstance(x.op, Elementwise))
    computed = {(x, a) for x in light if x.args[0] not in stop for a in range(x.ndim)}
    found = picked([(x, axis) for x in arrays], reshape(index, (1,)), computed)
    return [keep_axes(x, [a for a in range(x.ndim) if a != axis]) for x in found]
