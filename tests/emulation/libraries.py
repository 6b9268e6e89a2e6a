"""The stand-in's `nvmath.bindings.cublas` and `cupy.cuda.cusolver`: the calls that jitgrad makes, by SciPy.

Matrices are addresses of columns, as in the real libraries, and each call checks its leading dimensions.
"""

import ctypes
import functools
from types import SimpleNamespace

import numpy as np

from .streams import current, enqueue, get_current_stream, refuse_in_capture

CUBLAS_HANDLE, CUSOLVER_HANDLE, WORK = 101, 102, 7


def _matrix(dtype, address, rows, columns, leading, transposed=0):
    """`rows` and `columns` are those after transposing."""
    if transposed:
        return _matrix(dtype, address, columns, rows, leading).T
    assert 0 < rows <= leading < 2**31 and columns > 0, "an invalid leading dimension"
    size = np.dtype(dtype).itemsize
    memory = (ctypes.c_char * (size * ((columns - 1) * leading + rows))).from_address(address)
    return np.ndarray((rows, columns), dtype, memory, strides=(size, size * leading))


def _vector(dtype, address, length=1):
    return _matrix(dtype, address, length, 1, length)[:, 0]


def _lapack(name, dtype):
    from scipy.linalg import get_lapack_funcs

    return get_lapack_funcs(name, dtype=dtype)


def gemm(dtype, transa, transb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc):
    result, (alpha,), (beta,) = _matrix(dtype, c, m, n, ldc), _vector(dtype, alpha), _vector(dtype, beta)
    product = alpha * (_matrix(dtype, a, m, k, lda, transa) @ _matrix(dtype, b, k, n, ldb, transb))
    result[...] = product + beta * result if beta else product


def gemm_strided_batched(dtype, ta, tb, m, n, k, alpha, a, lda, sa, b, ldb, sb, beta, c, ldc, sc, count):
    assert min(sa, sb) >= 0 and sc >= m * n
    for i in range(0, count * np.dtype(dtype).itemsize, np.dtype(dtype).itemsize):
        gemm(dtype, ta, tb, m, n, k, alpha, a + i * sa, lda, b + i * sb, ldb, beta, c + i * sc, ldc)


def trsm(dtype, side, uplo, trans, diag, m, n, alpha, a, lda, b, ldb):
    from scipy.linalg import get_blas_funcs

    x, size = _matrix(dtype, b, m, n, ldb), n if side else m
    operands = _vector(dtype, alpha)[0], _matrix(dtype, a, size, size, lda), x
    x[...] = get_blas_funcs("trsm", dtype=dtype)(
        *operands, side=side, lower=not uplo, trans_a=trans, diag=diag
    )


def potrf(dtype, uplo, n, a, lda, work, lwork, info):
    matrix, _vector(dtype, work, lwork)[:] = _matrix(dtype, a, n, n, lda), np.nan
    matrix[...], _vector(np.int32, info)[0] = _lapack("potrf", dtype)(matrix, lower=not uplo, clean=False)


def getrf(dtype, m, n, a, lda, work, ipiv, info):
    """The real one, too, can give finite factors for a matrix with a NaN."""
    matrix, _vector(dtype, work, WORK)[:] = _matrix(dtype, a, m, n, lda), np.nan
    matrix[...], pivots, _vector(np.int32, info)[0] = _lapack("getrf", dtype)(
        np.where(np.isnan(matrix), 0, matrix)
    )
    _vector(np.int32, ipiv, n)[:] = pivots + 1


def getrs(dtype, trans, n, nrhs, a, lda, ipiv, b, ldb, info):
    x, factors = (
        _matrix(dtype, b, n, nrhs, ldb),
        (_matrix(dtype, a, n, n, lda), _vector(np.int32, ipiv, n) - 1),
    )
    x[...], _vector(np.int32, info)[0] = _lapack("getrs", dtype)(*factors, x, trans=trans)


def potrf_bufferSize(dtype, uplo, n, a, lda):
    return WORK


def getrf_bufferSize(dtype, m, n, a, lda):
    return WORK


def _queued(function, dtype, stream, arguments):
    assert all(isinstance(x, int) for x in arguments)
    quietly = np.errstate(all="ignore")(function)
    enqueue(stream, lambda: current.is_dry or quietly(dtype, *arguments))


def set_stream(handle, stream):
    current.blas_stream, current.blas_workspace = stream, None


def set_workspace(handle, address, size):
    assert size >= 16 << 10, "cuBLAS may fail with so small a workspace"
    current.blas_workspace = address, size


def _blas(function, dtype, handle, *arguments):
    """It spoils its workspace, and would allocate one for each graph if it had none."""
    assert handle == CUBLAS_HANDLE
    if (workspace := current.blas_workspace) is None:
        refuse_in_capture("cuBLAS without a workspace")

    def spoiling(*arguments):
        if workspace:
            _vector(np.uint8, *workspace)[:] = 0xFB
        function(*arguments)

    _queued(spoiling, dtype, current.blas_stream, arguments)


def _solver(function, dtype, handle, *arguments):
    assert handle == CUSOLVER_HANDLE
    refuse_in_capture("cuSOLVER")
    if function.__name__.endswith("bufferSize"):
        return function(dtype, *arguments)
    return _queued(function, dtype, get_current_stream().ptr, arguments)


def _typed(call, *functions):
    kinds = {"s": np.float32, "d": np.float64}.items()
    return {
        letter + f.__name__: functools.partial(call, f, dtype) for f in functions for letter, dtype in kinds
    }


CUBLAS = {"set_stream": set_stream, "set_workspace": set_workspace} | _typed(
    _blas, gemm, gemm_strided_batched, trsm
)
cusolver = SimpleNamespace(**_typed(_solver, potrf, getrf, getrs, potrf_bufferSize, getrf_bufferSize))
