"""The CUDA back end: CUDA C++, compiled by NVRTC and launched through CuPy."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from jitgrad.backends.cuda.batched_loops import keep_rows_in_threads
from jitgrad.backends.cuda.device import limits
from jitgrad.backends.cuda.emit_module import emit_module
from jitgrad.backends.cuda.launch import load
from jitgrad.backends.cuda.target import cuda_target
from jitgrad.backends.program import Program
from jitgrad.ir.graph import Graph
from jitgrad.schedule.scheduler import schedule


def compile_graph(graph: Graph, strides: Sequence[tuple[int, ...]], gpu: int | None = None) -> Program:
    """Compile `graph` for inputs with these strides, in elements, for GPUs like `gpu` or the current one."""
    card = limits(gpu)
    target = cuda_target(card)
    plan = schedule(graph, strides, target)
    for kernel in plan.kernels:
        keep_rows_in_threads(kernel, target)
    source, kernels, code = emit_module(plan, card.has_slow_float64)
    reload = partial(load, source=source, kernels=kernels, card=card)
    return Program(reload(plan), plan, code, reload=reload)
