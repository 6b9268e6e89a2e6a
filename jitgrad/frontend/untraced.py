"""Runs code that is not traced, on values without a gradient, and finds the cheapest way to repeat the call.

| The call | On a replay |
|---|---|
| Is seen to be pure | Its result is a constant |
| Only draws from generators | It is drawn again |
| Has other effects, and the prologue can get as far | It is made again, as a step |
| Any other | There is no replay: it runs between barriers, and the function is traced on every call |
"""

from __future__ import annotations

import contextlib
import contextvars
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from jitgrad.frontend.observer import Listener, Observer, around_callbacks, run_heard
from jitgrad.frontend.purity import holds_objects, is_object, is_query, package_of
from jitgrad.guards import draws, steps
from jitgrad.guards.barrier import Barrier, take_in_writes
from jitgrad.guards.externals import are_identical
from jitgrad.guards.overlap import view_through
from jitgrad.guards.prologue import Ref
from jitgrad.guards.reach import Reach
from jitgrad.guards.reads import current_guards
from jitgrad.guards.side_effects import has_writes, made_here
from jitgrad.tracer import dispatch
from jitgrad.tracer.array import Kind, Tracer
from jitgrad.tracer.containers import is_among, nested_leaves, nested_parts, with_items_changed
from jitgrad.tracer.convert import as_node, carries_gradient, is_plain_numeric, is_traced
from jitgrad.tracer.instances import shallow_state
from jitgrad.tracer.kinds import CONTAINERS, MISSING, bound_to, is_atom
from jitgrad.tracer.provenance import user_source
from jitgrad.tracer.storage import Buffer

Admit = Callable[[Any], Any]  # gives what the trace is to see of the result of a pure call

# Their objects order the work of threads, which may read or change anything in between.
SYNCHRONISING = ("thread", "threading", "queue", "multiprocessing", "concurrent", "asyncio")


def _lasts_only_for_the_trace(value: object) -> bool:
    """Whether the epilogue cannot take the tracers out of it, as of an iterator, a partial or a callback."""
    guards = current_guards()
    if type(value) is types.FunctionType:
        return type(vars(value).get("__wrapped__", value)) is not types.FunctionType
    return is_object(value) and not guards.find(value) and id(value) not in guards.given_away


def _have_changed(states: list[tuple[object, list[object]]]) -> bool:
    return not all(are_identical(shallow_state(x), before) for x, before in states)


def refuse_unseen(reach: Reach, name: str) -> None:
    """Untraced code gets what the call has written as plain values, which must not lose a gradient."""
    guards = current_guards()
    if reach.held_back and Reach(guards, reach.held_back, into_hooked=True).has_gradient:
        guards.trace.refuse(
            f"{name} is not traced, and so would not see the gradient of a value that this call has stored "
            "where it can read it. Pass it what it needs through jitgrad.stop_gradient, "
            "or give it a custom rule"
        )


def _arrays_seen(roots: Sequence[object], name: str) -> list[Any]:
    guards = current_guards()
    reach = Reach(guards, roots)
    if not guards.trace.rules:
        refuse_unseen(reach, name)
    stored = {x.buffer for x in reach.tracers}  # the code will find the caller's own arrays for these
    inputs = (x for x in guards.inputs if x.tracer.buffer in stored and x.tracer.kind is Kind.ARRAY)
    return [*reach.arrays, *(guards.memory_of(x) for x in inputs if not x.is_drawn)]


def open_barrier(roots: Sequence[object], name: str, reason: str) -> Barrier:
    """Before code that we cannot see into looks at `roots`."""
    guards = current_guards()
    guards.trace.flow.needs_python()
    return Barrier(guards, reason, _arrays_seen(roots, name))


@contextlib.contextmanager
def _following_pointers() -> Iterator[None]:
    """Untraced code may read or write at any address that the call has taken."""
    arrays = current_guards().pointed_to
    for array, memory in arrays:
        memory[...] = dispatch.plain_value(array, "a pointer to an array")
    before = [memory.tobytes() for _, memory in arrays]
    try:
        yield
    finally:
        for (array, memory), old in zip(arrays, before, strict=False):
            if memory.tobytes() != old:
                array.write(as_node(memory))


