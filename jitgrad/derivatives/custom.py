"""Functions with derivatives of the user's own.

Where a derivative may be taken, the rules are traced at once, on directions that have no value. The part
that depends on those becomes a closed graph, which differentiation applies wherever it meets the call.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, overload

from jitgrad.autodiff.linearity import is_linear
from jitgrad.autodiff.reverse import NoDerivative, pullback
from jitgrad.derivatives.varying import (
    Function,
    as_now,
    as_tracer,
    defined_at,
    directions_for,
    in_place_of,
    is_continuous,
    like,
    outputs_of,
)
from jitgrad.frontend.access import get_attribute, use
from jitgrad.frontend.hosting import traced_or_hosted
from jitgrad.frontend.trace_rules import callee
from jitgrad.frontend.trees import leaves_of, with_leaves
from jitgrad.guards.reads import current_guards
from jitgrad.ir.arithmetic import stop_gradient
from jitgrad.ir.closures import applied, close_over
from jitgrad.ir.custom import custom_call
from jitgrad.ir.graph import Graph
from jitgrad.ir.leaves import variable
from jitgrad.ir.library import Routine, Site, call
from jitgrad.ir.node import Node, at_source
from jitgrad.ir.views import full
from jitgrad.runtime.compiled import name_of
from jitgrad.signatures import P, R
from jitgrad.tracer import TraceError, Tracer, as_node
from jitgrad.tracer.provenance import user_source
from jitgrad.tracer.trace import RunningRule, Untraceable, active_trace, current_trace, is_tracing
from jitgrad.variable import Variable

Stated = Sequence[Node | None]


def _zeros_for(given: Stated, binders: Sequence[Node]) -> list[Node]:
    return [x or full(binder.shape, 0, binder.dtype) for x, binder in zip(given, binders, strict=False)]


def _transposed(graph: Graph, count: int) -> Graph:
    """The transpose of a graph that is linear in its first `count` inputs. The others stay as they are."""
    binders, seeds = graph.inputs[:count], [variable(y.shape, y.dtype) for y in graph.outputs]
    found = pullback(graph.outputs, seeds, binders).gradients
    return Graph((*seeds, *graph.inputs[count:]), tuple(_zeros_for(found, binders)))


def _closure_guard(values: Sequence[Node], binders: Sequence[Node], name: str) -> Node:
    """A node at which differentiation fails, if it reaches `values` other than through `binders`."""
    graph, captured = close_over(values, binders)
    operands = applied(graph, [*map(stop_gradient, binders), *captured])
    what = f"{name} in a value that is not one of its differentiable arguments"
    routine = Routine(what, lambda xp, out, *operands: out[0].fill(0))
    return call(routine, operands, [((), values[0].dtype)])[0]


class _Custom(Generic[P, R]):
    """What `custom_vjp` and `custom_jvp` share. Outside a trace, it is the function itself."""

    __wrapped__: Function
    rules: tuple[Function, ...] = ()
    _is_reverse: bool

    def __init__(self, function: Function, nondiff_argnums: Sequence[int]) -> None:
        if not callable(function):
            raise TypeError(f"expected a function to give a rule to, not {type(function).__name__}")
        functools.update_wrapper(self, function, updated=())
        self.nondiff_argnums, self.rules = tuple(sorted(nondiff_argnums)), ()
        self._is_local = is_tracing()

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        return name_of(self) or (type(self), (self.__wrapped__, self.nondiff_argnums), {"rules": self.rules})

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        trace = active_trace.get()
        if trace is None:
            return self.__wrapped__(*args, **kwargs)
        if not self._is_local:
            current_guards().root(self)
        function, rules = get_attribute(self, "__wrapped__"), get_attribute(self, "rules")
        # A rule may call its own function. That call needs the rule only for a higher derivative.
        key = getattr(function, "__code__", function)
        if trace.levels <= sum(running.key is key for running in trace.rules):
            with _running(None):
                return _traced(function, *args, **kwargs)
        if not rules:
            method = "defvjp" if self._is_reverse else "defjvp"
            raise TraceError(f"{self._name} has no rule yet. Give it one with its method {method}")
        with _running(key):
            return self._with_rule(rules, _positional(function, args, kwargs))

    @property
    def _name(self) -> str:
        return getattr(self, "__name__", "this function")

    def _with_rule(self, rules: Sequence[Function], args: Sequence[Any]) -> Any:
        trace = current_trace()
        if any(not 0 <= number < len(args) for number in self.nondiff_argnums):
            raise TypeError(f"nondiff_argnums={self.nondiff_argnums} does not fit {len(args)} arguments")
        places = [n for n in range(len(args)) if n not in self.nondiff_argnums]
        fixed, varying = [args[n] for n in self.nondiff_argnums], tuple(args[n] for n in places)
        leaves = leaves_of(varying)
        inputs = {n: x for n, x in enumerate(map(as_tracer, leaves)) if x is not None and is_continuous(x)}
        with trace.fresh_binders([x.node for x in inputs.values()], is_level=False) as binders:
            inner = {n: x.holding(binder) for (n, x), binder in zip(inputs.items(), binders, strict=True)}
            for x in inner.values():
                x.writeable = False  # the rule says nothing of the derivative of a write
            varying = with_leaves(
                varying, [_like_leaf(x, inner[n]) if n in inner else x for n, x in enumerate(leaves)]
            )
            everything = [varying[places.index(n)] if n in places else x for n, x in enumerate(args)]
            result, outputs, directions, stated = self._trace_rules(rules, everything, fixed, varying, inner)
            continuous = [y for y in outputs if is_continuous(y)]
            if not continuous:
                return result
            values = trace.resolve([y.node for y in continuous])
            with at_source(user_source()):
                guard = _closure_guard(values, binders, self._name)
        graph, captured = close_over(trace.resolve(stated), directions)
        with at_source(user_source()):
            found = iter(self._call([x.node for x in inputs.values()], guard, values, graph, captured))
        outputs = [y.holding(next(found)) if is_continuous(y) else y for y in outputs]
        return with_leaves(result, list(map(_like_leaf, leaves_of(result), outputs)))

    def _trace_rules(
        self,
        rules: Sequence[Function],
        args: list[Any],
        fixed: list[Any],
        varying: tuple[Any, ...],
        inputs: dict[int, Tracer],
    ) -> tuple[Any, list[Tracer], list[Node], list[Node]]:
        """The result and its leaves, the directions that the rule took, and those that it gave."""
        raise NotImplementedError

    def _call(
        self, inputs: list[Node], guard: Node, values: list[Node], rule: Graph, captured: list[Node]
    ) -> Sequence[Node]:
        count, taken = len(inputs), len(rule.inputs) - len(captured)
        operands, name, source = [*inputs, guard, *values, *captured], self._name, user_source()
        linear = is_linear(rule.outputs, rule.inputs[:taken])
        forward = _transposed(rule, taken) if linear and self._is_reverse else rule

        def stated(graph: Graph, site: Site, given: Stated) -> list[Node]:
            return applied(
                graph, [*_zeros_for(given, graph.inputs), *site.operands[count + 1 + len(values) :]]
            )

        def tangents(site: Site, *given: Node | None) -> Stated:
            found = stated(forward, site, given[:count])
            if (leak := given[count]) is not None:  # so that the walk goes on to the guard, and fails there
                found[0] = found[0] + leak
            return found

        def cotangents(site: Site, *given: Node | None) -> Stated:
            if not self._is_reverse:
                raise NoDerivative(f"{name} in reverse mode, as its rule is not plainly linear", source)
            blocked = full((), 1, guard.dtype)
            return [*stated(rule, site, given), blocked, *[None] * (len(operands) - count - 1)]

        binders = tuple(variable(x.shape, x.dtype) for x in operands)
        return custom_call(
            name,
            Graph(binders, binders[count + 1 : count + 1 + len(values)]),
            operands,
            tangents=tangents if linear or not self._is_reverse else None,
            cotangents=None if linear else cotangents,
            varied=count + 1,
            is_linear=linear,
        )


def _like_leaf(leaf: Any, values: Tracer) -> Any:
    return values if isinstance(leaf, Variable) else in_place_of(leaf, values)


def _positional(function: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Sequence[Any]:
    """All the arguments by position, defaults included, as the rules get them."""
    if not kwargs and not getattr(function, "__defaults__", None):
        return args
    bound = inspect.signature(function).bind(*args, **kwargs)
    names = [x.name for x in bound.signature.parameters.values() if x.kind < x.VAR_POSITIONAL]
    if bound.kwargs.keys() - set(names):
        raise TypeError(f"{defined_at(function)}a custom rule cannot take keyword-only arguments")
    defaults = get_attribute(function, "__defaults__") if hasattr(function, "__defaults__") else None
    for name, value in zip(names[::-1], (defaults or ())[::-1], strict=False):
        bound.arguments.setdefault(name, use(value))
    return bound.args


@contextlib.contextmanager
def _running(key: Any) -> Iterator[None]:
    trace = current_trace()
    unknown = trace.unknown
    trace.rules.append(RunningRule(key, trace.flow.path))
    try:
        yield
    finally:
        trace.rules.pop()
        trace.unknown = unknown


def _traced(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return traced_or_hosted(function, callee(function), *args, **kwargs)
    except Untraceable as failure:
        if len(current_trace().rules) > 1:
            raise
        error = TraceError(
            "this step cannot be traced, nor called back from the program. Move it to a function that is "
            "defined outside the transformed one, takes and returns arrays, and leaves its arguments alone"
        )
        error.source = failure.source or error.source
        raise error from None


def _pair(returned: Any, rule: Function, expected: str) -> Sequence[Any]:
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise TypeError(f"{defined_at(rule)}this rule must return a pair: {expected}")
    return returned


def _unknown_like(models: Sequence[Tracer]) -> list[Node]:
    directions = [variable(x.shape, x.dtype) for x in models]
    current_trace().unknown |= frozenset(directions)
    return directions


def _stated(tree: Any, models: Sequence[Any], given: Any, rule: Function) -> Stated:
    numbers = [Tracer(as_node(0)) if x is None else x for x in map(as_tracer, models)]
    return directions_for(tree, numbers, given, f"{defined_at(rule)}the derivatives that this rule returns")


class CustomVJP(_Custom[P, R]):
    _is_reverse = True

    def defvjp(self, fwd: Function, bwd: Function) -> None:
        """`fwd(*args)` gives `(result, residuals)`, and `bwd(residuals, cotangent)` a tuple of cotangents."""
        self.rules = (fwd, bwd)

    def _trace_rules(
        self,
        rules: Sequence[Function],
        args: list[Any],
        fixed: list[Any],
        varying: tuple[Any, ...],
        inputs: dict[int, Tracer],
    ) -> tuple[Any, list[Tracer], list[Node], list[Node]]:
        fwd, bwd = rules
        result, residuals = _pair(_traced(fwd, *args), fwd, "the result, and what the backward rule needs")
        outputs = outputs_of(result, fwd)
        directions = _unknown_like([y for y in outputs if is_continuous(y)])
        remaining = iter(directions)
        given = with_leaves(result, [like(y, next(remaining) if is_continuous(y) else None) for y in outputs])
        residuals = as_now(residuals)
        returned = _traced(bwd, *fixed, residuals, given)
        if not isinstance(returned, tuple | list) or len(returned) != len(varying):
            raise TypeError(
                f"{defined_at(bwd)}this rule must return a tuple of {len(varying)}: for each differentiable "
                "argument its cotangent, or None"
            )
        stated = _stated(varying, leaves_of(varying), tuple(returned), bwd)
        cotangents = _zeros_for([stated[n] for n in inputs], [x.node for x in inputs.values()])
        return result, outputs, directions, cotangents


class CustomJVP(_Custom[P, R]):
    _is_reverse = False

    def defjvp(self, jvp: Function) -> Function:
        """`jvp(primals, tangents)` gives `(result, tangent)`. This method is also a decorator."""
        self.rules = (jvp,)
        return jvp

    def defjvps(self, *jvps: Function | None) -> None:
        """For each argument, `None` or a function `(its tangent, result, *args)` that gives its term."""
        if self.nondiff_argnums:
            raise TypeError("defjvps does not go with nondiff_argnums. Give None for those arguments instead")
        self.rules = (functools.partial(_sum_of_terms, self, jvps),)

    def _trace_rules(
        self,
        rules: Sequence[Function],
        args: list[Any],
        fixed: list[Any],
        varying: tuple[Any, ...],
        inputs: dict[int, Tracer],
    ) -> tuple[Any, list[Tracer], list[Node], list[Node]]:
        (jvp,), directions = rules, _unknown_like(list(inputs.values()))
        moving = dict(zip(inputs, directions, strict=True))
        numbers = enumerate(map(as_tracer, leaves_of(varying)))
        given = with_leaves(varying, [None if x is None else like(x, moving.get(n)) for n, x in numbers])
        result, tangent = _pair(_traced(jvp, *fixed, varying, given), jvp, "the result, and its tangent")
        outputs, trace = outputs_of(result, jvp), current_trace()
        # A rule that is hosted as a whole gives its result from the tangents too.
        still = [full(x.shape, 0, x.dtype) for x in directions]
        graph, captured = close_over(trace.resolve([y.node for y in outputs]), directions)
        outputs = list(map(Tracer.holding, outputs, applied(graph, [*still, *captured])))
        stated = zip(_stated(result, outputs, tangent, jvp), outputs, strict=True)
        return result, outputs, directions, [like(y, x).node for x, y in stated if is_continuous(y)]


def _sum_of_terms(function: Function, jvps: Sequence[Any], primals: Any, tangents: Any) -> tuple[Any, Any]:
    if len(jvps) != len(primals):
        raise TypeError(f"defjvps was given {len(jvps)} rules, but the function has {len(primals)} arguments")
    result = function(*primals)
    terms = [_traced(jvp, t, result, *primals) for jvp, t in zip(jvps, tangents, strict=True) if jvp]
    columns = zip(*map(leaves_of, terms), strict=True)
    return result, with_leaves(result, [sum(rest, first) for first, *rest in columns]) if terms else None


def _decorator(cls: Callable[..., Any], fun: Function | None, nondiff_argnums: Sequence[int]) -> Any:
    if fun is None:
        return functools.partial(cls, nondiff_argnums=nondiff_argnums)
    return cls(fun, nondiff_argnums)


@overload
def custom_vjp(fun: Callable[P, R], nondiff_argnums: Sequence[int] = ()) -> CustomVJP[P, R]: ...
@overload
def custom_vjp(*, nondiff_argnums: Sequence[int] = ()) -> Callable[[Callable[P, R]], CustomVJP[P, R]]: ...
def custom_vjp(fun: Function | None = None, nondiff_argnums: Sequence[int] = ()) -> Any:
    """`fun`, with the reverse-mode rule that is then given to its method `defvjp`.

    The arguments in `nondiff_argnums` get no cotangent, and come first in the call of the backward rule.
    """
    return _decorator(CustomVJP, fun, nondiff_argnums)


@overload
def custom_jvp(fun: Callable[P, R], nondiff_argnums: Sequence[int] = ()) -> CustomJVP[P, R]: ...
@overload
def custom_jvp(*, nondiff_argnums: Sequence[int] = ()) -> Callable[[Callable[P, R]], CustomJVP[P, R]]: ...
def custom_jvp(fun: Function | None = None, nondiff_argnums: Sequence[int] = ()) -> Any:
    """`fun`, with the forward-mode rule that is then given to its method `defjvp`.

    The arguments in `nondiff_argnums` have no tangent, and come first in the call of the rule.
    """
    return _decorator(CustomJVP, fun, nondiff_argnums)
