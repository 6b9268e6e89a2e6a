"""Searches that SciPy's own code makes, as one step of a program. The callbacks that it gets are compiled.

A search's arguments are described by containers of constants, traced values, `HostFunction`s and `Made`
objects. Each run fills those in, calls SciPy, and hands the fields of its result to the program.
"""

from __future__ import annotations

import copy
import functools
import threading
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import OptimizeResult

from jitgrad.ir.custom import custom_call
from jitgrad.ir.library import Routine, call
from jitgrad.ir.node import BOOL, INDEX, DType, Node, Shape
from jitgrad.ir.routines.host import host_routine
from jitgrad.libraries.scipy.solvers.callbacks import Callback
from jitgrad.libraries.scipy.solvers.compiled import Array, Compiled
from jitgrad.libraries.scipy.solvers.formulas import first_operand
from jitgrad.libraries.scipy.solvers.results import Record, number
from jitgrad.libraries.scipy.solvers.status import current_filters, status_of
from jitgrad.libraries.scipy.solvers.vectors import held
from jitgrad.tracer import Kind, Tracer, Unsupported, as_node, concrete, dispatch
from jitgrad.tracer.containers import map_nested
from jitgrad.tracer.flow import Inert
from jitgrad.tracer.stand_in import Recipe, StandIn
from jitgrad.tracer.trace import current_trace

Form = tuple[Shape, DType]
COUNT: Form = ((), INDEX)
FLAG: Form = ((), BOOL)
NUMBER: Form = ((), np.dtype(float))

_MESSAGES = {0: ""}  # by their checksums, which a program can carry


class Made:
    """What `build` makes of the values of `parts`."""

    def __init__(self, build: Callable[..., object], *parts: object, **named: object) -> None:
        self.build, self.parts = build, (parts, named)


@dataclass(frozen=True)
class _Slot:
    """The place of a traced value among others, and the kind of object that it stands for."""

    index: int
    kind: Kind


def _described(value: object, nodes: list[Node]) -> Any:
    """`value` with a slot for each traced array in it, whose node is added to `nodes`."""

    def describe(x: object) -> object:
        if isinstance(x, StandIn):
            if (recipe := x.rebuild()) is None:
                raise Unsupported(f"it cannot be given a {x.original_class().__name__} here")
            x = Made(recipe[0], *recipe[1])
        if isinstance(x, Made):
            parts, named = _described(x.parts, nodes)
            return Made(x.build, *parts, **named)
        if isinstance(x, Tracer | Node):
            nodes.append(as_node(x))
            return _Slot(len(nodes) - 1, x.kind if isinstance(x, Tracer) else Kind.ARRAY)
        if callable(x) and not isinstance(x, type):
            raise Unsupported("it is given a function that cannot be compiled")
        return x

    return map_nested(describe, value)


def _filled(description: object, values: Sequence[Array], other: Callable[[Any], object]) -> Any:
    def fill(x: object) -> object:
        if isinstance(x, Made):
            parts, named = _filled(x.parts, values, other)
            return x.build(*parts, **named)
        return x.kind.plain(np.asarray(values[x.index])) if isinstance(x, _Slot) else other(x)

    return map_nested(fill, description)


class HostFunction(Inert):
    """The user's `function` of arrays like `examples`. Its result may be a tuple, or a sparse matrix."""

    def __init__(self, solver: str, function: Callable[..., object], *examples: Node) -> None:
        def flattened(*arguments: Tracer) -> list[Node]:
            nodes: list[Node] = []
            self.result = _described(function(*arguments), nodes)
            return nodes

        self.callback, self.examples = Callback(solver, flattened, examples), examples


class _CallbackFailed(BaseException):
    """It ends a search whatever SciPy catches."""


class _Caller:
    """A `HostFunction` in one run. It keeps its warnings, and how and where it went wrong."""

    def __init__(self, function: _Prepared, operands: Sequence[Array]) -> None:
        self._function, self._run = function, function.compiled.given(operands[function.operands])
        self.culprits: Sequence[Array] = operands[function.examples]
        self.event, self.flags = 0, np.zeros(function.warnings, bool)

    def __call__(self, *arguments: Array) -> object:
        outputs = self._run(*arguments)
        event, *flags = outputs[self._function.width :]
        if flags:
            self.flags |= flags
        if event:
            pairs = zip(arguments, self.culprits, strict=True)
            self.culprits, self.event = [np.array(x).reshape(y.shape) for x, y in pairs], int(event)
            raise _CallbackFailed
        return _filled(self._function.result, outputs, lambda x: x)


class _Prepared(NamedTuple):
    """What a run needs of a `HostFunction`: nothing that would keep its trace alive."""

    compiled: Compiled
    result: object
    width: int  # the number of its own outputs, after which come its event and its warnings
    operands: slice
    examples: slice

    @property
    def warnings(self) -> int:
        return len(self.compiled.graph.outputs) - self.width - 1


