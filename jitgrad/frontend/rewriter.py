"""Rewrites a function's syntax tree so that its calls, reads and writes go through a `Scope`'s hooks.

Local variables and control flow are left as they are. Functions defined inside are rewritten with it.
"""

from __future__ import annotations
import __future__

import ast
import itertools
import types
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from jitgrad.frontend.patterns import as_data
from jitgrad.frontend.source import Definition
from jitgrad.frontend.walks import Transformer, children, copied, fill_locations, walk
from jitgrad.tracer.kinds import SCOPE

_OPERATORS = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv",
    ast.Mod: "mod", ast.Pow: "pow", ast.MatMult: "matmul", ast.BitAnd: "and", ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.LShift: "lshift", ast.RShift: "rshift", ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert",
    ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne",
    ast.Is: "is", ast.IsNot: "is_not", ast.In: "in", ast.NotIn: "not_in",
}  # fmt: skip
_LOAD = ast.Load()
_DEEPEST_NESTING = 50
_CHAINED = "_jitgrad_chained"  # the value of an assignment with several targets
_NAMED_BLOCKS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
BLOCKS = (*_NAMED_BLOCKS, ast.Lambda)


class _Block(NamedTuple):
    """One level of Python's scoping."""

    bound: set[str]
    declared_global: set[str]
    is_class: bool = False
    first_parameter: str | None = None


def parameters_of(arguments: ast.arguments) -> list[ast.arg]:
    rest = [x for x in (arguments.vararg, arguments.kwarg) if x is not None]
    return [*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs, *rest]


def _names_bound(statement: ast.AST) -> list[str]:
    """The names that a node binds other than through an `ast.Name`."""
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return [alias.asname or alias.name.split(".")[0] for alias in statement.names]
    if isinstance(statement, (*_NAMED_BLOCKS, ast.ExceptHandler, ast.MatchAs, ast.MatchStar)):
        return [statement.name] if statement.name else []
    return [statement.rest] if isinstance(statement, ast.MatchMapping) and statement.rest else []


def block_of(
    body: Iterable[ast.AST], parameters: Iterable[str] = (), is_class: bool = False, may_name: bool = True
) -> _Block:
    """Unless its expressions `may_name` a value, with `:=`, only targets are looked into."""
    parameters = list(parameters)
    bound = set(parameters)
    declared: set[str] = set()
    declared_global: set[str] = set()
    pending = list(body)
    while pending:
        node = pending.pop()
        if isinstance(node, ast.expr):
            if type(node) is not ast.Name:
                is_open = type(node) in (ast.Tuple, ast.List, ast.Starred) or (
                    may_name and type(node) is not ast.Lambda
                )
                pending += children(node) if is_open else ()
            elif type(node.ctx) is not ast.Load:
                bound.add(node.id)
            continue
        bound.update(_names_bound(node))
        if isinstance(node, (ast.Global, ast.Nonlocal)):
            declared.update(node.names)
            declared_global.update(node.names if isinstance(node, ast.Global) else ())
        elif isinstance(node, ast.comprehension):
            pending += [node.iter, *node.ifs]
        elif not isinstance(node, BLOCKS):
            pending += children(node)
    return _Block(bound - declared, declared_global, is_class, next(iter(parameters), None))


def _hook(name: str, at: ast.AST, *arguments: ast.expr | str) -> ast.Call:
    # Python gives a method call the line on which the method's name ends.
    function = ast.Attribute(ast.Name(SCOPE, _LOAD), name, _LOAD)
    call = ast.Call(function, [ast.Constant(x) if isinstance(x, str) else x for x in arguments], [])
    ast.copy_location(call, at)
    function.lineno = function.end_lineno = call.lineno
    function.col_offset = function.end_col_offset = call.col_offset
    return call


def _thunk(body: ast.expr) -> ast.Lambda:
    return ast.Lambda(ast.arguments([], [], None, [], [], None, []), body)


def _shape_of(target: ast.expr) -> Any:
    if isinstance(target, ast.Tuple | ast.List):
        return tuple(map(_shape_of, target.elts))
    return ... if isinstance(target, ast.Starred) else None


