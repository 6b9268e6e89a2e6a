"""The routines of `banded` as loops down the rows, with a window of the bands in their carries.

They exchange the rows that LAPACK does and keep its layout, so either can use the other's factors.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

from jitgrad.ir.arithmetic import absolute, cast, equal, minimum, select
from jitgrad.ir.complex import conjugate, imag, real
from jitgrad.ir.indexing import gather, put
from jitgrad.ir.leaves import constant
from jitgrad.ir.loops.builder import Loop
from jitgrad.ir.node import INDEX, Node
from jitgrad.ir.reductions import any_of
from jitgrad.ir.views import concatenate, full, keep_axes, narrow, positions, spread

Line = list[Node]


def _line(x: Node) -> Line:
    """The rows of a matrix, or the elements of a vector."""
    return [keep_axes(narrow(x, 0, k, 1), range(1, x.ndim)) for k in range(x.shape[0])]


def _stacked(items: Sequence[Node], axis: int) -> Node:
    shape = (*items[0].shape[:axis], 1, *items[0].shape[axis:])
    return concatenate([spread(x, [a for a in range(len(shape)) if a != axis], shape) for x in items], axis)


def _at(x: Node, start: int, count: int) -> Node:
    """So many rows from `start` on, with zeros for those that `x` lacks."""
    shape = (count, *x.shape[1:])
    rows, *others = (positions(shape, axis) for axis in range(x.ndim))
    rows += start
    return select((rows >= 0) & (rows < x.shape[0]), gather(x, [rows, *others]), 0)


def _exchanged(window: Line, pivot: Node) -> Line:
    """With its first item and the one at `pivot` in each other's places."""
    first, rest = window[0], []
    for k, item in enumerate(window[1:], 1):
        first = select(equal(pivot, k), item, first)
        rest.append(select(equal(pivot, k), window[0], item))
    return [first, *rest]


def _less(x: Node, weights: Line, others: Line) -> Node:
    return functools.reduce(operator.sub, map(operator.mul, weights, others), x)


def factor(bands: Node, below: int, above: int) -> list[Node]:
    (count, size), zero = bands.shape, constant(0, bands.dtype)
    loop, lines = Loop(size, size), _line(bands)
    # The window is the rows from the pivot's down, by columns. Each step takes in one more row.
    held = [
        [loop.carry(_line(_at(lines[above + i - j], j, 1))[0] if i - j >= -above and i < size else zero)
         for i in range(below)]
        for j in range(count - 1)
    ]  # fmt: skip
    is_inside = loop.position + below < size
    entering = [select(is_inside, loop.slice(_at(lines[count - 1 - j], j, size)), 0) for j in range(count)]
    window = [[*column, x] for column, x in zip([*held, [zero] * below], entering, strict=True)]
    sizes = [absolute(real(x)) + absolute(imag(x)) for x in window[0]]
    pivot, largest = constant(0, INDEX), sizes[0]
    for k, candidate in enumerate(sizes[1:], 1):
        pivot, largest = (
            select(candidate > largest, k, pivot),
            select(candidate > largest, candidate, largest),
        )
    (diagonal, *under), *window = (_exchanged(column, pivot) for column in window)
    multipliers = [select(equal(diagonal, 0), x, x / diagonal) for x in under]
    for carries, (top, *rest) in zip(held, window, strict=True):
        loop.next.update(
            zip(carries, (x - m * top for x, m in zip(rest, multipliers, strict=True)), strict=True)
        )
    upper = [diagonal, *(column[0] for column in window)]
    loop.rows += [*upper, *multipliers, row := minimum(loop.position + pivot, size - 1)]
    stacks, length = loop.close().stacks, size + count - 1
    columns = [_at(_at(stacks[x], -k, size), 0, length) for k, x in enumerate(upper)][::-1]
    columns += [_at(stacks[x], 0, length) for x in multipliers]
    return [_stacked(columns, 1), cast(stacks[row], "int32"), any_of(equal(stacks[diagonal], 0))]


def _divided(b: Node, diagonal: Node, others: Line, *, reverse: bool) -> Node:
    """Solves with a triangle. `others` weigh the unknowns that were found one, two or more steps before."""
    loop = Loop(b.shape[0], b.shape[0], reverse=reverse)
    known = [loop.carry(full(b.shape[1:], 0, b.dtype)) for _ in others]
    x = _less(loop.slice(b), [loop.slice(x) for x in others], known) / loop.slice(diagonal)
    loop.next.update(zip(known, [x, *known], strict=False))
    loop.rows.append(x)
    return loop.close().stacks[x]


def _eliminated(b: Node, multipliers: Line, pivots: Node) -> Node:
    size, below = b.shape[0], len(multipliers)
    loop = Loop(size, size)
    held = [loop.carry(x) for x in _line(_at(b, 0, below))]
    top, *rest = _exchanged([*held, loop.slice(_at(b, below, size))], loop.slice(pivots) - loop.position)
    loop.next.update((x, y - loop.slice(m) * top) for x, y, m in zip(held, rest, multipliers, strict=True))
    loop.rows.append(top)
    return loop.close().stacks[top]


def _eliminated_transposed(b: Node, multipliers: Line, pivots: Node) -> Node:
    size = b.shape[0]
    loop = Loop(size, size, reverse=True)
    held = [loop.carry(full(b.shape[1:], 0, b.dtype)) for _ in multipliers]
    top = _less(loop.slice(b), [loop.slice(x) for x in multipliers], held)
    *kept, finished = _exchanged([top, *held], loop.slice(pivots) - loop.position)
    loop.next.update(zip(held, kept, strict=True))
    loop.rows.append(finished)
    finals, stacks, _ = loop.close()
    return narrow(concatenate([_stacked([finals[x] for x in held], 0), stacks[finished]], 0), 0, 0, size)


def solve(factors: Node, pivots: Node, *operands: Node, below: int, above: int, transposed: bool) -> Node:
    (*order, b), size, pivots = operands, pivots.size, cast(pivots, INDEX)
    places = [*(spread(cast(rows, INDEX), [0], b.shape) for rows in order), positions(b.shape, 1)]
    x, columns = gather(b, places) if order else b, _line(keep_axes(narrow(factors, 0, 0, size), [1, 0]))
    (diagonal, *upper), multipliers = columns[below + above :: -1], columns[below + above + 1 :]
    if transposed:
        x = _divided(x, diagonal, upper, reverse=False)
        x = _eliminated_transposed(x, multipliers, pivots) if below else x
    else:
        x = _eliminated(x, multipliers, pivots) if below else x
        x = _divided(x, diagonal, [_at(band, k, size) for k, band in enumerate(upper, 1)], reverse=True)
    return put(b, x, places) if order else x


def is_indefinite(bands: Node, lower: bool) -> Node:
    (count, size), lines = bands.shape, _line(bands)
    lines = lines if lower else [_at(x, k, size) for k, x in enumerate(lines[::-1])]
    loop, zero = Loop(size, size), constant(0, bands.dtype)
    # What the columns so far take from each of the coming ones.
    owed = [[loop.carry(zero) for _ in range(count - j)] for j in range(1, count)]
    padded = [[*column, zero] for column in (*owed, [])]
    column = [loop.slice(x) - debt for x, debt in zip(lines, padded[0], strict=True)]
    for j, carries in enumerate(owed, 1):
        weight = conjugate(column[j]) / cast(real(column[0]), bands.dtype)
        loop.next.update(
            zip(carries, (x + weight * y for x, y in zip(padded[j], column[j:], strict=True)), strict=True)
        )
    loop.rows.append(fails := real(column[0]) <= 0)
    return any_of(loop.close().stacks[fails])
