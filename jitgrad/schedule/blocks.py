"""Schedules a block: the graph of a whole program, or of a loop's body."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from jitgrad.ir.extents import typical
from jitgrad.ir.leaves import variable
from jitgrad.ir.library import CALL, result
from jitgrad.ir.node import Node
from jitgrad.schedule.elements import contractible_adjoints
from jitgrad.schedule.fusion import fuse, why_apart
from jitgrad.schedule.lanes import Group
from jitgrad.schedule.memory import Array, allocate
from jitgrad.schedule.nest import Nest, load
from jitgrad.schedule.plan import Item, LibraryCall
from jitgrad.schedule.repeats import RepeatBuilder
from jitgrad.schedule.residence import Constants, Residence
from jitgrad.schedule.staging import make_nests, scalar_nest
from jitgrad.schedule.target import Target
from jitgrad.schedule.tasks import Task, is_tiny
from jitgrad.schedule.tree import Tree

_FEW_COPIES = 64  # of tiny arrays, which need no scheduling

OnNest = Callable[[Nest], None]


@dataclass(frozen=True)
class Blocks:
    target: Target
    constants: Constants
    on_nest: OnNest
    exact: bool = False  # whether something may hang on the last bits of its outputs
    steps: int = 1  # of the loops around it, typically

    def _for_body(self, loop: Node, exact: bool) -> Blocks:
        steps = self.steps * typical(loop.attrs.length)
        return replace(self, target=self.target.inside_loop(), exact=exact, steps=steps)

    def schedule(
        self,
        inputs: Mapping[Node, Array],
        outputs: Sequence[tuple[Node, Array]],
        owned: Container[Node] = (),
        repeats: int = 1,
    ) -> list[Item]:
        """Items that write each output to its array. Their workers will run them `repeats` times in a row."""
        if not outputs:
            return []
        residence = Residence(inputs, outputs, owned, self.constants, self.steps)
        tasks, stages = fuse(residence, self.target, self.exact)
        tolerant = () if self.exact else contractible_adjoints(residence.order)
        items: dict[Tree | Task, Sequence[Item]] = dict.fromkeys(stages, ())
        reasons: dict[Tree, str] = {}
        previous: Group | None = None
        for stage in stages:
            if isinstance(stage, Task):
                node, previous = stage.node, None
                is_call = node.op is CALL
                items[stage] = (
                    self._call(node, residence)
                    if is_call
                    else RepeatBuilder(
                        node, residence, self, self._for_body(node, node not in tolerant)
                    ).items
                )
                continue
            for task in stage.group.row_axes:
                if stage.group.exports(task, residence.required):
                    residence.home(task.node)
            reasons[stage], previous = why_apart(previous, stage.group), stage.group
        # The longest code first, since it is compiled while the rest is made.
        for tree in sorted(reasons, key=lambda tree: -sum(task.cost for task in tree.path)):
            items[tree] = nests = make_nests(
                tree, tasks, residence.homes, residence.required, self.target, repeats
            )
            nests[0].reason = reasons[tree]
            for nest in nests:
                self.on_nest(nest)
        return [item for found in items.values() for item in found]

    def copy(self, pairs: Sequence[tuple[Array, Array]]) -> list[Item]:
        """Items that copy the first array of each pair to the second, which is dense."""
        if 0 < len(pairs) <= _FEW_COPIES and all(x.dtype.kind != "c" and is_tiny(x.shape) for x, _ in pairs):
            values = {load(to, at): load(x, at) for x, to in pairs for at in np.ndindex(x.shape)}
            return [scalar_nest(values, self.target, "straight-line code")] if values else []
        sources = {variable(source.shape, source.dtype): source for source, _ in pairs}
        return self.schedule(sources, [(node, to) for node, (_, to) in zip(sources, pairs, strict=True)])

    def _call(self, node: Node, residence: Residence) -> list[Item]:
        """A library takes fixed addresses, so arrays that move with a loop's position go through copies."""
        operands = [residence.operand(x) for x in node.args]
        results = [residence.home(result(node, index)) for index in range(len(node.attrs.results))]
        fixed = {
            x: allocate(x.shape, x.dtype) for x in (*operands, *results) if not isinstance(x.offset, int)
        }
        given, filled = (tuple(fixed.get(x, x) for x in arrays) for arrays in (operands, results))
        call = LibraryCall(node.attrs, given, filled, node.source)
        before = self.copy([(x, fixed[x]) for x in dict.fromkeys(operands) if x in fixed])
        return [*before, call, *self.copy([(fixed[x], x) for x in results if x in fixed])]
