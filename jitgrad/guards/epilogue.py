"""The end of a call: the lines that make the function's writes and rebuild its result from the outputs."""

from __future__ import annotations

import collections
import operator
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from jitgrad.guards import overlap
from jitgrad.guards.reads import External, Guards
from jitgrad.ir.node import Node
from jitgrad.ir.views import window_strides
from jitgrad.tracer import mixed
from jitgrad.tracer.array import Kind, Tracer
from jitgrad.tracer.convert import as_node, is_numeric
from jitgrad.tracer.instances import is_plain_instance, new_instance, set_plainly, state_of
from jitgrad.tracer.kinds import ATOMS, CONTAINERS, MAPPINGS, MISSING, is_cupy_array, is_user_class
from jitgrad.tracer.selected.array import is_padded
from jitgrad.tracer.stand_in import StandIn
from jitgrad.tracer.storage import Packed, Reshaped, Windowed


def _refill(container: Any, items: Any) -> None:
    container.clear()
    if isinstance(container, list | collections.deque):
        container.extend(items)
    else:
        container.update(items)


def _overwrite(array: Any, values: Any) -> None:
    is_download = isinstance(array, np.ndarray) and hasattr(values, "get")
    array[...] = values.get() if is_download else values


def _delete_attribute(owner: Any, name: str) -> None:
    set_plainly(owner, name, None)  # the call may have made it before deleting it
    (delattr if isinstance(owner, type) else object.__delattr__)(owner, name)


_DELETERS: dict[Any, Any] = {
    setattr: _delete_attribute,
    operator.setitem: lambda table, key: table.pop(key, None),
}


def _view_of(array: Any, lenses: tuple[Windowed | Reshaped, ...]) -> Any:
    as_strided = sys.modules["cupy" if is_cupy_array(array) else "numpy"].lib.stride_tricks.as_strided
    for lens in lenses:
        if isinstance(lens, Reshaped):
            array = array.reshape(lens.shape)
        else:
            corner = array[(*(slice(walk.start, None) for walk in lens.window), ...)]
            _, strides = window_strides(array.strides, lens.window, len(lens.shape))
            array = as_strided(corner, lens.shape, strides)
    return array


