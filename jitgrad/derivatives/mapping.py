"""`vmap`: the function in a loop over the batch, whose steps then become one batched step.

So it means what that loop means, also where the function branches, fails, draws or writes.
"""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import optree
from numpy.lib.array_utils import normalize_axis_index

from jitgrad.autodiff.batching import batch
from jitgrad.control import scan
from jitgrad.derivatives.varying import Function, as_tracer, defined_at
from jitgrad.frontend.access import get_attribute
from jitgrad.frontend.trees import leaves_of, paired_parts, with_leaves
from jitgrad.ir.graph import Older, ordered, substitute
from jitgrad.ir.leaves import iota
from jitgrad.ir.library import result
from jitgrad.ir.loops.builder import Loop
from jitgrad.ir.loops.region import LOOP
from jitgrad.ir.node import Node, next_serial
from jitgrad.ir.views import base_of, keep_axes, varying_axes
from jitgrad.tracer import Tracer, asarray, wrap
from jitgrad.variable import Variable


def _axes_of(tree: Any, axes: Any, name: str) -> list[int | None]:
    """An axis for each leaf of `tree`. `axes` has its containers, down to where one axis serves for all."""
    if axes is None or (optree.tree_is_leaf(axes) and not dataclasses.is_dataclass(axes)):
        return [None if axes is None else operator.index(axes)] * len(leaves_of(tree))
    return [axis for pair in paired_parts(tree, axes, name) for axis in _axes_of(*pair, name)]


def _batch_first(leaf: Any, axis: int) -> Tracer:
    array = as_tracer(leaf)
    if array is None or not -array.ndim <= axis < array.ndim:
        found = f"a {type(leaf).__name__}" if array is None else f"an array of shape {array.shape}"
        raise ValueError(
            f"vmap cannot map over axis {axis} of {found}. Give None in in_axes for what is the same "
            "throughout the batch, and pass a batch of numbers as an array"
        )
    return np.moveaxis(array, axis, 0)  # type: ignore[type-var]


def _at_once(stacks: Sequence[Node], since: int, size: int) -> list[Node]:
    """`stacks` without their loop, if its steps are independent. That form has the better derivatives."""
    order = ordered(stacks, Older(since))
    replaced: dict[Node, Node] = {}
    for node in {x.args[0] for x in map(base_of, stacks) if x.args and x.args[0].op is LOOP}:
        loop = Loop.of(node)
        if not loop.starts and loop.is_full and loop.length == size:
            rows = batch(loop.rows, {loop.position: iota(size), **loop.slices, **loop.invariants}, size)
            replaced |= {result(node, index): row for index, row in enumerate(rows)}
    older = {x: x for node in order for x in node.args if x.serial < since}
    return substitute(stacks, older | replaced)


@dataclass(frozen=True)
class Mapping:
    in_axes: Any
    out_axes: Any
    axis_size: int | None

    def __str__(self) -> str:
        return "vmap"

    def _size(self, arrays: Sequence[Tracer]) -> int:
        sizes = {x.shape[0] for x in arrays} | ({self.axis_size} if self.axis_size is not None else set())
        if not sizes:
            raise ValueError("vmap needs an argument to map over, or axis_size")
        if len(sizes) > 1:
            raise ValueError(f"the axes that vmap maps over must have one size, but have {sorted(sizes)}")
        return sizes.pop()

    def __call__(self, function: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        given = tuple(args), kwargs
        axes = [*_axes_of(tuple(args), self.in_axes, "in_axes"), *_axes_of(kwargs, 0, "in_axes")]
        leaves = leaves_of(given)
        mapped = {n: _batch_first(leaves[n], axis) for n, axis in enumerate(axes) if axis is not None}

        def step(_: None, rows: dict[int, Any]) -> tuple[None, Any]:
            positional, named = _with_rows(given, rows)
            output = function(*positional, **named)
            return None, with_leaves(output, [_number(y, function) for y in leaves_of(output)])

        since, size = next_serial(), self._size(list(mapped.values()))
        output = scan(step, None, mapped, size)[1]
        stacks = _at_once([asarray(y).node for y in leaves_of(output)], since, size)
        placed = map(_placed, stacks, _axes_of(output, self.out_axes, "out_axes"))
        return with_leaves(output, list(placed))


def _with_rows(tree: Any, rows: dict[int, Any]) -> Any:
    """`tree` with these leaves replaced. Other arguments stay the same objects, for writes to reach."""
    count = 0

    def visit(part: Any) -> Any:
        nonlocal count
        leaves, first = leaves_of(part), count
        count += len(leaves)
        if rows.keys().isdisjoint(range(first, count)):
            return part
        return with_leaves(
            part, [_row(leaf, rows[n]) if n in rows else leaf for n, leaf in enumerate(leaves, first)]
        )

    args, kwargs = tree
    return [visit(x) for x in args], visit(kwargs)


def _row(leaf: Any, row: Tracer) -> Any:
    return Variable(row, get_attribute(leaf, "trainable")) if isinstance(leaf, Variable) else row


def _number(leaf: Any, function: Function) -> Tracer:
    if (tracer := as_tracer(leaf)) is None:
        raise TypeError(f"{defined_at(function)}vmap cannot stack results that are a {type(leaf).__name__}")
    return tracer


def _placed(stack: Node, axis: int | None) -> Tracer:
    others = list(range(1, stack.ndim))
    if axis is not None:
        others.insert(normalize_axis_index(axis, stack.ndim, "out_axes"), 0)
    elif 0 in varying_axes(stack) or not stack.shape[0]:
        raise ValueError("out_axes is None for a result that may differ along the batch")
    return wrap(keep_axes(stack, others))
