"""Values that are needed while tracing. NumPy computes them, but for long loops, which are compiled."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from jitgrad.backends.cpu import compile_graph
from jitgrad.ir.extents import is_symbolic
from jitgrad.ir.graph import Graph, ordered
from jitgrad.ir.interpreter import evaluate
from jitgrad.ir.leaves import EXTENT, variable
from jitgrad.ir.lengths import Lengths, value_of
from jitgrad.ir.library import result
from jitgrad.ir.loops.passes import with_bodies
from jitgrad.ir.loops.region import LOOP, Region, loop_node
from jitgrad.ir.node import DType, Node, Shape

_WORTH_COMPILING = 5000  # nodes to evaluate


def _work(region: Region) -> int:
    return value_of(region.length) * sum(
        _work(x.attrs) if x.op is LOOP else 1 for x in ordered(region.body.outputs)
    )


def is_long_loop(node: Node) -> bool:
    return node.op is LOOP and _work(node.attrs) > _WORTH_COMPILING


def _needs_a_length(node: Node) -> bool:
    return node.op is EXTENT or is_symbolic([node.attrs.length] if node.op is LOOP else node.shape)


@functools.lru_cache(maxsize=32)
def _compiled(region: Region, operands: tuple[tuple[Shape, DType], ...]) -> Any:
    binders = tuple(variable(*operand) for operand in operands)
    loop = loop_node(region, binders)
    graph = Graph(binders, tuple(result(loop, index) for index in range(len(region.results))))
    strides = [np.empty(x.shape, np.uint8).strides for x in binders]
    return compile_graph(graph, strides).run


def compute(root: Node, values: dict[Node, Any], lengths: Lengths) -> None:
    """Add to `values` that of `root`, and of all that it needs."""
    for node in ordered([root], values):
        if is_long_loop(node):
            if any(map(_needs_a_length, (*node.args, *with_bodies([node])))):
                lengths.pin_all()
            run = _compiled(node.attrs, tuple((x.shape, x.dtype) for x in node.args))
            with lengths.evaluating():
                values[node] = run(*(np.array(x, order="C") for x in evaluate(node.args, values)))
    with lengths.evaluating():
        evaluate([root], values)
