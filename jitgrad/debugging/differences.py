"""`check_grads`: derivatives against central differences, along random directions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jitgrad.derivatives.api import jvp, vjp
from jitgrad.frontend.trees import leaves_of, map_leaves, with_leaves
from jitgrad.ir.routines.host import on_host
from jitgrad.tracer.kinds import beside, is_cupy_array
from jitgrad.variable import Variable

_MODES = {"fwd": "forward", "rev": "reverse"}


def _host(leaf: Any) -> Any:
    return np.asarray(on_host(leaf.value if isinstance(leaf, Variable) else leaf))


def _placed_like(leaf: Any, values: Any) -> Any:
    if isinstance(leaf, Variable):
        return Variable(_placed_like(leaf.value, values), leaf.trainable)
    values = np.array(values, _host(leaf).dtype)
    if is_cupy_array(leaf):
        return beside(leaf, values)
    return values if isinstance(leaf, np.ndarray) else type(leaf)(values)


def _copied(tree: Any) -> Any:
    """The function may write to its arguments."""
    return map_leaves(lambda leaf: _placed_like(leaf, _host(leaf)), tree)


def _flat(tree: Any) -> Any:
    arrays = (x.ravel() for x in map(_host, leaves_of(tree)) if x.dtype.kind in "fc")
    return np.concatenate([np.zeros(0), *arrays])


@dataclass
class _Check:
    modes: Sequence[str]
    atol: float
    rtol: float
    eps: float
    rng: np.random.Generator

    def _direction(self, tree: Any) -> Any:
        def draw(leaf: Any) -> Any:
            x = _host(leaf)
            real, imaginary = self.rng.standard_normal((2, *x.shape))
            is_frozen = isinstance(leaf, Variable) and not leaf.trainable
            values = (real + 1j * imaginary if x.dtype.kind == "c" else real) * (not is_frozen)
            return _placed_like(leaf.value if isinstance(leaf, Variable) else leaf, values)

        return map_leaves(draw, tree)

    def _difference(self, f: Callable[..., Any], args: Any, direction: Any) -> Any:
        def at(step: float) -> Any:
            pairs = zip(leaves_of(args), leaves_of(direction), strict=True)
            moved = [_placed_like(x, _host(x) + step * _host(v)) for x, v in pairs]
            return _flat(f(*with_leaves(args, moved)))

        return (at(self.eps) - at(-self.eps)) / (2 * self.eps)

    def _compare(self, found: Any, expected: Any, subject: str, reference: str, scale: Any = 0) -> None:
        allowed = self.atol + self.rtol * np.maximum(np.abs(expected), scale)
        if (wrong := ~(np.abs(found - expected) <= allowed) & (found != expected)).any():
            index = np.argmax(wrong)
            raise AssertionError(
                f"{subject} is {np.ravel(found)[index]:.8g}, but {reference} {np.ravel(expected)[index]:.8g}"
                + (f", at element {index} of the flattened results" if np.size(found) > 1 else "")
            )

    def run(self, f: Callable[..., Any], args: tuple[Any, ...], order: int, taken: tuple[str, ...]) -> None:
        for mode in self.modes:
            tangents, names = self._direction(args), (_MODES[mode], *taken)
            subject = f"along a random direction, the derivative in {' over '.join(names)} mode"
            if mode == "fwd":
                value, tangent = jvp(f, _copied(args), tangents)
                derivative = functools.partial(_forward, f, tangents)
                found, expected, scale = _flat(tangent), self._difference(f, args, tangents), 0.0
            else:
                value, pullback = vjp(f, *_copied(args))
                cotangent = self._direction(value)
                derivative = functools.partial(_reverse, f, cotangent)
                terms = _flat(cotangent) * self._difference(f, args, tangents)
                found, expected = (_flat(pullback(cotangent)) @ _flat(tangents)).real, terms.sum().real
                scale = float(np.linalg.norm(terms))  # the size of the sum, but for a chance cancellation
            self._compare(_flat(value), _flat(f(*_copied(args))), "the traced value", "a plain call gives")
            self._compare(found, expected, subject, "finite differences give", scale)
            if order > 1:
                self.run(derivative, args, order - 1, names)


def _forward(f: Callable[..., Any], tangents: Any, *args: Any) -> Any:
    return jvp(f, args, tangents)[1]


def _reverse(f: Callable[..., Any], cotangent: Any, *args: Any) -> Any:
    return vjp(f, *args)[1](cotangent)


def check_grads(
    f: Callable[..., Any],
    args: Sequence[Any],
    order: int = 1,
    modes: Sequence[str] = ("fwd", "rev"),
    atol: float | None = None,
    rtol: float | None = None,
    eps: float | None = None,
) -> None:
    """Raise `AssertionError` unless the derivatives of `f`, up to `order`, match finite differences.

    All of `args` are varied, by `eps` times a random direction. The defaults suit their least precise dtype.
    """
    if not isinstance(args, tuple | list):
        raise TypeError("check_grads takes the arguments as a tuple, as in check_grads(f, (x,))")
    modes = (modes,) if isinstance(modes, str) else modes
    if order < 1 or not modes or set(modes) - _MODES.keys():
        raise ValueError('check_grads needs an order of 1 or more, and modes from "fwd" and "rev"')
    dtypes = [x.dtype for x in map(_host, leaves_of(tuple(args))) if x.dtype.kind in "fc"]
    step = float(max(np.finfo(dtype).eps for dtype in [*dtypes, float])) ** (1 / 3)
    atol, rtol = (2 * step if x is None else x for x in (atol, rtol))
    check = _Check(modes, atol, rtol, step if eps is None else eps, np.random.default_rng(0))
    check.run(f, tuple(args), order, ())
