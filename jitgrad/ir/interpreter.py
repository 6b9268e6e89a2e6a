"""Runs the IR with NumPy: the tests' oracle, the source of values while tracing, and the slow path."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jitgrad.ir.graph import CheckFailed, Graph, ordered
from jitgrad.ir.node import Node


def _value(node: Node, values: dict[Node, Any]) -> Any:
    value = node.op.evaluate(node, *(values[x] for x in node.args))
    return value if node.op.several_results else np.asarray(value)


def evaluate(roots: Sequence[Node], values: dict[Node, Any]) -> list[NDArray[Any]]:
    """The values of `roots`, given those of their binders. `values` keeps all that is computed."""
    with np.errstate(all="ignore"):
        for node in ordered(roots, values):
            values[node] = _value(node, values)
    return [values[root] for root in roots]


def interpret(graph: Graph, inputs: Sequence[Any]) -> tuple[Any, ...]:
    """What a compiled program gives: fresh arrays, NumPy scalars for 0-d outputs, or `CheckFailed`."""
    values = {node: np.asarray(x, node.dtype) for node, x in zip(graph.inputs, inputs, strict=True)}
    for index, check in enumerate(graph.checks):
        if evaluate([check.failed], values)[0]:
            raise CheckFailed(index, int(evaluate([check.detail], values)[0]))
    order, outputs = ordered(graph.outputs, values), set(graph.outputs)
    last_user = {x: node for node in order for x in node.args if x not in outputs}
    with np.errstate(all="ignore"):
        for node in order:
            values[node] = _value(node, values)
            for x in set(node.args):
                if last_user.get(x) is node:
                    del values[x]  # or memory would grow with the length of the program
    return tuple(np.array(values[x], order="C")[()] for x in graph.outputs)
