"""The traced array, and the registry of rules. These names are what the plug-ins build on."""

from jitgrad.tracer import array_methods
from jitgrad.tracer.array import Kind, Tracer
from jitgrad.tracer.convert import as_node, asarray, is_traced, result_type, wrap
from jitgrad.tracer.dispatch import concrete, from_source, plain_value, sized
from jitgrad.tracer.errors import TraceError, Unsupported
from jitgrad.tracer.indexing import checked_index, fit, locate, put
from jitgrad.tracer.lengths import true_positions
from jitgrad.tracer.registry import implements, stands_in_for
from jitgrad.tracer.trace import check

__all__ = [
    "Kind",
    "TraceError",
    "Tracer",
    "Unsupported",
    "array_methods",
    "as_node",
    "asarray",
    "check",
    "checked_index",
    "concrete",
    "fit",
    "from_source",
    "implements",
    "is_traced",
    "locate",
    "plain_value",
    "put",
    "result_type",
    "sized",
    "stands_in_for",
    "true_positions",
    "wrap",
]
