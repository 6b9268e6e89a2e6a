"""The writes that a trace holds back: which there are, and the guards that make it safe to delay them."""

from __future__ import annotations

import collections
import sys
import types
from collections.abc import Sequence
from typing import Any

from jitgrad.guards import draws
from jitgrad.guards.externals import External, Input
from jitgrad.guards.overlap import are_free_to_write, overlap
from jitgrad.guards.reads import Guards
from jitgrad.tracer.containers import contents
from jitgrad.tracer.convert import tracers_in
from jitgrad.tracer.errors import TraceError
from jitgrad.tracer.instances import is_plain_instance, shallow_state, state_of
from jitgrad.tracer.kinds import CONTAINERS, is_array, is_atom, is_own_class, is_python_class, is_user_class
from jitgrad.tracer.trace import Retrace


def written_arrays(guards: Guards) -> list[Input]:
    return [x for x in guards.inputs if x.is_written and not x.is_drawn]


def has_writes(guards: Guards) -> bool:
    return bool(written_arrays(guards)) or any(x.is_written for x in guards.externals.values())


def made_here(guards: Guards, roots: Sequence[object]) -> dict[int, Any]:
    """The containers and plain objects among `roots`, or within them, that belong to this call."""
    pending: list[Any] = list(roots)
    found: dict[int, Any] = {}
    while pending:
        if type(value := pending.pop()) is tuple:
            pending += value
        elif (
            id(value) not in found
            and not is_atom(value)
            and guards.find(value) is None
            and (type(value) in CONTAINERS or (is_plain_instance(value) and not is_own_class(type(value))))
        ):
            found[id(value)] = value
            pending += contents(value) if type(value) in CONTAINERS else state_of(value).values()
    return found


def effects_so_far(guards: Guards) -> list[object]:
    """All that the call has done to the world outside it, to be compared by identity."""
    effects: list[object] = [*guards.draws, *(x.tracer.buffer.node for x in written_arrays(guards))]
    if guards.trace.unreplayable:  # whose draws are not listed
        reached = (x.value for x in guards.externals.values() if draws.is_generator(x.value))
        generators = dict.fromkeys([draws.NUMPY_GLOBAL, draws.PYTHON_GLOBAL, *reached])
        effects += [sys.intern(draws.stream_of(x).hex()) for x in generators]
    stored: list[object] = []
    for external in guards.externals.values():
        refilled = contents(external.shadow) if external.is_refilled else ()
        stored += [*external.writes.values(), *external.appended, *refilled]
    stored += [x for holder in made_here(guards, stored).values() for x in shallow_state(holder)]
    effects += [*stored, *(x.buffer.node for x in tracers_in(stored))]
    return [*effects, *[None] * (guards.step_count + guards.result_count)]


def require_own_memory(guards: Guards, written: list[Input]) -> None:
    """Make sure, now and on each replay, that no written input shares memory with another input."""
    if not written:
        return
    arrays = [x for x in guards.inputs if is_array(x.value) and not x.is_drawn]
    binders = {x.binder for x in written}
    ranked = [*written, *(x for x in arrays if x.binder not in binders)]
    is_apart = are_free_to_write(len(written), *map(guards.memory_of, ranked))
    for target in () if is_apart else written:
        memory = guards.memory_of(target)
        if sharing := [x for x in arrays if x is not target and overlap(memory, guards.memory_of(x))]:
            paths = {x.ref.path for x in (target, *sharing)}
            if paths <= guards.history.overlapping or guards.trace.unreplayable:
                raise TraceError("the function writes to an array that overlaps another. Pass a copy of one")
            guards.history.overlapping |= paths
            raise Retrace([])
    names = (x.ref.name for x in ranked)
    guards.prologue.require(guards.prologue.call(are_free_to_write, str(len(written)), *names))


def require_records_unwritten(guards: Guards) -> None:
    targets = guards.trace.flow.targets
    objects = [
        x
        for x in (guards.externals.values() if guards.unread else ())
        if x.is_written or id(x.value) in targets or (x.shadow is not None and id(x.shadow) in targets)
    ]
    for records in guards.unread.values():
        records.require_unwritten(written_arrays(guards), objects)


def require_distinct(guards: Guards, changed: list[External]) -> None:
    """Objects that were guarded by type alone must not turn out to be one and the same."""
    groups = collections.defaultdict(list)
    for external in guards.externals.values():
        groups[type(external.value)].append(external.ref.name)
    written_types = {type(external.value) for external in changed}
    for cls, names in groups.items():
        is_mutable = is_python_class(cls) or cls in CONTAINERS or cls is types.CellType
        if len(names) > 1 and (is_user_class(cls) or (is_mutable and cls in written_types)):
            identities = ", ".join(f"id({name})" for name in names)
            guards.prologue.require(f"len({{{identities}}}) == {len(names)}")
