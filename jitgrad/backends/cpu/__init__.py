"""The CPU back end: explicit-vector LLVM IR, run by a pool of threads."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from jitgrad.backends.cpu.emit_module import emit_module
from jitgrad.backends.cpu.launch import load
from jitgrad.backends.cpu.machine import host
from jitgrad.backends.cpu.target import cpu_target
from jitgrad.backends.program import Program
from jitgrad.ir.graph import Graph
from jitgrad.schedule.scheduler import schedule


def compile_graph(graph: Graph, strides: Sequence[tuple[int, ...]]) -> Program:
    """Compile `graph` for inputs with these strides, in elements."""
    plan = schedule(graph, strides, cpu_target(host()))
    source, kernels, code = emit_module(plan, host())
    idle_frames: list[object] = []
    run, reload = load(plan, source, kernels, idle_frames), partial(load, source=source, kernels=kernels)
    return Program(run, plan, code, plan.scratch_bytes, idle_frames.clear, reload)
