"""Finds the syntax tree of a function, and makes sure that it is the code that the function runs."""

from __future__ import annotations

import ast
import dis
import functools
import linecache
import sys
import types
from collections.abc import Iterator
from typing import Any

from jitgrad.ir.threads import ignoring_warnings

Definition = ast.FunctionDef | ast.Lambda

# Instructions that depend on how the surrounding module was compiled, not on the function's own text.
_INCIDENTAL = {"PUSH_NULL", "NOP", "EXTENDED_ARG", "PRECALL", "RESUME"}


def _text(code: types.CodeType) -> str:
    if code.co_filename == "<string>" and sys.argv[:1] == ["-c"] and len(sys.orig_argv) > len(sys.argv):
        return sys.orig_argv[-len(sys.argv)]
    return "".join(linecache.getlines(code.co_filename))


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


@functools.lru_cache(maxsize=16)
def _parse(text: str) -> tuple[list[Definition], list[types.CodeType]]:
    """The definitions in a module's text, and the code objects that they compile to."""
    try:
        with ignoring_warnings():
            tree = ast.parse(text)
            module = compile(text, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except (SyntaxError, ValueError):
        return [], []
    return [node for node in ast.walk(tree) if isinstance(node, Definition)], list(_codes(module))


def _meaning(code: types.CodeType) -> list[Any]:
    steps: list[Any] = [code.co_varnames, code.co_freevars]
    for step in dis.get_instructions(code):
        if isinstance(step.argval, types.CodeType):
            steps.append(_meaning(step.argval))
        elif step.opname not in _INCIDENTAL:
            operand = None if step.opcode in dis.hasjrel else repr(step.argval)
            steps.append((step.opname.replace("LOAD_METHOD", "LOAD_ATTR"), operand))
    return steps


def _first_line(node: Definition) -> int:
    return min(x.lineno for x in (node, *getattr(node, "decorator_list", ())))


def _holds(node: ast.Lambda, code: types.CodeType) -> bool:
    """Whether the instructions of `code` lie in this lambda's body."""
    body = node.body
    start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    places: list[Any] = [x.positions for x in dis.get_instructions(code) if x.opname != "RETURN_VALUE"]
    spans = [((line, left), (last, right)) for line, last, left, right in places if line and right]
    return bool(spans) and all(start <= first and last <= end for first, last in spans)


def find_definition(code: types.CodeType) -> Definition | None:
    """The tree that `code` was compiled from, or `None` if its text is gone or has been edited since."""
    definitions, compiled = _parse(_text(code))
    twins = [x for x in compiled if (x.co_name, x.co_firstlineno) == (code.co_name, code.co_firstlineno)]
    # pytest rewrites `assert`, which leaves names that no source text can hold.
    has_rewritten_asserts = any(
        name.startswith("@py") for x in _codes(code) for name in x.co_names + x.co_varnames
    )
    if not has_rewritten_asserts and _meaning(code) not in map(_meaning, twins):
        return None
    found = [
        node
        for node in definitions
        if getattr(node, "name", "<lambda>") == code.co_name and _first_line(node) == code.co_firstlineno
    ]
    if len(found) > 1:  # lambdas on one line, the innermost last
        found = [node for node in found if isinstance(node, ast.Lambda) and _holds(node, code)]
    return found[-1] if found else None
