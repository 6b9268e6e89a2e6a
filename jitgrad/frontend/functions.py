"""Turns one of the user's functions into the version of it that a trace runs."""

from __future__ import annotations

import functools
import inspect
import linecache
import marshal
import sys
import types
import weakref
from collections.abc import Callable
from typing import Any

from jitgrad.backends import disk_cache
from jitgrad.frontend import sourceless
from jitgrad.frontend.control.syntax import with_blocks
from jitgrad.frontend.rewriter import rewrite
from jitgrad.frontend.scope import Scope
from jitgrad.frontend.source import find_definition, fingerprint
from jitgrad.guards.reach import Reach
from jitgrad.guards.reads import current_guards
from jitgrad.support.threads import exclusive
from jitgrad.tracer.closures import is_prepared, is_rewritten, original_of
from jitgrad.tracer.errors import TraceError
from jitgrad.tracer.kinds import SCOPE
from jitgrad.tracer.provenance import is_library_file


@functools.lru_cache(maxsize=4096)
@exclusive  # Python's parser fails if two threads build trees at once
def _rewritten_code(code: types.CodeType, file: str) -> types.CodeType | None:
    """`file` is part of the key, since equal code objects may come from different files."""
    name = fingerprint(code)
    key = name and disk_cache.of_this_package(f"function {sys.flags.optimize} {name}")
    if key and (stored := disk_cache.fetch(key)):
        return marshal.loads(stored)
    if (definition := find_definition(code)) is None:
        return None
    rewritten = rewrite(definition, code, with_blocks)
    if key:
        disk_cache.store(key, marshal.dumps(rewritten))
    return rewritten


def prepare(function: types.FunctionType) -> Callable[..., Any]:
    prepared = _prepared(function)
    if not function.__code__.co_flags & inspect.CO_GENERATOR:
        return prepared

    @functools.wraps(prepared)
    def start(*args: Any, **kwargs: Any) -> Any:
        generator = prepared(*args, **kwargs)
        if inspect.isgenerator(generator):
            current_guards().generators_made.append(weakref.ref(generator))
        return generator

    return start


def defaults_of(function: types.FunctionType) -> list[Any]:
    """The positional and the keyword defaults of a function from outside."""
    guards = current_guards()
    external = guards.root(function)
    return [
        guards.use(guards.read_attribute(external, name))
        if external.writes or getattr(function, name)
        else None
        for name in ("__defaults__", "__kwdefaults__")
    ]


def _prepared(function: types.FunctionType) -> Callable[..., Any]:
    if is_rewritten(function):
        return function
    if is_prepared(function):
        return sourceless.entered(function)
    guards = current_guards()
    external = guards.root(function)
    defaults, keywords = defaults_of(function)
    key = prepare, id(defaults), id(keywords)
    if key not in external.reads:
        if not is_library_file(function.__code__.co_filename) or external.ref.is_argument:
            guards.prologue.require("{}.__code__ is {}", external.ref, function.__code__)
        if not external.ref.is_argument:
            for cell in function.__closure__ or ():
                guards.adopt(guards.prologue.root(cell), cell)  # an argument may share it in this call only
        hooks = Scope(function)
        linecache.lazycache(function.__code__.co_filename, function.__globals__)
        code = _rewritten_code(function.__code__, function.__code__.co_filename)
        if code is None:
            prepared = sourceless.rebound(function, hooks, defaults, keywords)
        else:
            cells = {**hooks.cells, SCOPE: types.CellType(hooks)}
            closure = tuple(cells[name] for name in code.co_freevars)
            prepared = types.FunctionType(code, function.__globals__, function.__name__, defaults, closure)
            prepared.__kwdefaults__ = keywords
        external.reads[key] = prepared
    return external.reads[key]


def unhooked(function: Any) -> Any:
    """A function that this trace has defined, as it would be outside one. Anything else as it is."""
    if not is_rewritten(function):
        return function
    guards, original = current_guards(), original_of(function)
    if not original or Reach(guards, [original.contents, function.__defaults__], into_hooked=True).tracers:
        raise TraceError(
            f"{function.__name__} is to run untraced, and so cannot use the arrays of the function around "
            "it. Pass them to it as arguments, and define it on a line of its own"
        )
    code, cells, contents = original
    guards.pin(tuple(contents.values()))
    closure = tuple(types.CellType(contents[id(x)]) if id(x) in contents else x for x in cells)
    return types.FunctionType(code, function.__globals__, None, function.__defaults__, closure)
