"""All that untraced code could get at from its operands, as the trace would have it be."""

from __future__ import annotations

import array
import contextvars
import ctypes
import functools
import gc
import mmap
import operator
import types
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from jitgrad.guards.draws import NUMPY_GLOBAL, PYTHON_GLOBAL, is_generator, stream_of
from jitgrad.guards.externals import External, are_identical
from jitgrad.guards.overlap import overlap
from jitgrad.guards.reads import Guards
from jitgrad.guards.side_effects import has_writes
from jitgrad.tracer.array import Tracer
from jitgrad.tracer.closures import cells_of, is_prepared
from jitgrad.tracer.containers import contents
from jitgrad.tracer.deferred import Deferred
from jitgrad.tracer.flow import Inert
from jitgrad.tracer.instances import (
    container_base,
    has_only_attributes,
    is_plain_instance,
    shallow_state,
    state_of,
)
from jitgrad.tracer.kinds import (
    class_module,
    is_array,
    is_atom,
    is_hooked,
    is_library_constant,
    is_python_class,
    is_user_class,
    is_users_code,
)
from jitgrad.tracer.provenance import is_installed_file, is_own_file

Marks = tuple[list[object], list[object]]  # to be compared by value, and by identity

_NUMBERS = {int, float, str, bool, np.float64}
_BUFFERS = (array.array, bytearray, memoryview, mmap.mmap, ctypes.Array)  # an array may be a view of these
_UNSEEN_STATE = ("io", "queue", "contextvars", "array")  # modules whose objects change unseen
# Code that names one of these may read an attribute that it does not name.
_REFLECTIVE = {"getattr", "vars", "__dict__", "globals", "eval", "exec", "attrgetter", "asdict", "astuple"}


@functools.lru_cache(maxsize=1024)
def names_in(code: types.CodeType) -> frozenset[str]:
    inner = (names_in(x) if isinstance(x, types.CodeType) else (x,) for x in code.co_consts)
    return frozenset(code.co_names).union(name for names in inner for name in names if type(name) is str)


def _exporter(value: Any) -> object:
    """The object that owns the memory of an array or a view."""
    inner = value.obj if type(value) is memoryview else value.base if isinstance(value, np.ndarray) else None
    return value if inner is None else _exporter(inner)


