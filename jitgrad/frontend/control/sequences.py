"""Recognises what a loop can run over, also where that is an iterator which was made before it."""

from __future__ import annotations

import builtins
import itertools
import types
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jitgrad.frontend import access, protocols
from jitgrad.frontend.control.faults import Tentative
from jitgrad.frontend.control.lists import Passed, Private
from jitgrad.frontend.control.records import Rows
from jitgrad.frontend.control.steps import (
    Choices,
    Enumerate,
    Filtered,
    Generated,
    Items,
    Listed,
    Mapped,
    Numbers,
    Pairwise,
    Part,
    Product,
    Range,
    Records,
    Reversed,
    RowSteps,
    Steps,
    View,
    Zip,
    size_of,
)
from jitgrad.frontend.control.values import form_of, is_number
from jitgrad.frontend.items import get_item
from jitgrad.guards.columns import MANY, Unread, holds_records
from jitgrad.ir.arithmetic import not_equal
from jitgrad.ir.extents import moves
from jitgrad.ir.leaves import CONSTANT
from jitgrad.tracer.array import Tracer
from jitgrad.tracer.convert import asarray
from jitgrad.tracer.deferred import Deferred, forced
from jitgrad.tracer.flow import SHORT
from jitgrad.tracer.kinds import MAPPINGS, is_numeric
from jitgrad.tracer.stand_in import ArrayStandIn
from jitgrad.tracer.trace import callee, current_trace

_ITERTOOLS = (
    itertools.product,
    itertools.combinations,
    itertools.combinations_with_replacement,
    itertools.permutations,
)
_MOST_CHOICES = 2**21
_TAKEN = "taken"
LISTED: set[Hashable] = set()  # plug-ins' classes and methods whose items can be listed beforehand


