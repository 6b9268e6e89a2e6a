"""Defines each elementary function once in a module, and decides where it is inlined."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from jitgrad.backends.cpu.builder import Function, Value
from jitgrad.backends.cpu.llvm_types import mangled
from jitgrad.schedule.target import ceil_div

Definition = Callable[..., Value | list[Value]]  # a list holds two results

# Compile time grows with the inlined instructions, so a kernel that has this many makes real calls.
INLINING_BUDGET = 1000


def _joined(first: Value, second: Value) -> Value:
    f = first.function
    if first.lanes == 1:
        return f.insert(f.splat(first, 2), second, 1)
    return f.shuffle(first, range(2 * first.lanes), second)


def _define(name: str, definition: Definition, args: Sequence[Value], attributes: str) -> Function:
    kinds = [(x.dtype, x.lanes) for x in args]
    pure = f"willreturn memory(none) {attributes}"
    f = args[0].function.module.function(name, kinds, internal=True, attributes=pure)
    results = definition(*f.args)
    result = results if isinstance(results, Value) else _joined(*results)
    f.result = result.dtype, result.lanes
    f.ret(result)
    return f


def _inlining(caller: Function, callee: Function) -> str:
    x = callee.args[0]
    registers = ceil_div(x.lanes, caller.module.machine.lanes(x.dtype))
    spent = caller.notes.get("inlined", 0) + callee.instruction_count * registers
    if spent > INLINING_BUDGET:
        return "noinline"
    caller.notes["inlined"] = spent
    return "alwaysinline"


def invoke(name: str, definition: Definition, args: Sequence[Value], *, rare: bool = False) -> list[Value]:
    """The results of `definition`, which is pure, on arguments whose types follow from that of the first."""
    f, lanes = args[0].function, args[0].lanes
    symbol = f"maths.{name}.{mangled(args[0].dtype, lanes)}"
    callee = f.module.functions.get(symbol) or _define(symbol, definition, args, "cold" if rare else "")

    def call() -> Value:
        assert callee.result is not None
        return f.call(symbol, callee.result, *args, attributes="noinline" if rare else _inlining(f, callee))

    joined = f.shared((symbol, *(x.text for x in args)), call)
    if joined.lanes == lanes:
        return [joined]
    return [f.shuffle(joined, range(start, start + lanes)) for start in (0, lanes)]
