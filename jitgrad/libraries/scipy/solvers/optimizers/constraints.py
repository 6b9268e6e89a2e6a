"""Bounds and constraints, in each form that SciPy takes them."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize, sparse

from jitgrad.frontend.trace_rules import as_callback
from jitgrad.ir.node import Node
from jitgrad.ir.views import full
from jitgrad.libraries.scipy.common import untraced_member
from jitgrad.libraries.scipy.solvers.callbacks import bound, real, scalar
from jitgrad.libraries.scipy.solvers.hosted import HostFunction, Made
from jitgrad.libraries.scipy.solvers.optimizers.solutions import Limited, one_order_higher, unlimited
from jitgrad.libraries.scipy.solvers.vectors import flat, joined
from jitgrad.tracer import Tracer, dispatch, fit, implements, stands_in_for
from jitgrad.tracer.stand_in import Recipe, StandIn


class Specification(StandIn):
    """Stands for one of SciPy's objects that only hold the arguments that they were made with."""

    def __init__(self, cls: type, **fields: Any) -> None:
        self._cls = cls
        vars(self).update(fields)

    def _fields(self) -> dict[str, Any]:
        return {name: x for name, x in vars(self).items() if not name.startswith("_")}

    def original_class(self) -> type:
        return self._cls

    def plain_value(self, user: str) -> Any:
        fields = {name: as_callback(x) for name, x in self._fields().items()}
        return dispatch.call_on_values(self._cls, (), fields, user)

    def rebuild(self) -> Recipe:
        return self._cls, list(self._fields().values())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return untraced_member(self, name, f"a {self._cls.__name__}")


def _specified(cls: type, *args: Any, **kwargs: Any) -> Specification:
    given = inspect.signature(cls).bind(*args, **kwargs)
    given.apply_defaults()
    fields = dict(given.arguments)
    if cls is not optimize.NonlinearConstraint:
        limits = (np.atleast_1d(Tracer(real(fields[name]))) for name in ("lb", "ub"))
        fields["lb"], fields["ub"] = np.broadcast_arrays(*limits)
    return Specification(cls, **fields)


def _read(cls: type, _: object, read: Callable[[str], Any]) -> Specification:
    return Specification(cls, **{name: read(name) for name in inspect.signature(cls).parameters})


for _cls in (optimize.Bounds, optimize.LinearConstraint, optimize.NonlinearConstraint):
    implements(_cls)(functools.partial(_specified, _cls))
    stands_in_for(_cls)(functools.partial(_read, _cls))


def _is(value: object, cls: type) -> bool:
    return isinstance(value, cls) or (isinstance(value, Specification) and value.original_class() is cls)


def _limits(low: Any, high: Any, size: int, what: str) -> tuple[Node, Node]:
    lows, highs = real(low), real(high)
    if not {lows.shape, highs.shape} <= {(), (1,), (size,)}:
        raise ValueError(f"{size} {what} cannot have limits of the shapes {lows.shape} and {highs.shape}")
    return fit(lows, (size,)), fit(highs, (size,))


def bounds_by_side(bounds: Any, size: int) -> tuple[Node, Node]:
    """From a `Bounds`, or from all the lower limits and all the upper ones."""
    if _is(bounds, optimize.Bounds):
        return _limits(bounds.lb, bounds.ub, size, "variables")
    if len(bounds) != 2:
        raise ValueError("`bounds` is a pair: the lower limits, and the upper ones")
    return _limits(bounds[0], bounds[1], size, "variables")


def bounds_by_variable(bounds: Any, size: int) -> tuple[Node, Node]:
    """From a `Bounds`, or from a pair for each variable, in which `None` is no limit."""
    if bounds is None:
        return unlimited(size)
    if _is(bounds, optimize.Bounds):
        return bounds_by_side(bounds, size)
    if isinstance(bounds, Tracer) and bounds.shape[1:] == (2,):
        return bounds_by_side(bounds.T, size)
    lows = [scalar(-np.inf if low is None else low) for low, _ in bounds]
    highs = [scalar(np.inf if high is None else high) for _, high in bounds]
    return _limits(joined(lows), joined(highs), size, "variables")


def array_or_matrix(value: Any) -> Any:
    """A callback's result as SciPy will use it: a sparse matrix as it is, and anything else as an array."""
    if isinstance(value, StandIn) and sparse.issparse(value):
        return value
    return Tracer(real(value.toarray() if sparse.issparse(value) else value))


def derivative(solver: str, given: Any, args: Any, *examples: Node, **kwargs: Any) -> object:
    """The user's `jac` or `hess`, which only guides the search. No compiled function takes a complex step."""
    if not callable(given):
        return "3-point" if isinstance(given, str) and given == "cs" else given
    function = bound(given, args, **kwargs)
    return HostFunction(solver, lambda *x: array_or_matrix(function(*x)), *examples)


def _vector_function(function: Callable[[Tracer], Any], start: Node) -> HostFunction:
    def values(x: Tracer) -> Node:
        with one_order_higher():
            return flat(real(function(x)))

    return HostFunction("minimize", values, start)


def _constraint(given: Any, start: Node) -> tuple[object, Limited]:
    if _is(given, optimize.LinearConstraint):
        matrix = array_or_matrix(given.A)
        matrix = np.atleast_2d(matrix) if isinstance(matrix, Tracer) else matrix
        low, high = _limits(given.lb, given.ub, matrix.shape[0], "constraints")
        made = Made(optimize.LinearConstraint, matrix, low, high, given.keep_feasible)
        return made, Limited(lambda x: real(matrix @ Tracer(x)), low, high)
    if _is(given, optimize.NonlinearConstraint):
        f = _vector_function(bound(given.fun, ()), start)
        (size,) = f.callback.formula.graph.outputs[0].shape
        low, high = _limits(given.lb, given.ub, size, "constraints")
        others = ("keep_feasible", "finite_diff_rel_step", "finite_diff_jac_sparsity")
        made = Made(
            optimize.NonlinearConstraint, f, low, high, derivative("minimize", given.jac, (), start),
            derivative("minimize", given.hess, (), start, full((size,), 1, float)),
            **{name: getattr(given, name) for name in others},
        )  # fmt: skip
        return made, Limited(f.callback.formula, low, high)
    if not isinstance(given, dict):
        raise TypeError("a constraint is a dict, a LinearConstraint or a NonlinearConstraint")
    kind, args = given["type"].lower(), given.get("args", ())
    f = _vector_function(bound(given["fun"], args), start)
    entry = {"type": kind, "fun": f}
    if given.get("jac") is not None:
        entry["jac"] = derivative("minimize", given["jac"], args, start)
    (size,) = f.callback.formula.graph.outputs[0].shape
    return entry, Limited(f.callback.formula, *_limits(0, 0 if kind == "eq" else np.inf, size, "constraints"))


def constraints_of(given: Any, start: Node) -> list[tuple[object, Limited]]:
    """Each constraint for SciPy, and for the derivatives."""
    listed = given if isinstance(given, list | tuple) else [] if given is None else [given]
    return [_constraint(x, start) for x in listed]
