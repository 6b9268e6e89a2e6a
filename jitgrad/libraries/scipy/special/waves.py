"""The oscillating functions of diffraction and scattering."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from jitgrad.ir.special import elliptic, others
from jitgrad.libraries.numpy.common import apply
from jitgrad.libraries.scipy.choices import only_for_gradients
from jitgrad.libraries.scipy.common import only_doubles, refuse_unless
from jitgrad.libraries.scipy.special.functions import real_ufunc
from jitgrad.tracer import from_source, implements, plain_value


def _several(builders: Any) -> Callable[..., tuple[Any, ...]]:
    return lambda *operands: tuple(apply(build, *operands) for build in builders)


for _name in ("fresnel", "sici", "airy"):
    implements(getattr(special, _name))(_several(getattr(others, _name)))
implements(special.ellipj)(_several(elliptic.ellipj))


def _by_degree_and_order(n: Any, m: Any, build: Callable[[int, int], Any]) -> Any:
    pairs = np.broadcast_arrays(*plain_value((n, m), "the degree or the order of a Legendre function"))
    degrees, orders = (x.astype(int) for x in pairs)
    is_valid = (degrees == pairs[0]) & (orders == pairs[1]) & (abs(orders) <= degrees)
    refuse_unless(is_valid.size and is_valid.all(), "anything but whole numbers with abs(m) <= n")
    result: Any = 0
    for degree, order in sorted(set(zip(degrees.ravel().tolist(), orders.ravel().tolist(), strict=True))):
        result = np.where((degrees == degree) & (orders == order), build(degree, order), result)[()]
    return result


def _legendre(n: int, m: int, cosine: Any, sine: Any) -> Any:
    """The associated Legendre function, scaled by `sqrt((n - m)! / (n + m)!)` so that it stays below one."""
    order, sign = abs(m), -1 if m > 0 and m % 2 else 1
    previous, value = 0, sign * math.sqrt(math.prod(1 - 0.5 / k for k in range(1, order + 1))) * sine**order
    for k in range(order + 1, n + 1):
        following = (2 * k - 1) * cosine * value - math.sqrt((k - 1) ** 2 - order**2) * previous
        previous, value = value, following / math.sqrt(k**2 - order**2)
    return value


@implements(special.sph_harm_y)
def sph_harm_y(n: Any, m: Any, theta: Any, phi: Any) -> Any:
    only_for_gradients(theta, phi)
    theta, phi = only_doubles(theta, phi)
    sine = np.where(np.sin(theta) < 0, -1, 1) * np.sin(theta)

    def harmonic(n: int, m: int) -> Any:
        return (
            math.sqrt((2 * n + 1) / (4 * math.pi))
            * _legendre(n, m, np.cos(theta), sine)
            * np.exp(1j * m * phi)
        )

    return _by_degree_and_order(n, m, harmonic)


@real_ufunc(special.lpmv)
def lpmv(m: Any, v: Any, x: Any) -> Any:
    only_for_gradients(x)
    refuse_unless(np.all(abs(x) <= 1), "an argument beyond one")

    def function(n: int, m: int) -> Any:
        scale = math.sqrt(math.factorial(n + m) / math.factorial(n - m))
        sines = (1 - x * x) ** (abs(m) / 2) if m else np.ones_like(x)
        return scale * _legendre(n, m, x, 1) * sines

    return _by_degree_and_order(v, m, function)


from_source(special, "jvp yvp ivp kvp h1vp h2vp")
