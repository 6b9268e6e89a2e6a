"""Steps that call cuBLAS and cuSOLVER directly, which skips CuPy's copies and its TF32 setting.

Both libraries take matrices by columns. CuPy's bindings of cuBLAS refuse to be captured into a graph, so
it is called through nvmath's, which CuPy requires.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jitgrad.backends.cuda.device import require_cupy
from jitgrad.backends.cuda.work import STREAM, Action, Addresses, Needs, Work
from jitgrad.backends.matrices import batch_axes, transposed
from jitgrad.schedule.memory import Array
from jitgrad.support.threads import imported

LARGEST_INT = 2**31 - 1

_AS_IT_IS, _TRANSPOSED = 0, 1
_LOWER, _UPPER = 0, 1
_LEFT, _RIGHT = 0, 1
_NON_UNIT = 0
_LEAST_WORKSPACE, _MOST_WORKSPACE = 128 << 10, 32 << 20  # the most is what NVIDIA advises for an H100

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


def _named(name: str, like: Array) -> str:
    return ("s" if like.dtype == np.float32 else "d") + name


def _bound(function: Callable[..., Any], *arguments: Any) -> Action:
    """Each `Array` among the arguments stands for its address."""
    values = list(arguments)
    arrays = [(i, x.storage, x.byte_offset) for i, x in enumerate(arguments) if isinstance(x, Array)]

    def step(addresses: Addresses) -> None:
        for position, storage, offset in arrays:
            values[position] = addresses[storage] + offset
        function(*values)

    return step


def _blas(name: str, like: Array, workspace: Array, *arguments: Any) -> Work:
    """With a workspace of ours, a call allocates nothing in a graph, and has the same bits there."""
    cublas, handle = imported("nvmath.bindings.cublas"), require_cupy().cuda.Device().cublas_handle
    lend = _bound(cublas.set_workspace, handle, workspace, workspace.shape[0])
    call = _bound(getattr(cublas, _named(name, like)), handle, *arguments)

    def step(addresses: Addresses) -> None:
        cublas.set_stream(handle, addresses[STREAM])
        try:
            lend(addresses)
            call(addresses)
        finally:
            cublas.set_stream(handle, addresses[STREAM])  # which takes the workspace back

    return Work(step)


def _solver(name: str, like: Array) -> Callable[..., Any]:
    cuda = require_cupy().cuda
    return functools.partial(getattr(cuda.cusolver, _named(name, like)), cuda.Device().cusolver_handle)


def _lapack(name: str, like: Array, *arguments: Any) -> Work:
    return Work(_bound(_solver(name, like), *arguments), Needs.OWN_LAUNCH)


def workspace_bytes(result: Array, depth: int) -> int:
    """For cuBLAS, which may split the inner axis and keep a partial result for each part."""
    return min(_LEAST_WORKSPACE + math.prod(result.shape) * depth // 8, _MOST_WORKSPACE)


def gemm(c: Array, a: Array, b: Array, scale: int, adds: bool, workspace: Array) -> Work:
    """For stacks whose batch is at most one axis. `c` has dense rows, so it is `b.T @ a.T` by columns."""
    (b_form, b_leading), (a_form, a_leading) = _operand(transposed(b)), _operand(transposed(a))
    head = b_form, a_form, c.shape[-1], c.shape[-2], a.shape[-1], _factor(scale, c)
    result = _factor(adds, c), c, _leading_dimension(transposed(c))
    if not (axes := batch_axes([c, a, b])):
        return _blas("gemm", c, workspace, *head, b, b_leading, a, a_leading, *result)
    ((count, c_step, a_step, b_step),) = axes
    operands = b, b_leading, b_step, a, a_leading, a_step
    return _blas("gemm_strided_batched", c, workspace, *head, *operands, *result, c_step, count)


def trsm(x: Array, triangle: Array, lower: bool, workspace: Array) -> Work:
    side = _LEFT
    if not _leading_dimension(x):
        side, x, triangle, lower = _RIGHT, transposed(x), transposed(triangle), not lower
    form, leading = _operand(triangle)
    head = side, _LOWER if lower == (form == _AS_IT_IS) else _UPPER, form, _NON_UNIT, *x.shape[-2:]
    return _blas("trsm", x, workspace, *head, _factor(1, x), triangle, leading, x, _leading_dimension(x))


def work_size(name: str, a: Array) -> int:
    """The elements of scratch that "potrf" or "getrf" needs."""
    size = a.shape[-1]
    return int(_solver(f"{name}_bufferSize", a)(_LOWER if name == "potrf" else size, size, 0, size))


def potrf(upper: Array, work: Array, info: Array) -> Work:
    size = upper.shape[-1]
    return _lapack("potrf", upper, _LOWER, size, upper, size, work, work.shape[0], info)


def getrf(factors: Array, pivots: Array, work: Array, info: Array) -> Work:
    """Its pivots count from one."""
    size = factors.shape[-1]
    return _lapack("getrf", factors, size, size, factors, size, work, pivots, info)


def getrs(sides: Array, factors: Array, pivots: Array, info: Array, transposes: bool) -> Work:
    """Solves in place for each row of `sides`."""
    form, (count, size) = _TRANSPOSED if transposes else _AS_IT_IS, sides.shape[-2:]
    return _lapack("getrs", sides, form, size, count, factors, size, pivots, sides, size, info)
