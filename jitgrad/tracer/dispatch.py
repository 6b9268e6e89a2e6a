"""Sends a library call on tracers to its traced version, or else runs it on plain values."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from types import GetSetDescriptorType
from typing import Any, NoReturn

import numpy as np

from jitgrad.ir.extents import moves
from jitgrad.ir.leaves import constant
from jitgrad.ir.node import Source, next_serial
from jitgrad.tracer import array, convert, devices, float_errors, mixed, ufuncs
from jitgrad.tracer.containers import contents, map_nested, map_parts, nested_leaves, nested_parts
from jitgrad.tracer.errors import TraceError, Unsupported
from jitgrad.tracer.instances import refill
from jitgrad.tracer.kinds import MISSING, is_numeric
from jitgrad.tracer.lengths import as_extents, as_integers
from jitgrad.tracer.provenance import blamed_source
from jitgrad.tracer.registry import TRACED, FromSource, traced_version
from jitgrad.tracer.stand_in import StandIn
from jitgrad.tracer.trace import Untraceable, current_trace, follow_user_line

_WAY_OUT = (
    "Write that step with supported NumPy or SciPy functions, wrap it in jitgrad.finite_differences, or pass "
    "the value through jitgrad.stop_gradient if no gradient should flow there"
)


def name_of(function: Any) -> str:
    owner = getattr(function, "__self__", None)
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", type(function).__name__)
    name = function.__name__ if name.startswith("pybind11_") else name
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


def sized(value: Any) -> Any:
    """Like `concrete`, for a size or a shape: an integer that can be a length becomes an extent."""
    return concrete(as_extents(value))


def plain_value(value: Any, user: str) -> Any:
    """Like `concrete`, but an error if that would drop a gradient. `user` names what needs the value."""
    if not (tracers := list(convert.tracers_in(value))):
        return value
    trace = current_trace()
    if trace.rules and not all(x.python_type in (int, bool) or trace.is_constant(x.node) for x in tracers):
        raise Untraceable
    if any(trace.carries_gradient(x.node) for x in tracers):
        refuse(user)
    return concrete(value)


def refuse(step: str) -> NoReturn:
    """Fail the whole call, whatever the function then catches, because a gradient cannot pass `step`."""
    current_trace().refuse(f"cannot differentiate through {step}. {_WAY_OUT}")


def lift(value: Any) -> Any:
    """`value` with its numeric arrays as tracers, so that traced values can be written into them."""

    def lift_array(x: Any) -> Any:
        if type(x) is not np.ndarray or not is_numeric(x.dtype):
            return x
        steps = [stride // x.itemsize for stride in x.strides]
        return array.Tracer(convert.as_node(x), array.Kind.ARRAY, steps)

    return map_nested(lift_array, value)


class PlainOperands:
    """The values of operands without a gradient, for untraced code, whose writes to them are kept."""

    def __init__(self, args: Sequence[Any], kwargs: dict[str, Any], user: str) -> None:
        self._user = user
        self._given: dict[int, tuple[array.Tracer, Any]] = {}
        self._copies: dict[int, tuple[Any, Any]] = {}  # each list or dict, and its copy
        self.originals: dict[int, object] = {}  # of the arrays and stand-ins, by the id of the plain value
        self.args = [self._unpack(x) for x in args]
        self.kwargs = {name: self._unpack(x) for name, x in kwargs.items()}
        self._note_values()

    def _note_values(self) -> None:
        self._copied = [(x, plain, contents(plain)) for x, plain in self._copies.values()]
        self._arrays = [(x, y, y.tobytes()) for x, y in self._given.values() if x.kind is array.Kind.ARRAY]
        self.originals |= {id(y): x for x, y, _ in self._arrays}
        self._models = {id(y): x for x, y in (*self._given.values(), *self._copies.values())}

    def _give(self, x: Any) -> Any:
        if isinstance(x, StandIn):
            self.originals[id(plain := x.plain_value(self._user))] = x
            return plain
        if not isinstance(x, array.Tracer):
            return x
        if id(x) not in self._given:
            self._given[id(x)] = (x, plain_value(x, self._user))
        return self._given[id(x)][1]

    def _unpack(self, x: Any) -> Any:
        if not any(isinstance(leaf, array.Tracer | StandIn) for leaf in nested_leaves(x)):
            return x
        if type(x) not in (list, dict):
            return map_parts(self._unpack, x) if isinstance(x, tuple | slice) else self._give(x)
        if id(x) not in self._copies:
            self._copies[id(x)] = x, map_parts(self._unpack, x)
        return self._copies[id(x)][1]

    def _packed(self, plain: Any) -> Any:
        """What the trace has for a value that the code has left in a container."""
        if id(plain) in self._models:
            return self._models[id(plain)]
        return map_parts(self._packed, plain)

    def containers_in(self, plain: Any) -> list[tuple[Any, Any]]:
        """The lists and dicts within `plain`, each after its original, which may be itself."""
        return [(self._models.get(id(x), x), x) for x in nested_parts(plain) if type(x) in (list, dict)]

    def lenders(self, arrays: Sequence[Any]) -> list[array.Tracer]:
        """The operands whose values share memory with one of `arrays`."""
        return [x for x, given, _ in self._arrays if any(np.may_share_memory(given, y) for y in arrays)]

    def were_changed(self) -> bool:
        return any(value.tobytes() != before for _, value, before in self._arrays) or any(
            list(map(id, contents(plain))) != list(map(id, before)) for _, plain, before in self._copied
        )

    def keep_writes(self) -> None:
        for tracer, value, before in self._arrays:
            if (value.shape, value.dtype) != (tracer.shape, tracer.dtype):
                current_trace().refuse(
                    f"cannot trace a change to the shape or dtype of an array by {self._user}. "
                    "Make a new array instead"
                )
            if value.tobytes() != before:
                tracer.write(convert.as_node(value))
        for container, plain, before in self._copied:
            if list(map(id, contents(plain))) != list(map(id, before)):
                refill(container, map_parts(self._packed, plain))
        self._note_values()

    def catch_up(self) -> None:
        """Traced code has run since `keep_writes`, and may have written to the originals."""
        for tracer, value, _ in self._arrays:
            value[...] = plain_value(tracer, self._user)
        for container, plain, _ in self._copied:
            refill(plain, map_parts(self._unpack, container))
        self._note_values()

    def take_back(self, result: Any, admit: Callable[[Any], Any], as_whole: bool = False) -> Any:
        """Keep the code's writes, and bring its result into the trace, leaf by leaf or `as_whole`."""

        def returned(value: Any) -> Any:
            admitted = admit(value)
            if type(value) in (np.nditer, memoryview) and not as_whole:  # it can write to the copies later
                now = [(copy, copy.tobytes()) for _, copy, _ in self._arrays]
                current_trace().finishers.add(
                    functools.partial(self._require_unwritten, now, blamed_source())
                )
            if id(value) in self._models and type(value) in (np.ndarray, list, dict):
                return self._models[id(value)]
            if self._arrays and convert.is_traced(admitted) and not convert.is_traced(value):
                for tracer in self.lenders([np.asarray(value)] if hasattr(value, "__array__") else []):
                    for view in convert.tracers_in(admitted):
                        view.buffer.may_alias(tracer.buffer, self._refuse_view)
            return admitted

        self.keep_writes()
        return returned(result) if as_whole else map_nested(returned, result)

    def _require_unwritten(
        self, arrays: Sequence[tuple[Any, bytes]], source: Source | None, _: object
    ) -> None:
        if any(x.tobytes() != before for x, before in arrays):
            error = TraceError(f"cannot trace a write through {self._user}. Assign to the array by its index")
            error.source = source
            raise error

    def _refuse_view(self) -> NoReturn:
        current_trace().refuse(
            f"this array shares memory with one that was written to, by a view from {self._user}. "
            "Copy that function's result"
        )


