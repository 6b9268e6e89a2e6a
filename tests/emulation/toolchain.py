"""Compiles one CUDA module twice: with the real NVRTC, to check it, and with g++, to run it."""

import ctypes
import hashlib
import json
import re
import subprocess
import tempfile
from pathlib import Path

from cuda.bindings import nvrtc

from jitgrad.support.threads import once

HERE = Path(__file__).parent
COMMON_FLAGS = ["-std=c++17", "-shared", "-fPIC", "-pipe", "-fcf-protection=none", f"-I{HERE}"]
# Without optimisation and start-up files, a small module compiles in under a tenth of a second.
MODULE_FLAGS = [
    "-O0",
    "-w",
    "-fwrapv",
    "-fno-exceptions",
    "-fsanitize=alignment",
    "-nostdlib",
    "-Wl,-Bsymbolic",
]
DYNAMIC_SHARED = re.compile(r"extern\s+__shared__([^;]*\[\]);")


class CompileError(Exception):
    """NVRTC refused a module; the message is its log."""


def fingerprint():
    """Changes with anything that shapes an emulated module, so that no cache returns a stale one."""
    files = (HERE / name for name in ("cuda.h", "fibres.h", "ptx.h", "toolchain.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:16]


def nvrtc_version():
    return nvrtc.nvrtcVersion()[1:]


def known_architectures():
    return tuple(nvrtc.nvrtcGetSupportedArchs()[1])


def _gxx(*arguments):
    done = subprocess.run(["g++", *COMMON_FLAGS, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"NVRTC accepts this module, but the emulator does not:\n{done.stderr[:4000]}")


@once  # kernels link to the first copy that is loaded, so there must be no second
def _scheduler():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "fibres.so")
        _gxx("-O2", HERE / "fibres.cpp", "-o", path, "-Wl,--no-as-needed", "-lm")
        # PyDLL holds the GIL, which keeps a second thread out of the one scheduler.
        launch = ctypes.PyDLL(str(path), mode=ctypes.RTLD_GLOBAL).emulated_launch
    launch.argtypes = [ctypes.c_void_p] * 2 + [ctypes.c_uint] * 4 + [ctypes.c_void_p]
    launch.restype = ctypes.c_char_p
    return launch


def _fetch(program, get_size, get):
    text = bytes(get_size(program)[1])
    get(program, text)
    return text.rstrip(b"\0").decode()


def resources(source, headers, options):
    """For each kernel, what the real one would need of a GPU."""
    texts, names = [text.encode() for text in headers.values()], [name.encode() for name in headers]
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"module.cu", len(names), texts, names)
    try:
        flags = [option.encode() for option in (*options, "--ptxas-options=-v")]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
        log = _fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise CompileError(log)
        ptx = _fetch(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
    finally:
        nvrtc.nvrtcDestroyProgram(program)

    def number(pattern, text, default):
        found = re.search(pattern, text)
        return int(found[1]) if found else default

    kernels = {}
    for symbol, declaration in re.findall(r"\.entry (\w+)\(([^{]*)\{", ptx):
        usage = re.search(rf"entry function '{symbol}'(.*?Used [^\n]*)", log, re.DOTALL)[1]
        kernels[symbol] = {
            "registers": number(r"(\d+) registers", usage, 0),
            "spilled": number(r"(\d+) bytes spill stores", usage, 0),
            "static_shared": number(r"(\d+) bytes smem", usage, 0),
            "argument_bytes": number(r"_param_0\[(\d+)\]", declaration, 8),
            "max_threads": number(r"\.maxntid (\d+)", declaration, 1024),
        }
    return kernels


def build(source, headers, options):
    """The emulator's counterpart of a cubin: a line of JSON about the kernels, then a shared library."""
    kernels = resources(source, headers, options)
    entries = "".join(
        f'extern "C" void emulated_entry_{symbol}(void* packed) {{ emulated::call({symbol}, packed); }}\n'
        for symbol in kernels
    )
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        own = {"ptx.cuh": (HERE / "ptx.h").read_text(), "module.cpp": f"{source}\n{entries}"}
        for file, text in (headers | own).items():
            (folder / file).write_text(DYNAMIC_SHARED.sub(r'extern\1 __asm__("emulated_shared");', text))
        library = folder / "module.so"
        _gxx(*MODULE_FLAGS, "-include", HERE / "cuda.h", folder / "module.cpp", "-o", library, "-lgcc")
        return json.dumps(kernels).encode() + b"\n" + library.read_bytes()


class Library:
    """A loaded result of `build`."""

    def __init__(self, image):
        description, code = image.split(b"\n", 1)
        self.kernels = json.loads(description)
        self._launch = _scheduler()
        with tempfile.NamedTemporaryFile(suffix=".so") as file:
            file.write(code)
            file.flush()
            self._library = ctypes.PyDLL(file.name)
        self._library.emulated_static_shared.restype = ctypes.c_void_p

    def launch(self, symbol, packed, blocks, threads, shared_bytes, resident):
        """Runs a grid to its end, and gives what went wrong, if anything."""
        entry = getattr(self._library, f"emulated_entry_{symbol}")
        fault = self._launch(
            entry, packed, blocks, threads, shared_bytes, resident, self._library.emulated_static_shared()
        )
        return fault and fault.decode()
