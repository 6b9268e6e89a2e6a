"""Lets untraced code see the true state, and the trace see what that code leaves behind.

It ends the hope of a replay. Before the code runs, the writes so far are made, and the arrays that it may
change are copied. Afterwards the trace forgets what it has read, and takes in what has changed.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jitgrad.guards.epilogue import Epilogue
from jitgrad.guards.externals import External, Input, are_identical
from jitgrad.guards.overlap import overlap
from jitgrad.guards.reads import Guards
from jitgrad.guards.side_effects import has_writes, written_arrays
from jitgrad.ir.routines.host import on_host
from jitgrad.tracer.array import Kind, Tracer
from jitgrad.tracer.containers import contents, nested_leaves
from jitgrad.tracer.convert import is_traced
from jitgrad.tracer.instances import get_plainly, plain_copy, shallow_state, state_of
from jitgrad.tracer.kinds import (
    CONTAINERS,
    MISSING,
    beside,
    class_member,
    is_array,
    is_atom,
    is_numeric,
    is_python_class,
)
from jitgrad.tracer.storage import Buffer


def _bytes_of(array: Any) -> bytes:
    return np.asarray(on_host(array)).tobytes()


def _now_at(external: External, setter: Callable[..., Any], key: Any) -> object:
    if setter is operator.setitem:
        return external.value.get(key, MISSING) if isinstance(external.value, dict) else external.value[key]
    try:
        return (
            vars(external.value).get(key, MISSING)
            if isinstance(external.value, type)
            else _slot(external, key)
        )
    except (AttributeError, ValueError):
        return MISSING


def _slot(external: External, name: str) -> object:
    """No descriptor of a class that is written in Python may run."""
    state, member = state_of(external.value), class_member(type(external.value), name)
    if name in state or is_python_class(type(member)) or type(member) is property:
        return state.get(name, MISSING)
    return get_plainly(external.value, name)


class Barrier:
    """`arrays` are those that the code may change, or `None` if it lets other threads change any."""

    def __init__(self, guards: Guards, reason: str, arrays: Sequence[Any] | None) -> None:
        guards.trace.forbid_replay(reason)
        self._guards, self._reason = guards, reason
        self._inputs: list[Input] = []
        self._arrays: dict[int, Any] | None = {}
        self.open(arrays)

    def open(self, arrays: Sequence[Any] | None) -> None:
        """It can be opened again once it is closed, and then watches these arrays too."""
        guards = self._guards
        self._unsettled: list[tuple[External, tuple[Callable[..., Any], Any], object]] = []
        self._made: list[tuple[object, object]] = []  # each copy of a mutable object, with its state
        self.watch(arrays)
        has_copies = any(type(model) in CONTAINERS for _, model in guards.stored.values())
        if has_writes(guards) or guards.last_effects or has_copies:
            self._commit()
        # The trace reads arrays of objects and text from copies, which nothing brings up to date.
        arrays = [x.value for x in guards.externals.values() if type(x.value) is np.ndarray]
        self._copied = [(x, x.copy()) for x in arrays if not (is_numeric(x.dtype) or x.dtype.names)]

    def watch(self, arrays: Sequence[Any] | None) -> None:
        guards = self._guards
        if arrays is None or self._arrays is None:
            self._arrays = arrays = None
        else:
            self._arrays |= {id(x): x for x in arrays}
            arrays = list(self._arrays.values())
        for entry in guards.inputs:
            if entry.is_drawn or not is_array(entry.value) or entry in self._inputs:
                continue
            memory = guards.memory_of(entry)
            if arrays is None or entry.is_written or any(overlap(memory, x) for x in arrays):
                self._inputs.append(entry)
                if entry.value is memory:
                    entry.value = memory.copy(order="K")
                    guards.trace.rebind(entry.binder, entry.value)

    def _is_final(self, value: object) -> bool:
        """Whether storing it once is enough, because it cannot change."""
        return all(
            x is MISSING
            or is_atom(x)
            or (type(x) is Tracer and x.kind is not Kind.ARRAY)
            or self._guards.find(x) is not None
            for x in (nested_leaves(value) if isinstance(value, tuple) else [value])
        )

    def _commit(self) -> None:
        guards = self._guards
        for external in list(guards.externals.values()):
            if external.appended:
                guards.use(external.value)  # so that the items keep their gradients
        epilogue, written = Epilogue(guards, None, is_last=False), written_arrays(guards)
        values = [np.array(guards.trace.peek(x), order="C") for x in epilogue.outputs]
        model = next((x.value for x in guards.inputs if is_array(x.value) and hasattr(x.value, "get")), None)
        outputs = [x[()] if model is None else beside(model, x) for x in values]
        names = epilogue.run(outputs, np.asarray if model is None else lambda x: x)
        guards.last_effects.clear()
        for name, tracer in epilogue.arrays.items():
            guards.take_as_input(tracer, names[name])
            self.watch([names[name]])
            del epilogue.made[name]
        for name, model in epilogue.made.items():
            self._made.append((names[name], self._state(names[name])))
            if type(model) is not Buffer:
                guards.stored[id(names[name])] = names[name], model
                if model is not names[name]:
                    guards.made[id(model)] = model  # it stays the trace's, should untraced code give it back
        for entry in written:
            entry.stored = entry.tracer.buffer.node
        for external in guards.externals.values():
            for place, value in list(external.writes.items()):
                stored = _now_at(external, *place)
                if self._is_final(value):
                    guards.note_stored(stored, value)
                    del external.writes[place]
                else:
                    self._unsettled.append((external, place, stored))
            if external.is_refilled:
                items, external.stored = contents(external.shadow), contents(plain_copy(external.value))
                if len(external.stored) != len(items):  # the `__hash__` of a key has added to it
                    if is_traced(items):
                        guards.trace.refuse(f"{self._reason}, after writes that change one another")
                    external.stored = [MISSING]  # so that it is read again
                elif type(external.shadow) is not set:
                    for pair in zip(external.stored, items, strict=True):
                        guards.note_stored(*pair)
                external.snapshot = items if all(map(self._is_final, items)) else [MISSING]  # still written

    @staticmethod
    def _state(value: Any) -> object:
        is_numbers = is_array(value) and is_numeric(value.dtype)
        return _bytes_of(value) if is_numbers else list(map(id, shallow_state(value)))

    def close(self) -> None:
        guards = self._guards
        if any(self._state(value) != state for value, state in self._made):
            guards.trace.refuse(
                f"{self._reason}, and that changes an object which this call has made and stored. "
                "Store the object after that step, or make it before the call"
            )
        if any(array.tobytes() != before.tobytes() for array, before in self._copied):
            guards.trace.refuse(
                f"{self._reason}, and that changes an array of objects or text which this call has read. "
                "Use a list in its place"
            )
        for external in guards.stand_ins.values():
            if any(vars(external.value).get(name) is not x for name, x in external.parts.items()):
                guards.trace.refuse(
                    f"{self._reason}, and that changes a {type(external.value).__name__} which this call "
                    "has used. Have it make a new one"
                )
        for external, place, stored in self._unsettled:
            if _now_at(external, *place) is not stored:
                external.writes.pop(place, None)
        for entry in self._inputs:
            self._take_in(entry)
        guards.forget_reads()
        for external in list(guards.externals.values()):
            if external.shadow is not None and not are_identical(
                contents(plain_copy(external.value)), external.stored
            ):
                guards.fill_shadow(external)

    def _take_in(self, entry: Input) -> None:
        guards, memory = self._guards, self._guards.memory_of(entry)
        known = np.asarray(guards.trace.peek(entry.stored), memory.dtype)
        if _bytes_of(memory) != known.tobytes():
            entry.stored = guards.new_drawn_input(memory.copy()).node
            entry.tracer.buffer.write((), entry.stored)
            entry.stored = entry.tracer.buffer.node


def take_in_writes(guards: Guards, reason: str, arrays: Sequence[Any], copies: Sequence[Any]) -> None:
    """A barrier around code that has run already. The program keeps what `arrays` held before: `copies`."""
    changed = [(x, y, x.copy()) for x, y in zip(arrays, copies, strict=False) if x.tobytes() != y.tobytes()]
    for array, before, _ in changed:
        array[...] = before
    try:
        barrier = Barrier(guards, reason, arrays)
    finally:
        for array, _, now in changed:
            array[...] = now
    barrier.close()
