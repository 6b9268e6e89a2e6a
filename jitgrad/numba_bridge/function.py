"""The Numba function and the C function in front of a native call."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.errors import TypingError
from numba.core.types.misc import CPointer
from numba.extending import intrinsic, overload

from jitgrad.backends.cpu.native.records import immortal
from jitgrad.numba_bridge.native_call import Group, Leaf, NativeCall, errors, leaves_of
from jitgrad.support.threads import cached_property
from jitgrad.tracer import Kind


class CallFailed(Exception):
    """Numba can raise only a class that it knows. Making this one gives the error of the call instead."""

    def __new__(cls, *given: BaseException) -> BaseException:  # type: ignore[misc]
        return given[0] if given else errors.get(threading.get_ident()) or super().__new__(cls)


def _invoker(call: NativeCall) -> Any:
    """`invoke(leaves)` gives the entry's status, for a tuple of arrays, pointers and numbers."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (kinds,) = signature.args
        table = cgutils.alloca_once(builder, cgutils.voidptr_t, max(len(kinds), 1))
        for position, kind in enumerate(kinds):
            value = builder.extract_value(args[0], position)
            if isinstance(kind, types.Array):
                value = context.make_array(kind)(context, builder, value).data
            elif not isinstance(kind, CPointer):
                value = cgutils.alloca_once_value(builder, context.get_value_as_data(builder, kind, value))
            builder.store(builder.bitcast(value, cgutils.voidptr_t), cgutils.gep(builder, table, position))
        # As dynamic addresses, these keep Numba from caching the caller for another process.
        function, handle = (
            context.add_dynamic_addr(builder, x, "jitgrad") for x in (call.entry.function, call.entry.handle)
        )
        prototype = ir.FunctionType(cgutils.int32_t, [handle.type, table.type])
        return builder.call(builder.bitcast(function, prototype.as_pointer()), [handle, table])

    return intrinsic(lambda context, leaves: (types.int32(leaves), generate))


def _fitter(tree: Leaf | Group | None, place: str) -> Callable[[Any], Any]:
    """A function for Numba that checks one argument, and gives it in the form that the entry reads."""

    def fit(x: Any) -> Any: ...

    @overload(fit)
    def typed(x):  # type: ignore[no-untyped-def]  # Numba wants the signature of the lambdas
        if isinstance(tree, Group):
            expected = f"a tuple of {len(tree.items)}"
            if isinstance(x, types.BaseTuple) and len(x) == len(tree.items):
                return lambda x: x
        elif tree is None:
            expected = "None"
            if x is types.none:
                return lambda x: x
        elif tree.kind is not Kind.ARRAY:
            expected, convert = f"a number that fits {tree.dtype}", tree.dtype.type
            is_number = isinstance(x, types.Number | types.Boolean)
            if is_number and np.can_cast(str(types.unliteral(x)), tree.dtype, "same_kind"):
                return lambda x: convert(x)
        else:
            expected, shape = f"an array of {tree.dtype} with shape {tree.shape}", tree.shape
            message = f"{place} must have the shape {shape}, as the example for to_numba had"

            def dense(x):  # type: ignore[no-untyped-def]
                if x.shape != shape:
                    raise ValueError(message)
                return np.ascontiguousarray(x)

            if isinstance(x, types.Array) and (x.dtype, x.ndim) == (numba.from_dtype(tree.dtype), len(shape)):
                return dense
        raise TypingError(f"{place} must be {expected}, as the example for to_numba was, not {x}")

    return fit


