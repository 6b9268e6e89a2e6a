"""A jitgrad function as a differentiable PyTorch operation.

The backward pass is one program that computes the forward pass again, fused with it. It runs on what the
forward call saw: its tensors, which PyTorch watches, and a copy of all else that it read or drew.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jitgrad.autodiff.presence import presence
from jitgrad.autodiff.reverse import Pullback
from jitgrad.derivatives.gradient import loss_pullback, pullback_for_later
from jitgrad.frontend.trees import leaves_of, with_leaves
from jitgrad.guards.dlpack import shared_array
from jitgrad.ir.arithmetic import is_all
from jitgrad.ir.complex import conjugate
from jitgrad.ir.graph import Graph, ordered, substitute
from jitgrad.ir.leaves import VARIABLE, variable
from jitgrad.ir.node import BOOL, Node
from jitgrad.ir.views import full
from jitgrad.runtime.compiled import Compiled
from jitgrad.tracer import Kind, Tracer, as_node, wrap
from jitgrad.tracer.kinds import is_array
from jitgrad.tracer.stand_in import StandIn
from jitgrad.tracer.trace import current_trace
from jitgrad.transforms import jit

# What each leaf of the arguments is. As one string, they cost a call one guard.
_OTHER, _FIXED, _VARIED = "-", "t", "g"


def _apply(graph: Graph, *values: Any) -> list[Tracer]:
    bound = dict(zip(graph.inputs, map(as_node, values), strict=True))
    return [wrap(x) for x in substitute(graph.outputs, bound)]


class _Backward(StandIn):
    """`run(*tensors, *kept, *cotangents, *are_used)` gives the gradients of the `reached` tensors."""

    def __init__(self, graph: Graph, reached: list[int], outputs: list[int]) -> None:
        self.run = jit(lambda *values: _apply(graph, *values))
        self.reached, self.outputs = reached, outputs  # `outputs` are the leaves that take a cotangent

    def rebuild(self) -> tuple[Callable[[], _Backward], tuple[()]]:
        return lambda: self, ()


def _conjugated(x: Node) -> Node:
    """PyTorch's complex gradients are the conjugates of ours."""
    return conjugate(x) if x.dtype.kind == "c" else x


def _gradients(found: Pullback, inputs: list[Node]) -> list[Node]:
    return [
        full(x.shape, 0, x.dtype) if g is None else _conjugated(g)
        for x, g in zip(inputs, found.gradients, strict=True)
    ]


def _forward(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The transformation: the result, what the backward pass needs beside the tensors, and that pass."""
    trace, (roles, arguments) = current_trace(), args
    leaves = leaves_of(arguments)
    places = [place for place, role in enumerate(roles) if role != _OTHER]
    with trace.fresh_binders([leaves[place].node for place in places]) as tensors:
        for place, binder in zip(places, tensors, strict=True):
            leaves[place] = leaves[place].holding(binder)
        args, kwargs = with_leaves(arguments, leaves)
        result = function(*args, **kwargs)
        results = {n: y for n, y in enumerate(leaves_of(result)) if isinstance(y, Tracer)}
        inexact = [n for n, y in results.items() if y.dtype.kind in "fc"]
        outputs = trace.resolve([results[n].node for n in inexact])

    varied = [n for n, place in enumerate(places) if roles[place] == _VARIED]
    ways = [presence(y, [tensors[n] for n in varied]) for y in outputs]
    reached = [n for column, n in enumerate(varied) if not all(is_all(way[column], False) for way in ways)]
    inputs = [tensors[n] for n in reached]
    cotangents, used = [variable(y.shape, y.dtype) for y in outputs], [variable((), BOOL) for _ in outputs]
    if len(outputs) == 1 and not outputs[0].shape and outputs[0].dtype.kind == "f":
        # The gradient of one number is found in the pass that computes it, and only scaled later.
        kept = _gradients(loss_pullback(outputs[0], inputs), inputs)
        binders = [variable(x.shape, x.dtype) for x in kept]
        gradients = [x * as_node(cotangents[0], x.dtype) for x in binders]
    else:
        found = pullback_for_later(outputs, list(map(_conjugated, cotangents)), used, inputs)
        gradients, given = _gradients(found, inputs), {*tensors, *cotangents, *used}
        kept = binders = [x for x in ordered(gradients) if x.op is VARIABLE and x not in given]
    graph = Graph((*tensors, *binders, *cotangents, *used), tuple(gradients))
    arrays = [Tracer(y.node, Kind.ARRAY) if isinstance(y, Tracer) else y for y in leaves_of(result)]
    return with_leaves(result, arrays), [Tracer(x) for x in kept], _Backward(graph, reached, inexact)


def _array(tensor: Any) -> Any:
    return shared_array(tensor.detach().resolve_conj().resolve_neg())


class _Call(NamedTuple):
    """A forward call that has been made, for PyTorch to record."""

    results: list[Any]
    kept: list[Any]
    backward: _Backward


@functools.cache
def _operation() -> Any:
    import torch

    def tensor(x: Any) -> Any:
        return torch.from_dlpack(np.asarray(x) if isinstance(x, np.generic) else x)

    class Jitgrad(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, call: _Call, *tensors: Any) -> Any:
            results = tuple(tensor(x) if is_array(x) else x for x in call.results)
            context.kept, context.program = call.kept, call.backward
            context.forms = [(call.results[n].shape, call.results[n].dtype) for n in call.backward.outputs]
            context.save_for_backward(*tensors)
            context.set_materialize_grads(False)
            return results

        @staticmethod
        def backward(context: Any, *given: Any) -> Any:
            if torch.is_grad_enabled():
                raise NotImplementedError(
                    "to_torch gives first derivatives only, so create_graph=True is refused. For higher "
                    "ones, differentiate in jitgrad and wrap the result, as in to_torch(grad(f))"
                )
            program, tensors = context.program, context.saved_tensors
            used = [given[n] is not None for n in program.outputs]
            cotangents = [
                np.zeros(*form) if given[n] is None else _array(given[n])
                for n, form in zip(program.outputs, context.forms, strict=True)
            ]
            found = program.run(*map(_array, tensors), *context.kept, *cotangents, *used)
            gradients = {
                n: tensor(x).to(tensors[n].device) for n, x in zip(program.reached, found, strict=True)
            }
            return None, *map(gradients.get, range(len(tensors)))

    return Jitgrad


class _TorchFunction:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._forward = Compiled(function, _forward, None)
        functools.update_wrapper(self, function, updated=())

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        import torch

        leaves, is_recorded = leaves_of((args, kwargs)), torch.is_grad_enabled()
        tensors = [x for x in leaves if isinstance(x, torch.Tensor)]

        def role_of(leaf: Any) -> str:
            if not isinstance(leaf, torch.Tensor):
                return _OTHER
            return _VARIED if is_recorded and leaf.requires_grad else _FIXED

        roles = "".join(map(role_of, leaves))
        arrays = [x if role == _OTHER else _array(x) for x, role in zip(leaves, roles, strict=True)]
        result, kept, backward = self._forward(roles, with_leaves((args, kwargs), arrays))
        return with_leaves(result, _operation().apply(_Call(leaves_of(result), kept, backward), *tensors))


def to_torch(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f`, a NumPy function or a transformation of one, as a differentiable operation on tensors."""
    return _TorchFunction(f)
