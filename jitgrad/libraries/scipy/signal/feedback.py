"""`place_poles`."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from scipy import signal

from jitgrad.ir.surrogate import with_slopes_of
from jitgrad.libraries.numpy.common import apply
from jitgrad.libraries.scipy.choices import chosen, only_for_gradients
from jitgrad.libraries.scipy.common import held, only_doubles, refuse_unless
from jitgrad.tracer import asarray, dispatch, implements

_WORST_CONDITION = 1e9


class Feedback:
    """Stands in for the result of `place_poles`."""

    def __init__(self, gain_matrix: Any) -> None:
        self.gain_matrix = gain_matrix

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        dispatch.refuse(f"`{name}` of place_poles: only `gain_matrix` is traced")


def _placed(A: Any, B: Any, poles: Any) -> list[Any]:
    return [signal.place_poles(A, B, poles if poles.imag.any() else poles.real).gain_matrix]


@implements(signal.place_poles)
def place_poles(A: Any, B: Any, poles: Any) -> Feedback:
    """With one input there is only one gain. It is SciPy's, with the slopes of Ackermann's formula."""
    only_for_gradients(A, B, poles)
    (A, B), poles = only_doubles(A, B), asarray(poles, complex)
    n = poles.size
    refuse_unless(A.shape == (n, n) and B.shape == (n, 1) and poles.ndim == 1, "anything but a single input")
    failure = (ValueError, "the poles must differ, come in conjugate pairs, and be possible to place")
    (gain,) = chosen(_placed, [A, B, poles], [((1, n), float)], failure)
    reach = np.hstack(list(itertools.accumulate(range(n - 1), lambda x, _: A @ x, initial=B)))
    is_sound = np.linalg.cond(held(reach / np.linalg.norm(reach, axis=0))) < _WORST_CONDITION
    refuse_unless(is_sound, "a system that is barely controllable")
    row = np.linalg.inv(reach)[-1:]
    for pole in poles:
        row = row @ A - pole * row
    return Feedback(apply(with_slopes_of, gain, row.real))
