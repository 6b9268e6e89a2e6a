"""Making sparse matrices from traced values, and reading those from outside the trace."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from jitgrad.ir.routines.sparse import expand_pointers
from jitgrad.libraries.numpy.common import counting, fail_if, filled
from jitgrad.libraries.scipy.common import refuse_unless
from jitgrad.libraries.scipy.sparse.entries import Entries, joined, rearranged
from jitgrad.libraries.scipy.sparse.matrix import Sparse, as_sparse, is_sparse
from jitgrad.libraries.scipy.sparse.store import FORMATS
from jitgrad.tracer import Tracer, Unsupported, as_node, asarray, concrete, implements, stands_in_for
from jitgrad.tracer.convert import tracers_in
from jitgrad.tracer.trace import current_trace


def _from_coordinates(values: Any, rows: Any, columns: Any, shape: Any) -> Entries:
    values, rows, columns = asarray(values), asarray(rows, int), asarray(columns, int)
    if values.ndim != 1 or not values.shape == rows.shape == columns.shape:
        raise ValueError("each entry needs one value, one row and one column")
    height, width = (int(rows.max()) + 1, int(columns.max()) + 1) if shape is None else shape
    outside = (rows < 0) | (rows >= height) | (columns < 0) | (columns >= width)
    fail_if(outside, ValueError, "an index is negative or exceeds the matrix's dimension")
    return Entries.of(rows, columns, values, (height, width))


def _without_spare(values: Any, indices: Any, pointers: Any) -> tuple[Any, Any, Any]:
    """SciPy drops the entries beyond the last pointer."""
    count = asarray(pointers)[-1]
    if current_trace().rarely(as_node((count >= 0) & (count < asarray(values).size))):
        values, indices = (asarray(x)[: concrete(count)] for x in (values, indices))
    return values, indices, pointers


def _from_compressed(format: str, values: Any, indices: Any, pointers: Any, shape: Any) -> Entries:
    values, pointers = asarray(values), asarray(pointers)
    invalid = (pointers[0] != 0) | (pointers[-1] != values.size) | np.any(pointers[1:] < pointers[:-1])
    fail_if(invalid, ValueError, "the index pointers must rise from 0 to the number of values")
    # Outputs may be computed before a check raises, so the routine gets pointers that are always valid.
    safe = np.where(invalid, np.where(counting(pointers.size) > 0, values.size, 0), pointers)
    major = Tracer(expand_pointers(as_node(safe), values.size))
    if shape is None:
        shape = (pointers.size - 1, int(asarray(indices).max()) + 1)[:: 1 if format == "csr" else -1]
    rows, columns = (major, indices) if format == "csr" else (indices, major)
    return _from_coordinates(values, rows, columns, shape)


def _diagonal(values: Any, offset: int, shape: Any) -> Entries:
    steps = counting(values.size)
    return Entries.of(steps + max(-offset, 0), steps + max(offset, 0), values, shape)


def _from_bands(data: Any, offsets: Any, shape: Any) -> Entries:
    """The DIA format, in which each value lies in the column that it has in `data`."""
    data, offsets = np.atleast_2d(asarray(data)), np.atleast_1d(concrete(offsets)).tolist()
    if len(data) != len(offsets):
        raise ValueError(f"each diagonal needs one offset, but there are {len(data)} and {len(offsets)}")
    parts = [
        _diagonal(band[max(k, 0) : max(min(shape[1], shape[0] + k), 0)], k, shape)
        for band, k in zip(data, offsets, strict=True)
    ]
    entries = joined(parts, shape) if parts else _empty(shape, data.dtype)
    entries.values.buffer.may_alias(data.buffer, _refuse_change)
    return entries


def _refuse_change() -> None:
    current_trace().refuse(
        "the indices of a sparse matrix, or its bands in DIA format, are written to after it has been used. "
        "Make a new matrix after the write"
    )


def _empty(shape: Any, dtype: Any) -> Entries:
    return Entries.of([], [], np.zeros(0, dtype), shape)


def _entries_from(format: str, source: Any, shape: Any) -> Entries:
    if type(source) is not tuple:
        refuse_unless(is_sparse(source) or asarray(source).ndim <= 2, "an array of more than two axes")
        return as_sparse(source).entries
    if all(np.ndim(x) == 0 for x in map(_shape_only, source)):
        refuse_unless(len(source) == 2, "a sparse array that is not 2-d")
        return _empty(concrete(source), float)
    if len(source) == 3 and format in ("csr", "csc"):
        return _from_compressed(format, *source, shape)
    if len(source) == 2 and format == "dia" and shape is not None:
        return _from_bands(*source, shape)
    if len(source) == 2 and format in ("csr", "csc", "coo") and len(source[1]) == 2:
        return _from_coordinates(source[0], source[1][0], source[1][1], shape)
    raise Unsupported("this form of its first argument is not supported")


def _shape_only(x: Any) -> Any:
    return [] if isinstance(x, list | tuple) else x


def _constructor(format: str, is_array: bool) -> Callable[..., Sparse]:
    def construct(arg1: Any, shape: Any = None, dtype: Any = None, copy: bool = False) -> Sparse:
        if is_array and type(arg1) is not tuple and not is_sparse(arg1):
            refuse_unless(asarray(arg1).ndim == 2, "a sparse array that is not 2-d")
        shape = None if shape is None else tuple(map(int, shape))
        is_alike = (
            type(arg1) is Sparse and shape in (None, arg1.shape) and (dtype is None or dtype == arg1.dtype)
        )
        if is_alike and arg1.can_share_with(format):
            return (arg1.copy() if copy else arg1).view(format, is_array)
        if type(arg1) is tuple and len(arg1) == 3 and format in ("csr", "csc") and np.ndim(arg1[2]) == 1:
            arg1 = _without_spare(*arg1)
        entries = _entries_from(format, arg1, shape)
        if shape not in (None, entries.shape):
            raise ValueError(f"inconsistent shapes: {shape} != {entries.shape}")
        is_stored = (
            type(arg1) is tuple and len(arg1) == (2 if format == "coo" else 3) and entries.values.size > 0
        )
        if is_stored and not copy:
            return Sparse(
                entries.with_values(asarray(arg1[0], dtype)), format, is_array, is_stored=True
            ).view(format, is_array)
        is_shared = format == "dia" and type(arg1) is tuple and not copy
        values = entries.values.astype(entries.values.dtype if dtype is None else dtype, copy=not is_shared)
        return Sparse(entries.with_values(values), format, is_array, is_stored=is_stored)

    return construct


def _reader(format: str, is_array: bool) -> Callable[..., Any]:
    def read_matrix(original: Any, read: Callable[[str], Any]) -> Any:
        shape = concrete(read("shape"))
        if len(shape) != 2 or format in ("lil", "dok", "bsr"):
            current_trace().forbid_replay(f"it reads a {type(original).__name__}. Convert it with `.tocsr()`")
            if len(shape) != 2:
                return original
            entries = as_sparse(original).entries
        elif format == "dia":
            entries = _from_bands(read("data"), read("offsets"), shape)
        elif format == "coo":
            rows, columns = read("coords")
            entries = _from_coordinates(read("data"), rows, columns, shape).with_values(read("data"))
        else:
            entries = _from_compressed(format, read("data"), read("indices"), read("indptr"), shape)
            entries = entries.with_values(read("data"))
        names = {"dia": ["offsets"], "coo": ["coords"]}.get(format, ["indices", "indptr"])
        for index in tracers_in(list(map(read, names))):
            entries.rows.buffer.may_alias(index.buffer, _refuse_change)
            entries.columns.buffer.may_alias(index.buffer, _refuse_change)
        return Sparse(entries, format, is_array, is_stored=True, is_outside=True)

    return read_matrix


for _format in (*FORMATS, "bsr"):
    for _kind in ("array", "matrix"):
        _class = getattr(sparse, f"{_format}_{_kind}")
        stands_in_for(_class)(_reader(_format, _kind == "array"))
        if _format != "bsr":
            implements(_class)(_constructor(_format, _kind == "array"))

implements(sparse.issparse)(is_sparse)


def _diags(
    is_array: bool, diagonals: Any, offsets: Any = 0, shape: Any = None, format: Any = None, dtype: Any = None
) -> Sparse:
    offsets = concrete(offsets)
    if np.ndim(offsets) == 0:
        diagonals, offsets = [diagonals], [offsets]
    vectors, offsets = [np.atleast_1d(asarray(x)) for x in diagonals], [int(k) for k in offsets]
    if len(vectors) != len(offsets) or any(x.ndim != 1 for x in vectors):
        raise ValueError("each diagonal needs one offset")
    if dtype is None:
        dtype = np.common_type(*(np.zeros(0, x.dtype) for x in vectors))
    height, width = (len(vectors[0]) + abs(offsets[0]),) * 2 if shape is None else concrete(shape)
    parts = []
    for vector, k in zip(vectors, offsets, strict=True):
        length = min(height + min(k, 0), width - max(k, 0))
        if length < 0 or 1 != len(vector) < length:
            raise ValueError(
                f"Diagonal length {len(vector)} at offset {k} does not agree with the array's size"
            )
        parts.append(_diagonal(np.broadcast_to(vector[:length], length).astype(dtype), k, (height, width)))
    return Sparse(joined(parts, (height, width)), "dia", is_array).asformat(format)


def _eye(is_array: bool, m: Any, n: Any = None, k: Any = 0, dtype: Any = float, format: Any = None) -> Sparse:
    return _diags(is_array, filled((1,), 1, dtype), k, (int(m), int(m if n is None else n)), format, dtype)


implements(sparse.diags)(functools.partial(_diags, False))
implements(sparse.diags_array)(functools.partial(_diags, True))
implements(sparse.eye)(functools.partial(_eye, False))
implements(sparse.eye_array)(functools.partial(_eye, True))


@implements(sparse.identity)
def identity(n: Any, dtype: Any = float, format: Any = None) -> Sparse:
    return _eye(False, n, dtype=dtype, format=format)


@implements(sparse.spdiags)
def spdiags(data: Any, diags: Any, m: Any = None, n: Any = None, format: Any = None) -> Sparse:
    if m is None:
        m = n = len(data[0])
    shape = m if n is None else (m, n)
    return Sparse(_from_bands(data, diags, concrete(shape)), "dia", is_array=False).asformat(format)


def _any_is_array(*matrices: Any) -> bool:
    return any(isinstance(x, sparse.sparray) for x in matrices)


@implements(sparse.kron)
def kron(A: Any, B: Any, format: Any = None) -> Sparse:
    a, b = as_sparse(A).entries, as_sparse(B).entries
    (height, width), values = b.shape, np.outer(a.values, b.values).ravel()
    rows, columns = a.rows[:, None] * height + b.rows, a.columns[:, None] * width + b.columns
    witness = None if a.witness is b.witness is None else np.outer(a.evidence, b.evidence).ravel()
    entries = Entries.of(
        rows.ravel(), columns.ravel(), values, (a.shape[0] * height, a.shape[1] * width), witness
    )
    return Sparse(entries, format or "coo", _any_is_array(A, B))


@implements(sparse.kronsum)
def kronsum(A: Any, B: Any, format: Any = None) -> Sparse:
    a, b = as_sparse(A), as_sparse(B)
    dtype, is_array = np.result_type(a.dtype, b.dtype), _any_is_array(A, B)
    left, right = (_eye(is_array, x.shape[0], dtype=dtype) for x in (b, a))
    return (kron(left, a) + kron(b, right)).asformat(format)


def _assembled(grid: Any, format: Any, dtype: Any, is_array: bool = False) -> Sparse:
    placed = {(i, j): as_sparse(x) for i, row in enumerate(grid) for j, x in enumerate(row) if x is not None}
    sizes: list[dict[int, int]] = [{}, {}]
    for place, block in placed.items():
        if any(sizes[k].setdefault(place[k], block.shape[k]) != block.shape[k] for k in (0, 1)):
            raise ValueError(f"block {place} has incompatible dimensions {block.shape}")
    tops, lefts = (np.cumsum([0, *(size.get(k, 0) for k in range(max(size) + 1))]).tolist() for size in sizes)
    parts = [
        x.entries._replace(rows=x.entries.rows + tops[i], columns=x.entries.columns + lefts[j])
        for (i, j), x in placed.items()
    ]
    formats = {x.format for x in placed.values()}
    usual = formats.pop() if formats in ({"csr"}, {"csc"}) else "coo"
    whole = Sparse(
        joined(parts, (tops[-1], lefts[-1])), format or usual, is_array or _any_is_array(*placed.values())
    )
    return whole if dtype is None else whole.astype(dtype)


@implements(sparse.bmat)
def bmat(blocks: Any, format: Any = None, dtype: Any = None) -> Sparse:
    return _assembled(blocks, format, dtype)


@implements(sparse.block_array)
def block_array(blocks: Any, *, format: Any = None, dtype: Any = None) -> Sparse:
    return _assembled(blocks, format, dtype, is_array=True)


@implements(sparse.hstack)
def hstack(blocks: Any, format: Any = None, dtype: Any = None) -> Sparse:
    return _assembled([blocks], format, dtype)


@implements(sparse.vstack)
def vstack(blocks: Any, format: Any = None, dtype: Any = None) -> Sparse:
    return _assembled([[x] for x in blocks], format, dtype)


@implements(sparse.block_diag)
def block_diag(mats: Any, format: Any = None, dtype: Any = None) -> Sparse:
    return _assembled([[*[None] * k, x] for k, x in enumerate(mats)], format or "coo", dtype)


def _triangle(cut: Callable[..., Any]) -> Callable[..., Sparse]:
    def triangle(A: Any, k: Any = 0, format: Any = None) -> Sparse:
        kept = rearranged(lambda labels: cut(labels, k), as_sparse(A).entries)
        return Sparse(kept, format or "coo", _any_is_array(A))

    return triangle


implements(sparse.tril)(_triangle(sparse.tril))
implements(sparse.triu)(_triangle(sparse.triu))
