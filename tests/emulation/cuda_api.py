"""The stand-in's `cupy.cuda`: memory, devices, streams, NVRTC and the driver."""

import ctypes
import mmap
import weakref
from types import SimpleNamespace
from typing import ClassVar

from . import libraries, toolchain
from .streams import CUDARuntimeError, Stream, current, enqueue, get_current_stream, refuse_in_capture, wait

GARBAGE = 0xFB  # huge as a float, negative as an integer
DEVICES = 2
ATTRIBUTES = {
    "MultiProcessorCount": 2,
    "MaxThreadsPerMultiProcessor": 2048,
    "MaxRegistersPerMultiprocessor": 65536,
    "MaxSharedMemoryPerMultiprocessor": 233472,
    "MaxSharedMemoryPerBlock": 49152,
    "MaxSharedMemoryPerBlockOptin": 232448,
    "L2CacheSize": 52428800,
    "SingleToDoublePrecisionPerfRatio": 2,
}
CARDS = {}  # for a GPU that is not such a small H100: its number, and the attributes in which it differs

_protect = ctypes.CDLL(None).mprotect
_protect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


class CUDADriverError(RuntimeError):
    pass


class NVRTCError(RuntimeError):
    pass


class Device:
    cublas_handle, cusolver_handle = libraries.CUBLAS_HANDLE, libraries.CUSOLVER_HANDLE

    def __init__(self, device=None):
        self.id = current.device if device is None else int(device)

    @property
    def attributes(self):
        return ATTRIBUTES | CARDS.get(self.id, {})

    @property
    def compute_capability(self):
        return self.attributes.get("capability", "90")

    @property
    def pci_bus_id(self):
        return f"0000:{self.id:02x}:00.0"

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    def __hash__(self):
        return self.id

    def __enter__(self):
        current.devices.append(current.device)
        current.device = self.id
        return self

    def __exit__(self, *error):
        current.device = current.devices.pop()

    def synchronize(self):
        pass


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id=-1):
        self.ptr, self.size, self.owner = ptr, size, owner
        self.device_id = current.device if device_id < 0 else device_id


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr, self.device_id = mem, mem.ptr + offset, mem.device_id


