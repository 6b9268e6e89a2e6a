"""Elementary functions of float32 and float64 values of any number of lanes."""

from __future__ import annotations

from jitgrad.backends.cpu.builder import Function
from jitgrad.backends.cpu.values import F32, Value


def apply(f: Function, name: str, *operands: Value) -> Value:
    """The NumPy or SciPy function `name` of the operands."""
    args = f.unify(*operands)
    dtype, lanes = args[0].dtype, args[0].lanes
    symbol = name.replace("arc", "a").replace("power", "pow") + ("f" if dtype == F32 else "")
    result = f.undefined(dtype, lanes)
    for lane in range(lanes):
        result = f.insert(result, f.call(symbol, dtype, *(f.extract(x, lane) for x in args)), lane)
    return result
