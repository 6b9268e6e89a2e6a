"""Puts the interpreter in the place of the back ends."""

import numpy as np
from graphs import expanded

from jitgrad.backends.program import Program
from jitgrad.ir.interpreter import interpret
from jitgrad.ir.lengths import scope_of
from jitgrad.runtime import programs
from jitgrad.schedule.scheduler import require_long_axes


def _interpreting_program(graph, strides):
    def accepts(x, binder, steps):
        if not isinstance(x, np.ndarray if binder.shape else np.ndarray | np.generic | float | int | complex):
            return False
        x = np.asarray(x)
        return (x.shape, x.dtype, x.strides) == (
            binder.shape,
            binder.dtype,
            tuple(s * x.itemsize for s in steps),
        )

    def run(*inputs):
        return interpret(graph, inputs) if all(map(accepts, inputs, graph.inputs, strides)) else None

    if (lengths := scope_of(x.shape for x in graph.inputs)) is None:
        return Program(run, None, {})
    require_long_axes(graph, lengths)
    fits = lengths.evaluator([])

    def run_at_any_length(*inputs):
        if fits(inputs) is None:
            return None
        for length in lengths.by_value.values():
            length.value = inputs[length.position].shape[length.axis]
        with lengths.evaluating():
            return run(*inputs)

    return Program(run_at_any_length, None, {})


def interpret_programs(monkeypatch, expands=False):
    """If it `expands`, a primitive is computed by the formula that gets compiled."""

    def build(graph, strides, device):
        return _interpreting_program(graph.with_roots(expanded(graph.roots)) if expands else graph, strides)

    monkeypatch.setattr(programs, "compile_graph", build)
    monkeypatch.setattr(programs, "_programs", type(programs._programs)())
