"""The responses of linear systems at given times and frequencies."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from scipy import signal

from jitgrad.ir.loops.builder import Loop
from jitgrad.libraries.numpy.common import fail_if, filled
from jitgrad.libraries.scipy.common import only_doubles, refuse_unless
from jitgrad.libraries.scipy.linalg import functions
from jitgrad.libraries.scipy.signal.conversions import one_step
from jitgrad.libraries.scipy.signal.frequency_response import factored, frequencies, given_frequencies
from jitgrad.libraries.scipy.signal.systems import System, as_system
from jitgrad.tracer import Tracer, asarray, implements, plain_value


def _states(transition: Any, start: Any, drive: Any) -> Any:
    """The state before each step of `state = transition @ state + drive[k]`."""
    loop = Loop(len(drive), len(drive))
    state = loop.carry(start.node)
    loop.next[state] = (transition @ Tracer(state) + Tracer(loop.slice(drive.node))).node
    loop.rows.append(state)
    return Tracer(loop.close().stacks[state])


@implements(signal.lsim)
def lsim(system: Any, U: Any, T: Any, X0: Any = None, interp: bool = True) -> tuple[Any, Any, Any]:
    A, B, C, D = as_system(system).in_form(4)
    (t,), (n, p) = only_doubles(T), B.shape
    refuse_unless(t.ndim == 1 and len(t) > 1, "anything but a vector of several times")
    fail_if(t[0] < 0, ValueError, "the times cannot start before zero")
    step = t[1] - t[0]
    fail_if(~np.isclose(np.diff(t), step), ValueError, "lsim needs an even grid of times")
    u = filled((len(t), p), 0, float) if U is None else only_doubles(U)[0]
    refuse_unless(u.ndim, "a scalar input")
    u = u[:, None] if u.ndim == 1 else u
    if u.shape != (len(t), p):
        raise ValueError(f"U must have a row for each time and a column for each input, not shape {u.shape}")
    start = filled((n,), 0, float) if X0 is None else functions.expm(A * t[0]) @ only_doubles(X0)[0]
    transition, held, rising = one_step(A, B, step)
    drive = u @ held.T
    if interp:
        drive = drive + np.diff(u, axis=0, append=u[-1:]) @ rising.T
    states = _states(transition, start, drive)
    return t, np.squeeze(states @ C.T + u @ D.T), np.squeeze(states)


@implements(signal.step)
def step(system: Any, X0: Any = None, T: Any = None) -> tuple[Any, Any]:
    refuse_unless(T is not None, "a grid of times that SciPy chooses")
    return lsim(system, filled(asarray(T).shape, 1, float), T, X0, interp=False)[:2]


@implements(signal.impulse)
def impulse(system: Any, X0: Any = None, T: Any = None) -> tuple[Any, Any]:
    refuse_unless(T is not None and X0 is None, "a start, or a grid of times that SciPy chooses,")
    B = as_system(system).in_form(4)[1]
    refuse_unless(B.shape[1] == 1, "a system with several inputs")
    return lsim(system, None, T, B[:, 0], interp=False)[:2]


@implements(signal.dlsim)
def dlsim(system: Any, u: Any, t: Any = None, x0: Any = None) -> tuple[Any, ...]:
    system, u = as_system(system, is_discrete=True), np.atleast_1d(*only_doubles(u))
    (A, B, C, D), u = system.in_form(4), u[:, None] if u.ndim == 1 else u
    if t is None:
        times = asarray(np.arange(len(u), dtype=float)) * system.dt
    else:
        t, dt = plain_value((asarray(t), system.dt), "the times of a system in discrete time")
        times = asarray(np.linspace(0, t[-1], int(np.floor(t[-1] / dt)) + 1))
        refuse_unless(t[0] <= 0, "an input that starts after time zero")
        u = np.stack([np.interp(times, t, column) for column in u.T], 1)
    start = np.broadcast_to(only_doubles(0.0 if x0 is None else x0)[0], len(A))
    states = _states(A, start, u @ B.T)
    return (times, states @ C.T + u @ D.T, states)[: 3 if len(system.parts) == 4 else 2]


def _for_each_input(is_step: bool, system: Any, x0: Any = None, t: Any = None, n: Any = None) -> Any:
    system = as_system(system, is_discrete=True)
    t, n, dt = plain_value((t, 100 if n is None else n, system.dt), "the times of a system in discrete time")
    t = np.linspace(0, n * dt, n, endpoint=False) if t is None else t
    shape = np.ones(len(t)) if is_step else np.eye(1, len(t))[0]
    runs = [dlsim(system, np.outer(shape, x), t, x0) for x in np.eye(system.in_form(4)[1].shape[1])]
    return runs[0][0], tuple(run[1] for run in runs)


implements(signal.dstep)(functools.partial(_for_each_input, True))
implements(signal.dimpulse)(functools.partial(_for_each_input, False))


def _transfer(system: System, s: Any) -> Any:
    if len(system.parts) == 2:
        return np.polyval(system.parts[0], s) / np.polyval(system.parts[1], s)
    if len(system.parts) == 3:
        return factored(s, *system.parts)
    A, B, C, D = system.parts
    if D.size != 1:
        raise ValueError("a frequency response is from one input to one output")
    return (C @ np.linalg.solve(s[..., None, None] * np.eye(len(A)) - A, B) + D)[..., 0, 0]


@implements(signal.freqresp)
def freqresp(system: Any, w: Any = None) -> tuple[Any, Any]:
    w = given_frequencies(w)
    return w, _transfer(as_system(system), 1j * w)


@implements(signal.dfreqresp)
def dfreqresp(system: Any, w: Any = None, n: Any = 10000, whole: bool = False) -> tuple[Any, Any]:
    w = frequencies(n if w is None else w, whole, 2 * np.pi)
    return w, _transfer(as_system(system, is_discrete=True), np.exp(1j * w))


def _gain_and_phase(response: Any) -> tuple[Any, Any]:
    return 20 * np.log10(abs(response)), np.degrees(np.unwrap(np.angle(response)))


@implements(signal.bode)
def bode(system: Any, w: Any = None) -> tuple[Any, Any, Any]:
    w, response = freqresp(system, w)
    return w, *_gain_and_phase(response)


@implements(signal.dbode)
def dbode(system: Any, w: Any = None, n: Any = 100) -> tuple[Any, Any, Any]:
    w, response = dfreqresp(system, w, n)
    return w / as_system(system, is_discrete=True).dt, *_gain_and_phase(response)
