"""What all optimisers share: parameters, state, and the program of a step."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from jitgrad.frontend.access import get_attribute, store_attribute, use
from jitgrad.frontend.trees import leaves_of
from jitgrad.guards.dlpack import shared_array
from jitgrad.guards.overlap import are_free_to_write
from jitgrad.guards.reads import current_guards
from jitgrad.ir.arithmetic import cast, is_all, select
from jitgrad.ir.completion import completed
from jitgrad.ir.node import DType, Node
from jitgrad.ir.routines.host import on_host
from jitgrad.optim.gradients import Slope, clipped_to_norm, clipped_to_value, slopes
from jitgrad.optim.schedules import Schedule, rate_at
from jitgrad.runtime.compiled import Compiled
from jitgrad.tracer import Kind, Tracer, as_node, check
from jitgrad.tracer.kinds import beside, is_array
from jitgrad.tracer.trace import active_trace
from jitgrad.variable import Variable

COUNT = "count"  # the one slot that is a number, where the others are arrays like the parameter
_BAD_RATE = "the learning rate must be finite and not negative"
_trace_now = active_trace.get


class Rule(Protocol):
    """How one parameter moves. It is immutable, since programs hold its numbers as constants."""

    @property
    def slots(self) -> tuple[str, ...]:
        """What it remembers of each parameter. All start at zero."""

    def __call__(self, x: Node, gradient: Node, rate: Node, memory: dict[str, Node]) -> Node:
        """The next value of `x`. It replaces the entries of `memory` by their next values."""


class _Method:
    """The settings that an optimiser keeps for life, under one guard."""

    def __init__(self, rule: Rule, clip_norm: float | None, clip_value: float | None) -> None:
        for name, limit in (("clip_norm", clip_norm), ("clip_value", clip_value)):
            if limit is not None and not limit > 0:
                raise ValueError(f"{name} must be positive or None, not {limit!r}")
        self.rule, self.clip_norm, self.clip_value = rule, clip_norm, clip_value


def _working_dtype(dtype: DType) -> DType:
    """Squares of gradients, and the usual epsilons, are zero in float16."""
    return np.promote_types(dtype, np.float32)


def _checked(array: Any, position: int, is_trained: bool) -> Any:
    if not (array.kind is Kind.ARRAY if isinstance(array, Tracer) else is_array(array)):
        found = array.type_name if isinstance(array, Tracer) else type(array).__name__
        raise TypeError(
            f"parameter {position} is a {found}, which cannot be updated in place. Parameters are arrays "
            "or Variables, alone or in lists, tuples, dicts and dataclasses: for a number, use Variable(1.0)"
        )
    if is_trained and array.dtype.kind != "f":
        raise TypeError(
            f"parameter {position} holds {array.dtype}, and an optimiser needs real floats. Convert it, "
            "or if it is not to be trained, wrap it in Variable(..., trainable=False)"
        )
    return array


def parameter_arrays(params: Any) -> list[tuple[Any, bool]]:
    """The array of each leaf, and whether it is trained."""
    read = getattr if _trace_now() is None else get_attribute
    found = []
    for position, leaf in enumerate(leaves_of(params)):
        is_variable = isinstance(leaf, Variable)
        is_trained = bool(read(leaf, "trainable")) if is_variable else True
        array = shared_array(read(leaf, "value") if is_variable else leaf)
        found.append((_checked(array, position, is_trained), is_trained))
    return found


def _new_memory(array: Any, slot: str) -> Any:
    zeros = np.zeros((), np.int64) if slot == COUNT else np.zeros(array.shape, _working_dtype(array.dtype))
    return beside(array, zeros)


class Optimiser:
    """Changes the arrays of `params` in place. Assign to `lr` at any time: that compiles nothing.

    `steps` is the number of steps taken, which a schedule is given.
    """

    __slots__ = ("_memory", "_method", "_step", "lr", "params", "steps")

    def __init__(
        self,
        params: Any,
        lr: float | Schedule,
        rule: Rule,
        clip_norm: float | None,
        clip_value: float | None,
        device: str | None,
    ) -> None:
        self.params, self.lr, self.steps = params, lr, 0
        self._method, self._step = _Method(rule, clip_norm, clip_value), Compiled(_step, None, device)
        if not callable(lr):
            self.next_rate()
        arrays = parameter_arrays(params)
        if not arrays:
            raise ValueError("there are no parameters to optimise")
        owners = (x.value if isinstance(x, Variable) else x for x in leaves_of(params))
        trained = {id(owner): x for owner, (x, is_trained) in zip(owners, arrays, strict=True) if is_trained}
        if not are_free_to_write(len(trained), *trained.values()):
            raise ValueError(
                "parameters must be writeable, and must not overlap. To tie weights, list the same array "
                "twice, or list it once and take its view, such as `w.T`, inside the loss"
            )
        self._memory = tuple(tuple(_new_memory(x, slot) for slot in rule.slots) for x, _ in arrays)

    def step(self, loss: Callable[..., Any], /, *batch: Any, **options: Any) -> Any:
        """Take one step down `loss(params, *batch, **options)`, and return its value before the step."""
        if _trace_now() is not None:
            return _nested_step(self, loss, batch, options)
        value = self._step(self, self.next_rate(), loss, *batch, **options)
        self.steps += 1
        return value

    @property
    def device(self) -> str | None:
        """The device that it was asked to run on, if any."""
        return self._step.dispatcher.device

    def next_rate(self) -> float:
        """The learning rate of the next step."""
        rate = self.lr if type(self.lr) is float else float(rate_at(self.lr, self.steps))
        if not 0.0 <= rate < math.inf:
            raise ValueError(f"{_BAD_RATE}, but it is {rate} at step {self.steps}")
        return rate

    def _named_memory(self) -> dict[str, Any]:
        return {
            f"{slot}.{position}": array
            for position, arrays in enumerate(self._memory)
            for slot, array in zip(self._method.rule.slots, arrays, strict=True)
        }

    def state_dict(self) -> dict[str, Any]:
        """A copy of what it remembers, as NumPy arrays by name. Parameters and settings are not included."""
        memory = {name: np.array(on_host(x)) for name, x in self._named_memory().items()}
        return {"steps": np.array(self.steps), **memory}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from the `state_dict` of an optimiser like this one."""
        steps = np.array(0)
        targets = {"steps": steps, **self._named_memory()}
        if odd := sorted(targets.keys() ^ set(state)):
            raise ValueError(f"the state is of another optimiser: only one of them has {', '.join(odd)}")
        arrays = {name: np.asarray(on_host(state[name])) for name in targets}
        for name, x in arrays.items():
            target = targets[name]
            if x.shape != target.shape or not np.can_cast(x.dtype, target.dtype, "equiv"):
                raise ValueError(
                    f"the state's {name} is {x.dtype} of shape {x.shape}, but this optimiser needs "
                    f"{target.dtype} of shape {target.shape}"
                )
        for name, x in arrays.items():
            target = targets[name]
            target[...] = beside(target, x)
        self.steps = int(steps)


