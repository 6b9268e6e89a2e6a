"""Finds the elements of padded arrays that nothing needs, so that no kernel computes them."""

from __future__ import annotations

import math
from collections.abc import Container, Iterator, Sequence

from jitgrad.ir.arithmetic import is_all, select
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.extents import same, typical
from jitgrad.ir.graph import dependents, ordered
from jitgrad.ir.indexing import GATHER, PUT, SCATTER
from jitgrad.ir.leaves import IOTA
from jitgrad.ir.loops.region import LOOP
from jitgrad.ir.node import Node
from jitgrad.ir.ranges import Tests, all_of, both, conjuncts, either, gap_of, is_range_test, support
from jitgrad.ir.reductions import REDUCE, identity
from jitgrad.ir.views import VIEW, Walk, base_of, full, keep_axes, positions, spread, update, varying_axes
from jitgrad.schedule.anchors import RECOMPUTED_TERMS, folded_terms

_SHORTEST_GUESS = 128  # elements of a range


class Padding:
    """The masks of a block's work. Where one is false, its node may hold anything.

    `needed[node]` has the node's shape, and `effective[node]` that of what a fold or a write takes.
    The block runs `steps` times, and reads arrays or their rows through the binders in `data`.
    """

    def __init__(
        self,
        order: Sequence[Node],
        roots: Container[Node],
        overwritten: Sequence[Node],
        data: Container[Node] = (),
        steps: int = 1,
    ) -> None:
        self._data, self._steps = data, steps
        self.needed: dict[Node, Node] = {}
        self.effective: dict[Node, Node] = {}
        feeding = set(ordered(x for x in order if x.makeup & IOTA.bit and is_range_test(x)))
        feeding |= set(ordered(x.args[0] for x in order if x.op is LOOP and x.args[0].args))
        if not feeding:
            return
        # A test is evaluated beside the work that it guards, so all that it reads must be there by then.
        self._position, stale = {x: n for n, x in enumerate(order)}, dependents(order, overwritten)
        self._ready: dict[Node, int] = {}
        for position, node in enumerate(order):
            is_light = not node.args or node.op in (VIEW, GATHER) or isinstance(node.op, Elementwise)
            ready = max(map(self._ready.__getitem__, node.args), default=-1) if is_light else position
            self._ready[node] = len(order) if node in stale else ready
        needs: dict[Node, Tests] = {}
        for node in reversed(order):
            tests = () if node in roots or node in feeding else self._usable(needs.get(node, ()), node)
            if tests:
                self.needed[node] = all_of(tests, node)
            for operand, wanted in self._wants(node, tests):
                needs[operand] = either(needs.get(operand, wanted), wanted)
        for node in ordered([*self.needed.values(), *self.effective.values()], feeding):
            self.needed.pop(node, None)  # it happens to be a part of a mask

    @property
    def masks(self) -> dict[Node, list[Node]]:
        both_kinds = self.needed, self.effective
        return {x: [masks[x] for masks in both_kinds if x in masks] for x in self.needed | self.effective}

    def share(self, mask: Node) -> float:
        """A guess at how much of a mask is true: ranges that the data give divide up their axis."""
        found: dict[int, float] = {}
        for test in conjuncts(mask):
            if is_range_test(test) and any(x in self._data or x.op is GATHER for x in ordered([test])):
                axis, *_ = gap_of(test).even_axes
                extent = typical(test.shape[axis])
                ranges = self._steps * typical(base_of(test).size) / extent
                found[axis] = min(max(1 / ranges, _SHORTEST_GUESS / extent), 1)
        return math.prod(found.values())

    def _usable(self, tests: Tests, node: Node) -> Tests:
        def ready(x: Node) -> int:
            return self._ready[x] if x in self._ready else max(map(ready, x.args), default=-1)

        return tuple(test for test in tests if ready(test) < self._position[node])

    def _wants(self, node: Node, tests: Tests) -> Iterator[tuple[Node, Tests]]:
        op, args = node.op, node.args
        if op is select:
            yield from [(args[0], tests), (args[1], both(tests, support(args[0])))]
            yield args[2], both(tests, support(args[0], True))
        elif isinstance(op, Elementwise):
            yield from ((x, tests) for x in args)
        elif op is GATHER:
            yield from [(args[0], ()), *((x, tests) for x in args[1:])]
        elif op is VIEW:
            yield args[0], tuple(test for x in tests if (test := _behind(node, x)) is not None)
        elif op in (REDUCE, SCATTER, PUT):
            taken = args[op is PUT :]
            if effective := self._usable(_taken_where(node, tests), node):
                self.effective[node] = all_of(effective, taken[0])
            # A short fold may be unrolled into its readers, and then takes its blank terms too.
            may_unroll = op is REDUCE and folded_terms(node) <= RECOMPUTED_TERMS
            tests = either(effective, _unfolded(node, tests)) if may_unroll else effective
            yield from [*((x, ()) for x in args[: op is PUT]), *((x, tests) for x in taken)]
        elif op is LOOP:
            count, carries, sliced, invariants = node.attrs.split(args)
            yield from ((x, ()) for x in (count, *carries, *invariants))
            yield from (
                (x, () if is_all(count, x.shape[0]) else support(positions(x.shape, 0) < count))
                for x in sliced
            )
        else:
            yield from ((x, ()) for x in args)


def _unfolded(fold: Node, tests: Tests) -> Tests:
    """Tests of a fold's result, as tests of its terms."""
    kept = [axis for axis in range(fold.args[0].ndim) if axis not in fold.attrs[1]]
    return tuple(spread(test, kept, fold.args[0].shape) for test in tests)


def _taken_where(node: Node, needed: Tests) -> Tests:
    if node.op is REDUCE:
        return both(_unfolded(node, needed), support(node.args[0], identity(node.attrs[0], node.dtype)))
    tests = support(node.args[0], identity(node.attrs, node.dtype)) if node.op is SCATTER else ()
    for index in node.args[1 + (node.op is PUT) :]:
        tests = both(tests, support(index, -1))
    return tests


def _behind(view: Node, test: Node) -> Node | None:
    """A test of what a view shows as one of its base, if the view shows all of that."""
    base, kept = view.args[0], sorted(varying_axes(view))
    core = keep_axes(test, kept)
    if not same(core.size, base.size) or not varying_axes(test).issubset(kept):
        return None
    window = [w if w.axis is None else Walk(kept.index(w.axis), w.start, w.step) for w in view.attrs]
    return update(full(base.shape, False, test.dtype), core, window)
