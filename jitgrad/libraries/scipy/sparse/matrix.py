"""The traced sparse matrix, which stands in for every format and for both of SciPy's interfaces."""

from __future__ import annotations

import functools
import inspect
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from jitgrad.ir.extents import broadcast_shapes
from jitgrad.libraries.numpy.common import axis_of
from jitgrad.libraries.scipy.common import untraced_member
from jitgrad.libraries.scipy.sparse import entries as lists
from jitgrad.libraries.scipy.sparse.assembly import cells_at
from jitgrad.libraries.scipy.sparse.entries import Entries
from jitgrad.libraries.scipy.sparse.results import Assembler
from jitgrad.libraries.scipy.sparse.store import FORMATS, WITH_DATA, Stored
from jitgrad.tracer import TraceError, asarray, concrete, dispatch, is_traced
from jitgrad.tracer.registry import PLUG_IN_CALLS
from jitgrad.tracer.stand_in import StandIn
from jitgrad.tracer.subclasses import Subclassed, class_of, view_as
from jitgrad.tracer.trace import current_trace

_OF_THE_PATTERN = ("count_nonzero", "getnnz", "nonzero", "size")

# A block of up to this many cells is read cell by cell, so that assembly in a loop takes linear time.
_SMALL_BLOCK = 1024


