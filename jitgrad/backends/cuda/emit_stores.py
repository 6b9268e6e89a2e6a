"""Writes the locals, stores and accumulators of a nest in CUDA C++."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from jitgrad.backends.cuda.emit_operations import c_type, combiner, literal, operate
from jitgrad.backends.cuda.emit_values import Lanes, ValueEmitter
from jitgrad.backends.cuda.target import WARP
from jitgrad.backends.emitter import adds_product
from jitgrad.ir.arithmetic import add
from jitgrad.ir.extents import most
from jitgrad.ir.leaves import CONSTANT, constant_array
from jitgrad.ir.node import Node
from jitgrad.ir.reductions import identity
from jitgrad.schedule import indices
from jitgrad.schedule.nest import LOAD, Declare, Layout, Local, Merge, Nest, Statement, Store, walk
from jitgrad.schedule.target import STATIC_EXTENT, ceil_div, power_of_two_above, round_up

REGISTER_VALUES = 64  # a longer local is in memory anyway


def rounded(length: int) -> int:
    """A length to write into the code, which many lengths share."""
    if length <= STATIC_EXTENT:
        return length
    return round_up(length, 8) if length <= REGISTER_VALUES else power_of_two_above(length)


def _widened_sums(nest: Nest) -> set[Local]:
    """The float64 locals to which float32 terms are added."""
    sums = (x for x in walk(nest.statements) if isinstance(x, Store) and x.combine is add)
    return {x.place.attrs for x in sums if (x.value.dtype, x.place.dtype) == (np.float32, np.float64)}


class StoreEmitter(ValueEmitter):
    def __init__(self, nest: Nest, room: int, compensates: bool) -> None:
        super().__init__(nest, room)
        self._compensated = _widened_sums(nest) if compensates else set()
        self._held: list[str] | None = None  # stores to memory that are waiting for the loads after them
        self.shared_bytes = 0
        self._row_live: str | None = None  # None outside the loop over rows

    def _shape(self, memory: Local) -> list[int]:
        size = rounded(most(memory.size))
        if memory.layout in (Layout.UNIFORM, Layout.TO_FOLD):
            return [size]
        return [size, ceil_div(most(memory.length), self.lanes) * self._vector]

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
            copies = self._threads // WARP
            self.shared_bytes += round_up(copies * most(memory.size) * memory.dtype.itemsize, 16)
            return
        kind = "jg::Compensated" if memory in self._compensated else kind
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
            name = "merge" if self.nest.mapping.workers > 1 or memory.size == 1 else "merge_by_call"
            function = f"jg::{name}<{self._team}, {self._threads}, {c_type(memory.dtype)}>"
            self._for_all(memory, lambda x: f"{function}({x}, {combine})")

    def _conditions(self, guard: Node, once: bool) -> Lanes:
        """For each lane, whether a store takes effect. With `once`, of threads that agree only one does."""
        common = ["team == 0"] if self._row_live is None else [self._row_live]
        if once and not self._lane_counter and self._team > 1:
            common.append("lane == 0")
        guards = ("",) if guard.op is CONSTANT and constant_array(guard) else self.value(guard)
        pairs = zip(self._spread(guards), self._spread(self._lane_live or ("",)), strict=True)
        return tuple(" && ".join(filter(None, [*common, *pair])) for pair in pairs)

    def _assign(self, condition: str, target: str, text: str, in_memory: bool = False) -> None:
        line = f"if ({condition}) {target} = {text};" if condition else f"{target} = {text};"
        if in_memory and self._held is not None:
            self._held.append(line)
        else:
            self._line(line)

    def _run_with_stores_last(self, statements: Sequence[Statement]) -> None:
        """For code without loops. The compiler starts no load before an earlier store that may alias it."""
        self._held = []
        self.run(statements)
        for line in self._held:
            self._line(line)
        self._held = None

    def store(self, statement: Store) -> None:
        place, value, combine, guard = statement
        if place.op is LOAD:
            if not self.interleave([statement]):
                places, values = self._spread(self._places(place)), self._spread(self.value(value))
                for parts in zip(self._conditions(guard, once=True), places, values, strict=True):
                    self._assign(*parts, in_memory=True)
        elif combine is None:
            for target, text in zip(self._places(place), self._spread(self.value(value)), strict=True):
                self._assign("", target, text)
        elif place.attrs.layout is Layout.TABLE:
            self._scatter(statement)
        else:
            self._accumulate(statement)

    def interleave(self, stores: Sequence[Store]) -> bool:
        stretch = self._stretch(stores[0].place)
        condition, *others = set(self._conditions(stores[0].guard, once=True))
        if not stretch or stretch.stride != len(stores) or stretch.offset % self._vector or others:
            return False
        columns = [self._spread(self.value(store.value)) for store in stores]
        values = [x for row in zip(*columns, strict=True) for x in row]
        pack = f"jg::Pack<{c_type(stores[0].place.dtype)}, {self._vector}>"
        for start in range(0, len(values), self._vector):
            target = f"*({pack}*)({stretch.base} + {self._number(stretch.offset + start)})"
            listed = ", ".join(values[start : start + self._vector])
            self._assign(condition, target, f"{pack}{{{{{listed}}}}}", in_memory=True)
        return True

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
            return operate("fma" if fused else combine.name, value.dtype, *terms, total)

        if value.dtype == place.dtype and len(set(places)) == len(places):
            for lane, (condition, target) in enumerate(zip(conditions, places, strict=True)):
                self._assign(condition, target, include(target, lane))
            return
        # Lanes that share a total are combined first, in their own precision.
        for target in dict.fromkeys(places):
            total = self._fresh()
            nothing = identity(combine, value.dtype)
            if combine is add and value.dtype.kind == "f":
                nothing = -nothing  # the compiler can drop an addition of -0.0, but not of 0.0
            self._line(f"{c_type(value.dtype)} {total} = {literal(nothing, value.dtype)};")
            for lane, condition in enumerate(conditions):
                if places[lane] == target:
                    self._assign(condition, total, include(total, lane))
            if place.attrs in self._compensated:
                self._line(f"{target}.include({total});")
                continue
            widened = operate("cast", place.dtype, total)
            self._assign("", target, operate(combine.name, place.dtype, target, widened))
