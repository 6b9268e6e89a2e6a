"""What one trace knows of the world outside it: its inputs, the objects it has met, and which are which."""

from __future__ import annotations

import decimal
import functools
import types
import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from jitgrad.guards import overlap
from jitgrad.guards.externals import Construction, External, HeldEntries, History, Input, LastEffect
from jitgrad.guards.lru import Cache
from jitgrad.guards.memos import Memos
from jitgrad.guards.prologue import Prologue, Ref
from jitgrad.guards.step_log import StepLog
from jitgrad.ir.extents import strides_like
from jitgrad.ir.node import Node, Shape, Source, native
from jitgrad.tracer.array import Kind, Tracer
from jitgrad.tracer.containers import nested_leaves
from jitgrad.tracer.deferred import Deferred
from jitgrad.tracer.flow import Capacity, Inert, Site
from jitgrad.tracer.kinds import is_array
from jitgrad.tracer.provenance import blamed_source
from jitgrad.tracer.storage import Buffer
from jitgrad.tracer.trace import Trace

_MANY_INPUTS = 2000  # which take seconds to trace and compile


def _decimal_context() -> tuple[object, ...]:
    context = decimal.getcontext()
    return context.prec, context.rounding, context.Emin, context.Emax


class Ledger(Inert):
    def __init__(self, trace: Trace, history: History, log: StepLog) -> None:
        self.trace, self.history, self.log = trace, history, log.rewound()
        self.step_count = self.result_count = 0  # of the calls with effects: those replayed, and the others
        self.step_names: set[str] = set()  # of their results, in the prologue
        self.pointed_to: list[tuple[Tracer, Any]] = []  # arrays whose address was taken, and what lies there
        self.tentative_line: Source | None = None  # the user's call of a package whose source is being tried
        self.library_depth = 0  # whether a numerical library's source is being traced
        self.namespaces: dict[int, Mapping[str, Any]] = {}  # one view of each class's members
        self.built: dict[int, Any] = {}  # a library's objects that its traced source has made
        self.constructions: dict[int, Construction] = {}  # by the id of the stand-in
        self.origins: dict[int, tuple[Tracer, Tracer]] = {}  # each differentiated leaf, and the caller's own
        self.prologue = Prologue()
        self.memos = Memos(history.flow.lookups)
        trace.revise = functools.partial(self.memos.revise, trace)
        self.inputs: list[Input] = []
        self.externals: dict[int, External] = {}  # by the id of the real object
        self.stand_ins: dict[int, External] = {}  # by the id of the tracer or shadow that replaces it
        self._replacements: list[object] = []
        self.proxies: dict[int, Any] = {}  # one for each object, so that `is` holds in code without source
        self.made: dict[int, Any] = {}  # a library's objects that are known to belong to this call alone
        self.caches: dict[Cache, HeldEntries] = {}
        self.misses: Counter[Cache] = Counter()  # those that the trace has let happen
        self.awaited_keys: set[Hashable] = set()  # of caches, for want of which a path was given up
        self.last_effects: list[LastEffect] = []
        self.borrowers: dict[int, tuple[object, dict[Buffer, Node]]] = {}  # each shares memory with copies
        self.generators_made: list[weakref.ref[Any]] = []  # those that run traced code
        self.wholly_guarded: set[int] = set()  # objects from outside with a guard on all their contents
        self.given_away: dict[int, Any] = {}  # objects of this call's, which untraced code may have kept
        self.unread: dict[int, Any] = {}  # what stands for each container of records, by the id of that
        self.columns: dict[Buffer, Deferred] = {}  # copies of the arrays in records, and whose they are
        self.locks: dict[int, Any] = {}  # those from outside, which a replay is to hold
        self.files: dict[int, Any] = {}  # those that the call has opened to read, under a guard
        self.has_read_files = False
        self.calls_back = False  # whether the program runs Python code that is not traced
        self.sets_error_modes = False
        self._decimal_context = _decimal_context()
        self.stored: dict[int, tuple[Any, Any]] = {}  # values written early, and what they were in the trace
        self._inputs_by_tracer: dict[int, Input] = {}
        self.crowded_at: Source | None = None  # the line at which the inputs became very many
        self.draws: list[str] = []  # lines that come after every guard
        self.generators: dict[int, tuple[Ref, Any, Any]] = {}  # each with its state before the call
        self.capacities: dict[Site, Capacity] = {}
        self._lengths: dict[Hashable, int] = {}  # of containers, by their names in the prologue, and of those
        self._packed_rows: dict[str, list[Any]] = {}  # the items of each, by its name in the prologue

    def length_of(self, ref: Ref, sized: Any) -> int:
        """`len(sized)`. It enters as an array's length, and so is a run-time value once it has changed."""
        if ref.name not in self._lengths:
            expression = self.prologue.call(np.empty, f"len({ref.name})", "bool")
            array = np.empty(len(sized), bool)
            tracer = self.new_input(self.prologue.read(ref, len, expression, array), array, Kind.ARRAY)
            self._lengths[ref.name] = tracer.shape[0]
        return self._lengths[ref.name]

    def open_capacity(self, site: Site, size: int) -> int:
        """A loop's capacity as a run-time value, which is `size` until a call outgrows that."""
        if (
            self.trace.unreplayable
            or self.history.is_fixed
            or any(pin.name == site for pin in self.history.pins)
        ):
            return size
        if site not in self.capacities:
            capacity = self.capacities[site] = Capacity(size)
            ref = self.prologue.read_attribute(self.prologue.root(capacity), "array", capacity.array)
            extent = self.trace.lengths.open_upwards(site, size, len(self.inputs))
            self._add_input(ref, capacity.array, Kind.ARRAY, [extent])
            self._lengths[site] = extent
        return self._lengths[site]

    def new_input(self, ref: Ref, value: Any, kind: Kind, is_packed: bool = False) -> Tracer:
        shape = list(value.shape if kind is Kind.ARRAY else ())
        is_fixed = is_packed or self.trace.unreplayable
        for axis in () if is_fixed else self.history.open_axes(ref.path, tuple(shape)):
            shape[axis] = self.trace.lengths.open((ref.path, axis), shape[axis], len(self.inputs), axis)
        return self._add_input(ref, value, kind, shape)

    def _add_input(
        self, ref: Ref, value: Any, kind: Kind, shape: Sequence[int], is_drawn: bool = False
    ) -> Tracer:
        described = value if kind is Kind.ARRAY else np.asarray(value)
        steps = [stride // described.itemsize for stride in described.strides]
        binder = self.trace.new_input(described if is_drawn else value, shape, native(described.dtype))
        tracer = Tracer(binder, kind, strides_like(shape, described.shape, steps))
        tracer.buffer.serial = -1  # it was there before any loop that first meets it
        tracer.writeable = not isinstance(value, np.ndarray) or value.flags.writeable
        self.inputs.append(Input(ref, value, binder, tracer, is_drawn, stored=binder))
        self._inputs_by_tracer[id(tracer)] = self.inputs[-1]
        if len(self.inputs) == _MANY_INPUTS:
            self.crowded_at = blamed_source()
        return tracer

    def new_drawn_input(self, value: Any, shape: Shape | None = None) -> Tracer:
        """An input that belongs to this call alone. The prologue knows it by its newest variable."""
        ref = Ref(self.prologue.variable(value), None)
        return self._add_input(ref, value, Kind.of(value), shape or np.shape(value), is_drawn=True)

    def input_of(self, tracer: Tracer) -> Input | None:
        entry = self._inputs_by_tracer.get(id(tracer))
        return None if entry is None or entry.is_drawn else entry

    def input_behind(self, tracer: Tracer) -> Input | None:
        """The input that `tracer` is, or is a view of that NumPy could make of the caller's array."""
        if not (tracer.lenses and tracer.size and overlap.are_strided(tracer.lenses)):
            return self.input_of(tracer)
        whole = (x for x in self.inputs if x.tracer.buffer is tracer.buffer and is_array(x.value))
        return next((x for x in whole if not x.is_drawn and not x.tracer.lenses), None)

    def take_as_input(self, tracer: Tracer, array: Any) -> None:
        """Untraced code has kept `array`, its copy of `tracer`. From here on they are one array."""
        ref = Ref(self.prologue.variable(array), None)
        binder = self.trace.new_input(array, tracer.shape, tracer.dtype)
        self.inputs.append(Input(ref, array, binder, tracer, False, stored=tracer.buffer.node))
        self._inputs_by_tracer[id(tracer)] = self.inputs[-1]
        self.register(ref, array, tracer)

    def memory_of(self, entry: Input) -> Any:
        """The caller's own array, of which the program may get a copy."""
        return self.prologue.values[entry.ref.name]

    def require_pinned(self) -> None:
        for entry in self.inputs:
            if entry.binder in self.trace.pinned:
                self.prologue.require_value(entry.ref, entry.value)

    def require_decimal_context(self) -> None:
        """Arithmetic on decimals reads it unseen."""
        self.prologue.require("{}() == {}", _decimal_context, self._decimal_context)

    def note_stored(self, stored: object, value: object) -> None:
        """The call has written `value` early, as `stored`. To read that back gives `value` again."""
        for pair in (
            zip(nested_leaves(stored), nested_leaves(value), strict=False) if type(value) is tuple else ()
        ):
            if type(pair[0]) is not tuple:
                self.note_stored(*pair)
        if isinstance(value, Tracer) and value.dtype.kind in "fc":
            self.stored[id(stored)] = stored, value

    def copy_of(self, model: object) -> Any:
        """What a barrier has stored for an object that this call has made, if anything."""
        return next((copy for copy, x in self.stored.values() if x is model and copy is not model), None)

    def require_unchanged(self, value: object) -> None:
        """Before the use of a library's object, which would have seen a write to the array it was made of."""
        loan = self.borrowers.get(id(value))
        if loan is not None and any(buffer.node is not node for buffer, node in loan[1].items()):
            self.trace.refuse(
                f"this {type(value).__name__} shares memory with an array that has been written to since. "
                "Make it of a copy, or after the write"
            )

    def give_up_locks(self) -> None:
        """From the next trace on, each lock is a barrier."""
        self.trace.flow.history.caution["locks"] = 1

    def forget_reads(self) -> None:
        """Untraced code has run, and may have changed anything."""
        self.prologue.forget_requirements()
        self.wholly_guarded.clear()
        for external in self.externals.values():
            external.reads.clear()

    def find(self, value: object) -> External | None:
        """The record of an object from outside, or of what it is seen as."""
        return self.externals.get(id(value)) or self.stand_ins.get(id(value))

    def root(self, value: Any) -> External:
        """The record of an object that is the same in every call, such as a module or a cell."""
        return self.externals.get(id(value)) or self.register(self.prologue.root(value), value, value)

    def register(self, ref: Ref, value: Any, seen: Any) -> External:
        external = self.externals[id(value)] = External(ref, value, seen)
        self.trace.flow.watch(external)
        if seen is value:
            self.trace.unguarded.add(id(value))
        else:
            self.note_stand_in(seen, external)
        return external

    def note_stand_in(self, seen: object, external: External) -> None:
        """It is kept, or a new object could take its id once a path that made it has been undone."""
        self.stand_ins[id(seen)] = external
        self._replacements.append(seen)

    def _require_originals(self, a: object, b: object) -> None:
        """Before two values are asked whether they are one, which copies of records cannot say."""
        if type(a) is type(b) and a is not b:
            self.trace.flow.needs_identity(a, b)
            if isinstance(a, Tracer) and isinstance(b, Tracer):
                for buffer in self.columns.keys() & (a.buffer.family() | b.buffer.family()):
                    self.columns[buffer].give_up()

    def keep_distinct(self, a: Any, b: Any) -> None:
        """Guard that two objects from outside are not one, for code that has asked."""
        self._require_originals(a, b)
        first, second = self.find(a), self.find(b)
        if first and second and first is not second:
            self.prologue.require(f"{first.ref.name} is not {second.ref.name}")
        elif (first or second) and isinstance(
            b if first else a, type | types.FunctionType | types.ModuleType
        ):
            self.pin((a, b))

    def inputs_share_memory(self, a: Tracer, b: Tracer, test: Callable[[Any, Any], bool]) -> bool:
        """Whether two tracers are views of inputs of which `test` holds, under a guard."""
        self._require_originals(a, b)
        behind = {id(x.tracer.buffer): x for x in self.inputs if is_array(x.value) and not x.is_drawn}
        behind |= {
            id(x.buffer): behind[id(y.buffer)] for x, y in self.origins.values() if id(y.buffer) in behind
        }
        first, second = behind.get(id(a.buffer)), behind.get(id(b.buffer))
        if first is None or second is None:
            return False
        found = bool(test(self.memory_of(first), self.memory_of(second)))
        self.prologue.require("{}({}, {}) == {}", test, first.ref, second.ref, found)
        return found

    def pin(self, value: Any) -> None:
        """Guard the identity of an object, for code that depends on more than its attributes, as a key's."""
        if isinstance(value, tuple):
            for item in value:
                self.pin(item)
        elif isinstance(value, str):
            if any(len(text) > 2 and text in value for text in self.trace.texts_of_gradient):
                self.trace.refuse_key()
        elif (external := self.externals.get(id(value))) is not None:
            self.prologue.require_identity(external.ref, value)
        else:
            self.trace.flow.needs_identity(value)
