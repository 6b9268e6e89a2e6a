"""Control flow as functions. Each means what the Python in its docstring does, in a trace or outside one."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from jitgrad.frontend import protocols, trace_rules
from jitgrad.frontend.control.arms import one_step
from jitgrad.frontend.control.branches import Exit, Signal, explore, merged
from jitgrad.frontend.control.hooks import Control
from jitgrad.frontend.control.lists import Private, as_stacks, item_at, length_of
from jitgrad.frontend.control.loops import run_for, run_while
from jitgrad.frontend.control.sequences import describing
from jitgrad.frontend.control.snapshot import Snapshot
from jitgrad.frontend.control.values import Mismatch, Structure
from jitgrad.frontend.trees import leaves_of, map_leaves, outline, with_leaves
from jitgrad.guards.reads import current_guards
from jitgrad.ir.leaves import constant
from jitgrad.ir.node import next_serial
from jitgrad.signatures import P, R
from jitgrad.tracer import Kind, Tracer, as_node
from jitgrad.tracer.convert import is_weak
from jitgrad.tracer.errors import TraceError
from jitgrad.tracer.kinds import is_array
from jitgrad.tracer.layouts import as_shape
from jitgrad.tracer.lengths import as_integers
from jitgrad.tracer.provenance import user_source
from jitgrad.tracer.trace import current_trace, is_tracing

Function = Callable[..., Any]


def _runnable(function: Function) -> Function:
    return trace_rules.callee(function) if is_tracing() else function


def _site(name: str, *functions: Any) -> Any:
    return name, user_source(), *(getattr(x, "__code__", None) for x in functions)


def _array(x: Any) -> Any:
    if is_tracing():
        return x if isinstance(x, Tracer) else Tracer(as_node(x))
    return x if is_array(x) else np.asarray(x)


def _described(x: Any) -> str:
    return f"{_array(x).dtype}{list(np.shape(x))}"


def _next_leaf(old: Any, new: Any, name: str) -> Any:
    before, after = _array(old), _array(new)
    if is_weak(new) and not is_weak(old) and np.can_cast(after.dtype, before.dtype, "same_kind"):
        new = Tracer(as_node(new, before.dtype), Kind.SCALAR) if is_tracing() else before.dtype.type(new)
        after = new
    adapts = is_weak(old) and (is_weak(new) or np.can_cast(before.dtype, after.dtype, "same_kind"))
    if before.shape != after.shape or (before.dtype != after.dtype and not adapts):
        raise TraceError(
            f"the carry of {name} must keep its shape and dtype, but a step turned {_described(old)} into "
            f"{_described(new)}. Start from a value of the shape and dtype that the step gives"
        )
    return new


def _next_carry(old: Any, new: Any, name: str) -> Any:
    if outline(old) != outline(new):
        raise TraceError(
            f"the carry of {name} must keep its structure, but a step turned {outline(old)} into "
            f"{outline(new)}"
        )
    pairs = zip(leaves_of(old), leaves_of(new), strict=True)
    return with_leaves(new, [y if isinstance(y, str) else _next_leaf(x, y, name) for x, y in pairs])


def _scan_length(arrays: list[Any], length: int | None) -> int:
    if any(not x.shape for x in arrays):
        raise ValueError("scan runs along the first axis of each array in xs, but one of them is a scalar")
    lengths = {x.shape[0] for x in arrays} | (set() if length is None else set(as_shape([length])))
    if len(lengths) != 1 or min(lengths) < 0:
        raise ValueError(f"scan needs one length, from xs or `length`, but was given {sorted(lengths)}")
    return lengths.pop()


def _example(step: Callable[[], Any]) -> Any:
    """What `step` would give, for its shapes."""
    if not is_tracing():
        with np.errstate(all="ignore"):
            return step()
    block = lambda: Signal(Exit.RETURN, step())  # noqa: E731
    with Snapshot([block]) as snapshot:
        signals = [x.signal for x in explore(block, snapshot) if x.signal]
    return signals[0].value if signals else step()


def _stacked(rows: list[Any]) -> Any:
    if not is_tracing() or (structure := Structure.of(item_at(rows, 0), lambda _: False)).is_ragged:
        rows = [item_at(rows, n) for n in range(length_of(rows))] if is_tracing() else rows
        columns = zip(*map(leaves_of, rows), strict=True)
        return with_leaves(rows[0], [np.stack([_array(x) for x in column]) for column in columns])
    try:
        return structure.holding([Tracer(x) for x in as_stacks(rows, structure)[1]])
    except Mismatch:
        raise TraceError(
            "the steps of scan or vmap must all give outputs of one structure, shape and dtype"
        ) from None


def scan(f: Function, init: Any, xs: Any = None, length: int | None = None, reverse: bool = False) -> Any:
    """Carry a state along the first axis of `xs`, and stack what each step gives.

        carry, ys = init, []
        for x in xs:
            carry, y = f(carry, x)
            ys.append(y)
        return carry, np.stack(ys)

    `init`, `xs` and `y` may be containers of arrays, or `None`. The carry keeps its shapes and dtypes.
    Without `xs`, give `length`. With `reverse` the steps go from the last `x` to the first, and `ys` is still
    in the order of `xs`.
    """
    arrays = [_array(x)[::-1] if reverse and np.ndim(x) else _array(x) for x in leaves_of(xs)]
    count, f, carry = _scan_length(arrays, length), _runnable(f), map_leaves(lambda x: x, init)

    def advanced(row: list[Any]) -> tuple[Any, Any]:
        result = f(Control.seen(carry), with_leaves(xs, row))
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TraceError("the step of scan must return a pair: the next carry, and an output or None")
        output = map_leaves(lambda y: y.copy() if getattr(y, "shape", ()) else y, result[1])
        return _next_carry(Control.seen(carry), result[0], "scan"), output

    if not count:
        zeros = [np.zeros_like(x, shape=x.shape[1:])[()] for x in arrays]
        output = _example(lambda: advanced(zeros)[1])
        return carry, map_leaves(lambda y: _array(y)[None][:0].copy(), output)
    outputs = Private([])

    def step(index: Any) -> None:
        nonlocal carry
        carry, output = advanced([x[index] for x in arrays])
        outputs.items.append(output)

    if is_tracing():
        run_for(describing(range)(as_integers(count)), step, None, _site("scan", f), short=1)
    else:
        for index in range(count):
            step(index)
    ys = _stacked(outputs.items)
    return Control.seen(carry), map_leaves(lambda y: y[::-1], ys) if reverse else ys


def while_loop(cond_fun: Function, body_fun: Function, init_val: Any) -> Any:
    """Repeat a step until a test fails. It can be differentiated in both modes.

    value = init_val
    while cond_fun(value):
        value = body_fun(value)
    return value
    """
    test, body, value = _runnable(cond_fun), _runnable(body_fun), map_leaves(lambda x: x, init_val)

    def step() -> None:
        nonlocal value
        value = _next_carry(Control.seen(value), body(Control.seen(value)), "while_loop")

    if not is_tracing():
        while test(value):
            step()
        return value
    site = _site("while_loop", body)
    run_while(lambda: protocols.truth(test(Control.seen(value))), step, None, site, merges=True)
    return Control.seen(value)


def cond(pred: Any, true_fun: Function, false_fun: Function, *operands: Any) -> Any:
    """`true_fun(*operands) if pred else false_fun(*operands)`, in one program for both outcomes."""
    if not is_tracing():
        return (true_fun if pred else false_fun)(*operands)
    first, second = _runnable(true_fun), _runnable(false_fun)

    def block() -> Signal:
        return Signal(Exit.RETURN, (first if protocols.truth(pred) else second)(*operands))

    return merged(block, _site("cond", first, second)).value


def checkpoint(f: Callable[P, R]) -> Callable[P, R]:
    """`f`, but a gradient computes its intermediate values again instead of keeping them."""
    is_local = is_tracing()

    @functools.wraps(f)
    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        if not is_tracing():
            return f(*args, **kwargs)
        since = next_serial()
        guards = current_guards()
        function = f if is_local else guards.adopt(guards.prologue.root(f), f)
        result = trace_rules.callee(function)(*args, **kwargs)
        made = {
            x.buffer: None for x in leaves_of(result) if isinstance(x, Tracer) and x.buffer.serial > since
        }
        nodes = current_trace().resolve([buffer.read(()) for buffer in made])
        for buffer, node in zip(made, one_step(constant(True), nodes, since), strict=True):
            buffer.node = node
        return result

    return checkpointed
