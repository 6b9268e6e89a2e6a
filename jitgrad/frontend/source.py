"""Finds the syntax tree of a function, and makes sure that it is the code that the function runs."""

from __future__ import annotations
import __future__

import ast
import bisect
import dis
import functools
import hashlib
import itertools
import linecache
import marshal
import re
import sys
import types
from collections.abc import Iterator
from typing import Any

from jitgrad.frontend.walks import children
from jitgrad.support.threads import ignoring_warnings

Definition = ast.FunctionDef | ast.Lambda

# Instructions that depend on how the surrounding module was compiled, not on the function's own text.
_INCIDENTAL = {"PUSH_NULL", "NOP", "EXTENDED_ARG", "PRECALL", "RESUME"}
_BEFORE_DEFINITION = re.compile(r"\n\n(?=@|def |class )")
_IMPORT = re.compile(
    r"^import [\w., ]+$|^from (?!__future__)\S+ import (?:[\w, ]+$|\([\w,\s]*\))", re.MULTILINE
)
_MOST_MARGINS = 16  # unindented lines in one typed statement, such as decorators and closing brackets


_last_read: list[tuple[list[str], str]] = [([], "")]


def _text_of(file: str) -> str:
    """The same string for as long as it is the same file, so that caches need not hash it again."""
    lines, text = _last_read[0]
    if (now := linecache.getlines(file)) != lines:
        _last_read[0] = list(now), (text := "".join(now))
    return text


def _texts(code: types.CodeType) -> Iterator[str]:
    """The texts that `code` may have been compiled from."""
    if code.co_filename == "<string>" and sys.argv[:1] == ["-c"] and len(sys.orig_argv) > len(sys.argv):
        yield sys.orig_argv[-len(sys.argv)]
    frozen = sys.modules.get(code.co_filename.removeprefix("<frozen ").removesuffix(">"))
    yield _text_of(getattr(frozen, "__file__", None) or code.co_filename)
    if hasattr(linecache, "_getlines_from_code"):  # where the newest prompts keep their text
        yield "".join(linecache._getlines_from_code(code))
    if code.co_filename in ("<stdin>", "<console>") and "readline" in sys.modules:
        yield from _typed_statements(code, sys.modules["readline"])


def _typed_statements(code: types.CodeType, readline: Any) -> Iterator[str]:
    """Likely statements, newest first, from the history of a prompt that keeps no source text itself."""
    count = readline.get_current_history_length()
    lines = [readline.get_history_item(number + 1) or "" for number in range(count)]
    margins = [number for number, line in enumerate(lines) if not line[:1].isspace()]
    marks = ("lambda",) if code.co_name == "<lambda>" else ("@", code.co_name)
    for start in reversed(margins):
        first = start + code.co_firstlineno - 1
        if first < count and any(mark in lines[first] for mark in marks):
            ends = [end for end in (*margins, count) if end > first][:_MOST_MARGINS]
            texts = ("\n".join(lines[start:end]) + "\n" for end in ends)
            yield next((text for text in texts if _definitions(_parse(text)[0], code.co_firstlineno)), "")


def nested_codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from nested_codes(constant)