class Reach:
    """Code finds globals only by name. If `by_name`, the same is taken to hold for the attributes of objects.

    A function that this trace made goes through the hooks, and is looked into only if `into_hooked`.
    The search stops as soon as `until` holds, since a whole registry may lie behind one object.
    """

    def __init__(
        self,
        guards: Guards,
        roots: Iterable[object],
        by_name: bool = False,
        into_hooked: bool = False,
        until: Callable[[Reach], bool] | None = None,
    ) -> None:
        self.tracers: list[Tracer] = []
        self.held_back: list[object] = []  # what the call has written there, and not stored yet
        self.externals: list[External] = []
        self.arrays: list[Any] = []
        self.generators: list[Any] = []
        self.has_definition = False  # a function of the user's, traced or not, or a class
        self.has_code = False  # of the user's own, which would run untraced
        self._guards, self._by_name, self._into_hooked = guards, by_name, into_hooked
        self._names: set[str] = set()
        self._unnamed: list[tuple[dict[str, Any], set[str], bool]] = []  # the entries that no code has named
        self._seen: dict[int, object] = {}
        pending = list(roots)
        while pending:
            while pending:
                if (stored := guards.stored.get(id(value := pending.pop()))) is not None:
                    self.held_back.append(value := stored[1])
                if id(value) not in self._seen and not is_atom(value):
                    self._seen[id(value)] = value
                    pending += self._parts(value)
                    if until is not None and until(self):
                        return
            pending += self._newly_named()
        changed = (x for x in guards.inputs if not x.is_drawn and x.tracer.buffer.node is not x.binder)
        for entry in changed if self.arrays else ():
            if any(overlap(guards.memory_of(entry), x) for x in self.arrays):
                self.held_back.append(entry.tracer)
                self.tracers.append(entry.tracer)

    def __contains__(self, value: object) -> bool:
        return id(value) in self._seen

    @property
    def has_gradient(self) -> bool:
        return any(self._guards.trace.carries_gradient(x.buffer.node) for x in self.tracers)

    @property
    def holds_unstored(self) -> bool:
        """Whether it leads to a tracer other than by a write that the call will make."""
        held = {id(x) for x in Reach(self._guards, self.held_back).tracers}
        return any(id(x) not in held for x in self.tracers)

    def marks(self) -> Marks:
        """What the objects, containers and arrays here hold now, to tell whether code changes them."""
        digests: list[object] = [stream_of(x) for x in (NUMPY_GLOBAL, PYTHON_GLOBAL, *self.generators)]
        digests += [zlib.crc32(x.tobytes()) for x in self.arrays]
        parts: list[object] = []
        for value in self._seen.values():
            cls = type(value)
            if isinstance(value, type | types.ModuleType | types.FunctionType):
                parts += () if is_library_constant(value) else vars(value).values()
            elif hasattr(cls, "__next__") or class_module(cls).lstrip("_") in _UNSEEN_STATE:
                parts.append(object())
            elif is_user_class(cls) or container_base(cls) or is_plain_instance(value):
                parts += shallow_state(value)
            elif cls is types.CellType:
                parts += gc.get_referents(value)
        return digests, parts

    def is_as_marked(self, marks: Marks) -> bool:
        digests, parts = self.marks()
        return digests == marks[0] and are_identical(parts, marks[1])

    def _newly_named(self) -> Iterator[object]:
        is_reflective = not self._names.isdisjoint(_REFLECTIVE)
        for entries, written, is_global in self._unnamed:
            takes_all = (is_reflective or not self._by_name) and not is_global
            for name in [x for x in entries if takes_all or x in self._names or _is_special(x, is_global)]:
                if name in written:
                    self.held_back.append(entries[name])
                yield entries.pop(name)
        self._unnamed = [x for x in self._unnamed if x[0]]

    def _await_names(self, owner: object, entries: dict[str, Any], is_global: bool = False) -> None:
        find, writes = self._guards.externals.get, {}
        for external in filter(None, (find(id(owner)), find(id(getattr(owner, "__dict__", None))))):
            writes.update({key: value for (_, key), value in external.writes.items()})
            if external.is_refilled and external.value is not owner:
                writes.update(external.shadow)
        self._unnamed.append(({**entries, **writes}, set(writes), is_global))

    def _parts(self, value: Any) -> Iterable[object]:
        if isinstance(value, Tracer):
            self.tracers.append(value)
            return ()
        self._guards.require_unchanged(value)
        if isinstance(value, Deferred):
            value.give_up()
        if type(value) is not tuple:
            self._guards.trace.flow.needs_identity(value)
        if isinstance(value, Inert) or is_library_constant(value):
            return ()
        if (original := self._guards.stand_ins.get(id(value))) is not None:
            return [original.value]
        cls, external = type(value), self._guards.externals.get(id(value))
        if cls is types.FunctionType:
            return self._parts_of_function(value)
        if isinstance(value, type | types.ModuleType):
            self.has_definition = True
            if not is_installed_file(getattr(value, "__file__", None) or ""):
                self._await_names(value, dict(vars(value)), is_global=cls is types.ModuleType)
            return [cls, *getattr(value, "__bases__", ())]
        if cls in (types.GeneratorType, types.FrameType):
            frame = value if cls is types.FrameType else value.gi_frame
            if frame is not None and not is_hooked(frame.f_code, frame.f_globals):
                self._enter(frame.f_code, frame.f_globals)
                return list(frame.f_locals.values())
            return ()
        if is_array(value) or isinstance(value, np.ndarray):
            self.arrays.append(value)
            if cls.__dictoffset__:  # a subclass's attributes, such as a mask
                self._await_names(value, state_of(value))
            if value.dtype != object:
                return [cls]
            self.held_back += (written := list(external.writes.values()) if external else [])
            return [*value.flat, *written]
        if cls is np.flatiter or isinstance(value, np.void):
            return [value.base]
        if cls is contextvars.ContextVar or cls is weakref.ref:
            self.externals += [external] if external else []
            return [value() if cls is weakref.ref else value.get(None), *gc.get_referents(value)]
        if isinstance(value, _BUFFERS):
            inputs = (self._guards.memory_of(x) for x in self._guards.inputs if not x.is_drawn)
            self.arrays += [x for x in inputs if _exporter(x) is _exporter(value)]
        if is_generator(value):
            self.generators.append(value)
            return ()
        if external is not None and id(value) not in self._guards.wholly_guarded:
            self.externals.append(external)
        items: list[object] = []
        if external is not None and (cls is types.CellType or container_base(cls)) and external.is_written:
            items = [
                x
                for (setter, _), x in external.writes.items()
                if cls is not dict or setter is operator.setitem
            ]
            items += [*external.appended, *(contents(external.shadow) if external.is_refilled else ())]
            self.held_back += items or [None]
        if is_user_class(cls) or (external is not None and cls.__dictoffset__):
            self._await_names(value, state_of(value))
            if not all(is_user_class(x) or not is_python_class(x) for x in cls.__mro__):
                self._names.update(self._unnamed[-1][0])  # a library's code is not read, and may name any
            compiled = () if has_only_attributes(cls) else gc.get_referents(value)  # items, or hidden fields
            return [cls, *items, *compiled]
        referents = gc.get_referents(value)
        return [
            *items,
            *(() if not self._guards.stored and set(map(type, referents)) <= _NUMBERS else referents),
        ]

    def _parts_of_function(self, function: types.FunctionType) -> Iterable[object]:
        code = function.__code__
        if is_own_file(code.co_filename) and not self._into_hooked:  # a callback, which uses the hooks
            return ()
        if not is_prepared(function):
            self._enter(code, function.__globals__)
            self._await_names(function, vars(function))
        elif self._into_hooked:
            self._enter(code, function.__globals__, runs_untraced=False)
        else:
            return ()
        return [*cells_of(function).values(), function.__defaults__, function.__kwdefaults__]

    def _enter(self, code: types.CodeType, namespace: dict[str, Any], runs_untraced: bool = True) -> None:
        self._names |= names_in(code)
        if not is_installed_file(code.co_filename) and is_users_code(code, namespace):
            self.has_code |= runs_untraced
            self.has_definition = True
            if id(namespace) not in self._seen:
                self._seen[id(namespace)] = namespace
                self._await_names(namespace, namespace, is_global=True)


def _is_special(name: object, is_global: bool) -> bool:
    return not is_global and isinstance(name, str) and name.startswith("__") and name != "__init__"


def written_within(guards: Guards, roots: Iterable[object], by_name: bool = False) -> Reach | None:
    """The reach of `roots`, if this call has written to anything in it."""
    if not has_writes(guards) and not guards.trace.unreplayable:  # which spares the search
        return None
    reach = Reach(guards, roots, by_name)
    return reach if reach.held_back else None
