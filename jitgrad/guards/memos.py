"""Branches that look a differentiated value up in a cache, as `if not np.array_equal(x, self.last_x)` does.

What an earlier call stored is plain data, with no gradient. So such a lookup is made to miss, and the
function computes its result again. `lookups` tells these branches from others that look like them.
A key made of the value's digits cannot be made to miss, and is refused.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator
from typing import NamedTuple

from jitgrad.ir.arithmetic import absolute, equal, less_equal, not_equal, select, stop_gradient, subtract
from jitgrad.ir.graph import substitute
from jitgrad.ir.leaves import constant
from jitgrad.ir.node import Node, Primitive, Source
from jitgrad.ir.reductions import any_of
from jitgrad.ir.views import full
from jitgrad.tracer.provenance import user_source
from jitgrad.tracer.trace import Inconclusive, Trace

_NODES_SEARCHED = 48  # of a test, from its end
_MOST_FORCED = 1000  # tests, beyond which a trial is taken for a loop that its forcing keeps from ending
_RELATIVE, _ABSOLUTE = 1e-5, 1e-8  # the tolerances of `np.allclose`


class Comparison(NamedTuple):
    """A `node` that compares a differentiated value with plain data, or subtracts one from the other."""

    node: Node
    value: Node
    data: Node

    @property
    def matches(self) -> Node:
        gap = absolute(self.value - self.data)
        return ~any_of(~less_equal(gap, _ABSOLUTE + _RELATIVE * absolute(self.value)))

    def result(self, is_match: bool) -> Node:
        """What `node` holds if the two are the same, or are far apart."""
        outcomes: dict[Primitive, tuple[float, float]] = {
            equal: (False, True),
            not_equal: (True, False),
            subtract: (float("inf"), 0.0),
        }
        return full(self.node.shape, outcomes[self.node.op][is_match], self.node.dtype)


class Memos:
    """The part of one trace that watches its branches. `lookups` are the lines known to be such.

    In a trial, `forced` says for each suspected line whether its comparisons match.
    """

    def __init__(self, lookups: set[Source | None]) -> None:
        self.lookups = lookups
        self.suspects: dict[Source | None, list[Comparison]] = {}
        self.forced: dict[Source | None, bool] = {}
        self.searches_records = False  # whether a suspect is in a loop over records, and may match any
        self._forced_tests = 0

    def revise(self, trace: Trace, test: Node) -> Node:
        """The test that the branch at the running line is to take."""
        if not (found := list(_comparisons(trace, test))):
            return test
        line = user_source()
        if line in self.forced:
            return self._force(trace, test, found, self.forced[line])
        if line not in self.lookups:
            self.searches_records |= any(loop.lent for loop in trace.flow.loops)
            self.suspects.setdefault(line, []).extend(found)
            return test
        missing = substitute([test], {x.node: select(x.matches, x.result(False), x.node) for x in found})
        return substitute(missing, {x.value: stop_gradient(x.value) for x in found})[0]  # a hit is no tie

    def _force(self, trace: Trace, test: Node, found: list[Comparison], is_match: bool) -> Node:
        self._forced_tests += 1
        if self._forced_tests > _MOST_FORCED:
            raise Inconclusive
        replaced = {x.data: x.value for x in found if not trace.is_constant(x.data)}
        (forced,) = substitute([test], replaced | {x.node: x.result(is_match) for x in found})
        return constant(trace.peek(forced)) if trace.is_outer(forced) else forced


def _comparisons(trace: Trace, test: Node) -> Iterator[Comparison]:
    pending, seen = collections.deque([test]), {test}
    while pending and len(seen) < _NODES_SEARCHED:
        node = pending.popleft()
        if node.op not in (equal, not_equal, subtract) or node.args[0].dtype.kind != "f":
            pending += [x for x in dict.fromkeys(node.args) if x not in seen]
            seen.update(node.args)
            continue
        varies = [trace.carries_gradient(x) for x in node.args]
        value, data = node.args if varies[0] else node.args[::-1]
        if sum(varies) == 1 and trace.is_outer(value):
            yield Comparison(node, value, data)
