"""Constant conditions that stay visible in the graph, so that a later pass can flip them."""

from __future__ import annotations

import numpy as np

from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.node import BOOL
from jitgrad.ir.views import full


def marker(name: str, value: bool) -> Elementwise:
    """A primitive that is `value` everywhere, in the shape of its operand."""
    return Elementwise(
        name,
        lambda x: np.full_like(x, value, bool),
        [None],
        expand=lambda x: full(x.shape, value, BOOL),
        result=lambda _: BOOL,
    )
