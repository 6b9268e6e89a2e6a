"""From the user's Python function to a graph. These names are what the function families build on."""

from jitgrad.capture.array import Kind, Tracer
from jitgrad.capture.convert import as_node, asarray, is_traced, result_type, wrap
from jitgrad.capture.dispatch import concrete, plain_value
from jitgrad.capture.errors import TraceError, Unsupported
from jitgrad.capture.indexing import checked_index, fit, locate, put, true_positions
from jitgrad.capture.registry import implements, stands_in_for
from jitgrad.capture.trace import check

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