@functools.lru_cache(maxsize=32)
def _parse(text: str, flags: int = 0) -> tuple[list[ast.stmt], list[types.CodeType]]:
    """The statements in a module's text, and the code objects that they compile to."""
    try:
        with ignoring_warnings():
            tree = ast.parse(text)
            module = compile(text, "", "exec", flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except (SyntaxError, ValueError):
        return [], []
    return tree.body, list(nested_codes(module))


def _definitions(statements: list[ast.stmt], line: int) -> list[Definition]:
    """Those that start on this line, the innermost last."""
    nodes: list[ast.AST] = list(statements)
    for node in nodes:  # which grows
        if not isinstance(node, ast.stmt) or _first_line(node) <= line <= (node.end_lineno or line):
            nodes += children(node)
    return [node for node in nodes if isinstance(node, Definition) and _first_line(node) == line]


def _meaning(code: types.CodeType) -> list[Any]:
    bytecode: Any = dis.Bytecode(code)
    steps = [step for step in bytecode if step.opname not in _INCIDENTAL]
    position = functools.partial(bisect.bisect_left, [step.offset for step in steps])

    def operand(step: dis.Instruction) -> Any:
        if step.opcode in dis.hasjrel:
            return position(step.argval)
        value = code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval
        return _meaning(value) if isinstance(value, types.CodeType) else repr(value)

    return [
        (code.co_varnames, code.co_freevars, code.co_argcount, code.co_kwonlyargcount),
        [(position(x.start), position(x.end), position(x.target)) for x in bytecode.exception_entries],
        [(step.opname.replace("LOAD_METHOD", "LOAD_ATTR"), operand(step)) for step in steps],
    ]


def _first_line(node: ast.stmt | ast.Lambda) -> int:
    return min(x.lineno for x in (node, *getattr(node, "decorator_list", ())))


def _holds(node: ast.Lambda, code: types.CodeType) -> bool:
    """Whether the instructions of `code` lie in this lambda's body."""
    body = node.body
    start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    places: list[Any] = [x.positions for x in dis.get_instructions(code) if x.opname != "RETURN_VALUE"]
    spans = [((line, left), (last, right)) for line, last, left, right in places if line and right]
    return bool(spans) and all(start <= first and last <= end for first, last in spans)


@functools.lru_cache(maxsize=16)
def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def fingerprint(code: types.CodeType) -> str | None:
    """A digest of `code` and of the text of its file, if it has one."""
    try:
        content = marshal.dumps(code, 2)  # later versions depend on counts of references
    except ValueError:  # a tool has put an object among its constants
        return None
    text = _text_of(code.co_filename)
    return _digest(text) + hashlib.sha256(content).hexdigest() if text else None


def find_definition(code: types.CodeType) -> Definition | None:
    """The tree that `code` was compiled from, or `None` if its text is gone or has been edited since."""
    return next(filter(None, (_definition_in(text, code) for text in _texts(code))), None)


@functools.lru_cache(maxsize=16)
def _stretches(text: str) -> tuple[list[int], list[str]]:
    """A module's text cut where its definitions seem to begin, and how many lines precede each part.

    Each part ends with the module's first imports, since calls on imported names compile differently.
    """
    parts = _BEFORE_DEFINITION.split(text)
    skipped = [0, *itertools.accumulate(part.count("\n") + 2 for part in parts[:-1])]
    imports = "\n".join(_IMPORT.findall(parts[0]))
    return skipped, [f"{part}\n{imports}" for part in parts]


def _stretch_at(text: str, line: int) -> str:
    skipped, parts = _stretches(text)
    number = max(bisect.bisect_left(skipped, line) - 1, 0)
    return "\n" * skipped[number] + parts[number]


def _definition_in(text: str, code: types.CodeType) -> Definition | None:
    # pytest rewrites `assert`, which leaves names that no source text can hold.
    if any(name.startswith("@py") for x in nested_codes(code) for name in x.co_names + x.co_varnames):
        return _picked(_parse(text)[0], code)
    for part in (_stretch_at(text, code.co_firstlineno), text):  # a large module is slow to parse
        statements, compiled = _parse(part, code.co_flags & __future__.annotations.compiler_flag)
        twins = [x for x in compiled if (x.co_name, x.co_firstlineno) == (code.co_name, code.co_firstlineno)]
        if code in twins or _meaning(code) in map(_meaning, twins):
            return _picked(statements, code)
    return None


def _picked(statements: list[ast.stmt], code: types.CodeType) -> Definition | None:
    definitions = _definitions(statements, code.co_firstlineno)
    found = [node for node in definitions if getattr(node, "name", "<lambda>") == code.co_name]
    if len(found) > 1:  # lambdas on one line, the innermost last
        found = [node for node in found if isinstance(node, ast.Lambda) and _holds(node, code)]
    return found[-1] if found else None
