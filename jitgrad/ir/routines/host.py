"""SciPy for routines: CuPy's twin of it on a GPU, and where that has none, a visit to the host."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jitgrad.support.threads import imported


def scipy_module(xp: Any, name: str) -> Any:
    """`scipy.<name>` for NumPy's arrays, and `cupyx.scipy.<name>` for CuPy's."""
    return imported(f"scipy.{name}" if xp is np else f"cupyx.scipy.{name}")


def on_host(array: Any) -> Any:
    return array.get() if hasattr(array, "__cuda_array_interface__") else array


def host_routine(compute: Callable[..., Sequence[Any]]) -> Callable[..., None]:
    """The `run` of a routine, from a function of NumPy arrays that returns its results."""

    @functools.wraps(compute)
    def run(xp: Any, out: Sequence[Any], *operands: Any, **options: Any) -> None:
        with np.errstate(all="ignore"):
            values = compute(*map(on_host, operands), **options)
        for result, value in zip(out, values, strict=True):
            result[...] = xp.asarray(value)

    return run
