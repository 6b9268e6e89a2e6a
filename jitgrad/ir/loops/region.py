"""The one primitive of control flow.

A `LOOP` runs a closed `Region` a number of times. A branch is a loop of zero or one steps, and a
checkpoint is a loop of one step, since a loop's adjoint recomputes its body.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from jitgrad.ir.extents import typical
from jitgrad.ir.graph import Graph, makeup_of
from jitgrad.ir.interpreter import evaluate
from jitgrad.ir.library import RESULT
from jitgrad.ir.node import BOOL, INDEX, DType, Node, Primitive, Shape, intern
from jitgrad.support.threads import cached_property

T = TypeVar("T")


class Operands(NamedTuple, Generic[T]):
    """A loop's operands, or the binders of its body that stand for them, by role."""

    count: T  # type: ignore[assignment]
    carries: Sequence[T]
    slices: Sequence[T]
    invariants: Sequence[T]


@dataclass(frozen=True, eq=False)
class Region:
    """The attributes of a `LOOP`, whose operands are `(count, *carries, *sliced, *invariants)`.

    The loop takes `n` steps: `count`, an int64 scalar, clipped to `0..length`. The step at position `t`
    evaluates `body`, which has no checks, on `(t, *carries, *(x[t] for x in sliced), *invariants)`, and gets
    `(*next carries, *rows)`. Positions go up from 0, or with `reverse` down from `n - 1`. With `exits`, the
    first carry is a boolean scalar and the loop ends before any step at which it is false; such a loop is
    never reversed.

    The results are the last carries, each of `rows` stacked by position into `length` rows with zeros where
    no step ran, and the number of steps taken. The stacks of the rows with the numbers in `unfilled` may
    hold anything there: their readers take the same steps, and a short run must not pay for a long one.
    """

    body: Graph
    carries: int
    slices: int
    length: int
    reverse: bool = False
    exits: bool = False
    unfilled: tuple[int, ...] = ()

    def split(self, operands: Sequence[T]) -> Operands[T]:
        first_slice, first_invariant = 1 + self.carries, 1 + self.carries + self.slices
        return Operands(
            operands[0],
            operands[1:first_slice],
            operands[first_slice:first_invariant],
            operands[first_invariant:],
        )

    @cached_property
    def results(self) -> tuple[tuple[Shape, DType], ...]:
        carried, rows = self.body.outputs[: self.carries], self.body.outputs[self.carries :]
        stacked = (((self.length, *row.shape), row.dtype) for row in rows)
        return (*((x.shape, x.dtype) for x in carried), *stacked, ((), INDEX))

    @cached_property
    def makeup(self) -> int:
        return makeup_of(self.body.outputs)

    @cached_property
    def findings(self) -> dict[Hashable, Any]:
        """What analyses have learnt about the body, so that nested loops are not analysed over and over."""
        return {}

    @property
    def settings(self) -> Hashable:
        return self.carries, self.slices, self.length, self.reverse, self.exits, self.unfilled

    @cached_property
    def _key(self) -> tuple[int, Hashable]:
        return hash(key := (self.body.fingerprint(), self.settings)), key

    def __hash__(self) -> int:
        return self._key[0]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Region) and self._key == other._key


def start_of(node: Node) -> Node | None:
    """What a loop's carry starts as, if `node` is its last value."""
    is_carry = node.op is RESULT and node.args[0].op is LOOP and node.attrs < node.args[0].attrs.carries
    return node.args[0].args[1 + node.attrs] if is_carry else None


def is_sparse(part: Node, array: Node) -> bool:
    """Whether `part` is so small a part of `array` that a step must not pay for the rest."""
    return typical(array.size) > 16 and 4 * typical(part.size) <= typical(array.size)


def _iterate(node: Node, *operands: Any) -> list[Any]:
    region: Region = node.attrs
    count, carries, sliced, invariants = region.split(operands)
    stacks = [np.zeros(shape, dtype) for shape, dtype in region.results[region.carries : -1]]
    positions, taken = range(min(int(count), region.length)), 0
    for t in reversed(positions) if region.reverse else positions:
        if region.exits and not carries[0]:
            break
        given = (np.array(t, INDEX), *carries, *(x[t, ...] for x in sliced), *invariants)
        outputs = evaluate(region.body.outputs, dict(zip(region.body.inputs, given, strict=True)))
        carries, taken = outputs[: region.carries], taken + 1
        for stack, row in zip(stacks, outputs[region.carries :], strict=True):
            stack[t] = row
    return [*carries, *stacks, np.array(taken, INDEX)]


def loop_node(region: Region, operands: Sequence[Node]) -> Node:
    """The node that stands for all the results of a loop; only `RESULT` nodes use it."""
    return intern(LOOP, operands, region, (), BOOL)


LOOP: Primitive = Primitive("loop", _iterate, lambda node, *args: loop_node(node.attrs, args))
LOOP.several_results = True
