"""The inner loops of the matrix product: one tile of the result, and the packing of its operands.

A tile is `ROWS` rows by one panel of columns. Each function is compiled when a product first needs it.
"""

from __future__ import annotations

import functools
import operator

from jitgrad.backends.cpu.builder import Function, Module, Value
from jitgrad.backends.cpu.dense.stacks import lanes_before, least
from jitgrad.backends.cpu.llvm_types import I64, POINTER
from jitgrad.backends.cpu.machine import Machine
from jitgrad.backends.cpu.native.records import CACHE_LINE, word_at
from jitgrad.ir.node import BOOL, DType

ROWS = 6
ROWS_AHEAD = 8  # are prefetched while an operand is packed


def panel_width(machine: Machine, dtype: DType) -> int:
    """As many vectors as the registers hold for a tile: x86 has 16 before AVX-512, and the others 32."""
    vectors = 2 if machine.is_x86 and not machine.has("avx512f") else 4
    return vectors * machine.lanes(dtype)


def panel_step(width: Value, dtype: DType) -> Value:
    """The distance between the rows of a panel, when `width` columns are packed."""
    machine = width.function.module.machine
    lanes = machine.lanes(dtype)
    return least((width + (lanes - 1)) & -lanes, panel_width(machine, dtype))


def define_tile(module: Module, dtype: DType, vectors: int, is_indirect: bool) -> None:
    """Writes or adds a whole tile, repeating the last row of `a` if need be, and tells if it has a NaN.

    If it `is_indirect`, each stride of `a` is instead the address of a table of offsets. Each step also
    fetches a line of a column that is wanted later.
    """
    f = module.function("tile", [POINTER, I64, I64, *[POINTER, I64] * 2, I64, I64, POINTER, I64, BOOL], BOOL)
    a, a_down, a_across, b, b_down, later, later_down, depth, height, c, c_down, adds = f.args
    lanes = module.machine.lanes(dtype)

    def offset(stride: Value, position: Value) -> Value:
        return word_at(stride.cast(POINTER), position) if is_indirect else position * stride

    rows = [f.offset(a, offset(a_down, least(height - 1, i)), dtype) for i in range(ROWS)]
    sums = {(i, j): f.variable(f.constant(0, dtype, lanes)) for i in range(ROWS) for j in range(vectors)}
    starts = [f.offset(c, c_down * i, dtype) for i in range(ROWS)]
    for start in starts:
        for line in range(0, vectors * module.machine.vector_bytes, CACHE_LINE):
            f.prefetch(f.offset(start, line))
    with f.range(0, depth) as k:
        right = [f.load(f.offset(b, k * b_down + j * lanes, dtype), dtype, lanes) for j in range(vectors)]
        column = offset(a_across, k)
        if vectors > 1:  # a narrower tile is bound by its loads
            f.prefetch(f.offset(later, k * later_down, dtype))
        if not is_indirect:  # the next tile's rows, if `a` is transposed
            f.prefetch(f.offset(f.offset(rows[-1], column, dtype), CACHE_LINE))
        for i, row in enumerate(rows):
            left = f.splat(f.load(f.offset(row, column, dtype), dtype), lanes)
            for j in range(vectors):
                sums[i, j].set(f.fma(left, right[j], sums[i, j].get()))
    with f.if_(adds):
        for (i, j), total in sums.items():
            total.set(total.get() + f.load(f.offset(starts[i], j * lanes, dtype), dtype, lanes))
    totals = {index: total.get() for index, total in sums.items()}
    for (i, j), value in totals.items():
        f.store(f.offset(starts[i], j * lanes, dtype), value)
    f.ret(f.reduce("or", functools.reduce(operator.or_, [x.ne(x) for x in totals.values()])))


def transposed_square(f: Function, vectors: list[Value]) -> list[Value]:
    lanes, half = len(vectors), len(vectors) // 2
    zips = [[start + i // 2 + i % 2 * lanes for i in range(lanes)] for start in (0, half)]
    for _ in range(half.bit_length()):
        vectors = [f.shuffle(vectors[i], picks, vectors[i + half]) for i in range(half) for picks in zips]
    return vectors


def define_pack_right(module: Module, dtype: DType, dense: str) -> None:
    """Copies `scale * b`, whose "rows", "columns" or "neither" are dense, to panels of whole vectors."""
    f = module.function("pack_right", [POINTER, POINTER, I64, I64, I64, I64, dtype])
    panels, b, down, across, depth, width, scale = f.args
    lanes, panel = module.machine.lanes(dtype), panel_width(module.machine, dtype)
    step = panel_step(width, dtype)

    def put(k: Value, j: Value, values: Value) -> None:
        f.store(f.offset(panels, (j & -panel) * depth + (j & (panel - 1)) + step * k, dtype), values * scale)

    def column(j: Value) -> Value:
        return f.offset(b, least(j, width - 1) * across, dtype)

    if dense == "rows":
        whole = width & -lanes
        with f.range(0, depth) as k:
            with f.range(0, whole, lanes) as j:
                f.prefetch(f.offset(b, (k + ROWS_AHEAD) * down + j, dtype))
                put(k, j, f.load(f.offset(b, k * down + j, dtype), dtype, lanes))
            with f.if_(whole < width):
                mask = lanes_before(width - whole, lanes)
                put(k, whole, f.load(f.offset(b, k * down + whole, dtype), dtype, lanes, mask))
        return
    whole = depth & (-lanes if dense == "columns" else 0)
    if dense == "columns":
        with f.range(0, width, lanes) as j:
            columns = [column(j + lane) for lane in range(lanes)]
            with f.range(0, whole, lanes) as k:
                square = [f.load(f.offset(x, k, dtype), dtype, lanes) for x in columns]
                for lane, row in enumerate(transposed_square(f, square)):
                    put(k + lane, j, row)
    with f.range(whole, depth) as k, f.range(0, (width + (lanes - 1)) & -lanes) as j:
        put(k, j, f.load(f.offset(column(j), k * down, dtype), dtype))


def define_pack_left(module: Module, dtype: DType) -> None:
    """Copies an `a` with dense columns, so that each `ROWS` rows are together, a column after another."""
    f = module.function("pack_left", [POINTER, POINTER, I64, I64, I64])
    packed, a, across, height, depth = f.args
    whole = height // ROWS * ROWS
    with f.range(0, depth) as k:
        column, place = f.offset(a, k * across, dtype), f.offset(packed, k * ROWS, dtype)
        with f.range(0, whole, ROWS) as i:
            f.prefetch(f.offset(column, ROWS_AHEAD * across + i, dtype))
            f.store(f.offset(place, i * depth, dtype), f.load(f.offset(column, i, dtype), dtype, ROWS))
        with f.range(whole, height) as i:
            last_rows = f.offset(place, whole * (depth - 1) + i, dtype)
            f.store(last_rows, f.load(f.offset(column, i, dtype), dtype))
