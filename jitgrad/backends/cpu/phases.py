"""Cuts a long loop body into phases, each of which runs over a block of steps before the next does.

A processor overlaps only a few dozen waiting instructions, so one long chain of them leaves it half idle. The
steps of a short phase overlap, and the constants of its one function stay in registers.
"""

from __future__ import annotations

from collections.abc import Collection, Container, Sequence
from typing import NamedTuple

from jitgrad.ir.arithmetic import absolute, multiply, negative
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.graph import dependents, ordered
from jitgrad.ir.node import BOOL, Node
from jitgrad.schedule import indices
from jitgrad.schedule.elements import FMA
from jitgrad.schedule.indices import CLAMP
from jitgrad.schedule.memory import Storage
from jitgrad.schedule.nest import LOAD, LOCAL, Body, Let, Statement, Store, expressions

BLOCK_STEPS = 8
_LEAST_COST = 40  # of the functions in a body that is cut
_FUNCTION_COST = 10  # of an operation that gets a phase, as does the work that leads to it
_RECOMPUTED_COST, _GATHER_COST = 2, 6
_MOST_PHASES = 16


class Phase(NamedTuple):
    """It is `given` values by earlier phases, and hands on those that it `makes`."""

    given: list[Node]
    makes: list[Node]
    statements: Sequence[Statement] = ()


def _cost(node: Node) -> int:
    if node.op is LOAD:
        terms = indices.terms_of(indices.as_index(node.args[0]))[1]
        return _GATHER_COST * any(
            x.op is CLAMP and x.args[0].op not in indices.INDEX_PRIMITIVES for x in terms
        )
    return node.op.cost if isinstance(node.op, Elementwise) else node.op is FMA


def _argument(function: Node, varying: Container[Node]) -> Node:
    """But for its sign and scale. Functions of one argument share instructions, and so a phase."""
    x = function.args[0]
    while x.op in (absolute, negative, multiply) and len(moving := [a for a in x.args if a in varying]) == 1:
        x = moving[0]
    return x


def in_phases(body: Body, known: Container[Node], written: Collection[Storage]) -> list[Phase]:
    """None, if that would not pay. The last has the statements. `known` values are made before the loop."""
    if not all(isinstance(x, Store | Let) for x in body.statements):
        return []
    order = ordered(expressions(body.statements), known)
    if sum(cost for cost in map(_cost, order) if cost >= _FUNCTION_COST) < _LEAST_COST:
        return []
    changing = {*written, *(x.place.attrs for x in body.statements if isinstance(x, Store))}
    late = dependents(order, (x for x in order if x.op in (LOAD, LOCAL) and x.attrs in changing))
    varying, functions = dependents(order, [body.counter]), dict[Node, list[Node]]()
    for node in order:
        if _cost(node) >= _FUNCTION_COST and node in varying and node not in late:
            functions.setdefault(_argument(node, varying), []).append(node)

    cutter = _Cutter({x for node in varying for x in node.args} - varying)
    for argument, found in list(functions.items())[:_MOST_PHASES]:
        if cutter.new_cost(argument) > _FUNCTION_COST:
            cutter.add([argument])
        cutter.add(found)
    statements = [x for x in body.statements if not isinstance(x, Let) or x.value in late]
    cutter.add([x for x in expressions(statements) if x in varying], statements)
    return cutter.phases if functions else []


class _Cutter:
    def __init__(self, invariant: set[Node]) -> None:
        self.phases, self._home = list[Phase](), dict[Node, Phase]()
        self._invariant, self._kept = invariant, set(invariant)

    def new_cost(self, root: Node) -> int:
        return sum(_cost(x) for x in ordered([root], self._kept) if x not in self._home)

    def add(self, roots: Sequence[Node], statements: Sequence[Statement] = ()) -> None:
        phase, pending, seen = Phase([], [], statements), list(roots), set(self._invariant)
        while pending:
            if (node := pending.pop()) in seen:
                continue
            seen.add(node)
            if node in self._home and node not in self._kept and self._is_worth_keeping(node):
                self._kept.add(node)
                self._home[node].makes.append(node)
            if node in self._kept:
                phase.given.append(node)
            else:
                self._home.setdefault(node, phase)
                pending += node.args
        self.phases.append(phase)

    def _is_worth_keeping(self, node: Node) -> bool:
        is_number = node.dtype != BOOL and (isinstance(node.op, Elementwise) or node.op in (FMA, LOAD))
        return is_number and sum(map(_cost, ordered([node], self._kept))) > _RECOMPUTED_COST
