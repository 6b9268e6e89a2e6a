"""What a rewritten function calls: the hooks, and its own globals and cells."""

from __future__ import annotations

import functools
import importlib
import types
from collections.abc import Callable
from typing import Any, cast

from jitgrad.frontend import access, protocols, trace_rules
from jitgrad.frontend.control.hooks import Control
from jitgrad.guards.reads import current_guards
from jitgrad.tracer.kinds import MISSING


class Target:
    """Lets `target[key]` stand wherever Python takes a name, attribute or item to assign or delete."""

    def __init__(self, read: Callable[[Any], Any], write: Callable[[Any, Any], None]) -> None:
        self._read, self._write = read, write

    def __setitem__(self, key: Any, value: Any) -> None:
        self._write(key, value)

    def __delitem__(self, key: Any) -> None:
        self._write(key, MISSING)

    def augment(self, key: Any, name: str) -> Callable[[Any], None]:
        """The first half of `target[key] += value`, which reads before `value` is evaluated."""
        before = access.use(self._read(key))
        return lambda value: self._write(key, protocols.in_place(name, before, value))


class Scope:
    control = Control
    attribute = staticmethod(access.get_attribute)
    item = staticmethod(access.get_item)
    use = staticmethod(access.use)
    binary = staticmethod(protocols.binary)
    binary_chain = staticmethod(protocols.binary_chain)
    in_place = staticmethod(protocols.in_place)
    unary = staticmethod(protocols.unary)
    compare = staticmethod(protocols.compare)
    compare_chain = staticmethod(protocols.compare_chain)
    truth = staticmethod(protocols.truth)
    with_truth = staticmethod(protocols.with_truth)
    without_truth = staticmethod(protocols.without_truth)
    iterate = staticmethod(protocols.iterate)
    mapping = staticmethod(protocols.mapping)
    context = staticmethod(protocols.context)
    callee = staticmethod(trace_rules.callee)

    def __init__(self, function: types.FunctionType) -> None:
        self._globals, self._builtins = function.__globals__, cast(Any, function).__builtins__
        self.cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))

    def load(self, name: str) -> Any:
        """A global, or a variable of a function around the rewritten one."""
        guards = current_guards()
        if name in self.cells:
            try:
                value = guards.read_attribute(guards.root(self.cells[name]), "cell_contents")
            except ValueError:
                value = MISSING
        else:
            value = guards.read_key(guards.root(self._globals), name)
            if value is MISSING:
                value = self._builtins.get(name, MISSING)
        if value is MISSING:
            raise NameError(f"name '{name}' is not defined", name=name)
        return value

    def store(self, name: str, value: Any) -> None:
        guards = current_guards()
        if name in self.cells:
            guards.root(self.cells[name]).writes[setattr, "cell_contents"] = value
        else:
            access.set_item(guards.root(self._globals).value, name, value)

    def names(self) -> Target:
        return Target(self.load, self.store)

    def assign(self, name: str, value: Any) -> Any:
        """`(name := value)`."""
        self.store(name, value)
        return value

    @staticmethod
    def attributes(owner: Any) -> Target:
        return Target(
            functools.partial(access.get_attribute, owner), functools.partial(access.set_attribute, owner)
        )

    @staticmethod
    def items(owner: Any) -> Target:
        return Target(functools.partial(access.get_item, owner), functools.partial(access.set_item, owner))

    def imported(self, module: str, name: str) -> Any:
        """`from module import name`, once the import itself has run."""
        found = importlib.import_module(module, self._globals.get("__package__"))
        return access.use(access.get_attribute(found, name))

    @staticmethod
    def matched(subject: Any) -> Any:
        """The subject of a `match` that has class patterns, which read attributes unseen."""
        current_guards().trace.forbid_replay("it matches on classes")
        return subject
