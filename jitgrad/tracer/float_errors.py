"""Floating-point errors, where the function asks to hear of them by `np.errstate` or a filter of warnings.

There each operation gets a guard that its result is ordinary. Where it is not, NumPy repeats the operation
on the values, and so raises just what it would have.
"""

from __future__ import annotations

import contextlib
import functools
import operator
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from jitgrad.tracer.array import Tracer
from jitgrad.tracer.containers import map_nested, nested_leaves
from jitgrad.tracer.convert import as_node, asarray, is_plain_numeric
from jitgrad.tracer.trace import Trace, current_trace

_DIVISIONS = (np.divide, np.floor_divide, np.remainder, np.fmod, np.divmod)
# Where an infinite result counts as a division by zero, and not as an overflow.
_POLES: dict[object, Callable[..., Any]] = {
    **dict.fromkeys(_DIVISIONS, lambda *x: x[1] == 0),
    **dict.fromkeys((np.power, np.float_power, np.reciprocal), lambda *x: x[0] == 0),
    **dict.fromkeys((np.log, np.log2, np.log10, np.log1p, np.arctanh), lambda *x: True),
}


Modes = Any  # as `np.geterr` gives them


def as_if_unasked(modes: Modes) -> Modes:
    """What a trace runs under, so that any mode stronger than a warning is the function's own."""
    return {kind: mode if mode == "ignore" else "warn" for kind, mode in modes.items()}


def _hears_warnings(trace: Trace) -> bool:
    """Whether the function has made NumPy's warnings into errors, or records them."""
    filters = warnings.filters
    if filters is trace.warning_filters:
        return False
    own = filters[: len(filters) - len(trace.warning_filters)] or filters[:1]
    for action, message, category, *_ in own:
        if issubclass(RuntimeWarning, category) and (action == "error" or message is None):
            if action in ("error", "ignore"):
                return action == "error"
            break
    return trace.records_warnings


def asked_for(trace: Trace) -> list[str]:
    """The kinds of error that would change what the function does here."""
    quiet = ("ignore",) if _hears_warnings(trace) else ("ignore", "warn")
    return [kind for kind, mode in np.geterr().items() if mode not in quiet]


def _signs(function: object, operands: Sequence[Any], result: Tracer) -> Iterator[tuple[str, Any]]:
    """For each kind of error, where it may have happened."""
    is_elementwise = isinstance(function, np.ufunc) and function.signature is None

    def everywhere(test: Callable[[Any], Any]) -> Any:
        found = (test(x) if is_elementwise else np.all(test(x)) for x in operands)
        return functools.reduce(operator.and_, found, True)

    if result.dtype.kind not in "fc":
        if function in _DIVISIONS:
            yield "divide", operands[1] == 0
        return
    infinite = np.isinf(result) & everywhere(np.isfinite)
    is_pole = _POLES[function](*operands[: function.nin]) if function in _POLES else False  # type: ignore[attr-defined]
    yield "divide", infinite & (is_pole if is_elementwise else True)
    yield "over", infinite & np.logical_not(is_pole)
    yield "under", (abs(result) < np.finfo(result.dtype).tiny) & everywhere(lambda x: x != 0)
    yield "invalid", np.isnan(result) & everywhere(lambda x: ~np.isnan(x))


def _as_now(value: object) -> object:
    return value.holding(value.node) if isinstance(value, Tracer) else value


def watched(
    kinds: Sequence[str], original: Any, plain: Any, run: Callable[[], Any], args: Any, kwargs: Any
) -> Any:
    """`run()`, which is the traced form of `plain(*args, **kwargs)`, with these kinds of error noticed."""
    trace, before = current_trace(), map_nested(_as_now, (args, kwargs))
    calls_back = any(callable(x) and not isinstance(x, type) for x in args)
    with (
        contextlib.nullcontext() if calls_back else np.errstate(all="ignore")
    ):  # the rule's own are its secret
        result = run()
    given = before[0] if isinstance(original, np.ufunc) else nested_leaves(before[0])
    with np.errstate(all="ignore"):
        operands = [
            x if isinstance(x, Tracer) else asarray(x)
            for x in given
            if isinstance(x, Tracer | list | tuple) or is_plain_numeric(x)
        ]
        results = [x for x in nested_leaves(result) if isinstance(x, Tracer)]
        signs = [x for y in results for kind, x in _signs(original, operands, y) if kind in kinds]
        if not any([trace.rarely(as_node(np.any(x))) for x in signs]):  # noqa: C419  # a guard for each
            return result
    # The guards tell a ufunc's errors apart. For any other function only the very values do.
    look = trace.peek if isinstance(original, np.ufunc) and "under" not in kinds else trace.concrete
    args, kwargs = map_nested(
        lambda x: x.kind.plain(np.array(look(x.node))) if isinstance(x, Tracer) else x, before
    )
    if trace.records_warnings or {"call", "log", "print"} & {*np.geterr().values()}:
        trace.forbid_replay("it records a floating-point error")
    plain(*args, **kwargs)
    return result
