"""Python that makes, in a later call, the like of a value that the trace has returned or stored."""

from __future__ import annotations

import collections
import functools
import types
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from jitgrad.guards.columns import Unread
from jitgrad.guards.externals import are_identical
from jitgrad.guards.overlap import Picked, are_strided, view_through
from jitgrad.guards.reach import Reach
from jitgrad.guards.reads import Guards
from jitgrad.ir.extents import Extent, moves, settled
from jitgrad.ir.leaves import constant
from jitgrad.ir.node import Node
from jitgrad.ir.padding import pad
from jitgrad.ir.routines.host import on_host
from jitgrad.tracer import dispatch, mixed
from jitgrad.tracer.array import Kind, Tracer
from jitgrad.tracer.closures import is_prepared, original_of
from jitgrad.tracer.convert import as_node
from jitgrad.tracer.deferred import Deferred
from jitgrad.tracer.errors import TraceError
from jitgrad.tracer.instances import (
    VIEWS,
    container_base,
    dict_of,
    has_only_attributes,
    new_instance,
    plain_copy,
    refill,
    set_plainly,
    set_state,
    state_of,
    viewed,
)
from jitgrad.tracer.kinds import (
    ATOMS,
    CONTAINERS,
    MAPPINGS,
    MISSING,
    is_bound_method,
    is_library_constant,
    is_numeric,
    is_numerical_class,
    is_user_function,
)
from jitgrad.tracer.lengths import as_integers
from jitgrad.tracer.stand_in import Recipe, StandIn
from jitgrad.tracer.trace import callee

_FUNCTION_ATTRIBUTES = ("__defaults__", "__kwdefaults__", "__dict__", "__name__", "__qualname__", "__doc__")


def _on_host(array: Any) -> Any:
    return np.asarray(on_host(array))


def _object_array(items: list[Any], shape: tuple[int, ...]) -> Any:
    return np.fromiter(items, object, len(items)).reshape(shape)


def _exception(cls: type, args: tuple[Any, ...], state: dict[str, Any]) -> BaseException:
    error: BaseException = new_instance(cls, state)
    error.args = args
    return error


def _whole(tracer: Tracer) -> Tracer:
    if not tracer.lenses:
        return tracer
    whole = Tracer(tracer.buffer.node)
    whole.buffer = tracer.buffer
    return whole


def _method_name(method: Any) -> str | None:
    if not isinstance(method, types.MethodType):
        return str(method.__name__)
    classes = type(method.__self__).__mro__
    return next((name for cls in classes for name, x in vars(cls).items() if x is method.__func__), None)


