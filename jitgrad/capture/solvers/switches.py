"""The places where a formula changes from one smooth piece to another.

If such a place moves with the parameters, an integral across it has a derivative that no rule of the
formula's own operations knows of. The solvers find these places as the zeros of the gaps given here.
"""

from __future__ import annotations

import math

from jitgrad.capture.solvers.formulas import Formula
from jitgrad.capture.solvers.vectors import joined
from jitgrad.ir.graph import Graph, dependents, ordered
from jitgrad.ir.node import ELEMENTWISE, Node


def _gap(node: Node, with_kinks: bool) -> Node | None:
    """What changes sign when `node` jumps."""
    name, operands = node.op.name, node.args
    if not operands or operands[-1].dtype.kind != "f":
        return None
    if name in ("less", "less_equal") or (with_kinks and name in ("maximum", "minimum")):
        return operands[0] - operands[1]
    if name in ("sign", "copysign") or (with_kinks and name == "absolute"):
        return operands[-1]
    if name in ("floor", "ceil", "trunc") or (name == "cast" and node.dtype.kind in "iu"):
        return ELEMENTWISE["sin"](math.pi * operands[0])
    if name in ("remainder", "fmod", "floor_divide"):
        return ELEMENTWISE["sin"](math.pi * (operands[0] / operands[1]))
    return ELEMENTWISE["cos"](math.pi * operands[0]) if name == "rint" else None


def gaps_of(formula: Formula, moving: list[Node], *, with_kinks: bool = False) -> Formula | None:
    """The vector of those gaps that depend on the arguments, and on some of the graph's `moving` inputs."""
    order = ordered(formula.graph.outputs)
    chosen = dependents(order, formula.arguments) & dependents(order, moving)
    gaps = dict.fromkeys(gap for x in order if x in chosen and (gap := _gap(x, with_kinks)) is not None)
    if not gaps:
        return None
    vector = joined([ELEMENTWISE["cast"](gap, float) for gap in gaps])
    return Formula(Graph(formula.graph.inputs, (vector,)), formula.operands)


def changes_sign(before: Node, after: Node) -> Node:
    """Arriving at zero counts and leaving it does not, so that no crossing is seen twice."""
    return ((before < 0) & (after >= 0)) | ((before > 0) & (after <= 0))
