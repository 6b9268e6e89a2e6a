"""A function on flat arrays, as native code that turns to Python only where a check or a guard fails."""

from __future__ import annotations

import ctypes
import functools
import threading
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from jitgrad.backends.cpu.standalone import Entry, Standalone
from jitgrad.backends.program import Program
from jitgrad.ir.node import DType, Shape, native
from jitgrad.runtime.compiled import Compiled
from jitgrad.runtime.dispatcher import PerformanceWarning
from jitgrad.runtime.placement import Placement
from jitgrad.runtime.recording import Recording, record
from jitgrad.runtime.variant import Variant
from jitgrad.schedule.plan import Plan
from jitgrad.tracer import Kind, TraceError, Tracer, as_node, asarray
from jitgrad.tracer.convert import is_plain_numeric, is_weak, tracer_behind

_MISSES_LEARNT_FROM = 16  # and after that, those whose count is a power of two
_MISSES_BEFORE_WARNING = 256

errors: dict[int, BaseException] = {}  # of each thread's last failed call


class Leaf(NamedTuple):
    """An array or a number among the arguments or the results."""

    shape: Shape
    dtype: DType
    kind: Kind


class Group(NamedTuple):
    """A tuple of them, which may be named."""

    cls: type
    items: tuple[Leaf | Group | None, ...]


def describe(value: object, role: str) -> Leaf | Group | None:
    value = tracer_behind(value)
    if isinstance(value, Tracer):
        return Leaf(value.shape, value.dtype, value.kind)
    if is_plain_numeric(value):
        array = np.asarray(value)
        kind = Kind.ARRAY if isinstance(value, np.ndarray) else Kind.PYTHON if is_weak(value) else Kind.SCALAR
        return Leaf(array.shape, native(array.dtype), kind)
    if isinstance(value, tuple) or (role == "results" and isinstance(value, list)):
        cls = type(value) if hasattr(value, "_make") else tuple
        return Group(cls, tuple(describe(item, role) for item in value))
    if value is not None:
        raise TypeError(
            f"to_numba takes {role} that are NumPy arrays, numbers or tuples of them, not a "
            f"{type(value).__name__}. Wrap the function in one that converts it"
        )
    return None


def leaves_of(tree: Leaf | Group | None) -> list[Leaf]:
    if isinstance(tree, Group):
        return [leaf for item in tree.items for leaf in leaves_of(item)]
    return [] if tree is None else [tree]


def _flattened(value: Any) -> list[Any]:
    if isinstance(value, tuple | list):
        return [leaf for item in value for leaf in _flattened(item)]
    return [] if value is None else [value]


def _rebuilt(tree: Leaf | Group | None, arrays: Iterator[Tracer]) -> Any:
    if isinstance(tree, Group):
        return tuple.__new__(tree.cls, [_rebuilt(item, arrays) for item in tree.items])
    if tree is None:
        return None
    return next(arrays) if tree.kind is Kind.ARRAY else Tracer(as_node(next(arrays)), tree.kind)


