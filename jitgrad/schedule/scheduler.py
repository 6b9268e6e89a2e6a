"""The scheduler's driver: graph in, plan out."""

from __future__ import annotations

from collections.abc import Sequence

from jitgrad.ir.extents import Extent
from jitgrad.ir.graph import Graph, ordered
from jitgrad.ir.lengths import Lengths, scope_of
from jitgrad.ir.loops.passes import with_bodies
from jitgrad.ir.loops.region import LOOP
from jitgrad.schedule.blocks import Blocks, OnNest
from jitgrad.schedule.in_place import schedule_program
from jitgrad.schedule.kernels import into_steps, privatise
from jitgrad.schedule.memory import Storage, pack, strided
from jitgrad.schedule.plan import Plan, leaves
from jitgrad.schedule.target import Target


def require_long_axes(graph: Graph, lengths: Lengths) -> None:
    """Kernels take it that no axis is empty, and that windows leave out those of one element."""
    for node in with_bodies(ordered((*graph.inputs, *graph.roots))):
        for extent in (*node.shape, *([node.attrs.length] if node.op is LOOP else [])):
            if type(extent) is Extent and extent < 2:
                lengths.pin(extent, by_chance=True)


def schedule(
    graph: Graph, strides: Sequence[tuple[int, ...]], target: Target, on_nest: OnNest = lambda nest: None
) -> Plan:
    """Plan `graph` for inputs with these strides, in elements. `on_nest` hears of nests as they are made."""
    if lengths := scope_of(x.shape for x in graph.inputs):
        require_long_axes(graph, lengths)
    inputs = {
        node: strided(node.shape, node.dtype, steps)
        for node, steps in zip(graph.inputs, strides, strict=True)
    }
    blocks = Blocks(target, {}, on_nest)
    items, outputs = schedule_program(graph, inputs, blocks)

    placed = {array.storage for array in (*inputs.values(), *outputs)} | blocks.constants.keys()
    lifetimes: dict[Storage, tuple[int, int]] = {}
    steps = into_steps(items, target)
    for time, step in enumerate(steps):  # all that a kernel or a loop touches is alive throughout it
        for storage in (storage for part in leaves([step]) for storage in part.storages):
            if storage not in placed:
                lifetimes[storage] = lifetimes.get(storage, (time, time))[0], time
    privatise(steps, lifetimes, target)
    status = outputs.pop() if graph.checks else None
    return Plan(
        tuple(inputs.values()), tuple(outputs), status, blocks.constants, *pack(lifetimes), steps, lifetimes
    )