def _from_itertools(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Steps | None:
    chooses = function is not itertools.product
    parts = [steps_of(x) for x in (args[:1] if chooses else args)]
    pools = [x.frozen() for x in parts if isinstance(x, Range | Items)]
    if not pools or len(pools) < len(parts) or not all(current_trace().is_outer(x.count()) for x in pools):
        return None
    if not chooses:
        is_plain = kwargs.keys() <= {"repeat"} and kwargs.get("repeat", 1) > 0
        return Product(pools * kwargs.get("repeat", 1)) if is_plain else None
    table = list(itertools.islice(function(range(size_of(pools[0])), *args[1:], **kwargs), _MOST_CHOICES))
    return Choices(pools[0], table) if len(table) < _MOST_CHOICES else None


def _is_integer(value: Any) -> bool:
    return is_number(value) and not (form := form_of(value)).shape and form.dtype.kind == "i"


def steps_of(value: Any) -> Steps | None:
    if isinstance(value, Steps):
        return value
    if type(value) is Postponed:
        return value.steps()
    if type(value) is Rows:
        return RowSteps(value)
    if type(value) is Passed:
        return Items(value.owner if value.owner.gives_items else value.force())
    if type(value := access.pass_on(value)) is Unread:
        return Records(value)
    if type(value) in (str, set, frozenset) and len(value) > MANY:
        return View(protocols.iterate(value), iter)
    if type(value) is range and _is_integer(value.start) and _is_integer(value.stop):
        return Range(value.start, value.stop, value.step)
    if type(value) is np.ndarray and value.ndim and is_numeric(value.dtype) and not value.flags.writeable:
        rows = asarray(value)  # a library's own array, such as the values of a frame
        rows.writeable = False
        return Items(rows)
    if type(value) in LISTED:
        return Listed(protocols.iterate(value))
    if isinstance(value, ArrayStandIn) and value.yields_numbers:
        return Numbers(value.traced_array())
    if type(value) in (list, tuple) or (isinstance(value, Tracer) and value.ndim):
        return Items(protocols.iterate(value))
    return Items(value) if type(value) is Private else None


def _operand(value: Any) -> Steps | None:
    steps = steps_of(value)
    return None if steps is None or steps.skips else steps


def _zipped(operands: Sequence[Any], strict: bool = False) -> Zip | None:
    parts = [steps for x in operands if (steps := _operand(x)) is not None]
    if not parts or len(parts) < len(operands):
        return None
    must_agree = strict or any(part.runs_code for part in parts)  # or Python would make one item too many
    trace, counts = current_trace(), {part.count() for part in parts}
    if must_agree and len(counts) > 1:
        if not strict or trace.flow.path is None or all(map(trace.is_outer, counts)):
            return None
        for part in parts[1:]:  # as the lengths of two fields of a record
            trace.flow.fail_if(not_equal(part.count(), parts[0].count()))
    return Zip(parts, strict)


class Generator(NamedTuple):
    """Makes a generator expression of its iterable. See `Generated`."""

    body: Callable[[Any, Any], Any]
    original: Callable[[Any], Any]
    skips: bool

    def of(self, iterable: Any) -> Any:
        return self.original(_plain(iterable))


def _described(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Steps | None:
    if type(function) is types.MethodType and function.__func__ in LISTED:
        return Listed(protocols.iterate(_called(function, args, kwargs)))
    if function is builtins.range:
        return Range(*args) if 1 <= len(args) <= 3 and not kwargs and all(map(_is_integer, args)) else None
    if function is builtins.enumerate and args and (inner := _operand(args[0])) is not None:
        starts = [*args[1:], *kwargs.values()] or [0]
        is_plain = len(starts) == 1 and type(starts[0]) is int and kwargs.keys() <= {"start"}
        return Enumerate(inner, starts[0]) if is_plain else None
    if any(function is x for x in _ITERTOOLS):
        return _from_itertools(function, args, kwargs)
    if function is np.ndindex and not kwargs:
        shape = args[0] if len(args) == 1 and type(args[0]) is tuple else args
        return Product([*map(Range, shape)]) if all(type(n) is int and n >= 0 for n in shape) else None
    if function is builtins.zip and kwargs.keys() <= {"strict"}:
        return _zipped(args, bool(kwargs.get("strict")))
    if kwargs or not args:
        return None
    if function is builtins.iter and len(args) == 1:
        return steps_of(args[0])
    if function is builtins.filter and len(args) == 2 and args[0] is not None and _is_long(args[1]):
        return None if (inner := _operand(args[1])) is None else Filtered(args[0], inner)
    if function is builtins.reversed and len(args) == 1:
        return Reversed(inner) if isinstance(inner := steps_of(args[0]), Range | Items) else None
    if function is itertools.pairwise and len(args) == 1:  # of items that the body cannot change
        return Pairwise(inner) if isinstance(inner := steps_of(args[0]), Range | Records) else None
    if function is builtins.map and args[0] is not builtins.next and any(map(_is_long, args[1:])):
        return None if (operands := _zipped(args[1:])) is None else Mapped(args[0], operands)
    if type(function) is Generator and _is_long(args[0]):
        return None if (inner := _operand(args[0])) is None else Generated(inner, *function)
    return None


def _is_long(value: Any) -> bool:
    """Whether a loop over it may be worth rolling."""
    if isinstance(value, Tracer):
        return value.ndim > 0 and (moves(value.shape[0]) or value.shape[0] > SHORT)
    if type(value) in (list, tuple, range):
        return bool(value[SHORT : SHORT + 1])
    if isinstance(value, Range | Items):
        return value.count().op is not CONSTANT or size_of(value) > SHORT
    if type(value) is Private:
        return value.has_runs or _is_long(value.items)
    return isinstance(value, Steps | Deferred)


def _plain(value: Any) -> Any:
    if isinstance(value, Range):
        return value.plain()
    if isinstance(value, Steps):
        return iter(value)
    return value.shared() if type(value) is Private else forced(value)


def _called(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if type(function) is Generator:
        return function.of(args[0])
    return callee(function)(*map(_plain, args), **kwargs)


def _taken(steps: Steps | None, operands: Sequence[Any]) -> Steps | None:
    for operand in operands if steps is not None else ():
        if type(operand) is Postponed:
            operand.take()
    return steps


def steps_for_loop(iterable: Any) -> Steps | None:
    return _taken(steps_of(iterable), [iterable])


def describing(function: Any) -> Callable[..., Any]:
    """What to call in the head of a `for`, in place of something named `range`, `zip` or the like."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return _taken(_described(function, args, kwargs), args) or _called(function, args, kwargs)

    return call


def viewing(owner: Any, name: str) -> Any:
    """`owner.values()` or the like, in the head of a `for`."""
    owner = access.pass_on(owner)
    if type(owner) is Unread and isinstance(table := owner.external.value, dict):
        return Records(owner, getattr(type(table), name))
    if type(owner) in MAPPINGS and holds_records(owner):
        return View(owner, getattr(type(owner), name))
    return callee(access.get_attribute(owner, name))()


def slicing(owner: Any, key: slice) -> Any:
    """`owner[key]` there."""
    ends = key.start, key.stop, key.step
    is_plain = type(owner) in (list, Unread) and all(x is None or type(x) is int for x in ends)
    if is_plain and type(source := access.pass_on(owner)) is Unread and source.is_sequence:
        return Records(source, Part(*ends))
    return access.use(get_item(owner, key))


class Postponed(Tentative):
    """A call that makes an iterator. Either one loop takes all its steps, or it is made after all."""

    def __init__(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        super().__init__()
        self._function, self._args, self._kwargs = function, args, kwargs
        self._iterator: Any = None

    @property
    def runs_code(self) -> bool:
        return self._function is map or type(self._function) is Generator

    def steps(self) -> Steps | None:
        return _described(self._function, self._args, self._kwargs) if self._iterator is None else None

    def take(self) -> None:
        if self._iterator is not None:
            self.give_up()
        self._iterator = _TAKEN
        for operand in self._args:
            if type(operand) is Postponed:
                operand.take()

    def force(self) -> Any:
        if self._iterator is None:
            self._iterator = _called(self._function, self._args, self._kwargs)
        return self.give_up() if self._iterator is _TAKEN else self._iterator


def postponing(function: Any) -> Callable[..., Any]:
    """What to call in place of something named `zip` or the like, whose result is stored or passed on."""

    def call(*args: Any, **kwargs: Any) -> Any:
        can_wait = _can_wait(function, args, kwargs) and Postponed.is_allowed()
        return (Postponed if can_wait else _called)(function, args, kwargs)

    return call


def _can_wait(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Whether the call could be described, and would give the same if it were made later."""
    if any(function is x for x in _ITERTOOLS):  # these take their items at once
        return not kwargs and all(type(x) in (range, tuple, int) for x in args) and any(map(_is_long, args))
    if function is map or function is filter:
        operands = args[1:]
    elif function is zip or function is enumerate or type(function) is Generator:
        operands = args if function is zip else args[:1]
    else:
        operands = args if function is iter and len(args) == 1 else ()
    return all(_is_long(x) for x in operands) and bool(operands)
