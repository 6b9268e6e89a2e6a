"""The functions whose own source is traced, and the compiled helpers that NumPy's source leans on."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy._core._multiarray_umath import _array_converter  # type: ignore[import-not-found]

from jitgrad.tracer import Tracer, asarray, from_source, implements, result_type
from jitgrad.tracer.convert import is_weak
from jitgrad.tracer.registry import replaces
from jitgrad.tracer.stand_in import StandIn
from jitgrad.tracer.subclasses import Subclassed
from jitgrad.tracer.trace import callee

from_source(np, "angle iscomplex isreal real_if_close fix isposinf isneginf array_equiv astype require")
from_source(np, "logspace geomspace kaiser vander diagflat fromfunction")
from_source(np, "dstack row_stack delete insert take_along_axis fill_diagonal extract")
from_source(np, "ediff1d gradient apply_along_axis apply_over_axes ptp average cov histogram2d polyfit")
from_source(np, "kron cross einsum_path sort_complex union1d setdiff1d setxor1d")
from_source(np, "unwrap cumulative_sum cumulative_prod intersect1d")
from_source(np, "unique_values unique_counts unique_inverse unique_all")
from_source(np.emath, "sqrt log log2 log10 logn power arcsin arccos arctanh")
from_source(np.fft, "fftshift ifftshift")
from_source(np.linalg, "matmul vecdot tensordot outer cross trace multi_dot")
from_source(np.linalg, "matrix_rank matrix_norm tensorinv tensorsolve")
from_source(type(np.r_), "__getitem__")


@replaces(_array_converter)
class Converter(StandIn):
    """Makes arrays of a function's operands, and gives its result the subclass that one of them has."""

    def __init__(self, *operands: Any) -> None:
        self._operands, self._arrays = operands, [callee(np.asanyarray)(x) for x in operands]
        self.scalar_input = tuple(callee(np.isscalar)(x) for x in operands)

    def __getitem__(self, place: int) -> Any:
        return self._arrays[place]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._arrays)

    def as_arrays(self, subok: bool = True, pyscalars: str = "convert_if_no_array") -> tuple[Any, ...]:
        keeps_numbers = pyscalars == "preserve" or (pyscalars != "convert" and not all(self.scalar_input))
        arrays = self._arrays if subok else map(callee(np.asarray), self._arrays)
        return tuple(
            x if keeps_numbers and is_weak(x) else y for x, y in zip(self._operands, arrays, strict=True)
        )

    def result_type(self, extra_dtype: Any = None, ensure_inexact: bool = False) -> Any:
        extra = [] if extra_dtype is None else [np.empty(0, extra_dtype)]
        return result_type(*self._operands, *extra, *[1.0] * ensure_inexact)

    def wrap(self, array: Any, to_scalar: bool | None = None) -> Any:
        to_scalar = all(self.scalar_input) if to_scalar is None else to_scalar
        owner = next((x for x in self._arrays if type(x) is Subclassed), np.empty(0))
        return callee(callee(getattr)(owner, "__array_wrap__"))(array, None, to_scalar)


@implements(np.ndarray.__array_wrap__)
def wrap_like(model: Any, array: Any, context: Any = None, return_scalar: bool = False, /) -> Tracer:
    array = asarray(array)
    return array[()] if return_scalar and not array.ndim else array


@implements(np.ndarray.setflags)
def setflags(a: Tracer, write: bool | None = None) -> None:
    if write and a.buffer.serial < 0 and not a.writeable:
        raise ValueError("cannot set WRITEABLE flag to True of this array")
    a.writeable = a.writeable if write is None else bool(write)
