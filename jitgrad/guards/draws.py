"""Draws from NumPy's and Python's generators. Each is a hidden input, drawn again on every call."""

from __future__ import annotations

import functools
import random
from typing import Any

import numpy as np

from jitgrad.frontend.control import sampling
from jitgrad.guards.prologue import Ref
from jitgrad.guards.reads import current_guards
from jitgrad.tracer import dispatch
from jitgrad.tracer.array import Kind, Tracer
from jitgrad.tracer.convert import asarray, is_plain_numeric, is_traced

GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_NUMPY_GLOBAL, _PYTHON_GLOBAL = np.random.normal.__self__, random.random.__self__  # type: ignore[attr-defined]
UNREPLAYABLE = (
    "spawn",
    "get_state",
    "set_state",
    "getstate",
    "setstate",
    "bytes",
    "randbytes",
    "getrandbits",
)


def get_state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state(legacy=False)


def set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    else:
        (generator.setstate if isinstance(generator, random.Random) else generator.set_state)(state)


def is_generator(value: Any) -> bool:
    return isinstance(value, GENERATORS) and not isinstance(value, random.SystemRandom)


def is_draw(function: Any) -> bool:
    return function is np.random.seed or is_generator(getattr(function, "__self__", None))


def as_input(value: Any) -> Any:
    """A number or array that is new in each call, as a tracer; the script knows it by its newest variable."""
    if not is_plain_numeric(value):
        return value
    guards = current_guards()
    return guards.new_input(Ref(guards.prologue.variable(value), None), value, Kind.of(value), is_drawn=True)


def _shape(size: Any, *parameters: Any) -> Any:
    return (np.broadcast_shapes(*map(np.shape, parameters)) or None) if size is None else size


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
    prologue, generator = guards.prologue, getattr(method, "__self__", _NUMPY_GLOBAL)
    is_python = isinstance(generator, random.Random)
    if name in _REPARAMETRISED and not is_python and is_traced(args, kwargs):
        result = _REPARAMETRISED[name](generator, *args, **kwargs)
        if result is not NotImplemented:
            return result
    is_global = generator is _NUMPY_GLOBAL or generator is _PYTHON_GLOBAL
    external = guards.root(generator) if is_global else guards.externals.get(id(generator))
    if sampling.is_deferred(generator):
        return sampling.draw_in_step(generator, method, args, kwargs)
    user = f"the draw {name}"
    if external is None:  # made in this call, from a seed
        return dispatch.call_on_values(method, args, kwargs, user)
    picks_objects = name in ("shuffle", "sample", "choices", "permuted") or (
        name == "choice" and not isinstance(args[0] if args else None, int)
    )
    if name in UNREPLAYABLE or picks_objects or "out" in kwargs:
        guards.trace.forbid_replay(f"it calls the generator's {name} in a way that cannot be repeated")
        if is_python:
            return method(*args, **kwargs)
        return dispatch.call_on_values(method, args, kwargs, user, as_input)
    unchanged = {id(x.tracer): x for x in guards.inputs if not x.is_written}

    def argument(value: Any) -> tuple[str, Any]:
        known = unchanged.get(id(value))
        if known is not None and not guards.trace.carries_gradient(known.binder):
            return known.ref.name, known.value
        plain = dispatch.plain_value(value, user)
        return prologue.constant(plain), plain

    positional, named = [argument(x) for x in args], {key: argument(x) for key, x in kwargs.items()}
    guards.generators.setdefault(id(generator), (external.ref, generator, get_state(generator)))
    value = method(*(x for _, x in positional), **{key: x for key, (_, x) in named.items()})
    keywords = ", ".join(f"{prologue.constant(key)}: {text}" for key, (text, _) in named.items())
    call = prologue.call(method, *(text for text, _ in positional), f"**{{{keywords}}}")
    result = as_input(value)
    if isinstance(result, Tracer):
        call = f"{guards.inputs[-1].ref.name} = {call}"
    elif value is not None:
        guards.trace.forbid_replay(f"the generator's {name} gives something other than numbers")
    guards.draws.append(call)
    return result