def call_on_values(
    function: Callable[..., Any], args: Any, kwargs: Any, user: str, admit: Callable[[Any], Any] = lift
) -> Any:
    """Run code that is known to be pure on the values of tracers that carry no gradient."""
    operands = PlainOperands(args, kwargs, user)
    return operands.take_back(function(*operands.args, **operands.kwargs), admit)


def _refusal(traced: Callable[..., Any], args: Any, kwargs: Any) -> str | None:
    try:
        inspect.signature(traced).bind(*args, **kwargs)
    except TypeError as error:
        return str(error)
    return None


def _without_defaults(function: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """Packages pass on every option that they have, most of them as they came."""
    try:
        defaults = {name: x.default for name, x in inspect.signature(function).parameters.items()}
    except (TypeError, ValueError):
        return kwargs

    def is_default(value: object, default: object) -> bool:
        return value is default or (type(value) is type(default) in (int, float, str) and value == default)

    return {name: x for name, x in kwargs.items() if not is_default(x, defaults.get(name, MISSING))}


def _owning(since: int, result: Any) -> Any:
    """A result in new memory is the user's own array, even if the traced version made it as a view."""
    if type(result) is array.Tracer and result.buffer.serial > since:
        result.owner = None
    return result


def _leave_to_numbers(*operands: Any) -> None:
    """An error is NumPy's own only if it is found with plain lengths."""
    trace = current_trace()
    sizes = [x.size for x in convert.tracers_in(operands) if moves(x.size)]
    if not all(trace.is_outer(constant(n)) for n in sizes):
        trace.flow.refuse()
    if sizes or any(isinstance(x, StandIn) for x in nested_leaves(operands)):
        trace.pin_all()
    trace.lengths.pin_all()


def call_either(original: Any, traced: Callable[..., Any] | None, plain: Any, args: Any, kwargs: Any) -> Any:
    """Call `traced`, or else `plain` on values, if there is none or it refuses these arguments."""
    if kinds := float_errors.asked_for(current_trace()):
        run = functools.partial(_call_either, original, traced, plain, args, kwargs)
        return float_errors.watched(kinds, original, plain, run, args, kwargs)
    return _call_either(original, traced, plain, args, kwargs)


def _call_either(original: Any, traced: Callable[..., Any] | None, plain: Any, args: Any, kwargs: Any) -> Any:
    follow_user_line()
    reason = "it has no traced version"
    if traced is not None:
        try:
            since = next_serial()
            result = _owning(since, traced(*args, **kwargs))
            if current_trace().has_moved_arrays:
                devices.follow(result, (args, kwargs), since)
            return as_integers(result)
        except Unsupported as error:
            reason = error.args[0]
        except Exception as error:
            if not isinstance(error, TypeError) or (refusal := _refusal(traced, args, kwargs)) is None:
                _leave_to_numbers(args, kwargs)
                raise
            if len(options := _without_defaults(original, kwargs)) < len(kwargs):
                return _call_either(original, traced, plain, args, options)
            reason = f"its traced version {refusal}"
    if plain is original and not isinstance(plain, np.ufunc):
        return current_trace().frontend.call_without_rule(plain, args, kwargs, reason)
    return call_on_values(plain, args, kwargs, f"{name_of(original)}: {reason}")


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a library function, or a method of a library object, on arguments that may be traced."""
    is_ufunc = isinstance(function, np.ufunc)
    if is_ufunc and not kwargs and any(map(mixed.is_mixed, args)):
        return mixed.operate(function, args, functools.partial(call, function))
    if not is_ufunc or kwargs or not {array.Tracer, int, float}.issuperset(map(type, args)):
        args, kwargs = mixed.arguments(function, args, kwargs)
    if is_ufunc:
        return call_either(function, ufuncs.traced_ufunc(function), function, args, kwargs)
    return call_either(function, traced_version(function), function, *_with_plain_integers(args, kwargs))


def _with_plain_integers(args: Any, kwargs: Any) -> tuple[Any, Any]:
    """A traced Python integer is most likely an axis or a size, which traced versions need plainly."""

    def plain(x: Any) -> Any:
        if type(x) is tuple:
            return tuple(map(plain, x))
        is_integer = isinstance(x, array.Tracer) and x.weak and x.dtype.kind == "i"
        return sized(x) if is_integer and current_trace().is_outer(x.node) else x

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


def _trace_source(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    return current_trace().frontend.call_tested_source(original, args, kwargs)


def from_source(namespace: object, names: str) -> None:
    """Register functions whose source is known to trace well, so that it is traced for data too.

    That of any other function is traced only for a gradient. A name that this version lacks is skipped.
    """
    for original in filter(None, (getattr(namespace, name, None) for name in names.split())):
        TRACED[original] = rule = FromSource(_trace_source, original)
        vars(rule)["__wrapped__"] = original
