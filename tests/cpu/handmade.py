"""Plans and kernels written by hand, to test the CPU back end without the scheduler."""

import struct

import numpy as np

from jitgrad.backends.cpu.builder import Module
from jitgrad.backends.cpu.launch import NativeKernel, load
from jitgrad.backends.cpu.llvm_types import F64, I64, POINTER
from jitgrad.ir.library import Invocation, Routine
from jitgrad.schedule.memory import allocate
from jitgrad.schedule.plan import Kernel, LibraryCall, Plan

SIGNATURE = [POINTER, POINTER, I64, POINTER]


def storage_address(f, number):
    return f.load(f.offset(f.args[0], number, POINTER), POINTER)


def scaling_source(factor):
    """Multiplies each chunk by `factor`, by way of the thread's own memory."""
    module = Module()
    f = module.function("scale", SIGNATURE)
    source, target = storage_address(f, 0), storage_address(f, 1)
    _, parameters, chunk, local = f.args
    length = f.load(parameters, I64)
    with f.range(0, length) as i:
        f.store(f.offset(local, i, F64), f.load(f.offset(source, chunk * length + i, F64), F64) * factor)
    with f.range(0, length) as i:
        f.store(f.offset(target, chunk * length + i, F64), f.load(f.offset(local, i, F64), F64))
    return str(module)


def scale(source, target, chunks=1):
    length = target.storage.nbytes // 8 // chunks
    return NativeKernel(
        "scale", (source.storage, target.storage), struct.pack("q", length), chunks, 8 * length
    )


def library_call(run, operands, results, name="test", **options):
    signature = tuple((x.shape, x.dtype) for x in results)
    invocation = Invocation(Routine(name, run), tuple(options.items()), signature)
    return LibraryCall(invocation, tuple(operands), tuple(results))


def copy(source, target):
    return library_call(lambda xp, out, x: np.copyto(out[0], x), [source], [target])


def program(inputs, outputs, steps, *, scratch=(), constants=None, status=None, source=None):
    offsets, end = {}, 0
    for array in scratch:
        offsets[array.storage], end = end, end + -(-array.storage.nbytes // 256) * 256
    planned = [Kernel([]) if isinstance(step, NativeKernel) else step for step in steps]
    kernels = {key: step for key, step in zip(planned, steps, strict=True) if key is not step}
    plan = Plan(tuple(inputs), tuple(outputs), status, constants or {}, offsets, end, planned)
    return load(plan, source or scaling_source(2.0), kernels)


def scaling_twice(size, chunks=1, factor=2.0):
    x, between, y = (allocate((size,), F64) for _ in range(3))
    steps = [scale(x, between, chunks), scale(between, y, chunks)]
    return program([x], [y], steps, scratch=[between], source=scaling_source(factor))
