"""A reproducible scatter into a table of any size. kernels/segments.cuh describes the method."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Iterator
from typing import Any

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
constexpr int LONGEST = {longest}, COLUMNS = {columns};
constexpr Index KEY_STEP = {key_step};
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


class _Scatter:
    """One call site's kernels, and its plan for the keys that it saw last."""

    def __init__(self, out: Array, keys: Array, values: Array, combine: str, guesses: Guesses) -> None:
        self.out, self.keys, self.values, self.guesses = out, keys, values, guesses
        (self.n,), (self.slots, self.width) = keys.shape, out.shape
        spans = (
            n * abs(step) for x in (out, keys, values) for n, step in zip(x.shape, x.strides, strict=True)
        )
        self.index: DType = np.dtype("i4" if max(self.n * self.width, *spans) < INT32_ELEMENTS else "i8")
        key, value, index = map(c_type, (keys.dtype, out.dtype, self.index))
        columns = self.width if self.width <= NARROW else 1
        self.threads_per_row = self.width // columns
        source = _SOURCE.format(
            key=key, value=value, index=index, longest=LONGEST, columns=columns, combine=_COMBINE[combine],
            key_step=keys.strides[0], is_dense=int(values.strides[1] == 1),
        )  # fmt: skip
        names = ("classify", "bound", "fold_slots", "fold_pieces")
        self.functions = {name: function(source, name) for name in names}
        self.identity = identity(ELEMENTWISE[combine], out.dtype).tobytes()
        self.cupy, self.planned = require_cupy(), False

    def _launch(self, addresses: Addresses, name: str, work: int, *fields: Any) -> None:
        """Every struct starts with 8-byte fields; only `Fold` reads the identity behind them."""
        words = [_word(x, addresses) for x in fields]
        arguments = ctypes.create_string_buffer(struct.pack(f"{len(words)}q8s", *words, self.identity))
        table, blocks = ctypes.c_void_p(ctypes.addressof(arguments)), min(work // THREADS + 1, MAX_BLOCKS)
        handle, launch = self.functions[name].ptr, self.cupy.cuda.driver.launchKernel
        launch(handle, blocks, 1, 1, THREADS, 1, 1, 0, addresses[STREAM], ctypes.addressof(table), 0)

    def plan(self, addresses: Addresses) -> None:
        cupy, n, slots = self.cupy, self.n, self.slots
        self.planned = False
        ranks, unsorted, long_count = cupy.empty(n, self.index), cupy.zeros(1, "i4"), cupy.zeros(1, "i4")
        self._launch(addresses, "classify", n, self.keys, ranks, unsorted, n, slots)
        permutation = cupy.argsort(ranks, kind="stable") if unsorted.get()[0] else None
        self.order = None if permutation is None else cupy.empty(n, self.index)
        self.starts = cupy.empty(slots + 1, self.index)
        long_slots = cupy.empty((n // LONGEST, 3), self.index)
        arrays = (ranks, permutation, self.order, self.starts, long_slots, long_count)
        self._launch(addresses, "bound", max(n, slots), *arrays, n, slots)
        found = long_slots[: int(long_count.get()[0])].get()
        self.levels = [
            (
                cupy.asarray(level.astype(self.index)),
                cupy.empty((int(level[:, 4].max()) + 1, self.width), self.out.dtype),
            )
            for level in _pieces(found[np.argsort(found[:, 0])])
        ]
        self.planned = True

    def fold(self, addresses: Addresses) -> None:
        def level(name: str, count: int, work: int, *arrays: Any) -> None:
            self._launch(addresses, name, work, *arrays, self.guesses.pinned.ptr, count, self.width, *strides)

        out, order, strides = self.out, self.order, self.values.strides
        keys: Array | None = self.keys
        values, work = self.values, max(self.slots * self.threads_per_row, self.n // LONGEST)
        level("fold_slots", self.slots, work, keys, order, self.starts, None, values, out, None)
        for pieces, partial in self.levels:
            work = len(pieces) * self.threads_per_row
            level("fold_pieces", len(pieces), work, keys, order, None, pieces, values, out, partial)
            keys, order, values, strides = None, None, partial, (self.width, 1)

    def __call__(self, addresses: Addresses) -> None:
        if not self.guesses.are_on:
            if self.planned and self.guesses.holds(self.fold, addresses):
                return
            self.guesses.changes += self.planned
            self.plan(addresses)
        self.fold(addresses)


def scatter_steps(call: LibraryCall, guesses: Guesses) -> list[Work]:
    (out,), (keys, values), combine = call.results, call.operands, dict(call.invocation.options)["combine"]
    return [] if 0 in out.shape else [Work(_Scatter(out, keys, values, str(combine), guesses), Needs.GUESS)]


def _run(xp: Any, out: Any, keys: Any, values: Any, combine: str) -> None:
    raise TypeError("a segmented scatter is run only by `scatter_steps`")


# Folds row i of the values into row `keys[i]` of its result, dropping keys that are out of range.
SEGMENTED = Routine("segmented", _run)
