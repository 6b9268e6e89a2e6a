"""Chooses what a nest asks of memory ahead of time, where the processor's own prefetcher falls behind."""

from __future__ import annotations

from typing import NamedTuple

from jitgrad.backends.cpu.builder import Value
from jitgrad.backends.cpu.emit_access import Offset, Ramp
from jitgrad.backends.cpu.native.records import CACHE_LINE
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.extents import same, typical
from jitgrad.ir.graph import ordered
from jitgrad.ir.node import DType, Node
from jitgrad.schedule import indices
from jitgrad.schedule.indices import COUNTER, STEP
from jitgrad.schedule.nest import LOAD, Body, Loop, Nest, expressions

UNCACHED_BYTES = 4 << 20
LONGEST_ROW_BYTES = 128 << 10  # so that it is still in the second-level cache when its turn comes
AHEAD_BYTES = 4096


def prefetch(
    memory: Value, dtype: DType, offset: Offset, ahead: int = 0, to_write: bool = False, level: int = 1
) -> None:
    """Ask for as much as these lanes take, starting some bytes `ahead` of the first."""
    f, first = memory.function, offset.first if isinstance(offset, Ramp) else offset
    for line in range(0, offset.lanes * dtype.itemsize, CACHE_LINE):
        f.prefetch(f.offset(f.offset(memory, first, dtype), ahead + line), to_write, level)


def is_stream(load: Node, offset: Ramp, forward_too: bool) -> bool:
    """Whether it walks a large array. If backward, it probably takes each row from its end, in order."""
    return offset.stride in (-1, 1 if forward_too else -1) and typical(load.attrs.nbytes) >= UNCACHED_BYTES


def regular_loads(body: Body) -> list[Node]:
    """One for each large array that the body's counter walks."""
    found = {}
    for load in (x for x in ordered(expressions(body.statements)) if x.op is LOAD):
        terms = indices.terms_of(indices.as_index(load.args[0]))[1]
        if body.counter in terms and all(x.op in (COUNTER, STEP) for x in terms):
            found[load.attrs] = load
    return [load for storage, load in found.items() if typical(storage.nbytes) >= UNCACHED_BYTES]


class NextRow(NamedTuple):
    """The place in the next row that stands for `load` at one count of a loop."""

    load: Node
    offset: Node


def next_rows(nest: Nest) -> dict[Node, list[NextRow]]:
    """What to fetch, by the counter of the loop that does it.

    A row of several passes would wait for memory in the first and leave it idle in the rest. So the
    costliest pass fetches the next row.
    """
    rows = next((x for x in nest.statements if isinstance(x, Loop) and x.over_rows), None)
    if rows is None or rows.lanes or rows.tile or all(typical(x.nbytes) < UNCACHED_BYTES for x in nest.reads):
        return {}
    (row,) = rows.bodies
    passes = [x for x in row.statements if isinstance(x, Loop) and x.lanes]
    if len(passes) < 2:
        return {}
    nodes = [ordered(expressions(x.bodies[0].statements)) for x in passes]
    costs = [sum(x.op.cost for x in part if isinstance(x.op, Elementwise)) for part in nodes]
    busiest = passes[costs.index(max(costs))]
    counter, found = busiest.bodies[0].counter, {}
    for loop, part in zip(passes, nodes, strict=True):
        for load in (x for x in part if x.op is LOAD and typical(x.attrs.nbytes) >= UNCACHED_BYTES):
            start, terms = indices.terms_of(indices.as_index(load.args[0]))
            stride, along = terms.pop(row.counter, None), terms.pop(loop.bodies[0].counter, None)
            is_short = typical(loop.stop) * load.dtype.itemsize <= LONGEST_ROW_BYTES
            if stride is not None and same(along, 1) and is_short and not terms:
                offset = indices.affine(start + stride, [(row.counter, stride), (counter, 1)])
                found[load.attrs] = NextRow(load, indices.as_node(offset))
    return {counter: list(found.values())}
