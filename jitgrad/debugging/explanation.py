"""`explain`: what a call compiles to."""

from __future__ import annotations

import functools
import linecache
import os
import sys
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from jitgrad.debugging import page
from jitgrad.debugging.findings import Findings
from jitgrad.debugging.profile import Times, duration, share, time_steps
from jitgrad.ir.custom import inline_custom
from jitgrad.ir.graph import Graph, ordered
from jitgrad.ir.leaves import VARIABLE
from jitgrad.ir.printer import render
from jitgrad.runtime import programs
from jitgrad.runtime.compiled import Compiled
from jitgrad.runtime.placement import Placement, strides_of
from jitgrad.runtime.recording import record
from jitgrad.schedule.plan import Kernel, LibraryCall, Step, While
from jitgrad.tracer.kinds import is_cupy_array
from jitgrad.tracer.provenance import user_depth


def _name(step: Kernel | LibraryCall) -> str:
    return "kernel" if isinstance(step, Kernel) else f"library call: {step.invocation.routine.name}"


def _indented(text: str) -> str:
    return textwrap.indent(text, "   ")


class Explanation(Findings):
    """Print it for an overview, or see it as a picture: in a notebook, or by `save`."""

    def _repr_html_(self) -> str:
        return page.fragment(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the picture as one HTML file, which needs nothing else."""
        Path(path).write_text(page.document(self), encoding="utf-8")

    def profile(self) -> Explanation:
        """The same, with the time of each step. It runs the call, but changes none of the caller's arrays."""
        return replace(self, times=time_steps(self.program, self._inputs))

    def _steps(self, steps: Sequence[Step], numbers: dict[Kernel | LibraryCall, int]) -> Iterator[str]:
        for step in steps:
            if isinstance(step, While):
                yield "loop"
                yield from map(_indented, self._steps(step.body, numbers))
            elif isinstance(step, LibraryCall):
                yield f"{numbers[step]}. {_name(step)}, at {step.source or 'no line'}"
            else:
                reason = f"\nnot fused with the next step: {step.reason}" if step.reason else ""
                yield f"{numbers[step]}. {_name(step)}\n{_indented(step.describe() + reason)}"

    def _slowest_first(self, times: Times) -> Iterator[str]:
        numbers = self.numbers
        for step in sorted(times, key=times.__getitem__, reverse=True):
            yield f"{duration(times[step]):>9} {share(times, step):4.0%}  {numbers[step]}. {_name(step)}"
            for file, line in sorted(set(step.sources)):
                yield f"{'':19}{os.path.basename(file)}:{line}  {linecache.getline(file, line).strip()}"

    def __repr__(self) -> str:
        times = self.times or {}
        stops = (f"{stop.source or 'unknown line'}: {stop.what}" for stop in self.stops)
        steps = "\n".join(self._steps(self.program.plan.steps, self.numbers))
        sections = {
            "IR": self.ir,
            "Adjoint IR": self.adjoint_ir,
            "Gradients stopped": "\n".join(stops),
            f"Steps on {self.device}, with {self.scratch_bytes:,} bytes of scratch": steps,
            f"Profile, {duration(sum(times.values()))} in all": "\n".join(self._slowest_first(times)),
            "Traced on every call": self.slow_path,
        }
        return "\n\n".join(
            f"{title}\n{textwrap.indent(text, '  ')}" for title, text in sections.items() if text
        )


def _title(function: Any) -> str:
    if isinstance(function, Compiled):
        return f"{function.transformation or 'jit'}({_title(function.__wrapped__)})"
    return getattr(function, "__name__", type(function).__name__)


def _with_copies(inputs: Sequence[Any], written: Sequence[int]) -> list[Any]:
    return [_copy_with_strides(x) if position in written else x for position, x in enumerate(inputs)]


def _copy_with_strides(array: Any) -> Any:
    if not array.ndim or not array.size:
        return array.copy()
    xp, steps = (
        sys.modules["cupy"] if is_cupy_array(array) else np,
        [n // array.itemsize for n in array.strides],
    )
    reaches = [(extent - 1) * step for extent, step in zip(array.shape, steps, strict=True)]
    memory = xp.empty(sum(map(abs, reaches)) + 1, array.dtype)
    start = -sum(reach for reach in reaches if reach < 0)
    copy = xp.lib.stride_tricks.as_strided(memory[start:], array.shape, array.strides)
    copy[...] = array
    return copy


def explain(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """Compile `fn(*args, **kwargs)` without running it, and say what came of it."""
    if isinstance(getattr(fn, "__func__", None), Compiled):
        fn, args = fn.__func__, (fn.__self__, *args)  # type: ignore[attr-defined]
    compiled = fn if isinstance(fn, Compiled) else Compiled(fn, None, None)
    recording = record(compiled.traced, args, kwargs, compiled.dispatcher.history.with_fixed_lengths())
    recording.undo_draws()
    if recording.error is not None:
        raise recording.error
    trace, graph, inputs = recording.trace, recording.graph, recording.guards.inputs
    placement = Placement(inputs, compiled.dispatcher.device)
    values = placement.move(inputs)
    strides, device = strides_of(values, graph.inputs), placement.device
    key = programs.program_key(graph, strides, placement.processor)
    program = programs.find_program(key, graph, strides, placement.processor)
    if program.is_recalled:
        program = programs.compile_graph(graph, strides, placement.processor, recalls=False)
    depth = user_depth()  # a deeper derivative is one that the function takes itself
    primals = inline_custom(trace.resolve(next((x.nodes for x in trace.primals if x.depth == depth), ())))
    in_steps = [x for x in ordered(primals) if x.op is VARIABLE and x not in trace.inputs]
    forward = Graph((*graph.inputs, *in_steps), tuple(primals)) if primals else graph
    slow_path = trace.unreplayable and "{}: {}".format(*trace.unreplayable)
    adjoint = render(graph) if trace.primals else None
    stops = list(dict.fromkeys(trace.stops))
    given = functools.partial(_with_copies, values, graph.writes)
    return Explanation(_title(compiled), render(forward), adjoint, stops, device, program, slow_path, given)
