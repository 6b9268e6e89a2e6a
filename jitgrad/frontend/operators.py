"""Operators and comparisons, which would otherwise run special methods unseen."""

from __future__ import annotations

import functools
import itertools
import operator
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from jitgrad.frontend import access
from jitgrad.frontend.control import tables
from jitgrad.frontend.protocols import (
    SCALARS,
    SIMPLE,
    is_element,
    is_ours,
    is_sequence,
    iterate,
    offered,
    truth,
)
from jitgrad.frontend.purity import holds_objects, is_object
from jitgrad.guards.reads import current_guards
from jitgrad.tracer import dispatch, mixed
from jitgrad.tracer.array import Kind, Tracer
from jitgrad.tracer.containers import nested_leaves
from jitgrad.tracer.convert import as_node, is_plain_numeric
from jitgrad.tracer.deferred import Deferred, forced
from jitgrad.tracer.kinds import CONTAINERS, MISSING, is_atom, is_python_class
from jitgrad.tracer.operators import OPERATORS
from jitgrad.tracer.registry import stand_in_builder
from jitgrad.tracer.stand_in import StandIn
from jitgrad.tracer.subclasses import class_of
from jitgrad.tracer.trace import callee

_REFLECTED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}
_SYMBOLS = {
    "add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**",
    "matmul": "@", "and": "&", "or": "|", "xor": "^", "lshift": "<<", "rshift": ">>",
    "lt": "<", "le": "<=", "gt": ">", "ge": ">=",
}  # fmt: skip
_FIELD = re.compile(r"%(?:\(([^)]*)\))?([-#0 +*.\dhlL]*.)")
_OPERATORS = {
    ufunc: function for function, ufunc in OPERATORS.items() if ufunc.nout == 1 and not ufunc.signature
}
COMPARISONS = tuple(_REFLECTED)
ARITHMETIC = tuple(name for name in _SYMBOLS if name not in COMPARISONS)


def _is_inert(value: object, name: str) -> bool:
    """Whether the operator `name` can run none of its code, and read nothing of it that lacks a guard."""
    if type(value) in SCALARS or is_atom(value):
        return True
    if type(value) in (tuple, list) and name in ("add", "mul"):
        return True
    return (type(value) in (tuple, list) or type(value) in CONTAINERS) and not holds_objects(_as_list(value))


def _as_list(container: Any) -> Any:
    return list(container.items() if isinstance(container, dict) else container)


def _as_traced(value: Any) -> Any:
    """NumPy's own operators would call the other operand's methods unseen."""
    is_numpys = type(value) is np.ndarray or isinstance(value, np.generic)
    return Tracer(as_node(value), Kind.of(value)) if is_numpys and is_plain_numeric(value) else value


def binary(name: str, a: Any, b: Any) -> Any:
    """The operator whose method is `__name__`."""
    function = getattr(operator, f"__{name}__")
    if name != "add" and not (name == "mod" and type(a) is str):
        current_guards().trace.look_at(a, b)
    if name == "mod" and type(a) is str and any(type(x) is Tracer for x in nested_leaves(b)):
        return _interpolated(a, b)
    if _is_inert(a, name) and _is_inert(b, name):
        return function(a, b)
    if (result := offered(function, a, b)) is not NotImplemented:
        return result
    if all(is_ours(x) or not is_object(x) for x in (a, b)):
        result = function(a, b)
        return dispatch.lift(result) if type(result) is np.ndarray else result
    if name not in (*_REFLECTED, "matmul") and _are_arrays_of_objects(a, b):
        return np.frompyfunc(functools.partial(binary, name), 2, 1)(a, b)
    first, second, reflected = class_of(a), class_of(b), f"__{_REFLECTED.get(name, 'r' + name)}__"
    if (
        isinstance(a, np.generic | Tracer)
        and isinstance(b, int | float | complex)
        and not getattr(a, "weak", False)
    ):
        number: Any = next(cls for cls in (int, float, complex) if isinstance(b, cls))
        return function(a, number.__pos__(b))  # NumPy takes the value, whatever the subclass
    if is_python_class(first) or is_python_class(second):
        a, b = _as_traced(a), _as_traced(b)
    attempts = [(a, f"__{name}__", b), (b, reflected, a)]
    if first is second and name not in _REFLECTED:
        del attempts[1]
    elif _goes_first(second, a.python_type if type(a) is Tracer else first, name, reflected) or (
        is_ours(b) and isinstance(b, StandIn) and stand_in_builder(first)  # it takes the library's own
    ):
        attempts.reverse()
    for owner, method_name, other in attempts:
        method = access.special_method(owner, method_name)
        if method is not None and (result := method(other)) is not NotImplemented:
            return result
    if Tracer in (type(a), type(b)) and all(type(x) is Tracer or is_sequence(x) for x in (a, b)):
        return function(*(x if type(x) is Tracer else callee(np.asarray)(x) for x in (a, b)))
    if name in ("eq", "ne"):
        if isinstance(a, Tracer) or isinstance(b, Tracer):
            array = a if isinstance(a, Tracer) else b
            return name == "ne" if array.weak else dispatch.lift(np.full(array.shape, name == "ne")[()])
        return _is_identical(a, b) == (name == "eq")
    names = (repr(callee(type)(x).__name__) for x in (a, b))
    raise TypeError(f"unsupported operand type(s) for {_SYMBOLS[name]}: {' and '.join(names)}")


