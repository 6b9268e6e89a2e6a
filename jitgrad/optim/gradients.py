"""The gradient of a loss in arrays that it may reach by any route: an argument, a closure, an attribute."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from jitgrad.autodiff.presence import presence
from jitgrad.derivatives.gradient import loss_pullback, scalar_loss
from jitgrad.frontend.trace_rules import callee
from jitgrad.ir.arithmetic import add, cast, maximum, minimum, sqrt
from jitgrad.ir.node import Node
from jitgrad.ir.reductions import reduce
from jitgrad.ir.views import full
from jitgrad.tracer import Tracer
from jitgrad.tracer.trace import current_trace


class Slope(NamedTuple):
    gradient: Node
    is_present: Node  # a boolean scalar: false if there is no gradient, which differs from one of zero


def slopes(
    parameters: Sequence[Tracer], loss: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Node, list[Slope]]:
    """The value of `loss(*args, **kwargs)`, and its slope in each parameter."""
    if not callable(loss):
        raise TypeError("a step takes the loss function, not its value or gradient, as in step(loss, x, y)")
    trace, before = current_trace(), [x.node for x in parameters]
    with trace.fresh_binders(before) as binders:
        for x, binder in zip(parameters, binders, strict=True):
            x.write(binder)
        (value,) = trace.resolve([scalar_loss(callee(loss)(*args, **kwargs), loss)])
        for x, binder, node in zip(parameters, binders, before, strict=True):
            if x.node is binder:
                x.write(node)
        found = loss_pullback(value, binders)
        present = presence(value, binders, set(trace.resolve(list(trace.branch_tests))))
    trace.stops += found.stops
    trace.note_primal([value])
    return value, [
        Slope(full(x.shape, 0, x.dtype) if gradient is None else gradient, is_present)
        for x, gradient, is_present in zip(binders, found.gradients, present, strict=True)
    ]


def clipped_to_value(gradient: Node, limit: float) -> Node:
    return minimum(maximum(gradient, -limit), limit)


def clipped_to_norm(gradients: Sequence[Node], limit: float) -> list[Node]:
    """All scaled alike, so that their joint norm is at most `limit`."""
    wide = [cast(x, float) for x in gradients]  # the squares of a float32 gradient that explodes overflow
    norm = sqrt(sum((reduce(add, x * x) for x in wide), full((), 0, float)))
    scale = minimum(limit / (norm + 1e-6), 1)
    return [x * cast(scale, x.dtype) for x in gradients]
