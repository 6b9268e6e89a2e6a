"""Turns a nest into the body of a CUDA device function.

A value is a tuple of C expressions: one if it is the same for all of a thread's lanes, and otherwise one
for each. Every loop has the same number of steps in all threads of a block, since folds and scatters
need them together; a thread that is past the end repeats the last index, with its effects masked.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from jitgrad.backends.cuda.emit_operations import c_function, c_type, combiner, literal, operate
from jitgrad.backends.cuda.target import WARP
from jitgrad.backends.emitter import Emitter, adds_product
from jitgrad.ir.graph import ordered
from jitgrad.ir.leaves import CONSTANT, constant_array
from jitgrad.ir.node import INDEX, DType, Node
from jitgrad.ir.reductions import identity
from jitgrad.schedule import indices
from jitgrad.schedule.indices import (
    AFFINE,
    AS_VALUE,
    CLAMP,
    INDEX_PRIMITIVES,
    NONNEGATIVE,
    QUOTIENT,
    REMAINDER,
    STEP,
)
from jitgrad.schedule.memory import Storage
from jitgrad.schedule.nest import (
    FOLD,
    LOAD,
    LOCAL,
    Body,
    Declare,
    Layout,
    Local,
    Loop,
    Merge,
    Nest,
    Store,
    expressions,
    walk,
)
from jitgrad.schedule.target import STATIC_EXTENT, ceil_div, power_of_two_above

Lanes = tuple[str, ...]

REGISTER_VALUES = 64  # a longer local is in memory anyway
UNROLLED_STEPS = 4


class _Stretch(NamedTuple):
    """A thread's lanes of an access: lane `i` is at `base + offset + i * stride`, and `base` is aligned."""

    base: str
    offset: int
    stride: int


