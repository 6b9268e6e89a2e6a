"""Finds which of the branches that `memos` suspects are lookups in a cache, by trial traces.

A branch is one if, on a miss, the function stores a key and a value that carry gradients, and on a hit it
reads one of those places and leaves it as it is. So is a setter that skips a value equal to the one it holds.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from jitgrad.guards.memos import Comparison
from jitgrad.guards.reads import Guards
from jitgrad.ir.arithmetic import subtract
from jitgrad.ir.graph import ordered
from jitgrad.ir.node import Node, Source
from jitgrad.tracer.containers import contents
from jitgrad.tracer.convert import tracers_in
from jitgrad.tracer.errors import TraceError
from jitgrad.tracer.instances import state_of
from jitgrad.tracer.kinds import CONTAINERS, is_user_class
from jitgrad.tracer.trace import CACHE_LOOKUP, Inconclusive, Trace

# Traces the function with the comparisons on these lines forced to match or not, and keeps no effect.
Trial = Callable[[dict[Source | None, bool]], Guards]


def _writes(guards: Guards) -> Iterator[tuple[Hashable, Any]]:
    """The path of each place outside that the call writes to, and what it puts there."""
    for external in guards.externals.values():
        path = external.ref.path
        for (setter, key), value in external.writes.items():
            yield (path, (key,) if setter is operator.setitem else key), value
        if external.appended or external.is_refilled:
            yield path, external.appended or external.shadow


def _nodes_in(value: Any, guards: Guards) -> Iterator[Node]:
    pending, seen = [value], {}
    while pending:
        if id(value := pending.pop()) in seen or id(value) in guards.externals:
            continue
        seen[id(value)] = value
        if type(value) in CONTAINERS or isinstance(value, tuple):
            pending += contents(value)
        elif is_user_class(type(value)) and not isinstance(value, type):
            pending += state_of(value).values()
        else:
            yield from (x.buffer.node for x in tracers_in(value))


def _stored(guards: Guards) -> dict[Hashable, int]:
    """How many values that were computed from differentiated ones the call leaves in each place."""
    nodes = {path: list(_nodes_in(value, guards)) for path, value in _writes(guards)}
    nodes |= {x.ref.path: [x.tracer.buffer.node] for x in guards.inputs if x.is_written and not x.is_drawn}
    counts = {path: sum(map(guards.trace.was_differentiated, found)) for path, found in nodes.items()}
    return {path: count for path, count in counts.items() if count}


def _is_lookup(hit: Guards, miss: Guards) -> bool:
    stored = _stored(miss)
    left_alone = stored.keys() - _stored(hit).keys()
    if sum(stored.values()) >= 2:
        return not left_alone.isdisjoint(hit.prologue.paths)
    return not left_alone.isdisjoint(_used(hit) - _used(miss))  # the key is itself the value


def _used(guards: Guards) -> set[Hashable]:
    """The paths of the inputs that the differentiated results are computed from."""
    nodes = set(ordered(guards.trace.resolve([x for primal in guards.trace.primals for x in primal.nodes])))
    return {x.ref.path for x in guards.inputs if x.binder in nodes}


def _is_match(trace: Trace, comparison: Comparison) -> bool:
    return trace.is_known(comparison.data) and bool(trace.peek(comparison.matches))


def _refuse_hits(trace: Trace, matched: dict[Source | None, list[Comparison]]) -> None:
    """Where no trial can be made, a test that finds stored data equal to the argument is taken for a hit."""
    for line, comparisons in matched.items():
        if any(x.node.op is not subtract and not trace.is_constant(x.data) for x in comparisons):
            error = TraceError(CACHE_LOOKUP)
            error.source = line
            raise error


def find_lookups(guards: Guards, trial: Trial) -> bool:
    """Try the suspects of a finished trace. If any is a lookup, the trace must be made again."""
    trace, memos = guards.trace, guards.memos
    if not memos.suspects:
        return False
    matched = {line: [x for x in tests if _is_match(trace, x)] for line, tests in memos.suspects.items()}
    if not (any(matched.values()) or memos.searches_records or _stored(guards)):
        return False
    hits = dict.fromkeys(memos.suspects, True)
    try:
        if trace.unreplayable:
            raise Inconclusive
        hit = trial(hits)
        found = {line for line in hits if _is_lookup(hit, trial(hits | {line: False}))}
    except Inconclusive:
        _refuse_hits(trace, matched)
        return False
    memos.lookups.update(found)
    return bool(found)
