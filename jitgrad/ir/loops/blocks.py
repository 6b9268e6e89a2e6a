"""A long loop as a loop over blocks of steps, whose adjoint then tapes one block at a time."""

from __future__ import annotations

import math

from jitgrad.ir.addresses import row_at
from jitgrad.ir.arithmetic import quotient
from jitgrad.ir.extents import typical
from jitgrad.ir.graph import substitute
from jitgrad.ir.loops.builder import Loop
from jitgrad.ir.node import INDEX, Node
from jitgrad.ir.views import full, reshape, slice_axis

SHORTEST_SPLIT = 9


def block_length(length: int) -> int:
    return math.isqrt(typical(length) - 1) + 1


def block_count(length: int) -> int:
    return -(-length // block_length(length))


def in_blocks(whole: Loop) -> list[Node]:
    """What `whole.listed()` gives, from two nested loops of about the root of its length."""
    size, blocks = block_length(whole.length), block_count(whole.length)
    count = whole.most_steps
    used = quotient(count + (size - 1), size)
    outer = Loop(used, blocks, reverse=whole.reverse, exits=whole.exits)
    carries = [outer.carry(start) for start in whole.starts.values()]
    taken, base = outer.carry(full((), 0, INDEX)), outer.position * size

    inner = Loop(outer.invariant(count) - base, size, reverse=whole.reverse, exits=whole.exits)
    position = inner.position + inner.invariant(base)
    given = {whole.position: position, **dict(zip(whole.starts, map(inner.carry, carries), strict=True))}
    given |= {x: inner.invariant(outer.invariant(a)) for x, a in whole.invariants.items()}
    given |= {x: row_at(inner.invariant(outer.invariant(a)), position) for x, a in whole.slices.items()}
    inner.outputs = substitute(whole.outputs, given)
    inner.unfilled = outer.unfilled = whole.unfilled

    *block, steps = inner.listed()
    outer.outputs = [*block[: len(carries)], taken + steps, *block[len(carries) :]]
    found = outer.listed()
    stacks = [
        slice_axis(reshape(x, (blocks * size, *x.shape[2:])), 0, slice(whole.length))
        for x in found[len(carries) + 1 : -1]
    ]
    return [*found[: len(carries)], *stacks, found[len(carries)] if whole.exits else count]
