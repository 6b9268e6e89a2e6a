"""A sparse Jacobian, by sparse forward mode or, where that cannot go, by a pattern and its colouring."""

from __future__ import annotations

import numpy as np

from jitgrad.autodiff.forward import pushforward
from jitgrad.autodiff.reverse import NoDerivative, pullback
from jitgrad.ir.arithmetic import cast
from jitgrad.ir.leaves import variable
from jitgrad.ir.node import DType, Node
from jitgrad.sparsity.assembly import Entries
from jitgrad.sparsity.colouring import Mode, coloured
from jitgrad.sparsity.forward import NeedsColouring, entries_of
from jitgrad.sparsity.pattern import pattern_of
from jitgrad.sparsity.structure import Structure, Values


def sparse_jacobian(y: Node, x: Node, point: list[Node], values: Values) -> Entries:
    """The derivative of `y` in `x`, of which one is real. Its pattern holds at any `point`."""
    dtype = np.result_type(x.dtype, y.dtype, np.float32)
    if y.dtype.kind not in "fc" or not x.size or not y.size:
        return Entries.none(dtype)
    forward = Mode(lambda v, live: pushforward([y], [x], [v], [live])[0], x)
    reverse = Mode(lambda v, live: pullback([y], [v], [x], [live]).gradients[0], y)
    if x.dtype.kind == "f":
        try:
            return _matrix(forward, reverse if y.dtype.kind == "f" else None, point, values, dtype)
        except NoDerivative:
            if y.dtype.kind != "f":
                raise
    return _matrix(reverse, None, point, values, dtype).transposed()


def _matrix(mode: Mode, transposed: Mode | None, point: list[Node], values: Values, dtype: DType) -> Entries:
    seed = variable(mode.model.shape, mode.model.dtype)
    if (image := mode.derive(seed, None)) is None:
        return Entries.none(dtype)
    structure = Structure(values, [*point, seed])
    try:
        found = entries_of(image, seed, structure)
    except NeedsColouring:
        return coloured(*pattern_of(image, seed, structure), mode, transposed, dtype)
    return found._replace(values=cast(found.values, dtype))
