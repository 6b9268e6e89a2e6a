"""NumPy's protocols: operands that take a call over, and results that keep the subclass of an operand."""

from __future__ import annotations

import functools
import importlib
import operator
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jitgrad.frontend import access, items, operators
from jitgrad.frontend.namespaces import lookup, own_names
from jitgrad.frontend.purity import holds_objects
from jitgrad.tracer import dispatch
from jitgrad.tracer.array import Tracer
from jitgrad.tracer.containers import map_nested, nested_leaves
from jitgrad.tracer.convert import asarray
from jitgrad.tracer.errors import TraceError
from jitgrad.tracer.kinds import (
    MISSING,
    NumPyFunction,
    bound_to,
    is_installed_class,
    is_python_class,
    is_user_class,
)
from jitgrad.tracer.operators import OPERATORS
from jitgrad.tracer.registry import replaces
from jitgrad.tracer.subclasses import Subclassed, base_arrays, class_of, view_arguments, view_as
from jitgrad.tracer.trace import callee, current_trace

# The special methods of `np.ndarray` that are ufuncs: the ufunc, and "r" or "i" if reflected or in place.
_OPERATORS = {
    f"__{mode}{function.__name__.strip('_')}__": (ufunc, mode)
    for function, ufunc in OPERATORS.items()
    for mode in ("", "r", "i")
} | {"__rshift__": (np.right_shift, ""), "__invert__": (np.invert, "")}
# The methods that NumPy writes in Python, as ufuncs and their reductions.
_IN_PYTHON = {"max": "_amax", "min": "_amin"} | {
    name: f"_{name}" for name in ("sum", "prod", "any", "all", "mean", "var", "std", "clip")
}
_CONVERSIONS = {"__float__": float, "__int__": int, "__complex__": complex, "__bool__": bool, "__len__": len}
# A subclass that defines no more of an array's members than these behaves as an array in NumPy's own code.
_PASSIVE = {
    "__new__",
    "__init__",
    "__doc__",
    "__dict__",
    "__module__",
    "__repr__",
    "__str__",
    "__reduce__",
    "__setstate__",
} | {f"__array_{name}__" for name in ("finalize", "wrap", "priority", "function")}


def _takers(operands: Sequence[Any], protocol: str) -> list[tuple[Any, Callable[..., Any]]]:
    """The operands that override `protocol`, one of each class, with subclasses ahead of their bases."""
    found: list[tuple[Any, Callable[..., Any]]] = []
    for operand in operands:
        cls = class_of(operand)
        if not is_user_class(cls) or any(class_of(x) is cls for x, _ in found):
            continue
        if lookup(cls, protocol) is None:
            raise TypeError(f"operand '{cls.__name__}' does not support ufuncs (__array_ufunc__=None)")
        if (method := access.user_method(operand, protocol)) is not None:
            place = next((n for n, (x, _) in enumerate(found) if issubclass(cls, class_of(x))), len(found))
            found.insert(place, (operand, method))
    return found


def _first_answer(
    takers: Sequence[tuple[Any, Callable[..., Any]]], name: str, *args: Any, **kwargs: Any
) -> Any:
    for _, method in takers:
        if (result := method(*args, **kwargs)) is not NotImplemented:
            return result
    raise TypeError(f"no implementation found for '{name}' on types {[class_of(x) for x, _ in takers]}")


