"""The copy of an argument that a function gets when it is differentiated: other leaves, and all else alike.

What aliases a leaf inside the argument, or was derived from it by a dataclass, follows the new leaf. What the
function changes in the copy is carried back to the caller's objects.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from jitgrad.frontend import access
from jitgrad.frontend.control.branches import explore
from jitgrad.frontend.control.snapshot import Opaque, Snapshot
from jitgrad.frontend.namespaces import OnFirstRead, store_own
from jitgrad.frontend.trees import paired_parts, with_leaves
from jitgrad.guards.externals import are_identical
from jitgrad.guards.overlap import overlap
from jitgrad.guards.reach import Reach, names_in
from jitgrad.guards.reads import current_guards
from jitgrad.ir.arithmetic import equal, not_equal
from jitgrad.ir.node import Node
from jitgrad.tracer.array import Kind, Tracer
from jitgrad.tracer.containers import map_nested, nested_leaves
from jitgrad.tracer.convert import as_node, is_plain_numeric, is_traced_array, tracer_behind
from jitgrad.tracer.deferred import forced
from jitgrad.tracer.errors import TraceError
from jitgrad.tracer.instances import (
    is_plain_instance,
    new_instance,
    refill,
    set_state,
    shallow_state,
    state_of,
)
from jitgrad.tracer.kinds import CONTAINERS, MISSING, class_member, is_atom
from jitgrad.tracer.trace import callee, check, current_trace


def _is_dataclass(value: object) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


class Copy:
    """`value` is like `original`, with `leaves` in place of its own."""

    def __init__(self, original: Any, old_leaves: Sequence[Any], leaves: list[Any]) -> None:
        self.value = with_leaves(original, leaves)
        self._arrays = [x for x in map(tracer_behind, old_leaves) if is_traced_array(x)]
        self._containers: list[tuple[Any, Any]] = []
        self._followers: list[tuple[Tracer, Tracer, Node]] = []  # stored, derived, and what that first held
        self._copies = {id(old): new for old, new in zip(old_leaves[::-1], leaves[::-1], strict=True)}
        self._originals = {id(new): old for old, new in zip(old_leaves, leaves, strict=True)}
        self._pair(original, self.value)
        for old, new in self._containers:
            if _is_dataclass(old):
                self._follow_fields(old, new)
        self._before = [(shallow_state(new), state_of(new)) for _, new in self._containers]

    def _pair(self, old: Any, new: Any) -> None:
        old = forced(old)
        if id(new) in self._originals or new is None or old is new:
            return
        self._copies[id(old)], self._originals[id(new)] = new, old
        if type(old) in CONTAINERS or _is_dataclass(old):
            self._containers.append((old, new))
        for pair in paired_parts(old, new, "the argument"):
            self._pair(*pair)

    def _follow_fields(self, old: Any, new: Any) -> None:
        """See to the attributes that are not fields."""
        cls, state = type(old), state_of(new)
        fields = {x.name for x in dataclasses.fields(old)}
        for name in state.keys() - fields:
            if isinstance(member := class_member(cls, name), functools.cached_property):
                vars(new)[name] = OnFirstRead(functools.partial(self._recached, new, member, state.pop(name)))
        if not (others := {name: x for name, x in state.items() if name not in fields and not _is_label(x)}):
            return
        derived = _derived(new, {name: state[name] for name in fields if name in state}, others)
        for name, stored in others.items():
            if name in derived:
                value = _with_own_memory(stored, derived[name])
                vars(new)[name] = OnFirstRead(
                    functools.partial(self._follow, cls, name, stored, value), value
                )
            else:
                vars(new)[name] = self._aliased(stored, functools.partial(_refuse, cls, name))

    def _recached(self, copy: Any, cached: functools.cached_property[Any], stored: Any) -> Any:
        """A cached property is computed again for the sake of its gradient, and must come out as it is."""
        name, value = str(cached.attrname), callee(cached.func)(copy)
        if not Reach(current_guards(), [value], into_hooked=True).has_gradient:
            return stored.read() if type(stored) is OnFirstRead else stored
        vars(copy)[name] = self._follow(type(copy), name, stored, value)
        return value

    def _follow(self, cls: type, name: str, stored: Any, derived: Any) -> Any:
        """`derived`, whose new arrays stand for those of `stored` when they are written to or kept."""
        stored, origins = stored.read() if type(stored) is OnFirstRead else stored, current_guards().origins
        if access.use(self._originals.get(id(derived), MISSING)) is not access.use(stored):
            _verify(cls, name, stored, derived)
            known = {inner.buffer for inner, _ in origins.values()}
            for old, new in zip(nested_leaves(stored), nested_leaves(derived), strict=False):
                if (
                    is_traced_array(old)
                    and is_traced_array(new)
                    and not new.lenses
                    and new.buffer not in known
                ):
                    origins[id(new)] = new, old
                    self._followers.append((old, new, new.buffer.node))
            if current_trace().flow.path is None:  # or else the check holds on that path alone
                self._originals.setdefault(id(derived), stored)
        return derived

    def _reaches_a_leaf(self, value: object) -> bool:
        guards = current_guards()
        reach = Reach(guards, [value], into_hooked=True)
        inputs = [guards.memory_of(entry) for x in reach.tracers if (entry := guards.input_of(x)) is not None]
        own = [guards.memory_of(entry) for x in self._arrays if (entry := guards.input_of(x)) is not None]
        return (
            any(x.buffer is y.buffer for x in reach.tracers for y in self._arrays)
            or any(overlap(x, y) for x in (*reach.arrays, *inputs) for y in own)
            or any(id(x.seen) in self._copies or id(x.shadow) in self._copies for x in reach.externals)
        )

    def _aliased(self, value: Any, refuse: Callable[[], NoReturn]) -> Any:
        """`value`, with the copies in place of the parts of the argument that it leads to."""

        def swapped(part: Any) -> Any:
            part = access.use(part)
            if id(part) in self._copies and not is_atom(part):
                return self._copies[id(part)]
            if is_atom(part) or not self._reaches_a_leaf(part):
                return part
            if type(part) is types.MethodType:
                return types.MethodType(part.__func__, swapped(part.__self__))
            if isinstance(part, tuple):
                return tuple.__new__(type(part), map(swapped, part))
            if type(part) in (list, dict):
                new = self._copies[id(part)] = type(part)()
                refill(
                    new,
                    {key: swapped(x) for key, x in part.items()}
                    if type(part) is dict
                    else [*map(swapped, part)],
                )
            elif is_plain_instance(part) and not isinstance(part, Tracer):
                new = self._copies[id(part)] = new_instance(type(part), {})
                set_state(new, {name: swapped(access.get_attribute(part, name)) for name in state_of(part)})
            else:
                raise LookupError
            self._originals[id(new)] = part
            return new

        try:
            return swapped(value)
        except LookupError:
            return OnFirstRead(refuse)

    def carry_back(self) -> None:
        def original(value: Any) -> Any:
            return self._originals.get(id(value), value)

        for stored, derived, first in self._followers:
            if derived.buffer.node is not first:
                stored[...] = derived
        for (old, new), (before, attributes) in zip(self._containers, self._before, strict=True):
            if are_identical(shallow_state(new), before):
                continue
            if type(old) in CONTAINERS:
                refill(
                    old,
                    {k: original(x) for k, x in new.items()}
                    if isinstance(new, dict)
                    else [*map(original, new)],
                )
                continue
            state = state_of(new)
            for name in attributes.keys() | state.keys():
                was, now = attributes.get(name, MISSING), state.get(name, MISSING)
                if now is not was:
                    (store_own if hasattr(old, "__dict__") else access.store_attribute)(
                        old, name, original(now)
                    )


def _with_own_memory(stored: object, derived: object) -> object:
    """`derived`, with a copy of each view of a field that is none in `stored`, as after unpickling."""
    guards, copies = current_guards(), {}
    fields = {inner.buffer: outer for inner, outer in guards.origins.values()}
    stored = stored.expected if type(stored) is OnFirstRead else stored
    for old, new in zip(nested_leaves(stored), nested_leaves(derived), strict=False):
        if is_traced_array(old) and is_traced_array(new) and (field := fields.get(new.buffer)) is not None:
            is_view = old.buffer is field.buffer or guards.inputs_share_memory(old, field, overlap)
            if not is_view:
                copies[id(new)] = new.copy()
    return map_nested(lambda x: copies.get(id(x), x), derived) if copies else derived


def _is_label(value: object) -> bool:
    return is_atom(value) and not isinstance(value, float | complex | np.inexact)


def _derived(copy: Any, fields: dict[str, Any], others: dict[str, Any]) -> dict[str, Any]:
    """The attributes that the class computes from fields with a gradient; `MISSING` if out of reach."""
    cls, blank = type(copy), new_instance(type(copy), fields)
    is_generated = getattr(getattr(cls.__init__, "__code__", None), "co_filename", "<").startswith("<")
    if (method := class_member(cls, "__post_init__" if is_generated else "__init__")) is MISSING:
        return {}
    given = {} if is_generated else {x.name: fields[x.name] for x in dataclasses.fields(copy) if x.init}

    def initialise() -> None:
        callee(method)(blank, **given)

    states = []
    with contextlib.suppress(Opaque), Snapshot([initialise]) as snapshot:
        outcomes = explore(initialise, snapshot)
        states = [x.changes.get(id(blank), {}) for x in outcomes if x.signal is not None]
    guards = current_guards()

    def has_gradient(value: object) -> bool:
        return Reach(guards, [value], into_hooked=True).has_gradient

    if not states:  # it cannot be run again, so anything may come of a field that it names
        is_named = any(has_gradient(fields.get(name)) for name in names_in(method.__code__))
        return dict.fromkeys(others if is_named else (), MISSING)
    names = (name for name in others if any(has_gradient(state.get(name)) for state in states))
    return {name: states[0][name] if len(states) == 1 else MISSING for name in names}


def _refuse(cls: type, name: str) -> NoReturn:
    current_trace().refuse(_stale(cls, name))


def _stale(cls: type, name: str) -> str:
    return (
        f"`{name}` of this {cls.__name__} comes of a field that is being differentiated, and its gradient "
        "cannot be passed on to that field. Make it a property, or compute it in the function"
    )


def _verify(cls: type, name: str, stored: Any, derived: Any) -> None:
    """Fail the calls in which `derived` is not what the object holds."""
    old, new = (
        [*nested_leaves(map_nested(lambda x: np.asarray(x) if type(x) in (int, float) else x, side))]
        for side in (stored, derived)
    )
    if derived is MISSING or len(old) != len(new):
        _refuse(cls, name)
    for a, b in zip(map(tracer_behind, old), map(tracer_behind, new), strict=True):
        if not all(isinstance(x, Tracer) or is_plain_numeric(x) for x in (a, b)):
            if a is not b and not (is_atom(a) and a == b):
                _refuse(cls, name)
        elif np.shape(a) != np.shape(b):
            _refuse(cls, name)
        else:
            a, b = (Tracer(as_node(x)) for x in (a, b))
            rounding = 1e3 * np.finfo(b.dtype).eps if b.dtype.kind in "fc" else 0
            is_close = np.isclose(
                a, b, rounding, rounding * np.max(abs(np.nan_to_num(b)), initial=0), equal_nan=True
            )
            check(as_node(~is_close), lambda _: TraceError(_stale(cls, name)))


@contextlib.contextmanager
def kept_in_step(pairs: Sequence[tuple[Tracer, Tracer]]) -> Iterator[None]:
    """Each pair is one array to NumPy, but only the second has a gradient. Neither may miss a write."""
    buffers = {x.buffer: x.buffer.on_read for pair in pairs for x in pair}
    for outer, inner in pairs:
        if outer.kind is Kind.ARRAY and outer.writeable:
            for reader, writer in ((outer, inner), (inner, outer)):
                hook = functools.partial(_compare, reader, writer, writer.buffer.node, reader.buffer.on_read)
                reader.buffer.on_read = hook
    try:
        yield
    finally:
        for buffer, earlier in buffers.items():
            buffer.on_read = earlier


def _now(array: Tracer) -> Node:
    return functools.reduce(lambda node, lens: lens.read(node), array.lenses, array.buffer.node)


def _compare(reader: Tracer, writer: Tracer, start: Node, earlier: Callable[[], None] | None) -> None:
    if earlier is not None:
        earlier()
    if writer.buffer.node is start or (ours := _now(reader)) is (theirs := _now(writer)):
        return
    was = functools.reduce(lambda node, lens: lens.read(node), writer.lenses, start)
    is_new = not_equal(theirs, was) & (equal(theirs, theirs) | equal(was, was))
    message = (
        "this array is also the argument that is being differentiated, "
        "and the function has written to it under "
        "its other name. Pass a copy as the argument"
    )
    check(is_new & not_equal(ours, theirs), lambda _: TraceError(message))
