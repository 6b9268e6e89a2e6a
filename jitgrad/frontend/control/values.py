"""Python values as a fixed structure around numbers and arrays, which can be chosen between or carried."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jitgrad.guards.reads import current_guards
from jitgrad.ir.arithmetic import cast
from jitgrad.ir.extents import moves, same
from jitgrad.ir.leaves import CONSTANT, constant_array
from jitgrad.ir.node import BOOL, DType, Node, Shape
from jitgrad.ir.views import full
from jitgrad.tracer.array import Kind, Tracer
from jitgrad.tracer.convert import as_node, is_traced_array
from jitgrad.tracer.deferred import Deferred
from jitgrad.tracer.flow import Inert
from jitgrad.tracer.instances import is_plain_instance, new_instance, state_of
from jitgrad.tracer.kinds import ATOMS, LARGEST_INTEGER, is_numeric
from jitgrad.tracer.rows import row_of, spans, stack_of
from jitgrad.tracer.selected.array import Selected, is_padded
from jitgrad.tracer.selected.masks import Mask
from jitgrad.tracer.stand_in import StandIn
from jitgrad.tracer.storage import Buffer
from jitgrad.tracer.trace import current_trace

_LONG_LIST = 16


class Mismatch(Exception):
    """Values that should be of one kind are not."""


class Form(NamedTuple):
    kind: Kind
    shape: Shape
    dtype: DType

    @property
    def is_python_integer(self) -> bool:
        return self.kind is Kind.PYTHON and self.dtype.kind == "i"

    def value(self, node: Node) -> Any:
        """`node` as a value of this form. A number that is known is given plainly."""
        is_known = node.op is CONSTANT and self.kind is not Kind.ARRAY
        return self.kind.plain(constant_array(node)) if is_known else Tracer(node, self.kind)


def is_number(value: Any) -> bool:
    """Whether it is a number or a traced array."""
    if type(value) is int:
        return abs(value) <= LARGEST_INTEGER
    if type(value) is Selected:
        return current_trace().is_outer(value.mask.count)
    if type(value) is Tracer:
        return not moves(value.size)
    return type(value) in (bool, float, complex) or (
        issubclass(type(value), np.generic) and is_numeric(value.dtype)
    )


def is_marker(value: Any) -> bool:
    """Whether it is `None`, a string or the like, which a program cannot choose between."""
    return isinstance(value, ATOMS) and not is_number(value)


def form_of(value: Any) -> Form:
    if isinstance(value, Tracer):
        return Form(value.kind, value.shape, value.dtype)
    return Form(Kind.of(value), (), np.asarray(value).dtype)


def memory_of(value: Any) -> Buffer | None:
    return value.buffer if is_traced_array(value) else None


def node_of(value: Any, form: Form) -> Node:
    """An array that may no longer be read gives zeros, and whatever is made of it is marked in turn."""
    if (buffer := memory_of(value)) is not None and buffer.invalid:
        return full(form.shape, 0, form.dtype)
    return cast(as_node(value), form.dtype)


def _fits(value: Any, form: Form) -> bool:
    """Whether `value` behaves as the same number does in `form`."""
    own = form_of(value)
    if own == form:
        return True
    if own.kind is not Kind.PYTHON or form.kind is Kind.ARRAY or (own.dtype == BOOL) != (form.dtype == BOOL):
        return False
    if not np.can_cast(own.dtype, form.dtype, "same_kind"):
        return False
    with np.errstate(all="ignore"):
        return np.can_cast(own.dtype, form.dtype) or (
            not isinstance(value, Tracer) and np.array(value).astype(form.dtype).item() == value
        )


def common_form(values: Sequence[Any]) -> Form:
    """The form that all of `values` have. A Python number adapts to the others, if that loses nothing."""
    for form in dict.fromkeys(map(form_of, values)):
        if all(_fits(x, form) for x in values):
            return form
    raise Mismatch


def lay_out_like(value: Any, models: Sequence[Any]) -> Any:
    if memory_of(value) is not None:
        value.steps, value.writeable = models[0].steps, all(x.writeable for x in models)
    return value


def _fields(value: Any) -> dict[Any, Any] | None:
    """The parts of a container that can be built again from them."""
    cls = type(value)
    if issubclass(cls, Deferred) or (not issubclass(cls, tuple) and current_trace().flow.is_lent(value)):
        return None
    if not issubclass(cls, tuple) and id(value) in current_guards().externals:  # its parts have no guards
        return None
    if cls in (tuple, list) or (issubclass(cls, tuple) and hasattr(cls, "_make")):
        return dict(enumerate(value))
    if cls is dict:
        return value
    return (
        state_of(value) if is_plain_instance(value) and not issubclass(cls, (Inert, type, *ATOMS)) else None
    )


def assembled(cls: type, fields: dict[Any, Any]) -> Any:
    if issubclass(cls, tuple):
        return tuple.__new__(cls, fields.values())
    if cls in (list, dict):
        return fields if cls is dict else list(fields.values())
    return new_instance(cls, fields)


def _form_of_items(value: Any) -> Form | None:
    """The one form of the items, if `value` is a long list of scalars that are not Python's integers."""
    if type(value) is not list or len(value) <= _LONG_LIST or not all(map(is_number, value)):
        return None
    if Selected in map(type, value):
        return None
    form, *others = set(map(form_of, value))
    return None if others or form.kind is Kind.ARRAY or form.is_python_integer else form


