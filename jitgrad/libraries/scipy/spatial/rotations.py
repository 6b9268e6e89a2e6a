"""`scipy.spatial.transform.Rotation`, held as unit quaternions with the scalar last, as SciPy holds it."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from jitgrad.guards.reads import current_guards
from jitgrad.ir.edges import norm_root
from jitgrad.libraries.numpy.common import apply, fail_if
from jitgrad.libraries.scipy.choices import only_for_gradients
from jitgrad.libraries.scipy.common import doubles, refuse_unless, untraced_member
from jitgrad.tracer import asarray, dispatch, implements, stands_in_for
from jitgrad.tracer.stand_in import StandIn

_SMALL_SQUARE = 1e-6  # of an angle, below which series take the place of quotients


def _shaped(value: Any, *shape: int) -> Any:
    (array,) = doubles(value)
    if array.shape[-len(shape) :] != shape:
        raise ValueError(f"Expected an array whose shape ends in {shape}, got {array.shape}")
    return array


def _joined(vector: Any, scalar: Any) -> Any:
    return np.concatenate([vector, scalar], -1)


def _squared(vector: Any) -> Any:
    return (vector * vector).sum(-1, keepdims=True)


def _axes(seq: str) -> list[int]:
    if not (1 <= len(seq) <= 3 and (set(seq) <= set("xyz") or set(seq) <= set("XYZ"))):
        raise ValueError(f"name one to three axes, all of xyz or all of XYZ, not {seq}")
    if any(a == b for a, b in itertools.pairwise(seq)):
        raise ValueError(f"an axis follows itself in {seq}")
    return ["xyz".index(axis) for axis in seq.lower()]


class Rotations(StandIn):
    def __init__(self, quaternions: Any) -> None:
        self.quaternions = quaternions

    def original_class(self) -> type:
        return Rotation

    def plain_value(self, user: str) -> Rotation:
        return Rotation.from_quat(dispatch.plain_value(self.quaternions, user))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return untraced_member(self, name, "a Rotation")

    @property
    def single(self) -> bool:
        return bool(self.quaternions.ndim == 1)

    @property
    def _parts(self) -> tuple[Any, Any]:
        return self.quaternions[..., :3], self.quaternions[..., 3:]

    def __len__(self) -> int:
        if self.single:
            raise TypeError("one rotation has no length")
        return len(self.quaternions)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, key: Any) -> Rotations:
        if self.single:
            raise TypeError("one rotation cannot be indexed")
        return Rotations(self.quaternions[key].copy())

    def __iter__(self) -> Iterator[Rotations]:
        return map(self.__getitem__, range(len(self)))

    def __mul__(self, other: Any) -> Rotations:
        (u, a), (v, b) = self._parts, _as_rotations(other)._parts
        return Rotations(_joined(a * v + b * u + np.cross(u, v), a * b - (u * v).sum(-1, keepdims=True)))

    def __pow__(self, n: Any) -> Rotations:
        # SciPy keeps the sign of the quaternion for these two.
        keeps_sign = (abs(asarray(n)) == 1) & (self._parts[1] < 0)
        return Rotations(np.where(keeps_sign, -1, 1) * from_rotvec(n * self.as_rotvec()).quaternions)

    def mean(self, weights: Any = None) -> Rotations:
        q = self.quaternions.reshape(-1, 4)
        return _nearest((q.T * _weights(weights, len(q))) @ q)

    def as_mrp(self) -> Any:
        vector, scalar = Rotations(self.as_quat(canonical=True))._parts
        return vector / (1 + scalar)

    def inv(self) -> Rotations:
        vector, scalar = self._parts
        return Rotations(_joined(-vector, scalar))

    def apply(self, vectors: Any, inverse: bool = False) -> Any:
        points, (u, a) = _shaped(vectors, 3), (self.inv() if inverse else self)._parts
        twice = 2 * np.cross(u, points)
        return points + a * twice + np.cross(u, twice)

    def as_quat(self, canonical: bool = False, *, scalar_first: bool = False) -> Any:
        q = self.quaternions
        if canonical:
            x, y, z, w = (q[..., k : k + 1] for k in range(4))
            q = np.where(np.where(w != 0, w, np.where(x != 0, x, np.where(y != 0, y, z))) < 0, -q, q)
        return np.roll(q, 1, -1) if scalar_first else q.copy()

    def as_matrix(self) -> Any:
        x, y, z, w = (self.quaternions[..., k] for k in range(4))
        rows = [
            [1 - 2 * (y * y + z * z), 2 * (x * y - z * w), 2 * (x * z + y * w)],
            [2 * (x * y + z * w), 1 - 2 * (x * x + z * z), 2 * (y * z - x * w)],
            [2 * (x * z - y * w), 2 * (y * z + x * w), 1 - 2 * (x * x + y * y)],
        ]
        return np.stack([np.stack(row, -1) for row in rows], -2)

    def as_rotvec(self, degrees: bool = False) -> Any:
        vector, scalar = Rotations(self.as_quat(canonical=True))._parts
        square = _squared(vector)
        sine = np.sqrt(square)
        series = 2 + square * (1 / 3 + square * 0.15)
        rotvec = vector * np.where(square < _SMALL_SQUARE, series, 2 * np.arctan2(sine, scalar) / sine)
        return np.degrees(rotvec) if degrees else rotvec

    def as_euler(self, seq: str, degrees: bool = False) -> Any:
        if len(axes := _axes(seq)) != 3:
            raise ValueError(f"Euler angles need three axes, not {seq!r}")
        i, j, last = axes if seq.isupper() else axes[::-1]
        k, m = 3 - i - j, np.moveaxis(self.as_matrix(), (-2, -1), (0, 1))
        sign = 1 if (j - i) % 3 == 1 else -1
        if last == i:
            reach = np.hypot(m[i, j], m[i, k])
            sides = [(m[j, i], -sign * m[k, i]), (reach, m[i, i]), (m[i, j], sign * m[i, k])]
        else:
            reach = np.hypot(m[i, i], m[i, j])
            sides = [(-sign * m[j, k], m[k, k]), (sign * m[i, k], reach), (-sign * m[i, j], m[i, i])]
        if (reach < 1e-7).any():  # gimbal lock, where the angles have no derivative
            return self.__getattr__("as_euler")(seq, degrees)
        angles = np.stack([np.arctan2(*pair) for pair in (sides if seq.isupper() else sides[::-1])], -1)
        return np.degrees(angles) if degrees else angles

    def magnitude(self) -> Any:
        vector, scalar = self._parts
        return 2 * np.arctan2(apply(norm_root, _squared(vector)[..., 0]), abs(scalar[..., 0]))


def _weights(weights: Any, count: int) -> Any:
    (w,) = doubles(np.ones(count) if weights is None else weights)
    refuse_unless(w.shape == (count,), "anything but one weight for each")
    fail_if(w < 0, ValueError, "a weight cannot be negative")
    return w


def _nearest(products: Any) -> Rotations:
    """The quaternion `q` with the largest `q @ products @ q`."""
    return Rotations(np.linalg.eigh(products)[1][:, -1])


def _as_rotations(value: Any) -> Rotations:
    return value if isinstance(value, Rotations) else Rotations(asarray(value.as_quat()))


@stands_in_for(Rotation)
def _read(original: Rotation, read: Callable[[str], Any]) -> Rotations:
    guards = current_guards()
    external = guards.externals[id(original)]
    return Rotations(guards.read(external, "as_quat()", f"{external.ref.name}.as_quat()", original.as_quat))


@implements(Rotation.identity)
def identity(num: Any = None) -> Rotations:
    return _as_rotations(Rotation.identity(num))


@implements(Rotation.from_quat)
def from_quat(quat: Any, *, scalar_first: bool = False) -> Rotations:
    q = _shaped(quat, 4)
    fail_if(_squared(q) == 0, ValueError, "a quaternion of zeros is no rotation")
    return Rotations((np.roll(q, -1, -1) if scalar_first else q) / np.sqrt(_squared(q)))


@implements(Rotation.from_rotvec)
def from_rotvec(rotvec: Any, degrees: bool = False) -> Rotations:
    vector = np.radians(_shaped(rotvec, 3)) if degrees else _shaped(rotvec, 3)
    square = _squared(vector)
    angle, is_small = np.sqrt(square), square < _SMALL_SQUARE
    scale = np.where(is_small, 0.5 - square * (1 / 48 - square / 3840), np.sin(angle / 2) / angle)
    scalar = np.where(is_small, 1 - square * (1 / 8 - square / 384), np.cos(angle / 2))
    return Rotations(_joined(scale * vector, scalar))


@implements(Rotation.from_euler)
def from_euler(seq: str, angles: Any, degrees: bool = False) -> Rotations:
    axes = _axes(seq)
    halves = _shaped(np.atleast_1d(asarray(angles)), len(axes)) * (np.pi / 360 if degrees else 0.5)
    turns = [
        Rotations(_joined(np.sin(halves[..., k, None]) * np.eye(3)[axis], np.cos(halves[..., k, None])))
        for k, axis in enumerate(axes)
    ]
    return functools.reduce(Rotations.__mul__, turns if seq.isupper() else turns[::-1])


def _products(m: Any) -> Any:
    """`4 * outer(q, q)` for the matrix of a rotation. For any other, it is largest at the nearest one."""
    trace = np.trace(m, axis1=-2, axis2=-1)[..., None]
    axial = np.stack([m[..., j, i] - m[..., i, j] for i, j in ((1, 2), (2, 0), (0, 1))], -1)
    upper = _joined(m + m.mT + (1 - trace[..., None]) * np.eye(3), axial[..., None])
    return np.concatenate([upper, _joined(axial, 1 + trace)[..., None, :]], -2)


@implements(Rotation.from_matrix)
def from_matrix(matrix: Any) -> Rotations:
    m = _shaped(matrix, 3, 3)
    fail_if(np.linalg.det(m) <= 0, ValueError, "a matrix that mirrors or flattens space is no rotation")
    if not np.allclose(m @ m.mT, np.eye(3), 0, 1e-4):
        u, _, vh = np.linalg.svd(m)
        m = u @ vh
    for _ in range(2):  # Newton's steps to the nearest rotation, which SciPy takes too
        m = 1.5 * m - 0.5 * m @ m.mT @ m
    products = _products(m)
    largest = np.argmax(np.diagonal(products, axis1=-2, axis2=-1), -1)
    return from_quat(np.take_along_axis(products, largest[..., None, None], -2)[..., 0, :])


@implements(Rotation.from_mrp)
def from_mrp(mrp: Any) -> Rotations:
    vector = _shaped(mrp, 3)
    return Rotations(_joined(2 * vector, 1 - _squared(vector)) / (1 + _squared(vector)))


@implements(Rotation.concatenate)
def concatenate(rotations: Any) -> Rotations:
    if isinstance(rotations, Rotations):
        return Rotations(rotations.as_quat())
    return Rotations(np.concatenate([np.atleast_2d(_as_rotations(x).quaternions) for x in rotations]))


@implements(Rotation.align_vectors)
def align_vectors(a: Any, b: Any, weights: Any = None) -> tuple[Rotations, Any]:
    only_for_gradients(a, b, weights)
    a, b = _shaped(a, 3), _shaped(b, 3)
    refuse_unless(a.shape == b.shape and a.ndim == 2 and len(a) > 1, "anything but several pairs of vectors")
    w = _weights(weights, len(a))
    refuse_unless(np.isfinite(w).all(), "an infinite weight")
    best = from_matrix(_nearest(_products((a.T * w) @ b)).as_matrix())  # which gives it SciPy's sign
    return best, apply(norm_root, w @ _squared(a - best.apply(b))[:, 0])


class Path(StandIn):
    """Stands in for a `Slerp`: from each of `rotations`, a steady turn by one of `rotvecs`."""

    def __init__(self, times: Any, rotations: Rotations, rotvecs: Any) -> None:
        self.times, self.rotations, self.rotvecs = times, rotations, rotvecs

    def original_class(self) -> type:
        return Slerp

    def __call__(self, times: Any) -> Rotations:
        (t,), knots = doubles(times), self.times
        if t.ndim > 1:
            raise ValueError("give one time, or a vector of times")
        fail_if(
            ~((t >= knots[0]) & (t <= knots[-1])), ValueError, "a time lies outside those of the rotations"
        )
        k = np.clip(np.searchsorted(knots, t) - 1, 0, len(knots) - 2)
        share = (t - knots[k]) / (knots[k + 1] - knots[k])
        return self.rotations[k] * from_rotvec(self.rotvecs[k] * share[..., None])


@implements(Slerp)
def slerp(times: Any, rotations: Any) -> Path:
    (knots,), turns = doubles(times), _as_rotations(rotations)
    if turns.quaternions.shape != (knots.size, 4) or knots.ndim != 1 or knots.size < 2:
        raise ValueError("to interpolate takes two rotations or more, and one time for each")
    fail_if(np.diff(knots) <= 0, ValueError, "each time must be later than the one before")
    return Path(knots, turns[:-1], (turns[:-1].inv() * turns[1:]).as_rotvec())


@stands_in_for(Slerp)
def _read_path(original: Slerp, read: Callable[[str], Any]) -> Path:
    return Path(read("times"), read("rotations"), read("rotvecs"))
