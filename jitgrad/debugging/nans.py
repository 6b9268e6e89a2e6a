"""`debug_nans`: a check on the results in compiled code, and a search for the cause when it fails."""

from __future__ import annotations

import functools
import linecache
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from jitgrad.debugging.origins import Origin, first_origin
from jitgrad.frontend.trees import leaves_of
from jitgrad.guards.reads import current_guards
from jitgrad.ir.arithmetic import not_equal
from jitgrad.ir.custom import inline_custom
from jitgrad.ir.graph import ordered
from jitgrad.ir.indexing import SCATTER
from jitgrad.ir.leaves import CONSTANT, VARIABLE, constant
from jitgrad.ir.library import RESULT
from jitgrad.ir.node import Node
from jitgrad.ir.reductions import REDUCE, any_of
from jitgrad.runtime.compiled import Compiled
from jitgrad.signatures import keeps_signature
from jitgrad.tracer import Tracer, check
from jitgrad.tracer.trace import current_trace
from jitgrad.transforms import transform


def _operation(origin: Origin) -> str:
    node = origin.node
    if node.op in (REDUCE, SCATTER):
        return f"a reduction by {(node.attrs[0] if node.op is REDUCE else node.attrs).name}"
    name = node.args[0].attrs.routine.name if node.op is RESULT else node.op.name
    return f"{name}({', '.join(f'{x:.6g}' for x in origin.operands)})" if origin.operands else name


def _message(origin: Origin | None) -> str:
    if origin is None:
        return "the result holds a NaN that the interpreter, which rounds differently, does not reproduce"
    node, index = origin.node, f" at index {list(origin.element)}" if origin.element else ""
    what = "a NaN" if origin.is_nan else "an infinity"
    if node.op is VARIABLE:
        cause = f"this line reads {what}{index} of an input of shape {node.shape}"
    elif node.op is CONSTANT:
        cause = f"this line has {what} as a constant"
    else:
        maker = "the derivative of this line" if origin.is_derivative else "this line"
        cause = f"{maker} made {what}{index}, by {_operation(origin)}"
    steps = f", in step {', '.join(map(str, origin.steps))} of the loop" if origin.steps else ""
    place = f"{origin.source}: " if origin.source else ""
    line = linecache.getline(*origin.source).strip() if origin.source else ""
    effect = "" if origin.is_nan else ". Further on in the derivative, that became a NaN"
    return f"{place}{cause}{steps}{effect}" + (f"\n    {line}" if line else "")


def _is_outside_loops(node: Node) -> bool:
    trace = current_trace()
    return all(x.op is not VARIABLE or x in trace.inputs for x in ordered(trace.resolve([node])))


def _check_results(result: Any) -> None:
    """The results are what the call returns, writes to arrays, or takes a derivative of."""
    trace = current_trace()
    nodes = [x.node for x in leaves_of(result) if isinstance(x, Tracer)]
    nodes += [x.tracer.node for x in current_guards().inputs if x.is_written]
    nodes += (x for primal in trace.primals[-1:] for x in primal.nodes if _is_outside_loops(x))
    roots = [x for x in nodes if x.dtype.kind in "fc"]

    def error(_: int) -> Exception:
        # Rebuilt in the order in which they were made, the nodes still tell which came first.
        in_order = sorted((x for x in ordered(roots) if not x.op.several_results), key=lambda x: x.serial)
        plain = inline_custom(trace.resolve([*in_order, *roots]))[len(in_order) :]
        return FloatingPointError(_message(first_origin(plain, {x: trace.peek(x) for x in trace.inputs})))

    check(functools.reduce(operator.or_, (any_of(not_equal(x, x)) for x in roots), constant(False)), error)


@dataclass(frozen=True)
class _Watch:
    def __str__(self) -> str:
        return "debug_nans"

    def __call__(self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        current_trace().finishers.add(_check_results)
        return function(*args, **kwargs)


@keeps_signature
def debug_nans(f: Callable[..., Any] | None = None, *, device: str | None = None) -> Compiled:
    """`f`, compiled, but a NaN in its results raises `FloatingPointError` with the line that made it.

    It covers the whole transformed call, so it may go above or below `grad`. A NaN that is masked away
    before it reaches a result is no fault.
    """
    return transform(f, _Watch(), device)
