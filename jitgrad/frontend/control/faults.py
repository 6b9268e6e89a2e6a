"""Shortcuts that are right unless the code goes on to look at something that they did not keep.

After a rolled loop or a merged branch, a variable may have no single value, and two arrays may or may not be
the same memory. Such things are marked with a `Fault`, which has the function traced again, more cautiously,
if they are ever used.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from jitgrad.tracer.deferred import Deferred
from jitgrad.tracer.errors import TraceError
from jitgrad.tracer.flow import UNROLLED, Inert, Site, at_line
from jitgrad.tracer.provenance import blamed_source, user_source
from jitgrad.tracer.trace import Retrace, current_trace

_UNCARRIED = "reads a value whose shape, type or memory depends on the step"


class Fault(Inert):
    def __init__(self, site: Site) -> None:
        self.site = site
        self.abandon: Callable[[], None] | None = None  # set while its loop can still be taken back

    def give_up(self, caution: int = UNROLLED) -> None:
        known = current_trace().flow.history.caution
        known[self.site] = max(known[self.site], caution)

    def __call__(self) -> NoReturn:
        trace = current_trace()
        if self.abandon is not None:
            self.abandon()
            trace.flow.obstacle = None  # what came before may have been on a path that is seldom taken
            trace.flow.refuse(_UNCARRIED)
        trace.flow.history.causes[self.site] = f"{at_line(blamed_source())} {_UNCARRIED}"
        self.give_up(trace.flow.history.caution[self.site] + 1)
        if not trace.unreplayable:
            raise Retrace([])
        trace.flow.needs_python()
        raise TraceError("the loop or branch that set this value did not keep it. Call again")


class Tentative(Deferred):
    """A value that the running line defers, unless that has been given up there before."""

    @classmethod
    def is_allowed(cls) -> bool:
        trace = current_trace()
        return not trace.unreplayable and not trace.flow.history.caution[cls.__name__, user_source()]

    def __init__(self) -> None:
        self._fault = Fault((type(self).__name__, user_source()))
        current_trace().flow.debts.append(self._fault.give_up)

    def give_up(self) -> NoReturn:
        self._fault.give_up()
        raise Retrace([])


class SetOfLengths(Tentative):
    """`set` of lengths that change, which would fix them to hash them. Only its size can be asked for."""

    def __init__(self, lengths: Sequence[Any]) -> None:
        super().__init__()
        self.size = sum(all(x != y for y in lengths[:place]) for place, x in enumerate(lengths))

    def force(self) -> NoReturn:
        self.give_up()


class Unknown(Inert):
    """What a variable holds when it has no single value. Rewritten code checks each one that it reads."""

    def __init__(self, fault: Fault) -> None:
        self.fault = fault
