"""Elliptic integrals and Jacobi's functions.

Their slopes in the parameter are written as Carlson's symmetric integrals (DLMF 19.16), since Legendre's
forms of them cancel for a small parameter or amplitude.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from jitgrad.ir.arithmetic import add, equal, maximum, minimum, rint, select, sqrt, stop_gradient
from jitgrad.ir.elementwise import Rule
from jitgrad.ir.leaves import constant
from jitgrad.ir.node import Node
from jitgrad.ir.powers import power
from jitgrad.ir.reductions import reduce
from jitgrad.ir.routines.matrices import per_row
from jitgrad.ir.special.library import library_function, library_parts
from jitgrad.ir.transcendental import cos, exp, log, sin

_GRID = np.linspace(0, 1, 320)


def _carlson(exponents: Sequence[float], operands: Sequence[Node], moment: int = 0) -> Node:
    """The integral of `t ** moment` over the product of `(t + x) ** exponent`, for `t > 0`.

    The trapezoidal rule takes even steps in `log(t)` among the operands, and ever longer ones beyond them.
    Where the integral diverges, or is a principal value, this is NaN.
    """
    sizes = [stop_gradient(x) for x in operands]
    low = log(functools.reduce(minimum, (select(x > 0, x, np.inf) for x in sizes))) - 2
    length = log(functools.reduce(maximum, sizes)) + 2 - low
    s = per_row(length + 9) * constant(_GRID) - 4.5
    before, beyond = exp(-s), exp(s - per_row(length))
    t = exp(per_row(low) + s - before + beyond)
    terms = (1 + before + beyond) * power(t, moment + 1)
    for exponent, x in zip(exponents, operands, strict=True):
        terms = terms * power(t + per_row(x), -exponent)
    total = reduce(add, terms, [length.ndim]) * (length + 9) * _GRID[1]
    at_zero = sum(select(equal(x, 0), constant(float(b)), 0) for b, x in zip(exponents, sizes, strict=True))
    is_defined = (functools.reduce(minimum, sizes) >= 0) & (at_zero < constant(moment + 1.0))
    return total * select(is_defined, constant(1.0), np.nan)


def _slopes(scale: float, *exponents: float) -> list[Rule | None]:
    """Those of `scale` times the integral with these exponents."""

    def slope(position: int, y: Node, *operands: Node) -> Node:
        raised = [b + (k == position) for k, b in enumerate(exponents)]
        return -scale * exponents[position] * _carlson(raised, operands)

    return [functools.partial(slope, position) for position in range(len(exponents))]


elliprd = library_function("elliprd", _slopes(1.5, 0.5, 0.5, 1.5), in_cupy=False)
elliprj = library_function("elliprj", _slopes(1.5, 0.5, 0.5, 0.5, 1), in_cupy=False)
elliprf = library_function(
    "elliprf",
    [
        lambda _, x, y, z: elliprd(y, z, x) / -6,
        lambda _, x, y, z: elliprd(z, x, y) / -6,
        lambda _, x, y, z: elliprd(x, y, z) / -6,
    ],
    in_cupy=False,
)


def _elliprg_slope(position: int, y: Node, *operands: Node) -> Node:
    return _carlson([0.5 + (k == position) for k in range(3)], operands, moment=1) / 8


elliprg = library_function("elliprg", [functools.partial(_elliprg_slope, k) for k in range(3)], in_cupy=False)


def elliprc(x: Node, y: Node) -> Node:
    """For a negative `y` it is the principal value (DLMF 19.2.20)."""
    is_principal = stop_gradient(y) < 0
    size = select(is_principal, -y, y)
    value = elliprf(select(is_principal, x - y, x), size, size)
    return select(equal(y, 0), np.nan, select(is_principal, sqrt(x / (x - y)) * value, value))


def _first_kind(cosine_squared: Node | float, delta_squared: Node) -> Node:
    """The slope of the integral of the first kind in its parameter, over the cube of the sine."""
    return elliprd(cosine_squared, 1, delta_squared) / 6


def _second_kind(cosine_squared: Node | float, delta_squared: Node) -> Node:
    return elliprd(cosine_squared, delta_squared, 1) / -6


def _delta_squared(sine: Node, cosine: Node, m: Node) -> Node:
    is_near_one = stop_gradient(m * sine * sine) > 0.5
    return select(is_near_one, (1 - m) + m * cosine * cosine, 1 - m * sine * sine)


def _parameter_slope(kind: Rule, phi: Node, sine: Node, cosine: Node, m: Node) -> Node:
    """Each half turn of the amplitude adds twice the complete integral."""
    turns = rint(phi / math.pi)
    parity = select(equal(turns, 2 * rint(0.5 * turns)), constant(1.0), -1)
    rest = parity * power(sine, 3) * kind(cosine * cosine, _delta_squared(sine, cosine, m))
    return rest + select(equal(turns, 0), 0, 2 * turns * kind(0, 1 - m))


def _incomplete(name: str, exponent: float, kind: Rule) -> Callable[..., Node]:
    return library_function(
        name,
        [
            lambda _, phi, m: power(_delta_squared(sin(phi), cos(phi), m), exponent),
            lambda _, phi, m: _parameter_slope(kind, phi, sin(phi), cos(phi), m),
        ],
        in_cupy=True,
    )


ellipk = library_function("ellipk", [lambda _, m: _first_kind(0, 1 - m)], in_cupy=True)
ellipkm1 = library_function("ellipkm1", [lambda _, p: -_first_kind(0, p)], in_cupy=True)
ellipe = library_function("ellipe", [lambda _, m: _second_kind(0, 1 - m)], in_cupy=False)
ellipkinc, ellipeinc = (
    _incomplete("ellipkinc", -0.5, _first_kind),
    _incomplete("ellipeinc", 0.5, _second_kind),
)


def _jacobi_slope(part: int, in_parameter: bool, y: Node, u: Node, m: Node) -> Node:
    """A change of the parameter at a fixed amplitude moves `u`, by the slope of the first kind."""
    sn, cn, dn, amplitude = (build(u, m) for build in ellipj)
    slope = [cn * dn, -(sn * dn), -(m * sn * cn), dn][part]
    if not in_parameter:
        return slope
    moved = -(slope * _parameter_slope(_first_kind, amplitude, sn, cn, m))
    return moved - 0.5 * sn * sn / dn if part == 2 else moved


ellipj: list[Callable[..., Node]] = library_parts(
    "ellipj",
    *([functools.partial(_jacobi_slope, part, k) for k in (False, True)] for part in range(4)),
    in_cupy=True,
)
