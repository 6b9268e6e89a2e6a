"""Proves that a graph is linear in some of its binders, and so can be transposed."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Mapping, Sequence

from jitgrad.ir.arithmetic import add, cast, divide, is_all, multiply, negative, select, subtract
from jitgrad.ir.complex import COMPLEX, IMAG, REAL
from jitgrad.ir.graph import ordered
from jitgrad.ir.indexing import GATHER, PUT, SCATTER
from jitgrad.ir.library import CALL, RESULT
from jitgrad.ir.loops.region import LOOP
from jitgrad.ir.masked import MASKED_MATMUL
from jitgrad.ir.node import Node
from jitgrad.ir.reductions import MATMUL, REDUCE
from jitgrad.ir.surrogate import with_slopes_of
from jitgrad.ir.views import RESHAPE, UPDATE, VIEW


class _Degree(enum.Enum):
    ZERO = enum.auto()
    FIXED = enum.auto()
    LINEAR = enum.auto()
    OTHER = enum.auto()


_ZERO, _FIXED, _LINEAR, _OTHER = _Degree
# The operands in which each of these is linear, all together.
_JOINTLY = {
    **dict.fromkeys((add, subtract, COMPLEX, UPDATE, PUT), (0, 1)),
    **dict.fromkeys((negative, divide, cast, REAL, IMAG, VIEW, RESHAPE, GATHER, REDUCE, SCATTER), (0,)),
    select: (1, 2),
}


def is_linear(roots: Sequence[Node], binders: Iterable[Node]) -> bool:
    """Whether the form of `roots` shows them to be linear in `binders`. An added constant is not linear."""
    return set(_degrees(roots, dict.fromkeys(binders, _LINEAR))) <= {_ZERO, _LINEAR}


def _degrees(roots: Sequence[Node], given: Mapping[Node, _Degree]) -> list[_Degree]:
    found, listed = dict(given), {}
    for node in ordered(roots, given):
        operands = [found[x] for x in node.args]
        if node.op.several_results:
            found[node], listed[node] = _OTHER, (_loop if node.op is LOOP else _call)(node, operands)
        elif node.op is RESULT:
            found[node] = listed[node.args[0]][node.attrs]
        else:
            found[node] = _ZERO if is_all(node, 0) else _single(node, operands)
    return [found[root] for root in roots]


def _sum(terms: Iterable[_Degree]) -> _Degree:
    kinds = set(terms) - {_ZERO}
    return _OTHER if len(kinds) > 1 else next(iter(kinds), _ZERO)


def _nonlinear(operands: Iterable[_Degree]) -> _Degree:
    return _FIXED if set(operands) <= {_ZERO, _FIXED} else _OTHER


def _linear_in(positions: Sequence[int], operands: Sequence[_Degree]) -> _Degree:
    if _nonlinear(x for position, x in enumerate(operands) if position not in positions) is _OTHER:
        return _OTHER
    return _sum(operands[position] for position in positions)


def _single(node: Node, operands: Sequence[_Degree]) -> _Degree:
    if node.op is with_slopes_of:
        return operands[1]
    if node.op in (multiply, MATMUL, MASKED_MATMUL):
        return _linear_in([int(operands[0] is _FIXED or operands[1] is _LINEAR)], operands)
    if (node.op is REDUCE and node.attrs[0] is not add) or (node.op is SCATTER and node.attrs is not add):
        return _nonlinear(operands)
    if node.op in _JOINTLY and node.dtype.kind in "fc":
        return _linear_in(_JOINTLY[node.op], operands)
    return _nonlinear(operands)


def _call(node: Node, operands: Sequence[_Degree]) -> list[_Degree]:
    assert node.op is CALL
    others = len(node.attrs.results) - 1
    if node.attrs.routine.transpose is None:
        return [_nonlinear(operands)] * (1 + others)
    return [_linear_in([len(operands) - 1], operands), *[_nonlinear(operands[:-1])] * others]


def _loop(node: Node, operands: Sequence[_Degree]) -> list[_Degree]:
    region = node.attrs
    count, carries, sliced, invariants = region.split(operands)
    while True:
        given = dict(zip(region.body.inputs, (_FIXED, *carries, *sliced, *invariants), strict=True))
        outputs = _degrees(region.body.outputs, given)
        if (later := [_sum(pair) for pair in zip(carries, outputs, strict=False)]) == list(carries):
            break
        carries = later
    if _nonlinear([count, *carries[: region.exits]]) is _OTHER:
        return [_OTHER] * len(region.results)
    return [*carries, *outputs[len(carries) :], _FIXED]
