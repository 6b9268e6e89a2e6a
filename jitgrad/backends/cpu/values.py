"""Typed LLVM values, whose Python operators emit instructions."""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from jitgrad.ir.node import BOOL, DType

if TYPE_CHECKING:
    from jitgrad.backends.cpu.builder import Function

POINTER: DType = np.dtype(object)
F32, F64 = np.dtype(np.float32), np.dtype(np.float64)
I32, I64 = np.dtype(np.int32), np.dtype(np.int64)
U8, U32, U64 = np.dtype(np.uint8), np.dtype(np.uint32), np.dtype(np.uint64)

_NAMES: dict[DType, str] = {
    POINTER: "ptr",
    BOOL: "i1",
    np.dtype(np.float16): "half",
    F32: "float",
    F64: "double",
    **{np.dtype(f"{kind}{size}"): f"i{8 * size}" for kind in "iu" for size in (1, 2, 4, 8)},
}


def type_name(dtype: DType, lanes: int = 1) -> str:
    return _NAMES[dtype] if lanes == 1 else f"<{lanes} x {_NAMES[dtype]}>"


def mangled(dtype: DType, lanes: int = 1) -> str:
    """How a type is spelt in the name of an intrinsic, as in `v8f64`."""
    name = {"f": f"f{8 * dtype.itemsize}", "O": "p0"}.get(dtype.kind, _NAMES[dtype])
    return name if lanes == 1 else f"v{lanes}{name}"


def literal(number: Any, dtype: DType) -> str:
    if dtype.kind == "f":
        if dtype != F64:
            with np.errstate(all="ignore"):
                number = dtype.type(number)
        return "0x" + struct.pack(">d", number).hex()
    if dtype.kind == "b":
        return "true" if number else "false"
    if dtype.kind == "O":
        return f"inttoptr (i64 {number} to ptr)" if number else "null"
    if number != int(number):
        raise TypeError(f"{number} is not a value of {dtype}")
    half = 1 << (8 * dtype.itemsize - 1)
    return str((int(number) + half) % (2 * half) - half)


def _operator(
    real: str, signed: str, unsigned: str = "", *, swapped: bool = False, compares: bool = False
) -> Callable[[Value, Any], Value]:
    spellings = {"f": real, "i": signed, **dict.fromkeys("ubO", unsigned or signed)}

    def apply(self: Value, other: Any) -> Value:
        a, b = self.function.unify(other, self) if swapped else self.function.unify(self, other)
        name = spellings[a.dtype.kind]
        if not name:
            raise TypeError(f"{real or signed} does not apply to {a.dtype}")
        return self.function.value(f"{name} {a.typed}, {b.text}", BOOL if compares else a.dtype, a.lanes)

    return apply


def _both_ways(*spellings: str) -> tuple[Callable[[Value, Any], Value], Callable[[Value, Any], Value]]:
    return _operator(*spellings), _operator(*spellings, swapped=True)


class Value:
    """A register or a constant: `lanes` elements of `dtype`, where one lane is a scalar.

    `//` and `%` truncate, as in C. `==` is identity: compare elements with `eq` and `ne`.
    """

    __slots__ = ("dtype", "function", "lanes", "text")
    __array_ufunc__ = None  # so that `numpy_scalar * value` reaches `__rmul__`

    def __init__(self, function: Function, text: str, dtype: DType, lanes: int = 1) -> None:
        self.function, self.text, self.dtype, self.lanes = function, text, dtype, lanes

    @property
    def type(self) -> str:
        return type_name(self.dtype, self.lanes)

    @property
    def typed(self) -> str:
        return f"{type_name(self.dtype, self.lanes)} {self.text}"

    def __repr__(self) -> str:
        return f"<{self.typed}>"

    def __bool__(self) -> bool:
        raise TypeError("a value of generated code has no truth value: use `select` or `if_`")

    __add__, __radd__ = _both_ways("fadd", "add")
    __sub__, __rsub__ = _both_ways("fsub", "sub")
    __mul__, __rmul__ = _both_ways("fmul", "mul")
    __truediv__, __rtruediv__ = _both_ways("fdiv", "")
    __floordiv__, __rfloordiv__ = _both_ways("", "sdiv", "udiv")
    __mod__, __rmod__ = _both_ways("frem", "srem", "urem")
    __and__, __rand__ = _both_ways("", "and")
    __or__, __ror__ = _both_ways("", "or")
    __xor__, __rxor__ = _both_ways("", "xor")
    __lshift__, __rlshift__ = _both_ways("", "shl")
    __rshift__, __rrshift__ = _both_ways("", "ashr", "lshr")
    __lt__ = _operator("fcmp olt", "icmp slt", "icmp ult", compares=True)
    __le__ = _operator("fcmp ole", "icmp sle", "icmp ule", compares=True)
    __gt__ = _operator("fcmp ogt", "icmp sgt", "icmp ugt", compares=True)
    __ge__ = _operator("fcmp oge", "icmp sge", "icmp uge", compares=True)
    eq = _operator("fcmp oeq", "icmp eq", compares=True)
    ne = _operator("fcmp une", "icmp ne", compares=True)

    def __neg__(self) -> Value:
        if self.dtype.kind == "f":
            return self.function.value(f"fneg {self.typed}", self.dtype, self.lanes)
        return 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def __abs__(self) -> Value:
        if self.dtype.kind == "f":
            return self.function.intrinsic("fabs", self)
        return self.function.select(self < 0, -self, self) if self.dtype.kind == "i" else self

    def cast(self, dtype: Any) -> Value:
        """The same numbers in another dtype. A float that an integer cannot hold gives some fixed value."""
        old, new = self.dtype, np.dtype(dtype)
        if type_name(old) == type_name(new):
            return Value(self.function, self.text, new, self.lanes)
        if new.kind == "b":
            return self.ne(0)
        wider, signed = old.kind == "b" or new.itemsize > old.itemsize, old.kind == "i"
        if "O" in (old.kind, new.kind):
            name = "ptrtoint" if old.kind == "O" else "inttoptr"
        elif old.kind == new.kind == "f":
            name = "fpext" if wider else "fptrunc"
        elif new.kind == "f":
            name = "sitofp" if signed else "uitofp"
        elif old.kind == "f":
            unfrozen = self._convert("fptosi" if new.kind == "i" else "fptoui", new, self.lanes)
            return self.function.value(f"freeze {unfrozen.typed}", new, self.lanes)
        else:
            name = ("sext" if signed else "zext") if wider else "trunc"
        return self._convert(name, new, self.lanes)

    def bitcast(self, dtype: Any, lanes: int | None = None) -> Value:
        """The same bits as another type, by default of as many lanes."""
        return self._convert("bitcast", np.dtype(dtype), lanes or self.lanes)

    def _convert(self, name: str, dtype: DType, lanes: int) -> Value:
        return self.function.value(f"{name} {self.typed} to {type_name(dtype, lanes)}", dtype, lanes)
