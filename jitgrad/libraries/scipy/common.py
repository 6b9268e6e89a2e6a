"""What the SciPy families share."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitgrad.ir.arithmetic import stop_gradient
from jitgrad.libraries.numpy.common import along, apply, fail_if
from jitgrad.tracer import Unsupported, asarray, dispatch
from jitgrad.tracer.convert import carries_gradient


def doubles(*values: Any) -> list[Any]:
    """Real arrays in double precision, which is what much of SciPy computes in."""
    arrays = [asarray(x) for x in values]
    if any(x.dtype.kind == "c" for x in arrays):
        raise Unsupported("it is traced for real numbers only")
    return [asarray(x, float) for x in arrays]


def only_doubles(*values: Any) -> list[Any]:
    """`doubles`, for functions whose precision in SciPy follows no rule once an operand is narrower."""
    refuse_unless(all(asarray(x).dtype.char not in "ef" for x in values), "single precision")
    return doubles(*values)


def held(x: Any) -> Any:
    """`x` without its gradient."""
    return apply(stop_gradient, x)


def without_gradient(x: Any, role: str) -> Any:
    """`x`, for an operand in which a function has no derivative rule: refused if it needs one."""
    if carries_gradient(x):
        raise Unsupported(f"it has no derivative in its {role}")
    return held(x)


def refuse_unless(condition: Any, what: str) -> None:
    if not condition:
        raise Unsupported(f"{what} is not supported")


def require_finite(*arrays: Any) -> None:
    for a in arrays:
        if a.dtype.kind in "fc":
            fail_if(~np.isfinite(a), ValueError, "array must not contain infs or NaNs")


def sliced(a: Any, axis: int, start: int | None, stop: int | None, step: int | None = None) -> Any:
    return a[along(a.ndim, axis, slice(start, stop, step))]


def untraced_member(stand_in: Any, name: str, what: str) -> Any:
    """An attribute or method of SciPy's own object, which is an error if that would drop a gradient."""
    user = f"`{name}` of {what}: it has no traced version"
    member = getattr(stand_in.plain_value(user), name)
    if callable(member):
        return lambda *args, **options: dispatch.call_on_values(member, args, options, user)
    return dispatch.lift(member)
