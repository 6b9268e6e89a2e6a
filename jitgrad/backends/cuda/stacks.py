"""Launches the kernels of kernels/matrices.cuh and products.cuh."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence

from jitgrad.backends.cuda.device import limits
from jitgrad.backends.cuda.emit_operations import c_type
from jitgrad.backends.cuda.kernel_step import DeviceKernel, launch_step
from jitgrad.backends.cuda.target import BLOCK, LARGEST_BLOCK, WARP
from jitgrad.backends.cuda.tiles import MOST_BLOCKS
from jitgrad.backends.cuda.work import Work
from jitgrad.backends.matrices import batch_axes, count, layout_words
from jitgrad.ir.node import DType
from jitgrad.ir.routines.factorisation import SMALLEST_PIVOT
from jitgrad.schedule.memory import Array
from jitgrad.schedule.target import ceil_div

SQUARE = 64  # the side of what a block copies
COLUMNS = 16  # of right-hand sides that a block solves for
LARGEST_IN_A_BLOCK = 128

_SOURCE = """\
using T = {element};
constexpr int THREADS = {threads}, STACKS = {stacks}, AXES = {axes};
constexpr int COLUMNS = {columns}, SQUARE = {square};
constexpr double SMALLEST_PIVOT = {smallest_pivot};
#include "products.cuh"
{definitions}
extern "C" __global__ void __launch_bounds__(THREADS) {symbol}(jg::Stacks a) {{ jg::{name}(a); }}
"""


def _shared_bytes(a: Array) -> int:
    return a.shape[-1] * (a.shape[-1] + 1 + COLUMNS) * a.dtype.itemsize


def fits_a_block(a: Array) -> bool:
    return a.shape[-1] <= LARGEST_IN_A_BLOCK and _shared_bytes(a) + 1024 <= limits().shared_per_block


class Launcher:
    """Makes steps on matrices of one dtype. Their template arguments may name what `definitions` has."""

    def __init__(self, dtype: DType, definitions: str = "") -> None:
        self._element, self._definitions = c_type(dtype), definitions

    def launch(
        self,
        name: str,
        stacks: Sequence[Array],
        option: int = 0,
        blocks: int = 1,
        threads: int = BLOCK,
        shared_bytes: int = 0,
    ) -> Work:
        """`name` may have template arguments. `blocks` is for each matrix."""
        symbol = name.partition("<")[0]
        axes = batch_axes(stacks) or [(1, *(0 for _ in stacks))]
        source = _SOURCE.format(
            element=self._element,
            threads=threads,
            stacks=len(stacks),
            axes=len(axes),
            columns=COLUMNS,
            square=SQUARE,
            smallest_pivot=SMALLEST_PIVOT,
            symbol=symbol,
            name=name,
            definitions=self._definitions,
        )
        words = [count(stacks[0]), option]
        words += layout_words(stacks)
        words += [word for axis in axes for word in axis]
        storages, parameters = tuple(x.storage for x in stacks), struct.pack(f"{len(words)}q", *words)
        blocks = min(blocks * count(stacks[0]), MOST_BLOCKS)
        kernel = DeviceKernel(symbol, storages, parameters, blocks, threads, shared_bytes)
        return launch_step(source, kernel)

    def each_element(self, name: str, stacks: Sequence[Array], option: int = 0) -> Work:
        return self.launch(name, stacks, option, math.prod(ceil_div(x, SQUARE) for x in stacks[0].shape[-2:]))

    def in_blocks(
        self, name: str, stacks: Sequence[Array], a: Array, option: int = 0, columns: int = 1
    ) -> Work:
        """A kernel that holds `a` in shared memory, beside some of the `columns` of a right-hand side."""
        size, is_crowded = a.shape[-1], count(a) > 8 * limits().multiprocessors
        threads = BLOCK if size <= 64 else LARGEST_BLOCK
        if size <= (24 if is_crowded else 6):
            threads = WARP
        return self.launch(name, stacks, option, ceil_div(columns, COLUMNS), threads, _shared_bytes(a))
