"""The way in for library calls. Importing it fills the table of rules."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitgrad.tracer.registry import INTERCEPTORS
from jitgrad.tracer.selected import elementwise, indexing
from jitgrad.tracer.selected.array import is_padded
from jitgrad.tracer.selected.rules import Traced, attempt, has_padding, rule_of
from jitgrad.tracer.trace import current_trace


def answer(original: Any, traced: Traced, args: Any, kwargs: Any) -> Any:
    """The result of a call that takes or makes a selection, or `NotImplemented` if it must be counted."""
    if not (current_trace().has_selections or original is np.ndarray.__getitem__):
        return NotImplemented
    is_selecting = original is np.ndarray.__getitem__ and indexing.has_open_mask(args[1])
    if not (is_selecting or has_padding(args, kwargs)) or (rule := rule_of(original)) is None:
        return NotImplemented
    return attempt(rule, traced, args, kwargs)


INTERCEPTORS.append(answer)


def call_curve(curve: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call one of our objects that is a function of one variable, as an interpolant is."""
    is_selection = bool(args) and is_padded(args[0])
    result = attempt(elementwise.evaluate_curve, curve, args, kwargs) if is_selection else NotImplemented
    return curve(*args, **kwargs) if result is NotImplemented else result
