"""What the special functions are built from: fitted polynomials, and SciPy as their reference."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from jitgrad.ir.arithmetic import absolute, equal
from jitgrad.ir.elementwise import Elementwise, Rule
from jitgrad.ir.interpreter import evaluate
from jitgrad.ir.leaves import variable
from jitgrad.ir.node import Node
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


def fitted(name: str, x: Node) -> Node:
    """The polynomial of this name, at the precision of `x`. Outside its interval it is meaningless."""
    (low, high), by_size = FITS[name]
    return horner(by_size[x.dtype.itemsize], x * (2 / (high - low)) - (high + low) / (high - low))


def is_infinite(x: Node) -> Node:
    return equal(absolute(x), np.inf)


def from_scipy(name: str) -> Callable[..., Any]:
    def reference(*arrays: Any) -> Any:
        special = imported("scipy.special")
        return getattr(special, name)(*arrays)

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
