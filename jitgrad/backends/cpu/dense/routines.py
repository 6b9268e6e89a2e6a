"""Spells a library call as native steps, if it is one that they can run."""

from __future__ import annotations

import math
from collections.abc import Callable

from jitgrad.backends.cpu.dense import blocked, products, unblocked
from jitgrad.backends.cpu.dense.spelling import InPython, Spelling
from jitgrad.backends.cpu.values import F32, F64
from jitgrad.backends.matrices import block, count, transposed
from jitgrad.ir import masked
from jitgrad.ir.library import Routine
from jitgrad.ir.routines import linalg, triangular
from jitgrad.schedule.memory import Array, Storage
from jitgrad.schedule.plan import LibraryCall
from jitgrad.schedule.products import PRODUCT

# Multiplications. Beyond this, OpenBLAS is as fast, another BLAS may have matrix units to use, and threads
# that spin after a product cost little beside it.
LARGEST_PRODUCT = 1 << 34
LARGEST_SPLIT = 1 << 14  # elements of a product whose inner axis may be shared out


def _product(s: Spelling, c: Array, a: Array, b: Array) -> None:
    """A small result of a long inner axis has few pieces, so stretches of that axis become a batch."""
    depth, size = a.shape[-1], math.prod(c.shape)
    affordable = products.cycles(c, depth) / products.PIECE_CYCLES
    parts = int(min(affordable, products.ENOUGH_PIECES / count(c), depth / products.DEPTH))
    if parts < 2 or size > LARGEST_SPLIT:
        s.multiply(c, a, b)
        return
    length = depth // parts

    def in_parts(x: Array) -> Array:
        first = block(x, range(length))
        return first._replace(shape=(parts, *first.shape), strides=(length * x.strides[-2], *x.strides))

    sums = s.scratch((parts, *c.shape), c.dtype)
    s.multiply(sums, transposed(in_parts(transposed(a))), in_parts(b))
    first = sums._replace(shape=c.shape, strides=sums.strides[1:])
    s.each_row(unblocked.add_parts, [c, first], numbers=(parts, size))
    if rest := range(parts * length, depth):
        s.multiply(c, transposed(block(transposed(a), rest)), block(b, rest), adds=True)


def _masked_product(s: Spelling, c: Array, a: Array, b: Array, *live: Array) -> None:
    s.clear(s.flag)
    _product(s, c, a, b)
    s.branch().if_set.append(InPython())


_SPELLINGS: dict[Routine, Callable[..., None]] = {
    PRODUCT: _product,
    masked.MASKED_PRODUCT: _masked_product,
    triangular.SOLVE_TRIANGULAR: blocked.solve_triangular,
    triangular.CHOLESKY: blocked.cholesky,
    linalg.FACTOR: blocked.factor,
    linalg.SOLVE: blocked.solve,
    linalg.INVERSE_TRANSPOSE: blocked.inverse_transpose,
}


def is_native(call: LibraryCall) -> bool:
    routine = call.invocation.routine
    if routine not in _SPELLINGS or call.operands[0].dtype not in (F32, F64) or 0 in call.operands[0].shape:
        return False
    if routine in (PRODUCT, masked.MASKED_PRODUCT):
        return math.prod(call.operands[0].shape[-2:]) * call.results[0].shape[-1] <= LARGEST_PRODUCT
    return True


def spell(call: LibraryCall, flag: Storage, workspace: Storage) -> Spelling:
    spelling = Spelling(flag, workspace)
    routine, options, _ = call.invocation
    _SPELLINGS[routine](spelling, *call.results, *call.operands, **dict(options))
    return spelling