class _Call:
    def __init__(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any], why: str) -> None:
        self._guards, self._name = current_guards(), dispatch.name_of(function)
        self._function, self._args, self._kwargs = function, args, kwargs
        self._user, self._key = f"{self._name}: {why}", (self._name, user_source())
        self._owner = bound_to(function, function)
        self._roots = [function, *args, *kwargs.values()]
        self._step: Ref | None = None
        self._barrier: Barrier | None = None
        self._containers: list[tuple[object, list[object]]] = []  # those given to a step, as they were
        self._operands: dispatch.PlainOperands | None = None

    @property
    def is_logged(self) -> bool:
        return self._guards.log.has_next(self._key) and not (self._barrier and is_query(self._function))

    def _begin_effects(
        self, cause: str | None = None, frame: types.FrameType | None = None
    ) -> Listener | None:
        """Make the call a step, or open a barrier. That comes with a listener for the code's callbacks."""
        guards, trace = self._guards, self._guards.trace
        reason = f"it calls {self._name}, " + (f"which calls {cause}" if cause else "whose result may change")
        only_asks = cause is None and is_query(self._function) and not holds_objects(self._roots[1:])
        if package_of(self._function) in SYNCHRONISING and not only_asks:
            self._barrier = Barrier(guards, f"it synchronises with other threads by {self._name}", None)
            return self._lifting(self._barrier, lambda: None)
        roots = [*self._roots, frame]
        if trace.before_effect is not None and not (only_asks or trace.rules or trace.flow.path):
            trace.before_effect()
        if frame is None and steps.can_repeat(guards, reach := Reach(guards, roots), only_asks):
            try:
                operands = steps.Operands(guards).call(self._function, self._args, self._kwargs)
            except steps.Inexpressible:
                operands = None
            if operands is not None and steps.can_repeat(guards, reach, only_asks):
                self._step = steps.begin_step(guards, self._key, operands)
                self._containers = [(x, shallow_state(x)) for x in made_here(guards, self._roots).values()]
                return None
        trace.flow.needs_python()
        given = made_here(guards, self._roots)
        # The code gets these themselves, so a place that the call has stored them in must get no copy.
        early = {key: x for key, x in given.items() if not (type(x) in CONTAINERS and is_traced(x))}
        guards.given_away.update({key: x for key, x in early.items() if guards.copy_of(x) is None})
        self._barrier = open_barrier(roots, cause or self._name, reason)
        guards.made.update(given)
        guards.given_away.update(given)
        return self._lifting(self._barrier, lambda: _arrays_seen(roots, cause or self._name))

    def _lifting(self, barrier: Barrier, arrays_seen: Callable[[], Sequence[Any] | None]) -> Listener:
        """A traced callback sees what the code has done so far, and the code then sees what that has done."""

        def before() -> None:
            barrier.close()
            if self._operands is not None:
                self._operands.keep_writes()

        def after() -> None:
            barrier.open(arrays_seen() if has_writes(self._guards) else ())
            if self._operands is not None:
                self._operands.catch_up()

        return around_callbacks(before, after)

    def _end_effects(self, result: object, has_failed: bool = False) -> Any:
        guards = self._guards
        if self._barrier is not None:
            self._barrier.close()
            return guards.adopt_result(result)
        assert self._step is not None
        guards.prologue.values[self._step.name] = result
        guards.forget_reads()
        if has_failed or _have_changed(self._containers) or not steps.is_data(result):
            guards.trace.forbid_replay(f"it calls {self._name}, whose effect cannot be repeated")
        return guards.use(guards.adopt(self._step, result))

    def _as_callers_own(self, value: Any) -> Any:
        """What an operand stands for outside the trace, where that is up to date."""
        if isinstance(value, Tracer) and (entry := self._guards.input_behind(value)) is not None:
            if entry.is_written:
                return value
            stored = self._guards.copy_of(value) if value.lenses else None
            return view_through(self._guards.memory_of(entry), value.lenses) if stored is None else stored
        if (external := self._guards.stand_ins.get(id(value))) is not None:
            return external.value
        if (made := self._guards.constructions.get(id(value))) is not None and made.is_unchanged():
            lent = {
                x.buffer for x in nested_leaves((made.call.args, made.call.keywords)) if type(x) is Tracer
            }
            for buffer in lent & {x.buffer for x in Reach(self._guards, [value]).tracers}:
                buffer.on_write = self._refuse_sharing  # the object that is made here would not see it
            args, kwargs = self._as_callers_own((made.call.args, made.call.keywords))
            return dispatch.call_on_values(made.call.func, args, kwargs, self._user)
        return with_items_changed(self._as_callers_own, value)

    def with_effects(self) -> Any:
        guards = self._guards
        if not guards.trace.rules and carries_gradient((self._args, self._kwargs)):
            dispatch.refuse(self._user)
        guards.trace.look_at(self._args, self._kwargs)
        arrays = [x for x in nested_leaves((self._args, self._kwargs)) if isinstance(x, Tracer) and x.shape]
        given = [guards.memory_of(entry) for x in arrays if (entry := guards.input_behind(x)) is not None]
        listener = self._begin_effects()
        if self._barrier is not None:  # the caller's arrays count for it, but do not stand in a step's way
            self._barrier.watch(given)
        args, kwargs = self._as_callers_own((self._args, self._kwargs))
        operands = self._operands = dispatch.PlainOperands(args, kwargs, self._user)
        lent = list(nested_parts([*operands.args, *operands.kwargs.values()]))[1:]
        holders = list(map(sys.getrefcount, lent))
        before = [np.array(x) for x in given if self._step and isinstance(x, np.ndarray)]
        try:
            if listener is None or self.is_logged:
                result = guards.log.run(self._key, self._function, operands.args, operands.kwargs)
            else:
                with _following_pointers():
                    result = run_heard(listener, self._function, operands.args, operands.kwargs)
        except Exception:
            self._end_effects(None, has_failed=True)
            raise
        if any(x.tobytes() != y.tobytes() for x, y in zip(given, before, strict=False)):
            take_in_writes(guards, f"it lets {self._name} write to an array", given, before)
        counts = zip(lent, holders, list(map(sys.getrefcount, lent)), strict=True)
        kept_parts = [part for part, old, new in counts if new > old + (part is result)]
        kept = {id(x): x for part in kept_parts for x in nested_leaves(part)}
        held = [x for x in kept.values() if id(x) not in operands.originals and _lasts_only_for_the_trace(x)]
        is_stored = not is_object(result) or type(result) is contextvars.Token or id(result) in kept
        if is_stored and Reach(guards, held, into_hooked=True).tracers:
            guards.trace.refuse(
                f"{self._name} keeps an iterator or an object that holds a traced array. "
                "Give it a list or the array itself, or keep the object in an attribute"
            )
        pairs = [(operands.originals.get(key, x), x) for key, x in kept.items()]
        pairs += [pair for part in kept_parts for pair in operands.containers_in(part)]
        operands.keep_writes()
        self._follow(pairs)
        return operands.take_back(result, self._end_effects, as_whole=True)

    def _refuse_sharing(self) -> None:
        self._guards.trace.refuse(
            f"{self._name} keeps something that shares memory with another array. Give it a copy"
        )

    def _follow(self, kept: list[tuple[object, object]]) -> None:
        """A whole array that the code has kept stays one with its copy. Other copies must not go stale."""
        guards, buffers = self._guards, set[Buffer]()
        callers_own = [x for x in guards.inputs if kept and x.tracer.shape and not x.is_drawn]
        for operand, copy in kept:
            if not isinstance(operand, Tracer) and guards.copy_of(operand) is not None:
                guards.trace.refuse(
                    f"{self._name} keeps an object that this call has made and stored elsewhere too. "
                    "Give it a copy, or make the object before the call"
                )
            if type(copy) in (list, dict) and copy is not operand:  # each barrier brings it up to date
                guards.trace.forbid_replay(f"it gives {self._name} a {type(copy).__name__} to keep")
                guards.stored[id(copy)], guards.made[id(operand)] = (copy, operand), operand
                continue
            if (loan := guards.borrowers.get(id(copy))) is None and operand is copy:
                continue
            own = set(loan[1]) if loan else {x.buffer for x in Reach(guards, [operand]).tracers}
            if any(x.family() & buffers for x in own):
                self._refuse_sharing()
            buffers |= own
            if not isinstance(operand, Tracer) or operand.lenses:
                if any(x.tracer.buffer in own for x in callers_own):
                    self._refuse_sharing()
                for buffer in own:
                    buffer.on_write = self._refuse_sharing
            elif guards.find(copy) is None and guards.find(operand) is None:
                guards.trace.forbid_replay(f"it gives {self._name} an array to keep")
                guards.take_as_input(operand, copy)

    def observed(self, operands: dispatch.PlainOperands | None, admit: Admit = dispatch.lift) -> Any:
        """Without `operands`, the function takes tracers as they are, and draws nothing."""
        guards, observer = self._guards, Observer(self._begin_effects, is_builtin=operands is None)
        args, kwargs = (self._args, self._kwargs) if operands is None else (operands.args, operands.kwargs)
        self._operands, generators = operands, [] if operands is None else self._outside_generators()
        states = [(x, draws.get_state(x), draws.stream_of(x)) for x in generators]
        objects = [
            (x, shallow_state(x))
            for x in nested_leaves([self._owner, args, kwargs])
            if generators and is_object(x)
        ]
        try:
            result = run_heard(observer.hear, self._function, args, kwargs)
        except BaseException as error:
            if self._step is not None and isinstance(error, Exception):
                guards.log.note(self._key, None, error)
            for generator, state, stream in states:
                if draws.stream_of(generator) != stream and not guards.trace.unreplayable:
                    draws.keep_state(generator, state)
            if (self._step or self._barrier) and isinstance(error, Exception):
                self._end_effects(None, has_failed=True)
            raise
        if self._step is not None:
            guards.log.note(self._key, result, None)
        if operands is None:
            return self._end_effects(result) if self._step or self._barrier else guards.use(result)
        if self._step or self._barrier:
            return operands.take_back(result, self._end_effects, as_whole=True)
        if drawn := [(x, state) for x, state, stream in states if draws.stream_of(x) != stream]:
            is_repeatable = not observer.has_called_back and not _have_changed(objects)
            return self._as_draw(result, operands, drawn, is_repeatable)
        self._note_made(result, operands, generators)
        return operands.take_back(result, lambda x: x if self._is_untraced_view(x) else admit(x))

    def _is_untraced_view(self, result: object) -> bool:
        """Whether it shares the memory of an array that no tracer stands for, as a field of records does."""
        owners = (
            x for x in (self._owner, *self._args) if isinstance(x, np.ndarray) and not is_plain_numeric(x)
        )
        return type(result) is np.ndarray and any(np.may_share_memory(result, x) for x in owners)

    def _outside_generators(self) -> list[Any]:
        has_objects = holds_objects([self._owner, self._args, self._kwargs])
        reached = Reach(self._guards, self._roots).generators if has_objects else []
        return [x for x in (draws.NUMPY_GLOBAL, draws.PYTHON_GLOBAL, *reached) if draws.is_outside(x)]

    def _note_made(self, result: object, operands: dispatch.PlainOperands, outside: list[Any]) -> None:
        for value in filter(is_object, nested_leaves(result)):
            reach = Reach(self._guards, [value])
            new = (x for x in reach.generators if not self._guards.find(x))
            self._guards.made.update({id(x): x for x in new if not is_among(x, outside)})
            if lenders := operands.lenders([x for x in reach.arrays if isinstance(x, np.ndarray)]):
                self._guards.borrowers[id(value)] = value, {x.buffer: x.buffer.node for x in lenders}

    def _as_draw(
        self,
        result: object,
        operands: dispatch.PlainOperands,
        drawn: list[tuple[Any, Any]],
        is_repeatable: bool,
    ) -> Any:
        guards, trace = self._guards, self._guards.trace
        if trace.flow.path is not None or trace.rules or trace.flow.is_read_only:
            for generator, state in drawn:
                draws.set_state(generator, state)
            trace.forbid_replay(f"it draws by {self._name}")  # which does not return here
        for generator, state in drawn:
            draws.keep_state(generator, state)
        leaves = list(nested_leaves([self._owner, operands.args, operands.kwargs]))
        call = steps.Operands(guards, leaves).call(self._function, operands.args, operands.kwargs)
        if is_repeatable and not operands.were_changed() and (is_atom(result) or type(result) is np.ndarray):
            return draws.repeat(guards.prologue.call(_apply, call), result)
        trace.forbid_replay(f"it draws by {self._name} in a way that cannot be repeated")
        return operands.take_back(result, draws.as_input)


