"""Which products suit the float64 tensor cores, and how they are cut into tiles there."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from jitgrad.backends.cuda.device import Limits
from jitgrad.ir.node import DType, Shape
from jitgrad.schedule.target import ceil_div, round_up

DEPTH, PACK = 16, 4  # as in products.cuh
LEAST_USE = 0.8  # of the tensor cores' time, after partial tiles, slabs and waves of tiles
LEAST_DEPTH, MOST_LINES, MOST_BLOCKS = 32, 1 << 30, 1 << 20


class Tile(NamedTuple):
    """A block's part of the result, and a warp's part of that, in groups."""

    rows: int
    columns: int
    high: int
    wide: int

    def covering(self, shape: Shape) -> int:
        """How many cover one matrix."""
        return ceil_div(shape[-2], self.rows) * ceil_div(shape[-1], self.columns)


TILES = (Tile(128, 64, 2, 1), Tile(64, 128, 1, 2))


def tile_for(shape: Shape, depth: int, dtype: DType, card: Limits) -> Tile | None:
    """`None` for a product that is better left to cuBLAS."""
    if dtype != np.float32 or not card.has_float64_tensor_cores or shape[-1] % PACK:
        return None
    tile = min(TILES, key=lambda tile: tile.covering(shape))
    tiles = tile.covering(shape) * math.prod(shape[:-2])
    done = round_up(tiles, card.multiprocessors) * tile.rows * tile.columns * round_up(depth, DEPTH)
    is_too_large = tiles > MOST_BLOCKS or max(depth, *shape[-2:]) > MOST_LINES
    return (
        None if depth < LEAST_DEPTH or math.prod(shape) * depth < LEAST_USE * done or is_too_large else tile
    )
