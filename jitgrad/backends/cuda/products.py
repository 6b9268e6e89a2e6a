"""Large float32 products on float64 tensor cores (kernels/products.cuh), where those beat cuBLAS."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from jitgrad.backends.cuda.device import limits
from jitgrad.backends.cuda.stacks import MOST_BLOCKS, Launcher
from jitgrad.backends.cuda.target import WARP
from jitgrad.backends.cuda.work import Work
from jitgrad.backends.matrices import count, transposed
from jitgrad.schedule.memory import Array
from jitgrad.schedule.target import ceil_div, round_up

DEPTH, GROUP, PACK = 16, 32, 4  # as in products.cuh
STAGES = 4
LEAST_USE = 0.8  # of the tensor cores' time, after partial tiles, slabs and waves of tiles
LEAST_DEPTH, MOST_LINES = 32, 1 << 30


class Tile(NamedTuple):
    """A block's part of the result, and a warp's part of that, in groups."""

    rows: int
    columns: int
    high: int
    wide: int

    def covering(self, c: Array) -> int:
        """How many cover one matrix."""
        return ceil_div(c.shape[-2], self.rows) * ceil_div(c.shape[-1], self.columns)


TILES = (Tile(128, 64, 2, 1), Tile(64, 128, 1, 2))


def _is_packed(x: Array) -> bool:
    """Whether its rows are whole, aligned packs."""
    steps = (stride for extent, stride in zip(x.shape[:-1], x.strides[:-1], strict=True) if extent > 1)
    return x.strides[-1] == 1 and not any(
        n % PACK for n in (x.shape[-1], x.byte_offset // x.dtype.itemsize, *steps)
    )


def tensor_product(kernels: Launcher, c: Array, a: Array, b: Array) -> Work | None:
    """`c = a @ b`, or `None` for a product that is better left to cuBLAS."""
    operands, depth = (a, transposed(b)), a.shape[-1]
    if c.dtype != np.float32 or not limits().has_float64_tensor_cores:
        return None
    if not _is_packed(c) or not all(_is_packed(x) or _is_packed(transposed(x)) for x in operands):
        return None
    tile = min(TILES, key=lambda tile: tile.covering(c))
    tiles = tile.covering(c) * count(c)
    done = round_up(tiles, limits().multiprocessors) * tile.rows * tile.columns * round_up(depth, DEPTH)
    is_too_large = tiles > MOST_BLOCKS or max(depth, *c.shape[-2:]) > MOST_LINES
    if depth < LEAST_DEPTH or math.prod(c.shape) * depth < LEAST_USE * done or is_too_large:
        return None
    arguments = ", ".join(str(int(x)) for x in (*tile, STAGES, *map(_is_packed, operands)))
    threads = WARP * tile.rows * tile.columns // (tile.high * tile.wide * GROUP**2)
    shared_bytes = STAGES * (tile.rows + tile.columns) * DEPTH * c.dtype.itemsize
    return kernels.launch(
        f"tiled_product<{arguments}>", [c, *operands], 0, tile.covering(c), threads, shared_bytes
    )
