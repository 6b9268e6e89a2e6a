"""Results of library routines that find as many rows as there are."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from jitgrad.frontend.control.branches import capacity_of
from jitgrad.ir.node import Node
from jitgrad.ir.padding import unpadded
from jitgrad.tracer.array import Tracer
from jitgrad.tracer.lengths import ample, moving_extent
from jitgrad.tracer.provenance import user_source
from jitgrad.tracer.trace import current_trace


def found_rows(search: Callable[[int], Sequence[Node]]) -> Tracer:
    """`search(bound)` gives so many rows, and the number that it found, which may be more."""
    trace, needed = current_trace(), search(0)[1]
    flow = trace.flow
    if flow.path is not None and not trace.is_known(needed):
        bound = capacity_of(site := ("search", user_source()))
        flow.path.fail_if(search(bound)[1] > bound, flow.capacity_event(site))
    else:
        bound = trace.bound(lambda: ample(int(trace.peek(needed))), lambda n: search(n)[1] > n)
    rows, count = search(bound)
    flow.limit(count, bound)
    return Tracer(unpadded(rows, (moving_extent(count, bound), *rows.shape[1:])))
