"""The scheduler's driver: graph in, plan out."""

from __future__ import annotations

from collections.abc import Sequence

from jitgrad.ir.graph import Graph
from jitgrad.schedule.blocks import Blocks
from jitgrad.schedule.kernels import into_steps, privatise
from jitgrad.schedule.memory import Storage, allocate, pack
from jitgrad.schedule.plan import Plan, flattened
from jitgrad.schedule.prepare import prepare
from jitgrad.schedule.target import Target


def schedule(graph: Graph, strides: Sequence[tuple[int, ...]], target: Target) -> Plan:
    """Plan `graph` for inputs with these strides, in elements."""
    inputs = {
        node: allocate(node.shape, node.dtype)._replace(strides=tuple(steps))
        for node, steps in zip(graph.inputs, strides, strict=True)
    }
    roots = prepare(graph, target)
    outputs = [allocate(root.shape, root.dtype) for root in roots]
    blocks = Blocks(target, {})
    items = blocks.schedule(inputs, list(zip(roots, outputs, strict=True)))

    placed = {array.storage for array in (*inputs.values(), *outputs)} | blocks.constants.keys()
    lifetimes: dict[Storage, tuple[int, int]] = {}
    for time, item in enumerate(items):  # all that a loop touches is alive for the whole loop
        for part in flattened([item]):
            for storage in (*part.reads, *part.writes):
                if storage not in placed:
                    lifetimes[storage] = lifetimes.get(storage, (time, time))[0], time
    steps = into_steps(items, target)
    privatise(steps, lifetimes, target)
    status = outputs.pop() if graph.checks else None
    return Plan(tuple(inputs.values()), tuple(outputs), status, blocks.constants, *pack(lifetimes), steps)
