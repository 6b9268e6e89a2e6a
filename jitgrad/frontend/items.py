"""`owner[key]`, read and written as Python does, on containers that may be outside the trace."""

from __future__ import annotations

import collections
import operator
from typing import Any

import numpy as np

from jitgrad.frontend.access import get_attribute, pass_on, special_method, use
from jitgrad.frontend.control import tables
from jitgrad.frontend.control.lists import assign
from jitgrad.frontend.control.records import Label, Rows, record_at
from jitgrad.frontend.purity import holds_objects
from jitgrad.guards.columns import Unread
from jitgrad.guards.externals import External
from jitgrad.guards.reach import written_within
from jitgrad.guards.reads import current_guards
from jitgrad.guards.side_effects import has_writes
from jitgrad.tracer import dispatch
from jitgrad.tracer.array import Kind, Tracer
from jitgrad.tracer.containers import nested_leaves
from jitgrad.tracer.convert import as_node, asarray, carries_gradient, is_traced, is_traced_array
from jitgrad.tracer.deferred import Deferred, forced
from jitgrad.tracer.kinds import CONTAINERS, MISSING, class_module, is_atom, is_numeric
from jitgrad.tracer.subclasses import class_of
from jitgrad.tracer.trace import Retrace, callee


def _is_plain_key(key: object) -> bool:
    return all(map(is_atom, nested_leaves(key)))


def as_index(key: Any) -> Any:
    """An index of an array, with each of the user's objects in it as the integer that it stands for."""
    if type(key) is tuple:
        return tuple(map(as_index, key))
    if type(key) is slice:
        return slice(*as_index((key.start, key.stop, key.step)))
    is_integer = holds_objects(key) and hasattr(type(key), "__index__") and not hasattr(key, "__len__")
    return callee(operator.index)(key) if is_integer else key


def _picked(owner: External, key: Any, is_table: bool) -> Any:
    """An item of a container from outside. A table gives a new view of its memory each time."""
    guards, step = current_guards(), (repr(key),)
    earlier: Any = owner.reads.get(step) if is_table else None
    if is_traced_array(earlier):
        return earlier[...]
    if isinstance(earlier, np.ndarray | np.void):
        del owner.reads[step]
    expression = f"{owner.ref.name}[{guards.prologue.constant(key)}]"
    return guards.read(owner, step, expression, lambda: owner.value[key])


def _resolved(key: Any, owner: Any) -> Any:
    """A subscript without what is deferred."""
    if type(key) is tuple and any(isinstance(x, Deferred) for x in key):
        return tuple(_resolved(x, owner) for x in key)
    return key.as_index() if type(key) is Rows and isinstance(owner, Tracer) else forced(key)


def get_item(owner: Any, key: Any) -> Any:
    cls, guards = type(owner), current_guards()
    if type(key) is Label:
        return key.looked_up(owner)
    key = _resolved(key, owner)
    if cls is Tracer:
        return owner[as_index(key) if holds_objects(key) else key]
    guards.trace.look_at(key, owner if cls is str else None)
    is_unread = cls is Unread and not owner.is_read
    is_sequence = owner.is_sequence if is_unread else cls in (list, tuple)
    if cls is Rows and type(key) in (int, Tracer):
        return record_at(owner, Tracer(as_node(key), Kind.PYTHON))
    if is_sequence and type(key) is Tracer and not guards.trace.is_outer(key.node):
        return record_at(pass_on(owner), key)
    if isinstance(owner, Deferred):
        is_picked = is_unread and (type(key) is int or not is_sequence)
        return get_item(owner.external.value if is_picked else owner.force(), key)
    if cls is dict and tables.is_lookup(key, owner) and tables.is_lookup(key, use(owner)):
        return tables.value_at(use(owner), key)
    external = guards.externals.get(id(owner))
    if isinstance(owner, dict):
        guards.pin(key)
    if external is not None and external.shadow is None and _is_plain_key(key):
        if cls is dict:
            if (value := guards.read_key(external, key)) is MISSING:
                raise KeyError(key)
            return value
        is_position = cls in (list, tuple) and type(key) is int and -len(owner) <= key < len(owner)
        is_table = cls not in CONTAINERS and class_module(cls).startswith(("pandas", "numpy"))
        if is_table and has_writes(guards) and written_within(guards, [owner]):
            is_table = False
        if (is_position and not external.appended) or is_table:
            return _picked(external, key, is_table)
    if cls is np.ndarray and external is None and is_traced(key):
        return asarray(owner)[key] if is_numeric(owner.dtype) else owner[dispatch.concrete(key)]
    is_builtin = (
        cls in CONTAINERS or cls is tuple or is_atom(owner) or (cls is np.ndarray and owner.dtype == object)
    )
    if is_builtin and cls is not collections.defaultdict and not holds_objects(key):
        return use(owner)[key]
    if (method := special_method(use(owner), "__getitem__")) is not None:
        return method(key)
    if isinstance(owner, type):
        return callee(get_attribute(owner, "__class_getitem__"))(key) if owner is not type else type[key]
    raise TypeError(f"'{class_of(owner).__name__}' object is not subscriptable")


