"""Filters that pick one element of each window by its rank."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from jitgrad.libraries.scipy.choices import only_for_gradients
from jitgrad.libraries.scipy.common import doubles, refuse_unless
from jitgrad.libraries.scipy.ndimage.filters import finish, for_each
from jitgrad.libraries.scipy.stencils import extended
from jitgrad.tracer import concrete, implements


def _ranked(
    pick: Callable[[Any], Any],
    input: Any,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
) -> Any:
    only_for_gradients(input, cval)
    refuse_unless(isinstance(mode, str) and (size is None) != (footprint is None), "this mode or window")
    (x,), (size, footprint) = doubles(input), concrete((size, footprint))
    used = np.ones(for_each(size, x.ndim), bool) if footprint is None else np.asarray(footprint, bool)
    refuse_unless(used.ndim == x.ndim and used.any(), "this footprint")
    windows = sliding_window_view(
        extended(x, [(n // 2, (n - 1) // 2) for n in used.shape], mode, cval), used.shape
    )
    return finish(pick(windows.reshape(*x.shape, -1)[..., np.flatnonzero(used)]), input, output)


@implements(ndimage.rank_filter)
def rank_filter(input: Any, rank: Any, *window: Any, **options: Any) -> Any:
    refuse_unless(options.keys() <= {"size", "footprint", "mode", "cval"} and len(window) < 6, "this option")
    return _ranked(lambda x: np.sort(x)[..., concrete(rank)], input, *window, **options)


def _along(
    pick: Callable[[Any], Any], input: Any, size: Any, axis: Any = -1, *, mode: str = "reflect"
) -> Any:
    sizes = [1] * np.ndim(input)
    sizes[axis] = size
    return _ranked(pick, input, tuple(sizes), mode=mode)


implements(ndimage.maximum_filter1d)(functools.partial(_along, lambda x: x.max(-1)))
implements(ndimage.minimum_filter1d)(functools.partial(_along, lambda x: x.min(-1)))
implements(ndimage.maximum_filter)(functools.partial(_ranked, lambda x: x.max(-1)))
implements(ndimage.minimum_filter)(functools.partial(_ranked, lambda x: x.min(-1)))
implements(ndimage.median_filter)(functools.partial(_ranked, lambda x: np.sort(x)[..., x.shape[-1] // 2]))
