"""The processor that code is generated for."""

from __future__ import annotations

from typing import NamedTuple

import llvmlite.binding as llvm
from numba.core import codegen, config

from jitgrad.ir.node import DType
from jitgrad.support.threads import once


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

    def lanes(self, dtype: DType) -> int:
        """How many elements one vector holds."""
        return self.vector_bytes // dtype.itemsize

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith(("x86", "i686"))

    @property
    def has_fma(self) -> bool:
        return self.has("fma") or not self.is_x86


@once
def host() -> Machine:
    """This processor as Numba sees it, so `NUMBA_CPU_NAME` and `NUMBA_CPU_FEATURES` apply."""
    cpu = llvm.get_host_cpu_name() if config.CPU_NAME is None else config.CPU_NAME
    features = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
    return Machine(llvm.get_process_triple(), cpu, features)
