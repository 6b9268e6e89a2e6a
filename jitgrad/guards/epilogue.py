"""The end of a call: the lines that make the function's writes and rebuild its result from the outputs."""

from __future__ import annotations

import threading
import types
from collections.abc import Callable, Sequence, Set
from typing import Any

import numpy as np

from jitgrad.guards.externals import External
from jitgrad.guards.reads import Guards
from jitgrad.guards.rebuilding import Rebuilder
from jitgrad.guards.side_effects import (
    require_distinct,
    require_own_memory,
    require_records_unwritten,
    written_arrays,
)
from jitgrad.tracer.array import Tracer
from jitgrad.tracer.instances import (
    delete_plainly,
    refill,
    set_plainly,
    set_state,
    state_of,
)
from jitgrad.tracer.kinds import (
    MISSING,
    is_python_class,
)


def _overwrite(array: Any, values: Any) -> None:
    is_download = isinstance(array, np.ndarray) and hasattr(values, "get")
    array[...] = values.get() if is_download else values


def _delete_attribute(owner: Any, name: str) -> None:
    _store_attribute(owner, name, None)  # the call may have made it before deleting it
    delete_plainly(owner, name)


def _keep_only(owner: object, names: Set[str]) -> None:
    for name in state_of(owner).keys() - names:
        if type(getattr(type(owner), name, None)) is types.MemberDescriptorType:
            delete_plainly(owner, name)
        else:
            del object.__getattribute__(owner, "__dict__")[name]


def _store_attribute(owner: Any, name: str, value: Any) -> None:
    """Past any descriptor of the class, which has run in the trace."""
    if (
        hasattr(type(owner), name)
        and is_python_class(type(owner))
        and not isinstance(owner, type | threading.local)
    ):
        set_state(owner, {name: value})
    else:
        set_plainly(owner, name, value)


def _delete_item(table: dict[Any, Any], key: object) -> None:
    table.pop(key, None)


class Epilogue(Rebuilder):
    """Its lines leave the function's result in `result`."""

    def __init__(self, guards: Guards, result: Any, is_last: bool = True) -> None:
        super().__init__(guards)
        require_records_unwritten(guards)
        written = written_arrays(guards)
        self.writes = tuple(n for n, x in enumerate(guards.inputs) if x.is_written and not x.is_drawn)
        require_own_memory(guards, written)
        for target in written:
            name, output = target.ref.name, self._output(target.tracer.node)
            self.lines.append(f"if {output} is not {name}: {self._prologue.call(_overwrite, name, output)}")
        given_away = list(guards.given_away.values()) if is_last else []
        self._built |= {id(x): self._prologue.constant(x) for x in guards.given_away.values()}
        copies = [(self._prologue.constant(x), y) for x, y in guards.stored.values() if self._is_fillable(y)]
        self._built |= {id(model): name for name, model in copies}
        self._built |= {  # a view that a barrier has stored follows its array by itself
            id(model): self._prologue.constant(view)
            for view, model in guards.stored.values()
            if type(model) is Tracer and model.lenses and guards.input_behind(model)
        }
        self.made |= copies
        for value in given_away:
            self._fill(self._prologue.constant(value), value)
        for name, model in copies:  # made at a barrier, and kept up to date since
            self.lines.append(
                self._prologue.call(_keep_only, name, self._prologue.constant({*state_of(model)}))
            )
            self._fill(name, model)
        changed = [external for external in list(guards.externals.values()) if self._write_back(external)]
        require_distinct(guards, changed)
        for call, owners in guards.last_effects:
            if not is_last or all(id(x) in self._built for x in owners):
                self.lines.append(f"{self._build_new(call)}()")
        self._is_result = True
        self.lines.append(f"result = {self._build(result)}")

    def run(self, outputs: Sequence[Any], as_array: Callable[[Any], Any]) -> dict[str, Any]:
        """Make the writes of the traced call itself. The variables that its lines leave are given back."""
        names = {**self._prologue.constants, **self._prologue.values, "out": outputs, "as_array": as_array}
        exec(compile("\n".join(self.lines), "<jitgrad epilogue>", "exec"), names)
        return names

    def _write_back(self, external: External) -> bool:
        prologue, name, statements = self._prologue, external.ref.name, []
        for (setter, key), value in external.writes.items():
            if value is MISSING:
                delete = _delete_attribute if setter in (setattr, delattr) else _delete_item
                statements.append(prologue.call(delete, name, prologue.constant(key)))
            else:
                setter = _store_attribute if setter is setattr else setter
                statements.append(prologue.call(setter, name, prologue.constant(key), self._build(value)))
        statements += [f"{name}.append({self._build(value)})" for value in external.appended]
        if external.is_refilled:
            statements.append(prologue.call(refill, name, self._build_container(external.shadow)))
        self.lines += statements
        return bool(statements)
