"""Walks over syntax trees. They pass over operators and contexts, and are far quicker than `ast`'s own."""

from __future__ import annotations

import ast
import itertools
from typing import Any

_LEAF_FIELDS = {"ctx", "op", "ops", "id", "attr", "arg", "kind", "type_comment"}
_PLACE = ("lineno", "col_offset", "end_lineno", "end_col_offset")


class _Branches(dict[Any, list[str]]):
    def __missing__(self, kind: Any) -> list[str]:
        self[kind] = (
            [] if kind is ast.Constant else [name for name in kind._fields if name not in _LEAF_FIELDS]
        )
        return self[kind]


_BRANCHES = _Branches()


def _add_children(node: ast.AST, found: list[ast.AST]) -> None:
    for name in _BRANCHES[type(node)]:
        if type(value := getattr(node, name, None)) is not list:
            if isinstance(value, ast.AST):
                found.append(value)
            continue
        for x in value:
            if isinstance(x, ast.AST):
                found.append(x)


def children(node: ast.AST) -> list[ast.AST]:
    found: list[ast.AST] = []
    _add_children(node, found)
    return found


def levels(tree: ast.AST) -> list[list[ast.AST]]:
    found = [[tree]]
    while found[-1]:
        found.append([])
        for node in found[-2]:
            _add_children(node, found[-1])
    return found[:-1]


def walk(tree: ast.AST) -> list[ast.AST]:
    return [*itertools.chain.from_iterable(levels(tree))]


def copied(tree: ast.AST) -> Any:
    """A deep copy, made without recursion since expressions can be very long."""
    holder = ast.Expr(tree)  # type: ignore[arg-type]
    copies: list[ast.AST] = [holder]

    def shallow(x: Any) -> Any:
        if not isinstance(x, ast.AST):
            return x
        copies.append(twin := ast.AST.__new__(type(x)))
        twin.__dict__ = x.__dict__.copy()
        return twin

    for node in copies:  # which grows
        fields = node.__dict__
        for name in _BRANCHES[type(node)]:
            if name in fields:
                fields[name] = [*map(shallow, x)] if type(x := fields[name]) is list else shallow(x)
    return holder.value


def fill_locations(module: ast.Module) -> None:
    """Give each node without a place in the text that of its parent."""
    nodes: list[ast.AST] = [module]
    places = [dict(zip(_PLACE, (1, 0, 1, 0), strict=True))]
    for node, around in zip(nodes, places, strict=True):  # which grow
        if node._attributes:
            fields = node.__dict__
            for name in _PLACE if fields.get("end_col_offset") is None else ():
                if fields.get(name) is None:
                    fields[name] = around[name]
            around = fields
        _add_children(node, nodes)
        places += [around] * (len(nodes) - len(places))


class Transformer(ast.NodeTransformer):
    def generic_visit(self, node: ast.AST) -> ast.AST:
        for name in _BRANCHES[type(node)]:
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
