"""The functions of `scipy.special` for complex arguments."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from jitgrad.ir.special.holomorphic import FUNCTIONS, spherical_slope
from jitgrad.libraries.numpy.common import apply
from jitgrad.libraries.scipy.common import held, only_doubles, refuse_unless, without_gradient
from jitgrad.tracer import asarray, implements


def _holomorphic(name: str) -> Callable[..., Any]:
    def traced(*operands: Any) -> Any:
        *parameters, z = operands
        return apply(
            FUNCTIONS[name],
            *(without_gradient(x, "order or parameters") for x in parameters),
            z,
        )

    return traced


def _scaled(name: str, part: Callable[[Any], Any]) -> Callable[..., Any]:
    """A Bessel function times `exp(-abs(part(z)))`. The last factor is one, with the slopes of that scale."""

    def traced(order: Any, z: Any) -> Any:
        exponent = abs(part(z))
        return _holomorphic(name)(order, z) * np.exp(held(exponent) - exponent)

    return traced


def spherical_by_scipy(name: str) -> Callable[..., Any]:
    def spherical(n: Any, z: Any, derivative: bool = False) -> Any:
        n = np.trunc(asarray(without_gradient(asarray(n), "order"), float))
        refuse_unless(np.all(n >= 0), "a negative order")
        build = functools.partial(spherical_slope, name) if derivative else FUNCTIONS[name]
        z = asarray(z)
        return apply(build, n, z if z.dtype.kind == "c" else only_doubles(z)[0])[()]

    return spherical


_NAMES = "erf erfc erfcx erfi dawsn ndtr log_ndtr exp1 expi gamma loggamma psi jv yv iv kv kve hyp1f1 hyp2f1"
COMPLEX_LOOPS: dict[Any, Callable[..., Any]] = {
    **{getattr(special, name): _holomorphic(name) for name in _NAMES.split()},
    special.ive: _scaled("ive", np.real),
    special.expm1: np.expm1,
    special.log1p: np.log1p,
}

for _name in ("hankel1", "hankel2", "hankel1e", "hankel2e"):
    implements(getattr(special, _name))(_holomorphic(_name))
for _name in ("jve", "yve"):
    implements(getattr(special, _name))(_scaled(_name, np.imag))
for _name in ("spherical_in", "spherical_kn"):
    implements(getattr(special, _name))(spherical_by_scipy(_name))
