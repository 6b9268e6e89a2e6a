"""The world outside a trace: arguments, globals, cells and all that they lead to.

Each value read from there is *adopted*. An array becomes a hidden input, and everything else leaves a
guard in the script. Writes are held back, for `ending` to make once the program has run.

A list, dict or set stays the real object while the code only picks items from it or appends to it. Put
to any other use, it is replaced by a *shadow*: a copy whose items are adopted.
"""

from __future__ import annotations

import collections
import copy
import functools
import operator
import types
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from jitgrad.guards import overlap
from jitgrad.guards.dlpack import is_foreign_array, shared_array
from jitgrad.guards.memos import Memos
from jitgrad.guards.packing import first_number, packed, unpacked
from jitgrad.guards.prologue import Prologue, Ref, same_value
from jitgrad.ir.node import Node
from jitgrad.libraries.pandas.columns import Column, is_numeric_series, same_index
from jitgrad.tracer.array import Kind, Tracer
from jitgrad.tracer.containers import contents
from jitgrad.tracer.convert import is_numeric
from jitgrad.tracer.errors import TraceError
from jitgrad.tracer.flow import FlowHistory
from jitgrad.tracer.kinds import (
    ATOMS,
    CONTAINERS,
    LARGEST_INTEGER,
    MAPPINGS,
    MISSING,
    class_module,
    is_array,
    is_own_class,
    is_user_class,
    is_user_function,
)
from jitgrad.tracer.registry import load_plug_ins, stand_in_builder
from jitgrad.tracer.trace import Trace, current_trace

active_guards: ContextVar[Guards] = ContextVar("active_outside")

_LONG_CONTAINER = 64


def current_guards() -> Guards:
    current_trace()
    return active_guards.get()


def _is_builtin_method(value: Any) -> bool:
    """A plain function has a `__self__` too: its module, or with pybind11 a record that does not list it."""
    if not isinstance(value, types.BuiltinMethodType) or isinstance(value.__self__, types.ModuleType | None):
        return False
    return hasattr(value.__self__, value.__name__)


@dataclass
class History:
    """What the traces of one function have learnt about the values that it reads, by their paths."""

    numbers: dict[Hashable, Any] = field(default_factory=dict)
    varying: frozenset[Hashable] = frozenset()  # numbers that have changed, and so are now inputs
    overlapping: frozenset[Hashable] = frozenset()  # arrays that share memory with one that is written
    flow: FlowHistory = field(default_factory=FlowHistory)

    @property
    def state(self) -> Hashable:
        """Traces made in the same state number their decisions alike."""
        return self.varying, self.overlapping, self.flow.state

    def copy(self) -> History:
        flow = FlowHistory(**{name: copy.copy(value) for name, value in vars(self.flow).items()})
        return replace(self, numbers=dict(self.numbers), flow=flow)


class Input(NamedTuple):
    ref: Ref
    value: Any
    binder: Node
    tracer: Tracer
    is_drawn: bool

    @property
    def is_written(self) -> bool:
        return self.tracer.buffer.node is not self.binder


@dataclass
class External:
    """A mutable object that was there before the call."""

    ref: Ref
    value: Any
    seen: Any  # what the user's code gets for it
    reads: dict[Hashable, Any] = field(default_factory=dict)
    writes: dict[tuple[Callable[..., Any], Any], Any] = field(default_factory=dict)  # by (setter, key)
    appended: list[Any] = field(default_factory=list)
    shadow: Any = None
    snapshot: list[Any] = field(default_factory=list)

    @property
    def is_refilled(self) -> bool:
        """Whether its shadow has changed."""
        now = [] if self.shadow is None else contents(self.shadow)
        return len(now) != len(self.snapshot) or not all(map(operator.is_, now, self.snapshot))


def _same_atoms(container: Any, atoms: list[Any]) -> bool:
    items = contents(container)
    return len(items) == len(atoms) and (
        all(map(operator.is_, items, atoms)) or all(map(same_value, items, atoms))
    )


def _same_array(array: Any, before: Any) -> bool:
    return type(array) is type(before) and array.dtype == before.dtype and np.array_equal(array, before)