def _shape(target: ast.expr | None) -> ast.Constant:
    return ast.Constant(None if target is None else _shape_of(target))


def unpacking(target: ast.expr, value: ast.expr) -> ast.expr:
    """What to assign to `target` in place of `value`."""
    return (
        _hook("unpacked", value, value, _shape(target)) if isinstance(target, ast.Tuple | ast.List) else value
    )


def _as_key(key: ast.expr) -> ast.expr:
    return key if isinstance(key, ast.Constant | ast.Starred) else _hook("hashed", key, key)


class Rewriter(Transformer):
    def __init__(self, class_name: str | None) -> None:
        self._blocks: list[_Block] = []
        self._class_name = class_name

    @contextmanager
    def _inside(self, block: _Block) -> Iterator[None]:
        self._blocks.append(block)
        yield
        self._blocks.pop()

    def _is_outer(self, name: str) -> bool:
        """Whether `name` belongs to the module, or to a function around the one being rewritten."""
        for depth, block in enumerate(reversed(self._blocks)):
            if depth and block.is_class:
                if name == "__class__":
                    return False
            elif name in block.declared_global:
                return True
            elif name in block.bound:
                return False
        return True

    def _mangled(self, name: str) -> str:
        is_private = name.startswith("__") and not name.endswith("__") and self._class_name
        return f"_{(self._class_name or '').lstrip('_')}{name}" if is_private else name

    # Scopes

    def rewrite_body(self, node: Definition | ast.AsyncFunctionDef) -> None:
        body = node.body if isinstance(node.body, list) else [node.body]
        parameters = parameters_of(node.args)
        for parameter in parameters:
            parameter.annotation = None
        with self._inside(block_of(body, (x.arg for x in parameters))):
            if isinstance(node, ast.Lambda):
                node.body = self.visit(node.body)
            else:
                node.body, node.returns = self._statements(node.body), None

    def _visit_function(self, node: Any) -> Any:
        node.args.defaults = [self.visit(x) for x in node.args.defaults]
        node.args.kw_defaults = [x and self.visit(x) for x in node.args.kw_defaults]
        self.rewrite_body(node)
        return node if isinstance(node, ast.Lambda) else self._decorated(node)

    visit_FunctionDef = visit_AsyncFunctionDef = visit_Lambda = _visit_function

    def _decorated(self, node: Any) -> list[ast.stmt]:
        node.decorator_list = [_hook("callee", x, self.visit(x)) for x in node.decorator_list]
        return [node, *self._publish(node)]

    def _publish(self, statement: ast.stmt) -> list[ast.stmt]:
        """Pass on what a `def` or `import` has bound to a name that is declared global or nonlocal."""
        outer = filter(self._is_outer, _names_bound(statement))
        return [ast.Expr(_hook("store", statement, name, ast.Name(name, ast.Load()))) for name in outer]

    def visit_ClassDef(self, node: ast.ClassDef) -> list[ast.stmt]:
        node.bases, keywords = list(map(self.visit, node.bases)), list(map(self.visit, node.keywords))
        maker = _hook("metaclass", node, *(x.value for x in keywords if x.arg == "metaclass"))
        node.keywords = [ast.keyword("metaclass", maker), *(x for x in keywords if x.arg != "metaclass")]
        enclosing, self._class_name = self._class_name, node.name
        with self._inside(block_of(node.body, is_class=True)):
            node.body = self._statements(node.body)
        self._class_name = enclosing
        return self._decorated(node)

    def _visit_comprehension(self, node: Any) -> Any:
        first = self._iterated(node.generators[0].iter, node.generators[0].target)
        with self._inside(block_of(generator.target for generator in node.generators)):
            for place, generator in enumerate(node.generators):
                generator.iter = self._iterated(generator.iter, generator.target) if place else first
                generator.target = self.visit(generator.target)
                generator.ifs = [self._tested(x) for x in generator.ifs]
            for field in ("key", "value") if isinstance(node, ast.DictComp) else ("elt",):
                part = self.visit(getattr(node, field))
                setattr(
                    node, field, _as_key(part) if field == "key" or isinstance(node, ast.SetComp) else part
                )
        return node

    visit_ListComp = visit_SetComp = visit_DictComp = visit_GeneratorExp = _visit_comprehension

    def _visit_declaration(self, node: Any) -> ast.stmt:
        node.names = [name for name in node.names if not self._is_outer(name)]
        return node if node.names else ast.copy_location(ast.Pass(), node)

    visit_Global = visit_Nonlocal = _visit_declaration

    def visit_Import(self, node: ast.Import) -> list[ast.stmt]:
        guards = [ast.copy_location(ast.Expr(_hook("module", node, x.name)), node) for x in node.names]
        return [node, *guards, *self._publish(node)]

    def visit_ImportFrom(self, node: ast.ImportFrom) -> list[ast.stmt]:
        module, statements = "." * node.level + (node.module or ""), []
        for alias in node.names:
            target = self.visit(ast.copy_location(ast.Name(alias.asname or alias.name, ast.Store()), node))
            statements.append(
                ast.copy_location(ast.Assign([target], _hook("imported", node, module, alias.name)), node)
            )
        return [node, *statements]

    # Names, attributes and items

    def _read(self, node: ast.expr) -> ast.expr:
        """`node`, leaving a container from outside as it is, for picking from."""
        if isinstance(node, ast.Attribute):
            return _hook("attribute", node, self._read(node.value), self._mangled(node.attr))
        if isinstance(node, ast.Subscript):
            return _hook("item", node, self._read(node.value), self.visit(node.slice))
        if isinstance(node, ast.Name):
            return _hook("load", node, self._mangled(node.id)) if self._is_outer(node.id) else node
        return self.visit(node)

    def _target(self, node: ast.expr) -> tuple[ast.expr, ast.expr]:
        """A `Target` and the key in it."""
        if isinstance(node, ast.Attribute):
            return _hook("attributes", node, self._read(node.value)), ast.Constant(self._mangled(node.attr))
        if isinstance(node, ast.Subscript):
            return _hook("items", node, self._read(node.value)), self.visit(node.slice)
        assert isinstance(node, ast.Name)
        return _hook("names", node), ast.Constant(self._mangled(node.id))

    def _visit_place(self, node: ast.Name | ast.Attribute | ast.Subscript) -> ast.expr:
        if isinstance(node, ast.Name) and not self._is_outer(node.id):
            return node
        if isinstance(node.ctx, ast.Load):
            return _hook("use", node, self._read(node))
        return ast.copy_location(ast.Subscript(*self._target(node), node.ctx), node)

    visit_Name = visit_Attribute = visit_Subscript = _visit_place

    def visit_Assign(self, node: ast.Assign) -> ast.AST | list[ast.stmt]:
        if not any(isinstance(x, ast.Tuple | ast.List) for x in node.targets):
            return self.generic_visit(node)
        value, steps = self.visit(node.value), []
        if len(node.targets) > 1:
            steps.append(ast.Assign([ast.Name(_CHAINED, ast.Store())], value))
            value = ast.copy_location(ast.Name(_CHAINED, ast.Load()), node)
        steps += [ast.Assign([self.visit(x)], unpacking(x, value)) for x in node.targets]
        return [ast.copy_location(x, node) for x in steps]

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        if self._blocks[-1].is_class:
            node.value = node.value and self.visit(node.value)
            return node
        if node.value is None:
            return ast.copy_location(ast.Pass(), node)
        return self.visit(ast.copy_location(ast.Assign([node.target], node.value), node))

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.stmt:
        name, value = _OPERATORS[type(node.op)], self.visit(node.value)
        if isinstance(node.target, ast.Name) and not self._is_outer(node.target.id):
            result = _hook("in_place", node, name, ast.Name(node.target.id, ast.Load()), value)
            return ast.copy_location(ast.Assign([node.target], result), node)
        target, key = self._target(node.target)
        start = ast.Call(ast.Attribute(target, "augment", ast.Load()), [key, ast.Constant(name)], [])
        return ast.copy_location(ast.Expr(ast.Call(start, [value], [])), node)

    def visit_NamedExpr(self, node: ast.NamedExpr) -> ast.expr:
        node.value = self.visit(node.value)
        if self._is_outer(node.target.id):
            return _hook("assign", node, node.target.id, node.value)
        node.value = _hook("named", node.value, node.value)
        return node

    # Calls and operators

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if isinstance(node.func, ast.Name) and node.func.id == "super" and not node.args:
            instance = next(x.first_parameter for x in reversed(self._blocks) if x.first_parameter)
            node.args = [
                ast.copy_location(ast.Name(name, ast.Load()), node) for name in ("__class__", instance)
            ]
        node.func = _hook("callee", node.func, self._read(node.func))
        node.args, node.keywords = [self.visit(x) for x in node.args], [self.visit(x) for x in node.keywords]
        return node

    def visit_keyword(self, node: ast.keyword) -> ast.keyword:
        node.value = self.visit(node.value) if node.arg else _hook("mapping", node, self.visit(node.value))
        return node

    def visit_Dict(self, node: ast.Dict) -> ast.expr:
        self.generic_visit(node)
        node.values = [
            x if key else _hook("mapping", x, x) for key, x in zip(node.keys, node.values, strict=True)
        ]
        node.keys = [key and _as_key(key) for key in node.keys]
        return node

    def visit_Set(self, node: ast.Set) -> ast.expr:
        self.generic_visit(node)
        node.elts = list(map(_as_key, node.elts))
        return node

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.expr:
        self.generic_visit(node)
        node.value = _hook("shown", node.value, node.value)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        # A long sum nests to the left, deeper than recursion could follow.
        chain = [node]
        while isinstance(chain[-1].left, ast.BinOp):
            chain.append(chain[-1].left)
        result = self.visit(chain[-1].left)
        if len(chain) > _DEEPEST_NESTING and self._can_defer(node):
            return _hook("binary_chain", node, result, *(self._link(x.op, x.right) for x in reversed(chain)))
        for link in reversed(chain):
            result = _hook("binary", link, _OPERATORS[type(link.op)], result, self.visit(link.right))
        return result

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        if isinstance(node.op, ast.Not):
            node.operand = self._tested(node.operand)
            return node
        if isinstance(node.operand, ast.Constant):
            return node
        return _hook("unary", node, _OPERATORS[type(node.op)], self.visit(node.operand))

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        *tested, last = map(self.visit, node.values)
        node.values = [*(_hook("with_truth", x, x) for x in tested), last]
        return _hook("without_truth", node, node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if len(node.ops) == 1:
            operands = map(self.visit, (node.left, *node.comparators))
            return _hook("compare", node, _OPERATORS[type(node.ops[0])], *operands)
        names = ["", *(_OPERATORS[type(x)] for x in node.ops)]
        pairs = zip((node.left, *node.comparators), names, strict=True)
        links: list[ast.expr] = [_hook("operand", x, self.visit(x), name) for x, name in pairs]
        node.left, *node.comparators = links
        node.ops = [ast.Lt() for _ in node.ops]
        return _hook("compare_chain", node, node)

    def _can_defer(self, node: ast.expr) -> bool:
        """Whether the parts of `node` mean the same inside a lambda."""
        tied_to_scope = ast.NamedExpr | ast.Yield | ast.YieldFrom | ast.Await
        return not self._blocks[-1].is_class and not any(isinstance(x, tied_to_scope) for x in walk(node))

    def _link(self, operator: ast.AST, operand: ast.expr) -> ast.expr:
        return ast.Tuple([ast.Constant(_OPERATORS[type(operator)]), _thunk(self.visit(operand))], ast.Load())

    # Control flow

    def _tested(self, test: ast.expr) -> ast.expr:
        if isinstance(test, ast.BoolOp):
            test.values = [self._tested(x) for x in test.values]
            return test
        return _hook("truth", test, self.visit(test))

    def _iterated(self, iterable: ast.expr, target: ast.expr | None = None) -> ast.expr:
        return _hook("iterate", iterable, self.visit(iterable), _shape(target))

    def _visit_branch(self, node: Any) -> Any:
        test, node.test = self._tested(node.test), ast.Constant(None)
        self.generic_visit(node)
        node.test = test
        return node

    visit_If = visit_While = visit_IfExp = visit_Assert = _visit_branch

    def visit_For(self, node: ast.For) -> ast.stmt:
        self.generic_visit(node)
        node.iter = _hook("iterate", node.iter, node.iter, _shape(node.target))
        return node

    def _visit_spread(self, node: Any) -> ast.expr:
        is_target = isinstance(getattr(node, "ctx", None), ast.Store)
        node.value = self.visit(node.value) if is_target else self._iterated(node.value)
        return node

    visit_Starred = visit_YieldFrom = _visit_spread

    def visit_withitem(self, node: ast.withitem) -> ast.withitem:
        self.generic_visit(node)
        node.context_expr = _hook("context", node.context_expr, node.context_expr, _shape(node.optional_vars))
        return node

    def visit_Raise(self, node: ast.Raise) -> ast.Raise:
        self.generic_visit(node)
        node.exc = node.exc and _hook("raised", node.exc, node.exc)
        return node

    def visit_Match(self, node: ast.Match) -> ast.stmt:
        """Each case takes any subject, and its guard does the matching and the binding."""
        node.subject = _hook("subject", node.subject, self.visit(node.subject))
        subject = f"_jitgrad_subject_{node.lineno}"

        def member(name: str) -> ast.expr:
            return ast.Attribute(ast.Name(subject, ast.Load()), name, ast.Load())

        for case in node.cases:
            tests: list[ast.expr] = [ast.Call(member("matches"), [as_data(case.pattern, self.visit)], [])]
            for name in dict.fromkeys(x for part in walk(case.pattern) for x in _names_bound(part)):
                value = ast.Subscript(member("bound"), ast.Constant(name), ast.Load())
                is_outer = self._is_outer(name)
                binding = (
                    _hook("assign", node, name, value)
                    if is_outer
                    else ast.NamedExpr(ast.Name(name, ast.Store()), value)
                )
                tests.append(ast.List([binding], ast.Load()))  # which is true
            tests.append(self._tested(case.guard) if case.guard else ast.Constant(True))
            case.guard = ast.copy_location(ast.BoolOp(ast.And(), tests), case.pattern)
            case.pattern = ast.copy_location(ast.MatchAs(None, subject), case.pattern)
            case.body = self._statements(case.body)
        return node


def _enclosing_class(qualified_name: str) -> str | None:
    parts = qualified_name.split(".")
    classes = [name for name, after in itertools.pairwise(parts) if "<" not in name and after != "<locals>"]
    return classes[-1] if classes else None


def rewrite(
    definition: Definition, code: types.CodeType, second_pass: Callable[[Any], Any]
) -> types.CodeType:
    """The code of the rewritten function. Its free variables are `SCOPE` and some of the original's."""
    node: Any = copied(definition)
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    class_name = _enclosing_class(code.co_qualname)
    Rewriter(class_name).rewrite_body(node)
    node = second_pass(node)
    if isinstance(node, ast.FunctionDef):
        node.decorator_list, node.name = [], "rewritten"
        node.type_params = []  # type: ignore[attr-defined]
    module: Any = ast.parse(f"def enclosing({', '.join((SCOPE, *code.co_freevars))}): pass")
    module.body[0].body = [node if isinstance(node, ast.stmt) else ast.copy_location(ast.Expr(node), node)]
    holder: Any = ast.parse(f"class {class_name if (class_name or '').isidentifier() else '_'}: pass")
    holder.body[0].body, module = module.body, holder  # so that private names are mangled as they were
    flags = code.co_flags & __future__.annotations.compiler_flag
    fill_locations(module)
    compiled = compile(module, code.co_filename, "exec", flags, dont_inherit=True)
    for _ in range(3):
        compiled = next(x for x in compiled.co_consts if isinstance(x, types.CodeType))
    return compiled.replace(co_name=code.co_name, co_qualname=code.co_qualname)
