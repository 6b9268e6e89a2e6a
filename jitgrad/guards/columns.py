"""Long lists of records from outside, which the prologue reads a field at a time and not a record at a time.

Each function here takes one field of all the records. On a replay it raises if they are no longer alike.
"""

from __future__ import annotations

import collections
import itertools
import operator
import types
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from jitgrad.guards.externals import External, Input
from jitgrad.guards.ledger import Ledger
from jitgrad.guards.overlap import are_free_to_write
from jitgrad.guards.prologue import Ref, same_value
from jitgrad.tracer.array import Tracer
from jitgrad.tracer.containers import nested_leaves
from jitgrad.tracer.deferred import Deferred
from jitgrad.tracer.flow import SHORT, UNROLLED, Inert
from jitgrad.tracer.instances import is_plain_instance, state_of
from jitgrad.tracer.kinds import LARGEST_INTEGER, class_member, is_atom, is_cupy_array, is_user_class
from jitgrad.tracer.trace import Retrace

MANY = 64  # records, beyond which even those of mere numbers, or of large arrays, are read as columns
_NARROW = 16  # numbers; wider rows of them are better packed into one array
_HOLDERS = (list, tuple, dict, collections.OrderedDict, collections.defaultdict, collections.deque)
_LABELS: set[type] = {str, np.str_}
Values = Sequence[Any]
# Plug-ins name their classes of record. Each makes what stands for one, given their column and an index.
TABLES: dict[type, Callable[..., Any]] = {}


def is_record(value: object) -> bool:
    """Whether its like can be made from its parts, with none of its own code running."""
    cls = type(value)
    if cls in (tuple, list, dict) or (issubclass(cls, tuple) and hasattr(cls, "_make")):
        return cls is dict or (not cls.__dictoffset__ and cls.__iter__ in (tuple.__iter__, list.__iter__))
    is_intercepted = type(class_member(cls, "__getattribute__")) is types.FunctionType
    return is_user_class(cls) and is_plain_instance(value) and not (is_intercepted or hasattr(cls, "__del__"))


def holds_records(container: Any) -> bool:
    """Whether a loop over it would gain by columns, to judge by its first item."""
    if type(container) not in _HOLDERS or len(container) <= SHORT:
        return False
    first = next(iter(container))
    if isinstance(container, dict) and (type(first) is not tuple or not is_atom(container[first])):
        first = container[first]
    if type(first) in (tuple, list) and all(map(is_atom, first)):
        return len(container) > MANY and len(first) <= _NARROW
    is_on_host = type(first) is not tuple or not any(map(is_cupy_array, nested_leaves(first[:MANY])))
    is_table = type(first) in TABLES and first.ndim > 1
    return (is_record(first) and is_on_host) or type(first) is np.ndarray or is_table


def _require(holds: object) -> None:
    if not holds:
        raise ValueError("the records are not alike")


def of_types(values: Values, classes: set[type]) -> Values:
    _require(set(map(type, values)) <= classes)
    return values


def are_one(values: Values) -> bool:
    first = values[0]
    if type(first) in (int, str):
        return set(map(type, values)) == {type(first)} and len(set(values)) == 1
    return all(map(operator.is_, values, itertools.repeat(first)))


def by_position(records: Values, length: int) -> Sequence[Values]:
    _require(len(columns := list(zip(*records, strict=True))) == length)
    return columns


def by_key(records: Values, keys: tuple[Hashable, ...]) -> list[Values]:
    _require(set(map(tuple, records)) == {keys} and same_value(tuple(records[0]), keys))
    return [list(map(operator.itemgetter(key), records)) for key in keys]


def attributes(records: Values) -> Values:
    has_slots = any(vars(base).get("__slots__") for base in type(records[0]).__mro__)
    return list(map(state_of if has_slots or not type(records[0]).__dictoffset__ else vars, records))


def mapped(records: Values, function: Callable[..., Any], *options: Hashable) -> Values:
    return [function(record, *options) for record in records]


def numbers(values: Values, dtype: np.dtype[Any], has_integers: bool) -> NDArray[Any]:
    array = np.fromiter(values, dtype, len(values))
    if has_integers:  # Python's, which must not have been rounded
        whole = array if dtype.kind == "i" else array[are_integers(values)]
        _require(whole.min(initial=0) > -LARGEST_INTEGER and whole.max(initial=0) < LARGEST_INTEGER)
    return array


def are_integers(values: Values) -> NDArray[np.bool]:
    return np.fromiter(map(operator.is_, map(type, values), itertools.repeat(int)), bool, len(values))


