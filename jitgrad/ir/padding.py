"""Lengths that move: those that the program computes, such as that of `x[mask]`, or of `x[:i]` in a loop.

Nodes with such an extent are built like any others, but none stays in a graph. As soon as a node of fixed
shape is made of them, they are *padded*: each becomes an array of its greatest shape, which holds its
elements at the front and anything behind them, and what folds or writes them masks the rest. So no later
pass knows of them, and the scheduler reads the true lengths off the masks.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import NoReturn

from jitgrad.ir.addresses import dropped_unless, window_indices
from jitgrad.ir.arithmetic import add, maximum, select
from jitgrad.ir.division import floor_divide, remainder
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.extents import at_most, capacity, is_one, moves, same, settled
from jitgrad.ir.graph import ordered
from jitgrad.ir.indexing import GATHER, PUT, SCATTER, gather, put, scatter
from jitgrad.ir.leaves import IOTA, constant, iota
from jitgrad.ir.masked import masked_matmul
from jitgrad.ir.node import BOOL, INDEX, Node, Primitive, Shape, at_source, intern
from jitgrad.ir.reductions import MATMUL, REDUCE, identity, matmul, product_terms, reduce
from jitgrad.ir.views import (
    RESHAPE,
    UPDATE,
    VIEW,
    Walk,
    full,
    positions,
    reshape,
    spread,
    update,
    varying_axes,
    view,
)

_CHOOSING = ("absolute", "maximum", "minimum", "sign", "floor", "ceil", "rint", "trunc", "remainder")


class _Settled:
    """The nodes that need no more padding."""

    def __contains__(self, node: object) -> bool:
        return isinstance(node, Node) and (not node.moves or node.padded is not None)


def greatest(shape: Shape) -> Shape:
    return tuple(max(capacity(n), 1) if moves(n) else n for n in shape)


def pad(node: Node) -> Node:
    """`node` at its `greatest` shape, made of nodes whose shapes do not move."""
    if node.op is VIEW and node.args[0].op is FORMULA and not node.moves and node.attrs[0].axis is None:
        return view(node.args[0].attrs(constant(node.attrs[0].start, INDEX)), node.attrs[1:], node.shape)
    for part in ordered([node] if node.moves else node.args, _Settled()):
        part.padded = _by_rule(part)
    return _at(node) if node.moves else _by_rule(node)


def _by_rule(node: Node) -> Node:
    if not isinstance(node.op, Elementwise) and node.op not in RULES:  # it would see the padding
        settled(x.size for x in (node, *node.args))
    with at_source(node.source):
        return RULES.get(node.op, _elementwise)(node, *node.args)


def _at(x: Node, shape: Shape | None = None) -> Node:
    """An operand, padded. Equal lengths may differ in their bounds, and a bound may have been lowered."""
    x, shape = x.padded or x, greatest(x.shape) if shape is None else shape
    if same(x.shape, shape):
        return x
    window, common = [*map(Walk, range(x.ndim))], tuple(map(min, x.shape, shape))
    return update(full(shape, 0, x.dtype), view(x, window, common), window)


def live(shape: Shape, axes: Iterable[int] | None = None) -> Node:
    """Which elements of a padded array of this shape are within its true length along these axes."""
    padded, axes = greatest(shape), range(len(shape)) if axes is None else axes
    tests = [positions(padded, axis) < shape[axis] for axis in axes if moves(shape[axis])]
    return functools.reduce(operator.and_, tests, full(padded, True, BOOL))


def _elementwise(node: Node, *args: Node) -> Node:
    return applied(node, [_at(x, greatest(node.shape)) for x in args], lambda: live(node.shape))


def applied(node: Node, args: Sequence[Node], is_live: Callable[[], Node]) -> Node:
    """An elementwise node on padded operands. A tie in the padding must not pass for a special point."""
    if any(x.dtype.kind == "f" for x in args) and (node.dtype.kind in "biu" or node.op.name in _CHOOSING):
        has_padding = (any(moves(x.shape[axis]) for axis in varying_axes(x)) for x in node.args)
        args = [select(is_live(), x, 0) if has else x for x, has in zip(args, has_padding, strict=True)]
    return node.op.rebuild(node, *args)


def _view(node: Node, x: Node) -> Node:
    shape, base = greatest(node.shape), _at(x)
    if not any(moves(walk.start) for walk in node.attrs):
        ends = [walk.ends(shape) for walk in node.attrs]
        if all(
            at_most(0, low) and at_most(high + 1, n) for (low, high), n in zip(ends, base.shape, strict=True)
        ):
            return view(base, node.attrs, shape)
    return gather(base, window_indices(node.attrs, shape))


def _update(node: Node, base: Node, values: Node) -> Node:
    indices = window_indices(node.attrs, greatest(values.shape))
    return put(_at(base), _at(values), dropped_unless(live(values.shape), indices))


def _reshape(node: Node, x: Node) -> Node:
    shape, base = greatest(node.shape), _at(x)
    if not any(map(moves, (*x.shape[1:], *node.shape[1:]))) and same(math.prod(shape), base.size):
        return reshape(base, shape)
    flat, index = full(shape, 0, INDEX), []
    for axis, extent in enumerate(node.shape):
        flat = flat * extent + positions(shape, axis)
    for extent in x.shape[:0:-1]:
        divisor = maximum(constant(extent, INDEX), 1)
        index.append(remainder(flat, divisor))
        flat = floor_divide(flat, divisor)
    return gather(base, [flat, *index[::-1]])


def _reduce(node: Node, x: Node) -> Node:
    combine, axes = node.attrs
    return reduce(combine, select(live(x.shape, axes), _at(x), identity(combine, x.dtype)), axes)


def _matmul(node: Node, a: Node, b: Node) -> Node:
    left = _at(a)
    right = _at(b, (*left.shape[:-2], left.shape[-1], greatest(b.shape)[-1]))
    return partial_product(left, right, live(a.shape[-1:])) if moves(a.shape[-1]) else matmul(left, right)


def partial_product(a: Node, b: Node, kept: Node) -> Node:
    """`a @ b`, summing only the terms that are `kept`."""
    inner = a.ndim - 1
    if is_one(a.shape[-2]) or is_one(b.shape[-1]):
        terms = operator.mul(*product_terms(a, b))
        return reduce(add, select(spread(kept, [inner], terms.shape), terms, 0), [inner])
    return masked_matmul(a, spread(kept, [inner], a.shape), b, spread(kept, [inner - 1], b.shape))


def _indices(indices: Sequence[Node], shape: Shape) -> list[Node]:
    return [_at(index, greatest(shape)) for index in indices]


def _gather(node: Node, x: Node, *indices: Node) -> Node:
    at = _indices(indices, node.shape)
    tests = [index < extent for index, extent in zip(at, x.shape, strict=True) if moves(extent)]
    return select(functools.reduce(operator.and_, tests, constant(True)), gather(_at(x), at), 0)


def _scatter(node: Node, values: Node, *indices: Node) -> Node:
    at = dropped_unless(live(values.shape), _indices(indices, values.shape))
    return scatter(node.attrs, _at(values), at, greatest(node.shape))


def _put(node: Node, base: Node, values: Node, *indices: Node) -> Node:
    return put(_at(base), _at(values), dropped_unless(live(values.shape), _indices(indices, values.shape)))


def padded(x: Node, shape: Shape | None = None) -> Node:
    """`x` at its greatest shape, or at this one, with zeros behind it."""
    return _at(select(live(x.shape), pad(x), 0) if x.moves else x, shape)


def unpadded(x: Node, shape: Shape) -> Node:
    """The front of a padded array."""
    return view(x, [*map(Walk, range(x.ndim))], shape)


def by_formula(rows_at: Callable[[Node], Node], length: int) -> Node:
    """`rows_at(iota(length))`. If the length moves, a row that is picked is computed alone."""
    if not moves(length):
        return rows_at(iota(length))
    last = rows_at(constant(length - 1, INDEX))  # as an operand, it shows what the rows depend on
    return intern(FORMULA, [last], rows_at, (length, *last.shape), last.dtype)


def _needs_its_length(node: Node, last: object) -> NoReturn:
    settled([node.size])
    raise AssertionError("a formula outlived the trace of its length")


FORMULA = Primitive("formula", _needs_its_length, _needs_its_length)

RULES: dict[Primitive, Callable[..., Node]] = {
    IOTA: lambda node: iota(*greatest(node.shape)),
    FORMULA: lambda node, _: node.attrs(iota(greatest(node.shape)[0])),
    VIEW: _view,
    UPDATE: _update,
    RESHAPE: _reshape,
    REDUCE: _reduce,
    MATMUL: _matmul,
    GATHER: _gather,
    SCATTER: _scatter,
    PUT: _put,
}
