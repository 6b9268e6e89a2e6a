"""From LLVM IR to machine code in this process."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import itertools
import marshal
import os
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm
from llvmlite.binding import ffi
from numba.core import codegen
from numba.core.compiler_lock import global_compiler_lock

from jitgrad.backends.cpu import float16
from jitgrad.backends.cpu.machine import Machine, host
from jitgrad.backends.cpu.partition import partition
from jitgrad.backends.disk_cache import cached
from jitgrad.support.cores import thread_count
from jitgrad.support.threads import exclusive, hold_across_fork, once, side_by_side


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
# For the code around kernels, which is compiled during a user's first call and has no hot loop.
PLUMBING = Effort((), level=0)

# The large code model, a JIT's default, spends an instruction on the address of each constant.
_CODE_MODEL = {"codemodel": "jitdefault"} if os.name == "nt" else {"reloc": "pic", "codemodel": "small"}

# A module takes two of the 65,530 memory mappings that Linux allows a process, and LLVM aborts without one.
_UNUSED_KEPT = 16
_MOST_THREADS = 8

hold_across_fork(global_compiler_lock)  # the user's own Numba code shares LLVM with ours


@functools.cache
def _target_machine(machine: Machine, level: int, thread: int = 0) -> Any:
    """Threads that compile at once must not share one."""
    codegen.initialize_llvm()
    if machine.triple != host().triple:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(machine.triple)
    return target.create_target_machine(cpu=machine.cpu, features=machine.features, opt=level, **_CODE_MODEL)


@contextmanager
def _optimised(source: str, machine: Machine, effort: Effort, thread: int = 0) -> Iterator[tuple[Any, Any]]:
    target = _target_machine(machine, effort.level, thread)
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
            manager.run(module, builder)
        yield module, target


@exclusive
def assembly(source: str, machine: Machine | None = None) -> str:
    """The instructions that a module of kernels compiles to, for any processor."""
    with _optimised(source, machine or host(), KERNEL) as (module, target):
        return str(target.emit_assembly(module))


def _emit_unlocked(module: Any, target: Any) -> bytes:
    """`target.emit_object`, without llvmlite's lock on all of LLVM, which separate contexts do not need."""
    with ffi.OutputString() as error:
        if not (buffer := ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn(target, module, 1, error)):
            raise RuntimeError(str(error))
    try:
        return ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
    finally:
        ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)


def _object_code(source: str, machine: Machine, effort: Effort) -> bytes:
    """The object files of the module's parts, each compiled on a thread of its own."""

    def compile_part(thread: int, part: str) -> bytes:
        with _optimised(part, machine, effort, thread) as (module, target):
            return _emit_unlocked(module, target)

    parts = partition(source, min(thread_count(), _MOST_THREADS))
    return marshal.dumps(side_by_side([functools.partial(compile_part, *x) for x in enumerate(parts)]))


@once
def _linker() -> Any:
    """ORC, unlike Numba's MCJIT engine, gives each module its own symbols and links the small code model."""
    return llvm.create_lljit_compiler(_target_machine(host(), PLUMBING.level), use_jit_link=os.name != "nt")


class Library:
    """A loaded module. It is in use while one of its `users` lives."""

    _numbers = itertools.count()

    def __init__(self, code: bytes, imports: Mapping[str, int]) -> None:
        builder = llvm.JITLibraryBuilder().add_current_process()
        for part in marshal.loads(code):
            builder.add_object_img(part)
        for symbol, address in imports.items():
            builder.import_symbol(symbol, address)
        self._name = f"module{next(self._numbers)}"  # ORC refuses a name twice, even after a failure
        self._loaded = builder.link(_linker(), self._name)
        self._symbols: dict[str, llvm.ResourceTracker] = {}
        self.users: list[weakref.ref[object]] = []

    def address(self, symbol: str) -> int:
        return int((self._symbols.get(symbol) or self._look_up(symbol))[symbol])

    @exclusive
    def _look_up(self, symbol: str) -> llvm.ResourceTracker:
        if symbol not in self._symbols:
            self._symbols[symbol] = _linker().lookup(self._name, symbol)
        return self._symbols[symbol]

    def unload(self) -> None:
        for tracker in (*self._symbols.values(), self._loaded):
            tracker.close()


_libraries: dict[str, Library] = {}  # the most recently wanted last


def _unload_unused() -> None:
    """This is no finaliser, which could run inside LLVM, across a `fork`, or swallow a Ctrl-C."""
    unused = [name for name, x in _libraries.items() if all(user() is None for user in x.users)]
    for name in unused[:-_UNUSED_KEPT]:
        _libraries.pop(name).unload()


@exclusive
def load_library(
    source: str,
    machine: Machine | None = None,
    effort: Effort = KERNEL,
    imports: Mapping[str, int] = {},
    user: object = Library,
) -> Library:
    """Compile a module, unless this process or the disk cache has it. `machine` must run on the host.

    Its addresses are valid while `user` lives, and by default for good.
    """
    machine = machine or host()
    if "half" in source:
        source += "\n" + float16.conversions()
    key = repr(("parts", llvmlite.__version__, llvm.llvm_version_info, machine, effort, _CODE_MODEL)) + source
    name = hashlib.sha256(key.encode()).hexdigest()
    if (library := _libraries.pop(name, None)) is None:
        _unload_unused()
        library = Library(cached(name, lambda: _object_code(source, machine, effort)), imports)
    others = (x for x in library.users if x() is not None and x() is not user)
    library.users, _libraries[name] = [weakref.ref(user), *others], library
    return library
