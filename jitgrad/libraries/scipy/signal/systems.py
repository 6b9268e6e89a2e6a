"""The objects that hold linear systems, in continuous or discrete time."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import signal

from jitgrad.ir.surrogate import with_slopes_of
from jitgrad.libraries.numpy.common import apply
from jitgrad.libraries.numpy.degrees import whole
from jitgrad.libraries.scipy.choices import chosen, only_for_gradients
from jitgrad.libraries.scipy.common import held, only_doubles, refuse_unless, untraced_member
from jitgrad.libraries.scipy.signal import conversions
from jitgrad.tracer import Unsupported, asarray, dispatch, implements, stands_in_for
from jitgrad.tracer.stand_in import StandIn

_WORST_CONDITION = 1e9
_PARTS = {2: ("num", "den"), 3: ("zeros", "poles", "gain"), 4: ("A", "B", "C", "D")}
_CLASSES = {2: signal.TransferFunction, 3: signal.ZerosPolesGain, 4: signal.StateSpace}
_CONTINUOUS = {name: getattr(signal, name) for name in ("step", "impulse", "freqresp", "bode")}
_DISCRETE = {name: getattr(signal, f"d{name}") for name in _CONTINUOUS} | {"output": signal.dlsim}
_CONTINUOUS |= {"output": signal.lsim, "to_discrete": signal.cont2discrete}
_CONVERSIONS = {"to_tf": 2, "to_zpk": 3, "to_ss": 4}


def _built(parts: Any, dt: Any) -> Any:
    return signal.lti(*parts) if dt is None else signal.dlti(*parts, dt=dt)


class System(StandIn):
    """Stands in for a `TransferFunction`, `ZerosPolesGain` or `StateSpace`: of two, three or four parts."""

    parts: tuple[Any, ...]
    dt: Any
    __array_ufunc__ = None

    def __init__(self, parts: Any, dt: Any = None) -> None:
        vars(self).update(parts=tuple(parts), dt=dt)

    def original_class(self) -> type:
        return type(_built([[1.0]] * len(self.parts), None if self.dt is None else True))

    def plain_value(self, user: str) -> Any:
        return _built(*dispatch.plain_value((self.parts, self.dt), user))

    def __setattr__(self, name: str, value: Any) -> None:
        dispatch.refuse(f"an assignment to `{name}` of a linear system, in place of making a new one")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in (names := _PARTS[len(self.parts)]):
            return self.parts[names.index(name)]
        if name in (methods := _CONTINUOUS if self.dt is None else _DISCRETE):
            return functools.partial(dispatch.call, methods[name], self)
        if name in _CONVERSIONS:
            return functools.partial(dispatch.call, _CLASSES[_CONVERSIONS[name]], self)
        if name in ("outputs", "inputs") and len(self.parts) == 4:
            return self.parts[3].shape[name == "inputs"]
        if name in ("zeros", "poles"):
            try:
                return np.roots(conversions.normalize(*self.in_form(2))[name == "poles"])
            except Unsupported:
                pass
        return untraced_member(self, name, "a linear system")

    def in_form(self, count: int) -> tuple[Any, ...]:
        return conversions.converted(conversions.checked(self.parts), count)

    def _matrices_with(self, other: Any) -> tuple[Any, ...]:
        """Its own, for arithmetic with `other`, which only systems in state space on one clock have."""
        systems = [x for x in (self, other) if isinstance(x, System)]
        if any(len(x.parts) != 4 or x.dt != self.dt for x in systems):
            raise TypeError("arithmetic needs StateSpace systems with the same `dt`")
        return self.parts

    def __mul__(self, other: Any) -> System:
        A, B, C, D = self._matrices_with(other := _adopted(other))
        if not isinstance(other, System):
            return System((A, np.dot(B, other), C, np.dot(D, other)), self.dt)
        a, b, c, d = other.parts
        joint = np.block([[A, B @ c], [np.zeros((len(a), len(A))), a]])
        return System((joint, np.vstack([B @ d, b]), np.hstack([C, D @ c]), D @ d), self.dt)

    def __rmul__(self, other: Any) -> System:
        if isinstance(other := _adopted(other), System):
            return other * self
        A, B, C, D = self._matrices_with(other)
        return System((A, B, np.dot(other, C), np.dot(other, D)), self.dt)

    def __add__(self, other: Any) -> System:
        A, B, C, D = self._matrices_with(other := _adopted(other))
        direct = other.parts[3] if isinstance(other, System) else np.atleast_2d(asarray(other))
        if direct.shape != D.shape:
            raise ValueError(
                f"systems in a sum need the same inputs and outputs (here {D.shape} and {direct.shape})"
            )
        if isinstance(other, System):
            a, b, c, _ = other.parts
            A, B, C = np.pad(A, (0, len(a))) + np.pad(a, (len(A), 0)), np.vstack([B, b]), np.hstack([C, c])
        return System((A, B, C, D + direct), self.dt)

    def __radd__(self, other: Any) -> System:
        return other + self if isinstance(other := _adopted(other), System) else self + other

    def __neg__(self) -> System:
        return self.__rmul__(-1)

    def __sub__(self, other: Any) -> System:
        return self + -other

    def __rsub__(self, other: Any) -> System:
        return (-self).__radd__(other)

    def __truediv__(self, other: Any) -> System:
        if np.ndim(other):
            raise ValueError("a system can be divided by a single number only")
        return self * (1 / other)


def as_system(system: Any, is_discrete: bool = False) -> System:
    """A system, or the tuple of its parts, which in discrete time ends with `dt`."""
    if isinstance(system, tuple | list):
        system = System(system[:-1], system[-1]) if is_discrete else System(system)
    refuse_unless(isinstance(system := _adopted(system), System), "anything but a system or its parts")
    if is_discrete == (system.dt is None):
        raise AttributeError(f"this needs a system in {'discrete' if is_discrete else 'continuous'} time")
    return System(conversions.checked(system.parts), system.dt)


@stands_in_for(*_CLASSES.values())
def _read(original: Any, read: Callable[[str], Any]) -> System:
    count = next(count for count, cls in _CLASSES.items() if isinstance(original, cls))
    return System([read(name) for name in _PARTS[count]], read("dt"))


def _adopted(value: Any) -> Any:
    """`value`, or its stand-in if it is a system that SciPy made during this trace."""
    if not isinstance(value, tuple(_CLASSES.values())):
        return value
    return _read(value, lambda name: dispatch.lift(getattr(value, name)))


@implements(signal.lti)
def lti(*system: Any) -> System:
    return System(conversions.checked(system))


@implements(signal.dlti)
def dlti(*system: Any, dt: Any = True) -> System:
    return System(conversions.checked(system), dt)


def _construct(count: int, *system: Any, dt: Any = None) -> System:
    if len(system) == 1 and isinstance(system[0], System):
        return System(conversions.checked([whole(x).copy() for x in system[0].in_form(count)]), system[0].dt)
    refuse_unless(len(system) == count, f"a system of {len(system)} parts")
    return System(conversions.checked(system), dt)


for _count, _class in _CLASSES.items():
    implements(_class)(functools.partial(_construct, _count))


@implements(signal.cont2discrete)
def cont2discrete(system: Any, dt: Any, method: str = "zoh", alpha: Any = None) -> Any:
    parts = conversions.discretised(as_system(system).parts, dt, method, alpha)
    if isinstance(system, System):
        return System(conversions.checked(parts), dt)
    if len(parts) == 4 and method == "zoh":  # SciPy hands back the C and D that it was given
        return *parts[:2], *system[2:], dt
    return *parts, dt


class Feedback:
    """Stands in for the result of `place_poles`."""

    def __init__(self, gain_matrix: Any) -> None:
        self.gain_matrix = gain_matrix

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        dispatch.refuse(f"`{name}` of place_poles: only `gain_matrix` is traced")


def _placed(A: Any, B: Any, poles: Any) -> list[Any]:
    return [signal.place_poles(A, B, poles if poles.imag.any() else poles.real).gain_matrix]


@implements(signal.place_poles)
def place_poles(A: Any, B: Any, poles: Any) -> Feedback:
    """With one input there is only one gain. It is SciPy's, with the slopes of Ackermann's formula."""
    only_for_gradients(A, B, poles)
    (A, B), poles = only_doubles(A, B), asarray(poles, complex)
    n = poles.size
    refuse_unless(A.shape == (n, n) and B.shape == (n, 1) and poles.ndim == 1, "anything but a single input")
    failure = (ValueError, "the poles must differ, come in conjugate pairs, and be possible to place")
    (gain,) = chosen(_placed, [A, B, poles], [((1, n), float)], failure)
    reach = np.hstack(list(itertools.accumulate(range(n - 1), lambda x, _: A @ x, initial=B)))
    is_sound = np.linalg.cond(held(reach / np.linalg.norm(reach, axis=0))) < _WORST_CONDITION
    refuse_unless(is_sound, "a system that is barely controllable")
    row = np.linalg.inv(reach)[-1:]
    for pole in poles:
        row = row @ A - pole * row
    return Feedback(apply(with_slopes_of, gain, row.real))
