"""A reproducible scatter into a table of any size. kernels/segments.cuh describes the method."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jitgrad.backends.cuda.compiler import function
from jitgrad.backends.cuda.emit_operations import c_type
from jitgrad.ir.library import Routine
from jitgrad.ir.node import ELEMENTWISE, DType
from jitgrad.ir.reductions import identity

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


def _address(array: Any) -> int:
    return 0 if array is None else array.data.ptr


class _Scatter:
    """One call site's kernels, and its plan for the keys that it saw last."""

    def __init__(self, cupy: Any, keys: Any, out: Any, combine: str) -> None:
        self.cupy, self.n, (self.slots, self.width) = cupy, len(keys), out.shape
        self.index: DType = np.dtype("i4" if max(self.n, self.slots) * self.width < INT32_ELEMENTS else "i8")
        key, value, index = map(c_type, (keys.dtype, out.dtype, self.index))
        columns = self.width if self.width <= NARROW else 1
        self.threads_per_row = self.width // columns
        source = _SOURCE.format(
            key=key, value=value, index=index, longest=LONGEST, columns=columns, combine=_COMBINE[combine]
        )
        names = ("classify", "bound", "fold_slots", "fold_pieces")
        self.functions = {name: function(source, name) for name in names}
        self.identity = identity(ELEMENTWISE[combine], out.dtype).tobytes()
        self.pinned = cupy.cuda.alloc_pinned_memory(4)
        self.flag = ctypes.c_int32.from_address(self.pinned.ptr)
        self.planned = False

    def _launch(self, name: str, work: int, *fields: int) -> None:
        """Every struct starts with 8-byte fields; only `Fold` reads the identity behind them."""
        cuda = self.cupy.cuda
        arguments = ctypes.create_string_buffer(struct.pack(f"{len(fields)}q8s", *fields, self.identity))
        table = ctypes.c_void_p(ctypes.addressof(arguments))
        blocks, stream = min(work // THREADS + 1, MAX_BLOCKS), cuda.get_current_stream().ptr
        handle = self.functions[name].ptr
        cuda.driver.launchKernel(handle, blocks, 1, 1, THREADS, 1, 1, 0, stream, ctypes.addressof(table), 0)

    def plan(self, keys: Any, dtype: DType) -> None:
        cupy, n, slots = self.cupy, self.n, self.slots
        self.planned = False
        ranks, unsorted, long_count = cupy.empty(n, self.index), cupy.zeros(1, "i4"), cupy.zeros(1, "i4")
        self._launch("classify", n, *map(_address, (keys, ranks, unsorted)), n, slots)
        permutation = cupy.argsort(ranks, kind="stable") if unsorted.get()[0] else None
        self.order = None if permutation is None else cupy.empty(n, self.index)
        self.starts = cupy.empty(slots + 1, self.index)
        long_slots = cupy.empty((n // LONGEST, 3), self.index)
        arrays = (ranks, permutation, self.order, self.starts, long_slots, long_count)
        self._launch("bound", max(n, slots), *map(_address, arrays), n, slots)
        found = long_slots[: int(long_count.get()[0])].get()
        self.levels = [
            (
                cupy.asarray(level.astype(self.index)),
                cupy.empty((int(level[:, 4].max()) + 1, self.width), dtype),
            )
            for level in _pieces(found[np.argsort(found[:, 0])])
        ]
        self.planned = True

    def fold(self, out: Any, keys: Any, values: Any) -> None:
        def level(name: str, count: int, work: int, *arrays: Any) -> None:
            self._launch(name, work, *map(_address, arrays), self.pinned.ptr, count, self.width)

        order, work = self.order, max(self.slots * self.threads_per_row, self.n // LONGEST)
        level("fold_slots", self.slots, work, keys, order, self.starts, None, values, out, None)
        for pieces, partial in self.levels:
            work = len(pieces) * self.threads_per_row
            level("fold_pieces", len(pieces), work, keys, order, None, pieces, values, out, partial)
            keys, order, values = None, None, partial

    def __call__(self, out: Any, keys: Any, values: Any) -> None:
        if self.planned:
            self.flag.value = 0
            try:
                self.fold(out, keys, values)
            finally:
                self.cupy.cuda.get_current_stream().synchronize()
            if not self.flag.value:
                return
        self.plan(keys, out.dtype)
        self.fold(out, keys, values)


def _run(
    xp: Any, out: list[Any], keys: Any, values: Any, combine: str = "add", state: dict[str, Any] | None = None
) -> None:
    """Folds row i of `values` into row `keys[i]` of `out[0]`, dropping keys that are out of range."""
    (table,) = out
    if not table.size:
        return
    if table.dtype == np.float16:
        wide = xp.empty(table.shape, np.float32)
        _run(xp, [wide], keys, values.astype(np.float32), combine, state)
        table[...] = wide
        return
    state = {} if state is None else state
    if "scatter" not in state:
        state["scatter"] = _Scatter(xp, keys, table, combine)
    state["scatter"](table, xp.ascontiguousarray(keys), xp.ascontiguousarray(values))


SEGMENTED = Routine("segmented", _run, keeps_state=True)
