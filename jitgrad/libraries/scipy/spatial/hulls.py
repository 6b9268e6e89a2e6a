"""Convex hulls. Qhull finds the facets, and their measures are computed again, for their slopes."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from scipy import spatial

from jitgrad.libraries.scipy.choices import chosen, only_for_gradients
from jitgrad.libraries.scipy.common import doubles, refuse_unless, untraced_member
from jitgrad.tracer import dispatch, implements
from jitgrad.tracer.stand_in import StandIn

_FAILURE = spatial.QhullError, "the points must be finite, and must not all lie in one plane"


def _indices(points: Any, *, name: str, length: int) -> list[Any]:
    found = getattr(spatial.ConvexHull(points), name)
    return [np.resize(found, (length, *found.shape[1:])), len(found)]


class Hull(StandIn):
    def __init__(self, points: Any) -> None:
        only_for_gradients(points)
        self.points = doubles(points)[0].copy()
        refuse_unless(self.points.ndim == 2, "anything but a matrix of points")
        self.npoints, self.ndim = self.points.shape

    def original_class(self) -> type:
        return spatial.ConvexHull

    def plain_value(self, user: str) -> Any:
        return spatial.ConvexHull(dispatch.plain_value(self.points, user))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return untraced_member(self, name, "a convex hull")

    def _found(self, name: str, *row: int) -> Any:
        def search(length: int) -> list[Any]:
            forms = [((length, *row), np.int32), ((), int)]
            return chosen(_indices, [self.points], forms, _FAILURE, name=name, length=length)

        return search(int(search(0)[1]))[0]

    vertices = property(functools.partial(_found, name="vertices"))

    @property
    def simplices(self) -> Any:
        return self._found("simplices", self.ndim)

    @property
    def volume(self) -> Any:
        cones = self.points[self.simplices] - self.points.mean(0)
        return (abs(np.linalg.det(cones)).sum() / math.factorial(self.ndim)).item()

    @property
    def area(self) -> Any:
        corners = self.points[self.simplices]
        edges = corners[:, 1:] - corners[:, :1]
        return (np.sqrt(np.linalg.det(edges @ edges.mT)).sum() / math.factorial(self.ndim - 1)).item()


implements(spatial.ConvexHull)(Hull)