class Structure(NamedTuple):
    """A container of class `cls`; without one, a number if `fixed` is empty, and else that very object.

    A long list of like scalars is `packed`: it counts as one array, of scalars of that kind.
    An array whose shape moves has that shape as the keys of its fields.
    A selection along `axis` counts as two: its padded array, and its mask or, if that is
    `packed` too, its count.
    """

    cls: type | None = None
    fields: tuple[tuple[Any, Structure], ...] = ()
    fixed: tuple[Any, ...] = ()
    packed: Kind | None = None
    axis: int = 0

    @staticmethod
    def of(value: Any, is_old: Callable[[Any], bool], may_move: bool = False) -> Structure:
        """Mutable containers that are old stay as they are, since other code may hold them."""
        if may_move and type(value) is Tracer and moves(value.size):
            return Structure(Tracer, fields=tuple((n, NUMBER) for n in value.shape))
        if is_padded(value):
            return Structure(Selected, packed=Kind.PYTHON if value.mask.is_packed else None, axis=value.axis)
        if is_number(value):
            return NUMBER
        if (is_old(value) and not isinstance(value, tuple)) or (fields := _fields(value)) is None:
            return Structure(fixed=(value,))
        if (form := _form_of_items(value)) is not None:
            return Structure(list, packed=form.kind)

        def part(x: object) -> Structure:
            is_setting = type(x) is bool and issubclass(type(value), StandIn)  # our code reads it plainly
            return Structure(fixed=(x,)) if is_setting else Structure.of(x, is_old, may_move)

        try:
            return Structure(type(value), tuple((key, part(x)) for key, x in fields.items()))
        except RecursionError:
            raise Mismatch from None

    def leaves(self, value: Any, containers: list[Any] | None = None) -> list[Any]:
        """The numbers in `value`, which must have this structure. Its mutable parts go into `containers`."""
        if self.fixed:
            if value is not self.fixed[0] and not (type(value) is str and value == self.fixed[0]):
                raise Mismatch
            return []
        if self.cls is None:
            if not is_number(value):
                raise Mismatch
            return [value]
        if self.cls is Tracer:
            if type(value) is not Tracer or not same(value.shape, tuple(n for n, _ in self.fields)):
                raise Mismatch
            return [value]
        if self.cls is Selected:
            if not is_padded(value) or value.axis != self.axis or (self.packed and not value.mask.is_packed):
                raise Mismatch
            return [
                value.padded,
                Tracer(value.mask.count, self.packed) if self.packed else Tracer(value.mask.node),
            ]
        fields = _fields(value) if type(value) is self.cls else None
        if fields is None or (not self.packed and list(fields) != [key for key, _ in self.fields]):
            raise Mismatch
        if containers is not None and not isinstance(value, tuple):
            containers.append(value)
        if self.packed:
            if (form := _form_of_items(value)) is None or form.kind is not self.packed:
                raise Mismatch
            return [Tracer(stack_of(spans(value), form.dtype))]
        return [leaf for key, part in self.fields for leaf in part.leaves(fields[key], containers)]

    def build(self, next_leaf: Callable[[], Any]) -> Any:
        if self.cls in (None, Tracer):
            return self.fixed[0] if self.fixed else next_leaf()
        if self.cls is Selected:
            padded, rows = next_leaf(), as_node(next_leaf())
            return Selected(
                padded, Mask.first(rows, padded.shape[self.axis]) if self.packed else Mask.of(rows), self.axis
            )
        if self.packed:
            stack = Tracer(next_leaf().node)
            return [row_of(stack, index, self.packed) for index in range(len(stack))]
        return assembled(self.cls, {key: part.build(next_leaf) for key, part in self.fields})

    @property
    def is_mutable(self) -> bool:
        is_container = self.cls is not None and not issubclass(self.cls, tuple | Selected | Tracer)
        return is_container or any(part.is_mutable for _, part in self.fields)

    def fixed_parts(self) -> list[Any]:
        return [*self.fixed, *(x for _, part in self.fields for x in part.fixed_parts())]

    def holding(self, leaves: Sequence[Any]) -> Any:
        return self.build(iter(leaves).__next__)


NUMBER = Structure()


class Ownership:
    """Makes sure that no new mutable container is built twice, which would part two names for one object."""

    def __init__(self, is_old: Callable[[Any], bool]) -> None:
        self._is_old = is_old
        self._claimed: dict[int, Any] = {}

    def claim(self, structure: Structure, value: Any) -> list[Any]:
        """The leaves of `value`."""
        containers: list[Any] = []
        leaves = structure.leaves(value, containers)
        found = {id(x): x for x in containers}
        if len(found) < len(containers) or found.keys() & self._claimed or any(map(self._is_old, containers)):
            raise Mismatch
        self._claimed |= found
        return leaves
