"""The world outside a trace: arguments, globals, cells and all that they lead to.

Each value read from there is *adopted*. An array becomes a hidden input, and everything else leaves a
guard in the prologue. Writes are held back, for the epilogue to make once the program has run.

A list, dict or set stays the real object while the code only picks items from it or appends to it. Put
to any other use, it is replaced by a *shadow*: a copy whose items are adopted.
"""

from __future__ import annotations

import collections
import copy
import decimal
import functools
import operator
import types
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from typing import Any

import numpy as np

from jitgrad.guards import overlap
from jitgrad.guards.columns import Unread, holds_records
from jitgrad.guards.dlpack import is_foreign_array, shared_array
from jitgrad.guards.externals import External
from jitgrad.guards.ledger import Ledger
from jitgrad.guards.packing import first_number, packed, unpacked
from jitgrad.guards.prologue import Ref, same_value
from jitgrad.tracer.array import Kind, Tracer
from jitgrad.tracer.containers import contents, nested_leaves
from jitgrad.tracer.deferred import Deferred, forced
from jitgrad.tracer.errors import TraceError, raised_at
from jitgrad.tracer.instances import (
    VIEWS,
    compiled_base,
    container_base,
    dict_of,
    has_only_attributes,
    plain_copy,
    refill,
    viewed,
)
from jitgrad.tracer.kinds import (
    ATOMS,
    CONTAINERS,
    LARGEST_INTEGER,
    MISSING,
    class_member,
    class_module,
    is_array,
    is_atom,
    is_bound_method,
    is_library_constant,
    is_numeric,
    is_numerical_class,
    is_own_class,
    is_python_class,
    is_user_class,
    is_user_function,
)
from jitgrad.tracer.registry import load_plug_ins, stand_in_builder
from jitgrad.tracer.stand_in import StandIn
from jitgrad.tracer.subclasses import Subclassed
from jitgrad.tracer.trace import current_trace

active_guards: ContextVar[Guards] = ContextVar("active_outside")

_LONG_CONTAINER = 64


def current_guards() -> Guards:
    current_trace()
    return active_guards.get()


def _same_atoms(container: Any, atoms: list[Any]) -> bool:
    items = contents(container)
    return len(items) == len(atoms) and (
        all(map(operator.is_, items, atoms)) or all(map(same_value, items, atoms))
    )


def _same_array(array: Any, before: Any) -> bool:
    return type(array) is type(before) and array.dtype == before.dtype and np.array_equal(array, before)


def _put(mapping: dict[Any, Any], key: Hashable, value: object) -> None:
    if value is MISSING:
        mapping.pop(key, None)
    else:
        mapping[key] = value


