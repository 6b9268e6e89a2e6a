"""Runs the IR with NumPy: the tests' oracle, the source of values while tracing, and the slow path."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jitgrad.ir.graph import CheckFailed, Graph, ordered
from jitgrad.ir.library import CALL
from jitgrad.ir.node import Node


def evaluate(roots: Sequence[Node], values: dict[Node, Any]) -> list[NDArray[Any]]:
    """The values of `roots`, given those of their binders. `values` keeps all that is computed."""
    with np.errstate(all="ignore"):
        for node in ordered(roots, values):
            value = node.op.evaluate(node, *(values[x] for x in node.args))
            values[node] = value if node.op is CALL else np.asarray(value)
    return [values[root] for root in roots]


def interpret(graph: Graph, inputs: Sequence[Any]) -> tuple[Any, ...]:
    """What a compiled program gives: fresh arrays, NumPy scalars for 0-d outputs, or `CheckFailed`."""
    values = {node: np.asarray(x, node.dtype) for node, x in zip(graph.inputs, inputs, strict=True)}
    for index, check in enumerate(graph.checks):
        if evaluate([check.failed], values)[0]:
            raise CheckFailed(index, int(evaluate([check.detail], values)[0]))
    return tuple(np.array(value, order="C")[()] for value in evaluate(graph.outputs, values))