class Epilogue:
    """Its lines find the program's outputs in `out`, and leave the function's result in `result`."""

    def __init__(self, guards: Guards, result: Any) -> None:
        self.outputs: list[Node] = []
        self.lines: list[str] = []
        self._guards, self._prologue = guards, guards.prologue
        self._built = {
            id(x.tracer.buffer): x.ref.name
            for x in guards.inputs
            if x.tracer.kind is Kind.ARRAY and not x.is_drawn
        }
        self._is_result = False
        self.writes = tuple(n for n, x in enumerate(guards.inputs) if x.is_written and not x.is_drawn)
        written = [guards.inputs[n] for n in self.writes]
        overlap.guard_writes(guards, written)
        for target in written:
            name, output = target.ref.name, self._output(target.tracer.node)
            self.lines.append(f"if {output} is not {name}: {self._prologue.call(_overwrite, name, output)}")
        changed = [external for external in list(guards.externals.values()) if self._write_back(external)]
        self._guard_distinct(changed)
        self._is_result = True
        self.lines.append(f"result = {self._build(result)}")

    def _output(self, node: Node) -> str:
        self.outputs.append(node)
        return f"out[{len(self.outputs) - 1}]"

    def _write_back(self, external: External) -> bool:
        prologue, name, statements = self._prologue, external.ref.name, []
        for (setter, key), value in external.writes.items():
            if value is MISSING:
                statements.append(prologue.call(_DELETERS[setter], name, prologue.constant(key)))
            else:
                setter = set_plainly if setter is setattr else setter
                statements.append(prologue.call(setter, name, prologue.constant(key), self._build(value)))
        statements += [f"{name}.append({self._build(value)})" for value in external.appended]
        if external.is_refilled:
            statements.append(prologue.call(_refill, name, self._build_container(external.shadow)))
        self.lines += statements
        return bool(statements)

    def _guard_distinct(self, changed: list[External]) -> None:
        """Objects that were guarded by type alone must not turn out to be one and the same."""
        groups = collections.defaultdict(list)
        for external in self._guards.externals.values():
            groups[type(external.value)].append(external.ref.name)
        written_types = {type(external.value) for external in changed}
        for cls, names in groups.items():
            is_at_risk = is_user_class(cls) or cls in written_types & {*CONTAINERS, types.CellType}
            if len(names) > 1 and is_at_risk:
                identities = ", ".join(f"id({name})" for name in names)
                self._prologue.require(f"len({{{identities}}}) == {len(names)}")

    def _build(self, value: Any) -> str:
        """An expression for `value` in a later call."""
        guards = self._guards
        if type(value) is np.ndarray and is_numeric(value.dtype):
            return self._build_array(Tracer(as_node(value)))
        if isinstance(value, Tracer) and self._is_result:
            return self._build_array(value)  # results share memory with nothing
        external = guards.stand_ins.get(id(value)) or guards.externals.get(id(value))
        if external is not None and not (self._is_result and value is external.shadow):
            return external.ref.name
        if isinstance(value, ATOMS):
            return self._prologue.constant(value)
        if self._is_result:
            return self._build_new(value)
        return self._build_once(value, lambda: self._build_new(value))

    def _build_once(self, original: Any, build: Callable[[], str]) -> str:
        """What the function keeps in two places is one object afterwards too."""
        if id(original) not in self._built:
            expression = build()
            name = self._built[id(original)] = f"made{len(self._built)}"
            self.lines.append(f"{name} = {expression}")
        return self._built[id(original)]

    def _build_kept_array(self, tracer: Tracer) -> str:
        """An array that the function keeps stays a view of whatever it was a view of."""
        if is_padded(tracer) and not tracer.padded.lenses:
            return self._build_once(tracer.buffer, lambda: self._build_array(tracer))
        packing = tuple(x for x in tracer.lenses[:1] if type(x) is Packed)
        lenses = tracer.lenses[len(packing) :]
        is_strided = all(type(x) is Reshaped or (type(x) is Windowed and not x.offsets) for x in lenses)
        if tracer.kind is not Kind.ARRAY or not tracer.size or not is_strided:
            return self._build_array(tracer)
        base = self._build_once(tracer.buffer, lambda: self._build_array(Tracer(tracer.buffer.read(packing))))
        return self._prologue.call(_view_of, base, self._prologue.constant(lenses)) if lenses else base

    def _build_new(self, value: Any) -> str:
        prologue, cls = self._prologue, type(value)
        if isinstance(value, Tracer):
            return self._build_kept_array(value)
        if cls in CONTAINERS or isinstance(value, tuple):
            return self._build_container(value)
        if isinstance(value, StandIn) and (recipe := value.rebuild()) is not None:
            build, parts = recipe
            return prologue.call(build, *map(self._build, parts))
        if is_plain_instance(value):
            return prologue.call(new_instance, prologue.constant(cls), self._build_container(state_of(value)))
        if not isinstance(value, type | np.ufunc | types.ModuleType):
            self._guards.trace.forbid_replay(f"it returns or keeps a {cls.__name__}, which cannot be rebuilt")
        return prologue.constant(value)

    def _build_array(self, tracer: Tracer) -> str:
        tracer = mixed.settled(tracer)
        if is_padded(tracer):
            padded, mask = map(self._output, (tracer.padded.node, tracer.mask.flat))
            return f"{padded}.compress({mask}, {tracer.axis})"
        output = self._output(tracer.node)
        if tracer.weak:
            return f"{output}.item()"
        return f"as_array({output})" if tracer.kind is Kind.ARRAY and not tracer.shape else output

    def _build_container(self, value: Any) -> str:
        prologue, cls = self._prologue, type(value)
        if cls in MAPPINGS:
            entries = (f"{self._build(key)}: {self._build(item)}" for key, item in value.items())
            pairs = "{" + ", ".join(entries) + "}"
            if cls is collections.defaultdict:
                return prologue.call(cls, prologue.constant(value.default_factory), pairs)
            return pairs if cls is dict else prologue.call(cls, pairs)
        items = "".join(f"{self._build(item)}, " for item in value)
        if cls in (list, tuple):
            return f"[{items}]" if cls is list else f"({items})"
        if isinstance(value, tuple):
            return prologue.call(tuple.__new__, prologue.constant(cls), f"({items})")
        return prologue.call(cls, f"({items})", *([repr(value.maxlen)] if cls is collections.deque else []))
