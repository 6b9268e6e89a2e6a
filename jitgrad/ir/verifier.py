"""Checks that a graph is well formed. Builders trust their callers; this catches the ones that lie."""

from __future__ import annotations

from collections.abc import Callable

from jitgrad.ir.arithmetic import bitcast, select
from jitgrad.ir.elementwise import Conversion, Elementwise
from jitgrad.ir.graph import Graph, ordered
from jitgrad.ir.indexing import GATHER, PUT, SCATTER
from jitgrad.ir.leaves import CONSTANT, EXTENT, IOTA, VARIABLE
from jitgrad.ir.library import CALL, RESULT
from jitgrad.ir.loops.region import LOOP, Region
from jitgrad.ir.masked import MASKED_MATMUL
from jitgrad.ir.node import BOOL, INDEX, Node, Primitive, Shape
from jitgrad.ir.reductions import MATMUL, REDUCE
from jitgrad.ir.views import RESHAPE, UPDATE, VIEW, Window


class MalformedGraph(Exception):
    """A fault in jitgrad itself: some pass or builder has broken a rule of the IR."""


def verify(graph: Graph) -> None:
    """Raise `MalformedGraph` at the first node that breaks its primitive's rules."""
    inputs = set(graph.inputs)
    if len(inputs) < len(graph.inputs) or any(x.op is not VARIABLE for x in inputs):
        raise MalformedGraph("a graph's inputs must be distinct binders")
    for failed, detail in graph.checks:
        if (failed.shape, failed.dtype, detail.shape, detail.dtype) != ((), BOOL, (), INDEX):
            raise MalformedGraph(f"a check needs a boolean and an int64 scalar, not {failed} and {detail}")
    if any(root.op.several_results for root in graph.roots):
        raise MalformedGraph("a call or loop is used other than through its results")
    for node in ordered(graph.roots, inputs):
        place = f" from {node.source}" if node.source else ""
        if node.op is VARIABLE:
            raise MalformedGraph(f"{node}{place} is not an input of this graph")
        fits = _elementwise if isinstance(node.op, Elementwise) else _RULES[node.op]
        if any(x.op.several_results != (node.op is RESULT) for x in node.args) or not fits(node, *node.args):
            raise MalformedGraph(f"{node}{place} does not fit its operands {list(node.args)}")


def _elementwise(node: Node, *args: Node) -> bool:
    op = node.op
    assert isinstance(op, Elementwise)
    if len(args) != len(op.partials) or any(x.shape != node.shape for x in args):
        return False
    dtype = args[-1].dtype
    if isinstance(op, Conversion):
        return op is not bitcast or dtype.itemsize == node.dtype.itemsize
    expected = [BOOL, dtype, dtype] if op is select else [dtype] * len(args)
    return [x.dtype for x in args] == expected and node.dtype == (op.result(dtype) if op.result else dtype)


def _inside(window: Window, shape: Shape, base: Node) -> bool:
    if len(window) != base.ndim or any(w.axis is not None and w.axis >= len(shape) for w in window):
        return False
    ends = [walk.ends(shape) for walk in window]
    return all(low >= 0 and high < n for (low, high), n in zip(ends, base.shape, strict=True))


def _update(node: Node, base: Node, values: Node) -> bool:
    followed = {walk.axis for walk in node.attrs}
    return (
        (node.shape, node.dtype, node.dtype) == (base.shape, base.dtype, values.dtype)
        and _inside(node.attrs, values.shape, base)
        and all(extent == 1 or axis in followed for axis, extent in enumerate(values.shape))
    )


def _reduce(node: Node, x: Node) -> bool:
    axes = node.attrs[1]
    kept = tuple(extent for axis, extent in enumerate(x.shape) if axis not in axes)
    return (node.shape, node.dtype, node.ndim + len(axes)) == (kept, x.dtype, x.ndim)


def _matmul(node: Node, a: Node, b: Node, *masks: Node) -> bool:
    return (
        a.ndim == b.ndim >= 2
        and a.dtype == b.dtype == node.dtype
        and (*a.shape[:-2], a.shape[-1]) == b.shape[:-1]
        and node.shape == (*a.shape[:-1], b.shape[-1])
        and all((live.shape, live.dtype) == (x.shape, BOOL) for live, x in zip(masks, (a, b), strict=False))
    )


def _indexed(table: Node, elements: Node, *indices: Node) -> bool:
    return (
        table.dtype == elements.dtype
        and len(indices) == table.ndim
        and all((index.shape, index.dtype) == (elements.shape, INDEX) for index in indices)
    )


def _loop(node: Node, *operands: Node) -> bool:
    region: Region = node.attrs
    body, (count, carries, sliced, invariants) = region.body, region.split(operands)
    verify(body)
    carried = [(x.shape, x.dtype) for x in carries]
    given = [*carried, *((x.shape[1:], x.dtype) for x in sliced), *((x.shape, x.dtype) for x in invariants)]
    return (
        not body.checks
        and (count.shape, count.dtype) == ((), INDEX)
        and [(x.shape, x.dtype) for x in body.inputs] == [((), INDEX), *given]
        and list(region.results[: region.carries]) == carried
        and all(x.ndim and x.shape[0] >= region.length for x in sliced)
        and (not region.exits or (carried[:1] == [((), BOOL)] and not region.reverse))
    )


_RULES: dict[Primitive, Callable[..., bool]] = {
    CONSTANT: lambda node: len(node.attrs) == node.nbytes,
    IOTA: lambda node: node.ndim == 1 and node.dtype == INDEX,
    EXTENT: lambda node: not node.shape and node.dtype == INDEX,
    VIEW: lambda node, x: node.dtype == x.dtype and _inside(node.attrs, node.shape, x),
    UPDATE: _update,
    RESHAPE: lambda node, x: (node.size, node.dtype) == (x.size, x.dtype),
    REDUCE: _reduce,
    MATMUL: _matmul,
    MASKED_MATMUL: _matmul,
    GATHER: lambda node, x, *indices: _indexed(x, node, *indices),
    SCATTER: _indexed,
    PUT: lambda node, base, *rest: (
        (node.shape, node.dtype) == (base.shape, base.dtype) and _indexed(base, *rest)
    ),
    LOOP: _loop,
    CALL: lambda node, *operands: bool(node.attrs.results),
    RESULT: lambda node, of: (node.shape, node.dtype) == of.attrs.results[node.attrs],
}