class _Job:
    """One call of SciPy in a program. `latest` has each thread's last result, or the error in its place."""

    def __init__(self, work: Made, functions: list[_Prepared], fields: Sequence[str]) -> None:
        self._work, self._functions, self._fields = work, functions, fields
        self._filters, self.latest = current_filters(), threading.local()

    def run(self, is_reached: Array, *operands: Array) -> list[object]:
        callers = [_Caller(x, operands) for x in self._functions]

        def other(x: object) -> object:
            return callers[x.index] if isinstance(x, _Function) else copy.deepcopy(x)

        found: list[object] = [0] * (len(self._fields) + 1)
        failed = False
        try:
            if is_reached:
                with self._filters():
                    result = _filled(self._work, [np.array(x) for x in operands], other)
                self.latest.outcome, message = result, str(result.get("message", ""))
                _MESSAGES[key := zlib.crc32(message.encode())] = message
                found = [key, *(result.get(name, 0) for name in self._fields)]
        except _CallbackFailed:
            pass
        except Exception as error:
            self.latest.outcome, failed = error, True
        return [failed, *found, *(y for x in callers for y in (x.event, x.flags, *x.culprits))]


@dataclass(frozen=True)
class _Function:
    index: int


def _run(*operands: Array, job: _Job) -> list[object]:
    return job.run(*operands)


@functools.cache
def _routine(solver: str) -> Routine:
    return Routine(solver, host_routine(_run))


class Search(Inert):
    """`work` makes a mapping, such as an `OptimizeResult`, of which `fields` come into the program."""

    def __init__(self, solver: str, work: Made, **fields: Form) -> None:
        self.solver, functions = solver, list[HostFunction]()

        def listed(x: object) -> object:
            if isinstance(x, Made):
                parts, named = map_nested(listed, x.parts)
                return Made(x.build, *parts, **named)
            if not isinstance(x, HostFunction):
                return x
            functions.append(x)
            return _Function(len(functions) - 1)

        operands: list[Node] = []
        try:
            described = _described(listed(work), operands)
        except Unsupported as error:
            for function in functions:
                function.callback.refuse_for_gradients(error.args[0])
            raise

        def placed(nodes: Sequence[Node]) -> slice:
            operands.extend(nodes)
            return slice(len(operands) - len(nodes), len(operands))

        prepared = [
            _Prepared(
                Compiled(x.callback.watched.graph), x.result, len(x.callback.formula.graph.outputs),
                placed(x.callback.watched.operands), placed(x.examples),
            )
            for x in functions
        ]  # fmt: skip
        self._job = _Job(described, prepared, list(fields))
        notes: list[Form] = []
        for function, ready in zip(functions, prepared, strict=True):
            notes += [COUNT, ((ready.warnings,), BOOL), *((x.shape, x.dtype) for x in function.examples)]
        given = [current_trace().flow.is_reached(), *map(held, operands)]
        found = iter(call(_routine(solver), given, [FLAG, COUNT, *fields.values(), *notes], job=self._job))
        failed, self._message = next(found), next(found)
        self.fields = dict(zip(fields, found, strict=False))
        for function in functions:
            function.callback.conclude_at(next(found), next(found), [next(found) for _ in function.examples])
        if status_of(failed):
            raise self.outcome("fails")

    def outcome(self, reason: str) -> Any:
        """What SciPy itself gave in this call, which therefore cannot be replayed."""
        trace = current_trace()
        trace.forbid_replay(f"its call of {self.solver} {reason}")
        trace.peek(self._message)
        return self._job.latest.outcome

    def message(self) -> str:
        key = concrete(number(self._message))
        return _MESSAGES[key]

    def recipe(self, fields: Mapping[str, object]) -> Recipe:
        """SciPy's own result, with these values in it."""
        latest = self._job.latest

        def result(_: object, fields: Mapping[str, object]) -> OptimizeResult:
            return OptimizeResult(latest.outcome | fields)

        return result, (number(self._message), dict(fields))


class SearchResult(Record):
    """An `OptimizeResult`. A field that is not among `fields` is read from SciPy's, and has no derivative."""

    def __init__(self, search: Search, **fields: object) -> None:
        counts = {name: number(x) for name, x in search.fields.items() if x.dtype.kind != "f" and not x.shape}
        super().__init__(OptimizeResult, **counts | fields)
        self._search = search

    def _whole(self, name: str) -> Mapping[str, Any]:
        return self._search.outcome(f"has {name} of its result read")

    def __getitem__(self, name: str) -> Any:
        if name == "message":
            return self._search.message()
        if name not in self._fields:
            return map_nested(functools.partial(self._underivable, name), self._whole(f"`{name}`")[name])
        if callable(field := self._fields[name]):  # one that is costly to trace
            self._fields[name] = field()
        return self._fields[name]

    def _underivable(self, name: str, value: object) -> object:
        x, user = as_node(self["x"]), f"`{name}` of the result of {self._search.solver}"
        if isinstance(value, str | int | np.integer | np.bool_) or value is None:
            return value
        if not isinstance(value, np.ndarray | float):
            if current_trace().carries_gradient(x):
                dispatch.refuse(f"{user}: it depends on the course of the search")
            return value
        operands = [as_node(value), x]
        return Tracer(custom_call(user, first_operand(operands), operands)[0], Kind.of(value))

    def __contains__(self, name: object) -> bool:
        return name == "message" or name in self._fields or name in self._whole(f"`{name}`")

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def keys(self) -> Any:
        return self._whole("the keys").keys()

    def __repr__(self) -> str:
        return repr(self._whole("the text"))

    def rebuild(self) -> Recipe:
        return self._search.recipe({name: x for name, x in self._fields.items() if not callable(x)})
