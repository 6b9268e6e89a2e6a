"""Derivatives at repeated eigenvalues and at the zero pivots of QR, as limits from spectra nearby.

The plain derivative is NaN there (`ir/routines/degeneracy.py`). A branch that is taken only then evaluates it
again with the repeated values moved apart, by about the square root of the machine epsilon, which is also its
relative error. A derivative that grows as they close in again has no limit, and stays NaN.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Sequence

import numpy as np

from jitgrad.ir.arithmetic import absolute, cast, equal, maximum, not_equal, select
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.graph import dependents, ordered, substitute, uses
from jitgrad.ir.leaves import VARIABLE, variable
from jitgrad.ir.loops.builder import Loop
from jitgrad.ir.loops.passes import Rebuilt, transform
from jitgrad.ir.node import BOOL, INDEX, Node
from jitgrad.ir.reductions import any_of, reduce
from jitgrad.ir.routines.degeneracy import closed_gap, is_spectrum, seeks_poles
from jitgrad.ir.routines.matrices import patternless
from jitgrad.ir.surrogate import with_slopes_of
from jitgrad.ir.views import broadcast_to, full, keep_axes, slice_axis

# Rounding errors come in steps of powers of two, so they cannot pass for a pole at a ratio like this.
WIDER = (1 + 5**0.5) / 2
_POLE_ORDERS = (1, 2)


def with_limits(derivatives: Sequence[Node], cotangents: Sequence[Node] = ()) -> list[Node]:
    """`derivatives`, with their limits where a gap is closed.

    `cotangents` that come from outside were not computed at the nearby spectra, and so may hide a pole along
    with the term that it stands for. Poles are therefore sought with general ones in their place.
    """
    plain = [x for x in dict.fromkeys(derivatives) if uses([x], closed_gap)]
    if not plain:
        return list(derivatives)
    is_needed = functools.reduce(operator.or_, (any_of(not_equal(x, x)) for x in plain))
    branch = Loop(cast(is_needed, INDEX), 1)
    carries = [branch.carry(x) for x in plain]
    binders = [x for x in ordered(cotangents) if x.op is VARIABLE and x.dtype.kind in "fc"]
    for x, limit in zip(carries, _limits(plain, binders), strict=True):
        branch.next[x] = select(equal(x, x), x, limit)
    found = {x: with_slopes_of(value, x) for x, value in zip(plain, branch.listed(), strict=False)}
    return [found.get(x, x) for x in derivatives]


def _limits(derivatives: Sequence[Node], cotangents: Sequence[Node]) -> list[Node]:
    """The first step of a loop finds the limits, and its last two the poles."""
    steps = 3
    loop = Loop(steps, steps)
    general = {x: select(equal(loop.position, 0), x, patternless(x.shape, x.dtype)) for x in cotangents}
    loop.rows += substitute(_moved_apart(derivatives, loop.position), general)
    limits = []
    for stack in loop.listed()[:-1]:
        rows = [keep_axes(slice_axis(stack, 0, slice(k, k + 1)), range(1, stack.ndim)) for k in range(steps)]
        limits.append(select(_poles(*rows[-2:]), np.nan, rows[0]))
    return limits


def _poles(near: Node, far: Node) -> Node:
    """The elements that grow as a power of the gaps' inverse, if the array as a whole does."""

    def largest(x: Node) -> Node:
        return reduce(maximum, select(x < np.inf, x, 0))

    size, tolerance = absolute(near), float(np.finfo(near.dtype).eps) ** 0.25
    found = full(near.shape, False, BOOL)
    for order in _POLE_ORDERS:
        misfit = absolute(near - WIDER**order * far)
        found |= largest(misfit) < tolerance * largest(size)
    return found & (size > 1.1 * absolute(far))


def _undefined(order: Sequence[Node], binders: Iterable[Node]) -> set[Node]:
    return dependents(order, (*binders, *(x for x in order if x.op is seeks_poles or uses([x], closed_gap))))


def _add_twins(loop: Loop, unmoved: dict[Node, Node], lost: set[Node]) -> dict[Node, Node]:
    """Second binders, for the course that the loop takes where nothing is moved.

    `unmoved` are its operands there. The binders that are undefined there are `lost`, and more are added.
    """
    order, known = ordered(loop.outputs), -1
    while known < (known := len(lost)):
        undefined = _undefined(order, lost)
        lost |= {x for x in loop.starts if loop.next[x] in undefined}
    twins = {}
    for operands in (loop.starts, loop.slices, loop.invariants):
        for x, operand in list(operands.items()):
            if x.dtype.kind in "fc" and x not in lost and (x in loop.starts or operand is not unmoved[x]):
                twins[x] = variable(x.shape, x.dtype)
                operands[twins[x]] = unmoved[x]
    carries = [x for x in twins if x in loop.starts]
    nexts = substitute([loop.next[x] for x in carries], twins)
    loop.next.update(zip((twins[x] for x in carries), nexts, strict=True))
    return twins


def _moved_apart(
    roots: Sequence[Node], step: Node, twins: dict[Node, Node] | None = None, lost: Iterable[Node] = ()
) -> list[Node]:
    """`roots` with the closed gaps of every spectrum opened, as this step of `_limits` needs them."""
    order = ordered(roots)
    undefined = _undefined(order, lost)
    unmoved = dict(zip(order, substitute(order, twins) if twins else order, strict=True))
    width = select(equal(step, 2), full((), WIDER, float), 1)

    def within(node: Node, new: Rebuilt) -> list[Node]:
        loop = Loop.as_given(node, [new[x] for x in node.args])
        given = dict(zip(loop.operands, node.args[1:], strict=True))
        outputs, carries, lost = loop.outputs, list(loop.starts), {x for x in given if given[x] in undefined}
        twins = _add_twins(loop, {x: unmoved[y] for x, y in given.items()}, lost)
        outputs = _moved_apart(outputs, loop.invariant(step), twins, lost)
        loop.next.update(zip(carries, outputs, strict=False))
        loop.rows = outputs[len(carries) :]
        listed = loop.listed()
        return listed[: len(carries)] + listed[len(loop.starts) :]

    def moved(node: Node, new: Rebuilt) -> Node | None:
        if node.op is closed_gap:
            return new[node.args[0]]
        if node.op is seeks_poles:
            return broadcast_to(step > 0, node.shape)
        if isinstance(node.op, Elementwise) and node.dtype == BOOL and node not in undefined:
            return unmoved[node]  # a comparison keeps its outcome, so that no mask flips, nor a loop's exit
        if is_spectrum(node):
            return new[node] + cast(width, node.dtype) * node.args[0].attrs.routine.moves(new[node])
        return None

    return transform(roots, within, moved, order)