def _ufunc_call(ufunc: np.ufunc, method: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if method in ("__call__", "outer"):
        inputs, extra = args[: ufunc.nin], {"out": tuple(args[ufunc.nin :])} if args[ufunc.nin :] else {}
    else:
        count = {"at": len(args), "reduceat": 2}.get(method, 1)
        names = ("axis", "dtype", "out", "keepdims", "initial", "where")
        inputs, extra = args[:count], dict(zip(names, args[count:], strict=False))
    options = {**extra, **kwargs}
    out = options.pop("out", None)
    outputs = out if type(out) is tuple else (out,)
    if any(x is not None for x in outputs):
        options["out"] = outputs
    takers = _takers([*inputs, *outputs, options.get("where")], "__array_ufunc__")
    return _first_answer(takers, ufunc.__name__, ufunc, method, *inputs, **options) if takers else MISSING


def overridden(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The result of a call of NumPy in which the class of an operand has a say; else `MISSING`."""
    owner = bound_to(function)
    if type(owner) is types.GetSetDescriptorType and args and type(args[0]) is Subclassed:
        return _inherited(owner, args[0], (), {})
    if not holds_objects((args, kwargs)):
        return MISSING
    if (
        getattr(function, "__objclass__", None) in (np.ndarray, object)
        and args
        and type(args[0]) is Subclassed
    ):
        return _inherited(function, args[0], args[1:], kwargs)
    result, leaves = MISSING, list(nested_leaves((args, kwargs)))
    if isinstance(function, np.ufunc) or isinstance(owner, np.ufunc):
        result = _ufunc_call(owner or function, function.__name__ if owner else "__call__", args, kwargs)
    elif isinstance(function, NumPyFunction) and (takers := _takers(leaves, "__array_function__")):
        classes = (callee(type)(x) for x in leaves)
        kinds = tuple(dict.fromkeys(cls for cls in classes if hasattr(cls, "__array_function__")))
        result = _first_answer(takers, function.__name__, function, kinds, tuple(args), kwargs)
    if result is MISSING and isinstance(function, np.ufunc) and not kwargs:
        result = operators.on_objects(function, args)
    if result is MISSING and Subclassed in map(type, leaves):
        return _as_numpy_does(function, args, kwargs)
    return result


def _names_of(cls: type) -> list[str]:
    """Under a guard, unless it is a package's."""
    return list(vars(cls)) if is_installed_class(cls) else own_names(cls)


def _is_passive(cls: type) -> bool:
    written = (name for base in cls.__mro__ if is_python_class(base) for name in _names_of(base))
    return not any(hasattr(np.ndarray, name) and name not in _PASSIVE for name in written)


def _drops_subclasses(source: types.FunctionType) -> bool:
    """Most of `np.linalg` and `np.fft` hands base arrays to compiled code, and at most wraps the result."""
    is_wrapper = source.__module__.startswith(("numpy.linalg", "numpy.fft"))
    return is_wrapper and not {"asarray", "_makearray"}.isdisjoint(source.__code__.co_names)


def _as_numpy_does(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    source = getattr(function, "_implementation", function)
    is_passive = all(_is_passive(x.subclass) for x in nested_leaves((args, kwargs)) if type(x) is Subclassed)
    if type(source) is types.FunctionType and not is_passive and not _drops_subclasses(source):
        return current_trace().frontend.call_source(source, args, kwargs)
    return _rewrapped(callee(function)(*base_arrays(args), **base_arrays(kwargs)), source, args, kwargs)


class _Probe(np.ndarray):
    """What NumPy is given for an operand of a subclass, to see which results it makes of that subclass."""

    subclass: type
    source: Subclassed | None = None
    wrapping: tuple[Any, ...] | None = None  # the further arguments of the subclass's own `__array_wrap__`

    def __array_finalize__(self, parent: object) -> None:
        self.source = getattr(parent, "source", None)


class _NeedsUfunc(Exception):
    """Compiled code has called a ufunc that the subclass overrides."""


def _probe_class(cls: type) -> type[_Probe]:
    def wrap(self: _Probe, array: Any, context: Any = None, return_scalar: bool = False) -> _Probe:
        result = array.view(type(self))
        result.source, result.wrapping = self.source, (context, return_scalar)
        return result

    def take_over(*args: object, **options: object) -> None:
        raise _NeedsUfunc

    members = {"subclass": cls, "__array_priority__": lookup(cls, "__array_priority__")}
    if type(members["__array_priority__"]) is types.GetSetDescriptorType:
        del members["__array_priority__"]
    for name, method in (("__array_wrap__", wrap), ("__array_ufunc__", take_over)):
        if type(lookup(cls, name)) is types.FunctionType:
            members[name] = method
    return type("Probe", (_Probe,), members)


def _rewrapped(result: Any, plain: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """`result`, made of base arrays, with the classes that `plain(*args, **kwargs)` would give it."""
    trace, classes = current_trace(), functools.cache(_probe_class)
    operands: dict[int, tuple[object, object]] = {}

    def example(value: Any) -> Any:
        if type(value) is Subclassed:
            probe = example(value.base_array).view(classes(value.subclass))
            probe.source = value
        elif not isinstance(value, Tracer):
            return value
        elif trace.is_known(value.node) and not trace.unknown:
            probe = value.kind.plain(np.array(trace.peek(value.node)))
        else:
            regular = np.ones(value.shape) + (
                np.eye(value.shape[-2], value.shape[-1]) if value.ndim > 1 else 0
            )
            probe = value.kind.plain(np.array(regular * (value.dtype.kind not in "iu"), value.dtype))
        operands[id(probe)] = probe, value
        return probe

    def like(found: Any, traced: Any) -> Any:
        if isinstance(found, list | tuple) and isinstance(traced, list | tuple) and len(found) == len(traced):
            parts = map(like, found, traced)
            return list(parts) if isinstance(traced, list) else tuple.__new__(type(traced), parts)
        if not isinstance(found, _Probe):
            return traced
        if id(found) in operands:
            return operands[id(found)][1]
        if found.wrapping is None or found.source is None:
            return view_as(found.subclass, asarray(traced), found.source)
        context, return_scalar = found.wrapping
        context = context and (
            context[0],
            map_nested(lambda x: operands.get(id(x), (x, x))[1], context[1]),
            context[2],
        )
        wrap = access.get_attribute(found.source, "__array_wrap__")
        takes_all = wrap.__func__.__code__.co_argcount > 3 or wrap.__func__.__code__.co_flags & 4
        return callee(wrap)(asarray(traced), context, *([return_scalar] if takes_all else []))

    if not any(isinstance(x, Tracer) for x in nested_leaves(result)):
        return result
    try:
        with np.errstate(all="ignore"):
            found = plain(*map_nested(example, args), **map_nested(example, kwargs))
    except _NeedsUfunc:
        name = dispatch.name_of(plain)
        raise TraceError(
            f"cannot trace {name} of a subclass with its own __array_ufunc__. Call the ufunc"
        ) from None
    return like(found, result)


def _operator(instance: Subclassed, name: str, others: Sequence[Any]) -> Any:
    ufunc, mode = _OPERATORS[name]
    for other in others[:1] if mode != "i" else ():
        cls = class_of(other)
        has_priority = getattr(cls, "__array_priority__", None) is not None and not issubclass(
            cls, np.ndarray | Tracer
        )
        if getattr(cls, "__array_ufunc__", True) is None or (
            has_priority and not hasattr(cls, "__array_ufunc__")
        ):
            return NotImplemented
    operands = (*others[:1], instance) if mode == "r" else (instance, *others[:1])
    return callee(ufunc)(*operands, **({"out": (instance,)} if mode == "i" else {}))


def _trace(
    a: Subclassed, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None
) -> Any:
    diagonal = _inherited(np.ndarray.diagonal, a, (offset, axis1, axis2), {})
    return callee(np.add.reduce)(diagonal, axis=-1, dtype=dtype, out=out)


def _running(
    ufunc: np.ufunc, a: Subclassed, axis: int | None = None, dtype: Any = None, out: Any = None
) -> Any:
    a = _inherited(np.ndarray.ravel, a, (), {}) if axis is None else a
    return callee(ufunc.accumulate)(a, axis=axis or 0, dtype=dtype, out=out)


# The compiled methods that call a ufunc, which the subclass may take over.
_BY_UFUNCS: dict[str, Callable[..., Any]] = {
    "trace": _trace,
    "cumsum": functools.partial(_running, np.add),
    "cumprod": functools.partial(_running, np.multiply),
}


def _inherited(member: Any, instance: Subclassed, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """A method or attribute of `np.ndarray` itself, on an instance of a subclass."""
    name, array = member.__name__, instance.base_array
    if name in _OPERATORS:
        return _operator(instance, name, args)
    if name in _CONVERSIONS:
        return callee(_CONVERSIONS[name])(array)
    if name in ("__array_finalize__", "__init__"):
        return None
    if name == "__iter__":
        return (items.get_item(instance, index) for index in range(len(array)))
    if name == "__array_ufunc__":
        ufunc, method, *inputs = args
        if _takers([*inputs, *kwargs.get("out", ())], name):
            return NotImplemented
        return callee(ufunc if method == "__call__" else getattr(ufunc, method))(*inputs, **kwargs)
    if name == "__array_function__":
        is_known = all(issubclass(cls, np.ndarray) for cls in args[1])
        return _as_numpy_does(args[0], args[2], args[3]) if is_known else NotImplemented
    if name == "__array_wrap__":
        wrapped = asarray(args[0])
        if not wrapped.shape and type(_Probe(()).__array_wrap__(np.zeros(()), *args[1:])) is not _Probe:
            return wrapped[()]
        return view_as(instance.subclass, wrapped, instance)
    if name == "view":
        dtype, cls = view_arguments(*args, **kwargs)
        cls = cls or instance.subclass
        return array.view(dtype) if cls is np.ndarray else view_as(cls, array.view(dtype), instance)
    if name in ("__copy__", "__deepcopy__"):
        return view_as(instance.subclass, array.copy(), instance)
    if name in _IN_PYTHON and not _is_passive(instance.subclass):
        source = getattr(importlib.import_module("numpy._core._methods"), _IN_PYTHON[name])
        return current_trace().frontend.call_source(source, (instance, *args), kwargs)
    if name in _BY_UFUNCS and not _is_passive(instance.subclass):
        return _BY_UFUNCS[name](instance, *args, **kwargs)
    if name == "__array__":
        return callee(np.asarray)(array.view(), *args, **kwargs)
    if name == "__array_interface__":
        return access.get_attribute(array, name)
    if isinstance(member, types.GetSetDescriptorType):
        return _rewrapped(getattr(array, name), operator.attrgetter(name), [instance], {})
    method = (
        getattr(array, name)
        if hasattr(Tracer, name)
        else functools.partial(dispatch.call_member, member, array)
    )
    result = method(*base_arrays(args), **base_arrays(kwargs))
    return _rewrapped(result, member, (instance, *args), kwargs)


@replaces(np.ndarray.__new__)
def _new_array(
    cls: type, shape: Any, dtype: Any = float, buffer: Any = None, *layout: Any, **options: Any
) -> Any:
    if any(x not in (None, 0, "C") for x in dispatch.concrete((*layout, *options.values()))):
        raise TraceError(
            "cannot trace np.ndarray.__new__ with an offset, strides or an order. Use .view(cls)"
        )
    array = callee(np.zeros)(shape, dtype) if buffer is None else asarray(buffer).view(dtype).reshape(shape)
    return array if cls is np.ndarray else view_as(cls, array, None)
