"""Arrays of other libraries, such as PyTorch's and JAX's, seen as NumPy or CuPy arrays without a copy."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitgrad.support.threads import imported
from jitgrad.tracer.kinds import is_cupy_array

_CUDA_MEMORY = (2, 13)  # DLPack's device types for a GPU's own memory and for managed memory


def is_foreign_array(value: Any) -> bool:
    return hasattr(type(value), "__dlpack__") and not (isinstance(value, np.ndarray) or is_cupy_array(value))


def shared_array(value: Any) -> Any:
    """An array on the memory of `value` if that is another library's array, and otherwise `value`."""
    if not is_foreign_array(value):
        return value
    if getattr(value, "requires_grad", False):
        raise TypeError(
            "this tensor requires a gradient, which PyTorch would not get. Pass it as an argument to "
            "jitgrad.to_torch(f), or use tensor.detach()"
        )
    if hasattr(value, "is_neg") and value.is_neg():  # PyTorch would export it with the wrong sign
        raise TypeError("this tensor is a lazily negated view. Pass tensor.resolve_neg()")
    if value.__dlpack_device__()[0] in _CUDA_MEMORY:
        return imported("jitgrad.backends.cuda.device").require_cupy().from_dlpack(value)
    return np.from_dlpack(value)
