"""The traced array, which the user's function gets in place of arrays and numbers."""

from __future__ import annotations

import enum
import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from types import GetSetDescriptorType
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from jitgrad.ir.node import DType, Node, Shape
from jitgrad.ir.views import Walk, reshape, window_strides
from jitgrad.tracer import dispatch, mixed
from jitgrad.tracer.errors import TraceError
from jitgrad.tracer.memos import is_finely_rounded
from jitgrad.tracer.storage import Buffer, Lens, Reshaped, Windowed, contiguous_strides
from jitgrad.tracer.trace import ESCAPED, active_trace, current_trace, follow_user_line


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


def _operator(function: Callable[..., Any], swapped: bool = False) -> Callable[..., Any]:
    if swapped:
        return lambda self, other: dispatch.call_operator(function, other, self)
    return lambda *operands: dispatch.call_operator(function, *operands)


def _binary(function: Callable[..., Any]) -> tuple[Callable[..., Any], ...]:
    """The plain, reflected and in-place methods of an operator."""

    def in_place(self: Tracer, other: Any) -> Any:
        return dispatch.call_operator(function, self, other, in_place=self.kind is Kind.ARRAY)

    return _operator(function), _operator(function, swapped=True), in_place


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
        self.others: mixed.Flags = {}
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
        other.writeable &= all(extent <= 1 or axis in walked for axis, extent in enumerate(shape))
        return other

    def reshaped(self, shape: Sequence[int]) -> Tracer:
        """`reshape` in C order, with NumPy's `-1` and errors: a view if NumPy's would be, else a copy."""
        shape = np.broadcast_to(False, self.shape).reshape(shape).shape
        try:
            steps = self.layout().reshape(shape, copy=False).strides
        except ValueError:
            return Tracer(reshape(self.node, shape))
        return self.through(Reshaped(shape), shape, steps)

    def layout(self) -> NDArray[Any]:
        """A byte array with its shape and `steps`, to ask NumPy about layout. Never read its elements."""
        return as_strided(np.empty(1, np.uint8), self.shape, self.steps, writeable=False)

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

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or (not hasattr(self.python_type, name) and not hasattr(np.ndarray, name)):
            raise AttributeError(f"'{self.type_name}' object has no attribute '{name}'")
        member = getattr(np.ndarray, name, None)
        if member is None:
            return getattr(dispatch.plain_value(self, f".{name}"), name)
        if isinstance(member, GetSetDescriptorType):
            return dispatch.call_member(member, self)
        return functools.partial(dispatch.call_member, member, self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(map(dispatch.handles_numpy_itself, inputs)):
            return NotImplemented
        return dispatch.call(ufunc if method == "__call__" else getattr(ufunc, method), *inputs, **options)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if any(hasattr(cls, "__keeps_class__") for cls in types):
            return NotImplemented
        return dispatch.call(function, *args, **kwargs)

    def __cupy_override_elementwise_kernel__(self, kernel: Any, *args: Any, **kwargs: Any) -> Any:
        return dispatch.call(getattr(np, kernel.name.removeprefix("cupy_")), *args, **kwargs)

    def __getitem__(self, key: Any) -> Any:
        return dispatch.call_member(np.ndarray.__getitem__, self, key)

    def __setitem__(self, key: Any, values: Any) -> None:
        dispatch.call_member(np.ndarray.__setitem__, self, key, values)

    def __len__(self) -> int:
        if self.kind is not Kind.ARRAY:
            raise TypeError(f"object of type '{self.type_name}' has no len()")
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        if not self.shape:
            raise TypeError("iteration over a 0-d array")
        return map(self.__getitem__, range(self.shape[0]))

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    def __copy__(self) -> Tracer:
        return mixed.marked(Tracer(self.node, self.kind), self.others.items())

    def __deepcopy__(self, memo: Any) -> Tracer:
        return self.__copy__()

    def __reduce__(self) -> Any:
        return np.array, (dispatch.plain_value(self, "pickle"),)

    def __bool__(self) -> bool:
        if self.size != 1:
            return bool(np.broadcast_to(False, self.shape))  # NumPy's own error
        follow_user_line()
        return current_trace().truth(reshape((self if self.dtype.kind == "b" else self != 0).node, ()))

    def __index__(self) -> int:
        if self.others:
            return mixed.settled(self).__index__()
        if self.shape or self.dtype.kind not in ("biu" if self.weak else "iu"):
            raise TypeError(f"'{self.type_name}' object cannot be interpreted as an integer")
        return int(dispatch.concrete(self))

    def __int__(self) -> int:
        return int(dispatch.concrete(np.trunc(self) if self.dtype.kind == "f" else self))

    def __float__(self) -> float:
        return float(dispatch.plain_value(self, "code that needs a plain float"))

    def __complex__(self) -> complex:
        return complex(dispatch.plain_value(self, "code that needs a plain complex number"))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(dispatch.plain_value(self, "code that needs a plain NumPy array"), dtype)

    def __hash__(self) -> int:
        if self.kind is Kind.ARRAY:
            raise TypeError("unhashable type: 'numpy.ndarray'")
        if is_finely_rounded(trace := current_trace(), self.node):
            trace.refuse_key()
        return hash(dispatch.plain_value(self, "a dictionary key or set member"))

    def __floor__(self) -> int:
        return int(np.floor(self))

    def __ceil__(self) -> int:
        return int(np.ceil(self))

    __trunc__ = __int__

    def __round__(self, digits: int | None = None) -> Any:
        if digits is None:
            return int(np.rint(self))
        if self.weak and not abs(abs(self) * 10.0**digits % 1 - 0.5) > 1e-3:
            # Near a tie, Python is exact and NumPy is not.
            return round(dispatch.concrete(self), digits)
        return Tracer(self.round(digits).node, self.kind)

    def _shown(self) -> Any:
        trace = current_trace()
        if not trace.printing:
            if self.others:
                return mixed.settled(self)._shown()
            if self.dtype.kind not in "fc":
                return dispatch.concrete(self)
            trace.forbid_replay("it turns a traced value into text")
        return self.kind.plain(trace.peek(self.node))

    def _noted(self, text: str) -> str:
        trace = current_trace()
        if not trace.printing and trace.carries_gradient(self.buffer.node):
            trace.texts_of_gradient.add(text)
        return text

    def __format__(self, spec: str) -> str:
        return self._noted(format(self._shown(), spec))

    def __str__(self) -> str:
        return self._noted(str(self._shown())) if self.buffer.trace is active_trace.get() else repr(self)

    def __repr__(self) -> str:
        if self.buffer.trace is not active_trace.get():
            return f"<traced {self.dtype}{list(self.shape)}>"
        return self._noted(repr(self._shown()))

    __add__, __radd__, __iadd__ = _binary(operator.add)
    __sub__, __rsub__, __isub__ = _binary(operator.sub)
    __mul__, __rmul__, __imul__ = _binary(operator.mul)
    __truediv__, __rtruediv__, __itruediv__ = _binary(operator.truediv)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _binary(operator.floordiv)
    __mod__, __rmod__, __imod__ = _binary(operator.mod)
    __pow__, __rpow__, __ipow__ = _binary(operator.pow)
    __matmul__, __rmatmul__, __imatmul__ = _binary(operator.matmul)
    __and__, __rand__, __iand__ = _binary(operator.and_)
    __or__, __ror__, __ior__ = _binary(operator.or_)
    __xor__, __rxor__, __ixor__ = _binary(operator.xor)
    __lshift__, __rlshift__, __ilshift__ = _binary(operator.lshift)
    __rshift__, __rrshift__, __irshift__ = _binary(operator.rshift)
    __divmod__, __rdivmod__ = _operator(divmod), _operator(divmod, swapped=True)
    __lt__, __le__ = _operator(operator.lt), _operator(operator.le)
    __gt__, __ge__ = _operator(operator.gt), _operator(operator.ge)
    __eq__, __ne__ = _operator(operator.eq), _operator(operator.ne)
    __neg__, __pos__ = _operator(operator.neg), _operator(operator.pos)
    __abs__, __invert__ = _operator(operator.abs), _operator(operator.invert)
