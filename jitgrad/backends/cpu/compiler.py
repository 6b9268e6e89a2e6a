"""From LLVM IR to object code."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import marshal
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm
from llvmlite.binding import ffi
from numba.core import codegen
from numba.core.compiler_lock import global_compiler_lock

from jitgrad.backends.cpu.batches import Batch, compiling_threads
from jitgrad.backends.cpu.machine import Machine, host
from jitgrad.backends.cpu.partition import partition
from jitgrad.support.threads import exclusive, hold_across_fork


class Effort(NamedTuple):
    """How hard LLVM works: its passes, by their names in llvmlite, and its code generator's level."""

    passes: tuple[str, ...]
    level: int


# The code generator itself merges common subexpressions and hoists invariant arithmetic. LLVM's -O1
# pipeline makes kernels no faster than this one does, and takes half as long again.
KERNEL = Effort(
    (
        "always_inliner",
        "sroa",
        "simplify_cfg",
        "instruction_combine",
        "sroa",  # again, for arrays whose indices have just folded to constants
        "loop_rotate",
        "simplify_cfg",
        "global_dead_code_eliminate",
    ),
    level=2,
)
# A third of that time: for the code around kernels, which has no hot loop, and for their first tier.
QUICK = Effort((), level=0)

# The large code model, a JIT's default, spends an instruction on the address of each constant.
_CODE_MODEL = {"codemodel": "jitdefault"} if os.name == "nt" else {"reloc": "pic", "codemodel": "small"}

hold_across_fork(global_compiler_lock)  # the user's own Numba code shares LLVM with ours


class _Unlocked:
    """llvmlite's functions without its lock on all of LLVM, which separate contexts do not need."""

    def __getattr__(self, name: str) -> Any:
        return getattr(ffi.lib, name)._cfn


_unlocked = _Unlocked()


def target_machine(machine: Machine, level: int) -> Any:
    codegen.initialize_llvm()
    if machine.triple != host().triple:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(machine.triple)
    return target.create_target_machine(cpu=machine.cpu, features=machine.features, opt=level, **_CODE_MODEL)


@functools.cache
def _idle_targets(machine: Machine, level: int) -> list[tuple[Any, str]]:
    """Threads that compile at once must not share one. Each comes with the lines that name it in a module."""
    return []


@contextmanager
def _optimised(source: str, machine: Machine, effort: Effort) -> Iterator[tuple[Any, Any]]:
    idle = _idle_targets(machine, effort.level)
    try:
        target, head = idle.pop()
    except IndexError:
        target = target_machine(machine, effort.level)
        head = f'target triple = "{target.triple}" target datalayout = "{target.target_data}" '
    with llvm.create_context() as context, llvm.parse_assembly(head + source, context) as module:
        module.verify()
        if effort.passes:
            _run_passes(module, target, effort)
        yield module, target
    idle.append((target, head))


def _run_passes(module: Any, target: Any, effort: Effort) -> None:
    with (
        llvm.create_pipeline_tuning_options(speed_level=effort.level) as options,
        llvm.create_pass_builder(target, options) as builder,
        llvm.create_new_module_pass_manager() as manager,
    ):
        for name in effort.passes:
            getattr(manager, f"add_{name}_pass")()
        _unlocked.LLVMPY_RunNewModulePassManager(manager, module, builder)


@exclusive
def assembly(source: str, machine: Machine | None = None) -> str:
    """The instructions that a module of kernels compiles to, for any processor."""
    with _optimised(source, machine or host(), KERNEL) as (module, target):
        return str(target.emit_assembly(module))


def _emit(module: Any, target: Any) -> bytes:
    with ffi.OutputString() as error:
        if not (buffer := _unlocked.LLVMPY_TargetMachineEmitToMemory(target, module, 1, error)):
            raise RuntimeError(str(error))
    try:
        return ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
    finally:
        ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)


def name_of(source: str, machine: Machine, effort: Effort) -> str:
    """A digest of all that the object code depends on."""
    key = repr(("parts", llvmlite.__version__, llvm.llvm_version_info, machine, effort, _CODE_MODEL))
    return hashlib.sha256((key + source).encode()).hexdigest()


def object_file(source: str, machine: Machine, effort: Effort) -> bytes:
    with _optimised(source, machine, effort) as (module, target):
        return _emit(module, target)


def object_code(source: str, machine: Machine, effort: Effort) -> bytes:
    """The object files of the module's parts, each compiled on a thread of its own."""
    parts = partition(source, compiling_threads())
    batch = Batch(len(parts))
    for part in parts:
        batch.add(functools.partial(object_file, part, machine, effort))
    return marshal.dumps(batch.results())
