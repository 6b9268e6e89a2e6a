"""Masked arrays that carry a gradient: arithmetic and reductions. What lies under the mask is never shown."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from jitgrad.guards.reads import current_guards
from jitgrad.libraries.numpy.common import fail_if
from jitgrad.tracer import Unsupported, asarray, dispatch, implements
from jitgrad.tracer.convert import carries_gradient
from jitgrad.tracer.stand_in import ArrayStandIn

_REDUCTIONS = ("sum", "prod", "mean", "var", "std", "min", "max")
_OPERATORS = ("add", "sub", "mul", "truediv", "pow")
_LOGARITHMS = (np.log, np.log2, np.log10)


def _refuse(what: str) -> Any:
    dispatch.refuse(f"{what} of a masked array: take .filled(value) or .compressed() first")


def _parts(x: Any) -> tuple[Any, Any]:
    """The data and the mask of an operand."""
    if type(x) is Masked:
        return x._data, x._mask
    if not isinstance(x, np.ma.MaskedArray):
        return x, False
    guards = current_guards()
    if (external := guards.externals.get(id(x))) is None:
        return asarray(x.data), asarray(x.mask)
    return guards.read_attribute(external, "data"), guards.read_attribute(external, "mask")


def _arithmetic(name: str, swapped: bool, own: Any, other: Any) -> Any:
    (a, first), (b, second) = map(_parts, (other, own) if swapped else (own, other))
    data, mask = getattr(operator, name)(asarray(a), asarray(b)), asarray(first) | second
    return Masked(data, mask | ~np.isfinite(data) if name in ("truediv", "pow") else mask)


def _operators(name: str) -> list[Callable[[Any, Any], Any]]:
    """The plain, reflected and in-place methods of an operator."""

    def in_place(own: Masked, other: Any) -> Masked:
        result = _arithmetic(name, False, own, other)
        np.copyto(own._data, result._data, where=~result._mask)
        own._mask[...] = result._mask
        return own

    return [
        lambda own, other: _arithmetic(name, False, own, other),
        lambda own, other: _arithmetic(name, True, own, other),
        in_place,
    ]


class Masked(ArrayStandIn):
    keeps_class = True

    def __init__(self, data: Any, mask: Any) -> None:
        self._data: Any = asarray(data)
        self._mask: Any = np.broadcast_to(asarray(mask, bool), self._data.shape).copy()

    def original_class(self) -> type:
        return np.ma.MaskedArray

    def traced_array(self) -> Any:
        """Code that does not know of masks may not read it."""
        opaque = self._data.copy()
        opaque.buffer.invalid = functools.partial(_refuse, "this use")
        return opaque

    def rebuild(self) -> tuple[Any, tuple[Any, ...]]:
        return np.ma.MaskedArray, (self._data, self._mask)

    def ufunc_call(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Masked:
        has_domain = np.ma.core.ufunc_domain.get(ufunc) is not None  # type: ignore[attr-defined]
        is_known = not has_domain or ufunc is np.sqrt or ufunc in _LOGARITHMS
        if method != "__call__" or options or ufunc.nout > 1 or ufunc.signature or not is_known:
            _refuse(ufunc.__name__)
        data, masks = zip(*map(_parts, inputs), strict=True)
        invalid = has_domain and (data[0] < 0 if ufunc is np.sqrt else data[0] <= 0)
        return Masked(ufunc(*data), functools.reduce(operator.or_, masks, asarray(invalid)))

    def function_call(self, function: Any, args: Any, kwargs: Any) -> Any:
        if function not in [getattr(np, name) for name in _REDUCTIONS] or args[0] is not self:
            _refuse(function.__name__)
        return self._reduce(function.__name__, *args[1:], **kwargs)

    def _reduce(self, name: str, axis: Any = None, *, keepdims: bool = False, **options: Any) -> Any:
        if options.keys() - {"ddof"} or self._data.dtype != float:
            _refuse(f"`{name}` with these options, or in other than double precision,")
        start = {"min": {"initial": np.inf}, "max": {"initial": -np.inf}}.get(name, {})
        result = getattr(np, name)(self._data, axis, keepdims=keepdims, where=~self._mask, **start, **options)
        is_empty = np.sum(~self._mask, axis, keepdims=keepdims) <= options.get("ddof", 0)
        if result.ndim:
            return Masked(result, is_empty)
        fail_if(is_empty, ValueError, f"too few elements are unmasked for `{name}` to give a number")
        return result

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "ndim", "size", "dtype"):
            return getattr(self._data, name)
        if name in _REDUCTIONS:
            return functools.partial(self._reduce, name)
        if name.startswith("_") or not hasattr(np.ma.MaskedArray, name):
            raise AttributeError(name)
        return _refuse(f"`{name}`")

    def count(self, axis: Any = None) -> Any:
        return np.sum(~self._mask, axis)

    def filled(self, fill_value: Any) -> Any:
        return np.where(self._mask, asarray(fill_value, self.dtype), self._data)

    def compressed(self) -> Any:
        return self._data[~self._mask]

    def __getitem__(self, key: Any) -> Any:
        data, mask = self._data[key], self._mask[key]
        if data.ndim:
            part = Masked(data, False)
            part._mask = mask  # a view, if the data is one
            return part
        fail_if(mask, ValueError, "this element is masked, and so is no number")
        return data

    def __len__(self) -> int:
        return len(self._data)

    def __bool__(self) -> bool:
        return _refuse("the truth")

    def __eq__(self, other: Any) -> Any:
        return _refuse("a comparison")

    def __neg__(self) -> Masked:
        return Masked(-self._data, self._mask)

    def __abs__(self) -> Masked:
        return Masked(abs(self._data), self._mask)

    __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __eq__
    __add__, __radd__, __iadd__ = _operators("add")
    __sub__, __rsub__, __isub__ = _operators("sub")
    __mul__, __rmul__, __imul__ = _operators("mul")
    __truediv__, __rtruediv__, __itruediv__ = _operators("truediv")
    __pow__, __rpow__, __ipow__ = _operators("pow")


def _with_gradient(method: Callable[[Any, Any], Any], own: Any, other: Any) -> Any:
    """An operator of NumPy's own masked array."""
    return method(own, other) if type(other) is Masked or carries_gradient(other) else NotImplemented


for _name in (f"__{side}{name}__" for name in _OPERATORS for side in ("", "r")):
    implements(getattr(np.ma.MaskedArray, _name))(functools.partial(_with_gradient, vars(Masked)[_name]))


@implements(np.ma.array, np.ma.MaskedArray)
def masked_array(data: Any, *, mask: Any = False) -> Masked:
    if type(data) is not Masked and not carries_gradient(data):
        raise Unsupported("its data has no gradient")
    values, earlier = _parts(data)
    return Masked(values, asarray(mask, bool) | earlier)


@implements(np.ma.masked_where)
def masked_where(condition: Any, a: Any) -> Masked:
    return masked_array(a, mask=condition)


@implements(np.ma.masked_invalid)
def masked_invalid(a: Any) -> Masked:
    masked = masked_array(a)
    return masked_array(masked, mask=~np.isfinite(masked._data))
