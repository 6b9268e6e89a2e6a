"""`np.matrix`, whose `*` and `**` are a matrix's and whose parts stay two-dimensional."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from jitgrad.tracer import TraceError, Unsupported, asarray, dispatch, implements, stands_in_for
from jitgrad.tracer.containers import map_nested
from jitgrad.tracer.stand_in import ArrayStandIn

_ALONG_AXES = ("sum", "prod", "mean", "var", "std", "min", "max")
_SAME_ON_ARRAYS = ("copy", "conj", "conjugate", "astype", "reshape", "transpose")


def _kept(value: Any) -> Any:
    """A result, as a matrix unless it is a number."""
    return Matrix(np.atleast_2d(value)) if np.ndim(value) else value


def _array(value: Any) -> Any:
    return value.A if type(value) is Matrix else value


class Matrix(ArrayStandIn, np.lib.mixins.NDArrayOperatorsMixin):
    keeps_class = True  # a result that became a plain array would change the meaning of `*`

    def __init__(self, array: Any) -> None:
        if array.ndim != 2:
            raise ValueError("a matrix cannot have more than two axes")
        self.A, self.shape, self.dtype, self.ndim, self.size = array, array.shape, array.dtype, 2, array.size

    def original_class(self) -> type:
        return np.matrix

    def traced_array(self) -> Any:
        return self.A

    def holding(self, values: Any) -> Matrix:
        return Matrix(values)

    def rebuild(self) -> tuple[Any, tuple[Any, ...]]:
        return np.asmatrix, (self.A,)

    def ufunc_call(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or ufunc.nout != 1:
            raise _untraced(f"{ufunc.__name__}.{method}")
        if "out" in options:
            ufunc(*map(_array, inputs), **options | {"out": tuple(map(_array, options["out"]))})
            return options["out"][0]
        return _kept(ufunc(*map(_array, inputs), **options))

    def function_call(self, function: Any, args: Any, kwargs: Any) -> Any:
        name = function.__name__
        if name in _ALONG_AXES and args[0] is self:
            return getattr(self, name)(*args[1:], **kwargs)
        if function not in _KEEP_MATRICES and function not in _GIVE_PLAIN_RESULTS:
            raise _untraced(name)
        result = dispatch.call(function, *map_nested(_array, args), **kwargs)
        return _kept(result) if function in _KEEP_MATRICES else result

    def __getattr__(self, name: str) -> Any:
        if name in _ATTRIBUTES:
            return _ATTRIBUTES[name](self.A)
        if name in _ALONG_AXES:
            fold = getattr(self.A, name)
            return lambda axis=None, **options: _kept(fold(axis, keepdims=axis is not None, **options))
        if name in _SAME_ON_ARRAYS:
            return lambda *args, **options: _kept(getattr(self.A, name)(*args, **options))
        if name in ("flatten", "ravel"):
            return lambda: _kept(getattr(self.A, name)())
        if name in ("item", "tolist"):
            return getattr(self.A, name)
        if name.startswith("_") or not hasattr(np.matrix, name):
            raise AttributeError(name)
        raise _untraced(name)

    def __mul__(self, other: Any) -> Any:
        if hasattr(other, "nnz"):
            return other.__rmatmul__(self)
        return Matrix(np.dot(self.A, np.atleast_2d(asarray(other)) if asarray(other).ndim else other))

    def __rmul__(self, other: Any) -> Any:
        return _kept(np.dot(other, self.A))

    def __imul__(self, other: Any) -> Any:
        self.A[...] = (self * other).A
        return self

    def __pow__(self, exponent: Any) -> Any:
        return Matrix(np.linalg.matrix_power(self.A, exponent))

    def __ipow__(self, exponent: Any) -> Any:
        self.A[...] = (self**exponent).A
        return self

    def __rpow__(self, base: Any) -> Any:
        return NotImplemented

    def __len__(self) -> int:
        return len(self.A)

    def __bool__(self) -> bool:
        return bool(self.A)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return _array(value) in self.A

    def __getitem__(self, key: Any) -> Any:
        part = self.A[_array(key)]
        second = key[1] if type(key) is tuple and len(key) > 1 else None
        is_column = isinstance(second, int) or getattr(second, "ndim", None) == 0
        return Matrix(part[:, None]) if part.ndim == 1 and is_column else _kept(part)

    def __setitem__(self, key: Any, values: Any) -> None:
        self.A[_array(key)] = _array(values)


def _untraced(name: str) -> TraceError:
    return TraceError(f"`{name}` of an np.matrix cannot be traced. Convert it with np.asarray first")


_ATTRIBUTES: dict[str, Any] = {
    "A1": lambda a: a.ravel(),
    "T": lambda a: Matrix(a.T),
    "H": lambda a: Matrix(a.conj().T),
    "I": lambda a: Matrix(np.linalg.inv(a) if a.shape[0] == a.shape[1] else np.linalg.pinv(a)),
    "real": lambda a: Matrix(a.real),
    "imag": lambda a: Matrix(a.imag),
}
_KEEP_MATRICES = (
    np.linalg.inv,
    np.linalg.solve,
    np.linalg.cholesky,
    np.dot,
    np.kron,
    np.block,
    np.concatenate,
    np.transpose,
    np.vstack,
    np.hstack,
)
_GIVE_PLAIN_RESULTS = (
    np.linalg.det,
    np.linalg.slogdet,
    np.linalg.eigvalsh,
    np.linalg.norm,
    np.diag,
    np.trace,
    np.shape,
    np.ndim,
    np.ravel,
)


@implements(np.matrix)
def matrix(data: Any, dtype: Any = None, copy: bool = True) -> Matrix:
    if isinstance(data, str):
        raise Unsupported("a matrix in a string is not supported")
    array: Any = np.atleast_2d(asarray(data, dtype))
    return Matrix(array.copy() if copy else array)


@implements(np.asmatrix)
def asmatrix(data: Any, dtype: Any = None) -> Matrix:
    return matrix(data, dtype, copy=False)


@stands_in_for(np.matrix)
def _read(original: Any, read: Any) -> Matrix:
    return Matrix(read("A"))
