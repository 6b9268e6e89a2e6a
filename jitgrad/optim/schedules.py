"""Learning rates as functions of the number of steps taken so far."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from jitgrad.frontend.trace_rules import callee
from jitgrad.tracer.trace import is_tracing

Schedule = Callable[[int], float]


def _call(function: Callable[..., Any], *args: Any) -> Any:
    """In a step that is part of a compiled function, the number of steps is traced."""
    return callee(function)(*args) if is_tracing() else function(*args)


def rate_at(lr: float | Schedule, step: int) -> Any:
    return _call(lr, step) if callable(lr) else lr


def _positive(name: str, steps: int) -> int:
    if not steps > 0:
        raise ValueError(f"{name} must be a positive number of steps, not {steps!r}")
    return steps


def _exponential(lr: float, factor: float, every: int, step: int) -> Any:
    return lr * factor ** (step / every)


def _stepped(lr: float, factor: float, every: int, step: int) -> Any:
    return lr * factor ** (step // every)


def _cosine(lr: float, steps: int, final: float, step: int) -> Any:
    return final + (lr - final) * (1 + _call(math.cos, math.pi * _call(min, step / steps, 1.0))) / 2


def _warmup(lr: float | Schedule, steps: int, step: int) -> Any:
    return _call(min, (step + 1) / steps, 1.0) * rate_at(lr, _call(max, step - steps, 0))


def exponential_decay(lr: float, factor: float, every: int = 1) -> Schedule:
    """Falls smoothly from `lr`, by `factor` over each `every` steps."""
    return functools.partial(_exponential, lr, factor, _positive("every", every))


def step_decay(lr: float, factor: float, every: int) -> Schedule:
    """Starts at `lr`, and is multiplied by `factor` after each `every` steps."""
    return functools.partial(_stepped, lr, factor, _positive("every", every))


def cosine_decay(lr: float, steps: int, final: float = 0.0) -> Schedule:
    """Falls from `lr` to `final` along half a cosine in `steps` steps, and stays there."""
    return functools.partial(_cosine, lr, _positive("steps", steps), final)


def warmup(lr: float | Schedule, steps: int) -> Schedule:
    """Rises in a straight line for `steps` steps to `lr`. If that is a schedule, it starts there."""
    return functools.partial(_warmup, lr, _positive("steps", steps))
