"""The CPU back end: explicit-vector LLVM IR, run by a pool of threads."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from jitgrad.backends import plan_cache
from jitgrad.backends.cpu.emit_module import ModuleWriter
from jitgrad.backends.cpu.launch import NativeKernel, load
from jitgrad.backends.cpu.machine import host
from jitgrad.backends.cpu.resizing import load_resizable
from jitgrad.backends.cpu.target import cpu_target
from jitgrad.backends.program import Program
from jitgrad.ir.graph import Graph
from jitgrad.ir.lengths import scope_of
from jitgrad.schedule.plan import Kernel, Plan
from jitgrad.schedule.scheduler import schedule


def compile_graph(graph: Graph, strides: Sequence[tuple[int, ...]], recalls: bool = True) -> Program:
    """Compile `graph` for inputs with these strides, in elements. It `recalls` a plan that is on disk."""
    target = cpu_target(host())
    entry = plan_cache.Entry[tuple[Plan, str, dict[Kernel, NativeKernel]]](graph, (strides, target, host()))
    if recalled := entry.load() if recalls else None:
        (plan, source, kernels), code = recalled, dict[Kernel, str]()
    else:
        writer = ModuleWriter(host())
        plan = schedule(graph, strides, target, writer.anticipate)
        source, kernels, code = writer.finish(plan)
        entry.save((plan, source, kernels))
        writer.load_draft(plan, source)
    idle_frames: list[object] = []
    if (lengths := scope_of(x.shape for x in graph.inputs)) is not None:
        run = load_resizable(lengths, plan, source, kernels, idle_frames)
        return Program(run, plan, code, plan.scratch_bytes, idle_frames.clear)
    run, reload = load(plan, source, kernels, idle_frames), partial(load, source=source, kernels=kernels)
    return Program(run, plan, code, plan.scratch_bytes, idle_frames.clear, reload, recalled is not None)