class Rebuilder:
    """Its lines find the program's outputs in `out`."""

    def __init__(self, guards: Guards) -> None:
        self.outputs: list[Node] = []
        self.lines: list[str] = []
        self._guards, self._prologue = guards, guards.prologue
        self._built = {
            id(x.tracer.buffer): x.ref.name
            for x in guards.inputs
            if x.tracer.kind is Kind.ARRAY and not x.is_drawn
        }
        self._is_result = False
        self._origins = {id(inner.buffer): outer for inner, outer in guards.origins.values()}
        self._returned: dict[int, str] = {}
        self.made: dict[str, object] = {}  # the name of each object that it makes to be kept, and its model
        self.arrays: dict[str, Tracer] = {}  # those of them that are all the memory of an array
        self._originals: list[object] = []  # held, so that no two have one id

    @property
    def _known(self) -> dict[int, str]:
        """The names of what is built already. The result shares nothing with what the function keeps."""
        return self._returned if self._is_result else self._built

    def _output(self, node: Node) -> str:
        self.outputs.append(node)
        return f"out[{len(self.outputs) - 1}]"

    def _build(self, value: Any) -> str:
        """An expression for `value` in a later call."""
        guards, value = self._guards, as_integers(value) if type(value) is Extent else value
        if type(value) is Unread and not self._is_result:
            return value.external.ref.name
        if isinstance(value, Deferred):
            value.give_up()
        if type(value) is np.ndarray and is_numeric(value.dtype):
            return self._build_array(Tracer(as_node(value)))
        if isinstance(value, Tracer) and self._is_result:
            return self._build_array(value)  # results share memory with nothing
        external = guards.stand_ins.get(id(value)) or guards.externals.get(id(value))
        if external is not None and not (self._is_result and value is external.shadow):
            return external.ref.name
        if isinstance(value, ATOMS) and type(value) is not frozenset:
            guards.trace.look_at(value)
            return self._prologue.constant(value)
        if self._is_result and (type(value) in CONTAINERS or isinstance(value, tuple | StandIn)):
            return self._build_new(value)
        if is_prepared(value) and (name := self._known.get(id(value)) or self._build_function(value)):
            return name
        if self._is_made_of_parts(value):
            return self._build_instance(value)
        return self._build_once(value, lambda: self._build_new(value))

    def _build_once(self, original: Any, build: Callable[[], str]) -> str:
        """What the function keeps in two places is one object afterwards too."""
        known = self._known
        if id(original) not in known:
            expression = build()
            name = known[id(original)] = f"made{len(self._originals)}"
            self._originals.append(original)
            if not self._is_result:
                self.made[name] = original
            self.lines.append(f"{name} = {expression}")
        return known[id(original)]

    def _recipe(self, stand_in: StandIn) -> Recipe | None:
        """One that its class has written, or else the call that made it, if nothing has changed since."""
        made = self._guards.constructions.get(id(stand_in))
        is_repeatable = made and type(stand_in).rebuild is StandIn.rebuild and made.is_unchanged()
        return made.recipe() if made and is_repeatable else stand_in.rebuild()

    def _is_fillable(self, value: Any) -> bool:
        return type(value) in CONTAINERS or (not isinstance(value, ATOMS) and self._is_made_of_parts(value))

    def _is_made_of_parts(self, value: Any) -> bool:
        cls = type(value)
        if (
            cls in CONTAINERS
            or isinstance(value, Tracer)
            or (isinstance(value, StandIn) and self._recipe(value) is not None)
        ):
            return False
        is_known = not is_numerical_class(cls) or id(value) in self._guards.built
        return is_known and (has_only_attributes(cls) or container_base(cls) is not None)

    def _build_instance(self, value: Any) -> str:
        """It is made empty and then filled, since its attributes may lead back to it."""
        prologue, is_new = self._prologue, id(value) not in self._known
        name = self._build_once(
            value, lambda: prologue.call(new_instance, prologue.constant(type(value)), "{}")
        )
        if is_new:
            self._share_dict(name, value)
            self._fill(name, value)
        return name

    def _share_dict(self, name: str, value: object) -> None:
        """Its `__dict__` may be the object itself, another's too, or kept under a name of its own."""
        if (attributes := dict_of(value)) is None:
            return
        shared, prologue = self._known.get(id(attributes)), self._prologue
        if shared or type(attributes) is not dict or self._guards.find(attributes):
            self.lines.append(
                prologue.call(set_plainly, name, "'__dict__'", shared or self._build(attributes))
            )
        else:
            self._known[id(attributes)] = prologue.call(dict_of, name)

    def _fill(self, name: str, value: Any) -> None:
        if state := state_of(value):
            self.lines.append(self._prologue.call(set_state, name, self._build_container(state)))
        if container_base(type(value)):
            self.lines.append(self._prologue.call(refill, name, self._build_container(plain_copy(value))))

    def _outside_view(self, tracer: Tracer) -> Tracer | None:
        """The view from outside, of an input that overlaps others, that `tracer` is in turn a view of."""
        if not any(type(x) is Picked for x in tracer.lenses):
            return None
        seen = (x.seen for x in self._guards.externals.values() if isinstance(x.seen, Tracer))
        views = (x for x in seen if x.buffer is tracer.buffer and x.lenses)
        return next((x for x in views if are_identical([*x.lenses], [*tracer.lenses[: len(x.lenses)]])), None)

    def _build_function(self, function: types.FunctionType) -> str | None:
        """A function that the call has defined, with the code that it has outside a trace."""
        if (original := original_of(function)) is None:
            return None
        prologue, (code, cells, contents) = self._prologue, original
        fresh = [x for x in cells if id(x) in contents and id(x) not in self._known]
        closure = "".join(f"{self._build_cell(x, id(x) in contents)}, " for x in cells)
        constants = map(prologue.constant, (code, function.__globals__, None, None))
        name = self._build_once(function, lambda: prologue.call(type(function), *constants, f"({closure})"))
        for cell in fresh:
            if (value := contents[id(cell)]) is not MISSING:
                self.lines.append(f"{self._known[id(cell)]}.cell_contents = {self._build(value)}")
        for attribute in _FUNCTION_ATTRIBUTES:
            if value := code.co_qualname if attribute == "__qualname__" else getattr(function, attribute):
                self.lines.append(f"{name}.{attribute} = {self._build(value)}")
        return name

    def _build_cell(self, cell: types.CellType, is_made_here: bool) -> str:
        if is_made_here:
            return self._build_once(cell, lambda: self._prologue.call(types.CellType))
        return self._guards.root(cell).ref.name

    def _build_kept_array(self, tracer: Tracer) -> str:
        """An array that the function keeps stays a view of whatever it was a view of."""
        for alias, fault in tracer.buffer.aliases.items():
            if id(alias) in self._built or id(alias) in self._origins:  # the two are one array in some calls
                fault()
        if moves(tracer.size) and tracer.owner is None:
            return self._build_once(tracer.buffer, lambda: self._build_array(tracer))
        settled(x.size for x in (tracer, tracer.buffer.node, tracer.owner) if x is not None)
        origin = self._origins.get(id(tracer.buffer))
        if origin is not None and not tracer.lenses and tracer.kind is Kind.ARRAY:
            return self._build(origin)
        lenses = tracer.lenses
        if (owner := self._outside_view(tracer)) is not None:
            origin, lenses = owner, tracer.lenses[len(owner.lenses) :]
        if tracer.kind is not Kind.ARRAY or not tracer.size or not are_strided(lenses):
            return self._build_array(tracer)
        if origin is None:
            base = self._build_once(tracer.buffer, lambda: self._build_array(Tracer(tracer.buffer.read(()))))
            if base in self.made and (base not in self.arrays or not lenses):
                self.arrays[base] = _whole(tracer)
        else:
            base = self._build(origin)
        return self._prologue.call(view_through, base, self._prologue.constant(lenses)) if lenses else base

    def _build_new(self, value: Any) -> str:
        prologue, cls = self._prologue, type(value)
        if isinstance(value, Tracer):
            return self._build_kept_array(value)
        if cls in CONTAINERS or isinstance(value, tuple | frozenset):
            return self._build_container(value)
        if cls is np.ndarray and value.dtype == object:
            return prologue.call(_object_array, self._build_container(list(value.flat)), repr(value.shape))
        if isinstance(value, BaseException) and container_base(cls) is None:
            args, state = map(self._build_container, (value.args, state_of(value)))
            return prologue.call(_exception, prologue.constant(cls), args, state)
        if cls in VIEWS and (mapping := viewed(value)) is not None:
            return prologue.call(VIEWS[cls], self._build(mapping))
        if cls is weakref.ref and value.__callback__ is None and value() is not None:
            return prologue.call(cls, self._build(value()))
        if cls is property:
            return prologue.call(cls, *map(self._build, (value.fget, value.fset, value.fdel, value.__doc__)))
        if cls is staticmethod or cls is classmethod:
            return prologue.call(cls, self._build(value.__func__))
        if cls is functools.partial and value.func is dispatch.call_member:  # a method of an array
            return prologue.call(getattr, self._build(value.args[1]), prologue.text(value.args[0].__name__))
        owner = getattr(value.func, "__self__", None) if cls is functools.partial else None
        if (
            isinstance(owner, StandIn)
            and not hasattr(owner.original_class(), value.func.__name__)
            and len(value.args) == 1
        ):
            name = getattr(value.args[0], "__name__", value.args[0])  # of a method that it has made up
            return prologue.call(getattr, self._build(owner), prologue.text(name))
        if cls is functools.partial:
            return prologue.call(
                cls,
                self._build(value.func),
                f"*{self._build(value.args)}",
                f"**{self._build(value.keywords)}",
            )
        if is_bound_method(value) and (
            cls is not types.MethodType or isinstance(value.__self__, Tracer | StandIn)
        ):
            name = _method_name(value)
            if name is not None and hasattr(callee(type)(value.__self__), name):
                return prologue.call(getattr, self._build(value.__self__), prologue.text(name))
        elif cls is types.MethodType:
            return prologue.call(cls, self._build(value.__func__), self._build(value.__self__))
        if isinstance(value, StandIn) and (recipe := self._recipe(value)) is not None:
            build, parts = recipe
            return prologue.call(build, *map(self._build, parts))
        is_defined_outside = is_user_function(value) and not is_prepared(value)
        if not (
            is_library_constant(value) or is_defined_outside or isinstance(value, type | types.ModuleType)
        ):
            if Reach(self._guards, [value]).holds_unstored:
                raise TraceError(
                    f"the function returns or keeps a {cls.__name__} that holds a traced value, "
                    "and cannot be "
                    "made again without it. Keep the array or the number itself"
                )
            self._guards.trace.forbid_replay(f"it returns or keeps a {cls.__name__}, which cannot be rebuilt")
        return prologue.constant(value)

    def _build_array(self, tracer: Tracer) -> str:
        tracer = mixed.settled(tracer)
        if moves(tracer.size):
            ends = (f":int({self._output(constant(n))})" if moves(n) else ":" for n in tracer.shape)
            return f"{self._output(pad(tracer.node))}[{', '.join(ends)}].copy()"
        output = self._output(tracer.node)
        if tracer.buffer.on_gpu is False and not tracer.weak:
            return self._prologue.call(_on_host, output) + ("" if tracer.kind is Kind.ARRAY else "[()]")
        if tracer.weak:
            return f"{output}.item()"
        return f"as_array({output})" if tracer.kind is Kind.ARRAY and not tracer.shape else output

    def _build_container(self, value: Any) -> str:
        prologue, cls = self._prologue, type(value)
        if cls in MAPPINGS:
            entries = (f"{self._build(key)}: {self._build(item)}" for key, item in value.items())
            pairs = "{" + ", ".join(entries) + "}"
            if cls is collections.defaultdict:
                return prologue.call(cls, self._build(value.default_factory), pairs)
            return pairs if cls is dict else prologue.call(cls, pairs)
        items = "".join(f"{self._build(item)}, " for item in value)
        if cls in (list, tuple):
            return f"[{items}]" if cls is list else f"({items})"
        if isinstance(value, tuple):
            return prologue.call(tuple.__new__, prologue.constant(cls), f"({items})")
        return prologue.call(cls, f"({items})", *([repr(value.maxlen)] if cls is collections.deque else []))
