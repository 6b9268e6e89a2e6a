"""One workload of each family, from 10 elements to 10^8 or as far as a peer's memory and patience go."""

import functools
import math
from collections.abc import Callable

from bench.suites import gradients
from bench.workload import Workload

# A workload, its size for about `n` elements of work, and the largest power of ten to try.
_FAMILIES = [
    (gradients.rosenbrock, lambda n: (n,), 8),
    (gradients.logistic, lambda n: (max(n // 32, 5), min(n // 5, 32)), 8),
    (gradients.n_body, lambda n: (math.isqrt(n),), 8),
    (gradients.multilevel, lambda n: (n, min(n // 5, 1000)), 8),
    (gradients.ode_fit, lambda n: (max(n // 100, 1), min(n, 100)), 7),
    (gradients.mlp, lambda n: (math.isqrt(n),) * 3, 6),
]


def _at(base: Workload, size: Callable[[int], tuple[int, ...]], power: int) -> Workload:
    build = functools.partial(base.build)
    build.__name__ = f"{base.name}_1e{power}"
    return Workload(build, base.name, dict.fromkeys(("cpu", "cuda"), size(10**power)), base.scans)


_WORKLOADS = [_at(base, size, power) for base, size, largest in _FAMILIES for power in range(1, largest + 1)]
globals().update({workload.name: workload for workload in _WORKLOADS})
