"""A draw in the user's code. One with traced parameters is written as a function of one without."""

from __future__ import annotations

import functools
import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from jitgrad.frontend.control import sampling
from jitgrad.frontend.control.values import form_of, is_number
from jitgrad.guards import draws
from jitgrad.guards.reads import current_guards
from jitgrad.ir.extents import broadcast_shapes, is_symbolic
from jitgrad.ir.graph import Graph, ordered
from jitgrad.ir.interpreter import interpret
from jitgrad.ir.leaves import EXTENT, VARIABLE
from jitgrad.tracer import dispatch
from jitgrad.tracer.array import Kind, Tracer
from jitgrad.tracer.containers import is_among, nested_leaves
from jitgrad.tracer.convert import as_node, asarray, is_traced
from jitgrad.tracer.kinds import is_cupy_array

_LONGEST_SEED = 32  # nodes


def _shape(size: Any, *parameters: Any) -> Any:
    if size is None:
        return broadcast_shapes(*(asarray(x).shape for x in parameters)) or None
    return dispatch.concrete(draws.with_extents(size))


def _arithmetical(parameter: Any) -> Any:
    return asarray(parameter) if isinstance(parameter, list | tuple) else parameter


def _scaled(name: str, generator: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    """A draw from a family with a location and a scale."""
    loc, scale = _arithmetical(loc), _arithmetical(scale)
    if np.any(scale < 0):
        raise ValueError("scale < 0")
    return loc + scale * draw(getattr(generator, name), size=_shape(size, loc, scale))


def _multivariate_normal(generator: Any, mean: Any, cov: Any, *args: Any, **options: Any) -> Any:
    if not is_traced(mean):
        return NotImplemented
    return draw(generator.multivariate_normal, np.zeros(len(mean)), cov, *args, **options) + asarray(mean)


def _lognormal(generator: Any, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
    return np.exp(_scaled("normal", generator, mean, sigma, size))


def _uniform(generator: Any, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    low, high = _arithmetical(low), _arithmetical(high)
    return low + (high - low) * draw(generator.random, _shape(size, low, high))


def _exponential(generator: Any, scale: Any = 1.0, size: Any = None) -> Any:
    return _scaled("exponential", generator, 0.0, scale, size)


def _choice(
    generator: Any, a: Any, size: Any = None, replace: bool = True, p: Any = None, axis: int = 0, **rest: Any
) -> Any:
    if not isinstance(a, Tracer) or not a.shape:
        return NotImplemented
    return np.take(a, draw(generator.choice, a.shape[axis], size, replace, p, **rest), axis)


def _permutation(generator: Any, x: Any, axis: int = 0) -> Any:
    if not isinstance(x, Tracer) or not x.shape:
        return NotImplemented
    return np.take(x, draw(generator.permutation, x.shape[axis]), axis)


def _shuffle(generator: Any, x: Any, axis: int = 0) -> Any:
    if not isinstance(x, Tracer):
        return NotImplemented
    x[...] = _permutation(generator, x, axis)
    return None


# Draws with traced parameters, as functions of draws without. They take the same numbers from the stream.
_REPARAMETRISED: dict[str, Any] = {
    **{name: functools.partial(_scaled, name) for name in ("normal", "laplace", "logistic", "gumbel")},
    "multivariate_normal": _multivariate_normal,
    "lognormal": _lognormal, "uniform": _uniform, "exponential": _exponential,
    "choice": _choice, "permutation": _permutation, "shuffle": _shuffle,
}  # fmt: skip


def draw(method: Any, /, *args: Any, **kwargs: Any) -> Any:
    guards, name = current_guards(), method.__name__
    prologue, generator = guards.prologue, getattr(method, "__self__", draws.NUMPY_GLOBAL)
    is_python = isinstance(generator, random.Random)
    if name in _REPARAMETRISED and not is_python and is_traced(args, kwargs):
        result = _REPARAMETRISED[name](generator, *args, **kwargs)
        if result is not NotImplemented:
            return result
    if draws.is_outside(generator):
        guards.root(generator)
    guards.trace.flow.note_effect()
    if sampling.is_deferred(generator):
        return sampling.draw_in_step(generator, method, args, kwargs)
    user = f"the draw {name}"
    if not draws.is_outside(generator):
        result = method(*args, **kwargs) if is_python else dispatch.call_on_values(method, args, kwargs, user)
        guards.made.update({id(x): x for x in nested_leaves(result) if draws.is_generator(x)})
        return result
    args, kwargs = draws.with_extents((args, kwargs))
    is_of_count = bool(args) and (
        args[0].python_type is int if type(args[0]) is Tracer else isinstance(args[0], int)
    )
    picks_objects = name in ("shuffle", "sample", "choices", "permuted") or (
        name == "choice" and not is_of_count
    )
    if name in draws.UNREPLAYABLE or picks_objects or "out" in kwargs:
        guards.trace.forbid_replay(f"it calls the generator's {name} in a way that cannot be repeated")
        if is_python:
            return method(*args, **kwargs)
        return dispatch.call_on_values(method, args, kwargs, user, draws.as_input)
    unchanged = {id(x.tracer): x for x in guards.inputs if not x.is_written}

    def argument(value: Any) -> tuple[str, Any]:
        known = unchanged.get(id(value))
        if known is not None and not guards.trace.carries_gradient(known.binder):
            return known.ref.name, known.value
        return draws.at_each_length(dispatch.plain_value(value, user))

    positional, named = [argument(x) for x in args], {key: argument(x) for key, x in kwargs.items()}
    draws.keep_state(generator, draws.get_state(generator))
    value = method(*(x for _, x in positional), **{key: x for key, (_, x) in named.items()})
    keywords = ", ".join(f"{prologue.constant(key)}: {text}" for key, (text, _) in named.items())
    function = (
        f"{guards.root(generator).ref.name}.{name}"
        if hasattr(method, "__self__")
        else prologue.constant(method)
    )
    operands = ", ".join([*(text for text, _ in positional), f"**{{{keywords}}}"])
    return draws.repeat(f"{function}({operands})", value, draws.drawn_shape(value, (args, kwargs)))


def _seeded(make: Any, graph: Graph, kinds: Sequence[Kind], is_list: bool, *inputs: Any) -> Any:
    seeds = [kind.plain(x) for kind, x in zip(kinds, interpret(graph, inputs), strict=True)]
    return make(seeds if is_list else seeds[0])


def seeded_by_input(make: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """A generator that each replay seeds anew, if the seed is a little arithmetic on inputs; else `None`."""
    guards, operands = current_guards(), [*args, *kwargs.values()]
    is_maker = is_among(make, (np.random.default_rng, np.random.RandomState, random.Random))
    if not is_maker or len(operands) != 1 or guards.trace.flow.path is not None or guards.trace.rules:
        return None
    is_list = type(operands[0]) in (list, tuple) and make is not random.Random
    seeds = operands[0] if is_list else operands
    if not is_traced(seeds) or not all(map(is_number, seeds)) or guards.trace.unreplayable:
        return None
    order = ordered(nodes := guards.trace.expose(list(map(as_node, seeds))))
    inputs = [x for x in guards.inputs if x.binder in order and not (x.is_drawn or is_cupy_array(x.value))]
    is_plain = all(x.dtype.kind in "biu" and x.op is not EXTENT and not is_symbolic(x.shape) for x in order)
    if (
        not inputs
        or not is_plain
        or len(order) > _LONGEST_SEED
        or sum(x.op is VARIABLE for x in order) > len(inputs)
    ):
        return None
    graph, prologue = Graph(tuple(x.binder for x in inputs), tuple(nodes)), guards.prologue
    seeded = functools.partial(_seeded, make, graph, [form_of(x).kind for x in seeds], is_list)
    generator = seeded(*(x.value for x in inputs))
    expression = prologue.call(seeded, *(x.ref.name for x in inputs))
    ref = prologue.read(inputs[0].ref, make, expression, generator)
    return guards.register(ref, generator, generator).seen