def _comparison(compare: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """A comparison has no gradient, and the pattern of its result depends on the values. SciPy makes it."""

    def plain(x: Any) -> Any:
        return x._in_scipy(concrete) if type(x) is Sparse else concrete(_unwrapped(x))

    def method(self: Sparse, other: Any) -> Any:
        result = compare(plain(self), plain(other))
        if sparse.issparse(result):
            return as_sparse(result)
        return self._dense(asarray(np.asarray(result))) if isinstance(result, np.ndarray) else result

    return method


class Sparse(StandIn, Stored):
    __array_ufunc__ = None
    __array_priority__ = 2000.0
    ndim = 2

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """SciPy's class, for the user's `isinstance`."""
        return getattr(sparse, f"{self._format}_{'array' if self.is_array else 'matrix'}")

    def original_class(self) -> type:
        return self.__class__

    def rebuild(self) -> tuple[Assembler, tuple[Any, ...]]:
        assemble = Assembler(self._format, self.is_array, self._shape)
        rows, columns, values, _, _ = self._upright(self._store.shown())
        if self._format in ("csr", "csc"):
            return assemble, (values, self.indices, self.indptr)
        return assemble, (values, rows.astype(np.int32), columns.astype(np.int32))

    def _like(self, entries: Entries, format: str | None = None) -> Sparse:
        return Sparse(entries.with_values(entries.values.copy()), format or self._format, self.is_array)

    def _combined(self, entries: Entries) -> Sparse:
        return self._like(entries.dropping_zeros(), "csc" if self._format == "csc" else "csr")

    def _dense(self, array: Any) -> Any:
        return array if self.is_array else _as_matrix(array)

    T = property(lambda self: self.transpose())

    def plain_value(self, user: str) -> Any:
        return self._in_scipy(functools.partial(dispatch.plain_value, user=user))

    def _in_scipy(self, look: Callable[[Any], Any]) -> Any:
        """SciPy's own matrix, whose values `look` makes from the traced ones."""
        rows, columns, values, shape, _ = self._upright(self._store.shown())
        return self.__class__(sparse.coo_array((look(values), concrete((rows, columns))), shape))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("to") and name[2:] in FORMATS:
            usual = inspect.signature(getattr(self.__class__, name)).parameters["copy"].default
            return lambda copy=usual: self.asformat(name[2:], copy)
        if name.startswith("_") or not hasattr(self.__class__((1, 1)), name):
            raise AttributeError(f"'{self.__class__.__name__}' object has no attribute '{name}'")
        if name == "resize":
            raise TraceError("cannot trace a sparse matrix's `resize`. Slice it or build a new one")
        if name in _OF_THE_PATTERN:
            return untraced_member(self._pattern(), name, "a sparse matrix")
        return untraced_member(self, name, "a sparse matrix")

    def _pattern(self) -> Sparse:
        """Whether each stored entry is other than zero."""
        self._store.ordered()
        return self._holding(self.entries.values != 0)

    def asformat(self, format: str | None, copy: bool = False) -> Sparse:
        source = self.copy() if copy else self
        if format in (None, self._format):
            return source
        if self.can_share_with(format):
            return source.view(format, self.is_array)
        return self._like(self.entries, format)

    def copy(self) -> Sparse:
        return self._holding(self.entries.values.copy())

    def __deepcopy__(self, memo: Any) -> Sparse:
        return self.copy()

    def astype(self, dtype: Any, *, copy: bool = True) -> Sparse:
        if dtype == self._dtype:
            return self.copy() if copy else self
        entries = self.entries if np.can_cast(self.dtype, dtype) else self.entries.summed()
        return self._like(entries.with_values(entries.values.astype(dtype)))

    def transpose(self, axes: Any = None, copy: bool = False) -> Sparse:
        if axes not in (None, (1, 0)):
            raise ValueError("the transpose of a sparse matrix can only swap its two axes")
        if self._format not in WITH_DATA:
            return self._like(self.entries.transposed)
        format = {"csr": "csc", "csc": "csr"}.get(self._format, "coo")
        return (self.copy() if copy else self).view(format, self.is_array, flips=True)

    def conjugate(self) -> Sparse:
        return self._holding(np.conj(self.entries.values))

    conj = conjugate

    def _part(self, part: Callable[[Any], Any]) -> Sparse:
        """SciPy's is a view of the values."""
        message = "a sparse matrix or its real or imaginary part has been written to. Copy the part"
        values = part(self.entries.values).copy()
        values.buffer.may_alias(self.entries.values.buffer, lambda: current_trace().refuse(message))
        return self._holding(values)

    real = property(lambda self: self._part(np.real))
    imag = property(lambda self: self._part(np.imag))

    def toarray(self) -> Any:
        return self.entries.dense()

    def todense(self) -> Any:
        return self._dense(self.toarray())

    def diagonal(self, k: int = 0) -> Any:
        rows, columns, values, (height, width), _ = self.entries
        length = max(min(height + min(k, 0), width - max(k, 0)), 0)
        return lists.total(values, [np.where(columns - rows == k, np.minimum(rows, columns), -1)], (length,))

    def trace(self, offset: int = 0) -> Any:
        return self.diagonal(offset).sum()

    def setdiag(self, values: Any, k: int = 0) -> None:
        count = min(len(self.diagonal(k)), len(values) if np.ndim(asarray(values)) else math.inf)
        steps = np.arange(count)
        self[steps + max(-k, 0), steps + max(k, 0)] = values[:count] if asarray(values).ndim else values

    def _sums(self, axis: Any, scale: Any) -> Any:
        values = self.entries.values
        values = values.astype(np.zeros(1, values.dtype).sum().dtype) * scale
        if axis is None:
            return values.sum()
        kept = 1 - axis_of(axis, 2)
        sums = lists.total(values, [self.entries[kept]], (self._shape[kept],))
        return sums if self.is_array else _as_matrix(np.expand_dims(sums, axis))

    def sum(self, axis: Any = None) -> Any:
        return self._sums(axis, 1)

    def mean(self, axis: Any = None) -> Any:
        return self._sums(axis, 1 / (math.prod(self._shape) if axis is None else self._shape[axis]))

    def _scaled(self, operation: Any, other: Any) -> Sparse:
        """Each entry combined with the element of a dense array that broadcasts to its position."""
        if not np.ndim(other):
            return self._holding(self.entries.mapped(operation(self.entries.values, other)).values)
        if np.ndim(other) > 2:
            raise TraceError("a sparse matrix can be traced with operands of at most two axes")
        if np.size(other) == 1:
            return self._scaled(operation, asarray(other).reshape(())[()])
        entries = self.entries.broadcast(self._joint_shape(np.shape(other)))
        factors = lists.take(np.broadcast_to(asarray(other), entries.shape), entries.rows, entries.columns)
        return self._like(entries.mapped(operation(entries.values, factors)), "coo")

    def _joint_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        try:
            return broadcast_shapes(self._shape, shape)
        except ValueError:
            raise ValueError(f"inconsistent shapes {self._shape} and {shape}") from None

    def _require_same_shape(self, other: Sparse) -> None:
        if other.shape != self._shape:
            raise ValueError(f"inconsistent shapes {self._shape} and {other.shape}")

    def multiply(self, other: Any) -> Sparse:
        if not is_sparse(other):
            return self._scaled(np.multiply, _unwrapped(other))
        shape = self._joint_shape(other.shape)
        return self._combined(lists.overlap(*(x.entries.broadcast(shape) for x in (self, as_sparse(other)))))

    def power(self, n: Any) -> Sparse:
        if np.ndim(n) or n == 0:
            raise NotImplementedError("the power must be a scalar other than zero")
        entries = self.entries.summed()
        return self._like(entries.mapped(_powers(entries, n)))

    def __abs__(self) -> Sparse:
        entries = self.entries.summed()
        return self._like(entries.with_values(abs(entries.values)))

    def __neg__(self) -> Sparse:
        return self._holding(-self.entries.values)

    def __add__(self, other: Any) -> Any:
        if is_sparse(other):
            self._require_same_shape(other)
            return self._combined(lists.joined([self.entries, as_sparse(other).entries], self._shape))
        if np.ndim(other := _unwrapped(other)):
            return self._dense(self.toarray() + np.broadcast_to(asarray(other), self._shape))
        if is_traced(other) or other != 0:
            raise NotImplementedError("adding a number other than zero would fill a sparse matrix")
        return self.copy()

    __radd__ = __add__
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)

    def __bool__(self) -> bool:
        if self._shape != (1, 1):
            raise ValueError("a sparse matrix of several cells is neither true nor false")
        return bool(self.toarray())

    def __sub__(self, other: Any) -> Any:
        return self + -(as_sparse(other) if is_sparse(other) else _unwrapped(other))

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __mul__(self, other: Any) -> Any:
        return self.multiply(other) if self.is_array or _is_scalar(other) else self @ other

    def __rmul__(self, other: Any) -> Any:
        return self.multiply(other) if self.is_array or _is_scalar(other) else self.__rmatmul__(other)

    def __truediv__(self, other: Any) -> Sparse:
        if is_sparse(other):
            raise TraceError("the quotient of two sparse matrices cannot be traced. Use `.toarray()` first")
        widened = self.astype(np.promote_types(self._dtype, float)) if _is_scalar(other) else self
        return widened._scaled(np.divide, _unwrapped(other))

    def __imul__(self, other: Any) -> Any:
        return self._scale_in_place(other) if _is_scalar(other) else NotImplemented

    def __itruediv__(self, other: Any) -> Any:
        return self._scale_in_place(1.0 / other) if _is_scalar(other) else NotImplemented

    def _scale_in_place(self, factor: Any) -> Sparse:
        if self._format not in WITH_DATA:
            self._replace(self.copy().entries)
        np.multiply(self.entries.values, factor, out=self.entries.values)
        return self

    def __pow__(self, n: Any) -> Any:
        if self.is_array:
            return self.power(n)
        if (n := concrete(n)) < 1 or n != int(n):
            raise TraceError("the power of a sparse matrix is traced for positive whole exponents only")
        return functools.reduce(Sparse.__matmul__, [self] * (int(n) - 1), self.copy())

    def __matmul__(self, other: Any) -> Any:
        x = as_sparse(other) if is_sparse(other) else asarray(other)
        if x.ndim not in (1, 2) or x.shape[0] != self._shape[1]:
            raise ValueError(f"matmul: dimension mismatch between shapes {self._shape} and {x.shape}")
        if is_sparse(other):
            return self._combined(lists.product(self.entries, x.entries))
        result = self.entries.times(x if x.ndim == 2 else x[:, None])
        if class_of(other) is np.matrix:
            return _as_matrix(result)
        return result if x.ndim == 2 else result[:, 0]

    def __rmatmul__(self, other: Any) -> Any:
        if is_sparse(other):
            return as_sparse(other) @ self
        result = (self._like(self.entries.transposed) @ asarray(other).T).T
        return _as_matrix(result) if class_of(other) is np.matrix else result

    def dot(self, other: Any) -> Any:
        return self * other if _is_scalar(other) else self @ other

    def _grid(self, key: Any) -> tuple[Any, Any]:
        """The row and the column of each cell that `key` selects."""
        height, width = self._shape
        rows, columns = np.broadcast_arrays(np.arange(height)[:, None], np.arange(width))
        return rows[key], columns[key]

    def __getitem__(self, key: Any) -> Any:
        key = concrete(key)
        parts = key if isinstance(key, tuple) else (key, slice(None))
        if len(parts) != 2:
            raise IndexError("invalid number of indices")
        picks = list(map(_picked, self._shape, parts))
        is_paired = not any(isinstance(part, slice) for part in parts)
        shapes = [x.shape for x in picks]
        shape = broadcast_shapes(*shapes) if is_paired else shapes[0] + shapes[1]
        if not shape:
            return self._editable().read(int(picks[0]), int(picks[1]))
        if len(shape) == 1 and is_paired:
            values = self._block(*self._grid(key))
            return values if self.is_array else _as_matrix(values[None])
        if len(shape) == 1 and self.is_array:
            raise TraceError("a 1-d sparse array cannot be traced. Index with a list, as in `a[[i], :]`")
        if self._cells is not None and len(shape) == 2 and 0 < math.prod(shape) <= _SMALL_BLOCK:
            rows, columns = np.indices(shape).reshape(2, -1)
            return self._like(Entries.of(rows, columns, self._block(*self._grid(key)), shape))
        return self._like(lists.rearranged(lambda labels: labels[key], self.entries))

    def _block(self, rows: Any, columns: Any) -> Any:
        return asarray(list(map(self._editable().read, rows.ravel().tolist(), columns.ravel().tolist())))

    def _listing(self, key: Any, replaces: bool) -> Callable[[Any], None] | None:
        """What notes a write of a rolled loop for later, if it is one that can wait."""
        writes, flow = self._writes, current_trace().flow
        if writes is None or not flow.loops or self._is_outside or self._dtype.kind not in "fc":
            return None
        if (cells := cells_at(key, self._shape)) is None:
            return None

        def note(values: Any) -> None:
            if is_sparse(values) or not np.can_cast(
                (values := asarray(values)).dtype, self._dtype, "same_kind"
            ):
                flow.refuse()
            writes.append(cells, values.astype(self._dtype), replaces)

        return note

    def augmenting(self, key: Any, name: str) -> Callable[[Any], None] | None:
        note = self._listing(key, replaces=False) if name in ("add", "sub") else None
        return note if note is None or name == "add" else lambda values: note(-1.0 * asarray(values))

    def __setitem__(self, key: Any, values: Any) -> None:
        if not is_sparse(values) and (note := self._listing(key, replaces=True)):
            return note(values)
        rows, columns = map(np.asarray, self._grid(concrete(key)))
        values = as_sparse(values).toarray() if is_sparse(values) else _unwrapped(values)
        if np.ndim(values) > rows.ndim and np.size(values) == rows.size:
            values = np.reshape(values, rows.shape)
        if (
            self._kept
            and (self._kept.is_shared or self._is_outside)
            and self._overwrite(rows, columns, values)
        ):
            return
        cells = self._editable()
        self._replace(None)
        cells.write(rows, columns, values, keeps_zeros=self._format in WITH_DATA)


