"""What a rewritten function calls: the hooks, and its own globals and cells."""

from __future__ import annotations

import functools
import importlib
import sys
import types
from collections.abc import Callable
from typing import Any, cast

from jitgrad.frontend import access, operators, protocols, statements
from jitgrad.frontend.control.hooks import Control
from jitgrad.frontend.items import get_item, set_item
from jitgrad.frontend.patterns import Subject
from jitgrad.frontend.source import nested_codes
from jitgrad.guards.reads import current_guards
from jitgrad.tracer.closures import cells_of
from jitgrad.tracer.kinds import MISSING, is_library_constant, is_library_module
from jitgrad.tracer.provenance import is_installed_file, is_library_file
from jitgrad.tracer.stand_in import StandIn
from jitgrad.tracer.trace import callee


class Target:
    """Lets `target[key]` stand wherever Python takes a name, attribute or item to assign or delete."""

    def __init__(
        self, read: Callable[[Any], Any], write: Callable[[Any, Any], None], container: Any = None
    ) -> None:
        self._read, self._write, self._container = read, write, container

    def __setitem__(self, key: Any, value: Any) -> None:
        self._write(key, value)

    def __delitem__(self, key: Any) -> None:
        self._write(key, MISSING)

    def augment(self, key: Any, name: str) -> Callable[[Any], None]:
        """The first half of `target[key] += value`, which reads before `value` is evaluated."""
        if issubclass(type(self._container), StandIn) and (rest := self._container.augmenting(key, name)):
            return rest
        before = access.use(self._read(key))
        return lambda value: self._write(key, operators.in_place(name, before, value))


def _is_fixed(value: object) -> bool:
    """Whether a library would never change this global of its own."""
    return value is not MISSING and (
        callable(value) or isinstance(value, types.ModuleType | str) or type(value) is object
    )


class Scope:
    control = Control
    subject = Subject
    attribute = staticmethod(access.get_attribute)
    item = staticmethod(get_item)
    use = staticmethod(access.use)
    binary = staticmethod(operators.binary)
    binary_chain = staticmethod(operators.binary_chain)
    in_place = staticmethod(operators.in_place)
    unary = staticmethod(operators.unary)
    compare = staticmethod(operators.compare)
    operand = operators.Hooked
    truth = staticmethod(protocols.truth)
    with_truth = staticmethod(operators.with_truth)
    without_truth = compare_chain = staticmethod(operators.without_truth)
    mapping = staticmethod(protocols.mapping)
    context = statements.Context
    metaclass = statements.ClassMaker
    raised = staticmethod(statements.raised)
    callee = staticmethod(callee)
    unpacked = staticmethod(protocols.unpacked)
    hashed = staticmethod(protocols.hashed)
    shown = staticmethod(operators.shown)

    def __init__(self, function: types.FunctionType) -> None:
        self._globals, self._builtins = function.__globals__, cast(Any, function).__builtins__
        self._code = function.__code__
        self._is_library = is_library_file(function.__code__.co_filename)
        self.cells = cells_of(function)

    def load(self, name: str) -> Any:
        """A global, or a variable of a function around the rewritten one."""
        guards = current_guards()
        if name in self.cells:
            try:
                value = guards.read_attribute(guards.root(self.cells[name]), "cell_contents")
            except ValueError:
                value = MISSING
        elif self._is_library and _is_fixed(
            value := self._globals.get(name, self._builtins.get(name, MISSING))
        ):
            return value
        else:
            value = guards.read_key(guards.root(self._globals), name)
            if value is MISSING and not is_library_constant(value := self._builtins.get(name, MISSING)):
                value = guards.read_key(guards.root(self._builtins), name)  # a program may add its own
        if value is MISSING:
            raise NameError(f"name '{name}' is not defined", name=name)
        return value

    def store(self, name: str, value: Any) -> None:
        guards = current_guards()
        guards.trace.flow.note_effect()
        if name in self.cells:
            guards.root(self.cells[name]).writes[setattr, "cell_contents"] = value
        else:
            set_item(guards.root(self._globals).value, name, value)

    @staticmethod
    def iterate(value: Any, shape: protocols.Shape | None) -> Any:
        """`shape` is that of the target which each item is unpacked into, if any."""
        items = protocols.iterate(value)
        return items if shape is None else (protocols.unpacked(x, shape) for x in items)

    def original_code(self, rewritten: types.CodeType) -> types.CodeType | None:
        """That of a function which the rewritten one defines, by the places that both were written at."""

        def key(code: types.CodeType) -> object:
            return code.co_name, code.co_firstlineno, code.co_varnames[: code.co_argcount]

        places = set(rewritten.co_positions())
        twins = [x for x in nested_codes(self._code) if key(x) == key(rewritten)]
        shared = [len(places.intersection(x.co_positions())) for x in twins]
        found = [x for x, count in zip(twins, shared, strict=True) if count == max(shared)]
        return found[0] if len(found) == 1 and found[0] is not self._code else None

    @staticmethod
    def contents_of(cell: types.CellType) -> Any:
        try:
            return Control.seen(cell.cell_contents)
        except ValueError:
            return MISSING

    def names(self) -> Target:
        return Target(self.load, self.store)

    def assign(self, name: str, value: Any) -> Any:
        """`(name := value)`."""
        self.store(name, value)
        return value

    @staticmethod
    def named(value: Any) -> Any:
        """`(local := value)`, which is a write if it stands among the arguments of a `print`."""
        current_guards().trace.flow.write_count += 1
        return value

    @staticmethod
    def attributes(owner: Any) -> Target:
        return Target(
            functools.partial(access.get_attribute, owner), functools.partial(access.set_attribute, owner)
        )

    @staticmethod
    def items(owner: Any) -> Target:
        return Target(functools.partial(get_item, owner), functools.partial(set_item, owner), owner)

    def module(self, name: str) -> types.ModuleType:
        """Once its import has run. One of the user's may be imported afresh between calls."""
        found = importlib.import_module(name, self._globals.get("__package__"))
        is_users = not is_library_module(name) and not is_installed_file(
            getattr(found, "__file__", None) or ""
        )
        if is_users and sys.modules.get(found.__name__) is found:
            current_guards().prologue.require("{}.get({}) is {}", sys.modules, found.__name__, found)
        return found

    def imported(self, module: str, name: str) -> Any:
        """`from module import name`."""
        return access.use(access.get_attribute(self.module(module), name))
