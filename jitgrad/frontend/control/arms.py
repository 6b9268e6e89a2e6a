"""A choice between two sets of values: by `select`, but with a real branch around an arm that costs much."""

from __future__ import annotations

from collections.abc import Sequence

from jitgrad.ir.arithmetic import cast, is_all, select
from jitgrad.ir.extents import typical
from jitgrad.ir.graph import Older, ordered
from jitgrad.ir.indexing import PUT
from jitgrad.ir.loops.builder import Loop
from jitgrad.ir.loops.region import LOOP
from jitgrad.ir.node import BOOL, INDEX, Branching, Node, at_source, current_source
from jitgrad.ir.views import RESHAPE, UPDATE, VIEW, full
from jitgrad.tracer.trace import current_trace

_COSTLY = 20_000  # elements computed


def _cost(nodes: Sequence[Node], others: Sequence[Node], since: int) -> int:
    shared = set(ordered(others, Older(since)))
    own = [x for x in ordered(nodes, Older(since)) if x not in shared and x.args]
    if any(x.op is LOOP for x in own):
        return 0  # it takes no steps where its arm is not taken
    return sum(
        max(typical(x.size), typical(x.args[0].size) if x.op.name != "gather" else 0)
        for x in own
        if x.op not in (VIEW, RESHAPE, UPDATE, PUT)
    )


def one_step(taken: Node, nodes: Sequence[Node], since: int) -> list[Node]:
    """`nodes` if `taken`, and else zeros. What is newer than `since` is computed in a region of its own."""
    loop = Loop(cast(taken, INDEX), 1, since=since)
    loop.next.update({loop.carry(full(x.shape, 0, x.dtype)): x for x in nodes})
    return loop.listed()[: len(nodes)]


def _only_if(taken: Node, nodes: Sequence[Node], others: Sequence[Node], since: int | None) -> Sequence[Node]:
    if since is None:
        return nodes
    own = [
        x for x in dict.fromkeys(nodes) if x.serial > since and x.op not in (PUT, UPDATE) and x not in others
    ]
    if _cost(own, others, since) < _COSTLY:
        return nodes
    guarded = dict(zip(own, one_step(taken, own, since), strict=True))
    return [guarded.get(x, x) for x in nodes]


def _select(test: Node, a: Node, b: Node) -> Node:
    if a.dtype == BOOL and not a.shape and a is not b:
        if is_all(a, True) or is_all(b, False):
            return test | b if is_all(a, True) else test & a
        if is_all(a, False) or is_all(b, True):
            return ~test & b if is_all(a, False) else ~test | a
    return select(test, a, b)


def either(test: Node, first: Sequence[Node], second: Sequence[Node], *, since: int | None) -> list[Node]:
    """`first` if `test` holds, and else `second`. Nodes newer than `since` were made in the arms."""
    current_trace().branch_tests.add(test)
    pairs = zip(_only_if(test, first, second, since), _only_if(~test, second, first, since), strict=True)
    with at_source((source := current_source.get()) and Branching(*source)):
        return [_select(test, a, b) for a, b in pairs]
