"""CuPy's functions, each traced as the one that stands at the same place in NumPy or SciPy."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jitgrad.support.threads import imported
from jitgrad.tracer import devices
from jitgrad.tracer.containers import nested_leaves
from jitgrad.tracer.convert import asarray, is_traced, tracers_in
from jitgrad.tracer.kinds import is_cupy_array
from jitgrad.tracer.registry import PLUG_IN_CALLS
from jitgrad.tracer.trace import callee

# Not `cupy.random`, whose streams are its own.
_OF_NUMPY = ("", ".linalg", ".fft", ".polynomial.polynomial", ".polynomial.polyutils", ".lib.stride_tricks")
_OF_SCIPY = (
    "special",
    "linalg",
    "fft",
    "signal",
    "signal.windows",
    "ndimage",
    "interpolate",
    "stats",
    "spatial.distance",
)
_MIRRORS = {f"cupy{part}": f"numpy{part}" for part in _OF_NUMPY} | {
    f"cupyx.scipy.{part}": f"scipy.{part}" for part in _OF_SCIPY
}
_NOT_ALIKE = {
    "load",
    "save",
    "savez",
    "savez_compressed",
    "savetxt",
    "loadtxt",
    "fromfile",
    "genfromtxt",
    "ndarray",
}


@functools.lru_cache(maxsize=1)
def _places(sizes: tuple[int, ...]) -> dict[int, tuple[object, str, str]]:
    """Each of CuPy's functions, with the module and name of its counterpart. `sizes` date the table."""
    return {
        id(function): (function, host, name)
        for mirror, host in reversed(_MIRRORS.items())
        if mirror in sys.modules
        for name, function in list(vars(sys.modules[mirror]).items())
        if callable(function) and not name.startswith("_") and name not in _NOT_ALIKE
    }


def counterpart(function: Any) -> Callable[..., Any] | None:
    cupy = sys.modules["cupy"]
    if isinstance(owner := getattr(function, "__self__", None), cupy.ufunc):
        return getattr(counterpart(owner), function.__name__, None)
    sizes = tuple(len(vars(sys.modules[x])) if x in sys.modules else 0 for x in _MIRRORS)
    if (place := _places(sizes).get(id(function))) is None:
        return None
    found = getattr(imported(place[1]), place[2], None)
    return None if found is function else found


def _array_module(*arrays: object) -> Any:
    has_gpu = any(map(is_cupy_array, nested_leaves(arrays))) or any(
        map(devices.is_on_gpu, tracers_in(arrays))
    )
    return sys.modules["cupy"] if has_gpu else np


def _answer(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if (cupy := sys.modules.get("cupy")) is None:
        return NotImplemented
    if function is vars(cupy).get("get_array_module"):
        return _array_module(*args)
    if function is vars(cupy).get("asnumpy") and is_traced(args):
        return devices.moved(asarray(args[0]), to_gpu=False)
    if (found := counterpart(function)) is None:
        return NotImplemented
    return devices.as_cupys(callee(found)(*args, **kwargs), args)


PLUG_IN_CALLS.append(_answer)
