"""k-d trees. SciPy finds the neighbours, and their distances are computed again, for their slopes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.spatial import KDTree, cKDTree

from jitgrad.frontend.control.searches import found_rows
from jitgrad.ir.library import Routine, call
from jitgrad.ir.node import INDEX, Node
from jitgrad.ir.routines.host import host_routine
from jitgrad.libraries.numpy.common import fail_if
from jitgrad.libraries.scipy.common import doubles, held, refuse_unless, untraced_member
from jitgrad.libraries.scipy.spatial.distances import euclidean, minkowski
from jitgrad.tracer import Tracer, asarray, concrete, dispatch, implements
from jitgrad.tracer.stand_in import StandIn

_CHOICES = ("query_ball_point", "query_ball_tree", "count_neighbors")  # their results are integers


def _tree_of(data: Any, box: Any, options: Any) -> cKDTree:
    """Bad points are reported by checks, and a routine must not raise."""
    data, box = (np.nan_to_num(x, posinf=0, neginf=0) for x in (data, box))
    box = np.maximum(box, 0)
    inside = np.where((box == 0) | ((data >= 0) & (data < box)), data, 0)
    return cKDTree(inside, boxsize=box if box.any() else None, **dict(options))


def _nearest(
    data: Any, box: Any, x: Any, *, tree: Any, options: Any, k: int, p: float, bound: float
) -> list[Any]:
    tree = _tree_of(data, box, options) if tree is None else tree
    x = np.nan_to_num(x, posinf=0, neginf=0)
    return [tree.query(x, list(range(1, k + 1)), p=p, distance_upper_bound=bound)[1]]


def _pairs(data: Any, box: Any, r: Any, *, options: Any, p: float, room: int) -> list[Any]:
    pairs = _tree_of(data, box, options).query_pairs(float(r), p, output_type="ndarray")
    return [np.pad(pairs[:room], [(0, max(room - len(pairs), 0)), (0, 0)]), len(pairs)]


NEAREST = Routine("nearest_neighbours", host_routine(_nearest))
PAIRS = Routine("near_pairs", host_routine(_pairs))


class Tree(StandIn):
    """Stands in for a tree. `original` is SciPy's own, if it was built before the call."""

    def __init__(
        self, data: Any, boxsize: Any, options: dict[str, Any], cls: type, original: Any = None
    ) -> None:
        self.data, self._options, self._original = data, tuple(options.items()), original
        self._class, self.boxsize = cls, boxsize
        self.n, self.m = data.shape

    def original_class(self) -> type:
        return self._class

    def _built(self, plain: Callable[[Any], Any]) -> Any:
        if self._original is not None:
            return self._original
        return self._class(plain(self.data), boxsize=plain(self.boxsize), **dict(self._options))

    def _operands(self) -> list[Node]:
        """The points, and the period along each axis, which is zero where there is none."""
        return [held(self.data).node, held(np.zeros(self.m) if self.boxsize is None else self.boxsize).node]

    def plain_value(self, user: str) -> Any:
        return self._built(lambda x: dispatch.plain_value(x, user))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in _CHOICES:
            return functools.partial(self._choose, name)
        return untraced_member(self, name, "a tree")

    def _choose(self, name: str, *args: Any, **options: Any) -> Any:
        plain = [x._built(concrete) if isinstance(x, Tree) else concrete(x) for x in (self, *args)]
        return dispatch.lift(getattr(plain[0], name)(*plain[1:], **concrete(options)))

    def query(
        self, x: Any, k: Any = 1, *, p: Any = 2, distance_upper_bound: Any = np.inf, workers: int = 1
    ) -> tuple[Any, Any]:
        (x,), (k, p, bound) = doubles(x), concrete((k, p, distance_upper_bound))
        refuse_unless(np.ndim(k) == 0 and k >= 1 and p >= 1, "a list of neighbours, or a k or p below 1,")
        if x.shape[-1:] != (self.m,):
            raise ValueError(f"a query of shape {x.shape} holds no points in {self.m} dimensions")
        fail_if(~np.isfinite(x), ValueError, "a point of the query is NaN or infinite")
        (found,) = call(
            NEAREST, [*self._operands(), held(x).node], [((*x.shape[:-1], k), INDEX)],
            tree=self._original, options=self._options, k=k, p=p, bound=bound,
        )  # fmt: skip
        index: Any = Tracer(found)
        u, v = x[..., None, :], self.data[np.minimum(index, self.n - 1)]
        if (box := self.boxsize) is not None:  # the nearest image
            v = v + box * np.where(box > 0, np.rint((u - v) / box), 0)
        distance = np.where(index < self.n, euclidean(u, v) if p == 2 else minkowski(u, v, p), np.inf)
        return (distance[..., 0][()], index[..., 0][()]) if k == 1 else (distance, index)

    def query_pairs(self, r: Any, p: Any = 2.0, *, output_type: str = "set") -> Any:
        if output_type not in ("set", "ndarray"):
            raise ValueError(f"pairs come as a set or an ndarray, and not as {output_type!r}")
        operands, p = [*self._operands(), held(asarray(r, float)).node], concrete(p)

        def search(room: int) -> tuple[Node, ...]:
            shapes = [((room, 2), INDEX), ((), INDEX)]
            return call(PAIRS, operands, shapes, options=self._options, p=p, room=room)

        pairs = found_rows(search)
        return pairs if output_type == "ndarray" else set(map(tuple, concrete(pairs).tolist()))


def _builder(cls: type, default_leafsize: int) -> Callable[..., Tree]:
    def build(
        data: Any,
        leafsize: int = default_leafsize,
        compact_nodes: bool = True,
        copy_data: bool = False,
        balanced_tree: bool = True,
        boxsize: Any = None,
    ) -> Tree:
        (points,) = doubles(data)
        if points.ndim != 2:
            raise ValueError(f"a tree takes one point in each row, and not an array of shape {points.shape}")
        fail_if(~np.isfinite(points), ValueError, "a point of the tree is NaN or infinite")
        if boxsize is not None:
            boxsize = np.broadcast_to(doubles(boxsize)[0], points.shape[1:]).copy()
            is_outside = (boxsize != 0) & ~((points >= 0) & (points < boxsize))
            fail_if(is_outside, ValueError, "the points of a periodic tree must be in [0, boxsize)")
        options = {"leafsize": leafsize, "compact_nodes": compact_nodes, "balanced_tree": balanced_tree}
        return Tree(points.copy(), boxsize, concrete(options), cls)

    return build


implements(KDTree)(_builder(KDTree, 10))
implements(cKDTree)(_builder(cKDTree, 16))


@implements(KDTree.query, cKDTree.query)
def query(original: Any, x: Any, k: Any = 1, *, p: Any = 2, distance_upper_bound: Any = np.inf) -> Any:
    boxsize = None if original.boxsize is None else asarray(original.boxsize)
    tree = Tree(asarray(original.data), boxsize, {}, type(original), original)
    return tree.query(x, k, p=p, distance_upper_bound=distance_upper_bound)
