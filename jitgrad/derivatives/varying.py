"""What all derivatives begin with: a run of the function in which some arguments are fresh binders."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jitgrad.derivatives.arguments import Copy, kept_in_step
from jitgrad.frontend.access import get_attribute
from jitgrad.frontend.labels import labelled
from jitgrad.frontend.trees import leaves_like, leaves_of, map_leaves, with_leaves
from jitgrad.guards.reads import current_guards
from jitgrad.ir.arithmetic import cast, stop_gradient
from jitgrad.ir.node import Node
from jitgrad.ir.views import full
from jitgrad.tracer import Kind, Tracer, as_node
from jitgrad.tracer.convert import tracer_behind
from jitgrad.tracer.stand_in import ArrayStandIn
from jitgrad.tracer.trace import current_trace
from jitgrad.variable import Variable

Function = Callable[..., Any]
Argnums = int | tuple[int, ...]


def positions_of(argnums: int | Sequence[int]) -> Argnums:
    try:
        if isinstance(argnums, Sequence):
            return tuple(map(operator.index, argnums))
        return operator.index(argnums)
    except TypeError:
        raise TypeError(
            f"argnums is a position or a sequence of positions, not this {type(argnums).__name__}. "
            "The arguments go to the new function, as in grad(f)(x)"
        ) from None


def defined_at(function: Any) -> str:
    """The start of a message about `function`."""
    function = inspect.unwrap(function)
    code = getattr(getattr(function, "func", function), "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}: " if code else ""


def transformed(function: Function, transformation: Function) -> Function:
    """`function` under a transformation, within the running trace."""

    @functools.wraps(function, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        return transformation(function, args, kwargs)

    return call


def as_tracer(leaf: Any) -> Tracer | None:
    """A number or a numeric array as a tracer of the same kind, and anything else as `None`."""
    leaf = tracer_behind(leaf)
    if isinstance(leaf, Tracer):
        return leaf
    is_number = isinstance(leaf, np.ndarray | np.generic | float | complex | int)
    if not is_number or np.asarray(leaf).dtype.kind not in "biufc":
        return None
    return Tracer(as_node(leaf), Kind.of(leaf))


def in_place_of(leaf: Any, values: Tracer) -> Any:
    """`values`, in the class of `leaf` and with its labels, if that is more than an array."""
    return leaf.holding(values) if isinstance(leaf, ArrayStandIn) else values


def as_now(tree: Any) -> Any:
    """`tree` with copies of its arrays, which later writes do not reach."""
    return map_leaves(lambda x: x.holding(x.node) if isinstance(x, Tracer) else x, tree)


def is_continuous(x: Tracer | Node) -> bool:
    return x.dtype.kind in "fc"


def like(model: Tracer, node: Node | None) -> Tracer:
    """A derivative in the shape and kind of `model`. This is where the lack of one becomes zeros."""
    node = full(model.shape, 0, model.dtype) if node is None else node
    return Tracer(node, Kind.SCALAR if model.weak else model.kind)


def outputs_of(result: Any, function: Any) -> list[Tracer]:
    """The leaves of what `function` returned, as they are now."""
    outputs = []
    for leaf in leaves_of(result):
        if (tracer := as_tracer(labelled(leaf))) is None:
            raise TypeError(
                f"{defined_at(function)}a derivative needs arrays or numbers, but the function returned "
                f"a {type(leaf).__name__}. To return other things as well, use has_aux=True"
            )
        outputs.append(tracer.holding(tracer.node))
    return outputs


def directions_for(tree: Any, models: Sequence[Tracer], given: Any, name: str) -> list[Node | None]:
    """The leaves of `given`, which must be like `tree`, whose leaves are `models`. Integers have none."""
    found: list[Node | None] = []
    for model, leaf in zip(models, leaves_like(tree, given, name), strict=True):
        if leaf is None or not is_continuous(model):
            found.append(None)
            continue
        node = as_node(leaf)
        if node.shape != model.shape or not np.can_cast(node.dtype, model.dtype, "same_kind"):
            raise ValueError(
                f"{name} must match the arrays that they belong to, but {node.dtype}{list(node.shape)} "
                f"was given for {model.dtype}{list(model.shape)}"
            )
        found.append(cast(node, model.dtype))
    return found


def _differentiable(leaf: Any, place: int | str) -> Tracer:
    tracer = as_tracer(get_attribute(leaf, "value") if isinstance(leaf, Variable) else leaf)
    if tracer is None or not is_continuous(tracer):
        found = getattr(leaf if tracer is None else tracer, "dtype", type(leaf).__name__)
        raise TypeError(
            f"cannot differentiate with respect to argument {place}: it holds {found}, and a gradient "
            "needs floats. Convert it, as in `x.astype(float)` or `3.0`, or pass it as another argument. "
            "`argnums` chooses which arguments to differentiate"
        )
    return tracer


def _is_frozen(leaf: Any) -> bool:
    return isinstance(leaf, Variable) and not get_attribute(leaf, "trainable")


def _places(argnums: Argnums, function: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    """Where each differentiated argument is: its position, or its name if it was given by name."""
    places: list[int | str] = []
    for number in (argnums,) if isinstance(argnums, int) else argnums:
        if -len(args) <= number < len(args):
            places.append(number % len(args))
            continue
        names = list(inspect.signature(function).parameters) if kwargs else []
        if not (0 <= number < len(names) and names[number] in kwargs):
            raise TypeError(f"argnums={argnums} asks for argument {number}, which this call does not give")
        places.append(names[number])
    if len(set(places)) < len(places):
        raise ValueError(f"argnums={argnums} names an argument twice")
    return places


class Run(NamedTuple):
    """One call. The nodes of its `outputs` are in terms of its `binders`."""

    arguments: Any  # the one that varies, or a tuple of those that do
    inputs: list[Tracer]  # their leaves
    labels: list[Any]  # for each, what a gradient takes its class and labels from
    binders: list[Node]
    result: Any
    outputs: list[Tracer]  # its leaves
    aux: Any

    @property
    def nodes(self) -> list[Node]:
        return [y.node for y in self.outputs]

    @property
    def value(self) -> Any:
        return with_leaves(self.result, [like(y, y.node) for y in self.outputs])

    def like_arguments(self, nodes: Sequence[Node | None]) -> Any:
        leaves = map(in_place_of, self.labels, map(like, self.inputs, nodes))
        return with_leaves(self.arguments, list(leaves))

    def like_result(self, nodes: Sequence[Node | None]) -> Any:
        return with_leaves(self.result, list(map(like, self.outputs, nodes)))


def run_varying(
    function: Function,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    argnums: Argnums,
    has_aux: bool,
    leaves_in: Callable[[Any, Function], list[Tracer]] = outputs_of,
) -> Run:
    trace, places = current_trace(), _places(argnums, function, args, kwargs)
    given: dict[Any, Any] = dict(enumerate(args)) | kwargs
    chosen = tuple(given[place] for place in places)
    leaves = [(leaf, place) for place, tree in zip(places, chosen, strict=True) for leaf in leaves_of(tree)]
    wrappers = [labelled(leaf) for leaf, _ in leaves]
    outer = [_differentiable(leaf, place) for leaf, (_, place) in zip(wrappers, leaves, strict=True)]
    labels = [None if isinstance(leaf, Variable) else leaf for leaf in wrappers]
    arguments = with_leaves(chosen[0] if isinstance(argnums, int) else chosen, outer)
    with trace.fresh_binders([x.node for x in outer]) as binders:
        starts = [
            stop_gradient(binder) if _is_frozen(leaf) else binder
            for (leaf, _), binder in zip(leaves, binders, strict=True)
        ]
        inner = [x.holding(start) for x, start in zip(outer, starts, strict=True)]
        seen = list(map(in_place_of, wrappers, inner))
        current_guards().origins.update({id(x): (x, y) for x, y in zip(inner, outer, strict=True)})
        copy = Copy(chosen, [leaf for leaf, _ in leaves], seen)
        given.update(zip(places, copy.value, strict=True))
        try:
            with kept_in_step(list(zip(outer, inner, strict=True))):
                result = function(
                    *(given[n] for n in range(len(args))), **{name: given[name] for name in kwargs}
                )
        finally:
            for original, array, start in zip(outer, inner, starts, strict=True):
                if array.buffer.node is not start:
                    original.write(array.node)
            copy.carry_back()
        if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            raise TypeError(f"{defined_at(function)}with has_aux=True the function must return (loss, aux)")
        result, aux = result if has_aux else (result, None)
        outputs = leaves_in(result, function)
        nodes = trace.resolve([y.node for y in outputs])
    return Run(arguments, outer, labels, binders, result, list(map(Tracer.holding, outputs, nodes)), aux)
