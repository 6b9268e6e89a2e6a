"""The places where a formula changes from one smooth piece to another.

If such a place moves with the parameters, an integral across it has a derivative that no rule of the
formula's own operations knows of. The solvers find these places as the zeros of the gaps given here.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from jitgrad.ir.arithmetic import (
    absolute,
    cast,
    copysign,
    equal,
    is_all,
    maximum,
    minimum,
    rint,
    select,
    stop_gradient,
)
from jitgrad.ir.graph import Graph, ordered, rewrite, substitute
from jitgrad.ir.indexing import SCATTER, gather
from jitgrad.ir.leaves import VARIABLE, constant, variable
from jitgrad.ir.library import CALL, RESULT, Routine
from jitgrad.ir.loops.builder import Loop
from jitgrad.ir.loops.region import LOOP
from jitgrad.ir.node import ELEMENTWISE, Node
from jitgrad.ir.reductions import REDUCE, identity, reduce
from jitgrad.ir.routines.cumulative import EXTREME, prefix_scan
from jitgrad.ir.routines.sorting import ARGSORT, along_last, argsort, argsort_by_comparison, sort
from jitgrad.ir.surrogate import with_slopes_of
from jitgrad.ir.transcendental import cos, sin
from jitgrad.ir.views import base_of, full, operands_behind, positions, reshape, slice_axis, spread
from jitgrad.libraries.scipy.solvers.formulas import Formula
from jitgrad.libraries.scipy.solvers.vectors import held, joined
from jitgrad.tracer.trace import current_trace

_MOST_PAIRS = 1 << 14


class _Switch(NamedTuple):
    """An operation that jumps, or whose slope does, as its `level` goes by. It sees that plus `bias`."""

    level: Node
    gap: Node  # changes sign at each jump
    side: Node  # which piece is in force; at the very jump, rounding may leave the gap in doubt
    bias: Node  # a binder
    moves: bool
    is_kink: bool


class Switches(NamedTuple):
    """The switches of a formula, as vectors. The first `moving` of them add a share to the derivatives."""

    gaps: Formula
    levels: Formula
    sides: Formula
    biased: Formula  # the formula itself, with one more argument: what to add to each level
    moving: int
    are_kinks: Node


def _lead(x: Node, extreme: Node) -> Node | None:
    """How far each element is ahead of all its rivals, if `extreme` is their maximum or minimum."""
    fold = base_of(extreme)
    if fold.op is not REDUCE or fold.attrs[0] not in (maximum, minimum):
        return None
    (operand,), (combine, axes) = fold.args, fold.attrs
    # The fold is a kink itself, and so may have a bias by now.
    is_biased = x in operand.args and any(y.op is VARIABLE and y is not x for y in operand.args)
    if operand is not x and not (is_biased and operand.op.name in ("add", "subtract")):
        return None
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    sign, best = 1 if combine is maximum else -1, spread(reduce(combine, x, axes), kept, x.shape)
    wins = equal(held(x), held(best))
    second = reduce(combine, select(wins, -sign * math.inf, x), axes)
    return sign * (x - select(wins, spread(second, kept, x.shape), best))


# The level and the gap of an operation, its side, and its value under a bias.
_Found = tuple[Node, Node, Node, Node]


def _jump(node: Node, bias: Node) -> _Found | None:
    name, first, last = node.op.name, node.args[0], node.args[-1]
    if name in ("less", "less_equal"):  # held, or each element's tie with itself in a sort would be examined
        biased = node.op.rebuild(node, held(first + bias), held(last))
        return first - last, first - last, cast(node, float), biased
    if name in ("sign", "copysign"):
        side = cast(copysign(1, last) if name == "copysign" else node, float)
        return last, last, side, node.op.rebuild(node, *node.args[:-1], last + bias)
    if name in ("floor", "ceil", "trunc", "rint") or (name == "cast" and node.dtype.kind in "iu"):
        gap = (cos if name == "rint" else sin)(math.pi * first)
        return first, gap, cast(node, float), node.op.rebuild(node, first + bias)
    if name in ("remainder", "fmod", "floor_divide"):
        side = cast(node, float) if name == "floor_divide" else rint((first - node) / last)
        return (
            first / last,
            sin(math.pi * (first / last)),
            side,
            node.op.rebuild(node, first + bias * last, last),
        )
    if name == "equal" and (lead := _lead(first, last) or _lead(last, first)):  # as in `argmax`
        return lead, lead, cast(node, float), lead + bias >= 0
    return None


def _kink(node: Node, bias: Node) -> _Found | None:
    name, first, last = node.op.name, node.args[0], node.args[-1]
    if name in ("maximum", "minimum"):
        level, value = first - last, node.op.rebuild(node, first + bias, last)
    elif name == "absolute":
        level, value = last, node.op.rebuild(node, last + bias)
    elif node.op is REDUCE and node.attrs[0] in (maximum, minimum):
        kept = [axis for axis in range(last.ndim) if axis not in node.attrs[1]]
        if (lead := _lead(last, spread(node, kept, last.shape))) is None:
            return None
        level, value = lead, node.op.rebuild(node, last + bias if node.attrs[0] is maximum else last - bias)
    else:
        return None
    return level, level, cast(level > 0, float), value


def _root_of_square(node: Node) -> Node | None:
    """`x`, if `node` is the length of a vector whose only component it is."""
    if node.op.name == "hypot":
        return next((x for x, other in (node.args, node.args[::-1]) if is_all(other, 0)), None)
    if node.op.name not in ("sqrt", "norm_root") or node.dtype.kind != "f":
        return None
    square = base_of(node.args[0])
    is_product = square.op.name == "multiply" and square.args[0] is square.args[1]
    is_power = square.op.name == "small_power" and is_all(square.args[1], 2)
    return operands_behind(node.args[0])[0] if is_product or is_power else None


def _spelled_out(node: Node) -> Node | None:
    """`node` in operations whose switches show, if it hides any."""
    if (component := _root_of_square(node)) is not None:
        return absolute(component)
    if _is_scattered_extreme(node) and _is_affordable(node.size * node.args[0].size):
        values, *indices = node.args
        pairs, own = (*node.shape, *values.shape), range(node.ndim, node.ndim + values.ndim)
        hits = (equal(spread(x, own, pairs), positions(pairs, axis)) for axis, x in enumerate(indices))
        empty = constant(identity(node.attrs, node.dtype))
        return reduce(
            node.attrs, select(functools.reduce(operator.and_, hits), spread(values, own, pairs), empty), own
        )
    if node.op is with_slopes_of and (best := node.args[0]).op is RESULT and _calls(best.args[0], EXTREME):
        (x,), options = best.args[0].args, dict(best.args[0].attrs.options)
        if _unheld(x) is not x:
            return prefix_scan(ELEMENTWISE[options["combine"]], _unheld(x), x.ndim - 1)
    if (short := _briefly_sorted(node)) is not None:
        return gather(short, along_last(argsort_by_comparison(short)))
    if _is_order(node):  # that within `sort`, which need not be stable, is a kink, and any other a jump
        (keys,), is_stable = node.args[0].args, _is_stable(node)
        if not is_stable and (x := _unheld(keys)) is not keys:
            return argsort(x, stable=False)
        if is_stable or _is_affordable(keys.size * keys.shape[-1]):
            return argsort_by_comparison(keys)
    return None


def _unheld(x: Node) -> Node:
    return operands_behind(x)[0] if base_of(x).op is stop_gradient else x


def _briefly_sorted(node: Node) -> Node | None:
    """`x`, if `node` is its sort in the form that a short axis has, which compares held values."""
    if node.op is not with_slopes_of or (fold := node.args[0]).op is not REDUCE or not node.ndim:
        return None
    if (pairs := fold.args[0]).op is not select or pairs.shape != (*node.shape, node.shape[-1]):
        return None
    x = _unheld(reshape(slice_axis(pairs.args[1], node.ndim - 1, slice(1)), node.shape))
    return x if sort(x) is node else None


def _is_affordable(pairs: int) -> bool:
    """Whether to compare so many pairs. A second derivative cannot do without."""
    return pairs <= _MOST_PAIRS or current_trace().levels > 1


def _is_scattered_extreme(node: Node) -> bool:
    return node.op is SCATTER and node.attrs in (maximum, minimum) and node.dtype.kind == "f"


def _is_order(node: Node) -> bool:
    return node.op is RESULT and _calls(node.args[0], ARGSORT) and node.args[0].args[0].dtype.kind == "f"


def _is_stable(order: Node) -> bool:
    return dict(order.args[0].attrs.options)["stable"]


def _without_gap(node: Node) -> _Switch:
    """The kinks of what is too large to spell out. They show when they are passed, but not where."""
    side = cast(node if node.op is RESULT else equal(node.args[0], gather(node, node.args[1:])), float)
    ones = full(side.shape, 1, float)
    return _Switch(ones, ones, side, variable(side.shape, float), moves=False, is_kink=True)


def _calls(node: Node, routine: Routine) -> bool:
    return node.op is CALL and node.attrs.routine is routine


def _following(order: Sequence[Node], sources: Iterable[Node]) -> set[Node]:
    """The nodes that depend on `sources`, other than through a `stop_gradient`."""
    found = set(sources)
    for node in order:
        if node.op is not stop_gradient and not found.isdisjoint(node.args):
            found.add(node)
    return found


def _with_biases(
    outputs: Sequence[Node], varying: Iterable[Node], moving: Iterable[Node]
) -> tuple[list[Node], list[_Switch]]:
    """`outputs` with a bias at each switch that depends on the binders `varying`, and those switches."""
    continuous: set[Node] = set()  # comparisons that only stand for a kink

    def spelled_out(node: Node) -> Node | None:
        if (other := _spelled_out(node)) is not None and not (_is_order(node) and _is_stable(node)):
            continuous.update(ordered([other], set(ordered(node.args))))
        return other

    outputs = rewrite(outputs, spelled_out)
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
            results[node], inner = _in_loop(node, new, varies, moves)
            switches += inner
        elif _is_order(rebuilt) or _is_scattered_extreme(rebuilt):
            switches.append(_without_gap(rebuilt))
        elif rebuilt.op is node.op and (node.op.name in ELEMENTWISE or node.op is REDUCE):
            bias = variable(args[-1].shape, args[-1].dtype)
            for find in (_jump, _kink) if bias.dtype.kind == "f" else ():
                if found := find(rebuilt, bias):
                    level, gap, side, new[node] = found
                    switches.append(
                        _Switch(level, gap, side, bias, node in moves, find is _kink or node in continuous)
                    )
    return [new[y] for y in outputs], switches


def _in_loop(
    node: Node, new: dict[Node, Node], varies: set[Node], moves: set[Node]
) -> tuple[list[Node], list[_Switch]]:
    """The results of a loop with biases, and the switches of all its steps."""
    loop = Loop.of(node, [new[x] for x in node.args])

    def binders(chosen: set[Node]) -> list[Node]:
        bases = {base_of(new[x]) for x in node.args if x in chosen}
        found = [x for x, operand in loop.operands.items() if base_of(operand) in bases]
        return [*found, *loop.starts] if found else []

    count = len(loop.outputs)
    loop.outputs, inner = _with_biases(loop.outputs, binders(varies), binders(moves))
    loop.rows += [x for switch in inner for x in (switch.level, switch.gap, switch.side)]
    biases = [variable((loop.length, *switch.bias.shape), switch.bias.dtype) for switch in inner]
    loop.replace({switch.bias: loop.slice(bias) for switch, bias in zip(inner, biases, strict=True)})
    *listed, steps = loop.listed()
    stacks = zip(*(listed[count + part :: 3] for part in range(3)), biases, inner, strict=True)
    return [*listed[:count], steps], [
        _Switch(level, loop.where_run(gap, steps, math.nan), side, bias, switch.moves, switch.is_kink)
        for level, gap, side, bias, switch in stacks
    ]


def switches_of(formula: Formula, moving: list[Node], *, kinks_move: bool = False) -> Switches | None:
    """Those that depend on the arguments. `moving` are the graph's inputs that have a derivative.

    A kink that moves is a jump that moves in the first derivative, and so counts from the second on.
    """
    inputs, arguments = formula.graph.inputs, formula.arguments
    outputs, found = _with_biases(formula.graph.outputs, arguments, moving)
    if not found:
        return None
    found = [x._replace(moves=x.moves and (kinks_move or not x.is_kink)) for x in found]
    found.sort(key=lambda switch: not switch.moves)
    binders = [switch.bias for switch in found]

    def unbiased(parts: Iterable[Node]) -> Formula:
        vector = joined([cast(x, float) for x in parts])
        (vector,) = substitute([vector], {x: full(x.shape, 0, x.dtype) for x in binders})
        return Formula(Graph(inputs, (vector,)), formula.operands)

    edges = [0, *itertools.accumulate(x.size for x in binders)]
    bias = variable((edges[-1],), float)
    pieces = {
        x: cast(reshape(slice_axis(bias, 0, slice(*ends)), x.shape), x.dtype)
        for x, ends in zip(binders, itertools.pairwise(edges), strict=True)
    }
    biased = Graph((*arguments, bias, *inputs[len(arguments) :]), tuple(substitute(outputs, pieces)))
    return Switches(
        unbiased(switch.gap for switch in found),
        unbiased(switch.level for switch in found),
        unbiased(select(equal(x.gap, x.gap), x.side, math.nan) for x in found),
        Formula(biased, formula.operands),
        sum(switch.bias.size for switch in found if switch.moves),
        joined([full(switch.bias.shape, switch.is_kink, bool) for switch in found]),
    )


def changes_sign(before: Node, after: Node) -> Node:
    """Arriving at zero counts and leaving it does not, so that no crossing is seen twice."""
    return ((before < 0) & (after >= 0)) | ((before > 0) & (after <= 0))
