"""Turns a nest into an LLVM function with explicit vectors.

A node is a scalar unless it depends on the counter of a lane loop. Indices that are affine in that
counter stay symbolic, as `Ramp`s, so that their loads and stores are contiguous.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from jitgrad.backends.cpu.builder import Module, Value, Variable
from jitgrad.backends.cpu.emit_access import (
    Offset,
    Ramp,
    as_vector,
    both,
    interleaved,
    neighbours,
    read,
    read_pairs,
    write,
    write_past_cache,
)
from jitgrad.backends.cpu.emit_operations import fold, operate
from jitgrad.backends.cpu.emit_scatters import Queues, Scattered, fits_queues, is_table, scatter
from jitgrad.backends.cpu.llvm_types import F64, I32, I64, POINTER, U8, type_name
from jitgrad.backends.cpu.phases import BLOCK_STEPS, Phase, in_phases
from jitgrad.backends.cpu.prefetch import AHEAD_BYTES, NextRow, is_stream, next_rows, prefetch, regular_loads
from jitgrad.backends.emitter import Emitter, adds_product
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.extents import Extent, is_multiple, is_one, is_short, most, same, typical
from jitgrad.ir.graph import ordered
from jitgrad.ir.leaves import CONSTANT, EXTENT, constant_array
from jitgrad.ir.node import BOOL, DType, Node
from jitgrad.ir.reductions import identity
from jitgrad.ir.views import uniform_value
from jitgrad.schedule import indices
from jitgrad.schedule.indices import AFFINE, AS_VALUE, CLAMP, COUNTER, NONNEGATIVE, QUOTIENT, REMAINDER, STEP
from jitgrad.schedule.memory import Storage, staggered
from jitgrad.schedule.nest import (
    FOLD,
    LOAD,
    LOCAL,
    Body,
    Declare,
    Layout,
    Let,
    Local,
    Loop,
    Merge,
    Nest,
    Store,
    expressions,
    walk,
)
from jitgrad.schedule.target import STATIC_EXTENT, ceil_div, round_up
from jitgrad.support.threads import cached_property

STREAMED_BYTES = 16 << 20
PHASED_WORK = 2_000_000
HOT_WORK = 100_000  # of a nest whose gathers and scatters are worth more code
# The time that LLVM takes to select and order a block's instructions grows as their square. So a small nest
# of many statements is cut into blocks, though that would slow a hot loop down.
MANY_STATEMENTS, LONGEST_BLOCK = 100, 300
FEW_COUNTS, SHORT_BODY = 4, 60
STACK_VALUES = 64  # a local of up to this many values is on the stack, from where it can move to registers


class CpuEmitter(Emitter[Offset]):
    """Writes `function(parameters, chunk, thread-local memory, *storages)`.

    With `by_table`, it takes the address of a table of the storages instead.
    """

    def __init__(self, nest: Nest, module: Module, name: str, by_table: bool) -> None:
        super().__init__(nest)
        signature = [POINTER, I64, POINTER, *[POINTER] * (1 if by_table else len(self.storages))]
        self.function = f = module.function(name, signature, internal=True)
        self.local_bytes, self._next_rows = 0, next_rows(nest)
        self._looks_ahead = nest.mapping.tile == 1 and not self._next_rows
        self._is_sprawling = nest.mapping.workers == 1 and len(list(walk(nest.statements))) > MANY_STATEMENTS
        self._queues = Queues(f, self.lanes) if nest.work >= HOT_WORK and fits_queues(nest) else None
        self._scattered: list[Scattered] = []  # in this step, for the queues
        self._neighbours = neighbours(nest) if nest.work >= HOT_WORK else {}
        self._bounds: dict[tuple[str, int], int] = {}
        self._locals: dict[Local, Value] = {}
        self._unused: set[Local] = set()  # those declared since a loop last began
        self._folded: dict[Local, Variable] = {}  # the totals that their own loops have folded
        self._active: Value | None = None  # the lanes that are within the loop's range, if not all
        self._in_lanes = self._is_single = self._streamed = False
        parameters, self._chunk, self._arena, *self._pointers = f.args
        self._by_table, self._positions = by_table, {s: i for i, s in enumerate(self.storages)}
        self.values[nest.worker] = self._chunk

        # Which parameters there are is known only at the end, so their block is written last.
        f.jump("prologue")
        f.start("body")
        self.run(nest.statements)
        if self._streamed:
            f.emit("fence seq_cst")  # such stores are not ordered with the signal that the chunk is done
        f.ret()
        f.jump("prologue")
        f.start("prologue")
        for (dtype, _), slot in self.parameters.items():
            f.emit(f"%p{slot} = load {type_name(dtype)}, {f.offset(parameters, 8 * slot).typed}")
        for slot in self._bounds.values():
            f.emit(f"%n{slot} = load i64, {f.offset(parameters, 8 * (len(self.parameters) + slot)).typed}")
        if self._queues:
            self._queues.start()
        f.jump("body")
        f.start(f.new_label())

    def _number(self, number: Any, dtype: DType = I64) -> Value:
        slot = self.parameter(number, dtype)
        if slot is None:
            return self.function.constant(number, dtype)
        return Value(self.function, f"%p{slot}", dtype)

    def _bound(self, role: str, number: int) -> Value:
        """A loop's bound, which is a parameter however small it is, and whatever else it happens to equal."""
        return Value(self.function, f"%n{self._bounds.setdefault((role, number), len(self._bounds))}", I64)

    def parameter_values(self) -> list[bytes | int]:
        return [*super().parameter_values(), *(bound for _, bound in self._bounds)]

    def _plain(self, node: Node) -> Value:
        return as_vector(self.value(node))

    def _bound_block(self) -> None:
        if self._is_sprawling and self.function.block_length > LONGEST_BLOCK:
            self.function.cut_block()

    # Expressions

    def compute(self, node: Node, operands: list[Offset]) -> Offset:
        op = node.op
        self._bound_block()
        if isinstance(op, Elementwise):
            return operate(op.name, node.dtype, *map(as_vector, operands))
        if op is CONSTANT:
            return self._number(uniform_value(node), node.dtype)
        if op is EXTENT:
            return self._number(node.attrs)
        if op in (LOAD, LOCAL):
            memory, offset, mask = self._locate(node)
            if op is LOAD and mask is None and isinstance(offset, Value) and offset.lanes > 1:
                return self._gather(node, memory)
            self._look_ahead(node, memory, offset)
            return read(memory, node.dtype, offset, mask)
        if op is AFFINE:
            shift, terms = indices.terms_of(node)
            return self._affine(shift, list(zip(operands, terms.values(), strict=True)))
        if op is CLAMP:
            return self._clamp(operands[0], self._number(node.attrs.high))
        if op in (QUOTIENT, REMAINDER):
            # Its digits are known to be in bounds only if every lane is within its own range.
            (index,), low = operands, node.args[0].attrs.low
            if isinstance(index, Ramp):
                index = index.vector(0 if index.valid is None or most(low) <= 0 else self._number(low))
            quotient = self._divide(index, node.attrs.detail)
            return quotient if op is QUOTIENT else index - quotient * self._number(node.attrs.detail)
        args = [as_vector(x) for x in operands]
        if op is NONNEGATIVE:
            return args[0] >= 0
        if op in (AS_VALUE, STEP):
            return args[0]
        if op is FOLD:
            folded = self._folded.get(node.args[0].attrs)
            return folded.get() if folded else self._across_lanes(node.attrs, args[0])
        return operate(op.name, node.dtype, *args)

    def _across_lanes(self, combine: Elementwise, x: Value) -> Value:
        return self.function.inline(f"fold.{combine.name}", partial(fold, combine.name), x)

    def _affine(self, offset: int, terms: list[tuple[Offset, int]]) -> Offset:
        symbolic = all(isinstance(x, Ramp) or x.lanes == 1 for x, _ in terms)
        total, stride, valid = self._number(offset), 0, None
        for term, scale in terms:
            if isinstance(term, Ramp) and symbolic:
                assert isinstance(term.stride, int)  # a term is a counter or a clamp, so its stride is small
                stride, valid, term = stride + scale * term.stride, both(valid, term.valid), term.first
            total += as_vector(term) if is_one(scale) else as_vector(term) * self._number(scale)
        if same(stride, 0) and valid is None:
            return total
        return Ramp(
            total, stride if is_short(stride, STATIC_EXTENT) else self._number(stride), self.lanes, valid
        )

    def _clamp(self, index: Offset, last: Value) -> Offset:
        if isinstance(index, Ramp) and isinstance(index.stride, int):
            spread = index._replace(valid=None).vector()
            return index._replace(valid=both(index.valid, (spread >= 0) & (spread <= last)))
        return self.function.intrinsic("umin", as_vector(index), last)

    def _divide(self, index: Value, divisor: int) -> Value:
        if index.lanes == 1:
            return index // self._number(divisor)
        # There is no vector division of integers. This is exact for indices below 2**50.
        is_open = type(divisor) is Extent
        share = 1.0 / self._number(divisor).cast(F64) if is_open else self._number(1 / divisor, F64)
        return ((index.cast(F64) + 0.5) * share).cast(I64)

    # Memory

    def _address(self, storage: Storage) -> Value:
        f, position = self.function, self._positions[storage]
        if not self._by_table:
            return self._pointers[position]
        entry = f.offset(self._pointers[0], position, POINTER)
        return f.value(f"load ptr, {entry.typed}, !invariant.load !{{}}", POINTER)

    def _locate(self, place: Node) -> tuple[Value, Offset, Value | None]:
        """The memory and offset of a `LOAD` or `LOCAL`, and the lanes that may touch it."""
        offset = self.value(place.args[0])
        if isinstance(place.attrs, Storage):
            return self._address(place.attrs), offset, self._active
        memory: Local = place.attrs
        address = self._locals[memory]
        if memory.layout in (Layout.PER_LANE, Layout.TO_FOLD):
            spread = self._in_each_lane(offset)
            # One that differs from lane to lane may be wild in those past the end.
            return address, spread, self._active if isinstance(spread, Value) and spread.lanes > 1 else None
        if memory.layout is not Layout.ALONG_LANES:
            return address, offset, self._active
        row, along = (indices.as_index(x) for x in place.args)
        flat = self.value(indices.as_node(indices.affine(0, [(row, self._padded(memory)), (along, 1)])))
        walks_one_row = isinstance(flat, Ramp) and not isinstance(offset, Ramp)
        within_padding = place.args[1].op is COUNTER and walks_one_row
        return address, flat, None if within_padding else self._active

    def _in_each_lane(self, offset: Offset) -> Offset:
        """In memory that has a vector in the place of each element."""
        first = as_vector(offset) * self.lanes
        if first.lanes > 1:
            return first + self.function.vector(range(self.lanes), I64)
        return Ramp(first, 1, self.lanes) if self.lanes > 1 and not self._is_single else first

    def _gather(self, load: Node, memory: Value) -> Offset:
        """The constant part of the index moves the memory, so that a row's columns share their offsets."""
        pair = self._neighbours.get(load)
        index = indices.as_index((pair[0] if pair else load).args[0])
        shift, _ = indices.terms_of(index)
        start = self.function.offset(memory, self._number(shift), load.dtype)
        offsets = self._plain(indices.as_node(indices.shifted(index, -shift)))
        if not pair:
            return read(start, load.dtype, offsets, None)
        self.values.update(zip(pair, read_pairs(start, load.dtype, offsets), strict=True))
        return self.values[load]

    def _look_ahead(self, place: Node, memory: Value, offset: Offset, to_write: bool = False) -> None:
        key = place.attrs, to_write  # one request serves a stencil
        is_new = place.op is LOAD and key not in self.values
        if is_new and isinstance(offset, Ramp) and is_stream(place, offset, self._looks_ahead):
            self.values[key] = offset
            prefetch(memory, place.dtype, offset, AHEAD_BYTES, to_write)

    def _padded(self, memory: Local) -> int:
        """How many elements each of a local's `size` entries has."""
        if memory.layout in (Layout.UNIFORM, Layout.TABLE):
            return 1
        return round_up(memory.length, self.lanes)

    def _reserve(self, nbytes: int) -> Value:
        start, self.local_bytes = self.local_bytes, self.local_bytes + staggered(round_up(nbytes, 64))
        return self.function.offset(self._arena, self._number(start))

    def declare(self, statement: Declare) -> None:
        f, memory = self.function, statement.memory
        count = memory.size * self._padded(memory)
        lanes = min(most(self._padded(memory)), self.lanes)
        on_stack = memory.is_static and memory.size <= STACK_VALUES
        if memory.home:
            start = self._chunk * self._number(memory.home.strides[0])
            start += self._plain(indices.as_node(memory.home.offset))
            address = f.offset(self._address(memory.home.storage), start, memory.dtype)
        elif on_stack:
            address = f.alloca(U8 if memory.dtype == BOOL else memory.dtype, count // lanes, lanes)
        else:
            address = self._reserve(most(count) * memory.dtype.itemsize)
        self._locals[memory] = address
        self._unused.add(memory)
        self._folded.pop(memory, None)
        if statement.fill is None:
            return
        fill = constant_array(statement.fill)
        if not any(fill.tobytes()):
            nbytes = count * memory.dtype.itemsize
            size = f.constant(nbytes, I64) if on_stack else self._number(nbytes)
            f.call_void("llvm.memset.p0.i64", address, f.constant(0, U8), size, f.constant(False, BOOL))
        elif on_stack:
            for start in range(0, count, lanes):  # type: ignore[assignment]
                f.store(f.offset(address, start, memory.dtype), f.constant(fill[()], memory.dtype, lanes))
        else:
            with f.range(0, self._number(count), lanes) as start:
                f.store(f.offset(address, start, memory.dtype), f.constant(fill[()], memory.dtype, lanes))

    def store(self, statement: Store) -> None:
        f, (place, value, combine, guard) = self.function, statement
        self._bound_block()
        memory, offset, mask = self._locate(place)
        allowed = None if uniform_value(guard) else self._plain(guard)
        if combine is None and mask is None and allowed is None and self._streams(place, offset):
            assert isinstance(offset, Ramp)
            write_past_cache(memory, offset, self._plain(value))
            self._streamed = True
            return
        if combine is None:
            self._look_ahead(place, memory, offset, to_write=True)
            write(memory, offset, self._plain(value), both(mask, allowed))
            return
        allowed = both(allowed, self._active)
        if self._in_lanes and not (isinstance(offset, Ramp) and offset.stride == 1):
            terms = self._plain(value).cast(place.dtype)
            places, terms = (f.splat(x, self.lanes) for x in (as_vector(offset), terms))
            if allowed is not None:
                places = f.select(allowed, places, 0)
                terms = f.select(allowed, terms, identity(combine, terms.dtype))
            if self._queues and is_table(place):
                shift, index = indices.terms_of(indices.as_index(place.args[0]))
                column = shift if is_short(shift, STATIC_EXTENT) and shift > 0 else 0
                row = frozenset(index.items()), shift - column, guard
                self._scattered.append(Scattered(memory, combine, row, column, places, terms))
            else:
                scatter(combine, memory, places, terms)
            return
        old = read(memory, place.dtype, offset, mask)
        if adds_product(statement) and value.dtype == place.dtype and value not in self.values:
            new = f.fma(self._plain(value.args[0]), self._plain(value.args[1]), old)
        else:
            new = operate(combine.name, place.dtype, old, self._plain(value).cast(place.dtype))
        write(memory, offset, new if allowed is None else f.select(allowed, new, old), mask)

    def interleave(self, stores: Sequence[Store]) -> bool:
        memory, offset, mask = self._locate(stores[0].place)
        if mask is not None or not isinstance(offset, Ramp):
            return False
        f = self.function
        rows = interleaved([f.splat(self._plain(store.value), offset.lanes) for store in stores])
        f.store(f.offset(memory, offset.first, rows.dtype), rows)
        return True

    def _streams(self, place: Node, offset: Offset) -> bool:
        """Whether a store fills whole cache lines of an array that is too large to stay in the cache."""
        if (
            place.op is not LOAD
            or typical(place.attrs.nbytes) < STREAMED_BYTES
            or place.attrs in self.nest.reads
        ):
            return False
        shift, terms = indices.terms_of(indices.as_index(place.args[0]))
        across = [scale for term, scale in terms.items() if not isinstance(self.values[term], Ramp)]
        contiguous = isinstance(offset, Ramp) and offset.stride == 1 and offset.valid is None
        whole = all(is_multiple(number, self.lanes) for number in (shift, *across))
        return contiguous and whole and self.lanes * place.dtype.itemsize >= 32

    def merge(self, statement: Merge) -> None:
        """A worker is one thread here, with one copy of each accumulator."""
        if self._queues and statement.memory.layout is Layout.TABLE:
            self._queues.drain(self._locals[statement.memory])

    # Loops

    def loop(self, statement: Loop) -> None:
        f, unused, self._unused = self.function, self._unused, set()
        if self._is_hot_and_narrow(statement):
            for start in range(0, statement.stop, statement.step):
                is_whole = start + statement.step <= statement.stop
                self._step(statement, statement.bodies[-1], f.constant(start, I64), masked=not is_whole)
        elif statement.span and statement.interior and self._may_go_singly(statement):
            self._singly_if_short(statement, (*statement.span, *statement.interior), unused)
        else:
            self._in_steps(statement)

    def _singly_if_short(self, loop: Loop, ends: Sequence[Node], unused: set[Local]) -> None:
        """A total that this loop alone makes is then a scalar, with no lanes to fold."""
        f, body, vectors = self.function, loop.bodies[0], self._locals
        stores = [x for x in walk([loop]) if isinstance(x, Store) and x.place.attrs in unused]
        totals = {
            memory: x.combine
            for x in stores
            if x.combine and (memory := x.place.attrs).layout is Layout.TO_FOLD
            if is_one(memory.size) and memory.dtype != BOOL
            if sum(y.place.attrs is memory for y in stores) == self._store_counts[memory]
        }
        scalars = {x: f.variable(f.constant(identity(op, x.dtype), x.dtype)) for x, op in totals.items()}
        low, high, begin, end = map(self._plain, ends)
        with f.if_else((high - low <= FEW_COUNTS) & (low >= begin) & (high <= end)) as (then, otherwise):
            with then, f.range(low, high, 1) as index, self.scope():
                self.values[body.counter], self._is_single = index, True
                self._locals = vectors | {x: total.address for x, total in scalars.items()}
                self.run(body.statements)
                self._locals, self._is_single = vectors, False
            with otherwise:
                self._in_steps(loop)
                for x, combine in totals.items():
                    scalars[x].set(self._across_lanes(combine, f.load(vectors[x], x.dtype, self.lanes)))
        self._folded |= scalars

    @cached_property
    def _store_counts(self) -> Counter[Local | Storage]:
        return Counter(x.place.attrs for x in walk(self.nest.statements) if isinstance(x, Store))

    def _may_go_singly(self, loop: Loop) -> bool:
        """Whether a lane loop is worth a scalar copy, for the spans that would leave most lanes idle."""
        is_shared = loop.over_rows and self.nest.mapping.workers > 1
        is_flat = all(isinstance(x, Store | Let) for x in loop.bodies[0].statements)
        if loop.start is not None or is_shared or not is_flat:
            return False
        nodes = ordered(expressions(loop.bodies[0].statements), self.values)
        return len(nodes) <= SHORT_BODY and not any(x.op is FOLD for x in nodes)

    def _in_steps(self, loop: Loop) -> None:
        f, ends, phases = self.function, self._ends(loop), self._phases(loop)
        interior = [self._plain(end) for end in loop.interior or ()]
        if len(ends) == 1:
            self._fast_or_general(loop, ends[0], interior)
        elif not phases:
            with f.range(ends[0], ends[1], loop.step) as index:
                self._fast_or_general(loop, index, interior)
        else:
            self._in_blocks(loop, ends, interior, phases)

    def _phases(self, loop: Loop) -> list[Phase]:
        is_long = typical(loop.stop) >= BLOCK_STEPS * loop.step and loop.start is None
        if not (loop.fast and loop.lanes and is_long and self.nest.work >= PHASED_WORK):
            return []
        return in_phases(loop.fast, self.values, self.nest.writes)

    def _in_blocks(
        self, loop: Loop, ends: Sequence[Value], interior: Sequence[Value], phases: Sequence[Phase]
    ) -> None:
        f, (start, stop), fast = self.function, ends, loop.bodies[0]
        memory = {x: f.alloca(x.dtype, BLOCK_STEPS, self.lanes) for phase in phases for x in phase.makes}
        streams = regular_loads(fast)

        def run(number: int, index: Value) -> None:
            phase = phases[number]
            with self._at(loop, fast.counter, index, masked=False):
                # Memory is kept busy throughout, if each phase asks for its share of what comes next.
                self._fetch(self._next_rows.get(fast.counter, [])[number :: len(phases)])
                for load in streams[number :: len(phases)]:
                    self._look_ahead(load, *self._locate(load)[:2])
                self.values.update({(x.attrs, False): index for x in streams})
                for x in phase.given:
                    self.values[x] = f.load(f.offset(memory[x], index - first, x.dtype), x.dtype, self.lanes)
                for x in phase.makes:
                    f.store(f.offset(memory[x], index - first, x.dtype), f.splat(self._plain(x), self.lanes))
                self.run(phase.statements)

        with f.range(start, stop, BLOCK_STEPS * loop.step) as first:
            end = f.intrinsic("smin", first + BLOCK_STEPS * loop.step, stop)
            for number in range(len(phases) - 1):
                with f.range(first, end, loop.step) as index, f.if_(self._is_fast(loop, index, interior)):
                    run(number, index)
            with f.range(first, end, loop.step) as index:
                self._fast_or_general(loop, index, interior, partial(run, len(phases) - 1, index))

    def _is_fast(self, loop: Loop, index: Value, interior: Sequence[Value]) -> Value:
        if not (loop.fast and loop.general):
            return self.function.constant(bool(loop.fast), BOOL)
        if interior:
            return (index >= interior[0]) & (index + loop.step <= interior[1])
        low, high = indices.bounds(loop.fast.counter)
        inside = index + (loop.step - 1) <= self._bound("high", high)
        return inside & (index >= self._number(low)) if low else inside

    def _fast_or_general(
        self, loop: Loop, index: Value, interior: Sequence[Value], fast: Callable[[], None] | None = None
    ) -> None:
        fast = fast or partial(self._step, loop, loop.bodies[0], index, masked=not loop.fast)
        if not (loop.fast and loop.general):
            fast()
            return
        with self.function.if_else(self._is_fast(loop, index, interior)) as (then, otherwise):
            with then:
                fast()
            with otherwise:
                self._step(loop, loop.general, index, masked=True)

    def _is_hot_and_narrow(self, loop: Loop) -> bool:
        """Whether a lane loop is worth writing out, so that only its last step has a mask, a fixed one."""
        is_inner = loop.lanes and not loop.over_rows and loop.start is None
        is_narrow = is_short(loop.stop, min(2 * loop.step, STATIC_EXTENT)) and loop.step < loop.stop
        return is_inner and is_narrow and self.nest.mapping.workers > 1

    def _ends(self, loop: Loop) -> list[Value]:
        """Its start and stop in this worker, or only the start if it takes one step."""
        f = self.function
        start, stop = f.constant(0, I64), self._bound("stop", loop.stop)
        if loop.start is not None:
            start = self._plain(loop.start)
            if loop.tile == loop.step:
                return [start]
            stop = f.intrinsic("smin", start + loop.tile, stop)
        elif most(loop.stop) <= loop.step:
            return [start]
        elif loop.over_rows and self.nest.mapping.workers > 1:
            share = self._bound(
                "share", ceil_div(loop.stop, loop.step * self.nest.mapping.workers) * loop.step
            )
            start = self._chunk * share
            stop = f.intrinsic("smin", start + share, stop)
        if loop.span:  # inside a lane loop, each lane has its own
            low, high = map(self._plain, loop.span)
            start = f.intrinsic("smax", start, f.reduce("smin", low) & -loop.step)
            stop = f.intrinsic("smin", stop, f.reduce("smax", high))
        return [start, stop]

    def _step(self, loop: Loop, body: Body, index: Value, masked: bool) -> None:
        with self._at(loop, body.counter, index, masked):
            self._fetch(self._next_rows.get(body.counter, ()))
            self.run(body.statements)

    def _fetch(self, next_rows: Sequence[NextRow]) -> None:
        for load, offset in next_rows:
            prefetch(self._address(load.attrs), load.dtype, self.value(offset), level=2)

    @contextmanager
    def _at(self, loop: Loop, counter: Node, index: Value, masked: bool) -> Iterator[None]:
        """The scope of one step."""
        f, outer = self.function, (self._active, self._in_lanes, self._scattered)
        self._scattered = []
        with self.scope():
            self.values[counter] = index
            if loop.lanes and self.lanes > 1:
                self.values[counter], self._in_lanes = Ramp(index, 1, self.lanes), True
                is_long = not is_short(loop.stop, STATIC_EXTENT)
                if masked and (not is_multiple(loop.stop, self.lanes) or (loop.over_rows and is_long)):
                    stop = self._bound("stop", loop.stop) if is_long else loop.stop
                    left = f.intrinsic("smin", stop - index, self.lanes).cast(I32)
                    self._active = f.vector(range(self.lanes), I32) < left
            yield
            if self._queues:
                self._queues.push(self._scattered)
        self._active, self._in_lanes, self._scattered = outer
