"""`explain`: what a call compiles to."""

from __future__ import annotations

import os
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from jitgrad.debugging import page
from jitgrad.debugging.findings import Findings
from jitgrad.ir.custom import inline_custom
from jitgrad.ir.graph import Graph, ordered
from jitgrad.ir.leaves import VARIABLE
from jitgrad.ir.printer import render
from jitgrad.runtime import programs
from jitgrad.runtime.compiled import Compiled
from jitgrad.runtime.placement import Placement, strides_of
from jitgrad.runtime.recording import record
from jitgrad.schedule.plan import Kernel, LibraryCall
from jitgrad.tracer.errors import user_depth


def _describe(steps: Sequence[Any]) -> str:
    described = []
    for number, step in enumerate(steps, 1):
        if isinstance(step, Kernel):
            reason = f"\nnot fused with the next step: {step.reason}" if step.reason else ""
            described.append(f"{number}. kernel\n{textwrap.indent(step.describe() + reason, '   ')}")
        elif isinstance(step, LibraryCall):
            described.append(
                f"{number}. library call: {step.invocation.routine.name}, at {step.source or 'no line'}"
            )
        else:
            described.append(f"{number}. loop\n{textwrap.indent(_describe(step.body), '   ')}")
    return "\n".join(described)


class Explanation(Findings):
    """Print it for an overview, or see it as a picture: in a notebook, or by `save`."""

    def _repr_html_(self) -> str:
        return page.fragment(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the picture as one HTML file, which needs nothing else."""
        Path(path).write_text(page.document(self), encoding="utf-8")

    def __repr__(self) -> str:
        stops = (f"{stop.source or 'unknown line'}: {stop.what}" for stop in self.stops)
        steps = _describe(self.program.plan.steps)
        sections = {
            "IR": self.ir,
            "Adjoint IR": self.adjoint_ir,
            "Gradients stopped": "\n".join(stops),
            f"Steps on {self.device}, with {self.scratch_bytes:,} bytes of scratch": steps,
            "Traced on every call": self.slow_path,
        }
        return "\n\n".join(
            f"{title}\n{textwrap.indent(text, '  ')}" for title, text in sections.items() if text
        )


def _title(function: Any) -> str:
    if isinstance(function, Compiled):
        return f"{function.transformation or 'jit'}({_title(function.__wrapped__)})"
    return getattr(function, "__name__", type(function).__name__)


def explain(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """Compile `fn(*args, **kwargs)` without running it, and say what came of it."""
    if isinstance(getattr(fn, "__func__", None), Compiled):
        fn, args = fn.__func__, (fn.__self__, *args)  # type: ignore[attr-defined]
    compiled = fn if isinstance(fn, Compiled) else Compiled(fn, None, None)
    recording = record(compiled.traced, args, kwargs, compiled.dispatcher.history.copy())
    recording.undo_draws()
    if recording.error is not None:
        raise recording.error
    trace, graph, inputs = recording.trace, recording.graph, recording.guards.inputs
    placement = Placement(inputs, compiled.dispatcher.device)
    strides, device = strides_of(placement.move(inputs)), placement.device
    program = programs.find_program(programs.program_key(graph, strides, device), graph, strides, device)
    depth = user_depth()  # a deeper derivative is one that the function takes itself
    primals = inline_custom(trace.resolve(next((x.nodes for x in trace.primals if x.depth == depth), ())))
    in_steps = [x for x in ordered(primals) if x.op is VARIABLE and x not in trace.inputs]
    forward = Graph((*graph.inputs, *in_steps), tuple(primals)) if primals else graph
    slow_path = trace.unreplayable and "{}: {}".format(*trace.unreplayable)
    adjoint = render(graph) if trace.primals else None
    stops = list(dict.fromkeys(trace.stops))
    return Explanation(_title(compiled), render(forward), adjoint, stops, device, program, slow_path)
