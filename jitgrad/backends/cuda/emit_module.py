"""The CUDA C++ module of a plan: a device function for each distinct nest, and kernels that call them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from jitgrad.backends.cuda.emit import CudaEmitter
from jitgrad.backends.cuda.emit_operations import c_type
from jitgrad.backends.cuda.steps import DeviceKernel
from jitgrad.schedule.memory import Storage
from jitgrad.schedule.nest import Nest
from jitgrad.schedule.plan import Item, Kernel, Plan, Repeat

PRELUDE = '#include "barrier.cuh"\n#include "tables.cuh"\nextern __shared__ __align__(16) char shared[];\n'


class Emitted(NamedTuple):
    source: str
    kernels: dict[Kernel, DeviceKernel]
    code: dict[Kernel, str]


def emit_module(plan: Plan) -> Emitted:
    emitters: dict[Nest, CudaEmitter] = {}
    bodies: dict[Nest, str] = {}
    for kernel in plan.kernels:
        for nest in kernel.nests:
            emitters[nest] = CudaEmitter(nest, in_every_thread=kernel.private.issuperset(nest.writes))
            bodies[nest] = _definition(emitters[nest], alone=len(kernel.nests) == 1)
    uses = Counter(bodies.values())
    looped = {bodies[nest] for kernel in plan.kernels if kernel.loops for nest in kernel.nests}
    names = {body: f"nest{number}" for number, body in enumerate(uses)}
    functions = {}
    for body, name in names.items():
        qualifiers = "JG_DEVICE" if uses[body] == 1 or body in looped else "__device__ __noinline__"
        functions[body] = f"{qualifiers} void {name}{body}"
    symbols: dict[str, str] = {}  # by a kernel's text, with a placeholder for its name
    kernels, code = {}, {}
    for kernel in plan.kernels:
        writer = _KernelWriter(kernel, emitters, {nest: names[bodies[nest]] for nest in kernel.nests})
        symbol = symbols.setdefault(writer.text, f"kernel{len(symbols)}")
        kernels[kernel] = writer.launch(symbol)
        used = dict.fromkeys(functions[bodies[nest]] for nest in kernel.nests)
        code[kernel] = "\n".join([*used, writer.text.replace("@", symbol)])
    entries = (text.replace("@", symbol) for text, symbol in symbols.items())
    return Emitted("\n".join([PRELUDE, *functions.values(), *entries]), kernels, code)


def _pointer_types(emitter: CudaEmitter) -> list[str]:
    writes = emitter.nest.writes
    return [f"{'' if s in writes else 'const '}{c_type(emitter.dtypes[s])}*" for s in emitter.storages]


def _definition(emitter: CudaEmitter, alone: bool) -> str:
    """A nest that shares its kernel may read what an earlier one wrote, so its pointers promise nothing."""
    pointers = [f"{kind}{' __restrict__' * alone} s{i}" for i, kind in enumerate(_pointer_types(emitter))]
    numbers = [f"{c_type(dtype)} p{slot}" for (dtype, _), slot in emitter.parameters.items()]
    return "\n".join(
        [f"({', '.join(['int block', 'int blocks', *pointers, *numbers])}) {{", *emitter.lines, "}\n"]
    )


class _KernelWriter:
    """Writes `text`, a kernel that runs its nests in turn, with barriers where they share memory.

    A loop whose rows depend on each other is a persistent kernel: its blocks are all resident, take turns
    at being the workers of each nest, and meet at barriers across the grid.
    """

    def __init__(
        self, kernel: Kernel, emitters: Mapping[Nest, CudaEmitter], names: Mapping[Nest, str]
    ) -> None:
        self._kernel, self._emitters, self._names = kernel, emitters, names
        independent = any(isinstance(item, Repeat) and item.independent for item in kernel.items)
        self._persistent = kernel.loops and kernel.workers > 1 and not independent
        self._threads = kernel.nests[0].mapping.threads if any(nest.has_rows for nest in kernel.nests) else 1
        teams = any(nest.mapping.lanes > nest.mapping.vector for nest in kernel.nests)
        self._alone = self._threads == 1 or (independent and not teams)  # a thread needs only its own writes
        self._fields = [f"char* s{i};" for i in range(len(kernel.shared))] + [
            "unsigned* arrivals;"
        ] * self._persistent
        self._pointers = {storage: f"a.s{i}" for i, storage in enumerate(kernel.shared)}
        self._parameters = b""
        self._lines: list[str] = []
        self._read: set[Storage] = set()  # since the last barrier
        self._written: set[Storage] = set()
        for number, storage in enumerate(s for s in kernel.storages if s in kernel.private):
            self._pointers[storage] = f"own{number}"
            self._lines.append(f"  alignas(16) char own{number}[{storage.nbytes}];")
        self._run(kernel.items, "  ")
        head = f'extern "C" __global__ void __launch_bounds__({self._threads}) @(@_arguments a) {{'
        self.text = "\n".join(
            [f"struct @_arguments {{ {' '.join(self._fields)} }};", head, *self._lines, "}\n"]
        )

    def launch(self, symbol: str) -> DeviceKernel:
        kernel = self._kernel
        shared_bytes = max(self._emitters[nest].shared_bytes for nest in kernel.nests)
        return DeviceKernel(
            symbol,
            kernel.shared,
            self._parameters,
            kernel.workers,
            self._threads,
            shared_bytes,
            self._persistent,
        )

    def _run(self, items: Sequence[Item], indent: str) -> None:
        for item in items:
            if isinstance(item, Repeat):
                self._repeat(item, indent)
            elif isinstance(item, Nest):
                self._call(item, indent)

    def _repeat(self, repeat: Repeat, indent: str) -> None:
        self._run(repeat.entering, indent)
        self._barrier(indent, self._read or self._written)
        self._lines.append(f"{indent}while (*(const bool*){self._pointers[repeat.flag.storage]}) {{")
        self._access([repeat.flag.storage], [], indent + "  ")
        self._run(repeat.body, indent + "  ")
        self._barrier(indent + "  ", self._read or self._written)
        self._lines.append(f"{indent}}}")
        self._access([repeat.flag.storage], [], indent)
        self._run(repeat.leaving, indent)

    def _barrier(self, indent: str, needed: object) -> None:
        if needed:
            self._read, self._written = set(), set()
            if not self._alone:
                self._lines.append(
                    indent + ("jg::grid_barrier(a.arrivals);" if self._persistent else "__syncthreads();")
                )

    def _access(self, reads: Sequence[Storage], writes: Sequence[Storage], indent: str) -> None:
        changing = {storage for nest in self._kernel.nests for storage in nest.writes} - self._kernel.private
        read, written = changing.intersection(reads), changing.intersection(writes)
        self._barrier(indent, self._written & (read | written) or self._read & written)
        self._read |= read
        self._written |= written

    def _call(self, nest: Nest, indent: str) -> None:
        emitter = self._emitters[nest]
        self._access(nest.reads, nest.writes, indent)
        if emitter.shared_bytes:
            self._lines.append(
                f"{indent}__syncthreads();"
            )  # the last user of the tables may still be reading
        arguments = [
            f"({kind}){self._pointers[s]}"
            for kind, s in zip(_pointer_types(emitter), emitter.storages, strict=True)
        ]
        arguments += [self._parameter(c_type(dtype), data) for dtype, data in emitter.parameters]
        call = f"{self._names[nest]}({{}}, {', '.join(arguments)});"
        if self._kernel.private.issuperset(nest.writes):
            self._lines.append(indent + call.format("0, 1"))
        elif not self._persistent:
            self._lines.append(indent + call.format("blockIdx.x, gridDim.x" if nest.has_rows else "0, 1"))
        else:
            # Without partial results, the number of workers is free: the blocks themselves will do.
            workers = self._parameter("int", nest.mapping.workers.to_bytes(4, "little"))
            blocks = workers if nest.accumulates or not nest.has_rows else "gridDim.x"
            self._lines.append(
                f"{indent}for (int block = blockIdx.x; block < {blocks}; block += gridDim.x) {{"
            )
            self._lines.append(f"{indent}  " + call.format(f"block, {blocks}"))
            self._lines += [f"{indent}  __syncthreads();"] if emitter.shared_bytes else []
            self._lines.append(f"{indent}}}")

    def _parameter(self, kind: str, data: bytes) -> str:
        name = f"p{len(self._parameters) // 8}"
        self._fields.append(f"alignas(8) {kind} {name};")
        self._parameters += data.ljust(8, b"\0")
        return f"a.{name}"
