"""From CUDA C++ to functions that a GPU can launch."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jitgrad.backends.cuda.device import limits, require_cupy
from jitgrad.backends.disk_cache import cached

# NVRTC is called directly because CuPy's own route to it appends -ftz=true, which flushes denormals.
OPTIONS = ("--std=c++17", "--ftz=false", "--prec-div=true", "--prec-sqrt=true", "--fmad=true")


@functools.cache
def headers() -> dict[str, str]:
    """The text of each file of kernels/, which is inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parents[2]
    folder = package / "kernels" if (package / "kernels").is_dir() else package.parent / "kernels"
    return {path.name: path.read_text(encoding="utf-8") for path in sorted(folder.glob("*.cuh"))}


def architecture(card: int, known: Sequence[int]) -> str:
    """What to compile for. A card that NVRTC does not know gets PTX, which its driver translates."""
    if card < min(known):
        raise RuntimeError(
            f"this version of CUDA cannot compile for a GPU of compute capability {card / 10}. "
            "Install jitgrad with its `cuda12` extra instead"
        )
    return f"sm_{card}" if card in known else f"compute_{max(x for x in known if x < card)}"


def _compile(nvrtc: Any, source: str, options: tuple[str, ...]) -> bytes:
    names, texts = [name.encode() for name in headers()], [text.encode() for text in headers().values()]
    program = nvrtc.createProgram(source, "jitgrad.cu", texts, names)
    try:
        nvrtc.compileProgram(program, options)
        return nvrtc.getCUBIN(program) if "=sm_" in options[-1] else nvrtc.getPTX(program)
    except nvrtc.NVRTCError as error:
        raise RuntimeError(f"NVRTC could not compile a kernel:\n{nvrtc.getProgramLog(program)}") from error
    finally:
        nvrtc.destroyProgram(program)


@functools.lru_cache(maxsize=1024)
def _module(source: str, device: int) -> Any:
    cupy = require_cupy()
    nvrtc = cupy.cuda.nvrtc
    card = int(cupy.cuda.Device(device).compute_capability)
    options = (*OPTIONS, f"--gpu-architecture={architecture(card, nvrtc.getSupportedArchs())}")
    key = repr(("cuda", cupy.__version__, nvrtc.getVersion(), options, headers(), source))
    module = cupy.cuda.Module()
    module.load(cached(key, lambda: _compile(nvrtc, source, options)))
    return module


def function(source: str, symbol: str, dynamic_shared: bool = False) -> Any:
    """A kernel of `source` on the current GPU. Its `ptr` stays valid for as long as it is referenced."""
    cuda = require_cupy().cuda
    driver = cuda.driver
    found = _module(source, cuda.runtime.getDevice()).get_function(symbol)
    if dynamic_shared:
        # Programs of different sizes share one function, so it is allowed all that any of them could ask.
        static = driver.funcGetAttribute(driver.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, found.ptr)
        allowed = limits().shared_per_block - static
        driver.funcSetAttribute(found.ptr, driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, allowed)
    return found
