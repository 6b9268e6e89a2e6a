"""Comparisons and assignments in which NumPy and Python do not just cast an integer."""

from __future__ import annotations

import numpy as np

from jitgrad.ir.arithmetic import cast, equal, not_equal, select, trunc
from jitgrad.ir.node import INDEX, DType, Node
from jitgrad.ir.views import full
from jitgrad.tracer.trace import check


def ordering(a: Node, b: Node) -> Node:
    """Negative, zero, positive or NaN as `a` is below, at, above or not comparable to `b`.

    One is an int64, and the other a uint64 or a float64, so that no dtype holds both.
    """
    if a.dtype != INDEX:
        return -ordering(b, a)
    rough = cast(a, float) - cast(b, float)
    exact = cast(a - cast(b, INDEX), float)  # it cannot wrap around where the rounded numbers are equal
    return select(b >= 2**63, full((), -1, rough.dtype), select(equal(rough, 0), exact, rough))


def check_fits(number: Node, dtype: DType) -> None:
    """Raise as NumPy does when it stores one real number, by way of `int`, in an array of integers."""
    if dtype.kind not in "iu" or np.can_cast(number.dtype, dtype):
        return
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    if number.dtype.kind == "f":
        check(not_equal(number, number), lambda _: ValueError("cannot convert float NaN to integer"))
        whole = trunc(cast(number, float))
        outside = (whole < low) | (whole >= high + 1)
    else:
        own = np.iinfo(number.dtype)
        outside = (number < max(low, own.min)) | (number > min(high, own.max))
    check(outside, lambda _: OverflowError(f"the number is out of bounds for {dtype}"))