def _powers(entries: Entries, n: Any) -> Any:
    """A zero that SciPy has dropped keeps a slope only where the power has one."""
    if entries.witness is None:
        return entries.values**n
    return np.where((entries.witness == 0) & (n < 1), 0, entries.values**n)


def is_sparse(value: Any) -> bool:
    return type(value) is Sparse or sparse.issparse(value)


def _picked(extent: int, key: Any) -> Any:
    """The positions that a key selects along one axis."""
    if isinstance(key, int | np.integer):
        return np.int64(range(extent)[key])
    return np.arange(extent)[key]


def _as_matrix(array: Any) -> Subclassed:
    return view_as(np.matrix, array, None)


def _unwrapped(value: Any) -> Any:
    return asarray(value) if isinstance(value, Subclassed | list | tuple) else value


def _is_scalar(value: Any) -> bool:
    return not is_sparse(value) and np.ndim(_unwrapped(value)) == 0


def as_sparse(value: Any) -> Sparse:
    """A traced sparse matrix, from one of SciPy's that was made in this call or from a dense array."""
    if type(value) is Sparse:
        return value
    if not sparse.issparse(value):
        return Sparse(lists.nonzeros(np.atleast_2d(asarray(value))), "coo", is_array=False)
    listed = value.tocoo()
    entries = Entries.of(listed.row, listed.col, listed.data, value.shape)
    return Sparse(entries, value.format, isinstance(value, sparse.sparray))


def _ufunc_of_matrix(function: Any, args: Any, kwargs: Any) -> Any:
    """NumPy takes a sparse matrix for one object, and calls its operator or its method of that name."""
    if not isinstance(function, np.ufunc) or kwargs or len(args) != 1 or type(args[0]) is not Sparse:
        return NotImplemented
    name = {"absolute": "__abs__", "negative": "__neg__"}.get(function.__name__, function.__name__)
    return getattr(args[0], name)() if hasattr(Sparse, name) else NotImplemented


PLUG_IN_CALLS.append(_ufunc_of_matrix)
