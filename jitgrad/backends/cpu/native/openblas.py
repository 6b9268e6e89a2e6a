"""Lets kernels run on the threads of NumPy's OpenBLAS.

After a product, those threads spin for about 0.1 s without yielding, and leave no core to ours. So a program
that leaves products to OpenBLAS (complex or enormous ones) hands its kernels to them. That changes no setting
of OpenBLAS, and no result. The wheels of NumPy 2.5 no longer export the entry point; there, kernels between
such products lose the other cores.
"""

from __future__ import annotations

import ctypes
import math
from collections.abc import Iterable

from numpy._core import _multiarray_umath

from jitgrad.backends.cpu.llvm_types import POINTER
from jitgrad.backends.cpu.native.records import Layout
from jitgrad.ir.extents import typical
from jitgrad.schedule.plan import LibraryCall

# `void run(int count, void (*function)(void *), void *arguments, int stride)`, and an `int *`.
THREADS = Layout(run=POINTER, count=POINTER)

_PRODUCTS = ("matmul", "masked_matmul")
_THREADED_MULTIPLICATIONS = 1 << 19  # roughly where OpenBLAS starts to use its threads


def threads() -> list[int] | None:
    """A `THREADS`, if NumPy's BLAS is an OpenBLAS that lets others use its pool."""
    numpy = ctypes.CDLL(_multiarray_umath.__file__)  # a look-up here also searches what NumPy links to
    if not hasattr(numpy, "gotoblas_pthread") or not hasattr(numpy, "blas_cpu_number"):
        return None
    run, count = (
        ctypes.cast(x, ctypes.c_void_p).value or 0 for x in (numpy.gotoblas_pthread, numpy.blas_cpu_number)
    )
    return THREADS.pack(run=run, count=count)


def is_kept_busy(calls: Iterable[LibraryCall]) -> bool:
    return any(
        typical(math.prod(call.results[0].shape[-2:]) * call.operands[0].shape[-1])
        >= _THREADED_MULTIPLICATIONS
        for call in calls
        if call.invocation.routine.name in _PRODUCTS
    )
