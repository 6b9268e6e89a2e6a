"""Makes a product that is far larger than its factors in strips, with the work on it, and never whole.

The scores of attention are such a product. A loop makes a strip of it, and of each array that follows from
the same rows. What sums over the rows is a *total*, which the loop carries. A reader that needs a finished
total, or other rows, starts a later *stage*: another loop, which makes the strips of the product again.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jitgrad.ir.arithmetic import add, cast, minimum, multiply, select
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.extents import is_multiple, same, typical
from jitgrad.ir.graph import ordered, rebuilt, substitute, uses
from jitgrad.ir.leaves import iota
from jitgrad.ir.loops.builder import Loop
from jitgrad.ir.loops.passes import map_loops, with_bodies
from jitgrad.ir.masked import MASKED_MATMUL
from jitgrad.ir.node import Node, at_source
from jitgrad.ir.picking import Rows, picked, sources_of
from jitgrad.ir.reductions import MATMUL, REDUCE, identity
from jitgrad.ir.views import VIEW, base_of, broadcast_to, full, keep_axes, narrow, reshape, spread
from jitgrad.schedule.products import fuses
from jitgrad.schedule.target import Target, ceil_div

LARGER = 4  # times, than its factors and than a strip, for a product to be taken in strips
LEAST_HEIGHT = 64  # rows of a matrix
REPEATED_DEPTH = 512  # the most multiplications, for each element, that later stages may repeat
REPEATED_BYTES = 64 << 20  # that saves memory but no time, so a smaller product is made only once

Sources = dict[int, int]  # the operands that a node reads in strips, by position, and their axes


def in_strips(roots: Sequence[Node], target: Target) -> list[Node]:
    """In the bodies of loops too, but not of those that it makes: each stage must repeat the same bits."""

    def within(node: Node, loop: Loop) -> list[Node]:
        loop.outputs = in_strips(loop.outputs, target)
        return loop.listed()

    if not uses(roots, MATMUL) or not any(_is_outsized(x, target) for x in with_bodies(ordered(roots))):
        return list(roots)
    roots, tried = map_loops(roots, within), set[Node]()
    while product := next((x for x in ordered(roots) if x not in tried and _is_outsized(x, target)), None):
        order = ordered(roots)
        family = _family(product, order, target)
        tried |= family
        plans = (_plan(product, axis, family, order, target) for axis in range(product.ndim))
        for plan in sorted(filter(None, plans), key=lambda plan: plan.price):
            if (found := _as_loops(roots, plan)) is not None:
                roots = found
                break
    return list(roots)


def _is_outsized(node: Node, target: Target) -> bool:
    if node.op is not MATMUL or typical(node.nbytes) < LARGER * target.strip_bytes:
        return False
    factors = sum(min(typical(x.size), typical(base_of(x).size)) for x in node.args)
    return typical(node.size) >= LARGER * factors and not fuses(node, target)


def _is_light(node: Node) -> bool:
    return node.op is VIEW or isinstance(node.op, Elementwise)


def _family(product: Node, order: Sequence[Node], target: Target) -> set[Node]:
    """`product`, the elementwise work on it, and the same for any others like it that this work reads."""
    links = dict[Node, list[Node]]()
    for node in order:
        large = [x for x in node.args if x in links]
        if _is_outsized(node, target) or (large and _is_light(node)):
            links[node] = large
            for x in large:
                links[x].append(node)
    found, pending = {product}, [product]
    while pending:
        pending += (new := set(links[pending.pop()]) - found)
        found |= new
    return found


def _ways(node: Node) -> Iterator[tuple[int | None, Sources]]:
    """Each axis along which `node` can be made in strips, and with `None` each way to make it as a total."""
    for axis in range(node.ndim):
        if (sources := sources_of(node, axis)) and all(
            same(node.args[position].shape[along], node.shape[axis]) for position, along in sources.items()
        ):
            yield axis, sources
    if node.op is REDUCE and node.attrs[0] is not multiply:
        yield from ((None, {0: axis}) for axis in node.attrs[1])
    elif node.op in (MATMUL, MASKED_MATMUL):
        yield None, {position: node.ndim - 1 - position % 2 for position in range(len(node.args))}


def _way_after(node: Node, axes: Mapping[Node, int]) -> tuple[int | None, Sources] | None:
    """The one that reads its operands along these axes."""
    wanted = {position: axes[x] for position, x in enumerate(node.args) if x in axes}
    return next((way for way in _ways(node) if wanted.items() <= way[1].items()), None)


def _family_axes(product: Node, axis: int, family: Collection[Node]) -> dict[Node, int] | None:
    readers = defaultdict[Node, list[Node]](list)
    for node in family:
        for x in node.args:
            readers[x].append(node)
    axes, pending = dict[Node, int](), list[tuple[Node, int | None]]([(product, axis)])
    while pending:
        node, along = pending.pop()
        if along is None or axes.get(node, along) != along:
            return None
        if node not in axes:
            axes[node], sources = along, dict(_ways(node)).get(along, {})
            pending += [(x, sources.get(position)) for position, x in enumerate(node.args) if x in family]
            pending += [(x, (_way_after(x, {node: along}) or [None])[0]) for x in readers[node]]
    return axes


class _Stage(NamedTuple):
    """What one loop makes, beside the family."""

    axes: dict[Node, int]
    totals: dict[Node, Sources]


class _Plan(NamedTuple):
    family: dict[Node, int]
    stages: list[_Stage]
    extent: int
    height: int
    price: tuple[int, ...]


def _plan(
    product: Node, axis: int, members: Collection[Node], order: Sequence[Node], target: Target
) -> _Plan | None:
    extent, rows = product.shape[axis], typical(product.shape[axis])
    row_bytes = typical(product.nbytes) // rows
    height = max(target.strip_bytes // row_bytes, LEAST_HEIGHT if axis >= product.ndim - 2 else 1)
    family = _family_axes(product, axis, members) if LARGER * height <= rows else None
    stages = family and _stages(family, order)
    depth = REPEATED_DEPTH if typical(product.nbytes) >= REPEATED_BYTES else 0
    if not family or not stages or (len(stages) - 1) * typical(product.args[0].shape[-1]) > depth:
        return None
    totals = sum(typical(x.nbytes) for stage in stages for x in stage.totals)
    height = max(height, min(2 * totals // row_bytes, rows // LARGER))  # each strip passes over the totals
    fewest = ceil_div(rows, height)
    count = next((n for n in range(fewest, 2 * fewest) if rows % n == 0), fewest)
    price = len(stages), max(height * row_bytes, 2 * target.strip_bytes), totals
    return _Plan(family, stages, extent, ceil_div(rows, count), price)


def _stages(family: Mapping[Node, int], order: Sequence[Node]) -> list[_Stage] | None:
    """Each node goes in the first that can make it, if that reads some operand of it in strips anyway."""
    stages, when = defaultdict[int, _Stage](lambda: _Stage({}, {})), dict[Node, int]()

    def ready(node: Node, sources: Sources) -> int:
        def waits(position: int, x: Node) -> bool:
            axes, totals = stages[when[x]]
            return x in totals or (x in axes and axes[x] != sources.get(position))

        return max((when[x] + waits(position, x) for position, x in enumerate(node.args)), default=0)

    for node in order:
        if node in family:
            when[node] = ready(node, dict(_ways(node)).get(family[node], {}))
            continue
        last = stages[max(map(when.__getitem__, node.args), default=0)].axes
        axes = {x: last[x] for x in node.args if x in last}
        in_family = {x: family[x] for x in node.args if x in family}
        way = _way_after(node, in_family or axes) if in_family or axes else None
        if way is None and in_family:
            return None
        when[node] = ready(node, way[1] if way else {})
        if way and (in_family or stages[when[node]].axes is last):
            if way[0] is None:
                stages[when[node]].totals[node] = way[1]
            else:
                stages[when[node]].axes[node] = way[0]
    return [stages[number] for number in sorted(stages) if any(stages[number])]


def _as_loops(roots: Sequence[Node], plan: _Plan) -> list[Node] | None:
    """`None` if something that is about as large as the product would be whole after all."""
    largest = max(typical(x.size) for x in plan.family) // LARGER
    for stage in reversed(plan.stages):  # so that the nodes of earlier ones are still in the graph
        made = {x for x in stage.axes if x.op is not VIEW} | stage.totals.keys()
        read = (*roots, *(x for node in ordered(roots, made) for x in node.args))
        wanted = [x for x in dict.fromkeys(read) if x in made]
        if any(typical(x.size) > largest for x in wanted):
            return None
        roots = substitute(roots, _loop(wanted, stage, plan))
    return list(roots) if plan.family.keys().isdisjoint(ordered(roots)) else None


def _implicit(order: Sequence[Node]) -> set[Rows]:
    """Views, and elementwise work on broadcasts alone, such as a causal mask: they need no memory."""
    found = set[Node]()
    for node in filter(_is_light, order):
        is_broadcast = node.op is VIEW and LARGER * typical(node.args[0].size) <= typical(node.size)
        if is_broadcast or found.issuperset(node.args):
            found.add(node)
    return {(x, axis) for x in order if x.op is VIEW or x in found for axis in range(x.ndim)}


def _loop(wanted: Sequence[Node], stage: _Stage, plan: _Plan) -> dict[Node, Node]:
    """The last strip repeats the last row to fill its height, and totals leave those repeats out."""
    extent, height = plan.extent, plan.height
    loop = Loop(count := ceil_div(extent, height), count)
    numbers = broadcast_to(loop.position * height, (height,)) + iota(height)
    live = None if is_multiple(extent, height) else numbers < extent
    kept, totals = ([x for x in wanted if x in made] for made in stage)
    rows = [(x, stage.axes[x]) for x in kept]
    rows += [(x.args[position], axis) for x in totals for position, axis in stage.totals[x].items()]
    computed = {*plan.family.items(), *stage.axes.items(), *_implicit(ordered(wanted))}
    strips = dict(zip(rows, picked(rows, minimum(numbers, extent - 1), computed), strict=True))

    carries = {x: _carried(loop, x, stage.totals[x], strips, live) for x in totals}
    loop.rows += [_moved(strips[x, stage.axes[x]], stage.axes[x], 0) for x in kept]
    finals, stacks, _ = loop.close()
    found = {x: cast(finals[carry], x.dtype) for x, carry in carries.items()}
    for x, row in zip(kept, loop.rows, strict=True):
        joined = reshape(stacks[row], (count * height, *row.shape[1:]))
        found[x] = _moved(narrow(joined, 0, 0, extent), 0, stage.axes[x])
    return found


def _carried(
    loop: Loop, total: Node, sources: Sources, strips: Mapping[Rows, Node], live: Node | None
) -> Node:
    """The carry that takes in each strip's share of `total`."""
    combine, dtype = total.attrs[0] if total.op is REDUCE else add, total.dtype
    if combine is add and dtype.kind in "fc":
        dtype = np.result_type(dtype, np.float64 if total.op is REDUCE else np.float32)
    with at_source(total.source):
        operands = [strips[total.args[position], axis] for position, axis in sources.items()]
        if live is not None:
            operands[:2] = (_masked(x, sources[n], live, combine) for n, x in enumerate(operands[:2]))
        carry = loop.carry(full(total.shape, identity(combine, dtype), dtype))
        loop.next[carry] = combine(carry, cast(rebuilt(total, tuple(operands)), dtype))
    return carry


def _masked(x: Node, axis: int, live: Node, combine: Elementwise) -> Node:
    """Behind a view, which then needs no copy."""
    if x.op is VIEW and (sources := dict(_ways(x)).get(axis)):
        return rebuilt(x, (_masked(x.args[0], sources[0], live, combine),))
    return select(spread(live, [axis], x.shape), x, identity(combine, x.dtype))


def _moved(x: Node, source: int, destination: int) -> Node:
    others = [axis for axis in range(x.ndim) if axis != source]
    return keep_axes(x, [*others[:destination], source, *others[destination:]])
