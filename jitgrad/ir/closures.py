"""Cuts out of a graph the part that depends on some binders, to be applied to other nodes later."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from jitgrad.ir.graph import Graph, Older, dependents, ordered, substitute
from jitgrad.ir.leaves import CONSTANT, EXTENT, IOTA, variable
from jitgrad.ir.node import Node
from jitgrad.ir.views import VIEW


class Closure(NamedTuple):
    """A closed graph, whose last inputs stand for the nodes that it `captured`."""

    graph: Graph
    captured: list[Node]


def close_over(
    roots: Sequence[Node], binders: Sequence[Node], recomputes: Callable[[Node], bool] = lambda node: False
) -> Closure:
    """`roots` as a function of `binders`. Views, and the nodes that it `recomputes`, are never captured."""
    oldest = min((x.serial for x in binders), default=0)
    inside = dependents(ordered(roots, Older(oldest)), binders)
    pending, seen, captured = list(roots), set(), {}
    while pending:
        if (node := pending.pop()) in seen:
            continue
        seen.add(node)
        if node in inside or node.op in (VIEW, CONSTANT, EXTENT, IOTA) or recomputes(node):
            pending += node.args
        else:
            captured[node] = variable(node.shape, node.dtype)
    return Closure(Graph((*binders, *captured.values()), tuple(substitute(roots, captured))), list(captured))


def applied(graph: Graph, operands: Sequence[Node]) -> list[Node]:
    """The outputs of a closed graph on these operands."""
    return substitute(graph.outputs, dict(zip(graph.inputs, operands, strict=True)))
