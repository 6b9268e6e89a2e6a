"""`print`, `logging` and `warnings.warn`, which run only while tracing. What they show needs no guard."""

from __future__ import annotations

import functools
import logging
import operator
import sys
import warnings
from collections.abc import Callable
from typing import Any

from jitgrad.guards.reads import current_guards
from jitgrad.tracer.kinds import bound_to
from jitgrad.tracer.provenance import user_source
from jitgrad.tracer.trace import Retrace

_QUESTIONS = ("isEnabledFor", "getEffectiveLevel", "hasHandlers")  # to a logger


def only_prints(function: Any) -> bool:
    module = getattr(function, "__module__", None)
    is_logger = isinstance(getattr(function, "__self__", None), logging.Logger)
    return (
        function is print
        or function is warnings.warn
        or is_logger
        or (module == "logging" and not isinstance(function, type))
        or (module == "pprint" and getattr(function, "__name__", "") in ("pprint", "pp"))
    )


def printer(function: Callable[..., Any]) -> Callable[..., Any]:
    """Text made from here until the call returns is only shown, unless its arguments write something."""
    guards, trace = current_guards(), current_guards().trace
    trace.flow.needs_python()
    if getattr(function, "__name__", "") in _QUESTIONS:
        return functools.partial(_ask, function)
    site, was_printing, writes = (printer, user_source()), trace.is_printing, trace.flow.write_count
    is_only_shown = trace.is_printing = site not in guards.history.untraced

    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            if is_only_shown and trace.flow.write_count > writes and not trace.unreplayable:
                guards.history.untraced |= {site}
                raise Retrace([])
            if function is print and kwargs.get("file") is None:
                kwargs["file"] = _standard_output()
                if kwargs["file"] is None:
                    return None
            if kwargs.get("file") not in (None, sys.stdout, sys.stderr):
                trace.forbid_replay("it prints to a file")
            result = function(*args, **kwargs)
            return guards.root(result).seen if isinstance(result, logging.Logger) else result
        finally:
            trace.is_printing &= was_printing

    return call


def _standard_output() -> object:
    """`sys.stdout`, which this call may have redirected."""
    namespace = current_guards().externals.get(id(vars(sys)))
    return namespace.writes.get((operator.setitem, "stdout"), sys.stdout) if namespace else sys.stdout


def _ask(question: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    guards, ask = current_guards(), functools.partial(question, *args, **kwargs)
    guards.pin(bound_to(question))
    guards.prologue.require("{}() == {}", ask, answer := ask())
    return answer
