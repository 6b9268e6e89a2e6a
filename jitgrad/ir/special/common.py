"""What the special functions are built from: fitted polynomials, and SciPy as their reference."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from jitgrad.ir.arithmetic import absolute, add, cast, equal
from jitgrad.ir.elementwise import Elementwise, Rule
from jitgrad.ir.interpreter import evaluate
from jitgrad.ir.leaves import constant, variable
from jitgrad.ir.node import Node
from jitgrad.ir.reductions import reduce
from jitgrad.ir.routines.matrices import per_row
from jitgrad.ir.special.coefficients import FITS
from jitgrad.ir.views import full
from jitgrad.support.threads import imported


def horner(coefficients: Iterable[float], x: Node) -> Node:
    """The polynomial with these coefficients, highest power first."""
    first, *rest = coefficients
    total = full(x.shape, first, x.dtype)
    for coefficient in rest:
        total = total * x + coefficient
    return total


def divided_difference(coefficients: Iterable[float], x: Node, y: Node) -> Node:
    """`(p(x) - p(y)) / (x - y)` for the polynomial with these coefficients, without the subtraction."""
    first, *rest = coefficients
    value = difference = full(x.shape, first, x.dtype)
    for coefficient in rest[:-1]:
        value = value * x + coefficient
        difference = difference * y + value
    return difference


def short_integral(function: Callable[[Node], Node], start: Node, length: Node) -> Node:
    """Gauss's rule, for a stretch of up to a quarter of the distance over which `function` bends."""
    nodes, weights = (constant(x, length.dtype) for x in np.polynomial.legendre.leggauss(7))
    values = weights * function(per_row(start) + per_row(0.5 * length) * (nodes + 1))
    return 0.5 * length * reduce(add, values, [values.ndim - 1])


def in_double(formula: Rule) -> Rule:
    """The formula with its operands in double precision, and its result in the dtype of the last one."""

    def widened(*operands: Node) -> Node:
        doubles = (cast(x, np.promote_types(x.dtype, np.float64)) for x in operands)
        return cast(formula(*doubles), operands[-1].dtype)

    return widened


def fitted(name: str, x: Node) -> Node:
    """The polynomial of this name, at the precision of `x`. Outside its interval it is meaningless."""
    (low, high), by_size = FITS[name]
    return horner(by_size[x.dtype.itemsize], x * (2 / (high - low)) - (high + low) / (high - low))


def is_infinite(x: Node) -> Node:
    return equal(absolute(x), np.inf)


def from_scipy(name: str) -> Callable[..., Any]:
    def reference(*arrays: Any, **options: Any) -> Any:
        special = imported("scipy.special")
        return getattr(special, name)(*arrays, **options)

    return reference


def like_scipy(name: str, partials: list[Rule | None], expand: Rule, cost: int) -> Elementwise:
    """The primitive that the function of this name in `scipy.special` defines."""
    return Elementwise(name, from_scipy(name), partials, expand=expand, cost=cost)


def by_formula(name: str, partials: list[Rule | None], expand: Rule, cost: int) -> Elementwise:
    """A primitive that its own expansion defines."""

    def reference(*arrays: Any) -> Any:
        values = {variable(x.shape, x.dtype): x for x in arrays}
        return evaluate([expand(*values)], values)[0]

    return Elementwise(name, reference, partials, expand=expand, cost=cost)
