"""Narrows a loop of a nest to the counts at which it does anything, and frees its interior of tests."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence

from jitgrad.ir.arithmetic import bitwise_and, maximum, minimum, select
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.graph import dependents, ordered
from jitgrad.ir.leaves import CONSTANT, constant
from jitgrad.ir.node import BOOL, Node, intern
from jitgrad.ir.powers import power
from jitgrad.ir.ranges import conjuncts
from jitgrad.schedule import indices
from jitgrad.schedule.indices import AFFINE, CLAMP, NONNEGATIVE, Index
from jitgrad.schedule.nest import (
    LOCAL,
    Body,
    Declare,
    Interleave,
    Let,
    Loop,
    Span,
    Statement,
    Store,
    expressions,
    walk,
)


class Edges:
    """The tests in a body that compare its counter with something that is fixed while the loop runs."""

    def __init__(self, body: Body) -> None:
        self._body, self._counter = body, body.counter
        inner = list(walk(body.statements))
        self._stores = [x for x in inner if isinstance(x, Store)]
        self._declared = {x.memory for x in inner if isinstance(x, Declare)}
        self._order = ordered(expressions(body.statements))
        counters = [x.counter for loop in inner if isinstance(loop, Loop) for x in loop.bodies]
        written = {x.place.attrs for x in self._stores}
        locals_ = (x for x in self._order if x.op is LOCAL and x.attrs in written)
        self._moving = dependents(self._order, [self._counter, *counters, *locals_])
        self._still = set(self._order) - self._moving

    def _is_edge(self, index: Index) -> bool:
        """Whether `index` is a multiple of the counter, plus something that only the running code knows."""
        others = (terms := indices.terms_of(index)[1]).keys() - {self._counter}
        is_plain = type(terms.get(self._counter)) is int
        return is_plain and bool(others) and self._moving.isdisjoint(others)

    def _guarding(self, store: Store) -> list[Index]:
        tests = dict.fromkeys(conjuncts(store.guard))

        def unclamped(term: Node) -> Node:
            """A task with fewer rows than its group clamps the counter, and tests it too."""
            is_counter = term.op is CLAMP and term.args[0] is self._counter
            return (
                self._counter
                if is_counter and indices.within(self._counter, term.attrs.high + 1) in tests
                else term
            )

        forms = (indices.terms_of(x.args[0]) for x in tests if x.op is NONNEGATIVE)
        edges = (
            indices.affine(offset, [(unclamped(x), n) for x, n in terms.items()]) for offset, terms in forms
        )
        return list(filter(self._is_edge, edges))

    def span(self) -> Span | None:
        """The counts outside which the body changes nothing that outlasts it."""
        guards = [self._guarding(x) for x in self._stores if x.place.attrs not in self._declared]
        if not guards or not all(guards):
            return None
        lows, highs = zip(*map(self._where_all_hold, guards), strict=True)
        return Span(functools.reduce(minimum, lows), functools.reduce(maximum, highs))

    def _where_all_hold(self, edges: Iterable[Index]) -> Span:
        first, last = indices.bounds(self._counter)
        low, high = indices.as_value(first), indices.as_value(last + 1)
        for edge in dict.fromkeys(edges):
            scale = indices.terms_of(edge)[1][self._counter]
            rest = indices.floor_quotient(indices.affine(0, [(edge, 1), (self._counter, -scale)]), abs(scale))
            if scale > 0:
                low = maximum(low, indices.as_value(indices.shifted(rest, 0, -1)))
            else:
                high = minimum(high, indices.as_value(indices.shifted(rest, 1)))
        return Span(low, high)

    def interior(self) -> tuple[Body, Span] | None:
        """The body without those tests that the data decide, and the counts at which that is right."""
        guarding = [edge for store in self._stores for edge in self._guarding(store)]
        edges: list[Index] = []
        fixed: dict[Node, None] = {}  # the parts of masks that stay, such as whether a row is in range
        new: dict[Node, Node] = {}
        for node in self._order:
            args = [new[x] for x in node.args]
            if node.op is bitwise_and and node.dtype == BOOL and node in self._moving:
                fixed.update(dict.fromkeys(x for x in node.args if x not in self._moving))
                args = [new[x] if x in self._moving else constant(True) for x in node.args]
            if node.op is CLAMP and args[0].op is AFFINE and self._is_edge(args[0]):
                edges += [args[0], indices.shifted(args[0], node.attrs.high, -1)]
                new[node] = args[0]
            elif node.op is NONNEGATIVE and self._is_edge(args[0]):
                opposite = indices.shifted(args[0], -1, -1)
                edges.append(opposite if opposite in guarding else args[0])
                new[node] = constant(opposite not in guarding)
            else:
                new[node] = _rebuilt(node, args)
            if node in self._moving and new[node].op is not CONSTANT and new[node] not in self._still:
                self._moving.add(new[node])
        if not edges:
            return None
        low, high = self._where_all_hold(edges)
        for condition in fixed:
            high = select(condition, high, 0)
        return Body(self._counter, _replaced(self._body.statements, new)), Span(low, high)


def _rebuilt(node: Node, args: Sequence[Node]) -> Node:
    if tuple(args) == node.args:
        return node
    if node.op is AFFINE:
        offset, terms = indices.terms_of(node)
        return indices.as_node(indices.affine(offset, zip(args, terms.values(), strict=True)))
    if isinstance(node.op, Elementwise) and node.op is not power:  # which would round differently
        return node.op.apply(args, node.dtype)
    return intern(node.op, args, node.attrs, (), node.dtype)


def _replaced(statements: Sequence[Statement], new: Mapping[Node, Node]) -> list[Statement]:
    def store(x: Store) -> Store:
        place = intern(x.place.op, [new[a] for a in x.place.args], x.place.attrs, (), x.place.dtype)
        return Store(place, new[x.value], x.combine, new[x.guard])

    def body(x: Body | None) -> Body | None:
        return x and Body(x.counter, _replaced(x.statements, new))

    def statement(x: Statement) -> Statement:
        match x:
            case Let():
                return Let(new[x.value])
            case Store():
                return store(x)
            case Interleave():
                return Interleave([*map(store, x.stores)])
            case Loop():
                span = x.span and Span(*(new[end] for end in x.span))  # it has no lanes, and so no interior
                return x._replace(fast=body(x.fast), general=body(x.general), span=span)
        return x

    return [*map(statement, statements)]
