"""The LLVM module of a whole plan: a function for each distinct nest, and one for each run of small nests."""

from __future__ import annotations

from typing import NamedTuple

from jitgrad.backends.cpu.builder import Module
from jitgrad.backends.cpu.emit import SIGNATURE, CpuEmitter
from jitgrad.backends.cpu.launch import NativeKernel
from jitgrad.backends.cpu.machine import Machine
from jitgrad.schedule.plan import Kernel, Plan


class Emitted(NamedTuple):
    source: str
    kernels: dict[Kernel, NativeKernel]
    code: dict[Kernel, str]


def emit_module(plan: Plan, machine: Machine) -> Emitted:
    module = Module(machine)
    symbols: dict[str, str] = {}  # by a function's text without its name
    kernels, code = {}, {}
    for number, kernel in enumerate(step for step in plan.steps if isinstance(step, Kernel)):
        emitters, names, texts = [], [], []
        for nest in kernel.nests:
            name = f"nest{len(symbols)}"
            emitters.append(CpuEmitter(nest, module, name))
            texts.append(str(emitters[-1].function))
            names.append(symbols.setdefault(texts[-1].replace(name, "", 1), name))
            if names[-1] != name:
                del module.functions[name]
        symbol = names[0] if len(names) == 1 else _run_in_turn(module, f"kernel{number}", names, emitters)
        storages = tuple(storage for emitter in emitters for storage in emitter.storages)
        parameters = b"".join(emitter.parameter_bytes() for emitter in emitters)
        local_bytes = max(emitter.local_bytes for emitter in emitters)
        kernels[kernel] = NativeKernel(symbol, storages, parameters, kernel.workers, local_bytes)
        code[kernel] = "\n".join(texts)
    return Emitted(str(module), kernels, code)


def _run_in_turn(module: Module, symbol: str, names: list[str], emitters: list[CpuEmitter]) -> str:
    f = module.function(symbol, SIGNATURE)
    storages, parameters, chunk, arena = f.args
    for name, emitter in zip(names, emitters, strict=True):
        f.call_void(name, storages, parameters, chunk, arena)
        storages = f.offset(storages, 8 * len(emitter.storages))
        parameters = f.offset(parameters, 8 * len(emitter.parameters))
    return symbol
