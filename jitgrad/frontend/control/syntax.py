"""The second pass over a rewritten function: its loops and branches become functions, given to `Control`.

A block shares its variables with the function through `nonlocal`, so that they are cells which can be read
and set from outside. It gives a `Signal` in place of `break`, `continue` and `return`.
"""

from __future__ import annotations

import ast
import builtins
import itertools
from collections.abc import Iterable
from typing import Any

from jitgrad.frontend.rewriter import BLOCKS, SCOPE, block_of, parameters_of, unpacking
from jitgrad.frontend.walks import Transformer, children, copied, levels, walk

_PREFIX = "_jitgrad_"
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_TIED_TO_FRAME = (ast.Yield, ast.YieldFrom, ast.Await, ast.NamedExpr)
_READS_ITS_FRAME = frozenset(["locals", "vars", "eval", "exec", "dir"])
_ITERATORS = {
    "iter", "zip", "enumerate", "map", "filter", "product", "combinations", "combinations_with_replacement",
    "permutations",
}  # fmt: skip
_SEQUENCES = {*_ITERATORS, "range", "reversed", "ndindex", "pairwise", "iterrows", "itertuples"}
_VIEWS = ("keys", "values", "items")
_FOLDS = {"sum", "max", "min", "prod"}
_CONSUMERS = {
    *_FOLDS, "array", "asarray", "stack", "vstack", "hstack", "concatenate", "mean", "std", "var", "cumsum",
    "len", "reduce", "coo_array", "csr_array", "csc_array", "coo_matrix", "csr_matrix", "csc_matrix",
}  # fmt: skip
_DEEPEST = 150  # of a tree that this pass can recurse through


def _own_nodes(roots: Iterable[ast.AST], *kinds: type[ast.AST]) -> list[Any]:
    """The nodes of these kinds that run in the same frame as `roots`, or in a comprehension there."""
    nodes, closed = list(roots), (*BLOCKS, ast.expr) if issubclass(kinds[0], ast.stmt) else BLOCKS
    for node in nodes:  # which grows
        nodes += () if isinstance(node, closed) else children(node)
    return [node for node in nodes if isinstance(node, kinds)]


def _has(roots: Iterable[ast.AST], *kinds: type[ast.AST]) -> bool:
    return bool(_own_nodes(roots, *kinds))


def _load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _member(name: str) -> ast.Attribute:
    return ast.Attribute(ast.Attribute(_load(SCOPE), "control", ast.Load()), name, ast.Load())


def _located(node: Any, at: ast.AST) -> Any:
    """`node`, on the first line of `at`, which is where Python then says that its calls are."""
    if hasattr(at, "lineno"):
        node.lineno = node.end_lineno = at.lineno
        node.col_offset = node.end_col_offset = at.col_offset  # type: ignore[attr-defined]
    return node


def _control(name: str, at: ast.AST, *arguments: ast.expr) -> ast.Call:
    return _located(ast.Call(_member(name), list(arguments), []), at)


