"""Finding CuPy and a GPU, and what that GPU offers."""

from __future__ import annotations

import functools
import re
from typing import Any, NamedTuple

OLDEST_CUPY = (14, 3)  # earlier ones lack some special functions, and mishandle FFTs across streams
OLDEST_CARD = 70  # whose warps can match their lanes' values, as scatters do


class Limits(NamedTuple):
    """The resources of one GPU. Sizes are in bytes."""

    multiprocessors: int
    shared_per_block: int  # static and dynamic together
    l2_cache: int
    has_float64_tensor_cores: bool  # that are as fast as its float32 arithmetic
    has_slow_float64: bool  # as on cards for graphics and inference, where it takes 32 or 64 times as long


@functools.cache
def _release(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def require_cupy() -> Any:
    """The `cupy` module, once it is known to see a GPU."""
    try:
        import cupy
    except ImportError as error:
        raise RuntimeError(
            f"running on CUDA needs a GPU and CuPy, which could not be imported ({error}). Install jitgrad "
            "with its `cuda12` or `cuda13` extra, to match your driver, or leave out device='cuda'"
        ) from error
    if _release(cupy.__version__) < OLDEST_CUPY:
        raise RuntimeError(
            f"running on CUDA needs CuPy {'.'.join(map(str, OLDEST_CUPY))} or newer, not {cupy.__version__}. "
            "Install jitgrad with its `cuda12` or `cuda13` extra"
        )
    try:
        cupy.cuda.runtime.getDeviceCount()  # raises where there is no device
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise RuntimeError(
            f"CUDA found no usable GPU ({error}). Check `nvidia-smi` and CUDA_VISIBLE_DEVICES, "
            "or leave out device='cuda'"
        ) from error
    return cupy


def limits(device: int | None = None) -> Limits:
    """The limits of GPU number `device`, by default the current one."""
    return _limits(require_cupy().cuda.Device(device).id)


@functools.cache
def _limits(device: int) -> Limits:
    gpu = require_cupy().cuda.Device(device)
    attributes, capability = gpu.attributes, int(gpu.compute_capability)
    if capability < OLDEST_CARD:
        raise RuntimeError(
            f"GPU {device} has compute capability {capability / 10}, and jitgrad needs {OLDEST_CARD / 10} "
            "or more: a V100, a T4, an RTX card or a later one. Use NumPy arrays to run on the CPU"
        )
    float64_cost = attributes["SingleToDoublePrecisionPerfRatio"]
    return Limits(
        attributes["MultiProcessorCount"],
        attributes["MaxSharedMemoryPerBlockOptin"],
        attributes["L2CacheSize"],
        capability == 90 and float64_cost <= 2,
        float64_cost > 8,
    )
