"""Turns the arrays that a program returns into a sparse matrix of SciPy's, or of CuPy's on a GPU."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from jitgrad.ir.routines.host import on_host
from jitgrad.support.threads import imported

_ON_A_GPU = ("csr", "csc", "coo", "dia")


class Assembler:
    """Takes `(data, indices, indptr)` for a compressed format, and `(data, row, col)` for any other."""

    def __init__(self, format: str, is_array: bool, shape: tuple[int, int]) -> None:
        self._format, self._kind, self._shape = format, "array" if is_array else "matrix", shape
        self._is_compressed = format in ("csr", "csc")
        self._name = format if self._is_compressed else "coo"
        self._class = getattr(sparse, f"{self._name}_{self._kind}")
        self._blank = vars(self._class(shape))

    def __call__(self, data: NDArray[Any], first: NDArray[np.int32], second: NDArray[np.int32]) -> Any:
        if type(data) is not np.ndarray:
            return self._from_gpu(data, first, second)
        if not self._is_compressed:
            return self._class((data, (first, second)), self._shape).asformat(self._format)
        # The constructor's checks would take longer than many a Jacobian does.
        matrix = object.__new__(self._class)
        vars(matrix).update(self._blank, data=data, indices=first, indptr=second)
        return matrix

    def _from_gpu(self, *arrays: NDArray[Any]) -> Any:
        if self._format not in _ON_A_GPU:
            return self(*map(on_host, arrays))
        module = imported("cupyx.scipy.sparse")
        build = getattr(module, f"{self._name}_{self._kind}", None) or getattr(module, f"{self._name}_matrix")
        given = arrays if self._is_compressed else (arrays[0], arrays[1:])
        return build(given, shape=self._shape).asformat(self._format)
