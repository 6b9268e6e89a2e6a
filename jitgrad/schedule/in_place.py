"""Splits a program that overwrites its inputs into two blocks, which never fuse.

The first only reads the inputs. It holds every check, every library call and all that is `completed`, so a
call that fails has changed nothing. The second holds the elementwise work that ends each write, and
changes an element only if all checks have passed and all that reads it has run.
"""

from __future__ import annotations

import functools
import operator
from collections import Counter
from collections.abc import Container, Mapping
from dataclasses import replace
from typing import NamedTuple

from jitgrad.ir.arithmetic import select
from jitgrad.ir.completion import completed
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.graph import Graph, ordered
from jitgrad.ir.leaves import CONSTANT, VARIABLE, constant, variable
from jitgrad.ir.node import Node, at_source
from jitgrad.ir.surrogate import with_slopes_of
from jitgrad.ir.views import VIEW
from jitgrad.schedule.blocks import Blocks
from jitgrad.schedule.memory import Array, allocate, dense_strides, squeezed
from jitgrad.schedule.plan import Item
from jitgrad.schedule.prepare import lower, prepare


class _Commit(NamedTuple):
    """The second block."""

    handed: dict[Node, Node]  # for each value that the first block leaves in memory, its binder here
    values: dict[Node, Node]  # for each overwritten input, what it gets


def _ends(value: Node, early: Container[Node], values: Container[Node]) -> list[Node]:
    """The elementwise nodes that end in `value` and what they read, not looking behind other `values`."""
    found, pending = {value: None}, [value]
    while pending:
        node = pending.pop()
        if _can_wait(node, early) and (node is value or node not in values):
            pending += [x for x in node.args if x not in found]
            found.update(dict.fromkeys(node.args))
    return list(found)


def _can_wait(node: Node, early: Container[Node]) -> bool:
    return (
        isinstance(node.op, Elementwise)
        and node.op not in (completed, with_slopes_of)
        and node not in early
        and all(x.dtype.kind != "c" for x in node.args)
    )


def _too_late(writes: Mapping[Node, Node], early: Container[Node]) -> set[Node]:
    """The values that read another overwritten input, whose own write does not wait for them."""
    values = set(writes.values())
    ends = {value: _ends(value, early, values) for value in values}
    awaited: dict[Node, set[Node]] = {}
    for value in ordered(values, early):
        if value in values:
            direct = [x for x in ends[value] if x in values and x is not value]
            awaited[value] = set(direct).union(*(awaited.get(x, ()) for x in direct))
    return {
        value
        for target, value in writes.items()
        for x in ends[value]
        if x in writes and x is not target and value not in early and value not in awaited.get(writes[x], ())
    }


def _split(rest: Graph, writes: Mapping[Node, Node]) -> _Commit:
    """The second block of a program that gives each input of `writes` its value, and computes `rest`."""
    failed = functools.reduce(operator.or_, (check.failed for check in rest.checks), constant(False))
    early = set(ordered([*rest.roots, failed]))
    early.update(value for value, count in Counter(writes.values()).items() if count > 1 or value in writes)
    while late := _too_late(writes, early):
        early |= late

    handed: dict[Node, Node] = {}

    def hand_over(node: Node) -> Node:
        if node.op is VIEW and node.args[0].size < node.size:  # a broadcast stays one
            return node.op.rebuild(node, hand_over(node.args[0]))
        if node.op is CONSTANT or (node.op is VARIABLE and node not in writes):
            return node
        return handed.setdefault(node, variable(node.shape, node.dtype))

    targets = {value: target for target, value in writes.items() if _can_wait(value, early)}
    waiting = {x for value in targets for x in _ends(value, early, targets) if _can_wait(x, early)}
    new: dict[Node, Node] = {}

    def operand(x: Node) -> Node:
        if x in waiting:
            return new[x]
        return x if x in writes else hand_over(x)

    for node in filter(waiting.__contains__, ordered(targets)):
        args = [operand(x) for x in node.args]
        with at_source(node.source):
            new[node] = node.op.rebuild(node, *args)
            if node in targets:
                new[node] = select(hand_over(failed), targets[node], new[node])
    values = {
        target: new[value] if value in targets else select(hand_over(failed), target, hand_over(value))
        for target, value in writes.items()
    }
    return _Commit(handed, values)


def _can_overwrite(array: Array) -> bool:
    long = squeezed(array)
    return array.dtype.kind != "c" and 0 not in array.shape and long.strides == dense_strides(long.shape)


def schedule_program(
    graph: Graph, inputs: Mapping[Node, Array], blocks: Blocks
) -> tuple[list[Item], list[Array]]:
    """The items of a whole program, and the arrays of its outputs and then of its status, if any."""
    written = enumerate(graph.inputs[position] for position in graph.writes)
    targets = {number: x for number, x in written if _can_overwrite(inputs[x])}
    rest = replace(
        graph, outputs=tuple(x for n, x in enumerate(graph.outputs) if n not in targets), writes=()
    )
    handed, values = _split(rest, {x: graph.outputs[n] for n, x in targets.items()}) if targets else ({}, {})

    roots = prepare(replace(rest, outputs=(*handed, *rest.outputs)), blocks.target)
    arrays = [allocate(root.shape, root.dtype) for root in roots]
    items = blocks.schedule(inputs, list(zip(roots, arrays, strict=True)))
    if values:
        readable = {**inputs, **dict(zip(handed.values(), arrays, strict=False))}
        ends = lower(list(values.values()), blocks.target)
        items += blocks.schedule(readable, [(end, inputs[x]) for end, x in zip(ends, values, strict=True)])
    outputs = arrays[len(handed) :]
    for number, x in targets.items():
        outputs.insert(number, inputs[x])
    return items, outputs
