"""How a solver's findings at run time get back to Python: as a status, a warning, or a need for room."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from types import ModuleType
from typing import Any, NamedTuple, NoReturn

from jitgrad.frontend.control.branches import capacity_of, enlarge, steps_allowed
from jitgrad.guards.reads import current_guards
from jitgrad.ir.arithmetic import cast, equal, not_equal
from jitgrad.ir.node import INDEX, Node, Source
from jitgrad.support.threads import exclusive
from jitgrad.tracer.flow import FIRST_CAPACITY, Site
from jitgrad.tracer.provenance import user_source
from jitgrad.tracer.registry import implements
from jitgrad.tracer.trace import check, current_trace


def status_of(status: Node, capacity_sites: Sequence[Site] = ()) -> int:
    """The value of a status that is nearly always 0. Inside a rolled step, any other is left to Python."""
    trace = current_trace()
    if trace.is_constant(status):
        return int(trace.peek(status))
    if trace.flow.path is None:
        return trace.expect_zero(cast(status, INDEX), capacity_sites)
    trace.flow.fail_if(not_equal(status, 0))
    return 0


def reject(failed: Node, message: str, error: type[Exception] = ValueError) -> None:
    check(failed, lambda _: error(message))


def shown(x: Node) -> Any:
    """A value for the text of an error."""
    return current_trace().peek(x)[()]


class _Outgrown(BaseException):
    pass


def start_again(event: int) -> NoReturn:
    """Make the room that `event` asks for, and restart the trace or, if that cannot be done, the solver."""
    enlarge(event)
    raise _Outgrown


def _restartable(solver: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(solver)
    def solve(*args: Any, **kwargs: Any) -> Any:
        while True:
            with suppress(_Outgrown):
                return solver(*args, **kwargs)

    return solve


def register(package: ModuleType, versions: ModuleType, *names: str) -> None:
    """Make these functions of `versions` the traced versions of their namesakes in SciPy's `package`."""
    for name in names:
        implements(getattr(package, name))(_restartable(getattr(versions, name)))


class Room:
    """A size that is guessed, and remembered as four times larger whenever a call finds it too small."""

    def __init__(self, purpose: str, first: int = 1) -> None:
        self._site: Site = (purpose, user_source())
        self._first = first

    @property
    def size(self) -> int:
        return self._first * capacity_of(self._site) // FIRST_CAPACITY

    @property
    def length(self) -> int:
        """The size as that of a loop's tapes, which grow with no new trace."""
        return self._first // FIRST_CAPACITY * steps_allowed(self._site)

    @property
    def has_grown(self) -> bool:
        return self.size > self._first

    def grow_if(self, is_outgrown: Node) -> None:
        trace = current_trace()
        event = trace.flow.capacity_event(self._site)
        if trace.flow.path is not None:
            trace.flow.path.fail_if(is_outgrown, event)
        elif status_of(cast(is_outgrown, INDEX) * event, trace.flow.capacity_sites):
            start_again(event)


class Complaint(NamedTuple):
    category: type[Warning]
    text: str


class _Deferred(NamedTuple):
    """The warnings of the solvers within a callback, which the solver that calls it gives in their stead."""

    loops: int
    flags: dict[Complaint, Node]


_deferred: ContextVar[_Deferred | None] = ContextVar("deferred", default=None)


@contextmanager
def deferring_warnings() -> Iterator[dict[Complaint, Node]]:
    deferred = _Deferred(len(current_trace().flow.loops), {})
    token = _deferred.set(deferred)
    try:
        yield deferred.flags
    finally:
        _deferred.reset(token)


class _Warner:
    """Appending to an outside object is a write that each call makes once its program has run."""

    @staticmethod
    def append(warning: tuple[Complaint, Source]) -> None:
        (category, text), source = warning
        warnings.warn_explicit(text, category, *source, registry=_SHOWN.setdefault(source.file, {}))


_WARNER = _Warner()
_SHOWN: dict[str, dict[Any, Any]] = {}


@exclusive  # two threads in `catch_warnings` would restore each other's filters
def _is_shown(complaint: Complaint, source: Source) -> bool:
    with warnings.catch_warnings(record=True) as caught:  # a filter may make it an error, to be raised here
        warnings.warn_explicit(complaint.text, complaint.category, *source)
    return bool(caught)


def warn(complaint: Complaint) -> None:
    """Warn in this call, and in each that replays it."""
    trace, warning = current_trace(), (complaint, user_source() or Source("<unknown>", 0))
    is_shown = _is_shown(*warning)
    if warnings.filters is trace.warning_filters:
        current_guards().root(_WARNER).appended.append(warning)
    elif is_shown:  # under the function's own filters, which are in force only while it really runs
        trace.forbid_replay("it records or filters warnings")
        _WARNER.append(warning)


def current_filters() -> Callable[[], AbstractContextManager[None]]:
    """What puts the traced function's own warning filters in force again, if it has any here."""
    if warnings.filters is current_trace().warning_filters:
        return nullcontext
    filters = list(warnings.filters)

    @contextmanager
    def in_force() -> Iterator[None]:
        with warnings.catch_warnings():
            vars(warnings)["filters"][:] = filters
            yield

    return in_force


def warn_if(flag: Node, complaint: Complaint) -> None:
    flow, deferred = current_trace().flow, _deferred.get()
    if deferred is not None and deferred.loops == len(flow.loops):
        flag = flag & flow.is_reached()
        deferred.flags[complaint] = deferred.flags.get(complaint, flag) | flag
    elif status_of(flag):
        warn(complaint)


def warn_by_status(status: Node, category: type[Warning], texts: dict[int, str]) -> None:
    for value, text in texts.items():
        warn_if(equal(status, value), Complaint(category, text))
