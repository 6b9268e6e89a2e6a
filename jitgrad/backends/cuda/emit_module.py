"""The CUDA C++ module of a plan: a device function for each distinct nest, and kernels that call them."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from jitgrad.backends.cuda.emit import CudaEmitter
from jitgrad.backends.cuda.emit_kernel import KernelWriter
from jitgrad.backends.cuda.kernel_step import DeviceKernel
from jitgrad.schedule.nest import Nest
from jitgrad.schedule.plan import Kernel, Plan

ARGUMENT_WORDS = 4090  # a kernel's arguments may take 32,764 bytes
PRELUDE = """\
#include "barrier.cuh"
#include "half.cuh"
#include "ptx.cuh"
#include "tables.cuh"
extern __shared__ __align__(16) char shared[];
"""


class Emitted(NamedTuple):
    source: str
    kernels: dict[Kernel, DeviceKernel]
    code: dict[Kernel, str]


def _emitters(kernel: Kernel, compensates: bool) -> dict[Nest, CudaEmitter]:
    emitters, nests, all_workers = {}, kernel.nests, not kernel.needs_barriers
    room = ARGUMENT_WORDS - len(kernel.shared) - len(nests) - len(kernel.repeats)
    for nest in nests:
        in_every_thread = kernel.private.issuperset(nest.writes)
        emitters[nest] = CudaEmitter(nest, in_every_thread, all_workers, room, compensates)
        room -= len(emitters[nest].parameters)
    return emitters


def emit_module(plan: Plan, compensates: bool = False) -> Emitted:
    """If it `compensates`, long sums of float32 do without float64 in their loops."""
    emitters = dict(pair for kernel in plan.kernels for pair in _emitters(kernel, compensates).items())
    bodies = {nest: emitter.definition() for nest, emitter in emitters.items()}
    uses = Counter(bodies.values())
    hot = {
        bodies[nest] for kernel in plan.kernels if kernel.loops or kernel.workers > 1 for nest in kernel.nests
    }
    names = {body: f"nest{number}" for number, body in enumerate(uses)}
    functions = {}
    for body, name in names.items():
        qualifiers = "JG_DEVICE" if uses[body] == 1 or body in hot else "__device__ __noinline__"
        functions[body] = f"{qualifiers} void {name}{body}"

    symbols: dict[str, str] = {}  # by a kernel's text
    kernels, code = {}, {}
    for kernel in plan.kernels:
        writer = KernelWriter(kernel, emitters, {nest: names[bodies[nest]] for nest in kernel.nests})
        symbol = symbols.setdefault(writer.text, f"kernel{len(symbols)}")
        kernels[kernel] = writer.launch(symbol)
        used = dict.fromkeys(functions[bodies[nest]] for nest in kernel.nests)
        code[kernel] = "\n".join([*used, writer.text.replace("@", symbol)])
    entries = (text.replace("@", symbol) for text, symbol in symbols.items())
    return Emitted("\n".join([PRELUDE, *functions.values(), *entries]), kernels, code)
