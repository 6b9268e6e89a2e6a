"""The matrix product.

A piece is a block of `c`. For each stretch of the inner axis, and each *slab* of its columns, it packs that
part of `b` into panels and passes its rows of `a` over them, with a tile of `c` in registers. The tiles
meanwhile fetch the next slab. Each element is summed in the same order whatever the pieces are.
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
from jitgrad.backends.cpu.native.records import CACHE_LINE
from jitgrad.backends.matrices import count
from jitgrad.ir.extents import is_one, is_symbolic, typical
from jitgrad.ir.node import BOOL
from jitgrad.schedule.memory import Array
from jitgrad.schedule.target import ceil_div, round_up
from jitgrad.support.cores import thread_count

DEPTH = 256  # the longest stretch of the inner axis
SLAB_ROW_BYTES = 256
FEWEST_PIECE_ROWS, MOST_PIECE_ROWS = 16 * ROWS, 48 * ROWS  # to pay for the packing, and to stay in cache
PIECE_CYCLES = 40_000
PIECES_PER_THREAD = 4
ALIASING_BYTES = 4096  # lines that lie a multiple of this apart crowd each other out of the caches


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
    rows, columns, across = given.piece_rows, given.piece_columns, given.column_pieces
    with (
        f.range(piece.number // across * rows, c.rows, given.row_pieces * rows) as top,
        f.range(piece.number % across * columns, c.columns, across * columns) as left,
    ):
        _multiply_block(piece, given, top, left)


def _multiply_block(piece: Piece, given: _Numbers, top: Value, left: Value) -> None:
    f, (c, b, found_nan, a, *tables), by_width = piece.f, piece.matrices, piece.numbers[len(given) :]
    dtype, machine = c.dtype, f.module.machine
    lanes, panel = machine.lanes(dtype), tiles.panel_width(machine, dtype)
    bottom, right = least(top + given.piece_rows, c.rows), least(left + given.piece_columns, c.columns)
    panels, packed, slab = (
        piece.local,
        f.offset(piece.local, DEPTH * SLAB_ROW_BYTES),
        SLAB_ROW_BYTES // dtype.itemsize,
    )
    packs, edge = given.pack_left.ne(0), f.alloca(dtype, ROWS * panel // lanes, lanes)

    def multiply_tile(
        operands: list[Value], height: Value, columns: Value, corner: Value, adds: Value
    ) -> None:
        """A tile that sticks out of `c` is made in `edge`, and moved from there."""
        fits = height.eq(ROWS) & (columns & (lanes - 1)).eq(0)
        tile = by_width[0]
        for vectors, wider in enumerate(by_width[1:], 1):
            tile = f.select(columns > vectors * lanes, wider, tile)
        target = f.select(fits, corner, edge), f.select(fits, c.down, panel), adds & fits
        with f.if_(f.call(tile.cast(POINTER), BOOL, *operands, height, *target), rare=True):
            found_nan[0, 0] = True
        with f.if_(~fits), f.range(0, height) as y, f.range(0, columns, lanes) as x:
            place, mask = f.offset(corner, y * c.down + x, dtype), lanes_before(columns - x, lanes)
            total = f.variable(f.load(f.offset(edge, y * panel + x, dtype), dtype, lanes))
            with f.if_(adds):
                total.set(total.get() + f.load(place, dtype, lanes, mask))
            f.store(place, total.get(), mask)

    def rows_at(i: Value, k: Value, depth: Value) -> list[Value]:
        if tables:
            return [a.start, tables[0].at(i, 0).cast(I64), tables[1].at(0, k).cast(I64)]
        start = f.select(packs, f.offset(packed, (i - top) * depth, dtype), a.at(i, k))
        return [start, a.down, f.select(packs, ROWS, a.across)]

    def slab_after(k: Value, j: Value) -> Value:
        """After its last, the thread will probably take the piece to the right."""
        wraps = (j + slab >= right) & (k + given.stretch < b.rows)
        row = f.select(wraps, k + given.stretch, f.select(j + slab >= right, 0, k))
        return b.at(row, f.select(wraps, left, f.select(j + slab < c.columns, j + slab, 0)))

    spacing = f.select(b.across.eq(1), f.constant(CACHE_LINE // dtype.itemsize, I64), 1)
    with f.range(0, b.rows, given.stretch) as k:
        depth, scale = least(given.stretch, b.rows - k), given.scale.cast(dtype)
        with f.if_(packs):
            f.call_void(given.pack_left.cast(POINTER), packed, a.at(top, k), a.across, bottom - top, depth)
        with f.range(left, right, slab) as first:
            width, following = least(right - first, slab), slab_after(k, first)
            f.call_void(
                given.pack_right.cast(POINTER), panels, b.at(k, first), b.down, b.across, depth, width, scale
            )
            with f.range(top, bottom, ROWS) as i, f.range(0, width, panel) as j:
                fetched = f.offset(following, least((i - top) // ROWS * spacing, slab - 1) * b.across, dtype)
                panel_of_b = f.offset(panels, j * depth, dtype), tiles.panel_step(width, dtype)
                multiply_tile(
                    [*rows_at(i, k, depth), *panel_of_b, fetched, b.down, depth],
                    least(bottom - i, ROWS),
                    least(width - j, panel),
                    c.at(i, first + j),
                    (k | given.adds).ne(0),
                )


def _even(total: int, most: int, multiple: int) -> int:
    """The length of the fewest equal parts of `total` that are no longer than about `most`."""
    return round_up(ceil_div(total, ceil_div(total, most)), multiple)


def cycles(c: Array, depth: int) -> float:
    """Roughly what one matrix of a product takes."""
    lanes = host().lanes(c.dtype)
    return (typical(c.shape[-2]) + ROWS) * ceil_div(typical(c.shape[-1]), lanes) * (
        typical(depth) + 4
    ) / 2 + 100


def _piece_shape(c: Array, depth: int) -> tuple[int, int]:
    """Each thread gets rows of its own, as in the kernels around. More would pack the same slabs again."""
    (height, width), slab = map(typical, c.shape[-2:]), SLAB_ROW_BYTES // c.dtype.itemsize
    threads = thread_count() / typical(count(c))
    wanted = math.ceil(min(cycles(c, depth) / PIECE_CYCLES, PIECES_PER_THREAD * threads))
    down = max(math.ceil(min(wanted, threads)), ceil_div(wanted, ceil_div(width, slab)))
    rows = _even(height, min(max(ceil_div(height, down), FEWEST_PIECE_ROWS), MOST_PIECE_ROWS), ROWS)
    return rows, round_up(ceil_div(width, ceil_div(wanted, ceil_div(height, rows))), slab)


def product(
    c: Array, a: Array, b: Array, found_nan: Array, scale: int, adds: bool, tables: Sequence[Array]
) -> Launch:
    """`c = scale * a @ b`, or `c += ...`. The flag is set if a sum of terms is NaN, and may be otherwise.

    Two `tables`, in the shape of `a`, give the offsets of its rows and of its columns in place of strides.
    """
    (height, depth), width, dtype, machine = map(typical, a.shape[-2:]), typical(b.shape[-1]), c.dtype, host()
    panel, lanes = tiles.panel_width(machine, dtype), machine.lanes(dtype)
    rows, columns = _piece_shape(c, depth)
    grid = ceil_div(height, rows), ceil_div(width, columns)

    down, across = a.strides[-2], typical(a.strides[-1])
    packs = is_one(down) and across > ROWS and across * dtype.itemsize % ALIASING_BYTES == 0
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
        local_bytes=DEPTH * (SLAB_ROW_BYTES + packs * rows * dtype.itemsize),
    )
