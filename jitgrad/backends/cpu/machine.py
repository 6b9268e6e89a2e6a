"""The processor that code is generated for."""

from __future__ import annotations

import functools
from typing import NamedTuple

import llvmlite.binding as llvm


class Machine(NamedTuple):
    """A target in LLVM's terms. `features` reads like "+avx2,+fma,-avx512f"."""

    triple: str
    cpu: str
    features: str

    def has(self, feature: str) -> bool:
        return f"+{feature}," in f"{self.features},"

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512f") else 32 if self.has("avx2") else 16

    @property
    def has_fma(self) -> bool:
        return self.has("fma") or not self.triple.startswith(("x86", "i686"))


@functools.cache
def host() -> Machine:
    return Machine(
        llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    )
