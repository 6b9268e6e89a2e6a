"""`np.polynomial`: the power, Chebyshev, Legendre, Laguerre and Hermite series.

A family is its three-term recurrence. Operations that are linear in the coefficients take their matrix
from NumPy.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev, hermite, hermite_e, laguerre, legendre, polynomial, polyutils

from jitgrad.libraries.numpy.common import as_inexact, fail_if, filled
from jitgrad.libraries.numpy.degrees import LAST, changed, cut, shortened, whole
from jitgrad.libraries.numpy.linalg import eigenpairs
from jitgrad.tracer import asarray, concrete, from_source, implements
from jitgrad.tracer.trace import current_trace


def coefficients(c: Any) -> Any:
    c = np.atleast_1d(as_inexact(c))
    if c.ndim != 1 or not c.size:
        raise ValueError(f"the coefficients must be a non-empty vector, but have shape {c.shape}")
    return c


def _shortening(function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    found = function(*map(whole, args), **options)
    return tuple(shortened(x, LAST) for x in found) if isinstance(found, tuple) else shortened(found, LAST)


def _double(c: Any) -> Any:
    c = asarray(c)
    return asarray(c, np.promote_types(c.dtype, float))


def _extended(c: Any, length: int) -> Any:
    return np.pad(c, [(0, length - len(c)), *[(0, 0)] * (c.ndim - 1)])


def _linear(function: Callable[[Any], Any], c: Any) -> Any:
    """What a plain function that is linear in a vector gives along the first axis of `c`."""
    images = [function(unit) for unit in np.eye(len(c))]
    matrix = np.stack([_extended(image, max(map(len, images))) for image in images], 1)
    terms = matrix.astype(c.real.dtype)[(..., *[None] * (c.ndim - 1))]
    return (terms * c).sum(1, where=terms != 0)


def _count(value: Any, name: str) -> int:
    if (count := operator.index(value)) < 0:
        raise ValueError(f"{name} must be non-negative")
    return count


@dataclass(frozen=True)
class Family:
    """`P[k + 1] = (a * x + b) * P[k] - c * P[k - 1]`, where `(a, b, c) = recurrence(k)` and `P[0] = 1`.

    A method is the traced version of the function `prefix + name`, if `module` has one.
    """

    module: ModuleType
    prefix: str
    recurrence: Callable[[int], tuple[float, float, float]]

    def plain(self, name: str) -> Any:
        return getattr(self.module, self.prefix + name)

    def traced(self, name: str) -> Any:
        """A method as its users get it. Among themselves, the methods rely on lengths that are fixed."""
        is_arithmetic = name in ("add", "sub", "mul", "mulx", "div", "pow", "line")
        return functools.partial(_shortening, getattr(self, name)) if is_arithmetic else getattr(self, name)

    def clenshaw(self, c: Sequence[Any], times_x: Callable[[Any], Any]) -> Any:
        total, previous = c[-1], None
        for k in reversed(range(len(c) - 1)):
            (a, b, _), (_, _, back) = self.recurrence(k), self.recurrence(k + 1)
            step = c[k] + a * times_x(total)
            step = step + b * total if b else step
            if back and previous is not None:
                step = step - back * previous
            total, previous = step, total
        return total

    def val(self, x: Any, c: Any, tensor: bool = True) -> Any:
        return current_trace().frontend.call_tested_source(self.plain("val"), (x, whole(c), tensor), {})

    def line(self, off: Any, scl: Any) -> Any:
        a, b, _ = self.recurrence(0)
        return asarray([off - b / a * scl if b else off, scl / a])

    def add(self, c1: Any, c2: Any) -> Any:
        c1, c2 = coefficients(c1), coefficients(c2)
        length = max(len(c1), len(c2))
        return _extended(c1, length) + _extended(c2, length)

    def sub(self, c1: Any, c2: Any) -> Any:
        return self.add(c1, -coefficients(c2))

    def mulx(self, c: Any) -> Any:
        return _linear(self.plain("mulx"), coefficients(c))

    def mul(self, c1: Any, c2: Any) -> Any:
        short, long = sorted(map(coefficients, (c1, c2)), key=len)
        if self.module is polynomial:
            return np.convolve(short, long)
        padded = _extended(long, len(short) + len(long) - 1)
        return self.clenshaw([weight * padded for weight in short], lambda c: self.mulx(c)[:-1])

    def div(self, c1: Any, c2: Any) -> Any:
        rest, divisor = coefficients(c1), shortened(coefficients(c2), LAST)
        fail_if(divisor[-1] == 0, ZeroDivisionError, "polynomial division by zero")
        dtype = np.result_type(rest, divisor)
        if self.module not in (polynomial, chebyshev) and 1 < len(divisor) <= len(rest):
            rest = _double(rest)  # as in NumPy
        quotient = []
        for unit in np.eye(max(len(rest) - len(divisor) + 1, 0), dtype=rest.dtype)[::-1]:
            multiple = self.mul(np.trim_zeros(unit, "b"), divisor)
            quotient.append(rest[-1] / multiple[-1])
            rest = rest[:-1] - quotient[-1] * multiple[:-1]
        return asarray(quotient[::-1] or [0], dtype), _extended(rest, len(rest) or 1)

    def pow(self, c: Any, pow: Any, maxpower: Any = 16) -> Any:
        c = coefficients(c)
        if pow != int(pow) or pow < 0:
            raise ValueError("a series has only whole powers, from zero up")
        if maxpower is not None and pow > maxpower:
            raise ValueError("Power is too large")
        return functools.reduce(self.mul, [c] * int(pow), filled((1,), 1, c.dtype))

    def der(self, c: Any, m: Any = 1, scl: Any = 1, axis: Any = 0) -> Any:
        if whole(c) is not c:
            return changed(lambda c: self.der(c, m, scl, axis), c, LAST)
        c, m = np.moveaxis(np.atleast_1d(as_inexact(c)), axis, 0), _count(m, "The order of derivation")
        return np.moveaxis(_linear(lambda unit: self.plain("der")(unit, m), c) * scl**m, 0, axis)

    def int(self, c: Any, m: Any = 1, k: Any = (), lbnd: Any = 0, scl: Any = 1, axis: Any = 0) -> Any:
        length = len(c) if whole(c) is not c else None
        c, m = (
            np.moveaxis(np.atleast_1d(as_inexact(whole(c))), axis, 0),
            _count(m, "The order of integration"),
        )
        constants = list(k) if np.iterable(k) else [k]
        if len(constants) > m:
            raise ValueError("Too many integration constants")
        if asarray(lbnd).ndim or asarray(scl).ndim:
            raise ValueError("lbnd and scl must be scalars.")
        length = length or len(c)
        for constant in constants + [0] * (m - len(constants)):
            length += length > 1 or bool(np.any(c[0] * scl != 0))  # NumPy's integral of zero stays a constant
            c = _linear(self.plain("int"), c * scl)
            c[0] += constant - self.val(lbnd, c)
        c = c if length == len(c) else cut(c, length, LAST)
        return np.moveaxis(c, 0, axis) if c.ndim > 1 or axis not in (0, -1) else c

    def fromroots(self, roots: Any) -> Any:
        roots = _double(roots)
        c = filled((1,), 1, roots.dtype)
        for root in roots:
            c = self.sub(self.mulx(c), root * c)
        return c

    def roots(self, c: Any) -> Any:
        c = shortened(coefficients(c), LAST)
        if len(c) == 1:
            return c[:0]
        # Multiplying by `x`, modulo the series, has the roots as its eigenvalues.
        shift = _linear(self.plain("mulx"), asarray(np.eye(len(c) - 1), c.dtype))
        companion = shift[:-1] - np.outer(c[:-1] / c[-1], shift[-1])
        return np.sort(eigenpairs(companion, self.plain("roots")([0, 0, 1])).eigenvalues)


FAMILIES = [
    Family(polynomial, "poly", lambda k: (1, 0, 0)),
    Family(chebyshev, "cheb", lambda k: (2 if k else 1, 0, 1)),
    Family(legendre, "leg", lambda k: ((2 * k + 1) / (k + 1), 0, k / (k + 1))),
    Family(laguerre, "lag", lambda k: (-1 / (k + 1), (2 * k + 1) / (k + 1), k / (k + 1))),
    Family(hermite, "herm", lambda k: (2, 0, 2 * k)),
    Family(hermite_e, "herme", lambda k: (1, 0, k)),
]
POWERS = FAMILIES[0]
_BY_NUMPY = ("val2d", "val3d", "grid2d", "grid3d", "vander", "vander2d", "vander3d", "fit", "valfromroots")


def _converted(function: Callable[[Any], Any], c: Any) -> Any:
    def convert(c: Any) -> Any:
        return _linear(function, asarray(c, function(np.ones(len(c), c.dtype)).dtype))

    return changed(convert, shortened(coefficients(whole(c)), LAST), LAST)


@implements(polyutils.trimcoef)
def trimcoef(c: Any, tol: Any = 0) -> Any:
    if tol < 0:
        raise ValueError("tol cannot be negative")
    c = coefficients(whole(c))
    if tol == 0:
        return shortened(c.copy(), LAST)
    large = np.flatnonzero(concrete(abs(c) > tol))
    return c[: large[-1] + 1].copy() if large.size else np.zeros_like(c[:1])


for _family in FAMILIES:
    for _name in vars(Family):
        if hasattr(_family.module, _family.prefix + _name):
            implements(_family.plain(_name))(_family.traced(_name))
    from_source(_family.module, " ".join(_family.prefix + name for name in _BY_NUMPY))
    for _name in (f"{_family.prefix}2poly", f"poly2{_family.prefix}") if _family is not POWERS else ():
        _conversion = getattr(_family.module, _name)
        implements(_conversion)(functools.partial(_converted, _conversion))


from_source(polyutils, "mapdomain")
