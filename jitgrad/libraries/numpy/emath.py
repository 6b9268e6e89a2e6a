"""`np.emath`, whose results turn complex when any argument lies outside the real domain."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from jitgrad.tracer import asarray, implements


def _widened(x: Any, outside: Callable[[Any], Any] = lambda x: x < 0) -> Any:
    x = asarray(x)
    if x.dtype.kind == "c" or not np.any(outside(x)):
        return x
    return x.astype(np.complex64 if x.dtype.char in "fbBhH" else complex)


def _on_half_line(ufunc: np.ufunc) -> Callable[..., Any]:
    return lambda x: ufunc(_widened(x))


def _on_unit_interval(ufunc: np.ufunc) -> Callable[..., Any]:
    return lambda x: ufunc(_widened(x, lambda x: abs(x) > 1))


for _ufunc in (np.sqrt, np.log, np.log2, np.log10):
    implements(getattr(np.emath, _ufunc.__name__))(_on_half_line(_ufunc))
for _inverse in (np.arcsin, np.arccos, np.arctanh):
    implements(getattr(np.emath, _inverse.__name__))(_on_unit_interval(_inverse))


@implements(np.emath.logn)
def logn(n: Any, x: Any) -> Any:
    return np.log(_widened(x)) / np.log(_widened(n))


@implements(np.emath.power)
def power(x: Any, p: Any) -> Any:
    p = asarray(p)
    return _widened(x) ** (p * 1.0 if p.dtype.kind == "i" and np.any(p < 0) else p)
