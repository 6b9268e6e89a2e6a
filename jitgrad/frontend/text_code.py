"""`eval` and its kin, which read the frame of the code that calls them."""

from __future__ import annotations

import ast
import builtins
import keyword
import linecache
import sys
import types
from typing import Any

import optree

from jitgrad.frontend import access, items, operators, untraced
from jitgrad.guards.reach import Reach, names_in
from jitgrad.guards.reads import current_guards
from jitgrad.tracer import dispatch
from jitgrad.tracer.convert import is_traced
from jitgrad.tracer.registry import replaces
from jitgrad.tracer.stand_in import StandIn
from jitgrad.tracer.trace import callee

_ASK_FOR_TYPES = {"type", "isinstance", "__class__", "singledispatch"}


def unless_parsed(result: Any, operands: Any) -> Any:
    """`result`, unless it holds floats that may have been read from the text of a value with a gradient."""
    if texts := current_guards().trace.texts_of_gradient:
        given = [x for x in optree.tree_leaves(operands) if isinstance(x, str)]
        leaves = (x for x in optree.tree_leaves(result) if is_traced(x) or not isinstance(x, StandIn))
        dtypes = (getattr(x, "dtype", type(x)) for x in leaves)
        has_floats = any(x in (float, complex) or getattr(x, "kind", "") in ("f", "c") for x in dtypes)
        if has_floats and any(text in x for x in given for text in texts):
            dispatch.refuse("text")
    return result


def _caller() -> types.FrameType:
    return sys._getframe(2)


@replaces(globals)
def _globals() -> dict[str, Any]:
    namespace = _caller().f_globals
    return current_guards().root(namespace).value if type(namespace) is dict else namespace


@replaces(locals)
def _locals() -> dict[str, Any]:
    return {name: x for name, x in _caller().f_locals.items() if not name.startswith("_jitgrad")}


@replaces(dir)
def _dir(*owner: object) -> list[str]:
    if not owner:
        return sorted(name for name in _caller().f_locals if not name.startswith("_jitgrad"))
    shown = callee(type)(*owner) if is_traced(*owner) else owner[0]
    return list(untraced.call_on_values(dir, [shown], {}, "it is compiled", is_pure=False))


@replaces(eval)
def _eval(source: Any, names: Any = None, variables: Any = None, /) -> Any:
    if isinstance(source, str):
        return _evaluate(source, _caller(), names, variables)
    return _run_unseen(eval, source, _caller(), names, variables)


def _evaluate(source: str, caller: types.FrameType, names: Any, variables: Any) -> Any:
    """Text becomes a function of the variables that it names, and is traced as any other is."""
    current_guards().trace.look_at(source)
    used = names_in(compile(source.strip(), "<string>", "eval"))
    scopes = [caller.f_locals if variables is None and names is None else variables, names]
    given = {
        name: access.use(items.get_item(scope, name))
        for scope in reversed(scopes)
        for name in sorted(used)
        if scope is not None and name.isidentifier() and not keyword.iskeyword(name)
        if operators.compare("in", name, scope)
    }
    text = f"lambda {', '.join(given)}: ({source.strip()}\n)\n"
    file = f"<eval {hash(text):x} at {caller.f_code.co_filename}:{caller.f_lineno}>"
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    namespace = caller.f_globals if names is None else vars(builtins)
    function = eval(compile(text, file, "eval"), namespace if type(namespace) is dict else {})
    return unless_parsed(callee(function)(*given.values()), [source])


@replaces(exec)
def _exec(source: Any, names: Any = None, variables: Any = None, /) -> None:
    caller, statements = _caller(), ast.parse(source, "<string>").body if isinstance(source, str) else None
    if statements is None or not all(map(_is_formula, statements)):
        code = compile(source, "<string>", "exec") if isinstance(source, str | bytes) else source
        _run_unseen(exec, code, caller, names, variables)
        return
    current_guards().trace.look_at(source)
    if names is None and variables is None:
        variables = dict(caller.f_locals)
    for statement in statements:
        assert isinstance(statement, ast.Assign | ast.Expr)
        value = _evaluate(ast.unparse(statement.value), caller, names, variables)
        for target in getattr(statement, "targets", ()):
            items.set_item(names if variables is None else variables, target.id, value)


def _is_formula(statement: ast.stmt) -> bool:
    """Whether it only evaluates an expression, and perhaps names the result."""
    if any(isinstance(x, ast.NamedExpr | ast.Lambda | ast.GeneratorExp) for x in ast.walk(statement)):
        return False  # these bind a name, or look one up later
    if isinstance(statement, ast.Assign):
        return all(isinstance(x, ast.Name) for x in statement.targets)
    return isinstance(statement, ast.Expr)


def _run_unseen(run: Any, code: types.CodeType, caller: types.FrameType, names: Any, variables: Any) -> Any:
    """The code gets tracers as they are, so it must do no more with them than compute."""
    guards, used = current_guards(), names_in(code)
    if names is None:
        names, variables = caller.f_globals, dict(caller.f_locals) if variables is None else variables
    named = [scope[name] for scope in (names, variables or {}) for name in used if name in scope]
    way_out = "Call the code directly, or give it as text that only assigns expressions to names"
    reach = Reach(guards, named, by_name=True)
    if (reach.has_code or used & _ASK_FOR_TYPES) and reach.holds_unstored:
        guards.trace.refuse(f"{run.__name__} would show a traced value to code that is not traced. {way_out}")
    as_function = types.FunctionType(code, names) if not code.co_freevars else None
    barrier = untraced.open_barrier([as_function, *named], run.__name__, f"it calls {run.__name__}")
    try:
        result = run(code, names, variables)
    finally:
        barrier.close()
    if Reach(guards, (x for x in named if id(x) in guards.externals)).holds_unstored:
        guards.trace.refuse(f"code that {run.__name__} has run untraced has kept a traced value. {way_out}")
    return result
