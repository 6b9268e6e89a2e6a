"""The matrix product.

A piece is a block of `c`. For each stretch of the inner axis it packs its columns of `b` into panels, which
stay in the second-level cache, and then passes each `ROWS` rows of `a` over all the panels, with a tile of
`c` in registers. The rows of `a` are read where they lie, unless it is transposed.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from jitgrad.backends.cpu.builder import Value
from jitgrad.backends.cpu.dense import tiles
from jitgrad.backends.cpu.dense.stacks import Launch, Piece, compiled, dense_side, lanes_before, launch, least
from jitgrad.backends.cpu.dense.tiles import ROWS
from jitgrad.backends.cpu.llvm_types import I64, POINTER
from jitgrad.backends.cpu.machine import host
from jitgrad.backends.matrices import count
from jitgrad.ir.extents import is_one, is_symbolic, typical
from jitgrad.ir.node import BOOL
from jitgrad.schedule.memory import Array
from jitgrad.schedule.target import ceil_div, round_up

DEPTH = 256  # the longest stretch of the inner axis
PACKED_ROWS = 8 * ROWS  # of a transposed `a`, at a time
PIECE_ROW_BYTES = 1024
FEWEST_PIECE_ROWS, MOST_PIECE_ROWS = 16 * ROWS, 64 * ROWS  # to pay for the packing, and to stay in cache
PIECE_CYCLES = 40_000
ENOUGH_PIECES = 16


class _Numbers(NamedTuple):
    """What the body is told, beside the matrices. The addresses of the tiles of each width follow."""

    piece_rows: Value
    piece_columns: Value
    row_pieces: Value
    column_pieces: Value
    stretch: Value
    scale: Value
    adds: Value
    pack_right: Value
    pack_left: Value  # or null


def _multiply_blocks(piece: Piece) -> None:
    """The pieces cover `c` once at its typical size, and again and again where it is larger."""
    f, c, given = piece.f, piece.matrices[0], _Numbers(*piece.numbers[: len(_Numbers._fields)])
    rows, columns = given.piece_rows, given.piece_columns
    with (
        f.range(piece.number // given.row_pieces * columns, c.columns, given.column_pieces * columns) as left,
        f.range(piece.number % given.row_pieces * rows, c.rows, given.row_pieces * rows) as top,
    ):
        _multiply_block(piece, given, top, left)


def _multiply_block(piece: Piece, given: _Numbers, top: Value, left: Value) -> None:
    f, (c, b, found_nan, a, *tables), by_width = piece.f, piece.matrices, piece.numbers[len(given) :]
    dtype, machine = c.dtype, f.module.machine
    lanes, panel = machine.lanes(dtype), tiles.panel_width(machine, dtype)
    bottom, width = least(top + given.piece_rows, c.rows), least(given.piece_columns, c.columns - left)
    panels, packed = piece.local, f.offset(piece.local, DEPTH * PIECE_ROW_BYTES)
    packs, edge = given.pack_left.ne(0), f.alloca(dtype, ROWS * panel // lanes, lanes)

    def multiply_tile(
        rows: list[Value], height: Value, i: Value, j: Value, depth: Value, adds: Value
    ) -> None:
        """A tile that sticks out of `c` is made in `edge`, and moved from there."""
        columns, corner = least(width - j, panel), c.at(i, left + j)
        fits = height.eq(ROWS) & (columns & (lanes - 1)).eq(0)
        tile = by_width[0]
        for vectors, wider in enumerate(by_width[1:], 1):
            tile = f.select(columns > vectors * lanes, wider, tile)
        right = f.offset(panels, j * depth, dtype), tiles.panel_step(width, dtype), depth
        target = f.select(fits, corner, edge), f.select(fits, c.down, panel), adds & fits
        with f.if_(f.call(tile.cast(POINTER), BOOL, *rows, height, *right, *target), rare=True):
            found_nan[0, 0] = True
        with f.if_(~fits), f.range(0, height) as y, f.range(0, columns, lanes) as x:
            place, mask = f.offset(corner, y * c.down + x, dtype), lanes_before(columns - x, lanes)
            total = f.variable(f.load(f.offset(edge, y * panel + x, dtype), dtype, lanes))
            with f.if_(adds):
                total.set(total.get() + f.load(place, dtype, lanes, mask))
            f.store(place, total.get(), mask)

    with f.range(0, (b.rows + given.stretch - 1) // given.stretch) as turn:
        k = turn * given.stretch
        depth, scale = least(given.stretch, b.rows - k), given.scale.cast(dtype)
        f.call_void(
            given.pack_right.cast(POINTER), panels, b.at(k, left), b.down, b.across, depth, width, scale
        )
        with f.range(top, bottom, ROWS) as i:
            within = (i - top) % PACKED_ROWS
            with f.if_(packs & within.eq(0)):
                height = least(bottom - i, PACKED_ROWS)
                f.call_void(given.pack_left.cast(POINTER), packed, a.at(i, k), a.across, height, depth)
            start = f.select(packs, f.offset(packed, within * depth, dtype), a.at(i, k))
            rows = [start, a.down, f.select(packs, ROWS, a.across)]
            if tables:
                rows = [a.start, tables[0].at(i, 0).cast(I64), tables[1].at(0, k).cast(I64)]
            with f.range(0, width, panel) as j:
                multiply_tile(rows, least(bottom - i, ROWS), i, j, depth, (turn | given.adds).ne(0))


def _even(total: int, most: int, multiple: int) -> int:
    """The length of the fewest equal parts of `total` that are no longer than about `most`."""
    return round_up(ceil_div(total, ceil_div(total, most)), multiple)


def cycles(c: Array, depth: int) -> float:
    """Roughly what one matrix of a product takes."""
    lanes = host().lanes(c.dtype)
    return (typical(c.shape[-2]) + ROWS) * ceil_div(typical(c.shape[-1]), lanes) * (
        typical(depth) + 4
    ) / 2 + 100


def _piece_shape(c: Array, depth: int, panel: int) -> tuple[int, int]:
    """Columns are divided first, since pieces of the same columns pack the same panels."""
    height, width = map(typical, c.shape[-2:])
    wanted = math.ceil(min(cycles(c, depth) / PIECE_CYCLES, ENOUGH_PIECES / typical(count(c))))
    columns = _even(width, PIECE_ROW_BYTES // c.dtype.itemsize, panel)
    rows = ceil_div(height, ceil_div(wanted, ceil_div(width, columns)))
    rows = _even(height, min(max(rows, FEWEST_PIECE_ROWS), MOST_PIECE_ROWS), ROWS)
    if 2 * ceil_div(height, rows) * ceil_div(width, columns) <= wanted:
        columns = _even(width, max(columns // 2, panel), panel)
    return rows, columns


def product(
    c: Array, a: Array, b: Array, found_nan: Array, scale: int, adds: bool, tables: Sequence[Array]
) -> Launch:
    """`c = scale * a @ b`, or `c += ...`. The flag is set if a sum of terms is NaN, and may be otherwise.

    Two `tables`, in the shape of `a`, give the offsets of its rows and of its columns in place of strides.
    """
    (height, depth), width, dtype, machine = map(typical, a.shape[-2:]), typical(b.shape[-1]), c.dtype, host()
    panel, lanes = tiles.panel_width(machine, dtype), machine.lanes(dtype)
    rows, columns = _piece_shape(c, depth, panel)
    grid = ceil_div(height, rows), ceil_div(width, columns)

    down, across = a.strides[-2], typical(a.strides[-1])
    packs = is_one(down) and across > ROWS and (width > panel or across * dtype.itemsize > 1024)
    used = {ceil_div(min(width, panel), lanes), ceil_div(width % panel, lanes)}
    functions = [
        compiled(tiles.define_pack_right, machine, dtype, dense_side(b)),
        compiled(tiles.define_pack_left, machine, dtype) if packs else 0,
        *(
            compiled(tiles.define_tile, machine, dtype, vectors, bool(tables))
            if vectors in used or is_symbolic(b.shape[-1:])
            else 0
            for vectors in range(1, panel // lanes + 1)
        ),
    ]
    return launch(
        _multiply_blocks,
        [c, b, found_nan, a, *tables],
        cycles=cycles(c, depth),
        pieces=math.prod(grid),
        numbers=[rows, columns, *grid, _even(depth, DEPTH, 16), scale, adds, *functions],
        local_bytes=DEPTH * (PIECE_ROW_BYTES + packs * PACKED_ROWS * dtype.itemsize),
    )
