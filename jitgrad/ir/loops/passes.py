"""What the passes over all the loops of a graph are built from."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

from jitgrad.ir.graph import ordered, rebuilt
from jitgrad.ir.library import RESULT
from jitgrad.ir.loops.builder import Loop
from jitgrad.ir.loops.region import LOOP
from jitgrad.ir.node import Node, at_source

Listed = Sequence[Node | None]  # a loop's results in order; `None` for one that nothing uses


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