class _Trained(NamedTuple):
    array: Tracer
    memory: dict[str, Tracer]


class TracedOptimiser:
    """An optimiser as the running trace sees it: the two halves of a step."""

    def __init__(self, optimiser: Optimiser) -> None:
        self._method = get_attribute(optimiser, "_method")
        current_guards().pin(self._method)
        self._params = use(get_attribute(optimiser, "params"))
        arrays, memory = parameter_arrays(self._params), get_attribute(optimiser, "_memory")
        if len(arrays) != len(memory):
            raise ValueError(f"the optimiser was made for {len(memory)} parameters, not {len(arrays)}")
        self._arrays = [x for x, _ in arrays]
        trained, seen = {id(x) for x, is_trained in arrays if is_trained}, set()
        self._trained: list[_Trained] = []
        for position, (x, kept) in enumerate(zip(self._arrays, memory, strict=True)):
            if id(x) not in trained or id(x) in seen:
                continue
            seen.add(id(x))
            slots = dict(zip(self._method.rule.slots, kept, strict=True))
            form = x.shape, _working_dtype(x.dtype)
            if any((y.shape, y.dtype) != form for slot, y in slots.items() if slot != COUNT):
                raise ValueError(f"parameter {position} has changed its shape or dtype. Make a new optimiser")
            self._trained.append(_Trained(x, slots))

    def differentiate(
        self, loss: Callable[..., Any], batch: Sequence[Any], options: dict[str, Any]
    ) -> tuple[Tracer, list[Slope]]:
        before = [x.node for x in self._arrays]
        try:
            value, found = slopes([x.array for x in self._trained], loss, (self._params, *batch), options)
        except Exception:
            for x, node in zip(self._arrays, before, strict=True):
                if x.node is not node:
                    x.write(node)
            raise
        return Tracer(value, Kind.SCALAR), found

    def update(self, found: Sequence[Slope], rate: Any) -> None:
        method = self._method
        pairs = zip(self._trained, found, strict=True)
        moving = [(x, slope) for x, slope in pairs if not is_all(slope.is_present, 0)]
        gradients = [cast(completed(slope.gradient), _working_dtype(x.array.dtype)) for x, slope in moving]
        if method.clip_value is not None:
            gradients = [clipped_to_value(x, method.clip_value) for x in gradients]
        if method.clip_norm is not None:
            gradients = clipped_to_norm(gradients, method.clip_norm)
        for ((array, slots), slope), gradient in zip(moving, gradients, strict=True):
            memory = {slot: x.node for slot, x in slots.items()}
            moved = method.rule(cast(array.node, gradient.dtype), gradient, as_node(rate, float), memory)
            for x, node in [(array, cast(moved, array.dtype)), *((slots[s], memory[s]) for s in slots)]:
                x.write(select(slope.is_present, node, x.node))


def _step(optimiser: Optimiser, rate: Any, loss: Callable[..., Any], /, *batch: Any, **options: Any) -> Any:
    traced = TracedOptimiser(optimiser)
    value, found = traced.differentiate(loss, batch, options)
    traced.update(found, rate)
    return value


def _nested_step(
    optimiser: Optimiser, loss: Callable[..., Any], batch: Sequence[Any], options: dict[str, Any]
) -> Any:
    """A step inside another compiled function, where all that it reads and writes goes through the trace."""
    steps = get_attribute(optimiser, "steps")
    rate = as_node(rate_at(get_attribute(optimiser, "lr"), steps), float)
    check(~((rate >= 0) & (rate < math.inf)), lambda _: ValueError(_BAD_RATE))
    value = _step(optimiser, rate, loss, *batch, **options)
    store_attribute(optimiser, "steps", steps + 1)
    return value