def _arguments(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def _hook_name(node: ast.AST) -> str | None:
    """Which hook of the first pass this node calls."""
    function = node.func if isinstance(node, ast.Call) else None
    is_hook = isinstance(function, ast.Attribute) and getattr(function.value, "id", None) == SCOPE
    return function.attr if is_hook else None  # type: ignore[union-attr]


def _name_called(node: Any) -> str | None:
    """The name of the global, builtin or attribute that `node` calls."""
    if isinstance(node, ast.Call) and _hook_name(node.func) == "callee":
        (function,) = node.func.args  # type: ignore[attr-defined]
        return function.args[-1].value if _hook_name(function) in ("load", "attribute") else None
    return None


def _sliced(node: Any) -> tuple[ast.expr, ast.expr] | None:
    """The owner and the key, if it is like `x[a:b]`."""
    is_item = _hook_name(node) == "use" and _hook_name(node.args[0]) == "item"
    return tuple(node.args[0].args) if is_item and isinstance(node.args[0].args[1], ast.Slice) else None


def _is_variable(node: ast.AST) -> bool:
    return isinstance(node, ast.Name) and not node.id.startswith(_PREFIX)


def _has_one_argument(call: ast.Call) -> bool:
    return len(call.args) == 1 and not call.keywords and not isinstance(call.args[0], ast.Starred)


def _runs_later(node: ast.AST) -> bool:
    """Whether it is a lambda or a generator expression of the user's."""
    return isinstance(node, ast.GeneratorExp | ast.Lambda) and hasattr(node, "lineno")


class _Cells(ast.NodeTransformer):
    """Makes the target of a comprehension assign to variables of the function around it."""

    def __init__(self, names: list[str]) -> None:
        self._names = names

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id not in self._names or not isinstance(node.ctx, ast.Store):
            return node
        cells = ast.Attribute(ast.Lambda(_arguments(), _load(node.id)), "__closure__", ast.Load())
        return ast.Attribute(ast.Subscript(cells, ast.Constant(0), ast.Load()), "cell_contents", ast.Store())


class _Blocks(Transformer):
    def __init__(self, is_tied: bool) -> None:
        self._is_tied = is_tied  # whether any expression is tied to its frame, which few are
        self._numbers = itertools.count()
        self._is_plain = False  # in a generator or a class body, control flow stays as it is
        self._in_block = False
        self._shared: set[str] = set()  # the variables of the running function that its blocks assign

    def _name(self) -> str:
        return f"{_PREFIX}{next(self._numbers)}"

    def _bound(self, body: list[ast.stmt]) -> set[str]:
        return block_of(body, may_name=self._is_tied).bound

    # Scopes

    def _visit_scope(self, node: Any) -> Any:
        saved = self._is_plain, self._in_block, self._shared
        is_function = isinstance(node, _FUNCTIONS)
        if is_function:
            node.args = self.visit(node.args)
        for field in ("decorator_list", "bases", "keywords"):
            if hasattr(node, field):
                setattr(node, field, [self.visit(x) for x in getattr(node, field)])
        body = node.body if isinstance(node.body, list) else [node.body]
        is_async = isinstance(node, ast.AsyncFunctionDef)
        self._is_plain = (
            not is_function or is_async or (self._is_tied and _has(body, ast.Yield, ast.YieldFrom))
        )
        self._is_plain |= _is_recursive(node)  # blocks would use up the stack several times as fast
        self._in_block, self._shared = False, set()
        if isinstance(node, ast.Lambda):
            node.body = self.visit(node.body)
        else:
            node.body = self._statements(body) if self._is_plain else self._function_body(node)
        self._is_plain, self._in_block, self._shared = saved
        return node

    visit_FunctionDef = visit_AsyncFunctionDef = visit_Lambda = visit_ClassDef = _visit_scope

    def _function_body(self, node: ast.FunctionDef) -> list[ast.stmt]:
        declared = [name for x in _own_nodes(node.body, ast.Nonlocal) for name in x.names]
        parameters = [x.arg for x in parameters_of(node.args)]
        nested = _own_nodes(node.body, ast.For, ast.While, ast.If)
        returns_early = _has(nested, ast.Return)
        assigned = self._bound(node.body)
        self._in_block = returns_early
        body = self._statements(node.body)
        # A bare annotation makes a name local, for the blocks to share, and leaves it unbound.
        own = sorted(self._shared - {*declared, *parameters})
        body[:0] = [ast.AnnAssign(ast.Name(name, ast.Store()), ast.Constant(0), None, 1) for name in own]
        if declared:
            body.insert(0, ast.Nonlocal(declared))
        if not returns_early:
            return body
        if rebound := [name for name in parameters if name in assigned]:
            body.insert(0, ast.Nonlocal(rebound))
        body.append(ast.Return(_control("returned", node)))
        whole = self._definition(body, node)
        result = ast.Attribute(_control("branch", node, _load(whole.name)), "value", ast.Load())
        return [whole, _located(ast.Return(result), node)]

    def visit_Nonlocal(self, node: ast.Nonlocal) -> ast.stmt:
        return node if self._is_plain else ast.Pass()

    def _definition(self, body: list[ast.stmt], at: ast.AST, *parameters: str) -> ast.FunctionDef:
        definition: Any = ast.parse("def block(): pass").body[0]
        definition.name, definition.args, definition.body = self._name(), _arguments(*parameters), body
        return _located(definition, at)

    def _block(
        self, body: list[ast.stmt], at: ast.AST, *parameters: str, visit: Any = None
    ) -> ast.FunctionDef:
        names = sorted(self._bound(body))
        self._shared.update(names)
        saved, self._in_block = self._in_block, True
        body = (visit or self._statements)(body)
        self._in_block = saved
        return self._definition([*([ast.Nonlocal(names)] if names else []), *body], at, *parameters)

    def _run(self, blocks: list[ast.FunctionDef], call: ast.expr, at: ast.AST, exits: bool) -> list[ast.stmt]:
        if not exits:
            return [*blocks, _located(ast.Expr(call), at)]
        name = self._name()
        signal = ast.NamedExpr(ast.Name(name, ast.Store()), call)
        return [*blocks, _located(ast.If(signal, [ast.Return(_load(name))], []), at)]

    # Statements

    def visit_Return(self, node: ast.Return) -> ast.stmt:
        if isinstance(node.value, ast.Tuple):
            parts = node.value.elts
            parts[:] = [_control("among_results", x, x) if _is_variable(x) else self.visit(x) for x in parts]
        else:
            node.value = node.value and self._passed(node.value)
        if self._in_block:
            node.value = _control("returned", node, *filter(None, [node.value]))
        return node

    def _visit_jump(self, node: ast.stmt) -> ast.stmt:
        return node if self._is_plain else _located(ast.Return(_member(type(node).__name__.upper())), node)

    visit_Break = visit_Continue = _visit_jump

    def _branches(self, body: list[Any]) -> list[ast.stmt]:
        """An `if` and its `elif`s, as they are."""
        (node,) = body
        node.test, node.body = self._test(node.test), self._statements(node.body)
        is_chain = len(node.orelse) == 1 and isinstance(node.orelse[0], ast.If)
        node.orelse = self._branches(node.orelse) if is_chain else self._statements(node.orelse)
        return body

    def _test(self, node: ast.expr) -> ast.expr:
        """The test of a statement whose block merges the ways through it anyway."""
        if isinstance(node, ast.BoolOp):
            node.values = [self._test(x) for x in node.values]
            return node
        return self.visit(node)

    def visit_If(self, node: ast.If) -> Any:
        if self._is_plain:
            return self.generic_visit(node)
        exits = _has([node], ast.Return, ast.Break, ast.Continue)
        block = self._block([node], node, visit=self._branches)
        return self._run([block], _control("branch", node, _load(block.name)), node, exits)

    def _loop(
        self, node: ast.For | ast.While, hook: str, head: list[ast.expr], blocks: list[Any], exits: bool
    ) -> Any:
        if node.orelse:
            blocks.append(self._block(node.orelse, node))
        return self._run(blocks, _control(hook, node, *head, *(_load(x.name) for x in blocks)), node, exits)

    def _left_to_python(self, node: ast.For | ast.comprehension, cause: str, hook: str = "unrolled") -> Any:
        self.generic_visit(node)
        node.iter = _control(hook, node.iter, node.iter, ast.Constant(cause))
        return node

    def visit_comprehension(self, node: ast.comprehension) -> ast.AST:
        cause = "it is a comprehension that neither makes a list nor feeds a loop"
        return self.generic_visit(node) if node.is_async else self._left_to_python(node, cause)

    def visit_DictComp(self, node: ast.DictComp) -> ast.AST:
        if (first := node.generators[0]).is_async:
            return self.generic_visit(node)
        del node.generators[0]
        self.generic_visit(node)
        node.generators.insert(0, self._left_to_python(first, "it makes a dict", "wholly_unrolled"))
        return node

    def visit_For(self, node: ast.For) -> Any:
        if self._is_plain:
            return self._left_to_python(node, "it is in a generator")
        exits, item = _loop_exits(node), self._name()
        target = _located(
            ast.Assign([node.target], unpacking(node.target, _located(_load(item), node))), node
        )
        body = self._block([target, *node.body], node, item)
        return self._loop(node, "run_for", [self._sequence(node.iter)], [body], exits)

    def visit_While(self, node: ast.While) -> Any:
        if self._is_plain:
            return self.generic_visit(node)
        exits = _loop_exits(node)
        test = self._block(
            [ast.Expr(node.test)], node, visit=lambda _: [_located(ast.Return(self._test(node.test)), node)]
        )
        return self._loop(node, "run_while", [], [test, self._block(node.body, node)], exits)

    def _sequence(self, node: Any) -> ast.expr:
        """What a loop runs over, with `range` and its kin left to be described."""
        node = node.args[0] if _hook_name(node) == "iterate" else node
        if _is_variable(node):
            return _control("listed", node, node)
        is_view = _name_called(node) in _VIEWS and not (node.args or node.keywords)
        if is_view and _hook_name(method := node.func.args[0]) == "attribute":
            return _control("viewing", node, self._passed(method.args[0]), method.args[1])
        if (sliced := _sliced(node)) is not None:
            owner, key = sliced
            return _control("slicing", node, self._passed(owner), self.visit(key))
        if _name_called(node) not in _SEQUENCES:
            return self._passed(node)
        node.func = _control("describing", node, self.visit(node.func.args[0]))
        node.args = [self._sequence(x) for x in node.args]
        node.keywords = [self.visit(x) for x in node.keywords]
        return node

    def _passed(self, node: Any) -> ast.expr:
        """`node`, in a place that only stores its value or hands it on, and so can take a deferred one."""
        if _is_variable(node):
            return _control("passed", node, node)
        if self._makes_list(node):
            return _control("passed", node, self._maybe_private(node))
        if _hook_name(node) == "use":
            return _control("pass_on", node, self.visit(node.args[0]))
        if isinstance(node, ast.GeneratorExp) and len(node.generators) == 1 and self._can_roll(node):
            maker, sequence = self._generator(node)
            return _located(ast.Call(_control("postponing", node, maker), [sequence], []), node)
        if _name_called(node) not in _ITERATORS or self._is_plain:
            return self.visit(node)
        node.func = _control("postponing", node, self.visit(node.func.args[0]))
        node.args, node.keywords = list(map(self._passed, node.args)), list(map(self.visit, node.keywords))
        return node

    def _plainly(self, node: Any) -> Any:
        """A copy of `node` with its control flow left as it is."""
        saved, self._is_plain = self._is_plain, True
        original = self.generic_visit(copied(node))
        self._is_plain = saved
        return original

    def _generator(self, node: ast.GeneratorExp) -> tuple[ast.expr, ast.expr]:
        """A `Generator`, and what it runs over."""
        first: Any = node.generators[0]
        iterable, items = first.iter.args[0], self._name()
        first.iter.args[0] = _load(items)
        original = ast.Lambda(_arguments(items), self._plainly(node))
        maker = _control("generator", node, self._body(node), original, ast.Constant(bool(first.ifs)))
        return maker, self._sequence(iterable)

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        if self._is_plain or len(node.targets) > 1:
            return self.generic_visit(node)
        node.value, node.targets = self._assigned(node.targets[0], node.value), [self.visit(node.targets[0])]
        return node

    def _assigned(self, target: ast.expr, value: Any) -> ast.expr:
        """A new list that goes straight into a variable is private to it."""
        if _is_variable(target):
            is_display = isinstance(value, ast.List)
            return _control("private", value, self.visit(value)) if is_display else self._maybe_private(value)
        items = value.args[0] if _hook_name(value) == "unpacked" else value
        if isinstance(target, ast.Tuple) and isinstance(items, ast.Tuple):
            is_spread = any(isinstance(x, ast.Starred) for x in (*target.elts, *items.elts))
            if not is_spread and len(target.elts) == len(items.elts):
                items.elts = list(map(self._assigned, target.elts, items.elts))
                return items
        return (
            self._passed(value)
            if isinstance(target, ast.Subscript) and _hook_name(target.value) == "attributes"
            else self.visit(value)
        )

    def visit_match_case(self, node: ast.match_case) -> ast.match_case:
        node.guard, node.body = node.guard and self.visit(node.guard), self._statements(node.body)
        return node

    # Expressions

    def visit_Name(self, node: ast.Name) -> ast.expr:
        is_read = isinstance(node.ctx, ast.Load) and _is_variable(node)
        return _control("seen", node, node) if is_read else node

    def _can_defer(self, node: ast.AST) -> bool:
        return not self._is_plain and not (self._is_tied and _has([node], *_TIED_TO_FRAME))

    def _visit_choice(self, node: ast.expr) -> ast.AST:
        can_defer = self._can_defer(node)
        self.generic_visit(node)
        return _control("choice", node, ast.Lambda(_arguments(), node)) if can_defer else node

    visit_IfExp = visit_BoolOp = _visit_choice

    def _maybe_private(self, node: Any) -> ast.expr:
        """`node`, in a place that can take a `Private` list."""
        if (sliced := _sliced(node)) is not None and _is_variable(sliced[0]):
            return _control("part", node, sliced[0], self.visit(sliced[1]))
        if not self._makes_list(node):
            return self._passed(node)
        if isinstance(node, ast.ListComp):
            sink, sequence = ast.List([], ast.Load()), self._sequence(node.generators[0].iter)
            return _control("each", node, _control("private", node, sink), sequence, self._body(node))
        node.func = _control("lister", node.func, self.visit(node.func.args[0]))
        node.args = [self._terms(node.args[0])]
        return node

    def _makes_list(self, node: Any) -> bool:
        """Whether a rolled loop may fill it."""
        if isinstance(node, ast.ListComp):
            return self._can_roll(node)
        return _name_called(node) == "list" and _has_one_argument(node) and not self._is_plain

    def _can_roll(self, node: ast.ListComp | ast.GeneratorExp) -> bool:
        return self._can_defer(node) and not any(x.is_async for x in node.generators)

    def _terms(self, node: ast.expr) -> ast.expr:
        """The argument of a call that takes all its items at once."""
        if isinstance(node, ast.GeneratorExp) and self._can_roll(node):
            return _control("terms", node, *self._generator(node))
        return self._passed(node)

    def _body(self, node: ast.ListComp | ast.GeneratorExp) -> ast.expr:
        """Each item gets variables of its own, but for those that code which runs later could notice."""
        stored = (x for part in node.generators for x in walk(part.target) if isinstance(x, ast.Name))
        first, *rest = node.generators
        lazy = (x for part in (node.elt, *first.ifs, *rest) for x in walk(part) if _runs_later(x))
        mentioned = {x.id for part in lazy for x in walk(part) if isinstance(x, ast.Name)}
        shared = sorted(mentioned.intersection(x.id for x in stored if isinstance(x.ctx, ast.Store)))
        body = self._item_body(node, node.generators, _Cells(shared))
        unbound: list[ast.expr] = [_member("UNBOUND") for _ in shared]
        return ast.Call(ast.Lambda(_arguments(*shared), body), unbound, []) if shared else body

    def _item_body(self, node: Any, generators: list[ast.comprehension], cells: _Cells) -> ast.Lambda:
        first, *rest = generators
        inner_sink, item = self._name(), self._name()
        if rest:
            sequence, inner = self._sequence(rest[0].iter), self._item_body(node, rest, cells)
            element = _control("each", node, _load(inner_sink), sequence, inner)
        else:
            element = ast.Call(_control("appender", node, _load(inner_sink)), [self.visit(node.elt)], [])
        once = ast.Tuple([unpacking(first.target, _located(_load(item), node))], ast.Load())
        tests = [self.visit(x) for x in first.ifs]
        body = ast.ListComp(
            element, [ast.comprehension(cells.visit(self.visit(first.target)), once, tests, 0)]
        )
        return ast.Lambda(_arguments(inner_sink, item), body)

    def visit_ListComp(self, node: ast.ListComp) -> ast.AST:
        if not self._can_roll(node):
            return self.generic_visit(node)
        return _control("seen", node, self._maybe_private(node))

    def visit_Call(self, node: Any) -> ast.AST:
        hook = _hook_name(node)
        first: Any = next(iter(node.args), None)
        if hook == "item":
            owner = first if _is_variable(first) else self.visit(first)
            return _control("item", node, owner, self._key(node.args[1]))
        if hook == "truth" and _is_variable(first):
            return _control("truth", node, first)
        if hook == "compare_chain" and self._can_defer(node):
            return self._visit_choice(node)
        method = first.args[1].value if hook == "callee" and _hook_name(first) == "attribute" else None
        if method in ("append", "extend") and _is_variable(first.args[0]):
            return _control("appender", node, *first.args)
        if hook == "in_place" and first.value == "add" and _is_variable(node.args[1]):
            return _located(
                ast.Call(_control("adder", node, node.args[1]), [self.visit(node.args[2])], []), node
            )
        if hook == "compare" and first.value in ("is", "is_not"):
            node.args[1:] = map(self._passed, node.args[1:])
            return node
        if _hook_name(node.func) != "callee":
            return self.generic_visit(node)
        if self._makes_list(node):
            return _control("seen", node, self._maybe_private(node))
        if (name := _name_called(node)) not in _CONSUMERS or first is None or isinstance(first, ast.Starred):
            visit = self.visit if name in vars(builtins) else self._passed
            node.func, node.args = self.visit(node.func), list(map(visit, node.args))
            for keyword in node.keywords:
                keyword.value = visit(keyword.value)
            return node
        node.func = _control("consumer", node.func, self.visit(node.func.args[0]))
        is_fold = name in _FOLDS and isinstance(first, ast.GeneratorExp)
        rest = map(self._passed if name == "reduce" else self.visit, node.args[1:])
        node.args = [(self._terms if is_fold else self._consumed)(first), *rest]
        node.keywords = [self.visit(x) for x in node.keywords]
        return node

    def _key(self, node: ast.expr) -> ast.expr:
        """A subscript, which may be or hold a field of a record."""
        if isinstance(node, ast.Tuple):
            node.elts = list(map(self._key, node.elts))
            return node
        return self._passed(node) if _is_variable(node) or _hook_name(node) == "use" else self.visit(node)

    def _consumed(self, node: ast.expr) -> ast.expr:
        """The first argument of a call that can take a `Private` list there, or in a tuple there."""
        if isinstance(node, ast.Tuple) and not any(isinstance(x, ast.Starred) for x in node.elts):
            return _control("spelled", node, *map(self._consumed, node.elts))
        return node if _is_variable(node) else self._maybe_private(node)


def _is_recursive(node: Any) -> bool:
    """Whether a function without loops calls itself by name."""
    if not isinstance(node, ast.FunctionDef) or _has(node.body, ast.For, ast.While):
        return False
    called: list[Any] = [x.args[0] for x in walk(node) if type(x) is ast.Call and _hook_name(x) == "callee"]
    names = (x.args[0].value if _hook_name(x) == "load" else getattr(x, "id", None) for x in called)
    return node.name in names


def _loop_exits(node: ast.For | ast.While) -> bool:
    """Whether the code around a loop can be left from inside it."""
    return _has([node], ast.Return) or _has(node.orelse, ast.Break, ast.Continue)


def with_blocks(definition: Any) -> Any:
    """A function that the first pass has rewritten, with its control flow handed to `Control`."""
    by_depth = levels(definition)
    nodes = [*itertools.chain.from_iterable(by_depth)]
    loads: list[Any] = [x for x in nodes if type(x) is ast.Call and _hook_name(x) == "load"]
    reads_frame = any(x.args[0].value in _READS_ITS_FRAME for x in loads)
    if not reads_frame and len(by_depth) <= _DEEPEST:
        definition = _Blocks(not {*map(type, nodes)}.isdisjoint(_TIED_TO_FRAME)).visit(definition)
    for handler in [x for x in nodes if isinstance(x, ast.ExceptHandler)]:
        handler.body.insert(0, _located(ast.Expr(_control("caught", handler)), handler))
    return definition
