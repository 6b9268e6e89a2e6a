"""The pass that leaves kernels only real arithmetic to do."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from jitgrad.ir.arithmetic import add, cast, copysign, equal, maximum, multiply, not_equal, select
from jitgrad.ir.complex import COMPLEX, IMAG, REAL
from jitgrad.ir.complex_functions import FORMULAS, HAVE_CUTS, WITH_SIGNED_ZEROS, Parts, bilinear
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.graph import Graph, makeup_of, ordered
from jitgrad.ir.indexing import GATHER, PUT, SCATTER, gather, scatter
from jitgrad.ir.leaves import variable
from jitgrad.ir.library import CALL, RESULT, result
from jitgrad.ir.loops.in_turn import combined_at
from jitgrad.ir.loops.region import LOOP, Region, loop_node
from jitgrad.ir.masked import MASKED_MATMUL
from jitgrad.ir.node import HOLDS_COMPLEX, Node, at_source
from jitgrad.ir.pairwise import product
from jitgrad.ir.powers import small_power
from jitgrad.ir.reductions import MATMUL, REDUCE, reduce
from jitgrad.ir.transcendental import arctan2
from jitgrad.ir.views import RESHAPE, UPDATE, VIEW, full, spread, uniform_value

Lowered = Node | Parts


def lower_complex(roots: Sequence[Node]) -> list[Node]:
    """`roots`, with complex numbers only where they lie in memory.

    What remains are variables, constants and results of calls, used by `REAL`, `IMAG` and `CALL` or as
    roots, and `COMPLEX` as a root or as an operand of a call. None crosses the boundary of a loop.
    """
    if not makeup_of(roots) & HOLDS_COMPLEX:
        return list(roots)
    new: dict[Node, Lowered] = {}
    _lower_all(roots, new, is_before_cut=False)
    return [_joined(new[root]) for root in roots]


def _has_cut(node: Node) -> bool:
    if node.op is LOOP:
        return any(map(_has_cut, ordered(node.attrs.body.outputs)))
    if node.op in (arctan2, copysign):  # as in `np.angle`
        return any(x.op in (REAL, IMAG) for x in node.args)
    if node.op is small_power and uniform_value(node.args[1]).real % 1 == 0:
        return False
    is_special = node.op is CALL and node.attrs.routine.has_cuts
    return (node.op in HAVE_CUTS or is_special) and any(x.dtype.kind == "c" for x in node.args)


def _lower_all(roots: Sequence[Node], new: dict[Node, Lowered], is_before_cut: bool) -> None:
    order = ordered(roots, new)
    has_complex = any(x.dtype.kind == "c" or x.op is LOOP for x in order)
    before_cuts = set(order if is_before_cut else ordered(filter(_has_cut, order)) if has_complex else ())
    for node in order:
        if node in new:  # as part of an expansion
            continue
        args = tuple(new[x] for x in node.args)
        if node.op is LOOP:
            with at_source(node.source):
                new[node] = loop_node(_real_region(node.attrs, node in before_cuts), _flattened(args))
            continue
        if node.op is RESULT and node.args[0].op is LOOP:
            new[node] = _loop_result(node, _joined(args[0]))
            continue
        if node.dtype.kind != "c" and args == node.args:
            new[node] = node
            continue
        with at_source(node.source):
            if (expansion := _expansion(node, args)) is not None:
                _lower_all([expansion], new, node in before_cuts)
                new[node] = new[expansion]
            else:
                new[node] = _lower(node, args, node in before_cuts)


def _flattened(values: Iterable[Lowered]) -> list[Node]:
    return [part for x in values for part in ((x,) if isinstance(x, Node) else (x.re, x.im))]


def _real_region(region: Region, is_before_cut: bool) -> Region:
    """`region` with two real binders or outputs in the place of each complex one."""

    def parts(binder: Node) -> Parts:
        return Parts(*(variable(binder.shape, np.finfo(binder.dtype).dtype) for _ in range(2)))

    body = region.body
    new: dict[Node, Lowered] = {x: parts(x) if x.dtype.kind == "c" else x for x in body.inputs}
    _lower_all(body.outputs, new, is_before_cut)
    inputs, outputs = (tuple(_flattened(new[x] for x in side)) for side in (body.inputs, body.outputs))
    if (inputs, outputs) == (body.inputs, body.outputs):
        return region
    roles = region.split([new[x] for x in body.inputs])
    carries, slices = len(_flattened(roles.carries)), len(_flattened(roles.slices))
    return replace(region, body=Graph(inputs, outputs), carries=carries, slices=slices)


def _loop_result(node: Node, loop: Node) -> Lowered:
    index = node.attrs + sum(dtype.kind == "c" for _, dtype in node.args[0].attrs.results[: node.attrs])
    first = result(loop, index)
    return Parts(first, result(loop, index + 1)) if node.dtype.kind == "c" else first


def _expansion(node: Node, args: Sequence[Lowered]) -> Node | None:
    """An operation on complex numbers that has no formula in their parts, in terms of others that have."""
    if node.op in FORMULAS or not any(isinstance(x, Parts) for x in args):
        return None
    if node.op is REDUCE and node.attrs[0] is multiply:
        return product(node.args[0], node.attrs[1])
    if node.op is SCATTER and node.attrs is multiply:
        return combined_at(multiply, full(node.shape, 1, node.dtype), node.args[0], node.args[1:])
    return node.op.expand(*node.args) if isinstance(node.op, Elementwise) and node.op.expand else None


def _joined(x: Lowered) -> Node:
    return x if isinstance(x, Node) else COMPLEX(x.re, x.im)


def _lower(node: Node, args: Sequence[Lowered], is_before_cut: bool) -> Lowered:
    op, parts = node.op, [x for x in args if isinstance(x, Parts)]
    plain = [x for x in args if isinstance(x, Node)]
    if op is cast:
        return _converted(node, args[0])
    if op is COMPLEX:
        return Parts(*plain)
    if op in (CALL, RESULT) or not parts:
        whole = op.rebuild(node, *map(_joined, args))
        return Parts(REAL(whole), IMAG(whole)) if node.dtype.kind == "c" else whole
    if op in (REAL, IMAG):
        return parts[0].re if op is REAL else parts[0].im
    if op in FORMULAS:
        return (WITH_SIGNED_ZEROS if is_before_cut else FORMULAS)[op](*args)
    if op in (MATMUL, MASKED_MATMUL):
        return bilinear(lambda a, b: op.rebuild(node, a, b, *plain), *parts)
    if op in (VIEW, UPDATE, RESHAPE, GATHER, PUT):
        re = op.rebuild(node, *(z.re for z in parts), *plain)
        return Parts(re, op.rebuild(node, *(z.im for z in parts), *plain))
    if op in (REDUCE, SCATTER):
        return _folded(node, parts[0], plain)
    place = f"{node.source}: " if node.source else ""
    raise TypeError(
        f"{place}{op.name} does not take complex numbers. Apply it to the real and imaginary parts"
    )


def _converted(node: Node, x: Lowered) -> Lowered:
    if node.dtype.kind == "c":
        part = np.finfo(node.dtype).dtype
        if isinstance(x, Parts):
            return x.each(lambda y: cast(y, part))
        return Parts(cast(x, part), full(x.shape, 0, part))
    if isinstance(x, Node):
        return cast(x, node.dtype)
    return not_equal(x.re, 0) | not_equal(x.im, 0) if node.dtype.kind == "b" else cast(x.re, node.dtype)


def _folded(node: Node, z: Parts, indices: Sequence[Node]) -> Parts:
    combine = node.attrs[0] if node.op is REDUCE else node.attrs

    def fold(how: Elementwise, x: Node) -> Node:
        return reduce(how, x, node.attrs[1]) if node.op is REDUCE else scatter(how, x, indices, node.shape)

    if combine is add:
        return z.each(lambda x: fold(add, x))
    # NumPy orders by the real part, and then by the imaginary part.
    first = fold(combine, z.re)
    if node.op is REDUCE:
        rival = spread(first, [axis for axis in range(z.re.ndim) if axis not in node.attrs[1]], z.re.shape)
    else:
        rival = gather(first, indices)
    beaten = -np.inf if combine is maximum else np.inf
    return Parts(first, fold(combine, select(equal(z.re, rival), z.im, beaten)))