def _apply(function: Callable[..., object], args: Sequence[object], kwargs: dict[str, object]) -> object:
    return function(*args, **kwargs)


def sees_outside(operands: Sequence[object], may_write: object = False) -> bool:
    """Whether code that looks into `operands` could read what has no guard, or write outside the call."""
    if not holds_objects(operands):
        return False
    guards = current_guards()
    if may_write:
        guards.wholly_guarded.clear()
    reach = Reach(guards, operands)
    has_records = any(id(x) in guards.trace.unguarded for x in reach.arrays)
    has_inputs = not guards.wholly_guarded and any(id(x) in guards.externals for x in reach.arrays)
    return bool(reach.externals or reach.has_code or reach.held_back) or has_records or has_inputs


def call_on_values(
    function: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    why: str,
    is_pure: bool,
    admit: Admit = dispatch.lift,
) -> Any:
    """`is_pure` says that it may prove to be. `why` it is not traced goes into the error for a gradient."""
    call = _Call(function, args, kwargs, why)
    if not is_pure or call.is_logged:
        return call.with_effects()
    return call.observed(dispatch.PlainOperands(args, kwargs, f"{dispatch.name_of(function)}: {why}"), admit)


def call_on_tracers(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Run a builtin that takes tracers as they are, but may call the methods of other operands."""
    call = _Call(function, args, kwargs, "it is compiled")
    return call.with_effects() if call.is_logged else call.observed(None)


def items_of(iterator: Any) -> Iterator[Any]:
    """The items of an iterator from outside, which this uses up."""
    guards = current_guards()
    runs_code = Reach(guards, [iterator]).has_code
    guards.trace.forbid_replay(f"it runs through a {type(iterator).__name__} from outside")
    is_first = True
    while True:
        if runs_code or is_first:
            item = call_on_values(next, (iterator, MISSING), {}, "it is compiled", is_pure=False)
        else:  # the search for what it may reach would take as long as the items that are left
            guards.trace.flow.needs_python()
            item = guards.adopt_result(next(iterator, MISSING))
        if item is MISSING:
            return
        is_first = False
        yield item
