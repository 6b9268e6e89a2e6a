"""The pattern of any linear graph: each element gets the set of the columns that may reach it."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jitgrad.ir.arithmetic import multiply, select
from jitgrad.ir.custom import inline_custom
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.graph import ordered
from jitgrad.ir.indexing import GATHER, PUT, SCATTER
from jitgrad.ir.library import CALL, RESULT, site_of
from jitgrad.ir.loops.region import LOOP, Region
from jitgrad.ir.masked import MASKED_MATMUL, masks_of
from jitgrad.ir.node import INDEX, Node, Primitive, Shape
from jitgrad.ir.reductions import MATMUL, REDUCE
from jitgrad.ir.routines.cumulative import CUMSUM
from jitgrad.ir.views import RESHAPE, UPDATE, VIEW, positions
from jitgrad.sparsity.forward import summed_terms
from jitgrad.sparsity.places import Places, indexed_places, window_places
from jitgrad.sparsity.steps import Steps
from jitgrad.sparsity.structure import Mask, Structure

Columns = frozenset[int]
Sets = NDArray[Any]  # of `Columns`, as objects

_NONE: Columns = frozenset()
_LARGE_SET = 64


def pattern_of(output: Node, seed: Node, structure: Structure) -> tuple[Places, Places]:
    """The rows and the columns of the entries, in order, for the linear map from `seed` to `output`."""
    aliases = _Aliases()
    start = _sets((frozenset([k]) for k in range(seed.size)), seed.shape)
    (sets,) = _Walk(structure, {seed: start}, aliases).sets_of(inline_custom([output]))
    listed = [sorted(aliases.expanded(x)) for x in _filled(sets, output.shape).flat]
    rows = np.repeat(np.arange(output.size), list(map(len, listed)))
    return rows, np.fromiter(itertools.chain.from_iterable(listed), INDEX, len(rows))


class _Aliases:
    """Negative numbers that stand for large sets, so that a sum which all elements use costs each little."""

    def __init__(self) -> None:
        self._sets: list[Columns] = []

    def shortened(self, columns: Columns) -> Columns:
        if len(columns) <= _LARGE_SET:
            return columns
        self._sets.append(columns)
        return frozenset([~(len(self._sets) - 1)])

    def expanded(self, columns: Columns) -> Iterable[int]:
        if min(columns, default=0) >= 0:
            return columns
        found, pending = set(columns), [k for k in columns if k < 0]
        while pending:
            more = self._sets[~pending.pop()] - found
            found |= more
            pending += [k for k in more if k < 0]
        return [k for k in found if k >= 0]


def _sets(items: Iterable[Columns], shape: Shape) -> Sets:
    return np.fromiter(items, object, math.prod(shape)).reshape(shape)


def _filled(sets: Sets | None, shape: Shape) -> Sets:
    return np.broadcast_to(np.array(_NONE) if sets is None else sets, shape)


def _union(parts: Iterable[Sets | None]) -> Sets | None:
    given = [x for x in parts if x is not None]
    return np.asarray(functools.reduce(operator.or_, given)) if given else None


def _confined(sets: Sets | None, kept: Mask | None) -> Sets | None:
    return sets if sets is None or kept is None or kept.all() else np.where(kept, sets, np.array(_NONE))


class _Walk:
    """`None` stands for an array that no column reaches. In a loop, sets have no aliases, and so settle."""

    def __init__(self, structure: Structure, given: dict[Node, Any], aliases: _Aliases | None) -> None:
        self.structure, self.found, self._aliases = structure, given, aliases

    def sets_of(self, outputs: Sequence[Node], order: Sequence[Node] | None = None) -> list[Sets | None]:
        for node in order or ordered(outputs, self.found):
            is_continuous = node.dtype.kind in "fc" or node.op.several_results
            if is_continuous and any(self.found.get(x) is not None for x in node.args):
                rule = _elementwise if isinstance(node.op, Elementwise) else _RULES[node.op]
                self.found[node] = rule(node, self)
        return [self.found.get(y) for y in outputs]

    def of(self, node: Node) -> Sets:
        return _filled(self.found.get(node), node.shape)

    def joined(self, groups: Iterable[Iterable[Columns]], shape: Shape) -> Sets:
        unions = (_NONE.union(*group) for group in groups)
        return _sets(map(self._aliases.shortened, unions) if self._aliases else unions, shape)

    def folded(self, sets: Sets, axes: Iterable[int]) -> Sets:
        """The unions along these axes, which are left with the extent 1."""
        if not (axes := sorted(axes)):
            return sets
        shape = tuple(1 if axis in axes else extent for axis, extent in enumerate(sets.shape))
        last = np.moveaxis(sets, axes, range(-len(axes), 0))
        return self.joined(
            last.reshape(math.prod(shape), -1).tolist() if sets.size else itertools.repeat(()), shape
        )

    def places(self, indices: Sequence[Node], shape: Shape) -> tuple[Places, Shape]:
        """Places in an array that has the extent 1 on each axis whose index is not known, and its shape."""
        known = list(map(self.structure.value, indices))
        shape = tuple(1 if index is None else extent for index, extent in zip(known, shape, strict=True))
        zeros = np.broadcast_to(0, indices[0].shape)
        return indexed_places([zeros if x is None else x for x in known], shape), shape

    def scattered(self, sets: Sets, places: Places, shape: Shape) -> Sets:
        groups: list[list[Columns]] = [[] for _ in range(math.prod(shape) + 1)]
        for place, columns in zip(places.ravel().tolist(), sets.flat, strict=True):
            groups[place].append(columns)
        return self.joined(groups[:-1], shape)


def _elementwise(node: Node, walk: _Walk) -> Sets | None:
    parts = [walk.found.get(x) for x in node.args]
    if node.op is select:
        surely, possibly = walk.structure.bounds(node.args[0])
        parts = [_confined(parts[1], possibly), _confined(parts[2], ~surely)]
    elif node.op is multiply:
        parts = [
            _confined(x, walk.structure.nonzeros(y)) for x, y in zip(parts, node.args[::-1], strict=True)
        ]
    return _union(parts)


def _read(sets: Sets, places: Places) -> Sets | None:
    return _confined(np.asarray(sets.flat[np.maximum(places, 0)]), np.asarray(places >= 0))


def _view(node: Node, walk: _Walk) -> Sets | None:
    return _read(walk.of(node.args[0]), window_places(node.attrs, node.shape, node.args[0].shape))


def _gather(node: Node, walk: _Walk) -> Sets | None:
    x, *indices = node.args
    places, shape = walk.places(indices, x.shape)
    return _read(walk.folded(walk.of(x), [a for a in range(x.ndim) if shape[a] != x.shape[a]]), places)


def _write(node: Node, walk: _Walk) -> Sets | None:
    base, values, *indices = node.args
    if not indices:
        places = window_places(node.attrs, values.shape, node.shape)
    elif all(walk.structure.value(index) is not None for index in indices):
        places, _ = walk.places(indices, node.shape)
    else:  # it may miss any place, and hit any along some axes
        return _union([walk.of(base), walk.scattered(walk.of(values), *walk.places(indices, node.shape))])
    sets, is_inside = np.array(walk.of(base), order="C"), np.asarray(places >= 0)
    sets.reshape(-1)[places[is_inside]] = walk.of(values)[is_inside]
    return sets


def _scatter(node: Node, walk: _Walk) -> Sets:
    return _filled(walk.scattered(walk.of(node.args[0]), *walk.places(node.args[1:], node.shape)), node.shape)


def _reduce(node: Node, walk: _Walk) -> Sets:
    return walk.folded(walk.of(node.args[0]), node.attrs[1]).reshape(node.shape)


def _matmul(node: Node, walk: _Walk) -> Sets | None:
    (a, b), structure = node.args[:2], walk.structure
    if any(structure.nonzeros(x) is not None for x in (a, b)) or not all(
        structure.bounds(live).possibly.all() for live in masks_of(node)
    ):
        return walk.sets_of([summed_terms(node)])[0]
    parts = [walk.folded(walk.of(a), [a.ndim - 1]), walk.folded(walk.of(b), [b.ndim - 2])]
    return _union(parts)


def _call(node: Node, walk: _Walk) -> list[Sets | None]:
    routine, options, results = node.attrs
    moving = [x for x in node.args if walk.found.get(x) is not None]
    if routine is CUMSUM:
        return [np.bitwise_or.accumulate(walk.of(moving[0]), dict(options)["axis"])]
    found: list[Sets | None] = []
    for shape, dtype in results:
        parts = []
        for x in moving if dtype.kind in "fc" else ():
            kept = _separate_axes(node, x, shape, walk.structure)
            sets = walk.folded(walk.of(x), set(range(x.ndim)) - kept)
            parts.append(_filled(sets.reshape([n if a in kept else 1 for a, n in enumerate(shape)]), shape))
        found.append(_union(parts))
    return found


def _separate_axes(call: Node, x: Node, shape: Shape, structure: Structure) -> set[int]:
    """The axes along which a routine treats the slices of an operand one by one, for a result of `shape`."""
    routine, site = call.attrs.routine, site_of(call)
    alike = [axis for axis, (ours, theirs) in enumerate(zip(x.shape, shape, strict=False)) if ours == theirs]
    if routine.feeds is None or x is not call.args[-1]:
        return {axis for axis in alike if axis < x.ndim - 2 and routine.batching and not routine.feeds}

    def is_separate(axis: int) -> bool:
        first, last = positions(x.shape, axis) <= 0, positions(x.shape, axis) >= x.shape[axis] - 1
        fed = (structure.bounds(routine.feeds(site, end)).possibly for end in (first, last))
        return not any(np.delete(found, at, axis).any() for found, at in zip(fed, (0, -1), strict=True))

    return set(filter(is_separate, alike))


def _loop(node: Node, walk: _Walk) -> list[Sets | None]:
    """Takes the steps one by one, but for those that only repeat the last."""
    region: Region = node.attrs
    steps, outputs = Steps(node, walk.structure), region.body.outputs
    _, carries, sliced, invariants = region.split([walk.found.get(x) for x in node.args])
    order, rows = ordered(outputs), [None] * region.length
    finals, before, found = list(carries), None, list[Sets | None]()
    slices_move = any(x is not None for x in sliced)
    for position in steps:
        given = [*carries, *(None if x is None else x[position, ...] for x in sliced)]
        if before is None or steps.matters or not all(map(_same, given, before)):
            inputs = dict(zip(region.body.inputs[1:], (*given, *invariants), strict=True))
            before, found = given, _Walk(steps.structure, inputs, None).sets_of(outputs, order)
        elif not slices_move and len(outputs) == region.carries:
            break
        rows[position] = found[region.carries :]  # type: ignore[call-overload]
        if steps.are_known:
            finals = carries = found[: region.carries]
        else:  # any step may be the last, or in reverse the first
            finals = carries = [_union(pair) for pair in zip(carries, found, strict=False)]
    stacks = [
        _stacked([row and row[index] for row in rows], y.shape)
        for index, y in enumerate(outputs[region.carries :])
    ]
    return [*finals, *stacks, None]


def _same(a: Sets | None, b: Sets | None) -> bool:
    return a is b or (a is not None and b is not None and bool(np.all(a == b)))


def _stacked(rows: Sequence[Sets | None], shape: Shape) -> Sets | None:
    return None if all(x is None for x in rows) else np.stack([_filled(x, shape) for x in rows])


_RULES: dict[Primitive, Callable[[Node, _Walk], Any]] = {
    VIEW: _view,
    RESHAPE: lambda node, walk: walk.of(node.args[0]).reshape(node.shape),
    UPDATE: _write,
    PUT: _write,
    GATHER: _gather,
    SCATTER: _scatter,
    REDUCE: _reduce,
    MATMUL: _matmul,
    MASKED_MATMUL: _matmul,
    CALL: _call,
    LOOP: _loop,
    RESULT: lambda node, walk: walk.found[node.args[0]][node.attrs],
}
