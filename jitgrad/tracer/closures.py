"""Functions that a trace has defined: how to tell one, and what it would be outside the trace."""

from __future__ import annotations

from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple, Protocol, TypeGuard

from jitgrad.tracer.containers import is_among
from jitgrad.tracer.kinds import SCOPE, is_hooked


class Variables(Protocol):
    """The globals and cells of a function from outside, as its traced version reaches them."""

    cells: dict[str, CellType]

    def load(self, name: str) -> Any: ...

    def store(self, name: str, value: object) -> None: ...

    def original_code(self, rewritten: CodeType) -> CodeType | None: ...

    def contents_of(self, cell: CellType) -> Any: ...


class Original(NamedTuple):
    code: CodeType
    cells: list[CellType]
    contents: dict[int, object]  # of those cells that the call has made, by their ids


def is_prepared(value: object) -> TypeGuard[FunctionType]:
    """Whether it is a function that a trace has made, and so goes through the hooks."""
    return type(value) is FunctionType and is_hooked(value.__code__, value.__globals__)


def is_rewritten(value: object) -> TypeGuard[FunctionType]:
    return type(value) is FunctionType and SCOPE in value.__code__.co_freevars


def cells_of(function: FunctionType) -> dict[str, CellType]:
    """By their names, and without the one that holds the hooks."""
    pairs = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell for name, cell in pairs if name != SCOPE}


def original_of(function: FunctionType) -> Original | None:
    """The code and cells that it would have without the hooks, if they can be found."""
    if not is_rewritten(function) or function.__closure__ is None:
        return None
    outer: Variables = function.__closure__[function.__code__.co_freevars.index(SCOPE)].cell_contents
    code, made = outer.original_code(function.__code__), cells_of(function)
    cells = outer.cells | made
    if code is None or not cells.keys() >= set(code.co_freevars):
        return None
    contents = {id(x): outer.contents_of(x) for x in made.values() if not is_among(x, outer.cells.values())}
    return Original(code, [cells[name] for name in code.co_freevars], contents)