@dataclass
class _OnArrays:
    """Makes a function take and return flat arrays. So each number is an input, whatever its value."""

    arguments: Group
    results: list[Leaf | Group | None]  # of the first trace, once there is one

    def __call__(self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        result = function(*_rebuilt(self.arguments, iter(args)))
        self.results[:] = self.results or [describe(result, "results")]
        return tuple(asarray(x) for x in _flattened(result))


def _refuse_unless_pure(recording: Recording, result_count: int) -> None:
    if recording.error is not None:
        raise recording.error
    if unreplayable := recording.trace.unreplayable:
        error = TraceError(f"to_numba needs a function that is traced only once, but here {unreplayable[1]}")
        error.source = unreplayable[0]
        raise error
    if any(x.is_drawn for x in recording.guards.inputs):
        fault = "draws from NumPy's generators. Pass the draws in, or a key of `jitgrad.random`"
    elif len(recording.epilogue.lines) > 1:
        fault = "writes to an argument or to something outside it. Return the new value instead"
    elif len(recording.graph.outputs) != result_count:
        fault = "returns an array whose length depends on values. Return it at full length, with its mask"
    else:
        return
    raise TraceError(f"to_numba cannot take a function that {fault}")


def _view(address: int | None, leaf: Leaf) -> NDArray[Any]:
    nbytes = int(np.prod(leaf.shape)) * leaf.dtype.itemsize
    return np.ndarray(leaf.shape, leaf.dtype, memoryview((ctypes.c_char * nbytes).from_address(address or 0)))


class NativeCall:
    """`entry` takes the addresses of the leaves of `arguments`, and then of those of `results`."""

    def __init__(self, function: Callable[..., object], examples: tuple[object, ...]) -> None:
        arguments = describe(examples, "arguments")
        assert isinstance(arguments, Group)
        self.arguments, flat = arguments, _OnArrays(arguments, [])
        self._compiled = Compiled(function, flat, "cpu")
        pairs = zip(_flattened(examples), leaves_of(arguments), strict=True)
        self._examples = [np.array(tracer_behind(x), leaf.dtype, order="C") for x, leaf in pairs]
        recording = self._record(self._examples)
        self.results = flat.results[0] if flat.results else None
        _refuse_unless_pure(recording, len(leaves_of(self.results)))
        self._compiled(*self._examples)  # which finds how long its loops may be, and any error

        self._misses, self._programs = 0, dict[Hashable, Standalone]()
        recording = self._record(self._examples)
        self._is_unchanged = _watch(recording, self._examples)
        self.entry = Entry(self._program(recording), self._answer_or_fail)

    def _record(self, args: Sequence[NDArray[Any]]) -> Recording:
        recording = record(
            self._compiled.traced, args, {}, self._compiled.dispatcher.history.with_fixed_lengths()
        )
        recording.undo_draws()
        return recording

    def _program(self, recording: Recording) -> Standalone:
        _refuse_unless_pure(recording, len(leaves_of(self.results)))
        if (key := recording.graph.fingerprint()) not in self._programs:
            captured = recording.guards.inputs[len(self._examples) :]
            copies = [np.array(x.value, x.binder.dtype, order="C") for x in captured]
            self._programs[key] = Standalone(recording.graph, copies)
        return self._programs[key]

    def _answer_or_fail(self, table: Any) -> int:
        try:
            self._answer(table)
        except BaseException as error:
            errors[threading.get_ident()] = error
            return 1
        return 0

    def _answer(self, table: Any) -> None:
        """The ordinary call raises the right error, or learns what the native program lacks."""
        if not self._is_unchanged():
            raise RuntimeError(
                "this call needs the function to be traced again, but what it captures has changed since "
                "to_numba copied it. Pass such values as arguments, or call to_numba again"
            )
        leaves = [*leaves_of(self.arguments), *leaves_of(self.results)]
        views = [_view(table[n], leaf) for n, leaf in enumerate(leaves)]
        args, targets = [x.copy() for x in views[: len(self._examples)]], views[len(self._examples) :]
        results = self._compiled(*args)
        expected = [(x.shape, x.dtype) for x in targets]
        if len(results) != len(expected) or not all(map(_fits, results, targets)):
            found = [(x.shape, x.dtype) for x in results]
            raise ValueError(f"these arguments give results {found}, but to_numba's examples gave {expected}")
        for target, result in zip(targets, results, strict=True):
            target[...] = result
        self._misses = misses = self._misses + 1
        if misses <= _MISSES_LEARNT_FROM or misses.bit_count() == 1:
            recording = self._record(args)
            if [(x.shape, x.dtype) for x in recording.graph.outputs] == expected:
                self.entry.switch_to(self._program(recording))
        if misses == _MISSES_BEFORE_WARNING:
            message = "a function from to_numba keeps returning to Python, because a value that decides its "
            warnings.warn(message + "course keeps changing. Its results are right", PerformanceWarning, 2)


def _fits(result: NDArray[Any], target: NDArray[Any]) -> bool:
    return result.shape == target.shape and np.can_cast(result.dtype, target.dtype)


def _watch(recording: Recording, examples: Sequence[NDArray[Any]]) -> Callable[[], bool]:
    """A test of whether all that the function captures is as it was: a replay, up to where it would run."""
    before, seen = [np.array(x.value) for x in recording.guards.inputs], threading.local()

    def compare(*inputs: Any) -> None:
        seen.is_same = all(map(functools.partial(np.array_equal, equal_nan=True), inputs, before))

    probe = Program(compare, cast(Plan, None), {})
    replay = Variant(recording, Placement(recording.guards.inputs, "cpu"), probe, None).replay

    def is_unchanged() -> bool:
        seen.is_same = False
        replay(examples, {})
        return bool(seen.is_same)

    return is_unchanged