def stacked(arrays: Values, dtype: np.dtype[Any], is_ragged: bool) -> NDArray[Any]:
    _require(set(map(operator.attrgetter("dtype"), arrays)) == {dtype})
    return np.ascontiguousarray(np.concatenate(arrays) if is_ragged else np.array(arrays))


def offsets(sequences: Values, longest: int) -> NDArray[np.int64]:
    """Where each starts once they are joined, and where the last ends."""
    lengths = np.fromiter(itertools.chain([0], map(len, sequences)), np.int64, len(sequences) + 1)
    _require(lengths.max() <= longest)
    return lengths.cumsum()


def flattened(array: Any, shape: tuple[int | None, ...]) -> Any:
    """`shape` has `None` for each length that is free."""
    _require(all(fixed in (None, n) for n, fixed in zip(array.shape, shape, strict=True)))
    return array.ravel()


def along(array: Any, axis: int) -> range:
    return range(array.shape[axis])


def places(labels: Values, keys: Iterable[Any]) -> NDArray[np.int64]:
    """Where each is among the keys, or -1."""
    numbered = dict(zip(of_types(list(keys), _LABELS), itertools.count()))
    found = map(numbered.get, of_types(labels, _LABELS), itertools.repeat(-1))
    return np.fromiter(found, np.int64, len(labels))


def are_labels(values: Iterable[Any]) -> bool:
    return set(map(type, values)) <= _LABELS


def joined(sequences: Values) -> Values:
    return list(itertools.chain.from_iterable(sequences))


def kind_of(value: Any) -> Hashable:
    """What values that can share columns have in common. A label or a function is a kind of its own."""
    cls = value.python_type if isinstance(value, Tracer) else type(value)
    if cls in (int, float, complex, np.ndarray, *TABLES) or issubclass(cls, np.number) or is_record(value):
        return cls
    return (cls, value) if issubclass(cls, str) and is_atom(value) else id(value)


def by_kind(values: Values, examples: Values) -> tuple[NDArray[np.int64], list[Values]]:
    """For each value, the number of its kind and its place among those; and the values of each kind."""
    numbered = {kind_of(x): (number, list[Any]()) for number, x in enumerate(examples)}
    places = []
    for value in values:
        number, group = numbered[kind_of(value)]
        places.append((number, len(group)))
        group.append(value)
    return np.array(places, np.int64), [group for _, group in numbered.values()]


def _are_apart(written: tuple[object, ...], *columns: Values) -> bool:
    return set(map(id, written)).isdisjoint(map(id, itertools.chain(*columns)))


class Unread(Deferred, Inert):
    """A container from outside that holds records, while the code has only passed it on or looped over it.

    Its columns are copies. So the call must not write to the records, by whatever name it has for them.
    """

    def __init__(self, ledger: Ledger, external: External, read: Callable[[], Any]) -> None:
        self._ledger, self.external, self._read = ledger, external, read
        self._is_forced = self.has_columns = False
        self.inputs: list[Input] = []
        self.containers: list[Ref] = []  # the columns of lists, dicts and objects that have been looked into
        self.arrays: list[Ref] = []

    @property
    def is_read(self) -> bool:
        return self._is_forced or self.external.shadow is not None or self.external.is_written

    @property
    def is_sequence(self) -> bool:
        return type(self.external.value) in (list, tuple)

    def force(self) -> Any:
        self._is_forced = True
        return self._read()

    def length(self) -> int:
        return self._ledger.length_of(self.external.ref, self.external.value)

    def avoid(self) -> None:
        self._ledger.history.flow.caution[Unread, self.external.ref.path] = UNROLLED

    def give_up(self) -> NoReturn:
        self.avoid()
        raise Retrace([])

    def require_unwritten(self, arrays: Sequence[Input], objects: Sequence[External]) -> None:
        """Make sure, now and on each replay, that what the call writes to is no part of the records."""
        if not self.has_columns:
            return
        prologue = self._ledger.prologue
        if any(x.is_written for x in self.inputs) or any(x is self.external for x in objects):
            self.give_up()
        tests = []
        if objects and self.containers:
            written = "".join(f"{x.ref.name}, " for x in objects)
            tests.append(prologue.call(_are_apart, f"({written})", *(x.name for x in self.containers)))
        if arrays and self.arrays:
            names = (*(x.ref.name for x in arrays), *(f"*{x.name}" for x in self.arrays))
            tests.append(prologue.call(are_free_to_write, str(len(arrays)), *names))
        for test in tests:
            if not eval(test, prologue.constants | prologue.values):
                self.give_up()
            prologue.require(test)
