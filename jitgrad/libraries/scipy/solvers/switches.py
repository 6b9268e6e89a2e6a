"""The places where a formula changes from one smooth piece to another.

If such a place moves with the parameters, an integral across it has a derivative that no rule of the
formula's own operations knows of. The solvers find these places as the zeros of the gaps given here.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from jitgrad.ir.arithmetic import cast, copysign, equal, maximum, minimum, rint, select, stop_gradient
from jitgrad.ir.graph import Graph, ordered, rewrite, substitute
from jitgrad.ir.leaves import variable
from jitgrad.ir.library import CALL, RESULT
from jitgrad.ir.loops.builder import Loop
from jitgrad.ir.loops.region import LOOP
from jitgrad.ir.node import ELEMENTWISE, Node
from jitgrad.ir.reductions import REDUCE, reduce
from jitgrad.ir.routines.sorting import ARGSORT, argsort_by_comparison
from jitgrad.ir.transcendental import cos, sin
from jitgrad.ir.views import base_of, full, reshape, slice_axis, spread
from jitgrad.libraries.scipy.solvers.formulas import Formula
from jitgrad.libraries.scipy.solvers.vectors import joined


class _Switch(NamedTuple):
    """An operation that jumps as its `level` goes by. It sees that level plus the binder `bias`."""

    level: Node
    gap: Node  # changes sign at each jump
    side: Node  # which piece is in force; at the very jump, rounding may leave the gap in doubt
    bias: Node
    moves: bool


class Switches(NamedTuple):
    """The switches of a formula, as vectors. The first `moving` of them depend on the parameters."""

    gaps: Formula
    levels: Formula
    sides: Formula
    biased: Formula  # the formula itself, with one more argument: what to add to each level
    moving: int


def _lead(x: Node, extreme: Node) -> Node | None:
    """How far each element is ahead of all its rivals, if `extreme` is their maximum or minimum."""
    fold = base_of(extreme)
    if fold.op is not REDUCE or fold.args[0] is not x or fold.attrs[0] not in (maximum, minimum):
        return None
    combine, axes = fold.attrs
    sign, wins = 1 if combine is maximum else -1, equal(x, extreme)
    second = reduce(combine, select(wins, -sign * math.inf, x), axes)
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    return sign * (x - select(wins, spread(second, kept, x.shape), extreme))


def _switch(node: Node, bias: Node, with_kinks: bool) -> tuple[Node, Node, Node] | None:
    """The level and the gap of `node`, if it jumps, and its value under `bias`."""
    name, first, last = node.op.name, node.args[0], node.args[-1]
    if name in ("less", "less_equal") or (with_kinks and name in ("maximum", "minimum")):
        return first - last, first - last, node.op.rebuild(node, first + bias, last)
    if name in ("sign", "copysign") or (with_kinks and name == "absolute"):
        return last, last, node.op.rebuild(node, *node.args[:-1], last + bias)
    if name in ("floor", "ceil", "trunc", "rint") or (name == "cast" and node.dtype.kind in "iu"):
        return first, (cos if name == "rint" else sin)(math.pi * first), node.op.rebuild(node, first + bias)
    if name in ("remainder", "fmod", "floor_divide"):
        return first / last, sin(math.pi * (first / last)), node.op.rebuild(node, first + bias * last, last)
    if name == "equal" and (lead := _lead(first, last) or _lead(last, first)):  # as in `argmax`
        return lead, lead, lead + bias >= 0
    return None


def _side(node: Node) -> Node:
    name, first, last = node.op.name, node.args[0], node.args[-1]
    if name in ("remainder", "fmod"):
        return rint((first - node) / last)
    return cast(copysign(1, last) if name == "copysign" else node, float)


def _order_by_comparison(node: Node) -> Node | None:
    """The order that `argsort` gives jumps. That within `sort`, which need not be stable, does not show."""
    if node.op is RESULT and (site := node.args[0]).op is CALL and site.attrs.routine is ARGSORT:
        is_shown = dict(site.attrs.options)["stable"] and site.args[0].dtype.kind == "f"
        return argsort_by_comparison(site.args[0]) if is_shown else None
    return None


def _following(order: Sequence[Node], sources: Iterable[Node]) -> set[Node]:
    """The nodes that depend on `sources`, other than through a `stop_gradient`."""
    found = set(sources)
    for node in order:
        if node.op is not stop_gradient and not found.isdisjoint(node.args):
            found.add(node)
    return found


def _with_biases(
    outputs: Sequence[Node], varying: Iterable[Node], moving: Iterable[Node], with_kinks: bool
) -> tuple[list[Node], list[_Switch]]:
    """`outputs` with a bias at each switch that depends on the binders `varying`, and those switches."""
    outputs = rewrite(outputs, _order_by_comparison)
    order = ordered(outputs)
    varies, moves = _following(order, varying), _following(order, moving)
    new: dict[Node, Node] = {}
    results: dict[Node, list[Node]] = {}
    switches: list[_Switch] = []
    for node in order:
        args = tuple(new[x] for x in node.args)
        if node.op is RESULT and node.args[0] in results:
            new[node] = results[node.args[0]][node.attrs]
            continue
        new[node] = rebuilt = node if args == node.args else node.op.rebuild(node, *args)
        if node not in varies or not args:
            continue
        if node.op is LOOP:
            results[node], inner = _in_loop(node, new, varies, moves, with_kinks)
            switches += inner
        elif node.op.name in ELEMENTWISE and args[-1].dtype.kind == "f":
            bias = variable(node.shape, args[-1].dtype)
            if rebuilt.op is node.op and (found := _switch(rebuilt, bias, with_kinks)):
                level, gap, new[node] = found
                switches.append(_Switch(level, gap, _side(rebuilt), bias, node in moves))
    return [new[y] for y in outputs], switches


def _in_loop(
    node: Node, new: dict[Node, Node], varies: set[Node], moves: set[Node], with_kinks: bool
) -> tuple[list[Node], list[_Switch]]:
    """The results of a loop with biases, and the switches of all its steps."""
    loop = Loop.of(node, [new[x] for x in node.args])

    def binders(chosen: set[Node]) -> list[Node]:
        bases = {base_of(new[x]) for x in node.args if x in chosen}
        found = [x for x, operand in loop.operands.items() if base_of(operand) in bases]
        return [*found, *loop.starts] if found else []

    count = len(loop.outputs)
    loop.outputs, inner = _with_biases(loop.outputs, binders(varies), binders(moves), with_kinks)
    loop.rows += [x for switch in inner for x in (switch.level, switch.gap, switch.side)]
    biases = [variable((loop.length, *switch.bias.shape), switch.bias.dtype) for switch in inner]
    loop.replace({switch.bias: loop.slice(bias) for switch, bias in zip(inner, biases, strict=True)})
    *listed, steps = loop.listed()
    stacks = zip(*(listed[count + part :: 3] for part in range(3)), biases, inner, strict=True)
    return [*listed[:count], steps], [
        _Switch(level, loop.where_run(gap, steps, math.nan), side, bias, switch.moves)
        for level, gap, side, bias, switch in stacks
    ]


def switches_of(formula: Formula, moving: list[Node], *, with_kinks: bool = False) -> Switches | None:
    """Those that depend on the arguments, if any also depends on some of the graph's `moving` inputs."""
    inputs, arguments = formula.graph.inputs, formula.arguments
    outputs, found = _with_biases(formula.graph.outputs, arguments, moving, with_kinks)
    if not any(switch.moves for switch in found):
        return None
    found.sort(key=lambda switch: not switch.moves)
    binders = [switch.bias for switch in found]

    def unbiased(parts: Iterable[Node]) -> Formula:
        vector = joined([cast(x, float) for x in parts])
        (vector,) = substitute([vector], {x: full(x.shape, 0, x.dtype) for x in binders})
        return Formula(Graph(inputs, (vector,)), formula.operands)

    edges = [0, *itertools.accumulate(x.size for x in binders)]
    bias = variable((edges[-1],), float)
    pieces = {
        x: cast(reshape(slice_axis(bias, 0, range(*ends)), x.shape), x.dtype)
        for x, ends in zip(binders, itertools.pairwise(edges), strict=True)
    }
    biased = Graph((*arguments, bias, *inputs[len(arguments) :]), tuple(substitute(outputs, pieces)))
    return Switches(
        unbiased(switch.gap for switch in found),
        unbiased(switch.level for switch in found),
        unbiased(select(equal(x.gap, x.gap), x.side, math.nan) for x in found),
        Formula(biased, formula.operands),
        sum(switch.bias.size for switch in found if switch.moves),
    )


def changes_sign(before: Node, after: Node) -> Node:
    """Arriving at zero counts and leaving it does not, so that no crossing is seen twice."""
    return ((before < 0) & (after >= 0)) | ((before > 0) & (after <= 0))
