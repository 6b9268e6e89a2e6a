"""Transformed functions for Numba's compiled code, and for C."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from jitgrad.support.threads import imported

if TYPE_CHECKING:
    from jitgrad.numba_bridge.function import NumbaFunction


def to_numba(f: Callable[..., object], *example_args: object) -> NumbaFunction:
    """`f` as a function that `@numba.njit` code calls with no Python in between.

    Later arguments must have the shapes and dtypes of the examples, which are arrays, numbers and tuples of
    them. What `f` captures is copied now, as Numba does with globals. `.ctypes` and `.address` are for C.
    """
    return imported("jitgrad.numba_bridge.function").NumbaFunction(f, example_args)  # Numba is slow to import