def alloc(size):
    """Garbage between two forbidden pages, as near the second as 16-byte alignment allows."""
    if not size:
        return MemoryPointer(UnownedMemory(0, 0, None), 0)
    page = mmap.PAGESIZE
    usable = size + -size % page
    block = mmap.mmap(-1, usable + 2 * page, mmap.MAP_PRIVATE)
    start = ctypes.addressof(ctypes.c_char.from_buffer(block)) + page
    ctypes.memset(start, GARBAGE, 0 if current.is_dry else usable)
    if (graph := get_current_stream().capture) is not None:
        graph.allocated.append(weakref.ref(block))
    for guard in (start - page, start + usable):
        _protect(guard, page, 0)
    return MemoryPointer(UnownedMemory(start + (usable - size) // 16 * 16, size, block), 0)


class Function:
    loaded: ClassVar = weakref.WeakValueDictionary()

    def __init__(self, module, symbol):
        self.module, self.symbol, self.ptr = module, symbol, id(self)
        self.loaded[self.ptr] = self
        self.needs = module.library.kernels[symbol]
        self.needs.setdefault(
            "dynamic_shared", ATTRIBUTES["MaxSharedMemoryPerBlock"] - self.needs["static_shared"]
        )


class Module:
    def load(self, image):
        refuse_in_capture("loading a module")
        self.library, self.device = toolchain.Library(image), current.device

    def get_function(self, name):
        return Function(self, name)


def _launch(
    handle, blocks, grid_y, grid_z, threads, block_y, block_z, shared_bytes, stream, table, extra, resident=1
):
    function = Function.loaded[handle]
    needs = function.needs
    assert (grid_y, grid_z, block_y, block_z, extra) == (1, 1, 1, 1, 0), "only .x is emulated"

    def report(fault):
        if fault:
            raise CUDADriverError(f"{function.symbol}: {fault}")

    if function.module.device != current.device:
        report("the function belongs to another device")
    if not 0 < blocks < 2**31 or not 0 < threads <= needs["max_threads"]:
        report(f"cannot launch {blocks} blocks of {threads} threads")
    if shared_bytes > needs["dynamic_shared"]:
        report(f"{shared_bytes} bytes of dynamic shared memory are more than it is allowed")
    if -(-needs["registers"] // 8) * 8 * -(-threads // 128) * 128 > 65536:
        report(f"{threads} threads of {needs['registers']} registers do not fit in a multiprocessor")
    packed = ctypes.string_at(ctypes.c_void_p.from_address(table).value, needs["argument_bytes"])

    def run():
        current.tally.kernels.append(needs)
        if not current.is_dry:
            report(
                function.module.library.launch(
                    function.symbol, packed, blocks, threads, shared_bytes, resident
                )
            )

    enqueue(stream, run)


def _launch_cooperatively(handle, blocks, *rest):
    assert 0 < blocks <= ATTRIBUTES["MultiProcessorCount"], "more blocks than are resident"
    _launch(handle, blocks, *rest, 0, blocks)


def _copy(target, source, size, kind, stream):
    if kind == runtime.memcpyHostToDevice:  # pageable memory is read before the call returns
        refuse_in_capture("a copy from pageable memory")
        source = ctypes.string_at(source, size)
    enqueue(stream, lambda: ctypes.memmove(target, source, size))


def _set_attribute(handle, attribute, value):
    needs = Function.loaded[handle].needs
    if value + needs["static_shared"] > ATTRIBUTES["MaxSharedMemoryPerBlockOptin"]:
        raise CUDADriverError("more shared memory than the device has")
    needs[attribute] = value


def _create_program(source, name, texts, names):
    headers = {name.decode(): text.decode() for name, text in zip(names, texts, strict=True)}
    return SimpleNamespace(source=source, headers=headers, log="")


def _compile_program(program, options):
    try:
        program.image = toolchain.build(program.source, program.headers, options)
    except toolchain.CompileError as error:
        program.log = str(error)
        raise NVRTCError("NVRTC_ERROR_COMPILATION") from None


runtime = SimpleNamespace(
    CUDARuntimeError=CUDARuntimeError,
    memcpyHostToDevice=1,
    memcpyDeviceToHost=2,
    memcpyDeviceToDevice=3,
    getDeviceCount=lambda: DEVICES,
    getDevice=lambda: current.device,
    setDevice=lambda device: setattr(current, "device", device),
    memcpyAsync=_copy,
    memsetAsync=lambda target, value, size, stream: enqueue(
        stream, lambda: ctypes.memset(target, value, size)
    ),
    streamSynchronize=wait,
    streamIsCapturing=lambda stream: get_current_stream().capture is not None,
    streamQuery=lambda stream: 600 if current.queue else 0,
    deviceSynchronize=lambda: None,
)
driver = SimpleNamespace(
    CUDADriverError=CUDADriverError,
    CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES="static_shared",
    CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES="dynamic_shared",
    CU_FUNC_ATTRIBUTE_NUM_REGS="registers",
    funcGetAttribute=lambda attribute, handle: Function.loaded[handle].needs[attribute],
    funcSetAttribute=_set_attribute,
    launchKernel=_launch,
    launchCooperativeKernel=_launch_cooperatively,
    occupancyMaxActiveBlocksPerMultiprocessor=lambda handle, threads, shared_bytes: 1,
)
nvrtc = SimpleNamespace(
    NVRTCError=NVRTCError,
    getVersion=toolchain.nvrtc_version,
    getSupportedArchs=toolchain.known_architectures,
    createProgram=_create_program,
    compileProgram=_compile_program,
    getProgramLog=lambda program: program.log,
    getCUBIN=lambda program: program.image,
    destroyProgram=lambda program: None,
)
NAMES = {
    "Device": Device,
    "MemoryPointer": MemoryPointer,
    "Module": Module,
    "Stream": Stream,
    "UnownedMemory": UnownedMemory,
    "alloc": alloc,
    "alloc_pinned_memory": alloc,
    "cusolver": libraries.cusolver,
    "driver": driver,
    "get_current_stream": get_current_stream,
    "is_available": lambda: True,
    "nvrtc": nvrtc,
    "runtime": runtime,
}