class CudaEmitter(Emitter[Lanes]):
    """Writes `lines` for worker `block` of `blocks`. Storage `i` is `s{i}`, and parameter `i` is `p{i}`.

    Straight-line code may run `in_every_thread`, on private storages. With `all_workers`, there
    are as many blocks as the nest asks for.
    """

    def __init__(self, nest: Nest, in_every_thread: bool, all_workers: bool) -> None:
        super().__init__(nest)
        self._all_workers = all_workers
        self.lines: list[str] = []
        self.shared_bytes = 0
        self._dtypes: dict[Storage, DType] = {}
        self._vector, self._threads = nest.mapping.vector, nest.mapping.threads
        self._team = self.lanes // self._vector
        self._serial, self._depth = itertools.count(), 1
        self._locals: dict[Local, str] = {}
        self._row_live: str | None = None  # None outside the loop over rows
        self._lane_counter: Node | None = None
        self._lane_step = ""  # which step of the lane loop this is
        self._lane_live: Lanes | None = None  # None if all lanes are within the loop's range

        statements = list(walk(nest.statements))
        self._convergent = any(isinstance(s, Declare) and s.memory.layout is Layout.TABLE for s in statements)
        nodes = ordered(expressions(nest.statements))
        reach = [abs(end) for node in nodes if node.op in INDEX_PRIMITIVES for end in indices.bounds(node)]
        reach += [s.stop for s in statements if isinstance(s, Loop)] + [s.nbytes // 4 for s in self.storages]
        self._index = np.dtype(np.int32) if max(reach, default=0) < 2**30 else INDEX
        self._line(f"typedef {c_type(self._index)} Index;")
        thread = "0" if in_every_thread and not nest.has_rows else "threadIdx.x"
        self._line(f"const int lane = {thread} % {self._team}, team = {thread} / {self._team};")
        self.values[nest.worker] = ("(Index)block",)
        self.run(nest.statements)

    def pointer_type(self, storage: Storage) -> str:
        return f"{'' if storage in self.nest.writes else 'const '}{c_type(self._dtypes[storage])}*"

    def definition(self) -> str:
        """The function's parameters and body."""
        pointers = [f"{self.pointer_type(s)} s{number}" for number, s in enumerate(self.storages)]
        numbers = [f"{c_type(dtype)} p{slot}" for (dtype, _), slot in self.parameters.items()]
        head = ", ".join(["int block", "int blocks", *pointers, *numbers])
        return "\n".join([f"({head}) {{", *self.lines, "}\n"])

    # Text

    def _line(self, text: str) -> None:
        self.lines.append("  " * self._depth + text)

    @contextmanager
    def _block(self, head: str) -> Iterator[None]:
        self._line(f"{head} {{")
        self._depth += 1
        with self.scope():
            yield
        self._depth -= 1
        self._line("}")

    def _fresh(self, prefix: str = "v") -> str:
        return f"{prefix}{next(self._serial)}"

    def _let(self, kind: str, text: str) -> str:
        name = self._fresh()
        self._line(f"const {kind} {name} = {text};")
        return name

    def _each(self, kind: str, spell: Callable[..., str], *operands: Lanes) -> Lanes:
        count = max(map(len, operands))
        return tuple(self._let(kind, spell(*(x[lane % len(x)] for x in operands))) for lane in range(count))

    def _number(self, number: Any, dtype: DType | None = None) -> str:
        """By default, an index."""
        slot = self.parameter(number, dtype or self._index)
        if slot is not None:
            return f"p{slot}"
        return literal(number, dtype) if dtype else str(number)

    def _spread(self, value: Lanes) -> Lanes:
        """One expression for each lane that this statement has."""
        return value * self._vector if self._lane_counter and len(value) == 1 else value

    # Expressions

    def compute(self, node: Node, operands: list[Lanes]) -> Lanes:
        op = node.op
        if op is CONSTANT:
            return (self._number(constant_array(node)[()], node.dtype),)
        kind = "Index" if op in INDEX_PRIMITIVES else c_type(node.dtype)
        if op is LOAD and (stretch := self._stretch(node)):
            return self._load_packs(node, stretch)
        if op in (LOAD, LOCAL):
            return self._each(kind, str, self._places(node))
        if op is AFFINE:
            offset, terms = indices.terms_of(node)
            form = " + ".join("{}" if c == 1 else f"{{}} * {self._number(c)}" for c in terms.values())
            return self._each(
                kind, (f"{form} + {self._number(offset)}" if offset else form).format, *operands
            )
        if op is CLAMP:
            return self._each(
                kind, f"jg::clamp<Index>({{}}, {self._number(node.attrs.high)})".format, *operands
            )
        if op in (QUOTIENT, REMAINDER):
            form = f"{{}} {'/' if op is QUOTIENT else '%'} {self._number(node.attrs.detail)}"
            return self._each(kind, form.format, *operands)
        if op in (NONNEGATIVE, AS_VALUE, STEP):
            return self._each(kind, ("{} >= 0" if op is NONNEGATIVE else "{}").format, *operands)
        if op is FOLD:
            return self._each(kind, f"jg::fold<{self._team}>({{}}, {combiner(node.attrs)})".format, *operands)
        if op.name in ("sin", "cos"):
            return self._sine_and_cosine(node.args[0])[op.name == "cos" :: 2]
        return self._each(kind, lambda *args: operate(op.name, node.dtype, *args), *operands)

    def _sine_and_cosine(self, angle: Node) -> Lanes:
        """Both, lane by lane: a gradient needs the other one too, and they share most of their work."""
        if ("sincos", angle) not in self.values:
            names: list[str] = []
            for x in self.values[angle]:
                sine, cosine = self._fresh(), self._fresh()
                self._line(f"{c_type(angle.dtype)} {sine}, {cosine};")
                self._line(f"{c_function('sincos', angle.dtype)}({x}, &{sine}, &{cosine});")
                names += [sine, cosine]
            self.values["sincos", angle] = tuple(names)
        return self.values["sincos", angle]

    # Memory

    def _stretch(self, place: Node) -> _Stretch | None:
        offset, terms = indices.terms_of(indices.as_index(place.args[0]))
        stride = terms.get(self._lane_counter, 0) if self._lane_counter else 0
        if self._vector == 1 or self._lane_live or not 0 < stride <= STATIC_EXTENT:
            return None
        others = [term for term in terms if term is not self._lane_counter]
        if any(terms[term] % self._vector or len(self.value(term)) > 1 for term in others):
            return None
        self._dtypes[place.attrs] = place.dtype
        start = self.value(indices.as_node(indices.affine(0, terms.items())))[0]
        return _Stretch(f"(s{self.storages.index(place.attrs)} + {start})", offset, stride)

    def _load_packs(self, place: Node, stretch: _Stretch) -> Lanes:
        """Reads the aligned packs that hold the lanes, so that a row's other columns come with them."""
        lanes, kind, size = [], c_type(place.dtype), self._vector
        pack, (first, last) = f"jg::Pack<{kind}, {size}>", indices.bounds(place.args[0])
        for lane in range(size):
            offset = stretch.offset + lane * stretch.stride
            start = offset - offset % size
            # How far the pack reaches beyond the last lane, in the thread that reads furthest.
            beyond = start + size - 1 - (stretch.offset + (size - 1) * stretch.stride)
            overruns = beyond > 0 and (last + beyond + 1) * place.dtype.itemsize > place.attrs.nbytes
            if overruns or (start < stretch.offset and first < 0):
                lanes.append(self._let(kind, f"{stretch.base}[{self._number(offset)}]"))
                continue
            if (stretch.base, start) not in self.values:
                address = f"{stretch.base} + {self._number(start)}"
                self.values[stretch.base, start] = (self._let(pack, f"*(const {pack}*)({address})"),)
            lanes.append(f"{self.values[stretch.base, start][0]}.at[{offset - start}]")
        return tuple(lanes)

    def interleave(self, stores: Sequence[Store]) -> bool:
        stretch, conditions = (
            self._stretch(stores[0].place),
            set(self._conditions(stores[0].guard, once=True)),
        )
        if (
            not stretch
            or stretch.stride != len(stores)
            or stretch.offset % self._vector
            or len(conditions) > 1
        ):
            return False
        columns = [self._spread(self.value(store.value)) for store in stores]
        values = [x for row in zip(*columns, strict=True) for x in row]
        pack = f"jg::Pack<{c_type(stores[0].place.dtype)}, {self._vector}>"
        for start in range(0, len(values), self._vector):
            target = f"*({pack}*)({stretch.base} + {self._number(stretch.offset + start)})"
            listed = ", ".join(values[start : start + self._vector])
            self._assign(min(conditions), target, f"{pack}{{{{{listed}}}}}")
        return True

    def _places(self, place: Node) -> Lanes:
        offsets = self.value(place.args[0])
        if place.op is LOAD:
            self._dtypes[place.attrs] = place.dtype
            return tuple(f"s{self.storages.index(place.attrs)}[{offset}]" for offset in offsets)
        name, layout = self._locals[place.attrs], place.attrs.layout
        if layout in (Layout.UNIFORM, Layout.TO_FOLD):
            return tuple(f"{name}[{offset}]" for offset in offsets)
        first = f"{self._lane_step} * {self._vector} + " if layout is Layout.ALONG_LANES else ""
        return tuple(f"{name}[{offset}][{first}{lane}]" for lane, offset in enumerate(self._spread(offsets)))

    def _shape(self, memory: Local) -> list[int]:
        size = _rounded(memory.size)
        if memory.layout in (Layout.UNIFORM, Layout.TO_FOLD):
            return [size]
        return [size, ceil_div(memory.length, self.lanes) * self._vector]

    def _for_all(self, memory: Local, spell: Callable[[str], str]) -> None:
        """Assign to each of this thread's elements of a local."""
        shape, element = self._shape(memory), self._locals[memory]
        for name, extent in zip("ab", shape, strict=False):
            self._line("#pragma unroll" if extent <= REGISTER_VALUES else "#pragma unroll 1")
            self._line(f"for (int {name} = 0; {name} < {extent}; {name}++)")
            element += f"[{name}]"
        self._line(f"  {element} = {spell(element)};")

    def declare(self, statement: Declare) -> None:
        memory, kind = statement.memory, c_type(statement.memory.dtype)
        name = self._locals[memory] = self._fresh("local")
        fill = statement.fill and literal(constant_array(statement.fill)[()], memory.dtype)
        if memory.layout is Layout.TABLE:
            start, size = self._number(self.shared_bytes), self._number(memory.size)
            self._line(f"const jg::Table<{kind}> {name}(shared + {start}, {size}, {fill});")
            self.shared_bytes += (
                ceil_div(memory.size * memory.dtype.itemsize * self._threads // WARP, 16) * 16
            )
            return
        self._line(f"{kind} {name}{''.join(f'[{extent}]' for extent in self._shape(memory))};")
        if fill:
            self._for_all(memory, lambda _: fill)

    def merge(self, statement: Merge) -> None:
        memory, combine = statement.memory, combiner(statement.combine)
        if memory.home:
            self._dtypes[memory.home.storage] = memory.dtype
            between_workers, stride = map(self._number, memory.home.strides)
            (start,) = self.value(indices.as_node(memory.home.offset))
            out = f"s{self.storages.index(memory.home.storage)} + block * {between_workers} + {start}"
            self._line(f"{self._locals[memory]}.merge<{self._threads}>({out}, {stride}, {combine});")
        elif self._team < self._threads:
            self._for_all(memory, lambda x: f"jg::merge<{self._team}, {self._threads}>({x}, {combine})")

    def _conditions(self, guard: Node, once: bool) -> Lanes:
        """For each lane, whether a store takes effect. With `once`, of threads that agree only one does."""
        common = ["team == 0"] if self._row_live is None else [self._row_live]
        if once and not self._lane_counter and self._team > 1:
            common.append("lane == 0")
        guards = ("",) if guard.op is CONSTANT and constant_array(guard) else self.value(guard)
        pairs = zip(self._spread(guards), self._spread(self._lane_live or ("",)), strict=True)
        return tuple(" && ".join(filter(None, [*common, *pair])) for pair in pairs)

    def _assign(self, condition: str, target: str, text: str) -> None:
        self._line(f"if ({condition}) {target} = {text};" if condition else f"{target} = {text};")

    def store(self, statement: Store) -> None:
        place, value, combine, guard = statement
        if place.op is LOAD:
            if not self.interleave([statement]):
                places, values = self._spread(self._places(place)), self._spread(self.value(value))
                for parts in zip(self._conditions(guard, once=True), places, values, strict=True):
                    self._assign(*parts)
        elif combine is None:
            for target, text in zip(self._places(place), self._spread(self.value(value)), strict=True):
                self._assign("", target, text)
        elif place.attrs.layout is Layout.TABLE:
            self._scatter(statement)
        else:
            self._accumulate(statement)

    def _scatter(self, statement: Store) -> None:
        place, value, combine, guard = statement
        assert combine
        key = "turn", place.args[0], guard  # tables that share their indices share the wait
        if key not in self.values:
            wanted = tuple(condition or "true" for condition in self._conditions(guard, once=True))
            self.values[key] = self._each(
                "jg::Turn", "jg::take_turn({}, {})".format, self.value(place.args[0]), wanted
            )
        for turn, x in zip(self.values[key], self._spread(self.value(value)), strict=True):
            self._line(f"{self._locals[place.attrs]}.scatter({turn}, {x}, {combiner(combine)});")

    def _accumulate(self, statement: Store) -> None:
        place, value, combine, guard = statement
        assert combine
        conditions, places = self._conditions(guard, once=False), self._spread(self._places(place))
        fused = adds_product(statement) and value not in self.values
        factors = [self._spread(self.value(x)) for x in (value.args if fused else [value])]

        def include(total: str, lane: int) -> str:
            terms = [factor[lane] for factor in factors]
            return (
                operate("fma", value.dtype, *terms, total)
                if fused
                else operate(combine.name, value.dtype, total, *terms)
            )

        if value.dtype == place.dtype and len(set(places)) == len(places):
            for lane, (condition, target) in enumerate(zip(conditions, places, strict=True)):
                self._assign(condition, target, include(target, lane))
            return
        # Lanes that share a total are combined first, in their own precision.
        for target in dict.fromkeys(places):
            total = self._fresh()
            nothing = (
                -0.0 if combine.name == "add" and value.dtype.kind == "f" else identity(combine, value.dtype)
            )
            self._line(f"{c_type(value.dtype)} {total} = {literal(nothing, value.dtype)};")
            for lane, condition in enumerate(conditions):
                if places[lane] == target:
                    self._assign(condition, total, include(total, lane))
            self._assign(
                "", target, operate(combine.name, place.dtype, target, f"({c_type(place.dtype)}){total}")
            )

    # Loops

    def loop(self, statement: Loop) -> None:
        stop, index = self._number(statement.stop), self._fresh("i")
        if statement.over_rows:
            self._rows(statement, stop, index)
        elif statement.lanes:
            steps = ceil_div(statement.stop, self.lanes)
            nodes = _nodes_in(statement)
            in_registers = any(node.op is LOCAL and node.attrs.layout is Layout.ALONG_LANES for node in nodes)
            static = in_registers or steps <= UNROLLED_STEPS
            self._line(
                "#pragma unroll"
                if static
                else f"#pragma unroll {(2 if self._vector > 1 else 4) if len(nodes) < 100 else 1}"
            )
            with self._block(
                f"for (Index {index} = 0; {index} < {steps if static else self._number(steps)}; {index}++)"
            ):
                self._lane_step = index
                first = self._let("Index", f"{index} * {self.lanes} + lane * {self._vector}")
                self._lane_bodies(statement, first, self.lanes, f"{index} < {steps - 1}" if static else "")
        else:
            self._serial_loop(statement, stop, index)

    def _serial_loop(self, loop: Loop, stop: str, index: str) -> None:
        """Locals stay in registers only if the loops that index them are unrolled."""
        body = loop.bodies[0]
        indexing = (
            node for node in _nodes_in(loop) if node.op is LOCAL and node.attrs.layout is not Layout.TABLE
        )
        if STATIC_EXTENT < loop.stop <= REGISTER_VALUES and any(
            body.counter in ordered(x.args) for x in indexing
        ):
            steps = _rounded(loop.stop)
            self._line("#pragma unroll")
            head = f"for (Index {index} = 0; {index} < {steps}; {index}++)"
            head += f" if ({index} < {steps - 7} || {index} < {stop})"
        else:
            head = f"for (Index {index} = 0; {index} < {stop}; {index}++)"
        with self._block(head):
            self._run(body, (index,))

    def _rows(self, loop: Loop, stop: str, base: str) -> None:
        span = self._threads * self._vector if loop.lanes else self._threads // self._team
        head = f"for (Index {base} = (Index)block * {span}; {base} < {stop}; {base} += blocks * {span})"
        if self._all_workers and self.nest.mapping.workers == ceil_div(loop.stop, span):
            head = (
                f"if (const Index {base} = (Index)block * {span}; true)"  # one turn, so values can outlive it
            )
        with self._block(head):
            self._row_live = ""
            if loop.lanes:
                self._lane_bodies(loop, self._let("Index", f"{base} + team * {self._vector}"), span, "")
            else:
                row = f"{base} + team"
                if loop.stop % span:
                    self._row_live = self._let("bool", f"{row} < {stop}")
                    row = f"{self._row_live} ? {row} : {base}"
                self._run(loop.bodies[0], (self._let("Index", row),))
        self._row_live = None

    def _lane_bodies(self, loop: Loop, first: str, span: int, surely_inside: str) -> None:
        """One step of a lane loop, in which the threads that run it together cover `span` indices."""
        fast, general, stop = loop.fast, loop.general, self._number(loop.stop)
        narrowed = fast is not None and general is not None and fast is not general
        whole_threads = loop.stop % self._vector == 0 and not narrowed
        if whole_threads and (loop.stop % span == 0 and loop.stop > 1):
            self._lane_body(loop.bodies[0], first, None)
            return
        if whole_threads and not self._convergent:
            with self._block(f"if ({' || '.join(filter(None, [surely_inside, f'{first} < {stop}']))})"):
                self._lane_body(loop.bodies[0], first, None)
            return
        otherwise = "if (true)" if self._convergent else f"if ({first} < {stop})"
        if fast:
            low, high = indices.bounds(fast.counter)
            inside = f"{first} + {self._vector - 1} <= {self._number(high)}"
            inside += f" && {first} >= {self._number(low)}" if low else ""
            with self._block(f"if (__all_sync(~0u, {inside}))" if self._convergent else f"if ({inside})"):
                self._lane_body(fast, first, None)
            otherwise = f"else {otherwise}"
        with self._block(otherwise):
            self._lane_body(loop.bodies[-1], first, stop)

    def _lane_body(self, body: Body, first: str, stop: str | None) -> None:
        """Given `stop`, some lanes may be past it."""
        index = tuple(f"({first} + {lane})" if lane else first for lane in range(self._vector))
        if stop is not None:
            self._lane_live = self._each("bool", f"{{}} < {stop}".format, index)
            index = self._each("Index", "{} ? {} : 0".format, self._lane_live, index)
        self._lane_counter = body.counter
        self._run(body, index)
        self._lane_counter = self._lane_live = None

    def _run(self, body: Body, index: Lanes) -> None:
        self.values[body.counter] = index
        self.run(body.statements)


def _nodes_in(loop: Loop) -> list[Node]:
    return ordered([*expressions([loop]), *(s.place for s in walk([loop]) if isinstance(s, Store))])


def _rounded(length: int) -> int:
    """A length to write into the code, which many lengths share."""
    if length <= STATIC_EXTENT:
        return length
    return ceil_div(length, 8) * 8 if length <= REGISTER_VALUES else power_of_two_above(length)