def _interpolated(template: str, values: Any) -> str:
    """`template % values`, in which a traced number is only shown."""
    given = iter(values if isinstance(values, tuple) else [values])

    def shown_by(field: re.Match[str]) -> str:
        if field[0] == "%%":
            return "%"
        operands = [values[field[1]]] if field[1] else list(itertools.islice(given, 1 + field[2].count("*")))
        if not operands or type(number := operands[-1]) is not Tracer or field[0][-1] in "di":
            return f"%{field[2]}" % tuple(map(shown, operands))
        return str(number.as_text(lambda x: f"%{field[2]}" % (*operands[:-1], x)))

    text = _FIELD.sub(shown_by, template)
    if isinstance(values, tuple) and list(given):
        raise TypeError("not all arguments converted during string formatting")
    return text


def _are_arrays_of_objects(*operands: object) -> bool:
    """Whether NumPy would apply an operator to each element of arrays that this call has made."""
    is_plain = all(type(x) is np.ndarray or is_plain_numeric(x) for x in operands)
    has_objects = any(type(x) is np.ndarray and x.dtype == object for x in operands)
    return is_plain and has_objects and not any(id(x) in current_guards().externals for x in operands)


def on_objects(ufunc: np.ufunc, operands: Sequence[Any]) -> Any:
    """A ufunc of an array of objects, which NumPy applies to each by its operator; or else `MISSING`."""
    if not any(type(x) is np.ndarray and x.dtype == object and holds_objects(x) for x in operands):
        return MISSING
    if ufunc not in _OPERATORS or len(operands) != ufunc.nin or not all(map(_is_array_or_element, operands)):
        return MISSING
    boxed = map(as_objects, operands)
    apply = callee(_OPERATORS[ufunc])
    if _OPERATORS[ufunc].__name__ in COMPARISONS:
        return dispatch.lift(np.vectorize(lambda *items: truth(apply(*items)), [bool])(*boxed)[()])
    return np.frompyfunc(apply, ufunc.nin, 1)(*boxed)


def _is_array_or_element(value: object) -> bool:
    return type(value) in (np.ndarray, Tracer) or is_atom(value) or is_element(value)


def as_objects(value: Any) -> Any:
    """An array of objects is NumPy's own. It holds the elements of a traced array as Python's numbers."""
    if type(value) is not Tracer:
        return value if type(value) is np.ndarray else np.fromiter([value], object).reshape(())
    shape = dispatch.concrete(value.shape)
    return np.fromiter(iter(value.reshaped((-1,)).tolist()), object).reshape(shape)


def _goes_first(second: type, first: type, name: str, reflected: str) -> bool:
    """Whether Python asks the right operand before the left."""
    if name in ("add", "mul") and issubclass(first, list | tuple | str):  # joining comes after arithmetic
        return not is_python_class(first) or not isinstance(getattr(first, f"__{name}__"), type(_goes_first))
    if second is first or not issubclass(second, first):
        return False
    return name in _REFLECTED or getattr(second, reflected, None) is not getattr(first, reflected, None)


def in_place(name: str, a: Any, b: Any) -> Any:
    function = getattr(operator, f"__i{name}__")
    if type(a) in SCALARS and _is_inert(b, name):
        return function(a, b)
    if (result := offered(function, a, b)) is not NotImplemented:
        return result
    if type(a) is list and issubclass(callee(type)(b), np.ndarray | np.number):
        return binary(name, a, b)  # arithmetic comes before joining
    method = access.special_method(a, f"__i{name}__")
    if method is not None and (result := method(b)) is not NotImplemented:
        return result
    return binary(name, a, b)


def unary(name: str, value: Any) -> Any:
    function = getattr(operator, f"__{name}__")
    if not is_object(value):
        return function(value)
    if (result := offered(function, value)) is not NotImplemented:
        return result
    method = access.special_method(value, f"__{name}__")
    if method is None:
        raise TypeError(f"bad operand type for {name}: '{class_of(value).__name__}'")
    return method()


