"""Functions through which no gradient flows. They also work outside a trace."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from jitgrad.frontend.trees import map_leaves
from jitgrad.ir import arithmetic
from jitgrad.ir.node import at_source
from jitgrad.ir.views import positions
from jitgrad.tracer import Tracer
from jitgrad.tracer.kinds import beside, is_array
from jitgrad.tracer.provenance import user_source
from jitgrad.tracer.stand_in import ArrayStandIn
from jitgrad.tracer.trace import is_tracing
from jitgrad.variable import Variable, as_operand


def _stopped(leaf: Any) -> Any:
    if isinstance(leaf, Variable):
        leaf = leaf.current()
    if isinstance(leaf, Tracer):
        with at_source(user_source()):
            return Tracer(arithmetic.stop_gradient(leaf.node), leaf.kind)
    if isinstance(leaf, ArrayStandIn):
        return leaf.holding(_stopped(leaf.traced_array()))
    return copy.copy(leaf) if is_array(leaf) else leaf


def stop_gradient(x: Any) -> Any:
    """A copy of `x` that derivatives treat as a constant. Other uses of `x` are not affected.

    `x` is an array, a number, a `Variable` or a container of them.
    """
    return map_leaves(_stopped, x)


def eye_like(x: Any) -> Any:
    """Identity matrices with the shape and dtype of `x`, on its last two axes. `x` gets no gradient."""
    model = as_operand(x)
    if model.ndim < 2:
        raise ValueError(
            f"eye_like needs a matrix or a stack of matrices, not an array of shape {model.shape}"
        )
    if is_tracing():
        rows, columns = (positions(model.shape, model.ndim - back) for back in (2, 1))
        return Tracer(arithmetic.cast(arithmetic.equal(rows, columns), model.dtype))
    identity = np.broadcast_to(np.eye(*model.shape[-2:], dtype=model.dtype), model.shape).copy()
    return beside(model, identity)
