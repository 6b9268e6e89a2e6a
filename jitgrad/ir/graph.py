"""Whole programs, and the walks that every pass is built from. None of them recurses."""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from jitgrad.ir.extents import settled
from jitgrad.ir.leaves import VARIABLE
from jitgrad.ir.node import Node, at_source, current_source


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
        number = {node: position for position, node in enumerate(ordered((*self.inputs, *self.roots)))}
        nodes = tuple(
            (n.op, None if n.op is VARIABLE else n.attrs, n.shape, n.dtype, *map(number.get, n.args))
            for n in number
        )
        return len(self.inputs), len(self.outputs), nodes, tuple(map(number.get, self.roots)), self.writes


class Older:
    """The nodes that were made before a serial number."""

    def __init__(self, serial: int) -> None:
        self.serial = serial

    def __contains__(self, node: object) -> bool:
        return isinstance(node, Node) and node.serial < self.serial


def ordered(
    roots: Iterable[Node], known: Container[Node] = (), before: Mapping[Node, Sequence[Node]] | None = None
) -> list[Node]:
    """The nodes that `roots` need, each after its operands and any that must come `before` it.

    What lies behind `known` is left out.
    """
    done: dict[Node, None] = {}
    path: list[Node] = []
    needs, paused = iter(roots), []  # those of the last node on the path, and of each earlier one
    while True:
        for node in needs:
            if node not in done and node not in known:
                if args := (*node.args, *before[node]) if before and node in before else node.args:
                    path.append(node)
                    paused.append(needs)
                    needs = iter(args)
                    break
                done[node] = None
        else:
            if not path:
                return list(done)
            done[path.pop()], needs = None, paused.pop()


def rebuilt(node: Node, args: tuple[Node, ...]) -> Node:
    """`node` on these operands, attributed to the same line."""
    if args == node.args:
        return node
    with at_source(node.source):
        return node.op.rebuild(node, *args)


def rewrite(roots: Sequence[Node], rule: Callable[[Node], Node | None]) -> list[Node]:
    """Rebuild `roots` bottom-up, offering each node to `rule`, and again whatever `rule` makes of it."""
    new: dict[Node, Node] = {}
    pending = ordered(roots, new)[::-1]
    redirected: dict[Node, Node] = {}
    with at_source(None):  # which ends by restoring the caller's
        while pending:
            node = pending.pop()
            if node in redirected:
                new[node] = new[redirected.pop(node)]
            elif node not in new:
                args = tuple(map(new.__getitem__, node.args))
                current_source.set(node.source)
                other = node.op.rebuild(node, *args) if args != node.args else rule(node)
                if other is None or other is node:
                    new[node] = node
                else:
                    redirected[node] = other
                    pending += [node, *ordered([other], new)[::-1]]
                continue
            new.setdefault(new[node], new[node])
    return [new[root] for root in roots]


def substitute(roots: Sequence[Node], replaced: Mapping[Node, Node]) -> list[Node]:
    """`roots` with some nodes, usually binders, replaced all at once."""
    new = dict(replaced)
    for node in ordered(roots, replaced):
        new[node] = rebuilt(node, tuple(map(new.__getitem__, node.args)))
    return [new[root] for root in roots]


def dependents(order: Iterable[Node], sources: Iterable[Node]) -> set[Node]:
    """`sources`, and those nodes of `order` that are computed from any of them."""
    found = set(sources)
    for node in order:
        if not found.isdisjoint(node.args):
            found.add(node)
    return found