def _is_identical(a: Any, b: Any) -> bool:
    guards, forcing = current_guards(), access.pass_on if a is None or b is None else forced
    a, b = (forcing(x) if isinstance(x, Deferred) else x for x in (a, b))
    for x, other in ((a, b), (b, a)) if a is not b else ():
        if not isinstance(x, Tracer):
            continue
        if isinstance(other, Tracer):
            if other.buffer in (aliases := x.buffer.aliases):
                aliases[other.buffer]()  # they are one array in some calls or steps
        elif (
            type(other) is x.python_type
            and (entry := guards.input_of(guards.origins.get(id(x), (x, x))[1]))
            and x.kind is not Kind.ARRAY
        ):  # a number that may be a sentinel, as `np.inf` is
            found = entry.value is other
            guards.prologue.require("({} is {}) is {}", entry.ref, other, found)
            return found
        elif x.weak and type(other) in (int, float) and mixed.settled(x).python_type is type(other):
            if not (x == other if other == other else x != x):
                return False
            if type(other) is float:  # a merged branch may have chosen that very object
                guards.trace.refuse(f"cannot tell whether this `is` {other}, or only equals it. Use `==`")
            return True
    a, b = (guards.origins.get(id(x), (x, x))[1] for x in (a, b))  # a differentiated array is the caller's
    guards.keep_distinct(a, b)
    return a is b


def compare(name: str, a: Any, b: Any) -> Any:
    if name in ("is", "is_not"):
        a, b = (bool(x) if isinstance(x, Tracer) and x.python_type is bool else x for x in (a, b))
        return _is_identical(a, b) == (name == "is")
    return binary(name, a, b) if name not in ("in", "not_in") else _contains(b, a) == (name == "in")


def _is_equal(a: object, b: object) -> bool:
    """As a container compares its items."""
    return _is_identical(a, b) or truth(binary("eq", a, b))


def _contains(container: Any, item: Any) -> bool:
    guards = current_guards()
    guards.trace.look_at(container, item)
    if type(item) is Tracer and guards.trace.flow.loops and tables.is_lookup(item, container):
        return tables.contains(container, item)
    if type(container) in (list, tuple) and holds_objects((item, container)):
        return any(_is_equal(x, item) for x in container)
    guards.pin(item)
    if type(container) is dict and is_atom(item) and (external := guards.externals.get(id(container))):
        return guards.read_key(external, item) is not MISSING
    is_builtin = type(container) in SIMPLE or type(container) in CONTAINERS or is_atom(container)
    if (is_builtin and not holds_objects(item)) or is_ours(container):
        return item in container
    if (result := offered(operator.contains, container, item)) is not NotImplemented:
        return bool(result)
    if (method := access.special_method(container, "__contains__")) is not None:
        return truth(method(item))
    return any(_is_equal(x, item) for x in iterate(container))


def binary_chain(first: Any, *links: tuple[str, Any]) -> Any:
    """`a + b - c`, where each operand after the first is a function that evaluates it."""
    for name, evaluate in links:
        first = binary(name, first, evaluate())
    return first


class Hooked:
    """Stands for a value that Python will test, compare or show by itself, and sends that to the hooks.

    In a chain of comparisons each is written `<`, and its right operand says which `comparison` it is.
    """

    def __init__(self, value: object, comparison: str = "lt") -> None:
        self.value, self._comparison = value, comparison

    def __bool__(self) -> bool:
        return truth(self.value)

    def __lt__(self, other: Hooked) -> object:
        return with_truth(compare(other._comparison, self.value, other.value))

    def __gt__(self, other: Hooked) -> bool:
        return truth(binary("gt", self.value, other.value))

    def __eq__(self, other: object) -> bool:
        return _is_equal(self.value, without_truth(other))

    def __format__(self, spec: str) -> str:
        return str(callee(format)(self.value, spec))

    def __str__(self) -> str:
        return str(callee(str)(self.value))

    def __repr__(self) -> str:
        return str(callee(repr)(self.value))


def with_truth(value: object) -> object:
    """An operand of `and` or `or`."""
    return value if type(value) in SIMPLE else Hooked(value)


def without_truth(value: object) -> object:
    return value.value if type(value) is Hooked else value


def shown(value: object) -> object:
    """A part of an f-string."""
    return Hooked(value) if holds_objects(value) and not current_guards().trace.is_printing else value


def ordering(key: Any, values: Iterable[object]) -> Callable[[Any], Hooked] | None:
    """What to give a builtin that compares `values`, in place of `key`."""
    if key is None:
        return Hooked if holds_objects(list(values)) else None
    return lambda value: Hooked(access.use(callee(key)(value)))
