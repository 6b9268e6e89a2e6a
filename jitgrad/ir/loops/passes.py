"""What the passes over all the loops of a graph are built from."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from jitgrad.ir.graph import ordered, rebuilt
from jitgrad.ir.library import RESULT
from jitgrad.ir.loops.builder import Loop
from jitgrad.ir.loops.region import LOOP
from jitgrad.ir.node import Node, at_source

Listed = Sequence[Node | None]  # a loop's results in order; `None` for one that nothing uses


def iterates(roots: Sequence[Node]) -> bool:
    """Whether they need a loop with an exit, as a solver's results do."""
    return any(node.op is LOOP and node.attrs.exits for node in ordered(roots))


def has_loops(roots: Iterable[Node]) -> bool:
    return any(node.op is LOOP for node in ordered(roots))


def carry_over(nodes: Iterable[Node], new: dict[Node, Node], listed: dict[Node, Listed]) -> None:
    """Enter `nodes` in `new`, rebuilt on the entries there and on the `listed` results of changed loops."""
    for node in nodes:
        if node.op is RESULT and node.args[0] in listed:
            found = listed[node.args[0]][node.attrs]
            assert found is not None
            new[node] = found
        else:
            new[node] = rebuilt(node, tuple(new[x] for x in node.args))


def map_loops(
    roots: Sequence[Node], change: Callable[[Node, Loop], Listed], also: Mapping[Node, Node] | None = None
) -> list[Node]:
    """`roots` with the results of each loop replaced by what `change` makes of its node and open form.

    `change` may enter in `also` the replacements of other nodes that follow the loop.
    """
    new: dict[Node, Node] = {}
    listed: dict[Node, Listed] = {}
    for node in ordered(roots):
        if also and node in also:
            new[node] = also[node]
        elif node.op is LOOP:
            with at_source(node.source):
                listed[node] = change(node, Loop.of(node, [new[x] for x in node.args]))
        else:
            carry_over([node], new, listed)
    return [new[root] for root in roots]


def with_bodies(order: Iterable[Node]) -> Iterator[Node]:
    for node in order:
        yield node
        if node.op is LOOP:
            yield from with_bodies(ordered(node.attrs.body.outputs))


def replace_throughout(
    roots: Sequence[Node], is_target: Callable[[Node], bool], replace: Callable[[Node], Node]
) -> list[Node]:
    """`roots` with each target replaced, in the bodies of loops too."""
    new: dict[Node, Node] = {}
    listed: dict[Node, Listed] = {}
    for node in ordered(roots):
        with at_source(node.source):
            if node.op is LOOP and any(map(is_target, with_bodies([node]))):
                loop = Loop.of(node, [new[x] for x in node.args])
                loop.outputs = replace_throughout(loop.outputs, is_target, replace)
                listed[node] = loop.listed()
                continue
            carry_over([node], new, listed)
            if is_target(new[node]):
                new[node] = replace(new[node])
    return [new[root] for root in roots]
