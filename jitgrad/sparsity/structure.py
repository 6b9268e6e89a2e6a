"""What is known of indices and masks while a pattern is found. It never depends on the point."""

from __future__ import annotations

import enum
from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from jitgrad.ir.arithmetic import bitwise_and, bitwise_or, invert
from jitgrad.ir.graph import ordered
from jitgrad.ir.indexing import GATHER, PUT, SCATTER
from jitgrad.ir.interpreter import evaluate
from jitgrad.ir.leaves import VARIABLE
from jitgrad.ir.node import BOOL, Node
from jitgrad.ir.reductions import REDUCE
from jitgrad.ir.views import RESHAPE, UPDATE, VIEW, base_of, uniform_value, varying_axes

Mask = NDArray[np.bool]

# More true operands never make fewer true results.
_MONOTONE = (bitwise_and, bitwise_or, VIEW, RESHAPE, UPDATE, REDUCE, GATHER, SCATTER, PUT)


class Values(Protocol):
    """The values of nodes in the call that is being traced."""

    def is_outer(self, node: Node) -> bool:
        """Whether it has just one."""

    def concrete(self, node: Node) -> NDArray[Any]:
        """With a guard."""

    def peek(self, node: Node) -> NDArray[Any]:
        """With none."""


class Origin(enum.IntEnum):
    """What a node is computed from, at most."""

    CONSTANTS = 0
    INTEGERS = 1
    DATA = 2
    POINT = 3  # the arguments that are differentiated, or a direction


class Bounds(NamedTuple):
    """Where a mask is true at every point, and where at some."""

    surely: Mask
    possibly: Mask


class Structure:
    """Indices are followed under a guard, unless they depend on the point. Conditions on data are not."""

    def __init__(self, values: Values, point: Iterable[Node]) -> None:
        self.values, self.origins = values, dict.fromkeys(point, Origin.POINT)
        self._guarded: set[Node] = set()
        self._bounds: dict[Node, Bounds] = {}

    def origin(self, node: Node) -> Origin:
        for x in ordered([node], self.origins):
            if x.op is VARIABLE:
                self.origins[x] = Origin.INTEGERS if x.dtype.kind in "iu" else Origin.DATA
            else:
                self.origins[x] = max(map(self.origins.__getitem__, x.args), default=Origin.CONSTANTS)
        return self.origins[node]

    def value(self, node: Node) -> NDArray[Any] | None:
        """The value of an index, if it is the same at every point."""
        base = base_of(node)
        if self.origin(base) is Origin.POINT or (found := self._value(base)) is None:
            return None
        return evaluate([node], {base: found})[0]

    def _value(self, node: Node) -> NDArray[Any] | None:
        if not self.values.is_outer(node):
            return None
        if self.origin(node) is Origin.DATA:
            return self.values.concrete(node)
        for binder in binders_of(node):  # one guard on an index array serves all that is made of it
            self.values.concrete(binder)
            self._guarded.add(binder)
        return self.values.peek(node)

    def nonzeros(self, factor: Node) -> Mask | None:
        """Where a factor is not zero, if it is a constant array that mostly is."""
        if not varying_axes(factor) or self.origin(factor) is not Origin.CONSTANTS:
            return None
        found = self.value(factor)
        if found is None or 2 * np.count_nonzero(found) > found.size:
            return None
        return found != 0

    def bounds(self, mask: Node) -> Bounds:
        for node in ordered([mask], _Settled(self._bounds)):
            self._bounds[node] = self._bound(node)
        return self._bounds[mask]

    def _bound(self, node: Node) -> Bounds:
        if node.op is invert:
            surely, possibly = self._bounds[node.args[0]]
            return Bounds(~possibly, ~surely)
        if node.op in _MONOTONE:
            known = [self._bounds[x] if x.dtype == BOOL else (self.value(x),) * 2 for x in node.args]
            if all(low is not None for low, _ in known):
                return Bounds(
                    *(np.asarray(node.op.evaluate(node, *side)) for side in zip(*known, strict=True))
                )
        elif self._is_structural(node) and (found := self.value(node)) is not None:
            return Bounds(found, found)
        return Bounds(np.broadcast_to(False, node.shape), np.broadcast_to(True, node.shape))

    def _is_structural(self, test: Node) -> bool:
        """Integers count only where they serve as indices: elsewhere, or by a comparison with positions."""
        if self.origin(test) is not Origin.INTEGERS:
            return self.origin(test) is Origin.CONSTANTS
        has_positions = any(
            uniform_value(x) is None and self.origin(x) is Origin.CONSTANTS for x in test.args
        )
        return has_positions or self._are_indices(binders_of(test))

    def _are_indices(self, binders: Iterable[Node]) -> bool:
        return self._guarded.issuperset(binders)


class _Settled:
    """The nodes that need no bounds, or have them."""

    def __init__(self, bounds: dict[Node, Bounds]) -> None:
        self._bounds = bounds

    def __contains__(self, node: object) -> bool:
        assert isinstance(node, Node)
        return node in self._bounds or node.dtype != BOOL or node.op.several_results


def binders_of(node: Node) -> list[Node]:
    return [x for x in ordered([node]) if x.op is VARIABLE]
