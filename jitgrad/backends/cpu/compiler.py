"""From LLVM IR to object code."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import marshal
import os
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm
from llvmlite.binding import ffi
from numba.core import codegen
from numba.core.compiler_lock import global_compiler_lock

from jitgrad.backends.cpu.machine import Machine, host
from jitgrad.backends.cpu.partition import partition
from jitgrad.support.cores import thread_count
from jitgrad.support.threads import exclusive, hold_across_fork, side_by_side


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

_MOST_THREADS = 8

hold_across_fork(global_compiler_lock)  # the user's own Numba code shares LLVM with ours


class _Unlocked:
    """llvmlite's functions without its lock on all of LLVM, which separate contexts do not need."""

    def __getattr__(self, name: str) -> Any:
        return getattr(ffi.lib, name)._cfn


_unlocked = _Unlocked()


@functools.cache
def target_machine(machine: Machine, level: int, thread: Hashable = None) -> Any:
    """Threads that compile at once must not share one."""
    codegen.initialize_llvm()
    if machine.triple != host().triple:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(machine.triple)
    return target.create_target_machine(cpu=machine.cpu, features=machine.features, opt=level, **_CODE_MODEL)


@contextmanager
def _optimised(
    source: str, machine: Machine, effort: Effort, thread: Hashable = None
) -> Iterator[tuple[Any, Any]]:
    target = target_machine(machine, effort.level, thread)
    with llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
        module.triple, module.data_layout = target.triple, str(target.target_data)
        module.verify()
        with (
            llvm.create_pipeline_tuning_options(speed_level=effort.level) as options,
            llvm.create_pass_builder(target, options) as builder,
            llvm.create_new_module_pass_manager() as manager,
        ):
            for name in effort.passes:
                getattr(manager, f"add_{name}_pass")()
            _unlocked.LLVMPY_RunNewModulePassManager(manager, module, builder)
        yield module, target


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


def object_code(source: str, machine: Machine, effort: Effort, in_background: bool = False) -> bytes:
    """The object files of the module's parts, each compiled on a thread of its own.

    One call may run `in_background`, beside one that does not.
    """

    def compile_part(thread: int, part: str) -> bytes:
        with _optimised(part, machine, effort, (thread, in_background)) as (module, target):
            return _emit(module, target)

    parts = partition(source, min(thread_count(), _MOST_THREADS))
    return marshal.dumps(side_by_side([functools.partial(compile_part, *x) for x in enumerate(parts)]))
