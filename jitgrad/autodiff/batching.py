"""`vmap` on graphs: each node that depends on a mapped one gets a leading batch axis."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence

from jitgrad.ir.addresses import simplify_access
from jitgrad.ir.arithmetic import add, cast, maximum, select
from jitgrad.ir.custom import custom_call, is_custom
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.graph import Graph, dependents, ordered, rebuilt
from jitgrad.ir.indexing import GATHER, PUT, SCATTER, gather, put, scatter
from jitgrad.ir.leaves import variable
from jitgrad.ir.library import RESULT, Site, call
from jitgrad.ir.loops.builder import Loop
from jitgrad.ir.loops.region import LOOP
from jitgrad.ir.masked import MASKED_MATMUL
from jitgrad.ir.node import BOOL, INDEX, Node, Primitive, at_source
from jitgrad.ir.reductions import MATMUL, REDUCE, any_of, reduce, swap_last
from jitgrad.ir.routines.matrices import FAILED
from jitgrad.ir.views import (
    RESHAPE,
    UPDATE,
    VIEW,
    Walk,
    Window,
    base_of,
    broadcast_to,
    full,
    keep_axes,
    positions,
    reshape,
    swap_axes,
    update,
    view,
)

Stated = Sequence[Node | None]


def batch(roots: Sequence[Node], mapped: Mapping[Node, Node], size: int) -> list[Node]:
    """The values of `roots`, stacked, as each node in `mapped` runs over the `size` rows given for it."""
    if size == 0:
        return [full((0, *root.shape), 0, root.dtype) for root in roots]
    return _stacked(roots, _batched(roots, mapped, size), size)


def _batched(roots: Sequence[Node], given: Mapping[Node, Node], size: int) -> list[Node]:
    """As `batch`, but what is the same throughout the batch has no batch axis, in `given` too."""
    new = dict(given)
    listed: dict[Node, Sequence[Node]] = {}
    for node in ordered(roots, given):
        if node.op is RESULT and node.args[0] in listed:
            new[node] = listed[node.args[0]][node.attrs]
            continue
        args = tuple(new[x] for x in node.args)
        with at_source(node.source):
            if not any(_are_mapped(node.args, args)):
                new[node] = rebuilt(node, args)
            elif node.op.several_results:
                listed[node] = (_loop if node.op is LOOP else _call)(node, args, size)
            else:
                new[node] = _single(node, args, size)
    return [new[root] for root in roots]


def _are_mapped(nodes: Sequence[Node], batched: Sequence[Node]) -> list[bool]:
    return [b.ndim > x.ndim for x, b in zip(nodes, batched, strict=True)]


def _stacked(nodes: Sequence[Node], batched: Sequence[Node], size: int) -> list[Node]:
    return [broadcast_to(b, (size, *x.shape)) for x, b in zip(nodes, batched, strict=True)]


def _shifted(window: Window) -> Window:
    return (Walk(0), *(w if w.axis is None else w._replace(axis=w.axis + 1) for w in window))


def _in_batch(indices: Sequence[Node]) -> list[Node]:
    return [positions(indices[0].shape, 0), *indices]


_RULES: dict[Primitive, Callable[..., Node]] = {
    VIEW: lambda node, x: view(x, _shifted(node.attrs), (x.shape[0], *node.shape)),
    UPDATE: lambda node, base, values: update(base, values, _shifted(node.attrs)),
    RESHAPE: lambda node, x: reshape(x, (x.shape[0], *node.shape)),
    REDUCE: lambda node, x: reduce(node.attrs[0], x, [axis + 1 for axis in node.attrs[1]]),
    GATHER: lambda node, x, *indices: gather(x, _in_batch(indices)),
    SCATTER: lambda node, x, *indices: scatter(node.attrs, x, _in_batch(indices), (x.shape[0], *node.shape)),
    PUT: lambda node, base, values, *indices: put(base, values, _in_batch(indices)),
}


def _single(node: Node, args: Sequence[Node], size: int) -> Node:
    stacked = _stacked(node.args, args, size)
    if node.op is GATHER and args[0].ndim == node.args[0].ndim:
        return gather(args[0], stacked[1:])
    if node.op in (MATMUL, MASKED_MATMUL):
        return _product(node, args, stacked)
    if isinstance(node.op, Elementwise):
        return node.op.apply(stacked, node.dtype)
    return _RULES[node.op](node, *stacked)


def _product(node: Node, args: Sequence[Node], stacked: Sequence[Node]) -> Node:
    """With one side the same throughout, the batch joins the other side's rows or columns."""
    left, size = range(0, len(args), 2), stacked[0].shape[0]
    are_mapped = _are_mapped(node.args, args)
    if not any(are_mapped[1::2]):
        operands = [_as_rows(stacked[i]) if i in left else x for i, x in enumerate(args)]
        return _from_rows(node.op.rebuild(node, *operands), size)
    if not any(are_mapped[::2]):
        operands = [x if i in left else _as_columns(stacked[i]) for i, x in enumerate(args)]
        return _from_columns(node.op.rebuild(node, *operands), size)
    return node.op.rebuild(node, *stacked)


