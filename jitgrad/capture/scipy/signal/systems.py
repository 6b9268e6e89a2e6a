"""Linear systems in continuous time: their forms, and their responses at given times and frequencies."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from scipy import signal

from jitgrad.capture import Tracer, Unsupported, asarray, dispatch, implements
from jitgrad.capture.numpy.common import fail_if, filled
from jitgrad.capture.numpy.degrees import FIRST, shortened, whole
from jitgrad.capture.scipy.common import only_doubles, refuse_unless, untraced_member
from jitgrad.capture.scipy.linalg import functions
from jitgrad.capture.scipy.signal.responses import freqs
from jitgrad.ir.loops.builder import Loop

_NEGLIGIBLE = 1e-14  # at the head of a numerator, as in SciPy
_FORMS = {signal.TransferFunction: ("num", "den"), signal.StateSpace: ("A", "B", "C", "D")}


class System:
    """Stands in for a `TransferFunction` of two parts, or a `StateSpace` of four."""

    def __init__(self, *parts: Any) -> None:
        refuse_unless(len(parts) in (2, 4), "a system that is neither (num, den) nor (A, B, C, D)")
        if len(parts) == 2:
            num, den = map(np.atleast_1d, only_doubles(*map(whole, parts)))
            refuse_unless(num.ndim == den.ndim == 1, "a transfer function with several outputs")
            den = shortened(den, FIRST)
            self.parts = (shortened(num / den[0], FIRST, _NEGLIGIBLE), den / den[0])
        else:
            A, B, C, D = map(np.atleast_2d, only_doubles(*parts))
            if A.shape != (len(B), C.shape[1]) or len(A) != A.shape[1] or D.shape != (len(C), B.shape[1]):
                raise Unsupported("its matrices must have the shapes (n, n), (n, p), (q, n) and (q, p)")
            self.parts = (A, B, C, D)  # type: ignore[assignment]

    def __original_class__(self) -> type:
        return type(signal.lti(*[[1.0]] * len(self.parts)))

    def __plain_value__(self, user: str) -> Any:
        return signal.lti(*dispatch.plain_value(self.parts, user))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        names = next(names for names in _FORMS.values() if len(names) == len(self.parts))
        if name in names:
            return self.parts[names.index(name)]
        if name in _METHODS:
            return functools.partial(dispatch.call, _METHODS[name], self)
        return untraced_member(self, name, "a linear system")

    @property
    def matrices(self) -> tuple[Any, ...]:
        return tf2ss(*self.parts) if len(self.parts) == 2 else self.parts


def _system(system: Any) -> System:
    refuse_unless(isinstance(system, System | tuple | list), "a system object that SciPy made")
    return system if isinstance(system, System) else System(*system)


def _constructor(count: int | None) -> Any:
    def construct(*parts: Any) -> System:
        refuse_unless(count in (None, len(parts)), "a conversion between forms")
        return System(*parts)

    return construct


implements(signal.lti)(_constructor(None))
for _form, _names in _FORMS.items():
    implements(_form)(_constructor(len(_names)))


@implements(signal.tf2ss)
def tf2ss(num: Any, den: Any) -> tuple[Any, ...]:
    num, den = System(num, den).parts
    order = len(den) - 1
    if len(num) > len(den):
        raise ValueError("Improper transfer function. `num` is longer than `den`.")
    refuse_unless(order, "a transfer function without poles")
    fail_if(np.isnan(den[0]), ValueError, "the first coefficient of the denominator must not be zero")
    num = whole(num) if len(whole(num)) <= len(den) else num
    num = np.pad(num, (len(den) - len(num), 0))
    A = np.concatenate([-den[None, 1:], np.eye(order - 1, order)])
    return A, asarray(np.eye(order, 1)), (num[1:] - num[0] * den[1:])[None], num[None, :1]


def _states(transition: Any, start: Any, drive: Any) -> Any:
    """The state before each step of `state = transition @ state + drive[k]`."""
    loop = Loop(len(drive), len(drive))
    state = loop.carry(start.node)
    loop.next[state] = (transition @ Tracer(state) + Tracer(loop.slice(drive.node))).node
    loop.rows.append(state)
    return Tracer(loop.close().stacks[state])


@implements(signal.lsim)
def lsim(system: Any, U: Any, T: Any, X0: Any = None, interp: bool = True) -> tuple[Any, Any, Any]:
    A, B, C, D = _system(system).matrices
    (t,), (n, p) = only_doubles(T), B.shape
    refuse_unless(t.ndim == 1 and len(t) > 1, "anything but a vector of several times")
    fail_if(t[0] < 0, ValueError, "Initial time must be nonnegative")
    step = t[1] - t[0]
    fail_if(~np.isclose(np.diff(t), step), ValueError, "Time steps are not equally spaced.")
    u = filled((len(t), p), 0, float) if U is None else only_doubles(U)[0]
    refuse_unless(u.ndim, "a scalar input")
    u = u[:, None] if u.ndim == 1 else u
    if u.shape != (len(t), p):
        raise ValueError(f"U must have a row for each time and a column for each input, not shape {u.shape}")
    start = filled((n,), 0, float) if X0 is None else functions.expm(A * t[0]) @ only_doubles(X0)[0]
    # The input and its rise over one step are further states, which makes the step exact.
    joint = filled((n + 2 * p, n + 2 * p), 0, float)
    joint[:n, :n], joint[:n, n : n + p], joint[n : n + p, n + p :] = A * step, B * step, np.eye(p)
    moved = functions.expm(joint)[:n]
    drive = u @ moved[:, n : n + p].T
    if interp:
        drive = drive + np.diff(u, axis=0, append=u[-1:]) @ moved[:, n + p :].T
    states = _states(moved[:, :n], start, drive)
    return t, np.squeeze(states @ C.T + u @ D.T), np.squeeze(states)


@implements(signal.step)
def step(system: Any, X0: Any = None, T: Any = None) -> tuple[Any, Any]:
    refuse_unless(T is not None, "a grid of times that SciPy chooses")
    return lsim(system, filled(asarray(T).shape, 1, float), T, X0, interp=False)[:2]


@implements(signal.impulse)
def impulse(system: Any, X0: Any = None, T: Any = None) -> tuple[Any, Any]:
    refuse_unless(T is not None and X0 is None, "a start, or a grid of times that SciPy chooses,")
    B = _system(system).matrices[1]
    refuse_unless(B.shape[1] == 1, "a system with several inputs")
    return lsim(system, None, T, B[:, 0], interp=False)[:2]


@implements(signal.freqresp)
def freqresp(system: Any, w: Any = None) -> tuple[Any, Any]:
    refuse_unless(w is not None, "a grid of frequencies that SciPy chooses")
    if len(parts := _system(system).parts) == 2:
        return freqs(parts[0], parts[1], only_doubles(w)[0])
    (A, B, C, D), w = parts, np.atleast_1d(*only_doubles(w))
    if D.size != 1:
        raise ValueError("freqresp() requires a SISO (single input, single output) system.")
    return w, (C @ np.linalg.solve(1j * w[:, None, None] * np.eye(len(A)) - A, B) + D)[:, 0, 0]


@implements(signal.bode)
def bode(system: Any, w: Any = None) -> tuple[Any, Any, Any]:
    w, response = freqresp(system, w)
    return w, 20 * np.log10(abs(response)), np.degrees(np.unwrap(np.angle(response)))


@implements(signal.cont2discrete)
def cont2discrete(system: Any, dt: Any, method: str = "zoh") -> tuple[Any, ...]:
    refuse_unless(isinstance(system, tuple | list) and len(system) == 4, "anything but a tuple (A, B, C, D)")
    refuse_unless(method == "zoh", f"method={method!r}")
    A, B, _, _ = System(*system).matrices
    moved = functions.expm(np.pad(np.concatenate([A, B], 1) * dt, [(0, B.shape[1]), (0, 0)]))[: len(A)]
    return moved[:, : len(A)], moved[:, len(A) :], *system[2:], dt


_METHODS = {name: getattr(signal, name) for name in ("step", "impulse", "freqresp", "bode")}
_METHODS["output"] = signal.lsim
