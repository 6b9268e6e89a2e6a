"""The state that a block of code can reach, kept so that its effects can be listed and undone."""

from __future__ import annotations

import collections
import functools
import gc
import operator
import pickle
import sys
import types
from collections.abc import Iterable
from typing import Any

import numpy as np

from jitgrad.frontend.control.lists import Private
from jitgrad.guards import draws
from jitgrad.guards.externals import External
from jitgrad.guards.reads import current_guards
from jitgrad.ir.node import Node, next_serial
from jitgrad.tracer.array import Tracer
from jitgrad.tracer.closures import cells_of
from jitgrad.tracer.flow import Inert, Wrapper
from jitgrad.tracer.instances import is_plain_instance, state_of
from jitgrad.tracer.kinds import ATOMS, LOCKS, MAPPINGS, class_module, is_user_class
from jitgrad.tracer.storage import Buffer

State = dict[Any, Any]  # what one object holds, by attribute, key or position

UNBOUND: Any = Inert()

_STATELESS = (
    Tracer, Node, Inert, type, types.CodeType, types.ModuleType, types.GenericAlias,
    np.ufunc, type(np.sum), np.finfo, np.iinfo, types.MethodDescriptorType, types.WrapperDescriptorType,
    operator.itemgetter, operator.attrgetter, *ATOMS, *LOCKS,
)  # fmt: skip
_FROZEN_PACKAGES = ("scipy.stats", "scipy.interpolate")


class Opaque(Exception):
    """The code can reach an object, such as an iterator, whose state cannot be put back."""


def read(holder: Any) -> State:
    cls = type(holder)
    if cls is types.CellType:
        try:
            return {0: holder.cell_contents}
        except ValueError:
            return {0: UNBOUND}
    if cls is Buffer:
        return {"node": holder.node, "invalid": holder.invalid}
    if cls in (list, collections.deque):
        return dict(enumerate(holder))
    if cls in MAPPINGS:
        return dict(holder)
    if cls is set:
        return dict.fromkeys(holder)
    if cls is Private:
        return {"items": holder.items}
    if cls is External:
        return {"appended": holder.appended, "shadow": holder.shadow, **holder.writes}
    if isinstance(holder, draws.GENERATORS):
        return {0: sys.intern(pickle.dumps(draws.get_state(holder)).hex())}
    return state_of(holder)


def write(holder: Any, state: State) -> None:
    cls = type(holder)
    if cls is types.CellType:
        holder.cell_contents = state[0]
        if state[0] is UNBOUND:
            del holder.cell_contents
    elif cls in (list, collections.deque):
        holder.clear()
        holder.extend(state.values())
    elif cls in MAPPINGS or cls is set:
        holder.clear()
        holder.update(state)
    elif cls is External:
        holder.writes = dict(state)
        holder.appended, holder.shadow = holder.writes.pop("appended"), holder.writes.pop("shadow")
    elif isinstance(holder, draws.GENERATORS):
        draws.set_state(holder, pickle.loads(bytes.fromhex(state[0])))
    else:
        base: Any = cls if cls is types.SimpleNamespace else object
        for name in read(holder).keys() - state.keys():
            base.__delattr__(holder, name)
        for name, value in state.items():
            base.__setattr__(holder, name, value)


def assign(holder: Any, key: Any, value: Any) -> None:
    write(holder, read(holder) | {key: value})


def is_same(a: State, b: State) -> bool:
    return [*a] == [*b] and all(map(operator.is_, a.values(), b.values()))


def _parts(value: Any) -> Iterable[Any] | None:
    """What an object leads to, if it cannot itself be changed."""
    cls = type(value)
    if cls is types.FunctionType:
        return [value.__defaults__, value.__kwdefaults__, *cells_of(value).values()]
    if cls is types.MethodType:
        return value.__func__, value.__self__
    if cls in (types.BuiltinMethodType, types.MethodWrapperType):
        return [value.__self__]
    if cls is functools.partial:
        return value.func, value.args, value.keywords
    if cls is np.vectorize:
        return [value.pyfunc]
    if issubclass(cls, slice | tuple | Wrapper):
        return gc.get_referents(value)
    if callable(value) and (not is_user_class(cls)) and hasattr(value, "__wrapped__"):
        return [value.__wrapped__]
    if cls.__name__ == "cython_function_or_method" or class_module(cls).startswith(_FROZEN_PACKAGES):
        return ()
    return () if cls is np.ndarray and not value.flags.writeable else None


class Snapshot(Inert):
    """Open it with `with`: arrays are not searched for, but tell the open snapshots when they are written."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self._guards = current_guards()
        self.serial = next_serial()
        self.holders: dict[int, Any] = {}
        self.before: dict[int, State] = {}
        self.fixed: dict[int, list[Any]] = {}  # the parts of the objects that cannot be changed
        self._seen: dict[int, Any] = {}
        self._add([*roots, self._guards.trace.flow.last_draw, *self._guards.externals.values()])

    def __enter__(self) -> Snapshot:
        self._guards.trace.flow.snapshots.append(self)
        return self

    def __exit__(self, *error: object) -> None:
        self._guards.trace.flow.snapshots.remove(self)

    def __contains__(self, value: Any) -> bool:
        return id(value) in self._seen or id(value) in self._guards.externals

    def _add(self, pending: list[Any]) -> None:
        while pending:
            value = pending.pop()
            cls = type(value)
            if issubclass(cls, _STATELESS) or value in self:
                continue
            self._seen[id(value)] = value
            if (parts := _parts(value)) is not None:
                self.fixed[id(value)] = parts = list(parts)
                pending += parts
                continue
            is_container = cls in (types.CellType, list, set, collections.deque, *MAPPINGS)
            if not (is_container or is_plain_instance(value) or draws.is_generator(value)):
                raise Opaque(cls.__name__)
            state = self._keep(value)
            pending += [*state.values(), *(state if cls in MAPPINGS or cls is set else ())]

    def _keep(self, holder: Any) -> State:
        self.holders[id(holder)], self.before[id(holder)] = holder, read(holder)
        return self.before[id(holder)]

    def watch(self, external: External) -> None:
        self._seen.pop(id(external), None)
        try:
            self._add([external])
        except Opaque:
            self._guards.trace.flow.refuse()

    def note(self, buffer: Buffer) -> None:
        if buffer.serial < self.serial and id(buffer) not in self.holders:
            self._keep(buffer)

    def changes(self) -> dict[int, State]:
        """The present state of each holder that has changed."""
        before = self.before
        return {
            key: state
            for key, holder in self.holders.items()
            if not is_same(state := read(holder), before[key])
        }

    def apply(self, changes: dict[int, State]) -> None:
        for key, state in changes.items():
            write(self.holders[key], state)

    def undo(self) -> dict[int, State]:
        """Put everything back, and give what had changed."""
        changes = self.changes()
        self.apply({key: self.before[key] for key in changes})
        return changes
