"""Draws from NumPy's and Python's generators. Each is a hidden input, drawn again on every call."""

from __future__ import annotations

import pickle
import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from jitgrad.guards.reads import current_guards
from jitgrad.ir.extents import Extent, moves
from jitgrad.ir.lengths import Length, extent_of, lengths_in, value_of
from jitgrad.ir.node import INDEX, Shape
from jitgrad.tracer.array import Tracer
from jitgrad.tracer.containers import map_nested, nested_leaves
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


def as_input(value: Any, shape: Shape | None = None) -> Any:
    """A number or array that is new in each call, as a tracer."""
    return current_guards().new_drawn_input(value, shape) if is_plain_numeric(value) else value


def with_extents(operands: Any) -> Any:
    """`operands` with extents in place of the integers that are made of the lengths of inputs."""

    def change(x: Any) -> Any:
        is_integer = isinstance(x, Tracer) and not (x.shape or x.others) and x.dtype == INDEX
        extent = extent_of(x.node) if is_integer else x
        return x if extent is None else int(extent) if moves(extent) else extent

    return map_nested(change, operands)


def _filled(template: Any, lengths: Sequence[Length], *numbers: int) -> Any:
    values = dict(zip(lengths, numbers, strict=True))
    return map_nested(lambda n: value_of(n, values.__getitem__), template)


def at_each_length(template: Any) -> tuple[str, Any]:
    """An expression for `template` with a call's numbers in place of its extents, and its value now."""
    guards = current_guards()
    lengths = [*dict.fromkeys(x for n in nested_leaves(template) for x in lengths_in(n))]
    if not lengths:
        return guards.prologue.constant(template), template
    numbers = [f"{guards.inputs[x.position].ref.name}.shape[{x.axis}]" for x in lengths]
    text = guards.prologue.call(_filled, *map(guards.prologue.constant, (template, lengths)), *numbers)
    return text, map_nested(value_of, template)


def drawn_shape(example: Any, operands: Any) -> Shape:
    """An axis as long as an extent among the operands is taken to have that. The program checks it."""
    sizes = (n for x in nested_leaves(operands) for n in (x.shape if isinstance(x, Tracer) else [x]))
    extents = {value_of(n): n for n in sizes if type(n) is Extent and not moves(n)}
    return tuple(extents.get(n, n) for n in getattr(example, "shape", ()))


def is_outside(generator: object) -> bool:
    """Whether its stream goes on from call to call, as it does unless this call has seeded it."""
    return id(generator) not in current_guards().made


def keep_state(generator: Any, state: Any) -> None:
    """Note the state before a draw, which a trace or a replay that does not get to its end puts back."""
    guards = current_guards()
    guards.generators.setdefault(id(generator), (guards.root(generator).ref, generator, state))


def repeat(call: str, value: Any, shape: Shape | None = None) -> Any:
    """`value` as an input, which each replay draws by evaluating `call`."""
    guards, result = current_guards(), as_input(value, shape)
    if isinstance(result, Tracer):
        call = f"{guards.inputs[-1].ref.name} = {call}"
    elif value is not None:
        guards.trace.forbid_replay("it draws something other than numbers")
    guards.draws.append(call)
    return result
