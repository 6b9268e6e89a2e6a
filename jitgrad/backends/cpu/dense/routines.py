"""Spells a library call as native steps, if it is one that they can run."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Sequence

from jitgrad.backends.cpu.dense import (
    bands,
    blocked,
    exponential,
    lines,
    products,
    small,
    supernodes,
    unblocked,
)
from jitgrad.backends.cpu.dense.spelling import Spelling
from jitgrad.backends.cpu.llvm_types import F32, F64
from jitgrad.backends.matrices import block, count, transposed
from jitgrad.ir import masked
from jitgrad.ir.extents import is_empty, is_symbolic, most, typical
from jitgrad.ir.library import Routine
from jitgrad.ir.routines import (
    banded,
    cumulative,
    fourier,
    linalg,
    matrix_functions,
    singular,
    sorting,
    sparse,
    sparse_lu,
    triangular,
)
from jitgrad.schedule.indirect import INDIRECT_PRODUCT
from jitgrad.schedule.memory import Array, Storage
from jitgrad.schedule.plan import LibraryCall
from jitgrad.schedule.products import PRODUCT

# Multiplications. Beyond this, OpenBLAS is as fast, another BLAS may have matrix units to use, and threads
# that spin after a product cost little beside it.
LARGEST_PRODUCT = 1 << 34
LARGEST_SPLIT = 1 << 14  # elements of a product whose inner axis may be shared out
MOST_PARTS = 16


def _parts(c: Array, depth: int) -> int:
    """A small result of a long inner axis has few pieces, so stretches of that axis become a batch."""
    affordable = products.cycles(c, depth) / products.PIECE_CYCLES
    parts = int(min(affordable, MOST_PARTS / typical(count(c)), typical(depth) / products.DEPTH))
    return 1 if typical(math.prod(c.shape)) > LARGEST_SPLIT else parts


def _product(s: Spelling, c: Array, a: Array, b: Array, tables: Sequence[Array] = ()) -> None:
    depth, size = a.shape[-1], math.prod(c.shape)
    if (parts := _parts(c, depth)) < 2:
        s.multiply(c, a, b, tables=tables)
        return
    length = depth // parts

    def in_parts(x: Array) -> Array:
        first = block(x, range(length))
        return first._replace(shape=(parts, *first.shape), strides=(length * x.strides[-2], *x.strides))

    sums = s.scratch((parts, *c.shape), c.dtype)
    left, *parted = (transposed(in_parts(transposed(x))) for x in (a, *tables))
    s.multiply(sums, left, in_parts(b), tables=parted)
    first = sums._replace(shape=c.shape, strides=sums.strides[1:])
    s.each_row(unblocked.add_parts, [c, first], numbers=(parts, size))
    if rest := range(parts * length, depth):
        left, *parted = (block(x, range(c.shape[-2]), rest) for x in (a, *tables))
        s.multiply(c, left, block(b, rest), adds=True, tables=parted)


def _masked_product(s: Spelling, c: Array, a: Array, b: Array, *live: Array) -> None:
    with s.or_in_python():
        _product(s, c, a, b)


def _indirect_product(
    s: Spelling, c: Array, rows: Array, columns: Array, elements: Array, b: Array, *live: Array
) -> None:
    shape = (*rows.shape, *columns.shape)
    a, *tables = (
        x._replace(shape=shape, strides=strides)
        for x, strides in ((elements, (0, 0)), (rows, (1, 0)), (columns, (0, 1)))
    )
    with s.or_in_python() if live else contextlib.nullcontext():
        _product(s, c, a, b, tables)


def _is_dense(c: Array, *operands: Array) -> bool:
    return all(x.strides == (1,) for x in operands[:3])


def _is_real(result: Array, *others: Array, **options: object) -> bool:
    return result.dtype in (F32, F64)


def _is_moderate(c: Array, a: Array, *others: Array) -> bool:
    return _is_real(c) and typical(math.prod(a.shape[-2:]) * c.shape[-1]) <= LARGEST_PRODUCT


_BLOCKED: dict[Routine, Callable[..., None]] = {
    triangular.SOLVE_TRIANGULAR: blocked.solve_triangular,
    triangular.CHOLESKY: blocked.cholesky,
    linalg.FACTOR: blocked.factor,
    linalg.SOLVE: blocked.solve,
    linalg.INVERSE_TRANSPOSE: blocked.inverse_transpose,
}
# For each routine, which calls are native, and how. Both get the results, the operands and the options.
_SPELLINGS: dict[Routine, tuple[Callable[..., bool], Callable[..., None]]] = {
    PRODUCT: (_is_moderate, _product),
    masked.MASKED_PRODUCT: (_is_moderate, _masked_product),
    INDIRECT_PRODUCT: (_is_dense, _indirect_product),
    **{routine: (_is_real, spelling) for routine, spelling in _BLOCKED.items()},
    banded.FACTOR: (bands.is_narrow, bands.factor),
    banded.SOLVE: (bands.is_narrow, bands.solve),
    sparse_lu.FACTOR: (supernodes.can_factor, supernodes.factor),
    sparse.SOLVE: (supernodes.can_solve, supernodes.solve),
    singular.PINV: (small.is_small, small.pseudo_inverse),
    matrix_functions.FUNCTION: (exponential.is_small_exponential, exponential.value),
    matrix_functions.DERIVATIVE: (exponential.is_small_exponential, exponential.derivative),
    fourier.FFT: (lines.can_transform, lines.transform),
    fourier.RFFT: (lines.can_transform, lines.transform),
    fourier.IRFFT: (lines.can_transform, functools.partial(lines.transform, inverse=True)),
    cumulative.CUMSUM: (lines.can_add_up, lines.running_sum),
    sorting.FIND_TRUE: (lines.can_find_true, lines.find_true),
}


def _is_open(call: LibraryCall) -> bool:
    return any(is_symbolic((*x.shape, *x.strides, x.offset)) for x in (*call.results, *call.operands))


def _may_be_open(call: LibraryCall) -> bool:
    """Whether it can be spelt in steps that do not depend on its sizes."""
    routine, a = call.invocation.routine, call.operands[0]
    if routine in (PRODUCT, masked.MASKED_PRODUCT):
        return _parts(call.results[0], a.shape[-1]) < 2
    return routine in _BLOCKED and most(a.shape[-1]) <= blocked.LARGEST_OPEN


def is_native(call: LibraryCall) -> bool:
    (routine, options, _), arrays = call.invocation, (*call.results, *call.operands)
    if routine not in _SPELLINGS or any(is_empty(x.shape) for x in arrays):
        return False
    return (not _is_open(call) or _may_be_open(call)) and _SPELLINGS[routine][0](*arrays, **dict(options))


def spell(call: LibraryCall, flag: Storage, workspace: Storage) -> Spelling:
    spelling = Spelling(flag, workspace, _is_open(call))
    routine, options, _ = call.invocation
    _SPELLINGS[routine][1](spelling, *call.results, *call.operands, **dict(options))
    return spelling