class Guards:
    def __init__(self, trace: Trace, history: History) -> None:
        self.trace, self.history = trace, history
        self.prologue = Prologue()
        self.memos = Memos(history.flow.lookups)
        trace.revise = functools.partial(self.memos.revise, trace)
        self.inputs: list[Input] = []
        self.externals: dict[int, External] = {}  # by the id of the real object
        self.stand_ins: dict[int, External] = {}  # by the id of the tracer or shadow that replaces it
        self.proxies: dict[int, Any] = {}  # one for each object, so that `is` holds in code without source
        self.own_frames: dict[int, Any] = {}  # data frames that pandas has made in this call
        self.draws: list[str] = []  # lines that come after every guard
        self.generators: dict[int, tuple[Ref, Any, Any]] = {}  # each with its state before the call
        self._packed_rows: dict[str, list[Any]] = {}  # the items of each, by its name in the script

    def new_input(self, ref: Ref, value: Any, kind: Kind, is_drawn: bool = False) -> Tracer:
        described = value if kind is Kind.ARRAY else np.asarray(value)
        binder = self.trace.new_input(
            described if is_drawn else value, described.shape, described.dtype.newbyteorder("=")
        )
        tracer = Tracer(binder, kind, [stride // described.itemsize for stride in described.strides])
        tracer.buffer.serial = -1  # it was there before any loop that first meets it
        tracer.writeable = not isinstance(value, np.ndarray) or value.flags.writeable
        self.inputs.append(Input(ref, value, binder, tracer, is_drawn))
        return tracer

    def root(self, value: Any) -> External:
        """The record of an object that is the same in every call, such as a module or a cell."""
        return self.externals.get(id(value)) or self._register(self.prologue.root(value), value, value)

    def _register(self, ref: Ref, value: Any, seen: Any) -> External:
        external = self.externals[id(value)] = External(ref, value, seen)
        self.trace.flow.watch(external)
        if seen is value:
            self.trace.unguarded.add(id(value))
        else:
            self.stand_ins[id(seen)] = external
        return external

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
        if is_array(value):
            return self._register(ref, value, self._adopt_array(ref, value)).seen
        if is_foreign_array(value):
            array = shared_array(value)
            seen = self.adopt(
                prologue.read(ref, "dlpack", prologue.call(shared_array, ref.name), array), array
            )
            return self._register(ref, value, seen).seen
        if is_numeric_series(value):
            return self._register(ref, value, self._adopt_series(ref, value)).seen
        if isinstance(value, ATOMS) or value is MISSING:
            return self._adopt_atom(ref, value)
        if type(value) in (tuple, slice) or (isinstance(value, tuple) and hasattr(value, "_make")):
            return self._adopt_tuple(ref, value)
        if isinstance(value, types.MethodType | functools.partial):
            return self._adopt_bound(ref, value)
        if _is_builtin_method(value):
            prologue.require(f"{ref.name}.__name__ == {prologue.constant(value.__name__)}")
            return getattr(self.use(self._adopt_attribute(ref, value, "__self__")), value.__name__)
        return self._adopt_object(ref, value)

    def _adopt_attribute(self, ref: Ref, owner: Any, name: str) -> Any:
        value = getattr(owner, name)
        return self.adopt(self.prologue.read_attribute(ref, name, value), value)

    def _adopt_array(self, ref: Ref, value: Any) -> Any:
        if not is_numeric(value.dtype):
            if value.dtype.hasobject and not all(isinstance(item, ATOMS) for item in value.flat):
                self.trace.forbid_replay("it reads an array of Python objects")
            if value.dtype.names:
                self.prologue.require_type(ref, value)  # its fields are adopted as they are read
                return value
            frozen = np.array(value)
            frozen.flags.writeable = False
            self.prologue.require(self.prologue.call(_same_array, ref.name, self.prologue.constant(frozen)))
            return frozen
        if ref.path in self.history.overlapping and (view := overlap.as_view(self, ref, value)) is not None:
            return view
        if value.ndim == 0:
            self.prologue.require_type(ref, value)
        return self.new_input(ref, value, Kind.ARRAY)

    def _adopt_series(self, ref: Ref, series: Any) -> Column:
        prologue, values = self.prologue, series.to_numpy()
        prologue.require_type(ref, series)
        prologue.require(prologue.call(same_index, f"{ref.name}.index", prologue.constant(series.index)))
        tracer = self.adopt(prologue.read(ref, "values", f"{ref.name}.to_numpy()", values), values)
        return Column.of(series, tracer)

    def guard_state(self, value: Any) -> None:
        """Guard the attributes of a library object from outside, which a traced version reads directly."""
        if (external := self.externals.get(id(value))) is None:
            return
        for name, item in getattr(value, "__dict__", {}).items():
            ref = self.prologue.read_attribute(external.ref, name, item)
            if isinstance(item, np.ndarray):
                self.prologue.require(
                    self.prologue.call(_same_array, ref.name, self.prologue.constant(item.copy()))
                )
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
            if ref.path in history.varying or (ref.is_argument and not isinstance(value, int | np.integer)):
                self.prologue.require_type(ref, value)
                if type(value) is int:
                    self.prologue.require(f"{-LARGEST_INTEGER} < {ref.name} < {LARGEST_INTEGER}")
                return self.new_input(ref, value, Kind.PYTHON if is_python else Kind.SCALAR)
        value = value.copy() if isinstance(value, np.void) else value  # a record is a view of its array
        self.prologue.require_value(ref, value)
        return value

    def _adopt_tuple(self, ref: Ref, value: Any) -> Any:
        self.prologue.require_type(ref, value)
        if type(value) is slice:
            return slice(*(self._adopt_attribute(ref, value, name) for name in ("start", "stop", "step")))
        return tuple.__new__(type(value), self._adopt_items(ref, value))

    def _adopt_items(self, ref: Ref, container: Any) -> list[Any]:
        """The adopted items of a container, or the values of a mapping."""
        prologue, is_mapping = self.prologue, isinstance(container, dict)
        items = list(container.values() if is_mapping else container)
        if seen := self._packed_rows.get(ref.name) or self._pack(ref, container):
            return self._adopt_packed(ref, items, seen)
        if len(items) > _LONG_CONTAINER and not ref.is_argument and all(isinstance(x, ATOMS) for x in items):
            prologue.require(prologue.call(_same_atoms, ref.name, prologue.constant(contents(container))))
            return items
        if is_mapping:
            prologue.require(f"[*{ref.name}] == {prologue.constant(list(container))}")
        refs = prologue.unpack(ref, f"{ref.name}.values()" if is_mapping else ref.name, items)
        return [self.use(self.adopt(*pair)) for pair in zip(refs, items, strict=True)]

    def _pack(self, ref: Ref, container: Any) -> list[Any] | None:
        """Tracers for the numbers of a long argument, nested as they are, if one input can hold them all."""
        if not ref.is_argument or (first := first_number(container)) is None:
            return None
        if (values := packed(container, *first)) is None or values.size <= _LONG_CONTAINER:
            return None
        prologue = self.prologue
        ref = prologue.read(
            ref, packed, prologue.call(packed, ref.name, *map(prologue.constant, first)), values
        )
        prologue.require(f"{ref.name} is not None")
        return unpacked(self.new_input(ref, values, Kind.ARRAY), first[0])

    def _adopt_packed(self, ref: Ref, items: list[Any], seen: list[Any]) -> list[Any]:
        if isinstance(seen[0], Tracer):
            return seen
        refs = self.prologue.unpack(ref, ref.name, items)
        self._packed_rows.update(zip((row.name for row in refs), seen, strict=True))
        return [self.use(self.adopt(*pair)) for pair in zip(refs, items, strict=True)]

    def _adopt_bound(self, ref: Ref, value: Any) -> Any:
        self.prologue.require_type(ref, value)
        if isinstance(value, types.MethodType):
            return types.MethodType(
                *(self._adopt_attribute(ref, value, name) for name in ("__func__", "__self__"))
            )
        function, args, keywords = (
            self._adopt_attribute(ref, value, name) for name in ("func", "args", "keywords")
        )
        return functools.partial(function, *args, **self.use(keywords))

    def _adopt_object(self, ref: Ref, value: Any) -> Any:
        cls = type(value)
        if isinstance(value, types.ModuleType) or class_module(cls).startswith(("scipy", "pandas")):
            load_plug_ins()
        if (build := stand_in_builder(cls)) is not None:
            self.prologue.require_type(ref, value)
            external = self._register(ref, value, value)
            external.seen = build(value, functools.partial(self.read_attribute, external))
            self.stand_ins[id(external.seen)] = external
            return external.seen
        if cls in CONTAINERS or (_is_plain_object(value) and not isinstance(value, type)):
            self.prologue.require_type(ref, value)
        elif ref.is_argument and is_user_function(value):
            self._guard_definition(ref, value)
        elif cls is not types.CellType:
            self.prologue.require_identity(ref, value)
        if is_user_class(cls) and isinstance(value, (np.ndarray, tuple, *CONTAINERS)):
            self.trace.forbid_replay(f"it reads a {cls.__name__}, whose items cannot be guarded")
        return self._register(ref, value, value).seen

    def _guard_definition(self, ref: Ref, function: types.FunctionType) -> None:
        """A lambda in a loop is a new object in each call, but it is the same function of other cells."""
        self.prologue.require(f"{ref.name}.__code__ is {self.prologue.constant(function.__code__)}")
        self.prologue.require(f"{ref.name}.__globals__ is {self.prologue.constant(function.__globals__)}")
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

    def read_attribute(self, owner: External, name: str) -> Any:
        """An attribute that runs none of the user's code, or `MISSING`."""
        if (setattr, name) in owner.writes:
            return owner.writes[setattr, name]
        if name not in owner.reads:
            value = getattr(owner.value, name, MISSING)
            if value is MISSING:
                self.prologue.require(
                    f"not {self.prologue.call(hasattr, owner.ref.name, self.prologue.constant(name))}"
                )
                return MISSING
            owner.reads[name] = self.adopt(self.prologue.read_attribute(owner.ref, name, value), value)
        return owner.reads[name]

    def read_key(self, owner: External, key: Hashable) -> Any:
        """An item of a dict, or `MISSING`."""
        if owner.shadow is not None:
            return owner.shadow.get(key, MISSING)
        if (operator.setitem, key) in owner.writes:
            return owner.writes[operator.setitem, key]
        name = self.prologue.constant(key)
        if key not in owner.value:
            self.prologue.require(f"{name} not in {owner.ref.name}")
            return MISSING
        return self.read(owner, (key,), f"{owner.ref.name}[{name}]", lambda: owner.value[key])

    def use(self, value: Any) -> Any:
        """`value`, or its shadow if it is a container from outside."""
        if type(value) not in CONTAINERS or (external := self.externals.get(id(value))) is None:
            return value
        if external.shadow is None:
            if external.writes or external.appended:
                self.trace.flow.needs_python()
            shadow = external.shadow = copy.copy(value)
            self.stand_ins[id(shadow)] = external
            if isinstance(value, set):
                self.prologue.require(f"{external.ref.name} == {self.prologue.constant(set(value))}")
            else:
                keys = list(value) if type(value) in MAPPINGS else range(len(value))
                for key, item in zip(keys, self._adopt_items(external.ref, value), strict=True):
                    shadow[key] = item
            external.snapshot = contents(shadow)
            for (_, key), item in external.writes.items():
                if item is MISSING:
                    shadow.pop(key, None)
                else:
                    shadow[key] = item
            if isinstance(shadow, list | collections.deque):
                shadow.extend(external.appended)
            external.writes, external.appended = {}, []
            self.trace.flow.watch(external)
        return external.shadow

    def has_pending_write(self, value: Any) -> bool:
        """Whether a write to an object from outside, or to anything read from it, is being held back."""
        pending, seen = [value], set()
        while pending:
            value = pending.pop()
            external = self.externals.get(id(value)) or self.stand_ins.get(id(value))
            if external is None or id(external) in seen:
                continue
            seen.add(id(external))
            if isinstance(external.seen, Tracer) and any(
                x.tracer.buffer is external.seen.buffer and x.is_written for x in self.inputs
            ):
                return True
            if external.writes or external.appended or external.is_refilled:
                return True
            pending += [*external.reads.values(), *external.snapshot]
        return False

    def keep_distinct(self, a: Any, b: Any) -> None:
        """Guard that two objects from outside are not one, for code that has asked."""
        first, second = (self.stand_ins.get(id(x)) or self.externals.get(id(x)) for x in (a, b))
        if first and second and first is not second:
            self.prologue.require(f"{first.ref.name} is not {second.ref.name}")

    def inputs_share_memory(self, a: Tracer, b: Tracer, test: Callable[[Any, Any], bool]) -> bool:
        """Whether two tracers are views of inputs of which `test` holds, under a guard."""
        behind = {id(x.tracer.buffer): x for x in self.inputs if is_array(x.value) and not x.is_drawn}
        first, second = behind.get(id(a.buffer)), behind.get(id(b.buffer))
        if first is None or second is None:
            return False
        found = bool(test(first.value, second.value))
        self.prologue.require(f"{self.prologue.call(test, first.ref.name, second.ref.name)} == {found}")
        return found

    def pin(self, value: Any) -> None:
        """Guard the identity of an object, for code that depends on more than its attributes, as a key's."""
        if isinstance(value, tuple):
            for item in value:
                self.pin(item)
        elif isinstance(value, str):
            if any(len(text) > 2 and text in value for text in self.trace.texts_of_gradient):
                self.trace.refuse_key()
        elif (external := self.externals.get(id(value))) is not None:
            self.prologue.require_identity(external.ref, value)


def _is_plain_object(value: Any) -> bool:
    """Whether all that the code can learn of an object goes through guarded reads."""
    cls = type(value)
    return (
        is_user_class(cls)
        or (is_own_class(cls) and not callable(value))
        or class_module(cls).startswith("pandas")
    )
