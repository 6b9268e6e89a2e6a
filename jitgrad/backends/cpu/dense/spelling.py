"""Collects the native steps of one library call."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from jitgrad.backends.cpu.dense import products, unblocked
from jitgrad.backends.cpu.dense.stacks import Launch, dense_side, launch
from jitgrad.backends.cpu.machine import host
from jitgrad.backends.matrices import Pattern, as_stack, transposed, upside_down
from jitgrad.ir.extents import is_one, typical
from jitgrad.ir.node import BOOL, DType, Shape
from jitgrad.schedule.indices import shifted
from jitgrad.schedule.memory import Array, Storage, dense_strides
from jitgrad.schedule.target import ceil_div


class Clear(NamedTuple):
    flag: Array


class Branch(NamedTuple):
    flag: Array
    if_set: list[NativeStep]
    if_clear: list[NativeStep]


class InPython:
    """Lets the routine's own `run` do the whole call."""


NativeStep = Launch | Clear | Branch | InPython


def parts_of(x: Array) -> list[Array]:
    """The real and imaginary parts of a complex array, or a real array itself."""
    if x.dtype.kind != "c":
        return [x]
    real = x._replace(dtype=np.finfo(x.dtype).dtype, strides=tuple(2 * stride for stride in x.strides))
    return [real._replace(offset=shifted(x.offset, part, 2)) for part in (0, 1)]


def is_contiguous_vector(x: Array) -> bool:
    return is_one(x.shape[-1]) and is_one(x.strides[-2])


class Spelling:
    """An `Algebra` whose steps may use `flag`, and the first `workspace_bytes` of `workspace`.

    If the call `is_open`, its sizes are not known yet, so its steps cannot depend on them.
    """

    def __init__(self, flag: Storage, workspace: Storage, is_open: bool) -> None:
        self.is_open = is_open
        self.steps: list[NativeStep] = []
        self.flag, self.workspace_bytes, self._workspace = Array(flag, BOOL, (), ()), 0, workspace

    def scratch(self, shape: Shape, dtype: DType) -> Array:
        self.workspace_bytes = max(self.workspace_bytes, math.prod(shape) * dtype.itemsize)
        return Array(self._workspace, dtype, shape, dense_strides(shape))

    def clear(self, flag: Array) -> None:
        self.steps.append(Clear(flag))

    def branch(self) -> Branch:
        """A test of the flag, whose arms are filled in with `into`."""
        branch = Branch(self.flag, [], [])
        self.steps.append(branch)
        return branch

    @contextmanager
    def into(self, arm: list[NativeStep]) -> Iterator[None]:
        outer, self.steps = self.steps, arm
        yield
        self.steps = outer

    @contextmanager
    def or_in_python(self) -> Iterator[None]:
        """Steps that set the flag if they meet a case for the routine's own `run`."""
        self.clear(self.flag)
        yield
        self.branch().if_set.append(InPython())

    def each_matrix(
        self, body: Callable[..., None], stacks: Sequence[Array], cycles: float, numbers: Sequence[int] = ()
    ) -> None:
        self.steps.append(launch(body, stacks, cycles=cycles + 50, numbers=numbers))

    def each_row(
        self, body: Callable[..., None], stacks: Sequence[Array], *variant: str, numbers: Sequence[int] = ()
    ) -> None:
        rows, columns = stacks[0].shape[-2:]
        pieces, cycles = ceil_div(rows, unblocked.BAND), 2 * rows * columns + 50
        self.steps.append(launch(body, stacks, *variant, cycles=cycles, pieces=pieces, numbers=numbers))

    def copy(self, to: Array, source: Array, pattern: Pattern = "whole") -> None:
        self.each_row(unblocked.copy, [to, source], pattern, dense_side(source))

    def multiply(
        self,
        c: Array,
        a: Array,
        b: Array,
        *,
        scale: int = 1,
        adds: bool = False,
        tables: Sequence[Array] = (),
    ) -> None:
        """It sets the flag if it meets a NaN."""
        self.steps.append(products.product(c, a, b, as_stack(self.flag, c), scale, adds, tables))

    def substitute(self, x: Array, triangle: Array, *, lower: bool, unit_diagonal: bool = False) -> None:
        size, columns = typical(x.shape[-2]), x.shape[-1]
        if is_contiguous_vector(x) and (dense := dense_side(triangle)) != "neither":
            numbers, cycles = [unit_diagonal, lower], size * (size / 8 + 50)
            self.steps.append(
                launch(unblocked.substitute_vector, [x, triangle], dense, cycles=cycles, numbers=numbers)
            )
            return
        if not lower:
            x, triangle = upside_down(x), upside_down(transposed(upside_down(transposed(triangle))))
        vector = host().lanes(x.dtype)
        lanes = vector if typical(columns) <= 2 * vector else 4 * vector
        pieces = ceil_div(columns, lanes)
        cycles, numbers = 2 * typical(pieces) * size * (size + 10), [unit_diagonal]
        self.steps.append(
            launch(unblocked.substitute, [x, triangle], lanes, cycles=cycles, pieces=pieces, numbers=numbers)
        )
