"""Whether a tracer stands for a CuPy array. One device runs the program, but the code may ask."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from jitgrad.ir.graph import ordered
from jitgrad.tracer.array import Kind, Tracer
from jitgrad.tracer.containers import map_nested
from jitgrad.tracer.convert import tracers_in
from jitgrad.tracer.kinds import is_cupy_array
from jitgrad.tracer.trace import current_trace


def gpu_inputs(tracer: Tracer) -> list[Any]:
    """The CuPy arrays that it is computed from."""
    trace = current_trace()
    if "cupy" not in sys.modules or not any(map(is_cupy_array, trace.inputs.values())):
        return []
    starts = [x for attempt in trace.flow.loops for x in attempt.loop.starts.items()]
    nodes = ordered(trace.expose([tracer.buffer.node]))
    nodes = [*nodes, *ordered(trace.expose([start for binder, start in starts if binder in nodes]))]
    return [trace.inputs[x] for x in nodes if is_cupy_array(trace.inputs.get(x))]


def is_on_gpu(tracer: Tracer) -> bool:
    if tracer.weak:
        return False
    return bool(gpu_inputs(tracer)) if tracer.buffer.on_gpu is None else tracer.buffer.on_gpu


def moved(tracer: Tracer, to_gpu: bool) -> Tracer:
    """A copy on the other side."""
    copy = Tracer(tracer.node, Kind.ARRAY, tracer.steps)
    copy.buffer.on_gpu, current_trace().has_moved_arrays = to_gpu, True
    return copy


def as_cupys(result: Any, operands: Sequence[Any]) -> Any:
    """The result of one of CuPy's functions."""
    shared = {x.buffer for x in tracers_in(operands) if is_on_gpu(x)}

    def on_gpu(value: object) -> object:
        is_there = not isinstance(value, Tracer) or value.weak or value.buffer in shared or is_on_gpu(value)
        return value if is_there else moved(value, to_gpu=True)  # type: ignore[arg-type]

    return map_nested(on_gpu, result)


def follow(result: Any, operands: Any, since: int) -> None:
    """New arrays are where their operands are."""
    on_gpu = any(map(is_on_gpu, tracers_in(operands)))
    for tracer in tracers_in(result):
        if tracer.buffer.serial > since:
            tracer.buffer.on_gpu = on_gpu


def array_class(tracer: Tracer) -> type:
    """What `type` gives for it."""
    return sys.modules["cupy"].ndarray if is_on_gpu(tracer) else tracer.python_type
