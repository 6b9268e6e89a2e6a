"""Dropping a polynomial's highest coefficients that are zero, without dropping their gradients.

NumPy's shorter array has no place for such a gradient. So it remembers the `whole` one, which the polynomial
functions go on with, and refuses to be read by any other.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

from jitgrad.tracer import TraceError, Tracer
from jitgrad.tracer.trace import current_trace

# Which end of a vector of coefficients has the highest power.
FIRST, LAST = 0, -1


@dataclass
class _Shortened:
    whole: Tracer

    def __call__(self) -> NoReturn:
        trace = current_trace()
        trace.refusal = TraceError(
            "cannot differentiate through a highest coefficient that is zero, which changes the polynomial's "
            "degree. Start it away from zero, leave it out, or multiply with np.convolve, which keeps it"
        )
        raise trace.refusal


def whole(c: Any) -> Any:
    """`c`, with any highest coefficients that it lost although they have a gradient."""
    is_shortened = type(c) is Tracer and type(c.buffer.invalid) is _Shortened and not c.lenses
    return c.buffer.invalid.whole if is_shortened else c


def cut(c: Any, length: int, end: int) -> Any:
    """The `length` lowest coefficients. The others must be zero, or negligible."""
    split = length if end == LAST else len(c) - length
    kept, lost = (c[:split], c[split:]) if end == LAST else (c[split:], c[:split])
    if not any(current_trace().carries_gradient(x.node) for x in lost):
        return kept
    kept = Tracer(kept.node)
    kept.buffer.invalid = _Shortened(c)
    return kept


def vanishes(coefficient: Any, tolerance: Any = 0) -> bool:
    return not current_trace().likely(~(abs(coefficient) <= tolerance).node)


def shortened(c: Any, end: int, tolerance: float = 0) -> Any:
    """`c` without its highest coefficients that are zero, but for the last that is left."""
    c = whole(c)
    length = len(c)
    while length > 1 and vanishes(c[length - 1 if end == LAST else -length], tolerance):
        length -= 1
    return c if length == len(c) else cut(c, length, end)


def changed(change: Callable[[Any], Any], c: Any, end: int, least: int = 1) -> Any:
    """`change(c)`, for a linear map that moves the degree by a fixed amount, as a derivative does."""
    result = change(whole(c))
    return result if whole(c) is c else cut(result, max(len(result) - len(whole(c)) + len(c), least), end)
