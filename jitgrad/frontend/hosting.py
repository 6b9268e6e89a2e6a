"""Inside a custom rule, a call that cannot be traced becomes a call back to Python from the program.

Each call there is first traced. If it needs plain values, its effects are undone and it is *hosted*,
provided that it takes and gives nothing but arrays and fixed things. If not, the call around it is.
"""

from __future__ import annotations

import contextlib
import contextvars
import copy
import functools
import inspect
import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import optree

from jitgrad.frontend import trees
from jitgrad.frontend.control.snapshot import Opaque, Snapshot
from jitgrad.guards.reach import Reach
from jitgrad.guards.reads import current_guards
from jitgrad.ir.graph import substitute
from jitgrad.ir.leaves import constant
from jitgrad.ir.library import Routine, call
from jitgrad.ir.node import INDEX, Node, at_source, native
from jitgrad.ir.routines.host import host_routine
from jitgrad.ir.views import full
from jitgrad.tracer import dispatch
from jitgrad.tracer.array import Kind, Tracer
from jitgrad.tracer.closures import is_prepared
from jitgrad.tracer.convert import is_plain_numeric, tracer_behind
from jitgrad.tracer.errors import TraceError, name_user_line
from jitgrad.tracer.kinds import ATOMS
from jitgrad.tracer.provenance import user_source
from jitgrad.tracer.trace import Untraceable, current_trace

Function = Callable[..., Any]


@dataclass(frozen=True, eq=False)
class _Job:
    """A call whose traced arguments are blanks, each the `Kind` of value that goes there."""

    function: Function
    arguments: Any  # `(args, kwargs)`

    def run(self, arrays: Sequence[Any]) -> tuple[Any, bool]:
        """The function's result on copies of `arrays`, and whether it wrote to those."""
        copies = [np.array(x, order="C") for x in arrays]
        remaining = iter(copies)

        def filled(leaf: Any) -> Any:
            return leaf.plain(next(remaining)) if isinstance(leaf, Kind) else leaf

        def untraced() -> Any:
            args, kwargs = trees.map_leaves(filled, self.arguments)
            return self.function(*args, **kwargs)

        result = contextvars.Context().run(untraced)
        are_same = (np.array_equal(*pair, equal_nan=True) for pair in zip(arrays, copies, strict=True))
        return result, not all(are_same)


def _results(*arrays: Any, job: _Job, types: tuple[Any, ...]) -> list[Any]:
    result, has_written = job.run(arrays)
    found = [np.asarray(x) for x in optree.tree_leaves(result)]
    if has_written:
        raise TraceError(f"{dispatch.name_of(job.function)} wrote to its argument. Give it a copy")
    if len(found) != len(types) or not all(
        x.shape == shape and np.can_cast(x.dtype, dtype, "same_kind")
        for x, (shape, dtype) in zip(found, types, strict=True)
    ):
        raise TraceError(
            f"the shapes and dtypes that {dispatch.name_of(job.function)} returns must not depend on "
            "the values of its arguments, since it is called from a compiled program"
        )
    return found


@functools.cache
def _routine(name: str) -> Routine:
    return Routine(f"{name}, which cannot be traced", host_routine(_results))


def _is_fixed(value: Any) -> bool:
    """Whether `value` hides no tracer, and so can be kept for later calls."""
    guards = current_guards()
    if id(value) in guards.externals:
        return inspect.isfunction(value) or not Reach(guards, [value]).held_back
    if isinstance(value, types.FunctionType):
        return not is_prepared(value)
    if inspect.isroutine(value):
        return _is_fixed(getattr(value, "__self__", None))
    return isinstance(value, (type, types.ModuleType, *ATOMS)) or type(value) in (np.ufunc, type(np.sum))


def _examples(nodes: Sequence[Node]) -> list[Any]:
    """Values like those that the function will get: a loop's first ones, and ones for a cotangent."""
    trace = current_trace()
    for attempt in reversed(trace.flow.loops):
        loop = attempt.loop
        nodes = substitute(trace.expose(nodes), {loop.position: constant(0, INDEX), **loop.starts})
    nodes = substitute(trace.expose(nodes), {x: full(x.shape, 1, x.dtype) for x in trace.unknown})
    if not trace.flow.loops:
        trace.settle()
    return [trace.peek(x) for x in nodes]


def hosted(function: Function, args: Sequence[Any], owner: object) -> Any:
    """`function(*args)`, made whenever the program runs. It is ours, and runs the code of `owner`."""
    failure = TraceError(
        f"{dispatch.name_of(owner)} is called from the compiled program, "
        "so it must take and give only arrays, "
        "numbers and objects made before the call, and must not write to its arguments"
    )
    current_guards().pin((owner, getattr(owner, "__self__", None) if inspect.isroutine(owner) else None))
    return _hosted(function, args, {}, failure, owner)


def _hosted(function: Function, args: Any, kwargs: Any, failure: BaseException, owner: object) -> Any:
    guards, traced = current_guards(), []
    guards.calls_back = True

    def blank(leaf: Any) -> Any:
        leaf = tracer_behind(leaf)
        if isinstance(leaf, Tracer):
            traced.append(leaf.node)
            return leaf.kind
        if not _is_fixed(leaf):
            raise failure
        guards.pin((leaf, getattr(leaf, "__self__", None) if inspect.isroutine(leaf) else None))
        return leaf

    job = _Job(
        blank(function) if owner is function else function, trees.map_leaves(blank, (tuple(args), kwargs))
    )
    if Reach(guards, [owner], by_name=True).held_back:
        raise TraceError(
            f"{dispatch.name_of(function)} cannot be traced, and so would not see what this call has written "
            "to a variable that it reads. Pass it that value as an argument"
        )
    try:
        with np.errstate(all="ignore"):
            example, has_written = job.run(_examples(traced))
    except Exception as error:
        name_user_line(error)
        raise
    leaves, structure = optree.tree_flatten(example)
    if has_written or not leaves or not all(map(is_plain_numeric, leaves)):
        raise failure
    types = tuple((x.shape, native(x.dtype)) for x in map(np.asarray, leaves))
    with at_source(user_source()):
        results = call(_routine(dispatch.name_of(function)), traced, types, job=job, types=types)
    return structure.unflatten(map(Tracer, results, map(Kind.of, leaves)))


@contextlib.contextmanager
def _undone_if_untraceable(roots: Sequence[Any]) -> Iterator[None]:
    trace = current_trace()
    paths = list(trace.flow.path.lineage()) if trace.flow.path else []
    before = [(path.event, copy.copy(path.assumed), copy.copy(path.taken)) for path in paths]
    was_printing, snapshot = trace.is_printing, None
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(Opaque):
            snapshot = stack.enter_context(Snapshot(roots))
        try:
            yield
            if trace.unknown and paths and paths[0] is trace.rules[-1].path:
                for node in (paths[0].event, *paths[0].assumed):  # these outlive the rule
                    trace.demand(node)
        except Untraceable:
            if snapshot is not None:
                snapshot.undo()
            trace.is_printing = was_printing
            for path, state in zip(paths, before, strict=True):
                path.event, path.assumed, path.taken = state
            raise


def traced_or_hosted(function: Function, traced: Function, /, *args: Any, **kwargs: Any) -> Any:
    """`traced(*args, **kwargs)`, or else the call of `function` itself, made whenever the program runs."""
    try:
        with _undone_if_untraceable([traced, args, kwargs]):
            return traced(*args, **kwargs)
    except Untraceable as failure:
        return _hosted(function, args, kwargs, failure, function)