def set_item(owner: Any, key: Any, value: Any) -> None:
    """`owner[key] = value`, or `del owner[key]` if `value` is `MISSING`."""
    cls, guards = type(owner := forced(owner)), current_guards()
    name, rest = ("__delitem__", ()) if value is MISSING else ("__setitem__", (value,))
    external = guards.externals.get(id(owner))
    if isinstance(owner, Tracer) and rest:
        owner[as_index(key) if holds_objects(key) else key] = value
        return
    guards.trace.flow.note_effect(owner)
    guards.trace.look_at(key)
    if cls is dict and external is not None and external.shadow is None and _is_plain_key(key):
        if not rest and guards.read_key(external, key) is MISSING:
            raise KeyError(key)
        guards.write_key(external, key, value)
    elif cls is list and rest and type(key) is Tracer and not guards.trace.is_outer(key.node):
        assign(use(owner), key, value)
    elif cls is np.ndarray and external is None:
        if (original := guards.stand_ins.get(id(owner))) is not None and not is_numeric(owner.dtype):
            _set_in_outside_objects(original, dispatch.concrete(key), value)
        else:
            _set_in_plain_array(owner, dispatch.concrete(key), value)
    elif cls in CONTAINERS and not holds_objects(key):
        guards.pin(key)
        (operator.setitem if rest else operator.delitem)(use(owner), key, *rest)
    elif (method := special_method(use(owner), name)) is not None:
        method(key, *rest)
    else:
        action = "assignment" if rest else "deletion"
        raise TypeError(f"'{class_of(owner).__name__}' object does not support item {action}")


def _set_in_outside_objects(external: External, key: Any, value: Any) -> None:
    """The trace's copy is read-only to all other code, whose writes would be lost."""
    seen, before = external.seen, list(external.seen.flat)
    current_guards().trace.flow.needs_python()
    seen.flags.writeable = external.value.flags.writeable
    try:
        _set_in_plain_array(seen, key, value)
    finally:
        seen.flags.writeable = False
    for index, old in zip(np.ndindex(seen.shape), before, strict=True):
        if seen[index] is not old and (seen.dtype == object or seen[index] != old):
            external.writes[operator.setitem, index] = seen[index]


def _set_in_plain_array(array: Any, key: Any, value: Any) -> None:
    if value is MISSING:
        del array[key]
    elif array.dtype != object:
        guards, whole = current_guards(), array.base if type(array.base) is np.ndarray else array
        may_restart = not (
            guards.history.traces_fields or guards.trace.unreplayable or guards.trace.flow.path
        )
        if whole.dtype.names and may_restart and carries_gradient(value):
            guards.history.traces_fields = True
            raise Retrace([])
        array[key] = dispatch.plain_value(value, "a write into an array that a library's object holds")
    elif (places := np.arange(array.size).reshape(array.shape)[key]).ndim and isinstance(value, Tracer):
        for place, item in zip(places.flat, np.broadcast_to(value, places.shape).ravel(), strict=True):
            array.flat[place] = item.item()
    else:
        array[key] = value
