"""A reproducible scatter into a table of any size. kernels/segments.cuh describes the method."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jitgrad.backends.cuda.compiler import function
from jitgrad.backends.cuda.device import require_cupy
from jitgrad.backends.cuda.emit_operations import c_type
from jitgrad.backends.cuda.work import STREAM, Addresses, Guesses, Needs, Work
from jitgrad.ir.library import Routine
from jitgrad.ir.node import ELEMENTWISE, DType
from jitgrad.ir.reductions import identity
from jitgrad.schedule.memory import Array
from jitgrad.schedule.plan import LibraryCall

LONGEST = 64  # entries that one thread folds
NARROW = 4  # one thread takes the whole of a row this narrow, and one column of a wider one
INT32_ELEMENTS = 2**30  # with a margin, since a loop's counter steps past its end
THREADS = 256
MAX_BLOCKS = 1 << 16

_COMBINE = {
    "add": "a + b",
    "multiply": "a * b",
    "maximum": "a > b || a != a ? a : b",
    "minimum": "a < b || a != a ? a : b",
}
_SOURCE = """\
using Key = {key};
using Value = {value};
using Index = {index};
constexpr int LONGEST = {longest}, COLUMNS = {columns}, SOURCES = {sources};
constexpr bool IS_DENSE = {is_dense};
__device__ __forceinline__ Value combine(Value a, Value b) {{ return Value({combine}); }}
#include "segments.cuh"
"""


def _pieces(long_slots: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """For rows of (slot, start, end), the `Piece`s of each level of their trees, from the leaves up."""
    slots, starts, ends = long_slots.T
    while len(slots):
        counts = -((starts - ends) // LONGEST)
        split = counts > 1
        partial_ends = np.cumsum(counts * split)
        partial_starts = partial_ends - counts
        owner = np.repeat(np.arange(len(slots)), counts)
        # Neighbouring pieces take neighbouring entries, so that their threads' loads coalesce.
        turn = np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]
        targets = np.where(split[owner], partial_starts[owner] + turn, -1)
        yield np.stack([starts[owner] + turn, ends[owner], counts[owner], slots[owner], targets], axis=1)
        slots, starts, ends = slots[split], partial_starts[split], partial_ends[split]


def _word(field: Any, addresses: Addresses) -> int:
    """A number, or the address of a plan's array, of CuPy's, or of none."""
    if isinstance(field, Array):
        return addresses[field.storage] + field.byte_offset
    return int(field or 0) if isinstance(field, int | None) else int(field.data.ptr)


class _Source(NamedTuple):
    """As in segments.cuh."""

    keys: Array | None
    order: Any
    starts: Any
    values: Any
    key_step: int
    down: int
    across: int
    is_negated: bool


class _Scatter:
    """One call site's kernels, and its plans for the keys that it saw last."""

    def __init__(self, call: LibraryCall, guesses: Guesses) -> None:
        options: dict[str, Any] = dict(call.invocation.options)
        (self.out,), keys, values = call.results, call.operands[::2], call.operands[1::2]
        self.guesses, (self.slots, self.width), dtype = guesses, self.out.shape, self.out.dtype
        self.sources = [
            _Source(key, None, None, value, key.strides[0], value.strides[0], value.strides[1], is_negated)
            for key, value, is_negated in zip(keys, values, options.get("negated", [False]), strict=True)
        ]
        spans = [x.shape[0] * self.width for x in values]
        spans += (
            n * abs(step)
            for x in (self.out, *call.operands)
            for n, step in zip(x.shape, x.strides, strict=True)
        )
        self.index: DType = np.dtype("i4" if max(spans) < INT32_ELEMENTS else "i8")
        key, value, index = map(c_type, (keys[0].dtype, dtype, self.index))
        columns = self.width if self.width <= NARROW else 1
        self.threads_per_row = self.width // columns
        source = _SOURCE.format(
            key=key, value=value, index=index, longest=LONGEST, columns=columns, sources=len(keys),
            is_dense=int(all(x.key_step == 1 and (x.across == 1 or self.width == 1) for x in self.sources)),
            combine=_COMBINE[options["combine"]],
        )  # fmt: skip
        names = ("classify", "bound", "fold_slots", "fold_pieces")
        self.functions = {name: function(source, name) for name in names}
        self.identity = identity(ELEMENTWISE[options["combine"]], dtype).tobytes()
        self.cupy, self.folds = require_cupy(), list[tuple[Any, ...]]()

    def _launch(self, addresses: Addresses, name: str, work: int, *fields: Any) -> None:
        """Every struct starts with 8-byte fields; only those of folds have the identity behind them."""
        words = [_word(x, addresses) for x in fields]
        arguments = ctypes.create_string_buffer(struct.pack(f"{len(words)}q8s", *words, self.identity))
        table, blocks = ctypes.c_void_p(ctypes.addressof(arguments)), min(work // THREADS + 1, MAX_BLOCKS)
        handle, launch = self.functions[name].ptr, self.cupy.cuda.driver.launchKernel
        launch(handle, blocks, 1, 1, THREADS, 1, 1, 0, addresses[STREAM], ctypes.addressof(table), 0)

    def _sorted(self, source: _Source, addresses: Addresses) -> tuple[_Source, NDArray[Any]]:
        """With its order and starts, and its long slots."""
        cupy, n, slots = self.cupy, source.values.shape[0], self.slots
        ranks, unsorted, long_count = cupy.empty(n, self.index), cupy.zeros(1, "i4"), cupy.zeros(1, "i4")
        self._launch(addresses, "classify", n, source.keys, ranks, unsorted, n, slots, source.key_step)
        permutation = cupy.argsort(ranks, kind="stable") if unsorted.get()[0] else None
        order = None if permutation is None else cupy.empty(n, self.index)
        starts, long_slots = cupy.empty(slots + 1, self.index), cupy.empty((n // LONGEST, 3), self.index)
        arrays = (ranks, permutation, order, starts, long_slots, long_count)
        self._launch(addresses, "bound", max(n, slots), *arrays, n, slots)
        found = long_slots[: int(long_count.get()[0])].get()
        return source._replace(order=order, starts=starts), found[np.argsort(found[:, 0])]

    def plan(self, addresses: Addresses) -> None:
        self.folds, cupy, sources, trees = [], self.cupy, list[Any](), []
        table = self.out, self.guesses.pinned.ptr
        for source, long_slots in (self._sorted(x, addresses) for x in self.sources):
            sources += source
            for level in _pieces(long_slots):
                pieces, count = cupy.asarray(level.astype(self.index)), len(level)
                partial = cupy.empty((int(level[:, 4].max()) + 1, self.width), self.out.dtype)
                fields = *source, pieces, partial, *table, count, self.width
                trees.append(("fold_pieces", count * self.threads_per_row, *fields))
                source = _Source(None, None, None, partial, 1, self.width, 1, False)
        work = max(self.slots * self.threads_per_row, *(x.values.shape[0] // LONGEST for x in self.sources))
        self.folds = [("fold_slots", work, *sources, *table, self.slots, self.width), *trees]

    def fold(self, addresses: Addresses) -> None:
        for launch in self.folds:
            self._launch(addresses, *launch)

    def __call__(self, addresses: Addresses) -> None:
        if not self.guesses.are_on:
            if self.folds and self.guesses.holds(self.fold, addresses):
                return
            self.guesses.changes += bool(self.folds)
            self.plan(addresses)
        self.fold(addresses)


def scatter_steps(call: LibraryCall, guesses: Guesses) -> list[Work]:
    return [] if 0 in call.results[0].shape else [Work(_Scatter(call, guesses), Needs.GUESS)]


def _run(xp: Any, out: Any, *operands: Any, **options: Any) -> None:
    raise TypeError("a segmented scatter is run only by `scatter_steps`")


# Takes keys and values in pairs, and folds row i of the values into row `keys[i]` of its result, or takes it
# away if the pair is `negated`. It drops keys that are out of range.
SEGMENTED = Routine("segmented", _run)
