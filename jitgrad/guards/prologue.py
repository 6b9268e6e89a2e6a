"""Straight-line Python that repeats, on a later call, the reads that a trace made of the world outside it."""

from __future__ import annotations

import datetime
import keyword
import sys
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from jitgrad.guards.step_log import StepLog
from jitgrad.ir.node import Source
from jitgrad.tracer.kinds import is_array, is_atom
from jitgrad.tracer.provenance import blamed_source
from jitgrad.tracer.trace import Outcome


class Miss(NamedTuple):
    """What a replay returns when it does not apply: the line at fault, and what its program found out."""

    source: Source | None = None
    outcomes: list[Outcome] | None = None
    log: StepLog | None = None  # of the steps that it took before it missed


class Ref(NamedTuple):
    """A value outside the trace: its name in the script, and a path to it that is alike in every trace."""

    name: str
    path: Hashable
    is_argument: bool = False


class Prologue:
    """The user's objects and text enter the code only as named constants, never as source."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.constants: dict[str, Any] = {}
        self.values: dict[str, Any] = {}  # what each variable holds in the traced call
        self.arguments: dict[str, Any] = {}  # those of the traced call, by their names in the lines
        self.paths: set[Hashable] = set()  # of the values that the call has looked at
        self._names: dict[int, str] = {}
        self._required: set[str] = set()

    def constant(self, value: Any) -> str:
        name = self._names.setdefault(id(value), f"c{len(self._names)}")
        self.constants[name] = value
        return name

    def text(self, value: str) -> str:
        return self.constant(sys.intern(str(value)))

    def root(self, value: Any) -> Ref:
        return Ref(self.constant(value), id(value))

    def variable(self, value: Any) -> str:
        name = f"v{len(self.values)}"
        self.values[name] = value
        return name

    def read(self, parent: Ref, step: Hashable, expression: str, value: Any) -> Ref:
        """Name `expression`, which is one `step` from `parent` and is `value` now."""
        name = self.variable(value)
        self.lines.append(f"{name} = {expression}")
        self.paths.add((parent.path, step))
        return Ref(name, (parent.path, step), parent.is_argument)

    def derive(self, function: Callable[..., object], parent: Ref, value: object, *rest: object) -> Ref:
        """Name `function(parent, *rest)`, which is `value` now."""
        return self.read(parent, function, self.call(function, parent.name, *map(self.constant, rest)), value)

    def read_attribute(self, parent: Ref, name: str, value: Any) -> Ref:
        if name.isascii() and name.isidentifier() and not keyword.iskeyword(name):
            return self.read(parent, name, f"{parent.name}.{name}", value)
        return self.read(parent, name, self.call(getattr, parent.name, self.constant(name)), value)

    def unpack(self, parent: Ref, expression: str, values: list[Any]) -> list[Ref]:
        """Name each item of `expression`, which fails unless there are as many as now."""
        names = [self.variable(value) for value in values]
        self.lines.append(f"[{', '.join(names)}] = {expression}")
        self.paths.add(parent.path)
        return [Ref(name, (parent.path, place), parent.is_argument) for place, name in enumerate(names)]

    def call(self, function: Any, *arguments: str) -> str:
        return f"{self.constant(function)}({', '.join(arguments)})"

    def require(self, condition: str, *operands: object) -> None:
        """Each `{}` in `condition` stands for an operand: a `Ref`, or else a constant."""
        if operands:
            condition = condition.format(*(x.name if type(x) is Ref else self.constant(x) for x in operands))
        if condition not in self._required:
            self._required.add(condition)
            self.lines.append(f"if not ({condition}): return {self.constant(Miss(blamed_source()))}")

    def still_holds(self) -> bool:
        """Whether all that has been read so far would be found again, but for what the arrays contain."""
        names = dict(self.constants)
        exec("\n    ".join(["def check(args, kwargs):", *self.lines, "return locals()"]), names)
        try:
            found = names["check"](**self.arguments)
        except Exception:  # as at a step, which has no log here
            return False
        return type(found) is dict and all(
            _is_same(x, self.values[name]) for name, x in found.items() if name in self.values
        )

    def forget_requirements(self) -> None:
        self._required.clear()

    def require_type(self, ref: Ref, value: Any) -> None:
        self.require("type({}) is {}", ref, type(value))

    def require_identity(self, ref: Ref, value: Any) -> None:
        if ref.name != self.constant(value):
            self.require("{} is {}", ref, value)

    def require_value(self, ref: Ref, value: Any) -> None:
        self.require("{0} is {1} or {2}({0}, {1})", ref, value, same_value)


def _is_same(now: Any, before: Any) -> bool:
    """A number or an array may be an input. Anything else has guards of its own."""
    if now is before or is_atom(before):
        return now is before or same_value(now, before)
    return not is_array(before) or (now.shape == before.shape and bool((now == before).all()))


def same_value(a: Any, b: Any) -> bool:
    """Whether two immutable values are interchangeable: 1 is not 1.0, nor 0.0 -0.0, and NaN is NaN."""
    if type(a) is not type(b):
        return False
    if type(a) is tuple:
        return len(a) == len(b) and all(map(same_value, a, b))
    if isinstance(a, datetime.datetime | datetime.time | datetime.tzinfo):  # one instant has many local times
        return a is b or repr(a) == repr(b)
    return bool(a == b) if type(a) in (int, str, bytes) or (a and a == a) else repr(a) == repr(b)
