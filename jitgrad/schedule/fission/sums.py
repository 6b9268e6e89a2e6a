"""Carries that only accumulate, and sums over the steps of a loop."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jitgrad.ir.arithmetic import (
    add,
    bitwise_and,
    bitwise_or,
    cast,
    is_all,
    maximum,
    minimum,
    multiply,
    negative,
    select,
    subtract,
)
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.extents import most, typical
from jitgrad.ir.graph import dependents, ordered
from jitgrad.ir.indexing import GATHER, PUT
from jitgrad.ir.leaves import constant
from jitgrad.ir.library import RESULT
from jitgrad.ir.loops.builder import Loop
from jitgrad.ir.loops.passes import iterates
from jitgrad.ir.loops.region import LOOP
from jitgrad.ir.node import BOOL, Node
from jitgrad.ir.reductions import REDUCE, identity, reduce
from jitgrad.ir.views import spread

NARROW = 32  # up to this many elements, an operation of one step leaves vector lanes or threads idle
_LONGEST_SINGLE_SUM = 1024  # a longer running sum is kept in double precision


class Term(NamedTuple):
    """What a step combines into a carry: into all of it, or into the places that `indices` pick."""

    combine: Elementwise
    values: Node
    indices: tuple[Node, ...] = ()

    def only_if(self, condition: Node) -> Term:
        nothing = constant(identity(self.combine, self.values.dtype))
        return self._replace(values=select(condition, self.values, nothing))


def accumulators(loop: Loop) -> dict[Node, list[Term]]:
    """The carries that nothing reads but their own next value, which only combines terms into them."""
    order, found = ordered(loop.outputs), {}
    for carry in list(loop.starts)[loop.exits :]:
        reading = dependents(order, [carry])
        if sum(x in reading for x in loop.outputs) != 1 or loop.next[carry] not in reading:
            continue
        terms: dict[Node, list[Term] | None] = {carry: []}
        for node in order:
            if node in reading and node is not carry:
                terms[node] = _terms(node, terms)
        if (listed := terms[loop.next[carry]]) and len({term.combine for term in listed}) == 1:
            # A scatter pays for the whole array, which a few writes in an inner loop must not.
            written = typical(loop.length) * sum(typical(term.values.size) for term in listed)
            if 4 * written >= typical(carry.size):
                found[carry] = listed
    return found


def _terms(node: Node, terms: dict[Node, list[Term] | None]) -> list[Term] | None:
    """`node` as the carry and terms that are free of it, given the same for the nodes that read it."""
    if node.op is select and node.args[0] not in terms:
        condition, ours, theirs = node.args[0], terms.get(node.args[1]), terms.get(node.args[2])
        if ours is None or theirs is None:
            return None
        shared = next(
            (i for i, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a != b),
            min(len(ours), len(theirs)),
        )
        if any(term.indices for term in (*ours[shared:], *theirs[shared:])):
            return None
        return [
            *ours[:shared],
            *(t.only_if(condition) for t in ours[shared:]),
            *(t.only_if(~condition) for t in theirs[shared:]),
        ]
    if node.op is PUT:
        base, values, *indices = node.args
        step, before = _combination(values, terms), terms.get(base)
        if step is None or before is None or any(index in terms for index in indices):
            return None
        old, term = step
        reads_its_place = old.op is GATHER and old.args == (base, *indices)
        return [*before, term._replace(indices=tuple(indices))] if reads_its_place else None
    step = _combination(node, terms)
    before = step and terms[step[0]]
    return None if step is None or before is None else [*before, step[1]]


def _combination(node: Node, reading: dict[Node, list[Term] | None]) -> tuple[Node, Term] | None:
    """The one operand of `node` that reads the carry, and what is combined with it."""
    if len(node.args) != 2 or (node.args[0] in reading) == (node.args[1] in reading):
        return None
    old, other = node.args if node.args[0] in reading else node.args[::-1]
    if node.op is subtract and old is node.args[0]:
        return old, Term(add, -other)
    if node.op in ((bitwise_or, bitwise_and) if node.dtype == BOOL else (add, maximum, minimum)):
        assert isinstance(node.op, Elementwise)
        return old, Term(node.op, other)
    return None


class Running(NamedTuple):
    """A carry that accumulates elementwise, and the axes to fold away after the loop."""

    carry: Node
    combine: Elementwise
    axes: tuple[int, ...]

    @staticmethod
    def parts(loop: Loop, combine: Elementwise, values: Node) -> list[Running]:
        """New carries that together accumulate `values`."""
        return [Running._begin(loop, combine, *part) for part in unfolded(combine, values)]

    @staticmethod
    def _begin(loop: Loop, combine: Elementwise, values: Node, axes: Sequence[int]) -> Running:
        if combine is add and values.dtype.kind in "fc" and most(loop.length) > _LONGEST_SINGLE_SUM:
            values = cast(values, np.result_type(values.dtype, np.float64))
        carry = loop.carry(spread(constant(identity(combine, values.dtype)), [], values.shape))
        loop.next[carry] = combine(carry, values)
        return Running(carry, combine, tuple(axes))

    def total(self, finals: dict[Node, Node], like: Node) -> Node:
        return cast(reduce(self.combine, finals[self.carry], self.axes), like.dtype)


def unfolded(combine: Elementwise, x: Node, depth: int = 8) -> Iterator[tuple[Node, tuple[int, ...]]]:
    """`x` as parts to be combined, each with axes still to be folded, so that no step folds a wide array."""
    if x.op is REDUCE and x.attrs[0] is combine and typical(x.args[0].size) > NARROW:
        yield x.args[0], x.attrs[1]
        return
    if depth and x.op in ((add, subtract) if combine is add else (combine,)):
        first, second = (list(unfolded(combine, operand, depth - 1)) for operand in x.args)
        if any(axes for _, axes in (*first, *second)):
            yield from first
            yield from ((-part if x.op is subtract else part, axes) for part, axes in second)
            return
    for position in range(len(x.args)) if depth and _distributes(combine, x) else ():
        parts = list(unfolded(combine, x.args[position], depth - 1))
        if any(axes for _, axes in parts) and (x.op is not select or position == _chosen(combine, x)):
            for part, axes in parts:
                kept = [axis for axis in range(part.ndim) if axis not in axes]
                args = [part if i == position else spread(a, kept, part.shape) for i, a in enumerate(x.args)]
                yield x.op.rebuild(x, *args), axes
            return
    yield x, ()


def _chosen(combine: Elementwise, x: Node) -> int | None:
    """The position of a `select`'s one operand that is not `combine`'s identity."""
    blank = [is_all(arm, identity(combine, x.dtype)) for arm in x.args[1:]]
    return 1 + blank.index(False) if sum(blank) == 1 else None


def _distributes(combine: Elementwise, x: Node) -> bool:
    return x.op is select or (combine, x.op) in ((add, multiply), (add, negative), (bitwise_or, bitwise_and))


def summed_rows(roots: Sequence[Node]) -> dict[Node, list[Node]]:
    """For each loop, the reductions over its steps that are the only use of rows from wide arrays."""
    users = defaultdict(list)
    for node in ordered(roots):
        for x in node.args:
            if x.op is RESULT:
                users[x].append(node)
    found: dict[Node, list[Node]] = defaultdict(list)
    for stack, readers in users.items():
        if (loop := stack.args[0]).op is not LOOP or stack in roots:
            continue
        if stack.attrs < loop.attrs.carries or loop.attrs.length == 1 or not all(map(_sums_steps, readers)):
            continue
        row = loop.attrs.body.outputs[stack.attrs]
        if typical(row.size) <= NARROW and iterates(loop.attrs.body.outputs):
            continue  # a carry would save little, and keep the steps from threads
        if typical(row.size) > NARROW or any(axes for _, axes in unfolded(readers[0].attrs[0], row)):
            found[loop] += readers
    return found


def _sums_steps(node: Node) -> bool:
    return node.op is REDUCE and node.attrs[1][0] == 0 and node.attrs[0] in (add, bitwise_or)
