"""Conversions between the forms of a linear system, and from continuous to discrete time."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from scipy import linalg, signal

from jitgrad.libraries.numpy.common import fail_if, filled
from jitgrad.libraries.numpy.degrees import FIRST, shortened, whole
from jitgrad.libraries.scipy.choices import chosen
from jitgrad.libraries.scipy.common import only_doubles, refuse_unless
from jitgrad.tracer import Unsupported, asarray, implements

_NEGLIGIBLE = 1e-14  # at the head of a numerator, as in SciPy
_MOST_STATES_BY_MINORS = 10


@implements(signal.normalize)
def normalize(b: Any, a: Any) -> tuple[Any, Any]:
    num, den = map(np.atleast_1d, only_doubles(whole(b), whole(a)))
    num = num[0] if num.shape[:-1] == (1,) else num
    refuse_unless(num.ndim == den.ndim == 1, "a transfer function with several outputs")
    num, den = whole(shortened(num, FIRST)), shortened(den, FIRST)  # a fixed zero goes before it is divided
    return shortened(num / den[0], FIRST, _NEGLIGIBLE), den / den[0]


def matrices(*parts: Any) -> tuple[Any, ...]:
    A, B, C, D = map(np.atleast_2d, only_doubles(*parts))
    if A.shape != (len(B), C.shape[1]) or len(A) != A.shape[1] or D.shape != (len(C), B.shape[1]):
        raise Unsupported("its matrices must have the shapes (n, n), (n, p), (q, n) and (q, p)")
    return A, B, C, D


@implements(signal.tf2ss)
def tf2ss(num: Any, den: Any) -> tuple[Any, ...]:
    num, den = normalize(num, den)
    order = len(den) - 1
    if len(num) > len(den):
        raise ValueError("a transfer function with more zeros than poles has no state space")
    refuse_unless(order, "a transfer function without poles")
    fail_if(np.isnan(den[0]), ValueError, "the first coefficient of the denominator must not be zero")
    num = whole(num) if len(whole(num)) <= len(den) else num
    num = np.pad(num, (len(den) - len(num), 0))
    A = np.concatenate([-den[None, 1:], np.eye(order - 1, order)])
    return A, asarray(np.eye(order, 1)), (num[1:] - num[0] * den[1:])[None], num[None, :1]


@implements(signal.tf2zpk)
def tf2zpk(b: Any, a: Any) -> tuple[Any, Any, Any]:
    num, den = normalize(b, a)
    return np.roots(num), np.roots(den), num[0]


def _schur_vectors(a: Any) -> list[Any]:
    return [linalg.schur(a)[1]]


def _characteristic(a: Any) -> Any:
    """`np.poly(a)` less its first coefficient. The eigenvalues of a chain of integrators have no slopes.

    So this expands by minors, in a fixed basis in which `a` is all but triangular and nothing cancels.
    """
    n = len(a)
    if n > _MOST_STATES_BY_MINORS:
        return np.poly(a)[1:].real
    (q,) = chosen(_schur_vectors, [a], [(a.shape, float)], (ValueError, "A must not contain infs or NaNs"))
    a, minors = q.T @ a @ q, filled((1, 1), 1, float)
    places: dict[tuple[int, ...], int] = {(): 0}
    for row in range(n):
        sets = list(itertools.combinations(range(n), row + 1))
        rest = minors[np.array([[places[s[:j] + s[j + 1 :]] for j in range(row + 1)] for s in sets])]
        rest, columns = rest * (-1.0) ** (row + np.arange(row + 1))[:, None], np.array(sets)
        raised, kept = ((rest * x[..., None]).sum(1) for x in (columns == row, a[row, columns]))
        minors = np.pad(raised, [(0, 0), (0, 1)]) - np.pad(kept, [(0, 0), (1, 0)])
        places = {s: place for place, s in enumerate(sets)}
    return minors[0, 1:]


@implements(signal.ss2tf)
def ss2tf(A: Any, B: Any, C: Any, D: Any, input: int = 0) -> tuple[Any, Any]:
    A, B, C, D = matrices(A, B, C, D)
    if input >= D.shape[1]:
        raise ValueError("`input` is beyond the system's last input")
    refuse_unless(len(A) and input >= 0, "a system without states, or a negative input,")
    den, direct = _characteristic(A), D[:, input, None]
    closed = np.stack([_characteristic(A - np.outer(B[:, input], row)) for row in C])
    return np.hstack([direct, closed + (direct - 1) * den]), np.append(1.0, den)


@implements(signal.bilinear)
def bilinear(b: Any, a: Any, fs: Any = 1.0) -> tuple[Any, Any]:
    num, den = normalize(b, a)
    order = max(len(num), len(den)) - 1
    num = whole(num) if len(whole(num)) <= order + 1 else num
    images = np.array([np.atleast_1d(np.poly([1] * k + [-1] * (order - k))) for k in range(order + 1)])
    return normalize(*((c[::-1] * (2.0 * fs) ** np.arange(len(c))) @ images[: len(c)] for c in (num, den)))
