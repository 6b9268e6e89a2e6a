"""The traced array, which the user's function gets in place of arrays and numbers."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from jitgrad.ir.extents import is_short, typical
from jitgrad.ir.node import DType, Node, Shape
from jitgrad.ir.views import Walk, reshape, window_strides
from jitgrad.tracer.errors import TraceError
from jitgrad.tracer.layouts import contiguous_strides, regrouped_strides, resolved_shape
from jitgrad.tracer.storage import Buffer, Lens, Reshaped, Windowed
from jitgrad.tracer.trace import ESCAPED, active_trace


class Kind(enum.Enum):
    """What a tracer stands for. Only an array can be written to, and only a Python number is weak."""

    ARRAY = enum.auto()
    SCALAR = enum.auto()
    PYTHON = enum.auto()

    @staticmethod
    def of(value: Any) -> Kind:
        """The kind of a plain array or number."""
        if isinstance(value, np.ndarray):
            return Kind.ARRAY
        return Kind.SCALAR if isinstance(value, np.generic) else Kind.PYTHON

    def plain(self, array: NDArray[Any]) -> Any:
        """`array` as a value of this kind."""
        if self is Kind.ARRAY:
            return array
        return array.item() if self is Kind.PYTHON else array[()]


PYTHON_TYPES = {"b": bool, "i": int, "u": int, "f": float, "c": complex}
_ADDED_LATER: Any = None


class Tracer:
    """An array, a NumPy scalar or a Python number whose value is a node.

    `steps` are the strides, in elements, that NumPy's array would have. They decide only whether a
    reshape is a view. `others` are the other types that a number may have: see `mixed`.
    """

    __slots__ = ("buffer", "dtype", "kind", "lenses", "others", "owner", "shape", "steps", "writeable")
    __array_priority__ = 1000.0
    __pandas_priority__ = 5000

    def __init__(self, node: Node, kind: Kind = Kind.ARRAY, steps: Sequence[int] | None = None) -> None:
        self.buffer = Buffer(node)
        self.lenses: tuple[Lens, ...] = ()
        self.shape: Shape = node.shape
        self.dtype: DType = node.dtype
        self.steps = contiguous_strides(node.shape) if steps is None else tuple(steps)
        self.kind, self.writeable = kind, True
        self.others: dict[type, Node] = {}
        self.owner: Tracer | None = None  # the array that a view was taken of, as in `ndarray.base`

    @property
    def node(self) -> Node:
        """Its value now."""
        if self.buffer.trace is not active_trace.get():
            raise TraceError(ESCAPED)
        return self.buffer.read(self.lenses)

    def write(self, values: Node) -> None:
        """Replace all its elements, as every view of the same memory will see. Shape and dtype must match."""
        if not self.writeable:
            raise ValueError("assignment destination is read-only")
        self.buffer.write(self.lenses, values)

    def holding(self, node: Node) -> Tracer:
        """A tracer of the same kind and layout, with memory of its own that holds `node`."""
        other = Tracer(node, self.kind, self.steps)
        other.writeable = self.writeable
        return other

    def through(self, lens: Lens, shape: Shape, steps: Sequence[int], dtype: DType | None = None) -> Tracer:
        """A view of the same memory."""
        other = object.__new__(Tracer)
        other.buffer = self.buffer if self.kind is Kind.ARRAY else Buffer(self.buffer.read(()))
        other.owner = self.owner if self.owner is not None or self.kind is not Kind.ARRAY else self
        other.lenses = (*self.lenses, lens)
        if self.lenses and isinstance(last := self.lenses[-1], Windowed) and isinstance(lens, Windowed):
            other.lenses = (*self.lenses[:-1], last.then(lens))
        other.shape, other.steps, other.dtype = shape, tuple(steps), self.dtype if dtype is None else dtype
        other.kind, other.writeable, other.others = Kind.ARRAY, self.writeable, {}
        return other

    def windowed(
        self, window: Sequence[Walk], shape: Sequence[int], offsets: Sequence[tuple[int, Node]] = ()
    ) -> Tracer:
        """The view that `window` shows. It is read-only if it broadcasts."""
        window, shape = tuple(window), tuple(shape)
        steps = window_strides(self.steps, window, len(shape))[1]
        other = self.through(Windowed(window, shape, tuple(offsets)), shape, steps)
        walked = {walk.axis for walk in window}
        other.writeable &= all(axis in walked or is_short(extent, 1) for axis, extent in enumerate(shape))
        return other

    def reshaped(self, shape: Sequence[int]) -> Tracer:
        """`reshape` in C order, with NumPy's `-1` and errors: a view if NumPy's would be, else a copy."""
        shape = resolved_shape(self.shape, shape)
        if (steps := regrouped_strides(self.shape, self.steps, shape)) is None:
            return Tracer(reshape(self.node, shape))
        return self.through(Reshaped(shape), shape, steps)

    def layout(self) -> NDArray[Any]:
        """A byte array of its typical shape and `steps`, to ask NumPy about layout. Never read it."""
        shape, steps = ([*map(typical, numbers)] for numbers in (self.shape, self.steps))
        return as_strided(np.empty(1, np.uint8), shape, steps, writeable=False)

    @property
    def weak(self) -> bool:
        return self.kind is Kind.PYTHON

    @property
    def python_type(self) -> type:
        """The type of the value that it stands for."""
        if self.kind is Kind.ARRAY:
            return np.ndarray
        return PYTHON_TYPES[self.dtype.kind] if self.weak else self.dtype.type

    @property
    def type_name(self) -> str:
        return self.python_type.__name__ if self.weak else f"numpy.{self.python_type.__name__}"

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    # `array_methods` adds these, and the rest of an array's interface.
    __getitem__ = __setitem__ = __len__ = __iter__ = __index__ = __array__ = _ADDED_LATER
    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = __matmul__ = _ADDED_LATER
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rpow__ = __rmatmul__ = __and__ = __or__ = _ADDED_LATER
    __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = __neg__ = __abs__ = __invert__ = _ADDED_LATER
    __xor__ = __lshift__ = __rshift__ = _ADDED_LATER

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
