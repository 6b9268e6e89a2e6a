"""What is known of the indices and masks in a loop's body, step by step."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jitgrad.ir.graph import dependents, ordered
from jitgrad.ir.interpreter import evaluate
from jitgrad.ir.leaves import VARIABLE
from jitgrad.ir.loops.region import Region
from jitgrad.ir.node import INDEX, Node
from jitgrad.sparsity.structure import Origin, Structure


class Steps:
    """Iterates over the positions at which a step may be taken. `structure` is that of the current one."""

    def __init__(self, loop: Node, outer: Structure) -> None:
        region: Region = loop.attrs
        self.outer, self.region = outer, region
        self.binders, self.operands = region.split(region.body.inputs), region.split(loop.args)
        self.operand_of = dict(zip(region.body.inputs, loop.args, strict=True))
        self._next = dict(zip(self.binders.carries, region.body.outputs, strict=False))
        changing = (self.binders.count, *self.binders.carries, *self.binders.slices)
        self.changing = dependents(ordered(region.body.outputs), changing)
        # A branch is a loop of one step or none, and the arm that is not taken belongs to the pattern.
        is_counted = outer.origin(loop.args[0]) <= (
            Origin.INTEGERS if region.length > 1 else Origin.CONSTANTS
        )
        count = outer.value(loop.args[0]) if is_counted else None
        self.are_known = count is not None and not region.exits
        self._count = region.length if count is None else min(int(count), region.length)
        self._counters = self._find_counters() if count is not None or not region.reverse else []
        self.origins = self._origins(self._counters)
        self.matters = False  # whether the step has asked for anything that the next may find changed

    def _origins(self, counters: Iterable[Node]) -> dict[Node, Origin]:
        found = {x: self.outer.origin(operand) for x, operand in self.operand_of.items()}
        found |= dict.fromkeys(self.binders.carries, Origin.POINT) | dict.fromkeys(counters, Origin.INTEGERS)
        return found | {self.binders.count: Origin.CONSTANTS}

    def _find_counters(self) -> list[Node]:
        """The integer carries that are computed from integers alone."""
        found = [x for x in self._next if x.dtype.kind in "iu"]
        found = [x for x in found if self.outer.origin(self.operand_of[x]) <= Origin.INTEGERS]
        while True:
            trial = _Step(self, 0, {}, self._origins(found))
            if (kept := [x for x in found if trial.origin(self._next[x]) <= Origin.INTEGERS]) == found:
                return found
            found = kept

    def __iter__(self) -> Iterator[int]:
        counters = {x: self.outer.value(self.operand_of[x]) for x in self._counters}
        for position in range(self._count)[:: -1 if self.region.reverse else 1]:
            self.structure = _Step(self, position, counters, self.origins)
            yield position
            matters = self.matters
            counters = {x: self.structure.value(self._next[x]) for x in counters}
            self.matters = matters


class _Step(Structure):
    def __init__(
        self,
        steps: Steps,
        position: int,
        counters: dict[Node, NDArray[Any] | None],
        origins: dict[Node, Origin],
    ) -> None:
        super().__init__(steps.outer.values, ())
        self.origins, self._steps, self._position, self._counters = origins, steps, position, counters
        self._known: dict[Node, Any] = {steps.binders.count: np.array(position, INDEX)}

    def _value(self, node: Node) -> NDArray[Any] | None:
        steps = self._steps
        steps.matters |= node in steps.changing
        for binder in (x for x in ordered([node], self._known) if x.op is VARIABLE):
            found = (
                self._counters[binder]
                if binder in self._counters
                else steps.outer.value(steps.operand_of[binder])
            )
            if found is None:
                return None
            self._known[binder] = found[self._position, ...] if binder in steps.binders.slices else found
        return evaluate([node], self._known)[0]

    def _are_indices(self, binders: Iterable[Node]) -> bool:
        return all(
            x in self._known or x in self._counters or self.origin(x) is Origin.CONSTANTS for x in binders
        )
