"""Reverse-mode differentiation of a function, inside a trace."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jitgrad.autodiff.reverse import pullback
from jitgrad.capture import Kind, Tracer, as_node
from jitgrad.capture.access import get_attribute
from jitgrad.capture.trace import current_trace
from jitgrad.ir.arithmetic import stop_gradient
from jitgrad.ir.node import Node
from jitgrad.ir.views import full
from jitgrad.trees import leaves_of, with_leaves
from jitgrad.variable import Variable


def _differentiable(leaf: Any, position: int | str) -> Tracer:
    if isinstance(leaf, Variable):
        leaf = get_attribute(leaf, "value")
    if hasattr(type(leaf), "__traced_array__"):
        leaf = leaf.__traced_array__()
    if (
        isinstance(leaf, np.ndarray | np.number | float | complex | int)
        and np.asarray(leaf).dtype.kind in "biufc"
    ):
        kind = (
            Kind.ARRAY
            if isinstance(leaf, np.ndarray)
            else Kind.SCALAR
            if isinstance(leaf, np.number)
            else Kind.PYTHON
        )
        leaf = Tracer(as_node(leaf), kind)
    if not isinstance(leaf, Tracer) or leaf.dtype.kind not in "fc":
        found = leaf.dtype if isinstance(leaf, Tracer | np.ndarray) else type(leaf).__name__
        raise TypeError(
            f"cannot differentiate with respect to argument {position}: it holds {found}, and a gradient "
            "needs floats. Convert it, as in `x.astype(float)` or `3.0`, or pass it as another argument"
        )
    return leaf


def scalar_loss(loss: Any, function: Callable[..., Any]) -> Node:
    is_number = isinstance(loss, Tracer | np.ndarray | np.generic | int | float | complex) or hasattr(
        loss, "__traced_array__"
    )
    node = as_node(loss) if is_number else None
    if node is not None and not node.shape and node.dtype.kind != "c":
        return node
    if node is None:
        problem = f"a {type(loss).__name__}. To return more than the loss, use has_aux=True and return a pair"
    elif node.shape:
        problem = f"an array of shape {node.shape}. Reduce it, with np.sum for example"
    else:
        problem = "a complex number. Take its real part or its absolute value"
    raise TypeError(
        f"{_defined_at(function)}a gradient needs a real scalar, but the function returned {problem}"
    )


def _defined_at(function: Any) -> str:
    code = getattr(getattr(function, "func", function), "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}: " if code else ""


@dataclass(frozen=True)
class Gradient:
    argnums: int | tuple[int, ...]
    has_aux: bool
    with_value: bool

    def __str__(self) -> str:
        return "value_and_grad" if self.with_value else "grad"

    def _places(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> list[int | str]:
        """Where each differentiated argument is: its position, or its name if it was given by name."""
        places: list[int | str] = []
        for number in (self.argnums,) if isinstance(self.argnums, int) else self.argnums:
            if -len(args) <= number < len(args):
                places.append(number % len(args))
                continue
            names = list(inspect.signature(function).parameters) if kwargs else []
            if not (0 <= number < len(names) and names[number] in kwargs):
                raise TypeError(
                    f"argnums={self.argnums} asks for argument {number}, which this call does not give"
                )
            places.append(names[number])
        if len(set(places)) < len(places):
            raise ValueError(f"argnums={self.argnums} names an argument twice")
        return places

    def __call__(self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        trace, places = current_trace(), self._places(function, args, kwargs)
        given: dict[Any, Any] = dict(enumerate(args)) | kwargs
        chosen = [given[place] for place in places]
        leaves = [
            (leaf, place) for place, tree in zip(places, chosen, strict=True) for leaf in leaves_of(tree)
        ]
        outer = [_differentiable(leaf, place) for leaf, place in leaves]
        with trace.fresh_binders([x.node for x in outer]) as binders:
            starts = [
                stop_gradient(binder)
                if isinstance(leaf, Variable) and not get_attribute(leaf, "trainable")
                else binder
                for (leaf, _), binder in zip(leaves, binders, strict=True)
            ]
            inner = [x.holding(start) for x, start in zip(outer, starts, strict=True)]
            seen = [
                Variable(x, get_attribute(leaf, "trainable")) if isinstance(leaf, Variable) else x
                for (leaf, _), x in zip(leaves, inner, strict=True)
            ]
            given.update(zip(places, with_leaves(chosen, seen), strict=True))
            try:
                result = function(
                    *(given[n] for n in range(len(args))), **{name: given[name] for name in kwargs}
                )
            finally:
                for original, copy, start in zip(outer, inner, starts, strict=True):
                    if copy.buffer.node is not start:
                        original.write(copy.node)
            if self.has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
                raise TypeError(
                    f"{_defined_at(function)}with has_aux=True the function must return (loss, aux)"
                )
            (loss,) = trace.resolve([scalar_loss(result[0] if self.has_aux else result, function)])
            found = pullback([loss], [full((), 1, loss.dtype)], binders)
        trace.stops += found.stops
        trace.primals.append(loss)
        gradients = [
            Tracer(full(x.shape, 0, x.dtype) if node is None else node, Kind.SCALAR if x.weak else x.kind)
            for x, node in zip(outer, found.gradients, strict=True)
        ]
        trees = with_leaves(chosen, gradients)
        gradient = trees[0] if isinstance(self.argnums, int) else tuple(trees)
        value = Tracer(loss, Kind.SCALAR)
        if self.with_value:
            return ((value, result[1]) if self.has_aux else value), gradient
        return (gradient, result[1]) if self.has_aux else gradient
