"""The `np.poly*` functions, whose coefficients start with the highest power."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from jitgrad.ir.arithmetic import stop_gradient
from jitgrad.libraries.numpy.common import apply, as_inexact, counting, filled, inexact
from jitgrad.libraries.numpy.degrees import FIRST, changed, cut, shortened, vanishes, whole
from jitgrad.libraries.numpy.linalg import eigenpairs
from jitgrad.libraries.numpy.series import POWERS
from jitgrad.tracer import Unsupported, asarray, dispatch, implements, stands_in_for
from jitgrad.tracer.stand_in import ArrayStandIn, Recipe

_NEGLIGIBLE = 1e-8  # in the remainder of `polydiv`, as in NumPy


def _vector(p: Any) -> Any:
    p = asarray(p)
    return p if p.ndim else p.reshaped((1,))


def _like(result: Any, *operands: Any) -> Any:
    """`result` as a polynomial object, if any of the operands is one."""
    return Poly1d(result) if any(isinstance(x, Poly1d | np.poly1d) for x in operands) else result


@implements(np.polyval, np.poly1d.__call__)
def polyval(p: Any, x: Any) -> Any:
    if isinstance(x, Poly1d | np.poly1d):
        x, total = Poly1d(x), Poly1d(filled((1,), False, bool))
    else:
        x = asarray(x)
        total = np.zeros_like(x)
    for k, coefficient in enumerate(whole(asarray(p))):
        total = (total * x if k else total) + coefficient
    return total


@implements(np.polyadd)
def polyadd(a1: Any, a2: Any) -> Any:
    shown = _vector(a1), _vector(a2)
    p, q = map(whole, shown)
    length = max(len(p), len(q))
    total = np.pad(p, (length - len(p), 0)) + np.pad(q, (length - len(q), 0))
    return _like(cut(total, max(map(len, shown)), FIRST), a1, a2)


@implements(np.polysub)
def polysub(a1: Any, a2: Any) -> Any:
    return _like(polyadd(_vector(a1), changed(operator.neg, _vector(a2), FIRST)), a1, a2)


@implements(np.polymul)
def polymul(a1: Any, a2: Any) -> Any:
    p, q = Poly1d(a1).coeffs, Poly1d(a2).coeffs
    return _like(cut(np.convolve(whole(p), whole(q)), len(p) + len(q) - 1, FIRST), a1, a2)


@implements(np.polydiv)
def polydiv(u: Any, v: Any) -> Any:
    dividend, divisor = _vector(u), _vector(v)
    if vanishes(divisor[0]):
        raise Unsupported("the highest coefficient of its divisor is zero")
    quotient, rest = (x[::-1] for x in POWERS.div(whole(dividend)[::-1], divisor[::-1]))
    quotient = cut(quotient, max(len(dividend) - len(divisor) + 1, 1), FIRST)
    return _like(quotient, u, v), _like(shortened(rest, FIRST, _NEGLIGIBLE), u, v)


@implements(np.polyder)
def polyder(p: Any, m: Any = 1) -> Any:
    if m < 0:
        raise ValueError("polyder takes no negative order: polyint integrates")
    c = _vector(p)
    for _ in range(m):
        c = changed(lambda c: c[:-1] * counting(len(c))[:0:-1], c, FIRST, least=0)
    return _like(c, p)


def _integral(constant: Any, c: Any) -> Any:
    return np.append(c / (len(c) - counting(len(c))), constant)


@implements(np.polyint)
def polyint(p: Any, m: Any = 1, k: Any = None) -> Any:
    if m < 0:
        raise ValueError("polyint takes no negative order: polyder differentiates")
    c, constants = _vector(p), _vector(0.0 if k is None else k)
    if 1 < len(constants) < m:
        raise ValueError("k is one constant of integration, or one for each integration")
    for step in range(m):
        c = changed(functools.partial(_integral, constants[step % len(constants)]), c, FIRST)
    return _like(c, p)


@implements(np.poly)
def poly(seq_of_zeros: Any) -> Any:
    given = _vector(seq_of_zeros)
    if given.ndim > 2 or (given.ndim == 2 and (len(given) != given.shape[1] or not given.size)):
        raise ValueError("poly takes a vector of roots, or a square matrix that is not empty")
    zeros = np.linalg.eigvals(given) if given.ndim == 2 else given
    if not zeros.size:
        return 1.0
    c = POWERS.fromroots(zeros)[::-1].astype(inexact(zeros.dtype))
    return c.real if c.dtype.kind == "c" and np.all(np.sort(zeros) == np.sort(zeros.conj())) else c


@implements(np.roots)
def roots(p: Any) -> Any:
    p = as_inexact(_vector(p))
    if p.ndim != 1:
        raise ValueError("the coefficients must be a vector")
    p = shortened(p, FIRST)
    if len(p) < 2:
        return filled((0,), 0, float)
    companion = np.vstack([-p[1:] / p[0], np.eye(len(p) - 2, len(p) - 1, dtype=p.dtype)])
    found: Any = eigenpairs(companion, np.roots([1, 0, -1])).eigenvalues
    if not vanishes(p[-1]):
        return found
    # NumPy divides a root at zero out and puts it last. The slopes are those of the nearest in `found`.
    rest = roots(apply(stop_gradient, p[:-1]))
    exact = np.append(rest, np.zeros(1, rest.dtype))
    nearest = found[abs(exact[:, None] - found).argmin(1)]
    nearest = nearest if exact.dtype.kind == "c" else nearest.real
    return exact + (nearest - apply(stop_gradient, nearest))


class Poly1d(ArrayStandIn):
    """What stands for `np.poly1d` in a trace."""

    # So that an array or a NumPy scalar leaves arithmetic to this class.
    __array_ufunc__ = None  # type: ignore[assignment]

    def __init__(self, c_or_r: Any, r: bool = False, variable: str | None = None) -> None:
        self.coeffs = _vector(poly(c_or_r) if r else c_or_r)
        self.variable = variable or "x"
        if self.coeffs.ndim > 1:
            raise ValueError("the coefficients of a poly1d must be a vector")
        if not self.coeffs.size:
            self.coeffs = filled((1,), 0, self.coeffs.dtype)
        self.coeffs = shortened(self.coeffs, FIRST)

    def original_class(self) -> type:
        return np.poly1d

    def traced_array(self) -> Any:
        return self.coeffs

    def rebuild(self) -> Recipe:
        return functools.partial(np.poly1d, variable=self.variable), (whole(self.coeffs),)

    def holding(self, values: Any) -> Poly1d:
        return Poly1d(values, variable=self.variable)

    def function_call(self, function: Any, args: Any, kwargs: Any) -> Any:
        return dispatch.call(function, *args, **kwargs)

    def __len__(self) -> int:
        return len(self.coeffs) - 1

    def __iter__(self) -> Any:
        return iter(self.coeffs)

    def __getitem__(self, power: Any) -> Any:
        c = whole(self.coeffs)
        return c[-1 - power] if 0 <= power < len(c) else c.dtype.type(0)

    def __setitem__(self, power: Any, value: Any) -> None:
        if power < 0:
            raise ValueError("a polynomial has no negative powers")
        c, length = whole(self.coeffs), max(len(self.coeffs), power + 1)
        if power >= len(c):
            c = np.pad(c, (power + 1 - len(c), 0))
        c[-1 - power] = value
        self.coeffs = cut(c, length, FIRST)

    def __eq__(self, other: Any) -> Any:
        if not isinstance(other, Poly1d | np.poly1d):
            return NotImplemented
        return bool(np.array_equal(self.coeffs, other.coeffs))

    def __neg__(self) -> Poly1d:
        return Poly1d(-whole(self.coeffs))

    def __pos__(self) -> Poly1d:
        return self

    def __rsub__(self, other: Any) -> Any:
        return polysub(other, self)

    def __truediv__(self, other: Any) -> Any:
        return Poly1d(whole(self.coeffs) / other) if not asarray(other).ndim else polydiv(self, other)

    def __rtruediv__(self, other: Any) -> Any:
        return Poly1d(other / self.coeffs) if not asarray(other).ndim else polydiv(other, self)

    def __pow__(self, power: Any) -> Poly1d:
        return Poly1d(POWERS.pow(whole(self.coeffs), power, None))

    __call__, deriv, integ = polyval, polyder, polyint
    __add__ = __radd__ = polyadd
    __mul__ = __rmul__ = polymul
    __sub__ = polysub
    c = coef = coefficients = property(traced_array)
    o = order = property(__len__)
    r = roots = property(roots)


implements(np.poly1d)(Poly1d)
stands_in_for(np.poly1d)(lambda original, read: Poly1d(read("coeffs"), variable=read("variable")))
