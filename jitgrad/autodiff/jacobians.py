"""Whole Jacobians: one pass along a direction that is not yet chosen, batched over all the choices."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from jitgrad.autodiff.batching import batch
from jitgrad.autodiff.forward import pushforward
from jitgrad.autodiff.reverse import Stop, pullback
from jitgrad.autodiff.single_terms import read_single_terms
from jitgrad.ir.addresses import simplify_access
from jitgrad.ir.arithmetic import equal, minimum, quotient
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.graph import Older, dependents, ordered, rewrite
from jitgrad.ir.indexing import GATHER
from jitgrad.ir.leaves import constant, iota, variable
from jitgrad.ir.loops.builder import Loop
from jitgrad.ir.loops.region import LOOP
from jitgrad.ir.masked import MASKED_MATMUL
from jitgrad.ir.node import BOOL, INDEX, Node, Shape
from jitgrad.ir.reductions import MATMUL
from jitgrad.ir.views import (
    VIEW,
    base_of,
    concatenate,
    full,
    keep_axes,
    positions,
    reshape,
    slice_axis,
    varying_axes,
)

CHUNK_BYTES = 1 << 28  # the most that the directions taken at once may hold in memory
_FEW_SCALARS, _MOST_NODES = 12, 2000  # up to which each direction gets code of its own

# `blocks[i][j]` is the derivative of output `i` in input `j`, with the axes of both, or `None`.
Blocks = list[list[Node | None]]


def forward_blocks(outputs: Sequence[Node], inputs: Sequence[Node]) -> Blocks:
    """A Jacobian by one tangent for each element of `inputs`, which are real binders."""

    def column(x: Node) -> list[Node | None]:
        ones = full(x.shape, 1, x.dtype)

        def derive(live: Node) -> list[Node | None]:
            return pushforward(outputs, [x], [ones], [live])

        if _is_a_few_scalars(x, outputs):
            return _one_by_one(x.shape, derive)
        stacks = _for_each_element(x.shape, derive)
        return [s and keep_axes(s, [*range(x.ndim, s.ndim), *range(x.ndim)]) for s in stacks]

    columns = [column(x) if x.size else [None] * len(outputs) for x in inputs]
    return [[found[index] for found in columns] for index in range(len(outputs))]


def reverse_blocks(outputs: Sequence[Node], inputs: Sequence[Node]) -> tuple[Blocks, list[Stop]]:
    """A Jacobian by one cotangent for each element of `outputs`, which are real, and where walks ended."""
    stops: list[Stop] = []

    def row(y: Node) -> list[Node | None]:
        def derive(live: Node) -> list[Node | None]:
            found = pullback([y], [full(y.shape, 1, y.dtype)], inputs, [live])
            stops.extend(found.stops)
            return found.gradients

        return _for_each_element(y.shape, derive)

    return [row(y) if y.size and y.dtype.kind == "f" else [None] * len(inputs) for y in outputs], stops


def _is_a_few_scalars(x: Node, outputs: Sequence[Node]) -> bool:
    """Whether `x` is a short list of parameters, each used on its own in a function of modest length."""
    order = ordered(outputs, Older(x.serial))
    for user in (node for node in order if x in node.args):
        if user.op is LOOP:
            body = user.attrs.body
            inner = (binder for binder, operand in zip(body.inputs, user.args, strict=True) if operand is x)
            if not all(y.shape == x.shape and _is_a_few_scalars(y, body.outputs) for y in inner):
                return False
        elif user.op is not VIEW or varying_axes(user):
            return False
    return 1 < x.size <= _FEW_SCALARS and x.size * len(order) <= _MOST_NODES


def _one_by_one(shape: Shape, derive: Callable[[Node], list[Node | None]]) -> list[Node | None]:
    """The same on new last axes, from constant masks. Each direction keeps only the work that it reaches."""
    masks = np.eye(math.prod(shape), dtype=bool).reshape(-1, *shape)
    stacks: list[Node | None] = []
    for columns in zip(*(derive(constant(mask)) for mask in masks), strict=True):
        if (y := next(filter(None, columns), None)) is not None:
            filled = [reshape(x or full(y.shape, 0, y.dtype), (*y.shape, 1)) for x in columns]
            y = reshape(concatenate(filled, y.ndim), (*y.shape, *shape))
        stacks.append(y)
    return stacks


def _for_each_element(shape: Shape, derive: Callable[[Node], list[Node | None]]) -> list[Node | None]:
    """What `derive` gives for each mask of this shape that holds one element, on new first axes."""
    coordinates = {axis: variable((), INDEX) for axis, extent in enumerate(shape) if extent > 1}
    live = full(shape, True, BOOL)
    for axis, coordinate in coordinates.items():
        live = live & equal(positions(shape, axis), coordinate)
    derived = derive(live)
    roots = [x for x in derived if x is not None]
    if coordinates and roots:
        roots = read_single_terms(roots, set(coordinates.values()))
        roots = over_grid(roots, {x: shape[axis] for axis, x in coordinates.items()})
    stacks = iter(roots)
    return [x and reshape(next(stacks), (*shape, *x.shape)) for x in derived]


def over_grid(roots: Sequence[Node], extents: dict[Node, int]) -> list[Node]:
    """`roots` for all values of these binders, in C order."""
    count = math.prod(extents.values())
    at_once = max(1, CHUNK_BYTES // max(1, _bytes_held(roots, list(extents))))
    if at_once < count:
        return _in_chunks(roots, extents, math.ceil(count / at_once))
    for coordinate, extent in reversed(extents.items()):
        roots = batch(roots, {coordinate: iota(extent)}, extent)
    return rewrite(roots, simplify_access)


def _in_chunks(roots: Sequence[Node], extents: dict[Node, int], chunks: int) -> list[Node]:
    count, loop = math.prod(extents.values()), Loop(chunks, chunks)
    size = math.ceil(count / chunks)
    rest, coordinates = minimum(loop.position * size + iota(size), count - 1), {}
    for coordinate, extent in reversed(extents.items()):
        above = quotient(rest, extent)
        rest, coordinates[coordinate] = above, rest - above * extent
    loop.rows += batch(roots, coordinates, size)
    stacks = zip(loop.listed(), roots, strict=False)
    return [slice_axis(reshape(s, (chunks * size, *x.shape)), 0, slice(count)) for s, x in stacks]


def _bytes_held(roots: Sequence[Node], binders: Sequence[Node]) -> int:
    """Roughly what one more direction adds to memory. Elementwise work fuses, and so adds nothing."""
    order = ordered(roots, Older(min(x.serial for x in binders)))
    moving, held, inside = dependents(order, binders), set(), 0
    for node in filter(moving.__contains__, order):
        if node.op is LOOP:
            body = node.attrs.body
            inside += _bytes_held(body.outputs, body.inputs)
        if node.op is not VIEW and not isinstance(node.op, Elementwise):
            held |= {node, *(map(base_of, node.args) if _needs_arrays(node) else ())}
    return inside + sum(x.nbytes for x in (held & moving) - set(map(base_of, roots)))


def _needs_arrays(node: Node) -> bool:
    return node.op.several_results or node.op in (MATMUL, MASKED_MATMUL, GATHER)
