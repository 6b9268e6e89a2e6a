"""Finding and replacing the nodes that derivative rules leave as marks, in the bodies of loops too."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

from jitgrad.ir.graph import ordered
from jitgrad.ir.loops.builder import Loop
from jitgrad.ir.loops.passes import Listed, carry_over
from jitgrad.ir.loops.region import LOOP
from jitgrad.ir.node import Node, at_source


def with_bodies(order: Iterable[Node]) -> Iterator[Node]:
    for node in order:
        yield node
        if node.op is LOOP:
            yield from with_bodies(ordered(node.attrs.body.outputs))


def replaced(
    roots: Sequence[Node], is_mark: Callable[[Node], bool], replace: Callable[[Node], Node]
) -> list[Node]:
    new: dict[Node, Node] = {}
    listed: dict[Node, Listed] = {}
    for node in ordered(roots):
        with at_source(node.source):
            if node.op is LOOP and any(map(is_mark, with_bodies([node]))):
                loop = Loop.of(node, [new[x] for x in node.args])
                loop.outputs = replaced(loop.outputs, is_mark, replace)
                listed[node] = loop.listed()
                continue
            carry_over([node], new, listed)
            if is_mark(new[node]):
                new[node] = replace(new[node])
    return [new[root] for root in roots]
