"""Walks over syntax trees. They pass over operators and contexts, and are far quicker than `ast`'s own."""

from __future__ import annotations

import ast
import functools
from typing import Any

_LEAF_FIELDS = {"ctx", "op", "ops", "id", "attr", "arg", "kind", "type_comment"}
_PLACE = ("lineno", "col_offset", "end_lineno", "end_col_offset")


@functools.cache
def _branches(kind: Any) -> list[str]:
    return [] if kind is ast.Constant else [name for name in kind._fields if name not in _LEAF_FIELDS]


def children(node: ast.AST) -> list[ast.AST]:
    found = []
    for name in _branches(node.__class__):  # type: ignore[arg-type]
        if type(value := getattr(node, name, None)) is list:
            found += [x for x in value if isinstance(x, ast.AST)]
        elif isinstance(value, ast.AST):
            found.append(value)
    return found


def walk(tree: ast.AST) -> list[ast.AST]:
    """Level by level."""
    nodes = [tree]
    for node in nodes:  # which grows
        nodes += children(node)
    return nodes


def copied(tree: ast.AST) -> Any:
    """A deep copy, made without recursion since expressions can be very long."""
    nodes = walk(tree)
    copies = {id(node): ast.AST.__new__(type(node)) for node in nodes}
    for node in nodes:
        fields = vars(copies[id(node)])
        for name, x in vars(node).items():
            fields[name] = [copies.get(id(y), y) for y in x] if type(x) is list else copies.get(id(x), x)
    return copies[id(tree)]


def fill_locations(module: ast.Module) -> None:
    """Give each node without a place in the text that of its parent."""
    pending: list[tuple[ast.AST, dict[str, Any]]] = [(module, dict(zip(_PLACE, (1, 0, 1, 0), strict=True)))]
    while pending:
        node, around = pending.pop()
        if node._attributes:
            fields = vars(node)
            for name in _PLACE:
                if fields.get(name) is None:
                    fields[name] = around[name]
            around = fields
        pending += [(child, around) for child in reversed(children(node))]


class Transformer(ast.NodeTransformer):
    def generic_visit(self, node: ast.AST) -> ast.AST:
        for name in _branches(node.__class__):  # type: ignore[arg-type]
            if type(value := getattr(node, name, None)) is list:
                value[:] = self._statements(value)
            elif isinstance(value, ast.AST):
                setattr(node, name, self.visit(value))
        return node

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        return node

    def _statements(self, body: list[Any]) -> list[Any]:
        """A visit may give several for one."""
        found = []
        for node in body:
            new = self.visit(node) if isinstance(node, ast.AST) else node
            found += new if isinstance(new, list) else [new]
        return found
