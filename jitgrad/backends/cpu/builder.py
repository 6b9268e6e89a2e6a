"""Writes LLVM IR as text, which is many times faster than building it with `llvmlite.ir`.

A `Value` is typed, and its Python operators emit instructions into its `Function`.
The text depends only on the calls made, since it is the key of the caches.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from jitgrad.backends.cpu.llvm_types import F32, F64, I32, I64, POINTER, U8, literal, mangled, type_name
from jitgrad.backends.cpu.machine import Machine, host
from jitgrad.ir.node import BOOL, DType

Type = DType | tuple[DType, int]  # a scalar's dtype, or a dtype and its lanes


def _folded(name: str, a: Value, b: Value) -> Value | None:
    """The trivial cases of index arithmetic, which are many, and which LLVM takes longer to find."""
    if a.text.isdecimal() and b.text.isdecimal():
        x, y = int(a.text), int(b.text)
        return a.function.constant(x + y if name == "add" else x * y, I64)
    neutral = ("0", "splat (i64 0)") if name == "add" else ("1", "splat (i64 1)")
    return b if a.text in neutral else a if b.text in neutral else None


def _operator(
    real: str, signed: str, unsigned: str = "", *, swapped: bool = False, compares: bool = False
) -> Callable[[Value, Any], Value]:
    spellings = {"f": real, "i": signed, **dict.fromkeys("ubO", unsigned or signed)}

    def apply(self: Value, other: Any) -> Value:
        if type(other) is not Value:
            a, b = self, self.function.constant(other, self.dtype, self.lanes)
        elif other.type is self.type and other.dtype is self.dtype:
            a, b = self, other
        else:
            a, b = self.function.unify(self, other)
        if swapped:
            a, b = b, a
        name = spellings[a.dtype.kind]
        if not name:
            raise TypeError(f"{real or signed} does not apply to {a.dtype}")
        if name in ("add", "mul") and a.dtype == I64 and (folded := _folded(name, a, b)) is not None:
            return folded
        return self.function.pure(f"{name} {a.typed}, {b.text}", BOOL if compares else a.dtype, a.lanes)

    return apply


def _both_ways(*spellings: str) -> tuple[Callable[[Value, Any], Value], Callable[[Value, Any], Value]]:
    return _operator(*spellings), _operator(*spellings, swapped=True)


class Value:
    """A register or a constant: `lanes` elements of `dtype`, where one lane is a scalar.

    `//` and `%` truncate, as in C. `==` is identity: compare elements with `eq` and `ne`.
    """

    __slots__ = ("dtype", "function", "lanes", "text", "type", "typed")
    __array_ufunc__ = None  # so that `numpy_scalar * value` reaches `__rmul__`

    def __init__(self, function: Function, text: str, dtype: DType, lanes: int = 1) -> None:
        self.function, self.text, self.dtype, self.lanes = function, text, dtype, lanes
        self.type = type_name(dtype, lanes)
        self.typed = f"{self.type} {text}"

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
            return self.function.pure(f"fneg {self.typed}", self.dtype, self.lanes)
        return 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def __abs__(self) -> Value:
        if self.dtype.kind == "f":
            return self.function.intrinsic("fabs", self)
        return self.function.select(self < 0, -self, self) if self.dtype.kind == "i" else self

    def cast(self, dtype: Any) -> Value:
        """The same numbers in another dtype. A float that an integer cannot hold gives some fixed value."""
        if dtype is self.dtype:
            return self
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
        return self.function.pure(f"{name} {self.typed} to {type_name(dtype, lanes)}", dtype, lanes)


Operand = Value | float


def _dtype_and_lanes(kind: Type) -> tuple[DType, int]:
    return kind if isinstance(kind, tuple) else (kind, 1)


def _result_name(result: Type | None) -> str:
    return "void" if result is None else type_name(*_dtype_and_lanes(result))


def _in_memory(dtype: DType) -> DType:
    return U8 if dtype.kind == "b" else dtype


def _elements(numbers: Sequence[Any], dtype: DType) -> str:
    name = type_name(dtype)
    return "<" + ", ".join([f"{name} {literal(x, dtype)}" for x in numbers]) + ">"


_cached_elements = functools.lru_cache(maxsize=256)(_elements)


def _masked_load(dtype: DType, pointer: Value, mask: Value) -> Value:
    f, lanes, verb = pointer.function, mask.lanes, "load" if pointer.lanes == 1 else "gather"
    name = f"llvm.masked.{verb}.{mangled(dtype, lanes)}.{mangled(POINTER, pointer.lanes)}"
    x = f.call(
        name, (dtype, lanes), pointer, f.constant(dtype.itemsize, I32), mask, f.constant(0, dtype, lanes)
    )
    return f._fenced(x) if pointer.lanes == 1 and f.module.machine.has("avx512f") else x


def _masked_store(pointer: Value, x: Value, mask: Value) -> None:
    f, verb = pointer.function, "store" if pointer.lanes == 1 else "scatter"
    name = f"llvm.masked.{verb}.{mangled(x.dtype, x.lanes)}.{mangled(POINTER, pointer.lanes)}"
    f.call_void(name, x, pointer, f.constant(x.dtype.itemsize, I32), mask)


class Module:
    """Functions and what they refer to. `str(module)` is the source."""

    def __init__(self, machine: Machine | None = None) -> None:
        self.machine = machine or host()
        self.functions: dict[str, Function] = {}
        self.globals: dict[str, str] = {}  # declarations and data, by name

    def function(
        self,
        name: str,
        parameters: Sequence[Type],
        result: Type | None = None,
        *,
        internal: bool = False,
        attributes: str = "",
    ) -> Function:
        if name in self.functions:
            raise ValueError(f"{name} is defined twice")
        self.functions[name] = Function(self, name, parameters, result, internal, attributes)
        return self.functions[name]

    def __str__(self) -> str:
        declared = (text for name, text in self.globals.items() if name not in self.functions)
        return "\n".join([*declared, *map(str, self.functions.values())])


class Variable(NamedTuple):
    """A mutable value, which the optimiser keeps in a register."""

    address: Value
    dtype: DType
    lanes: int

    def get(self) -> Value:
        text = f"load {type_name(self.dtype, self.lanes)}, {self.address.typed}"
        return self.address.function.value(text, self.dtype, self.lanes)

    def set(self, value: Operand) -> None:
        function = self.address.function
        function.emit(f"store {function.coerce(value, self.dtype, self.lanes).typed}, {self.address.typed}")


class Loop(NamedTuple):
    """The handle of a loop that repeats until it is left."""

    function: Function
    end: str

    def break_if(self, condition: Value) -> None:
        staying = self.function.new_label()
        self.function.branch(condition, self.end, staying)
        self.function._resume(staying, self.function._known)


class Function:
    """The builder of one function. Where a method takes an `Operand`, numbers and scalars broadcast."""

    def __init__(
        self,
        module: Module,
        name: str,
        parameters: Sequence[Type],
        result: Type | None,
        internal: bool,
        attributes: str,
    ) -> None:
        self.module, self.name, self.result = module, name, result
        self.args = [Value(self, f"%a{i}", *_dtype_and_lanes(kind)) for i, kind in enumerate(parameters)]
        self.notes: dict[Hashable, Any] = {}  # for the builder's users to keep state per function
        self._known: dict[Hashable, Value] = {}  # results of `shared` that are visible from here
        self._linkage, self._attributes = "internal " if internal else "", attributes
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._count = self._block_start = 0

    def __str__(self) -> str:
        parameters = ", ".join(x.typed for x in self.args)
        head = f"define {self._linkage}{_result_name(self.result)} @{self.name}({parameters})"
        # Without the last attribute, LLVM may split 512-bit vectors on processors that prefer 256.
        attributes = f'nounwind {self._attributes} "min-legal-vector-width"="512"'
        last = "ret void" if self.result is None else "unreachable"
        return "\n  ".join([f"{head} {attributes} {{", *self._entry, *self._lines, last]) + "\n}"

    # Raw instructions

    def emit(self, instruction: str) -> None:
        self._lines.append(instruction)

    def value(self, instruction: str, dtype: DType, lanes: int = 1) -> Value:
        """The result of any instruction."""
        self._count += 1
        name = f"%v{self._count}"
        self._lines.append(f"{name} = {instruction}")
        return Value(self, name, dtype, lanes)

    def pure(self, instruction: str, dtype: DType, lanes: int = 1) -> Value:
        """The result of an instruction without effects, which is not written again where it is known."""
        found = self._known.get(instruction)
        if found is None or (
            found.dtype is not dtype and found.dtype != dtype
        ):  # the text does not tell signed from unsigned
            found = self._known[instruction] = self.value(instruction, dtype, lanes)
        return found

    def shared(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """What `make` gives, or gave for this key earlier in this block or one around it."""
        if key not in self._known:
            value = make()
            self._known[key] = value
        return self._known[key]

    @property
    def instruction_count(self) -> int:
        return len(self._lines)

    # Constants and lanes

    def constant(self, number: Any, dtype: DType, lanes: int = 1) -> Value:
        text = literal(number, dtype)
        return Value(self, text if lanes == 1 else f"splat ({type_name(dtype)} {text})", dtype, lanes)

    def vector(self, numbers: Sequence[Any], dtype: DType) -> Value:
        """A constant with one of `numbers` in each lane."""
        if len(numbers) == 1:
            return self.constant(numbers[0], dtype)
        spell = _cached_elements if type(numbers) is range else _elements
        return Value(self, spell(numbers, dtype), dtype, len(numbers))

    def undefined(self, dtype: DType, lanes: int = 1) -> Value:
        return Value(self, "poison", dtype, lanes)

    def splat(self, x: Value, lanes: int) -> Value:
        if x.lanes == lanes:
            return x
        if x.lanes != 1:
            raise TypeError(f"{x} does not broadcast to {lanes} lanes")
        if x.text[0] != "%":
            return Value(self, f"splat ({x.typed})", x.dtype, lanes)
        kind = type_name(x.dtype, lanes)
        first = self.pure(f"insertelement {kind} poison, {x.typed}, i64 0", x.dtype, lanes)
        return self.pure(
            f"shufflevector {first.typed}, {kind} poison, <{lanes} x i32> zeroinitializer", x.dtype, lanes
        )

    def coerce(self, x: Operand, dtype: DType, lanes: int = 1) -> Value:
        if not isinstance(x, Value):
            return self.constant(x, dtype, lanes)
        if x.dtype != dtype:
            raise TypeError(f"expected {dtype}, got {x.dtype}")
        return self.splat(x, lanes)

    def unify(self, *operands: Operand) -> list[Value]:
        """The operands, at least one of which is a `Value`, in one type."""
        values = [x for x in operands if isinstance(x, Value)]
        first = values[0]
        for x in values:
            if x.type is not first.type or x.dtype is not first.dtype:
                break
        else:
            if len(values) == len(operands):
                return values
        lanes = max([x.lanes for x in values])
        return [self.coerce(x, first.dtype, lanes) for x in operands]

    def extract(self, x: Value, lane: Value | int) -> Value:
        if x.lanes == 1:
            return x
        return self.pure(f"extractelement {x.typed}, {self._index(lane).typed}", x.dtype)

    def insert(self, x: Value, element: Value, lane: Value | int) -> Value:
        if x.lanes == 1:
            return element
        text = f"insertelement {x.typed}, {element.typed}, {self._index(lane).typed}"
        return self.pure(text, x.dtype, x.lanes)

    def shuffle(self, x: Value, picks: Sequence[int], other: Value | None = None) -> Value:
        """The lanes of the vector `x`, followed by those of `other`, at `picks`."""
        second = self.undefined(x.dtype, x.lanes) if other is None else other
        if len(picks) == 1:
            return self.extract(x if picks[0] < x.lanes else second, picks[0] % x.lanes)
        text = f"shufflevector {x.typed}, {second.typed}, {self.vector(picks, I32).typed}"
        return self.pure(text, x.dtype, len(picks))

    def _index(self, index: Value | int) -> Value:
        return index.cast(I64) if isinstance(index, Value) else self.constant(index, I64)

    # Arithmetic and calls

    def select(self, condition: Value, a: Operand, b: Operand) -> Value:
        x, y = self.unify(a, b)
        if condition.lanes > x.lanes:
            x, y = self.splat(x, condition.lanes), self.splat(y, condition.lanes)
        return self.pure(f"select {condition.typed}, {x.typed}, {y.typed}", x.dtype, x.lanes)

    def fma(self, a: Operand, b: Operand, c: Operand) -> Value:
        """`a * b + c`, rounded once on machines that have the instruction and twice on the rest."""
        if self.module.machine.has_fma:
            return self.intrinsic("fma", a, b, c)
        x, y, z = self.unify(a, b, c)
        return x * y + z  # and no `fmuladd`, whose rounding is the optimiser's choice

    def intrinsic(self, name: str, *operands: Operand) -> Value:
        """An LLVM intrinsic whose operands and result have one type: "sqrt", "copysign", "smax"..."""
        args = self.unify(*operands)
        kind = args[0].dtype, args[0].lanes
        return self.call(f"llvm.{name}.{mangled(*kind)}", kind, *args)

    def reduce(self, name: str, x: Value) -> Value:
        """The lanes folded by "or", "and", "add", "smax" or another of LLVM's one-operand reductions."""
        if x.lanes == 1:
            return x
        return self.call(f"llvm.vector.reduce.{name}.{mangled(x.dtype, x.lanes)}", x.dtype, x)

    def call(self, callee: str | Value, result: Type, *args: Value, attributes: str = "") -> Value:
        """Call a function by its address, or by its name, which is declared if the module lacks it."""
        return self.value(self._call(callee, result, args, attributes), *_dtype_and_lanes(result))

    def call_void(self, callee: str | Value, *args: Value, attributes: str = "") -> None:
        self.emit(self._call(callee, None, args, attributes))

    def inline(self, name: str, body: Callable[..., Value | None], *args: Value) -> Value:
        """`body(*args)`, written once in the module for each `name` and types. The optimiser inlines it.

        Booleans pass as bytes, since LLVM's quickest code generator aborts on a call with a vector of them.
        """
        symbol = ".".join([name, *(mangled(x.dtype, x.lanes) + x.dtype.kind for x in args)])
        passed = [x.cast(_in_memory(x.dtype)) for x in args]
        if (callee := self.module.functions.get(symbol)) is None:
            kinds = [(x.dtype, x.lanes) for x in passed]
            callee = self.module.function(symbol, kinds, internal=True, attributes="alwaysinline")
            result = body(*(x.cast(given.dtype) for x, given in zip(callee.args, args, strict=True)))
            if result is not None:
                callee.result, callee.notes["dtype"] = (_in_memory(result.dtype), result.lanes), result.dtype
                callee.ret(result.cast(_in_memory(result.dtype)))
        if callee.result is None:
            self.call_void(symbol, *passed)
            return self.undefined(BOOL)
        return self.call(symbol, callee.result, *passed).cast(callee.notes["dtype"])

    def _call(self, callee: str | Value, result: Type | None, args: Sequence[Value], attributes: str) -> str:
        returned = _result_name(result)
        if isinstance(callee, str) and callee not in self.module.globals:
            self.module.globals[callee] = f"declare {returned} @{callee}({', '.join(x.type for x in args)})"
        target = f"@{callee}" if isinstance(callee, str) else callee.text
        return f"call {returned} {target}({', '.join([x.typed for x in args])}) {attributes}"

    # Memory. A bool takes one byte there, and addresses need only be aligned for one element.

    def offset(self, pointer: Value, index: Value | int, dtype: DType = U8) -> Value:
        """The address `index` elements of `dtype` further on. A vector of indices gives one of addresses."""
        steps = self._index(index)
        if steps.text == "0":
            return pointer
        text = f"getelementptr {type_name(_in_memory(dtype))}, {pointer.typed}, {steps.typed}"
        return self.pure(text, POINTER, max(pointer.lanes, steps.lanes))

    def load(self, pointer: Value, dtype: DType, lanes: int = 1, mask: Value | None = None) -> Value:
        """Consecutive elements, or a gather from a vector of addresses. Lanes outside `mask` are zero."""
        stored, lanes = _in_memory(dtype), max(lanes, pointer.lanes)
        if mask is None and pointer.lanes == 1:
            text = f"load {type_name(stored, lanes)}, {pointer.typed}, align {stored.itemsize}"
            return self.value(text, stored, lanes).cast(dtype)
        if mask is not None and lanes == 1:
            loaded = self.variable(self.constant(0, dtype))
            with self.if_(mask):
                loaded.set(self.load(pointer, dtype))
            return loaded.get()
        active = self.coerce(True if mask is None else mask, BOOL, lanes)
        if pointer.lanes > 1:  # LLVM is slow to compile a gather, so the first tier has one of each kind
            return self.inline(
                f"masked_gather.{stored}", functools.partial(_masked_load, stored), pointer, active
            ).cast(dtype)
        return _masked_load(stored, pointer, active).cast(dtype)

    def _fenced(self, x: Value) -> Value:
        """`x`, behind a barrier that costs no instruction.

        LLVM 22 folds a masked load into an instruction with the same mask, and may then take it out again
        without the mask, so that it reads past the end of its array.
        """
        if x.dtype in (F32, F64):
            return self.intrinsic("arithmetic.fence", x)
        words, rest = divmod(x.lanes * x.dtype.itemsize, F32.itemsize)
        if rest:
            return self._fenced(x.cast(F32)).cast(x.dtype)
        return self._fenced(x.bitcast(F32, words)).bitcast(x.dtype, x.lanes)

    def store(self, pointer: Value, x: Value, mask: Value | None = None) -> None:
        """Write consecutive elements, or scatter to a vector of addresses, in the order of the lanes."""
        x = self.splat(x.cast(_in_memory(x.dtype)), max(x.lanes, pointer.lanes))
        if mask is None and pointer.lanes == 1:
            self.emit(f"store {x.typed}, {pointer.typed}, align {x.dtype.itemsize}")
        elif mask is not None and x.lanes == 1:
            with self.if_(mask):
                self.store(pointer, x)
        elif pointer.lanes > 1 or mask is None:
            active = self.coerce(True if mask is None else mask, BOOL, x.lanes)
            self.inline("masked_scatter", _masked_store, pointer, x, active)
        else:
            _masked_store(pointer, x, self.splat(mask, x.lanes))

    def prefetch(self, pointer: Value, to_write: bool = False, level: int = 1) -> None:
        """Ask for a line of memory, which need not exist, in that level of the cache."""
        self.call_void(
            "llvm.prefetch.p0", pointer, *(self.constant(x, I32) for x in (to_write, 4 - level, 1))
        )

    def alloca(self, dtype: DType, count: int = 1, lanes: int = 1) -> Value:
        """Stack memory for `count` values, which lasts as long as the call."""
        address = Value(self, f"%s{len(self._entry)}", POINTER)
        self._entry.append(f"{address.text} = alloca [{count} x {type_name(dtype, lanes)}]")
        return address

    def variable(self, initial: Value) -> Variable:
        variable = Variable(self.alloca(initial.dtype, 1, initial.lanes), initial.dtype, initial.lanes)
        variable.set(initial)
        return variable

    def table(self, name: str, numbers: Sequence[Any], dtype: DType) -> Value:
        """The address of a constant array of the module."""
        if name not in self.module.globals:
            data = np.array(numbers, dtype).tobytes()
            escaped = "\\" + data.hex("\\")
            self.module.globals[name] = (
                f'@{name} = internal constant [{len(data)} x i8] c"{escaped}", align 64'
            )
        return Value(self, f"@{name}", POINTER)

    # Control flow. A value made inside a block is not visible after it: pass it out in a variable.

    def new_label(self) -> str:
        self._count += 1
        return f"b{self._count}"

    def start(self, label: str) -> None:
        self._resume(label, {})

    def _resume(self, label: str, known: dict[Hashable, Value]) -> None:
        self.emit(f"{label}:")
        self._known, self._block_start = known, len(self._lines)

    @property
    def block_length(self) -> int:
        return len(self._lines) - self._block_start

    def cut_block(self) -> None:
        """Go on in a new block. An empty `asm goto` costs nothing, and no pass joins what it parts."""
        label = self.new_label()
        self.emit(f'callbr void asm sideeffect "", ""() to label %{label} []')
        self._resume(label, self._known)

    def jump(self, label: str) -> None:
        self.emit(f"br label %{label}")

    def branch(self, condition: Value, then: str, otherwise: str) -> None:
        self.emit(f"br {condition.typed}, label %{then}, label %{otherwise}")

    def ret(self, x: Operand | None = None) -> None:
        if x is None or self.result is None:
            self.emit("ret void")
        else:
            self.emit(f"ret {self.coerce(x, *_dtype_and_lanes(self.result)).typed}")
        self.start(self.new_label())

    @contextmanager
    def _block(self, label: str, then: str) -> Iterator[None]:
        outer = self._known
        self._resume(label, dict(outer))
        yield
        self.jump(then)
        self._known = outer

    @contextmanager
    def if_(self, condition: Value, *, rare: bool = False) -> Iterator[None]:
        if rare:
            condition = self.intrinsic("expect", condition, False)
        then, end = self.new_label(), self.new_label()
        self.branch(condition, then, end)
        with self._block(then, end):
            yield
        self._resume(end, self._known)

    @contextmanager
    def if_else(self, condition: Value) -> Iterator[tuple[Any, Any]]:
        """`with f.if_else(c) as (then, otherwise):`, and inside it `with then:` and `with otherwise:`."""
        then, otherwise, end = self.new_label(), self.new_label(), self.new_label()
        self.branch(condition, then, otherwise)
        yield self._block(then, end), self._block(otherwise, end)
        self._resume(end, self._known)

    @contextmanager
    def loop(self) -> Iterator[Loop]:
        head, end = self.new_label(), self.new_label()
        self.jump(head)
        with self._block(head, head):
            yield Loop(self, end)
        self._resume(end, self._known)

    @contextmanager
    def range(self, start: Value | int, stop: Value | int, step: Value | int = 1) -> Iterator[Value]:
        """A loop with an int64 counter, as Python's `range` counts. A step that is a value is positive."""
        counter, last = self.variable(self._index(start)), self._index(stop)
        with self.loop() as loop:
            index = counter.get()
            loop.break_if(index >= last if isinstance(step, Value) or step > 0 else index <= last)
            yield index
            counter.set(self.value(f"add nsw {index.typed}, {self._index(step).text}", I64))
