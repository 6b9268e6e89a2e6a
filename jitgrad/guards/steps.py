"""Calls that are not known to be pure. The prologue makes each again on every replay, as one *step*.

A guard may fail after a step has had its effect. So a call keeps a log of its steps, from which the next
variant, or the trace that follows, takes their results.
"""

from __future__ import annotations

import os
import types
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jitgrad.guards.overlap import view_through
from jitgrad.guards.prologue import Ref
from jitgrad.guards.reach import Reach
from jitgrad.guards.reads import Guards
from jitgrad.guards.side_effects import has_writes
from jitgrad.ir.graph import ordered
from jitgrad.tracer.array import Kind, Tracer
from jitgrad.tracer.containers import is_among, nested_leaves
from jitgrad.tracer.kinds import is_array, is_atom, is_bound_method, is_library_constant, is_user_class
from jitgrad.tracer.trace import Retrace, stop_if_abandoned

_LASTING = (type, types.ModuleType, types.FunctionType, os.stat_result)
_MOST_LATE_STEPS = 256  # since each searches all the decisions before it


class Inexpressible(Exception):
    """A replay has no way to come by an operand."""


class Operands(NamedTuple):
    """Writes the operands of a call as the prologue knows them. It may reuse the objects in `constants`."""

    guards: Guards
    constants: Sequence[object] = ()

    def call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> str:
        """The function, its arguments and its keywords."""
        return ", ".join(map(self._expression, (function, tuple(args), kwargs)))

    def _expression(self, value: Any) -> str:
        guards, prologue = self.guards, self.guards.prologue
        if isinstance(value, Tracer):
            entry = guards.input_behind(value)
            if entry is not None and not entry.is_written:
                lenses = value.lenses and prologue.constant(value.lenses)
                return prologue.call(view_through, entry.ref.name, lenses) if lenses else entry.ref.name
            plain = value.kind.plain(np.array(guards.trace.concrete(value.node)))
            return prologue.constant(plain) + (".copy()" if value.kind is Kind.ARRAY else "")
        if type(value) in (tuple, list):
            items = "".join(f"{self._expression(x)}, " for x in value)
            return f"({items})" if type(value) is tuple else f"[{items}]"
        if type(value) is dict:
            pairs = (f"{self._expression(key)}: {self._expression(x)}" for key, x in value.items())
            return "{" + ", ".join(pairs) + "}"
        if (external := guards.externals.get(id(value))) is not None:
            return external.ref.name
        if is_bound_method(value):
            name = prologue.constant(value.__name__)
            return prologue.call(getattr, self._expression(value.__self__), name)
        if is_atom(value) or is_library_constant(value) or is_among(value, self.constants):
            return prologue.constant(value)
        raise Inexpressible


def _has_been_used(guards: Guards, reach: Reach) -> bool:
    """Whether the trace has read something that the step may change, which a later trace would misread."""
    has_arrays = any(
        id(x) in guards.externals or id(getattr(x, "base", None)) in guards.externals for x in reach.arrays
    )
    return has_arrays or any(x.reads or x.shadow is not None for x in reach.externals)


def _is_waiting(guards: Guards) -> bool:
    """Whether the result of a step has decided something, as the clock does in a loop with a time limit."""
    results = {x.binder for x in guards.inputs if x.ref.name in guards.step_names}
    return not results.isdisjoint(ordered(x.check.failed for x in guards.trace.decisions))


def can_repeat(guards: Guards, reach: Reach, only_asks: bool) -> bool:
    """Whether the prologue can know that the call gets here, with nothing held back on the way.

    That does not matter for a step that `only_asks` about the process, unless the call is waiting on one.
    """
    trace = guards.trace
    if trace.unreplayable or trace.rules or trace.is_trial or trace.flow.path or trace.flow.is_read_only:
        return False
    if only_asks:
        return not trace.decisions or (guards.step_count < _MOST_LATE_STEPS and not _is_waiting(guards))
    if trace.decisions or guards.draws or reach.has_code or has_writes(guards):
        return False
    if _has_been_used(guards, reach):
        return False
    if guards.has_read_files:  # the step may change one, which a trace after a miss would then misread
        trace.flow.history.caution["files"] = 1
        raise Retrace([])
    return True


def begin_step(guards: Guards, key: Hashable, operands: str) -> Ref:
    """Add a step to the prologue, after the guards on all that led to it, and name its result."""
    stop_if_abandoned()
    prologue = guards.prologue
    for entry in guards.inputs:
        if is_array(entry.value):  # else the program would check these, too late
            prologue.require_type(entry.ref, entry.value)
            prologue.require(
                "({0}.shape, {0}.dtype) == {1}", entry.ref, (entry.value.shape, entry.value.dtype)
            )
    guards.require_pinned()
    guards.step_count += 1
    ref = Ref(prologue.variable(None), ("step", guards.step_count), is_argument=True)
    guards.step_names.add(ref.name)
    prologue.lines.append(f"{ref.name} = log.run({prologue.constant(key)}, {operands})")
    return ref


def is_data(result: object) -> bool:
    """Whether guards can stand for it, as they cannot for a new object of a library's in each call."""
    return all(
        is_atom(x) or is_array(x) or is_user_class(type(x)) or isinstance(x, _LASTING)
        for x in nested_leaves(result)
    )
