"""Losses of a prediction and a target. Each is compiled, and fuses with the function that calls it.

`reduction` is "mean", "sum" or "none". Float targets are differentiable, like any other array.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from jitgrad.ir.arithmetic import absolute, add, cast, equal, maximum, select, stop_gradient
from jitgrad.ir.edges import gap, multiply_or_zero
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.extents import broadcast_shapes
from jitgrad.ir.indexing import gather
from jitgrad.ir.node import INDEX, Node
from jitgrad.ir.reductions import reduce
from jitgrad.ir.transcendental import exp, log, logaddexp
from jitgrad.ir.views import positions, reshape
from jitgrad.tracer import as_node, check, result_type, wrap
from jitgrad.tracer.trace import follow_user_line
from jitgrad.transforms import jit

__all__ = [
    "bayesian_personalised_ranking",
    "binary_cross_entropy",
    "hinge",
    "huber",
    "kl_divergence",
    "mean_absolute_error",
    "mean_squared_error",
    "softmax_cross_entropy",
]

# The product's own slope would be NaN at zero, and overflow next to it.
_x_log_x = Elementwise(
    "x_log_x",
    lambda x: np.where(x == 0, x, x * np.log(x)),
    [lambda y, x: log(x) + 1],
    expand=lambda x: multiply_or_zero(x, log(x)),
    cost=log.cost,
)


def _floats(prediction: Any, target: Any) -> tuple[Node, Node]:
    """Both in one float dtype, which integer labels do not widen."""
    follow_user_line()
    kinds = [result_type(x).kind for x in (prediction, target)]
    if "c" in kinds:
        raise TypeError("a loss needs real numbers. Pass the real and imaginary parts, or absolute values")
    inexact = [x for x, kind in zip((prediction, target), kinds, strict=True) if kind == "f"]
    dtype = result_type(*inexact, 0.0)
    return cast(as_node(prediction), dtype), cast(as_node(target), dtype)


def _paired(prediction: Any, target: Any) -> tuple[Node, Node]:
    a, b = _floats(prediction, target)
    if broadcast_shapes(a.shape, b.shape) not in (a.shape, b.shape):
        raise ValueError(
            f"the prediction has shape {a.shape} and the target {b.shape}, so each prediction would be "
            "compared with several targets. Reshape one to match the other"
        )
    return a, b


def _reduced(terms: Node, reduction: str) -> Any:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f'reduction must be "mean", "sum" or "none", not {reduction!r}')
    return wrap(terms) if reduction == "none" else getattr(wrap(terms), reduction)()


def _softplus(x: Node) -> Node:
    return logaddexp(x, 0)


def _log_partition(logits: Node) -> tuple[Node, Node]:
    """The logits less the largest of their row, and the log of the sum of their exponentials."""
    if not logits.shape or not logits.shape[-1]:
        raise ValueError(f"logits need a last axis with at least one class, not the shape {logits.shape}")
    last, column = [logits.ndim - 1], (*logits.shape[:-1], 1)
    peak = maximum(reduce(maximum, stop_gradient(logits), last), float(np.finfo(logits.dtype).min))
    shifted = gap(logits, reshape(peak, column))
    return shifted, reshape(log(reduce(add, exp(shifted), last)), column)


def _surprises(logits: Node, probabilities: Node) -> Node:
    """`-probabilities * log_softmax(logits)`, where a class of probability zero costs nothing."""
    if probabilities.shape[-1:] != logits.shape[-1:] or probabilities.ndim != logits.ndim:
        raise ValueError(
            f"float targets are probabilities of each class, so they need the shape {logits.shape} of the "
            f"logits, not {probabilities.shape}. If they are class numbers, convert them to integers"
        )
    shifted, partition = _log_partition(logits)
    return multiply_or_zero(probabilities, partition - shifted)


@jit
def mean_squared_error(prediction: Any, target: Any, *, reduction: str = "mean") -> Any:
    """`(prediction - target) ** 2`."""
    a, b = _paired(prediction, target)
    return _reduced(as_node(wrap(a - b) ** 2), reduction)


@jit
def mean_absolute_error(prediction: Any, target: Any, *, reduction: str = "mean") -> Any:
    """`abs(prediction - target)`."""
    a, b = _paired(prediction, target)
    return _reduced(absolute(a - b), reduction)


@jit
def huber(prediction: Any, target: Any, delta: Any = 1.0, *, reduction: str = "mean") -> Any:
    """Half the squared error up to an error of `delta`, and a straight line beyond."""
    a, b = _paired(prediction, target)
    error, limit = a - b, as_node(delta, a.dtype)
    check(~(limit > 0), lambda _: ValueError("delta must be positive"))
    terms = select(absolute(error) <= limit, 0.5 * error * error, limit * (absolute(error) - 0.5 * limit))
    return _reduced(terms, reduction)


@jit
def binary_cross_entropy(prediction: Any, target: Any, *, reduction: str = "mean") -> Any:
    """Of logits, against labels 0 and 1 or probabilities between them."""
    logits, labels = _paired(prediction, target)
    if result_type(target).kind in "iu":
        check((labels < 0) | (labels > 1), lambda _: ValueError("integer labels must be 0 or 1"))
    terms = multiply_or_zero(labels, _softplus(-logits)) + multiply_or_zero(1 - labels, _softplus(logits))
    return _reduced(terms, reduction)


@jit
def softmax_cross_entropy(prediction: Any, target: Any, *, reduction: str = "mean") -> Any:
    """Of each row of logits, against its integer class or its row of probabilities."""
    logits, weights = _floats(prediction, target)
    if result_type(target).kind == "f" or weights.shape == logits.shape:
        return _reduced(reduce(add, _surprises(logits, weights), [logits.ndim - 1]), reduction)
    shifted, partition = _log_partition(logits)
    labels, rows, classes = as_node(target, INDEX), logits.shape[:-1], logits.shape[-1]
    if labels.shape != rows:
        raise ValueError(f"logits of shape {logits.shape} need labels of shape {rows}, not {labels.shape}")
    problem = f"labels must be from 0 to {classes - 1}, since the logits have {classes} classes"
    check((labels < 0) | (labels >= classes), lambda _: IndexError(problem))
    chosen = gather(shifted, [*(positions(rows, axis) for axis in range(len(rows))), labels])
    return _reduced(reshape(partition, rows) - chosen, reduction)


@jit
def kl_divergence(prediction: Any, target: Any, *, reduction: str = "mean") -> Any:
    """`KL(target || softmax(prediction))` of each row. Log-probabilities are logits too."""
    logits, probabilities = _floats(prediction, target)
    terms = _surprises(logits, probabilities) + _x_log_x(probabilities)
    return _reduced(reduce(add, terms, [terms.ndim - 1]), reduction)


@jit
def hinge(prediction: Any, target: Any, *, reduction: str = "mean") -> Any:
    """`max(0, 1 - target * prediction)`, for labels -1 and 1."""
    scores, labels = _paired(prediction, target)
    check(equal(labels, 0), lambda _: ValueError("hinge labels are -1 and 1. For 0 and 1, pass 2 * y - 1"))
    return _reduced(maximum(1 - labels * scores, 0), reduction)


@jit
def bayesian_personalised_ranking(preferred: Any, other: Any, *, reduction: str = "mean") -> Any:
    """`-log(sigmoid(preferred - other))`, for the scores of items that should rank above others."""
    a, b = _paired(preferred, other)
    return _reduced(_softplus(b - a), reduction)