def _as_rows(x: Node) -> Node:
    """`[size, ..., m, n]` as `[..., size * m, n]`."""
    moved = keep_axes(x, [*range(1, x.ndim - 2), 0, x.ndim - 2, x.ndim - 1])
    return reshape(moved, (*x.shape[1:-2], x.shape[0] * x.shape[-2], x.shape[-1]))


def _from_rows(x: Node, size: int) -> Node:
    split = reshape(x, (*x.shape[:-2], size, x.shape[-2] // size, x.shape[-1]))
    return keep_axes(split, [x.ndim - 2, *range(x.ndim - 2), x.ndim - 1, x.ndim])


def _as_columns(x: Node) -> Node:
    return swap_last(_as_rows(swap_last(x)))


def _from_columns(x: Node, size: int) -> Node:
    return swap_last(_from_rows(swap_last(x), size))


def _call(node: Node, args: Sequence[Node], size: int) -> Sequence[Node]:
    routine, options, results = node.attrs
    if is_custom(node):
        return _custom(node, args, size)
    if routine.batching is None:
        return _one_by_one(node, args, size)
    if routine.batching == "columns" and not any(_are_mapped(node.args, args)[:-1]):
        columns = _as_columns(args[-1])
        ((shape, dtype),) = results
        wide = [((*shape[:-1], columns.shape[-1]), dtype)]
        return [_from_columns(call(routine, [*args[:-1], columns], wide, **dict(options))[0], size)]
    types = [kind if kind == FAILED else ((size, *kind[0]), kind[1]) for kind in results]
    found = call(routine, _stacked(node.args, args, size), types, **dict(options))
    flags = [x for x in found if not x.shape]
    if not flags:
        return found
    # One failure may spoil the whole stack and does not say whose it is, so then the calls are repeated.
    retry = Loop(cast(functools.reduce(operator.or_, flags), INDEX), 1)
    carries = [retry.carry(x if x.shape else broadcast_to(x, (size,))) for x in found]
    retry.next.update(zip(carries, _one_by_one(node, args, size), strict=True))
    return retry.listed()[:-1]


def _one_by_one(node: Node, args: Sequence[Node], size: int) -> list[Node]:
    routine, options, results = node.attrs
    loop = Loop(size, size)
    operands = [
        loop.slice(b) if b.ndim > x.ndim else loop.invariant(b) for x, b in zip(node.args, args, strict=True)
    ]
    loop.rows += call(routine, operands, results, **dict(options))
    return loop.listed()[:-1]


def _custom(node: Node, args: Sequence[Node], size: int) -> Sequence[Node]:
    routine = node.attrs.routine
    primal, is_mapped, results = routine.primal, _are_mapped(node.args, args), node.attrs.results
    inputs = tuple(variable(x.shape, x.dtype) for x in args)
    outputs = batch(primal.outputs, dict(zip(primal.inputs, inputs, strict=True)), size)

    def batched(rule: Callable[..., Stated], site: Site, given: Stated, are_mapped: Sequence[bool]) -> Stated:
        rows: dict[Node, Node] = {}

        def one(x: Node, mapped: bool) -> Node:
            binder = variable(x.shape[1:] if mapped else x.shape, x.dtype)
            rows[binder] = x
            return binder

        alone = Site(tuple(map(one, site.operands, is_mapped)), tuple(one(y, True) for y in site.results), {})
        stated = rule(alone, *(x and one(x, mapped) for x, mapped in zip(given, are_mapped, strict=True)))
        stacks = iter(batch([x for x in stated if x is not None], rows, size))
        return [x and next(stacks) for x in stated]

    def tangents(site: Site, *given: Node | None) -> Stated:
        return batched(routine.tangents, site, given, is_mapped)

    def cotangents(site: Site, *given: Node | None) -> Stated:
        contributions = batched(routine.cotangents, site, given, [True] * len(results))
        return [
            g if mapped or not g else reduce(add, g, [0])
            for g, mapped in zip(contributions, is_mapped, strict=True)
        ]

    return custom_call(
        routine.name,
        Graph(inputs, tuple(outputs)),
        args,
        tangents=routine.tangents and tangents,
        cotangents=routine.cotangents and cotangents,
        varied=routine.varied,
        is_linear=routine.is_linear,
    )


def _loop(node: Node, args: Sequence[Node], size: int) -> list[Node]:
    # Binders stand for the operands that are mapped, so that opening the loop cannot look through them.
    triples = zip(node.args, args, _are_mapped(node.args, args), strict=True)
    standing = [variable(x.shape, x.dtype) if is_mapped else b for x, b, is_mapped in triples]
    mapped = {x: b for x, b in zip(standing, args, strict=True) if x is not b}
    loop = Loop.of(node, standing)
    if loop.count in mapped or (loop.exits and next(iter(loop.starts)) in _varying(loop, mapped)):
        return _to_the_longest(loop, mapped, size)
    return _in_step(loop, mapped, size)


def _varying(loop: Loop, mapped: Mapping[Node, Node]) -> set[Node]:
    """The nodes of the body that may differ along the batch."""
    order, found = ordered(loop.outputs), {x for x, a in loop.operands.items() if base_of(a) in mapped}
    while True:
        found = dependents(order, found)
        if not (more := {x for x, after in loop.next.items() if after in found} - found):
            return found
        found |= more


def _in_step(loop: Loop, mapped: Mapping[Node, Node], size: int, going: Node | None = None) -> list[Node]:
    """A batch of loops that all take the same steps, or run until the carry `going` holds in none."""

    def stack(operand: Node) -> Node:
        base = base_of(operand)
        return batch([operand], {base: mapped.get(base, base)}, size)[0]

    varying, wide = _varying(loop, mapped), loop.copy()
    if going is not None:
        wide.starts, wide.exits = {}, True
        flag = wide.carry(any_of(stack(loop.starts[going])))
        wide.starts |= loop.starts
    given = {x: wide.slice(swap_axes(stack(a), 0, 1)) for x, a in loop.slices.items() if x in varying}
    given |= {x: wide.invariant(stack(a)) for x, a in loop.invariants.items() if x in varying}
    for carry in filter(varying.__contains__, loop.starts):
        wide.drop(carry)
        given[carry] = wide.carry(stack(loop.starts[carry]))
    outputs, carries = _batched(loop.outputs, given, size), [given.get(x, x) for x in loop.starts]
    wide.next.update((x, broadcast_to(after, x.shape)) for x, after in zip(carries, outputs, strict=False))
    if going is not None:
        wide.next[flag] = any_of(wide.next[carries[0]])
    wide.rows = outputs[len(carries) :]
    finals, stacks, steps = wide.close()
    rows = zip(wide.rows, _are_mapped(loop.rows, wide.rows), strict=True)
    return [
        *map(finals.__getitem__, carries),
        *(swap_axes(stacks[x], 0, 1) if is_mapped else stacks[x] for x, is_mapped in rows),
        steps,
    ]


def _to_the_longest(loop: Loop, mapped: Mapping[Node, Node], size: int) -> list[Node]:
    """A batch of loops of differing lengths, in which a step leaves those that have ended as they are."""
    common, carries, running = loop.copy(), list(loop.starts), full((), True, BOOL)
    common.exits = False
    if loop.count in mapped:
        common.count = reduce(maximum, mapped[loop.count])
        running = loop.position < common.invariant(loop.count)
    if loop.exits:
        running = running & carries[0]
    taken = common.carry(full((), 0, INDEX))
    common.next[taken] = taken + cast(running, INDEX)
    for carry in carries:
        held = select(running, loop.next[carry], carry)
        common.next[carry] = simplify_access(held) or held
    common.rows = [select(running, row, 0) for row in loop.rows]
    found = _in_step(common, mapped, size, carries[0] if loop.exits else None)
    return [*found[: len(carries)], *found[len(carries) + 1 : -1], found[len(carries)]]
