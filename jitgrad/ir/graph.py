"""Whole programs, and the walks that every pass is built from. None of them recurses."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from jitgrad.ir.extents import settled
from jitgrad.ir.leaves import VARIABLE
from jitgrad.ir.node import Node, Primitive, at_source, current_source


class Check(NamedTuple):
    """A condition under which a program has no result: a bad index, a singular matrix, a guard."""

    failed: Node  # a boolean scalar
    detail: Node  # an int64 scalar that tells the handler what was found


class CheckFailed(Exception):
    """Running a graph met its check number `index`, and no earlier one."""

    def __init__(self, index: int, detail: int) -> None:
        super().__init__(index, detail)
        self.index, self.detail = index, detail


@dataclass(frozen=True)
class Graph:
    """A function from its own binders to outputs. Checks are roots too, so no pass drops them."""

    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]
    checks: tuple[Check, ...] = ()
    writes: tuple[int, ...] = ()  # the inputs that the first outputs replace, and so may overwrite

    def __post_init__(self) -> None:
        settled(x.size for x in self.outputs if x.moves)

    @property
    def roots(self) -> tuple[Node, ...]:
        return (*self.outputs, *(node for check in self.checks for node in check))

    def with_roots(self, roots: Sequence[Node]) -> Graph:
        count = len(self.outputs)
        checks = map(Check, roots[count::2], roots[count + 1 :: 2])
        return Graph(self.inputs, tuple(roots[:count]), tuple(checks), self.writes)

    def fingerprint(self) -> Hashable:
        """Equal for graphs that differ only in the identity of their binders."""
        number = dict(zip(ordered((*self.inputs, *self.roots)), itertools.count()))
        place = number.get
        nodes = [
            (n.op, None if n.op is VARIABLE else n.attrs, n.shape, n.dtype, *map(place, n.args))
            for n in number
        ]
        return len(self.inputs), len(self.outputs), tuple(nodes), tuple(map(place, self.roots)), self.writes


class Older:
    """The nodes that were made before a serial number."""

    def __init__(self, serial: int) -> None:
        self.serial = serial

    def __contains__(self, node: object) -> bool:
        return isinstance(node, Node) and node.serial < self.serial


def makeup_of(roots: Iterable[Node]) -> int:
    makeup = 0
    for root in roots:
        makeup |= root.makeup
    return makeup


def uses(roots: Iterable[Node], *primitives: Primitive) -> bool:
    """Whether they are made with any of these, be it in the body of a loop. It takes no walk."""
    return bool(makeup_of(roots) & sum({x.bit for x in primitives}))


def ordered(
    roots: Iterable[Node], known: Container[Node] = (), before: Mapping[Node, Sequence[Node]] | None = None
) -> list[Node]:
    """The nodes that `roots` need, each after its operands and any that must come `before` it.

    What lies behind `known` is left out.
    """
    done: dict[Node, None] = {}
    path: list[tuple[Node, Iterator[Node]]] = []  # each node, with what is left of the needs that it is among
    needs = iter(roots)
    while True:
        for node in needs:
            if node in done or node in known:
                continue
            if args := (*node.args, *before[node]) if before and node in before else node.args:
                path.append((node, needs))
                needs = iter(args)
                break
            done[node] = None
        else:
            if not path:
                return list(done)
            node, needs = path.pop()
            done[node] = None


def rebuilt(node: Node, args: tuple[Node, ...]) -> Node:
    """`node` on these operands, attributed to the same line."""
    if args == node.args:
        return node
    token = current_source.set(node.source)  # as `at_source` does, in a third of its time
    try:
        return node.op.rebuild(node, *args)
    finally:
        current_source.reset(token)


def rewrite(roots: Sequence[Node], rule: Callable[[Node], Node | None], *among: Primitive) -> list[Node]:
    """Rebuild `roots` bottom-up, offering each node to `rule`, and again whatever `rule` makes of it.

    A rule that concerns only some primitives names those that its nodes are `among`.
    """
    if among and not uses(roots, *among):
        return list(roots)
    new: dict[Node, Node] = {}
    pending, concerns, source = ordered(roots)[::-1], sum({x.bit for x in among}) or -1, None
    redirected: dict[Node, Node] = {}
    with at_source(source):  # which ends by restoring the caller's
        while pending:
            if (node := pending.pop()) in new:
                continue
            if node in redirected:
                new[node] = new[redirected.pop(node)]
                continue
            args = node.args
            for x in args:
                if new[x] is not x:
                    args = tuple(map(new.__getitem__, args))
                    break
            other = None
            if args is not node.args or node.op.bit & concerns:
                if node.source is not source:
                    current_source.set(source := node.source)
                other = rule(node) if args is node.args else node.op.rebuild(node, *args)
            if other is None or other is node:
                new[node] = node
            else:
                redirected[node] = other
                pending += [node, other] if other.args == args else [node, *ordered([other], new)[::-1]]
    return [new[root] for root in roots]


def substitute(roots: Sequence[Node], replaced: Mapping[Node, Node]) -> list[Node]:
    """`roots` with some nodes, usually binders, replaced all at once."""
    new = dict(replaced)
    for node in ordered(roots, replaced):
        args = tuple(map(new.__getitem__, node.args))
        new[node] = node if args == node.args else rebuilt(node, args)
    return [new[root] for root in roots]


def dependents(order: Iterable[Node], sources: Iterable[Node]) -> set[Node]:
    """`sources`, and those nodes of `order` that are computed from any of them."""
    found = set(sources)
    for node in order:
        if not found.isdisjoint(node.args):
            found.add(node)
    return found
