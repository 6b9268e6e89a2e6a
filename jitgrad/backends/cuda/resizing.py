"""Runs a plan whose lengths are open, by loading it with the numbers of each set of lengths."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from jitgrad.backends.program import Run
from jitgrad.ir.extents import Extent
from jitgrad.ir.lengths import Lengths, value_of
from jitgrad.schedule.memory import Storage, pack
from jitgrad.schedule.plan import Kernel, LibraryCall, Plan, While

Code = TypeVar("Code")

_LENGTHS_KEPT = 64


def _with_numbers(number: Callable[[int], int], value: Any, storages: dict[Storage, Storage]) -> Any:
    """A part of a plan, with the extents in it replaced. Kernels stay, since only their code is run."""
    again = functools.partial(_with_numbers, number, storages=storages)
    if type(value) is Extent:
        return number(value)
    if type(value) is Storage:
        return storages.setdefault(value, Storage(number(value.nbytes)))
    if type(value) in (Plan, LibraryCall, While):
        return type(value)(*(again(getattr(value, field.name)) for field in dataclasses.fields(value)))
    if type(value) is dict:
        return {again(key): again(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return getattr(value, "_make", type(value))(map(again, value))
    return value


def loaded_for_each(
    lengths: Lengths,
    plan: Plan,
    kernels: Mapping[Kernel, Code],
    load: Callable[[Plan, Mapping[Kernel, Code]], Run],
) -> Run:
    """A `run` that fills in the numbers of each set of lengths, and loads the same code with them."""
    symbols = list(lengths.by_value.values())
    measure = lengths.evaluator([symbol.extent for symbol in symbols])

    @functools.lru_cache(_LENGTHS_KEPT)
    def loaded(values: tuple[int, ...]) -> Run:
        number = functools.partial(value_of, values=dict(zip(symbols, values, strict=True)).__getitem__)
        sized, code = _with_numbers(number, (plan, kernels), {})
        sized.scratch, sized.scratch_bytes = pack(sized.lifetimes)
        return load(sized, code)

    def run(*inputs: Any) -> tuple[Any, ...] | None:
        values = measure(inputs)
        return None if values is None else loaded(values)(*inputs)

    return run
