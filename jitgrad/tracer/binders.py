"""The binders of one trace: what each stands for, which carry a gradient, and their values in this call."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jitgrad.ir.arithmetic import stop_gradient
from jitgrad.ir.extents import Extent, settled
from jitgrad.ir.graph import ordered, rewrite
from jitgrad.ir.leaves import EXTENT, VARIABLE, variable
from jitgrad.ir.lengths import Lengths
from jitgrad.ir.node import (
    Node,
)
from jitgrad.ir.routines.host import on_host
from jitgrad.tracer.evaluation import compute
from jitgrad.tracer.flow import Inert


class Binders(Inert):
    def __init__(self) -> None:
        self.inputs: dict[Node, Any] = {}  # each binder of the graph, and its value in this call
        self.levels = 0  # how many derivatives are being taken
        self._values: dict[Node, Any] = {}
        self._varies: dict[Node, bool] = {}
        self._open: dict[Node, Node] = {}  # binders of running transformations, and what they stand for
        self._closed: dict[Node, Node] = {}

    def new_input(self, value: Any, shape: Sequence[int], dtype: Any) -> Node:
        binder = variable(shape, dtype)
        self.inputs[binder] = value
        return binder

    @contextmanager
    def fresh_binders(self, nodes: Sequence[Node], is_level: bool = True) -> Iterator[list[Node]]:
        """Binders that stand for `nodes` in a nested transformation. Afterwards, `resolve` removes them."""
        binders = [variable(node.shape, node.dtype) for node in nodes]
        self._open.update(zip(binders, nodes, strict=True))
        self.levels += is_level
        try:
            yield binders
        finally:
            self.levels -= is_level
            self._closed.update({binder: self._open.pop(binder) for binder in binders})

    def resolve(self, nodes: Sequence[Node], keeping: Container[Node] = ()) -> list[Node]:
        """`nodes` without the binders of transformations that have ended, but for those it is `keeping`."""
        settled(x.size for x in nodes if x.moves)
        closed = {x: y for x, y in self._closed.items() if x not in keeping} if keeping else self._closed
        return rewrite(nodes, closed.get) if closed else list(nodes)

    def expose(self, nodes: Sequence[Node]) -> list[Node]:
        """`nodes` without the binders of any transformation."""
        return rewrite(nodes, (self._closed | self._open).get)

    def carries_gradient(self, node: Node) -> bool:
        """Whether a running transformation could send a gradient through `node`."""
        pending, seen = [node] if self._open else [], set()
        while pending:
            node = pending.pop()
            if node in self._open:
                return True
            is_discrete = node.dtype.kind not in "fc" and not node.op.several_results
            if node in seen or node.op is stop_gradient or is_discrete:
                continue
            seen.add(node)
            if node in self._closed:
                pending.append(self._closed[node])
            partials = getattr(node.op, "partials", node.args)
            pending += [x for x, rule in zip(node.args, partials, strict=True) if rule is not None]
        return False

    def was_differentiated(self, node: Node) -> bool:
        """Whether `node` was computed from the binders of a transformation that has ended."""
        return not self._closed.keys().isdisjoint(ordered([node]))

    def is_constant(self, node: Node) -> bool:
        """Whether `node` depends on no binder and no length."""
        for part in ordered([node], self._varies):
            is_open = part.op in (VARIABLE, EXTENT) or type(part.size) is Extent
            self._varies[part] = is_open or any(self._varies[x] for x in part.args)
        return not self._varies[node]

    def is_known(self, node: Node) -> bool:
        """Whether `node` depends on no loop's binder, so that it has one value in this call."""
        pending = [node]
        while pending:
            for binder in ordered([pending.pop()], self._values):
                if binder.moves:
                    return False
                if binder.op is VARIABLE and binder not in self.inputs:
                    if (meaning := self._open.get(binder) or self._closed.get(binder)) is None:
                        return False
                    pending.append(meaning)
        return True

    def _evaluate(self, node: Node, lengths: Lengths) -> NDArray[Any]:
        pending = [node]
        while pending:
            waiting = []
            for binder in ordered(pending[-1:], self._values):
                if binder in self.inputs:
                    self._values[binder] = np.asarray(on_host(self.inputs[binder]), binder.dtype)
                elif binder.op is VARIABLE:
                    meaning = self._open.get(binder) or self._closed[binder]
                    if meaning in self._values:
                        self._values[binder] = self._values[meaning]
                    else:
                        waiting.append(meaning)
            if waiting:
                pending += waiting
            else:
                compute(pending.pop(), self._values, lengths)
        return self._values[node]
