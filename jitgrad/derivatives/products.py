"""Products of a Jacobian or a Hessian with one direction."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from jitgrad.autodiff.forward import pushforward
from jitgrad.autodiff.reverse import NoDerivative, pullback
from jitgrad.derivatives.gradient import Gradient, pullback_for_later
from jitgrad.derivatives.special_points import at_special_points
from jitgrad.derivatives.varying import (
    Argnums,
    Function,
    Run,
    as_now,
    directions_for,
    is_continuous,
    like,
    run_varying,
    transformed,
)
from jitgrad.frontend.trees import with_leaves
from jitgrad.ir.arithmetic import not_equal
from jitgrad.ir.closures import applied, close_over
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.graph import Graph
from jitgrad.ir.leaves import constant, variable
from jitgrad.ir.node import BOOL, Node
from jitgrad.ir.views import RESHAPE, full
from jitgrad.runtime.compiled import Compiled
from jitgrad.tracer import Tracer, as_node, wrap
from jitgrad.tracer.flow import Inert
from jitgrad.tracer.stand_in import StandIn
from jitgrad.tracer.trace import current_trace


def _given(seeds: Sequence[Node], directions: Sequence[Node | None]) -> tuple[list[Node], list[Node]]:
    """Those of `seeds` that have a direction, and their directions."""
    pairs = [(seed, x) for seed, x in zip(seeds, directions, strict=True) if x is not None]
    return [seed for seed, _ in pairs], [x for _, x in pairs]


def _tangents(run: Run, directions: Sequence[Node | None]) -> list[Node | None]:
    current_trace().note_primal(run.nodes)
    inputs, tangents = _given(run.binders, directions)
    derive = functools.partial(pushforward, inputs=inputs, tangents=tangents)
    moving = {x: not_equal(tangent, 0) for x, tangent in zip(inputs, tangents, strict=True)}
    return at_special_points(run.nodes, inputs, derive, run.nodes, by_output=True, moving=moving)


def _cotangents(run: Run, directions: Sequence[Node | None]) -> list[Node | None]:
    outputs, cotangents = _given(run.nodes, directions)
    return at_special_points(
        outputs, run.binders, lambda nodes: pullback(nodes, cotangents, run.binders).gradients, run.binders
    )


@dataclass(frozen=True)
class JacobianVector:
    has_aux: bool

    def __str__(self) -> str:
        return "jvp"

    def __call__(self, function: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if len(args) != 2 or not all(isinstance(x, tuple | list) for x in args):
            raise TypeError("jvp takes a tuple of arguments and a tuple of their tangents, as in (x,), (v,)")
        primals, tangents = args[0], as_now(args[1])
        run = run_varying(function, primals, kwargs, tuple(range(len(primals))), self.has_aux)
        directions = directions_for(run.arguments, run.inputs, tangents, "the tangents")
        pair = run.value, run.like_result(_tangents(run, directions))
        return (*pair, run.aux) if self.has_aux else pair


@dataclass(frozen=True)
class HessianVector:
    argnums: Argnums
    has_aux: bool

    def __str__(self) -> str:
        return "hvp"

    def __call__(self, function: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if len(args) < 2:
            raise TypeError("hvp(f) is called as (x, v, *args): a direction follows the first argument of f")
        gradient = transformed(function, Gradient(self.argnums, self.has_aux, with_value=False))
        first, vector, *rest = args
        vector = as_now(vector)
        run = run_varying(gradient, (first, *rest), kwargs, self.argnums, self.has_aux)
        directions = directions_for(run.arguments, run.inputs, vector, "the direction")
        try:
            found = _tangents(run, directions)
        except NoDerivative:  # a rule for reverse mode alone will do, since the Hessian is symmetric
            found = _cotangents(run, directions)
        return (run.like_arguments(found), run.aux) if self.has_aux else run.like_arguments(found)


def _is_cheap(node: Node) -> bool:
    """Comparisons are not: made again from values that round differently, they could lose a maximum."""
    return node.op is RESHAPE or (isinstance(node.op, Elementwise) and is_continuous(node))


class _Model(Inert):
    """A tree of arrays without their values, which must not outlive their trace."""

    def __init__(self, tree: Any, leaves: Sequence[Tracer]) -> None:
        self.containers = with_leaves(tree, [...] * len(leaves))
        self.leaves = [(x.shape, x.dtype, like(x, None).kind) for x in leaves]

    def zeros(self) -> list[Tracer]:
        return [Tracer(full(shape, 0, dtype), kind) for shape, dtype, kind in self.leaves]


@dataclass(frozen=True, repr=False)
class _Backward(Inert):
    """The backward pass of `vjp`, from what the forward pass has saved."""

    graph: Graph
    arguments: _Model
    result: _Model

    def __call__(self, saved: Sequence[Any], cotangent: Any) -> Any:
        outputs = self.result.zeros()
        given = directions_for(self.result.containers, outputs, cotangent, "the cotangents")
        seeds = [like(y, x).node for y, x in zip(outputs, given, strict=True) if is_continuous(y)]
        used = [constant(x is not None) for y, x in zip(outputs, given, strict=True) if is_continuous(y)]
        found = applied(self.graph, [*seeds, *used, *map(as_node, saved)])
        return with_leaves(self.arguments.containers, list(map(like, self.arguments.zeros(), found)))


class _Pullback(StandIn):
    """Outside its trace it becomes a `partial` of the compiled backward pass."""

    def __init__(self, backward: _Backward, saved: tuple[Tracer, ...], device: str | None) -> None:
        self._backward, self._saved, self._device = backward, saved, device

    def __call__(self, cotangent: Any) -> Any:
        return self._backward(self._saved, cotangent)

    def rebuild(self) -> tuple[Function, Sequence[Any]]:
        compiled = Compiled(self._backward, None, self._device)
        return functools.partial(functools.partial, compiled), [self._saved]


@dataclass(frozen=True)
class VectorJacobian:
    has_aux: bool
    device: str | None

    def __str__(self) -> str:
        return "vjp"

    def __call__(self, function: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        trace = current_trace()
        run = run_varying(function, args, kwargs, tuple(range(len(args))), self.has_aux)
        outputs = list(filter(is_continuous, run.nodes))
        seeds, used = [variable(y.shape, y.dtype) for y in outputs], [variable((), BOOL) for _ in outputs]
        found = pullback_for_later(outputs, seeds, used, run.binders)
        trace.stops += found.stops
        gradients = trace.resolve([like(x, g).node for x, g in zip(run.inputs, found.gradients, strict=True)])
        graph, saved = close_over(gradients, [*seeds, *used], _is_cheap)
        backward = _Backward(graph, _Model(run.arguments, run.inputs), _Model(run.result, run.outputs))
        pair = run.value, _Pullback(backward, tuple(map(wrap, saved)), self.device)
        return (*pair, run.aux) if self.has_aux else pair
