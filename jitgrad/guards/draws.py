"""Draws from NumPy's and Python's generators. Each is a hidden input, drawn again on every call."""

from __future__ import annotations

import pickle
import random
from typing import Any

import numpy as np

from jitgrad.guards.reads import current_guards
from jitgrad.tracer.array import Tracer
from jitgrad.tracer.convert import is_plain_numeric

GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
NUMPY_GLOBAL, PYTHON_GLOBAL = np.random.normal.__self__, random.random.__self__  # type: ignore[attr-defined]
UNREPLAYABLE = (
    "spawn", "get_state", "set_state", "getstate", "setstate", "bytes", "randbytes", "getrandbits",
)  # fmt: skip


def get_state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state(legacy=False)


def stream_of(generator: Any) -> bytes:
    seeds = getattr(getattr(generator, "bit_generator", None), "seed_seq", None)
    return pickle.dumps((get_state(generator), getattr(seeds, "n_children_spawned", None)))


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
    """A number or array that is new in each call, as a tracer."""
    return current_guards().new_drawn_input(value) if is_plain_numeric(value) else value


def is_outside(generator: object) -> bool:
    """Whether its stream goes on from call to call, as it does unless this call has seeded it."""
    return id(generator) not in current_guards().made


def keep_state(generator: Any, state: Any) -> None:
    """Note the state before a draw, which a trace or a replay that does not get to its end puts back."""
    guards = current_guards()
    guards.generators.setdefault(id(generator), (guards.root(generator).ref, generator, state))


def repeat(call: str, value: Any) -> Any:
    """`value` as an input, which each replay draws by evaluating `call`."""
    guards, result = current_guards(), as_input(value)
    if isinstance(result, Tracer):
        call = f"{guards.inputs[-1].ref.name} = {call}"
    elif value is not None:
        guards.trace.forbid_replay("it draws something other than numbers")
    guards.draws.append(call)
    return result
