"""The methods of the traced array. They are added to its class here, since they call on the rules."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable, Iterator
from types import GetSetDescriptorType, ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jitgrad.ir.arithmetic import multiply, rint
from jitgrad.ir.leaves import CONSTANT, constant_array
from jitgrad.ir.node import Node
from jitgrad.ir.views import base_of, reshape
from jitgrad.tracer import devices, dispatch, mixed
from jitgrad.tracer.array import Kind, Tracer
from jitgrad.tracer.kinds import SCOPE
from jitgrad.tracer.operators import call_operator, overrides_ufuncs
from jitgrad.tracer.provenance import frames, is_own_file
from jitgrad.tracer.stand_in import ArrayStandIn
from jitgrad.tracer.trace import Trace, active_trace, callee, current_trace, follow_user_line

_FINE_SCALE = 1e4  # a value that is rounded to so many parts of a unit still stands for itself


def _is_finely_rounded(trace: Trace, key: Node) -> bool:
    """Whether `key` is a differentiated value but for its last decimals, as `round(x, 8)` is."""
    scaled = [x.args[0] for x in base_of(key).args if x.op is rint and x.args[0].op is multiply]
    scales = [base_of(x) for product in scaled if trace.carries_gradient(product) for x in product.args]
    return any(x.op is CONSTANT and bool((constant_array(x) >= _FINE_SCALE).all()) for x in scales)


def _operator(function: Callable[..., Any], swapped: bool = False) -> Callable[..., Any]:
    if swapped:
        return lambda self, other: call_operator(function, other, self)
    return lambda *operands: call_operator(function, *operands)


def _binary(function: Callable[..., Any]) -> tuple[Callable[..., Any], ...]:
    """The plain, reflected and in-place methods of an operator."""

    def in_place(self: Tracer, other: Any) -> Any:
        return call_operator(function, self, other, in_place=self.kind is Kind.ARRAY)

    return _operator(function), _operator(function, swapped=True), in_place


class _Methods(Tracer):
    def __getattr__(self, name: str) -> Any:
        if name == "get" and devices.is_on_gpu(self):
            return lambda stream=None, order="C": devices.moved(self.copy(order), to_gpu=False)
        if name == "device" and devices.is_on_gpu(self):
            return (
                next((x.device for x in devices.gpu_inputs(self)), None) or sys.modules["cupy"].cuda.Device()
            )
        is_private = name.startswith("_") and name != "__array_wrap__"
        if is_private or (not hasattr(self.python_type, name) and not hasattr(np.ndarray, name)):
            raise AttributeError(f"'{self.type_name}' object has no attribute '{name}'")
        if name == "is_integer":
            return lambda: (np.isfinite(self) & (np.trunc(self) == self)).item()
        member = getattr(np.ndarray, name, None)
        if member is None:
            return getattr(dispatch.plain_value(self, f".{name}"), name)
        if isinstance(member, GetSetDescriptorType):
            return dispatch.call_member(member, self)
        return functools.partial(dispatch.call_member, member, self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(x, ArrayStandIn) for x in inputs):
            return NotImplemented
        if any(map(overrides_ufuncs, inputs)):
            return callee(ufunc if method == "__call__" else getattr(ufunc, method))(*inputs, **options)
        return dispatch.call(ufunc if method == "__call__" else getattr(ufunc, method), *inputs, **options)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if any(issubclass(cls, ArrayStandIn) and cls.keeps_class for cls in types):
            return NotImplemented
        return dispatch.call(function, *args, **kwargs)

    def __array_namespace__(self, api_version: str | None = None) -> ModuleType:
        return np.empty(0).__array_namespace__(api_version=api_version)  # type: ignore[arg-type]

    def __cupy_override_elementwise_kernel__(self, kernel: Any, *args: Any, **kwargs: Any) -> Any:
        return callee(kernel)(*args, **kwargs)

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
        if _is_finely_rounded(trace := current_trace(), self.node):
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
        if not trace.is_printing:
            if self.others:
                return mixed.settled(self)._shown()
            if self.dtype.kind not in "fc" or trace.is_constant(self.node):
                return dispatch.concrete(self)
            caller = next(x for x in frames() if not is_own_file(x.f_code.co_filename))
            if SCOPE not in caller.f_code.co_freevars or trace.flow.path is not None or trace.rules:
                trace.forbid_replay("it turns a traced value into text")
        return self.kind.plain(trace.peek(self.node))

    def as_text(self, show: Callable[[Any], str]) -> str:
        trace, text = current_trace(), show(self._shown())
        if not trace.is_printing and self.dtype.kind in "fc" and not trace.is_constant(self.node):
            trace.loose_texts.add(text.strip())
        if not trace.is_printing and trace.carries_gradient(self.buffer.node):
            trace.texts_of_gradient.add(text)
        return text

    def __format__(self, spec: str) -> str:
        return self.as_text(lambda x: format(x, spec))

    def __str__(self) -> str:
        return self.as_text(str) if self.buffer.trace is active_trace.get() else repr(self)

    def __repr__(self) -> str:
        if self.buffer.trace is not active_trace.get():
            return f"<traced {self.dtype}{list(self.shape)}>"
        return self.as_text(repr)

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


for _name, _member in vars(_Methods).items():
    if callable(_member):
        setattr(Tracer, _name, _member)
