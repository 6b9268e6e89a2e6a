"""Draws inside a rolled loop. They are made before it, in the order in which its steps would make them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jitgrad.frontend.control.values import Form, form_of, is_number
from jitgrad.guards import draws
from jitgrad.guards.reads import current_guards
from jitgrad.ir.leaves import variable
from jitgrad.ir.lengths import value_of
from jitgrad.ir.node import Node
from jitgrad.tracer import dispatch
from jitgrad.tracer.array import Kind, Tracer
from jitgrad.tracer.containers import map_nested
from jitgrad.tracer.convert import as_node
from jitgrad.tracer.flow import Inert
from jitgrad.tracer.kinds import ATOMS, is_numeric

# One large draw from these gives the numbers of many small ones. Each has this many parameters before `size`.
_IN_BULK = {
    "normal": 2, "lognormal": 2, "uniform": 2, "exponential": 1, "standard_normal": 0, "random": 0,
    "standard_exponential": 0, "random_sample": 0,
}  # fmt: skip
_SHORTHANDS = {"randn": "standard_normal", "rand": "random_sample"}


class Draw(NamedTuple):
    generator: Any
    name: str
    args: tuple[Any, ...]
    options: tuple[tuple[str, Any], ...]
    form: Form

    @property
    def forms(self) -> list[Form]:
        return [self.form]

    @property
    def bulk(self) -> tuple[str, tuple[Any, ...], tuple[tuple[str, Any], ...]] | None:
        """The method and parameters with which to draw any number of these at once."""
        if not hasattr(self.generator, "standard_normal"):
            return None
        if self.name in _SHORTHANDS:
            return _SHORTHANDS[self.name], (), ()
        if self.name not in _IN_BULK or len(self.args) > _IN_BULK[self.name] + 1:
            return None
        parameters = self.args[: _IN_BULK[self.name]]
        options = tuple(option for option in self.options if option[0] != "size")
        has_arrays = tuple in map(type, (*parameters, *dict(options).values()))
        return None if has_arrays else (self.name, parameters, options)

    def sample(self, generator: Any) -> list[Any]:
        return [getattr(generator, self.name)(*self.args, **dict(self.options))]

    def split(self, numbers: NDArray[Any]) -> list[NDArray[Any]]:
        return [numbers.reshape(*numbers.shape[:-1], *self.form.shape)]


class Repeat(NamedTuple):
    """The draws of all the steps of a loop."""

    steps: int
    parts: tuple[Draw | Repeat, ...]

    @property
    def generator(self) -> Any:
        return self.parts[0].generator

    @property
    def forms(self) -> list[Form]:
        return [Form(Kind.ARRAY, (self.steps, *x.shape), x.dtype) for part in self.parts for x in part.forms]

    @property
    def bulk(self) -> tuple[str, tuple[Any, ...], tuple[tuple[str, Any], ...]] | None:
        kinds = {part.bulk for part in self.parts}
        return kinds.pop() if len(kinds) == 1 else None

    def sample(self, generator: Any) -> list[Any]:
        if (bulk := self.bulk) is not None:
            name, parameters, options = bulk
            return self.split(getattr(generator, name)(*parameters, size=_size(self), **dict(options)))
        steps = [[x for part in self.parts for x in part.sample(generator)] for _ in range(self.steps)]
        return [np.array(x, form.dtype) for x, form in zip(zip(*steps, strict=True), self.forms, strict=True)]

    def split(self, numbers: NDArray[Any]) -> list[NDArray[Any]]:
        by_step = numbers.reshape(*numbers.shape[:-1], self.steps, -1)
        pieces = np.split(by_step, np.cumsum([_size(part) for part in self.parts[:-1]], dtype=int), axis=-1)
        return [x for part, piece in zip(self.parts, pieces, strict=True) for x in part.split(piece)]


def _size(draw: Draw | Repeat) -> int:
    return sum(math.prod(form.shape) for form in draw.forms)


class Pending(Inert):
    """A draw that a step makes after those in `previous`. Paths that draw alike share one record."""

    def __init__(self, previous: Pending | None, draw: Draw | Repeat) -> None:
        self.previous, self.draw = previous, draw
        self.binders = [variable(form.shape, form.dtype) for form in draw.forms]

    def history(self) -> list[Pending]:
        return [*(self.previous.history() if self.previous else ()), self]


def is_deferred(generator: Any) -> bool:
    """Whether a draw from `generator` must wait, because the running path may be repeated or not taken."""
    guards = current_guards()
    flow = guards.trace.flow
    if id(generator) in guards.externals:
        return flow.path is not None
    return bool(flow.loops) and generator in flow.loops[-1].snapshot


def _defer(draw: Draw | Repeat) -> list[Node]:
    trace = current_guards().trace
    flow = trace.flow
    previous = flow.last_draw[0]
    if not flow.loops or trace.unreplayable or (previous and previous.draw.generator is not draw.generator):
        flow.refuse()
    flow.last_draw[0] = flow.loops[-1].draws.setdefault((previous, draw), Pending(previous, draw))
    return flow.last_draw[0].binders


def _frozen(value: Any, name: str) -> Any:
    value = dispatch.plain_value(value, f"the draw {name}")
    if type(value) in (tuple, list):
        return tuple(_frozen(x, name) for x in value)
    if not isinstance(value, (type, *ATOMS)):
        current_guards().trace.flow.refuse()
    return value


def draw_in_step(
    generator: Any, method: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    flow, name = current_guards().trace.flow, method.__name__
    if id(generator) in current_guards().externals:
        args, kwargs = draws.with_extents((args, kwargs))
    args, options = _frozen(tuple(args), name), {key: _frozen(x, name) for key, x in kwargs.items()}
    if name in ("seed", "shuffle", *draws.UNREPLAYABLE):
        flow.refuse()
    state = draws.get_state(generator)
    try:
        example = method(*map_nested(value_of, args), **map_nested(value_of, options))
    finally:
        draws.set_state(generator, state)
    if type(example) is np.ndarray and is_numeric(example.dtype):
        form = Form(Kind.ARRAY, draws.drawn_shape(example, (args, options)), example.dtype)
    elif is_number(example) and (
        name != "choice" or isinstance(example, np.generic) or isinstance(args[0], int)
    ):
        form = form_of(example)
    else:
        flow.refuse()
    return Tracer(_defer(Draw(generator, name, args, tuple(options.items()), form))[0], form.kind)


def draw_for_steps(last: Pending, steps: int) -> dict[Node, Node]:
    """For each binder that stands for a draw in a step, its values in all the steps."""
    guards, history = current_guards(), last.history()
    generator = last.draw.generator
    steps = draws.with_extents(steps) if id(generator) in guards.externals else int(steps)
    repeat = Repeat(steps, tuple(pending.draw for pending in history))
    if is_deferred(generator):
        stacks = _defer(repeat)
    elif id(generator) not in guards.externals:
        stacks = [as_node(x) for x in repeat.sample(generator)]
    else:
        draws.keep_state(generator, draws.get_state(generator))
        text, today = draws.at_each_length(repeat)
        pairs = zip(today.sample(generator), repeat.forms, strict=True)
        stacks = [draws.as_input(x, form.shape).node for x, form in pairs]
        names = ", ".join(entry.ref.name for entry in guards.inputs[-len(stacks) :])
        guards.draws.append(f"[{names}] = {text}.sample({guards.root(generator).ref.name})")
    return dict(zip((x for pending in history for x in pending.binders), stacks, strict=True))
