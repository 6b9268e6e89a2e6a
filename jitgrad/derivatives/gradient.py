"""Reverse-mode differentiation of a function, inside a trace."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jitgrad.autodiff.reverse import Pullback, masks_of_use, pullback
from jitgrad.derivatives.special_points import at_special_points
from jitgrad.derivatives.varying import Argnums, defined_at, run_varying
from jitgrad.frontend.labels import labelled
from jitgrad.ir.arithmetic import cast, is_all
from jitgrad.ir.graph import ordered
from jitgrad.ir.leaves import VARIABLE
from jitgrad.ir.node import INDEX, Node
from jitgrad.ir.views import full, reshape
from jitgrad.tracer import Kind, Tracer, as_node
from jitgrad.tracer.convert import tracer_behind
from jitgrad.tracer.trace import current_trace


def scalar_loss(loss: Any, function: Callable[..., Any]) -> Node:
    loss = tracer_behind(labelled(loss))
    is_number = isinstance(loss, Tracer | np.ndarray | np.generic | int | float | complex)
    node = as_node(loss) if is_number else None
    if node is not None and node.size == 1 and node.dtype.kind != "c":
        return reshape(node, ())  # SciPy's optimisers take an array of one element too
    if loss is None:
        problem = "None. Is a `return` missing?"
    elif node is None:
        problem = f"a {type(loss).__name__}. To return more than the loss, use has_aux=True and return a pair"
    elif node.size != 1:
        problem = f"an array of shape {node.shape}. Reduce it, with np.sum for example"
    else:
        problem = "a complex number. Take its real part or its absolute value"
    raise TypeError(
        f"{defined_at(function)}a gradient needs a real scalar, but the function returned {problem}"
    )


def loss_pullback(loss: Node, binders: Sequence[Node]) -> Pullback:
    """The gradients of a real scalar. A guard sends extreme scales to a program that takes them in order."""
    trace, one = current_trace(), full((), 1, loss.dtype)
    found = pullback([loss], [one], binders, postpones=trace.flow.path is None and not trace.rules)
    if not is_all(found.is_unsafe, False) and trace.expect_zero(cast(found.is_unsafe, INDEX)):
        found = pullback([loss], [one], binders)

    def derive(outputs: Sequence[Node]) -> list[Node | None]:
        return pullback(outputs, [one], binders).gradients

    return found._replace(
        gradients=at_special_points([loss], binders, derive, binders, plain=found.gradients)
    )


def pullback_for_later(
    outputs: Sequence[Node], cotangents: Sequence[Node], used: Sequence[Node], binders: Sequence[Node]
) -> Pullback:
    """The gradients for `cotangents` that this call does not know, nor whether each is `used`."""

    def derive(outputs: Sequence[Node]) -> Pullback:
        return pullback(outputs, cotangents, binders, masks_of_use(outputs, used))

    found = derive(outputs)
    later = [x for x in ordered([*cotangents, *used]) if x.op is VARIABLE]
    gradients = at_special_points(
        outputs, binders, lambda nodes: derive(nodes).gradients, binders, plain=found.gradients, later=later
    )
    return found._replace(gradients=gradients)


def _only_output(loss: Any, function: Callable[..., Any]) -> list[Tracer]:
    return [Tracer(scalar_loss(loss, function), Kind.SCALAR)]


@dataclass(frozen=True)
class Gradient:
    argnums: Argnums
    has_aux: bool
    with_value: bool

    def __str__(self) -> str:
        return "value_and_grad" if self.with_value else "grad"

    def __call__(self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        trace = current_trace()
        run = run_varying(function, args, kwargs, self.argnums, self.has_aux, _only_output)
        (value,) = run.outputs
        found = loss_pullback(value.node, run.binders)
        trace.stops += found.stops
        trace.note_primal([value.node])
        gradient = run.like_arguments(found.gradients)
        if self.with_value:
            return ((value, run.aux) if self.has_aux else value), gradient
        return (gradient, run.aux) if self.has_aux else gradient
