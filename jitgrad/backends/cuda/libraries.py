"""Steps that call cuBLAS and cuSOLVER directly, which skips CuPy's copies and its TF32 setting.

Both libraries take matrices by columns. CuPy's bindings queue each call on the current stream.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from jitgrad.backends.cuda.device import require_cupy
from jitgrad.backends.cuda.kernel_step import Action, Addresses
from jitgrad.backends.matrices import batch_axes, transposed
from jitgrad.schedule.memory import Array

LARGEST_INT = 2**31 - 1

_AS_IT_IS, _TRANSPOSED = 0, 1
_LOWER, _UPPER = 0, 1
_LEFT, _RIGHT = 0, 1
_NON_UNIT = 0

# They are passed by address, and read before the call returns.
_FACTORS = {np.dtype(kind): np.array([0, 1, -1], kind) for kind in (np.float32, np.float64)}


def _leading_dimension(x: Array) -> int | None:
    """The distance between columns, if they are dense and apart."""
    (rows, columns), (down, across) = x.shape[-2:], x.strides[-2:]
    leading = across if columns > 1 else rows
    return leading if (down == 1 or rows == 1) and rows <= leading <= LARGEST_INT else None


def is_readable(x: Array) -> bool:
    """Whether the libraries can take each matrix where it lies."""
    return bool(_leading_dimension(x) or _leading_dimension(transposed(x)))


def _operand(x: Array) -> tuple[int, int | None]:
    leading = _leading_dimension(x)
    return (_AS_IT_IS, leading) if leading else (_TRANSPOSED, _leading_dimension(transposed(x)))


def _factor(value: int, like: Array) -> int:
    return int(_FACTORS[like.dtype][value:].ctypes.data)


def _function(library: str, name: str, like: Array) -> tuple[Callable[..., Any], int]:
    cuda = require_cupy().cuda
    function = getattr(getattr(cuda, library), ("s" if like.dtype == np.float32 else "d") + name)
    return function, getattr(cuda.Device(), f"{library}_handle")


def _call(library: str, name: str, like: Array, *arguments: Any) -> Action:
    """Each `Array` among the arguments stands for its address."""
    function, handle = _function(library, name, like)
    values = list(arguments)
    arrays = [(i, x.storage, x.byte_offset) for i, x in enumerate(arguments) if isinstance(x, Array)]

    def step(addresses: Addresses) -> None:
        for position, storage, offset in arrays:
            values[position] = addresses[storage] + offset
        function(handle, *values)

    return step


def gemm(c: Array, a: Array, b: Array, scale: int, adds: bool) -> Action:
    """For stacks whose batch is at most one axis. `c` has dense rows, so it is `b.T @ a.T` by columns."""
    (b_form, b_leading), (a_form, a_leading) = _operand(transposed(b)), _operand(transposed(a))
    head = b_form, a_form, c.shape[-1], c.shape[-2], a.shape[-1], _factor(scale, c)
    result = _factor(adds, c), c, _leading_dimension(transposed(c))
    if not (axes := batch_axes([c, a, b])):
        return _call("cublas", "gemm", c, *head, b, b_leading, a, a_leading, *result)
    ((count, c_step, a_step, b_step),) = axes
    operands = b, b_leading, b_step, a, a_leading, a_step
    return _call("cublas", "gemmStridedBatched", c, *head, *operands, *result, c_step, count)


def trsm(x: Array, triangle: Array, lower: bool) -> Action:
    side = _LEFT
    if not _leading_dimension(x):
        side, x, triangle, lower = _RIGHT, transposed(x), transposed(triangle), not lower
    form, leading = _operand(triangle)
    head = side, _LOWER if lower == (form == _AS_IT_IS) else _UPPER, form, _NON_UNIT, *x.shape[-2:]
    return _call("cublas", "trsm", x, *head, _factor(1, x), triangle, leading, x, _leading_dimension(x))


def work_size(name: str, a: Array) -> int:
    """The elements of scratch that "potrf" or "getrf" needs."""
    function, handle = _function("cusolver", f"{name}_bufferSize", a)
    size = a.shape[-1]
    return int(function(handle, _LOWER if name == "potrf" else size, size, 0, size))


def potrf(upper: Array, work: Array, info: Array) -> Action:
    size = upper.shape[-1]
    return _call("cusolver", "potrf", upper, _LOWER, size, upper, size, work, work.shape[0], info)


def getrf(factors: Array, pivots: Array, work: Array, info: Array) -> Action:
    """Its pivots count from one."""
    size = factors.shape[-1]
    return _call("cusolver", "getrf", factors, size, size, factors, size, work, pivots, info)


def getrs(sides: Array, factors: Array, pivots: Array, info: Array, transposes: bool) -> Action:
    """Solves in place for each row of `sides`."""
    form, (count, size) = _TRANSPOSED if transposes else _AS_IT_IS, sides.shape[-2:]
    return _call("cusolver", "getrs", sides, form, size, count, factors, size, pivots, sides, size, info)
