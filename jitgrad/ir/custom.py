"""Functions with derivatives of the user's own, as calls that are inlined once differentiation is over."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from jitgrad.ir.closures import applied
from jitgrad.ir.graph import Graph
from jitgrad.ir.interpreter import evaluate
from jitgrad.ir.library import CALL, RESULT, Routine, call
from jitgrad.ir.loops.passes import replace_throughout
from jitgrad.ir.node import Node

Rule = Callable[..., Sequence[Node | None]]


@dataclass(frozen=True, eq=False)
class Custom(Routine):
    """A routine whose value is that of `primal`, which differentiation never looks into.

    Only the first `varied` operands have a derivative; the others are there for the rules to use. Unless
    `tangents` `is_linear` in form, forward mode applies it as it stands.
    """

    primal: Graph = field(kw_only=True)
    varied: int = field(kw_only=True)
    is_linear: bool = field(kw_only=True)


def custom_call(
    name: str,
    primal: Graph,
    operands: Sequence[Node],
    *,
    tangents: Rule | None = None,
    cotangents: Rule | None = None,
    varied: int | None = None,
    is_linear: bool = True,
) -> tuple[Node, ...]:
    """The outputs of `primal`, a closed graph without checks, on `operands`.

    The rules are those of a `Routine`. They are called only when a derivative is taken, each time on other
    nodes, so they may use the function itself. They must take all that varies from their `site`.
    """

    def run(xp: Any, out: Sequence[Any], *arrays: Any) -> None:
        values = evaluate(primal.outputs, dict(zip(primal.inputs, arrays, strict=True)))
        for target, value in zip(out, values, strict=True):
            target[...] = value

    varied = len(operands) if varied is None else varied
    routine = Custom(
        name, run, tangents, cotangents=cotangents, primal=primal, varied=varied, is_linear=is_linear
    )
    return call(routine, operands, [(y.shape, y.dtype) for y in primal.outputs])


def is_custom(node: Node) -> bool:
    return node.op is CALL and isinstance(node.attrs.routine, Custom)


def only_serves_rules(node: Node, position: int) -> bool:
    return is_custom(node) and position >= node.attrs.routine.varied


def inline_custom(roots: Sequence[Node]) -> list[Node]:
    """`roots` with each custom call, in loops too, replaced by its primal. Its rules are lost."""

    @functools.cache
    def inlined(site: Node) -> list[Node]:
        primal: Graph = site.attrs.routine.primal
        return applied(Graph(primal.inputs, tuple(inline_custom(primal.outputs))), site.args)

    return replace_throughout(
        roots, lambda x: x.op is RESULT and is_custom(x.args[0]), lambda x: inlined(x.args[0])[x.attrs], CALL
    )