class _Source:
    """Writes a function for Numba. Objects enter its text only by name."""

    def __init__(self, call: NativeCall) -> None:
        self.lines: list[str] = []
        self._names: dict[str, object] = {"invoke": _invoker(call), "np": np, "CallFailed": CallFailed}

    def name(self, value: object) -> str:
        self._names[name := f"c{len(self._names)}"] = value
        return name

    def local(self, expression: str) -> str:
        self.lines.append(f"v{len(self.lines)} = {expression}")
        return f"v{len(self.lines) - 1}"

    def fitted(self, tree: Leaf | Group | None, expression: str, place: str) -> list[str]:
        name = self.local(f"{self.name(_fitter(tree, place))}({expression})")
        if not isinstance(tree, Group):
            return [] if tree is None else [name]
        return [
            x for n, item in enumerate(tree.items) for x in self.fitted(item, f"{name}[{n}]", f"{place}[{n}]")
        ]

    def allocated(self, leaf: Leaf) -> str:
        return self.local(f"np.empty({leaf.shape}, {self.name(leaf.dtype.type)})")

    def result(self, tree: Leaf | Group | None, arrays: Iterator[str]) -> str:
        if isinstance(tree, Group):
            items = _as_tuple([self.result(item, arrays) for item in tree.items])
            return items if tree.cls is tuple else self.name(tree.cls) + items
        return "None" if tree is None else next(arrays) + ("" if tree.shape else "[()]")

    def function(self, parameters: list[str]) -> Any:
        exec("\n    ".join([f"def from_jitgrad({', '.join(parameters)}):", *self.lines]), self._names)
        return self._names["from_jitgrad"]


def _as_tuple(items: list[str]) -> str:
    return f"({''.join(f'{item}, ' for item in items)})"


def _for_numba(call: NativeCall) -> Any:
    source, parameters = _Source(call), [f"a{n}" for n in range(len(call.arguments.items))]
    trees = enumerate(call.arguments.items)
    arguments = [x for n, tree in trees for x in source.fitted(tree, parameters[n], f"argument {n}")]
    results = [source.allocated(leaf) for leaf in leaves_of(call.results)]
    source.lines.append(f"if invoke({_as_tuple(arguments + results)}): raise CallFailed()")
    source.lines.append(f"return {source.result(call.results, iter(results))}")
    return numba.njit(source.function(parameters), nogil=True)


def _for_c(call: NativeCall) -> Any:
    def pointer(leaf: Leaf) -> Any:
        return CPointer(numba.from_dtype(leaf.dtype))

    source, results = _Source(call), leaves_of(call.results)
    kinds = [
        pointer(x) if x.kind is Kind.ARRAY or x.dtype.kind == "c" else numba.from_dtype(x.dtype)
        for x in leaves_of(call.arguments)
    ]
    is_number = isinstance(call.results, Leaf) and not call.results.shape and call.results.dtype.kind == "f"
    kinds += [] if is_number else map(pointer, results)
    parameters = [f"a{n}" for n in range(len(kinds))]
    if is_number:
        value = source.allocated(results[0])
        source.lines.append(f"return np.nan if invoke({_as_tuple([*parameters, value])}) else {value}[()]")
    else:
        source.lines.append(f"return invoke({_as_tuple(parameters)})")
    returned = numba.from_dtype(results[0].dtype) if is_number else types.int32
    return numba.cfunc(returned(*kinds))(source.function(parameters))


class NumbaFunction:
    """What `to_numba` gives. It lasts as long as the process, since compiled callers hold its address."""

    def __init__(self, function: Callable[..., object], examples: tuple[object, ...]) -> None:
        self.__wrapped__, self._examples = function, examples
        self._call = NativeCall(function, examples)
        if any(
            x.dtype == np.float16 for x in leaves_of(self._call.arguments) + leaves_of(self._call.results)
        ):
            raise TypeError("Numba has no float16. Convert such arguments and results to float32")
        self._dispatcher = _for_numba(self._call)
        self._numba_type_ = numba.typeof(self._dispatcher)
        immortal(self)

    def __call__(self, *args: object) -> Any:
        return self._dispatcher(*args)

    def __reduce__(self) -> tuple[type[NumbaFunction], tuple[object, ...]]:
        return NumbaFunction, (self.__wrapped__, self._examples)

    @cached_property
    def _c_function(self) -> Any:
        return _for_c(self._call)

    @property
    def ctypes(self) -> Callable[..., Any]:
        """The C function. It takes real numbers by value, and other arguments by address.

        If the result is one float it returns that, or NaN on an error. Otherwise it also takes the address of
        each result, and returns 0, or 1 on an error.
        """
        return self._c_function.ctypes

    @property
    def address(self) -> int:
        """That of the C function."""
        return int(self._c_function.address)

    @property
    def last_error(self) -> BaseException | None:
        """Why this thread's last failed call of such a function failed."""
        return errors.get(threading.get_ident())

    @property
    def python_calls(self) -> list[str]:
        """The library routines for which each call takes the GIL, as they run through NumPy or SciPy."""
        return self._call.entry.program.python_calls
