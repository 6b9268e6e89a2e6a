"""Finding CuPy and a GPU, and what that GPU offers."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple


class Limits(NamedTuple):
    """The resources of one GPU. Sizes are in bytes."""

    multiprocessors: int
    shared_per_block: int  # static and dynamic together
    l2_cache: int
    has_float64_tensor_cores: bool  # that are as fast as its float32 arithmetic


def require_cupy() -> Any:
    """The `cupy` module, once it is known to see a GPU."""
    try:
        import cupy
    except ImportError as error:
        raise RuntimeError(
            f"running on CUDA needs a GPU and CuPy, which could not be imported ({error}). Install jitgrad "
            "with its `cuda12` or `cuda13` extra, to match your driver, or leave out device='cuda'"
        ) from error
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
    attributes = gpu.attributes
    return Limits(
        attributes["MultiProcessorCount"],
        attributes["MaxSharedMemoryPerBlockOptin"],
        attributes["L2CacheSize"],
        gpu.compute_capability == "90" and attributes["SingleToDoublePrecisionPerfRatio"] <= 2,
    )
