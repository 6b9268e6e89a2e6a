"""A function of nodes that can be applied again and again, with what it captured made explicit."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from jitgrad.autodiff.batching import batch
from jitgrad.autodiff.forward import pushforward
from jitgrad.ir.closures import applied, close_over
from jitgrad.ir.custom import is_custom
from jitgrad.ir.graph import Graph, dependents, ordered, substitute
from jitgrad.ir.leaves import variable
from jitgrad.ir.loops.builder import Loop
from jitgrad.ir.loops.region import LOOP
from jitgrad.ir.node import BOOL, Node
from jitgrad.ir.reductions import swap_last
from jitgrad.ir.views import full, reshape
from jitgrad.libraries.scipy.solvers.vectors import held, identity
from jitgrad.tracer.flow import Inert


def binders_like(nodes: Sequence[Node]) -> list[Node]:
    return [variable(x.shape, x.dtype) for x in nodes]


def first_operand(operands: Sequence[Node]) -> Graph:
    """The value of a custom call that only gives derivatives to its first operand."""
    inputs = tuple(binders_like(operands))
    return Graph(inputs, inputs[:1])


@dataclass(frozen=True)
class Formula(Inert):
    """A closed graph whose first inputs are the arguments, and whose last ones stand for `operands`."""

    graph: Graph
    operands: tuple[Node, ...]

    @staticmethod
    def closing(arguments: Sequence[Node], outputs: Sequence[Node]) -> Formula:
        """What `outputs` need that does not depend on the binders `arguments` becomes the operands."""
        graph, captured = close_over(outputs, arguments)
        return Formula(graph, tuple(captured))

    @staticmethod
    def of(function: Callable[..., Sequence[Node]], *examples: Node) -> Formula:
        arguments = binders_like(examples)
        return Formula.closing(arguments, function(*arguments))

    @property
    def arguments(self) -> tuple[Node, ...]:
        return self.graph.inputs[: len(self.graph.inputs) - len(self.operands)]

    def reaching_back(self, recomputes: Callable[[Node], bool]) -> Formula:
        """The same function, with what `recomputes` picks of its operands' history moved inside."""
        graph, captured = close_over(self.all(*self.arguments), self.arguments, recomputes)
        return Formula(graph, tuple(captured))

    def on(self, operands: Sequence[Node]) -> Formula:
        return replace(self, operands=tuple(operands))

    def held(self) -> Formula:
        return self.on([held(x) for x in self.operands])

    def all(self, *arguments: Node) -> list[Node]:
        return applied(self.graph, [*arguments, *self.operands])

    def __call__(self, *arguments: Node) -> Node:
        return self.all(*arguments)[0]

    def mapped(self, *stacks: Node) -> list[Node]:
        """The outputs for each row of `stacks`. A formula with loops of its own takes the rows in turn."""
        size = stacks[0].shape[0]
        if any(x.op is LOOP or is_custom(x) for x in dependents(ordered(self.graph.outputs), self.arguments)):
            loop = Loop(size, size)
            loop.rows += self.all(*map(loop.slice, stacks))
            return loop.listed()[:-1]
        given = (*stacks, *self.operands)
        binders = binders_like(given)
        rows = dict(zip(self.arguments, binders, strict=False))
        outputs = self.on(binders[len(stacks) :]).all(*self.arguments)
        return substitute(batch(outputs, rows, size), dict(zip(binders, given, strict=True)))


def slopes(
    function: Callable[..., Sequence[Node]],
    at: Sequence[Node],
    directions: Sequence[Node | None],
    live: Node | None = None,
) -> tuple[list[Node], list[Node]]:
    """The values of `function(*at)`, and their derivatives as the arguments that have a direction move."""
    binders = binders_like(at)
    outputs = function(*binders)
    moving = {x: v for x, v in zip(binders, directions, strict=True) if v is not None}
    found = pushforward(outputs, list(moving), list(moving.values()), [live] * len(moving))
    tangents = [t or full(y.shape, 0, y.dtype) for y, t in zip(outputs, found, strict=True)]
    both = substitute([*outputs, *tangents], dict(zip(binders, at, strict=True)))
    return both[: len(outputs)], both[len(outputs) :]


def slope(function: Callable[[Node], Node], at: Node, direction: Node | None = None) -> Node:
    """The derivative along `direction`, which is by default all ones."""
    return slopes(lambda x: [function(x)], [at], [direction or full(at.shape, 1, at.dtype)])[1][0]


def jacobian(function: Callable[[Node], Node], at: Node) -> Node:
    """The matrix of derivatives of the flattened result in the flattened argument."""
    ones = full(at.shape, 1, at.dtype)
    column = Formula.of(
        lambda live: slopes(lambda x: [function(x)], [at], [ones], live)[1], full(at.shape, True, BOOL)
    )
    (columns,) = column.mapped(reshape(identity(at.size, BOOL), (at.size, *at.shape)))
    return swap_last(reshape(columns, (at.size, columns.size // at.size)))
