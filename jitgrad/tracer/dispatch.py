"""Sends a library call on tracers to its traced version, or else runs it on plain values."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import GetSetDescriptorType
from typing import Any, NoReturn

import numpy as np

from jitgrad.ir.node import next_serial
from jitgrad.tracer import array, convert, mixed, ufuncs
from jitgrad.tracer.containers import map_nested, nested_leaves
from jitgrad.tracer.errors import TraceError, Unsupported
from jitgrad.tracer.registry import INTERCEPTORS, TRACED, traced_version
from jitgrad.tracer.stand_in import StandIn
from jitgrad.tracer.trace import Untraceable, current_trace, follow_user_line

_WAY_OUT = (
    "Write that step with supported NumPy or SciPy functions, or pass the value through "
    "jitgrad.stop_gradient if no gradient should flow there"
)


def name_of(function: Any) -> str:
    owner = getattr(function, "__self__", None)
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", type(function).__name__)
    if isinstance(owner, np.ufunc):
        return f"{owner.__name__}.{function.__name__}"
    module = getattr(function, "__module__", None)
    return f"{module.split('._')[0]}.{name}" if module and module != "builtins" else name


def concrete(value: Any) -> Any:
    """`value` with each tracer in it replaced by what it stands for in this call, under a guard.

    No gradient flows through the result, so use it only for what has none: a shape, an axis, a choice.
    """

    def look(x: Any) -> Any:
        if not isinstance(x, array.Tracer):
            return x
        follow_user_line()
        x = mixed.settled(x)
        return x.kind.plain(np.array(current_trace().concrete(x.node)))

    return map_nested(look, value)


def plain_value(value: Any, user: str) -> Any:
    """Like `concrete`, but an error if that would drop a gradient. `user` names what needs the value."""
    trace, tracers = current_trace(), list(convert.tracers_in(value))
    if trace.rules and not all(x.python_type in (int, bool) or trace.is_constant(x.node) for x in tracers):
        raise Untraceable
    if any(trace.carries_gradient(x.node) for x in tracers):
        refuse(user)
    return concrete(value)


def refuse(step: str) -> NoReturn:
    """Fail the whole call, whatever the function then catches, because a gradient cannot pass `step`."""
    error = current_trace().refusal = TraceError(f"cannot differentiate through {step}. {_WAY_OUT}")
    raise error


def lift(value: Any) -> Any:
    """`value` with its numeric arrays as tracers, so that traced values can be written into them."""

    def lift_array(x: Any) -> Any:
        if type(x) is not np.ndarray or not convert.is_numeric(x.dtype):
            return x
        steps = [stride // x.itemsize for stride in x.strides]
        return array.Tracer(convert.as_node(x), array.Kind.ARRAY, steps)

    return map_nested(lift_array, value)


def call_on_values(
    function: Callable[..., Any], args: Any, kwargs: Any, user: str, admit: Callable[[Any], Any] = lift
) -> Any:
    """Run untraced code on the values of tracers that carry no gradient. Its writes to them are kept.

    `admit` brings each leaf of the result into the trace.
    """
    given: dict[int, tuple[array.Tracer, Any]] = {}

    def give(x: Any) -> Any:
        if isinstance(x, StandIn):
            return x.plain_value(user)
        if not isinstance(x, array.Tracer):
            return x
        if id(x) not in given:
            given[id(x)] = (x, plain_value(x, user))
        return given[id(x)][1]

    def unpack(x: Any) -> Any:
        # A container with nothing to replace is passed as itself, in case the code changes it.
        has_parts = any(isinstance(leaf, array.Tracer | StandIn) for leaf in nested_leaves(x))
        return map_nested(give, x) if has_parts else x

    args, kwargs = [unpack(x) for x in args], {name: unpack(x) for name, x in kwargs.items()}
    arrays = [(x, value, value.tobytes()) for x, value in given.values() if x.kind is array.Kind.ARRAY]
    result = function(*args, **kwargs)
    for tracer, value, before in arrays:
        if value.tobytes() != before:
            tracer.write(convert.as_node(value))
    originals = {id(value): tracer for tracer, value, _ in arrays}
    return map_nested(lambda x: originals[id(x)] if id(x) in originals else admit(x), result)


def _refusal(traced: Callable[..., Any], args: Any, kwargs: Any) -> str | None:
    try:
        inspect.signature(traced).bind(*args, **kwargs)
    except TypeError as error:
        return str(error)
    return None


def _owning(since: int, result: Any) -> Any:
    """A result in new memory is the user's own array, even if the traced version made it as a view."""
    if type(result) is array.Tracer and result.buffer.serial > since:
        result.owner = None
    return result


def call_either(original: Any, traced: Callable[..., Any] | None, plain: Any, args: Any, kwargs: Any) -> Any:
    """Call `traced`, or else `plain` on values, if there is none or it refuses these arguments."""
    follow_user_line()
    reason = "it has no traced version"
    if traced is not None:
        for intercept in INTERCEPTORS:
            if (result := intercept(original, traced, args, kwargs)) is not NotImplemented:
                return result
        try:
            return _owning(next_serial(), traced(*args, **kwargs))
        except Unsupported as error:
            reason = error.args[0]
        except TypeError:
            if (refusal := _refusal(traced, args, kwargs)) is None:
                raise
            reason = f"its traced version {refusal}"
    return call_on_values(plain, args, kwargs, f"{name_of(original)}: {reason}")


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a library function, or a method of a library object, on arguments that may be traced."""
    if isinstance(function, np.ufunc) and not kwargs and any(map(mixed.is_mixed, args)):
        return mixed.operate(function, args, functools.partial(call, function))
    args, kwargs = mixed.arguments(function, args, kwargs)
    if isinstance(function, np.ufunc):
        return call_either(function, ufuncs.traced_ufunc(function), function, args, kwargs)
    return call_either(function, traced_version(function), function, *_with_plain_integers(args, kwargs))


def _with_plain_integers(args: Any, kwargs: Any) -> tuple[Any, Any]:
    """A traced Python integer is most likely an axis or a size, which traced versions need plainly."""

    def plain(x: Any) -> Any:
        if type(x) is tuple:
            return tuple(map(plain, x))
        is_integer = isinstance(x, array.Tracer) and x.weak and x.dtype.kind == "i"
        return concrete(x) if is_integer and current_trace().is_outer(x.node) else x

    return plain(tuple(args)), {name: plain(x) for name, x in kwargs.items()}


def call_member(member: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a method of `np.ndarray`, or read one of its attributes, on a tracer."""

    def plain(x: Any, *rest: Any, **options: Any) -> Any:
        found = getattr(np.asarray(x), member.__name__)
        return found if isinstance(member, GetSetDescriptorType) else found(*rest, **options)

    if member not in (np.ndarray.__getitem__, np.ndarray.__setitem__):
        rest, kwargs = _with_plain_integers(*mixed.arguments(member, args[1:], kwargs))
        args = (args[0], *rest)
    return call_either(member, TRACED.get(member), plain, args, kwargs)
