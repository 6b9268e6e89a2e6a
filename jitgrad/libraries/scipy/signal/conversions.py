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
from jitgrad.libraries.scipy.linalg import functions
from jitgrad.tracer import Unsupported, asarray, implements

_NEGLIGIBLE = 1e-14  # at the head of a numerator, as in SciPy
_MOST_STATES_BY_MINORS = 10
_WEIGHTS_OF_NEXT_STATE = {"bilinear": 0.5, "tustin": 0.5, "euler": 0, "forward_diff": 0, "backward_diff": 1}


@implements(signal.normalize)
def normalize(b: Any, a: Any) -> tuple[Any, Any]:
    num, den = map(np.atleast_1d, only_doubles(whole(b), whole(a)))
    num = num[0] if num.shape[:-1] == (1,) else num
    refuse_unless(num.ndim == den.ndim == 1, "a transfer function with several outputs")
    num, den = whole(shortened(num, FIRST)), shortened(den, FIRST)  # a fixed zero goes before it is divided
    return shortened(num / den[0], FIRST, _NEGLIGIBLE), den / den[0]


def factors(z: Any, p: Any, k: Any) -> tuple[Any, Any, Any]:
    z, p, k = np.atleast_1d(asarray(z)), np.atleast_1d(asarray(p)), asarray(k)
    only_doubles(z.real, p.real, k)
    refuse_unless(z.ndim == p.ndim == k.size == 1, "a system with several outputs")
    return z, p, k[()]


def matrices(*parts: Any) -> tuple[Any, ...]:
    A, B, C, D = map(np.atleast_2d, only_doubles(*parts))
    if A.shape != (len(B), C.shape[1]) or len(A) != A.shape[1] or D.shape != (len(C), B.shape[1]):
        raise Unsupported("its matrices must have the shapes (n, n), (n, p), (q, n) and (q, p)")
    return A, B, C, D


def checked(parts: Any) -> tuple[Any, ...]:
    """The two, three or four parts of a system, as SciPy's classes hold them."""
    refuse_unless(len(parts) in (2, 3, 4), "a system that is not (num, den), (z, p, k) or (A, B, C, D)")
    if len(parts) == 2:
        return normalize(*parts)
    return factors(*parts) if len(parts) == 3 else matrices(*parts)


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


@implements(signal.zpk2tf)
def zpk2tf(z: Any, p: Any, k: Any) -> tuple[Any, Any]:
    z, p, k = factors(z, p, k)
    return k * np.atleast_1d(np.poly(z)), asarray(np.atleast_1d(np.poly(p)))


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


@implements(signal.ss2zpk)
def ss2zpk(A: Any, B: Any, C: Any, D: Any, input: int = 0) -> tuple[Any, Any, Any]:
    return tf2zpk(*ss2tf(A, B, C, D, input))


@implements(signal.zpk2ss)
def zpk2ss(z: Any, p: Any, k: Any) -> tuple[Any, ...]:
    return tf2ss(*zpk2tf(z, p, k))


def converted(parts: Any, count: int) -> tuple[Any, ...]:
    """The same system in the form that has `count` parts."""
    if len(parts) == count:
        return tuple(parts)
    if len(parts) != 2:
        parts = zpk2tf(*parts) if len(parts) == 3 else ss2tf(*parts)
    return tuple(parts) if count == 2 else tf2zpk(*parts) if count == 3 else tf2ss(*parts)


def one_step(A: Any, B: Any, dt: Any) -> list[Any]:
    """How the state after `dt` follows from the state, the input, and the input's rise over the step."""
    n, p = B.shape
    joint = filled((n + 2 * p, n + 2 * p), 0, float)
    joint[:n, :n], joint[:n, n : n + p], joint[n : n + p, n + p :] = A * dt, B * dt, np.eye(p)
    return np.split(functions.expm(joint)[:n], [n, n + p], axis=1)


def _sampled(A: Any, B: Any, C: Any, D: Any, dt: Any, method: str, alpha: Any) -> tuple[Any, ...]:
    if method in ("zoh", "foh", "impulse"):
        transition, held, rising = one_step(A, B, dt)
        if method == "zoh":
            return transition, held, C, D
        if method == "foh":
            return transition, held - rising + transition @ rising, C, D + C @ rising
        fail_if(~np.isclose(D, 0), ValueError, "method='impulse' needs a system whose D is zero")
        return transition, transition @ B * dt, C, C @ B * dt
    alpha = alpha if method == "gbt" else _WEIGHTS_OF_NEXT_STATE.get(method)
    if alpha is None:
        raise ValueError(f"method {method!r} is unknown, or needs alpha")
    fail_if((alpha < 0) | (alpha > 1), ValueError, "alpha must lie between 0 and 1")
    inverse = np.linalg.inv(np.eye(len(A)) - alpha * dt * A)
    drive = inverse @ B * dt
    return inverse @ (np.eye(len(A)) + (1 - alpha) * dt * A), drive, C @ inverse, D + alpha * C @ drive


def discretised(parts: Any, dt: Any, method: str, alpha: Any) -> tuple[Any, ...]:
    A, B, C, D = converted(checked(parts), 4)
    return converted(_sampled(A, B, C, D, dt, method, alpha), len(parts))


@implements(signal.bilinear)
def bilinear(b: Any, a: Any, fs: Any = 1.0) -> tuple[Any, Any]:
    num, den = normalize(b, a)
    order = max(len(num), len(den)) - 1
    num = whole(num) if len(whole(num)) <= order + 1 else num
    images = np.array([np.atleast_1d(np.poly([1] * k + [-1] * (order - k))) for k in range(order + 1)])
    return normalize(*((c[::-1] * (2.0 * fs) ** np.arange(len(c))) @ images[: len(c)] for c in (num, den)))
