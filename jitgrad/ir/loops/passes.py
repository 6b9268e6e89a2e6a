"""What the passes over all the loops of a graph are built from."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

from jitgrad.ir.graph import ordered, rebuilt, uses
from jitgrad.ir.library import RESULT
from jitgrad.ir.loops.builder import Loop
from jitgrad.ir.loops.region import LOOP
from jitgrad.ir.node import Node, Primitive, at_source

Listed = Sequence[Node | None]  # a loop's results in order; `None` for one that nothing uses


def iterates(roots: Sequence[Node]) -> bool:
    """Whether they need a loop with an exit, as a solver's results do."""
    return has_loops(roots) and any(node.op is LOOP and node.attrs.exits for node in ordered(roots))


def has_loops(roots: Iterable[Node]) -> bool:
    return uses(roots, LOOP)


class Rebuilt(dict[Node, Node]):
    """What a pass has made of each node. One that it has not visited stays as it is."""

    def __missing__(self, node: Node) -> Node:
        return node

    def opened(self, loop: Node) -> Loop:
        return Loop.of(loop, [self[x] for x in loop.args])


def transform(
    roots: Sequence[Node],
    results_of: Callable[[Node, Rebuilt], Listed | None],
    replacement: Callable[[Node, Rebuilt], Node | None] | None = None,
    order: Iterable[Node] | None = None,
) -> list[Node]:
    """`roots` with the nodes of `order`, by default all, rebuilt in turn.

    `results_of` may give a loop other results, and enter later nodes. `replacement` is offered any other
    node once that is rebuilt.
    """
    new, listed = Rebuilt(), dict[Node, Listed]()
    for node in ordered(roots) if order is None else order:
        if node.op is LOOP:
            with at_source(node.source):
                if (results := results_of(node, new)) is not None:
                    listed[node] = results
                    continue
        if node.op is RESULT and node.args[0] in listed:
            found = listed[node.args[0]][node.attrs]
            assert found is not None
            new[node] = found
        elif node not in new:
            args = tuple(map(new.get, node.args, node.args))
            new[node] = node if args == node.args else rebuilt(node, args)
        if replacement:
            with at_source(node.source):
                new[node] = replacement(node, new) or new[node]
    return [new[root] for root in roots]


def map_loops(roots: Sequence[Node], change: Callable[[Node, Loop], Listed]) -> list[Node]:
    """`roots` with the results of each loop replaced by what `change` makes of its node and open form."""
    if not has_loops(roots):
        return list(roots)
    return transform(roots, lambda node, new: change(node, new.opened(node)))


def with_bodies(order: Iterable[Node]) -> Iterator[Node]:
    for node in order:
        yield node
        if node.op is LOOP:
            yield from with_bodies(ordered(node.attrs.body.outputs))


def replace_throughout(
    roots: Sequence[Node],
    is_target: Callable[[Node], bool],
    replace: Callable[[Node], Node],
    *among: Primitive,
) -> list[Node]:
    """`roots` with each target replaced, in the bodies of loops too. Each needs one of `among`."""

    def within(node: Node, new: Rebuilt) -> Listed | None:
        if not uses(node.attrs.body.outputs, *among) or not any(map(is_target, with_bodies([node]))):
            return None
        loop = new.opened(node)
        loop.outputs = replace_throughout(loop.outputs, is_target, replace, *among)
        return loop.listed()

    if not uses(roots, *among) or not any(map(is_target, with_bodies(order := ordered(roots)))):
        return list(roots)
    return transform(roots, within, lambda x, new: replace(new[x]) if is_target(new[x]) else None, order)