class Guards(Ledger):
    def adopt(self, ref: Ref, value: Any) -> Any:
        """What the user's code sees for the value that `ref` names."""
        prologue = self.prologue
        if isinstance(value, Tracer):
            if value.buffer.trace is not self.trace:
                raise TraceError(
                    "this value is a traced array left over from another call. Return it instead"
                )
            return value
        if (known := self.externals.get(id(value))) is not None:
            if known.ref.name != ref.name:
                prologue.require(f"{ref.name} is {known.ref.name}")
            return known.seen
        if id(value) in self.made or id(value) in self.stand_ins:
            return value
        if id(value) in self.stored:
            return self.stored[id(value)][1]
        if is_array(value):
            return self.register(ref, value, self._adopt_array(ref, value)).seen
        if is_foreign_array(value):
            array = shared_array(value)
            seen = self.adopt(prologue.derive(shared_array, ref, array), array)
            return self.register(ref, value, seen).seen
        if is_atom(value):
            return self._adopt_atom(ref, value)
        if isinstance(value, ATOMS) and not isinstance(value, frozenset | np.void):  # as an enum's member
            prologue.require_identity(ref, value)
            return value
        if type(value) is tuple and self._may_defer(ref, value):
            external = self.register(ref, value, value)
            external.seen = self._deferred(external, functools.cache(lambda: self._adopt_frozen(ref, value)))
            return external.seen
        if isinstance(value, tuple | slice | frozenset):
            return self._adopt_frozen(ref, value)
        if type(value) in VIEWS and (mapping := viewed(value)) is not None:
            prologue.require_type(ref, value)
            seen = VIEWS[type(value)](self.use(self.adopt(prologue.derive(viewed, ref, mapping), mapping)))
            return self.register(ref, value, seen).seen
        if type(value) is types.MethodType:
            return self._adopt_method(ref, value)
        if class_member(type(value), "__call__") is functools.partial.__call__:
            return self.register(ref, value, self._adopt_partial(ref, value)).seen
        if is_bound_method(value):
            prologue.require("{}.__name__ == {}", ref, value.__name__)
            method = getattr(self.use(self._adopt_attribute(ref, value, "__self__")), value.__name__)
            return self.register(ref, value, method).seen if is_atom(value.__self__) else method
        return self._adopt_object(ref, value)

    def adopt_result(self, value: object) -> Any:
        """What untraced code has given, in a trace that will not be replayed."""
        self.result_count += 1
        ref = Ref(self.prologue.variable(value), ("result", self.result_count), is_argument=True)
        return self.use(self.adopt(ref, value))

    def _adopt_attribute(self, ref: Ref, owner: Any, name: str) -> Any:
        value = getattr(owner, name)
        return self.adopt(self.prologue.read_attribute(ref, name, value), value)

    def _adopt_array(self, ref: Ref, value: Any) -> Any:
        if not is_numeric(value.dtype):
            if value.dtype == object and not all(map(is_atom, value.flat)):
                return self._adopt_objects(ref, value)
            if value.dtype.names:
                self.prologue.require_type(ref, value)  # its fields are adopted as they are read
                return value
            frozen = np.array(value)
            frozen.flags.writeable = False
            self.prologue.require("{}({}, {})", _same_array, ref, np.array(value))
            return frozen
        if ref.path in self.history.overlapping and (view := self._as_view(ref, value)) is not None:
            return view
        stored = (x for x in self.inputs if x.stored is not x.binder) if self.trace.unreplayable else ()
        for entry in stored:
            if self.trace.carries_gradient(entry.stored) and overlap.overlap(self.memory_of(entry), value):
                self.trace.refuse(
                    "this array shares memory with one that was given a value with a gradient before "
                    "untraced code ran. Keep that array in a variable, and read the value from there"
                )
        is_read_only = isinstance(value, np.ndarray) and not value.flags.writeable
        if value.ndim == 0 or is_read_only:
            self.prologue.require_type(ref, value)
        if is_read_only:  # the function may catch the error of a write
            self.prologue.require("not {}.flags.writeable", ref)
        return self.new_input(ref, value, Kind.ARRAY)

    def _as_view(self, ref: Ref, array: Any) -> Tracer | None:
        """`array` as a view of the input that owns its memory, or `None` if it is that owner."""
        owner, prologue = overlap.owner_of(array), self.prologue
        if owner is array or owner.dtype != array.dtype or not owner.flags.c_contiguous:
            return None
        whole = self.adopt(prologue.derive(overlap.owner_of, ref, owner), owner)
        prologue.require("{}({}) == {}", overlap.placement_of, ref, overlap.placement_of(array))
        return overlap.view_at(whole, array)

    def _adopt_objects(self, ref: Ref, array: Any) -> Any:
        self.prologue.require_type(ref, array)
        self.prologue.require(f"{ref.name}.shape == {array.shape} and {ref.name}.dtype == object")
        items = list(array.flat)
        refs = self.prologue.unpack(ref, f"{ref.name}.flat", items)
        seen = np.fromiter(map(self.use, map(self.adopt, refs, items)), object).reshape(array.shape)
        seen.flags.writeable = False
        return seen

    def refuse_write_to_copy(self, error: BaseException | None) -> None:
        """Arrays that hold no numbers are read from copies, which are read-only though they are not."""
        if type(error) is ValueError and "read-only" in str(error):
            copied = (x.value for x in self.stand_ins.values() if type(x.seen) is np.ndarray)
            if any(x.flags.writeable for x in copied):
                self.trace.flow.needs_python()
                self.trace.refusal = refusal = TraceError(
                    "cannot trace this write to an array of text, dates or objects from outside the "
                    "function. Assign to its elements by index, or change a copy"
                )
                refusal.source = raised_at(error)
                raise refusal from error

    def guard_state(self, value: Any) -> None:
        """Guard the attributes of a library object from outside, which a traced version reads directly."""
        if (external := self.externals.get(id(value))) is None:
            return
        for name, item in getattr(value, "__dict__", {}).items():
            ref = self.prologue.read_attribute(external.ref, name, item)
            if isinstance(item, np.ndarray):
                self.prologue.require("{}({}, {})", _same_array, ref, item.copy())
            elif isinstance(item, ATOMS):
                self.prologue.require_value(ref, item)
            elif not isinstance(item, types.MethodType):
                self.prologue.require_identity(ref, item)

    def _adopt_atom(self, ref: Ref, value: Any) -> Any:
        is_python = type(value) in (float, complex) or (type(value) is int and abs(value) < LARGEST_INTEGER)
        if is_python or (isinstance(value, np.number) and is_numeric(value.dtype)):
            history = self.history
            if ref.path not in history.varying:
                first = history.numbers.setdefault(ref.path, value)
                if not same_value(first, value):
                    history.varying |= {ref.path}
            is_free = ref.is_argument or self.trace.is_trial  # a trial must see where each float goes
            if ref.path in history.varying or (is_free and not isinstance(value, int | np.integer)):
                self.prologue.require_type(ref, value)
                if type(value) is int:
                    self.prologue.require(f"{-LARGEST_INTEGER} < {ref.name} < {LARGEST_INTEGER}")
                return self.new_input(ref, value, Kind.PYTHON if is_python else Kind.SCALAR)
        if type(value) is decimal.Decimal:
            self.require_decimal_context()
        self.prologue.require_value(ref, value)
        return value

    def _adopt_frozen(self, ref: Ref, value: Any) -> Any:
        cls = type(value)
        self.prologue.require_type(ref, value)
        if cls is slice:
            return slice(*(self._adopt_attribute(ref, value, name) for name in ("start", "stop", "step")))
        if isinstance(value, frozenset):
            seen = frozenset.__new__(cls, self._adopt_keys(ref, value))
        elif cls is tuple or type(cls.__iter__) is types.WrapperDescriptorType:
            if cls is not tuple and not (is_python_class(cls) and compiled_base(cls) is tuple):
                # as `sys.version_info`, which cannot be made
                self.prologue.require_value(ref, value)
                return value
            seen = tuple.__new__(cls, self._adopt_items(ref, value))
        else:
            items = tuple.__getitem__(value, slice(None))
            whole = self.prologue.derive(tuple.__getitem__, ref, items, slice(None))
            seen = tuple.__new__(cls, self._adopt_items(whole, items))
        return self.register(ref, value, seen).seen if cls.__dictoffset__ else seen

    def _adopt_keys(self, ref: Ref, container: Any) -> list[Any]:
        """The keys of a dict or the members of a set. Numbers among them stay plain, to be hashed."""
        prologue, keys = self.prologue, list(container)
        if all(type(key) is str for key in keys):
            prologue.require("[*{}] == {}", ref, keys)
        elif all(map(is_atom, nested_leaves(keys))):
            prologue.require("{}([*{}], {})", _same_atoms, ref, keys)
        else:
            refs = prologue.unpack(ref._replace(path=(ref.path, "keys")), ref.name, keys)
            for place, (key_ref, key) in enumerate(zip(refs, keys, strict=True)):
                if is_atom(key):
                    prologue.require_value(key_ref, key)
                elif type(key) is tuple:
                    prologue.require_type(key_ref, key)
                    self._adopt_keys(key_ref, key)
                elif self.adopt(key_ref, key) is not key:
                    prologue.require_identity(key_ref, key)
                    keys[place] = self.adopt(key_ref, key) if isinstance(key, tuple | frozenset) else key
        return keys

    def _adopt_items(self, ref: Ref, container: Any) -> list[Any]:
        """The adopted items of a sequence, or the values of a mapping."""
        prologue, is_mapping = self.prologue, isinstance(container, dict)
        items = list(container.values() if is_mapping else container)
        if seen := self._packed_rows.get(ref.name) or self._pack(ref, container):
            return self._adopt_packed(ref, items, seen)
        expression = f"{ref.name}.values()" if is_mapping else ref.name
        if (
            len(items) > _LONG_CONTAINER
            and not ref.is_argument
            and all(map(is_atom, items))
            and not any(id(x) in self.stored for x in (items if self.stored else ()))
        ):
            prologue.require(prologue.call(_same_atoms, expression, prologue.constant(items)))
            return items
        refs = prologue.unpack(ref, expression, items)
        return [self.pass_on(self.adopt(*pair)) for pair in zip(refs, items, strict=True)]

    def _pack(self, ref: Ref, container: Any) -> list[Any] | None:
        """Tracers for the numbers of a long argument, nested as they are, if one input can hold them all."""
        if not ref.is_argument or (first := first_number(container)) is None:
            return None
        if (values := packed(container, *first)) is None or values.size <= _LONG_CONTAINER:
            return None
        prologue, ref = self.prologue, self.prologue.derive(packed, ref, values, *first)
        prologue.require(f"{ref.name} is not None")
        return unpacked(self.new_input(ref, values, Kind.ARRAY, is_packed=True), first[0])

    def _adopt_packed(self, ref: Ref, items: list[Any], seen: list[Any]) -> list[Any]:
        if isinstance(seen[0], Tracer):
            return seen
        refs = self.prologue.unpack(ref, ref.name, items)
        self._packed_rows.update(zip((row.name for row in refs), seen, strict=True))
        return [self.use(self.adopt(*pair)) for pair in zip(refs, items, strict=True)]

    def _adopt_method(self, ref: Ref, value: Any) -> Any:
        self.prologue.require_type(ref, value)
        function, owner = (self._adopt_attribute(ref, value, name) for name in ("__func__", "__self__"))
        is_replaced = owner is not value.__self__ and type(owner) not in (Subclassed, type(value.__self__))
        if is_replaced:
            return self.register(ref, value, getattr(owner, function.__name__)).seen
        return types.MethodType(function, self.use(owner))

    def _adopt_partial(self, ref: Ref, value: Any) -> Any:
        """Its like, which holds the very shadows of its dicts, so that a write to one is seen and kept."""
        self.prologue.require_type(ref, value)
        names = ("func", "args", "keywords", "__dict__")
        state = tuple(self.use(self._adopt_attribute(ref, value, name)) for name in names)
        seen: Any = functools.partial(state[0])
        seen.__setstate__(state)
        return seen

    def _adopt_object(self, ref: Ref, value: Any) -> Any:
        cls = type(value)
        load_plug_ins()
        if is_library_constant(value):
            self.prologue.require_identity(ref, value)
            return value
        if cls is types.CellType:
            pass  # only a function leads to it, and that has its guard
        elif ref.is_argument and is_user_function(value):
            self._guard_definition(ref, value)
        elif cls in CONTAINERS or stand_in_builder(cls) or _is_read_through_guards(value):
            self.prologue.require_type(ref, value)
        else:
            self.prologue.require_identity(ref, value)
        external = self.register(ref, value, value)
        if (stand_in := self._stand_in(external)) is not None:
            external.seen = stand_in
            self.note_stand_in(stand_in, external)
        return external.seen

    def _stand_in(self, external: External) -> Any:
        value = external.value
        if (build := stand_in_builder(type(value))) is not None:
            stand_in = build(value, functools.partial(self.read_attribute, external))
            external.parts = {name: x for name, x in (dict_of(value) or {}).items() if name in external.reads}
            return stand_in
        if isinstance(value, np.ndarray) and is_user_class(type(value)) and is_numeric(value.dtype):
            return Subclassed(type(value), self.read_by(np.asarray, external))
        return None

    def _guard_definition(self, ref: Ref, function: types.FunctionType) -> None:
        """A lambda in a loop is a new object in each call, but it is the same function of other cells."""
        self.prologue.require("{}.__code__ is {}", ref, function.__code__)
        self.prologue.require("{}.__globals__ is {}", ref, function.__globals__)
        if function.__closure__:
            cells = list(function.__closure__)
            for pair in zip(self.prologue.unpack(ref, f"{ref.name}.__closure__", cells), cells, strict=True):
                self.adopt(*pair)

    def read(self, owner: External, step: Hashable, expression: str, fetch: Callable[[], Any]) -> Any:
        """Adopt the value of `expression`, which `fetch` gives, unless this step was taken before."""
        if step not in owner.reads:
            value = fetch()
            owner.reads[step] = self.adopt(self.prologue.read(owner.ref, step, expression, value), value)
        return owner.reads[step]

    def read_by(self, function: Callable[[Any], object], owner: External) -> Any:
        """Adopt what `function` gives for the object."""
        expression = self.prologue.call(function, owner.ref.name)
        return self.read(owner, function, expression, lambda: function(owner.value))

    def read_attribute(self, owner: External, name: str) -> Any:
        """An attribute that runs none of the user's code, or `MISSING`."""
        if (setattr, name) in owner.writes:
            return owner.writes[setattr, name]
        if name not in owner.reads:
            value = getattr(owner.value, name, MISSING)
            if value is MISSING:
                self.prologue.require("not hasattr({}, {})", owner.ref, name)
                return MISSING
            owner.reads[name] = self.adopt(self.prologue.read_attribute(owner.ref, name, value), value)
        return owner.reads[name]

    def read_key(self, owner: External, key: Hashable) -> Any:
        """An item of a dict, or `MISSING`."""
        if owner.shadow is not None:
            return owner.shadow.get(key, MISSING)
        if (operator.setitem, key) in owner.writes:
            return owner.writes[operator.setitem, key]
        name = self.prologue.text(key) if type(key) is str else self.prologue.constant(key)
        if key not in owner.value:
            self.prologue.require(f"{name} not in {owner.ref.name}")
            return MISSING
        return self.read(owner, (key,), f"{owner.ref.name}[{name}]", lambda: owner.value[key])

    def write_key(self, owner: External, key: Hashable, value: Any) -> None:
        """Set an item of a dict, or with `MISSING`, delete it."""
        self.trace.flow.note_effect(owner.value)
        if owner.shadow is None:
            owner.write(operator.setitem, key, value)
        else:
            _put(owner.shadow, key, value)

    def use(self, value: Any) -> Any:
        """`value`, or its shadow if it is a container from outside."""
        if type(value) not in CONTAINERS or (external := self.externals.get(id(value))) is None:
            return forced(value)
        return self.shadow_of(external)

    def pass_on(self, value: Any) -> Any:
        """`use`, for a place that can take what is deferred."""
        if type(value) in CONTAINERS and (external := self.externals.get(id(value))) is not None:
            if id(value) not in self.unread and self._may_defer(external.ref, value):
                self._deferred(external, functools.partial(self.shadow_of, external))
            value = self.unread.get(id(value), value)
        if type(value) is Unread:
            return value.force() if value.is_read else value
        return value if isinstance(value, Deferred) and value.is_passed_on else self.use(value)

    def _may_defer(self, ref: Ref, container: Any) -> bool:
        is_avoided = self.trace.unreplayable or self.history.flow.caution[Unread, ref.path]
        return not is_avoided and holds_records(container)

    def _deferred(self, external: External, read: Callable[[], Any]) -> Unread:
        unread = self.unread[id(external.value)] = Unread(self, external, read)
        self.trace.flow.debts.append(unread.avoid)
        return unread

    def items_of(self, value: Any) -> Any:
        """`use`, for a container of any subclass."""
        external = self.externals.get(id(value))
        return self.shadow_of(external) if external and container_base(type(value)) else value

    def shadow_of(self, external: External) -> Any:
        """The built-in container that holds, in the trace, the items of one from outside."""
        if external.shadow is None:
            edits = [place for place in external.writes if place[0] in (operator.setitem, operator.delitem)]
            if edits or external.appended:
                self.trace.flow.needs_python()
            value = external.value
            shadow = external.shadow = copy.copy(value) if type(value) in CONTAINERS else plain_copy(value)
            self.note_stand_in(shadow, external)
            self.fill_shadow(external)
            for setter, key in edits:
                _put(shadow, key, external.writes.pop((setter, key)))
            if external.appended:
                shadow.extend(external.appended)
                external.appended = []
            self.trace.flow.watch(external)
        return external.shadow

    def fill_shadow(self, external: External) -> None:
        ref, value, shadow = external.ref, external.value, external.shadow
        if type(value) not in CONTAINERS:
            value = plain_copy(value)
            ref = self.prologue.derive(plain_copy, ref, value)
        if isinstance(value, collections.defaultdict):
            shadow.default_factory = self._adopt_attribute(ref, value, "default_factory")
        elif isinstance(value, collections.deque):
            self.prologue.require(f"{ref.name}.maxlen == {value.maxlen}")
        if isinstance(value, dict):
            refill(
                shadow, dict(zip(self._adopt_keys(ref, value), self._adopt_items(ref, value), strict=True))
            )
        else:
            refill(shadow, (self._adopt_keys if isinstance(value, set) else self._adopt_items)(ref, value))
        external.snapshot, external.stored = contents(shadow), contents(value)
        if self.stored and any(
            self.copy_of(x) is not None for x in contents(shadow) if isinstance(x, StandIn)
        ):
            external.snapshot = [MISSING]  # what a barrier has stored for it is made again, to be up to date


def _is_read_through_guards(value: object) -> bool:
    """Whether another object of its class would do as well, given the guards on what the code reads of it."""
    cls = type(value)
    if isinstance(value, type) or (is_own_class(cls) and callable(value)):
        return False
    if is_numerical_class(cls):
        return class_module(cls).startswith("pandas") or isinstance(value, np.void | np.recarray)
    return has_only_attributes(cls) or is_user_class(cls) or container_base(cls) is not None
