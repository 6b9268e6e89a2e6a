"""Python values as a fixed structure around numbers and arrays, which can be chosen between or carried."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jitgrad.guards.reads import current_guards
from jitgrad.ir.arithmetic import cast
from jitgrad.ir.extents import moves, typical
from jitgrad.ir.leaves import CONSTANT, constant, constant_array
from jitgrad.ir.node import BOOL, INDEX, DType, Node, Shape
from jitgrad.ir.padding import greatest
from jitgrad.ir.views import Walk, full
from jitgrad.tracer.array import Kind, Tracer
from jitgrad.tracer.convert import as_node, is_traced_array
from jitgrad.tracer.deferred import Deferred
from jitgrad.tracer.flow import Inert
from jitgrad.tracer.instances import is_plain_instance, new_instance, state_of
from jitgrad.tracer.kinds import ATOMS, LARGEST_INTEGER, is_numeric
from jitgrad.tracer.layouts import strides_in_order
from jitgrad.tracer.lengths import moving_extent
from jitgrad.tracer.rows import row_of, spans, stack_of
from jitgrad.tracer.stand_in import StandIn
from jitgrad.tracer.storage import Buffer, Padded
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


def is_moving(value: Any) -> bool:
    return type(value) is Tracer and moves(value.size)


def is_number(value: Any) -> bool:
    """Whether it is a number, or a traced array whose shape does not move."""
    if type(value) is int:
        return abs(value) <= LARGEST_INTEGER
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
    forms = dict.fromkeys(map(form_of, values[:1] if {*map(type, values)} == {float} else values))
    for form in forms:
        if len(forms) == 1 or all(_fits(x, form) for x in values):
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
    form, *others = set(map(form_of, value))
    return None if others or form.kind is Kind.ARRAY or form.is_python_integer else form


class Structure(NamedTuple):
    """A container of class `cls`; without one, a number if `fixed` is empty, and else that very object.

    A long list of like scalars is `packed`: it counts as one array, of scalars of that kind.
    An array whose shape moves counts as its padded form, of the shape `bounds`, and the length of each of its
    `moving` axes.
    """

    cls: type | None = None
    fields: tuple[tuple[Any, Structure], ...] = ()
    fixed: tuple[Any, ...] = ()
    packed: Kind | None = None
    bounds: Shape = ()
    moving: tuple[int, ...] = ()

    @staticmethod
    def of_arrays(values: Sequence[Any]) -> Structure:
        """One that arrays of several lengths have."""
        if not all(map(is_traced_array, values)) or len({x.ndim for x in values}) > 1:
            raise Mismatch
        axes = list(zip(*(x.shape for x in values), strict=True))
        bounds = tuple(max(greatest(lengths), key=typical) for lengths in axes)
        moving = (axis for axis, lengths in enumerate(axes) if len({*lengths}) > 1 or moves(lengths[0]))
        return Structure(Tracer, bounds=bounds, moving=tuple(moving))

    @staticmethod
    def of(value: Any, is_old: Callable[[Any], bool]) -> Structure:
        """Mutable containers that are old stay as they are, since other code may hold them."""
        if is_moving(value):
            return Structure.of_arrays([value])
        if is_number(value):
            return NUMBER
        if (is_old(value) and not isinstance(value, tuple)) or (fields := _fields(value)) is None:
            return Structure(fixed=(value,))
        if (form := _form_of_items(value)) is not None:
            return Structure(list, packed=form.kind)

        def part(x: object) -> Structure:
            is_setting = type(x) is bool and issubclass(type(value), StandIn)  # our code reads it plainly
            return Structure(fixed=(x,)) if is_setting else Structure.of(x, is_old)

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
            return self._padded(value)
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

    def _padded(self, value: Any) -> list[Tracer]:
        if not is_traced_array(value) or value.ndim != len(self.bounds):
            raise Mismatch
        for axis, (n, bound) in enumerate(zip(greatest(value.shape), self.bounds, strict=True)):
            if n > bound if axis in self.moving else n != bound or moves(value.shape[axis]):
                raise Mismatch
        array = value.through(
            Padded(self.bounds), self.bounds, strides_in_order(self.bounds, "K", value.layout())
        )
        return [array, *(Tracer(constant(value.shape[axis], INDEX), Kind.PYTHON) for axis in self.moving)]

    def _unpadded(self, array: Tracer, lengths: Sequence[Any]) -> Tracer:
        shape = list(self.bounds)
        for axis, length in zip(self.moving, lengths, strict=True):
            current_trace().flow.limit(count := as_node(length, INDEX), shape[axis])
            shape[axis] = moving_extent(count, shape[axis])
        front = array.windowed([*map(Walk, range(array.ndim))], shape)
        front.steps, front.owner = strides_in_order(front.shape, "K", array.layout()), None
        return front

    def build(self, next_leaf: Callable[[], Any]) -> Any:
        if self.cls is None:
            return self.fixed[0] if self.fixed else next_leaf()
        if self.cls is Tracer:
            return self._unpadded(next_leaf(), [next_leaf() for _ in self.moving])
        if self.packed:
            stack = Tracer(next_leaf().node)
            return [row_of(stack, index, self.packed) for index in range(len(stack))]
        return assembled(self.cls, {key: part.build(next_leaf) for key, part in self.fields})

    @property
    def is_mutable(self) -> bool:
        is_container = self.cls is not None and not issubclass(self.cls, tuple | Tracer)
        return is_container or any(part.is_mutable for _, part in self.fields)

    @property
    def is_ragged(self) -> bool:
        return bool(self.moving) or any(part.is_ragged for _, part in self.fields)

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
