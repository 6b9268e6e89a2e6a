"""Results of library routines that find as many rows as there are."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from jitgrad.frontend.control.branches import capacity_of
from jitgrad.ir.node import Node
from jitgrad.tracer.array import Tracer
from jitgrad.tracer.provenance import user_source
from jitgrad.tracer.selected.array import Selected
from jitgrad.tracer.selected.masks import Mask, room_for
from jitgrad.tracer.trace import current_trace


def padded_rows(search: Callable[[int], Sequence[Node]]) -> Selected:
    """`search(room)` gives so many rows, and the number that it found, which may be more."""
    trace, needed = current_trace(), search(0)[1]
    flow = trace.flow
    if flow.path is not None and not trace.is_known(needed):
        room = capacity_of(site := ("search", user_source()))
        flow.path.fail_if(search(room)[1] > room, flow.capacity_event(site))
    else:
        room = trace.room(needed, lambda: room_for(int(trace.peek(needed))), lambda n: search(n)[1] > n)
    rows, count = search(room)
    return Selected(Tracer(rows), Mask.first(count, room))
