"""From the user's Python function to a graph. These names are what the function families build on."""

from jitgrad.tracer.array import Kind, Tracer
from jitgrad.tracer.convert import as_node, asarray, is_traced, result_type, wrap
from jitgrad.tracer.dispatch import concrete, plain_value
from jitgrad.tracer.errors import TraceError, Unsupported
from jitgrad.tracer.indexing import checked_index, fit, locate, put, true_positions
from jitgrad.tracer.registry import implements, stands_in_for
from jitgrad.tracer.trace import check

__all__ = [
    "Kind",
    "TraceError",
    "Tracer",
    "Unsupported",
    "as_node",
    "asarray",
    "check",
    "checked_index",
    "concrete",
    "fit",
    "implements",
    "is_traced",
    "locate",
    "plain_value",
    "put",
    "result_type",
    "stands_in_for",
    "true_positions",
    "wrap",
]
