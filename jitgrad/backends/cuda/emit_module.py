"""The CUDA C++ module of a whole plan: a device function for each distinct nest, and the kernels that call them."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from jitgrad.backends.cuda.emit import CudaEmitter
from jitgrad.backends.cuda.emit_operations import c_type
from jitgrad.backends.cuda.launch import DeviceKernel
from jitgrad.schedule.plan import Kernel, Plan

PRELUDE = '#include "tables.cuh"\nextern __shared__ __align__(16) char shared[];\n'


class Emitted(NamedTuple):
    source: str
    kernels: dict[Kernel, DeviceKernel]
    code: dict[Kernel, str]


def emit_module(plan: Plan) -> Emitted:
    emitters = {
        step: [CudaEmitter(nest) for nest in step.nests] for step in plan.steps if isinstance(step, Kernel)
    }
    bodies = {e: _definition(e, alone=len(found) == 1) for found in emitters.values() for e in found}
    uses = Counter(bodies.values())
    names = {body: f"nest{number}" for number, body in enumerate(uses)}
    functions = {
        body: f"{'JG_DEVICE' if uses[body] == 1 else '__device__ __noinline__'} void {name}{body}"
        for body, name in names.items()
    }
    symbols: dict[str, str] = {}  # by a kernel's text, with a placeholder for its name
    kernels, code = {}, {}
    for kernel, found in emitters.items():
        text = _entry(found, [names[bodies[emitter]] for emitter in found])
        symbol = symbols.setdefault(text, f"kernel{len(symbols)}")
        storages = tuple(storage for emitter in found for storage in emitter.storages)
        parameters = b"".join(emitter.parameter_bytes() for emitter in found)
        threads, shared_bytes = (
            kernel.nests[0].mapping.threads,
            max(emitter.shared_bytes for emitter in found),
        )
        kernels[kernel] = DeviceKernel(symbol, storages, parameters, kernel.workers, threads, shared_bytes)
        code[kernel] = "\n".join(
            [*dict.fromkeys(functions[bodies[e]] for e in found), text.replace("@", symbol)]
        )
    entries = (text.replace("@", symbol) for text, symbol in symbols.items())
    return Emitted("\n".join([PRELUDE, *functions.values(), *entries]), kernels, code)


def _pointer_types(emitter: CudaEmitter) -> list[str]:
    writes = emitter.nest.writes
    return [f"{'' if s in writes else 'const '}{c_type(emitter.dtypes[s])}*" for s in emitter.storages]


def _definition(emitter: CudaEmitter, alone: bool) -> str:
    """A nest that shares its kernel may read what an earlier one wrote, so its pointers promise nothing."""
    pointers = [f"{kind}{' __restrict__' * alone} s{i}" for i, kind in enumerate(_pointer_types(emitter))]
    numbers = [f"{c_type(dtype)} p{slot}" for (dtype, _), slot in emitter.parameters.items()]
    return "\n".join([f"({', '.join(pointers + numbers)}) {{", *emitter.lines, "}\n"])


def _entry(emitters: list[CudaEmitter], names: list[str]) -> str:
    pointers, numbers, calls = [], [], []
    for n, (emitter, name) in enumerate(zip(emitters, names, strict=True)):
        ours = [(kind, f"s{n}_{i}") for i, kind in enumerate(_pointer_types(emitter))]
        given = [
            (f"alignas(8) {c_type(dtype)}", f"p{n}_{slot}") for (dtype, _), slot in emitter.parameters.items()
        ]
        pointers += ours
        numbers += given
        calls.append(f"  {name}({', '.join(f'a.{field}' for _, field in ours + given)});\n")
    fields = " ".join(f"{kind} {field};" for kind, field in pointers + numbers)
    head = (
        f'extern "C" __global__ void __launch_bounds__({emitters[0].nest.mapping.threads}) @(@_arguments a)'
    )
    return f"struct @_arguments {{ {fields} }};\n{head} {{\n" + "  __syncthreads();\n".join(calls) + "}\n"
